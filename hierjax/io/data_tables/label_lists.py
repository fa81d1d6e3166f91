"""Several labels in one cell, as in `cat; dog`, `cat@dog` or `['cat', 'dog']`."""

import re
from collections.abc import Callable, Iterable

from hierjax.hierarchy.matching import whole
from hierjax.io.tabular.cells import MISSING

Knows = Callable[[str], bool]

_SEPARATORS = (";", "|", "@", ",", " ")
_BRACKETED = re.compile(r"[\[({](.*)[\])}]", re.DOTALL)
_QUOTED = r"""'[^']*'|"[^"]*\""""
_LITERAL = re.compile(rf"\s*(({_QUOTED})[\s,]*)*")


def split_labels(cell: str, separator: str, knows: Knows) -> tuple[str, ...]:
    """The labels in a cell. One that is a name as it stands is not split.

    >>> split_labels("['a, b', 'c']", ",", str.isalpha), split_labels("a; b;", ";", str.isalpha)
    (('a, b', 'c'), ('a', 'b'))
    """
    inside = match[1] if (match := _BRACKETED.fullmatch(cell)) else cell
    if match and _LITERAL.fullmatch(inside):  # As Python, JSON and NumPy print a list.
        names = [name[1:-1] for name in re.findall(_QUOTED, inside)]
    elif knows(cell) and whole(cell) == cell:  # In a column of lists, 1,0 is not the number 1.
        names = [cell]
    else:
        parts = [] if cell.lower() in MISSING else inside.split(separator.strip() or None)
        names = [part.strip() for part in parts]
    return tuple(dict.fromkeys(filter(None, names)))


def separators(cells: Iterable[str], knows: Knows) -> list[str]:
    """What may stand between the labels in these cells, or [""] if each is one label or one path.

    A separator counts if it splits an unknown cell into known labels. The reader reports the rest.

    >>> separators(["a", "b"], str.isalpha), separators(["a", "a|b", "a|b2"], str.isalpha)
    ([''], ['|'])
    """
    unknown = [cell for cell in set(cells) if not knows(cell)]
    found: dict[frozenset[tuple[str, tuple[str, ...]]], str] = {}
    for separator in _SEPARATORS:
        split = ((cell, split_labels(cell, separator, knows)) for cell in unknown)
        lists = frozenset(pair for pair in split if pair[1] and all(map(knows, pair[1])))
        found.setdefault(lists, separator)
    # A separator is dropped if another reads the same cells, such as `[7]`, and more.
    return [x for lists, x in found.items() if lists and not any(map(lists.__lt__, found))] or [""]
