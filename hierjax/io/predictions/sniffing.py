"""Detects a table's separator, header and lists, from which of its cells are known labels."""

import dataclasses
import itertools
import re
from collections.abc import Iterable

from hierjax.hierarchy.affixes import only_counts
from hierjax.io.data_tables.label_lists import separators, split_labels
from hierjax.io.predictions.cell_values import integer, parse_cell
from hierjax.io.predictions.headings import role_of
from hierjax.io.predictions.spec import FileSpec
from hierjax.io.predictions.speciesnet import is_taxon
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.tabular.cells import as_cell, as_number, column_key
from hierjax.io.tabular.grid import Grid, Header, Table, is_comment
from hierjax.io.tabular.rows import Row


@dataclasses.dataclass(frozen=True)
class Sniffer:
    """Inspects one file, with what the flags say about it.

    Attributes:
      given: The flags for the predictions, or those for the labels.
      has_header: What --headers says of this file, if it was given.
    """

    vocabulary: Vocabulary
    given: FileSpec
    has_header: bool | None

    def is_named(self, heading: str) -> bool:
        """Whether some flag names this column."""
        options = self.vocabulary.options
        flags = (options.pair_by, options.prediction_column, options.label_column)
        return any(column_key(x) == column_key(heading) for names in flags for x in names or ())

    def is_label(self, cell: str) -> bool:
        return integer(cell) is not None or self.vocabulary.knows(cell)

    def parse(self, cells: Iterable[str]) -> dict[str, object]:
        """Each distinct cell of a column as it is, or as the list or the mapping that it prints."""
        values: dict[str, object] = {}
        for cell in dict.fromkeys(cells):
            is_name = self.vocabulary.knows(cell) and not set(cell) & set("'\"")
            values[cell] = cell if is_name else parse_cell(cell)
        texts = [cell for cell in values if cell == values[cell] and as_number(cell) is None]
        separator = separators(texts, self.is_label)[0]
        if separator and not all(map(is_taxon, filter(None, texts))):
            values |= {cell: list(split_labels(cell, separator, self.is_label)) for cell in texts}
        return values

    def kinds(self, cells: Iterable[str]) -> set[str]:
        """The kinds of these cells. A list has the kind of its first item."""
        values = self.parse(filter(None, cells)).values()
        firsts = [as_cell(x[0] if isinstance(x, list) and x else x) for x in values]
        kinds = set(map(self.vocabulary.kind, firsts))
        if any(map(self.vocabulary.knows, firsts)):
            kinds.add("name")  # A class may be called 007.
        return kinds

    def split_lines(self, grid: Grid) -> Grid:
        """Splits lines at the separator or at spaces, or not at all if each is a label or list."""
        if not grid.is_text:
            return grid
        lines = grid.by_lines()
        texts = [row.cells[0] for row in lines.top if not is_comment(row)]
        names = [text for text in texts if self.vocabulary.kind(text) == "name"]
        # A name may hold a separator, as ImageNet's "tench, Tinca tinca" does.
        parts = (part for name in names for part in re.split("[;|]", name))
        are_whole = "," in "".join(names) or not all(map(self.vocabulary.knows, parts))
        if are_whole or not texts or texts[-1][0] + texts[-1][-1] == "[]":
            return lines
        first, *rest = (row.cells for row in grid.top if not is_comment(row))
        if any(len(cells) != len(first) for cells in rest):
            is_label = self.is_label if self.given.format == "lists" else self.vocabulary.knows
            cells = itertools.chain(first if first[1:] else (), *rest)
            return lines if all(map(is_label, cells)) else grid
        if first[1:]:
            return grid
        *words, last = texts[-1].split()
        if words and not names and self.vocabulary.kind(last) != "text":
            spaced = grid.by_spaces()
            return dataclasses.replace(spaced, stream=lambda: map(_split_comment, spaced.stream()))
        # pandas writes a missing value as a pair of quotes, which is otherwise a blank row.
        return lines if any(row.cells == ['""'] for row in lines.rows) else grid

    def headers(self, grid: Grid) -> list[Header]:
        """The row that may be the header, and None if the table may start with an example."""
        rows = [row for row in grid.headers() if row is not None]
        if all(len(row.cells) == 1 for row in grid.top):  # Here a title is as wide as the header.
            top = (row.cells for row in grid.top)
            words = itertools.takewhile(lambda cells: self.kinds(cells) == {"text"}, top)
            rows += [row for row, cells in enumerate(words) if self._is_header(cells, grid)]
        certain = [row for row in rows if self._is_header(grid.table(row).header, grid)]
        header = max(certain or rows or [0])
        if self.has_header is not None:
            return [header if self.has_header else None]
        if certain:
            return [header]
        table = grid.table(header)
        headings = list(filter(None, table.header))
        counts = only_counts(headings) and headings != ["1"]  # As pandas heads unnamed columns.
        is_indexed = counts and not table.header[0]
        if self._starts_with_example(grid.table(None)) and not is_indexed:
            may_be_header = counts or any(map(role_of, headings))  # A class may be called "label".
            return [None, header] if may_be_header and table.sample else [None]
        # Headings are not numbers, unless they count the columns or name classes.
        values = [cell for cell in headings if as_number(cell) is not None]
        are_counts = counts or (len(values) > 1 and only_counts(values))
        return [header if are_counts or all(map(self.vocabulary.knows, values)) else None]

    def _is_header(self, cells: list[str], grid: Grid) -> bool:
        """Whether a row has a heading with a role, or names classes above their numbers."""
        last, knows, kind = grid.top[-1].cells, self.vocabulary.knows, self.vocabulary.kind
        has_role = any(self.is_named(x) or (role_of(x) and not knows(x)) for x in cells)
        classes = sum(
            kind(cell) == "name" and not knows(below) and kind(below) != "text"
            for cell, below in zip(cells, last, strict=False)
        )
        return classes > 1 or (has_role and len(cells) >= min(len(last), 2))

    def _starts_with_example(self, table: Table) -> bool:
        """Whether each cell of the first row is of a kind that its column has further down."""
        for column in range(table.width):
            first, *rest = table.column(column, table.sample)
            if first and (below := self.kinds(rest)) and below.isdisjoint(self.kinds([first])):
                return False
        return True


def _split_comment(row: Row) -> Row:
    """`numpy.savetxt` writes its header as a comment."""
    is_header = row.line == 1 and is_comment(row)
    return Row(1, re.split(r"(?<!^#)\s+", row.cells[0])) if is_header else row
