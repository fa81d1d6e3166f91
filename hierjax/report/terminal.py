"""Results as tables in a terminal."""

import textwrap
from collections.abc import Mapping

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from hierjax.evaluation.results import Results
from hierjax.io import printable
from hierjax.report.blocks import Listing, Sentences, TextTable
from hierjax.report.named import NamedResults, describe
from hierjax.report.sections import sections_of

_GAP = 2
_HEADING = 10  # The width that a heading keeps above narrower numbers.


def print_results(named: Results | Mapping[str, Results]) -> None:
    """Prints the metrics of one result, or of several side by side.

    Args:
        named: Results by the name to show. Each later one is compared with the first.
    """
    console = Console(highlight=False)
    for family in NamedResults(named).families():
        for name, results in family.items():
            console.print(Text.assemble((printable(name), "bold"), f": {describe(results)}"))
        sections = sections_of(family, is_terminal=True)
        blocks = [block for _, rows in sections for row in rows for block in row]
        for paragraph in (block for block in blocks if isinstance(block, Sentences)):
            console.print()
            if paragraph.title:
                console.print(Text(printable(paragraph.title), "bold"))
            for sentence in paragraph.sentences:
                console.print(Text(printable(sentence)), width=min(console.width, 100))
        if family.baseline.num_examples:
            console.print(Text("Ranges in brackets are 95% intervals.", "dim"))
        for note in family.notes():
            console.print(Text(printable(note)))
        for listing in (block for block in blocks if isinstance(block, Listing)):
            table = listing.abridged(console.width) if listing.abridged else listing.table
            print_table(table, console)
        console.print()


def print_table(table: TextTable, console: Console) -> None:
    """Prints every cell whole and as plain text. Columns that do not fit continue below."""
    header, *rows = ([printable(cell) for cell in row] for row in [table.header, *table.rows])
    count = table.text_columns
    if sum(_widths([header, *rows])) + _GAP * (len(header) - 1) > console.width:
        # A number's error, and the rest of a long heading, go on further lines.
        rows = [[*row[:count], *(x.replace(" ± ", "\n± ") for x in row[count:])] for row in rows]
        for column, width in list(enumerate(_widths(rows)))[count:]:
            lines = textwrap.wrap(header[column], max(width, _HEADING), break_long_words=False)
            header[column] = "\n".join(lines)
    widths = _widths([header, *rows])
    console.print()
    if table.title:
        console.print(Text(printable(table.title), "bold"))
    for columns in _column_runs(widths, table.text_columns, console.width):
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
    if table.caption:
        console.print(Text(printable(table.caption), "dim"), width=min(console.width, 100))


def _widths(rows: list[list[str]]) -> list[int]:
    columns = ("\n".join(cells).split("\n") for cells in zip(*rows, strict=True))
    return [max(map(cell_len, lines)) for lines in columns]


def _column_runs(widths: list[int], text_columns: int, available: int) -> list[list[int]]:
    """The columns of each part of a table. All parts repeat the text columns, which may wrap."""
    labels = list(range(text_columns))
    room = available - min(sum(widths[:text_columns]) + _GAP * (text_columns - 1), available // 3)
    runs: list[list[int]] = [[]]
    for column in range(text_columns, len(widths)):
        if runs[-1] and sum(widths[c] + _GAP for c in [*runs[-1], column]) > room:
            runs.append([])
        runs[-1].append(column)
    return [labels + run for run in runs]
