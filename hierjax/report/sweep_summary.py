"""A sweep's tables: means over seeds, their standard errors, and paired differences."""

import dataclasses
import functools
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.text import Text

from hierjax.evaluation import registry
from hierjax.evaluation.registry import Metric
from hierjax.evaluation.results import Results
from hierjax.io.documents import write_json
from hierjax.io.tabular.rows import write_csv
from hierjax.io.text_files import printable
from hierjax.paths import write_bytes, write_text
from hierjax.report import write_report
from hierjax.report.blocks import Plot, TextTable
from hierjax.report.formatting import ABSENT, count_of, format_number, format_value
from hierjax.report.metric_tables import BANDS_CAPTION, headings
from hierjax.report.named import Log, NamedResults
from hierjax.report.plots.metric_plots import MIN_POINTS, plot_error_severity
from hierjax.report.seeds import mean_and_error
from hierjax.report.terminal import print_table
from hierjax.storage.formats import REPORT, SWEEP_PLOT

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
    *("paired_seeds", "difference", "difference_standard_error", "p_value"),
)


class Column(NamedTuple):
    """A metric in a table. `sign` makes higher values better, and is 0 without a direction."""

    metric: Metric
    heading: str
    sign: int


@dataclasses.dataclass
class Summary:
    """What a sweep found.

    Attributes:
      results: For each row, the results of each seed, or None where the run failed.
      failed: The error of each such run.
      validation: With a test split, every candidate on the split that chose among them.
      chosen: For each variant, the candidate that was best there by the metric `chosen_by`.
      columns: Those of the one table that was asked for. Without any, the usual tables are made.
    """

    results: dict[str, list[Results | None]]
    seeds: list[int]
    failed: dict[str, str] = dataclasses.field(default_factory=dict)
    validation: "Summary | None" = None
    chosen: dict[str, str] = dataclasses.field(default_factory=dict)
    chosen_by: Metric | None = None
    columns: Sequence[Column] = ()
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

    @property
    def runs(self) -> list[Results]:
        """The results of every run that did not fail."""
        return [x for runs in self.results.values() for x in runs if x]

    def has(self, metric: Metric) -> bool:
        """Whether any run has the metric."""
        return any(results.value(metric) is not None for results in self.runs)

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


def sweep_tables(summary: Summary) -> list[TextTable]:
    """Each group of metrics, then its differences from the first row, and what was chosen."""
    baseline, count = next(iter(summary.results)), len(summary.seeds)
    seeds = f"Mean ± standard error of {count} seeds." if count > 1 else "One seed."
    paired = f"{seeds} Each seed is compared with the same seed of {baseline}."
    if count > 1:
        paired += " p is that of a two-sided paired t-test, not corrected for multiple tests."
    tables = []
    groups = [("Results", summary.columns)] if summary.columns else _usual_columns(summary)
    for title, wanted in groups:
        if columns := [x for x in wanted if summary.has(x.metric)]:
            has_bands = any(x.metric in registry.FREQUENCY_BANDS for x in columns)
            caption = f"{seeds} {BANDS_CAPTION}" if has_bands else seeds
            tables.append(_table(title, [(x, summary.values(x.metric)) for x in columns], caption))
            if len(summary.results) > 1:
                values = [(x, summary.differences(x.metric)) for x in columns]
                tables.append(_table(f"{title}, minus {baseline}", values, paired, is_paired=True))
    validation, metric = summary.validation, summary.chosen_by
    if validation and metric and len(validation.results) > len(summary.results):
        marked = {
            f"{row} (chosen)" if row in summary.chosen.values() else row: values
            for row, values in validation.values(metric).items()
        }
        choice = Column(metric, metric.name, 0), marked
        tables.append(_table("The choice, before testing", [choice], seeds))
    return tables


def _notes(summary: Summary) -> list[str]:
    """What the tables do not show."""
    notes = summary.notes + [
        f"{run} failed and is left out: {why}" for run, why in summary.failed.items()
    ]
    notes += [f"No run has {x.metric.name}." for x in summary.columns if not summary.has(x.metric)]
    if len({results.details.get("examples_digest") for results in summary.runs}) > 1:
        notes.append("The runs were not all scored on the same examples.")
    return notes


