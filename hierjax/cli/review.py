"""`hierjax review`: the labels of a run's data that deserve a second look."""

import argparse
import os

from hierjax import devices
from hierjax.cli import overwrite_guard
from hierjax.errors import InputError
from hierjax.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, metavar="DIR", help="the run folder")
    parser.add_argument(
        "--output",
        default="review.csv",
        metavar="FILE",
        help="the .csv or .xlsx table to write, with an .html page beside it (default: review.csv)",
    )
    parser.add_argument(
        "--with-evaluation",
        action="store_true",
        help="review a separate evaluation split too, and not only the training data",
    )
    parser.add_argument("--config", metavar="FILE", help="for a run with parts of its own")
    parser.epilog = "Data that have moved are named as in --config.data.path=DIR."
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    from hierjax.training.review.examples import read_examples  # Slow to import.
    from hierjax.training.review.report import PAGE_SIGNATURE, Review
    from hierjax.training.run_folder import RunFolder

    stem, suffix = os.path.splitext(args.output)
    if suffix.lower() not in (".csv", ".xlsx") or as_path(args.output).is_dir():
        raise InputError(f"--output must name a .csv or .xlsx file, not {args.output!r}.")
    devices.keep_compiled()
    folder, page = RunFolder(args.workdir), f"{stem}.html"
    config, _ = folder.read_run().overridden(folder.name, args.config, args.overrides)
    overwrite_guard.check_files([args.output], overwrite_guard.paths_in(config), "--output")
    overwrite_guard.check_files([page], [], "The page beside --output")
    if as_path(page).exists() and PAGE_SIGNATURE not in as_path(page).read_bytes():
        raise InputError(f"{page} is not the page of an earlier review. Choose another --output.")

    examples = read_examples(folder, config, with_evaluation=args.with_evaluation)
    review = Review.of(examples, config.seed)
    review.write_table(args.output)
    review.write_page(page, folder.path.name)
    print(*review.summary, f"Table: {args.output}", f"Page: {page}", sep="\n")
