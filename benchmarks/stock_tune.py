"""A bundled sweep as stock Ray Tune runs it, with Tune's MLflow callback.

python -m benchmarks.stock_tune plain|expert|hasty SWEEP --set=KEY=VALUE…

The expert reuses actors. Over a grid both train each pretraining once, as we do. In a search the
expert has OptunaSearch and ASHA, and each trial is one function that pretrains and then finetunes.
The hasty expert begins to prune after a tenth of the schedule, and the other where we do.
What happened is written to results.json.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.common import DEVICE, ON_GPU
from benchmarks.plain_lorot import PlainLoRot
from benchmarks.stock import StockLoop
from raysweep.cli.loading import load_sweep
from raysweep.cli.options import parse_sets
from raysweep.data.library import Library
from raysweep.evaluation.metrics import reported_metrics
from raysweep.evaluation.scorer import Scorer
from raysweep.evaluation.scores import OodSettings
from raysweep.search.connection import private_ray, send_users_code
from raysweep.search.devices import Devices
from raysweep.search.plan import Plan
from raysweep.search.space import Grid
from raysweep.store import Store
from raysweep.tracking import tracking_uri
from raysweep.trial import Trial


def fit(stage, expert, start, objectives=()):
    """Train with a report after each epoch. Returns the network and its final figures."""
    loop, best = StockLoop(stage, expert), None
    if start:
        loop.network.backbone.load_state_dict(start)
    for epoch in range(1, stage.schedule.epochs + 1):
        loop.train_epoch()
        metrics = loop.validate()
        if objectives:
            metrics["score"] = fmean(metrics[name] for name in objectives)
        if objectives is not None:
            tune.report(metrics | {"epoch": epoch})
        if stage.schedule.keep == "best" and (not best or metrics["val/accuracy"] > best[0]):
            state = {name: tensor.clone() for name, tensor in loop.network.state_dict().items()}
            best = metrics["val/accuracy"], state, metrics
    if best:
        loop.network.load_state_dict(best[1])
    tested = {}
    if not stage.is_pretraining:
        scorer = Scorer.fit(loop.inference, stage.data.train, OodSettings(), every_score=True)
        tested = reported_metrics(loop.inference, stage.data, scorer)
    return loop.network, (best[2] if best else metrics) | tested


def fit_plain_lorot(stage):
    (lorot,) = stage.tasks[1:] or [None]
    (ood,) = stage.data.ood.values()
    data = replace(stage.data, val=stage.data.test, ood_val={"ood": ood})
    loop = PlainLoRot(data, DEVICE, *(lorot.variant, lorot.weight) if lorot else ("i", 0))
    for _ in range(stage.schedule.epochs):
        tune.report({"loss": loop.train_epoch()})
    return loop.model, loop.validate()


def grid_trial(config, stages, expert, folder):
    stage, start = stages[config["stage"]], None
    if stage.start:  # it is ahead in the queue, so it has at least begun
        while not (file := folder / f"{stage.start.id}.pt").exists():
            time.sleep(0.05)
        state = torch.load(file)
        start = {k.removeprefix("backbone."): state[k] for k in state if k.startswith("backbone.")}
    started = time.perf_counter()
    if not expert and stage.model.backbone == "preact_resnet18":
        network, metrics = fit_plain_lorot(stage)
    else:
        network, metrics = fit(stage, expert, start)
    saved = network.state_dict().items()
    kept = {k: t for k, t in saved if not (stage.is_pretraining and k.startswith("heads."))}
    torch.save(kept, partial := folder / f"{stage.id}.partial")
    partial.rename(partial.with_suffix(".pt"))
    tune.report(metrics | {"seconds": time.perf_counter() - started})


LIBRARY = Library()  # each actor's own, so that a reused one opens the data once


def search_trial(config, base, objectives, folder):
    from benchmarks.stock_tune import LIBRARY

    start = None
    for stage in Trial.plan(base.set(config), LIBRARY).stages:
        network, metrics = fit(stage, True, start, None if stage.is_pretraining else objectives)
        start = network.backbone.state_dict()
    torch.save(network.state_dict(), folder / f"{stage.id}.pt")
    tune.report(metrics | {"epoch": stage.schedule.epochs + 1, "finished": time.time()})


def tuned(function, space, plan, expert, **options):
    resources = {"cpu": 1, "gpu": (0.25 if expert else 1) if ON_GPU else 0}
    results = tune.Tuner(
        tune.with_resources(function, resources),
        param_space=space,
        tune_config=tune.TuneConfig(reuse_actors=expert, **options),
        run_config=tune.RunConfig(
            storage_path=str(plan.store.local),
            callbacks=[MLflowLoggerCallback(tracking_uri(plan.store), experiment_name=plan.name)],
            verbose=0,
        ),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return [result.metrics for result in results]


def run_grid(plan, expert):
    chains = sorted((trial.stages for _, trial in plan.fixed), key=len, reverse=True)
    in_order = (s for n in range(len(chains[0])) for chain in chains for s in chain[n : n + 1])
    stages = {stage.id: stage for stage in sorted(in_order, key=lambda s: not s.is_pretraining)}
    shared = {"stages": list(stages.values()), "expert": expert, "folder": plan.store.local}
    space = {"stage": tune.grid_search(range(len(stages)))}
    results = tuned(tune.with_parameters(grid_trial, **shared), space, plan, expert)
    return [result["seconds"] for result in results]


def run_search(plan, devices, prune_after):
    """For each target, its finished trials' scores and the seconds since its study began."""
    found, epochs = {}, plan.base.train.epochs
    for seed, target in enumerate(plan.targets):
        shared = {"base": plan.base.set({"data.target": target}), "folder": plan.store.local}
        started = time.time()
        results = tuned(
            tune.with_parameters(search_trial, objectives=list(plan.sweep.objectives), **shared),
            {},
            plan,
            expert=True,
            metric="score",
            mode="max",
            search_alg=OptunaSearch(plan.sweep.space, "score", "max", seed=seed),
            scheduler=ASHAScheduler(
                "epoch",
                max_t=epochs + 1,
                grace_period=round(prune_after * epochs),
                reduction_factor=3,
            ),
            num_samples=plan.sweep.trials,
            max_concurrent_trials=4 * devices.gpus or devices.cpus,
        )
        found[target] = [(r["score"], r["finished"] - started) for r in results if "finished" in r]
    return found


def main(who, name, *sets):
    pins = parse_sets([text.removeprefix("--set=") for text in sets])
    plan = Plan(name, load_sweep(name, seeds=1), LIBRARY, Store(who), pins)
    plan.store.prepare()
    send_users_code(plan.base.origin)
    with private_ray(devices := Devices.here(), for_train=False):
        if isinstance(plan.space, Grid):
            results = run_grid(plan, who != "plain")
        else:
            results = run_search(plan, devices, 0.1 if who == "hasty" else plan.prune_after)
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
