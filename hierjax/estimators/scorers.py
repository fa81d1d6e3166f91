"""Scorers for scikit-learn's searches and cross-validation."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hierjax import label_sets
from hierjax.errors import InputError, check_choice
from hierjax.estimators import labels
from hierjax.estimators.column_reader import TableLike
from hierjax.evaluation.multilabel import multilabel_metrics
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets

ONE_LABEL = ("accuracy", "distance@1", "mistake_severity", "hierarchical_f1")
SEVERAL_LABELS = ("auprc", "micro_f1", "macro_f1")


def hierarchical_scorer(metric: str) -> "_Scorer":
    """A `scoring=` for `GridSearchCV` and `cross_validate`, on a `HierarchicalClassifier`.

    For one label per row there are "accuracy", "distance@1", "mistake_severity" and
    "hierarchical_f1", and for several "auprc", "micro_f1" and "macro_f1". Distances are negated,
    so that higher is better. The estimator may be the last step of a pipeline.
    """
    check_choice(metric, ONE_LABEL + SEVERAL_LABELS, "metric")
    return _Scorer(metric)


@dataclasses.dataclass(frozen=True)
class _Scorer:
    metric: str

    def __call__(
        self,
        model: BaseEstimator,
        X: TableLike,
        y: Iterable[object],
        sample_weight: ArrayLike | None = None,
    ) -> float:
        model = getattr(model, "best_estimator_", model)
        while hasattr(model, "named_steps"):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        check_is_fitted(model)
        if not hasattr(model, "multilabel_"):
            raise InputError(f"This scores a HierarchicalClassifier, not a {type(model).__name__}.")
        choices = SEVERAL_LABELS if model.multilabel_ else ONE_LABEL
        check_choice(self.metric, choices, "For this model's labels, the metric")
        return model._metrics(X, y, sample_weight)[self.metric]

    def _accept_sample_weight(self) -> bool:
        """What scikit-learn's searches ask of each scorer in a dict."""
        return self.metric in ONE_LABEL


def one_label_scores(
    hierarchy: Hierarchy, predicted: np.ndarray, true: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """The `ONE_LABEL` metrics of each row's predicted and true node."""
    # A coarse label says nothing below itself, so a class under it is right.
    above_true, above_predicted = (sets.ancestors(hierarchy)[ids] for ids in (true, predicted))
    shared, true_size, predicted_size = (
        sets.sizes(nodes) - 1  # Less the root.
        for nodes in (sets.support(above_true * above_predicted), above_true, above_predicted)
    )
    is_right = shared == true_size
    predicted_size = np.where(is_right, true_size, predicted_size)
    pairs, of_pair = np.unique(np.stack([predicted, true], 1), axis=0, return_inverse=True)
    distance = np.array([_distance(a, b, hierarchy) for a, b in pairs.tolist()])[of_pair.ravel()]
    tiny = np.finfo(float).tiny
    return {
        "accuracy": float(weights @ is_right / weights.sum()),
        "distance@1": float(-weights @ distance / weights.sum()),
        "mistake_severity": float(-weights @ distance / (weights @ ~is_right + tiny)),
        "hierarchical_f1": float(2 * weights @ shared / (weights @ (true_size + predicted_size))),
    }


def _distance(predicted: int, true: int, hierarchy: Hierarchy) -> int:
    nearest = hierarchy.classes_under(predicted)[:, None], hierarchy.classes_under(true)
    return int(hierarchy.distance(*nearest).min())


def multilabel_scores(
    node_probs: np.ndarray, y: Iterable[object], hierarchy: Hierarchy, *, has_taxonomy: bool
) -> dict[str, float]:
    """The `SEVERAL_LABELS` metrics of [rows, nodes] probabilities."""
    rows = labels.rows_of_names(y, len(node_probs))
    if not has_taxonomy:  # A label that training lacks is then no node, but still missed.
        unseen = sorted({name for row in rows for name in row} - {*hierarchy.classes})
        hierarchy = Hierarchy.flat([*hierarchy.classes, *unseen])
        node_probs = np.pad(node_probs[:, :-1], [(0, 0), (0, len(unseen) + 1)])
    return multilabel_metrics(node_probs, label_sets.true_nodes(rows, hierarchy), hierarchy)
