"""Per-example outcomes of a classifier, from its scores or from its ranked answers."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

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

KS = (1, 5, MAX_RANK)

Outcomes = dict[str, np.ndarray]


class Scored(NamedTuple):
    """Outcomes, and the steps of two ways to grow vaguer as the threshold rises.

    Attributes:
      confident: Through the confident nodes.
      climbing: Through the ancestors of the best class, as in Goren et al. (2024).
    """

    outcomes: Outcomes
    confident: Steps
    climbing: Steps


@partial(jax.jit, static_argnames="scores")
def decode(
    values: jax.Array, labels: jax.Array, hierarchy: Hierarchy, scores: str
) -> dict[str, Any]:
    """The device's part, from "logits" or from "softmax" or "sigmoid" probabilities."""
    probs = jax.nn.softmax(values) if scores == "logits" else values
    aggregation = "sigmoid" if scores == "sigmoid" else "softmax"
    distribution = decoding.as_distribution(probs, aggregation)
    top = min(MAX_RANK, hierarchy.num_classes)
    groups = decoding.level_predictions(probs, hierarchy, scores=aggregation)
    node_probs = node_probabilities(probs, hierarchy, scores=aggregation)
    # Logits are ranked as they are, since their probabilities may all round to 0.
    ranking = decoding.rank_classes(values, hierarchy, top)
    above, _ = look_up(sets.ancestors(hierarchy), probs.argmax(axis=-1))
    return {
        "ranking": ranking,
        "safest": decoding.rank_classes(distribution, hierarchy, top, rank_by="expected_distance"),
        "confidence": probs.max(axis=-1),
        "groups": groups,
        "group_confidence": outcomes.level_confidences(probs, hierarchy, aggregation),
        "correct": outcomes.level_hits(groups, labels, hierarchy)[0],
        "confident": outcomes.possible_answers(node_probs, hierarchy),
        "above": (above, jnp.take_along_axis(node_probs, above, -1) * (above >= 0)),
    }


def of_scores(decoded: dict[str, Any], labels: np.ndarray, hierarchy: Hierarchy) -> Scored:
    """One row per label, from what `decode` gave. Its further rows are padding."""
    decoded = jax.tree.map(lambda rows: rows[: len(labels)], jax.device_get(decoded))
    found = {
        "predicted": decoded["ranking"][:, 0],
        "expected_distance/predicted": decoded["safest"][:, 0],
        "predicted_group": decoded["groups"],
        **{key: decoded[key] for key in ("confidence", "group_confidence", "correct")},
    }
    classes = np.where(labels < hierarchy.num_classes, labels, 0)[:, None]
    for prefix, ranking in [("", "ranking"), ("expected_distance/", "safest")]:
        distances = hierarchy.distance(classes, decoded[ranking])
        is_wrong = decoded[ranking][:, 0] != labels
        found |= {prefix + key: value for key, value in _severity(distances, is_wrong, KS).items()}
    above, probs = decoded["above"]
    order = np.lexsort((-probs, hierarchy.class_counts[above]))
    upward = [np.take_along_axis(column, order, 1) for column in (above, probs)]
    return Scored(
        found, *(Steps.through(a, b, hierarchy.root) for a, b in (decoded["confident"], upward))
    )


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
        **_severity((~correct).sum(axis=2), ~correct[:, 0, 0], sorted({*KS, length})),
    }


def _nodes_meant(hierarchy: Hierarchy) -> np.ndarray:
    """Each node itself, but a class that alone stands for an inner node ("bird") means that."""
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
