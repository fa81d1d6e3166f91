"""`Hierarchy`: a tree or a DAG over the classes, cut into levels."""

import collections
import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hierjax.errors import InputError, check_choice
from hierjax.hierarchy.cuts import CUTS
from hierjax.hierarchy.label_index import LabelIndex
from hierjax.hierarchy.level import Level, content_digest
from hierjax.hierarchy.nested import read_nested
from hierjax.hierarchy.saved import read_saved, to_document
from hierjax.hierarchy.selection import Classes, Graph, Selection, class_names
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.hierarchy.topology import Topology, frozen, unique_pairs
from hierjax.paths import write_text
from hierjax.sharding import sharded_like

# Stands in for NaN. Unlike -1 it shows in any mean, and unlike the least int32 it does not
# overflow to 0 when it is added to itself.
_NO_DISTANCE = -(10**9)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hierarchy:
    """A tree or a DAG over K classes, cut into levels.

    Make one with `load_hierarchy` or a `from_` method. Nodes 0 to K-1 are the classes, in the
    order of the logits; the root and the other inner nodes follow. A hierarchy is immutable, equal
    by content, and static under `jax.jit`, so it passes as an ordinary argument.

    Where neither the source nor `classes=` fixes the order of the classes, it can be inspected and
    trained with, but the functions of scores refuse it.

    >>> hierarchy = Hierarchy.from_dict({"bird": ["crow", "owl"], "fish": ["cod"]})
    >>> hierarchy.classes
    ('crow', 'owl', 'cod')
    >>> hierarchy.levels[1].names
    ('bird', 'fish')
    >>> hierarchy.distance(0, [0, 1, 2]).tolist()
    [0, 1, 2]
    """

    _graph: Graph
    cut: str

    def __post_init__(self) -> None:
        if not isinstance(self._graph, Graph):
            raise InputError("Make a Hierarchy with load_hierarchy or one of its from_ methods.")
        check_choice(self.cut, CUTS, "cut")

    @classmethod
    def from_edges(
        cls, pairs: Iterable[Sequence[object]], *, classes: Classes = None, cut: str = "depth"
    ) -> "Hierarchy":
        """From (parent, child) pairs. An equal name is one node, and the leaves are the classes.

        `classes` and `cut` are as in `load_hierarchy`.
        """
        return cls(Selection(Taxonomy.from_edges(pairs)).choose(classes), cut)

    @classmethod
    def from_paths(
        cls, lineages: Iterable[Iterable[object]], *, classes: Classes = None, cut: str = "depth"
    ) -> "Hierarchy":
        """From one lineage per class, top first. A node is its whole path, not just its name."""
        return cls(Selection(Taxonomy.from_paths(lineages)).choose(classes), cut)

    @classmethod
    def from_dict(
        cls, nested: object, *, classes: Classes = None, cut: str = "depth"
    ) -> "Hierarchy":
        """From nested mappings and lists, or nested records with `name` and `children`."""
        return cls(Selection(read_nested(nested)[0]).choose(classes), cut)

    @classmethod
    def flat(cls, classes: Iterable[object]) -> "Hierarchy":
        """The hierarchy of one level, in which every mistake costs the same."""
        names = class_names(classes)
        return cls(Selection(Taxonomy(list(dict.fromkeys(names)))).choose(names), "depth")

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, in the order of the logits."""
        return self.names[: self.num_classes]

    @property
    def names(self) -> tuple[str, ...]:
        """Every node's name, classes first. No two are equal."""
        return self._graph.names

    @property
    def display_names(self) -> tuple[str, ...]:
        """Readable names where the source has them beside its ids, else `names`."""
        return self._graph.display_names

    @property
    def num_classes(self) -> int:
        return self._graph.num_classes

    @property
    def num_nodes(self) -> int:
        return len(self.names)

    @property
    def root(self) -> int:
        """The root's node id. It is the first inner node."""
        return self.num_classes

    @property
    def edges(self) -> np.ndarray:
        """The (parent, child) node ids, sorted: [E, 2]."""
        return self._graph.edges

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self.num_nodes, self.edges)

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        """The levels from the classes up. The root is not a level."""
        cut = partial(CUTS[self.cut], self._topology, self._graph.stand_ins)
        topology, is_ordered = self._topology, self._graph.is_ordered
        return tuple(
            Level(self.num_classes, self.names, partial(cut, level), topology, is_ordered)
            for level in range(int(self.depths.max()))
        )

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        """What the source calls each level, such as "family", or "" where it does not say.

        In a ragged tree a level mixes ranks, and is named if over two thirds of its groups agree.
        """
        ranks, names = self._graph.ranks, []
        for level in self.levels if ranks else ():
            counts = collections.Counter(ranks[node] for node in level.nodes.tolist())
            rank, count = counts.most_common(1)[0]
            names.append(rank if 3 * count > 2 * len(level) and rank not in names else "")
        return tuple(names) or ("",) * len(self.levels)

    @property
    def depths(self) -> np.ndarray:
        """The edges on each node's longest path from the root."""
        return self._topology.depths

    @property
    def heights(self) -> np.ndarray:
        """The edges on each node's longest path down to a class."""
        return self._topology.heights

    @cached_property
    def class_counts(self) -> np.ndarray:
        """How many classes lie under each node. A class counts itself."""
        return frozen(self._topology.leaves.sizes)

    @property
    def tree_order(self) -> np.ndarray:
        """The class ids in depth-first order, which puts relatives side by side."""
        return self._topology.spanning_leaves.values

    @property
    def is_tree(self) -> bool:
        """Whether no node has two parents."""
        return self._topology.is_tree

    def require_tree(self, what: str) -> None:
        """Refuses a DAG on behalf of `what`, naming a node with several parents."""
        if not self.is_tree:
            node = int(np.argmax(self._topology.parents.sizes > 1))
            first, second = (self.names[parent] for parent in self.parents(node)[:2])
            raise InputError(
                f"{what} needs a tree, but {self.names[node]!r} lies under both {first!r} and "
                f"{second!r}. Keep one of its parents, or use a method that takes a DAG."
            )

    def index(self, name: str) -> int:
        """The id of the node with this name, display name or path, such as "bird > crow"."""
        return self._labels.node(name)

    @cached_property
    def _labels(self) -> LabelIndex:
        is_class = np.arange(self.num_nodes) < self.num_classes
        stand_ins = self._graph.stand_ins.tolist()
        return LabelIndex(self.names, self.display_names, is_class, self._topology, {}, stand_ins)

    def parents(self, node: int) -> np.ndarray:
        """The ids of a node's parents, ascending."""
        return self._topology.parents.row(self._checked(node))

    def children(self, node: int) -> np.ndarray:
        """The ids of a node's children, ascending."""
        return self._topology.children.row(self._checked(node))

    def ancestors(self, node: int) -> np.ndarray:
        """The ids of the nodes above a node, from the deepest up to the root."""
        return self.lineages([self._checked(node)])[0, 1:]

    def lineages(self, nodes: Sequence[int] | np.ndarray) -> np.ndarray:
        """For nodes [n], rows of each node and then its `ancestors`, padded with the root."""
        return self._topology.lineages(self._node_ids(nodes))

    def classes_under(self, node: int) -> np.ndarray:
        """The ids of the classes at or below a node, ascending."""
        return np.sort(self._topology.leaves.row(self._checked(node)))

    def _checked(self, node: int) -> int:
        if isinstance(node, str) or not 0 <= node < self.num_nodes:
            raise InputError(
                f"Node ids run from 0 to {self.num_nodes - 1}, not {node!r}. index(name) gives one."
            )
        return int(node)

    def distance(self, a: ArrayLike, b: ArrayLike) -> Any:
        """The number of levels at which nodes `a` and `b`, broadcast together, share no group.

        A group must hold all the classes of an inner node, and a node is at 0 from itself. For two
        classes under the depth cut of a tree, this is the number of levels minus the depth of the
        lowest common ancestor. Concrete ids give NumPy's int32, and traced ones JAX's. An id that
        is no node, -1 included, raises if it is concrete and gives -1,000,000,000 if it is traced.
        """
        first, second = self._node_ids(a), self._node_ids(b)
        if isinstance(first, jax.Array) or isinstance(second, jax.Array):
            return self._traced_distance(first, second)
        distance = np.zeros(np.broadcast_shapes(first.shape, second.shape), np.int32)
        for level in self.levels:
            distance += level.separates(first, second)
        return distance[()]

    @jax.jit
    @sharded_like("a", "b", example_axes=0)
    def _traced_distance(self, a: jax.Array, b: jax.Array) -> jax.Array:
        rank = max(a.ndim, b.ndim)
        a, b = (jax.lax.broadcast_to_rank(ids.astype(int), rank) for ids in (a, b))
        distance = sum(level.separates_traced(a, b).astype(jnp.int32) for level in self.levels)
        return jnp.where(self._are_nodes(a, b), distance, _NO_DISTANCE)

    def lowest_common_ancestor(self, a: ArrayLike, b: ArrayLike) -> Any:
        """The deepest node at or above both `a` and `b`, which are broadcast together.

        In a DAG, ties go to the node with the fewest classes, and then to the lowest id. Ids are
        as in `distance`, but a traced one that is no node gives -1.
        """
        first, second = self._node_ids(a), self._node_ids(b)
        if isinstance(first, jax.Array) or isinstance(second, jax.Array):
            return self._traced_common_ancestor(first, second)
        nodes = np.union1d(first, second)
        lineages = self._topology.lineages(nodes)
        above = (lineages[np.searchsorted(nodes, ids)] for ids in (first, second))
        return _first_shared(*above)[()]

    @jax.jit
    @sharded_like("a", "b", example_axes=0)
    def _traced_common_ancestor(self, a: jax.Array, b: jax.Array) -> jax.Array:
        a, b = jnp.broadcast_arrays(a.astype(int), b.astype(int))
        lineages = jnp.asarray(self._topology.lineages(np.arange(self.num_nodes)))
        return jnp.where(self._are_nodes(a, b), _first_shared(lineages[a], lineages[b]), -1)

    def _are_nodes(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return (jnp.minimum(a, b) >= 0) & (jnp.maximum(a, b) < self.num_nodes)

    def _node_ids(self, given: ArrayLike) -> Any:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        ids: Any = jnp.asarray(given) if is_traced else np.asarray(given)
        if ids.size and ids.dtype.kind not in "iu":
            raise InputError(f"Node ids are integers, not {ids.dtype}. index(name) gives one.")
        if is_traced:
            return ids
        if (outside := ids[(ids < 0) | (ids >= self.num_nodes)]).size:
            raise InputError(f"Node ids run from 0 to {self.num_nodes - 1}, not {outside[0]}.")
        return ids.astype(np.intp, copy=False)

    def with_background(self) -> "Hierarchy":
        """Adds a last class that is its own group at every level. Inner ids go up by one."""
        return self._with_background

    @cached_property
    def _with_background(self) -> "Hierarchy":
        return self._with_classes(np.array([self.root]), ["background"], ["background"])

    def with_unknown(self) -> "Hierarchy":
        """Adds a class under each inner node, for whatever belongs there and is no known class.

        The classes keep their ids. The unknown class under the inner node v gets the id v, so the
        root's, "none of these", is class K. Inner ids go up by the number of inner nodes.

        >>> hierarchy = Hierarchy.from_dict({"gull": ["mew", "ivory"], "tern": ["sooty"]})
        >>> hierarchy.with_unknown().classes
        ('mew', 'ivory', 'sooty', 'none of these', 'some other gull', 'some other tern')
        """
        return self._with_unknown

    @cached_property
    def _with_unknown(self) -> "Hierarchy":
        names, display_names = (
            ["none of these", *(f"some other {name}" for name in written[self.root + 1 :])]
            for written in (self.names, self.display_names)
        )
        return self._with_classes(np.arange(self.root, self.num_nodes), names, display_names)

    def _with_classes(
        self, parents: np.ndarray, names: Sequence[str], display_names: Sequence[str]
    ) -> "Hierarchy":
        """With a further class under each of these inner nodes."""
        count, added, taken = self.num_classes, len(parents), set(self.names)
        unique, shown = [], []
        for name, display_name in zip(names, display_names, strict=True):
            while name in taken:
                name, display_name = f"_{name}_", f"_{display_name}_"
            taken.add(name)
            unique.append(name)
            shown.append(display_name)
        new_edges = np.stack([parents + added, count + np.arange(added)], axis=1)
        edges = np.concatenate([self.edges + added * (self.edges >= count), new_edges])
        ranks = self._graph.ranks
        graph = self._graph._replace(
            ranks=ranks and (*ranks[:count], *[""] * added, *ranks[count:]),
            names=(*self.classes, *unique, *self.names[count:]),
            display_names=(*self.display_names[:count], *shown, *self.display_names[count:]),
            num_classes=count + added,
            edges=frozen(np.stack(unique_pairs(*edges.T), axis=1)),
        )
        return Hierarchy(graph, self.cut)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `load_hierarchy` reads back with the same class order and cut."""
        write_text(path, json.dumps(to_document(self._graph, self.cut)) + "\n")

    @cached_property
    def _digest(self) -> bytes:
        text = [self.cut, self.num_classes, self.names, self.display_names]
        return content_digest(text, self.edges, self._graph.stand_ins)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hierarchy) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        kind = "tree" if self.is_tree else "DAG"
        return (
            f"Hierarchy({kind}, {self.num_classes} classes, {len(self.levels)} levels, "
            f"cut={self.cut!r})"
        )


def _first_shared(first: Any, second: Any) -> Any:
    """Along the last axis, the first of `first` that `second` holds too. Both end in the root."""
    where = jnp.where if isinstance(first, jax.Array) else np.where
    found = first[..., -1]
    for slot in reversed(range(first.shape[-1])):
        found = where((first[..., slot, None] == second).any(-1), first[..., slot], found)
    return found


def as_taxonomy(hierarchy: Hierarchy) -> Taxonomy:
    """The hierarchy as a source from which to choose other classes."""
    return read_saved(to_document(hierarchy._graph, hierarchy.cut))


def index_of(hierarchy: Hierarchy) -> LabelIndex:
    """The index from any label to its node in the hierarchy."""
    return hierarchy._labels
