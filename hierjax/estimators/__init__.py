"""scikit-learn's interface to hierjax, for tables, text and embeddings."""

from hierjax.estimators.hierarchical_classifier import HierarchicalClassifier
from hierjax.estimators.scoring import hierarchical_scorer

__all__ = ["HierarchicalClassifier", "hierarchical_scorer"]
