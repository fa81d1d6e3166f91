"""The softmax losses' kernel for any target in any hierarchy: every group's sum is computed.

The forward pass sums peaks and masses from level 0 up. The backward pass takes one derivative per
cell back down. The class axis comes first.
"""

import functools

import jax
import jax.numpy as jnp

from hierjax.kernels import sets
from hierjax.kernels.level_sums import LevelPlan
from hierjax.kernels.numerics import Pair, safe_divide, safe_log, safe_peak, weighted_nll
from hierjax.kernels.reductions import column, max_over, sum_over, sum_rows
from hierjax.kernels.sets import Sets


def mixture_log_loss(
    logits: jax.Array, targets: jax.Array, plans: list[LevelPlan], weights: jax.Array
) -> Pair:
    """The loss [n] and its gradient [K, n], for logits and targets [K, n]."""
    peaks, masses, scales, sums = [logits], [jnp.ones_like(logits)], [], [targets]
    for plan in plans[1:]:
        peak, scale, mass = _sum_partition(peaks[-1], masses[-1], plan.cells)
        peaks.append(peak)
        masses.append(mass)
        scales.append(scale)
        sums.append(sum_over(sums[-1], plan.cells))
    top = safe_peak(peaks[-1].max(0, keepdims=True))
    scales.append(jnp.exp(peaks[-1] - top))
    total = sum_rows(scales[-1] * masses[-1])[None]

    def nll(weights: jax.Array, peak: jax.Array, mass: jax.Array) -> jax.Array:
        return sum_rows(weighted_nll(weights, (peak - top) + (safe_log(mass) - safe_log(total))))

    losses, mass_grads = [], []
    for plan, weight, peak, mass, target in zip(plans, weights, peaks, masses, sums, strict=True):
        if plan.groups_are_cells:
            losses.append(nll(weight * target, peak, mass))
            mass_grads.append(safe_divide(weight * target, mass))
        else:
            entries, owner = plan.groups.indices, sets.owners(plan.groups)
            split = column(1 / sets.sizes(plan.groups.T.tocsr()), mass).astype(mass.dtype)
            group_weight = weight * sum_over(split * target, plan.groups)
            entry_masses, of_group = (split * mass)[entries], sets.partition(owner)
            group_peak, scale, group_mass = _sum_partition(peak[entries], entry_masses, of_group)
            losses.append(nll(group_weight, group_peak, group_mass))
            entry_grads = safe_divide(group_weight, group_mass)[owner] * scale
            mass_grads.append(split * sum_over(entry_grads, sets.partition(entries)))

    gradient = safe_divide(weights.sum() * sum_rows(sums[-1])[None], total)
    for index in reversed(range(len(plans))):
        gradient = gradient * scales[index] - mass_grads[index]
        gradient = sum_over(gradient, plans[index].cells.T.tocsr())
    return functools.reduce(jnp.add, losses), gradient


def _sum_partition(
    peaks: jax.Array, masses: jax.Array, parts: Sets
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each part's peak, each member's exp(peak) as a multiple of that, and each part's mass."""
    top = safe_peak(max_over(jax.lax.stop_gradient(peaks), parts))
    scales = jnp.exp(peaks - sum_over(top, parts.T.tocsr()))
    return top, scales, sum_over(scales * masses, parts)
