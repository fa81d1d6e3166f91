"""Fits an `UnknownModel` on training embeddings, without any example of an unseen class."""

import numpy as np
from numpy.typing import ArrayLike

from hierjax import checks
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.unknown.centres import fit_centres, ranks_within
from hierjax.unknown.evidence import (
    NUM_FEATURES,
    NUM_KINDS,
    Centres,
    kinds_of_nodes,
    node_features,
    similarities,
)
from hierjax.unknown.model import FITTED_SHARE, UnknownModel

_EXAMPLES, _PER_CLASS = 20_000, (4, 256)
_TRIALS = 1500
_BLOCK = 256
_NEAREST_NODES, _OTHER_NODES = 16, 8
_SHARES = (1 - FITTED_SHARE, 0.7 * FITTED_SHARE, 0.1 * FITTED_SHARE, 0.2 * FITTED_SHARE)
_RIDGE = 1e-4
_FALSE_ALARMS = 0.02
_UNIT = 0.5
_TYPICAL = 3
_LIMIT = 0.5


def unseen_share(labels: np.ndarray, groups: np.ndarray) -> float:
    """The share of new inputs that are expected to belong to classes which the data lack.

    It is the share of examples whose group is the only one of their class (Good, 1953). Those are
    never held out, so the hold-out does not show how often a class is new.
    """
    pairs = np.unique(np.stack([labels, groups], axis=1), axis=0)
    classes, counts = np.unique(pairs[:, 0], return_counts=True)
    has_one_label = np.bincount(pairs[:, 1])[groups] == 1
    is_alone = has_one_label & np.isin(labels, classes[counts == 1])
    return float(is_alone[labels >= 0].mean()) if (labels >= 0).any() else 0.0


