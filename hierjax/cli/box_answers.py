"""`hierjax predict` without a run: names for the boxes in a file of another detector's scores."""

import argparse

import numpy as np

from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.cli import answer_flags, boxes
from hierjax.detection.objects import FOUND_ABOVE
from hierjax.errors import InputError
from hierjax.evaluation.detection.coco_metrics import COCO_CAP
from hierjax.evaluation.detection.raw_scores import RawDetector, kind_of_scores
from hierjax.evaluation.detection.scoring import BoxOptions, Scoring
from hierjax.evaluation.held_out import held_out_of
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.conventions import as_corners
from hierjax.io.boxes.detection_arrays import check_columns
from hierjax.io.boxes.detections import ResultsSource
from hierjax.training.answers import Answer, Decision, check_fit_for


def answers_of(args: argparse.Namespace) -> tuple[list[Answer], Hierarchy]:
    options, source = boxes.options_of(args), ResultsSource(args.files[0])
    _check_raw(source)
    images = [(image, *image.raw()) for image in source.outputs]
    images = [(image, corners, probs) for image, corners, probs in images if len(probs)]
    if args.calibrate_on:
        detector, held_out = _calibrated_detector(args, options, source)
    else:
        scores = kind_of_scores(source.name, (probs for *_, probs in images), options.scores)
        detector, held_out = _listed_detector(args, options, source, scores), None
    wanted = AnswerOptions(**answer_flags.keywords(args, detector.hierarchy))
    check_fit_for("detection", wanted)
    rule = AnswerRule.calibrated(detector.hierarchy, wanted, held_out)
    decision = Decision(rule, args.rank_by, args.top_k, is_calibrated=held_out is not None)
    floor, answers = FOUND_ABOVE if decision.is_calibrated else rule.threshold, []
    for image, given, probs in images:
        check_columns(image.where, probs.shape[1], len(detector.columns), "the detector")
        corners = as_corners(given, options.box_format or "xyxy", "pixels", np.ones(2), image.where)
        objects = detector.objects(corners, probs, floor)
        answers += decision.answers_for_boxes(image.image_id, *objects, detector.scores)
    return answers, detector.hierarchy


def _check_raw(source: ResultsSource) -> None:
    if source.formats() != ["raw"]:
        raise InputError(
            f"{source.name} has one class for each box. Answers need raw boxes, with probs for "
            "every class."
        )


def _calibrated_detector(
    args: argparse.Namespace, options: BoxOptions, new: ResultsSource
) -> tuple[RawDetector, HeldOut]:
    """The detector as its labelled images show it, and the objects that it finds in them."""
    _check_raw(known := ResultsSource(args.calibrate_on))
    if not options.classes and known.class_names != new.class_names:
        raise InputError(f"{known.name} and {new.name} do not list the same classes.")
    scoring = Scoring(args.labels, boxes.taxonomy_of(args), options, cut=args.cut)
    detected = scoring.read(known)
    if detected.detector is None:
        raise InputError(f"{known.name} has no box in any labelled image.")
    return detected.detector, held_out_of(detected.results(scoring.cap))


def _listed_detector(
    args: argparse.Namespace, options: BoxOptions, source: ResultsSource, scores: str
) -> RawDetector:
    """The detector as its list of classes and the taxonomy describe it."""
    names, taxonomy = options.class_names() or source.class_names, boxes.taxonomy_of(args)
    if not names or not taxonomy:
        raise InputError(
            f"Give a taxonomy as --hierarchy, and name the columns of {source.name} in an array "
            "'classes' there, or with --classes FILE."
        )
    is_used = ~np.isin(names, options.skip_classes)
    hierarchy, nodes = taxonomy.for_labels(np.array(names)[is_used].tolist(), cut=args.cut)
    columns = np.full(len(names), -1)
    columns[is_used] = nodes
    return RawDetector(hierarchy, columns, scores, COCO_CAP, **options.thresholds)
