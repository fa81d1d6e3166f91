"""Accuracy at every level, and the severity of mistakes.

Every example counts once and label -1 not at all. A metric is NaN if no example counts towards it,
or if a counted example has a NaN score or, under `jit`, a label out of range.
"""

import functools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Sums(NamedTuple):
    """A metric before its division. Both are floats that add up over batches, devices and hosts."""

    total: jax.Array
    counted: jax.Array  # Broadcasts against `total`.


@jax.jit
@sharded_like()
def metrics_from_sums(sums: Any) -> Any:
    """The metrics of all the examples whose `Sums` were added up.

    Args:
        sums: What the metrics return with `sums=True`, or any pytree of that. Add two with
            `jax.tree.map(operator.add, a, b)`, or across devices with `jax.lax.psum`.

    Returns:
        The same pytree with an array in place of each `Sums`.

    Example:
        >>> import operator
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> right = hj.severity_metrics([[3, 2, 1]], [0], pets, sums=True)
        >>> wrong = hj.severity_metrics([[1, 2, 3]], [0], pets, sums=True)
        >>> print(hj.metrics_from_sums(jax.tree.map(operator.add, right, wrong))["top1_error"])
        0.5
    """

    def divide(leaf: object) -> jax.Array:
        if not isinstance(leaf, Sums):
            raise InputError("metrics_from_sums takes what the metrics return with sums=True.")
        total, counted = leaf
        # XLA may multiply by 1 / counted, which would turn a perfect score into 0.99999994.
        return jnp.where((total == counted) & (counted > 0), 1, total / counted)

    return jax.tree.map(divide, sums, is_leaf=lambda node: isinstance(node, Sums))


def severity_metrics(
    scores: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    ks: Sequence[int] = (1, 5, 20),
    rank_by: str = "score",
    sums: bool = False,
) -> dict[str, Any]:
    """The error rate and the severity of mistakes, as in Bertinetto et al. (2020).

    Args:
        scores: [..., K] logits or probabilities.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        ks: The lengths of the rankings to score. A length above K is left out.
        rank_by: "score", or "expected_distance", which needs probabilities.
        sums: Whether to return `Sums` in place of each metric, for `metrics_from_sums`.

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
    found = _severity_sums(scores, ranking, labels, hierarchy, ks)
    return found if sums else metrics_from_sums(found)


def level_accuracy(
    probs: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    scores: str = "softmax",
    coarse_labels: bool = False,
    sums: bool = False,
) -> Any:
    """For each level, the share of examples whose most probable group holds the label.

    Args:
        probs: [..., K] class probabilities.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        scores: "softmax" sums the classes of a group, and "sigmoid" takes their union.
        coarse_labels: Whether an id of K or more names an inner node. Such an example counts only
            at the levels where one group holds all its classes.
        sums: Whether to return `Sums` in place of each metric, for `metrics_from_sums`.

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
    found = _level_sums(probs, groups, labels, hierarchy, num_ids)
    return found if sums else metrics_from_sums(found)


def operating_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    thresholds: Sequence[float] | ArrayLike | None = None,
    scores: str = "softmax",
    sums: bool = False,
) -> dict[str, Any]:
    """How `confident_node` trades being right against being specific (Valmadre, 2022).

    Args:
        probs: [..., K] class probabilities.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        thresholds: [T] probabilities. By default 0, 0.01, ..., 1.
        scores: "softmax" sums the classes under a node, and "sigmoid" takes their union.
        sums: Whether to return `Sums` in place of each metric, for `metrics_from_sums`.
            The thresholds are then left out.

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
    sweep, found = _curve_sums(node_probs, labels, hierarchy, sweep)
    return found if sums else metrics_from_sums(found) | {"threshold": sweep}


def hierarchical_scores(
    predicted_nodes: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    coarse_labels: bool = False,
    sums: bool = False,
) -> dict[str, Any]:
    """Hierarchical precision, recall and F1, micro-averaged.

    They compare each prediction's set of ancestors with the label's. A set has the node itself but
    not the root, and nodes are compared by id, never by name.

    Args:
        predicted_nodes: [...] class or node ids, such as `confident_node` gives. -1 is no answer.
        labels: [...] class ids, or -1.
        hierarchy: A tree or a DAG.
        coarse_labels: Whether a label of K or more names an inner node.
        sums: Whether to return `Sums` in place of each metric, for `metrics_from_sums`.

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
    found = _overlap_sums(nodes, labels, hierarchy, num_ids, as_means=not sums)
    return found if sums else metrics_from_sums(found)


