"""The commands and their options. Each imports what it needs, so the light ones stay quick."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from raysweep.cli.options import (
    Address,
    ClusterFile,
    DataRoot,
    Demo,
    DryRun,
    OwnCode,
    Sets,
    StoreLocation,
    SweepName,
    as_arguments,
    parse_sets,
    sweep_name,
)
from raysweep.cli.where import Where, find_results, named_run
from raysweep.console import announce, stderr
from raysweep.errors import InputError, redact
from raysweep.search.clock import Clock, seconds_in
from raysweep.search.launched import DASHBOARD_PORT
from raysweep.store import Store
from raysweep.store.runs import check_name, family

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    help="Find the self-supervised task and settings that make a classifier robust.\n\n"
    "Start with: raysweep lorot_lambda --demo",
)


@app.command()
def run(
    sweep: Annotated[str, typer.Argument(help="A sweep file, or a bundled sweep's name.")],
    sets: Sets = None,
    name: Annotated[
        str | None, typer.Option(help="The run's name.", show_default="the file's")
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="How many settings to search.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Seeds for each ranked row.")] = None,
    time: Annotated[str | None, typer.Option(help="End within this time, such as 90m.")] = None,
    dry_run: DryRun = False,
    demo: Demo = False,
    address: Address = None,
    cluster: ClusterFile = None,
    data_root: DataRoot = None,
    store: StoreLocation = None,
) -> None:
    """Run, resume or extend a sweep. The word `run` can be left out."""
    pins, clock = parse_sets(sets), Clock() if time is None else Clock(seconds_in(time))
    check_name(name := family(sweep_name(sweep, demo)) if name is None else name)
    where = Where.choose(address, cluster, look_around=not demo)
    announce(f"{name} runs on {where}")
    from raysweep.cli.loading import load_sweep

    loaded = load_sweep(sweep, trials=trials, seeds=seeds)
    loaded.config.set(pins)
    store, data_root = where.places(store, data_root)
    if where.takes_jobs:
        file = Path(loaded.config.origin)
        options = as_arguments(
            sets,
            name=name,
            trials=trials,
            seeds=seeds,
            time=time,
            dry_run=dry_run,
            demo=demo,
            data_root=data_root,
            store=store,
        )
        where.submit(name, ["run", file.name, *options], file)

    command = redact(shlex.join(["raysweep", *sys.argv[1:]]))
    from raysweep.api.sweeping import run_sweep
    from raysweep.cli.output import print_leaderboard
    from raysweep.data.library import Library
    from raysweep.search.plan import Plan

    plan = Plan(name, loaded, Library(data_root), Store(store), pins, demo, command, clock)
    ending = run_sweep(plan, where.address, dry_run)
    if ending.was_interrupted:
        raise typer.Exit(130)
    if not dry_run:
        print_leaderboard(ending.record)
        ending.raise_if_failed()
        stderr.print(f"Results are in {plan.store}. Browse them with `raysweep ui`.")


@app.command()
def trial(
    what: Annotated[str, typer.Argument(help="A recipe, a sweep file, or an earlier trial's id.")],
    sets: Sets = None,
    demo: Demo = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    address: Annotated[str | None, typer.Option(help="A running Ray to train on.")] = None,
    sweep_file: OwnCode = None,
    cluster: ClusterFile = None,
    data_root: DataRoot = None,
    store: StoreLocation = None,
) -> None:
    """Run one trial, on this machine unless told otherwise. Lost weights are trained again."""
    pins, where = parse_sets(sets), Where.choose(address, cluster, look_around=False)
    store, data_root = where.places(store, data_root)
    if where.takes_jobs:
        announce(f"The trial runs on {where}")
        file = Path(what).resolve() if Path(what).is_file() else None
        code = sweep_file and sweep_file.resolve()
        options = as_arguments(
            sets,
            demo=demo,
            json=as_json,
            sweep=code and code.name,
            data_root=data_root,
            store=store,
        )
        where.submit("trial", ["trial", file.name if file else what, *options], file or code)

    from raysweep.api.single import finish_trial
    from raysweep.cli.loading import load_config
    from raysweep.cli.output import print_result
    from raysweep.data.library import Library
    from raysweep.restore import library_of

    results = Store(store)
    config = load_config(what, pins, demo, results, sweep_file)
    earlier = results.trial(what) if what.isalnum() else None
    library = library_of(earlier, data_root) if earlier else Library(data_root)
    result = finish_trial(config, library, results, where.address)
    if earlier and result.id != earlier.id and not pins:
        stderr.print(
            f"The data, its splits or the code have changed since trial {what}. "
            f"Use {result.id} in its place."
        )
    print_result(result, as_json)


@app.command()
def stop(sweep: SweepName = None, address: Address = None, cluster: ClusterFile = None) -> None:
    """End a sweep that runs as a job on a cluster. Running it again resumes it."""
    where = Where.choose(address, cluster, look_around=True)
    if where.address == "auto":
        where = Where(f"http://127.0.0.1:{DASHBOARD_PORT}")
    if not where.takes_jobs:
        raise InputError("No cluster is up. A sweep on this machine stops with Ctrl-C.")
    with where.jobs() as jobs:
        running = list(jobs.running())
        chosen = [name for name in running if not sweep or name == sweep_name(sweep, False)]
        if len(chosen) != 1:
            raise InputError(
                f"Name one of the sweeps that run there: {', '.join(running) or 'none do'}."
            )
        jobs.stop(chosen[0])
    stderr.print(f"Stopped {chosen[0]}.")


@app.command()
def leaderboard(
    sweeps: Annotated[
        list[str] | None, typer.Argument(help="One or several. The latest by default.")
    ] = None,
    format: Literal["table", "json", "csv", "markdown", "latex"] = "table",
    demo: Demo = False,
    cluster: ClusterFile = None,
    store: StoreLocation = None,
) -> None:
    """Print a sweep's results, or rank several together."""
    from raysweep.cli.output import print_leaderboard
    from raysweep.leaderboard.compare import merged

    runs = [
        named_run(find_results(sweep and sweep_name(sweep, demo), store, cluster), sweep, demo)
        for sweep in sweeps or [""]
    ]
    print_leaderboard(merged(runs), format)


