"""The softmax losses' kernel for one label in a tree: -sum_l c_l log P(its group at level l).

A group is selected by comparing each class's group with the label's, so no logit is moved,
whatever the order of the classes.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.kernels.numerics import SAFE_GAP, Pair, safe_divide, safe_log, safe_peak, weighted_nll
from hierjax.sharding import compiler_may_shard

# More blocks leave fewer partial sums to store, but from about 50 XLA is ten times slower.
_BLOCKS = 10, 20


def nested_log_loss(
    logits: jax.Array, labels: jax.Array, group_of: np.ndarray, coefficients: jax.Array
) -> Pair:
    """The loss [n] and its gradient [n, K].

    Args:
        logits: [n, K].
        labels: [n] classes.
        group_of: [levels, K], from the classes up. Each level's groups hold those below.
        coefficients: [n, levels].
    """
    # The denominator is one more level, with a single group.
    group_of = np.pad(group_of, ((0, 1), (0, 0))).astype(np.min_scalar_type(-logits.shape[1]))
    label_groups = jnp.asarray(group_of.T)[labels]

    def by_innermost_group(values: jax.Array) -> jax.Array:
        """[levels, n] to [n, K]: each class takes the value of the smallest group that holds it."""
        picked = values[-1, :, None]
        for level in reversed(range(len(group_of) - 1)):
            inside = group_of[None, level] == label_groups[:, level, None]
            picked = jnp.where(inside, values[level, :, None], picked)
        return picked

    @jax.jit  # Traced once for both platforms.
    def from_group_peaks() -> tuple[jax.Array, ...]:
        constant = jax.lax.stop_gradient(logits)
        peaks = safe_peak(_reduce_groups(constant, label_groups, group_of, largest=True))
        masses = _reduce_groups(logits, label_groups, group_of, peaks=peaks)
        return jnp.exp(logits - by_innermost_group(peaks)), peaks, masses

    def from_one_peak_if_safe() -> tuple[jax.Array, ...]:
        top = safe_peak(logits.max(1, keepdims=True))
        label_logits = jnp.take_along_axis(logits, labels[:, None], 1, mode="clip")

        def from_one_peak() -> tuple[jax.Array, ...]:
            exps = jnp.exp(logits - top)
            masses = _reduce_groups(exps, label_groups[:, 1:-1], group_of[1:-1])
            masses = jnp.concatenate([jnp.exp(label_logits - top).T, masses, exps.sum(1)[None]])
            return exps, jnp.broadcast_to(top.T, masses.shape), masses

        return jax.lax.cond((top - label_logits < SAFE_GAP).all(), from_one_peak, from_group_peaks)

    # The branch spares a CPU most of the exponentials, but would make a GPU wait for the host.
    exps, peaks, masses = jax.lax.platform_dependent(
        cpu=from_one_peak_if_safe, default=from_group_peaks
    )
    log_masses = safe_log(masses)
    log_probs = (peaks - peaks[-1:]) + (log_masses - log_masses[-1:])
    loss = functools.reduce(jnp.add, weighted_nll(coefficients.T, log_probs[:-1]))

    mass_grads = jnp.concatenate([-coefficients.T, functools.reduce(jnp.add, coefficients.T)[None]])
    mass_grads = safe_divide(mass_grads, masses)
    level_grads = [mass_grads[-1]]
    scales = jnp.exp(peaks[:-1] - peaks[1:])
    for scale, mass_grad in zip(scales[::-1], mass_grads[-2::-1], strict=True):
        level_grads.insert(0, mass_grad + scale * level_grads[0])
    return loss, by_innermost_group(jnp.stack(level_grads)) * exps


def _reduce_groups(
    values: jax.Array,
    label_groups: jax.Array,
    group_of: np.ndarray,
    *,
    peaks: jax.Array | None = None,
    largest: bool = False,
) -> jax.Array:
    """[levels, n]: over the label's groups, the sum of values or exp(value - peak), or the max."""
    zero, lowest = np.array([0, -np.inf], values.dtype)

    def reduce_part(start: int, blocks: int, width: int) -> jax.Array:
        columns = slice(start, start + blocks * width)
        inside = group_of[:, columns].reshape(1, -1, blocks, width) == label_groups[..., None, None]
        members = values[:, columns].reshape(values.shape[0], 1, blocks, width)
        members = jnp.where(inside, members, lowest if largest or peaks is not None else zero)
        if peaks is not None:
            members = jnp.exp(members - peaks.T[..., None, None])
        if compiler_may_shard():  # Devices can only combine their classes by a plain max or sum.
            return members.max(2).max(-1) if largest else members.sum(2).sum(-1)
        # XLA's CPU library would store a masked copy for each level. It does not recognise max and
        # add in these forms, so XLA fuses the mask into a first reduction over a few blocks.
        if largest:
            return jax.lax.reduce(members, lowest, lambda a, b: -jnp.minimum(-a, -b), [2]).max(-1)
        return jax.lax.reduce(members, zero, lambda a, b: a - -b, [2]).sum(-1)

    blocks = int(np.clip(np.sqrt(values.shape[1]), *_BLOCKS))
    width, rest = divmod(values.shape[1], blocks)
    parts = [reduce_part(*part) for part in [(0, rest, 1), (rest, blocks, width)] if all(part[1:])]
    return functools.reduce(jnp.maximum if largest else jnp.add, parts).T
