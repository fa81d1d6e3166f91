"""The fast kernel of the multi-level focal loss and its gradient. The class axis comes first.

Everything is written in S = -log(1 - U), the sum of softplus(z) over a group's classes.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax import checks
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.numerics import TINY, Pair, safe_divide, safe_log, safe_peak, weighted_nll
from hierjax.kernels.reductions import (
    fold_over,
    look_up,
    map_examples,
    max_over,
    sum_over,
    sum_rows,
)
from hierjax.kernels.rowwise import rowwise_loss
from hierjax.kernels.sets import Sets, owners
from hierjax.kernels.subsets import BLOCK_SIZE, SUBSET_MASKS

# Below this, first-order series are exact in float64, and quotients would lose their derivatives.
_SERIES_BELOW = 1e-8


@jax.tree_util.register_static
class WholeNumber(int):
    """An exponent that stays a constant under `jit`, so that its power is a few products."""


Exponent = jax.Array | float | WholeNumber


def static_if_whole(exponent: jax.Array | float) -> Exponent:
    """A concrete whole exponent as a `WholeNumber`, and any other as it is."""
    if isinstance(exponent, float) and exponent.is_integer():
        return WholeNumber(exponent)
    return exponent


class FocalParameters(NamedTuple):
    """The focal loss's hyperparameters."""

    alpha: jax.Array
    gamma: Exponent

    def power(self, base: jax.Array, log_base: jax.Array) -> jax.Array:
        """base ** gamma. The logarithm keeps its derivatives finite at a base of 0."""
        if isinstance(self.gamma, WholeNumber):
            return base ** int(self.gamma)
        return jnp.exp(self.gamma * jnp.maximum(log_base, jnp.finfo(base.dtype).min))


class FocalTargets(NamedTuple):
    """Masks of the groups that count as positive and as negative. Some may be neither."""

    positive: jax.Array
    negative: jax.Array


class _Groups(NamedTuple):
    """The distinct groups of the trained levels. A group of one class counts as that class."""

    unions: Sets  # [unions, K]: the groups of two classes or more
    index_of: np.ndarray  # [groups of all levels] into the K classes and then the unions
    level: np.ndarray  # [groups of all levels]


@functools.lru_cache(maxsize=16)
def _groups(hierarchy: Hierarchy, num_levels: int) -> _Groups:
    levels = hierarchy.levels[:num_levels]
    # Level 0 comes first, so the classes take the first K indices.
    groups, index = sets.distinct(sets.stack([sets.members(level) for level in levels]))
    level = np.repeat(np.arange(num_levels, dtype=np.int32), [len(level) for level in levels])
    return _Groups(groups[hierarchy.num_classes :], index, level)


def _targets(
    labels: jax.Array, hierarchy: Hierarchy, unions: Sets, coarse_labels: bool
) -> tuple[FocalTargets, FocalTargets]:
    """Which classes [K, n] and which unions [unions, n] are positive, and which negative."""
    classes = np.arange(hierarchy.num_classes)
    if labels.ndim == 2:
        labelled = labels != 0
    elif coarse_labels and hierarchy.is_tree:
        # A node's classes are neighbours in the tree's order.
        positions, under = np.argsort(hierarchy.tree_order), sets.classes_under(hierarchy)
        starts = np.minimum.reduceat(positions[under.indices], under.indptr[:-1])
        start, count = jnp.asarray([starts, hierarchy.class_counts])[:, labels[None]]
        in_range = (positions[:, None] >= start) & (positions[:, None] < start + count)
        labelled = in_range & (labels[None] >= 0)
    elif coarse_labels:
        above, _ = look_up(sets.ancestors(hierarchy), jnp.asarray(classes))
        labelled = (above[..., None] == labels[None, None]).any(1) & (labels[None] >= 0)
    else:
        labelled = classes[:, None] == labels[None]
    held = sum_over(labelled.astype(jnp.int32), unions)
    if labels.ndim == 2 or not coarse_labels:
        return FocalTargets(labelled, ~labelled), FocalTargets(held > 0, held == 0)
    needed = jnp.asarray(hierarchy.class_counts)[labels][None]
    class_targets = FocalTargets(labelled & (needed == 1), ~labelled)
    return class_targets, FocalTargets(held == needed, held == 0)


def fast_focal_loss(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    alpha: jax.Array,
    gamma: Exponent,
    method: str,
    coarse_labels: bool,
) -> jax.Array:
    """The multi-level focal loss. The "product" method takes a union as 1 - exp(-S)."""
    groups = _groups(hierarchy, len(weights))
    num_distinct = hierarchy.num_classes + groups.unions.shape[0]
    weights = sum_over(
        checks.widen(weights),
        sets.from_pairs(groups.index_of, groups.level, (num_distinct, len(weights))),
    )

    def kernel(
        logits: jax.Array, labels: jax.Array, weights: jax.Array, alpha: jax.Array, gamma: Exponent
    ) -> Pair:
        weights = weights[:, None].astype(logits.dtype)
        focal = FocalParameters(alpha, gamma)

        def chunk_kernel(logits: jax.Array, labels: jax.Array) -> Pair:
            targets = _targets(labels, hierarchy, groups.unions, coarse_labels)
            return _terms(logits, targets, weights, groups.unions, focal, method)

        return map_examples(chunk_kernel, logits, labels)

    return rowwise_loss(kernel, logits, labels, weights, alpha, gamma)


