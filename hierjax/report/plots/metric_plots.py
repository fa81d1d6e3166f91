"""Plots of metrics: against the level, against one another, and against the training step."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.evaluation import registry
from hierjax.evaluation.registry import KINDS, Metric
from hierjax.evaluation.results import Results
from hierjax.report.formatting import capitalised, level_name
from hierjax.report.named import Log, NamedResults
from hierjax.report.plots import style
from hierjax.report.seeds import mean_and_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_POINTS = 3
"""The report has no plot of fewer points, since a table says all that it would."""

_MAX_POINTS = 500
_MIN_SPAN = 4.0  # In percentage points, so that a tiny difference does not fill the plot.
_LOG_TITLES = {"train/loss": "Training loss"} | {
    f"eval/{x.name}": f"Held-out {x.phrase}" for x in registry.HEADLINE_METRICS if x.level is None
}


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
    if shown in registry.TIDE_ERRORS:
        ax = style.prepare(ax, "", f"{capitalised(shown.phrase)}\n(points of AP50)")
        style.grouped_bars(ax, percent)
        ax.set_ylim(0, max(ax.get_ylim()[1] * (1.2 if len(named) > 1 else 1), 1))
    else:
        ax = style.prepare(ax, "", f"{shown.label} (%)")
        lines = [ax.plot(y, **style.line_style(run))[0] for run, y in enumerate(percent.values())]
        style.add_legend(ax, lines, list(named))
        low, high = ax.get_ylim()
        if high - low < _MIN_SPAN:
            top = min((low + high + _MIN_SPAN) / 2, 100.2)
            ax.set_ylim(top - _MIN_SPAN, top)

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
    return next(iter(KINDS[named.baseline.kind].level_metrics), registry.ACCURACY)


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


def plot_error_severity(
    results: Mapping[str, Results | Sequence[Results | None]], *, ax: Axes | None = None
) -> Axes:
    """A point for each name, with the standard errors of its seeds.

    Args:
      results: By name, one result or one for each seed, as in a sweep's `summary.results`.
      ax: The axes to draw on.
    """
    points = {}
    for name, given in results.items():
        runs = [given] if isinstance(given, Results) else list(filter(None, given))
        x, y = (
            mean_and_error(np.array([run.value(metric) for run in runs], float))
            for metric in (registry.TOP1_ERROR, registry.MISTAKE_SEVERITY)
        )
        if y.count:
            points[name] = x, y
    if not points:
        raise InputError("This plot is for classifiers that make mistakes, with one label each.")
    ax = style.prepare(ax, "Error (%)", "Severity of mistakes (levels)", size=(5.4, 3.0))
    handles = []
    for row, (x, y) in enumerate(points.values()):
        look = style.line_style(row) | {"markersize": 6}
        point = 100 * x.mean, y.mean, y.error, 100 * x.error
        handles.append(ax.errorbar(*point, linestyle="none", elinewidth=0.9, **look)[0])
    ax.margins(0.12)
    ax.ticklabel_format(useOffset=False)
    ax.locator_params(nbins=6)
    style.add_legend(ax, handles, list(points), is_outside=True)
    return ax


def log_title(key: str) -> str:
    """A key of the log as a title.

    >>> log_title("train/box_loss"), log_title("eval/level1/AP")
    ('Box loss', 'Held-out AP at level 1')
    """
    words = re.sub(r"level(\d+)/(.*)", r"\2 at level \1", key.removeprefix("train/"))
    words = words.replace("eval/", "held-out ").replace("_", " ").replace("/", " ")
    return _LOG_TITLES.get(key, capitalised(words))


def plot_training(
    logs: Log | Mapping[str, Log], *, key: str = "train/loss", ax: Axes | None = None
) -> Axes:
    """A logged value against the step. A long log is averaged down to 500 points.

    Args:
        logs: The rows of one run's log, or of several by name.
        key: The value to draw, such as "eval/top1_error".
        ax: The axes to draw on, else new ones.
    """
    from matplotlib.ticker import EngFormatter, MaxNLocator

    named = logs if isinstance(logs, Mapping) else {"": logs}
    known = {name for log in named.values() for row in log for name in row}
    if key not in known:
        raise InputError(f"The log has no {key!r}.{suggest(key, known)}")
    ax = style.prepare(ax, "Step", style.shorten(log_title(key), 40))
    lines, names = [], []
    for run, (name, log) in enumerate(named.items()):
        # A resumed run may log a step again, and the later row stands.
        values = {row["step"]: row[key] for row in log if row.get(key) is not None}
        if values:
            parts = np.array_split(sorted(values.items()), min(len(values), _MAX_POINTS))
            look = style.line_style(run)
            if len(values) > 20:
                look["marker"] = ""
            steps, means = np.transpose([part.mean(axis=0) for part in parts])
            lines += ax.plot(steps, means, **look)
            names.append(name)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if ax.get_xlim()[1] >= 20_000:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.add_legend(ax, lines, names)
    return ax
