"""What a table's cells say: numbers, labels and the names of columns."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole

MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"})
"""In lower case, what people and programs write for no value."""

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_VECTOR = re.compile(r"\[[-+.,\deE\s]+\]")
_FILE_NAME = re.compile(r".+\.(jpe?g|png|tiff?|bmp|webp|gif|npy|wav|flac|ogg|mp[34])", re.I)


def column_key(name: str) -> str:
    """A column's name without its letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_file_name(cell: str) -> bool:
    return _FILE_NAME.fullmatch(cell) is not None


def is_vector(cell: str) -> bool:
    """Whether it is decimals in brackets, as a data frame writes a list or an array in a cell."""
    return "." in cell and _VECTOR.fullmatch(cell) is not None


def unquoted(text: str) -> str:
    """A line without the quotes that a table of one column may have around it."""
    is_quoted = text[:1] == '"' and re.fullmatch('"([^"]|"")+"', text)
    return text[1:-1].replace('""', '"') if is_quoted else text


def match_all(pattern: re.Pattern[str], cells: Sequence[str]) -> list[re.Match[str]]:
    """One match for each cell, or none at all."""
    matches = [*filter(None, itertools.takewhile(bool, map(pattern.fullmatch, cells)))]
    return matches if len(matches) == len(cells) else []


def as_cell(value: object) -> str:
    """A value of Parquet, JSON or a frame as the text that a CSV file would have for it."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, list | tuple | dict | np.ndarray):
        plain = value.tolist() if isinstance(value, np.ndarray) else value
        return json.dumps(plain, ensure_ascii=False, default=str)
    return str(value)


def as_number(cell: str) -> float | None:
    """The cell as a number, if it is one. Python alone would read "1_0" as ten."""
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def counts_up(cells: Iterable[object]) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ... in some order."""
    texts = list(map(whole, cells))
    if not texts or not all(map(str.isdecimal, texts)):
        return False
    values = sorted(map(int, texts))
    return values[0] <= 1 and values == list(range(values[0], values[0] + len(values)))


def is_numbered_header(cells: Sequence[str]) -> bool:
    """Whether a row is 0, 1, 2, ... after any empty cell for the index, as pandas heads columns."""
    return all(cell == str(number) for number, cell in enumerate(cells if cells[0] else cells[1:]))


def parse_numbers(cells: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
    """Cells as float64, with decimal points or decimal commas. `where(i)` locates cell i."""
    if "_" not in "".join(cells):
        with contextlib.suppress(ValueError):
            return np.array(cells, np.float64)
    numbers = np.empty(len(cells))
    for index, cell in enumerate(cells):
        if (number := as_number(cell)) is None:
            found = f"{cell!r:.60} is not a plain number" if cell else "a number is missing"
            raise InputError(f"{where(index)}: {found}.")
        numbers[index] = number
    commas = [index for index, cell in enumerate(cells) if "," in cell]
    has_points = any("." in cell for cell in cells)
    if commas and (has_points or all(_THOUSANDS.fullmatch(cells[index]) for index in commas)):
        raise InputError(
            f"{where(commas[0])}: the comma in {cells[commas[0]]!r} may mark decimals or "
            "thousands. Save the numbers with a decimal point and no thousands separator."
        )
    return numbers
