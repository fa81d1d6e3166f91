"""The report's plots. Each draws on the given Matplotlib axes, or on new ones, and returns them.

Matplotlib takes a second to load and the terminal does without it, so only drawing imports it.
"""

from hierjax.report.plots.classifiers import plot_confusion, plot_mistakes, plot_operating_curve
from hierjax.report.plots.hcoc_tree import plot_hcoc_tree
from hierjax.report.plots.metric_plots import (
    plot_differences,
    plot_error_severity,
    plot_levels,
    plot_training,
)

__all__ = [
    "plot_confusion",
    "plot_differences",
    "plot_error_severity",
    "plot_hcoc_tree",
    "plot_levels",
    "plot_mistakes",
    "plot_operating_curve",
    "plot_training",
]
