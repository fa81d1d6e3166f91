"""What a column of features holds, in a file or a data frame: numbers, categories or text."""

import collections
import contextlib
import datetime
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import tidy
from hierjax.io.cells import MISSING, as_id, as_number, is_vector, parse_numbers

KINDS = ("number", "category", "text")

_FLAGS = {"true": "1", "false": "0"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?")
# An amount with a unit, a currency, separators of thousands or an accountant's minus.
_AMOUNT = re.compile(r"[-+<>~(]?[$€£¥]? ?\d[\d.,' \u00a0\u202f]*([-)%$€£¥]| [^\W\d]{1,3})?")
# Day and month may stand either way round, so these are refused as numbers, and not guessed.
_OTHER_DATE = re.compile(r"\d{1,4}[-/](\d\d?|[A-Za-z]{3})[-/]\d{1,4}( \d\d?:[\d:]+( ?[AP]M)?)?")
_CLOCK = re.compile(r"\d\d?(:[0-5]\d){1,2}")
_WITH_UNIT = re.compile(r"[-+<>~≤≥]?=? ?\d[\d.,]* ?((?:[^\W\d]|[%°/]){0,6}[23]?)")
_FEW_VALUES, _FEW_UNITS = 20, 4
_EPOCH, _DAY = datetime.datetime.fromtimestamp(0, datetime.UTC), datetime.timedelta(days=1)


def as_cells(values: Iterable[Any], missing: Collection[str] = ()) -> list[str]:
    """A column as text, with "" for the usual ways to leave a value out, and for `missing`."""
    texts, gaps = (tidy(str(value)) for value in values), MISSING | {*map(str.lower, missing)}
    return ["" if text.lower() in gaps or text in ("<NA>", "NaT") else text for text in texts]


def as_categories(cells: Sequence[str]) -> list[str]:
    """One spelling for `1` and `1.0`, and for `True` and `TRUE`."""
    return [cell.lower() if cell.lower() in _FLAGS else as_id(cell) for cell in cells]


def as_numbers(cells: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
    """Floats, with NaN for "". True is 1, 12:30 is 12.5, and a date counts days since 1970."""
    if any(cells) and all(map(_DATE.fullmatch, filter(None, cells))):
        try:
            return np.array([_days(cell) if cell else np.nan for cell in cells])
        except ValueError as error:
            raise InputError(f"{where(0)} starts a column with a wrong date: {error}.") from None
    if any(cells) and all(map(_CLOCK.fullmatch, filter(None, cells))):
        parts = (enumerate((cell or "nan").split(":")) for cell in cells)
        return np.array([sum(float(x) / 60**place for place, x in time) for time in parts])
    if cells and _OTHER_DATE.fullmatch(cells[0]):
        raise InputError(f"{where(0)}: write a date such as {cells[0]!r} as YYYY-MM-DD.")
    return parse_numbers([_FLAGS.get(cell.lower(), cell) or "nan" for cell in cells], where)


def _days(date: str) -> float:
    moment = datetime.datetime.fromisoformat(date)
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / _DAY


def kind_of(cells: Sequence[str]) -> str:
    """One of `KINDS`.

    Amounts with a stray word among them stay numbers, so that reading them names the word.
    """
    with contextlib.suppress(ValueError):
        if "_" not in "".join(cells) and np.array(cells, np.float64).size:
            return "number"
    counts = collections.Counter(filter(None, as_cells(cells)))
    if all(map(_is_number, counts)):
        return "number"
    words = {cell: count for cell, count in counts.items() if not _is_amount(cell)}
    is_code = len(counts) <= _FEW_VALUES and 2 * len(counts) <= counts.total()  # As 2, 4, 5more.
    if len(words) == 1 and len(counts) > _FEW_VALUES / 2 and not re.search(r"\d", min(words)):
        is_code = False  # A long scale with one word, such as ND.
    has_stray = sum(words.values()) <= max(len(words) < len(counts), counts.total() // 10)
    if not is_code and (has_stray or _are_measurements(counts)):
        return "number"
    length = sum(len(cell.split()) * count for cell, count in words.items()) / counts.total()
    is_spaceless = sum(not cell.isascii() and len(cell) > 5 for cell in words) > len(counts) / 2
    is_prose = length > 3 or ((length > 1.5 or is_spaceless) and 5 * len(counts) > counts.total())
    return "text" if is_prose and not is_code else "category"


def _are_measurements(values: Collection[str]) -> bool:
    """Whether most of these distinct values are amounts, however often the others come.

    Measurements have a unit or two, such as 12.3kg, where codes such as 12A have many endings.
    """
    units = [match[1] for value in values if (match := _WITH_UNIT.fullmatch(value))]
    return len(set(units)) <= _FEW_UNITS and 5 * len(units) >= 4 * len(values)


def _is_number(cell: str) -> bool:
    return as_number(cell) is not None or cell.lower() in _FLAGS or bool(_DATE.fullmatch(cell))


def _is_amount(cell: str) -> bool:
    is_written_out = _AMOUNT.fullmatch(cell) or _OTHER_DATE.fullmatch(cell) or is_vector(cell)
    return _is_number(cell) or bool(is_written_out or _CLOCK.fullmatch(cell))
