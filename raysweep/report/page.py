"""The report: one HTML page that needs nothing else, and each table and figure as a file."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import matplotlib

from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard, short
from raysweep.leaderboard.formats import as_csv, csv_of, latex_of
from raysweep.leaderboard.table import Table, tabulate
from raysweep.leaderboard.verdict import verdicts
from raysweep.report.model_plots import head_plot, model_plots
from raysweep.report.style import RC, Plot
from raysweep.report.sweep_plots import row_name, sweep_plots
from raysweep.restore import Restored
from raysweep.store import Store
from raysweep.store.records import Entry
from raysweep.tasks import LOSS_TERMS, Task


def write_report(board: Leaderboard, store: Store, data_root: str | None, folder: Path) -> Path:
    tables = {"leaderboard": tabulate(board), "protocol": _protocol(board, store)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        text = as_csv(board) if name == "leaderboard" else csv_of([table.header, *table.cells])
        (folder / f"{name}.csv").write_text(text + "\n", "utf-8-sig")  # the mark is for Excel
        (folder / f"{name}.tex").write_text(latex_of(table) + "\n", "utf-8")

    with matplotlib.rc_context(RC):
        plots, left_out = list(sweep_plots(board, store)), ""
        try:
            for plot in _from_models(board, store, data_root):
                plots.append(plot)
        except InputError as error:
            left_out = f"Figures that need the trained networks are left out. {error}"
        figures = [(plot, _save(plot, folder)) for plot in plots]

    template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True
    )
    html = template.render(
        name=board.sweep.name, verdict=verdicts(board), figures=figures, left_out=left_out, **tables
    )
    (page := folder / "report.html").write_text(html, "utf-8")
    return page


def _from_models(board: Leaderboard, store: Store, data_root: str | None) -> Iterator[Plot]:
    if not (rows := [row for row in board.sections[0].pair() if row]):
        return
    last = rows[0].entries[-1]
    models = {
        row_name(row): Restored.of(entry.trial, store, data_root)
        for row in rows
        for entry in row.entries
        if (entry.seed, entry.target) == (last.seed, last.target)
    }
    yield from model_plots(models)
    finished = [e for row in board.rows for e in row.entries if e.status == "finished"]
    for name, kind in LOSS_TERMS.items():
        if issubclass(kind, Task) and kind.head_caption:
            training_it = (entry for entry in finished if name in _task_names(entry, board))
            if entry := next(training_it, None):
                yield from head_plot(Restored.of(entry.trial, store, data_root), name)


def _task_names(entry: Entry, board: Leaderboard) -> list[str]:
    config = entry.config(board.sweep.config)
    return re.findall(r"\w+", f"{config.get('pretrain.tasks')},{config.get('train.tasks')}")


def _save(plot: Plot, folder: Path) -> str:
    """Returns the SVG in base64. As an image, nothing in it can act on the page."""
    for suffix in ("pdf", "svg"):
        plot.figure.savefig(folder / f"{plot.name}.{suffix}")
    return base64.b64encode((folder / f"{plot.name}.svg").read_bytes()).decode()


def _protocol(board: Leaderboard, store: Store) -> Table:
    sweep = board.sweep
    seeds = {
        role: sorted({e.seed for e in sweep.entries if (e.role == "search") == searched})
        for role, searched in (("search seed", True), ("seeds", False))
    }
    lines = [
        ["command", sweep.command],
        ["selects on", ", ".join(sweep.objectives) or "nothing"],
        *([name, ", ".join(map(str, values))] for name, values in seeds.items() if values),
        *(
            [name, f"{count:,} images, fingerprint {sweep.fingerprints[name]}"]
            for name, count in sweep.sizes.items()
        ),
    ]
    versions: dict[str, set[str]] = {}
    for row in board.rows[:20]:
        for record in filter(None, [store.result(row.entries[0].trial)]):
            for name, value in record.provenance.items():
                versions.setdefault(name, set()).add(value)
    lines += [
        [name, ", ".join(sorted(values))] for name, values in versions.items() if name != "hosts"
    ]
    varied = {key for row in board.rows if row.role != "baseline" for key in row.config}
    lines += [
        [key, short(value)] for key, value in sweep.config.items() if key not in {*varied, "seed"}
    ]
    return Table(["item", "value"], lines, [])