def print_summary(summary: Summary, console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    for note in _notes(summary) + summary.first_results.notes():
        console.print(Text(printable(note)))
    for table in sweep_tables(summary):
        print_table(table, console)


def save_summary(folder: Path, summary: Summary, title: str) -> None:
    """Writes summary.json, .txt, .csv and .tex, the plot, and report.html."""
    from hierjax.report.html import latex_lines, render_plot  # It loads Matplotlib.

    write_json(folder / "summary.json", summary.figures)
    tables, text, rows = sweep_tables(summary), io.StringIO(), io.StringIO()
    print_summary(summary, Console(file=text, width=120, color_system=None, force_jupyter=False))
    write_text(folder / "summary.txt", text.getvalue())
    write_csv(rows, _CSV_HEADER, _csv_rows(summary))
    write_text(folder / "summary.csv", rows.getvalue())
    latex = []
    for table in tables:
        latex += [printable(f"% {table.title}. {table.caption}"), *latex_lines(table), ""]
    write_text(folder / "summary.tex", "\n".join(latex))
    plots = []
    if len(summary.results) > 1 and _has_severity(summary):
        draw = functools.partial(plot_error_severity, summary.results)
        caption = "Lower is better in both. Bars are standard errors over the seeds."
        plot = Plot("Error against severity", draw, caption, (4.4, 3.2), is_fixed=False)
        write_bytes(folder / SWEEP_PLOT, render_plot(plot, "pdf"))
        plots = [plot] if len(summary.results) >= MIN_POINTS else []
    one_seed = "Below these tables, the page shows one seed."
    write_report(
        folder / REPORT,
        summary.first_results,
        logs=summary.logs,
        title=title,
        opening=[*_in_short(summary), *_notes(summary), one_seed],
        tables=[*tables[:2], *plots, *tables[2:]],
    )


def _has_severity(summary: Summary) -> bool:
    """Whether mistakes were made, in a hierarchy where they can differ."""
    values = np.concatenate([*summary.values(registry.MISTAKE_SEVERITY).values()])
    return summary.first_results.num_levels > 1 and not np.isnan(values).all()


def _in_short(summary: Summary) -> Iterator[str]:
    """Which row has the best mean by each headline metric, and whether it beats the first."""
    baseline = next(iter(summary.results))
    for metric in registry.HEADLINE_METRICS:
        means = {row: mean_and_error(values) for row, values in summary.values(metric).items()}
        if len(rows := [row for row in means if means[row][0]]) > 1:
            row = max(rows, key=lambda row: metric.sign * means[row][1])
            count, *numbers = means[row]
            shown = " ± ".join(format_value(metric, x) for x in numbers if not math.isnan(x))
            is_clear = row == baseline or (
                mean_and_error(summary.differences(metric)[row]).p_value < 0.05
            )
            doubt = "" if is_clear else f" Its lead over “{baseline}” may be chance."
            yield (
                f"“{row}” has the {'highest' if metric.sign > 0 else 'lowest'} {metric.phrase}: "
                f"{shown}{metric.unit.symbol}, over {count_of(count, 'seed')}.{doubt}"
            )


def _usual_columns(summary: Summary) -> Iterator[tuple[str, Sequence[Column]]]:
    def columns(texts: Mapping[Metric, str]) -> list[Column]:
        return [Column(metric, text, metric.sign) for metric, text in texts.items()]

    named = summary.first_results
    yield "Ranked by probability", columns(_SEVERITY_COLUMNS)
    by_distance = {x.under("expected_distance/"): text for x, text in _SEVERITY_COLUMNS.items()}
    yield "Ranked by expected distance", columns(by_distance)
    if sum(map(summary.has, registry.FREQUENCY_BANDS)) > 1:
        yield "Means over classes", columns(headings(registry.CLASS_MEANS))
    if summary.has(registry.AUPRC):
        yield "Several labels per example", columns(headings(registry.MULTILABEL_METRICS))
    for metric in (registry.MIOU, registry.AP):
        levels = {metric.at(n): f"Level {n}" for n in range(named.num_levels)}
        yield f"{metric.label} %", columns(levels)
    yield "Custom metrics", columns(headings(named.custom_metrics))


def _table(
    title: str,
    columns: Sequence[tuple[Column, Mapping[str, np.ndarray]]],
    caption: str,
    *,
    is_paired: bool = False,
) -> TextTable:
    """Each column comes with every row's values. A row of differences has its p-values below."""
    rows: list[list[str]] = []
    columns = [(_with_decimals(column, values.values()), values) for column, values in columns]
    for name in columns[0][1]:
        rows.append([name, *(_cell(x.metric, values[name], is_paired) for x, values in columns)])
        if is_paired and len(columns[0][1][name]) > 1:
            p_values = (mean_and_error(values[name]).p_value for _, values in columns)
            cells = ["<0.001" if p < 1e-3 else format_number(p, ".3f") for p in p_values]
            rows.append(["  p-value", *cells])
    bold = [
        (row, number)
        for number, (column, values) in enumerate([] if is_paired else columns, 1)
        for row in _best_rows(column, values.values())
    ]
    header = ["Variant", *(column.heading for column, _ in columns)]
    return TextTable(title, header, rows, caption, bold=bold)


def _with_decimals(column: Column, rows: Iterable[np.ndarray]) -> Column:
    """Numbers without a unit all get the decimals that show four digits of the largest."""
    largest = np.nanmax(np.abs(np.concatenate([[0], *rows])))
    if column.metric.unit != registry.UNKNOWN or not 1e-5 < largest < 1e4:
        return column
    unit = registry.UNKNOWN._replace(spec=f".{3 - math.floor(math.log10(largest))}f")
    return column._replace(metric=dataclasses.replace(column.metric, unit=unit))


def _cell(metric: Metric, values: np.ndarray, is_signed: bool) -> str:
    count, mean, error = mean_and_error(values)
    texts = format_value(metric, mean, sign="+" if is_signed else ""), format_value(metric, error)
    cell = " ± ".join(text for text in texts if text != ABSENT) or ABSENT
    return f"{cell} ({count_of(count, 'seed')})" if 0 < count < len(values) else cell


def _best_rows(column: Column, rows: Iterable[np.ndarray]) -> list[int]:
    """The rows whose mean rounds to the best one, if there are several to compare."""
    means = [mean_and_error(values).mean for values in rows]
    known = [mean for mean in means if not math.isnan(mean)]
    if not column.sign or len(known) < 2:
        return []
    best = format_value(column.metric, max(known, key=lambda mean: column.sign * mean))
    return [row for row, mean in enumerate(means) if format_value(column.metric, mean) == best]


def _csv_rows(summary: Summary) -> Iterator[list[object]]:
    for row, runs in summary.results.items():
        for metric in dict.fromkeys(x.metric(key) for x in runs if x for key in x.metrics):
            values, differences = summary.values(metric), summary.differences(metric)
            difference = mean_and_error(differences.get(row, ()))
            numbers = *mean_and_error(values[row]), *difference, difference.p_value
            yield [row, metric.name, *(None if math.isnan(x) else x for x in numbers)]
