"""Reading and writing .xlsx workbooks, with users' text kept as text."""

import io
import itertools
import shlex
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hierjax.errors import InputError, suggest, warn
from hierjax.io.compressed import check_unpacked, size_of
from hierjax.io.text_files import printable
from hierjax.paths import PathLike, file_of, open_bytes, sheet_of, write_bytes

if TYPE_CHECKING:  # It is slow to import, and most files do without.
    from openpyxl.cell.cell import Cell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

T = TypeVar("T")

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

MAX_ROWS = 1_048_576
MAX_CELL_LENGTH = 32_767

_SAMPLE_ROWS = 50
_ROWS_OF_NOTES = 20  # A sheet of one column with no more rows than this is taken for notes.


def sheet_rows(path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and cells, from the sheet that the path names or the only table."""
    import openpyxl

    with open_bytes(file_of(path)) as stream:
        try:
            size, parts = size_of(stream), zipfile.ZipFile(stream).infolist()
            check_unpacked(path, size, sum(part.file_size for part in parts), "Save it as .csv.")
            with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
                values, formulas = (
                    openpyxl.load_workbook(stream, read_only=True, data_only=cached)
                    for cached in (True, False)
                )
            widths = {sheet.title: _filled_widths(sheet, path) for sheet in values.worksheets}
            for title in _sheets_to_read(path, widths):
                formulas[title].reset_dimensions()
                pairs = zip(values[title].rows, formulas[title].values, strict=True)
                for line, (cells, sources) in enumerate(_limited(pairs, path), start=1):
                    yield line, list(map(_cell_text, cells, sources))
        except InputError:
            raise
        except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not a readable .xlsx workbook ({error}).") from None


def _sheets_to_read(path: PathLike, widths: dict[str, list[int]]) -> list[str]:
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


def _limited(rows: Iterable[T], path: PathLike) -> Iterator[T]:
    """The rows up to Excel's limit. openpyxl makes up empty rows before any stated row number."""
    rows = iter(rows)
    yield from itertools.islice(rows, MAX_ROWS)
    if next(rows, None) is not None:
        raise InputError(f"{path} has a row past Excel's limit of {MAX_ROWS:,}. Save it as .csv.")


def _filled_widths(sheet: "ReadOnlyWorksheet", path: PathLike) -> list[int]:
    """The number of cells in each of the first rows that are not blank. A hidden sheet has none."""
    sheet.reset_dimensions()  # Some programs record a wrong size.
    widths = filter(None, (len(row) - row.count(None) for row in _limited(sheet.values, path)))
    is_visible = sheet.sheet_state == "visible"
    return list(itertools.islice(widths, _SAMPLE_ROWS)) if is_visible else []


def _cell_text(cell: "Cell", source: object) -> str:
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


def write_xlsx(path: PathLike, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Marks text cells as text, so that `=1+1` and `007` open in Excel exactly as they are."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    if len(rows) >= MAX_ROWS:
        raise InputError(
            f"{path} would have {len(rows) + 1:,} rows, and Excel holds {MAX_ROWS:,}. Write a .csv "
            "file instead."
        )
    texts = (printable(value) for row in rows for value in row if isinstance(value, str))
    if max(map(len, texts), default=0) > MAX_CELL_LENGTH:
        raise InputError(
            f"{path} would have a cell past Excel's limit of {MAX_CELL_LENGTH:,} characters. Write "
            "a .csv file instead."
        )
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
