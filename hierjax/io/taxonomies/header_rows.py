"""Which rows of a taxonomy's table may be its header or its title."""

import itertools
import re
from collections.abc import Sequence

from hierjax.io.tabular.cells import as_number, is_numbered_header
from hierjax.io.tabular.grid import MAX_TITLE_ROWS, Grid, Header, is_comment
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.headings import is_code, is_everyday_word, is_flag, kind_of

_SAMPLE_ROWS = 200


def header_rows(grid: Grid) -> list[Header]:
    """The rows that may be the header or a title, and None if the data may start at once."""
    rows = grid.rows
    start = sum(1 for _ in itertools.takewhile(is_comment, rows))
    if start == len(rows):
        return [None]
    near = range(max(start - 1, 0), min(start + MAX_TITLE_ROWS, len(rows)))
    for index in reversed(near):
        if _must_be_header(rows, index) and _are_titles(rows, start, index):
            return [index]
    first = start
    while first + 1 in near and _may_be_title(rows, first):
        first += 1
    found: list[Header] = [] if _must_be_data(rows, first) else [first]
    if first == start:
        return [*found, None]
    # A title is certain if the only blank line is the one below it.
    is_certain = rows[first].line > rows[first - 1].line + 1 and all(
        after.line == before.line + 1 for before, after in itertools.pairwise(grid.top[first:])
    )
    return [*found, first - 1] if is_certain else [*found, first - 1, None]


def _must_be_header(rows: Sequence[Row], index: int) -> bool:
    cells = rows[index].cells
    filled = [cell for cell in cells if cell]
    known = [cell for cell in filled if kind_of(cell)]
    if len(cells) == 1:
        if is_comment(rows[index]) or not known or _repeated(rows, index):
            return False
        return kind_of(cells[0]) == "path" or all(len(row.cells) == 1 for row in rows[index:])
    is_technical = not all(map(is_everyday_word, known))
    if known == filled:
        is_edge_list = sorted(map(kind_of, filled)) == ["child", "parent"]
        return is_edge_list or (is_technical and len(cells) > 2) or not _repeated(rows, index)
    if is_numbered_header(cells):
        return not cells[0] or not _repeated(rows, index)
    columns = _columns_below(rows, index)
    if sum(not is_flag(top) and any(x) and all(map(is_flag, x)) for top, x in columns) > 1:
        return True  # A table of memberships.
    has_word_above_codes = any(
        (top and not is_code(top) and _are_ids_or_measurements(below))
        or (kind_of(top) == "note" and all(map(str.isdecimal, below)))
        for top, below in columns
    )
    if not (is_technical or known[1:] or has_word_above_codes) or _starts_with_code(columns):
        return False
    # In a wide table, a column with each row's rank may repeat the headings of the others.
    return _repeated(rows, index) <= {*(known if len(cells) > 3 else ())}


def _must_be_data(rows: Sequence[Row], index: int) -> bool:
    cells = rows[index].cells
    if len(cells) > 1 and all(map(kind_of, cells)):
        return False
    if len(cells) == 1 or index + 1 == len(rows) or _repeated(rows, index):
        return True
    return _starts_with_code(_columns_below(rows, index))


def _are_titles(rows: Sequence[Row], start: int, header: int) -> bool:
    """Whether the rows above a header are narrower than it, and share no name with the table."""
    headings = rows[header].cells
    width = len([*filter(None, headings)])
    # One line above known headings may be as wide, as a title with a comma in it is.
    may_be_wide = header == start + 1 and all(map(kind_of, headings))
    may_be_wide = may_be_wide and not any(map(kind_of, rows[start].cells[1:]))
    return all(
        _repeated(rows, index) <= {*headings}
        if len([*filter(None, rows[index].cells)]) < width
        else may_be_wide and not _repeated(rows, index)
        for index in range(start, header)
    )


def _may_be_title(rows: Sequence[Row], index: int) -> bool:
    """Whether a row has another width than the table below it, and shares no name with it."""
    width, below = len(rows[index].cells), rows[index + 1 :]
    widths = {len(row.cells) for row in below}
    is_odd = widths != {1} if width == 1 else len(widths) == 1 < len(below) and width not in widths
    return is_odd and not _repeated(rows, index)


def _repeated(rows: Sequence[Row], index: int) -> set[str]:
    """The names of a row that occur below it, except in copies of it, which joined files have."""
    cells = rows[index].cells
    names = {*cells} - {""}
    others = (row.cells for row in rows[index + 1 :] if not names.isdisjoint(row.cells))
    return {name for other in others if other != cells for name in other} & names


def _columns_below(rows: Sequence[Row], index: int) -> list[tuple[str, Sequence[str]]]:
    """Each cell of a row, with the first cells below it."""
    cells = rows[index].cells
    below = (row.cells for row in rows[index + 1 : index + _SAMPLE_ROWS] if row.cells != cells)
    return list(zip(cells, itertools.zip_longest(*below, fillvalue=""), strict=False))


def _are_ids_or_measurements(cells: Sequence[str]) -> bool:
    are_decimals = all(as_number(cell) is not None for cell in cells) and "." in "".join(cells)
    return are_decimals or (all(map(is_code, cells)) and len(set(cells)) == len(cells) > 2)


def _starts_with_code(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Whether some cell has the form of the codes below it, or is their first letter."""
    return any(
        re.sub(r"\d+", "0", top) in (re.sub(r"\d+", "0", x) for x in below) or top == below[0][0]
        for top, below in columns
        if below and all(map(is_code, below))
    )