def _terms(
    logits: jax.Array,
    targets: tuple[FocalTargets, FocalTargets],
    weights: jax.Array,
    unions: Sets,
    focal: FocalParameters,
    method: str,
) -> Pair:
    """The loss [n] and gradient [K, n], given weights [K + unions, 1] and logits [K, n]."""
    is_low = logits < 0
    low, high = jnp.where(is_low, logits, 0), jnp.where(is_low, 0, logits)
    odds = jnp.exp(low - high)
    log_norm, larger_prob = _log1p(odds), 1 / (1 + odds)
    present = jnp.where(is_low, odds * larger_prob, larger_prob)
    absent = jnp.where(is_low, larger_prob, odds * larger_prob)
    softplus = high + log_norm

    # For one class, a positive is a negative with the logit negated.
    positive, negative = targets[0]
    wrong, right = jnp.where(positive, absent, present), jnp.where(positive, present, absent)
    nll = jnp.where(positive, -low, high) + log_norm
    log_wrong = jnp.where(positive, -high, low) - log_norm
    balance = jnp.where(positive, focal.alpha, jnp.where(negative, 1 - focal.alpha, 0))
    scale = weights[: len(logits)] * balance * focal.power(wrong, log_wrong)
    loss = sum_rows(_safe_multiply(scale, nll))
    derivative = scale * (wrong + focal.gamma * _safe_multiply(right, nll))
    gradient = jnp.where(positive, -derivative, derivative)
    if not unions.nnz:
        return loss, gradient

    positive, negative = targets[1]
    weights, total = weights[len(logits) :], sum_over(softplus, unions)
    if method == "product":
        union = -jnp.expm1(-total)
    else:
        union = fold_over(_inclusion_exclusion, present, unions, BLOCK_SIZE)
    is_tiny = positive & (total < TINY)
    union_loss, derivative = _union_terms(
        total, union, FocalTargets(positive & ~is_tiny, negative), focal
    )
    loss += sum_rows(_safe_multiply(weights, union_loss))
    gradient += present * sum_over(weights * derivative, unions.T.tocsr())

    @jax.jit  # Traced once for both platforms.
    def with_tiny_unions() -> Pair:
        tiny_loss, tiny_gradient = _tiny_union_terms(low, unions, is_tiny * weights * focal.alpha)
        return loss + tiny_loss, gradient + tiny_gradient

    # A CPU skips the tiny unions if there are none. On a GPU that branch would wait for the host.
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.cond(is_tiny.any(), with_tiny_unions, lambda: (loss, gradient)),
        default=with_tiny_unions,
    )


def _inclusion_exclusion(members: jax.Array) -> jax.Array:
    """Eq. 4 with the masks applied while tracing, which is faster than mapping over them."""
    masks = sorted(np.flipud(SUBSET_MASKS[len(members)]), key=sum)  # a + b + c - ab - ac - ...
    rows = list(members)
    subsets = (list(itertools.compress(rows, mask)) for mask in masks)
    return functools.reduce(jnp.add, (-((-1) ** len(s)) * math.prod(s) for s in subsets))


def _union_terms(
    total: jax.Array, union: jax.Array, targets: FocalTargets, focal: FocalParameters
) -> Pair:
    """Each union's loss, and its derivative in S = `total`."""
    absent, is_likely, safe = jnp.exp(-total), total > math.log(2), jnp.maximum(union, TINY)
    log_union = jnp.where(is_likely, _log1p(-jnp.where(is_likely, absent, 0)), jnp.log(safe))

    pos_scale = focal.alpha * focal.power(absent, -total)
    pos_grad = pos_scale * (focal.gamma * log_union - absent / safe)
    neg_scale = (1 - focal.alpha) * focal.power(union, log_union)
    neg_grad = neg_scale * (1 + focal.gamma * absent * _ratio(total, union, 1 + total / 2))

    scale = jnp.where(targets.positive, pos_scale, jnp.where(targets.negative, neg_scale, 0))
    derivative = jnp.where(targets.positive, pos_grad, jnp.where(targets.negative, neg_grad, 0))
    return _safe_multiply(scale, jnp.where(targets.positive, -log_union, total)), derivative


def _tiny_union_terms(logits: jax.Array, unions: Sets, weights: jax.Array) -> Pair:
    """The weighted -log U and its gradient, where U is so small that it is the sum of exp(z)."""
    entries, owner = unions.indices, owners(unions)
    peak = safe_peak(max_over(jax.lax.stop_gradient(logits), unions))
    exps = jnp.exp(logits[entries] - peak[owner])
    mass = sum_over(exps, sets.partition(owner))
    posteriors = safe_divide(weights, mass)[owner] * exps
    loss = sum_rows(weighted_nll(weights, peak + safe_log(mass)))
    return loss, -sum_over(posteriors, sets.partition(entries, len(logits)))


@jax.custom_jvp
def _log1p(x: jax.Array) -> jax.Array:
    """log(1 + x) for x from -1/2 to 1, by the series of 2 artanh(s). XLA's is much slower."""
    s = x / (2 + x)
    series = jnp.zeros_like(s)
    # Each term is at most a ninth of the last.
    for n in reversed(range(math.ceil(-math.log(jnp.finfo(x.dtype).eps, 9)))):
        series = series * (s * s) + 2 / (2 * n + 1)
    return s * series


_log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def _ratio(numerator: jax.Array, denominator: jax.Array, series: jax.Array) -> jax.Array:
    """The quotient, or its `series` where both terms vanish."""
    vanishes = denominator < _SERIES_BELOW
    return jnp.where(vanishes, series, numerator / jnp.where(vanishes, 1, denominator))


def _safe_multiply(factor: jax.Array, values: jax.Array) -> jax.Array:
    """A product in which 0 times infinity is 0."""
    return factor * jnp.where((factor == 0) & jnp.isinf(values), 0, values)
