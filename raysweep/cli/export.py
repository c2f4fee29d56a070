"""The export command."""

from pathlib import Path

from raysweep.cli.results import made_folder, unless_mlflow_is_down
from raysweep.cli.where import named_run
from raysweep.console import stderr
from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard, run_name
from raysweep.leaderboard.winner import best_for_target, best_over_targets
from raysweep.store import Store


def export_model(
    store: Store,
    what: str,
    demo: bool,
    data_root: str | None,
    out: Path,
    target: str | None = None,
    all_domains: bool = False,
    sweep_file: Path | None = None,
) -> None:
    is_trial = what.isalnum() and store.trial(what)
    if target is not None and (is_trial or all_domains):
        raise InputError(
            "--target chooses one of a run's models, so it takes no id or --all-domains."
        )
    if is_trial:
        run, trial = _run_holding(what, store), what
    else:
        board = Leaderboard.of(named_run(store, what, demo))
        entry = best_over_targets(board) if all_domains else best_for_target(board, target)
        run, trial = board.sweep.name, entry.trial
        if not board.sweep.has_ended:
            stderr.print(f"{run} has not finished, so a better trial may yet come.", style="yellow")
        stderr.print(f"The best by validation is trial {trial}: {run_name(entry)}")

    from raysweep.classifier import Classifier
    from raysweep.cli.trial import run_trial
    from raysweep.report.export import export
    from raysweep.restore import finished_trial, library_of, stored_config
    from raysweep.tracking.artifacts import log_model

    record = finished_trial(trial, store)
    made_folder(out)
    if all_domains:
        every_domain = {"data.target": "none", "data.domains": "none"}
        config = stored_config(record, sweep_file).set(every_domain)
        record = run_trial(config, library_of(record, data_root), store, address=None)
        run = ""
    model = Classifier.of(record, store, data_root, sweep_file)
    export(model, out)
    if model.threshold is None:
        stderr.print("The trial had no validation data, so the model has no OOD threshold.")
    print(out)
    with unless_mlflow_is_down("model"):
        stderr.print(f"In MLflow it is {log_model(store, run, record, out)}")


def _run_holding(trial: str, store: Store) -> str:
    runs = map(store.sweep, store.sweep_names())
    holding = (run.name for run in runs if any(entry.trial == trial for entry in run.entries))
    return next(holding, "")
