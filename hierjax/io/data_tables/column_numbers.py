"""Columns of numbers, dates and times of day, in their usual notations.

A notation holds for a whole column. It is "point" (1,234.5) or "comma" (1.234,5) for numbers, and
"dmy", "mdy" or "ymd" for dates. Columns that leave it open, as 7 and 2024-01-09 do, have the
notation "number" or "date". "plain" is a number as Python reads it.
"""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from hierjax.errors import InputError

DECIMALS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy", "ymd")
DATES = ("date", *DATE_ORDERS)
NOTATIONS = ("number", *DECIMALS, *DATES)
FLAGS = {"true": 1.0, "false": 0.0}

Readings = dict[str, np.ndarray]  # A column's values under each notation that fits all its cells.

_UNITS = re.compile("[$€£¥₹%]")
_SPACES = " \u00a0\u202f'\u2019"
_ASCII_MARKS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")
_NUMBERS = {
    notation: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}(?:{marks}\d\d)*(?:[{marks}{_SPACES}]\d{{3}})+)"
        rf"(?:{point}\d*)?(?:[eE][-+]?\d+)?"
    )
    for notation, point, marks in (("point", r"\.", ","), ("comma", ",", r"\."))
}
_CLOCK = re.compile(r"\d\d?(:[0-5]\d){1,2}")
_MONTH, _DAY = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?", r"\d\d?[a-z.]{0,2}"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?P<date>\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?"
    r"|(?P<open>\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})"
    rf"|(?:{_DAY}[-/ ]?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]))(?:\d\d)?\d\d)"
    r"(?:(?:,? +|T)(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
    r"(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?))?",
    re.IGNORECASE,
)
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def is_numeric(cell: str) -> bool:
    """Whether a cell has the shape of a number, a date or a time of day."""
    bare = _UNITS.sub("", cell).strip()
    return bool(_DATE.fullmatch(cell)) or any(_number(bare, x) is not None for x in DECIMALS)


def plain_readings(cells: Sequence[str]) -> Readings:
    """The one reading of a column of plain numbers and empty cells. Empty for any other column."""
    text = "".join(cells)
    if not text or "_" in text:  # Python would read "1_0" as ten.
        return {}
    try:
        numbers = np.array([cell or "nan" for cell in cells] if "" in cells else cells, np.float64)
    except ValueError:
        return {}
    if "." not in text:
        return {"number": numbers}
    return {} if all(map(_NUMBERS["comma"].fullmatch, cells)) else {"point": numbers}


def readings(cells: Sequence[str], where: Callable[[int], str], known: str = "") -> Readings:
    """Floats, with NaN for "". True is 1, 12:30 is 12.5, and a date counts days since 1970.

    `known` is the notation that the column had in the training table. Dates must keep it, and
    numbers must stay numbers.
    """
    first = next(filter(None, cells), "")
    if not first:
        return {known: np.full(len(cells), np.nan)}
    if known in DATES or (known in ("", "plain") and _DATE.fullmatch(first)):
        orders = [known] if known in DATE_ORDERS else DATE_ORDERS
        return _fitting(cells, cells, _days, orders, where, "date")
    if found := plain_readings(cells):
        return found
    text = "".join(cells)
    # A column may have one currency, or else a percent sign on every number.
    unit = match[0] if (match := _UNITS.search(text)) else ""
    if unit == "%" and text.count("%") != sum(map(bool, cells)):
        unit = ""
    bare = [cell.replace(unit, "", 1).strip() or cell for cell in cells] if unit else cells
    found = _fitting(cells, bare, _number, DECIMALS, where, "number")
    # 1.234 beside 5.678 is plain. Beside 950 it may well be a thousand times that.
    is_plain = known == "plain" or text.count(".") == sum(map(bool, cells))
    if is_plain and found.keys() == {*DECIMALS} and "," not in text:
        found["plain"] = found["point"]
    return {name: values / 100 for name, values in found.items()} if unit == "%" else found


