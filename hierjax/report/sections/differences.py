"""The section on how each later result differs from the first."""

from collections.abc import Iterator
from functools import partial

from hierjax.evaluation import registry
from hierjax.evaluation.comparison import Comparison, Difference
from hierjax.evaluation.registry import Metric
from hierjax.report.blocks import Plot, Rows, TextTable
from hierjax.report.formatting import ABSENT, format_interval, format_value, heading
from hierjax.report.named import NamedResults
from hierjax.report.plots.metric_plots import MIN_POINTS, level_metric, plot_differences
from hierjax.settings.estimators import HCOC_RULES


def differences(named: NamedResults) -> Rows:
    plot, key = None, level_metric(named).at(MIN_POINTS - 1).name
    if any(key in comparison.differences for comparison in named.comparisons().values()):
        caption = f"Against {named.baseline_name}. Bars are 95% intervals."
        plot = Plot("Gain at each level", partial(plot_differences, named), caption)
    yield [plot, *_tables(named)]


def _tables(named: NamedResults) -> Iterator[TextTable]:
    """For each comparison, the metrics and then the branches that changed most."""
    unit = "images" if named.baseline.kind == "detection" else "examples"
    method = (
        f"Paired bootstrap over {unit}; * marks an interval without 0. It covers the sampling of "
        "the test set, not the training seed."
    )
    labels = {x: label for x, label in _row_labels(named) if named.baseline.value(x) is not None}
    for name, comparison in named.comparisons().items():
        rows = []
        for metric, label in labels.items():
            if difference := comparison.differences.get(metric.name):
                is_clear = difference.low > 0 or difference.high < 0
                rows.append([label, *_cells(metric, difference, is_clear)])
        notes = [method, *comparison.notes] if _has_intervals(rows) else comparison.notes
        header = ["Metric", "Difference", "95% interval", ""]
        yield TextTable(f"{name} minus {named.baseline_name}", header, rows, " ".join(notes))
        yield _branch_table(named, name, comparison)


def _branch_table(named: NamedResults, name: str, comparison: Comparison) -> TextTable:
    names = named.baseline.hierarchy.display_names
    rows = [
        [names[x.node], f"{x.examples:,}", *_cells(registry.TOP1_ERROR, x.error, x.is_clear)]
        for x in comparison.better + comparison.worse
    ]
    return TextTable(
        f"Branches that changed most: {name} against {named.baseline_name}",
        ["Branch", "Count", "Error %", "95% interval", ""],
        rows,
        "* stands out among all branches, at a false discovery rate of 5%."
        if _has_intervals(rows)
        else "",
    )


def _cells(metric: Metric, difference: Difference, is_clear: bool) -> list[str]:
    return [
        format_value(metric, difference.value, sign="+"),
        format_interval(metric, (difference.low, difference.high), sign="+"),
        "*" if is_clear else "",
    ]


def _has_intervals(rows: list[list[str]]) -> bool:
    return any(interval != ABSENT for *_, interval, _ in rows)


def _row_labels(named: NamedResults) -> Iterator[tuple[Metric, str]]:
    """The metrics worth a row, of every kind of result."""
    levels = range(named.num_levels)

    def at_level(metric: Metric, level: int) -> tuple[Metric, str]:
        return metric.at(level), f"{heading(metric)} at level {named.level_title(level)}"

    yield from (at_level(registry.AP, level) for level in levels)
    yield from (at_level(metric, 0) for metric in (registry.AP50, registry.AP75))
    yield from ((x, heading(x)) for x in (*registry.SEVERITY_METRICS, *registry.MULTILABEL_METRICS))
    yield from ((x, heading(x)) for x in registry.CLASS_MEANS)
    yield from (at_level(registry.MIOU, level) for level in levels)
    if named.has_vague_answers:
        yield from ((x.under("answers/"), f"{x.label} answers %") for x in registry.OUTCOMES)
    yield from (at_level(registry.ACCURACY, level) for level in levels[1:])
    for metric in registry.SEVERITY_METRICS:
        yield metric.under("expected_distance/"), f"{heading(metric)}, by expected distance"
    for metric in (registry.ACCURACY, registry.LOG_LOSS):
        for rule in HCOC_RULES:
            yield metric.under(f"{rule}/"), f"{heading(metric)} under {rule}"
    yield from ((metric, metric.name) for metric in named.custom_metrics)
