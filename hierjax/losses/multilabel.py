"""The loss for several labels per example."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.numerics import TINY, log1mexp, safe_log, weighted_nll
from hierjax.kernels.reductions import classes_first, column, exp_sum_over, sum_over
from hierjax.label_sets import counted_nodes
from hierjax.sharding import sharded_like


def multilabel_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    *,
    alpha: ArrayLike = 0.5,
    gamma: ArrayLike = 0.0,
) -> jax.Array:
    """The focal loss of every node's union, with each node but the root counted once.

    With U the probability that any class under a node is present (Shkodrani et al., 2021):

        a node above a label costs   -2 alpha (1 - U)^gamma log U
        any other node costs         -2 (1 - alpha) U^gamma log(1 - U)

    The defaults give the binary cross-entropy. `multilevel_focal_loss` goes by levels instead, and
    so counts a shallow class of a ragged hierarchy several times.

    Args:
        logits: [..., K] in the order of `hierarchy.classes`. -inf masks a class.
        labels: [..., K] zeros and ones. A class on an inner node labels that node.
        hierarchy: A tree or a DAG.
        alpha: The weight of positive nodes, from 0 to 1.
        gamma: How much easy nodes are discounted.

    Returns:
        [...] losses, in float32 or wider.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> logits = [[-4.0, 4.0, 4.0], [-4.0, -4.0, 4.0]]  # a manx as a rex, and as no cat
        >>> print(hj.multilabel_loss(logits, [[1, 0, 1], [1, 0, 1]], pets).round(1))
        [8.1 7.4]
    """
    checks.check_hierarchy(hierarchy)
    logits = checks.check_scores(logits, hierarchy, "logits")
    alpha = checks.check_number(alpha, "alpha", low=0, high=1)
    gamma = checks.check_number(gamma, "gamma", low=0)
    targets = checks.as_array(labels, "labels")
    is_traced = isinstance(targets, jax.core.Tracer)
    if targets.shape != np.shape(logits) or not (is_traced or np.isin(targets, (0, 1)).all()):
        raise InputError(
            f"This loss is for several labels per example: zeros and ones of the logits' shape, "
            f"{np.shape(logits)}. For one class per example, use the focal loss."
        )
    is_focal = not (isinstance(gamma, float) and gamma == 0)
    return node_loss(logits, targets, hierarchy, alpha, gamma if is_focal else None)


@functools.partial(jax.jit, static_argnames="may_underflow")
@sharded_like("logits")
def node_loss(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    alpha: jax.Array | float = 0.5,
    gamma: jax.Array | None = None,
    may_underflow: bool = True,
) -> jax.Array:
    """The formula. `may_underflow=False` halves its time, if positives have logits above -36."""
    under, copies = _distinct_nodes(hierarchy)
    z = classes_first(logits)
    is_present = sum_over(classes_first(labels), under) > 0
    log_absent = -sum_over(jax.nn.softplus(z), under)
    log_present = log1mexp(jnp.maximum(-log_absent, TINY))
    if may_underflow:  # A union that small is the sum of exp(z).
        peaks, masses = exp_sum_over(jnp.minimum(z, 0), jnp.ones_like(z), under)
        log_present = jnp.where(-log_absent < TINY, peaks + safe_log(masses), log_present)

    positive_scale, negative_scale = 2 * alpha * is_present, 2 * (1 - alpha) * ~is_present
    if gamma is not None:
        positive_scale *= jnp.exp(gamma * log_absent)
        negative_scale *= jnp.maximum(-jnp.expm1(log_absent), TINY) ** gamma
    losses = weighted_nll(positive_scale, log_present) + weighted_nll(negative_scale, log_absent)
    is_multi_hot = ((labels == 0) | (labels == 1)).all(-1)
    return (column(copies, losses) * losses).sum(0) + checks.nan_unless(is_multi_hot)


@functools.lru_cache(maxsize=16)
def _distinct_nodes(hierarchy: Hierarchy) -> tuple[sets.Sets, np.ndarray]:
    """The sets of classes under the counted nodes, and how many nodes have each."""
    under, indices = sets.distinct(sets.classes_under(hierarchy)[counted_nodes(hierarchy)])
    return under, np.bincount(indices).astype(np.float32)
