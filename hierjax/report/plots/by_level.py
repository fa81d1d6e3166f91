"""A metric at each level of the hierarchy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.evaluation.registry import ACCURACY, KINDS, TIDE_ERRORS, Metric
from hierjax.evaluation.results import Results
from hierjax.report.formatting import capitalised, level_name
from hierjax.report.named import NamedResults
from hierjax.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_SPAN = 4.0
"""In points, so that a difference of a few hundredths does not fill the plot."""


def plot_levels(
    results: Results | Mapping[str, Results], *, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """A metric against the level, with one line per result.

    Args:
        results: One result, or several by name.
        metric: What follows "level0/" in a metric's key, such as "AP50" or "tide/Cls". By
            default "accuracy", or "AP" for a detector.
        ax: The axes to draw on, else new ones.
    """
    named = NamedResults(results)
    known = {
        x.name: x
        for result in named.values()
        for x in KINDS[result.kind].level_metrics
        if result.value(x.at(0)) is not None
    }
    if (name := metric or level_metric(named).name) not in known:
        raise InputError(f"There is no metric {name!r} per level.{suggest(name, known)}")
    shown = known[name]
    percent = {
        run: (100 * np.array([r.value(shown.at(n)) for n in range(r.num_levels)], float)).tolist()
        for run, r in named.items()
    }
    if shown in TIDE_ERRORS:
        ax = style.prepare(ax, "", f"{capitalised(shown.phrase)}\n(points of AP50)")
        style.grouped_bars(ax, percent)
        ax.set_ylim(0, max(ax.get_ylim()[1] * (1.2 if len(named) > 1 else 1), 1))
    else:
        ax = style.prepare(ax, "", f"{shown.label} (%)")
        lines = [ax.plot(y, **style.line_style(run))[0] for run, y in enumerate(percent.values())]
        style.add_legend(ax, lines, list(named))
        low, high = ax.get_ylim()
        if high - low < _LEAST_SPAN:
            top = min((low + high + _LEAST_SPAN) / 2, 100.2)
            ax.set_ylim(top - _LEAST_SPAN, top)

    _label_levels(ax, named)
    return ax


def plot_differences(named: Mapping[str, Results], *, ax: Axes | None = None) -> Axes:
    """Accuracy or AP at each level, minus that of the first result, with 95% paired intervals."""
    if len(named) < 2:
        raise InputError("Differences need at least two results, the baseline first.")
    named = NamedResults(named)
    metric, comparisons = level_metric(named), named.comparisons()
    ax = style.prepare(ax, "", f"Gain in {metric.phrase} (points)")
    ax.axhline(0, color=style.colour(0), linewidth=1)
    keys, handles = [metric.at(level).name for level in range(named.num_levels)], []
    for run, comparison in enumerate(comparisons.values(), start=1):
        differences = [comparison.differences[k] for k in keys if k in comparison.differences]
        value, low, high = 100 * np.reshape(differences, (-1, 3)).T
        positions = np.arange(len(differences)) + 0.6 * (run / len(named) - 0.5)
        ax.vlines(positions, low, high, color=style.colour(run), linewidth=1.4)
        handles += ax.plot(positions, value, **style.line_style(run), linestyle="none")
    style.add_legend(ax, handles, list(comparisons))
    _label_levels(ax, named)
    return ax


def level_metric(named: NamedResults) -> Metric:
    """The metric by which these results are compared at each level."""
    return next(iter(KINDS[named.baseline.kind].level_metrics), ACCURACY)


def _label_levels(ax: Axes, named: NamedResults) -> None:
    ticks = range(0, named.num_levels, -(-named.num_levels // 8))
    sizes = [
        {len(r.hierarchy.levels[n]) for r in named.values() if n < r.num_levels} for n in ticks
    ]
    hierarchies = [results.hierarchy for results in named.values()]
    labels = [style.shorten(level_name(hierarchies, n), 64 // len(ticks)) or f"{n}" for n in ticks]
    if are_alike := all(len(size) == 1 for size in sizes):
        labels = [f"{label}\n({min(s):,})" for label, s in zip(labels, sizes, strict=True)]
    ax.set_xticks(ticks, labels, **style.AS_WRITTEN)
    ax.set_xlabel("Level (groups)" if are_alike else "Level")
    ax.set_xlim(-0.5, named.num_levels - 0.5)
