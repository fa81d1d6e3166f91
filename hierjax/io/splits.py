"""The splits of a data set, found by their words in names of files, folders and cells.

A split has one of three roles: "train", "val" or "test".
"""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.io.tabular.cells import column_key

ROLES = dict.fromkeys(("train", "training", "trainval", "trainvalid"), "train")
ROLES |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
ROLES |= dict.fromkeys(("test", "testing"), "test")

_CELL_ROLES = ROLES | dict.fromkeys(("eval", "evaluation", "holdout", "publictest"), "val")
_CELL_ROLES["privatetest"] = "test"
_HEADINGS = {"split", "set", "subset", "partition", "fold", "usage", "dataset"}
_FLAGS = {"false": 0, "0": 0, "true": 1, "1": 1}
# The headings of columns that say yes or no, each with the role of a no and that of a yes.
_FLAG_HEADINGS = {
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("test", "train")),
    **dict.fromkeys(("isvalid", "isval"), ("train", "val")),
    "istest": ("train", "test"),
}


@functools.lru_cache(maxsize=1024)
def split_of(name: str | os.PathLike[str]) -> str:
    """The role of the last split word in a name or a relative path, or "" if it has none.

    >>> [split_of(x) for x in ("Valid", "instances_train2017.json", "test-dev", "contest")]
    ['val', 'train', 'test', '']
    """
    words = re.findall("[a-z]+", os.fspath(name).lower().replace("test-dev", "test"))
    return next((ROLES[word] for word in reversed(words) if word in ROLES), "")


def names_of_split(split: str, names: Iterable[str]) -> list[str]:
    """The names that a split means: itself, or those with it as a word, or those with its role.

    >>> names_of_split("train", ["Train", "train_list"]), names_of_split("val", ["dev", "a_valid"])
    (['Train'], ['dev', 'a_valid'])
    >>> names_of_split("train", ["train2017.json", "trainval2017.json"])
    ['train2017.json']
    >>> names_of_split("fold1", ["fold1-00.tar", "fold1-01.tar", "fold10-00.tar"])
    ['fold1-00.tar', 'fold1-01.tar']
    """
    names, role = list(names), ROLES.get(split.lower())
    same = [name for name in names if name.lower() == split.lower()]
    with_role = [name for name in names if split_of(name) == role]
    letter = "[a-z]" if role else "[a-z0-9]"  # train2017 is train, but fold10 is not fold1.
    word = re.compile(f"(?<!{letter}){re.escape(split)}(?!{letter})", re.IGNORECASE)
    return same or list(filter(word.search, with_role if role else names)) or with_role


def could_be_split(heading: str, cells: Iterable[object]) -> bool:
    """Whether each of these cells names a split."""
    return all(_role_in(heading, cell) for cell in set(cells))


def split_column(
    columns: Mapping[str, Collection[object]],
    source: object,
    advice: Callable[[str], str] = lambda name: "",
) -> tuple[str, np.ndarray] | None:
    """The column that marks examples for training and for another split, and each one's role.

    `advice(name)` ends a refusal, and says how to make that column an ordinary one.
    """
    found = []
    for name, cells in columns.items():
        roles = {cell: _role_in(name, cell) for cell in set(cells)}
        if "train" not in roles.values() or {"val", "test"}.isdisjoint(roles.values()):
            continue
        if others := sorted({_word(cell) for cell, role in roles.items() if not role}):
            is_named = column_key(name) in _HEADINGS or "train" in map(_word, roles)
            if others[1:] and not is_named:  # As in "training, match, test, rest".
                continue
            raise InputError(
                f"{source}: the column {name!r} gives each example's split, but {others[0]!r} is "
                f"none of train, val and test. Correct those cells.{advice(name)}"
            )
        found.append((name, np.array([roles[cell] for cell in cells])))
    if len(found) > 1:
        raise InputError(
            f"{source}: both {found[0][0]!r} and {found[1][0]!r} give each example's split. "
            f"Keep one of these columns.{advice(found[1][0])}"
        )
    return found[0] if found else None


def _role_in(heading: str, cell: object) -> str:
    word = _word(cell)
    if sides := _FLAG_HEADINGS.get(column_key(heading)):
        return sides[_FLAGS[word]] if word in _FLAGS else ""
    return _CELL_ROLES.get(word, "")


def _word(cell: object) -> str:
    """`train` for `Train set` or `train_split`."""
    return re.sub(r"[\s_-]|(set|split|data)$", "", whole(cell).strip().lower())
