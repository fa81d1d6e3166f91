"""Fast kernels for the multi-level and the hierarchical cross-entropy.

The kind of target selects the kernel: nested groups for an id in a tree, a few overlapping sets
for an id in a DAG, and every group for a mixture of classes.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax import checks
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.level_sums import plan_levels
from hierjax.kernels.mixture_likelihood import mixture_log_loss
from hierjax.kernels.nested_likelihood import nested_log_loss
from hierjax.kernels.numerics import Pair
from hierjax.kernels.reductions import look_up, map_examples
from hierjax.kernels.rowwise import map_rows, rowwise_loss
from hierjax.kernels.set_likelihood import SetPlan, plan_sets, set_log_loss
from hierjax.kernels.sets import Sets

_ROWS_PER_CHUNK = 2**16


def fast_cross_entropy(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    weights: jax.Array,
    smoothing: jax.Array | None,
    coarse_labels: bool,
) -> jax.Array:
    """The multi-level cross-entropy. For unsmoothed ids, only the label's groups are computed."""
    weights = weights.astype(logits.dtype)
    # With cut="steps", the groups that an inner node touches need not form one group above.
    nests = not coarse_labels or (hierarchy.is_tree and hierarchy.cut != "steps")
    nests = nests and all(plan.groups_are_cells for plan in plan_levels(hierarchy, len(weights)))
    kernel = _tree_kernel if nests else _dag_kernel
    id_kernel = functools.partial(kernel, hierarchy=hierarchy, coarse_labels=coarse_labels)
    mixture_kernel = functools.partial(_mixture_kernel, hierarchy=hierarchy)

    is_mixture = labels.shape == logits.shape
    if smoothing is None and not is_mixture:
        return rowwise_loss(id_kernel, logits, labels, weights)
    loss = rowwise_loss(mixture_kernel, logits, labels, weights, smoothing)
    if smoothing is not None and coarse_labels and not is_mixture:
        coarse = jnp.where(labels >= hierarchy.num_classes, labels, -1)
        loss += rowwise_loss(id_kernel, logits, coarse, (1 - smoothing) * weights)
    return loss


def fast_hxe(
    logits: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
    alpha: jax.Array,
    coarse_labels: bool,
) -> jax.Array:
    """The hierarchical cross-entropy, from the nodes on the label's path alone."""
    by_depth = dataclasses.replace(hierarchy, cut="depth")
    depths = np.arange(len(hierarchy.levels), 0, -1, dtype=checks.widen(logits).dtype)[None]

    def kernel(logits: jax.Array, labels: jax.Array, alpha: jax.Array) -> Pair:
        label_depth = jnp.asarray(hierarchy.depths)[labels][:, None]
        # The sum telescopes: a node's weight is that of its step minus that of the next.
        kept = jnp.where(depths < label_depth, -jnp.expm1(-alpha), depths == label_depth)
        weights = (kept * jnp.exp(-alpha * (depths - 1))).astype(logits.dtype)
        return _along_path(logits, labels, weights, by_depth, coarse_labels)

    return rowwise_loss(kernel, logits, labels, alpha)


def _mixture_kernel(
    logits: jax.Array,
    labels: jax.Array,
    weights: jax.Array,
    smoothing: jax.Array | None,
    hierarchy: Hierarchy,
) -> Pair:
    """An id counts as a mixture of one class, or of none if it is an inner node."""

    def chunk_kernel(logits: jax.Array, labels: jax.Array) -> Pair:
        is_mixture, classes = labels.ndim == 2, np.arange(hierarchy.num_classes)[:, None]
        targets = (labels if is_mixture else classes == labels[None]).astype(logits.dtype)
        mass = targets.sum(0) if is_mixture else labels >= 0
        if smoothing is not None:
            unmasked = (logits != -jnp.inf).astype(logits.dtype)
            uniform = smoothing * mass / jnp.maximum(unmasked.sum(0), 1)
            targets = (1 - smoothing) * targets + uniform[None] * unmasked
        # A row without a label is padding, whose logits may be NaN.
        logits = jnp.where((mass == 0)[None] & ~(logits < jnp.inf), 0, logits)
        return mixture_log_loss(logits, targets, plan_levels(hierarchy, len(weights)), weights)

    return map_examples(chunk_kernel, logits, labels)


