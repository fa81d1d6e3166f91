"""Linear discriminant analysis, as a start from which a linear model needs few steps."""

import numpy as np
from scipy import special

from hierjax.estimators.mlp import Layers
from hierjax.kernels import sets

_SHRINKAGE = 0.1  # Of the covariance, towards a multiple of the identity.
_SCALES = (1, 0.5, 0.25, 0.12, 0.06, 0.03)
_SAMPLE_ROWS, _ROWS_TO_SCALE_BY = 20_000, 1000


def discriminant(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, num_classes: int
) -> Layers:
    """The layer that is best for Gaussian classes with one covariance. Labels are class ids."""
    rng, members = np.random.default_rng(0), sets.partition(labels, num_classes)
    totals = np.maximum(members @ weights, weights.min() / 2)
    means = members.multiply(np.float32(weights / totals[labels])).astype(np.float32) @ features
    rows = rng.permutation(len(labels))[:_SAMPLE_ROWS]
    residuals = features[rows] - means[labels[rows]]
    covariance = (residuals.T @ residuals).astype(float) / len(rows)
    spherical = max(covariance.diagonal().mean(), 1e-3) * np.eye(len(covariance))
    covariance += _SHRINKAGE * (spherical - covariance)
    kernel = np.linalg.solve(covariance, means.T)
    bias, prior = -(means.T * kernel).sum(0) / 2, np.log(totals / totals.sum())

    # Real classes have heavier tails, which makes these logits overconfident.
    rows = rows[:_ROWS_TO_SCALE_BY]
    logits, of_labels = features[rows] @ kernel + bias, (np.arange(len(rows)), labels[rows])
    scale = max(_SCALES, key=lambda x: special.log_softmax(x * logits + prior, 1)[of_labels].sum())
    return [((scale * kernel).astype(np.float32), (scale * bias + prior).astype(np.float32))]
