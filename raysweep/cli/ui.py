"""The ui command."""

import sys
import time
import webbrowser
from collections.abc import Callable

from raysweep.console import stderr
from raysweep.errors import InputError, redact
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.table import shown_metrics, varied_keys
from raysweep.store import Store
from raysweep.tracking import connect, tracking_uri
from raysweep.tracking.catch_up import CatchUp
from raysweep.tracking.experiment import find_experiment
from raysweep.tracking.ui import prepare_runs_page, serve

SECONDS_BETWEEN_LOOKS = 15


def open_ui(find_store: Callable[[], Store], sweep: str | None, port: int | None) -> None:
    """`find_store` also refreshes the store, where that is a copy of a cluster's."""
    store = find_store()
    if sweep or store.sweep_names():
        board = Leaderboard.of(store.sweep(sweep))
        names, metrics, keys = [board.sweep.name], shown_metrics(board), varied_keys(board)
        metrics = ["rank"] * any(row.rank for row in board.rows) + metrics
    elif store.local.is_dir():
        names, metrics, keys = ["trials", "trials-demo"], ["val/accuracy", "test/accuracy"], []
    else:
        raise InputError(f"There are no results in {store}. Run a sweep, or pass --store.")
    catch_up = CatchUp(store)
    catch_up.copy_changes()
    client = connect(store)
    experiment = next(filter(None, (find_experiment(client, store, name) for name in names)), None)
    if experiment is None:
        raise InputError(f"MLflow has no runs of {names[0]} yet.")
    page = prepare_runs_page(client, experiment.experiment_id, metrics, keys)

    if (uri := tracking_uri(store)).startswith("http"):
        _announce(uri.rstrip("/") + page)
        return
    with serve(store, port) as (address, server):
        _announce(address + page)
        stderr.print("Ctrl-C stops the server.")
        while server.poll() is None:
            time.sleep(SECONDS_BETWEEN_LOOKS)
            find_store()
            catch_up.copy_changes()


def _announce(link: str) -> None:
    print(redact(link), flush=True)
    if sys.stdout.isatty():
        webbrowser.open(link)
