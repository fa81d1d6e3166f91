"""A sweep's tables: means over seeds, their standard errors, and paired differences."""

import dataclasses
import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.text import Text

from hierjax import report
from hierjax.evaluation import registry
from hierjax.evaluation.registry import Metric
from hierjax.evaluation.results import Results
from hierjax.io import printable, write_csv, write_json, write_text
from hierjax.report.blocks import TextTable
from hierjax.report.formatting import ABSENT, count_of, format_value
from hierjax.report.metric_tables import headings
from hierjax.report.named import Log, NamedResults
from hierjax.report.terminal import print_table

# As in Table 2 of Shkodrani et al. (2021).
_SEVERITY_COLUMNS = {
    registry.MISTAKE_SEVERITY: "Severity",
    registry.DISTANCE_AT[1]: "Distance@1",
    registry.DISTANCE_AT[5]: "@5",
    registry.DISTANCE_AT[20]: "@20",
    registry.TOP1_ERROR: "Error %",
}
_CSV_HEADER = (
    *("variant", "metric", "seeds", "mean", "standard_error"),
    *("paired_seeds", "difference", "difference_standard_error"),
)


@dataclasses.dataclass
class Summary:
    """What a sweep found.

    Attributes:
      results: For each row, the results of each seed, or None where the run failed.
      failed: The error of each such run.
      validation: With a test split, every candidate on the split that chose among them.
      chosen: For each variant, the candidate that was best there by the metric `chosen_by`.
    """

    results: dict[str, list[Results | None]]
    seeds: list[int]
    failed: dict[str, str] = dataclasses.field(default_factory=dict)
    validation: "Summary | None" = None
    chosen: dict[str, str] = dataclasses.field(default_factory=dict)
    chosen_by: Metric | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    logs: dict[str, Log] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def figures(self) -> dict[str, dict[str, list[float]]]:
        """{row: {metric: [one per seed]}}, with NaN for a run that failed."""
        return {
            row: {
                key: [x.metrics.get(key, math.nan) if x else math.nan for x in runs]
                for key in dict.fromkeys(key for x in runs if x for key in x.metrics)
            }
            for row, runs in self.results.items()
        }

    @property
    def first_results(self) -> NamedResults:
        """Each row's first seed that did not fail."""
        rows = self.results.items()
        return NamedResults({row: next(filter(None, runs)) for row, runs in rows if any(runs)})

    def values(self, metric: Metric) -> dict[str, np.ndarray]:
        """{row: [one per seed]}, with NaN for a run that failed or lacks the metric."""
        return {
            row: np.array([x and x.value(metric) for x in runs], float)
            for row, runs in self.results.items()
        }

    def differences(self, metric: Metric) -> dict[str, np.ndarray]:
        """Each later row's values minus the first row's, seed by seed."""
        (_, baseline), *others = self.values(metric).items()
        return {row: values - baseline for row, values in others}


def mean_and_error(values: Sequence[float] | np.ndarray) -> tuple[int, float, float]:
    """How many are not NaN, their mean, and its standard error."""
    known = np.asarray(values, float)
    count = len(known := known[~np.isnan(known)])
    error = known.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    return count, float(known.mean()) if count else math.nan, float(error)


def sweep_tables(summary: Summary) -> list[TextTable]:
    """Each group of metrics, then its differences from the first row, and what was chosen."""
    baseline, count = next(iter(summary.results)), len(summary.seeds)
    seeds = f"Mean ± standard error of {count} seeds." if count > 1 else "One seed."
    paired = f"{seeds} Each seed is compared with the same seed of {baseline}."
    named, tables = summary.first_results, []
    for title, all_columns in _column_groups(named):
        if columns := {metric: text for metric, text in all_columns.items() if named.has(metric)}:
            tables.append(_table(title, columns, summary.values, seeds))
            if len(summary.results) > 1:
                minus = f"{title}, minus {baseline}"
                tables.append(_table(minus, columns, summary.differences, paired, sign="+"))
    validation, metric = summary.validation, summary.chosen_by
    if validation and metric and len(validation.results) > len(summary.results):
        marked = {
            f"{row} (chosen)" if row in summary.chosen.values() else row: values
            for row, values in validation.values(metric).items()
        }
        columns = {metric: metric.name}
        tables.append(_table("The choice, before testing", columns, lambda _: marked, seeds))
    return tables


