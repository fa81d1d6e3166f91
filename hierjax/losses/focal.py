"""The multi-level focal loss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import UNIONS, aggregate_sum, aggregate_union, log_aggregate_union
from hierjax.errors import InputError, check_choice
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.fast_focal import Exponent, fast_focal_loss, static_if_whole
from hierjax.kernels.numerics import TINY, weighted_nll
from hierjax.outcomes import classes_under
from hierjax.sharding import sharded_like


def multilevel_focal_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    level_weights: checks.Weights,
    *,
    alpha: ArrayLike = 0.25,
    gamma: ArrayLike = 2.0,
    method: str = "inclusion_exclusion",
    coarse_labels: bool = False,
    implementation: str = "auto",
) -> jax.Array:
    """The sigmoid focal loss of every group's union, summed over groups and levels.

    With U the probability that any class of a group is present (Shkodrani et al., 2021):

        a group that holds the label costs   -w_l alpha (1 - U)^gamma log U
        any other group costs                -w_l (1 - alpha) U^gamma log(1 - U)

    Both logarithms come from the logits, so they are exact however close U is to 0 or 1.

    Args:
        logits: [..., K] in the order of `hierarchy.classes`. -inf masks a class.
        labels: [...] class ids, where -1 is background. Any other id raises, or gives NaN under
            `jit`. Or [..., K] zeros and ones: a group is positive if any of its classes is.
        hierarchy: A tree or a DAG.
        level_weights: One weight per trained level, from level 0 up. Used as given.
        alpha: The weight of positive groups, from 0 to 1. Negative groups get 1 - alpha.
        gamma: How much easy groups are discounted. 0 gives the binary cross-entropy.
        method: How U is computed, "inclusion_exclusion" (Eq. 4) or "product". The loss is the same.
        coarse_labels: Whether an id of K or more names an inner node. Groups that hold all its
            classes are positive, those that hold none are negative, and the rest are left out.
        implementation: "reference" runs the formula below, and "auto" its fast kernel.

    Returns:
        [...] losses, in float32 or wider.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> logits = [[-4.0, 4.0, -4.0], [-4.0, -4.0, 4.0]]  # a manx as a rex, and as a pug
        >>> print(hj.multilevel_focal_loss(logits, [0, 0], pets, (0.5, 0.5)).round(1))
        [1.9 3.8]
    """
    checks.check_hierarchy(hierarchy)
    check_choice(method, UNIONS, "method")
    logits = checks.check_scores(logits, hierarchy, "logits")
    weights = checks.check_level_weights(level_weights, hierarchy)
    alpha = checks.check_number(alpha, "alpha", low=0, high=1)
    exponent = static_if_whole(checks.check_number(gamma, "gamma", low=0))
    checks.check_implementation(implementation)

    targets = checks.as_array(labels, "labels")
    if targets.shape != np.shape(logits):
        num_ids = checks.count_labels(hierarchy, coarse_labels)
        targets = checks.check_labels(targets, np.shape(logits)[:-1], num_ids)
    elif not isinstance(targets, jax.core.Tracer) and not np.isin(targets, (0, 1)).all():
        raise InputError(
            "labels has the shape of the logits, so it must be multi-hot, but it holds values "
            "other than 0 and 1. For mixup, mix the losses of the two labels instead."
        )
    return _loss(
        logits, targets, hierarchy, weights, alpha, exponent, method, coarse_labels, implementation
    )


def _formula(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    alpha: jax.Array,
    gamma: Exponent,
    method: str,
) -> jax.Array:
    # A group is positive if it holds all the classes of an id, or any of a multi-hot label.
    is_multi_hot = labels.shape == logits.shape
    labelled = labels != 0 if is_multi_hot else classes_under(labels, hierarchy)
    needed = 1 if is_multi_hot else jnp.maximum(labelled.sum(-1, keepdims=True), 1)

    loss = jnp.zeros_like(logits[..., 0])
    for weight, level in zip(weights, hierarchy.levels, strict=False):
        held = aggregate_sum(labelled, level)
        union = aggregate_union(jax.nn.sigmoid(logits), level, method=method)
        log_present, log_absent = log_aggregate_union(logits, level)
        positive_scale = (held >= needed) * alpha * jnp.exp(gamma * log_absent)
        negative_scale = (held == 0) * (1 - alpha) * jnp.maximum(union, TINY) ** gamma
        loss += weighted_nll(weight * positive_scale, log_present).sum(-1)
        loss += weighted_nll(weight * negative_scale, log_absent).sum(-1)
    return loss


@functools.partial(jax.jit, static_argnames=("method", "coarse_labels", "implementation"))
@sharded_like("logits")
def _loss(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    alpha: jax.Array,
    gamma: Exponent,
    method: str,
    coarse_labels: bool,
    implementation: str,
) -> jax.Array:
    arguments = checks.widen(logits), labels, hierarchy, weights, alpha, gamma
    if implementation == "reference":
        loss = _formula(*arguments, method)
    else:
        loss = fast_focal_loss(*arguments, method, coarse_labels)
    if labels.shape == logits.shape:
        return loss + checks.nan_unless(((labels == 0) | (labels == 1)).all(-1))
    return loss + checks.flag_bad_labels(labels, checks.count_labels(hierarchy, coarse_labels))
