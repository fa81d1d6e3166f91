"""The fitted tree: a list of nodes, level by level, with the root first."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Sequence

import chex
import numpy as np
from scipy import optimize, special

from hierjax.errors import InputError
from hierjax.estimators.mlp import Layers

MAX_NODES = 10_000
# Inside the bracket searched below, term i is under (log K)^i / i!, so later ones vanish.
_TERMS = 200


@functools.cache
def weakness_threshold(num_classes: int) -> float:
    """The mean activation alpha(K) above which a classifier of K classes is at least weak.

    With activation alpha on the true class and the rest spread uniformly at random, the true
    class wins with probability 1 / K. With t = alpha / (1 - alpha), that is

        sum_i (-1)^i C(K - 1, i) max(0, 1 - i t)^(K - 2) = 1 / K.

    >>> [round(weakness_threshold(k), 4) for k in (2, 3, 26)]
    [0.5, 0.4, 0.0909]

    Podolak, "HCOC: hierarchical classifier with overlapping class groups", TFML 2015.
    """
    if not isinstance(num_classes, numbers.Integral) or num_classes < 2:
        raise InputError(f"The weakness threshold needs 2 or more classes, not {num_classes!r}.")
    if num_classes == 2:
        return 0.5
    rivals = num_classes - 1
    i = np.arange(min(rivals, _TERMS) + 1)
    log_binomial = -np.log1p(rivals) - special.betaln(rivals - i + 1, i + 1)

    def excess(t: float) -> float:
        live = i * t < 1
        sizes = np.exp(log_binomial[live] + (rivals - 1) * np.log1p(-i[live] * t))
        return math.fsum(sizes * (-1.0) ** i[live]) - 1 / num_classes

    # Below this bound the sum cancels badly, and the root is known not to lie there.
    lowest = 1 - (1 - num_classes ** (-1 / rivals)) ** (1 / (rivals - 1))
    t = optimize.brentq(excess, lowest, 1.0, xtol=1e-15)
    return float(t / (1 + t))


@dataclasses.dataclass(eq=False)
class Node:
    """One classifier of the tree, over K of the classes.

    Attributes:
        name: "root", a path such as "2.1", or the name in the given taxonomy.
        parent: The parent's index in the list of nodes; None at the root.
        depth: 0 at the root.
        classes: [K] indices into the model's `classes_`, ascending.
        priors: [K] weighted shares of the node's training examples.
        own_activations: [K] mean activation of each class on its own training examples.
        rounds: How often the node was trained; above 1 if it was not weak at first.
        clusters: The boolean matrix F [K, L], with L = 0 in a leaf.
        children: Each cluster's node. A cluster of one class needs none, and has None.
        risk_sides: The left and right side of the risk inequality; None in a leaf.
        held_out_risks: With `max_depth="auto"`, the risk alone and with any trial children.
        layers: The network's kernels and biases.
    """

    name: str
    parent: int | None
    depth: int
    classes: np.ndarray
    priors: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    own_activations: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    rounds: int = 0
    clusters: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), bool))
    children: list[int | None] = dataclasses.field(default_factory=list)
    risk_sides: tuple[float, float] | None = None
    held_out_risks: tuple[float, float] | None = None
    layers: Layers = dataclasses.field(default_factory=list, repr=False)

    @property
    def weakness(self) -> float:
        """The lowest mean activation that a class gets on its own examples."""
        return float(self.own_activations.min())

    @property
    def threshold(self) -> float:
        """alpha(K) for this node's number of classes."""
        return weakness_threshold(len(self.classes))

    @property
    def is_weak(self) -> bool:
        """Whether the node is at least weak, which is what HCOC asks of it."""
        return self.weakness > self.threshold


def check_node_count(num_nodes: int) -> None:
    """Refuses too many nodes, as overlap makes a tree grow exponentially."""
    if num_nodes > MAX_NODES:
        raise InputError(f"The tree would have over {MAX_NODES:,} nodes. Lower max_depth.")


def append_node(nodes: list[Node], node: Node) -> int:
    """Adds a node to the tree and returns its index."""
    check_node_count(len(nodes) + 1)
    nodes.append(node)
    return len(nodes) - 1


def inequality_sides(
    node: Node, joint: np.ndarray, own_activations: Sequence[np.ndarray]
) -> tuple[float, float]:
    """sum_ikl p_i F_kl m^l_ii m_ik, and the sum_i p_i (m_ii - sum_k m_ik^2) that it must exceed.

    `joint` is the node's p_i m_ik, and `own_activations` has the m_ii of every node of the tree.
    """
    chex.assert_shape(joint, (len(node.classes), len(node.classes)))
    chex.assert_shape(node.clusters, (len(node.classes), len(node.children)))
    below, priors = node.clusters.astype(float), joint.sum(axis=1)
    for cluster, child in enumerate(node.children):
        if child is not None:
            below[node.clusters[:, cluster], cluster] = np.nan_to_num(own_activations[child])
    left = np.sum(joint @ node.clusters * below)
    squares = np.square(joint).sum(axis=1)[priors > 0] / priors[priors > 0]
    return float(left), float(joint.trace() - squares.sum())


def mean_sides(
    nodes: Sequence[Node], sides: Sequence[tuple[float, float] | None], depth: int
) -> tuple[float | None, float | None]:
    """The sides of the risk inequality for adding `depth`: means over the nodes that it splits."""
    root = nodes[0]
    parents = [(n, x) for n, x in zip(nodes, sides, strict=True) if n.depth == depth - 1 and x]
    if not parents:
        return None, None
    mass = [root.priors[np.isin(root.classes, node.classes)].sum() for node, _ in parents]
    left, right = np.average(np.array([pair for _, pair in parents]), axis=0, weights=mass)
    return float(left), float(right)
