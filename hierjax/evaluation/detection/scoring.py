"""Reading another detector's results beside their ground truth, at every level."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hierjax.checks import check_number
from hierjax.detection.objects import FOUND_ABOVE
from hierjax.errors import InputError, check_choice, listing, suggest, warn
from hierjax.evaluation.detection.coco_files import ScoredLevel
from hierjax.evaluation.detection.coco_metrics import COCO_CAP, LVIS_CAP
from hierjax.evaluation.detection.evaluator import DetectionEvaluator, as_results, beside_truth
from hierjax.evaluation.detection.level_map import LevelMap, best_of_each, merge_and_suppress
from hierjax.evaluation.detection.mistakes import with_pictures_in
from hierjax.evaluation.detection.raw_scores import (
    AGGREGATES,
    RawDetector,
    check_columns,
    kind_of_scores,
)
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
from hierjax.hierarchy.matching import whole
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, supercategories
from hierjax.io.boxes.coco import read_ground_truth
from hierjax.io.boxes.conventions import BOX_FORMATS, as_corners, parse_units
from hierjax.io.boxes.detections import RESULT_FORMATS, ResultsSource, Written
from hierjax.io.boxes.find_splits import read_truth
from hierjax.io.class_lists import read_names
from hierjax.io.progress import progress
from hierjax.io.resolve import report_reading
from hierjax.io.specs import argument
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


class Scoring:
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
        self.hierarchy, self.options, self.cut = hierarchy, options, cut
        self.given, self.classes = options.of_results(), options.class_names()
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

    def read(self, results: Any) -> "Detected":
        source = results if isinstance(results, ResultsSource) else ResultsSource(results)
        format = self.given.results_format or source.formats()[0]
        classes = self.classes or source.class_names
        if format == "levels":
            if not isinstance(self.hierarchy, Hierarchy):
                raise InputError(
                    "The labels that multilevel_nms gives are groups of its own Hierarchy, so "
                    "pass that same object as hierarchy=."
                )
            classes = list(self.hierarchy.classes)
        skipped = self.options.skip_classes
        reader = ResultsReader(source, self.truth, self.index, classes, skipped)
        if format == "raw" and (count := reader.written(format).num_columns):
            listed = "the list of classes" if classes else self.truth.source
            check_columns(source.name, count, len(classes or self.truth.names), listed)
        spec, reading = read_results(reader, self.given)
        written = reader.written(spec.results_format)
        truth, found = self._scored(reading, source.name)
        _report(source.name, spec, written, found, truth)
        if self.options.thresholds and format != "raw":
            raise InputError(
                f"Thresholds are for raw scores, and {source.name} has been through NMS. Drop them."
            )
        if format == "levels":
            return self._decoded(written, found, truth, len(source.outputs[0].output))
        hierarchy, nodes = self.taxonomy.for_labels(truth.names, cut=self.cut)
        counted = found.take(np.flatnonzero((found.images >= 0) & (found.labels >= 0)))
        notes = _notes(spec, written, counted, truth, source.name)
        if not (written.raw and (found.images >= 0).any()):
            self._check_finished(written, counted, hierarchy, source.name)
            levels = self._merged(counted, truth, nodes, hierarchy)
            return Detected(hierarchy, levels, notes, finished=True)
        probs = (image.raw()[1] for _, image in written.raw)
        scores = kind_of_scores(source.name, probs, self.options.scores)
        columns = np.append(nodes, [-1])[reading.columns]
        detector = RawDetector(hierarchy, columns, scores, self.cap, **self.options.thresholds)
        evaluator = DetectionEvaluator(truth, nodes, hierarchy, self.cap, scores=scores)
        images = [(found.images[row], x) for row, x in written.raw if found.images[row] >= 0]
        bar = progress("Decoding", len(images), "image", is_aside=True, iterable=images)
        for index, image in bar:
            boxes, probs = image.raw()
            size = truth.sizes[index]
            boxes = as_corners(boxes, spec.box_format, spec.box_units, size, image.where)
            outputs = detector.levels(boxes, probs), detector.objects(boxes, probs, FOUND_ABOVE)
            evaluator.add(index[None], jax.tree.map(lambda x: np.asarray(x)[None], outputs))
        notes = [detector.method, *notes]
        return Detected(hierarchy, evaluator.levels(), notes, False, evaluator, detector)

    def _decoded(
        self, written: Written, found: ScoredBoxes, truth: Annotations, count: int
    ) -> "Detected":
        """The output of `multilevel_nms` for `count` levels, on the hierarchy as it was given."""
        assert written.groups is not None
        hierarchy, (level_of, groups) = self.hierarchy, written.groups.T
        sizes = np.array([len(level) for level in hierarchy.levels])
        if count > len(sizes) or (groups >= sizes[level_of]).any():
            raise InputError("These detections have levels or groups that the hierarchy lacks.")
        found = found._replace(labels=groups)
        by_level = [
            found.take(np.flatnonzero((level_of == index) & (found.images >= 0)))
            for index in range(count)
        ]
        nodes = index_of(hierarchy).nodes(truth.names, quiet=True)
        return Detected(hierarchy, beside_truth(by_level, truth, nodes, hierarchy), [], False)

    def _check_finished(
        self, written: Written, found: ScoredBoxes, hierarchy: Hierarchy, name: str
    ) -> None:
        is_probability = (written.scores >= 0) & (written.scores <= 1)
        if len(hierarchy.levels) > 1 and not is_probability.all():
            first = int(is_probability.argmin())
            raise InputError(
                f"{written.where(first)}: the score is {written.scores[first]}. Merging classes "
                "into groups needs probabilities from 0 to 1."
            )
        cells = found.images * (found.labels.max(initial=0) + 1) + found.labels
        most = np.unique(cells, return_counts=True)[1].max(initial=0)
        if most > self.cap and not self.truth.federation:
            warn(
                f"{name} has up to {most} detections of one class in one image. As in COCO, only "
                f"the best {self.cap} count; evaluate_detections(max_detections=) allows more."
            )

    def _merged(
        self, found: ScoredBoxes, truth: Annotations, nodes: np.ndarray, hierarchy: Hierarchy
    ) -> list[ScoredLevel]:
        if truth.federation:  # LVIS's cap is on the detections of all classes together.
            found = best_of_each(found.images, found, self.cap)
        mapped = (LevelMap(nodes, hierarchy, x).detections(found) for x in hierarchy.levels)
        by_level = [next(mapped), *map(merge_and_suppress, mapped)]
        return beside_truth(by_level, truth, nodes, hierarchy)

    def _scored(self, reading: Reading, name: str) -> tuple[Annotations, ScoredBoxes]:
        """The truth with the detector's further classes, and its detections' rows there, or -1.

        Such a class counts in no metric at level 0, but its detections do in the groups above it.
        """
        truth, others = self.truth, reading.names[len(self.truth.names) :]
        if unknown := [other for other in others if not self.index.knows(other)]:
            skipped = (*self.options.skip_classes, *unknown)
            raise InputError(
                f"{truth.source} has no class {listing([*map(repr, unknown)])}, which {name} "
                f"gives.{suggest(unknown[0], truth.names)} Its classes are "
                f"{listing([*map(repr, truth.names)])}. Correct the names, or give a taxonomy that "
                "has them. If they are other kinds of object, leave them out with:\n    "
                + argument(skipped, python="skip_classes", flag="--skip-classes")
            )
        if others:
            warn(
                f"{truth.source} has no class {listing([*map(repr, others)])}. Those detections "
                "count only in the groups that hold such a class."
            )
        taken = {whole(category["id"]) for category in truth.categories}
        spare = (number for number in itertools.count(1) if str(number) not in taken)
        added = [{"id": next(spare), "name": other} for other in others]
        truth = dataclasses.replace(truth, categories=[*truth.categories, *added])
        rows, images = truth.boxed_rows, reading.found.images
        images = np.where(np.isin(images, rows), np.searchsorted(rows, images), -1)
        return truth.of_images(rows), reading.found._replace(images=images)


class Detected(NamedTuple):
    """One detector's boxes beside the truth at each level. Raw scores have the last two fields."""

    hierarchy: Hierarchy
    levels: list[ScoredLevel]
    notes: list[str]
    finished: bool
    evaluator: DetectionEvaluator | None = None
    detector: RawDetector | None = None

    def results(self, cap: int) -> Results:
        if self.evaluator:
            results = self.evaluator.result()
        else:
            results = as_results(self.hierarchy, self.levels, cap, finished=self.finished)
        results.notes += self.notes
        return results


def _report(
    name: str, spec: ResultsSpec, written: Written, found: ScoredBoxes, truth: Annotations
) -> None:
    has_one_class = not written.raw and written.groups is None
    counts = (found.images >= 0) & ((found.labels >= 0) | (not has_one_class))
    what = f"{written.num_columns:,} classes" if written.raw else f"{counts.sum():,} detections"
    how = (
        f"{spec.results_format} results: {what} in {len(np.unique(found.images[counts])):,} of "
        f"{len(truth.image_ids):,} images, images by {IMAGE_IDS[spec.image_ids]}, classes by "
        f"{CATEGORY_IDS[spec.category_ids]}"
    )
    left_out = list(written.left_out)
    if not written.raw and (unscored := np.sum(~counts)):
        reason = " or in an image that is left out" if truth.unboxed else ""
        left_out.append(f"{unscored:,} detection(s) of no class{reason}")
    report_reading(name, how, left_out)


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
