"""The one way from a model's probabilities to calibrated answers.

Runs, estimators, another model's scores and exports all answer through an `AnswerRule`.
"""

from hierjax.answering.options import DEFAULT_THRESHOLD, AnswerOptions, classes_in
from hierjax.answering.rule import AnswerRule, Decoded
from hierjax.answering.threshold import HeldOut, rows_to_keep

__all__ = [
    "DEFAULT_THRESHOLD",
    "AnswerOptions",
    "AnswerRule",
    "Decoded",
    "HeldOut",
    "classes_in",
    "rows_to_keep",
]
