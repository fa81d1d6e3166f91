"""Thresholds for `confident_node` that come with a guarantee, by split conformal prediction."""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import node_probabilities
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.reductions import reduce_nodes, sum_over
from hierjax.outcomes import node_holds, possible_answers
from hierjax.sharding import sharded_like

_ROUNDING = 1e-9  # 100 * 0.07 is a little more than 7.
_FEW_EXAMPLES = 5
_DIGITS = 15  # The decimals of a share that float64 holds exactly.

_Array = TypeVar("_Array", np.ndarray, jax.Array)
_Number = TypeVar("_Number", float, jax.Array)


def calibrate_threshold(
    probs: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    accuracy: float,
    *,
    scores: str = "softmax",
    coarse_labels: bool = False,
    weights: ArrayLike | None = None,
) -> float:
    """The threshold at which `confident_node` is right as often as asked (Goren et al., 2024).

    Each of the n examples has a lowest threshold from which on its answer holds its label. This is
    the k-th smallest of those, with k = ceil((n + 1) accuracy). On new examples from the same
    distribution, the expected share of answers that hold the label is then at least `accuracy`,
    however badly the probabilities are calibrated.

    Args:
        probs: [..., K] class probabilities of examples that the model was not trained on.
        labels: [...] class ids. Examples with -1 are left out.
        hierarchy: A tree or a DAG.
        accuracy: A share between 0 and 1. It takes accuracy / (1 - accuracy) examples or more.
        scores: "softmax" sums the classes under a node, and "sigmoid" takes their union.
        coarse_labels: Whether a label may be an inner node. An answer then counts as right only
            if it holds that whole node. Do not drop such examples, as they are often the hard ones.
        weights: [...], how much each example counts, such as `balanced_weights`. The guarantee
            is then for inputs that are more frequent by these factors.

    Returns:
        A float, or under `jit` a scalar. It is 1, with a warning, if only the root is safe.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> probs = [[0.625, 0.25, 0.125], [0.75, 0.25, 0.0], [0.125, 0.0, 0.875]]
        >>> hj.calibrate_threshold(probs, [1, 0, 2], pets, 0.75)
        0.625
    """
    accuracy = check_accuracy(accuracy)
    node_probs = node_probabilities(probs, hierarchy, scores=scores)
    num_ids = checks.count_labels(hierarchy, coarse_labels)
    labels = checks.check_labels(labels, node_probs.shape[:-1], num_ids)
    share: float | np.ndarray = _decimals(accuracy) if isinstance(accuracy, float) else accuracy
    if weights is not None:
        share, weights = accuracy, checks.as_array(weights, "weights")
        if weights.shape != labels.shape or not (checks.value_range(weights) or (0, 0))[0] >= 0:
            raise InputError(f"weights must be 0 or more, in the labels' shape {labels.shape}.")
    found, count = _calibrate_threshold(node_probs, labels, hierarchy, share, num_ids, weights)
    if isinstance(found, jax.core.Tracer):
        return found  # type: ignore[return-value]
    if math.isnan(threshold := float(found)):
        raise InputError("probs holds NaN, so no threshold can be calibrated on it.")
    if threshold == 1:
        if weights is not None:  # The heaviest example is worth one.
            weights = np.where(np.asarray(labels) < 0, 0, weights)
            count = weights.sum() // (weights.max() or 1)
        warn(why_only_the_root(int(count), accuracy))
    return threshold


def conformal_quantile(
    safe: np.ndarray, accuracy: float, groups: int | None = None, unseen: float = 0.0
) -> float:
    """The k-th smallest safe threshold of [n], or 1 if there are fewer than k. See `safe_rank`."""
    rank = safe_rank(len(safe), accuracy, groups, unseen)
    return float(np.partition(safe, rank - 1)[rank - 1]) if rank <= len(safe) else 1.0


def safe_rank(count: int, accuracy: float, groups: int | None = None, unseen: float = 0.0) -> int:
    """k for `count` examples, which form `groups` groups of related ones.

    The usual correction allows for one new example, and this one for a new group of the mean size.
    `unseen` is the share of new inputs that the examples do not represent. They count as wrong.
    """
    with_new_group = count + (count / groups if groups else 1)
    return max(int(conformal_rank(with_new_group - 1, accuracy / (1 - unseen or 1e-9))), 1)


