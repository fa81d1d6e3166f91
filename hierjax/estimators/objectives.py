"""What a `HierarchicalClassifier` trains on, and the held-out risk that its settings are chosen by.

The risk is the squared error of the probabilities, which follows accuracy better than a log-loss.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from hierjax import checks, label_sets
from hierjax.errors import InputError
from hierjax.estimators.labels import Targets
from hierjax.hierarchy import Hierarchy
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.kernels import sets
from hierjax.losses import multilevel_cross_entropy
from hierjax.losses.multilabel import node_loss
from hierjax.settings.loss import LossConfig


@dataclasses.dataclass(frozen=True)
class OneLabel:
    """A softmax, for a class or an inner node per row."""

    hierarchy: Hierarchy
    level_weights: tuple[float, ...]
    is_coarse: bool

    # Scaling the logits changes no best class, so settings are compared at their best scale.
    scales: ClassVar[tuple[float, ...]] = (1.0, 0.8, 1.25, 1.6, 2.0)

    @property
    def is_plain(self) -> bool:
        return self.level_weights == (1,) and not self.is_coarse

    def __call__(self, logits: jax.Array, ids: jax.Array) -> jax.Array:
        logits = logits[:, : self.hierarchy.num_classes]
        return multilevel_cross_entropy(
            logits, ids, self.hierarchy, self.level_weights, coarse_labels=self.is_coarse
        )

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.softmax(logits, axis=1)

    def risk(self, probs: np.ndarray, ids: np.ndarray) -> np.ndarray:
        is_right = sets.classes_under(self.hierarchy)[ids].astype(bool).toarray()
        wrong = np.where(is_right, 0, probs)
        return np.square(wrong.sum(1)) + np.square(wrong).sum(1)


@dataclasses.dataclass(frozen=True)
class SeveralLabels:
    """A sigmoid per class, for a row of classes that is padded with -1."""

    hierarchy: Hierarchy

    scales: ClassVar[tuple[float, ...]] = (1.0,)
    is_plain: ClassVar[bool] = False

    def __call__(self, logits: jax.Array, ids: jax.Array) -> jax.Array:
        count, rows = self.hierarchy.num_classes, jnp.arange(len(ids))[:, None]
        multi_hot = jnp.zeros((len(ids), count + 1)).at[rows, ids].set(1)[:, :count]
        return node_loss(logits[:, :count], multi_hot, self.hierarchy, may_underflow=False)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.expit(logits)

    def risk(self, probs: np.ndarray, ids: np.ndarray) -> np.ndarray:
        hierarchy = self.hierarchy
        named = label_sets.node_sets([row[row >= 0] for row in ids], hierarchy)
        truth = label_sets.closed_upward(named, hierarchy).toarray()
        errors = label_sets.node_scores(probs, hierarchy) - truth
        return np.square(errors[:, label_sets.counted_nodes(hierarchy)]).sum(1)


Objective = OneLabel | SeveralLabels


def objective_for(
    targets: Targets, level_weights: str | Sequence[float]
) -> tuple[Objective, np.ndarray, np.ndarray, np.ndarray]:
    """The loss, the labels as it takes them, and the class and the initial logit of each output."""
    hierarchy, ids, count = targets.hierarchy, targets.ids, targets.hierarchy.num_classes
    if targets.shares is not None:
        # A taxonomy may be far larger than its part that the labels reach.
        classes = np.flatnonzero(targets.shares)
        loss = SeveralLabels(load_hierarchy(hierarchy, classes=targets.classes[classes].tolist()))
        labels = np.where(ids < 0, -1, np.searchsorted(classes, ids))
        return loss, labels, classes, special.logit(targets.shares[classes])

    if isinstance(level_weights, str):
        level_weights = LossConfig(weighting=level_weights).weights(hierarchy)
    checks.check_level_weights(level_weights, hierarchy)
    if not any(level_weights):
        raise InputError("level_weights are all 0, so nothing would be learned.")
    softmax = OneLabel(hierarchy, tuple(map(float, level_weights)), bool((ids >= count).any()))
    return softmax, ids, np.arange(count), np.zeros(count)
