"""Related rows in an estimator: kept together in `fit`, and out of `calibrate` if trained on."""

import dataclasses
import logging
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, find_groups, group_keys
from hierjax.data.holdout.identities import (
    CONTENT,
    NAME,
    contents_of,
    hash_of,
    identities,
    rough_digests,
)
from hierjax.errors import InputError

_log = logging.getLogger("hierjax")


class KnownGroups(NamedTuple):
    """A value of `groups` for a run that has found its groups already, with the user's keys."""

    ids: np.ndarray
    keys: np.ndarray | None


GroupsLike: TypeAlias = "ArrayLike | KnownGroups | None"


def split_of(rows: Rows, ids: np.ndarray, groups: GroupsLike, chosen: np.ndarray) -> Split:
    """The `chosen` rows, which `rows` holds. `ids` and `groups` are those of all rows."""
    keys = None
    if isinstance(groups, KnownGroups):
        keys = groups.keys
    elif groups is not None:
        if (values := np.asarray(groups, object)).shape != (len(ids),):
            raise InputError(f"groups has shape {values.shape}, but there are {len(ids):,} rows.")
        keys = group_keys(values.tolist())
    labels = ids[chosen] if ids.ndim == 1 else map(hash_of, np.sort(ids[chosen], axis=1))
    found = identities(contents_of(rows), rough_digests(rows.numbers), labels)
    return Split(found, rows, None if keys is None else keys[chosen])


def groups_of(split: Split, groups: GroupsLike, chosen: np.ndarray) -> np.ndarray:
    """The group of each of the `chosen` rows, which `split` holds, numbered from 0."""
    if isinstance(groups, KnownGroups):
        return np.unique(groups.ids[chosen], return_inverse=True)[1]
    found = find_groups(split)
    _log.info("%s", found.description)
    return found.ids


@dataclasses.dataclass
class TrainedRows:
    """What an estimator remembers of its training rows.

    Attributes:
      identities: [n, 3] digests of the rows.
      keys: The keys of their groups.
      split: The rows themselves, by which near copies are found. They are never stored.
    """

    identities: np.ndarray
    keys: np.ndarray
    split: Split | None = None

    @classmethod
    def of(cls, split: Split, rows: np.ndarray) -> "TrainedRows":
        kept = Split(split.identities[rows], _inputs(split).take(rows), split.keys[rows])
        return cls(kept.identities, np.unique(kept.keys), kept)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"split": None}

    def __deepcopy__(self, memo: dict[int, object]) -> "TrainedRows":
        return self  # It never changes, and a copy would lose the rows.

    def unrelated(self, new: Split) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of these rows is unrelated to the training rows, and its group."""
        contents, names = (self.identities[:, column] for column in (CONTENT, NAME))
        is_trained = np.isin(new.identities[:, CONTENT], contents)
        if self.split is not None and _inputs(self.split).is_like(_inputs(new)):
            pool, is_old = self.split.joined(new), np.ones(len(self.split), bool)
        else:  # Each row that was trained on represents its training copy.
            rows = np.flatnonzero(is_trained)
            pool = Split(new.identities[rows], _inputs(new).take(rows)).joined(new)
            is_old = np.ones(len(rows), bool)
        found = find_groups(pool)
        is_old = np.append(is_old, np.isin(new.keys, self.keys) & (new.keys != 0))
        is_old[-len(new) :] |= np.isin(new.identities[:, NAME], names[names != 0])
        # Chance may explain each repeat, but not far more than the training rows have themselves.
        by_chance = 1 - np.sum(np.unique(contents, return_counts=True)[1] == 1) / len(contents)
        if special.bdtrc(is_trained.sum() - 1, len(new), min(by_chance + 0.05, 1)) < 1e-4:
            is_old[-len(new) :] |= is_trained
        is_unrelated = ~found.holding(np.flatnonzero(is_old))[-len(new) :]
        if not is_unrelated.any():
            raise InputError(
                "These rows were trained on, or are related to rows that were, so nothing that is "
                "calibrated on them would hold for new ones. Give other rows, or set accuracy= "
                "before fit, which then holds some out."
            )
        if self.keys.any() and new.group_keys is None:
            raise InputError("fit was given groups, so calibrate needs the groups of its rows too.")
        if left_out := np.sum(~is_unrelated):
            _log.info("Left out %d row(s) that are related to training rows.", left_out)
        return is_unrelated, found.ids[-len(new) :]


# An empty array cannot be stored, so this has one row that matches nothing.
NO_ROWS = TrainedRows(np.zeros((1, 3), np.uint64), np.zeros(1, np.uint64))


def _inputs(split: Split) -> Rows:
    assert isinstance(split.inputs, Rows)
    return split.inputs
