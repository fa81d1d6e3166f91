"""The flags that open a trained run, perhaps under a revised taxonomy."""

import argparse
from typing import TYPE_CHECKING

from hierjax.cli import taxonomy_flags
from hierjax.errors import InputError
from hierjax.hierarchy import index_of
from hierjax.io.taxonomies.loading import TaxonomySource

if TYPE_CHECKING:
    from hierjax.training.run import Run


def add_checkpoint(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--checkpoint",
        choices=("latest", "best"),
        default="latest",
        help="best is the one that was evaluated best during training (default: latest)",
    )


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
