"""`eval.py --predictions`: scoring the predictions of any model, from files."""

import argparse
import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from hierjax.cli import answer_flags, boxes, given_flags, taxonomy_flags
from hierjax.errors import InputError
from hierjax.evaluation.predictions import evaluate_predictions
from hierjax.evaluation.results import Results
from hierjax.io.predictions.scores import KINDS
from hierjax.io.predictions.spec import (
    HEADERS,
    LABEL_FORMATS,
    NUMBER_FORMS,
    PREDICTION_FORMATS,
    RANK_ORDERS,
    Options,
)
from hierjax.io.specs import split_names
from hierjax.paths import file_of

_HIERARCHY_HELP = "the taxonomy, or a built-in name; with --workdir, a revised one"

_log = logging.getLogger("hierjax")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("another model's predictions")
    flags.add_argument(
        "--predictions",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="scores, top-k lists, labels or boxes; several files are compared with the first",
    )
    flags.add_argument(
        "--labels", metavar="FILE", help="true labels, a folder per class, or boxes' ground truth"
    )
    flags.add_argument("--images", metavar="DIR", help="where the images named in --labels lie")
    add_reading(flags, short_format=True)
    boxes.add_arguments(parser)


def add_reading(flags: argparse._ArgumentGroup, *, short_format: bool) -> None:
    """The flags that say how to read a classifier's files."""
    flags.add_argument("--hierarchy", metavar="FILE", help=_HIERARCHY_HELP)
    flags.add_argument(
        "--classes",
        action="append",
        default=[],
        metavar="FILE",
        help="the class of each column, or 'sorted' or 'file' for that order of the taxonomy's",
    )
    flags.add_argument("--scores", choices=list(KINDS), help="what the numbers are")
    for name, formats in (("prediction", PREDICTION_FORMATS), ("label", LABEL_FORMATS)):
        flags.add_argument(
            f"--{name}-format",
            choices=list(formats),
            metavar="NAME",
            help=". ".join(f"{format}: {signature}" for format, signature in formats.items()),
        )
        flags.add_argument(
            f"--{name}-column",
            type=split_names,
            metavar="A[,B]",
            help=f"the column or array of the {name}s, or a column for each rank or level",
        )
    flags.add_argument(
        "--skip-columns",
        type=split_names,
        metavar="A[,B]",
        help="columns of numbers that are no class's scores",
    )
    flags.add_argument(
        "--pair-by",
        type=split_names,
        metavar="A[,B]",
        help="the column of ids, under either file's heading; or 'position'",
    )
    flags.add_argument(
        "--subset", action="store_true", help="score only the labelled examples with a prediction"
    )
    flags.add_argument(
        "--multilabel",
        choices=("nodes", "classes"),
        help="examples have several labels, and a column with an inner node's name scores all of "
        "that node, or only the labels that end at it",
    )
    flags.add_argument("--headers", choices=HEADERS, help="which files start with a header")
    flags.add_argument(
        "--labels-are", choices=NUMBER_FORMS, help="what labels that are numbers mean"
    )
    flags.add_argument("--rank-order", choices=RANK_ORDERS, help="which way a top-k list runs")
    flags.add_argument(
        "--no-answer",
        action="append",
        default=[],
        metavar="WORD",
        help="what the model writes when it gives no answer, such as Unassigned; may be repeated",
    )
    flags.add_argument(
        "--trust-order",
        action="store_true",
        help="score the files although their rows or classes seem to be in another order",
    )
    taxonomy_flags.add_arguments(flags, short_format=short_format)


def run(args: argparse.Namespace) -> None:
    if args.labels is None:
        raise InputError(
            "--predictions needs --labels FILE. If one file holds both, give it to both flags."
        )
    names = _short_names(args.predictions)
    check_output(args, names)
    if boxes.is_for_detector(args):
        results = boxes.evaluate(args)
    else:
        results = evaluate_predictions(args.predictions, Options.from_flags(args))
    class_lists = itertools.cycle(args.classes or [""])
    for path, found in zip(args.predictions, results, strict=True):
        _record_origin(found, path, next(class_lists), args)
    show(dict(zip(names, results, strict=True)), args)


def _record_origin(results: Results, path: str, classes: str, args: argparse.Namespace) -> None:
    """Records in the results which files were scored, and with which other flags."""
    files = {"predictions": path, "labels": args.labels, "hierarchy": args.hierarchy}
    files["classes"] = classes
    scored = {
        name.capitalize(): os.path.abspath(file) if os.path.exists(file_of(file)) else file
        for name, file in files.items()
        if file
    }
    given = given_flags.find(args, lambda parser: answer_flags.add_calibration(parser, ""))
    given |= given_flags.find(args, add_arguments)
    settings = {
        given_flags.spelling(name): ",".join(value) if isinstance(value, list) else str(value)
        for name, value in given.items()
        if name not in files
    }
    results.record_origin(scored, settings)


def check_output(args: argparse.Namespace, names: Sequence[str]) -> None:
    if args.output is not None:
        from hierjax import report

        report.check_output(args.output, names)


def show(named: Mapping[str, Results], args: argparse.Namespace) -> None:
    """Prints the results, and saves them if there is a place for that."""
    from hierjax.report import print_results, save_evaluation

    print_results(named, verbose=args.verbose)
    if (output := args.output) is None:
        _log.info("Add --output DIR for report.html and metrics.json.")
        return
    if args.no_pictures:
        named = {name: results.without_pictures() for name, results in named.items()}
    save_evaluation(output, named)
    print(f"Report: {os.path.join(output, 'report.html')}")


def _short_names(paths: Sequence[str]) -> list[str]:
    """The shortest names that tell the files apart. Each can also be a folder's."""
    files = [PurePath(path) for path in paths]
    for names in (
        [file.stem for file in files],
        [file.parent.name for file in files],
        [file.name.replace(".", "-") for file in files],
        [f"{file.parent.name}-{file.stem}" for file in files],
    ):
        if len(set(names)) == len(names) and all(name.strip(".") for name in names):
            return names
    return [f"{place}-{file.stem}" for place, file in enumerate(files, start=1)]
