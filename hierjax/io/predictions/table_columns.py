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
from hierjax.io.predictions.cell_values import number_kind, parse_cell, read_numbers
from hierjax.io.predictions.columns import UNNAMED, Columns
from hierjax.io.predictions.headings import role_of, series
from hierjax.io.predictions.sniffing import Sniffer
from hierjax.io.tabular.cells import as_cell, as_number, column_key
from hierjax.io.tabular.grid import Grid, Header, Table
from hierjax.io.tabular.records import open_parquet, parquet_header
from hierjax.io.tabular.rows import SAMPLE_ROWS, Row

_WIDE = 20  # Columns of whole numbers that are too many to keep as text.
_VALUES_AT_ONCE = 1 << 22

Cells = Mapping[str, Sequence[str]]


def from_text(path: str, sniffer: Sniffer) -> list[Columns]:
    """A text file or a workbook, with each header that it may have."""
    grid = sniffer.split_lines(Grid.open(path))
    return [from_grid(grid, header, sniffer) for header in sniffer.headers(grid)]


def from_grid(grid: Grid, header: Header, sniffer: Sniffer) -> Columns:
    """Reads a table once. Its scores go to disk, so that any length takes little memory."""
    table = grid.table(header)
    if not table.sample:
        raise InputError(f"{grid.path} has only one row. It needs a row for each example below it.")
    positions = {key: position for position, key in enumerate(_unique_headings(table.headings))}
    matrices = _matrices(
        {key: table.column(i, table.sample) for key, i in positions.items()}, sniffer
    )
    allow_booleans = not sniffer.given.is_predicted
    readers = {
        key: _row_reader(table, [positions.pop(heading) for heading in headings], allow_booleans)
        for key, headings in matrices.items()
    }
    cells: dict[str, list[str]] = {key: [] for key in positions}
    lines: list[int] = []

    def rows() -> Iterator[dict[str, np.ndarray]]:
        for row in table.stream():
            lines.append(row.line)
            for key, position in positions.items():
                cells[key].append(row.cells[position])
            yield {key: read(row)[None] for key, read in readers.items()}

    file = Columns(grid.path, _spool(rows(), readers), lines=lines, left_out=table.left_out)
    file.has_header = None if grid.is_named else header is not None
    return _with_text_columns(file, cells, matrices, sniffer)


