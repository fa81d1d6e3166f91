"""Summarises each class's embeddings by a few centres."""

import numpy as np

from hierjax.kernels import sets
from hierjax.unknown.similarity import Centres

_MAX_CENTRES, _NUMBERS_IN_ALL = 32, 2**18
_EXAMPLES_PER_CENTRE = 4
_DAMPED_AXES = 64
_RADIUS = 2.0  # The typical length of an embedding, beside its last coordinate of 1.
_ROUNDS = 4
_REACH = 1.5  # Times the greatest length in training.


def fit_centres(embeddings: np.ndarray, labels: np.ndarray, num_classes: int) -> Centres:
    """From embeddings [n, D] and their classes [n], in a random order."""
    counts = np.bincount(labels, minlength=num_classes)
    mean = embeddings.mean(0)
    centred = embeddings - mean
    class_means = _sums(centred, labels, num_classes) / counts.clip(1)[:, None].astype(np.float32)
    residuals = centred - class_means[labels]
    axes, kept = _damping(residuals[counts[labels] > 1].astype(np.float32))

    def damped(rows: np.ndarray) -> np.ndarray:
        return rows - (rows @ axes.T * (1 - kept)) @ axes

    points = damped(centred)
    scale = np.float32(np.sqrt(np.square(points).sum(1).mean()) / _RADIUS or 1)
    points = np.pad(points / scale, ((0, 0), (0, 1)), constant_values=1)
    found = _k_means(_unit(points), labels, counts)
    return Centres(
        mean=mean,
        scale=scale,
        axes=axes * np.sqrt(1 - kept**2)[:, None],
        points=damped(found[..., :-1]),
        offsets=found[..., -1].copy(),
        counts=counts.astype(np.int32),
        reach=_REACH * np.linalg.norm(points, axis=1).max(),
    )


def _damping(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes [R, D] along which classes vary most, and the factor [R] that evens each out."""
    width = residuals.shape[1]
    rank = min(_DAMPED_AXES, len(residuals) // 4, width)
    if not rank or not residuals.any():
        return np.zeros((1, width), np.float32), np.ones(1, np.float32)
    # Subspace iteration (Halko et al., 2011), whose cost is linear in the width.
    axes = np.random.default_rng(0).standard_normal((width, min(rank + 16, width)), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(residuals.T @ (residuals @ axes))[0]
    along = residuals @ axes
    variances, rotation = np.linalg.eigh(along.T @ along / len(along))
    variances, axes = variances[-rank:].clip(0), (axes @ rotation[:, -rank:]).T
    prior = np.square(residuals).mean()
    return axes, np.sqrt((variances[0] + prior) / (variances + prior))


def _k_means(points: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[M, K, D] unit centres. A class with fewer than M repeats their mean."""
    count = len(counts)
    most = int(np.clip(_NUMBERS_IN_ALL // (count * points.shape[1]), 1, _MAX_CENTRES))
    wanted = np.clip(counts // _EXAMPLES_PER_CENTRE, 1, most)
    slots, most = ranks_within(labels) % wanted[labels], wanted.max()
    for _ in range(_ROUNDS if most > 1 else 1):
        found = _unit(_sums(points, slots * count + labels, most * count)).reshape(most, count, -1)
        slots = np.stack([np.einsum("nd,nd->n", points, x[labels]) for x in found]).argmax(0)
    return np.where(found.any(-1, keepdims=True), found, _unit(found.sum(0)))


def ranks_within(labels: np.ndarray) -> np.ndarray:
    """For each example, how many earlier ones have its label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _sums(rows: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    return sets.partition(owners, count).astype(np.float32) @ rows


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)
