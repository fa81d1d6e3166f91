"""A run's record of its examples, and how the present examples are found in it."""

import dataclasses

import numpy as np

from hierjax.data.holdout.identities import CONTENT, LABEL, NAME

# ONCE_TRAINED examples have since left the data. INHERITED ones trained the run of `init_from`.
TRAINED, HELD_OUT, ONCE_TRAINED, INHERITED = 0, 1, 2, 3
NEW = -1
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass(frozen=True, eq=False)
class SplitRecord:
    """Every example that a run has used, in the order in which it uses them.

    Attributes:
      identities: [n, 3] digests.
      roles: [n] what the run did with each.
      group_keys: [n] digests of the groups that the user gave, with 0 for none.
      is_complete: Whether the trained examples are known. Random inputs have no identity.
    """

    identities: np.ndarray
    roles: np.ndarray
    group_keys: np.ndarray
    is_complete: bool = True

    @classmethod
    def joined(cls, *parts: "SplitRecord") -> "SplitRecord":
        fields = zip(*((x.identities, x.roles, x.group_keys) for x in parts), strict=True)
        identities, roles, group_keys = map(np.concatenate, fields)
        return cls(identities, roles, group_keys, all(part.is_complete for part in parts))

    def take(self, rows: np.ndarray, role: int | None = None) -> "SplitRecord":
        """These entries, under another role if one is given."""
        roles = self.roles[rows] if role is None else np.full_like(self.roles[rows], role)
        return SplitRecord(self.identities[rows], roles, self.group_keys[rows], self.is_complete)

    def holds(self, identities: np.ndarray) -> np.ndarray:
        """Whether each example is here by its content or, as an edited file, by name and label."""
        ours, theirs = (_keys(x[:, [NAME, LABEL]]) for x in (self.identities, identities))
        has_name = np.isin(theirs, ours) & (identities[:, NAME] != 0)
        return has_name | self.holds_content(identities)

    def holds_content(self, identities: np.ndarray) -> np.ndarray:
        # On millions of digests, this is many times faster than `np.isin`.
        ours, theirs = np.sort(self.identities[:, CONTENT]), identities[:, CONTENT]
        return np.searchsorted(ours, theirs, "left") < np.searchsorted(ours, theirs, "right")

    def holds_group(self, group_keys: np.ndarray) -> np.ndarray:
        return np.isin(group_keys, self.group_keys) & (group_keys != 0)


class History:
    """Finds each of the present examples in a run's record.

    Attributes:
      position: Each example's index in the record, or NEW.
      role: Its role there, or NEW.
      was_trained: Whether the run has ever trained on it.
    """

    def __init__(self, pool: np.ndarray, record: SplitRecord) -> None:
        self.pool, self.record = pool, record
        self.position = np.full(len(pool), NEW)
        for columns in ([CONTENT, NAME, LABEL], [CONTENT, NAME], [CONTENT, LABEL], [CONTENT]):
            self._match(columns, self.position == NEW)
        # A file that is like none before, but has a known name, has been edited.
        is_copy = record.holds_content(pool)
        self._match([NAME], (self.position == NEW) & ~is_copy & (pool[:, NAME] != 0))
        self.role = np.append(record.roles, [NEW])[self.position]
        self.was_trained = (self.role != NEW) & (self.role != HELD_OUT)

    def _match(self, columns: list[int], is_unmatched: np.ndarray) -> None:
        """Pairs examples that agree in these columns, one to one and those trained on first."""
        now = np.flatnonzero(is_unmatched)
        is_free = np.ones(len(self.record.roles), bool)
        is_free[self.position[self.position != NEW]] = False
        before = np.flatnonzero(is_free)
        before = before[np.argsort(self.record.roles[before] == HELD_OUT, kind="stable")]
        keys = (
            _numbered(self.pool[now][:, columns]),
            _numbered(self.record.identities[before][:, columns]),
        )
        _, ours, theirs = np.intersect1d(*keys, return_indices=True)
        self.position[now[ours]] = before[theirs]

    def in_order(self, examples: np.ndarray) -> np.ndarray:
        """These examples in the record's order, with new ones last."""
        order = np.where(self.position == NEW, len(self.record.roles), self.position)
        return examples[np.argsort(order[examples], kind="stable")]

    def retired(self, kept: np.ndarray) -> SplitRecord:
        """The examples that were trained on, and are no longer in the training data."""
        is_retired = self.record.roles != HELD_OUT
        known = kept[self.role[kept] != NEW]
        is_same = self.pool[known, CONTENT] == self.record.identities[self.position[known], CONTENT]
        is_retired[self.position[known[is_same]]] = False
        return self.record.take(is_retired, ONCE_TRAINED)

    def changes(self, role: int, chosen: np.ndarray) -> "Changes":
        """How the examples `chosen` differ from those that had this role."""
        known = chosen[self.role[chosen] == role]
        differs = self.pool[known] != self.record.identities[self.position[known]]
        before = int(np.sum(self.record.roles == role))
        return Changes(
            "training" if role == TRAINED else "held-out",
            before,
            gone=before - len(known),
            new=len(chosen) - len(known),
            edited=int(differs[:, CONTENT].sum()),
            relabelled=int(differs[:, LABEL].sum()),
        )


@dataclasses.dataclass(frozen=True)
class Changes:
    """How the examples of one side differ from the `before` that the run had."""

    side: str = ""
    before: int = 0
    gone: int = 0
    new: int = 0
    edited: int = 0
    relabelled: int = 0

    @property
    def in_words(self) -> list[str]:
        counts = {"gone": self.gone, "new": self.new, "edited": self.edited}
        return [
            f"{count:,} {self.side} example{' is' if count == 1 else 's are'} {what}"
            for what, count in (counts | {"labelled differently": self.relabelled}).items()
            if count
        ]

    @property
    def is_repair(self) -> bool:
        """Whether a few examples were removed, as unreadable files are, and nothing else."""
        is_few = self.gone <= max(2, self.before // 100)
        return is_few and not (self.new or self.edited or self.relabelled)


def _keys(rows: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        keys = keys * _MIX + column
    return keys


def _numbered(rows: np.ndarray) -> np.ndarray:
    """One key per row, which tells the first, second and later copies of a row apart."""
    keys = _keys(rows)
    order = np.argsort(keys, kind="stable")
    copies = np.empty(len(rows), np.uint64)
    copies[order] = np.arange(len(rows)) - np.searchsorted(keys[order], keys[order])
    return keys * _MIX + copies
