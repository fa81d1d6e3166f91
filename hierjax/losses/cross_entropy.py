"""The multi-level cross-entropy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import aggregate_sum, log_aggregate_sum
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, Level
from hierjax.kernels.fast_cross_entropy import fast_cross_entropy
from hierjax.kernels.numerics import detach_padding, log_sum_exp, weighted_nll
from hierjax.outcomes import classes_under
from hierjax.sharding import sharded_like


def multilevel_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    level_weights: checks.Weights,
    *,
    coarse_labels: bool = False,
    label_smoothing: ArrayLike = 0.0,
    implementation: str = "auto",
) -> jax.Array:
    """The softmax cross-entropy of the label's group, summed over levels.

    loss = -sum_l w_l log P(group of the label at level l)   (Shkodrani et al., 2021, Eq. 5)

    Where groups overlap, a class in n groups gives 1 / n of its probability to each, and the term
    is the mean over the label's groups. The result is exact even when P underflows.

    Args:
        logits: [..., K] in the order of `hierarchy.classes`. -inf masks a class.
        labels: [...] class ids, where -1 costs exactly 0. Any other id raises, or gives NaN under
            `jit`. Or [..., K] mixtures of classes, as mixup makes.
        hierarchy: A tree or a DAG.
        level_weights: One weight per trained level, from level 0 up. Used as given.
        coarse_labels: Whether an id of K or more names an inner node. Its term at each level is
            -log of the total probability of the groups that hold any of its classes.
        label_smoothing: The share of the target, from 0 to 1, that is spread evenly over the
            classes that are not masked. The label, coarse or not, keeps the rest.
        implementation: "reference" runs the formula below, and "auto" its fast kernel.

    Returns:
        [...] losses, in float32 or wider.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> logits = [[0.0, 4.0, 0.0], [0.0, 0.0, 4.0]]  # a manx taken for a rex, and for a pug
        >>> print(hj.multilevel_cross_entropy(logits, [0, 0], pets, (0.5, 0.5)).round(1))
        [2.  3.7]
    """
    checks.check_hierarchy(hierarchy)
    logits = checks.check_scores(logits, hierarchy, "logits")
    weights = checks.check_level_weights(level_weights, hierarchy)
    checks.check_implementation(implementation)
    smoothing = checks.check_number(label_smoothing, "label_smoothing", low=0, high=1)
    if isinstance(smoothing, float) and smoothing == 0:
        smoothing = None
    targets = checks.as_array(labels, "labels")
    if targets.shape == np.shape(logits):
        bounds = checks.value_range(targets)
        if bounds and not bounds[0] >= 0:
            raise InputError(
                "labels has the shape of the logits, so it must be a mixture of classes, but it "
                f"holds {bounds[0]}. The logits come first, and the labels second."
            )
    else:
        num_ids = checks.count_labels(hierarchy, coarse_labels)
        targets = checks.check_labels(targets, np.shape(logits)[:-1], num_ids)
    return _loss(logits, targets, hierarchy, weights, smoothing, coarse_labels, implementation)


def _formula(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    coarse_labels: bool,
) -> jax.Array:
    is_mixture = labels.shape == logits.shape
    targets = labels if is_mixture else jax.nn.one_hot(labels, hierarchy.num_classes)
    log_probs = jax.nn.log_softmax(detach_padding(logits, labels))

    loss = jnp.zeros_like(log_probs[..., 0])
    for weight, level in zip(weights, hierarchy.levels, strict=False):
        # The number of groups that share each class, which in a tree is 1.
        n = jnp.broadcast_to(np.bincount(level.class_ids), logits.shape).astype(logits.dtype)
        log_groups = log_aggregate_sum(log_probs - jnp.log(n), level)
        loss += weighted_nll(weight * aggregate_sum(targets / n, level), log_groups).sum(-1)
        if coarse_labels and not is_mixture:
            log_reached = _log_reached(log_probs, classes_under(labels, hierarchy), level)
            loss += weighted_nll(weight * (labels >= hierarchy.num_classes), log_reached)
    return loss


def _log_reached(log_probs: jax.Array, labelled: jax.Array, level: Level) -> jax.Array:
    """log of the total probability of the classes that share a group with any `labelled` one."""
    touched = (aggregate_sum(labelled, level) > 0)[..., level.group_ids]
    reached = jnp.zeros_like(labelled).at[..., level.class_ids].max(touched)
    return log_sum_exp(jnp.where(reached, log_probs, -jnp.inf))


@functools.partial(jax.jit, static_argnames=("coarse_labels", "implementation"))
@sharded_like("logits")
def _loss(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    smoothing: jax.Array | None,
    coarse_labels: bool,
    implementation: str,
) -> jax.Array:
    logits, is_mixture = checks.widen(logits), labels.shape == logits.shape
    if implementation == "auto":
        loss = fast_cross_entropy(logits, labels, hierarchy, weights, smoothing, coarse_labels)
    elif smoothing is None:
        loss = _formula(logits, labels, hierarchy, weights, coarse_labels)
    else:
        # The loss is linear in its target, so the uniform part is a second loss.
        mass = checks.widen(labels).sum(-1) if is_mixture else labels >= 0
        unmasked = logits != -jnp.inf
        uniform = mass[..., None] * unmasked / jnp.maximum(unmasked.sum(-1, keepdims=True), 1)
        loss = _formula(logits, labels, hierarchy, (1 - smoothing) * weights, coarse_labels)
        loss += _formula(logits, uniform, hierarchy, smoothing * weights, False)
    if is_mixture:
        return loss
    return loss + checks.flag_bad_labels(labels, checks.count_labels(hierarchy, coarse_labels))
