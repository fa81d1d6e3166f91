"""Reading another detector's results beside their ground truth, at every level."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import numpy as np

from hierjax.checks import check_number
from hierjax.detection.objects import FOUND_ABOVE
from hierjax.errors import InputError, check_choice, listing, warn
from hierjax.evaluation.detection.coco_files import ScoredLevel
from hierjax.evaluation.detection.coco_metrics import COCO_CAP, LVIS_CAP
from hierjax.evaluation.detection.evaluator import DetectionEvaluator, as_results, with_ground_truth
from hierjax.evaluation.detection.level_map import LevelMap, merge_and_suppress
from hierjax.evaluation.detection.overlaps import best_of_each
from hierjax.evaluation.detection.raw_scores import AGGREGATES, RawDetector, kind_of_scores
from hierjax.evaluation.detection.results_reader import (
    CATEGORY_IDS,
    IMAGE_IDS,
    Reading,
    ResultsReader,
    ResultsSpec,
)
from hierjax.evaluation.detection.results_specs import read_results
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.boxes.annotations import Annotations, Category, ScoredBoxes, supercategories
from hierjax.io.boxes.coco import read_ground_truth
from hierjax.io.boxes.conventions import BOX_FORMATS, Resizing, as_corners
from hierjax.io.boxes.detections import RESULT_FORMATS, ResultsSource
from hierjax.io.boxes.find_splits import read_truth, with_pictures_in
from hierjax.io.class_lists import read_names
from hierjax.io.progress import progress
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
    skip_classes: Sequence[str] = ()
    scores: str | None = None
    score_threshold: float | None = None
    iou_threshold: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.skip_classes, str):
            raise InputError(f"`skip_classes` is a list of names, not {self.skip_classes!r}.")
        if self.scores is not None:
            check_choice(self.scores, AGGREGATES, "scores")
        for name, value in self.thresholds.items():
            check_number(value, name, low=0, high=1)

    @property
    def thresholds(self) -> dict[str, float]:
        """Those of NMS on raw scores that are given."""
        given = {"score_threshold": self.score_threshold, "iou_threshold": self.iou_threshold}
        return {name: value for name, value in given.items() if value is not None}

    def class_names(self) -> list[str]:
        if isinstance(self.classes, str | os.PathLike):
            return read_names(self.classes)
        return [] if self.classes is None else list(map(str, self.classes))

    def results_spec(self) -> ResultsSpec:
        """What they say of the results."""

        def choice(name: str, choices: Collection[str]) -> str:
            if value := (getattr(self, name) or "").lower().replace("_", "-"):
                check_choice(value, choices, name)
            return value

        Resizing.parse(self.box_units or "pixels")
        return ResultsSpec(
            results_format=choice("results_format", RESULT_FORMATS),
            image_ids=choice("image_ids", IMAGE_IDS),
            category_ids=choice("category_ids", CATEGORY_IDS),
            box_format=choice("box_format", BOX_FORMATS),
            box_units=self.box_units or "",
        )


class Detected(NamedTuple):
    """One detector's boxes beside the truth at each level. Raw scores have the last two fields."""

    hierarchy: Hierarchy
    levels: list[ScoredLevel]
    notes: list[str]
    finished: bool  # Whether the levels above 0 were merged from the detections of classes.
    evaluator: DetectionEvaluator | None = None
    detector: RawDetector | None = None

    def results(self, cap: int) -> Results:
        if self.evaluator:
            results = self.evaluator.result()
        else:
            results = as_results(self.hierarchy, self.levels, cap, finished=self.finished)
        results.notes += self.notes
        return results


