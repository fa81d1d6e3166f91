"""Out-of-fold logits: each example's come from a network that never saw it or a related example."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from hierjax.data.balance import balance_coarse
from hierjax.errors import InputError
from hierjax.estimators import HierarchicalClassifier, mlp
from hierjax.estimators.objectives import OneLabel
from hierjax.estimators.tuning import train_folds
from hierjax.estimators.vmapped_training import WeightedRows
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets

FOLDS = 5


class Hints(NamedTuple):
    """Rows of features to train on without given labels: class names and pseudo-labels."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


NO_HINTS = Hints(np.arange(0), np.arange(0), np.zeros(0))


def draw_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Each example's fold. Whole groups are dealt out in turn, one label after another."""
    distinct, group_of = np.unique(groups, return_inverse=True)
    label_of = np.full(len(distinct), -1)
    np.maximum.at(label_of, group_of, labels)
    order = np.lexsort((np.random.default_rng(seed).random(len(distinct)), label_of))
    return (np.argsort(order) % FOLDS)[group_of]


@dataclasses.dataclass(frozen=True, eq=False)
class Folds:
    """A trained network for each fold.

    Attributes:
      features: Each example's encoded row.
      fold_of: Its fold.
      networks: For each fold, one that was trained on the other folds.
      is_judged: Whether its network saw an example of its label. A label that was never seen is
        improbable, however right it is.
    """

    features: Any
    fold_of: np.ndarray
    networks: list[mlp.Layers]
    is_judged: np.ndarray

    @classmethod
    def train(
        cls,
        features: Any,
        labels: np.ndarray,
        groups: np.ndarray,
        hierarchy: Hierarchy,
        seed: int,
        hints: Hints = NO_HINTS,
    ) -> "Folds":
        """`labels` are node ids, with -1 for none. Examples of one group share a fold."""
        rows = np.flatnonzero(labels >= 0)
        fold_of, ids = draw_folds(labels, groups, seed), labels[rows]
        counts = np.zeros((FOLDS, hierarchy.num_nodes))
        np.add.at(counts, (fold_of[rows], ids), 1)
        seen = (counts.sum(axis=0) - counts) @ sets.ancestors(hierarchy)
        is_judged = (labels >= 0) & (seen[fold_of, labels] > 0)
        if len(np.unique(labels[is_judged])) < 2 and not len(hints.rows):
            raise InputError(
                "A review learns from the other examples, so it takes two labels or more that each "
                "have unrelated examples. Label more examples, or check config.data.group."
            )
        given = rows, ids, balance_coarse(ids, hierarchy)
        rows, ids, weights = map(np.append, given, hints)
        # A row that is no example lies in no fold, and in a group of its own.
        spare = np.arange(features.shape[0] - len(labels))
        folds = np.append(fold_of, np.full_like(spare, -1))[rows]
        related = np.append(groups, groups.max() + 1 + spare)[rows]
        examples = WeightedRows(
            features[rows], ids, weights, np.unique(related, return_inverse=True)[1]
        )
        loss = OneLabel(hierarchy, (1.0,), bool((ids >= hierarchy.num_classes).any()))
        trained = [np.flatnonzero(folds != fold) for fold in range(FOLDS)]
        networks = train_folds(examples, trained, loss, HierarchicalClassifier(), seed)
        return cls(features, fold_of, networks, is_judged)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """[rows, classes], each from the network of its own fold."""
        logits = np.empty((len(rows), mlp.layer_sizes(self.networks[0])[-1]), np.float32)
        for fold in np.unique(self.fold_of[rows]):
            is_here = self.fold_of[rows] == fold
            logits[is_here] = mlp.logits_of(self.networks[fold], self.features[rows[is_here]])
        return logits
