"""The report's plots. Each draws on the given Matplotlib axes, or on new ones, and returns them.

Matplotlib takes a second to load and the terminal does without it, so only drawing imports it.
"""

from hierjax.report.plots.by_level import plot_differences, plot_levels
from hierjax.report.plots.classifiers import plot_confusion, plot_mistakes, plot_operating_curve
from hierjax.report.plots.hcoc_tree import plot_hcoc_tree
from hierjax.report.plots.trade_off import plot_error_severity
from hierjax.report.plots.training_curves import plot_training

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
