"""Small problems whose structure is known."""

import numpy as np

from hierjax.hcoc import HCOCClassifier

# Every test uses these shapes, so that few programs are compiled.
SMALL = {"hidden_layer_sizes": (16,), "batch_size": 32, "steps": 150, "weight_decay": 0.5}
EXCEPTIONS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Weights set how often a row is drawn, so they equal repeated rows in distribution only.",
)


def small_model(**parameters):
    return HCOCClassifier(**{**SMALL, "max_depth": None, "random_state": 0, **parameters})


def planted(groups=4, size=3, rows=40, seed=0):
    """Features, labels, exact posteriors and each class's group. Groups lie far apart."""
    rng = np.random.default_rng(seed)
    group_of = rng.permutation(np.repeat(np.arange(groups), size))
    centres = 4 * np.eye(16)[group_of] + 0.3 * rng.normal(size=(len(group_of), 16))
    labels = rng.permutation(np.repeat(np.arange(len(group_of)), rows))
    features = centres[labels] + 0.7 * rng.normal(size=(len(labels), 16))
    likelihood = np.exp(-np.square(features[:, None] - centres).sum(axis=2) / (2 * 0.7**2))
    return features, labels, likelihood / likelihood.sum(axis=1, keepdims=True), group_of


def groups_of(level):
    return {frozenset(level.members(group).tolist()) for group in range(len(level))}


def partition(group_of):
    return {frozenset(np.flatnonzero(group_of == group).tolist()) for group in set(group_of)}
