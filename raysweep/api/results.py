"""What the library returns: a run's result and a trial's. Reading them imports no torch."""

from collections.abc import Iterable
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import as_records
from raysweep.leaderboard.table import tabulate
from raysweep.leaderboard.verdict import verdicts
from raysweep.leaderboard.winner import best_for_target
from raysweep.settings import Value
from raysweep.store import Store
from raysweep.store.records import SweepRecord, TrialRecord
from raysweep.store.runs import addresses, find_run

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from raysweep.classifier import Classifier
    from raysweep.restore import Outputs

Location = str | Path | None


def load(name: str | None = None, store: Location = None, *, data_root: Location = None) -> Any:
    """A stored run by its name, the latest run, or a finished trial by its id."""
    results = Store(store)
    if name and name.isalnum() and (record := results.result(name)):
        return TrialResult(record, results, data_root)
    return SweepResult(find_run(results, name), results, data_root)


class TrialResult:
    def __init__(self, record: TrialRecord, store: Store, data_root: Location = None) -> None:
        self._record, self._store = record, store
        self._data_root = str(data_root) if data_root else None
        self.id: str = record.id
        self.config: dict[str, Value] = record.config
        self.metrics: dict[str, float] = record.metrics
        self.classes: list[str] = record.classes
        self.notes: list[str] = record.notes

    def curves(self) -> "pd.DataFrame":
        """A row for each epoch, and a column for each metric."""
        import pandas as pd

        curves = self._record.curves.items()
        columns = {name: pd.Series(own, range(1, len(own) + 1)) for name, own in curves}
        return pd.DataFrame(columns).rename_axis("epoch")

    def outputs(self, images: str = "test") -> "Outputs":
        """Each image's logits, features and OOD scores, for a set such as `val` or `ood/svhn`."""
        from raysweep.restore import Restored

        return Restored.of(self.id, self._store, self._data_root).outputs(images)

    def predict(self, images: Any) -> "pd.DataFrame":
        """For a path, a folder, a PIL image or a uint8 array, or a list of them."""
        from raysweep.api.predicting import predictions

        return predictions(self._classifier, images)

    def export(self, folder: str | Path) -> Path:
        """Write the files that `raysweep export` writes."""
        from raysweep.api.exporting import export_model

        export_model(self._classifier, self._store, Path(folder))
        return Path(folder)

    @cached_property
    def _classifier(self) -> "Classifier":
        from raysweep.classifier import Classifier

        return Classifier.of(self._record, self._store, self._data_root, None)

    def __repr__(self) -> str:
        main = ((name, value) for name, value in self.metrics.items() if name.count("/") == 1)
        return f"<Trial {self.id}: {', '.join(f'{name} {value:.2f}' for name, value in main)}>"


class SweepResult:
    def __init__(self, record: SweepRecord, store: Store, data_root: Location = None) -> None:
        self._record, self._store, self._data_root = record, store, data_root
        self._board = Leaderboard.of(record)

    @property
    def name(self) -> str:
        """What `load` and the commands call this run."""
        return addresses(self._store)[self._record.name]

    @property
    def verdict(self) -> str:
        return "\n".join(verdicts(self._board))

    def leaderboard(self) -> "pd.DataFrame":
        """A row for each leaderboard row: its settings, and each metric's mean and `std`."""
        import pandas as pd

        return pd.DataFrame(as_records(self._board))

    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with all its settings and metrics."""
        import pandas as pd

        return pd.DataFrame(
            {"id": entry.trial, "role": entry.role, "status": entry.status, "seed": entry.seed}
            | entry.config(self._record.config)
            | {"seed": entry.seed, "data.target": entry.target or "none"}
            | entry.metrics
            | {"seconds": entry.seconds, "error": entry.error}
            for entry in self._record.entries
        )

    @cached_property
    def studies(self) -> "dict[str, optuna.Study]":
        """A search's Optuna studies, by held-out domain. Without one, the key is empty."""
        from raysweep.search.stored_studies import studies_of

        return studies_of(self._record, self._store)

    @cached_property
    def best(self) -> TrialResult:
        """The best seed of the first-ranked row, by validation."""
        if len(targets := {entry.target for entry in self._record.entries}) > 1:
            raise InputError(
                f"{self.name} has a model for each held-out domain. "
                f"Choose one with best_for({min(targets)!r})."
            )
        return self.trial(best_for_target(self._board, None).trial)

    def best_for(self, target: str) -> TrialResult:
        """The best trial that held out the domain `target`."""
        return self.trial(best_for_target(self._board, target).trial)

    def trial(self, trial_id: str) -> TrialResult:
        if not (record := self._store.result(trial_id)):
            raise InputError(f"There is no finished trial {trial_id} in {self._store}.")
        return TrialResult(record, self._store, self._data_root)

    def __repr__(self) -> str:
        finished = sum(entry.status == "finished" for entry in self._record.entries)
        return f"<Run {self.name}: {finished} finished trials>\n{self.verdict}"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        table = tabulate(self._board)
        rows = row("th", table.header) + "".join(row("td", cells) for cells in table.cells)
        text = escape("\n".join([*table.notes, "", self.verdict]))
        return f"<b>{escape(self.name)}</b><table>{rows}</table><pre>{text}</pre>"