def from_parquet(path: str, sniffer: Sniffer) -> Columns:
    """As `from_grid`, but the scores never become text."""
    with open_parquet(path) as parquet:
        if not parquet.metadata.num_rows:
            raise InputError(f"{path} has no rows.")
        headings = _unique_headings(
            x or f"column {n}" for n, x in enumerate(parquet_header(parquet), 1)
        )
        top = next(parquet.iter_batches(SAMPLE_ROWS)).columns
        sample = {k: list(map(as_cell, x.to_pylist())) for k, x in zip(headings, top, strict=True)}
        matrices = _matrices(sample, sniffer)
        numeric = set(itertools.chain(*matrices.values()))
        cells: dict[str, list[str]] = {key: [] for key in headings if key not in numeric}
        width = sum(column[0].count(",") + 1 for column in sample.values())

        def batches() -> Iterator[dict[str, np.ndarray]]:
            for batch in parquet.iter_batches(max(_VALUES_AT_ONCE // width, 1)):
                columns = dict(zip(headings, batch.columns, strict=True))
                for key, column in cells.items():
                    column += map(as_cell, columns[key].to_pylist())
                yield {key: _floats([columns[x] for x in xs], path) for key, xs in matrices.items()}

        return _with_text_columns(
            Columns(path, _spool(batches(), matrices)), cells, matrices, sniffer
        )


def _floats(columns: Sequence[object], path: str) -> np.ndarray:
    """Arrow's columns of numbers, or its one column of lists, as a matrix."""
    try:
        values = [np.asarray(column) for column in columns]
        matrix = np.stack(values, axis=1) if len(values) > 1 else np.stack([*values[0]])
        return matrix.astype(np.float64)
    except (ValueError, TypeError):
        raise InputError(f"{path}: its scores must be as many numbers in every row.") from None


def _unique_headings(headings: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for heading in headings:
        while heading in found:  # A space changes neither a heading's role nor the class it names.
            heading += " "
        found[heading] = None
    return list(found)


def _spool(parts: Iterable[dict[str, np.ndarray]], keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Writes blocks of rows to a temporary file for each key, and memory-maps those."""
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


def _with_text_columns(file: Columns, cells: Cells, matrices: Cells, sniffer: Sniffer) -> Columns:
    """Adds the matrices' headers, and the other columns with any lists in their cells parsed."""
    file.headers = {key: list(headings) for key, headings in matrices.items() if headings[1:]}
    for key, column in cells.items():
        top = sniffer.parse(column[:SAMPLE_ROWS])
        is_prose = all(x and x == value and not sniffer.is_label(x) for x, value in top.items())
        # Prose and ids have too many distinct cells to search for lists.
        are_ids = role_of(key) == "id" and not column[0].startswith("[")
        values = {} if is_prose or are_ids else sniffer.parse(column) | {'""': ""}
        cells_or_lists = [values.get(cell, cell) for cell in column]
        if all(isinstance(value, str) for value in values.values()):
            file.fields[key] = np.array(cells_or_lists, object)[:, None]
        else:
            file.add(key, cells_or_lists)
    return file


def _matrices(sample: Cells, sniffer: Sniffer) -> dict[str, Sequence[str]]:
    """The columns that become arrays of numbers, by the keys of those arrays."""
    vectors: dict[str, Sequence[str]] = {x: [x] for x in sample if _holds_vectors(sample[x])}
    if set(map(column_key, sniffer.given.columns)) & set(map(column_key, sample)):
        return vectors
    numeric, skipped = {}, sniffer.vocabulary.options.skip_columns or ()
    for key, cells in sample.items():
        kinds = _kinds_of_numbers(cells)
        is_text = "text" in kinds and (len(kinds) == 1 or "name" in sniffer.kinds(cells))
        if not is_text and key not in skipped:
            numeric[key] = kinds
    return vectors | (_class_columns(sample, numeric, sniffer) or _series(numeric))


def _kinds_of_numbers(cells: Sequence[str]) -> set[str]:
    """The cells' `number_kind`s. For speed, a first fraction stands for a column without gaps."""
    kinds = map(number_kind, cells)
    return {first} if (first := next(kinds)) == "fraction" and all(cells) else {first, *kinds}


def _class_columns(
    sample: Cells, kinds: Mapping[str, set[str]], sniffer: Sniffer
) -> dict[str, Sequence[str]]:
    """The columns of numbers whose headings are the names of classes."""
    knows = sniffer.vocabulary.knows

    def name_classes(names: Sequence[str]) -> bool:
        return list(map(sniffer.vocabulary.kind, names)).count("name") > 1

    def may_be_class(key: str) -> bool:
        """A misspelt class must be an error, so only a role or distinct ids rule a column out."""
        if "fraction" in kinds[key]:
            return role_of(key) not in ("score", "output", "remark")
        are_ids = len(set(sample[key])) == len(sample[key]) or sniffer.is_named(key)
        return not role_of(key) and not are_ids

    headed = [key for key in kinds if knows(key) or may_be_class(key)]
    fractional = [key for key in kinds if "fraction" in kinds[key]]
    if name_classes(headed) or (fractional[1:] and all(map(knows, fractional))):
        return {UNNAMED: headed}
    for end in (0, -1):  # The first word that "prob_owl" and "prob_cod" share, or else the last.
        groups = collections.defaultdict(list)
        for key in kinds:
            groups[(re.findall(r"[^\W_]+", key) or [""])[end]].append(key)
        if words := [x for x in groups if name_classes(without_affixes(groups[x], knows))]:
            return {f"{word}*": groups[word] for word in words}
    return {}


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
    if len(cells[0]) <= 2 * _WIDE or len(first := _items(cells[0])) <= _WIDE:
        return False
    are_numbers = all(as_number(item) is not None for item in first)
    return are_numbers and all(len(_items(cell)) == len(first) for cell in cells[1:])


def _items(cell: str) -> list[str]:
    """The items of a printed list. Any other cell is a single item."""
    return list(map(str, value)) if isinstance(value := parse_cell(cell), list) else [cell]


def _row_reader(
    table: Table, positions: list[int], allow_booleans: bool
) -> Callable[[Row], np.ndarray]:
    """Reads these columns of a row. The sample decides whether 1,786 has a decimal comma."""
    # A slice is far quicker, and scores nearly always stand side by side.
    run = slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else None

    def parse(rows: Sequence[Row], cells: list[str]) -> np.ndarray:
        def where(position: int) -> str:
            row, column = divmod(position, len(cells) // len(rows))
            heading = table.heading(positions[min(column, len(positions) - 1)])
            return f"{table.path}, line {rows[row].line}, column {heading!r}"

        return read_numbers(cells, where, allow_booleans)

    top = [row.cells[i] if i < len(row.cells) else "" for row in table.sample for i in positions]
    if has_commas := len(positions) > 1 and "," in "".join(top):
        parse(table.sample, top)

    def read(row: Row) -> np.ndarray:
        cells = row.cells[run] if run else [row.cells[position] for position in positions]
        if len(positions) == 1:
            cells = _items(cells[0]) or [""]
        elif has_commas and "." not in "".join(cells):
            cells = [cell.replace(",", ".") for cell in cells]
        return parse([row], cells)

    return read
