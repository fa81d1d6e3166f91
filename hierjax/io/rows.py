"""The rows of a CSV, TSV or .xlsx file as text, and writing CSV that keeps users' text as text."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from hierjax.errors import InputError
from hierjax.io.cells import unquoted
from hierjax.io.paths import PathLike, suffix_of
from hierjax.io.text import not_utf8, open_lines, printable
from hierjax.io.workbooks import WORKBOOK_SUFFIXES, sheet_rows

SAMPLE_ROWS = 50
SPREADSHEET_SUFFIXES = (*WORKBOOK_SUFFIXES, ".xls", ".ods", ".numbers", ".parquet", ".feather")
_NO_TABLES = (*SPREADSHEET_SUFFIXES, ".json", ".jsonl")

# On a tie the first wins: a semicolon file may hold a decimal comma in every row.
_SEPARATORS = "\t;,|"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_QUOTED = re.compile('"[^"]*"')
_WORD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_QUOTATION = re.compile(r'(?<![^\t])"[^"\t]*"[^"\t\n][^\t\n]*')
_MARKDOWN_RULE = re.compile(r"\|?( *:?-{2,}:? *\|)+( *:?-{2,}:?)?\s*")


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


def iter_rows(path: PathLike, *, spaces: bool = False) -> Iterator[Row]:
    """Streams a table. With `spaces`, its cells may also be separated by spaces."""
    in_workbook = suffix_of(path) in WORKBOOK_SUFFIXES
    if suffix_of(path) in _NO_TABLES and not in_workbook:
        raise InputError(f"{path} is in a format that is not read. Save it as .csv or .xlsx.")
    for line, cells in sheet_rows(path) if in_workbook else _text_rows(path, spaces):
        stripped = list(map(str.strip, cells))
        if stripped and stripped[-1]:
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


def _text_rows(path: PathLike, spaces: bool) -> Iterator[tuple[int, list[str]]]:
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
            separator = _separator(
                [line for line in head if line.strip() and line[:2] != "# "], spaces
            )
        lines: Iterable[str] = itertools.chain(head, text)
        if separator == " ":
            lines = _spaced(lines, _usual_words(head), path)
        if separator == "|":
            lines = ("\n" if _MARKDOWN_RULE.fullmatch(line) else line for line in lines)
        # Strict, because a quote that never closes would swallow the rows after it.
        stray = re.compile(f'" +(?={re.escape(separator)}|$)')
        lines = (stray.sub('"', line) if '" ' in line else line for line in lines)
        if (
            separator == "\t"
        ):  # Most writers of TSV quote nothing, so a cell may start with a quote.
            lines = (line.replace("\t|\t", "\t") for line in lines)  # As NCBI writes it.
            lines = (_QUOTATION.sub(_quoted, line) if '"' in line else line for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                yield start, [_unguarded(cell) if cell[:1] == "'" else cell for cell in cells]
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


def _separator(lines: Sequence[str], spaces: bool) -> str:
    """The separator that splits the most lines."""
    bare = [_QUOTED.sub("x", line).strip(" \n") for line in lines]
    counts = {
        separator: sum(separator in line.rstrip("\t") for line in bare) for separator in _SEPARATORS
    }
    best = max(counts, key=counts.__getitem__)
    if spaces and 2 * counts[best] < len(bare) and _usual_words(bare) > 1:
        # In a taxonomy a name comes again, or -1 marks a root. A list of names has neither.
        words = [word for line in bare for word in line.split()]
        if len(set(words)) < len(words) or "-1" in words:
            return " "
    return best if counts[best] else ","


def _count_words(line: str) -> int:
    return len((_QUOTED.sub("x", line) if '"' in line else line).split())


def _usual_words(lines: Sequence[str]) -> int:
    return statistics.mode([*filter(None, map(_count_words, lines))] or [0])


def _spaced(lines: Iterable[str], usual: int, path: PathLike) -> Iterator[str]:
    """A row of another length is a title or has a space inside a name, and either would mislead."""
    for number, line in enumerate(lines, start=1):
        words = 0 if line.startswith("#") else _count_words(line)
        if words not in (0, usual):
            raise InputError(
                f"{path}, line {number} has {words} words where the others have {usual}. Delete it "
                "if it is a title. If names hold spaces or rows differ in length, separate the "
                "cells by commas or tabs."
            )
        yield line.strip().replace("\t", " ") if words else ""


def write_csv(stream: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    All text is quoted, and numbers are not. `read_table` takes the apostrophe off again.
    """

    def guarded(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return f"'{printable(cell)}" if _FORMULA.match(cell) else printable(cell)

    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(guarded, row) for row in itertools.chain([header], rows))