def _tree_kernel(
    logits: jax.Array,
    labels: jax.Array,
    weights: jax.Array,
    hierarchy: Hierarchy,
    coarse_labels: bool,
) -> Pair:
    coefficients = jnp.broadcast_to(weights, (labels.shape[0], len(weights)))
    if coarse_labels:
        # An inner node has the same term at all levels up to its own, which takes their weights.
        class_of = _label_classes(hierarchy, coarse_labels)
        sizes = [
            np.bincount(level.group_of)[level.group_of[class_of]] for level in hierarchy.levels
        ]
        level_of_node = (np.stack(sizes) < hierarchy.class_counts).sum(0)
        first = jnp.asarray(level_of_node)[labels][:, None]
        levels = np.arange(len(hierarchy.levels))[None]
        padded = jnp.pad(weights, (0, levels.size - len(weights)))[None]
        coefficients = jnp.where(levels == first, padded.cumsum(1), (levels > first) * padded)
    return _along_path(logits, labels, coefficients, hierarchy, coarse_labels)


def _along_path(
    logits: jax.Array, labels: jax.Array, weights: jax.Array, hierarchy: Hierarchy, coarse: bool
) -> Pair:
    """The loss and gradient for `weights` [n, levels], where the levels' groups nest."""
    group_of = np.stack([level.group_of for level in hierarchy.levels[: weights.shape[1]]])
    class_of = _label_classes(hierarchy, coarse)

    def chunk_kernel(logits: jax.Array, labels: jax.Array, weights: jax.Array) -> Pair:
        loss, gradient = nested_log_loss(logits, jnp.asarray(class_of)[labels], group_of, weights)
        # A row without a label is padding, whose logits may be NaN.
        return jnp.where(labels < 0, 0, loss), jnp.where(labels[:, None] < 0, 0, gradient)

    return map_rows(chunk_kernel, _ROWS_PER_CHUNK, logits, labels, weights)


def _label_classes(hierarchy: Hierarchy, coarse_labels: bool) -> np.ndarray:
    """For each label, one of its classes."""
    if coarse_labels:
        return sets.first_members(sets.classes_under(hierarchy))
    return np.arange(hierarchy.num_classes)


def _dag_kernel(
    logits: jax.Array,
    labels: jax.Array,
    weights: jax.Array,
    hierarchy: Hierarchy,
    coarse_labels: bool,
) -> Pair:
    terms = _terms(hierarchy, len(weights), coarse_labels)
    set_ids, fractions = look_up(terms.of_label, labels)
    coefficients = fractions * weights[jnp.asarray(terms.level_of_set)[set_ids]]
    class_of = jnp.asarray(_label_classes(hierarchy, coarse_labels))[labels]
    return set_log_loss(logits, set_ids, coefficients, class_of, terms.plan)


class _Terms(NamedTuple):
    of_label: Sets  # [labels, sets]: each label's sets, with their fractions of a level's weight
    level_of_set: np.ndarray
    plan: SetPlan


@functools.lru_cache(maxsize=16)
def _terms(hierarchy: Hierarchy, num_levels: int, coarse_labels: bool) -> _Terms:
    num_ids = checks.count_labels(hierarchy, coarse_labels)
    inner_nodes = np.arange(hierarchy.num_classes, num_ids)
    parts, labels_of_sets, level_of_set = [], [], []
    for index, level in enumerate(hierarchy.levels[:num_levels]):
        # A class's share of a group is also the group's fraction of that class's term.
        groups = sets.shares(level)
        parts.append(groups)
        labels_of_sets.append(groups.copy())
        labels_of_sets[-1].resize((len(level), num_ids))
        if coarse_labels:
            touched = sets.classes_under(hierarchy)[inner_nodes] @ groups.T
            parts.append(sets.support(touched @ groups))
            rows = np.arange(len(inner_nodes))
            labels_of_sets.append(sets.from_pairs(rows, inner_nodes, (len(rows), num_ids)))
        level_of_set.append(np.full(len(level) + len(inner_nodes), index, np.int32))
    of_label = sets.stack(labels_of_sets).T.tocsr()
    return _Terms(of_label, np.concatenate(level_of_set), plan_sets(sets.stack(parts)))
