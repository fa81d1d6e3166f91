"""Reading a table into `Columns` in one pass, with its scores streamed to disk."""

import collections
import contextlib
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.affixes import without_affixes
from hierjax.io.cells import as_cell, as_number, column_key
from hierjax.io.predictions.columns import (
    UNNAMED,
    Columns,
    kind_of_cell,
    parse_cell,
    read_numbers,
)
from hierjax.io.predictions.headings import role_of, series
from hierjax.io.predictions.opening import Opening
from hierjax.io.records import open_parquet, parquet_header
from hierjax.io.rows import SAMPLE_ROWS, Row
from hierjax.io.table import Grid, Header, Table

_WIDE = 20  # Columns of whole numbers that are too many to keep as text.
_VALUES_AT_ONCE = 1 << 22

Cells = Mapping[str, Sequence[str]]


def from_text(path: str, opening: Opening) -> list[Columns]:
    """A text file or a workbook, with each header that it may have."""
    grid = opening.split_lines(Grid.open(path))
    return [from_grid(grid, header, opening) for header in opening.headers(grid)]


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
        return (np.stack(values, axis=1) if values[1:] else np.stack([*values[0]])).astype(
            np.float64
        )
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
        top = opening.parse(column[:SAMPLE_ROWS])
        is_prose = all(x and x == value and not opening.is_label(x) for x, value in top.items())
        # Prose and ids have too many distinct cells to search for lists.
        are_ids = role_of(key) == "id" and not column[0].startswith("[")
        values = {} if is_prose or are_ids else opening.parse(column) | {'""': ""}
        cells_or_lists = [values.get(cell, cell) for cell in column]
        if all(isinstance(value, str) for value in values.values()):
            file.fields[key] = np.array(cells_or_lists, object)[:, None]
        else:
            file.add(key, cells_or_lists)
    return file


def _matrices(sample: Cells, opening: Opening) -> dict[str, Sequence[str]]:
    """The columns that become arrays of numbers, by the keys of those arrays."""
    vectors: dict[str, Sequence[str]] = {x: [x] for x in sample if _holds_vectors(sample[x])}
    if set(map(column_key, opening.given.columns)) & set(map(column_key, sample)):
        return vectors
    kinds = {
        key: _kinds_of_numbers(cells) for key, cells in sample.items() if key not in opening.skipped
    }
    has_names = {x for x in kinds if "text" in kinds[x] and "name" in opening.kinds(sample[x])}
    kinds = {key: kinds[key] for key in kinds if kinds[key] != {"text"} and key not in has_names}
    return vectors | (_class_columns(sample, kinds, opening) or _series(kinds))


def _kinds_of_numbers(cells: Sequence[str]) -> set[str]:
    """The kinds of cells, whatever the taxonomy knows. One fraction speaks for a full column."""
    kinds = (kind_of_cell(cell, lambda _: False) for cell in cells)
    return {first} if (first := next(kinds)) == "fraction" and all(cells) else {first, *kinds}


def _class_columns(
    sample: Cells, kinds: Mapping[str, set[str]], opening: Opening
) -> dict[str, Sequence[str]]:
    """The columns of numbers that classes head."""
    knows = opening.knows

    def name_classes(names: Sequence[str]) -> bool:
        return [kind_of_cell(name, knows) for name in names].count("name") > 1

    def may_be_class(key: str) -> bool:
        """A misspelt class must be an error, so only a role or distinct ids rule a column out."""
        if "fraction" in kinds[key]:
            return role_of(key) not in ("score", "output", "remark")
        are_ids = len(set(sample[key])) == len(sample[key]) or column_key(key) in opening.named
        return not role_of(key) and not are_ids

    headed = [key for key in kinds if knows(key) or may_be_class(key)]
    fractional = [key for key in kinds if "fraction" in kinds[key]]
    if name_classes(headed) or (fractional[1:] and all(map(knows, fractional))):
        return {UNNAMED: headed}
    found: dict[str, Sequence[str]] = {}
    for end in (0, -1):  # The first word that "prob_owl" and "prob_cod" share, or else the last.
        groups = collections.defaultdict(list)
        for key in () if found else kinds:
            groups[(re.findall(r"[^\W_]+", key) or [""])[end]].append(key)
        found |= {
            f"{x}*": groups[x] for x in groups if name_classes(without_affixes(groups[x], knows))
        }
    return found


def _series(kinds: Mapping[str, set[str]]) -> dict[str, Sequence[str]]:
    """The numbered columns that hold fractions, or that are too many to keep as text."""
    found: dict[str, Sequence[str]] = {}
    for stem, run in series(kinds).items():
        fractional = tuple(key for key in run if "fraction" in kinds[key])
        has_gaps = any("text" in kinds[key] for key in run)  # As beside short top-k lists.
        if (fractional[1:] and not has_gaps) or len(run) > _WIDE:
            has_ids = run[0] == "column 1" and fractional == run[1:]
            found[UNNAMED if stem in ("", "column") else f"{stem}*"] = run[1:] if has_ids else run
    return found


def _holds_vectors(cells: Sequence[str]) -> bool:
    """Whether every cell is a long list of as many numbers."""
    rows = [parse_cell(cell) for cell in cells] if len(cells[0]) > 2 * _WIDE else [""]
    if not all(isinstance(row, list) and len(row) == len(rows[0]) > _WIDE for row in rows):
        return False
    return all(as_number(as_cell(item)) is not None for item in rows[0])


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
