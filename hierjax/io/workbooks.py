"""Reading and writing .xlsx workbooks, with users' text kept as text."""

import io
import itertools
import shlex
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, suggest, warn
from hierjax.io.paths import PathLike, file_of, open_bytes, sheet_of, write_bytes
from hierjax.io.text import printable

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_ROWS_TO_TELL = 50
_ROWS_OF_NOTES = 20  # A sheet of one column with no more rows than this yields to a table.


def sheet_rows(path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and cells, from the sheet that the path names or the only table."""
    import openpyxl

    with open_bytes(file_of(path)) as stream:
        try:
            with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
                values, formulas = (
                    openpyxl.load_workbook(stream, read_only=True, data_only=cached)
                    for cached in (True, False)
                )
            widths = {sheet.title: _filled_widths(sheet) for sheet in values.worksheets}
            for title in _chosen(path, widths):
                formulas[title].reset_dimensions()
                pairs = zip(values[title].rows, formulas[title].values, strict=True)
                for line, (cells, sources) in enumerate(pairs, start=1):
                    yield line, list(map(_cell_text, cells, sources))
        except InputError:
            raise
        except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not a readable .xlsx workbook ({error}).") from None


def _chosen(path: PathLike, widths: dict[str, list[int]]) -> list[str]:
    """The sheet to read, unless all are blank."""
    if named := sheet_of(path):
        if not (titles := [title for title in widths if title.lower() == named.lower()]):
            raise InputError(f"{file_of(path)} has no sheet {named!r}.{suggest(named, widths)}")
        return titles
    filled = [title for title in widths if widths[title]]
    notes = [x for x in filled if max(widths[x]) == 1 and len(widths[x]) <= _ROWS_OF_NOTES]
    titles = [title for title in filled if title not in notes] or filled
    if len(titles) > 1:
        ways = " or ".join(shlex.quote(f"{path}#{title}") for title in titles)
        raise InputError(
            f"{path} has {len(titles)} sheets with data. Put the rows in one sheet, or name the "
            f"one to read: {ways}."
        )
    if len(filled) > len(titles):
        warn(f"{path}: the sheet {titles[0]!r} was read, and {notes[0]!r} was taken for notes.")
    return titles


def _filled_widths(sheet: Any) -> list[int]:
    """The number of cells in each of the first rows that are not blank. A hidden sheet has none."""
    sheet.reset_dimensions()  # Some programs record a wrong size.
    widths = filter(None, (len(row) - row.count(None) for row in sheet.values))
    is_visible = sheet.sheet_state == "visible"
    return list(itertools.islice(widths, _ROWS_TO_TELL)) if is_visible else []


def _cell_text(cell: Any, source: object) -> str:
    """The cell as the spreadsheet shows it. A formula that was never computed is its own text."""
    value = cell.value
    if value is None:
        return str(source) if source is not None and cell.data_type != "str" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        is_padded = set(cell.number_format) == {"0"}
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return str(value)


def write_xlsx(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Marks text cells as text, so that `=1+1` and `007` open in Excel exactly as they are."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def typed(value: object) -> object:
        if not isinstance(value, str):
            return value.item() if isinstance(value, np.generic) else value
        cell = WriteOnlyCell(sheet, printable(value))
        cell.data_type = "s"
        return cell

    for row in itertools.chain([header], rows):
        sheet.append([typed(value) for value in row])
    buffer = io.BytesIO()
    workbook.save(buffer)
    write_bytes(path, buffer.getvalue())
