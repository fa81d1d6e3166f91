"""Accuracy at every level, and the severity of mistakes.

Every example counts once and label -1 not at all. A metric is NaN if no example counts towards it,
or if a counted example has a NaN score or, under `jit`, a label out of range.
"""

import functools
import numbers
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import node_probabilities
from hierjax.decoding import confident_nodes, level_predictions, rank_classes
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.outcomes import ancestor_overlap, level_hits, node_holds, node_information
from hierjax.sharding import sharded_like


def severity_metrics(
    scores: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    ks: Sequence[int] = (1, 5, 20),
    rank_by: str = "score",
) -> dict[str, jax.Array]:
    """The error rate and the severity of mistakes, as in Bertinetto et al. (2020).

    Args:
        scores: [..., K] logits or probabilities.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        ks: The lengths of the rankings to score. A length above K is left out.
        rank_by: "score", or "expected_distance", which needs probabilities.

    Returns:
        "top1_error", a fraction; "mistake_severity", the mean distance from the label over the
        mistakes; and each "distance@k", the mean distance over all examples and their top k.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> metrics = hj.severity_metrics([[3, 2, 1], [1, 2, 3]], [0, 0], pets)
        >>> print(metrics["top1_error"], metrics["mistake_severity"])
        0.5 2.0
    """
    checks.check_hierarchy(hierarchy)
    if np.ndim(ks) != 1 or not all(isinstance(k, numbers.Integral) and k > 0 for k in ks):
        raise InputError(f"ks must be positive whole numbers, such as (1, 5), not {ks!r}.")
    ks = tuple(int(k) for k in ks if k <= hierarchy.num_classes)
    scores = checks.check_scores(scores, hierarchy, "scores")
    labels = checks.check_labels(labels, np.shape(scores)[:-1], hierarchy.num_classes)
    ranking = rank_classes(scores, hierarchy, max(ks, default=1), rank_by=rank_by)
    return _severity_metrics(scores, ranking, labels, hierarchy, ks)


def level_accuracy(
    probs: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    scores: str = "softmax",
    coarse_labels: bool = False,
) -> jax.Array:
    """For each level, the share of examples whose most probable group holds the label.

    Args:
        probs: [..., K] class probabilities.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        scores: "softmax" sums the classes of a group, and "sigmoid" takes their union.
        coarse_labels: Whether an id of K or more names an inner node. Such an example counts only
            at the levels where one group holds all its classes.

    Returns:
        [len(hierarchy.levels)] fractions.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(hj.level_accuracy([[0.3, 0.3, 0.4]], [0], pets))
        [0. 1.]
    """
    groups = level_predictions(probs, hierarchy, scores=scores)
    num_ids = checks.count_labels(hierarchy, coarse_labels)
    labels = checks.check_labels(labels, groups.shape[:-1], num_ids)
    probs = checks.check_scores(probs, hierarchy, "probs")
    return _level_accuracy(probs, groups, labels, hierarchy, num_ids)


def operating_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    thresholds: Sequence[float] | ArrayLike | None = None,
    scores: str = "softmax",
) -> dict[str, jax.Array]:
    """How `confident_node` trades being right against being specific (Valmadre, 2022).

    Args:
        probs: [..., K] class probabilities.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        thresholds: [T] probabilities. By default 0, 0.01, ..., 1.
        scores: "softmax" sums the classes under a node, and "sigmoid" takes their union.

    Returns:
        Three [T] arrays: "threshold"; "correct", the share of answers that hold the label; and
        "information", the answers' mean log(K / classes under the answer), in nats.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> curve = hj.operating_curve([[0.5, 0.4, 0.1]], [1], pets, thresholds=[0.4, 0.8])
        >>> print(curve["correct"])
        [0. 1.]
    """
    node_probs = node_probabilities(probs, hierarchy, scores=scores)
    labels = checks.check_labels(labels, node_probs.shape[:-1], hierarchy.num_classes)
    sweep = np.linspace(0, 1, 101) if thresholds is None else thresholds
    sweep = checks.as_array(sweep, "thresholds")
    bounds = checks.value_range(sweep)
    if np.ndim(sweep) != 1 or (bounds and not 0 <= bounds[0] <= bounds[1] <= 1):
        raise InputError(f"thresholds must be a list of numbers from 0 to 1, not {thresholds!r}.")
    return _operating_curve(node_probs, labels, hierarchy, sweep)


