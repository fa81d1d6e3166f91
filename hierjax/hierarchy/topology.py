"""Walks over an acyclic graph, a whole layer of nodes at a time."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property

import numpy as np


def frozen(ids: np.ndarray) -> np.ndarray:
    """A read-only int32 copy."""
    ids = np.array(ids, np.int32, order="C")
    ids.flags.writeable = False
    return ids


def unique_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of non-negative ids, sorted."""
    keys = np.sort(first.astype(np.int64) << 32 | second.astype(np.int64))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return keys >> 32, keys & 0xFFFFFFFF


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Rows of different lengths, as slices of one array."""

    starts: np.ndarray
    sizes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, values: np.ndarray, num_rows: int) -> "Ragged":
        sizes = np.bincount(rows, minlength=num_rows)
        return cls(np.cumsum(sizes) - sizes, sizes, frozen(values[np.argsort(rows, kind="stable")]))

    def row(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index] + self.sizes[index]]

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every value of the rows, and the position in `rows` that each came from."""
        sizes = self.sizes[rows]
        positions = np.repeat(np.arange(len(rows)), sizes)
        shifts = self.starts[rows] - (np.cumsum(sizes) - sizes)
        return positions, self.values[shifts[positions] + np.arange(len(positions))]


def layers(forward: Ragged, backward: Ragged) -> Iterator[np.ndarray]:
    """Nodes by their longest path from a source. Those on or behind a cycle never come."""
    waiting = backward.sizes.copy()
    layer = np.flatnonzero(waiting == 0)
    while len(layer):
        yield layer
        reached, counts = np.unique(forward.gather(layer)[1], return_counts=True)
        waiting[reached] -= counts
        layer = reached[waiting[reached] == 0]


class Topology:
    """What follows from the (parent, child) `edges` of a graph, computed on first use."""

    def __init__(self, num_nodes: int, edges: np.ndarray) -> None:
        self.num_nodes = num_nodes
        self.edges = edges
        self.children = Ragged.of(edges[:, 0], edges[:, 1], num_nodes)
        self.parents = Ragged.of(edges[:, 1], edges[:, 0], num_nodes)
        self.is_leaf = self.children.sizes == 0
        self.is_tree = bool(np.all(self.parents.sizes <= 1))

    @cached_property
    def downward(self) -> list[np.ndarray]:
        return list(layers(self.children, self.parents))

    @cached_property
    def upward(self) -> list[np.ndarray]:
        return list(layers(self.parents, self.children))

    @cached_property
    def depths(self) -> np.ndarray:
        return self._layer_numbers(self.downward)

    @cached_property
    def heights(self) -> np.ndarray:
        return self._layer_numbers(self.upward)

    def _layer_numbers(self, ordered: list[np.ndarray]) -> np.ndarray:
        numbers = np.empty(self.num_nodes, np.int32)
        for number, layer in enumerate(ordered):
            numbers[layer] = number
        return frozen(numbers)

    @cached_property
    def first_parent(self) -> np.ndarray:
        """Each node's first parent, or -1."""
        first = np.full(self.num_nodes, -1)
        has_parent = self.parents.sizes > 0
        first[has_parent] = self.parents.values[self.parents.starts[has_parent]]
        return first

    def minimum_below(self, values: np.ndarray) -> np.ndarray:
        """For each node, the least value of itself and its descendants."""
        least = values.copy()
        for layer in reversed(self.downward):
            positions, parents = self.parents.gather(layer)
            np.minimum.at(least, parents, least[layer][positions])
        return least

    def above(self, nodes: np.ndarray) -> np.ndarray:
        """A mask of the nodes that have one of `nodes` strictly below them."""
        unmarked = np.ones(self.num_nodes, np.int32)
        unmarked[self.parents.gather(nodes)[1]] = 0
        return self.minimum_below(unmarked) == 0

    def lineages(self, nodes: np.ndarray) -> np.ndarray:
        """A row for each node with itself and its ancestors, padded with the root.

        The deepest come first, then those with fewer leaves, and then the lower ids.
        """
        steps = [(np.arange(len(nodes)), nodes)]
        while len(steps[-1][0]):
            positions, parents = self.parents.gather(steps[-1][1])
            steps.append(unique_pairs(steps[-1][0][positions], parents))
        rows, above = unique_pairs(*map(np.concatenate, zip(*steps, strict=True)))
        order = np.lexsort((self.leaves.sizes[above], -self.depths[above], rows))
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        table = np.full((len(nodes), columns.max(initial=0) + 1), self.downward[0][0], np.int32)
        table[rows, columns] = above[order]
        return table

    @cached_property
    def spanning_leaves(self) -> Ragged:
        """The leaves under each node by first parents alone, as slices of depth-first order."""
        parent = self.first_parent
        sizes = self.is_leaf.astype(np.int64)
        for layer in self.downward[:0:-1]:
            np.add.at(sizes, parent[layer], sizes[layer])

        first_leaf = self.minimum_below(
            np.where(self.is_leaf, np.arange(self.num_nodes), self.num_nodes)
        )
        order = np.lexsort((first_leaf, parent))
        before = np.cumsum(sizes[order]) - sizes[order]
        eldest = np.searchsorted(parent[order], parent[order])
        starts = np.empty_like(sizes)
        starts[order] = before - before[eldest]
        for layer in self.downward[1:]:
            starts[layer] += starts[parent[layer]]

        leaves = np.flatnonzero(self.is_leaf)
        return Ragged(starts, sizes, frozen(leaves[np.argsort(starts[leaves])]))

    @cached_property
    def leaves(self) -> Ragged:
        """The leaves under each node, each once however many paths lead to it."""
        if self.is_tree:
            return self.spanning_leaves
        starts, sizes = np.zeros((2, self.num_nodes), np.int64)
        values = self.upward[0].astype(np.int32)
        used = len(values)
        starts[values], sizes[values] = np.arange(used), 1
        for layer in self.upward[1:]:
            parents, children = self.children.gather(layer)
            positions, leaves = Ragged(starts, sizes, values).gather(children)
            owners, leaves = unique_pairs(parents[positions], leaves)
            sizes[layer] = np.bincount(owners)
            starts[layer] = used + np.cumsum(sizes[layer]) - sizes[layer]
            if used + len(leaves) > len(values):
                values = np.resize(values, 2 * (used + len(leaves)))
            values[used : used + len(leaves)] = leaves
            used += len(leaves)
        return Ragged(starts, sizes, frozen(values[:used]))

    @cached_property
    def reached(self) -> list[np.ndarray]:
        """For each d, the nodes that some path of exactly d edges reaches from the root."""
        if self.is_tree:
            return self.downward
        frontiers = [self.downward[0]]
        for _ in self.downward[1:]:
            frontiers.append(np.unique(self.children.gather(frontiers[-1])[1]))
        return frontiers
