"""How a model does at each node of its hierarchy, and which branches stand out."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets


class NodeMetrics(NamedTuple):
    """One value per node, or NaN where there is none.

    Attributes:
      examples: The examples, objects or pixels whose label is the node or lies below it.
      precision: Of the answers there, the share whose label is there too.
      recall: Of its examples, the share whose answer is there too.
      error: The share of its examples that get a wrong class, or none.
      cost: Those mistakes added up, each by its distance if it has one.
      average_precision: For the kinds of result that have it.
    """

    examples: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    error: np.ndarray
    cost: np.ndarray
    average_precision: np.ndarray | None = None


def node_metrics(results: Results) -> NodeMetrics | None:
    """The metrics of every node, or None if the results lack the outcomes that they need."""
    arrays, hierarchy = results.arrays, results.hierarchy
    if results.kind == "multilabel":
        examples, error = np.nan_to_num(arrays["node/positives"]), 1 - arrays["node/recall"]
        shares = (arrays["node/precision"], arrays["node/recall"], error)
        cost = np.nan_to_num(examples * error)
        return NodeMetrics(examples, *shares, cost, arrays["node/average_precision"])
    if (pairs := _pairs_of(results)) is None:
        return None
    labels, answers, costs, counts = pairs
    ancestors, is_pair = sets.ancestors(hierarchy), (labels >= 0) & (answers >= 0)
    both = ancestors[labels[is_pair]].multiply(ancestors[answers[is_pair]]).T @ counts[is_pair]
    examples, answered = (sum_below(nodes, counts, hierarchy) for nodes in (labels, answers))
    wrong, cost = (sum_below(labels, counts * values, hierarchy) for values in (costs > 0, costs))
    node_ap = _average_precision(results) if results.kind == "detection" else None
    with np.errstate(invalid="ignore"):
        shares = both / answered, both / examples, wrong / examples
    return NodeMetrics(examples, *shares, cost, node_ap)


def usual_mistakes(results: Results) -> tuple[np.ndarray, np.ndarray] | None:
    """For each class, the node that it is most often wrongly taken for or -1, and how often."""
    if (pairs := _pairs_of(results)) is None:
        return None
    labels, answers, costs, counts = pairs
    rows, hierarchy = (labels >= 0) & (answers >= 0) & (costs > 0), results.hierarchy
    shape = hierarchy.num_classes, hierarchy.num_nodes
    table = sparse.csr_array((counts[rows], (labels[rows], answers[rows])), shape)
    times = table.max(axis=1).toarray().ravel().astype(int)
    return np.where(times > 0, np.ravel(table.argmax(axis=1)), -1), times


def _pairs_of(results: Results) -> tuple[np.ndarray, ...] | None:
    """Labels and answers, or -1 for none; what each pair costs; and how often it occurs."""
    arrays = results.arrays
    for kind in ("boxes", "pairs"):
        if f"{kind}/labels" in arrays:
            labels, answers = arrays[f"{kind}/labels"], arrays[f"{kind}/predicted"]
            counts = arrays.get(f"{kind}/counts", np.ones(len(labels)))
            return labels, answers, labels != answers, counts
    if "predicted" not in arrays:
        return None
    rows = arrays["labels"] < results.hierarchy.num_classes
    costs = wrong_answers(results) * arrays["distance@1"]
    return arrays["labels"][rows], arrays["predicted"][rows], costs[rows], np.ones(rows.sum())


def sum_below(nodes: np.ndarray, values: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """For each node, the sum of the values whose node is it or lies below it. -1 is none."""
    at_node = np.bincount(nodes + 1, values, hierarchy.num_nodes + 1)[1:]
    return sets.ancestors(hierarchy).T @ at_node


def _average_precision(results: Results) -> np.ndarray:
    """Each node's AP at the lowest level that has it as a group."""
    values = np.full(results.hierarchy.num_nodes, np.nan)
    scored = zip(results.hierarchy.levels, results.details["levels"], strict=False)
    for level, scores in reversed(list(scored)):
        values[level.nodes] = [scores["AP_per_group"].get(name, np.nan) for name in level.names]
    return values


def branches(examples: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """The branches that a summary may name. If there is none, the classes.

    A branch is a group with at most a quarter of the examples, or half if it has no subgroups.
    """
    parents, children = hierarchy.edges.T
    is_group, limit = hierarchy.class_counts > 1, np.full(len(examples), examples.max() / 2)
    limit[parents[is_group[children]]] = examples.max() / 4
    is_branch = is_group & (examples > 0) & (examples <= limit)
    return np.flatnonzero(is_branch if is_branch.any() else examples[: hierarchy.num_classes] > 0)


def costliest_branch(metrics: NodeMetrics, hierarchy: Hierarchy) -> int | None:
    """The branch whose mistakes cost most beyond what as many average examples would cost.

    If none is worse than the average, it is a class.
    """
    candidates, classes = branches(metrics.examples, hierarchy), slice(hierarchy.num_classes)
    if not metrics.cost[classes].any():
        return None
    average = metrics.cost[classes].sum() / metrics.examples[classes].sum()
    excess = metrics.cost - average * metrics.examples
    if excess[candidates].max() <= 0:
        candidates = np.flatnonzero(metrics.cost[classes])
    return int(candidates[excess[candidates].argmax()])
