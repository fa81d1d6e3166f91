"""Sums over the groups of every level, each built from the sums one level below.

A level's *cells* are the sets of classes that neither it nor any level above tells apart. So cells
nest, even where groups overlap, and every group is made of cells. In a tree the two are the same.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.reductions import sum_over
from hierjax.kernels.sets import Sets

# Inclusion-exclusion over more groups than this would lose precision.
_MAX_SUBSET = 8


class LevelPlan(NamedTuple):
    """How to sum one level. The cells of level 0, and those below them, are the classes."""

    cells: Sets  # [cells, cells below]
    groups: Sets  # [groups, cells]

    @property
    def groups_are_cells(self) -> bool:
        """Whether the cells are the groups."""
        return self.groups.nnz == self.groups.shape[0] == self.groups.shape[1]


@functools.lru_cache(maxsize=16)
def plan_levels(hierarchy: Hierarchy, num_levels: int) -> list[LevelPlan]:
    """One plan per level, from level 0 up. Cells are numbered by their first class."""
    levels = hierarchy.levels[:num_levels]
    cell_of = [np.zeros(hierarchy.num_classes, np.int64)]
    for level in reversed(levels):
        key = level.group_of if level.is_partition else sets.distinct(sets.members(level).T)[1]
        keys = cell_of[0] * hierarchy.num_classes + key
        _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        cell_of.insert(0, np.argsort(np.argsort(first))[cell])
    classes = [sets.partition(cells) for cells in cell_of[:-1]]
    return [
        LevelPlan(sets.support(current @ below.T), sets.support(sets.members(level) @ current.T))
        for level, current, below in zip(levels, classes, [classes[0], *classes], strict=False)
    ]


def sum_up(values: jax.Array, plans: list[LevelPlan]) -> list[jax.Array]:
    """[K, ...] to one [cells, ...] array of sums per level."""
    return list(itertools.accumulate((plan.cells for plan in plans), sum_over, initial=values))[1:]


def sum_down(values: list[jax.Array], plans: list[LevelPlan]) -> jax.Array:
    """For each class, the sum over the levels of its cell's value."""
    total = values[-1]
    for plan, below in zip(plans[:0:-1], values[-2::-1], strict=True):
        total = below + sum_over(total, plan.cells.T.tocsr())
    return total


def sum_levels(values: jax.Array, hierarchy: Hierarchy) -> list[jax.Array]:
    """[K, ...] to one [groups, ...] array of sums per level."""
    plans = plan_levels(hierarchy, len(hierarchy.levels))
    return [sum_over(s, plan.groups) for s, plan in zip(sum_up(values, plans), plans, strict=True)]


def score_levels(probs: jax.Array, hierarchy: Hierarchy, scores: str) -> list[jax.Array]:
    """[K, ...] to [groups, ...] per level: a softmax's sums, or -log(1 - union) for sigmoids.

    The logarithm is a sum too, and still orders unions that would all round to 1.
    """
    values = -jnp.log1p(-jnp.minimum(probs, 1)) if scores == "sigmoid" else probs
    return sum_levels(values, hierarchy)


def sum_relatives(values: jax.Array, plan: LevelPlan) -> jax.Array:
    """For each cell, the sum over the cells that share a group with it, each counted once."""
    if plan.groups_are_cells:
        return values
    left, right = _factor_relatives(plan.groups.T.tocsr())
    return sum_over(sum_over(values, right), left)


def _factor_relatives(groups_of: Sets) -> tuple[Sets, Sets]:
    """Two sparse factors of the [cells, cells] matrix of shared groups, which may be dense.

    Two cells' common groups have one more non-empty subset of odd size than of even size, unless
    there are none. A cell in so many groups that they have more subsets than members is *wide*,
    and lists its relatives instead.
    """
    count, widths = groups_of.shape[0], sets.sizes(groups_of)
    listing = np.minimum(groups_of @ groups_of.sum(axis=0), count)
    costs = [
        np.exp2(widths[widths <= limit]).sum() + listing[widths > limit].sum()
        for limit in range(1, _MAX_SUBSET + 1)
    ]
    is_wide = widths > 1 + np.argmin(costs)
    narrow = sets.select(np.flatnonzero(~is_wide), count)
    wide = sets.select(np.flatnonzero(is_wide), count)

    holders, signs = _subsets(narrow @ groups_of)
    holders = holders @ narrow
    listed = sets.support(wide @ groups_of @ groups_of.T)
    left = sets.stack([holders.multiply(signs[:, None]), wide, listed @ narrow.T @ narrow])
    return left.T.tocsr(), sets.stack([holders, listed, wide])


def _subsets(groups_of: Sets) -> tuple[Sets, np.ndarray]:
    """[subsets, cells]: the cells that lie in all of some groups, and each such set's sign."""
    groups_of, widths = groups_of.sorted_indices(), sets.sizes(groups_of)
    holders, signs = [groups_of.T[:0]], [np.zeros(0)]
    for size in range(1, widths.max(initial=0) + 1):
        picks = np.array(list(itertools.combinations(range(widths.max()), size)))
        cells, pick = np.nonzero(picks[:, -1] < widths[:, None])
        subsets = groups_of.indices[groups_of.indptr[cells, None] + picks[pick]]
        distinct, subset = np.unique(subsets, axis=0, return_inverse=True)
        holders.append(sets.from_pairs(subset.ravel(), cells, (len(distinct), len(widths))))
        signs.append(np.full(len(distinct), -((-1.0) ** size)))
    # Subsets with the same cells mostly cancel, which is better done here than in float32.
    merged, indices = sets.distinct(sets.stack(holders))
    total = np.bincount(indices, np.concatenate(signs), merged.shape[0])
    return merged[np.flatnonzero(total)], total[total != 0]
