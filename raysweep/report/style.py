"""How figures look: legible in print, and told apart without colour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#777777"
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", GREY)
HATCHES = ("", "///", "...", "\\\\\\", "xxx", "---", "ooo", "|||")
MARKERS = "os^Dv<>P"

RC: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default Type 3
    "savefig.dpi": 200,
    "text.parse_math": False,  # users' names may hold dollar signs
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.0, 2.6)
) -> tuple[Figure, np.ndarray]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def grouped_bars(
    axes: Axes, groups: list[str], series: dict[str, list[tuple[float, float]]]
) -> None:
    """For each series, a mean and a spread in every group."""
    width = 0.8 / len(series)
    for n, (label, figures) in enumerate(series.items()):
        means, spreads = zip(*figures, strict=True)
        places = np.arange(len(groups)) - 0.4 + (n + 0.5) * width
        look: dict[str, Any] = {
            "color": COLOURS[n % 8],
            "hatch": HATCHES[n % 8],
            "edgecolor": "black",
            "linewidth": 0.4,
        }
        axes.bar(
            places,
            means,
            width,
            yerr=spreads if any(spreads) else None,
            label=label,
            error_kw={"linewidth": 0.8},
            **look,
        )
    axes.set_xticks(range(len(groups)), groups)
    axes.figure.legend(loc="outside upper center", ncols=2)


def picture_grid(strips: Mapping[str, Tensor], titles: Sequence[str] = ()) -> Figure:
    """A labelled row for each strip of images in [0, 1], [B, 1 or 3, H, W]."""
    count = len(next(iter(strips.values())))
    figure = Figure(
        (1.15 * count + 0.4, 1.15 * len(strips) + 0.4 * bool(titles)), layout="constrained"
    )
    bare: dict[str, Any] = {"xticks": [], "yticks": [], "frame_on": False}
    grid = figure.subplots(len(strips), count, squeeze=False, subplot_kw=bare)
    for line, (label, images) in zip(grid, strips.items(), strict=True):
        line[0].set_ylabel(label)
        for axes, image in zip(line, images, strict=True):
            axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1).numpy(force=True))
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title)
    return figure