def weighted_quantile(
    safe: _Array, weights: _Array, accuracy: float | _Array, new_weight: float | _Array
) -> _Array:
    """The lowest of `safe` [n] that this share of the weight does not exceed, or else 1.

    The total includes a new example, which counts as exceeding it (Tibshirani et al., 2019). The
    arrays are NumPy's or JAX's.
    """
    order, where = safe.argsort(), jnp.where if isinstance(safe, jax.Array) else np.where
    reached = weights[order].cumsum()
    return where(reached >= accuracy * (reached[-1] + new_weight) - _ROUNDING, safe[order], 1).min()


def balanced_weights(
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    training_counts: ArrayLike | None = None,
    is_possible: ArrayLike | None = None,
) -> jax.Array:
    """Weights for calibration examples under which every class counts the same (Ding et al., 2025).

    That is 1 over the number of examples of the label. A class without any is usually rare, and
    so hard. It passes its weight to the classes that are about as rare, or else to rarer ones.
    Among those, the examples of classes with fewer than 5 share their weight equally.

    Args:
        labels: [...] node ids, or -1 for a weight of 0. A coarse label gets the mean weight of the
            examples below it.
        hierarchy: A tree or a DAG.
        training_counts: [K], which tell how rare each class is. By default `labels` tell.
        is_possible: [K], whether each class counts. By default all do.

    Returns:
        [...] weights, for `calibrate_threshold`.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(hj.balanced_weights([0, 0, 0, 0, 1], pets))
        [0.25 0.25 0.25 0.25 2.  ]
    """
    checks.check_hierarchy(hierarchy)
    labels = checks.as_array(labels, "labels")
    labels = checks.check_labels(labels, labels.shape, hierarchy.num_nodes)
    if training_counts is not None:
        training_counts = checks.check_scores(training_counts, hierarchy, "training_counts")
    is_possible = np.ones(hierarchy.num_classes, bool) if is_possible is None else is_possible
    is_possible = checks.check_scores(is_possible, hierarchy, "is_possible")
    return _balanced_weights(labels, hierarchy, training_counts, is_possible)


@jax.jit
@sharded_like("labels", example_axes=0)
def _balanced_weights(
    labels: jax.Array, hierarchy: Hierarchy, rarity: jax.Array | None, is_possible: jax.Array
) -> jax.Array:
    size = hierarchy.num_classes
    counts = jax.ops.segment_sum(jnp.ones(labels.size), labels.ravel(), size) * is_possible
    # Classes share a rank if their counts have as many binary digits, once 1 is added. A rank
    # without examples joins the next rarer one that has some.
    rarity = jnp.frexp(1.0 + (counts if rarity is None else rarity))[1]
    rank = jnp.searchsorted(jnp.sort(rarity), rarity)
    present = jax.ops.segment_sum(jnp.sign(counts), rank, size)
    joined = jax.lax.cummax(jnp.where(present > 0, jnp.arange(size), jnp.argmax(present > 0)))
    classes = jax.ops.segment_sum(is_possible.astype(counts.dtype), joined[rank], size)
    shares = jnp.sign(counts) * (classes / jnp.maximum(present, 1))[rank]
    is_few = counts < _FEW_EXAMPLES
    mass, examples = (jax.ops.segment_sum(x * is_few, rank, size)[rank] for x in (shares, counts))
    shares = jnp.where(is_few, counts * mass / jnp.maximum(examples, 1), shares)
    mass, examples = (reduce_nodes(x, hierarchy, sum_over) for x in (shares, counts))
    weights = jnp.where(examples > 0, mass / jnp.maximum(examples, 1), 1)
    return jnp.where(labels < 0, 0, weights[labels])


def check_accuracy(accuracy: ArrayLike, name: str = "accuracy") -> float:
    """A share that a threshold can be calibrated for, or under `jit` its tracer."""
    share = checks.check_number(accuracy, name)
    if isinstance(share, float) and not 0 < share < 1:
        message = f"{name} is a share above 0 and below 1, such as 0.95, not {share:g}."
        if share == 1:
            message += " No number of examples guarantees that every answer is right."
        raise InputError(message)
    return share


