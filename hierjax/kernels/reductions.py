"""Reductions over sets.

Here the class axis comes first: `values` is [members, ...] and results are [sets, ...]. Gathering
and scattering then move whole rows, which is many times faster than moving single numbers.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.checks import widen
from hierjax.hierarchy import Hierarchy, Level
from hierjax.kernels import sets
from hierjax.kernels.numerics import Pair, safe_peak
from hierjax.kernels.rowwise import map_rows
from hierjax.kernels.sets import Sets, owners, partition, sizes
from hierjax.sharding import compiler_shards, sharded_like

T = TypeVar("T")
Reduction = Callable[[jax.Array, Sets], jax.Array]

_SCORES_PER_CHUNK = 2**17
_MIN_ROWS = 32  # Fewer make the vectorised loops too short.
_GATHER_BLOCK_SIZE = 8
_IN_BOUNDS = "promise_in_bounds"


def classes_first(scores: jax.Array) -> jax.Array:
    """Scores in the layout and precision that reductions work in."""
    return jnp.moveaxis(widen(scores), -1, 0)


def map_examples(function: Callable[..., T], *arrays: jax.Array) -> T:
    """`map_rows` for a function whose arguments and results have their rows last."""
    rows = max(_SCORES_PER_CHUNK // arrays[0].shape[1], _MIN_ROWS)
    return map_rows(function, rows, *arrays, rows_last=True)


def per_example(formula: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """Compiles a formula from one example's scores [K] to vectors, for batches [..., K].

    This is `vmap` with the batch's axes last, so the formula may only use axis 0.
    """

    @functools.wraps(formula)
    def batched(scores: jax.Array, *args: Any) -> Any:
        if compiler_shards():  # Merging two sharded axes would move rows between devices.
            results = formula(classes_first(scores), *args)
            return jax.tree.map(lambda result: jnp.moveaxis(result, 0, -1), results)
        rows = widen(scores).reshape(-1, scores.shape[-1])
        results = map_examples(lambda scores: formula(scores, *args), rows)
        return jax.tree.map(lambda rows: rows.reshape(*scores.shape[:-1], rows.shape[1]), results)

    scores_name = next(iter(inspect.signature(formula).parameters))
    return jax.jit(sharded_like(scores_name)(batched), **jit_options)


def column(constants: np.ndarray, like: jax.Array) -> np.ndarray:
    """One constant per row, shaped to broadcast against `like`."""
    return constants.reshape(-1, *[1] * (like.ndim - 1))


def sum_rows(values: jax.Array) -> jax.Array:
    """values.sum(0) for [members, n], as a product: on a CPU that is several times faster."""
    return jnp.dot(jnp.ones(len(values), values.dtype), values, precision="highest")


def sum_over(values: jax.Array, sets: Sets) -> jax.Array:
    """The sum over each set, with the sets' weights if they have any."""
    if (sets.data != 1).any():
        values = values[sets.indices] * column(sets.data, values).astype(values.dtype)
        sets = partition(owners(sets), sets.shape[0])
    return _reduce_over(values, sets, jax.ops.segment_sum, jnp.sum, 0)


def max_over(values: jax.Array, sets: Sets) -> jax.Array:
    """The greatest floating-point value in each set."""
    return _reduce_over(values, sets, jax.ops.segment_max, jnp.max, -np.inf)


def _reduce_over(
    values: jax.Array,
    sets: Sets,
    segments: Callable[..., jax.Array],
    reduce: Callable[..., jax.Array],
    neutral: float,
) -> jax.Array:
    """A CPU is fastest at scattering rows, and an accelerator at gathering them."""
    if (sizes(sets) == 1).all():
        return _take(values, sets.indices)

    def scatter(values: jax.Array) -> jax.Array:
        if np.array_equal(np.sort(sets.indices), np.arange(len(values))):
            return segments(values, sets.T.tocsr().indices, sets.shape[0], mode=_IN_BOUNDS)
        return segments(_take(values, sets.indices), owners(sets), sets.shape[0], mode=_IN_BOUNDS)

    def gather(values: jax.Array) -> jax.Array:
        # With x64, `jnp.sum` widens int32, and a scatter does not.
        unite = functools.partial(reduce, axis=0)
        return fold_over(unite, values, sets, _GATHER_BLOCK_SIZE, neutral).astype(values.dtype)

    return jax.lax.platform_dependent(values, cpu=scatter, default=gather)


