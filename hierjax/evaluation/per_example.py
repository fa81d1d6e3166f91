"""Per-example outcomes of a classifier, from its scores or from its ranked answers."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax import decoding, outcomes
from hierjax.aggregation import node_probabilities
from hierjax.evaluation.guarantee import Steps, holds_label
from hierjax.evaluation.registry import MAX_RANK
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.reductions import look_up

_KS = (1, 5, MAX_RANK)
_CHUNK_VALUES = 1 << 19  # Stays in a CPU's cache: four times as many take twice as long per row.
_MAX_CHUNK_ROWS = 1024
_ACCELERATOR_CHUNKS = 32  # On an accelerator, a call costs more than its rows do.

Outcomes = dict[str, np.ndarray]
_Decoded = dict[str, jax.Array]


class Scored(NamedTuple):
    """The outcomes of scores, with the answers of two rules at every threshold.

    Attributes:
      confident: The most specific node above the threshold.
      climbing: The lowest such ancestor of the best class, as in Goren et al. (2024).
    """

    outcomes: Outcomes
    confident: Steps
    climbing: Steps


class ChunkDecoder:
    """Decodes scores in chunks of one size, so that batches of any size compile only once.

    `scores` is "logits", or "softmax" or "sigmoid" for probabilities.
    """

    def __init__(self, hierarchy: Hierarchy, scores: str) -> None:
        rows = np.clip(_CHUNK_VALUES // hierarchy.num_nodes, 1, _MAX_CHUNK_ROWS)
        rows *= 1 if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNKS
        self._hierarchy, self._scores = hierarchy, scores
        self._values = np.zeros((rows, hierarchy.num_classes), np.float32)
        self._labels, self._filled = np.zeros(rows, np.int32), 0
        self._pending: list[tuple[_Decoded, np.ndarray]] = []
        self._parts: list[Scored] = []

    def add(self, values: np.ndarray, labels: np.ndarray) -> None:
        while len(labels):
            count = min(len(labels), len(self._labels) - self._filled)
            rows = slice(self._filled, self._filled + count)
            self._values[rows], self._labels[rows] = values[:count], labels[:count]
            values, labels, self._filled = values[count:], labels[count:], rows.stop
            if self._filled == len(self._labels):
                self._dispatch()

    def result(self) -> Scored:
        """One row for each example, in the order in which they were added."""
        if self._filled:
            self._dispatch()
        self._collect()
        parts, *steps = zip(*self._parts, strict=True)
        joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        return Scored(joined, *map(Steps.joined, steps))

    def _dispatch(self) -> None:
        """Sends the chunk to the device, and meanwhile collects the previous one."""
        # Copies, since JAX may go on reading these arrays while they are filled again.
        values, labels = self._values.copy(), self._labels.copy()
        decoded = decode(values, labels, self._hierarchy, self._scores)
        self._collect()
        self._pending, self._filled = [(decoded, labels[: self._filled])], 0

    def _collect(self) -> None:
        if self._pending:
            self._parts.append(_of_scores(*self._pending.pop(), self._hierarchy))


@partial(jax.jit, static_argnames="scores")
def decode(values: jax.Array, labels: jax.Array, hierarchy: Hierarchy, scores: str) -> _Decoded:
    """The part of the work on a chunk that runs on the device."""
    probs = jax.nn.softmax(values) if scores == "logits" else values
    aggregation = "sigmoid" if scores == "sigmoid" else "softmax"
    distribution = decoding.as_distribution(probs, aggregation)
    top = min(MAX_RANK, hierarchy.num_classes)
    groups = decoding.level_predictions(probs, hierarchy, scores=aggregation)
    node_probs = node_probabilities(probs, hierarchy, scores=aggregation)
    # Logits are ranked as they are, since their probabilities may all round to 0.
    ranking = decoding.rank_classes(values, hierarchy, top)
    above, _ = look_up(sets.ancestors(hierarchy), probs.argmax(axis=-1))
    confident, confident_probs = outcomes.possible_answers(node_probs, hierarchy)
    return {
        "ranking": ranking,
        "safest": decoding.rank_classes(distribution, hierarchy, top, rank_by="expected_distance"),
        "confidence": probs.max(axis=-1),
        "predicted_group": groups,
        "group_confidence": outcomes.level_confidences(probs, hierarchy, aggregation),
        "correct": outcomes.level_hits(groups, labels, hierarchy)[0],
        "confident": confident,
        "confident_probs": confident_probs,
        "above": above,
        "above_probs": jnp.take_along_axis(node_probs, above, -1) * (above >= 0),
    }


def _of_scores(decoded: _Decoded, labels: np.ndarray, hierarchy: Hierarchy) -> Scored:
    """One row per label, from what `decode` gave. Its further rows are padding."""
    found = {key: rows[: len(labels)] for key, rows in jax.device_get(decoded).items()}
    classes = np.where(labels < hierarchy.num_classes, labels, 0)[:, None]
    for prefix, ranking in [
        ("", found.pop("ranking")),
        ("expected_distance/", found.pop("safest")),
    ]:
        severity = _severity(hierarchy.distance(classes, ranking), ranking[:, 0] != labels, _KS)
        found |= {prefix + key: x for key, x in (severity | {"predicted": ranking[:, 0]}).items()}
    confident = Steps.through(found.pop("confident"), found.pop("confident_probs"), hierarchy.root)
    above, probs = found.pop("above"), found.pop("above_probs")
    order = np.lexsort((-probs, hierarchy.class_counts[above]))
    above, probs = (np.take_along_axis(x, order, 1) for x in (above, probs))
    return Scored(found, confident, Steps.through(above, probs, hierarchy.root))


def of_rankings(ranking: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy) -> Outcomes:
    """One row per example, from nodes [n, k], best first.

    An answer is right at the levels where one group holds both it and the label. So an inner node
    such as "bird" is a mistake below its own level, at the distance of the birds farthest apart.
    """
    length, predicted = min(ranking.shape[1], MAX_RANK), ranking[:, 0]
    correct = np.empty((len(labels), length, len(hierarchy.levels)), bool)
    for column, level in enumerate(hierarchy.levels):
        groups = sets.holders(hierarchy, level)
        true = groups[labels]
        for rank in range(length):
            correct[:, rank, column] = groups[ranking[:, rank]].multiply(true).sum(axis=1) > 0
    meant = _nodes_meant(hierarchy)[predicted]
    holds = holds_label(meant, labels, hierarchy)
    is_exact = holds & correct[:, 0, 0]
    return {
        "predicted": predicted,
        "predicted_group": first_groups(predicted, hierarchy),
        "correct": correct[:, 0],
        "holds_label": holds,
        "information": outcomes.node_information(hierarchy)[np.where(is_exact, predicted, meant)],
        "answers/exact": is_exact,
        "answers/vague": holds & ~is_exact,
        "answers/wrong": ~holds,
        **_severity((~correct).sum(axis=2), ~correct[:, 0, 0], sorted({*_KS, length})),
    }


def _nodes_meant(hierarchy: Hierarchy) -> np.ndarray:
    """Maps each node to itself, but an inner node's only stand-in class to that inner node."""
    meant, stand_ins = np.arange(hierarchy.num_nodes), hierarchy._graph.stand_ins
    owners = hierarchy._topology.first_parent[stand_ins]
    is_alone = np.bincount(owners)[owners] == 1
    meant[stand_ins[is_alone]] = owners[is_alone]
    return meant


