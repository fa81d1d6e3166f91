"""`eval.py --predictions`: scoring the predictions of any model, from files."""

import argparse
import itertools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from hierjax.calibration import check_accuracy
from hierjax.cli import boxes, taxonomy_flags
from hierjax.errors import InputError
from hierjax.evaluation.predictions import evaluate_predictions
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import check_temperature
from hierjax.hierarchy import index_of
from hierjax.io.cells import as_number
from hierjax.io.predictions.options import (
    HEADERS,
    LABEL_FORMATS,
    NUMBER_FORMS,
    PREDICTION_FORMATS,
    RANK_ORDERS,
    Options,
)
from hierjax.io.predictions.scores import KINDS
from hierjax.io.specs import split_names
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import file_of

if TYPE_CHECKING:
    from hierjax.training.run import Run

_HIERARCHY_HELP = "the taxonomy, or a built-in name; with --workdir, a revised one"
_TAXONOMY_FLAGS = ("hierarchy", "hierarchy_format", "cut", "columns", "header")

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


def add_calibration(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--accuracy", type=float, metavar="SHARE", help=purpose)
    parser.add_argument(
        "--temperature",
        type=lambda text: text if (number := as_number(text)) is None else number,
        default=1.0,
        metavar="T",
        help="divide the logits by this; 'fit' sets some held-out examples aside to fit it",
    )


def check_calibration(args: argparse.Namespace) -> None:
    check_temperature(args.temperature, "--temperature")
    if args.accuracy is not None:
        check_accuracy(args.accuracy, "--accuracy")


def add_rename(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--rename",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="a class of the run that --hierarchy calls otherwise; may be repeated",
    )


def revised(run: "Run", args: argparse.Namespace) -> "Run":
    """The run under the taxonomy in --hierarchy, if there is one."""
    if args.hierarchy is None:
        if args.rename:
            raise InputError("--rename goes with a revised taxonomy, as --hierarchy FILE.")
        return run
    renamed = {}
    for pair in args.rename:
        # A name may hold an equals sign, so the longest start that is a class counts.
        ends = [end for end, sign in enumerate(pair) if sign == "="]
        if not (ends := [end for end in ends if index_of(run.hierarchy).knows(pair[:end])]):
            raise InputError(f"--rename takes OLD=NEW, for a class OLD of the run, not {pair!r}.")
        renamed[pair[: ends[-1]]] = pair[ends[-1] + 1 :]
    source = TaxonomySource(args.hierarchy, **taxonomy_flags.given(args))
    return run.revised(source, renamed, cut=args.cut)


def refuse_given(
    args: argparse.Namespace, add: Callable[[argparse.ArgumentParser], None], why: str
) -> None:
    """Refuses any of the flags that `add` makes, but those of a run's revised taxonomy."""
    allowed = _TAXONOMY_FLAGS if args.workdir and args.hierarchy else ()
    for name in _given(args, add):
        if name not in allowed:
            raise InputError(f"{_flag(name)} {why}")


def _given(
    args: argparse.Namespace, add: Callable[[argparse.ArgumentParser], None]
) -> dict[str, object]:
    """The flags that `add` makes and that do not have their default value."""
    add(parser := argparse.ArgumentParser())
    defaults = vars(parser.parse_args([]))
    return {k: getattr(args, k) for k, default in defaults.items() if getattr(args, k) != default}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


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
    given = _given(args, lambda parser: add_calibration(parser, "")) | _given(args, add_arguments)
    settings = {
        _flag(name): ",".join(value) if isinstance(value, list) else str(value)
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
