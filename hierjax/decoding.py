"""From class probabilities to answers: a ranking of classes, a group per level, or nodes."""

import functools
import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.aggregation import REDUCTIONS
from hierjax.errors import InputError, check_choice
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.level_sums import plan_levels, score_levels, sum_down, sum_relatives, sum_up
from hierjax.kernels.node_sets import possible_sets
from hierjax.kernels.reductions import best_of_each_size, per_example
from hierjax.sharding import sharded_like

RANKINGS = ("score", "expected_distance")
MAX_NODES = 100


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


def confident_set(
    probs: ArrayLike, hierarchy: Hierarchy, threshold: ArrayLike, *, max_nodes: int = 3
) -> jax.Array:
    """A few nodes that hold much of the probability in few classes: "trout, or any shark".

    A set grows from the best class, each time by the node that adds the most probability for each
    class, within `max_nodes`. Of those sets, the answer has the highest
    P(set) - (1 - threshold) * (its number of classes). Given enough nodes, it holds the classes
    whose probability exceeds 1 - threshold, as a flat conformal set does.

    Args:
        probs: [..., K] probabilities of classes that exclude one another.
        hierarchy: A tree or a DAG.
        threshold: From 0 to 1. Raising it never takes a class out of the set.
        max_nodes: The most nodes in a set, up to 100.

    Returns:
        [..., max_nodes] node ids, padded with -1.

    Example:
        >>> import hierjax as hj
        >>> taxonomy = {"cat": ["manx", "rex"], "dog": ["pug", "chow"]}
        >>> pets = hj.Hierarchy.from_dict(taxonomy, classes="file")
        >>> nodes = hj.confident_set([0.2, 0.2, 0.6, 0.0], pets, 0.9, max_nodes=2)
        >>> [pets.names[node] for node in nodes]
        ['pug', 'cat']
    """
    threshold = checks.check_number(threshold, "threshold", low=0, high=1)
    checks.check_hierarchy(hierarchy)
    check_max_nodes(max_nodes)
    probs = checks.check_probabilities(probs, hierarchy)
    return _confident_set(probs, hierarchy, threshold, max_nodes)


@functools.partial(jax.jit, static_argnames="max_nodes")
@sharded_like("probs")
def _confident_set(
    probs: jax.Array, hierarchy: Hierarchy, threshold: jax.Array, max_nodes: int
) -> jax.Array:
    steps = possible_sets(probs, hierarchy, max_nodes, jnp.ones(hierarchy.num_classes, bool))
    return first_confident(*steps, hierarchy.root, threshold)


def check_max_nodes(max_nodes: object) -> None:
    if not (isinstance(max_nodes, numbers.Integral) and 1 <= int(max_nodes) <= MAX_NODES):
        raise InputError(f"max_nodes is a whole number from 1 to {MAX_NODES}, not {max_nodes!r}.")


def first_confident(
    steps: jax.Array, limits: jax.Array, root: ArrayLike, threshold: ArrayLike
) -> jax.Array:
    """Of sets [..., steps, nodes], the first whose limit exceeds the threshold, or the root."""
    passes = limits > threshold
    first = jnp.take_along_axis(steps, passes.argmax(-1)[..., None, None], -2)[..., 0, :]
    fallback = jnp.where(np.arange(steps.shape[-1]) == 0, root, -1)
    return jnp.where(passes.any(-1, keepdims=True), first, jnp.broadcast_to(fallback, first.shape))


def adjust_probabilities(
    probs: ArrayLike, factors: ArrayLike, *, temperature: ArrayLike = 1.0, scores: str = "softmax"
) -> jax.Array:
    """The probabilities for inputs whose classes are more or less frequent than in training.

    q_k is proportional to factors_k p_k^(1 / temperature). For sigmoids that holds for the odds.

    Args:
        probs: [..., K] class probabilities.
        factors: [K]. One over each class's share in training makes all classes equally likely
            (Menon et al., 2021), and 0 rules a class out.
        temperature: What the logits are divided by.
        scores: "softmax" or "sigmoid".

    Returns:
        [..., K] probabilities. They are all 0 where only classes that are ruled out had any.

    Example:
        >>> import hierjax as hj
        >>> print(hj.adjust_probabilities([0.5, 0.25, 0.25], [0.0, 1.0, 1.0]))
        [0.  0.5 0.5]
    """
    check_choice(scores, REDUCTIONS, "scores")
    probs, factors = checks.as_array(probs, "probs"), checks.as_array(factors, "factors")
    if factors.shape != probs.shape[-1:]:
        raise InputError(f"factors has shape {factors.shape}, but probs has {probs.shape}.")
    if not (checks.value_range(factors) or (0, 0))[0] >= 0:
        raise InputError("factors must be 0 or more.")
    temperature = checks.check_number(temperature, "temperature", low=1e-30)
    return _adjusted(probs, factors, temperature, scores)


@functools.partial(jax.jit, static_argnames="scores")
@sharded_like("probs")
def _adjusted(
    probs: jax.Array, factors: jax.Array, temperature: jax.Array, scores: str
) -> jax.Array:
    probs = jnp.clip(checks.widen(probs), 0, 1)
    factors = jnp.broadcast_to(factors, probs.shape)
    logits = jnp.log(probs) - (jnp.log1p(-probs) if scores == "sigmoid" else 0)
    logits = jnp.where(factors > 0, logits / temperature + jnp.log(factors), -jnp.inf)
    if scores == "sigmoid":
        return jax.nn.sigmoid(logits)
    return jnp.where(logits.max(-1, keepdims=True) == -jnp.inf, 0, jax.nn.softmax(logits))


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