class Scoring:
    """Reads the ground truth and the taxonomy once, and then any results for them.

    The arguments are those of `evaluate_detections`. `hierarchy` may be a `TaxonomySource` too.
    """

    def __init__(
        self,
        ground_truth: object,
        hierarchy: object,
        options: BoxOptions,
        max_detections: int = COCO_CAP,
        *,
        cut: str | None = None,
    ) -> None:
        if max_detections < COCO_CAP:
            raise InputError(f"`max_detections` must be at least {COCO_CAP}, not {max_detections}.")
        self._hierarchy, self._options, self._cut = hierarchy, options, cut
        self._given, self._classes = options.results_spec(), options.class_names()
        if isinstance(ground_truth, str | os.PathLike):
            truth = read_truth(
                ground_truth, split=options.split, format=options.truth_format, names=self._classes
            )
        else:
            truth = read_ground_truth(ground_truth, "the ground truth")
        self._truth = with_pictures_in(options.images, truth) if options.images else truth
        self.cap = max(max_detections, LVIS_CAP if truth.federation else 0)
        source = supercategories(truth.categories) if hierarchy is None else hierarchy
        self._taxonomy = source if isinstance(source, TaxonomySource) else TaxonomySource(source)
        self._taxonomy.for_labels(truth.names, cut=cut)  # Its errors name the taxonomy's file.
        self._index = self._taxonomy.select(truth.names).labels

    def read(self, results: object) -> Detected:
        source = results if isinstance(results, ResultsSource) else ResultsSource(results)
        format = self._given.results_format or source.formats()[0]
        if self._options.thresholds and format != "raw":
            raise InputError(
                f"Thresholds are for raw scores, and {source.name} has been through NMS. Drop them."
            )
        if format == "levels":
            return self._from_levels(source)
        reading, truth = self._load(source, self._classes or source.class_names)
        if format == "raw" and (reading.found.images >= 0).any():
            return self._from_raw(source, reading, truth)
        return self._from_finished(source.name, reading, truth)

    def _load(self, source: ResultsSource, classes: Sequence[str]) -> tuple[Reading, Annotations]:
        """The results, and the ground truth with the detector's further classes.

        Images with an object that has no box are left out, and their detections get the image -1.
        """
        truth = self._truth
        reader = ResultsReader(source, truth, self._index, classes, self._options.skip_classes)
        reading = read_results(reader, self._given)
        # A class that only the taxonomy has is in no metric of level 0, but counts in its groups.
        if others := reading.names[len(truth.names) :]:
            warn(
                f"{truth.source} has no class {listing([*map(repr, others)])}. Those detections "
                "count only in the groups that hold such a class."
            )
        added = [Category(id=i, name=x) for x, i in zip(others, truth.unused_ids(), strict=False)]
        rows, images = truth.boxed_rows, reading.found.images
        truth = dataclasses.replace(truth, categories=[*truth.categories, *added]).of_images(rows)
        images = np.where(np.isin(images, rows), np.searchsorted(rows, images), -1)
        reading = reading._replace(found=reading.found._replace(images=images))
        _report(source.name, reading, truth)
        return reading, truth

    def _from_levels(self, source: ResultsSource) -> Detected:
        """The output of `multilevel_nms` is scored as it is, on the hierarchy as it was given."""
        if not isinstance(hierarchy := self._hierarchy, Hierarchy):
            raise InputError(
                "The labels that multilevel_nms gives are groups of its own Hierarchy, so pass "
                "that same object as hierarchy=."
            )
        reading, truth = self._load(source, hierarchy.classes)
        assert reading.table.groups is not None
        count, (level_of, groups) = len(source.outputs[0].levels), reading.table.groups.T
        sizes = np.array([len(level) for level in hierarchy.levels])
        if count > len(sizes) or (groups >= sizes[level_of]).any():
            raise InputError("These detections have levels or groups that the hierarchy lacks.")
        found = reading.found._replace(labels=groups)
        by_level = [
            found.take(np.flatnonzero((level_of == index) & (found.images >= 0)))
            for index in range(count)
        ]
        nodes = index_of(hierarchy).nodes(truth.names, quiet=True)
        levels = with_ground_truth(by_level, truth, nodes, hierarchy)
        return Detected(hierarchy, levels, [], finished=False)

    def _from_raw(self, source: ResultsSource, reading: Reading, truth: Annotations) -> Detected:
        """Raw scores are decoded at every level, an image at a time."""
        hierarchy, nodes = self._taxonomy.for_labels(truth.names, cut=self._cut)
        spec, columns = reading.spec, np.append(nodes, [-1])[reading.columns]
        row_of = dict(zip(reading.table.image_ids or (), reading.found.images, strict=True))
        outputs = [output for output in source.outputs if output.image_id in row_of]
        scores = kind_of_scores(source.name, (x.raw()[1] for x in outputs), self._options.scores)
        detector = RawDetector(hierarchy, columns, scores, self.cap, **self._options.thresholds)
        evaluator = DetectionEvaluator(truth, nodes, hierarchy, self.cap, scores=scores)
        outputs = [output for output in outputs if row_of[output.image_id] >= 0]
        for output in progress("Decoding", len(outputs), "image", is_aside=True, iterable=outputs):
            (boxes, probs), row = output.raw(), row_of[output.image_id]
            size = truth.sizes[row]
            boxes = as_corners(boxes, spec.box_format, spec.box_units, size, output.where)
            decoded = detector.levels(boxes, probs), detector.objects(boxes, probs, FOUND_ABOVE)
            evaluator.add(row[None], jax.tree.map(lambda x: np.asarray(x)[None], decoded))
        notes = [detector.method, *_notes(source.name, reading, truth)]
        return Detected(hierarchy, evaluator.levels(), notes, False, evaluator, detector)

    def _from_finished(self, name: str, reading: Reading, truth: Annotations) -> Detected:
        """Detections of classes are scored as they are, and merged at the levels above."""
        hierarchy, nodes = self._taxonomy.for_labels(truth.names, cut=self._cut)
        table, found = reading.table, _counted(reading.found)
        is_probability = (table.scores >= 0) & (table.scores <= 1)
        if len(hierarchy.levels) > 1 and not is_probability.all():
            first = int(is_probability.argmin())
            raise InputError(
                f"{table.where(first)}: the score is {table.scores[first]}. Merging classes into "
                "groups needs probabilities from 0 to 1."
            )
        if truth.federation:  # LVIS's cap is on the detections of all classes together.
            found = best_of_each(found.images, found, self.cap)
        elif (most := np.unique(found.cells, return_counts=True)[1].max(initial=0)) > self.cap:
            warn(
                f"{name} has up to {most} detections of one class in one image. As in COCO, only "
                f"the best {self.cap} count; evaluate_detections(max_detections=) allows more."
            )
        mapped = (LevelMap(nodes, hierarchy, x).detections(found) for x in hierarchy.levels)
        by_level = [next(mapped), *map(merge_and_suppress, mapped)]
        levels = with_ground_truth(by_level, truth, nodes, hierarchy)
        return Detected(hierarchy, levels, _notes(name, reading, truth), finished=True)


