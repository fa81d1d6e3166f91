"""The rows of a CSV, TSV or .xlsx file as text, and writing CSV that keeps users' text as text."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from hierjax.errors import InputError
from hierjax.io.tabular.cells import unquoted
from hierjax.io.tabular.workbooks import WORKBOOK_SUFFIXES, sheet_rows
from hierjax.io.text_files import not_utf8, open_lines, printable
from hierjax.paths import PathLike, suffix_of

SAMPLE_ROWS = 50

UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".feather")

# On a tie the first wins: a semicolon file may hold a decimal comma in every row.
_SEPARATORS = "\t;,|"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_QUOTED = re.compile('"[^"]*"')
_WORD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_QUOTATION = re.compile(r'(?<![^\t])"[^"\t]*"[^"\t\n][^\t\n]*')
_MARKDOWN_RULE = re.compile(r"\|?( *:?-{2,}:? *[|+])+( *:?-{2,}:?)?\s*")


class Row(NamedTuple):
    """A row that is not blank. Cells are stripped, and empty ones at its end are dropped."""

    line: int
    cells: list[str]

    @classmethod
    def of(cls, line: int, cells: Iterable[str]) -> "Row":
        stripped = list(map(str.strip, cells))
        while stripped and not stripped[-1]:
            stripped.pop()
        return cls(line, stripped)


def iter_rows(path: PathLike) -> Iterator[Row]:
    """Streams separated text or a workbook's sheet."""
    in_workbook = suffix_of(path) in WORKBOOK_SUFFIXES
    if suffix_of(path) in UNREAD_SUFFIXES:
        raise InputError(
            f"{path} is in a format that is not read. Save it as .csv, .xlsx or .parquet."
        )
    for line, cells in sheet_rows(path) if in_workbook else _text_rows(path):
        stripped = list(map(str.strip, cells))
        if stripped and stripped[-1]:  # The usual case is kept fast.
            yield Row(line, stripped)
        elif any(stripped):
            yield Row.of(line, stripped)


def line_rows(path: PathLike) -> Iterator[Row]:
    """Each line that is not blank as one cell."""
    with open_lines(path) as text:
        for line, content in enumerate(map(str.strip, text), start=1):
            if content:
                yield Row(line, [unquoted(content)])


def spaced_rows(path: PathLike) -> Iterator[Row]:
    """Each line split at spaces and tabs. A name that holds a space stands in double quotes."""
    with open_lines(path) as text:
        for line, content in enumerate(map(str.strip, text), start=1):
            if content.startswith("# "):
                yield Row(line, [content])
            elif '"' in content:
                yield Row(line, list(map(unquoted, _WORD.findall(content))))
            elif content:
                yield Row(line, content.split())


def _text_rows(path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    with open_lines(path) as text:
        head, filled = [], 0
        for line in text:
            head.append(line)
            filled += bool(line.strip())
            if filled == SAMPLE_ROWS:
                break
        if any("\0" in line for line in head):
            raise not_utf8(path)
        if head and (stated := re.fullmatch(r'"?sep=(.)"?\n', head[0])):
            separator, head[0] = stated.group(1), "\n"
        else:
            separator = _separator([line for line in head if line.strip() and line[:2] != "# "])
        lines: Iterable[str] = itertools.chain(head, text)
        if separator == "|":
            lines = ("\n" if _MARKDOWN_RULE.fullmatch(line) else line for line in lines)
        # Strict, because a quote that never closes would swallow the rows after it.
        stray = re.compile(f'" +(?={re.escape(separator)}|$)')
        lines = (stray.sub('"', line) if '" ' in line else line for line in lines)
        # Most writers of TSV quote nothing, so a cell may start with a quote.
        if separator == "\t":
            lines = (line.replace("\t|\t", "\t") for line in lines)  # As NCBI writes it.
            lines = (_QUOTATION.sub(_quoted, line) if '"' in line else line for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                if "'" in "".join(cells):
                    cells = [_unguarded(cell) if cell[:1] == "'" else cell for cell in cells]
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {start}: a quote is not closed where its cell ends, or a cell is "
                f"too long ({error})."
            ) from None


def _quoted(match: re.Match[str]) -> str:
    return '"' + match[0].replace('"', '""') + '"'


def _unguarded(cell: str) -> str:
    """Undoes the apostrophe with which `write_csv` keeps text from running as a formula."""
    return cell[1:] if cell[1:2] in ("=", "+", "-", "@") else cell


def _separator(lines: Sequence[str]) -> str:
    """The separator that splits the most lines, and among those the one that splits them alike."""
    bare = [_QUOTED.sub("x", line).strip(" \n") for line in lines]

    def score(separator: str) -> tuple[int, bool]:
        counts = [line.count(separator) for line in bare if separator in line.rstrip("\t")]
        return len(counts), separator == "\t" or len(set(counts)) == 1

    best = max(_SEPARATORS, key=score)
    return best if score(best)[0] else ","


def write_csv(stream: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    All text is quoted, and numbers are not. Reading takes the apostrophe off again.
    """

    def guarded(cell: object) -> object:
        if not isinstance(cell, str) or (cell[:1] not in " =+-@" and cell.isprintable()):
            return cell
        return f"'{printable(cell)}" if _FORMULA.match(cell) else printable(cell)

    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(guarded, row) for row in itertools.chain([header], rows))
