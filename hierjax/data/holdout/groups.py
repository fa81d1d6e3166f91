"""Joins related examples: those that the user groups, and those that are the same or nearly so."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierjax.data.cache import cached
from hierjax.data.holdout import pictures
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.identities import CONTENT, LABEL, hash_of
from hierjax.data.holdout.pictures import Pictures
from hierjax.errors import InputError, listing
from hierjax.hierarchy.matching import whole
from hierjax.io.data_tables.column_kinds import as_cells
from hierjax.io.tabular.cells import column_key


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """What it takes to tell the examples of one split apart, and to see which are related.

    Attributes:
      identities: [n, 3] digests.
      inputs: How to compare their inputs, if that can be done.
      group_keys: [n] digests of the groups that the user gave, with 0 for none.
      classes: [n] indices into a list of classes, with -1 for no label, if each has one label.
      kinds: [n] what examples must share to count as nearly identical. By default, the label.
      is_deterministic: Whether each input is the same whenever it is read. Otherwise its identity
        is only its position.
    """

    identities: np.ndarray
    inputs: Pictures | Rows | None = None
    group_keys: np.ndarray | None = None
    classes: np.ndarray | None = None
    kinds: np.ndarray | None = None
    is_deterministic: bool = True

    def __len__(self) -> int:
        return len(self.identities)

    @property
    def keys(self) -> np.ndarray:
        return np.zeros(len(self), np.uint64) if self.group_keys is None else self.group_keys

    @property
    def labels(self) -> np.ndarray:
        return self.identities[:, LABEL] if self.kinds is None else self.kinds

    def joined(self, other: "Split") -> "Split":
        """The examples of this split, and then those of the other."""
        inputs: Pictures | Rows | None = None
        if isinstance(self.inputs, Rows) and isinstance(other.inputs, Rows):
            inputs = self.inputs.joined(other.inputs)
        if isinstance(self.inputs, Pictures) and isinstance(other.inputs, Pictures):
            inputs = self.inputs.joined(other.inputs)
        return Split(
            np.concatenate([self.identities, other.identities]),
            inputs,
            np.concatenate([self.keys, other.keys]),
            kinds=np.concatenate([self.labels, other.labels]),
        )


class Groups(NamedTuple):
    """For each example, its group, and whether its content is one that repeats by chance.

    Groups are numbered from 0, in the order of their first examples.
    """

    ids: np.ndarray
    by_chance: np.ndarray

    @property
    def description(self) -> str:
        count, joined = self.ids.max() + 1, np.sum(np.bincount(self.ids)[self.ids] > 1)
        found = f"{len(self.ids):,} examples form {count:,} group{'' if count == 1 else 's'}"
        if not joined:
            return f"{found}: no two are related."
        return f"{found}: {joined:,} are related to another. No group is split."

    def holding(self, examples: np.ndarray) -> np.ndarray:
        """Whether each example is in a group with one of these."""
        return np.isin(self.ids, self.ids[examples])


def find_groups(split: Split) -> Groups:
    """The connected groups. They do not depend on the order of the examples."""
    count, inputs, contents = len(split), split.inputs, split.identities[:, CONTENT]
    order = np.lexsort((split.labels, contents))
    _, firsts, copies = np.unique(contents[order], return_index=True, return_counts=True)
    distinct = order[firsts]
    of_content = np.searchsorted(contents[distinct], contents)
    by_chance, pairs = np.zeros(count, bool), [np.zeros((0, 2), int)]
    if inputs is not None:
        by_chance = (inputs.repeat_by_chance(distinct, copies) & (copies > 1))[of_content]
        pairs.append(_near_pairs(inputs, distinct, contents, split.labels[distinct]))
    pairs.append(np.stack([np.arange(count), distinct[of_content]], axis=1)[~by_chance])
    _, leaders, of_key = np.unique(split.keys, return_index=True, return_inverse=True)
    pairs.append(np.stack([np.arange(count), leaders[of_key]], axis=1)[split.keys != 0])
    ends = np.concatenate(pairs).T.astype(np.int32)
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return Groups(sparse.csgraph.connected_components(graph, directed=False)[1], by_chance)


def _near_pairs(
    inputs: Pictures | Rows, distinct: np.ndarray, contents: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Pairs of near duplicates. Those of pictures are cached, as finding them decodes each file."""
    if isinstance(inputs, Rows):
        return inputs.near_pairs(distinct, labels)

    def find() -> dict[str, np.ndarray]:
        pairs = inputs.near_pairs(distinct, labels)
        return {"pairs": np.searchsorted(contents[distinct], contents[pairs])}

    key = hash_of(str(pictures.VERSION), contents[distinct], labels, inputs.context)
    return distinct[cached("groups", f"{key:016x}", find)["pairs"]]


def group_keys(values: Iterable[object]) -> np.ndarray:
    """A digest of each example's group, whatever its letter case. An empty one is 0."""
    cells = [whole(cell).casefold() for cell in as_cells(values)]
    digests = {cell: hash_of(cell) if cell else 0 for cell in set(cells)}
    return np.array([digests[cell] for cell in cells], np.uint64)


def configured_groups(
    group: str, columns: Mapping[str, Sequence[object]], paths: Sequence[str]
) -> np.ndarray | None:
    """The keys that `config.data.group` gives: by a column, or by a regular expression on paths."""
    if not group:
        return group_keys(columns["groups"]) if "groups" in columns else None
    named = [name for name in columns if name == group]
    if named := named or [name for name in columns if column_key(name) == column_key(group)]:
        return group_keys(columns[named[0]])
    has = f" The data have the columns {listing([*map(repr, columns)])}." if columns else ""
    problem = f"config.data.group is {group!r}, which names no column, and"
    if not paths:
        raise InputError(f"{problem} these examples have no paths to match it against.{has}")
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise InputError(f"{problem} is no regular expression: {error}.{has}") from None
    matches = []
    for path in paths:
        if not (match := pattern.search(path)):
            raise InputError(
                f"{problem} as a regular expression it does not match {path!r}. It must match "
                f"every path, with the part that names the group in brackets.{has}"
            )
        matches.append("/".join(match.groups("")) if pattern.groups else match[0])
    return group_keys(matches)