def hierarchical_scores(
    predicted_nodes: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    coarse_labels: bool = False,
) -> dict[str, jax.Array]:
    """Hierarchical precision, recall and F1, micro-averaged.

    They compare each prediction's set of ancestors with the label's. A set has the node itself but
    not the root, and nodes are compared by id, never by name.

    Args:
        predicted_nodes: [...] class or node ids, such as `confident_node` gives. -1 is no answer.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        coarse_labels: Whether a label of K or more names an inner node.

    Returns:
        "precision", "recall" and "f1".

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> scores = hj.hierarchical_scores([pets.index("cat")], [pets.index("manx")], pets)
        >>> print(scores["precision"], scores["recall"])
        1.0 0.5
    """
    checks.check_hierarchy(hierarchy)
    nodes = checks.as_array(predicted_nodes, "predicted_nodes")
    nodes = checks.check_labels(nodes, nodes.shape, hierarchy.num_nodes, "predicted_nodes")
    num_ids = checks.count_labels(hierarchy, coarse_labels)
    labels = checks.check_labels(labels, nodes.shape, num_ids)
    return _hierarchical_scores(nodes, labels, hierarchy, num_ids)


def _mean(values: jax.Array, counted: jax.Array) -> jax.Array:
    """Means over the examples, which are all axes but the last."""
    axes = tuple(range(values.ndim - 1))
    total, count = jnp.where(counted, values, 0).sum(axes, float), counted.sum(axes)
    # XLA may multiply by 1 / count, which would turn a perfect score into 0.99999994.
    return jnp.where((total == count) & (count > 0), 1, total / count)


def _nan_if_invalid(scores: jax.Array, labels: jax.Array, num_ids: int) -> jax.Array:
    """NaN if any example cannot be scored, since a ranking would hide that. Otherwise 0."""
    has_nan = jnp.isnan(scores).any(-1) & (labels != -1)
    return (checks.nan_unless(~has_nan) + checks.flag_bad_labels(labels, num_ids)).sum()


@functools.partial(jax.jit, static_argnames="ks")
@sharded_like()
def _severity_metrics(
    scores: jax.Array,
    ranking: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    ks: tuple[int, ...],
) -> dict[str, jax.Array]:
    distances = hierarchy.distance(jnp.maximum(labels, 0)[..., None], ranking)
    counted = labels[..., None] >= 0
    wrong = counted & (distances[..., :1] > 0)
    at_rank = _mean(distances, counted)
    metrics = {
        "top1_error": _mean(wrong, counted)[0],
        "mistake_severity": _mean(distances[..., :1], wrong)[0],
        **{f"distance@{k}": at_rank[:k].mean() for k in ks},
    }
    invalid = _nan_if_invalid(scores, labels, hierarchy.num_classes)
    return {name: value + invalid for name, value in metrics.items()}


@functools.partial(jax.jit, static_argnames="num_ids")
@sharded_like()
def _level_accuracy(
    probs: jax.Array, groups: jax.Array, labels: jax.Array, hierarchy: Hierarchy, num_ids: int
) -> jax.Array:
    return _mean(*level_hits(groups, labels, hierarchy)) + _nan_if_invalid(probs, labels, num_ids)


@jax.jit
@sharded_like()
def _operating_curve(
    node_probs: jax.Array, labels: jax.Array, hierarchy: Hierarchy, thresholds: jax.Array
) -> dict[str, jax.Array]:
    nodes = confident_nodes(node_probs, hierarchy, thresholds)
    counted = labels[..., None] >= 0
    invalid = _nan_if_invalid(node_probs, labels, hierarchy.num_classes)
    return {
        "threshold": thresholds,
        "correct": _mean(node_holds(nodes, labels[..., None], hierarchy), counted) + invalid,
        "information": _mean(jnp.asarray(node_information(hierarchy))[nodes], counted) + invalid,
    }


@functools.partial(jax.jit, static_argnames="num_ids")
@sharded_like()
def _hierarchical_scores(
    nodes: jax.Array, labels: jax.Array, hierarchy: Hierarchy, num_ids: int
) -> dict[str, jax.Array]:
    counts = jnp.stack(ancestor_overlap(nodes, labels, hierarchy), -1)
    shared, predicted, true = _mean(counts, labels[..., None] >= 0)
    shared += checks.flag_bad_labels(nodes, hierarchy.num_nodes).sum()
    shared += checks.flag_bad_labels(labels, num_ids).sum()
    return {
        "precision": shared / predicted,
        "recall": shared / true,
        "f1": 2 * shared / (predicted + true),
    }
