"""`hierjax predict`: answers for new inputs, from a trained run or from any model's scores."""

import argparse
import atexit
import contextlib
import dataclasses
import gc
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from hierjax.cli import outputs, predictions
from hierjax.decoding import RANKINGS
from hierjax.errors import InputError, warn
from hierjax.evaluation.comparison import same_levels
from hierjax.evaluation.guarantee import calibrate
from hierjax.evaluation.predictions import evaluate_predictions
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import FIT
from hierjax.hierarchy import Hierarchy
from hierjax.io.predictions.columns import blocks
from hierjax.io.predictions.loading import Loader
from hierjax.io.predictions.options import Options
from hierjax.io.predictions.readers import Reading
from hierjax.io.predictions.scores import ORDERS_ONLY, as_probabilities, kind_of
from hierjax.label_sets import has_inner_classes
from hierjax.paths import file_of, suffix_of
from hierjax.training.answers import Answer, Decision, answers_from, answers_of_sets, failure

_FORMATS = {".csv": "csv", ".json": "json", ".xlsx": "xlsx", ".txt": "table"}

_log = logging.getLogger("hierjax")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="images, folders, tables or .npy arrays; without --workdir, another model's scores",
    )
    parser.add_argument("--workdir", metavar="DIR", help="the run folder")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="the probability that the most specific node must exceed (default: 0.5)",
    )
    predictions.add_calibration(
        parser, "calibrate the threshold on held-out examples, for this share of right answers"
    )
    parser.add_argument(
        "--rank-by",
        choices=RANKINGS,
        default="score",
        help="expected_distance picks the class whose mistake is likely mildest (default: score)",
    )
    parser.add_argument(
        "--format",
        choices=list(_FORMATS.values()),
        help="by default that of --output, else a table",
    )
    parser.add_argument(
        "--output", metavar="FILE", help="write the answers here, not to the screen"
    )
    _add_run_arguments(parser)
    _add_score_arguments(parser)
    parser.epilog = "Weights that have moved are named as in --config.model.weights=FILE."
    parser.set_defaults(overrides=[])


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draw", metavar="DIR", help="write each image here, with its boxes drawn")
    parser.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
    parser.add_argument("--config", metavar="FILE", help="for a run with parts of its own")


def _add_score_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("another model's scores")
    flags.add_argument(
        "--calibrate-on", metavar="FILE", help="its scores for examples that it was not trained on"
    )
    flags.add_argument("--labels", metavar="FILE", help="the true labels of those examples")
    predictions.add_reading(flags, short_format=False)


@contextlib.contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Searching all that was imported for cycles, at exit too, is a fifth of one image's time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_rare_garbage_collection()
def run(args: argparse.Namespace) -> None:
    from hierjax.cli.answer_output import draw_answers, with_display_names, write_answers

    form = _format_of(args)
    _check(args)
    drawings = _drawing_paths(args.files, Path(args.draw)) if args.draw else {}
    answers, hierarchy, has_boxes = _of_run(args, drawings) if args.workdir else _of_scores(args)
    shown = with_display_names(answers, hierarchy)
    heading = f"Most specific above {args.threshold:g}"
    if args.accuracy is not None:
        heading = f"Right {100 * args.accuracy:g}% of the time"
    write_answers(
        shown if form == "table" else answers, form, args.output, has_boxes=has_boxes, node=heading
    )
    if has_boxes and not answers:
        _log.info("Nothing was found above the threshold of %g.", args.threshold)
    if drawings:
        draw_answers(shown, drawings)
        _log.info("Drew the boxes into %s", args.draw)


def _check(args: argparse.Namespace) -> None:
    predictions.check_calibration(args)
    if args.threshold is None:
        args.threshold = 0.5
    elif args.accuracy is not None:
        raise InputError("Give --threshold or --accuracy, not both.")
    if not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {args.threshold:g}.")
    for file in args.files:
        if not os.path.exists(file_of(file)):
            raise InputError(f"{file} does not exist.")
    config = args.config and args.config.partition(":")[0]
    given = [*args.files, args.calibrate_on, args.labels, args.hierarchy, *args.classes, config]
    outputs.check_files(filter(None, [args.output]), given, "--output")
    if args.workdir:
        why = "is for another model's scores. A run folder describes itself."
        predictions.refuse_given(args, _add_score_arguments, why)
    elif not args.hierarchy or args.overrides:
        raise InputError("Give a run as --workdir DIR or, for a file of scores, --hierarchy FILE.")
    else:
        predictions.refuse_given(args, _add_run_arguments, "goes with --workdir.")


def _is_same(first: str | None, second: str | None) -> bool:
    paths = [path for path in (first, second) if path and os.path.exists(path)]
    return len(paths) == 2 and os.path.samefile(*paths)


def _of_run(
    args: argparse.Namespace, drawings: Mapping[str, Path]
) -> tuple[list[Answer], Hierarchy, bool]:
    from hierjax.data.new_inputs import named_images
    from hierjax.devices import keep_compiled
    from hierjax.training.run import load_run
    from hierjax.training.run_folder import RunFolder

    has_boxes = RunFolder(args.workdir).read_run().task == "detection"
    if args.draw and not has_boxes:
        raise InputError(f"--draw is for a detector's boxes, and {args.workdir} is no detector.")
    keep_compiled(min_seconds=0)  # For a few inputs, compiling takes longer than answering.
    trained = load_run(
        args.workdir, args.config, checkpoint=args.checkpoint, overrides=args.overrides
    )
    used = outputs.paths_in(trained.config)
    outputs.check_files(filter(None, [args.output]), used, "--output")
    outputs.check_files(drawings.values(), used, "--draw")
    choices = {key: vars(args)[key] for key in ("threshold", "rank_by", "accuracy", "temperature")}
    answers = trained.predict(args.files, skip_unreadable=True, **choices)
    if failed := [answer for answer in answers if answer.error]:
        if len(failed) == len(named_images(args.files)):
            raise InputError(failed[0].error)
        warn(f"{len(failed):,} image(s) could not be read, and have a row without an answer.")
    return answers, trained.hierarchy, has_boxes


