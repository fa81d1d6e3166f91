"""The words for the splits of a data set, and a column that gives each example's split."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError
from hierjax.io.cells import column_key
from hierjax.io.paths import VALIDATION_NAMES

ROLES = dict.fromkeys(("train", "training", "trainval", "trainvalid"), "train")
ROLES |= dict.fromkeys((*VALIDATION_NAMES, "dev"), "val") | {"test": "test", "testing": "test"}

_CELL_ROLES = ROLES | dict.fromkeys(("eval", "evaluation", "holdout", "publictest"), "val")
_CELL_ROLES["privatetest"] = "test"
_STRAY_SHARE = 0.1  # With more other words, as in "training, match, test", a column is a feature.
_HEADINGS = {"split", "set", "subset", "partition", "fold", "usage", "dataset"}
_FLAGS = {"true": 1, "1": 1, "1.0": 1, "false": 0, "0": 0, "0.0": 0}
# The headings of columns that say yes or no, each with the split of a no and that of a yes.
_FLAG_HEADINGS = {
    "istrain": ("test", "train"),
    "istraining": ("test", "train"),
    "istrainingimage": ("test", "train"),
    "istest": ("train", "test"),
    "isvalid": ("train", "val"),
    "isval": ("train", "val"),
}


def could_be_split(heading: str, cells: Sequence[str]) -> bool:
    """Whether these cells may be the start of a column of splits."""
    words = _FLAGS if column_key(heading) in _FLAG_HEADINGS else _CELL_ROLES
    return all(_word(cell) in words for cell in cells)


def _word(cell: Any) -> str:
    """`train` for `Train set` or `train_split`."""
    return re.sub(r"[\s_-]|(set|split|data)$", "", str(cell).strip().lower())


def split_column(
    columns: Mapping[str, Collection[Any]], source: object
) -> tuple[str, np.ndarray] | None:
    """The column that marks examples for training and for another split, and each one's role."""
    found = []
    for name, cells in columns.items():
        words = {cell: _word(cell) for cell in set(cells)}
        role_of = _CELL_ROLES
        if sides := _FLAG_HEADINGS.get(column_key(name)):
            role_of = {word: sides[flag] for word, flag in _FLAGS.items()}
        roles = {role_of.get(word, "") for word in words.values()}
        if "train" not in roles or not roles & {"val", "test"}:
            continue
        if strays := [str(cell) for cell in cells if words[cell] not in role_of]:
            if len(strays) > _STRAY_SHARE * len(cells) and column_key(name) not in _HEADINGS:
                continue
            odd = min(strays).strip().lower()
            raise InputError(
                f"{source}: the column {name!r} gives each example's split, but {odd!r} is none of "
                "train, val and test. Correct those cells."
            )
        found.append((name, np.array([role_of[words[cell]] for cell in cells])))
    if len(found) > 1:
        raise InputError(
            f"{source}: both {found[0][0]!r} and {found[1][0]!r} give each example's split. "
            "Keep one of these columns."
        )
    return found[0] if found else None
