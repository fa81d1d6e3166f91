"""A level: a list of groups of classes."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.cuts import Memberships
from hierjax.hierarchy.names import GROUP_SUFFIX
from hierjax.hierarchy.topology import Ragged, Topology, frozen, unique_pairs


def content_digest(text: object, *arrays: np.ndarray) -> bytes:
    """A hash of the content, so that `jit` compares a hierarchy in constant time."""
    digest = hashlib.sha256(json.dumps([text, [array.shape for array in arrays]]).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Level:
    """The groups of classes at one level of a hierarchy, from `Hierarchy.levels`.

    Groups are numbered by their first class. In a tree they partition the classes, and in a DAG
    they may overlap. A level is immutable, equal by content, and static under `jax.jit`.
    """

    num_classes: int
    _node_names: tuple[str, ...]
    # Called on first use: a deep hierarchy has many levels, and most users need a few.
    _memberships: Callable[[], Memberships]
    _topology: Topology
    _is_ordered: bool = True

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nodes, classes = unique_pairs(*self._memberships())
        is_first = np.diff(nodes, prepend=-1) != 0
        order = np.argsort(classes[is_first], kind="stable")
        groups, classes = unique_pairs(np.argsort(order)[np.cumsum(is_first) - 1], classes)
        return frozen(nodes[is_first][order]), frozen(groups), frozen(classes)

    @property
    def nodes(self) -> np.ndarray:
        """The node id of each group."""
        return self._arrays[0]

    @property
    def group_ids(self) -> np.ndarray:
        """The group of each (group, class) membership, sorted by group and then by class."""
        return self._arrays[1]

    @property
    def class_ids(self) -> np.ndarray:
        """The class of each membership, beside `group_ids`."""
        return self._arrays[2]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each group's name. The node `person (group)` is `person` where that is unambiguous."""
        names = [self._node_names[node] for node in self.nodes.tolist()]
        free = set(self._node_names[: self.num_classes]).difference(names)
        short = (name.removesuffix(GROUP_SUFFIX) for name in names)
        return tuple(new if new in free else old for old, new in zip(names, short, strict=True))

    @property
    def is_partition(self) -> bool:
        """Whether every class lies in exactly one group."""
        return len(self.class_ids) == self.num_classes

    @cached_property
    def group_of(self) -> np.ndarray:
        """The group of each class. Only a partition has one."""
        if not self.is_partition:
            shared = self._node_names[np.bincount(self.class_ids).argmax()]
            raise InputError(f"The groups of this level overlap: {shared!r} lies in several.")
        groups = np.empty(self.num_classes, np.int32)
        groups[self.class_ids] = self.group_ids
        return frozen(groups)

    def members(self, group: int) -> np.ndarray:
        """The classes of a group, in ascending order."""
        if not 0 <= group < len(self):
            raise InputError(f"This level has groups 0 to {len(self) - 1}, not {group}.")
        start, stop = np.searchsorted(self.group_ids, np.array([group, group + 1], np.int32))
        return self.class_ids[start:stop]

    def separates(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether two different nodes, broadcast together, lie whole in no one group."""
        if self.is_partition and max(a.max(initial=0), b.max(initial=0)) < self.num_classes:
            return self.group_of[a] != self.group_of[b]
        groups, keys = self._groups_of_nodes
        shared = np.zeros(np.broadcast_shapes(a.shape, b.shape), bool)
        for slot in range(groups.sizes[a].max(initial=0)):
            group = groups.values[groups.starts[a] + np.minimum(slot, groups.sizes[a] - 1)]
            wanted = group.astype(np.int64) * len(groups.sizes) + b
            shared |= keys[np.searchsorted(keys, wanted) % len(keys)] == wanted
        return ~shared

    def separates_traced(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """`separates` in JAX, for ids of equal rank."""
        groups, _ = self._groups_of_nodes
        if self.is_partition:
            return jnp.asarray(groups.values)[a] != jnp.asarray(groups.values)[b]

        def groups_of(nodes: jax.Array) -> jax.Array:
            # A node in fewer groups than the most repeats its last one.
            slots = np.arange(groups.sizes.max()).reshape(*[1] * nodes.ndim, -1)
            starts, sizes = jnp.asarray([groups.starts, groups.sizes])[:, nodes, None]
            return jnp.asarray(groups.values)[starts + jnp.minimum(slots, sizes - 1)]

        return (groups_of(a)[..., :, None] != groups_of(b)[..., None, :]).all((-2, -1))

    @cached_property
    def _holders(self) -> tuple[np.ndarray, np.ndarray]:
        """The (node, group) pairs in which the group holds all the classes of the node."""
        from scipy.sparse import csr_array  # Slower to import than the rest of `hierjax`.

        leaves = self._topology.leaves
        nodes, classes = leaves.gather(np.arange(self._topology.num_nodes))
        under = csr_array((np.ones(len(nodes)), (nodes, classes)))
        members = csr_array((np.ones(len(self.class_ids)), (self.class_ids, self.group_ids)))
        shared = (under @ members).tocoo()
        is_whole = shared.data == leaves.sizes[shared.row]
        return shared.row[is_whole], shared.col[is_whole]

    @cached_property
    def _groups_of_nodes(self) -> tuple[Ragged, np.ndarray]:
        """`_holders` by node, and as sorted keys. A node that no group holds gets its own."""
        count, (nodes, groups) = self._topology.num_nodes, self._holders
        alone = np.flatnonzero(np.bincount(nodes, minlength=count) == 0)
        groups, nodes = unique_pairs(np.append(groups, len(self) + alone), np.append(nodes, alone))
        return Ragged.of(nodes, groups, count), groups * count + nodes

    @cached_property
    def _digest(self) -> bytes:
        return content_digest(self.names, *self._arrays)

    def __len__(self) -> int:
        return len(self.nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Level) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        overlap = "" if self.is_partition else "overlapping "
        return f"Level({len(self)} {overlap}groups of {self.num_classes} classes)"
