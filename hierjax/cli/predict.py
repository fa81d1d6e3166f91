"""`hierjax predict`: answers for new inputs, from a trained run or from any model's scores."""

import argparse
import atexit
import contextlib
import gc
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hierjax.answering import DEFAULT_THRESHOLD
from hierjax.cli import (
    answer_flags,
    given_flags,
    overwrite_guard,
    run_flags,
    score_answers,
)
from hierjax.decoding import RANKINGS
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.detections import holds_boxes
from hierjax.paths import file_of, suffix_of
from hierjax.training.answers import Answers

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
    answer_flags.add_arguments(parser)
    parser.add_argument(
        "--top-k", type=int, default=1, metavar="K", help="give this many of the best classes"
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
    score_answers.add_arguments(parser)
    parser.epilog = "Weights that have moved are named as in --config.model.weights=FILE."
    parser.set_defaults(overrides=[])


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draw", metavar="DIR", help="write each image here, with its boxes drawn")
    run_flags.add_checkpoint(parser)
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="for a run with parts of its own; alone, a pretrained detector",
    )
    run_flags.add_rename(parser)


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
    from hierjax.cli import answer_output

    form = _format_of(args)
    _check(args)
    drawings = _drawing_paths(args.files, Path(args.draw)) if args.draw else {}
    if args.workdir or args.config:
        batches, hierarchy, has_boxes = _of_run(args, drawings)
    else:
        answers, hierarchy, has_boxes = score_answers.answers_of(args)
        batches = [Answers.of(answers)]
    shown = []
    if form == "table" or has_boxes:
        batches = list(batches)
        shown = answer_output.with_display_names([*itertools.chain(*batches)], hierarchy)
    threshold = DEFAULT_THRESHOLD if args.threshold is None else args.threshold
    if form == "table":
        heading = f"Most specific above {threshold:g}"
        if args.accuracy is not None:
            heading = f"Right {100 * args.accuracy:g}% of the time"
        answer_output.print_answers(shown, args.output, has_boxes=has_boxes, node=heading)
    else:
        answer_output.write_answers(
            batches, form, args.output, has_boxes=has_boxes, max_nodes=args.max_nodes
        )
    if has_boxes and not shown:
        _log.info("Nothing was found above the threshold of %g.", threshold)
    if drawings:
        answer_output.draw_answers(shown, drawings)
        _log.info("Drew the boxes into %s", args.draw)


def _check(args: argparse.Namespace) -> None:
    answer_flags.check(args)
    if args.top_k < 1:
        raise InputError(f"--top-k is 1 or more, not {args.top_k}.")
    for file in args.files:
        if not os.path.exists(file_of(file)):
            raise InputError(f"{file} does not exist.")
    given = [*args.files, args.calibrate_on, args.labels, args.hierarchy, *args.classes, args.only]
    given += [args.embeddings, args.calibration_embeddings]
    if args.config:
        from hierjax.config.parsing import split_variant

        given.append(split_variant(args.config)[0])
    overwrite_guard.check_files(filter(None, [args.output]), given, "--output")
    if args.workdir or args.config:
        why = "is for another model's scores. A run folder describes itself."
        given_flags.refuse(args, score_answers.add_arguments, why)
    elif args.overrides or not (args.hierarchy or holds_boxes(args.files, args.labels or "")):
        raise InputError("Give a run as --workdir DIR or, for a file of scores, --hierarchy FILE.")
    else:
        given_flags.refuse(args, _add_run_arguments, "goes with --workdir.")


def _of_run(
    args: argparse.Namespace, drawings: Mapping[str, Path]
) -> tuple[Iterable[Answers], Hierarchy, bool]:
    from hierjax import training
    from hierjax.data.new_inputs import named_images
    from hierjax.devices import keep_compiled
    from hierjax.training.run_folder import RunFolder

    has_boxes = not args.workdir or RunFolder(args.workdir).read_run().task == "detection"
    if args.draw and not has_boxes:
        raise InputError(f"--draw is for a detector's boxes, and {args.workdir} is no detector.")
    keep_compiled(min_seconds=0)  # For a few inputs, compiling takes longer than answering.
    if args.workdir:
        trained = training.load_run(
            args.workdir, args.config, checkpoint=args.checkpoint, overrides=args.overrides
        )
    else:
        trained = training.load_pretrained(training.load_config(args.config, args.overrides))
    used = overwrite_guard.paths_in(trained.config)
    overwrite_guard.check_files(filter(None, [args.output]), used, "--output")
    overwrite_guard.check_files(drawings.values(), used, "--draw")
    trained = run_flags.revised(trained, args)
    choices = answer_flags.keywords(args, trained.hierarchy)
    # A run on texts would take the names of the files for texts.
    files = list(map(Path, args.files)) if trained.config.task == "text" else args.files
    batches = trained.answer_batches(
        files, skip_unreadable=True, rank_by=args.rank_by, top_k=args.top_k, **choices
    )
    first = next(batches, Answers.of([]))
    if errors := [*filter(None, first.errors)]:
        if len(errors) == len(named_images(args.files)):
            raise InputError(errors[0])
        warn(f"{len(errors):,} image(s) could not be read, and have a row without an answer.")
    return itertools.chain([first], batches), trained.hierarchy, has_boxes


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
