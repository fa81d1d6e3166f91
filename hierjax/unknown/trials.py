"""The weights of an `UnknownModel`: a logistic regression on trials with classes hidden.

A trial has these options: a known class, or the unknown class of one of the inner nodes.
"""

from collections.abc import Iterator

import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.unknown.model import FITTED_SHARE
from hierjax.unknown.similarity import (
    NUM_FEATURES,
    NUM_KINDS,
    as_if_unseen,
    kinds_of_nodes,
    node_features,
)
from hierjax.unknown.simulation import known_ancestors

# The trials with the class, without it, without a larger group, without the whole branch of the
# root, and with each coordinate taken from another example. Last, without weight, as they are.
_SHARES = np.array([1 - FITTED_SHARE, *(FITTED_SHARE * np.array([0.7, 0.05, 0.15, 0.1])), 0])
_BLOCK = 256
_NEAREST_OPTIONS, _OTHER_OPTIONS = 16, 8
_RIDGE = 1e-4
_IMPOSSIBLE = -1e4


def fit_weights(
    similar: np.ndarray,
    shuffled: np.ndarray,
    typical: np.ndarray,
    typical_without: np.ndarray,
    classes: np.ndarray,
    present: np.ndarray,
    closing: np.float32,
    hierarchy: Hierarchy,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and each example's probability of being foreign while its class is known.

    Args:
      similar: [K, n], of examples that the centres have not seen.
      shuffled: [K, n], of embeddings that belong to no class.
      typical: [K], as in `UnknownModel`.
      typical_without: [n], that of each example's class, had the example not counted.
      classes: [n], the examples' classes.
      present: [K], whether each class has centres.
      closing: That of `as_if_unseen`.
      hierarchy: A tree or a DAG.
    """
    parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in _SHARES]
    for start in range(0, len(classes), _BLOCK):
        block = slice(start, start + _BLOCK)
        is_own = np.arange(len(present))[:, None] == classes[block]
        usual = np.where(is_own, typical_without[block], typical[:, None]).astype(np.float32)
        known, *hidden = _ways_to_hide(classes[block], present, hierarchy)
        parts[0].append(_options(similar[:, block], usual, *known, hierarchy))
        for part, (left, right) in zip(parts[1:-2], hidden, strict=True):
            near = as_if_unseen(similar[:, block], left, closing)
            part.append(_options(near, usual, left, right, hierarchy))
        parts[-2].append(_options(shuffled[:, block], usual, known[0], known[1] + 1, hierarchy))
        parts[-1].append(_options(similar[:, block], usual, present[:, None], known[1], hierarchy))
    blocks = [block for part in parts for block in part]
    design, offsets = (np.concatenate(arrays, axis=1) for arrays in zip(*blocks, strict=True))
    weights, probs = _regression(design, offsets, np.repeat(_SHARES / len(classes), len(classes)))
    return weights.reshape(NUM_KINDS, NUM_FEATURES), probs[1, -len(classes) :]


def _ways_to_hide(
    classes: np.ndarray, present: np.ndarray, hierarchy: Hierarchy
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each way to hide, the classes [K, n] that are left and the right option [n]."""
    rows, under = np.arange(len(classes)), sets.classes_under(hierarchy)
    # A known class loses a sibling, or the weights would learn that a full group means "known".
    is_own = np.arange(len(present))[:, None] == classes
    is_sibling = (under[known_ancestors(hierarchy)[classes]].toarray().T > 0) & ~is_own
    draws = np.random.default_rng(0).random(is_own.shape, np.float32) * is_sibling
    yield present[:, None] & (is_own | (draws < draws.max(0))), np.zeros(len(classes), int)
    lineages = hierarchy.lineages(classes)
    top = (lineages != hierarchy.root).sum(1) - 1
    between = np.minimum(1 + rows % np.maximum(top - 1, 1), top)
    for steps in (0, between, top):
        left = present[:, None] & (under[lineages[rows, steps]].toarray().T == 0)
        left = np.where(left.any(0), left, present[:, None] & (under[classes].toarray().T == 0))
        is_left = (under @ left.astype(np.float32))[lineages, rows[:, None]] > 0
        yield left, 1 + lineages[rows, is_left.argmax(1)] - hierarchy.root


def _options(
    similar: np.ndarray,
    typical: np.ndarray,
    present: np.ndarray,
    right: np.ndarray,
    hierarchy: Hierarchy,
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs [options, n, weights] of each option's logit, and its offset [options, n].

    The right option comes first, then the known classes and the root's unknown class. Of many
    nodes, the nearest follow, and a few others that stand for the rest.
    """
    columns, is_node = node_features(similar, typical, present, hierarchy)
    features, trials = np.stack(np.broadcast_arrays(*columns), -1), np.arange(len(right))
    features = np.insert(features, 1, 0, axis=0)
    offsets = np.where(np.insert(is_node, 1, True, axis=0), 0 * features[..., 0], _IMPOSSIBLE)
    nearness = features[..., 1] + offsets
    nearness[:2], nearness[right, trials] = 1e6, 2e6
    order = np.argsort(-nearness, axis=0, kind="stable")
    stride = max((len(order) - _NEAREST_OPTIONS) // _OTHER_OPTIONS, 1)
    order = np.concatenate(
        [order[:_NEAREST_OPTIONS], order[_NEAREST_OPTIONS + stride // 2 :: stride]]
    )
    offsets = offsets[order, trials]
    offsets[_NEAREST_OPTIONS:] += np.log(stride)
    is_kind = np.eye(NUM_KINDS, dtype=bool)[np.insert(kinds_of_nodes(hierarchy), 1, 0)[order]]
    design = is_kind[..., None] * features[order, trials][..., None, :]
    return design.reshape(*order.shape, -1), offsets


def _regression(
    design: np.ndarray, offsets: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights that make the first option likeliest, and each option's probability."""
    from scipy import optimize, special

    flat = design.reshape(-1, design.shape[-1])

    def log_probs(weights: np.ndarray) -> np.ndarray:
        logits = (flat @ weights.astype(np.float32)).reshape(offsets.shape) + offsets
        return special.log_softmax(logits, axis=0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_probs(weights)
        errors = (np.exp(logs) - np.eye(len(logs), 1)) * shares
        gradient = errors.ravel().astype(np.float32) @ flat + _RIDGE * weights
        return -logs[0] @ shares + _RIDGE * weights @ weights / 2, gradient

    def hessian(weights: np.ndarray) -> np.ndarray:
        probs = np.exp(log_probs(weights))
        centred = design - np.einsum("on,onw->nw", probs, design)
        rows = (centred * np.sqrt(probs * shares, dtype=np.float32)[..., None]).reshape(flat.shape)
        return rows.T @ rows + _RIDGE * np.eye(len(weights))

    start, options = np.zeros(flat.shape[1]), {"gtol": 1e-4, "maxiter": 40}
    found = optimize.minimize(loss, start, (), "trust-exact", True, hessian, options=options).x
    return found.astype(np.float32), np.exp(log_probs(found))
