"""How a table becomes `Columns`: where its header may be, and streaming its scores to disk."""

import contextlib
import dataclasses
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.io.cells import as_cell, as_number, column_key, is_file_name
from hierjax.io.label_lists import Knows, separators, split_labels
from hierjax.io.predictions.columns import (
    UNNAMED,
    Columns,
    integer,
    kind_of_cell,
    parse_cell,
    read_numbers,
)
from hierjax.io.predictions.headings import only_counts, role_of, series
from hierjax.io.predictions.options import FileSpec
from hierjax.io.predictions.speciesnet import is_taxon
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.records import open_parquet, parquet_header
from hierjax.io.rows import SAMPLE_ROWS, Row
from hierjax.io.table import Grid, Header, Table, is_comment

_WIDE = 20  # Columns of whole numbers that are too many to keep as text.
_VALUES_AT_ONCE = 1 << 22

Cells = Mapping[str, Sequence[str]]


class Opening(NamedTuple):
    """What is known before a file is opened.

    Attributes:
      has_header: What the user said of that, if anything.
      named: The keys of the headings that the user named in any flag.
    """

    given: FileSpec
    has_header: bool | None
    named: frozenset[str]
    vocabulary: Vocabulary

    @property
    def knows(self) -> Knows:
        return self.vocabulary.knows

    def is_label(self, cell: str) -> bool:
        return integer(cell) is not None or self.knows(cell)

    def items(self, cells: Iterable[str]) -> dict[str, object]:
        """Each distinct cell of a column as it is, or as the list or the mapping that it prints."""
        values = {
            cell: cell
            if self.knows(cell) and "'" not in cell and '"' not in cell
            else parse_cell(cell)
            for cell in dict.fromkeys(cells)
        }
        texts = [
            cell for cell, value in values.items() if value == cell and as_number(cell) is None
        ]
        if (separator := separators(texts, self.is_label)[0]) and not all(
            map(is_taxon, filter(None, texts))
        ):
            values |= {cell: list(split_labels(cell, separator, self.is_label)) for cell in texts}
        return values

    def kinds(self, cells: Iterable[str]) -> set[str]:
        """The kinds of these cells. A list has the kind of its first item."""
        values = self.items(filter(None, cells)).values()
        firsts = [as_cell(x[0] if isinstance(x, list) and x else x) for x in values]
        numbered = {"name" for first in firsts if self.knows(first)}  # A class may be called 007.
        return {kind_of_cell(first, self.knows) for first in firsts} | numbered


def from_text(path: str, opening: Opening) -> list[Columns]:
    """A text file or a workbook, with each header that it may have."""
    grid = _split_lines(Grid.open(path), opening)
    return [from_grid(grid, header, opening) for header in _headers(grid, opening)]


def _split_lines(grid: Grid, opening: Opening) -> Grid:
    """The grid by its separator, by whole lines if those are labels or lists, or by spaces."""
    if not grid.is_text:
        return grid
    lines = grid.by_lines()
    texts = [row.cells[0] for row in lines.top if not is_comment(row)]
    names = [text for text in texts if kind_of_cell(text, opening.knows) == "name"]
    # A name may hold a separator, as ImageNet's "tench, Tinca tinca" does.
    split = (re.split("[;|]", name) for name in names)
    is_whole = "," in "".join(names) or not all(map(opening.knows, itertools.chain(*split)))
    if is_whole or not texts or texts[-1][0] + texts[-1][-1] == "[]":
        return lines
    first, *rest = (row.cells for row in grid.top if not is_comment(row))
    if len({len(first), *map(len, rest)}) > 1:
        is_label = opening.is_label if opening.given.format == "lists" else opening.knows
        cells = itertools.chain(first if first[1:] else (), *rest)
        return lines if all(map(is_label, cells)) else grid
    if len(first) > 1:
        return grid
    if (
        not names
        and " " in texts[-1]
        and kind_of_cell(texts[-1].split()[-1], opening.knows) != "text"
    ):
        spaced = grid.by_spaces()
        return dataclasses.replace(spaced, stream=lambda: map(_split_comment, spaced.stream()))
    # pandas writes a missing value as a pair of quotes, which is otherwise a blank row.
    return lines if any(row.cells == ['""'] for row in lines.rows) else grid