def choose_notations(
    columns: Mapping[str, Readings],
    known: Mapping[str, str],
    stated: Collection[str] = (),
    *,
    prefers_plain: bool = True,
) -> dict[str, str]:
    """The notation of each column, unless it stays ambiguous. The first of these decides:

    1. The column's certain cells.
    2. Other columns whose decimal mark differs from the one that they had in training.
    3. The notation that is `known` from training.
    4. The notations that the user has `stated`.
    5. The table's other columns.
    6. With `prefers_plain`, the point in a number such as 1.234 is a decimal point.
    """
    certain = {name: next(iter(found)) for name, found in columns.items() if len(found) == 1}
    changed = {
        certain[name] for name in certain if known.get(name) in {*DECIMALS} - {certain[name]}
    }
    chosen, default = {}, ["plain"] if prefers_plain else []
    for name, found in columns.items():
        evidence = (found, changed, [known.get(name)], stated, certain.values(), default)
        fitting = (found.keys() & notations for notations in evidence)
        if settled := next((notations for notations in fitting if len(notations) == 1), None):
            chosen[name] = settled.pop().replace("plain", "point")
    return chosen


def differences(found: Readings, cells: Sequence[str]) -> dict[str, str]:
    """For each notation of an ambiguous column, what it makes of a cell on which they differ."""
    values = np.nan_to_num(list(found.values()))
    row = int((values != values[0]).any(axis=0).argmax())

    def shown(notation: str) -> str:
        if notation in DATE_ORDERS:
            return f"{_EPOCH + datetime.timedelta(found[notation][row]):%d %B %Y}"
        return f"{found[notation][row]:.12g}"

    return {notation: f"{cells[row]!r} is {shown(notation)}" for notation in found}


def _fitting(
    cells: Sequence[str],
    bare: Sequence[str],
    parse: Callable[[str, str], float | None],
    notations: Sequence[str],
    where: Callable[[int], str],
    noun: str,
) -> Readings:
    """The readings that fit all cells. If they agree, there is one, under the name `noun`."""
    found, misfits = {}, []
    for notation in notations:
        values = {"": np.nan}
        for cell in filter(None, dict.fromkeys(bare)):
            if (value := parse(cell, notation)) is None:
                misfits.append(bare.index(cell))
                break
            values[cell] = value
        else:
            found[notation] = np.array([values[cell] for cell in bare])
    if not found:
        row, fault = max(misfits), "a plain number" if noun == "number" else "a date"
        if is_numeric(cells[row]):
            fault = f"a {noun} in the notation of its column"
        raise InputError(f"{where(row)}: {cells[row]!r:.60} is not {fault}.")
    first, *others = found.values()
    if others and all(np.array_equal(first, other, equal_nan=True) for other in others):
        return {noun: first}
    return found


def _number(cell: str, notation: str) -> float | None:
    if _CLOCK.fullmatch(cell):
        return sum(float(part) / 60**power for power, part in enumerate(cell.split(":")))
    cell = cell.translate(_ASCII_MARKS)
    if match := _NUMBERS[notation].fullmatch(cell):
        digits = re.sub(r"\D", "", match[1]) + cell[match.end(1) :].replace(",", ".")
        cell = cell[: match.start(1)] + digits
    elif not cell.lstrip("+-").isalpha():  # Words such as inf are left to Python.
        return None
    try:
        return float(cell)
    except ValueError:
        return FLAGS.get(cell.lower())


def _days(cell: str, order: str) -> float | None:
    if not (match := _DATE.fullmatch(cell)):
        return None
    try:
        date = _date(match["date"], order if match["open"] else "")
        moment = datetime.datetime.combine(date, _time(match["time"] or "00:00"))
        since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
    except ValueError:
        return None
    return since / datetime.timedelta(days=1)


@functools.lru_cache(maxsize=1 << 16)
def _date(text: str, order: str) -> datetime.date:
    """Both libraries raise `ValueError`. Years of two digits run from 1969 to 2068."""
    if order:  # dateutil would try another order where this one fails.
        text = re.sub(r"\D", " ", text)
        year = "%Y" if len(text.split()[-1]) == 4 else "%y"
        pattern = " ".join(f"%{part}" for part in order).replace("%y", year)
        return datetime.datetime.strptime(text, pattern).date()
    from dateutil import parser

    is_year_first = text[:4].isdecimal()
    date = parser.parse(text, yearfirst=is_year_first, dayfirst=not is_year_first).date()
    if date.day != int(re.findall(r"\d+", text)[-1 if is_year_first else 0]):
        raise ValueError(text)
    if not re.search(r"\d{4}", text):  # dateutil's century would depend on today's date.
        return date.replace(year=datetime.datetime.strptime(text[-2:], "%y").year)
    return date


@functools.lru_cache(maxsize=1 << 16)
def _time(text: str) -> datetime.time:
    with contextlib.suppress(ValueError):
        return datetime.time.fromisoformat(text)
    from dateutil import parser

    return parser.parse(re.sub("(?i)utc|gmt|z", "+00:00", text)).timetz()