def _sums(values: jax.Array, counted: jax.Array, invalid: jax.Array) -> Sums:
    """Sums over the examples, which are all axes but the last."""
    axes = tuple(range(values.ndim - 1))
    total = jnp.where(counted, values, 0).sum(axes, float) + invalid
    return Sums(total, counted.sum(axes).astype(total.dtype))


def _nan_if_invalid(scores: jax.Array, labels: jax.Array, num_ids: int) -> jax.Array:
    """NaN if any example cannot be scored, since a ranking would hide that. Otherwise 0."""
    has_nan = jnp.isnan(scores).any(-1) & (labels != -1)
    return (checks.nan_unless(~has_nan) + checks.flag_bad_labels(labels, num_ids)).sum()


@functools.partial(jax.jit, static_argnames="ks")
@sharded_like()
def _severity_sums(
    scores: jax.Array,
    ranking: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    ks: tuple[int, ...],
) -> dict[str, Sums]:
    distances = hierarchy.distance(jnp.maximum(labels, 0)[..., None], ranking)
    counted = labels[..., None] >= 0
    wrong = counted & (distances[..., :1] > 0)
    invalid = _nan_if_invalid(scores, labels, hierarchy.num_classes)

    def pooled(values: jax.Array, counted: jax.Array) -> Sums:
        found = _sums(values, counted, invalid)
        return Sums(found.total.sum(), values.shape[-1] * found.counted[0])

    return {
        "top1_error": pooled(wrong, counted),
        "mistake_severity": pooled(distances[..., :1], wrong),
        **{f"distance@{k}": pooled(distances[..., :k], counted) for k in ks},
    }


@functools.partial(jax.jit, static_argnames="num_ids")
@sharded_like()
def _level_sums(
    probs: jax.Array, groups: jax.Array, labels: jax.Array, hierarchy: Hierarchy, num_ids: int
) -> Sums:
    hits, counted = level_hits(groups, labels, hierarchy)
    return _sums(hits, counted, _nan_if_invalid(probs, labels, num_ids))


@jax.jit
@sharded_like()
def _curve_sums(
    node_probs: jax.Array, labels: jax.Array, hierarchy: Hierarchy, thresholds: jax.Array
) -> tuple[jax.Array, dict[str, Sums]]:
    nodes = confident_nodes(node_probs, hierarchy, thresholds)
    counted = labels[..., None] >= 0
    invalid = _nan_if_invalid(node_probs, labels, hierarchy.num_classes)
    return thresholds, {
        "correct": _sums(node_holds(nodes, labels[..., None], hierarchy), counted, invalid),
        "information": _sums(jnp.asarray(node_information(hierarchy))[nodes], counted, invalid),
    }


@functools.partial(jax.jit, static_argnames=("num_ids", "as_means"))
@sharded_like()
def _overlap_sums(
    nodes: jax.Array, labels: jax.Array, hierarchy: Hierarchy, num_ids: int, as_means: bool
) -> dict[str, Sums]:
    counts = jnp.stack(ancestor_overlap(nodes, labels, hierarchy), -1)
    bad_nodes = checks.flag_bad_labels(nodes, hierarchy.num_nodes)
    invalid = (bad_nodes + checks.flag_bad_labels(labels, num_ids)).sum()
    found = _sums(counts, labels[..., None] >= 0, invalid)
    # Stored results are quotients of means, which round differently in the last digit.
    shared, predicted, true = metrics_from_sums(found) if as_means else found.total
    return {
        "precision": Sums(shared, predicted),
        "recall": Sums(shared, true),
        "f1": Sums(2 * shared, predicted + true),
    }
