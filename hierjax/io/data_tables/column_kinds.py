"""The kind of a column of features, in a file or a data frame: numbers, categories or text."""

import collections
import re
from collections.abc import Collection, Iterable, Sequence

from hierjax.hierarchy.matching import whole
from hierjax.hierarchy.taxonomy import tidy
from hierjax.io.data_tables.column_numbers import FLAGS, is_numeric, plain_readings
from hierjax.io.tabular.cells import MISSING, is_vector

KINDS = ("number", "category", "text")

# An amount that cannot be read as a number, such as `12 kg` or an accountant's `(12)`.
_AMOUNT = re.compile(r"[-+<>~(]?[$€£¥]? ?\d[\d.,' \u00a0\u202f]*([-)%$€£¥]| [^\W\d]{1,3})?")
_WITH_UNIT = re.compile(r"[-+<>~≤≥]?=? ?\d[\d.,]* ?((?:[^\W\d]|[%°/]){0,6}[23]?)")
_FEW_VALUES, _FEW_UNITS = 20, 4


def as_cells(values: Iterable[object], missing: Collection[str] = ()) -> list[str]:
    """A column as text, with "" for the usual ways to leave a value out, and for `missing`."""
    texts, markers = (tidy(str(value)) for value in values), MISSING | {*map(str.lower, missing)}
    return ["" if text.lower() in markers or text in ("<NA>", "NaT") else text for text in texts]


def as_categories(cells: Sequence[str]) -> list[str]:
    """One spelling for `1` and `1.0`, and for `True` and `TRUE`. Stored models depend on it."""
    cells = [whole(cell) if cell.endswith(".0") else cell for cell in cells]
    return [cell.lower() if cell.lower() in FLAGS else cell for cell in cells]


def kind_of(cells: Sequence[str]) -> str:
    """One of `KINDS`.

    Amounts with a stray word among them stay numbers, so that reading them names the word.
    """
    counts = collections.Counter(filter(None, as_cells(cells)))
    if plain_readings([*counts]) or all(map(is_numeric, counts)):
        return "number"
    words = {cell: count for cell, count in counts.items() if not _is_amount(cell)}
    # A few values that repeat, such as 2, 4 and 5more, are codes.
    is_code = len(counts) <= _FEW_VALUES and 2 * len(counts) <= counts.total()
    if len(words) == 1 and len(counts) > _FEW_VALUES / 2 and not re.search(r"\d", min(words)):
        is_code = False  # These are many numbers and one word, such as ND.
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


def _is_amount(cell: str) -> bool:
    return is_numeric(cell) or is_vector(cell) or bool(_AMOUNT.fullmatch(cell))
