"""Figures that need only a sweep's records. Each gives none if it does not fit the sweep."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from raysweep.leaderboard import Leaderboard, Row, Statistic, settings_name, short
from raysweep.leaderboard.selection import fronts
from raysweep.leaderboard.table import all_metrics, shown_metrics, varied_keys
from raysweep.report.style import BLUE, GREY, MARKERS, ORANGE, Plot, grouped_bars, panels
from raysweep.store import Store

MOST_BARS = 8
CURVES = ("train/class/loss", "val/loss", "val/accuracy", "val/auroc")


def sweep_plots(board: Leaderboard, store: Store) -> Iterator[Plot]:
    finished = [row for row in board.rows if row.status == "finished" and row.role != "selected"]
    tried = [row for row in finished if row.role in ("grid", "search")]
    keys = [k for k in varied_keys(board) if k not in ("data.target", *board.sweep.per)]
    keys = [key for key in keys if len({row.config.get(key) for row in tried} - {None}) > 1]
    if not finished:
        return
    metric = next(iter(board.sweep.objectives), None) or _headline(board)
    if keys and len(board.sections) == 1:
        yield _by_setting(board, tried, keys, metric)
        yield from _importance(tried, keys, metric)
    yield from _pareto(finished)
    yield from _curves(board, store)
    yield from _bars(board, metric)


def row_name(row: Row, without: Sequence[str] = ()) -> str:
    own = {key: value for key, value in row.config.items() if key not in without}
    return row.role if row.role in ("baseline", "selected") or not own else settings_name(own)


def _headline(board: Leaderboard) -> str:
    present = all_metrics(board)
    return next(
        n for n in ("ood/mean/auroc", "test/accuracy", *shown_metrics(board)) if n in present
    )


def _by_setting(board: Leaderboard, rows: list[Row], keys: list[str], metric: str) -> Plot:
    figure, grid = panels(len(keys), size=(3.6, 3.3))
    for axes, key in zip(grid, keys, strict=True):
        own = [row for row in rows if key in row.config]
        scores = [[*row.by_seed[metric].values()] for row in own]
        values: Any = np.repeat([row.config[key] for row in own], [*map(len, scores)])
        plot = _along_numbers if values.dtype.kind in "if" else _by_category
        plot(axes, values, np.concatenate(scores))
        if baseline := board.sections[0].baseline:
            axes.axhline(
                baseline.metrics[metric].mean, color=ORANGE, linestyle="--", label="baseline"
            )
        axes.set(xlabel=key, ylabel=metric)
    if board.sections[0].baseline:
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center")
    caption = (
        f"{metric} against each varied setting. A dot is one seed of one configuration. Bars and "
        "bands span one standard deviation; for a searched number, a Gaussian process's."
    )
    return Plot("settings", caption, figure)


def _by_category(axes: Axes, values: np.ndarray, scores: np.ndarray) -> None:
    names, places = np.unique(values, return_inverse=True)
    groups = [scores[places == place] for place in range(len(names))]
    axes.plot(places - 0.1, scores, ".", color=GREY, markersize=4)
    means, spreads = np.array([_mean_and_spread(group) for group in groups]).T
    axes.errorbar(np.arange(len(names)) + 0.1, means, spreads, fmt="o", color=BLUE, capsize=3)
    tilt: dict[str, Any] = (
        {"rotation": 35, "ha": "right"} if sum(map(len, map(str, names))) > 24 else {}
    )
    axes.set_xticks(range(len(names)), map(str, names), **tilt)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _along_numbers(axes: Axes, values: np.ndarray, scores: np.ndarray) -> None:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    axes.plot(values, scores, ".", color=GREY, markersize=4)
    places = np.unique(values)
    if logarithmic := places[0] > 0 and places[-1] / places[0] > 20:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda value, _: short(float(value)))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    if len(places) * 2 <= len(values):  # a grid, with several scores for each value
        means, spreads = np.array([_mean_and_spread(scores[values == place]) for place in places]).T
    else:
        scaled = np.log(values) if logarithmic else values
        span = np.linspace(scaled.min(), scaled.max(), 50)
        kernel = kernels.RBF(np.ptp(span) / 2, "fixed") + kernels.WhiteKernel(0.5)
        with warnings.catch_warnings(action="ignore"):
            model = GaussianProcessRegressor(kernel, normalize_y=True).fit(
                scaled[:500, None], scores[:500]
            )
        means, spreads = model.predict(span[:, None], return_std=True)
        places = np.exp(span) if logarithmic else span
    axes.plot(places, means, color=BLUE)
    axes.fill_between(places, means - spreads, means + spreads, color=BLUE, alpha=0.2, linewidth=0)


def _importance(rows: list[Row], keys: list[str], metric: str) -> Iterator[Plot]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    if len(keys) < 2 or len(rows) < 6:
        return
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    columns: dict[str, list[Any]] = {key: [row.config.get(key) for row in rows] for key in keys}
    kinds: dict[str, BaseDistribution] = {}
    for key, values in columns.items():
        if all(type(value) in (int, float) for value in values):
            kinds[key] = FloatDistribution(min(values), max(values))
        else:
            if numbers := [value for value in values if type(value) is float]:
                # A number that some trials lack: what counts is whether it is off, low or high.
                values[:] = [value and bool(value > np.median(numbers)) for value in values]
            kinds[key] = CategoricalDistribution(list(dict.fromkeys(values)))
    study = optuna.create_study()
    for n, row in enumerate(rows):
        params = {key: values[n] for key, values in columns.items()}
        study.add_trial(
            optuna.create_trial(params=params, distributions=kinds, value=row.metrics[metric].mean)
        )
    if len({trial.value for trial in study.trials}) < 2:
        return
    evaluator = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0)
    shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    figure, (axes,) = panels(1, size=(4.5, 0.9 + 0.3 * len(keys)))
    axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=BLUE)
    axes.set(xlabel=f"share of the variation in {metric}", xlim=(0, 1))
    caption = f"Parameter importance, by a random forest fitted to {len(rows)} configurations."
    yield Plot("importance", caption, figure)


def _pareto(rows: list[Row]) -> Iterator[Plot]:
    names = "val/accuracy", "val/auroc"
    if not (rows := [row for row in rows if set(names) <= row.metrics.keys()]):
        return
    targets = list(dict.fromkeys(row.config.get("data.target", "") for row in rows))
    if len(targets) > 1:
        targets = [target for target in targets if target]
    figure, grid = panels(len(targets), columns=2, size=(3.8, 3.1))
    for axes, target in zip(grid, targets, strict=True):
        own = [row for row in rows if row.config.get("data.target", "") == target]
        points = np.array([[row.metrics[name].mean for name in names] for row in own])
        front = np.array(sorted(points[np.array(fronts(points.tolist())) == 0].tolist()))
        axes.step(*front.T, where="pre", color="black", linewidth=0.8, label="Pareto front")
        looks = {
            "search": (".", GREY),
            "grid": ("o", BLUE),
            "finalist": ("o", BLUE),
            "baseline": ("s", ORANGE),
        }
        for role, (marker, colour) in looks.items():
            if chosen := [n for n, row in enumerate(own) if row.role == role]:
                axes.plot(*points[chosen].T, marker, color=colour, label=role)
        axes.set(
            xlabel=f"{names[0]} (%)", ylabel=f"{names[1]} (%)", title=target and f"target {target}"
        )
    figure.legend(
        *grid[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=4 if len(targets) > 1 else 2,
    )
    yield Plot("pareto", "Accuracy against OOD detection, on validation data.", figure)


def _curves(board: Leaderboard, store: Store) -> Iterator[Plot]:
    rows = [row for row in board.sections[0].pair() if row]
    records = [[r for entry in row.entries if (r := store.result(entry.trial))] for row in rows]
    names = [name for name in CURVES if any(name in r.curves for own in records for r in own)]
    if not names:
        return
    figure, grid = panels(len(names))
    for axes, name in zip(grid, names, strict=True):
        for n, (row, own) in enumerate(zip(rows, records, strict=True)):
            if curves := [record.curves[name] for record in own if name in record.curves]:
                points = np.array(
                    [_mean_and_spread(values) for values in zip(*curves, strict=False)]
                )
                (means, spreads), epochs = points.T, np.arange(1, len(points) + 1)
                look = {
                    "linestyle": "-" if n == 0 else "--",
                    "marker": MARKERS[n] if len(epochs) < 13 else "",
                }
                (line,) = axes.plot(epochs, means, label=row_name(row), markersize=3, **look)
                axes.fill_between(
                    epochs,
                    means - spreads,
                    means + spreads,
                    color=line.get_color(),
                    alpha=0.2,
                    linewidth=0,
                )
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    yield Plot(
        "curves",
        "Learning curves: the mean and one standard deviation over seeds and targets.",
        figure,
    )


def _bars(board: Leaderboard, objective: str) -> Iterator[Plot]:
    per, sections = board.sweep.per, board.sections
    if len(sections) > 1:
        metric = "test/accuracy" if "test/accuracy" in all_metrics(board) else objective
        groups = ["\n".join(map(short, section.shared.values())) for section in sections]
        cells = [
            {row_name(row, _constants(s.rows)): row.metrics.get(metric) for row in s.rows}
            for s in sections
        ]
        name, label = "groups", ", ".join(per)
    else:
        domains = [name for name in shown_metrics(board) if name.startswith("domain/")]
        whole = [row for row in board.rows if set(domains) <= row.metrics.keys()]
        groups = [name.removeprefix("domain/").removesuffix("/accuracy") for name in domains]
        cells = [{row_name(row): row.metrics[domain] for row in whole} for domain in domains]
        name, label, metric = "domains", "tested domain", "accuracy (%)"
    if len(groups) < 2 or not (labels := list(dict.fromkeys(k for cell in cells for k in cell))):
        return
    shown = [
        *[k for k in labels if k != "baseline"][: MOST_BARS - 1],
        *["baseline"] * ("baseline" in labels),
    ]
    series = {
        k: [(s.mean, s.std or 0) if (s := cell.get(k)) else (np.nan, 0) for cell in cells]
        for k in shown
    }
    figure, (axes,) = panels(1, size=(max(6, 1.2 * len(groups)), 3.6))
    grouped_bars(axes, groups, series)
    axes.set(xlabel=label, ylabel=metric)
    yield Plot(
        name, f"The leading rows for each {label}, with one standard deviation over seeds.", figure
    )


def _constants(rows: list[Row]) -> list[str]:
    """The settings that do not tell these rows apart."""
    return [
        key
        for key, value in rows[0].config.items()
        if all(row.config.get(key) == value for row in rows)
    ]


def _mean_and_spread(values: Any) -> tuple[float, float]:
    mean, spread = Statistic.of(list(values))
    return mean, spread or 0.0
