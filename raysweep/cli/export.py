"""The export command."""

from pathlib import Path

from raysweep.api.exporting import export_model, made_folder
from raysweep.cli.where import named_run
from raysweep.console import stderr
from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard, run_name
from raysweep.leaderboard.winner import best_for_target, best_over_targets
from raysweep.store import Store


def export_chosen(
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
        run, trial = None, what
    else:
        board = Leaderboard.of(named_run(store, what, demo))
        entry = best_over_targets(board) if all_domains else best_for_target(board, target)
        run, trial = board.sweep.name, entry.trial
        if not board.sweep.has_ended:
            stderr.print(f"{run} has not finished, so a better trial may yet come.", style="yellow")
        stderr.print(f"The best by validation is trial {trial}: {run_name(entry)}")

    from raysweep.api.single import finish_trial
    from raysweep.classifier import Classifier
    from raysweep.restore import finished_trial, library_of, stored_config

    record = finished_trial(trial, store)
    made_folder(out)
    if all_domains:
        every_domain = {"data.target": "none", "data.domains": "none"}
        config = stored_config(record, sweep_file).set(every_domain)
        record = finish_trial(config, library_of(record, data_root), store, address=None)
        run = ""
    export_model(Classifier.of(record, store, data_root, sweep_file), store, out, run)
    print(out)
