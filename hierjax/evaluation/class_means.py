"""Metrics in which every class counts equally, for data whose classes differ in size."""

import numpy as np

from hierjax.evaluation.registry import BALANCED_ACCURACY, FREQUENCY_BANDS, MACRO_F1
from hierjax.evaluation.results import Results


def add_class_means(results: Results, training_counts: np.ndarray | None = None) -> None:
    """Adds balanced accuracy and macro F1, and with `training_counts` [K], each band's accuracy.

    As in scikit-learn, accuracy is averaged over the classes among the labels, and F1 over those
    among the labels or the answers. An answer that is an inner node is a miss.
    """
    arrays, classes = results.arrays, results.hierarchy.num_classes
    if not (is_class := arrays["labels"] < classes).any():
        return
    labels, is_right = arrays["labels"][is_class], arrays["top1_error"][is_class] == 0
    answers = np.where(is_right, labels, arrays["predicted"][is_class])
    true, answered, hits = (
        np.bincount(nodes, minlength=classes)[:classes]
        for nodes in (labels, answers, labels[is_right])
    )
    means = {BALANCED_ACCURACY: (hits, true), MACRO_F1: (2 * hits, true + answered)}
    if training_counts is not None:
        arrays["training_counts"] = training_counts
        for metric, (fewest, most) in FREQUENCY_BANDS.items():
            means[metric] = hits, true * ((training_counts >= fewest) & (training_counts <= most))
    for metric, (part, whole) in means.items():
        if whole.any():
            results.metrics[metric.name] = float(np.mean(part[whole > 0] / whole[whole > 0]))
