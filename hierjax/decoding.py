"""From class probabilities to answers: a ranking of classes, a group per level, or a node."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import REDUCTIONS
from hierjax.errors import check_choice
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.level_sums import plan_levels, score_levels, sum_down, sum_relatives, sum_up
from hierjax.kernels.reductions import best_of_each_size, per_example
from hierjax.sharding import sharded_like

RANKINGS = ("score", "expected_distance")


def expected_distance(
    probs: ArrayLike, hierarchy: Hierarchy, *, level_costs: checks.Weights | None = None
) -> jax.Array:
    """The distance that predicting each class is expected to cost. Lower is better.

    R(k) = sum_j p_j d(k, j), the conditional risk of Karthik et al. (2021). It is computed level
    by level, without a matrix of distances.

    Args:
        probs: [..., K] class probabilities.
        hierarchy: A tree or a DAG.
        level_costs: What it costs to miss the true group at each level, from level 0 up. The
            default, 1 at every level, gives the distance. Levels past the end cost nothing.

    Returns:
        [..., K] risks.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> print(hj.expected_distance([0.375, 0.25, 0.375], pets))
        [1.    1.125 1.25 ]
    """
    checks.check_hierarchy(hierarchy)
    probs = checks.check_probabilities(probs, hierarchy)
    costs = np.ones(len(hierarchy.levels), np.float32) if level_costs is None else level_costs
    costs = checks.check_level_weights(costs, hierarchy, "level_costs")
    return _expected_distance(probs, hierarchy, costs)


@per_example
def _expected_distance(probs: jax.Array, hierarchy: Hierarchy, costs: jax.Array) -> jax.Array:
    plans = plan_levels(hierarchy, len(costs))
    sums = sum_up(probs, plans)
    total = sums[-1].sum(0, keepdims=True)
    misses = [jnp.maximum(total - relatives, 0) for relatives in map(sum_relatives, sums, plans)]
    return sum_down([cost * miss for cost, miss in zip(costs, misses, strict=True)], plans)


def confident_node(
    probs: ArrayLike, hierarchy: Hierarchy, threshold: ArrayLike, *, scores: str = "softmax"
) -> jax.Array:
    """The most specific node whose probability is above a threshold (Valmadre, 2022).

    That is the node with the fewest classes. Ties go to the higher probability, and then to the
    deeper node. The root always qualifies.

    Args:
        probs: [..., K] class probabilities.
        hierarchy: A tree or a DAG.
        threshold: A probability. Raising it never gives a more specific answer.
        scores: "softmax" sums the classes under a node, and "sigmoid" takes their union.

    Returns:
        [...] node ids, which index `hierarchy.names`.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> pets.names[hj.confident_node([0.45, 0.45, 0.1], pets, 0.6)]
        'cat'
    """
    threshold = checks.check_number(threshold, "threshold", low=0, high=1)
    checks.check_hierarchy(hierarchy)
    check_choice(scores, REDUCTIONS, "scores")
    probs = checks.check_probabilities(probs, hierarchy)
    # Only the best node of each size can win, and there are few sizes.
    best, winners = best_of_each_size(probs, hierarchy, REDUCTIONS[scores])
    return _smallest_confident(best, winners, hierarchy, threshold)


def confident_nodes(
    node_probs: jax.Array, hierarchy: Hierarchy, thresholds: ArrayLike
) -> jax.Array:
    """`confident_node` from [..., nodes] probabilities. Thresholds [T] give nodes [..., T]."""
    return _smallest_confident(*best_of_each_size(node_probs, hierarchy), hierarchy, thresholds)


@jax.jit
@sharded_like("best")
def _smallest_confident(
    best: jax.Array, winners: jax.Array, hierarchy: Hierarchy, thresholds: ArrayLike
) -> jax.Array:
    def at(threshold: jax.Array) -> jax.Array:
        passes = best > threshold
        smallest = jnp.take_along_axis(winners, passes.argmax(-1, keepdims=True), -1)[..., 0]
        return jnp.where(passes.any(-1), smallest, hierarchy.root)

    thresholds = jnp.asarray(thresholds)
    return jax.vmap(at, out_axes=-1)(thresholds) if thresholds.ndim else at(thresholds)


def rank_classes(
    scores: ArrayLike, hierarchy: Hierarchy, k: int, *, rank_by: str = "score"
) -> jax.Array:
    """The ids [..., k] of the best classes, by score or by `expected_distance`, best first."""
    checks.check_hierarchy(hierarchy)
    check_choice(rank_by, RANKINGS, "rank_by")
    if rank_by == "expected_distance":
        return _top_k(expected_distance(scores, hierarchy), k, -1)
    return _top_k(checks.check_scores(scores, hierarchy, "scores"), k, 1)


def as_distribution(probs: jax.Array, scores: str) -> jax.Array:
    """What `expected_distance` ranks by: a softmax as it is, and sigmoids scaled to sum to 1."""
    if scores == "softmax":
        return probs
    total = probs.sum(axis=-1, keepdims=True)
    return jnp.where(total > 0, probs / total, 1 / probs.shape[-1])


def level_predictions(
    probs: ArrayLike, hierarchy: Hierarchy, *, scores: str = "softmax"
) -> jax.Array:
    """The most probable group of each level, as [..., levels] group ids."""
    checks.check_hierarchy(hierarchy)
    check_choice(scores, REDUCTIONS, "scores")
    probs = checks.check_probabilities(probs, hierarchy)
    return _level_predictions(probs, hierarchy, scores)


@functools.partial(jax.jit, static_argnames=("k", "sign"))
@sharded_like("scores")
def _top_k(scores: jax.Array, k: int, sign: int) -> jax.Array:
    return jax.lax.top_k(sign * checks.widen(scores), k)[1]


@functools.partial(per_example, static_argnames="scores")
def _level_predictions(probs: jax.Array, hierarchy: Hierarchy, scores: str) -> jax.Array:
    return jnp.stack([groups.argmax(0) for groups in score_levels(probs, hierarchy, scores)])
