"""The flags that say what answers should be like, which `predict` and `export` share."""

import argparse
import logging
import os
from typing import Any

from hierjax.calibration import check_accuracy
from hierjax.decoding import MAX_NODES
from hierjax.errors import InputError, listing
from hierjax.evaluation.temperature import check_temperature
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.class_lists import read_names
from hierjax.io.tabular.cells import as_number

_OPTIONS = ("threshold", "accuracy", "unseen", "balanced", "max_nodes", "temperature")

_log = logging.getLogger("hierjax")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="the probability that the most specific node must exceed (default: 0.5)",
    )
    add_calibration(
        parser, "calibrate the threshold on held-out examples, for this share of right answers"
    )
    parser.add_argument(
        "--unseen",
        type=float,
        metavar="SHARE",
        help="the share of inputs from classes that training lacks (default: an estimate)",
    )
    parser.add_argument(
        "--balanced",
        action="store_true",
        help="let every class count the same, however rare it was in training",
    )
    parser.add_argument(
        "--max-nodes",
        type=int,
        default=1,
        metavar="N",
        help="with --accuracy, answer with up to this many nodes, of which one is right",
    )
    parser.add_argument(
        "--only", metavar="FILE", help="a list of the classes or groups that can occur"
    )
    parser.add_argument(
        "--skip-unknown-names",
        action="store_true",
        help="leave out the names in --only that the model does not have",
    )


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


def check(args: argparse.Namespace) -> None:
    """Refuses what can be refused before a model is loaded."""
    check_calibration(args)
    if args.threshold is not None and args.accuracy is not None:
        raise InputError("Give --threshold or --accuracy, not both.")
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {args.threshold:g}.")
    if args.unseen is not None and not 0 <= args.unseen < 1:
        raise InputError(
            f"--unseen is a share from 0 to below 1, such as 0.2, not {args.unseen:g}."
        )
    if not 1 <= args.max_nodes <= MAX_NODES:
        raise InputError(f"--max-nodes runs from 1 to {MAX_NODES}, not {args.max_nodes}.")
    if args.max_nodes > 1 and args.accuracy is None:
        raise InputError("--max-nodes goes with --accuracy, such as --accuracy 0.95.")
    if args.only is not None and not os.path.exists(args.only):
        raise InputError(f"--only takes a file of names, and {args.only} does not exist.")
    if args.skip_unknown_names and args.only is None:
        raise InputError("--skip-unknown-names goes with --only FILE.")


def keywords(args: argparse.Namespace, hierarchy: Hierarchy) -> dict[str, Any]:
    """The flags as arguments of a run's `predict` and `answer_rule`."""
    only = None if args.only is None else _read_only(args, hierarchy)
    return {name: getattr(args, name) for name in _OPTIONS} | {"only": only}


def _read_only(args: argparse.Namespace, hierarchy: Hierarchy) -> list[str]:
    index = index_of(hierarchy)
    names = read_names(args.only, is_value=index.knows)
    known = [name for name in names if index.knows(name)]
    if others := [repr(name) for name in names if not index.knows(name)]:
        lacking = (
            f"{args.only} has {len(others):,} name(s) that the model lacks: {listing(others)}."
        )
        if not known:
            raise InputError(f"{lacking} That leaves nothing to answer.")
        if not args.skip_unknown_names:
            raise InputError(
                f"{lacking} A misspelt name would rule its class out. If they are spelt right, "
                "give --skip-unknown-names"
            )
        _log.info("%s They are left out.", lacking)
    index.nodes(known, lambda _: args.only, quiet=True)
    return known
