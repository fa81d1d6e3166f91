"""Scoring the results of any detector."""

from collections.abc import Sequence
from typing import Any

from hierjax.evaluation.detection.coco_metrics import COCO_CAP
from hierjax.evaluation.detection.evaluator import score_levels
from hierjax.evaluation.detection.scoring import BoxOptions, Scoring
from hierjax.evaluation.results import Results


def evaluate_detections(
    ground_truth: object,
    results: object,
    *,
    hierarchy: object = None,
    max_detections: int = COCO_CAP,
    **options: Any,
) -> list[dict[str, Any]]:
    """Scores a detector's results at every level of a hierarchy.

    Raw scores are *aggregated*: each level adds up every box's probabilities before the threshold
    and NMS, as `multilevel_nms` does, which is exact. Finished detections can only be *merged*:
    level 0 is scored untouched, and above it they map to their groups, those of one image, group
    and box join by union, and NMS runs again at IoU 0.5. LVIS is scored by the LVIS rules.

    Args:
      ground_truth: A COCO or LVIS file or its parsed JSON, a VOC or YOLO folder, or YOLO's YAML.
      results: For each image, a dict of its "image_id", its "boxes" as corners in pixels, and
        either "probs" `[N, K]`, in the order of the category ids and without background, or
        "scores" and "labels". Or a dict from image ids to what `multilevel_nms` returned on
        `hierarchy`; an .npz file; a COCO results file or its parsed JSON; a folder with a text file
        for each image; MegaDetector's JSON; or what `hierjax predict` wrote.
      hierarchy: A `Hierarchy`, a taxonomy file or a built-in name, matched to the categories by
        name. By default, their `supercategory` field.
      max_detections: How many detections of one group in one image count. At least COCO's 100.
        For LVIS it is of all groups together, and at least 300.
      **options: `split`, `truth_format`, `results_format`, `image_ids`, `category_ids`,
        `box_format`, `box_units`, `classes`, `skip_classes` and `images`, and for raw scores
        `scores`, `score_threshold` and `iou_threshold`. They act as the flags of `hierjax eval`.

    Returns:
      For each level, COCO's twelve metrics ("AP", "AP50", ..., NaN where there is no ground truth),
      "AP_per_group", "tide" (the AP50 that each kind of error costs), "tide_counts", the number of
      "detections" and of "groups", the "method" ("aggregated" or "merged"), and whether the level
      is "approximate".

    Example:
      >>> names = [{"id": i, "name": n, "supercategory": s} for i, (n, s) in enumerate(
      ...     [("cat", "pet"), ("dog", "pet"), ("van", "car")])]
      >>> box = {"image_id": 1, "bbox": [0, 0, 40, 30]}
      >>> truth = {"images": [{"id": 1}], "categories": names,
      ...          "annotations": [box | {"category_id": 0}]}
      >>> levels = evaluate_detections(truth, [box | {"category_id": 1, "score": 0.9}])
      >>> [round(level["AP"], 3) for level in levels]
      [0.0, 1.0]
      >>> raw = {"image_id": 1, "boxes": [[0, 0, 40, 30]], "probs": [[0.04, 0.04, 0.0]]}
      >>> levels = evaluate_detections(truth, [raw], scores="softmax")
      >>> [round(level["AP"], 3) for level in levels], levels[1]["method"]
      ([0.0, 1.0], 'aggregated')
    """
    scoring = Scoring(ground_truth, hierarchy, BoxOptions(**options), max_detections)
    detected = scoring.read(results)
    return score_levels(detected.levels, scoring.cap, finished=detected.finished)


def compare_detectors(
    ground_truth: object,
    sources: Sequence[object],
    hierarchy: object,
    options: BoxOptions,
    cut: str | None = None,
) -> list[Results]:
    """The results of each source, on one ground truth."""
    scoring = Scoring(ground_truth, hierarchy, options, cut=cut)
    return [scoring.read(source).results(scoring.cap) for source in sources]