def _split_comment(row: Row) -> Row:
    """`numpy.savetxt` writes its header as a comment."""
    is_header = row.line == 1 and is_comment(row)
    return Row(1, re.split(r"(?<!^#)\s+", row.cells[0])) if is_header else row


def _headers(grid: Grid, opening: Opening) -> list[Header]:
    """The row that may be the header, and None if the table may start with an example."""
    knows, last = opening.knows, grid.top[-1].cells

    def is_header(cells: list[str]) -> bool:
        """Whether it has a heading with a role, or names classes above their numbers."""
        has_role = any(
            column_key(x) in opening.named or (role_of(x) and not knows(x)) for x in cells
        )
        pairs = zip(cells, last, strict=False)
        above_numbers = [
            kind_of_cell(x, knows)
            for x, below in pairs
            if _is_number(below, knows) and not knows(below)
        ]
        return above_numbers.count("name") > 1 or (has_role and len(cells) >= min(len(last), 2))

    rows = [row for row in grid.headers() if row is not None]
    if all(len(row.cells) == 1 for row in grid.top):  # Here a title is as wide as the header.
        texts = itertools.takewhile(
            lambda row: role_of(*row.cells) or opening.kinds(row.cells) == {"text"}, grid.top
        )
        rows += [place for place, row in enumerate(texts) if is_header(row.cells)]
    header = max([row for row in rows if is_header(grid.table(row).header)] or rows or [0])
    if opening.has_header is not None:
        return [header if opening.has_header else None]
    if is_header(cells := grid.table(header).header):
        return [header]
    headings = list(filter(None, cells))
    counts = only_counts(headings) and headings != ["1"]  # pandas heads unnamed columns 0, 1, ...
    if _starts_with_example(grid.table(None), opening) and (cells[0] or not counts):
        may_head = counts or any(map(role_of, headings))  # A class may be called "label".
        return [None, header] if may_head and grid.table(header).sample else [None]
    values = [x for x in headings if is_file_name(x) or as_number(x) is not None]
    return [
        header
        if (only_counts(values) and (counts or values[1:])) or all(map(knows, values))
        else None
    ]


def _is_number(cell: str, knows: Knows) -> bool:
    return as_number(cell) is not None or kind_of_cell(cell, knows) in ("integer", "fraction")


def _starts_with_example(table: Table, opening: Opening) -> bool:
    """Whether each cell of the first row is of a kind that its column has further down."""
    for place in range(table.width):
        first, *rest = table.column(place, table.sample)
        if first and (below := opening.kinds(rest)) and below.isdisjoint(opening.kinds([first])):
            return False
    return True


def from_grid(grid: Grid, header: Header, opening: Opening) -> Columns:
    """Reads a table once. Its scores go to disk, so that any length takes little memory."""
    table = grid.table(header)
    if not table.sample:
        raise InputError(f"{grid.path} has only one row. It needs a row for each example below it.")
    places = {key: place for place, key in enumerate(_distinct(table.headings))}
    matrices = _matrices({key: table.column(i, table.sample) for key, i in places.items()}, opening)
    are_marks = not opening.given.is_predicted
    readers = {
        key: _row_reader(table, [places.pop(heading) for heading in headings], are_marks)
        for key, headings in matrices.items()
    }
    cells: dict[str, list[str]] = {key: [] for key in places}
    lines: list[int] = []

    def rows() -> Iterator[dict[str, np.ndarray]]:
        for row in table.stream():
            lines.append(row.line)
            for key, place in places.items():
                cells[key].append(row.cells[place])
            yield {key: read(row)[None] for key, read in readers.items()}

    file = Columns(grid.path, _spool(rows(), readers), lines=lines, left_out=table.left_out)
    file.has_header = None if grid.is_named else header is not None
    return _completed(file, cells, matrices, opening)


