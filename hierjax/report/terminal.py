"""Results in a terminal: a few sentences and one table, or every table."""

import dataclasses
import itertools
import textwrap
from collections.abc import Iterator, Mapping

import numpy as np
import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from hierjax.evaluation import registry
from hierjax.evaluation.results import Results
from hierjax.io.specs import argument
from hierjax.io.text_files import printable
from hierjax.report import sentences
from hierjax.report.blocks import Listing, Sentences, TextTable
from hierjax.report.formatting import format_value
from hierjax.report.metric_tables import headings, level_table, metric_table
from hierjax.report.named import NamedResults, describe
from hierjax.report.sections import sections_of

_GAP = 2
_HEADING_WIDTH = 10  # The least that a heading is wrapped to.
_PROSE_WIDTH = 100
_MAX_SENTENCES = 3
_MIN_ROWS, _MAX_ROWS = 2, 5  # Of a single result's table.
_SUMMARY_LINES = 18  # Of 25 lines, those left for text and rows by the gaps, headings and footer.
_LEVEL_METRICS = (registry.ACCURACY, registry.MIOU, registry.AP, registry.AP50, registry.AP75)


def print_results(named: Results | Mapping[str, Results], *, verbose: bool = False) -> None:
    """Prints a summary of one result, or of several side by side.

    Args:
        named: Results by the name to show. Each later one is compared with the first.
        verbose: Whether to print every sentence and table, rather than three and one.
    """
    console, everything = Console(highlight=False), NamedResults(named)
    for family in everything.families():
        sizes = {name: describe(results) for name, results in family.items()}
        if len(set(sizes.values())) == 1:
            sizes = {", ".join(family): describe(family.baseline)}
        lines = sum(_print(f"{name}: {size}", console, "bold") for name, size in sizes.items())
        lines += sum(_print(note, console) for note in family.notes())
        if verbose:
            _print_sections(family, console)
        else:
            console.print()
            lines += sum(_print(sentence, console) for sentence in _headlines(family))
            if (table := _headline_table(family)).rows:
                rows = int(np.clip(_SUMMARY_LINES - lines, _MIN_ROWS, _MAX_ROWS))
                print_table(table if len(family) > 1 else _thinned(table, rows), console)
        console.print()
    if any(results.num_examples for results in everything.values()):
        more = f" {argument(True, python='verbose', flag='--verbose')} prints every table."
        _print(f"Ranges in brackets are 95% intervals.{'' if verbose else more}", console, "dim")


def _headlines(named: NamedResults) -> Iterator[str]:
    """One result's first sentences and custom metrics, or how each differs from the first."""
    baseline = named.baseline
    if len(named) == 1:
        yield from itertools.islice(sentences.of_result(baseline), _MAX_SENTENCES)
        if values := [
            f"{x.name} {format_value(x, baseline.value(x))}" for x in named.custom_metrics
        ]:
            yield f"Custom metrics: {', '.join(values)}."
    for name, comparison in named.comparisons().items():
        first = itertools.islice(sentences.of_comparison(comparison, baseline), 1)
        yield " ".join([f"{name} against {named.baseline_name}:", *first, *comparison.notes])


def _headline_table(named: NamedResults) -> TextTable:
    """A row for each of several results. For one, a row for each level or each kind of input."""
    is_multilabel = named.baseline.kind == "multilabel"
    prefix = sentences.open_world_prefix(named.baseline)
    if len(named) == 1 and not is_multilabel:
        if prefix not in named.open_world_rules:
            return level_table("", named, headings(_LEVEL_METRICS))
        kinds = {f"{prefix}{kind}/": kind for kind in registry.INPUT_KINDS}
        by = f"Inputs, {named.open_world_rules[prefix]}", kinds
        return metric_table("", named, headings(registry.OPEN_WORLD_OUTCOMES[:-1]), by=by)

    metrics = (*registry.HEADLINE_METRICS, registry.AP50.at(0), *named.custom_metrics)
    columns, caption = headings(metrics), ""
    if is_multilabel:
        columns |= headings(registry.MULTILABEL_METRICS)
    if accuracy := named.guaranteed_accuracy:
        answers = {x.under("guarantee/"): x.label for x in (registry.EXACT, registry.VAGUE)}
        if prefix == registry.GUARANTEED:
            answers = {
                registry.EXACT.under(f"{prefix}known/"): "Known, exact",
                registry.PLACED.under(f"{prefix}unseen/"): "Unseen, placed",
            }
        columns |= {metric: f"{label} % at {accuracy}" for metric, label in answers.items()}
        caption = f"At {accuracy}, the answers are made vaguer until that share of them is right."
    return metric_table("", named, columns, caption)


