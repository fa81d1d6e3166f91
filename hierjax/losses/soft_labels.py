"""A baseline: targets that share their mass with the label's relatives."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.numerics import detach_padding, weighted_nll
from hierjax.sharding import sharded_like


def soft_label_loss(
    logits: ArrayLike, labels: ArrayLike, hierarchy: Hierarchy, *, beta: ArrayLike = 10.0
) -> jax.Array:
    """The cross-entropy against the soft labels of Bertinetto et al. (2020).

    The target is softmax_k(-beta d(label, k) / H) for H levels. The authors report the KL
    divergence, which is lower by the target's entropy.

    Args:
        logits: [..., K]. A class masked with -inf is left out of the target.
        labels: [...] class ids, where -1 costs exactly 0.
        hierarchy: A tree.
        beta: The hardness of the target. 0 is uniform, and a large value is one-hot.

    Returns:
        [...] losses.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(f"{hj.soft_label_loss([0.0, 4.0, 0.0], 0, pets, beta=2.0):.2f}")
        3.06
    """
    logits, labels = checks.check_tree_inputs(logits, labels, hierarchy, "soft_label_loss")
    return _soft_label_loss(logits, labels, hierarchy, checks.check_number(beta, "beta", low=0))


@jax.jit
@sharded_like("logits")
def _soft_label_loss(
    logits: jax.Array, labels: jax.Array, hierarchy: Hierarchy, beta: jax.Array
) -> jax.Array:
    logits = detach_padding(checks.widen(logits), labels)
    distances = hierarchy.distance(jnp.maximum(labels, 0)[..., None], jnp.arange(logits.shape[-1]))
    closeness = -beta * distances.astype(logits.dtype) / len(hierarchy.levels)
    targets = jax.nn.softmax(closeness, where=logits != -jnp.inf)
    targets = jnp.where(labels[..., None] >= 0, targets, 0)
    loss = weighted_nll(targets, jax.nn.log_softmax(logits)).sum(-1)
    return loss + checks.flag_bad_labels(labels, hierarchy.num_classes)
