"""From each level's boxes to `Results`, for trained detectors and for finished results files."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hierjax.detection import Detections
from hierjax.detection.objects import Objects
from hierjax.evaluation.detection.coco_files import CocoFiles, ScoredLevel
from hierjax.evaluation.detection.coco_metrics import match_level, score_level
from hierjax.evaluation.detection.level_map import LevelMap
from hierjax.evaluation.detection.mistakes import box_outcomes
from hierjax.evaluation.detection.naming import FoundObjects
from hierjax.evaluation.guarantee import DEFAULT_ACCURACY, add_guarantee
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, to_xywh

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
        self._max_detections = max_detections
        self._batches: list[list[ScoredBoxes]] = []
        self._objects = FoundObjects(hierarchy, scores)

    def add(self, indices: np.ndarray, outputs: tuple[Sequence[Detections], Objects]) -> None:
        """Takes each level's detections, and the objects, for these images of the ground truth."""
        detections, objects = outputs
        self._objects.add(indices, objects)
        levels = []
        for level in detections:
            boxes, scores, labels, valid = map(np.asarray, level)
            images = indices[np.nonzero(valid)[0]]
            xywh = to_xywh(boxes[valid].astype(float))
            levels.append(ScoredBoxes(images, labels[valid], xywh, scores[valid].astype(float)))
        self._batches.append(levels)

    def levels(self) -> list[ScoredLevel]:
        found = [
            ScoredBoxes(*map(np.concatenate, zip(*batches, strict=True)))
            for batches in zip(*self._batches, strict=True)
        ]
        return beside_truth(found, self._truth, self._nodes, self._hierarchy)

    def result(self) -> Results:
        results = as_results(self._hierarchy, self.levels(), self._max_detections, finished=False)
        results.arrays |= self._objects.arrays(self._truth, self._nodes)
        results.details["scores"] = "softmax"  # Those of the names, given that there is an object.
        add_guarantee(results, DEFAULT_ACCURACY)
        return results


def beside_truth(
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
    original = dict(zip(nodes.tolist(), truth.categories, strict=True))
    taken = {str(category["id"]) for category in truth.categories}
    spare = (number for number in itertools.count(1) if str(number) not in taken)
    categories = [
        {"id": original[node]["id"] if node in original else next(spare), "name": name}
        | {key: value for key, value in original.get(node, {}).items() if key == "frequency"}
        for node, name in enumerate(objects.names)
    ]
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
