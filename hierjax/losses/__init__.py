"""Losses that know of a hierarchy. Each gives one value per example, as optax's do."""

from hierjax.losses.conditional import conditional_log_softmax
from hierjax.losses.cross_entropy import multilevel_cross_entropy
from hierjax.losses.focal import multilevel_focal_loss
from hierjax.losses.hxe import hxe_loss
from hierjax.losses.level_weights import (
    exponential_weights,
    hierarchy_focused_weights,
    leaf_focused_weights,
)
from hierjax.losses.logit_sum import logit_sum_loss
from hierjax.losses.multilabel import multilabel_loss
from hierjax.losses.soft_labels import soft_label_loss

__all__ = [
    "conditional_log_softmax",
    "exponential_weights",
    "hierarchy_focused_weights",
    "hxe_loss",
    "leaf_focused_weights",
    "logit_sum_loss",
    "multilabel_loss",
    "multilevel_cross_entropy",
    "multilevel_focal_loss",
    "soft_label_loss",
]
