"""A baseline: groups that sum their classes' logits, not their probabilities."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.level_sums import sum_levels
from hierjax.kernels.numerics import detach_padding, weighted_nll
from hierjax.kernels.reductions import classes_first
from hierjax.sharding import sharded_like


def logit_sum_loss(
    logits: ArrayLike, labels: ArrayLike, hierarchy: Hierarchy, level_weights: checks.Weights
) -> jax.Array:
    """The cross-entropy of each level, with a group's logit the sum of its classes' logits.

    This is what the released classification code of Shkodrani et al. (2021) computes. Their paper
    sums probabilities, as `multilevel_cross_entropy` does.

    Args:
        logits: [..., K]. A class masked with -inf is left out of its group.
        labels: [...] class ids, where -1 costs exactly 0.
        hierarchy: A tree.
        level_weights: One weight per trained level, from level 0 up.

    Returns:
        [...] losses.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(f"{hj.logit_sum_loss([1.0, 1.0, 2.0], 0, pets, (0.0, 1.0)):.2f}")
        0.69
    """
    logits, labels = checks.check_tree_inputs(logits, labels, hierarchy, "logit_sum_loss")
    weights = checks.check_level_weights(level_weights, hierarchy)
    return _logit_sum_loss(logits, labels, hierarchy, weights)


@jax.jit
@sharded_like("logits")
def _logit_sum_loss(
    logits: jax.Array, labels: jax.Array, hierarchy: Hierarchy, weights: jax.Array
) -> jax.Array:
    logits = classes_first(detach_padding(logits, labels))
    unmasked = logits != -jnp.inf
    sums = sum_levels(jnp.where(unmasked, logits, 0), hierarchy)
    counts = sum_levels(unmasked.astype(jnp.int32), hierarchy)
    loss = checks.flag_bad_labels(labels, hierarchy.num_classes)
    for weight, level, total, count in zip(weights, hierarchy.levels, sums, counts, strict=False):
        log_probs = jax.nn.log_softmax(jnp.where(count > 0, total, -jnp.inf), axis=0)
        of_label = jnp.take_along_axis(log_probs, jnp.asarray(level.group_of)[labels][None], 0)[0]
        loss += weighted_nll(jnp.where(labels >= 0, weight, 0), of_label)
    return loss
