"""An evaluation keeps its probabilities, so that answers can be calibrated without the data."""

from typing import Any

import numpy as np

from hierjax.answering import HeldOut, rows_to_keep
from hierjax.errors import InputError
from hierjax.evaluation.guarantee import CalibrationSet, check_scores
from hierjax.evaluation.results import Evaluator, Results

PROBS, ROWS, EMBEDDINGS = "held_out/probs", "held_out/rows", "held_out/embeddings"
_UNSEEN = ("unseen/probs", "unseen/labels", "unseen/embeddings")


class KeepProbabilities:
    """Adds a bounded sample of the probabilities and any "embeddings" to the results.

    It does nothing unless each example has one row of probabilities and one label.

    Args:
      evaluator: It scores the examples of known classes.
      count: How many examples there are.
      unseen: [count]. For an example of an unseen class, whose label is -1, its lowest known
        ancestor, and else -1. Such examples are kept apart.
    """

    def __init__(self, evaluator: Evaluator, count: int, unseen: np.ndarray | None = None) -> None:
        self._evaluator = evaluator
        self._unseen = np.full(count, -1) if unseen is None else unseen
        self._is_wanted: np.ndarray | None = None
        self._parts: list[list[np.ndarray]] = []

    def add(self, indices: np.ndarray, outputs: Any) -> None:
        self._evaluator.add(indices, outputs)
        if not isinstance(outputs, dict) or np.ndim(outputs.get("labels", 0)) != 1:
            return
        indices, keys = np.asarray(indices), ("probs", "embeddings")
        arrays = [np.asarray(outputs[x], np.float32) for x in keys if outputs.get(x) is not None]
        if self._is_wanted is None:
            count = len(self._unseen)
            wanted = rows_to_keep(count, sum(array.shape[1] for array in arrays))
            self._is_wanted = np.isin(np.arange(count), wanted)
        self._parts.append([array[self._is_wanted[indices]] for array in (indices, *arrays)])

    def result(self) -> Results:
        if len(self._unseen) and (self._unseen >= 0).all():
            raise InputError(
                "Every evaluation example is of a class that training lacks. Add some of known "
                "classes, which the answers are calibrated on and compared with."
            )
        results = self._evaluator.result()
        if self._parts and "steps/rows" in results.arrays:
            indices, *arrays = map(np.concatenate, zip(*self._parts, strict=True))
            _, rows, kept = np.intersect1d(results.arrays["indices"], indices, return_indices=True)
            results.arrays[ROWS] = rows
            results.arrays |= zip((PROBS, EMBEDDINGS), (x[kept] for x in arrays), strict=False)
            if (is_new := self._unseen[indices] >= 0).any():
                new = (x[is_new] for x in (arrays[0], self._unseen[indices], *arrays[1:]))
                results.arrays |= zip(_UNSEEN, new, strict=False)
        note_unseen(results, int(np.sum(self._unseen >= 0)))
        return results


def note_unseen(results: Results, count: int) -> None:
    """Records how many examples the evaluator was not given, since their class is unseen."""
    if count:
        results.details["unseen_examples"] = count
        results.notes.append(
            f"{count:,} example(s) are of classes that training lacks. They are scored apart, and "
            "the other metrics are for known classes."
        )


def unseen_of(results: Results) -> HeldOut | None:
    """The examples of unseen classes, if there are any."""
    probs, labels, embeddings = map(results.arrays.get, _UNSEEN)
    return None if probs is None or labels is None else HeldOut(probs, labels, None, embeddings)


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
    rows, embeddings = arrays[ROWS], arrays.get(EMBEDDINGS)
    found = HeldOut(arrays[PROBS], arrays["labels"][rows], groups[rows], embeddings, sample.unseen)
    return found.take(np.flatnonzero(sample.counted[rows]))
