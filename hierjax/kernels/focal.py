"""The twin of the multi-level focal loss, with its gradient. The class axis comes first.

Everything is written in S = -log(1 - U), the sum of softplus(z) over a group's classes.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax import checks
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.numerics import TINY, Pair, log_of, peak_of, weighted_surprise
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


def static_if_whole(exponent: Any) -> Any:
    """A concrete whole exponent as a `WholeNumber`, and any other as it is."""
    is_whole = isinstance(exponent, float) and exponent.is_integer()
    return WholeNumber(exponent) if is_whole else exponent


class Focus(NamedTuple):
    """The focal loss's two settings."""

    alpha: jax.Array
    gamma: Any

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
    """The trained levels' groups without repeats. Those of one class are taken as that class."""

    unions: Sets  # [unions, K]: the groups of two classes or more
    place: np.ndarray  # [groups of all levels] among the K classes and then the unions
    level: np.ndarray  # [groups of all levels]


@functools.lru_cache(maxsize=16)
def _groups(hierarchy: Hierarchy, num_levels: int) -> _Groups:
    levels = hierarchy.levels[:num_levels]
    # Level 0 comes first, so the classes take the first K places.
    groups, place = sets.distinct(sets.stack([sets.members(level) for level in levels]))
    level = np.repeat(np.arange(num_levels, dtype=np.int32), [len(level) for level in levels])
    return _Groups(groups[hierarchy.num_classes :], place, level)


def _targets(
    labels: jax.Array, hierarchy: Hierarchy, unions: Sets, coarse_labels: bool
) -> tuple[FocalTargets, FocalTargets]:
    """Which classes [K, n] and which unions [unions, n] are positive, and which negative."""
    classes = np.arange(hierarchy.num_classes)
    if labels.ndim == 2:
        named = labels != 0
    elif coarse_labels and hierarchy.is_tree:
        # A node's classes are neighbours in the tree's order.
        places, under = np.argsort(hierarchy.tree_order), sets.classes_under(hierarchy)
        starts = np.minimum.reduceat(places[under.indices], under.indptr[:-1])
        start, count = jnp.asarray([starts, hierarchy.class_counts])[:, labels[None]]
        named = (places[:, None] >= start) & (places[:, None] < start + count) & (labels[None] >= 0)
    elif coarse_labels:
        above, _ = look_up(sets.ancestors(hierarchy), jnp.asarray(classes))
        named = (above[..., None] == labels[None, None]).any(1) & (labels[None] >= 0)
    else:
        named = classes[:, None] == labels[None]
    held = sum_over(named.astype(jnp.int32), unions)
    if labels.ndim == 2 or not coarse_labels:
        return FocalTargets(named, ~named), FocalTargets(held > 0, held == 0)
    needed = jnp.asarray(hierarchy.class_counts)[labels][None]
    return FocalTargets(named & (needed == 1), ~named), FocalTargets(held == needed, held == 0)


def tuned_focal_loss(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    alpha: jax.Array,
    gamma: Any,
    method: str,
    coarse_labels: bool,
) -> jax.Array:
    """The multi-level focal loss. The "product" method takes a union as 1 - exp(-S)."""
    groups = _groups(hierarchy, len(weights))
    num_places = hierarchy.num_classes + groups.unions.shape[0]
    weights = sum_over(
        checks.widen(weights),
        sets.from_pairs(groups.place, groups.level, (num_places, len(weights))),
    )

    def kernel(
        logits: jax.Array, labels: jax.Array, weights: jax.Array, alpha: jax.Array, gamma: Any
    ) -> Pair:
        weights = weights[:, None].astype(logits.dtype)
        focus = Focus(alpha, gamma)

        def of_rows(logits: jax.Array, labels: jax.Array) -> Pair:
            targets = _targets(labels, hierarchy, groups.unions, coarse_labels)
            return _terms(logits, targets, weights, groups.unions, focus, method)

        return map_examples(of_rows, logits, labels)

    return rowwise_loss(kernel, logits, labels, weights, alpha, gamma)


