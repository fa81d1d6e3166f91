"""From each level's boxes to `Results`, for trained detectors and for finished results files."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hierjax.detection import Detections
from hierjax.evaluation.detection.coco_files import CocoFiles, ScoredLevel
from hierjax.evaluation.detection.coco_metrics import match_level, score_level
from hierjax.evaluation.detection.level_map import LevelMap
from hierjax.evaluation.detection.mistakes import box_outcomes
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, to_xywh

_APPROXIMATE = (
    "The levels above 0 are approximate: a results file has lost the boxes and class scores that "
    "its detector suppressed, so only those that are left could be merged."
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
    """Adds up the output of `multilevel_nms`, with boxes in the pixels of the ground truth."""

    def __init__(
        self, truth: Annotations, nodes: np.ndarray, hierarchy: Hierarchy, max_detections: int
    ) -> None:
        self._truth, self._nodes, self._hierarchy = truth, nodes, hierarchy
        self._max_detections = max_detections
        self._batches: list[list[ScoredBoxes]] = []

    def add(self, indices: np.ndarray, outputs: Sequence[Detections]) -> None:
        """Takes each level's detections for these images of the ground truth."""
        levels = []
        for level in outputs:
            boxes, scores, labels, valid = map(np.asarray, level)
            images = indices[np.nonzero(valid)[0]]
            xywh = to_xywh(boxes[valid].astype(float))
            levels.append(ScoredBoxes(images, labels[valid], xywh, scores[valid].astype(float)))
        self._batches.append(levels)

    def result(self) -> Results:
        levels = []
        for index, batches in enumerate(zip(*self._batches, strict=True)):
            found = ScoredBoxes(*map(np.concatenate, zip(*batches, strict=True)))
            level_map = LevelMap(self._nodes, self._hierarchy, self._hierarchy.levels[index])
            levels.append((level_map.ground_truth(self._truth), found))
        levels[0] = with_original_ids(levels[0], self._truth, self._nodes)
        return as_results(self._hierarchy, levels, self._max_detections, finished=False)


def with_original_ids(level: ScoredLevel, truth: Annotations, nodes: np.ndarray) -> ScoredLevel:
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
    return [
        score_level(*level, cap) | {"approximate": finished and index > 0}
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
