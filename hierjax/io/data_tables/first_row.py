"""The evidence on whether a table's first row is its header or an example."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from hierjax.errors import suggest
from hierjax.io.data_tables.column_numbers import is_numeric
from hierjax.io.data_tables.label_columns import (
    CLASS_NUMBERS,
    LabelColumns,
    are_numbers,
    is_label_heading,
)
from hierjax.io.data_tables.labels import DataSpec
from hierjax.io.tabular.cells import MISSING, as_number, is_numbered_header
from hierjax.io.tabular.grid import Header
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.headings import kind_of


class FirstRow(NamedTuple):
    """What the cells of a first row look like.

    Attributes:
      has_heading: Whether one looks like a heading, as a word above numbers does.
      has_label: Whether one is a class, or a label that later rows have too.
      has_features: Whether it has numbers above numbers, and nothing rules out its label.
      doubt: Why the user must confirm that it is a header, or "".
    """

    has_heading: bool
    has_label: bool
    has_features: bool
    doubt: str = ""

    @property
    def is_header(self) -> bool:
        return self.has_heading and not self.has_label

    def fits(self, header: Header) -> bool:
        """Whether the row can be what a table with this header takes it for."""
        if header is None:
            return self.has_label or (self.has_features and not self.has_heading)
        return self.has_heading or not self.has_label


def inspect_first_row(candidate: LabelColumns) -> FirstRow:
    """Compares the header, or without one the first example, with the rows below it."""
    cells, table, start = candidate.cells, candidate.cells.table, int(candidate.header is None)
    first, below = table.header or table.sample[0].cells, table.sample[start:]
    if is_numbered_header(first):  # Only a row of whole numbers resembles that.
        is_like_rest = bool(first[0]) and all(x.isdecimal() for row in below for x in row.cells)
        return FirstRow(True, is_like_rest, False)
    above_numbers = [
        cell
        for index, cell in enumerate(first)
        if cell.lower() not in MISSING and are_numbers(table.column(index, below))
    ]
    has_heading = not all(is_numeric(x) or CLASS_NUMBERS.fullmatch(x) for x in above_numbers)
    has_features = bool(above_numbers) and not candidate.reader.taxonomy
    labels, unknown = [], ""
    for spec in candidate.specs:
        if not (cell := table.column(cells.index(spec.label), [Row(0, first)])[0]):
            continue
        has_heading |= is_label_heading(cell)
        counts = collections.Counter(cells.column(spec.label)[start:])
        is_all_names = spec.label in candidate.with_names_only
        # In a column that also has other words, a name of the taxonomy is there by chance.
        is_mixed = spec.label in candidate.with_names and not is_all_names
        if not is_mixed and (cell in counts or _is_class(cell, spec, candidate)):
            labels.append(cell)
        elif above_numbers and candidate.reader.knows(cell):  # It may be a coarse label.
            has_features = True
        elif not is_numeric(cell):  # Unlike the labels, it is unknown or occurs only once.
            has_heading |= _is_axis(first, below) and (is_all_names or 1 not in counts.values())
            may_be_misspelt = above_numbers or suggest(cell, counts)
            if is_all_names and may_be_misspelt and not any(map(kind_of, first)):
                unknown = cell
            else:
                has_heading |= is_all_names
    has_label = any(not (has_heading and is_numeric(label)) for label in labels)
    if unknown and not has_heading:
        doubt = f"{unknown!r} is taken for a heading. If it is a misspelt label, correct it"
        return FirstRow(True, has_label, has_features, doubt)
    return FirstRow(has_heading, has_label, has_features)


def _is_axis(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Whether three or more numbers only rise or only fall, as wavelengths or years do.

    Features of different magnitudes do so in every row. So unless the numbers count the columns,
    the rows below must not be monotonic too, or must lie in another range.
    """
    first, *others = (
        [x for x in map(as_number, row) if x is not None]
        for row in (cells, *(row.cells for row in below))
    )

    def is_monotonic(numbers: list[float]) -> bool:
        return len(numbers) > 2 and sorted(set(numbers)) in (numbers, numbers[::-1])

    columns = zip(first, zip(*others, strict=False), strict=False)
    is_apart = not any(min(column) <= number <= max(column) for number, column in columns)
    is_count = first in ([*range(len(first))], [*range(1, len(first) + 1)])
    return is_monotonic(first) and (is_count or is_apart or not any(map(is_monotonic, others)))


def _is_class(cell: str, spec: DataSpec, candidate: LabelColumns) -> bool:
    """Whether a cell is a label. The name of a group is not, since it may head its classes."""
    reader = candidate.reader
    if spec.has_class_list:
        return bool(CLASS_NUMBERS.fullmatch(cell))
    if reader.taxonomy is None:
        return False
    if not reader.knows(cell):
        return candidate.is_label(cell)
    # The other labels choose the taxonomy's reading, or else its own header might pass for a class.
    others = [x for x in candidate.values(spec.label) if x != cell and reader.knows(x)]
    index = reader.taxonomy.select(others).labels
    nodes = list(index.candidates(cell))
    return bool(nodes) and (not index.has_name(cell) or bool(index.is_class[nodes].any()))