def fold_over(
    unite: Callable[[jax.Array], jax.Array],
    values: jax.Array,
    sets: Sets,
    block: int,
    neutral: float = 0,
) -> jax.Array:
    """Replaces each `block` of a set's members by their union, until one member is left."""
    unfinished = np.flatnonzero(sizes(sets) != 1)
    if not len(unfinished):
        return _take(values, sets.indices)
    if len(unfinished) < sets.shape[0]:
        single = np.flatnonzero(sizes(sets) == 1)
        united = fold_over(unite, values, sets[unfinished], block, neutral)
        results = jnp.concatenate([united, _take(values, sets[single].indices)])
        return _take(results, np.argsort(np.concatenate([unfinished, single])))
    counts = np.maximum(-(-sizes(sets) // block), 1)
    position = np.arange(sets.nnz) - sets.indptr[owners(sets)]
    table = np.full((np.clip(sizes(sets).max(), 1, block), counts.sum()), -1, np.int32)
    first_blocks = (np.cumsum(counts) - counts)[owners(sets)]
    table[position % block, first_blocks + position // block] = sets.indices
    present = (table >= 0).reshape(table.shape + (1,) * (values.ndim - 1))
    united = unite(jnp.where(present, _take(values, np.maximum(table, 0)), neutral))
    blocks = partition(np.repeat(np.arange(len(counts)), counts))
    return fold_over(unite, united, blocks, block, neutral)


def _take(values: jax.Array, rows: np.ndarray) -> jax.Array:
    if np.array_equal(rows, np.arange(len(values))):
        return values
    return values.at[rows].get(mode=_IN_BOUNDS, wrap_negative_indices=False)


def exp_sum_over(peaks: jax.Array, masses: jax.Array, sets: Sets) -> Pair:
    """Sums of `masses * exp(peaks)`, in that same form, which cannot underflow."""
    top, owner = safe_peak(max_over(jax.lax.stop_gradient(peaks), sets)), owners(sets)
    scaled = masses[sets.indices] * jnp.exp(peaks[sets.indices] - top[owner])
    return top, sum_over(scaled, partition(owner, sets.shape[0]))


def log_softmax_within(logits: jax.Array, sets: Sets) -> jax.Array:
    """The log-softmax among the members of each set. The sets are a partition."""
    set_of = sets.T.tocsr().indices
    peaks, masses = exp_sum_over(logits, jnp.ones_like(logits), sets)
    return (logits - peaks[set_of]) - jnp.log(jnp.where(masses == 0, 1, masses))[set_of]


def look_up(sets: Sets, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The members and weights of the sets that traced `rows` name, along a new last axis.

    Short sets are padded with member -1 and weight 0. A row out of range is all padding.
    """
    width = max(int(sizes(sets).max()), 1)
    row = jnp.clip(rows, 0, sets.shape[0] - 1).ravel()
    starts = jnp.asarray(sets.indptr, jnp.int32)[row]
    counts = jnp.where(row == rows.ravel(), jnp.asarray(sizes(sets), jnp.int32)[row], 0)
    present = np.arange(width)[None] < counts[:, None]

    def windows(table: np.ndarray, padding: int) -> jax.Array:
        padded = jnp.asarray(np.pad(table, (0, width)))
        slices = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(padded, start, width))(starts)
        return jnp.where(present, slices, padding).reshape(*rows.shape, width)

    return windows(sets.indices.astype(np.int32), -1), windows(sets.data, 0)


def contains(sets: Sets, rows: jax.Array, candidates: jax.Array) -> jax.Array:
    """Whether the set in each of `rows` holds its candidate. Both have the same rank."""
    members, _ = look_up(sets, rows)
    return (members == candidates[..., None]).any(-1) & (candidates >= 0)


def reduce_nodes(values: jax.Array, hierarchy: Hierarchy, reduce: Reduction) -> jax.Array:
    """[K, ...] to [nodes, ...]."""
    if not hierarchy.is_tree:
        # Nodes over the same classes must tie exactly, so each such set is reduced once.
        under, indices = sets.distinct(sets.classes_under(hierarchy))
        return reduce(values, under)[indices]

    children = sets.children(hierarchy)
    is_class = np.arange(hierarchy.num_nodes) < hierarchy.num_classes
    order, results = [np.flatnonzero(is_class)], [values]
    below, below_values = order[0][:0], values[:0]
    for depth in reversed(range(hierarchy.depths.max())):
        classes = np.flatnonzero(is_class & (hierarchy.depths == depth + 1))
        parents = np.flatnonzero(~is_class & (hierarchy.depths == depth))
        layer = jnp.concatenate([below_values, values[classes]])
        below_values = reduce(layer, children[parents][:, np.concatenate([below, classes])])
        below = parents
        order.append(parents)
        results.append(below_values)
    return jnp.concatenate(results)[np.argsort(np.concatenate(order))]


@functools.partial(per_example, static_argnums=2)
def best_of_each_size(
    probs: jax.Array, hierarchy: Hierarchy, reduce: Reduction | None = None
) -> Pair:
    """The probability and id [..., sizes] of the likeliest node with each number of classes.

    `probs` are the nodes', or the classes' given `reduce`. Sizes ascend. Among equally probable
    nodes the deepest wins, and then the lowest id.
    """
    node_probs = probs if reduce is None else reduce_nodes(probs, hierarchy, reduce)
    order = np.lexsort((-np.arange(hierarchy.num_nodes), hierarchy.depths))
    _, size_of = np.unique(hierarchy.class_counts, return_inverse=True)
    probs, of_size = jnp.minimum(node_probs, 1), partition(size_of)
    best = max_over(probs, of_size)
    ranks = column(np.argsort(order), probs).astype(probs.dtype)
    rank = max_over(jnp.where(probs == _take(best, size_of), ranks, 0), of_size)
    return best, jnp.asarray(order)[rank.astype(int)]


@functools.partial(per_example, static_argnums=2)
def best_of_each_level(probs: jax.Array, levels: tuple[Level, ...], reduce: Reduction) -> jax.Array:
    """The probability [..., levels] of the likeliest group. NaN counts as 0."""
    probs = jnp.where(jnp.isnan(probs), 0, probs)
    # No group is less likely than its classes, so only groups of several classes are reduced.
    unions = [groups[np.flatnonzero(sizes(groups) > 1)] for groups in map(sets.members, levels)]
    best = probs.max(0)
    return jnp.stack(
        [jnp.maximum(best, reduce(probs, each).max(0)) if each.nnz else best for each in unions]
    )
