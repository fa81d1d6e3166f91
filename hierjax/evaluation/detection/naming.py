"""How a detector would name the objects that it finds, at every threshold."""

import functools
from typing import Any

import jax
import numpy as np

from hierjax.aggregation import node_probabilities
from hierjax.answering import rows_to_keep
from hierjax.detection.objects import FOUND_ABOVE, Objects, given_an_object, object_probability
from hierjax.evaluation.detection.mistakes import match_boxes
from hierjax.evaluation.guarantee import Steps
from hierjax.evaluation.held_out import PROBS, ROWS
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, to_xywh
from hierjax.outcomes import possible_answers


class FoundObjects:
    """Collects the found objects, of which those that match a labelled one calibrate the names.

    Neither finding nor matching looks at a box's class or at the threshold for its name, so the
    same objects count at every threshold.
    """

    def __init__(self, hierarchy: Hierarchy, scores: str) -> None:
        self._hierarchy, self._scores = hierarchy, scores
        self._batches: list[list[np.ndarray]] = []

    def add(self, indices: np.ndarray, objects: Objects) -> None:
        """Takes a batch of objects for these images of the ground truth."""
        anything, *decoded = map(np.asarray, _decode(objects.probs, self._hierarchy, self._scores))
        is_found = anything > FOUND_ABOVE
        columns = (np.asarray(x)[is_found] for x in (objects.boxes, anything, *decoded))
        self._batches.append([indices[np.nonzero(is_found)[0]], *columns])

    def arrays(self, truth: Annotations, nodes: np.ndarray) -> dict[str, np.ndarray]:
        """A row for each match, under the keys from which a classifier's threshold is set."""
        images, boxes, anything, shares, answers, limits = map(
            np.concatenate, zip(*self._batches, strict=True)
        )
        # Each image's boxes come best first, and so choose their objects in that order.
        found = ScoredBoxes(images, np.full(len(images), -1), to_xywh(boxes), anything)
        partner = match_boxes(truth, found)[0]
        objects = np.flatnonzero(partner >= 0)
        rows = partner[objects]
        steps = Steps.through(answers[rows], limits[rows], self._hierarchy.root)
        shares, kept = shares[rows], rows_to_keep(len(rows), self._hierarchy.num_classes)
        return {
            "objects/images": images[rows],
            "labels": nodes[truth.labels[objects]],
            "predicted": shares.argmax(axis=1),
            "confidence": shares.max(axis=1),
            PROBS: shares[kept],
            ROWS: kept,
            **{f"steps/{key}": array for key, array in steps._asdict().items()},
        }


@functools.partial(jax.jit, static_argnames="scores")
def _decode(probs: jax.Array, hierarchy: Hierarchy, scores: str) -> tuple[Any, ...]:
    shares = given_an_object(probs)
    answers = possible_answers(node_probabilities(shares, hierarchy), hierarchy)
    return object_probability(probs, scores), shares, *answers
