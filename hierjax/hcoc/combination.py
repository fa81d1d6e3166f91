"""Running the tree: which clusters are evaluated, and how their answers are combined."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import chex
import jax
import numpy as np

from hierjax.estimators import mlp
from hierjax.hcoc.tree import Node

Array = TypeVar("Array", np.ndarray, jax.Array)  # JAX's while a tree is exported.
LOG_FLOOR = -80.0  # Keeps a row's total above 0 in float32, even if the clusters disagree.

# Takes nodes and the rows of each. Gives each node's log-activations, log a [rows, K].
LogActivations = Callable[[list[Node], list[np.ndarray]], list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Inference:
    """The choices that can change after training. Nodes below `depth` are not run."""

    rule: str = "all_subtrees"
    competence: str = "sum"
    combination: str = "geometric"
    depth: int | None = None


class Output(NamedTuple):
    probs: np.ndarray  # [rows, classes]
    nodes_run: np.ndarray  # [rows]


def network_activations(features: np.ndarray) -> LogActivations:
    """Runs each node's network on rows of the scaled `features`."""
    return lambda nodes, rows: mlp.outputs([node.layers for node in nodes], features, rows)


def run_tree(
    nodes: Sequence[Node],
    log_activations: LogActivations,
    count: int,
    inference: Inference,
    top: int = 0,
) -> Output:
    """Probabilities [count, K] of the `top` node's classes, and how many nodes ran for each row.

    Rows go down a level at a time, to the nodes that the rule sends them to. Answers come back up.
    """
    nodes_run, geometric = np.zeros(count, int), inference.combination == "geometric"
    level, answers, pending = {top: np.arange(count)}, {}, []
    while level:
        found = log_activations([nodes[index] for index in level], list(level.values()))
        current, level = level, {}
        for (index, rows), log_probs in zip(current.items(), found, strict=True):
            nodes_run[rows] += 1
            node, as_log = nodes[index], geometric and index != top
            if not node.children or node.depth == inference.depth:
                answers[index] = log_probs if as_log else np.exp(log_probs, out=log_probs)
                continue
            activations = np.exp(log_probs, out=log_probs)
            competence = competence_of(node, activations, inference.competence)
            evaluated = evaluated_clusters(node, activations, competence, inference.rule)
            pending.append((index, activations, competence, evaluated))
            for child, selected in zip(node.children, evaluated.T, strict=True):
                if child is not None and selected.any():
                    level[child] = rows[selected]

    while pending:
        index, activations, competence, evaluated = pending.pop()
        node, total = nodes[index], np.zeros_like(activations)
        for cluster in np.flatnonzero(evaluated.any(axis=0)):
            chosen = np.flatnonzero(evaluated[:, cluster])
            # The geometric rule adds up log(w_l y^l), and the sum rule w_l y^l.
            weight = competence[chosen, cluster, None]
            term = np.log(weight) if geometric else weight
            if (child := node.children[cluster]) is not None:
                term = term + answers.pop(child) if geometric else term * answers.pop(child)
            members = np.flatnonzero(node.clusters[:, cluster])
            total.reshape(-1)[chosen[:, None] * total.shape[1] + members] += term
        counts = evaluated.astype(activations.dtype) @ node.clusters.T.astype(activations.dtype)
        probs = _normalise(total, counts, activations, geometric)
        answers[index] = np.log(probs, out=probs) if geometric and index != top else probs
    chex.assert_shape(answers[top], (count, len(nodes[top].classes)))
    return Output(answers[top], nodes_run)


def competence_of(node: Node, activations: Array, measure: str) -> Array:
    """w_l(x) [rows, L], up to a factor per row that `_normalise` removes."""
    if measure == "sum":
        return activations @ node.clusters.astype(activations.dtype)
    peaks = [activations[:, np.flatnonzero(members)].max(axis=1) for members in node.clusters.T]
    return activations.__array_namespace__().stack(peaks, axis=1)


def evaluated_clusters(node: Node, activations: Array, competence: Array, rule: str) -> Array:
    """[rows, L]: the clusters that each row goes on to."""
    xp = activations.__array_namespace__()
    if rule == "all_subtrees":
        return xp.ones(competence.shape, bool)
    best = competence.argmax(axis=1)[:, None] == np.arange(competence.shape[1])[None]
    if rule == "single_path":
        return best
    likely = activations > (node.priors[None] if rule == "restricted" else node.threshold)
    qualified = likely.astype(np.float32) @ node.clusters.astype(np.float32) > 0
    return xp.where(qualified.any(axis=1, keepdims=True), qualified, best)


def _normalise(
    total: np.ndarray, counts: np.ndarray, activations: np.ndarray, geometric: bool
) -> np.ndarray:
    """Classes in no evaluated cluster keep their share of a(x); the others divide the rest.

    Works in place, as these passes over [rows, K] are most of a restricted rule's time.
    """
    covered = counts > 0
    if geometric:
        total /= np.maximum(counts, 1, out=counts)
        np.exp(np.maximum(total, LOG_FLOOR, out=total), out=total)
        total *= covered
    total *= (np.einsum("nk,nk->n", activations, covered) / total.sum(axis=1))[:, None]
    activations *= ~covered
    total += activations
    return np.maximum(total, np.finfo(total.dtype).tiny, out=total)
