"""A sweep's tables: means over seeds, their standard errors, and paired differences."""

import dataclasses
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from hierjax import report
from hierjax.evaluation.results import Results
from hierjax.io import printable, write_csv, write_json, write_text
from hierjax.report.cells import ABSENT, TextTable, count_of, format_metric, format_own
from hierjax.report.named import notes_of, num_levels
from hierjax.report.tables import MULTILABEL_COLUMNS, own_metrics
from hierjax.report.terminal import print_table

# As in Table 2 of Shkodrani et al. (2021).
_SEVERITY_COLUMNS = {
    "mistake_severity": "Severity",
    "distance@1": "Distance@1",
    "distance@5": "@5",
    "distance@20": "@20",
    "top1_error": "Error %",
}
_HEADLINES: dict[str, tuple[str, Any, str]] = {
    "top1_error": ("the lowest error", min, "%"),
    "mistake_severity": ("the mildest mistakes", min, " levels from the truth"),
    "auprc": ("the highest AU(PRC)", max, "%"),
    "level0/mIoU": ("the highest mIoU", max, "%"),
    "level0/AP": ("the highest AP", max, "%"),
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
    chosen_by: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)
    logs: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)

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
    def first_results(self) -> dict[str, Results]:
        return {row: next(filter(None, runs)) for row, runs in self.results.items() if any(runs)}

    @property
    def own_metrics(self) -> list[str]:
        return own_metrics(self.first_results)


def mean_and_error(values: Sequence[float] | np.ndarray) -> tuple[int, float, float]:
    """How many are not NaN, their mean, and its standard error."""
    known = np.asarray(values, float)
    count = len(known := known[~np.isnan(known)])
    error = known.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    return count, known.mean() if count else math.nan, error


def sweep_tables(summary: Summary) -> list[TextTable]:
    """Each group of figures, then its differences from the first row, and what was chosen."""
    figures, differences = summary.figures, _differences(summary)
    baseline = next(iter(figures))
    count = len(summary.seeds)
    seeds = f"Mean ± standard error of {count} seeds." if count > 1 else "One seed."
    paired = f"{seeds} Each seed is compared with the same seed of {baseline}."
    tables = []
    for title, columns in _column_groups(summary):
        tables.append(_table(summary, title, columns, figures, seeds))
        if differences:
            title = f"{title}, minus {baseline}"
            tables.append(_table(summary, title, columns, differences, paired, sign="+"))
    if summary.validation and len(summary.validation.results) > len(summary.results):
        marked = {
            row + " (chosen)" * (row in summary.chosen.values()): found
            for row, found in summary.validation.figures.items()
        }
        columns = {summary.chosen_by: summary.chosen_by}
        tables.append(_table(summary, "The choice, before testing", columns, marked, seeds))
    return [table for table in tables if len(table.header) > 1]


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
    for note in sweep_notes(summary) + notes_of(summary.first_results):
        console.print(Text(printable(note)))
    for table in sweep_tables(summary):
        print_table(table, console)


def save_summary(folder: Any, summary: Summary, title: str) -> None:
    """Writes summary.json, .txt, .csv and .tex, and report.html."""
    from hierjax.report.page import latex_lines  # It loads Matplotlib.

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
    """Which row has the best mean by each headline figure."""
    for key, (best, choose, unit) in _HEADLINES.items():
        means = {row: mean_and_error(x.get(key, ())) for row, x in summary.figures.items()}
        if len(rows := [row for row in means if means[row][0]]) > 1:
            _, row = choose((means[row][1], row) for row in rows)
            count, *numbers = means[row]
            shown = " ± ".join(format_metric(key, x) for x in numbers if not math.isnan(x))
            yield f"“{row}” has {best}: {shown}{unit}, over {count_of(count, 'seed')}."


def _differences(summary: Summary) -> dict[str, dict[str, Any]]:
    (_, baseline), *others = summary.figures.items()
    return {
        row: {
            key: np.subtract(values, baseline[key])
            for key, values in found.items()
            if key in baseline
        }
        for row, found in others
    }


def _column_groups(summary: Summary) -> Iterator[tuple[str, Mapping[str, str]]]:
    levels = range(max(map(num_levels, summary.first_results.values())))
    yield "Ranked by probability", _SEVERITY_COLUMNS
    yield (
        "Ranked by expected distance",
        {f"expected_distance/{k}": x for k, x in _SEVERITY_COLUMNS.items()},
    )
    yield "Several labels per example", MULTILABEL_COLUMNS
    for metric in ("mIoU", "AP"):
        yield f"{metric} %", {f"level{n}/{metric}": f"Level {n}" for n in levels}
    yield "Your own metrics", {key: key for key in summary.own_metrics}


def _table(
    summary: Summary,
    title: str,
    columns: Mapping[str, str],
    figures: Mapping[str, Mapping[str, Any]],
    caption: str,
    sign: str = "",
) -> TextTable:
    own = summary.own_metrics

    def cell(key: str, values: Any) -> str:
        count, mean, error = mean_and_error(values)
        texts = [
            format_own(x, sign=s) if key in own else format_metric(key, x, sign=s)
            for x, s in ((mean, sign), (error, ""))
        ]
        fewer = f" ({count_of(count, 'seed')})" * (0 < count < len(values))
        return (" ± ".join(text for text in texts if text != ABSENT) or ABSENT) + fewer

    keys = [key for key in columns if any(key in found for found in figures.values())]
    rows = [[row, *(cell(key, x.get(key, ())) for key in keys)] for row, x in figures.items()]
    return TextTable(title, ["Variant", *(columns[key] for key in keys)], rows, caption)


def _csv_rows(summary: Summary) -> Iterator[list[Any]]:
    differences = _differences(summary)
    for row, found in summary.figures.items():
        for key, values in found.items():
            numbers = (
                *mean_and_error(values),
                *mean_and_error(differences.get(row, {}).get(key, ())),
            )
            yield [row, key, *(None if math.isnan(x) else np.asarray(x).item() for x in numbers)]