def examples_to_fit_on(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """The indices of a bounded random sample of each class. `fit_unknown` needs no others."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[(labels[order] >= 0) & (labels[order] < num_classes)]
    return np.sort(
        order[ranks_within(labels[order]) < np.clip(_EXAMPLES // num_classes, *_PER_CLASS)]
    )


def fit_unknown(
    embeddings: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    groups: ArrayLike | None = None,
) -> UnknownModel | None:
    """Learns how inputs of unseen classes look, by hiding known classes in turn.

    Args:
        embeddings: [n, D], of the training examples.
        labels: [n] node ids. Only examples of a class are used.
        hierarchy: A tree or a DAG.
        groups: [n]. Examples with one value are related, such as the photos of a burst.

    Returns:
        The model, or None if the examples are too few: it takes two classes, and some unrelated
        examples of one class.
    """
    checks.check_hierarchy(hierarchy)
    embeddings, count = checks.as_numpy(embeddings), hierarchy.num_classes
    if embeddings.ndim != 2 or not embeddings.shape[1]:
        raise InputError(f"embeddings must have the shape [n, D], not {embeddings.shape}.")
    labels = np.asarray(checks.check_labels(labels, embeddings.shape[:1], hierarchy.num_nodes))
    groups = np.arange(len(labels)) if groups is None else checks.as_numpy(groups)
    if groups.shape != labels.shape:
        raise InputError(f"groups must have the shape {labels.shape}, not {groups.shape}.")
    groups = np.unique(groups, return_inverse=True)[1]
    unseen = np.float32(unseen_share(labels, groups))
    random = np.random.default_rng(0)
    rows = random.permutation(examples_to_fit_on(labels, count))
    embeddings, labels, groups = embeddings[rows].astype(np.float32), labels[rows], groups[rows]
    if not np.isfinite(embeddings).all():
        raise InputError("embeddings holds NaN or infinity.")
    is_trial = _trial_examples(labels, groups)
    if len(np.unique(labels)) < 2 or is_trial.sum() < 4:
        return None

    first = fit_centres(embeddings[~is_trial], labels[~is_trial], count)
    trials, classes = embeddings[is_trial][:_TRIALS], labels[is_trial][:_TRIALS]
    similar = similarities(first, trials)
    own = similar[classes, np.arange(len(classes))]
    spread = np.float32(_UNIT * (own - similar[first.counts > 0].mean(0)).std() or 1)
    gaps = (own - own.mean()) / spread
    sums, counts = np.bincount(classes, gaps, count), np.bincount(classes, minlength=count)
    typical = (sums / (counts + _TYPICAL)).astype(np.float32)
    first = first._replace(spread=spread)
    # An example's own similarity must not be part of what is typical of its class.
    without = (sums[classes] - gaps) / (counts[classes] - 1 + _TYPICAL)
    weights, foreign = _fit_weights(
        first._replace(typical=typical), similar / spread, classes, without, hierarchy
    )
    limit = max(_LIMIT, np.quantile(foreign, 1 - _FALSE_ALARMS))
    centres = fit_centres(embeddings, labels, count)._replace(spread=spread, typical=typical)
    return UnknownModel(*centres, weights, np.float32(limit), unseen)


def _trial_examples(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Marks every fourth group of each class, from the second on, so that each keeps examples."""
    _, firsts, of_example = np.unique(groups, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    ranks = np.empty(len(firsts), int)
    ranks[order] = ranks_within(labels[firsts[order]])
    is_trial = ranks[of_example] % 4 == 1
    return is_trial & np.isin(labels, labels[~is_trial])


def _fit_weights(
    centres: Centres,
    similar: np.ndarray,
    classes: np.ndarray,
    without: np.ndarray,
    hierarchy: Hierarchy,
) -> tuple[np.ndarray, np.ndarray]:
    from scipy import optimize, special

    under = sets.classes_under(hierarchy)
    root, random = hierarchy.root, np.random.default_rng(0)
    kinds = kinds_of_nodes(hierarchy)
    designs, offsets, shares = [], [], []
    lineages = hierarchy._topology.lineages(classes)
    lengths = (lineages != root).sum(1)
    rows = np.arange(len(classes))
    middle = lineages[rows, np.minimum(random.integers(1, np.maximum(lengths - 1, 2)), lengths - 1)]
    for share, hidden in zip(
        _SHARES, (None, classes, middle, lineages[rows, lengths - 1]), strict=True
    ):
        for start in range(0, len(classes), _BLOCK):
            block = slice(start, start + _BLOCK)
            part = similar[:, block]
            n = part.shape[1]
            present = np.broadcast_to(centres.counts[:, None] > 0, part.shape)
            if hidden is not None:
                present = present & (under[hidden[block]].toarray().T == 0)
            present = present | ~present.any(0)
            typical = np.repeat(centres.typical[:, None], n, 1)
            typical[classes[block], np.arange(n)] = without[block]
            features, is_node = node_features(typical, part, present, hierarchy)
            features = np.stack(np.broadcast_arrays(*features), -1)
            # Options: 0 known, 1 root, 1 + i the inner node i.
            target = np.zeros(n, int)
            if hidden is not None:
                line = lineages[block, 1:] - root
                target = 1 + line[np.arange(n), is_node[line, np.arange(n)[:, None]].argmax(1)]
            features = np.concatenate([features[:1], 0 * features[:1], features[1:]])
            offset = np.where(np.concatenate([is_node[:1], is_node]), 0.0, -1e4)
            nearness = features[..., 1] + offset
            nearness[:2] = 1e6
            nearness[target, np.arange(n)] = 2e6
            order = np.argsort(-nearness, axis=0, kind="stable")
            rest = len(order) - _NEAREST_NODES
            weight = 0.0
            if rest > _OTHER_NODES:
                picks = _NEAREST_NODES + (
                    (np.arange(_OTHER_NODES) + 0.5) * rest / _OTHER_NODES
                ).astype(int)
                order = order[np.append(np.arange(_NEAREST_NODES), picks)]
                weight = np.log(rest / _OTHER_NODES)
            chosen = features[order, np.arange(n)]
            offset = offset[order, np.arange(n)]
            offset[_NEAREST_NODES:] += weight
            hot = np.eye(NUM_KINDS, dtype=np.float32)[np.append(0, kinds)[order]]
            designs.append((hot[..., None] * chosen[..., None, :]).reshape(len(order), n, -1))
            offsets.append(offset)
            shares.append(np.full(n, share / len(classes)))
    design, offset, share = (
        np.concatenate(designs, 1),
        np.concatenate(offsets, 1),
        np.concatenate(shares),
    )
    flat = design.reshape(-1, design.shape[-1])
    ridge = _RIDGE

    def logs(w):
        return special.log_softmax((flat @ w.astype("f")).reshape(offset.shape) + offset, 0)

    def loss(w):
        log = logs(w)
        p = np.exp(log)
        p[0] -= 1
        return -log[0] @ share + ridge * w @ w / 2, (p * share).ravel().astype(
            "f"
        ) @ flat + ridge * w

    def hessian(w):
        p = np.exp(logs(w)).astype("f")
        d = (design - np.einsum("on,onf->nf", p, design)) * np.sqrt(p * share.astype("f"))[
            ..., None
        ]
        d = d.reshape(flat.shape)
        return d.T @ d + ridge * np.eye(len(w))

    w = optimize.minimize(
        loss,
        np.zeros(flat.shape[1]),
        jac=True,
        hess=hessian,
        method="trust-exact",
        options={"gtol": 1e-4, "maxiter": 30},
    ).x
    return w.reshape(NUM_KINDS, NUM_FEATURES).astype(np.float32), np.exp(logs(w)[1, : len(classes)])
