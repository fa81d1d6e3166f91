"""From clusters to a `Hierarchy`, and clustering any model's predictions without training."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hierjax.errors import InputError
from hierjax.estimators import mlp
from hierjax.estimators.row_weights import checked_weights
from hierjax.hcoc.clustering import Confusion, check_class_count
from hierjax.hcoc.splitting import DEFAULT_DEPTH, ConfusionSplitter, Split, no_split, untrained_tree
from hierjax.hcoc.tree import Node
from hierjax.hierarchy import Hierarchy
from hierjax.settings.estimators import HCOCParameters
from hierjax.settings.schema import Rules, check_arguments, check_value

_BLOCK_ROWS = 4096
_GAS_ROWS = 4096


def discover_hierarchy(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    classes: Iterable[object] | None = None,
    clustering: str = "sahn",
    max_clusters: int | None = None,
    overlap: float = 2.0,
    max_depth: int | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: int = 0,
) -> Hierarchy:
    """Groups the classes that a trained model confuses, as `HCOCClassifier` would.

    Below the root, the model's probabilities, restricted to a cluster, stand in for the cluster's
    classifier. Predictions on held-out examples show the confusion best.

    >>> probs = [[.6, .4, 0, 0], [.4, .6, 0, 0], [0, 0, .7, .3], [0, 0, .3, .7]]
    >>> found = discover_hierarchy(probs, [0, 1, 2, 3], classes=list("abcd"), overlap=1.0)
    >>> found.distance(0, [0, 1, 2, 3]).tolist()
    [0, 1, 2, 2]

    Args:
      probs: [n, K] probabilities.
      labels: [n] true column numbers. Rows labelled -1 are left out.
      classes: The K columns' names; "0", "1", ... by default.
      clustering: "sahn", "bayesian" or "gng".
      max_clusters: The most clusters into which a group is split.
      overlap: The mean number of clusters per class at each split. 1 gives a tree.
      max_depth: The most levels, that of the classes included; 3 by default.
      sample_weight: [n] weights of the examples.
      random_state: Seeds the order in which the neural gas sees the examples.
    """
    check_arguments(
        HCOCParameters, clustering=clustering, max_clusters=max_clusters, overlap=overlap
    )
    check_value("max_depth", max_depth, int | None, Rules(minimum=1))
    probs, labels = _checked_predictions(probs, labels)
    names = Hierarchy.flat(range(probs.shape[1]) if classes is None else classes).classes
    if len(names) != probs.shape[1]:
        raise InputError(f"There are {len(names)} classes for {probs.shape[1]} columns of probs.")
    weights = checked_weights(sample_weight, len(labels)) * (labels >= 0)
    mass = np.bincount(labels.clip(0), weights, len(names))
    if not mass.all():
        raise InputError(
            f"The class {names[mass.argmin()]!r} has no example, so its confusion is unknown. "
            "Add examples, or drop its column."
        )

    splitter = ConfusionSplitter(clustering, max_clusters, overlap, max_depth or DEFAULT_DEPTH)
    splitter.check_size(np.arange(len(names)))
    rng = np.random.default_rng(random_state)

    def split(node: Node) -> Split:
        if splitter.is_leaf(node):
            return no_split(node)
        return splitter.split(node, _confusion(node, splitter, probs, labels, weights, rng))

    return as_hierarchy(untrained_tree(splitter.root_name(), np.arange(len(names)), split), names)


def as_hierarchy(nodes: Sequence[Node], classes: Sequence[str]) -> Hierarchy:
    """The tree's clusters as inner nodes. Equal clusters at one depth become one."""
    taken = set(classes)
    first_names: dict[tuple[int, bytes], str] = {}

    def name_of(node: Node) -> str:
        name = node.name
        while name in taken:
            name = f"_{name}"
        return first_names.setdefault((node.depth, node.classes.tobytes()), name)

    edges = []
    for node in nodes:
        children = [nodes[child] for child in node.children if child is not None]
        # The root also takes the classes that had no weight, and so are in no node.
        direct = set(node.classes.tolist() if node.depth else range(len(classes)))
        direct.difference_update(*(child.classes.tolist() for child in children))
        below = [*map(name_of, children), *(classes[member] for member in sorted(direct))]
        edges += [(name_of(node), name) for name in below]
    return Hierarchy.from_edges(dict.fromkeys(edges), classes=classes)


def _checked_predictions(probs: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Another model's probabilities [n, K] and the true column numbers [n]."""
    probs, labels = np.asarray(probs), np.asarray(labels)
    if probs.ndim != 2 or probs.shape[1] < 2 or labels.shape != probs.shape[:1] or not len(probs):
        raise InputError(
            f"probs must be [n, K] and labels [n], with K >= 2, not {probs.shape} and "
            f"{labels.shape}."
        )
    check_class_count(probs.shape[1])
    if not 0 <= probs.min() <= probs.max() <= 1.001:
        raise InputError("probs must lie between 0 and 1. For logits, take the softmax first.")
    if labels.dtype.kind not in "iu" or not -1 <= labels.min() <= labels.max() < probs.shape[1]:
        raise InputError(f"labels must be column numbers of probs, 0 to {probs.shape[1] - 1}.")
    return probs, labels.astype(np.intp)


def _confusion(
    node: Node,
    splitter: ConfusionSplitter,
    probs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> Confusion:
    rows = np.flatnonzero(np.isin(labels, node.classes))
    total = weights[rows].sum()

    def restricted(some: np.ndarray) -> np.ndarray:
        part = np.maximum(probs[some][:, node.classes], 1e-30, dtype=np.float32)
        return part / part.sum(axis=1, keepdims=True)

    gas = splitter.gas(node)
    if gas:
        gas.feed(restricted(rng.choice(rows, _GAS_ROWS, p=weights[rows] / total)))
    confusion = Confusion(len(node.classes), gas)
    for block in mlp.blocks(rows, _BLOCK_ROWS):
        node_labels = np.searchsorted(node.classes, labels[block])
        confusion.add(restricted(block), node_labels, weights[block] / total)
    return confusion
