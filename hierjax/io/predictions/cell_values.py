"""The value in one cell of predictions or labels: a number, a name, a path or a printed list."""

import ast
import contextlib
import json
import math
import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from hierjax.hierarchy.matching import whole
from hierjax.io.tabular.cells import as_number, parse_numbers

NO_LABELS = (-1, -100)
"""The numbers that mark an unlabelled example, or the padding of a list."""

_PRINTED_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"]+)""")
_PRINTED_TYPE = re.compile(r"\b(?:np\.\w+|array|tensor)\(([^()]*?)(?:,\s*dtype=[^()]*)?\)")
_BOOLEANS = {"true": "1", "false": "0", "": "0"}  # pandas writes its dummies as True and False.


def parse_cell(cell: str) -> object:
    """A list or a mapping as JSON, Python or NumPy prints it. Any other cell stays as it is.

    >>> parse_cell("['crow' 'sea bass']"), parse_cell("[('crow', 0.7)]"), parse_cell("[2 0]")
    (['crow', 'sea bass'], [['crow', 0.7]], ['2', '0'])
    """
    text = _PRINTED_TYPE.sub(r"\1", cell) if "(" in cell else cell
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return text.strip("'") if _PRINTED_TYPE.fullmatch(cell) else cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    items = list(map("".join, _PRINTED_ITEM.findall(text[1:-1])))
    if "," not in _PRINTED_ITEM.sub("", text):  # NumPy separates items by spaces.
        return items if text[0] == "[" else cell
    failures = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with contextlib.suppress(*failures), warnings.catch_warnings(action="ignore"):
        return json.loads(json.dumps(ast.literal_eval(text), default=list))
    return items if text[1] in "'\"" else [item.strip() for item in text[1:-1].split(",")]


def read_numbers(
    cells: Sequence[str], where: Callable[[int], str], allow_booleans: bool = False
) -> np.ndarray:
    """Cells as numbers, of which 70% is 0.7. Booleans are True, False, and an empty cell for 0."""
    cells = [_BOOLEANS.get(cell.lower(), cell) for cell in cells] if allow_booleans else cells
    if "%" not in "".join(cells):
        return parse_numbers(cells, where)
    numbers = parse_numbers([cell.removesuffix("%") for cell in cells], where)
    return numbers / np.where([cell.endswith("%") for cell in cells], 100, 1)


def integer(label: object) -> int | None:
    """The integer behind "3", "3.0" or the "3.000e+00" of `numpy.savetxt`."""
    text = whole(label)
    return int(text) if len(text) < 19 and text.removeprefix("-").isdecimal() else None


def number_kind(cell: str) -> str:
    """One of "integer", "fraction" and "text". True and False are integers."""
    if integer(cell) is not None or cell.lower() in ("true", "false"):
        return "integer"
    value = as_number(cell.removesuffix("%"))
    return "text" if value is None or math.isnan(value) else "fraction"


def folder_of(path: str) -> str:
    """The name of the folder that holds a file, or "" if the path has none."""
    return ["", *re.split(r"[/\\]", path)][-2]
