"""From each level's boxes to `Results`, for trained detectors and for finished results files."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hierjax.aggregation import node_probabilities
from hierjax.answering import rows_to_keep
from hierjax.detection import Detections
from hierjax.detection.objects import FOUND_ABOVE, Objects, given_an_object, object_probability
from hierjax.evaluation.detection.coco_files import CocoFiles, ScoredLevel
from hierjax.evaluation.detection.coco_metrics import match_level, score_level
from hierjax.evaluation.detection.level_map import LevelMap
from hierjax.evaluation.detection.mistakes import box_outcomes
from hierjax.evaluation.detection.overlaps import match_boxes
from hierjax.evaluation.guarantee import DEFAULT_ACCURACY, Steps, add_guarantee
from hierjax.evaluation.held_out import PROBS, ROWS
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.annotations import Annotations, Category, ScoredBoxes
from hierjax.io.boxes.conventions import to_xywh
from hierjax.outcomes import possible_answers

_APPROXIMATE = (
    "The levels above 0 are approximate: a results file has lost the boxes and class scores that "
    "its detector suppressed, so only those that are left could be merged. Raw boxes with "
    "a score for every class give the exact figures."
)
_LVIS = (
    "Scored by LVIS's rules: a wrong detection counts only in an image where its class is known "
    "to be absent or to have all its boxes."
)
_LVIS_GROUPS = (
    " A group needs that of all its classes, which is rare in large groups, so their AP is "
    "optimistic and comes near their recall."
)
_MAX_MATCHES = 100_000  # Per level. Resampling more for an interval would take minutes.


class DetectionEvaluator:
    """Adds up what `multilevel_nms` and `find_objects` give, in the pixels of the ground truth."""

    def __init__(
        self,
        truth: Annotations,
        nodes: np.ndarray,
        hierarchy: Hierarchy,
        max_detections: int,
        *,
        scores: str,
    ) -> None:
        self._truth, self._nodes, self._hierarchy = truth, nodes, hierarchy
        self._max_detections, self._scores = max_detections, scores
        self._batches: list[list[ScoredBoxes]] = []
        self._objects: list[list[np.ndarray]] = []

    def add(self, indices: np.ndarray, outputs: tuple[Sequence[Detections], Objects]) -> None:
        """Takes each level's detections, and the objects, for these images of the ground truth."""
        detections, objects = outputs
        levels = []
        for level in detections:
            boxes, scores, labels, valid = map(np.asarray, level)
            images = indices[np.nonzero(valid)[0]]
            xywh = to_xywh(boxes[valid].astype(float))
            levels.append(ScoredBoxes(images, labels[valid], xywh, scores[valid].astype(float)))
        self._batches.append(levels)
        objectness, *decoded = jax.device_get(_decode(objects.probs, self._hierarchy, self._scores))
        is_found = objectness > FOUND_ABOVE
        columns = (np.asarray(x)[is_found] for x in (objects.boxes, objectness, *decoded))
        self._objects.append([indices[np.nonzero(is_found)[0]], *columns])

    def levels(self) -> list[ScoredLevel]:
        found = [
            ScoredBoxes(*map(np.concatenate, zip(*batches, strict=True)))
            for batches in zip(*self._batches, strict=True)
        ]
        return with_ground_truth(found, self._truth, self._nodes, self._hierarchy)

    def result(self) -> Results:
        results = as_results(self._hierarchy, self.levels(), self._max_detections, finished=False)
        results.arrays |= self._matched_objects()
        results.details["scores"] = "softmax"  # Those of the names, given that there is an object.
        add_guarantee(results, DEFAULT_ACCURACY)
        return results

    def _matched_objects(self) -> dict[str, np.ndarray]:
        """The found objects that match a labelled one, as a classifier's examples would be.

        They calibrate the names. Neither finding nor matching looks at a box's class or at the
        threshold for its name, so the same objects count at every threshold.
        """
        images, boxes, objectness, probs, answers, limits = map(
            np.concatenate, zip(*self._objects, strict=True)
        )
        # Each image's boxes come best first, and so choose their objects in that order.
        found = ScoredBoxes(images, np.full(len(images), -1), to_xywh(boxes), objectness)
        partner = match_boxes(self._truth, found)[0]
        objects = np.flatnonzero(partner >= 0)
        rows = partner[objects]
        steps = Steps.through(answers[rows], limits[rows], self._hierarchy.root)
        probs, kept = probs[rows], rows_to_keep(len(rows), self._hierarchy.num_classes)
        return {
            "objects/images": images[rows],
            "labels": self._nodes[self._truth.labels[objects]],
            "predicted": probs.argmax(axis=1),
            "confidence": probs.max(axis=1),
            PROBS: probs[kept],
            ROWS: kept,
            **{f"steps/{key}": array for key, array in steps._asdict().items()},
        }


