"""What the report's sentences, tables and files need to know of a guaranteed accuracy."""

from typing import NamedTuple

import numpy as np

from hierjax.evaluation.guarantee import holds_label
from hierjax.evaluation.intervals import interval_of
from hierjax.evaluation.results import Results

CAPTION = (
    "A vague answer is a group that holds the true class, and the root says nothing. Each half of "
    "the examples is scored at the threshold that the other half calibrates."
)


class Outcomes(NamedTuple):
    """Masks over the examples. A scored one is exact, vague (perhaps at the root) or wrong."""

    is_scored: np.ndarray
    is_exact: np.ndarray
    is_vague: np.ndarray
    is_wrong: np.ndarray


def outcomes(results: Results) -> Outcomes:
    """The outcomes of the guaranteed answers. Without a guarantee, no example is scored."""
    if (nodes := results.arrays.get("guarantee/node")) is None:
        return Outcomes(*np.zeros((4, results.num_examples), bool))
    hierarchy, is_scored = results.hierarchy, nodes >= 0
    is_right = is_scored & holds_label(np.maximum(nodes, 0), results.arrays["labels"], hierarchy)
    is_class = hierarchy.class_counts[nodes] == 1
    return Outcomes(is_scored, is_right & is_class, is_right & ~is_class, is_scored & ~is_right)


def is_clearly_less_silent(results: Results) -> bool:
    """Whether the hierarchy leaves fewer inputs without an answer than flat classes do.

    If the two intervals lie apart, that of their difference excludes 0 at any correlation.
    """
    keys = "guarantee/root", "guarantee/flat/root"
    if results.num_levels == 1 or keys[0] not in results.metrics:
        return False
    (_, high), (low, _) = (interval_of(results, key) for key in keys)
    return high < low