def conformal_rank(count: _Number, accuracy: _Number) -> _Number:
    """k: which of `count` examples' safe thresholds, from the smallest, gives the guarantee."""
    return -((_ROUNDING - (count + 1) * accuracy) // 1)


def examples_needed(accuracy: float) -> int:
    """The fewest calibration examples with which anything but the root can be answered."""
    return max(math.ceil((accuracy - _ROUNDING) / (1 - accuracy)), 1)


def why_only_the_root(count: int, accuracy: float, unseen: float = 0.0, hidden: int = 0) -> str:
    """Explains a threshold of 1 from `count` independent examples, and how to lower it.

    A share `unseen` of the inputs counts as wrong, after `hidden` classes stood in for new ones.
    """
    share, needed = f"{100 * accuracy:g}%", examples_needed(accuracy)
    if count < needed:
        return (
            f"A guarantee of {share} takes at least {needed:,} labelled examples that were not "
            f"trained on and are not related, and there are {count:,}. With so few, only the root "
            "is safe."
        )
    if conformal_rank(count, accuracy / (1 - unseen or 1e-9)) > count:
        if hidden:
            return (
                f"Only the root is safe at {share}: {hidden:,} classes are too few to show how "
                "hard a new class can be. Ask for a lower accuracy or a smaller unseen share."
            )
        return (
            f"Only the root is safe at {share}: {unseen:.1%} of the examples are alone in their "
            "class, so about as many new inputs will be of classes that training lacks. Ask for "
            "a lower accuracy, add examples of the rare classes, or give a validation split."
        )
    return (
        f"Only the root is safe at {share}: too many wrong answers have a probability that "
        "rounds to 1. Soften them: divide the logits by a temperature, or give --temperature fit."
    )


def _decimals(share: float) -> np.ndarray:
    """The digits after the point, the last one first, and without those beyond `_DIGITS`."""
    return (int(share * 10**_DIGITS) // 10 ** np.arange(_DIGITS) % 10).astype(np.int32)


def _traced_rank(count: jax.Array, share: jax.Array) -> jax.Array:
    """`conformal_rank` for a traced share, or for the `_decimals` of a concrete one.

    A float32 product could miss by one. Long multiplication, with each carry rounded up, is exact.
    """
    if not share.ndim:
        return conformal_rank(count, share).astype(int)
    (tens, ones), rank = jnp.divmod(count + 1, 10), jnp.zeros_like(count)
    for digit in share:
        rank = tens * digit + (ones * digit + rank + 9) // 10
    return rank


@jax.jit
@sharded_like("node_probs")
def _safe_thresholds(node_probs: jax.Array, labels: jax.Array, hierarchy: Hierarchy) -> jax.Array:
    """For each example, the lowest threshold from which on its answer holds its label."""
    nodes, probs = possible_answers(node_probs, hierarchy)
    return jnp.where(node_holds(nodes, labels[..., None], hierarchy), 0, probs).max(-1)


@jax.jit
@sharded_like()
def _calibrate_threshold(
    node_probs: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    share: jax.Array,
    num_ids: int,
    weights: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    safe, counted = _safe_thresholds(node_probs, labels, hierarchy), labels >= 0
    if weights is None:
        # A rank beyond the labelled examples selects the threshold 1, which no node exceeds.
        ascending = jnp.sort(jnp.append(jnp.where(counted, safe, 1), 1))
        threshold = ascending[jnp.maximum(_traced_rank(counted.sum(), share) - 1, 0)]
    else:
        weights = jnp.where(counted, weights, 0).ravel()
        threshold = weighted_quantile(safe.ravel(), weights, share, weights.max())
        threshold = jnp.where(weights.any(), threshold, 1)
    has_nan = jnp.isnan(node_probs).any(-1) & counted
    invalid = checks.nan_unless(~has_nan) + checks.flag_bad_labels(labels, num_ids)
    return threshold + invalid.sum(), counted.sum()
