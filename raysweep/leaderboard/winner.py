"""Which trial stands for a run, when one model is wanted. Only validation figures decide."""

from statistics import fmean

from raysweep.errors import InputError, unknown
from raysweep.leaderboard import Leaderboard, Row, Section
from raysweep.leaderboard.selection import Objectives, best_first, signed
from raysweep.store.records import Entry


def best_for_target(board: Leaderboard, target: str | None) -> Entry:
    """The best seed of that fold's first-ranked row, even if that row is the baseline."""
    targets = list(dict.fromkeys(entry.target for entry in board.sweep.entries))
    if target is None and len(targets) > 1:
        raise InputError(
            f"{board.sweep.name} has a model for each held-out domain. Choose one with --target "
            f"({'; '.join(targets)}), or train its best settings on all with --all-domains."
        )
    matching = [own for own in targets if target is None or own.casefold() == target.casefold()]
    if not matching:
        raise unknown(f"held-out domain of {board.sweep.name},", str(target), filter(None, targets))
    section = _only([s for s in board.sections if matching[0] in s.targets], board)
    return _best_seed(_first(section.ranking(matching[0]), board), board.sweep.objectives)


def best_over_targets(board: Leaderboard) -> Entry:
    """A trial with the settings to train on every domain."""
    section, objectives = _only(board.sections, board), board.sweep.objectives
    if not section.is_ranked_by_target:
        return _best_seed(_first(section.rows, board), objectives)

    # Each target had its own search, and some folds are easier, so compare leads within a fold.
    def lead(ranking: list[Row]) -> float:
        ranked = [row for row in ranking if row.rank]
        reference = [row for row in ranked if row.role == "baseline"] or ranked
        scores = [sum(row.point(objectives)) for row in (_first(ranking, board), *reference)]
        return scores[0] - fmean(scores[1:])

    best = max(map(section.ranking, section.targets), key=lead)
    return _best_seed(_first(best, board), objectives)


def _only(sections: list[Section], board: Leaderboard) -> Section:
    if len(sections) != 1:
        raise _no_winner(board)
    return sections[0]


def _first(rows: list[Row], board: Leaderboard) -> Row:
    """The first-ranked row, or the best of a search that had no time for its finalists."""
    ranked = (row for row in rows if row.rank == 1)
    searched = (row for row in rows if row.role == "search" and row.status == "finished")
    if not (row := next(ranked, None) or (board.sweep.has_ended and next(searched, None))):
        raise _no_winner(board)
    return row


def _best_seed(row: Row, objectives: Objectives) -> Entry:
    return row.entries[best_first([signed(entry.metrics, objectives) for entry in row.entries])[0]]


def _no_winner(board: Leaderboard) -> InputError:
    return InputError(
        f"{board.sweep.name} has no single winner. "
        "Export a trial id from `leaderboard --format json`."
    )
