"""Plots of a classifier's mistakes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hierjax.errors import InputError
from hierjax.evaluation.confusions import group_confusion, readable_level
from hierjax.evaluation.results import Results
from hierjax.report.named import NamedResults
from hierjax.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _classifiers(results: Results | Mapping[str, Results]) -> NamedResults:
    named = NamedResults(results)
    if any(result.family != "classification" for result in named.values()):
        raise InputError(
            "This plot is for classifiers with one label per example. For a detector, use "
            "plot_levels."
        )
    return named


def plot_mistakes(results: Results | Mapping[str, Results], *, ax: Axes | None = None) -> Axes:
    """The share of examples whose best class lies at each distance from the true one."""
    named = _classifiers(results)
    ax = style.prepare(ax, "Distance from the true class", "Mistakes (% of examples)")
    farthest = named.num_levels
    shares = {}
    for name, result in named.items():
        distances = result.arrays["distance@1"]
        distances = distances[~np.isnan(distances)].astype(int)
        counts = np.bincount(distances, minlength=farthest + 1)[1:]
        shares[name] = (100 * counts / max(len(distances), 1)).tolist()
    style.grouped_bars(ax, shares, first=1)
    ax.locator_params("x", nbins=12, steps=None, integer=True, min_n_ticks=1)
    ax.set_xlim(0.4, farthest + 0.6)
    ax.set_ylim(0, ax.get_ylim()[1] * (1.15 if len(named) > 1 else 1))
    return ax


def plot_operating_curve(
    results: Results | Mapping[str, Results], *, ax: Axes | None = None
) -> Axes:
    """How often the confident node holds the label, against how much it says.

    The curve sweeps the confidence threshold, and a marker stands at 0.5.
    """
    named = _classifiers(results)
    if not named.has_array("curve/thresholds"):
        raise InputError("The operating curve needs scores, and these are plain labels.")
    ax = style.prepare(ax, "Mean information (nats)", "Answers that hold the label (%)")
    lines = []
    for run, result in enumerate(named.values()):
        if "curve/thresholds" in result.arrays:
            x, y = result.arrays["curve/information"], result.arrays["curve/correct"]
            marked = np.flatnonzero(result.arrays["curve/thresholds"] == 0.5).tolist()
        else:
            # Plain labels have no threshold to sweep, and so are one point.
            x, y = result.arrays["information"].mean(), result.arrays["holds_label"].mean()
            marked = [0]
        lines.append(ax.plot(x, 100 * y, markevery=marked, **style.line_style(run))[0])
    names = list(named)
    if len(named) == 1 and "flat/curve/correct" in result.arrays:
        x, y = result.arrays["flat/curve/information"], result.arrays["flat/curve/correct"]
        lines += ax.plot(x, 100 * y, "--", color="#999999", linewidth=1.4)
        names = ["confident node", "best class or nothing"]
    style.add_legend(ax, lines, names)
    return ax


def plot_precision_recall(named: Mapping[str, Results], *, ax: Axes) -> Axes:
    """Over all pairs of example and node, of results with several labels per example."""
    ax, lines = style.prepare(ax, "Recall (%)", "Precision (%)"), []
    for run, result in enumerate(named.values()):
        x, y = (100 * result.arrays[f"curve/{key}"] for key in ("recall", "precision"))
        lines += ax.plot(x, y, color=style.colour(run), linewidth=1.4)
    ax.set(xlim=(0, 100), ylim=(0, 102))
    style.add_legend(ax, lines, list(named))
    return ax


def plot_confusion(results: Results, *, level: int | None = None, ax: Axes | None = None) -> Axes:
    """The confusion between one level's groups, in tree order, as a share of each true group.

    Frames mark groups with the same parent. Of more than 36 groups, those with the most mistakes
    are shown.

    Args:
        results: A classifier's results.
        level: By default the finest level that is readable.
        ax: The axes to draw on, else new ones.
    """
    from matplotlib.colors import PowerNorm
    from matplotlib.patches import Rectangle

    _classifiers(results)
    hierarchy = results.hierarchy
    level = readable_level(hierarchy) if level is None else level
    if not 0 <= level < len(hierarchy.levels):
        raise InputError(f"There is no level {level}: the last is {len(hierarchy.levels) - 1}.")
    groups, counts = group_confusion(results, level)
    nodes = hierarchy.levels[level].nodes[groups]
    rows = [hierarchy.display_names[node] for node in nodes]
    columns = [*rows, "(elsewhere)"] if counts[:, -1].any() else rows
    percent = 100 * counts[:, : len(columns)] / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    noun = style.shorten(hierarchy.level_names[level]) or ("group" if level else "class")
    ax = style.prepare(ax, f"Predicted {noun}", f"True {noun}", size=(6.4, 5.6))
    ax.grid(False)
    ax.spines[:].set(visible=True, color="#BBBBBB", linewidth=0.6)
    # On a linear scale the diagonal would leave every mistake white.
    mesh = ax.pcolormesh(
        np.arange(len(columns)),
        np.arange(len(rows)),
        percent,
        cmap="Blues",
        norm=PowerNorm(0.5, vmin=0, vmax=100),
        shading="nearest",
        rasterized=True,
    )
    ax.set(aspect="equal", ylim=(len(rows) - 0.5, -0.5), xlim=(-0.5, len(columns) - 0.5))
    size = style.FONT_SIZE - (1 if len(rows) <= 24 else 2)
    slanted = {"rotation": 50, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    is_short = max(map(len, columns)) <= 2
    style.label_ticks(ax.xaxis, columns, fontsize=size, **({} if is_short else slanted))
    style.label_ticks(ax.yaxis, rows, fontsize=size)
    ax.tick_params(length=0, pad=5)
    if len(rows) <= 20:
        for row, column in np.argwhere(percent >= (0.5 if len(rows) <= 13 else 4.5)):
            share = percent[row, column]
            ink = "white" if share > 32 else style.INK
            ax.text(column, row, f"{share:.0f}", ha="center", va="center", size=size - 1, color=ink)

    start = 0
    for parents, siblings in itertools.groupby(tuple(hierarchy.parents(node)) for node in nodes):
        span = len(list(siblings))
        if 1 < span < len(nodes) and parents != (hierarchy.root,):
            corner = (start - 0.5, start - 0.5)
            ax.add_patch(Rectangle(corner, span, span, fill=False, color=style.INK, linewidth=0.7))
        start += span

    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0.2, 0.03, 0.6)))
    bar.set_ticks([0, 1, 5, 10, 25, 50, 100])
    bar.set_label(f"% of the true {noun}", fontsize=style.FONT_SIZE, **style.AS_WRITTEN)
    bar.ax.tick_params(labelsize=style.FONT_SIZE - 1, length=2)
    bar.ax.spines[:].set_visible(False)
    return ax
