"""An evaluation keeps its probabilities, so that answers can be calibrated without the data."""

from typing import Any

import numpy as np

from hierjax.answering import HeldOut, rows_to_keep
from hierjax.errors import InputError
from hierjax.evaluation.guarantee import CalibrationSet, check_scores
from hierjax.evaluation.results import Evaluator, Results

PROBS, ROWS = "held_out/probs", "held_out/rows"


class KeepProbabilities:
    """Adds a bounded sample of the probabilities to the results of `count` examples.

    It does nothing unless each example has one row of probabilities and one label.
    """

    def __init__(self, evaluator: Evaluator, count: int) -> None:
        self._evaluator, self._count = evaluator, count
        self._is_wanted: np.ndarray | None = None
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, indices: np.ndarray, outputs: Any) -> None:
        self._evaluator.add(indices, outputs)
        if not isinstance(outputs, dict) or np.ndim(outputs.get("labels")) != 1:
            return
        indices, probs = np.asarray(indices), np.asarray(outputs["probs"], np.float32)
        if self._is_wanted is None:
            wanted = rows_to_keep(self._count, probs.shape[1])
            self._is_wanted = np.isin(np.arange(self._count), wanted)
        self._parts.append((indices[self._is_wanted[indices]], probs[self._is_wanted[indices]]))

    def result(self) -> Results:
        results = self._evaluator.result()
        if self._parts and "steps/rows" in results.arrays:
            indices, probs = map(np.concatenate, zip(*self._parts, strict=True))
            _, rows, kept = np.intersect1d(results.arrays["indices"], indices, return_indices=True)
            results.arrays |= {ROWS: rows, PROBS: probs[kept]}
        return results


def held_out_of(results: Results) -> HeldOut:
    """The examples of an evaluation that may calibrate answers."""
    check_scores(results)
    arrays, sample = results.arrays, CalibrationSet.of(results)
    if len(sample.counted) and not sample.size:
        raise InputError(
            "The run's evaluation examples were all trained on, so nothing that is calibrated on "
            "them would hold for new inputs. Name others with --config.data.eval_split, or train "
            "again with --config.data.eval_split=holdout."
        )
    groups = np.full(len(sample.counted), -1)
    groups[sample.counted] = sample.groups
    # Examples of unseen classes would count on top of the share that the user asks for.
    is_known = ~arrays.get("is_unseen", np.zeros(len(groups), bool))
    rows = arrays[ROWS]
    embeddings = arrays["embeddings"][rows] if "embeddings" in arrays else None
    found = HeldOut(arrays[PROBS], arrays["labels"][rows], groups[rows], embeddings, sample.unseen)
    return found.take(np.flatnonzero((sample.counted & is_known)[rows]))
