"""Metrics over a whole data set, and comparisons between them."""

from typing import TYPE_CHECKING

from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.comparison import compare
from hierjax.evaluation.results import Results

if TYPE_CHECKING:
    from hierjax.evaluation.detection.external import evaluate_detections

__all__ = ["ClassificationEvaluator", "Results", "compare", "evaluate_detections"]


def __getattr__(name: str) -> object:
    """Imports the COCO evaluator on first use, since only detectors need it."""
    if name != "evaluate_detections":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hierjax.evaluation.detection.external import evaluate_detections

    return evaluate_detections
