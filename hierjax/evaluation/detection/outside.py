"""Scoring any detector's results."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, listing, warn
from hierjax.evaluation.detection import checks
from hierjax.evaluation.detection.coco_files import ScoredLevel
from hierjax.evaluation.detection.evaluator import as_results, score_levels, with_own_ids
from hierjax.evaluation.detection.levels import LevelMap, best_of_each, merge_and_suppress
from hierjax.evaluation.detection.mistakes import with_pictures_in
from hierjax.evaluation.detection.pairing import CATEGORY_IDS, IMAGE_IDS, find_images, find_labels
from hierjax.evaluation.detection.scores import COCO_CAP, LVIS_CAP
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io import PathLike, read_format, read_names, report_reading
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, supercategories
from hierjax.io.boxes.coco import read_ground_truth
from hierjax.io.boxes.results import RESULT_FORMATS, ResultsSource, Written
from hierjax.io.boxes.sources import read_truth
from hierjax.io.taxonomies.loading import hierarchy_for_data


@dataclasses.dataclass(frozen=True)
class BoxOptions:
    """How to read ground truth and results, where their shape does not tell. Each is a flag too."""

    split: str | None = None
    truth_format: str | None = None
    results_format: str | None = None
    image_ids: str | None = None
    category_ids: str | None = None
    classes: PathLike | Sequence[str] | None = None
    images: PathLike | None = None


def evaluate_detections(
    ground_truth: Any,
    results: Any,
    *,
    hierarchy: Any = None,
    max_detections: int = COCO_CAP,
    **options: Any,
) -> list[dict[str, Any]]:
    """Scores a detector's results at every level of a hierarchy.

    Level 0 is scored untouched. Above it, detections map to their groups, those of one image, group
    and box merge by union, and NMS runs again at IoU 0.5. LVIS is scored by its own rules.

    Args:
      ground_truth: A COCO or LVIS file or its parsed JSON, a VOC or YOLO folder, or YOLO's YAML.
      results: A COCO results file or its parsed JSON, a folder with a text file for each image, or
        what `hierjax predict` wrote.
      hierarchy: A `Hierarchy`, a taxonomy file or a built-in name, matched to the categories by
        name. By default, their `supercategory` field.
      max_detections: How many detections of one group in one image count. At least COCO's 100.
        For LVIS it is of all groups together, and at least 300.
      **options: `split`, `truth_format`, `results_format`, `image_ids`, `category_ids` and
        `classes`, which act as the flags of `hierjax eval`.

    Returns:
      For each level, COCO's twelve figures ("AP", "AP50", ..., NaN where there is no ground truth),
      "AP_per_group", "tide" (the AP50 that each kind of error costs), "tide_counts", the number of
      "detections" and of "groups", and whether the level is "approximate".

    Example:
      >>> names = [{"id": i, "name": n, "supercategory": s} for i, (n, s) in enumerate(
      ...     [("cat", "pet"), ("dog", "pet"), ("van", "car")])]
      >>> box = {"image_id": 1, "bbox": [0, 0, 40, 30]}
      >>> truth = {"images": [{"id": 1}], "categories": names,
      ...          "annotations": [box | {"category_id": 0}]}
      >>> levels = evaluate_detections(truth, [box | {"category_id": 1, "score": 0.9}])
      >>> [round(level["AP"], 3) for level in levels]
      [0.0, 1.0]
    """
    scoring = _Scoring(ground_truth, BoxOptions(**options), max_detections)
    _, levels, _, doubts = scoring.levels(results, hierarchy)
    for doubt in doubts:
        warn(doubt)
    return score_levels(levels, scoring.cap, finished=True)


def compare_detectors(
    ground_truth: Any, sources: Sequence[Any], hierarchy: Any, options: BoxOptions, **reading: Any
) -> list[Results]:
    """The results of each source, on one ground truth. `reading` says how to read `hierarchy`."""
    scoring, compared = _Scoring(ground_truth, options, COCO_CAP), []
    for source in sources:
        fitted, levels, notes, doubts = scoring.levels(source, hierarchy, **reading)
        results = as_results(fitted, levels, scoring.cap, finished=True)
        results.notes += notes + doubts
        compared.append(results)
    return compared


class _Scoring:
    """Reads the ground truth once, and then any results for it."""

    def __init__(self, ground_truth: Any, options: BoxOptions, max_detections: int) -> None:
        if max_detections < COCO_CAP:
            raise InputError(f"`max_detections` must be at least {COCO_CAP}, not {max_detections}.")
        self.options, classes = options, options.classes
        self.classes = read_names(classes) if _is_path(classes) else list(classes or ())  # type: ignore[arg-type]
        if _is_path(ground_truth):
            self.truth = read_truth(
                ground_truth, split=options.split, format=options.truth_format, names=self.classes
            )
        else:
            self.truth = read_ground_truth(ground_truth, "the ground truth")
        if options.images:
            self.truth = with_pictures_in(options.images, self.truth)
        self.cap = max(max_detections, LVIS_CAP if self.truth.federation else 0)

    def levels(
        self, results: Any, source: Any, **reading: Any
    ) -> tuple[Hierarchy, list[ScoredLevel], list[str], list[str]]:
        """The hierarchy, each level's boxes, notes on how they were read, and doubts of them."""
        opened = ResultsSource(results, self.truth)
        truth, found, written, notes = self._read(opened)
        source = supercategories(truth.categories) if source is None else source
        hierarchy, nodes = hierarchy_for_data(source, truth.names, **reading)
        checks.check_boxes(found, opened.name, truth, self.cap)
        is_probability = (written.scores >= 0) & (written.scores <= 1)
        if len(hierarchy.levels) > 1 and not is_probability.all():
            place = int(is_probability.argmin())
            raise InputError(
                f"{written.where(place)}: the score is {written.scores[place]}. Merging classes "
                "into groups needs probabilities from 0 to 1."
            )
        if truth.federation:  # LVIS's cap is on the detections of all classes together.
            found = best_of_each(found.images, found, self.cap)
        levels = []
        for index, level in enumerate(hierarchy.levels):
            level_map = LevelMap(nodes, hierarchy, level)
            mapped = level_map.detections(found)
            levels.append(
                (level_map.ground_truth(truth), merge_and_suppress(mapped) if index else mapped)
            )
        levels[0] = with_own_ids(levels[0], truth, nodes)
        is_stated = bool(self.classes or self.options.category_ids)
        doubts = checks.doubts(found, opened.name, truth, is_stated=is_stated)
        return hierarchy, levels, notes, list(doubts)

    def _read(self, source: ResultsSource) -> tuple[Annotations, ScoredBoxes, Written, list[str]]:
        options, name = self.options, source.name
        entry, written = read_format(
            RESULT_FORMATS,
            source,
            name,
            chosen=options.results_format,
            argument="--results-format {}",
            same=lambda a, b: np.array_equal(a.xywh, b.xywh) and np.array_equal(a.scores, b.scores),
        )
        is_box = (written.xywh[:, 2:] >= 0).all(axis=1)
        is_box &= np.isfinite(written.xywh).all(axis=1) & np.isfinite(written.scores)
        if not is_box.all():
            place = int(is_box.argmin())
            raise InputError(
                f"{written.where(place)}: the box {written.xywh[place].tolist()}, as [x, y, w, h], "
                "has a negative size, or it or its score is not finite."
            )
        images = find_images(written, self.truth, options.image_ids)
        truth, labels, numbering = find_labels(
            written, self.truth, options.category_ids, self.classes
        )
        image_ids = next(iter(images))
        found = ScoredBoxes(images[image_ids], labels, written.xywh, written.scores)
        checks.check_images(found, images, name, truth)
        found = found.take(np.flatnonzero(labels >= 0))

        if unlabelled := int(np.sum(labels < 0)):
            source.left_out.append(f"{unlabelled:,} detection(s) of no class")
        how = (
            f"{entry.name} results: {len(found.scores):,} detections in "
            f"{len(np.unique(found.images)):,} of {len(truth.image_ids):,} images, images by "
            f"{IMAGE_IDS[image_ids]}, classes by {CATEGORY_IDS[numbering]}"
        )
        report_reading(name, how, source.left_out)
        notes = []
        shown = np.unique(truth.images)
        if 2 * (unanswered := len(np.setdiff1d(shown, found.images))) > len(shown):
            notes.append(
                f"{name} has no detection in {unanswered:,} of the {len(shown):,} images with "
                "objects, which count as missed. It may be for a part of the data."
            )
        if entry.name == "predict":
            notes.append(
                "`hierjax predict` keeps one class for each box, and only boxes above its "
                "--threshold, so AP is lower than `hierjax eval --workdir` gives."
            )
        if written.failed:
            notes.append(
                f"The detector could not read {len(written.failed):,} image(s), whose objects "
                f"count as missed: {listing(written.failed)}."
            )
        return truth, found, written, notes


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)
