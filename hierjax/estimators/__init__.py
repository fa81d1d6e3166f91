"""scikit-learn's interface to hierjax, for tables, text and embeddings."""

from hierjax import devices
from hierjax.estimators.hierarchical_classifier import HierarchicalClassifier
from hierjax.estimators.scorers import hierarchical_scorer

devices.allocate_on_demand()  # The workers of a `GridSearchCV` share one GPU.

__all__ = ["HierarchicalClassifier", "hierarchical_scorer"]
