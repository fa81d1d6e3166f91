"""Where a node's clusters come from: its confusion, or a taxonomy."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from hierjax.hcoc import clustering
from hierjax.hcoc.clustering import Confusion, NeuralGas
from hierjax.hcoc.tree import Node, append_node, check_node_count
from hierjax.hierarchy import Hierarchy

DEFAULT_DEPTH = 3

Split = tuple[np.ndarray, list[str]]  # F [K, L] and a name for each cluster; L = 0 for a leaf.


@dataclasses.dataclass(frozen=True)
class ConfusionSplitter:
    """Clusters the classes that a node confuses."""

    method: str
    max_clusters: int | None
    overlap: float
    max_depth: int | None  # None leaves it to the held-out risk.

    def root_name(self) -> str:
        return "root"

    def gas(self, node: Node) -> NeuralGas | None:
        """The neural gas to feed while the node trains, if the clustering needs one."""
        if self.method != "gng" or self.is_leaf(node):
            return None
        return NeuralGas(clustering.count_clusters(len(node.classes), self.max_clusters))

    def split(self, node: Node, confusion: Confusion) -> Split:
        if self.is_leaf(node):
            return no_split(node)
        count = clustering.count_clusters(len(node.classes), self.max_clusters)
        clusters = clustering.find_clusters(confusion, count, self.overlap, self.method)
        prefix = f"{node.name}." if node.depth else "cluster "
        return clusters, [f"{prefix}{number + 1}" for number in range(clusters.shape[1])]

    def check_size(self, classes: np.ndarray) -> None:
        """Refuses a tree that would exceed the node limit, before anything is trained.

        It assumes clusters of equal size, and halves the count, as nested ones are dropped.
        """
        size, total, level = len(classes), 1, 1
        for _ in range((self.max_depth or 1) - 1):
            if size < clustering.MIN_CLASSES_TO_SPLIT:
                break
            count = clustering.count_clusters(size, self.max_clusters)
            size = math.floor(min(self.overlap / count, 0.75) * size)
            level *= count if size > 1 else 0
            total += level
        check_node_count(total // 2)

    def is_leaf(self, node: Node) -> bool:
        too_few = len(node.classes) < clustering.MIN_CLASSES_TO_SPLIT
        return too_few or node.depth + 1 == self.max_depth


@dataclasses.dataclass(frozen=True)
class TaxonomySplitter:
    """Follows a hierarchy whose classes are the model's. Nodes that divide nothing are skipped."""

    hierarchy: Hierarchy
    max_depth: int | None

    def root_name(self) -> str:
        return self.hierarchy.names[self.hierarchy.root]

    def gas(self, node: Node) -> None:
        return None

    def check_size(self, classes: np.ndarray) -> None:
        untrained_tree(self.root_name(), classes, self.split)

    def split(self, node: Node, confusion: Confusion | None = None) -> Split:
        if node.depth + 1 == self.max_depth:
            return no_split(node)
        children = np.array([self.hierarchy.index(node.name)])
        while len(children) == 1:
            children = self.hierarchy.children(int(children[0]))
            under = [np.isin(node.classes, self.hierarchy.classes_under(c)) for c in children]
            clusters = np.stack(under, axis=1)
            kept = clustering.outermost(clusters)
            children, clusters = children[kept], clusters[:, kept]
        if clusters.sum(axis=0).max() == 1:
            return no_split(node)
        return clusters, [self.hierarchy.names[child] for child in children]


Splitter = ConfusionSplitter | TaxonomySplitter


def untrained_tree(name: str, classes: np.ndarray, split: Callable[[Node], Split]) -> list[Node]:
    """The nodes, level by level, that `split` makes of a root with this name and these classes."""
    nodes = [Node(name, None, 0, classes)]
    for index, node in enumerate(nodes):  # The list grows as it is read.
        node.clusters, names = split(node)
        for name, members in zip(names, node.clusters.T, strict=True):
            child = Node(name, index, node.depth + 1, node.classes[members])
            node.children.append(append_node(nodes, child) if members.sum() > 1 else None)
    return nodes


def no_split(node: Node) -> Split:
    return np.zeros((len(node.classes), 0), bool), []