def _counted(found: ScoredBoxes) -> ScoredBoxes:
    return found.take(np.flatnonzero((found.images >= 0) & (found.labels >= 0)))


def _report(name: str, reading: Reading, truth: Annotations) -> None:
    spec, table, found = reading.spec, reading.table, reading.found
    counts = found.images >= 0
    if spec.results_format not in ("raw", "levels"):  # There, a box has more than its one class.
        counts &= found.labels >= 0
    what, left_out = f"{counts.sum():,} detections", list(table.left_out)
    if table.num_columns:
        what = f"{table.num_columns:,} classes"
    elif not counts.all():
        reason = " or in an image that is left out" if truth.unboxed else ""
        left_out.append(f"{np.sum(~counts):,} detection(s) of no class{reason}")
    how = (
        f"{spec.results_format} results: {what} in {len(np.unique(found.images[counts])):,} of "
        f"{len(truth.image_ids):,} images, images by {IMAGE_IDS[spec.image_ids]}, classes by "
        f"{CATEGORY_IDS[spec.category_ids]}"
    )
    report_reading(name, how, left_out)


def _notes(name: str, reading: Reading, truth: Annotations) -> list[str]:
    notes, with_objects = [], np.unique(truth.images)
    if unanswered := len(np.setdiff1d(with_objects, _counted(reading.found).images)):
        notes.append(
            f"{name} has no detection in {unanswered:,} of the {len(with_objects):,} "
            "images with objects, which count as missed."
        )
    if reading.spec.results_format == "predict":
        notes.append(
            "`hierjax predict` keeps one class for each box, and only boxes above its "
            "--threshold, so AP is lower than `hierjax eval --workdir` gives."
        )
    if failed := reading.table.failed:
        notes.append(
            f"The detector could not read {len(failed):,} image(s), whose objects count as "
            f"missed: {listing(failed)}."
        )
    return notes
