"""Scoring the finished results of any detector."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, check_choice, listing, suggest, warn
from hierjax.evaluation.detection.coco_files import ScoredLevel
from hierjax.evaluation.detection.coco_metrics import COCO_CAP, LVIS_CAP
from hierjax.evaluation.detection.evaluator import as_results, score_levels, with_original_ids
from hierjax.evaluation.detection.level_map import LevelMap, best_of_each, merge_and_suppress
from hierjax.evaluation.detection.mistakes import with_pictures_in
from hierjax.evaluation.detection.results_reader import (
    CATEGORY_IDS,
    IMAGE_IDS,
    Reading,
    ResultsReader,
    ResultsSpec,
)
from hierjax.evaluation.detection.results_specs import read_results
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.matching import whole
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, supercategories
from hierjax.io.boxes.coco import read_ground_truth
from hierjax.io.boxes.conventions import BOX_FORMATS, parse_units
from hierjax.io.boxes.detections import RESULT_FORMATS, ResultsSource, Written
from hierjax.io.boxes.find_splits import read_truth
from hierjax.io.class_lists import read_names
from hierjax.io.resolve import report_reading
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import PathLike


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
    box_format: str | None = None
    box_units: str | None = None

    def of_results(self) -> ResultsSpec:
        """What they say of the results."""
        choices: dict[str, Any] = {"results_format": RESULT_FORMATS, "box_format": BOX_FORMATS}
        choices |= {"image_ids": IMAGE_IDS, "category_ids": CATEGORY_IDS}
        given = {name: (getattr(self, name) or "").lower().replace("_", "-") for name in choices}
        for name, value in given.items():
            if value:
                check_choice(value, choices[name], name)
        parse_units(self.box_units or "pixels")
        return ResultsSpec(**given, box_units=self.box_units or "")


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
    and box merge by union, and NMS runs again at IoU 0.5. LVIS is scored by the LVIS rules.

    Args:
      ground_truth: A COCO or LVIS file or its parsed JSON, a VOC or YOLO folder, or YOLO's YAML.
      results: A COCO results file or its parsed JSON, a folder with a text file for each image,
        MegaDetector's JSON, or what `hierjax predict` wrote.
      hierarchy: A `Hierarchy`, a taxonomy file or a built-in name, matched to the categories by
        name. By default, their `supercategory` field.
      max_detections: How many detections of one group in one image count. At least COCO's 100.
        For LVIS it is of all groups together, and at least 300.
      **options: `split`, `truth_format`, `results_format`, `image_ids`, `category_ids`,
        `box_format`, `box_units`, `classes` and `images`, which act as the flags of `hierjax eval`.

    Returns:
      For each level, COCO's twelve metrics ("AP", "AP50", ..., NaN where there is no ground truth),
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
    scoring = _Scoring(ground_truth, hierarchy, BoxOptions(**options), max_detections)
    return score_levels(scoring.levels(results)[1], scoring.cap, finished=True)


def compare_detectors(
    ground_truth: Any, sources: Sequence[Any], hierarchy: Any, options: BoxOptions, **reading: Any
) -> list[Results]:
    """The results of each source, on one ground truth. `reading` says how to read `hierarchy`."""
    scoring, compared = _Scoring(ground_truth, hierarchy, options, COCO_CAP, **reading), []
    for source in sources:
        fitted, levels, notes = scoring.levels(source)
        results = as_results(fitted, levels, scoring.cap, finished=True)
        results.notes += notes
        compared.append(results)
    return compared


class _Scoring:
    """Reads the ground truth and the taxonomy once, and then any results for them."""

    def __init__(
        self,
        ground_truth: Any,
        hierarchy: Any,
        options: BoxOptions,
        max_detections: int,
        cut: str | None = None,
        **reading: Any,
    ) -> None:
        if max_detections < COCO_CAP:
            raise InputError(f"`max_detections` must be at least {COCO_CAP}, not {max_detections}.")
        self.given, self.cut, classes = options.of_results(), cut, options.classes
        is_file = isinstance(classes, str | os.PathLike)
        self.classes = read_names(classes) if is_file else list(classes or ())  # type: ignore[arg-type]
        if isinstance(ground_truth, str | os.PathLike):
            self.truth = read_truth(
                ground_truth, split=options.split, format=options.truth_format, names=self.classes
            )
        else:
            self.truth = read_ground_truth(ground_truth, "the ground truth")
        if options.images:
            self.truth = with_pictures_in(options.images, self.truth)
        self.cap = max(max_detections, LVIS_CAP if self.truth.federation else 0)
        source = supercategories(self.truth.categories) if hierarchy is None else hierarchy
        self.taxonomy = TaxonomySource(source, **reading)
        self.taxonomy.for_labels(self.truth.names, cut=cut)  # Its errors name the taxonomy's file.
        self.index = self.taxonomy.select(self.truth.names).labels

    def levels(self, results: Any) -> tuple[Hierarchy, list[ScoredLevel], list[str]]:
        """The hierarchy, each level's boxes, and notes on what the results lack."""
        reader = ResultsReader(ResultsSource(results), self.truth, self.index, self.classes)
        spec, reading = read_results(reader, self.given)
        name, written = reader.source.name, reader.written(spec.results_format)
        truth, found = self._scored(reading)
        how = (
            f"{spec.results_format} results: {len(found.scores):,} detections in "
            f"{len(np.unique(found.images)):,} of {len(truth.image_ids):,} images, images by "
            f"{IMAGE_IDS[spec.image_ids]}, classes by {CATEGORY_IDS[spec.category_ids]}"
        )
        left_out = list(written.left_out)
        if unscored := len(written.scores) - len(found.scores):
            reason = " or in an image that is left out" if truth.unboxed else ""
            left_out.append(f"{unscored:,} detection(s) of no class{reason}")
        report_reading(name, how, left_out)

        hierarchy, nodes = self.taxonomy.for_labels(truth.names, cut=self.cut)
        is_probability = (written.scores >= 0) & (written.scores <= 1)
        if len(hierarchy.levels) > 1 and not is_probability.all():
            first = int(is_probability.argmin())
            raise InputError(
                f"{written.where(first)}: the score is {written.scores[first]}. Merging classes "
                "into groups needs probabilities from 0 to 1."
            )
        notes = _notes(spec, written, found, truth, name)
        _, counts = np.unique(found.images * len(truth.names) + found.labels, return_counts=True)
        if truth.federation:  # LVIS's cap is on the detections of all classes together.
            found = best_of_each(found.images, found, self.cap)
        elif counts.max(initial=0) > self.cap:
            warn(
                f"{name} has up to {counts.max()} detections of one class in one image. As in "
                f"COCO, only the best {self.cap} count; evaluate_detections(max_detections=) "
                "allows more."
            )
        levels = []
        for index, level in enumerate(hierarchy.levels):
            level_map = LevelMap(nodes, hierarchy, level)
            mapped = level_map.detections(found)
            levels.append(
                (level_map.ground_truth(truth), merge_and_suppress(mapped) if index else mapped)
            )
        levels[0] = with_original_ids(levels[0], truth, nodes)
        return hierarchy, levels, notes

    def _scored(self, reading: Reading) -> tuple[Annotations, ScoredBoxes]:
        """The images and detections that count, with the detector's further classes.

        Such a class counts in no metric at level 0, but its detections do in the groups above it.
        """
        truth, (found, names) = self.truth, reading
        is_known = np.array([*map(self.index.knows, names), False])
        if others := names[len(truth.names) :]:
            quoted = listing(list(map(repr, others)))
            problem = f"{truth.source} has no class {quoted}.{suggest(others[0], truth.names)}"
            if not is_known[found.labels].any():
                raise InputError(f"{problem} Its classes are {listing([*map(repr, truth.names)])}.")
            warn(f"{problem} Those detections count only in the groups that hold such a class.")
        taken = {whole(category["id"]) for category in truth.categories}
        spare = (number for number in itertools.count(1) if str(number) not in taken)
        added = [{"id": next(spare), "name": name} for name in others if self.index.knows(name)]
        truth = dataclasses.replace(truth, categories=[*truth.categories, *added])
        rows = truth.boxed_rows
        found = found.take(np.flatnonzero(is_known[found.labels] & np.isin(found.images, rows)))
        images, labels = np.searchsorted(rows, found.images), np.cumsum(is_known)[found.labels] - 1
        return truth.of_images(rows), found._replace(images=images, labels=labels)


def _notes(
    spec: ResultsSpec, written: Written, found: ScoredBoxes, truth: Annotations, name: str
) -> list[str]:
    notes, shown = [], np.unique(truth.images)
    if unanswered := len(np.setdiff1d(shown, found.images)):
        notes.append(
            f"{name} has no detection in {unanswered:,} of the {len(shown):,} images with "
            "objects, which count as missed."
        )
    if spec.results_format == "predict":
        notes.append(
            "`hierjax predict` keeps one class for each box, and only boxes above its "
            "--threshold, so AP is lower than `hierjax eval --workdir` gives."
        )
    if written.failed:
        notes.append(
            f"The detector could not read {len(written.failed):,} image(s), whose objects "
            f"count as missed: {listing(written.failed)}."
        )
    return notes