def sweep_notes(summary: Summary) -> list[str]:
    """What the tables do not show."""
    notes = summary.notes + [
        f"{run} failed and is left out: {why}" for run, why in summary.failed.items()
    ]
    digests = {
        x.details.get("examples_digest") for runs in summary.results.values() for x in runs if x
    }
    if len(digests) > 1:
        notes.append("The runs were not all scored on the same examples.")
    return notes


def print_summary(summary: Summary, console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    for note in sweep_notes(summary) + summary.first_results.notes():
        console.print(Text(printable(note)))
    for table in sweep_tables(summary):
        print_table(table, console)


def save_summary(folder: Path, summary: Summary, title: str) -> None:
    """Writes summary.json, .txt, .csv and .tex, and report.html."""
    from hierjax.report.html import latex_lines  # It loads Matplotlib.

    write_json(folder / "summary.json", summary.figures)
    tables, text, rows = sweep_tables(summary), io.StringIO(), io.StringIO()
    print_summary(summary, Console(file=text, width=200, color_system=None, force_jupyter=False))
    write_text(folder / "summary.txt", text.getvalue())
    write_csv(rows, _CSV_HEADER, _csv_rows(summary))
    write_text(folder / "summary.csv", rows.getvalue())
    latex = (
        line.replace("±", r"$\pm$")
        for table in tables
        for line in [
            f"% {printable(table.title)}. {printable(table.caption)}",
            *latex_lines(table),
            "",
        ]
    )
    write_text(folder / "summary.tex", "\n".join(latex))
    report.write_report(
        folder / "report.html",
        summary.first_results,
        logs=summary.logs,
        title=title,
        opening=[
            *_in_short(summary),
            *sweep_notes(summary),
            "Below these tables, the page shows one seed.",
        ],
        tables=tables,
    )


def _in_short(summary: Summary) -> Iterator[str]:
    """Which row has the best mean by each headline metric."""
    for metric in registry.HEADLINE_METRICS:
        means = {row: mean_and_error(values) for row, values in summary.values(metric).items()}
        if len(rows := [row for row in means if means[row][0]]) > 1:
            row = max(rows, key=lambda row: metric.sign * means[row][1])
            count, *numbers = means[row]
            shown = " ± ".join(format_value(metric, x) for x in numbers if not math.isnan(x))
            yield (
                f"“{row}” has the {'highest' if metric.sign > 0 else 'lowest'} {metric.phrase}: "
                f"{shown}{metric.unit.symbol}, over {count_of(count, 'seed')}."
            )


def _column_groups(named: NamedResults) -> Iterator[tuple[str, Mapping[Metric, str]]]:
    yield "Ranked by probability", _SEVERITY_COLUMNS
    by_distance = {x.under("expected_distance/"): text for x, text in _SEVERITY_COLUMNS.items()}
    yield "Ranked by expected distance", by_distance
    yield "Several labels per example", headings(registry.MULTILABEL_METRICS)
    for metric in (registry.MIOU, registry.AP):
        yield f"{metric.label} %", {metric.at(n): f"Level {n}" for n in range(named.num_levels)}
    yield "Custom metrics", headings(named.custom_metrics)


def _table(
    title: str,
    columns: Mapping[Metric, str],
    values_of: Callable[[Metric], Mapping[str, np.ndarray]],
    caption: str,
    sign: str = "",
) -> TextTable:
    rows: dict[str, list[str]] = {}
    for metric in columns:
        for row, values in values_of(metric).items():
            count, mean, error = mean_and_error(values)
            texts = format_value(metric, mean, sign=sign), format_value(metric, error)
            cell = " ± ".join(text for text in texts if text != ABSENT) or ABSENT
            if 0 < count < len(values):
                cell += f" ({count_of(count, 'seed')})"
            rows.setdefault(row, [row]).append(cell)
    return TextTable(title, ["Variant", *columns.values()], list(rows.values()), caption)


def _csv_rows(summary: Summary) -> Iterator[list[object]]:
    for row, runs in summary.results.items():
        for metric in dict.fromkeys(x.metric(key) for x in runs if x for key in x.metrics):
            values, differences = summary.values(metric), summary.differences(metric)
            numbers = *mean_and_error(values[row]), *mean_and_error(differences.get(row, ()))
            yield [row, metric.name, *(None if math.isnan(x) else x for x in numbers)]
