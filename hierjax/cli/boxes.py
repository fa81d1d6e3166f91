"""`hierjax eval --predictions` for a detector: its flags, and the scoring."""

import argparse

from hierjax.cli import taxonomy_flags
from hierjax.errors import InputError
from hierjax.evaluation.detection.results_reader import CATEGORY_IDS, IMAGE_IDS
from hierjax.evaluation.results import Results
from hierjax.io.boxes.conventions import BOX_FORMATS
from hierjax.io.boxes.detections import RESULT_FORMATS, holds_boxes
from hierjax.io.boxes.find_splits import TRUTH_FORMATS

_BOX_FLAGS = (
    *("split", "truth_format", "results_format"),
    *("image_ids", "category_ids", "box_format", "box_units"),
)
_FOR_CLASSIFIERS = (
    *("scores", "label_column", "labels_are", "accuracy", "pair_by", "headers"),
    *("prediction_column", "prediction_format", "label_format"),
    *("skip_columns", "multilabel", "rank_order", "no_answer", "trust_order"),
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


def is_for_detector(args: argparse.Namespace) -> bool:
    return any(getattr(args, name) for name in _BOX_FLAGS) or holds_boxes(
        args.predictions, args.labels
    )


def evaluate(args: argparse.Namespace) -> list[Results]:
    from hierjax.evaluation.detection.external import BoxOptions, compare_detectors

    for name in _FOR_CLASSIFIERS:
        if getattr(args, name):
            raise InputError(f"--{name.replace('_', '-')} does not apply to boxes. Drop it.")
    if args.temperature != 1:
        raise InputError("--temperature does not apply to boxes. Drop it.")
    if len(args.classes) > 1:
        raise InputError("Give --classes once. Detectors that are compared share their classes.")
    settings = {name: getattr(args, name) for name in _BOX_FLAGS}
    return compare_detectors(
        args.labels,
        args.predictions,
        args.hierarchy,
        BoxOptions(**settings, images=args.images, classes=next(iter(args.classes), None)),
        cut=args.cut,
        **taxonomy_flags.given(args),
    )
