"""A baseline: the hierarchical cross-entropy, which weights each step down the tree."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import aggregate_sum, log_aggregate_sum
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.fast_cross_entropy import fast_hxe
from hierjax.kernels.numerics import detach_padding, weighted_nll
from hierjax.outcomes import classes_under
from hierjax.sharding import sharded_like


def hxe_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    alpha: ArrayLike = 0.1,
    coarse_labels: bool = False,
    implementation: str = "auto",
) -> jax.Array:
    """The hierarchical cross-entropy of Bertinetto et al. (2020), "Making Better Mistakes".

    loss = -sum_d exp(-alpha (d - 1)) log P(a_d | a_(d-1)), along the path from the root a_0 to the
    label. The authors' code also divides by a constant of the tree, and this does not.

    Args:
        logits: [..., K] in the order of `hierarchy.classes`.
        labels: [...] class ids, where -1 costs exactly 0.
        hierarchy: A tree.
        alpha: How fast deeper steps lose weight. 0 gives the flat cross-entropy.
        coarse_labels: Whether an id of K or more names an inner node, where the path then ends.
        implementation: "reference" runs the formula below, and "auto" its fast kernel.

    Returns:
        [...] losses.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(f"{hj.hxe_loss([0.0, 4.0, 0.0], 0, pets, alpha=0.5):.2f}")
        2.45
    """
    logits, labels = checks.check_tree_inputs(
        logits, labels, hierarchy, "hxe_loss", coarse_labels=coarse_labels
    )
    alpha = checks.check_number(alpha, "alpha", low=0)
    checks.check_implementation(implementation)
    return _loss(logits, labels, hierarchy, alpha, coarse_labels, implementation)


def _formula(
    logits: jax.Array, labels: jax.Array, hierarchy: Hierarchy, alpha: jax.Array
) -> jax.Array:
    log_probs = jax.nn.log_softmax(detach_padding(checks.widen(logits), labels))
    labelled = classes_under(labels, hierarchy)
    path_length = jnp.asarray(hierarchy.depths)[labels][..., None]

    def step_weight(depth: int) -> jax.Array:
        return jnp.where(depth <= path_length, jnp.exp(-alpha * (depth - 1)), 0)

    loss = jnp.zeros_like(log_probs[..., 0])
    top_down = reversed(dataclasses.replace(hierarchy, cut="depth").levels)
    for depth, level in enumerate(top_down, start=1):
        # log P(a_d) is the numerator of step d, and the denominator of the next.
        on_path = aggregate_sum(labelled, level) > 0
        weights = on_path * (step_weight(depth) - step_weight(depth + 1))
        loss += weighted_nll(weights, log_aggregate_sum(log_probs, level)).sum(-1)
    return loss


@functools.partial(jax.jit, static_argnames=("coarse_labels", "implementation"))
@sharded_like("logits")
def _loss(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    alpha: jax.Array,
    coarse_labels: bool,
    implementation: str,
) -> jax.Array:
    if implementation == "reference":
        loss = _formula(logits, labels, hierarchy, alpha)
    else:
        loss = fast_hxe(logits, labels, hierarchy, alpha, coarse_labels)
    return loss + checks.flag_bad_labels(labels, checks.count_labels(hierarchy, coarse_labels))
