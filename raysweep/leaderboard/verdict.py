"""Whether the selected settings really beat the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from raysweep.leaderboard import Leaderboard, Row, Section, Statistic, describe
from raysweep.store.records import Entry

ERROR_RATE = 0.05
# What each objective stands in for, on data that selection has not seen.
REPORTED = {"val/auroc": "ood/mean/auroc"}


@dataclass(frozen=True)
class Gain:
    mean: float
    margin: float  # infinite if the seeds cannot give one
    seeds: int

    @classmethod
    def of(cls, differences: Sequence[Sequence[float]], comparisons: int) -> "Gain":
        """From each target's differences by seed.

        Student's intervals, widened by Bonferroni to hold for all candidates and targets at once.
        They therefore hold for whichever candidates are selected, and so does their mean.
        """
        folds = [Statistic.of(by_seed) for by_seed in differences]
        mean, seeds = fmean(fold.mean for fold in folds), min(map(len, differences))
        spread = fmean(fold.std or 0 for fold in folds)
        if seeds < 2 or spread < 1e-9:
            return cls(mean, math.inf, seeds)
        from scipy.special import stdtrit

        quantile = stdtrit(seeds - 1, 1 - ERROR_RATE / 2 / (comparisons * len(folds)))
        return cls(mean, float(quantile) * spread / math.sqrt(seeds), seeds)

    @property
    def word(self) -> str:
        if abs(self.mean) <= self.margin:
            return "inconclusive"
        return "better" if self.mean > 0 else "worse"


def verdicts(board: Leaderboard) -> list[str]:
    if not board.sweep.objectives:
        return ["No verdict: this sweep has no objective, so it names no winner."]
    if not any(row.role == "baseline" for row in board.rows):
        return ["No verdict: this sweep has no baseline to compare with."]
    return [line for section in board.sections for line in _verdict(section, board)]


def _verdict(section: Section, board: Leaderboard) -> list[str]:
    title = f"Verdict for {describe(section.shared)}" if section.shared else "Verdict"
    winner, baseline = section.winner, section.baseline
    if not (winner and baseline):
        return [f"{title}: none until the baseline and another row have finished."]
    names = [
        REPORTED.get(name, name.replace("val/", "test/", 1)) for name in board.sweep.objectives
    ]
    names = [name for name in names if name in winner.metrics and name in baseline.metrics]
    candidates = _most_in_a_fold(section.rivals)
    comparisons = candidates * _most_in_a_fold(section.controls) * len(names)
    own = {key: value for key, value in winner.config.items() if key not in section.shared}
    chosen = "the settings selected per target" if winner.role == "selected" else describe(own)
    lines = [f"{title}: {chosen} against the baseline"]
    for name in names:
        if differences := _differences(winner, baseline, name):
            lines.append(f"  {name}: {_in_words(Gain.of(differences, comparisons), candidates)}")
    if len(lines) == 1:
        lines.append("  They have no test figure on a common seed to compare.")
    lines.append(f"  A training costs {_cost(winner)}, and the baseline's {_cost(baseline)}.")
    return lines + _fairness(section, baseline)


def _differences(winner: Row, baseline: Row, metric: str) -> list[list[float]]:
    theirs = {(entry.target, entry.seed): entry.metrics[metric] for entry in baseline.entries}
    by_target: dict[str, list[float]] = {}
    for entry in winner.entries:
        if (pair := (entry.target, entry.seed)) in theirs:
            by_target.setdefault(entry.target, []).append(entry.metrics[metric] - theirs[pair])
    return list(by_target.values())


def _in_words(gain: Gain, candidates: int) -> str:
    if math.isinf(gain.margin):
        reason = "one seed gives" if gain.seeds < 2 else "seeds that all agree exactly give"
        return f"inconclusive, {gain.mean:+.1f}; {reason} no interval. Raise --seeds."
    allowing = f", allowing for {candidates} candidates" if candidates > 1 else ""
    # No difference of percentages lies beyond ±100.
    low, high = max(-100, gain.mean - gain.margin), min(100, gain.mean + gain.margin)
    return (
        f"{gain.word}, {gain.mean:+.1f} (95% interval {low:+.1f} to {high:+.1f}, "
        f"paired over {gain.seeds} seeds{allowing})"
    )


def _cost(row: Row) -> str:
    def minutes(seconds: float) -> str:
        return f"{seconds / 60:,.0f} min" if seconds >= 300 else f"{seconds:.3g} s"

    pretraining = fmean(entry.pretraining_seconds for entry in row.entries)
    training = minutes(fmean(entry.seconds for entry in row.entries))
    return f"{training} after {minutes(pretraining)} of pretraining" if pretraining else training


def _fairness(section: Section, baseline: Row) -> list[str]:
    controls = set(section.controls)
    rivals = [entry for entry in section.entries if entry not in controls]
    tried, tuned = _most_in_a_fold(rivals), _most_in_a_fold(section.controls)
    varied = {key for entry in rivals for key in entry.settings}
    untuned = varied.difference(*(entry.settings for entry in controls))
    shared = sorted(key for key in untuned if key.startswith(("train.", "model.", "data.")))
    also = f" It might gain from tuning {', '.join(shared)} too." if shared else ""
    if tuned > 1:
        chosen = describe(baseline.config) if len(section.targets) == 1 else "chosen per target"
        return [f"  The baseline is the best of the {tuned} rows that match it: {chosen}.{also}"]
    if tried > 1:
        return [f"  The baseline was tuned less: one setting, against the best of {tried}.{also}"]
    return []


def _most_in_a_fold(entries: Sequence[Entry]) -> int:
    """The number of distinct settings, for the target that has most."""
    settings: dict[str, set[object]] = {}
    for entry in entries:
        settings.setdefault(entry.target, set()).add(tuple(entry.settings.items()))
    return max(map(len, settings.values()), default=0)
