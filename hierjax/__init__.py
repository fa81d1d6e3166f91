"""Learning with class hierarchies in JAX."""

from hierjax import detection, unknown
from hierjax.aggregation import (
    aggregate_sum,
    aggregate_union,
    log_aggregate_sum,
    log_aggregate_union,
    node_probabilities,
)
from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.calibration import balanced_weights, calibrate_threshold
from hierjax.decoding import adjust_probabilities, confident_node, confident_set, expected_distance
from hierjax.errors import InputError, InputWarning
from hierjax.hierarchy import Hierarchy, Level
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.losses import (
    conditional_log_softmax,
    exponential_weights,
    hierarchy_focused_weights,
    hxe_loss,
    leaf_focused_weights,
    logit_sum_loss,
    multilabel_loss,
    multilevel_cross_entropy,
    multilevel_focal_loss,
    soft_label_loss,
)
from hierjax.metrics import (
    Sums,
    hierarchical_scores,
    level_accuracy,
    metrics_from_sums,
    operating_curve,
    severity_metrics,
)

__version__ = "0.1.0"

__all__ = [
    "AnswerOptions",
    "AnswerRule",
    "HeldOut",
    "Hierarchy",
    "InputError",
    "InputWarning",
    "Level",
    "Sums",
    "adjust_probabilities",
    "aggregate_sum",
    "aggregate_union",
    "balanced_weights",
    "calibrate_threshold",
    "conditional_log_softmax",
    "confident_node",
    "confident_set",
    "detection",
    "expected_distance",
    "exponential_weights",
    "hierarchical_scores",
    "hierarchy_focused_weights",
    "hxe_loss",
    "leaf_focused_weights",
    "level_accuracy",
    "load_hierarchy",
    "log_aggregate_sum",
    "log_aggregate_union",
    "logit_sum_loss",
    "metrics_from_sums",
    "multilabel_loss",
    "multilevel_cross_entropy",
    "multilevel_focal_loss",
    "node_probabilities",
    "operating_curve",
    "severity_metrics",
    "soft_label_loss",
    "unknown",
]
