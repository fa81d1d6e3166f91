"""Draws a hold-out of whole groups."""

import numpy as np

from hierjax.errors import InputError


def hold_out(
    labels: np.ndarray,
    share: float,
    seed: int,
    groups: np.ndarray | None = None,
    spared: np.ndarray | None = None,
    preferred: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted indices to train on and to evaluate on.

    Each label gives up `share` of its groups, rounded, but keeps at least one for training. Groups
    with several labels are drawn together, as if they had a label of their own.

    Args:
      labels: Each example's label.
      share: The share of the groups to hold out.
      seed: The seed of the draw.
      groups: Each example's group, numbered from 0. By default each example is a group.
      spared: Whether each example must be trained on, and its group with it.
      preferred: Whether each is to be held out before any others.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    strata, sizes = _strata(labels, groups), np.bincount(groups)
    is_spared = 2 * sizes > len(labels)
    if spared is not None:
        is_spared[groups[spared]] = True
    is_later = np.ones(len(strata), bool)
    if preferred is not None:
        is_later[groups[preferred]] = False
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    order = shuffled[np.lexsort((is_later[shuffled], is_spared[shuffled], strata[shuffled]))]
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    # Rounding the running total keeps the overall share right when classes are small.
    quotas = np.minimum(np.diff(np.round(np.cumsum(counts) * share), prepend=0), counts - 1)
    if not quotas.any() and len(strata) < len(labels):  # Of two sites, one can still be held out.
        quotas[counts.argmax()] = counts.max() > 1
    is_held = np.zeros(len(strata), bool)
    is_held[order] = np.arange(len(order)) - np.repeat(starts, counts) < np.repeat(quotas, counts)
    held = (is_held & ~is_spared)[groups]
    if not held.any():
        raise InputError(_why_none(len(labels), len(strata), share, spared))
    return np.flatnonzero(~held), np.flatnonzero(held)


def _strata(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, the rank of its label. Groups with several labels share the last rank."""
    distinct, ranks = np.unique(labels, return_inverse=True)
    strata = np.zeros(groups.max() + 1, int)
    strata[groups] = ranks
    strata[groups[strata[groups] != ranks]] = len(distinct)
    return strata


def _why_none(examples: int, groups: int, share: float, spared: np.ndarray | None) -> str:
    advice = "Add examples, or give a validation split."
    if spared is not None and spared.any():
        return f"config.init_from has trained on every example that could be held out. {advice}"
    if groups < examples:
        return (
            f"The {examples:,} examples form {groups:,} group(s) of related ones, which are too "
            f"few to hold some out. Check config.data.group. {advice}"
        )
    return f"{examples} examples are too few to hold out {share:.0%} of them. {advice}"
