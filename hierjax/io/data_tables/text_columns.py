"""Texts in a table or in the lines of a file, and which of a table's columns hold them."""

import csv
from collections.abc import Iterator, Sequence

import numpy as np

from hierjax.errors import InputError, as_flag, listing, suggest
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.data_tables.column_kinds import kind_of
from hierjax.io.data_tables.column_numbers import is_numeric
from hierjax.io.data_tables.feature_columns import Cells
from hierjax.io.data_tables.labelled_rows import LabelledRows, Layout
from hierjax.io.tabular.cells import column_key, is_numbered_header
from hierjax.io.tabular.grid import TABLE_SUFFIXES, GivenHeader, Grid
from hierjax.io.tabular.rows import Row
from hierjax.io.text_files import filled_lines, open_lines
from hierjax.paths import PathLike, suffix_of

TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".txt")

_USUAL_HEADING = "text"
_SAMPLE_ROWS = 1000


def has_one_column(path: PathLike, columns: Sequence[str] = ()) -> bool:
    """Whether a file can hold nothing but texts. A .txt file has one on each line."""
    if suffix_of(path) == ".txt":
        return True
    grid = _open(path, columns)
    return grid.table(grid.headers()[0]).width == 1


def read_unlabelled(
    path: PathLike, columns: Sequence[str] = (), header: GivenHeader = "auto"
) -> LabelledRows:
    """Every row of a file, without a label. The `columns` help to find its header."""
    if suffix_of(path) == ".txt":
        numbered = filled_lines(path)
        names, lines = [_USUAL_HEADING], [line for line, _ in numbered]
        features = np.array([text for _, text in numbered], object)[:, None]
    else:
        grid, keys = _open(path, columns), set(map(column_key, columns or [_USUAL_HEADING]))
        headers = grid.headers(header, lambda cells: keys <= set(map(column_key, cells)))
        table = grid.table(headers[0])
        if headers[1:] and not _may_be_header(table.header):
            table = grid.table(None)
            if table.width > 1 and not keys <= set(map(column_key, table.headings)):
                raise InputError(
                    f"{path}: the first row may be a header or a text. Give the column of texts "
                    f"the heading {(columns or [_USUAL_HEADING])[0]!r} or, for training, pass "
                    f"{as_flag('data.header', headers[0])} or {as_flag('data.header', 'none')}."
                )
        cells = Cells(table)
        names, lines = cells.headings, cells.lines
        features = np.array([*map(cells.column, names)], object).T
    if not lines:
        raise InputError(f"{path} is empty.")
    layout = Layout(tuple(names), dict.fromkeys(names, "text"), is_text=True)
    places = np.array([f"{path}:{line}" for line in lines], object)
    return LabelledRows(
        features, np.full(len(lines), NO_LABEL), layout, np.ones(len(lines)), places
    )


def _may_be_header(cells: Sequence[str]) -> bool:
    """Headings are a word or two, or else pandas's numbers."""
    are_words = all(len(x.split()) <= 2 and not is_numeric(x) for x in cells)
    return are_words or is_numbered_header(cells)


def _open(path: PathLike, columns: Sequence[str]) -> Grid:
    """If the texts' heading is the only one, commas do not split a row, even without quotes."""
    grid, headings = Grid.open(path), [column_key(x) for x in columns or [_USUAL_HEADING]]
    if not grid.is_text or headings[1:] or [*map(column_key, grid.top[0].cells)] != headings:
        return grid

    def rows() -> Iterator[Row]:
        with open_lines(path) as lines:
            records = csv.reader(lines, strict=True)
            numbered = (Row.of(records.line_num, [",".join(cells)]) for cells in records)
            try:
                yield from (row for row in numbered if row.cells)
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {records.line_num}: {error}. A .txt file needs no quotes."
                ) from None

    return Grid(str(path), rows, is_named=True)


def text_columns(rows: LabelledRows, stated: Sequence[str], path: object) -> list[str]:
    """The `stated` columns, or else the one that holds the texts. A lone column always does."""
    by_key = {column_key(name): name for name in rows.columns}
    if len(rows.columns) == 1 and not (stated and rows.layout.label):
        return [*rows.columns]
    if lacking := [name for name in stated if column_key(name) not in by_key]:
        hint = (
            suggest(lacking[0], rows.columns) or f" It has {listing([*map(repr, rows.columns)])}."
        )
        raise InputError(
            f"{path} has no column {lacking[0]!r} of texts.{hint} --config.data.text names another."
        )
    if stated or _USUAL_HEADING in by_key:
        return [by_key[column_key(name)] for name in stated or [_USUAL_HEADING]]
    prose = [x for x in rows.columns if kind_of([*rows.column(x)[:_SAMPLE_ROWS]]) == "text"]
    if len(prose) != 1:
        names = prose or [*rows.columns]
        raise InputError(
            f"{path}: the texts may be in {listing([*map(repr, names)])}. Name their column, as in "
            f"{as_flag('data.text', names[:1])}, or several to join, as in "
            f"{as_flag('data.text', names[:2])}."
        )
    return prose


def joined_texts(cells: np.ndarray) -> list[str]:
    """Each row's cells as one text, with a line for each that holds some."""
    return ["\n".join(x for x in row if isinstance(x, str) and x) for row in cells.tolist()]


def texts_in(rows: LabelledRows, columns: Sequence[str]) -> list[str]:
    return joined_texts(np.stack([*map(rows.column, columns)], axis=1))
