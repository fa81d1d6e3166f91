"""Several labels per example, where a name stands for a node and all that lies under it.

A class that stands on an inner node has that node's name, so here the two count as one.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from hierjax.hierarchy import Hierarchy, index_of
from hierjax.kernels import sets
from hierjax.kernels.sets import Sets


def meant_nodes(hierarchy: Hierarchy) -> np.ndarray:
    """[nodes]: each node's id, except that a class on an inner node has the id of that node."""
    nodes = np.arange(hierarchy.num_nodes)
    parents, children = hierarchy.edges[
        np.isin(hierarchy.edges[:, 1], hierarchy._graph.stand_ins)
    ].T
    nodes[children] = parents
    return nodes


def named_nodes(hierarchy: Hierarchy) -> tuple[list[str], np.ndarray]:
    """Each node of the taxonomy once, classes first: its name and its id."""
    nodes = meant_nodes(hierarchy)
    firsts = np.sort(np.unique(nodes, return_index=True)[1])
    return [hierarchy.names[node] for node in firsts], nodes[firsts]


def counted_nodes(hierarchy: Hierarchy) -> np.ndarray:
    """The nodes that the loss and the metrics count: each once, and not the root."""
    return np.setdiff1d(meant_nodes(hierarchy), [hierarchy.root])


def node_scores(probs: np.ndarray, hierarchy: Hierarchy, scores: str = "sigmoid") -> np.ndarray:
    """`node_probabilities` on the host, where not even rounding lifts a child above its parent.

    Each node adds up its classes in one order, and a parent only has more terms.
    """
    under = sets.classes_under(hierarchy)
    if scores == "softmax":
        return np.minimum(under @ probs.T, 1).T
    with np.errstate(divide="ignore"):
        return -np.expm1(under @ np.log1p(-np.minimum(probs.T, 1, dtype=np.float64))).T


def has_inner_classes(hierarchy: Hierarchy) -> bool:
    return bool(len(hierarchy._graph.stand_ins))


def given_scores(probs: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """[n, nodes], where a class on an inner node scores that node, as other models have it.

    A node without a score of its own takes the highest below it.
    """
    scores = np.zeros((hierarchy.num_nodes, len(probs)), np.float32)
    given = meant_nodes(hierarchy)[: hierarchy.num_classes]
    scores[given] = scores[: hierarchy.num_classes] = probs.T
    inner = np.setdiff1d(np.arange(hierarchy.root, hierarchy.num_nodes), given)
    for node in inner[np.argsort(-hierarchy.depths[inner])].tolist():
        scores[node] = scores[hierarchy.children(node)].max(0)
    return scores.T


def as_sets(marks: np.ndarray) -> Sets:
    """The columns that are marked in each row."""
    rows, columns = marks.nonzero()
    return sets.from_pairs(rows, columns, marks.shape)


def closed_upward(named: Sets, hierarchy: Hierarchy) -> Sets:
    """[rows, nodes] sets of nodes, with all their ancestors."""
    return sets.support(named @ sets.ancestors(hierarchy))


def most_specific(named: Sets, hierarchy: Hierarchy) -> Sets:
    """[rows, nodes] sets of nodes, without those that another one implies."""
    implied = closed_upward(named, hierarchy) @ sets.children(hierarchy).T
    return sets.support(named > implied)


def answered_nodes(
    node_probs: np.ndarray, hierarchy: Hierarchy, threshold: float
) -> list[list[int]]:
    """For each row of [n, nodes], the most specific nodes above the threshold, likeliest first."""
    is_counted = np.isin(np.arange(hierarchy.num_nodes), counted_nodes(hierarchy))
    passes = (node_probs > threshold) & is_counted
    chosen = most_specific(as_sets(passes), hierarchy)
    rows = zip(np.split(chosen.indices, chosen.indptr[1:-1]), node_probs, strict=False)
    return [row[np.argsort(-probs[row], kind="stable")].tolist() for row, probs in rows]


def label_sets(node_probs: np.ndarray, hierarchy: Hierarchy, threshold: float) -> list[list[str]]:
    """The names of the `answered_nodes`."""
    name_of = name_of_node(hierarchy)
    return [[name_of[n] for n in row] for row in answered_nodes(node_probs, hierarchy, threshold)]


def name_of_node(hierarchy: Hierarchy) -> dict[int, str]:
    """The `named_nodes` by id."""
    names, nodes = named_nodes(hierarchy)
    return dict(zip(nodes.tolist(), names, strict=True))


def node_sets(rows: Sequence[Sequence[int]], hierarchy: Hierarchy) -> Sets:
    """[rows, nodes] from the ids of each row's names."""
    owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    nodes = meant_nodes(hierarchy)[np.fromiter(itertools.chain.from_iterable(rows), int)]
    return sets.support(sets.from_pairs(owners, nodes, (len(rows), hierarchy.num_nodes)))


def true_nodes(rows: Sequence[Sequence[str]], hierarchy: Hierarchy) -> np.ndarray:
    """[rows, nodes]: whether a node is among a row's names, or lies above one."""
    names = sorted({name for row in rows for name in row})
    ids = index_of(hierarchy).nodes(names).tolist()
    id_of = dict(zip(names, ids, strict=True))
    named = node_sets([[id_of[name] for name in row] for row in rows], hierarchy)
    return closed_upward(named, hierarchy).astype(bool).toarray()
