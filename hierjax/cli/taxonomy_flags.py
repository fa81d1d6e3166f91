"""The flags that say how to read a taxonomy, which are the same in every command."""

import argparse
from typing import Any

from hierjax.hierarchy.cuts import CUTS
from hierjax.io.specs import split_names


def add_arguments(flags: argparse._ActionsContainer, *, short_format: bool = True) -> None:
    """`--format` is short for `--hierarchy-format`, unless the command writes a format too."""
    flags.add_argument("--cut", choices=CUTS, help="how to cut a ragged tree into levels")
    flags.add_argument(
        "--hierarchy-format",
        *(["--format"] if short_format else []),
        metavar="NAME",
        help="the taxonomy's format; `hierjax show --help` lists them",
    )
    flags.add_argument(
        "--columns",
        type=split_names,
        metavar="A,B,...",
        help="the columns of the taxonomy's table to read, from the top rank down",
    )
    flags.add_argument(
        "--header",
        metavar="ROW",
        help="the row of the taxonomy's header, counted from 0 without blank rows, or none",
    )


def given(args: argparse.Namespace) -> dict[str, Any]:
    """The flags as arguments of `load_hierarchy` and `TaxonomySource`, without the cut."""
    return {
        "format": args.hierarchy_format,
        "columns": args.columns,
        "header": args.header or "auto",
    }