def _of_scores(args: argparse.Namespace) -> tuple[list[Answer], Hierarchy, bool]:
    is_calibrated = args.accuracy is not None or args.temperature == FIT
    if is_calibrated and not (args.calibrate_on and args.labels):
        raise InputError(
            "--accuracy and --temperature fit need the model's scores for held-out examples as "
            "--calibrate-on FILE, and their --labels FILE."
        )
    if (args.calibrate_on or args.labels) and not is_calibrated:
        raise InputError("--calibrate-on and --labels go with --accuracy, such as 0.95.")
    if len(args.files) > 1 or len(args.classes) > 1:
        raise InputError("Give one file of scores at a time, and --classes at most once.")
    flags = vars(args).copy()
    flags.update(images=None, accuracy=None)
    options = Options(**{flag.name: flags[flag.name] for flag in dataclasses.fields(Options)})
    loader, is_several = Loader(options), bool(args.multilabel)
    new = loader.unlabelled(args.files[0])
    kind = _kind_of_scores(new, args)
    hierarchy, _ = loader.vocabulary.hierarchy(new.classes, new.file.path)
    scores = "sigmoid" if kind == "sigmoid" else "softmax"
    threshold, temperature = args.threshold, args.temperature
    if is_calibrated:
        (held_out,) = evaluate_predictions([args.calibrate_on], options, loader)
        for note in held_out.notes:
            _log.info("%s: %s", args.calibrate_on, note)
        threshold, temperature = calibrate(held_out, args.accuracy, threshold)
        _check_alike(args, held_out, hierarchy, scores)
    decision, answers = Decision(threshold, args.rank_by, temperature), []
    are_nodes = args.multilabel == "nodes" and has_inner_classes(hierarchy)
    ids = loader.example_ids(new) or [str(row) for row in range(len(new.values))]
    for part, block in blocks(new.values):
        names, probs = ids[part], as_probabilities(block, kind, is_several=is_several)
        if is_several:
            answers += answers_of_sets(names, probs, hierarchy, decision, are_nodes=are_nodes)
            continue
        is_empty = np.isnan(probs[:, 0])
        probs = np.where(is_empty[:, None], np.float32(1 / probs.shape[1]), probs)
        found = answers_from(names, probs, hierarchy, decision, scores=scores)
        answers += [
            failure(answer.input, "Its scores are all 0.") if lacks else answer
            for answer, lacks in zip(found, is_empty, strict=True)
        ]
    return answers, hierarchy, False


def _kind_of_scores(found: Reading, args: argparse.Namespace) -> str:
    if not found.has_scores:
        raise InputError(
            f"{found.file.path} holds {found.how}. Answers need a score for every class."
        )
    kind = kind_of(found, args.scores, is_several=bool(args.multilabel))
    if kind.name in ORDERS_ONLY and args.temperature == 1:
        raise InputError(
            f"Answers need probabilities, which {kind.name} give only at a temperature. Give the "
            "model's own, as --temperature 0.01 for CLIP, or --temperature fit."
        )
    for note in kind.notes:
        _log.info("%s", note)
    return kind.name


def _check_alike(
    args: argparse.Namespace, held_out: Results, hierarchy: Hierarchy, scores: str
) -> None:
    """A threshold holds only for the model that it was calibrated on."""
    both = f"{args.calibrate_on} and {args.files[0]}"
    if not same_levels(held_out.hierarchy, hierarchy):
        raise InputError(f"{both} have scores for different classes.")
    if held_out.details["scores"] != scores:
        raise InputError(f"Of {both}, only one looks like a sigmoid's output. Give --scores.")
    if _is_same(args.calibrate_on, args.files[0]):
        warn(
            "These are the examples that set the threshold, so scoring these answers would show "
            "nothing. `hierjax eval --accuracy` scores each at a threshold that others set."
        )


def _format_of(args: argparse.Namespace) -> str:
    form = args.format or (_FORMATS.get(suffix_of(args.output)) if args.output else "table")
    if form is None:
        raise InputError(f"End --output in {', '.join(_FORMATS)}, or give --format.")
    if form == "xlsx" and not args.output:
        raise InputError("A workbook needs a file. Give --output FILE.xlsx.")
    return form


def _drawing_paths(files: Sequence[str], folder: Path) -> dict[str, Path]:
    """Where each image is drawn to. Folders are kept as far as they tell the images apart."""
    from hierjax.data.new_inputs import named_images

    sources = {name: Path(os.path.abspath(name)) for name, _ in named_images(files)}
    top = os.path.commonpath([source.parent for source in sources.values()])
    targets = {}
    for name, source in sources.items():
        target = folder / source.relative_to(top)
        if target.resolve() == source.resolve():
            raise InputError(
                f"--draw would write among the inputs, such as {name}. Choose another folder."
            )
        is_kept = target.suffix.lower() in (".jpg", ".jpeg", ".png")
        targets[name] = target if is_kept else target.with_name(f"{target.name}.png")
    return targets
