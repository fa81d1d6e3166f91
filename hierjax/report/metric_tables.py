"""Tables with a column for each metric, and a row for each result."""

from collections.abc import Iterable, Mapping

from hierjax.evaluation.intervals import interval_of
from hierjax.evaluation.registry import ACCURACY, Metric
from hierjax.report.blocks import TextTable
from hierjax.report.formatting import format_interval, format_value, heading
from hierjax.report.named import NamedResults

BANDS_CAPTION = (
    "Head classes have over 100 training examples, middle ones 20 to 100, and tail ones fewer."
)


def metric_table(
    title: str,
    named: NamedResults,
    columns: Mapping[Metric, str],
    caption: str = "",
    by: tuple[str, Mapping[str, str] | Mapping[int, str]] | None = None,
) -> TextTable:
    """The metrics of each result. Rows and columns without any value are left out.

    Args:
      title: The table's title.
      named: The results. If there are several, a column names them.
      columns: The heading of each metric.
      caption: The table's caption.
      by: To give each result several rows, the heading of their labels, and the label for each
        level or each prefix of the metrics' keys.
    """
    by_heading, row_labels = by or ("", {"": ""})
    values = {
        (label, name): {
            x: results.value(x.at(key) if isinstance(key, int) else x.under(key)) for x in columns
        }
        for key, label in row_labels.items()
        for name, results in named.items()
    }
    shown = [x for x in columns if any(row[x] is not None for row in values.values())]
    texts = slice(0 if by else 1, 2 if len(named) > 1 else 1)
    rows = [
        [*names[texts], *(format_value(metric, row[metric]) for metric in shown)]
        for names, row in values.items()
        if any(row[metric] is not None for metric in shown)
    ]
    header = [by_heading, "Run"][texts]
    return TextTable(title, [*header, *(columns[x] for x in shown)], rows, caption, len(header))


def level_table(
    title: str, named: NamedResults, columns: Mapping[Metric, str], caption: str = ""
) -> TextTable:
    """A row for each level, as in "2 family (44)". A single result's accuracy has its interval."""
    levels = {}
    for level in range(named.num_levels):
        hierarchies = [r.hierarchy for r in named.values() if level < r.num_levels]
        sizes = dict.fromkeys(f"{len(hierarchy.levels[level]):,}" for hierarchy in hierarchies)
        levels[level] = f"{named.level_title(level)} ({' or '.join(sizes)})"
    table = metric_table(title, named, columns, caption, ("Level (groups)", levels))
    if len(named) > 1 or ACCURACY not in columns or named.baseline.family != "classification":
        return table
    intervals = (interval_of(named.baseline, ACCURACY.at(level).name) for level in levels)
    cells = ["95% interval", *(format_interval(ACCURACY, interval) for interval in intervals)]
    header, *rows = (
        [*row[:2], cell, *row[2:]]
        for row, cell in zip([table.header, *table.rows], cells, strict=False)
    )
    return TextTable(title, header, rows, caption)


def headings(metrics: Iterable[Metric]) -> dict[Metric, str]:
    """Columns whose headings say which are in percent."""
    return {metric: heading(metric) for metric in metrics}


def labels(metrics: Iterable[Metric]) -> dict[Metric, str]:
    """Columns for a table whose title gives the unit."""
    return {metric: metric.label for metric in metrics}