def from_parquet(path: str, opening: Opening) -> Columns:
    """As `from_grid`, but the scores never become text."""
    with open_parquet(path) as parquet:
        if not parquet.metadata.num_rows:
            raise InputError(f"{path} has no rows.")
        headings = _distinct(x or f"column {n}" for n, x in enumerate(parquet_header(parquet), 1))
        top = next(parquet.iter_batches(SAMPLE_ROWS)).columns
        sample = {k: list(map(as_cell, x.to_pylist())) for k, x in zip(headings, top, strict=True)}
        matrices = _matrices(sample, opening)
        numeric = set(itertools.chain(*matrices.values()))
        cells: dict[str, list[str]] = {key: [] for key in headings if key not in numeric}
        width = sum(column[0].count(",") + 1 for column in sample.values())

        def batches() -> Iterator[dict[str, np.ndarray]]:
            for batch in parquet.iter_batches(max(_VALUES_AT_ONCE // width, 1)):
                columns = dict(zip(headings, batch.columns, strict=True))
                for key, column in cells.items():
                    column += map(as_cell, columns[key].to_pylist())
                yield {key: _floats([columns[x] for x in xs], path) for key, xs in matrices.items()}

        return _completed(Columns(path, _spool(batches(), matrices)), cells, matrices, opening)


def _floats(columns: Sequence[object], path: str) -> np.ndarray:
    """Arrow's columns of numbers, or its one column of lists, as a matrix."""
    try:
        values = [np.asarray(column) for column in columns]
        return (np.stack(values, axis=1) if values[1:] else np.stack(values[0])).astype(np.float64)
    except (ValueError, TypeError):
        raise InputError(f"{path}: its scores must be as many numbers in every row.") from None


def _distinct(headings: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for heading in headings:
        while heading in found:  # A space changes neither a heading's role nor the class it names.
            heading += " "
        found[heading] = None
    return list(found)


def _spool(parts: Iterable[dict[str, np.ndarray]], keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Joins runs of rows in temporary files, and maps those."""
    widths: dict[str, int] = {}
    with contextlib.ExitStack() as stack:
        stores = {key: stack.enter_context(tempfile.TemporaryFile()) for key in keys}
        for part in parts:
            for key, rows in part.items():
                if widths.setdefault(key, rows.shape[1]) != rows.shape[1]:
                    raise InputError(f"The lists in the column {key!r} differ in length.")
                stores[key].write(rows.tobytes())
        for store in stores.values():
            store.flush()
        return {key: np.memmap(stores[key], float, "r").reshape(-1, n) for key, n in widths.items()}


def _completed(file: Columns, cells: Cells, matrices: Cells, opening: Opening) -> Columns:
    file.headers = {key: list(headings) for key, headings in matrices.items() if headings[1:]}
    for key, column in cells.items():
        top = opening.items(column[:SAMPLE_ROWS])
        # Only a column with some labels or lists near its top is searched for lists.
        if role_of(key) == "id" or all(
            x == cell and x and not opening.is_label(x) for cell, x in top.items()
        ):
            file.fields[key] = np.array(column, object)[:, None]
        else:
            values = opening.items(column) | {'""': ""}
            file.add(key, [values[cell] for cell in column])
    return file


def _matrices(sample: Cells, opening: Opening) -> dict[str, Sequence[str]]:
    """The groups of columns that hold nothing but numbers, and the columns of lists of scores."""
    knows = opening.knows
    found: dict[str, Sequence[str]] = {key: [key] for key in sample if _holds_vectors(sample[key])}
    if set(map(column_key, opening.given.columns)) & set(map(column_key, sample)):
        return found
    words = {key: [x for x in cells if not _is_number(x, knows)] for key, cells in sample.items()}
    numeric = [
        x for x in sample if len(words[x]) < len(sample[x]) and not any(map(knows, words[x]))
    ]
    whole = {
        x
        for x in numeric
        if all(integer(cell) is not None for cell in sample[x] if cell not in words[x])
    }
    ids = {
        x for x in whole if len(set(sample[x])) == len(sample[x]) or column_key(x) in opening.named
    }
    fractional = [key for key in numeric if key not in whole]
    # A misspelt class must be an error, so a heading that has no other role counts as a class.
    others = ids | {key for key in whole if role_of(key)}
    others |= {key for key in numeric if role_of(key) in ("score", "output", "remark")}
    headed = [key for key in numeric if knows(key) or key not in others]
    if (
        fractional[1:]
        and set(headed) <= set(fractional)
        and all(map(knows, without_affixes(fractional, knows)))
    ):
        return found | {UNNAMED: fractional}
    if [kind_of_cell(x, knows) for x in without_affixes(headed, knows)].count("name") > 1:
        return found | {UNNAMED: headed}
    for stem, run in series(key for key in numeric if not words[key]).items():
        has_ids = run[0] == "column 1" and run[0] in whole and whole.isdisjoint(run[1:])
        rest = run[1:] if has_ids else run
        if len(set(rest) - whole) > 1 or len(rest) > _WIDE:
            found[stem if stem not in ("", "column", *sample) else UNNAMED] = rest
    return found


def _holds_vectors(cells: Sequence[str]) -> bool:
    """Whether every cell is a long list of as many numbers."""
    rows = [parse_cell(cell) for cell in cells] if len(cells[0]) > 2 * _WIDE else [None]
    if not all(isinstance(row, list) and len(row) == len(rows[0]) > _WIDE for row in rows):
        return False
    return all(as_number(as_cell(item)) is not None for item in rows[0])


def without_affixes(headings: Sequence[str], knows: Knows) -> list[str]:
    """Reads "prob_cat" or "P(cat)" as "cat", if that turns every heading into a known name."""
    names = [heading.strip() for heading in headings]
    marks = list(re.finditer(r"[\W_]", names[0])) if names else []
    starts = ["", *(names[0][: mark.end()] for mark in marks)]
    for start, end in itertools.product(starts, ["", *(names[0][x.start() :] for x in marks)]):
        bare = [name.removeprefix(start).removesuffix(end) for name in names]
        is_shared = all(name.startswith(start) and name.endswith(end) for name in names)
        if is_shared and all(map(knows, bare)) and not only_counts(bare):
            return bare
    return names


def _row_reader(table: Table, places: list[int], are_marks: bool) -> Callable[[Row], np.ndarray]:
    """Reads these columns of a row. Whether 1,786 has a decimal comma is for the sample to show."""
    # A slice is far quicker, and scores nearly always stand side by side.
    run = slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else None

    def parse(rows: Sequence[Row], cells: list[str]) -> np.ndarray:
        def where(place: int) -> str:
            row, column = divmod(place, len(cells) // len(rows))
            heading = table.heading(places[min(column, len(places) - 1)])
            return f"{table.path}, line {rows[row].line}, column {heading!r}"

        return read_numbers(cells, where, are_marks)

    top = [row.cells[i] if i < len(row.cells) else "" for row in table.sample for i in places]
    if has_commas := len(places) > 1 and "," in "".join(top):
        parse(table.sample, top)

    def read(row: Row) -> np.ndarray:
        cells = row.cells[run] if run else [row.cells[place] for place in places]
        if len(places) == 1:
            cells = list(map(str, parse_cell(cells[0]))) or [""]
        elif has_commas and "." not in "".join(cells):
            cells = [cell.replace(",", ".") for cell in cells]
        return parse([row], cells)

    return read