@app.command("list")
def list_runs(
    format: Literal["table", "json"] = "table",
    cluster: ClusterFile = None,
    store: StoreLocation = None,
) -> None:
    """Show every run and single trial in the store."""
    from raysweep.cli.listing import print_list

    print_list(find_results(None, store, cluster), format)


@app.command()
def report(
    sweep: SweepName = None,
    out: Annotated[Path | None, typer.Option(show_default="SWEEP-report")] = None,
    demo: Demo = False,
    cluster: ClusterFile = None,
    data_root: DataRoot = None,
    store: StoreLocation = None,
) -> None:
    """Write a page of tables and figures, and each as a file for a paper."""
    from raysweep.cli.results import make_report

    results = find_results(sweep and sweep_name(sweep, demo), store, cluster)
    make_report(results, named_run(results, sweep, demo).name, data_root, out)


@app.command()
def export(
    what: Annotated[str, typer.Argument(help="A trial's id, or a run for its winner.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    target: Annotated[
        str | None, typer.Option(help="Take the model that held out this domain.")
    ] = None,
    all_domains: Annotated[
        bool, typer.Option("--all-domains", help="Train the best settings on every domain first.")
    ] = False,
    sweep_file: OwnCode = None,
    demo: Demo = False,
    cluster: ClusterFile = None,
    data_root: DataRoot = None,
    store: StoreLocation = None,
) -> None:
    """Save a trained classifier as safetensors and ONNX."""
    from raysweep.cli.export import export_chosen

    results = find_results(sweep_name(what, demo), store, cluster)
    export_chosen(results, what, demo, data_root, out, target, all_domains, sweep_file)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A folder that `export` wrote.")],
    images: Annotated[list[Path], typer.Argument(help="Image files or folders.")],
    format: Literal["table", "json", "csv"] = "table",
) -> None:
    """Give each image's class, its confidence, and whether it looks unknown."""
    from raysweep.cli.results import print_predictions

    print_predictions(model, images, format)


@app.command()
def ui(
    sweep: SweepName = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, show_default="5000")] = None,
    demo: Demo = False,
    cluster: ClusterFile = None,
    store: StoreLocation = None,
) -> None:
    """Browse the results in MLflow."""
    from raysweep.cli.ui import open_ui

    find_store = partial(find_results, sweep and sweep_name(sweep, demo), store, cluster)
    open_ui(find_store, sweep and named_run(find_store(), sweep, demo).name, port)


@app.command()
def data(
    source: Annotated[str, typer.Argument(help="A known name, a path, or a Hugging Face id.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print it all as JSON.")] = False,
    preview: Annotated[
        Path | None, typer.Option(help="Draw what each task shows the network.")
    ] = None,
    sweep: Annotated[
        str | None, typer.Option(help="Preview with this sweep's settings and tasks.")
    ] = None,
    sets: Sets = None,
    data_root: DataRoot = None,
) -> None:
    """Fetch, check and describe a dataset."""
    from raysweep.cli.data import describe_data, preview_data
    from raysweep.data.library import Library

    library, pins = Library(data_root), parse_sets(sets)
    describe_data(source, library, pins, as_json)
    if preview:
        preview_data(source, library, preview, sweep, pins)


@app.command()
def clean(
    sweep: Annotated[str | None, typer.Argument(help="A run's name. All by default.")] = None,
    cache: Annotated[bool, typer.Option("--cache", help="Also the decoded images.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: DryRun = False,
    demo: Demo = False,
    store: StoreLocation = None,
) -> None:
    """Free disk space, keeping all results and the best weights."""
    from raysweep.cli.clean import clean_store

    results = Store(store)
    runs = [named_run(results, sweep, demo).name] if sweep else results.sweep_names()
    clean_store(results, runs, cache, dry_run, yes)
