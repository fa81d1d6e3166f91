"""Related rows in an estimator: kept together in `fit`, and out of `calibrate` if trained on."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np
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


def split_of(rows: Rows, ids: np.ndarray, groups: Any, chosen: np.ndarray, count: int) -> Split:
    """The `chosen` ones of `count` rows. `rows` holds only those, and `ids` all rows' labels."""
    keys = None
    if isinstance(groups, KnownGroups):
        keys = groups.keys
    elif groups is not None:
        if (values := np.asarray(groups, object)).shape != (count,):
            raise InputError(f"groups has shape {values.shape}, but there are {count:,} rows.")
        keys = group_keys(values.tolist())
    labels = ids[chosen] if ids.ndim == 1 else map(hash_of, np.sort(ids[chosen], axis=1))
    found = identities(contents_of(rows), rough_digests(rows.numbers), labels)
    return Split(found, rows, None if keys is None else keys[chosen])


def groups_of(split: Split, groups: Any, chosen: np.ndarray) -> np.ndarray:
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
        inputs: Any = split.inputs
        kept = Split(split.identities[rows], inputs.take(rows), split.keys[rows])
        return cls(kept.identities, np.unique(kept.keys), kept)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"split": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> "TrainedRows":
        return self  # It never changes, and a copy would lose the rows.

    def unrelated(self, new: Split) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of these rows is unrelated to the training rows, and its group."""
        ours: Any = self.split and self.split.inputs
        contents, names = (self.identities[:, column] for column in (CONTENT, NAME))
        is_trained = np.isin(new.identities[:, CONTENT], contents)
        if self.split is not None and ours.is_like(new.inputs):
            pool, is_old = self.split.joined(new), np.ones(len(self.split), bool)
        else:  # Each row that was trained on represents its training copy.
            inputs: Any = new.inputs
            rows = np.flatnonzero(is_trained)
            pool = Split(new.identities[rows], inputs.take(rows)).joined(new)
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
