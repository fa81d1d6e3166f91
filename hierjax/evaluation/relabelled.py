"""Scoring a model under a revised taxonomy, on data that are labelled by its own."""

from collections.abc import Mapping

import numpy as np

from hierjax.evaluation.results import Evaluator, Results
from hierjax.io.taxonomies.revision import Revision


class Relabelled:
    """Hands an evaluator of the new hierarchy the labels as nodes of that hierarchy."""

    def __init__(self, evaluator: Evaluator, revision: Revision, *, is_multilabel: bool) -> None:
        self._evaluator, self._description = evaluator, revision.description
        self._relabel = revision.label_sets if is_multilabel else revision.labels

    def add(self, indices: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        labels = self._relabel(np.asarray(outputs["labels"]))
        self._evaluator.add(indices, {**outputs, "labels": labels})

    def result(self) -> Results:
        results = self._evaluator.result()
        results.notes.insert(0, f"Scored under a revised taxonomy. {self._description}")
        return results