def _terms(
    logits: jax.Array,
    targets: tuple[FocalTargets, FocalTargets],
    weights: jax.Array,
    unions: Sets,
    focus: Focus,
    method: str,
) -> Pair:
    """The loss [n] and gradient [K, n], given weights [K + unions, 1] and logits [K, n]."""
    is_low = logits < 0
    low, high = jnp.where(is_low, logits, 0), jnp.where(is_low, 0, logits)
    odds = jnp.exp(low - high)
    log_norm, likelier = _log1p(odds), 1 / (1 + odds)
    present = jnp.where(is_low, odds * likelier, likelier)
    absent = jnp.where(is_low, likelier, odds * likelier)
    softplus = high + log_norm

    # For one class, a positive is a negative with the logit's sign turned.
    positive, negative = targets[0]
    wrong, right = jnp.where(positive, absent, present), jnp.where(positive, present, absent)
    surprise = jnp.where(positive, -low, high) + log_norm
    log_wrong = jnp.where(positive, -high, low) - log_norm
    balance = jnp.where(positive, focus.alpha, jnp.where(negative, 1 - focus.alpha, 0))
    scale = weights[: len(logits)] * balance * focus.power(wrong, log_wrong)
    loss = sum_rows(_times(scale, surprise))
    slope = scale * (wrong + focus.gamma * _times(right, surprise))
    gradient = jnp.where(positive, -slope, slope)
    if not unions.nnz:
        return loss, gradient

    positive, negative = targets[1]
    weights, total = weights[len(logits) :], sum_over(softplus, unions)
    if method == "product":
        union = -jnp.expm1(-total)
    else:
        union = fold_over(_inclusion_exclusion, present, unions, BLOCK_SIZE)
    is_faint = positive & (total < TINY)
    union_loss, slope = _union_terms(
        total, union, FocalTargets(positive & ~is_faint, negative), focus
    )
    loss += sum_rows(_times(weights, union_loss))
    gradient += present * sum_over(weights * slope, unions.T.tocsr())

    @jax.jit  # Traced once for both platforms.
    def with_faint() -> Pair:
        faint_loss, faint_gradient = _faint_terms(low, unions, is_faint * weights * focus.alpha)
        return loss + faint_loss, gradient + faint_gradient

    # The branch would make a GPU wait for the host.
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.cond(is_faint.any(), with_faint, lambda: (loss, gradient)),
        default=with_faint,
    )


def _inclusion_exclusion(members: jax.Array) -> jax.Array:
    """Eq. 4 with the masks applied while tracing, which is faster than mapping over them."""
    masks = sorted(np.flipud(SUBSET_MASKS[len(members)]), key=sum)  # a + b + c - ab - ac - ...
    rows = list(members)
    subsets = (list(itertools.compress(rows, mask)) for mask in masks)
    return functools.reduce(jnp.add, (-((-1) ** len(s)) * math.prod(s) for s in subsets))


def _union_terms(total: jax.Array, union: jax.Array, targets: FocalTargets, focus: Focus) -> Pair:
    """Each union's loss, and its derivative in S = `total`."""
    absent, is_likely, safe = jnp.exp(-total), total > math.log(2), jnp.maximum(union, TINY)
    log_union = jnp.where(is_likely, _log1p(-jnp.where(is_likely, absent, 0)), jnp.log(safe))

    miss = focus.alpha * focus.power(absent, -total)
    miss_slope = miss * (focus.gamma * log_union - absent / safe)
    alarm = (1 - focus.alpha) * focus.power(union, log_union)
    alarm_slope = alarm * (1 + focus.gamma * absent * _ratio(total, union, 1 + total / 2))

    scale = jnp.where(targets.positive, miss, jnp.where(targets.negative, alarm, 0))
    slope = jnp.where(targets.positive, miss_slope, jnp.where(targets.negative, alarm_slope, 0))
    return _times(scale, jnp.where(targets.positive, -log_union, total)), slope


def _faint_terms(logits: jax.Array, unions: Sets, weights: jax.Array) -> Pair:
    """The weighted -log U and its gradient, where U is so small that it is the sum of exp(z)."""
    entries, owner = unions.indices, owners(unions)
    peak = peak_of(max_over(jax.lax.stop_gradient(logits), unions))
    exps = jnp.exp(logits[entries] - peak[owner])
    mass = sum_over(exps, sets.partition(owner))
    pulls = (weights / jnp.where(mass == 0, 1, mass))[owner] * exps
    loss = sum_rows(weighted_surprise(weights, peak + log_of(mass)))
    return loss, -sum_over(pulls, sets.partition(entries, len(logits)))


@jax.custom_jvp
def _log1p(x: jax.Array) -> jax.Array:
    """log(1 + x) for x from -1/2 to 1, by the series of 2 artanh(s). XLA's is much slower."""
    s = x / (2 + x)
    series = jnp.zeros_like(s)
    # Each term is at most a ninth of the last.
    for n in reversed(range(math.ceil(-math.log(jnp.finfo(x.dtype).eps, 9)))):
        series = series * (s * s) + 2 / (2 * n + 1)
    return s * series


_log1p.defjvps(lambda change, _, x: change / (1 + x))


def _ratio(top: jax.Array, bottom: jax.Array, series: jax.Array) -> jax.Array:
    """top / bottom, or its `series` where both vanish."""
    vanishes = bottom < _SERIES_BELOW
    return jnp.where(vanishes, series, top / jnp.where(vanishes, 1, bottom))


def _times(factor: jax.Array, values: jax.Array) -> jax.Array:
    """A product in which 0 times infinity is 0."""
    return factor * jnp.where((factor == 0) & jnp.isinf(values), 0, values)