def _severity(distances: np.ndarray, is_wrong: np.ndarray, ks: Iterable[int]) -> Outcomes:
    return {
        "top1_error": is_wrong.astype(np.float64),
        "mistake_severity": np.where(is_wrong, distances[:, 0], np.nan),
        **{f"distance@{k}": distances[:, :k].mean(axis=1) for k in ks if k <= distances.shape[1]},
    }


def lca_distances(a: np.ndarray, b: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """log2 of the classes under the lowest common ancestor of nodes [n] (Shi et al., 2024).

    In a DAG that is the common ancestor with the fewest classes.
    """
    ancestors = sets.ancestors(hierarchy)
    common = ancestors[a].multiply(ancestors[b]).tocsr()  # No row is empty: all have the root.
    return np.log2(np.minimum.reduceat(hierarchy.class_counts[common.indices], common.indptr[:-1]))


def first_groups(nodes: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """[n, levels]: the first group that holds all of each node's classes, or -1."""
    groups = np.full((len(nodes), len(hierarchy.levels)), -1, np.int32)
    for column, level in enumerate(hierarchy.levels):
        holders = sets.holders(hierarchy, level)[nodes]
        is_held = sets.sizes(holders) > 0
        groups[is_held, column] = holders.indices[holders.indptr[:-1][is_held]]
    return groups
