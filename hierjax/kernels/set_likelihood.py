"""The softmax losses' kernel for one label whose groups do not nest: -sum_t c_t log P(set t).

Only the sets that an example's label names are computed. A small set is gathered class by class.
Large sets are made of cells: classes that every large set treats alike are summed once, whichever
sets use them. So the cost is a few passes over the logits, in any class order.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.kernels import sets
from hierjax.kernels.numerics import SAFE_GAP, Pair, safe_divide, safe_log, safe_peak, weighted_nll
from hierjax.kernels.reductions import look_up, max_over, sum_over
from hierjax.kernels.rowwise import map_rows
from hierjax.kernels.sets import Sets

_NUMBERS_PER_CHUNK = 2**19


class SetPlan(NamedTuple):
    """Weighted sets of classes, laid out for `set_log_loss`."""

    small: Sets  # [sets, K]; the rows of large sets are empty
    row_of_set: np.ndarray  # [sets] into `cell_shares`, whose row 0 is zeros for the small sets
    cell_shares: np.ndarray  # [1 + large sets, cells]
    cell_of_class: np.ndarray  # [K]


def plan_sets(weighted: Sets) -> SetPlan:
    """Splits sets into small and large, and the classes into cells."""
    # A higher bound means longer gathers, and a lower one more cells.
    is_large = sets.sizes(weighted) > math.sqrt(weighted.shape[1]) / 2
    large, indices = sets.distinct(weighted[np.flatnonzero(is_large)])
    row_of_set = np.zeros(len(is_large), np.int32)
    row_of_set[is_large] = 1 + indices
    cells, cell_of_class = sets.distinct(large.T)

    small = weighted.copy()
    small.data[is_large[sets.owners(small)]] = 0
    small.eliminate_zeros()
    return SetPlan(small, row_of_set, np.pad(cells.T.toarray(), ((1, 0), (0, 0))), cell_of_class)


def set_log_loss(
    logits: jax.Array,
    set_ids: jax.Array,
    coefficients: jax.Array,
    label_classes: jax.Array,
    plan: SetPlan,
) -> Pair:
    """The loss [n] and its gradient [n, K], for `set_ids` and `coefficients` of shape [n, terms].

    A term whose coefficient is 0 is left out, and may name any set or -1. `label_classes` [n]
    names a class that lies in all the other sets of its example.
    """
    peaks, masses = _sum_cells(logits, label_classes, plan)
    summarise = jax.vmap(functools.partial(_summarise, plan=plan))
    width = set_ids.shape[1] * (peaks.shape[1] + int(sets.sizes(plan.small).max()))
    arrays = logits, peaks, masses, set_ids, coefficients
    summary = map_rows(summarise, _NUMBERS_PER_CHUNK // width, *arrays)
    # An example without terms is padding, whose logits may be NaN.
    has_terms = (set_ids >= 0).any(1, keepdims=True)
    return summary.loss, jnp.where(has_terms, _gradient(logits, peaks, summary, plan), 0)


class _Summary(NamedTuple):
    """One example's loss, and its gradient in a form much smaller than the logits."""

    loss: jax.Array
    cell_grad: jax.Array  # [cells]: the gradient of a logit that equals the cell's peak
    members: jax.Array  # [terms, size of the largest small set]
    member_grad: jax.Array  # likewise


def _sum_cells(logits: jax.Array, label_classes: jax.Array, plan: SetPlan) -> Pair:
    """A peak for each cell and the cell's sum of exp(logit - peak), both [n, cells]."""
    cell, cells = plan.cell_of_class, sets.partition(plan.cell_of_class)

    def from_cell_peaks(logits: jax.Array) -> Pair:
        peaks = safe_peak(max_over(jax.lax.stop_gradient(logits.T), cells))
        return peaks.T, sum_over(jnp.exp(logits.T - peaks[cell]), cells).T

    def from_one_peak_if_safe(logits: jax.Array) -> Pair:
        # With the label's logit as the peak, no set's mass can underflow, but it may overflow.
        peak = safe_peak(jnp.take_along_axis(logits, label_classes[:, None], 1))
        gaps = jnp.minimum(logits.T - peak.T, SAFE_GAP + 1)
        masses = sum_over(jnp.exp(gaps), cells).T
        return jax.lax.cond(
            (masses.sum(1) < math.exp(SAFE_GAP)).all(),
            lambda: (jnp.broadcast_to(peak, masses.shape), masses),
            lambda: map_rows(from_cell_peaks, _NUMBERS_PER_CHUNK // len(cell), logits),
        )

    # A branch saves a CPU half of this work, but would make an accelerator wait for the host.
    return jax.lax.platform_dependent(logits, cpu=from_one_peak_if_safe, default=from_cell_peaks)


def _summarise(
    logits: jax.Array,
    cell_peak: jax.Array,
    cell_mass: jax.Array,
    set_ids: jax.Array,
    coefficients: jax.Array,
    plan: SetPlan,
) -> _Summary:
    top = cell_peak.max()
    total_scale = jnp.exp(cell_peak - top)
    total = (total_scale * cell_mass).sum()

    cell_shares = jnp.asarray(plan.cell_shares, logits.dtype)[jnp.asarray(plan.row_of_set)[set_ids]]
    members, member_shares = look_up(plan.small, set_ids)
    cell_logits = jnp.where(cell_shares > 0, cell_peak[None], -jnp.inf)
    member_logits = jnp.where(member_shares > 0, logits[members], -jnp.inf)
    peak = safe_peak(jnp.maximum(cell_logits.max(1), member_logits.max(1)))
    cell_scale = cell_shares * jnp.exp(cell_logits - peak[:, None])
    member_mass = member_shares * jnp.exp(member_logits - peak[:, None])
    mass = (cell_scale * cell_mass[None]).sum(1) + member_mass.sum(1)
    loss = weighted_nll(coefficients, (peak - top) + (safe_log(mass) - safe_log(total))).sum()

    mass_grad = safe_divide(coefficients, mass)[:, None]
    total_grad = safe_divide(coefficients.sum(), total)
    cell_grad = total_grad * total_scale - (mass_grad * cell_scale).sum(0)
    return _Summary(loss, cell_grad, members, -mass_grad * member_mass)


def _gradient(logits: jax.Array, peaks: jax.Array, summary: _Summary, plan: SetPlan) -> jax.Array:
    cell = plan.cell_of_class

    def from_cell_peaks() -> jax.Array:
        return summary.cell_grad[:, cell] * jnp.exp(logits - peaks[:, cell])

    def from_one_peak() -> jax.Array:
        return summary.cell_grad[:, cell] * jnp.exp(logits - peaks[:, :1])

    gradient = jax.lax.platform_dependent(
        cpu=lambda: jax.lax.cond((peaks == peaks[:, :1]).all(), from_one_peak, from_cell_peaks),
        default=from_cell_peaks,
    )
    add = jax.vmap(lambda row, members, grads: row.at[members].add(grads))
    return add(gradient, summary.members, summary.member_grad)
