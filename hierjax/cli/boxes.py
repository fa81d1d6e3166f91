"""`hierjax eval --predictions` for a detector: its flags, and the scoring."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hierjax.cli import given_flags, taxonomy_flags
from hierjax.errors import InputError
from hierjax.evaluation.detection.results_reader import CATEGORY_IDS, IMAGE_IDS
from hierjax.evaluation.guarantee import add_guarantee
from hierjax.evaluation.results import Results
from hierjax.io.boxes.conventions import BOX_FORMATS
from hierjax.io.boxes.detections import RESULT_FORMATS, holds_boxes
from hierjax.io.boxes.find_splits import TRUTH_FORMATS
from hierjax.io.specs import split_names
from hierjax.io.taxonomies.loading import TaxonomySource

if TYPE_CHECKING:
    from hierjax.evaluation.detection.scoring import BoxOptions

_BOX_FLAGS = (
    *("split", "truth_format", "results_format"),
    *("image_ids", "category_ids", "box_format", "box_units"),
    *("skip_classes", "score_threshold", "iou_threshold"),
)
_FOR_CLASSIFIERS = (
    *("label_column", "labels_are", "pair_by", "headers"),
    *("prediction_column", "prediction_format", "label_format"),
    *("skip_columns", "multilabel", "rank_order", "no_answer", "trust_order"),
    *("embeddings", "calibration_embeddings"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("another detector's results")
    flags.add_argument("--split", help="the part of --labels to score against (default: val)")
    for flag, formats in (("--truth-format", TRUTH_FORMATS), ("--results-format", RESULT_FORMATS)):
        signatures = ". ".join(f"{name}: {entry.signature}" for name, entry in formats.items())
        flags.add_argument(flag, metavar="NAME", help=signatures.replace("`", ""))
    flags.add_argument("--image-ids", choices=list(IMAGE_IDS), help="what names each image")
    flags.add_argument("--category-ids", choices=list(CATEGORY_IDS), help="what names each class")
    flags.add_argument("--box-format", choices=list(BOX_FORMATS), help="a box's four numbers")
    flags.add_argument(
        "--box-units",
        metavar="UNITS",
        help="pixels, fractions, or the pixels of a resized image: 640x480, long:640, "
        "letterbox:640, short:800 or scale:0.5",
    )
    flags.add_argument(
        "--skip-classes",
        type=split_names,
        metavar="A[,B]",
        help="the detector's classes that are to be left out",
    )
    for name, default in (("score", 0.05), ("iou", 0.5)):
        purpose = f"of NMS on raw scores (default: {default})"
        flags.add_argument(f"--{name}-threshold", type=float, metavar="X", help=purpose)


def is_for_detector(args: argparse.Namespace, files: Sequence[str] = ()) -> bool:
    """`files` are the model's outputs, if those are not its --predictions."""
    has_flags = any(getattr(args, name) is not None for name in _BOX_FLAGS)
    return has_flags or holds_boxes(files or args.predictions, args.labels or "")


def options_of(args: argparse.Namespace) -> "BoxOptions":
    from hierjax.evaluation.detection.scoring import BoxOptions

    for name in _FOR_CLASSIFIERS:
        if getattr(args, name, None):
            raise InputError(f"{given_flags.spelling(name)} does not apply to boxes. Drop it.")
    if args.temperature != 1:
        raise InputError("--temperature does not apply to boxes. Drop it.")
    if len(args.classes) > 1:
        raise InputError("Give --classes once. Detectors that are compared share their classes.")
    flags = {name: getattr(args, name, None) for name in (*_BOX_FLAGS, "scores", "images")}
    settings = {name: x for name, x in flags.items() if x is not None}
    return BoxOptions(**settings, classes=next(iter(args.classes), None))


def taxonomy_of(args: argparse.Namespace) -> TaxonomySource | None:
    return TaxonomySource(args.hierarchy, **taxonomy_flags.given(args)) if args.hierarchy else None


def evaluate(args: argparse.Namespace) -> list[Results]:
    from hierjax.evaluation.detection.external import compare_detectors

    options, taxonomy = options_of(args), taxonomy_of(args)
    compared = compare_detectors(args.labels, args.predictions, taxonomy, options, args.cut)
    for results in compared if args.accuracy is not None else ():
        add_guarantee(results, args.accuracy)
    return compared
