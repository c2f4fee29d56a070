"""The ui command."""

import signal
import sys
import webbrowser

from raysweep.cli.output import stored_sweep
from raysweep.console import stderr
from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.table import shown_metrics, varied_keys
from raysweep.store import Store
from raysweep.tracking import connect, tracking_uri
from raysweep.tracking.ui import prepare_runs_page, serve


def open_ui(store: Store, sweep: str | None, demo: bool, port: int | None) -> None:
    if not store.root.is_dir():
        raise InputError(f"There are no results in {store.root}. Run a sweep, or pass --store.")
    if sweep or store.sweep_names():
        board = Leaderboard.of(stored_sweep(store, sweep, demo))
        names, metrics, keys = [board.sweep.name], shown_metrics(board), varied_keys(board)
    else:
        names, metrics, keys = ["trials", "trials-demo"], ["val/accuracy", "test/accuracy"], []
    client = connect(store)
    experiment = next(filter(None, map(client.get_experiment_by_name, names)), None)
    if experiment is None:
        raise InputError(f"MLflow has no runs of {names[0]}. Run it again to copy them there.")
    page = prepare_runs_page(client, experiment.experiment_id, metrics, keys)

    if (uri := tracking_uri(store)).startswith("http"):
        _announce(uri.rstrip("/") + page)
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the server ends with us
    with serve(store, port) as (address, server):
        _announce(address + page)
        stderr.print("Ctrl-C stops the server.")
        server.wait()


def _announce(link: str) -> None:
    print(link, flush=True)
    if sys.stdout.isatty():
        webbrowser.open(link)
