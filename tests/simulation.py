"""Drives a real agenda, store and Optuna with made-up scores in place of training."""

from raysweep import Sweep
from raysweep.errors import StoreError, WorkerLost
from raysweep.search.agenda import Agenda
from raysweep.search.job import Failure
from raysweep.search.plan import Plan
from raysweep.store.records import StageRecord
from raysweep.training.loop import Progress
from raysweep.trial import Trial
from tests.support import CPU, toy


def by_weight(settings):
    """Best on validation at λ = 0.3, and on test data far from there."""
    distance = abs(settings.get("lorot.weight", 1) - 0.3)
    return {
        "val/auroc": 90 - 50 * distance,
        "val/accuracy": 80 + distance,
        "test/accuracy": 50 + distance,
    }


def agenda_for(library, store, space, base=None, pins=None, **keywords):
    keywords.setdefault("maximize", "val/auroc")
    sweep = Sweep(toy({"train.epochs": 10, **(base or {})}), space, **keywords)
    plan = Plan("simulated", sweep, library, store, pins or {})
    plan.check()
    agenda = Agenda(plan)
    agenda.load()
    return agenda


def simulate(agenda, scores=by_weight, slots=2, stop_after=None):
    """Run to the end, one report of each running job in turn. Returns the jobs started.

    `scores` gives each metric as one value for all epochs, or as a list with one for each.
    """
    started, running = [], {}

    def reports(job):
        trial = Trial.plan(job.config, agenda.plan.library)
        stage, record = trial.stages[job.stage], trial.record("finished")
        epochs = stage.schedule.epochs
        record.curves = {
            name: value if isinstance(value, list) else [value] * epochs
            for name, value in scores(job.config.effective()).items()
        }
        points = [{name: curve[n] for name, curve in record.curves.items()} for n in range(epochs)]
        for epoch, point in enumerate(points, 1):
            yield Progress(epoch, epochs, point)
        record.metrics = points[-1]
        if stage.schedule.keep == "best":
            record.metrics = max(points, key=lambda point: point["val/accuracy"])
        agenda.store.save_stage(
            stage.id,
            StageRecord(curves={}, epoch=1, trained_on=[], watched="", seconds=1, provenance={}),
            b"weights",
        )
        if stage is trial.stages[-1]:
            agenda.store.save_trial(record)

    while len(started) != stop_after:
        if len(running) < slots and (job := agenda.start(1, slots)):
            started.append(job)
            running[job.trial] = job, reports(job)
            continue
        if not running:
            break
        for job, stream in list(running.values()):
            try:
                if agenda.report(job, next(stream)):
                    continue
            except StopIteration:
                agenda.finish(job, None)
            except (ArithmeticError, StoreError, WorkerLost) as error:
                agenda.finish(job, Failure.of(error))
            del running[job.trial]
    agenda.close()
    return started


def train_in_turn(agenda, *_):
    """Really train, one job after another, in place of Ray."""
    while job := agenda.start(1, 1):
        try:
            reports = job.run(agenda.plan.library, agenda.store, CPU)
            if all(agenda.report(job, report) for report in reports):
                agenda.finish(job, None)
        except Exception as error:
            agenda.finish(job, Failure.of(error))
        finally:
            reports = None  # which closes a pruned one


def entries(agenda, role):
    return [entry for entry in agenda.record.entries if entry.role == role]