def _thinned(table: TextTable, count: int) -> TextTable:
    """At most `count` rows, evenly spaced from the first to the last."""
    kept = np.unique(np.linspace(0, len(table.rows) - 1, count).round().astype(int))
    return dataclasses.replace(table, rows=[table.rows[row] for row in kept])


def _print_sections(named: NamedResults, console: Console) -> None:
    for _, rows in sections_of(named, is_terminal=True):
        for block in itertools.chain.from_iterable(rows):
            if isinstance(block, Listing):
                print_table(block.table, console)
            elif isinstance(block, Sentences):
                console.print()
                _print(block.title, console, "bold")
                for sentence in block.sentences:
                    _print(sentence, console)


def _print(text: str, console: Console, style: str = "") -> int:
    """Prints any text as it is written, and returns the number of lines."""
    if not text:
        return 0
    lines = Text(printable(text), style).wrap(console, min(console.width, _PROSE_WIDTH))
    for line in lines:
        line.rstrip()
        console.print(line)
    return len(lines)


def print_table(table: TextTable, console: Console) -> None:
    """Prints every cell whole and as plain text. Columns that do not fit continue below."""
    header, *rows = ([printable(cell) for cell in row] for row in [table.header, *table.rows])
    count = table.text_columns
    if sum(_widths([header, *rows])) + _GAP * (len(header) - 1) > console.width:
        # A number's error, and the rest of a long heading, go on further lines.
        rows = [[*row[:count], *(x.replace(" ± ", "\n± ") for x in row[count:])] for row in rows]
        for column, width in list(enumerate(_widths(rows)))[count:]:
            lines = textwrap.wrap(
                header[column], max(width, _HEADING_WIDTH), break_long_words=False
            )
            header[column] = "\n".join(lines)
    widths = _widths([header, *rows])
    console.print()
    _print(table.title, console, "bold")
    for columns in _column_groups(widths, table.text_columns, console.width):
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            padding=(0, 0, 0, _GAP - 1),
        )
        for column in columns:
            is_text = column < table.text_columns
            grid.add_column(
                Text(header[column]),
                justify="left" if is_text else "right",
                overflow="fold",
                no_wrap=not is_text and widths[column] < console.width // 3,
            )
        for number, row in enumerate(rows):
            styles = {x: "bold" if (number, x) in table.bold else "" for x in columns}
            grid.add_row(*(Text(row[column], style) for column, style in styles.items()))
        console.print(grid)
    _print(table.caption, console, "dim")


def _widths(rows: list[list[str]]) -> list[int]:
    columns = ("\n".join(cells).split("\n") for cells in zip(*rows, strict=True))
    return [max(map(cell_len, lines)) for lines in columns]


def _column_groups(widths: list[int], text_columns: int, available: int) -> list[list[int]]:
    """The columns of each part of a table. All parts repeat the text columns, which may wrap."""
    labels = list(range(text_columns))
    room = available - min(sum(widths[:text_columns]) + _GAP * (text_columns - 1), available // 3)
    groups: list[list[int]] = [[]]
    for column in range(text_columns, len(widths)):
        if groups[-1] and sum(widths[c] + _GAP for c in [*groups[-1], column]) > room:
            groups.append([])
        groups[-1].append(column)
    return [labels + group for group in groups]
