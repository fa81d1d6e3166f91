"""The probabilities of a level's groups, and of a hierarchy's nodes."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.errors import check_choice
from hierjax.hierarchy import Hierarchy, Level
from hierjax.kernels import sets
from hierjax.kernels.numerics import TINY, log1mexp, safe_log, safe_peak
from hierjax.kernels.reductions import Reduction, fold_over, per_example, reduce_nodes, sum_over
from hierjax.kernels.sets import Sets
from hierjax.kernels.subsets import BLOCK_SIZE, SUBSET_MASKS
from hierjax.sharding import sharded_like


def aggregate_sum(probs: ArrayLike, level: Level) -> jax.Array:
    """The probability of each group when classes exclude one another, as after a softmax.

    P(g) = sum of p_k over the classes k in g. A class in several groups counts fully in each.

    Args:
        probs: [..., K] class probabilities.
        level: One of `hierarchy.levels`.

    Returns:
        [..., len(level)] group probabilities.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(hj.aggregate_sum([0.5, 0.25, 0.25], pets.levels[1]))
        [0.75 0.25]
    """
    checks.check_level(level)
    return _sum(checks.check_scores(probs, level, "probs"), level)


def aggregate_union(
    probs: ArrayLike, level: Level, *, method: str = "inclusion_exclusion"
) -> jax.Array:
    """The probability of each group when classes are independent, as after a sigmoid.

    P(g) = 1 - product of (1 - p_k) over the classes k in g, which always lies in [0, 1].

    Args:
        probs: [..., K] class probabilities.
        level: One of `hierarchy.levels`.
        method: "inclusion_exclusion" is the signed sum over subsets of Shkodrani et al. (2021,
            Eq. 4), taken three members at a time. "product" is the same function, unexpanded.

    Returns:
        [..., len(level)] group probabilities.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(hj.aggregate_union([0.5, 0.5, 0.25], pets.levels[1]))
        [0.75 0.25]
    """
    checks.check_level(level)
    check_choice(method, UNIONS, "method")
    return _union(checks.check_probabilities(probs, level), level, method)


def log_aggregate_sum(log_probs: ArrayLike, level: Level) -> jax.Array:
    """The logarithm of `aggregate_sum`, which stays exact where the probabilities underflow.

    log P(g) = logsumexp of log p_k over the classes k in g.

    Args:
        log_probs: [..., K], as from `jax.nn.log_softmax`. -inf masks a class.
        level: One of `hierarchy.levels`.

    Returns:
        [..., len(level)] log-probabilities. A group of masked classes has -inf, and gradient 0.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(f"{hj.log_aggregate_sum([-1000.0, -1000.0, 0.0], pets.levels[1])[0]:.2f}")
        -999.31
    """
    checks.check_level(level)
    return _log_sum(checks.check_scores(log_probs, level, "log_probs"), level)


def log_aggregate_union(logits: ArrayLike, level: Level) -> tuple[jax.Array, jax.Array]:
    """log U and log(1 - U) for U = `aggregate_union` of the sigmoids, however close U is to 0 or 1.

    With S the sum of softplus(z_k) over the classes k in a group, U = 1 - exp(-S).

    Args:
        logits: [..., K], before the sigmoid. -inf masks a class.
        level: One of `hierarchy.levels`.

    Returns:
        Two [..., len(level)] arrays. A group of masked classes has -inf and 0, and gradient 0.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> present, absent = hj.log_aggregate_union([500.0, 500.0, -1000.0], pets.levels[1])
        >>> print(absent[0], present[1])
        -1000.0 -1000.0
    """
    checks.check_level(level)
    return _log_union(checks.check_scores(logits, level, "logits"), level)


def node_probabilities(
    probs: ArrayLike, hierarchy: Hierarchy, *, scores: str = "softmax"
) -> jax.Array:
    """The probability of every node. A class counts once, however many paths lead to it.

    Args:
        probs: [..., K] class probabilities.
        hierarchy: A tree or a DAG.
        scores: "softmax" sums the classes under a node, and "sigmoid" takes their union.

    Returns:
        [..., hierarchy.num_nodes] probabilities, in the order of `hierarchy.names`.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(hj.node_probabilities([0.5, 0.25, 0.25], pets)[pets.index("cat")])
        0.75
    """
    checks.check_hierarchy(hierarchy)
    check_choice(scores, REDUCTIONS, "scores")
    probs = checks.check_probabilities(probs, hierarchy)
    return _node_probabilities(probs, hierarchy, scores)


# The formulas, each for the scores [K] of one example.


@per_example
def _sum(probs: jax.Array, level: Level) -> jax.Array:
    members, groups = probs[level.class_ids], level.group_ids
    return jax.ops.segment_sum(members, groups, len(level), indices_are_sorted=True)


@per_example
def _log_sum(log_probs: jax.Array, level: Level) -> jax.Array:
    members, groups = log_probs[level.class_ids], level.group_ids
    peaks = safe_peak(jax.ops.segment_max(jax.lax.stop_gradient(members), groups, len(level)))
    masses = jax.ops.segment_sum(jnp.exp(members - peaks[groups]), groups, len(level))
    return peaks + safe_log(masses)


def _inclusion_exclusion(probs: jax.Array, groups: Sets) -> jax.Array:
    """Eq. 4: the signed sum, over a group's non-empty subsets, of their members' product."""

    def unite(members: jax.Array) -> jax.Array:
        def term(mask: jax.Array) -> jax.Array:
            sign = jnp.where(mask.sum() % 2, 1, -1)
            return sign * math.prod(jnp.where(mask[i], members[i], 1) for i in range(len(mask)))

        return functools.reduce(jnp.add, jax.vmap(term)(jnp.asarray(SUBSET_MASKS[len(members)])))

    union = fold_over(unite, probs, groups, BLOCK_SIZE)
    # Rounding may exceed 1. Clip the value, but keep its gradient.
    return union - jax.lax.stop_gradient(jnp.maximum(union - 1, 0))


def _product(probs: jax.Array, groups: Sets) -> jax.Array:
    """1 - prod(1 - p), arranged so that small probabilities survive."""

    def unite(members: jax.Array) -> jax.Array:
        return functools.reduce(lambda union, p: union + (1 - union) * p, members)

    return fold_over(unite, probs, groups, BLOCK_SIZE)


UNIONS: dict[str, Reduction] = {"inclusion_exclusion": _inclusion_exclusion, "product": _product}
# Softmax classes exclude one another, and sigmoid classes are independent.
REDUCTIONS: dict[str, Reduction] = {"softmax": sum_over, "sigmoid": _product}


@functools.partial(per_example, static_argnames="method")
def _union(probs: jax.Array, level: Level, method: str) -> jax.Array:
    return UNIONS[method](probs, sets.members(level))


@jax.jit
@sharded_like("logits")
def _log_union(logits: jax.Array, level: Level) -> tuple[jax.Array, jax.Array]:
    total = _sum(jax.nn.softplus(checks.widen(logits)), level)
    # A union this small is the sum of exp(z), whose logarithm cannot underflow.
    is_tiny = total < TINY
    log_tiny = _log_sum(jnp.minimum(logits, 0), level)
    return jnp.where(is_tiny, log_tiny, log1mexp(jnp.where(is_tiny, 1, total))), -total


@functools.partial(per_example, static_argnames="scores")
def _node_probabilities(probs: jax.Array, hierarchy: Hierarchy, scores: str) -> jax.Array:
    return reduce_nodes(probs, hierarchy, REDUCTIONS[scores])