@functools.partial(jax.jit, static_argnames="scores")
def _decode(probs: jax.Array, hierarchy: Hierarchy, scores: str) -> tuple[jax.Array, ...]:
    conditional = given_an_object(probs)
    answers = possible_answers(node_probabilities(conditional, hierarchy), hierarchy)
    return object_probability(probs, scores), conditional, *answers


def with_ground_truth(
    found: Sequence[ScoredBoxes], truth: Annotations, nodes: np.ndarray, hierarchy: Hierarchy
) -> list[ScoredLevel]:
    """Pairs the detections of each level, from 0 up, with the ground truth at that level."""
    levels = [
        (LevelMap(nodes, hierarchy, level).ground_truth(truth), boxes)
        for level, boxes in zip(hierarchy.levels, found, strict=False)
    ]
    return [_with_original_ids(levels[0], truth, nodes), *levels[1:]]


def _with_original_ids(level: ScoredLevel, truth: Annotations, nodes: np.ndarray) -> ScoredLevel:
    """Level 0 under the data's original category ids, so that its results fit the user's file."""
    objects, found = level
    original, unused = dict(zip(nodes.tolist(), truth.categories, strict=True)), truth.unused_ids()
    categories = []
    for node, name in enumerate(objects.names):
        category: Category = original.get(node) or {"id": next(unused), "name": name}
        categories.append(category | {"name": name})
        categories[-1].pop("supercategory", None)  # The hierarchy may be another.
    return dataclasses.replace(objects, categories=categories), found


def score_levels(
    levels: Sequence[ScoredLevel], cap: int, *, finished: bool
) -> list[dict[str, Any]]:
    method = "merged" if finished else "aggregated"
    return [
        score_level(*level, cap) | {"method": method, "approximate": finished and index > 0}
        for index, level in enumerate(levels)
    ]


def as_results(
    hierarchy: Hierarchy, levels: Sequence[ScoredLevel], cap: int, *, finished: bool
) -> Results:
    scores = score_levels(levels, cap, finished=finished)
    metrics: dict[str, float] = {}
    arrays = {"images": np.array([str(name) for name in levels[0][0].image_ids])}
    arrays |= box_outcomes(*levels[0], hierarchy)
    for index, (level, summary) in enumerate(zip(levels, scores, strict=True)):
        flat = {key: value for key, value in summary.items() if isinstance(value, float)}
        flat |= {f"tide/{error}": cost for error, cost in summary["tide"].items()}
        metrics |= {f"level{index}/{key}": value for key, value in flat.items()}
        if summary["detections"] <= _MAX_MATCHES:
            matches = match_level(*level, cap)._asdict()
            arrays |= {f"level{index}/{key}": value for key, value in matches.items()}
    notes = [_APPROXIMATE] if finished and len(levels) > 1 else []
    if levels[0][0].federation:
        notes.append(_LVIS + _LVIS_GROUPS if len(levels) > 1 else _LVIS)
    details = {"levels": scores}
    return Results("detection", hierarchy, metrics, arrays, details, notes, CocoFiles(levels))
