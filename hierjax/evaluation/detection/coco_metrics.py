"""COCO's metrics and TIDE's errors for one level, by hotcoco."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import hotcoco
import numpy as np

from hierjax.evaluation.detection.coco_files import lvis_lists
from hierjax.evaluation.detection.overlaps import best_of_each
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes

TIDE_ERRORS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
COCO_CAP = 100
LVIS_CAP = 300

_SIZES = {"s": 1, "m": 2, "l": 3}  # Their indices among COCO's area ranges. All areas is 0.
_IOU_50, _IOU_75 = 0, 5
_ALL_AREAS = {"areaRng": [[0, 1e10]], "areaRngLbl": ["all"]}
_GROUPS_PER_BLOCK = 256


class CocoMatches(NamedTuple):
    """How the detections fared, so that AP can be recomputed on other draws of the images."""

    detections: np.ndarray  # [D, 2] image and group
    scores: np.ndarray  # [D]
    matches: np.ndarray  # [D, 10] at each IoU threshold: 1 right, 0 wrong, -1 ignored
    objects: np.ndarray  # [O, 2] image and group


def score_level(truth: Annotations, found: ScoredBoxes, max_detections: int) -> dict[str, Any]:
    """The twelve metrics, AP per group and TIDE. A metric without ground truth is NaN."""
    # hotcoco's summary assumes COCO's cap, so the means are taken here.
    caps = sorted({1, 10, COCO_CAP, max(max_detections, COCO_CAP)})
    best = best_of_each(found.cells, found, caps[-1])
    precisions, recalls = [], []
    for block in _in_blocks(truth, best, maxDets=caps):
        block.accumulate()
        curves = block.eval or {}
        precisions.append(np.asarray(curves["precision"])[..., -1].mean(axis=1))
        recalls.append(np.asarray(curves["recall"]))
    precision = np.concatenate(precisions, axis=1)  # [IoU, group, area]
    recall = np.concatenate(recalls, axis=1)  # [IoU, group, area, cap]
    per_group = dict(zip(truth.names, map(_mean, precision[..., 0].T), strict=True))
    tide = tide_errors(truth, found, caps[-1])
    lvis = {}
    if truth.federation:
        lvis[f"AR{caps[-1]}"] = _mean(recall[:, :, 0, -1])
        frequencies = np.array([category.get("frequency", "") for category in truth.categories])
        if np.isin(frequencies, list("rcf")).any():
            lvis |= {f"AP{f}": _mean(precision[:, frequencies == f, 0]) for f in "rcf"}
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[_IOU_50, ..., 0]),
        "AP75": _mean(precision[_IOU_75, ..., 0]),
        **{f"AP{size}": _mean(precision[..., area]) for size, area in _SIZES.items()},
        **{f"AR{cap}": _mean(recall[:, :, 0, index]) for index, cap in enumerate(caps[:3])},
        **{f"AR{size}": _mean(recall[:, :, area, -1]) for size, area in _SIZES.items()},
        **lvis,
        "AP_per_group": {name: ap for name, ap in per_group.items() if not math.isnan(ap)},
        "tide": {error: tide["delta_ap"][error] for error in TIDE_ERRORS},
        "tide_counts": {error: tide["counts"][error] for error in TIDE_ERRORS},
        "detections": len(found.scores),
        "groups": len(truth.names),
    }


def tide_errors(truth: Annotations, found: ScoredBoxes, cap: int) -> dict[str, Any]:
    """Under "delta_ap" what each kind of error costs in AP50, and under "counts" its number."""
    evaluation = _evaluation(truth, best_of_each(found.cells, found, cap))
    groups = list(range(len(truth.categories)))
    _evaluate(evaluation, catIds=groups, iouThrs=[0.5], maxDets=[cap], **_ALL_AREAS)
    return evaluation.tide_errors()


def match_level(truth: Annotations, found: ScoredBoxes, max_detections: int) -> CocoMatches:
    """COCO's matching over all areas, image by image."""
    cap = max(max_detections, COCO_CAP)
    found, numbers, outcomes = best_of_each(found.cells, found, cap), [], []
    for block in _in_blocks(truth, found, maxDets=[cap], **_ALL_AREAS):
        cells = [cell for cell in block.eval_imgs if cell and cell["dtIds"]]
        numbers += [number for cell in cells for number in cell["dtIds"]]
        outcomes += [np.where(cell["dtIgnore"], -1, cell["dtMatched"]).T for cell in cells]
    rows = np.array(numbers, int) - 1
    return CocoMatches(
        detections=np.stack([found.images[rows], found.labels[rows]], axis=1),
        scores=found.scores[rows],
        matches=np.concatenate([np.empty((0, 10)), *outcomes]).astype(np.int8),
        objects=np.stack([truth.images, truth.labels], axis=1)[~truth.crowd],
    )


def _in_blocks(
    truth: Annotations, found: ScoredBoxes, **params: object
) -> Iterator[hotcoco.COCOeval]:
    """Evaluates a few groups at a time, since the curves of each take 400 kB."""
    evaluation, groups = _evaluation(truth, found), range(len(truth.categories))
    for start in groups[::_GROUPS_PER_BLOCK]:
        _evaluate(evaluation, catIds=list(groups[start : start + _GROUPS_PER_BLOCK]), **params)
        yield evaluation


def _evaluate(evaluation: hotcoco.COCOeval, **params: object) -> None:
    for name, value in params.items():
        setattr(evaluation.params, name, value)
    evaluation.evaluate()


def _evaluation(truth: Annotations, found: ScoredBoxes) -> hotcoco.COCOeval:
    """Pass only the detections within the cap, or hotcoco compares all with every object."""
    # Rows stand in for the user's ids, which may be text or 0, and no other field is handed over.
    objects = hotcoco.COCO.from_arrays(
        [
            {"id": row, "width": 1, "height": 1} | lists
            for row, lists in enumerate(lvis_lists(truth, range(len(truth.categories))))
        ],
        [{"id": row, "name": name} for row, name in enumerate(truth.names)],
        truth.images,
        truth.labels,
        truth.xywh,
        area=truth.areas,
        iscrowd=truth.crowd,
    )
    table = np.column_stack([found.images, found.xywh, found.scores, found.labels])
    if truth.federation:  # The cap on each image has been applied.
        return hotcoco.LVISeval(objects, hotcoco.LVISResults(objects, table, -1), "bbox")
    return hotcoco.COCOeval(objects, objects.load_res(table), "bbox")


def _mean(values: np.ndarray) -> float:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else math.nan
