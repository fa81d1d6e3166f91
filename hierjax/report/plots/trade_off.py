"""Error against the severity of mistakes, which methods trade for one another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hierjax.errors import InputError
from hierjax.evaluation.registry import MISTAKE_SEVERITY, TOP1_ERROR
from hierjax.evaluation.results import Results
from hierjax.evaluation.seeds import mean_and_error
from hierjax.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
            for metric in (TOP1_ERROR, MISTAKE_SEVERITY)
        )
        if y.count:
            points[name] = x, y
    if not points:
        raise InputError("This plot is for classifiers that make mistakes, with one label each.")
    ax = style.prepare(ax, "Error (%)", "Severity of mistakes (levels)", size=(5.4, 3.0))
    handles = []
    for row, (x, y) in enumerate(points.values()):
        look = style.line_style(row)
        look.update(linestyle="none", markersize=6, elinewidth=0.9)
        handles.append(ax.errorbar(100 * x.mean, y.mean, y.error, 100 * x.error, **look)[0])
    ax.margins(0.12)
    ax.ticklabel_format(useOffset=False)
    ax.locator_params(nbins=6)
    style.add_legend(ax, handles, list(points), loc="upper left", bbox_to_anchor=(1, 1))
    return ax
