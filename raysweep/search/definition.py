"""What a sweep file defines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from raysweep.config import Config, Overrides
from raysweep.errors import InputError

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler


@dataclass(frozen=True)
class SweepDefinition:
    config: Config
    # Ray Tune's primitives by setting, a list of such grids, or an Optuna define-by-run function.
    space: Overrides | Sequence[Overrides] | Callable[[Any], Overrides | None] = field(
        default_factory=dict
    )
    _: KW_ONLY
    baseline: Overrides | None = None
    maximize: str | Sequence[str] | None = None
    minimize: str | Sequence[str] | None = None
    per: str | Sequence[str] = ()
    trials: int = 20
    seeds: int = 3
    start: Sequence[Overrides] = ()
    finalists: int = 3
    prune_after: float | Literal["auto"] | None = "auto"
    keep: int | None = None
    sampler: "BaseSampler | None" = None
    pruner: "BasePruner | None" = None

    def __post_init__(self) -> None:
        if not isinstance(self.config, Config):
            raise InputError("A Sweep's first argument is a recipe's result: recipes.lorot_ood().")
        for name in ("trials", "seeds", "finalists", *["keep"] * (self.keep is not None)):
            if not isinstance(count := getattr(self, name), int) or count < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {count!r}.")
        share = self.prune_after
        if share not in ("auto", None) and not (isinstance(share, float) and 0.01 <= share < 1):
            raise InputError(
                'prune_after is a share of the schedule from 0.01 to below 1, "auto", or None for '
                f"no pruning, not {share!r}."
            )
        if self.sampler is not None or self.pruner is not None:
            self._check_optuna_parts()
        if not isinstance(self.baseline, Mapping | None):
            raise InputError('baseline is a dict of settings, such as {"train.tasks": "none"}.')
        if not all(isinstance(point, Mapping) for point in self.start):
            raise InputError('start is a list of points, such as [{"lorot.weight": 0.1}].')
        for metric in self.objectives:
            if not metric.startswith("val/"):
                raise InputError(
                    f"A sweep cannot select on {metric}: search never sees test data. "
                    "Use a val/ metric, such as val/accuracy or val/auroc."
                )

    def _check_optuna_parts(self) -> None:
        from optuna.pruners import BasePruner
        from optuna.samplers import BaseSampler

        if not isinstance(self.sampler, BaseSampler | None):
            raise InputError("sampler is one of Optuna's, such as optuna.samplers.RandomSampler().")
        if not isinstance(self.pruner, BasePruner | None):
            raise InputError("pruner is one of Optuna's, such as optuna.pruners.MedianPruner().")
        if self.pruner and self.prune_after != "auto":
            raise InputError("prune_after is for the default pruner. Give it or pruner, not both.")

    @property
    def ranked_apart(self) -> list[str]:
        return [self.per] if isinstance(self.per, str) else list(self.per)

    @property
    def objectives(self) -> dict[str, int]:
        """Each metric to select on, with +1 if higher is better or else -1."""
        return {
            metric: sign
            for metrics, sign in ((self.maximize, 1), (self.minimize, -1))
            for metric in ([metrics] if isinstance(metrics, str) else metrics or ())
        }
