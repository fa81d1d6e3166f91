"""`hierjax sweep`."""

import argparse
import os
import re

from hierjax.cli.train import default_workdir
from hierjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, metavar="FILE[:VARIANT]", help="a config file or a bundled name"
    )
    parser.add_argument(
        "--variants",
        default="",
        metavar="A,NAME=B+C",
        help="the rows, perhaps with names; the first is the baseline",
    )
    parser.add_argument(
        "--metrics",
        default="",
        metavar="A,HEADING=B",
        help="the columns of one table; max:NAME or min:NAME gives a custom metric's direction",
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="how many (default: 3)")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="SETTING=X,Y",
        help="values to try, with a tuple in brackets; repeat it for a grid",
    )
    parser.add_argument(
        "--test-split",
        default="",
        metavar="NAME",
        help="choose each variant's values on the evaluation split, and score only those on this",
    )
    parser.add_argument(
        "--choose-by",
        default="",
        metavar="METRIC",
        help="or min:METRIC or max:METRIC (default: the error, AU(PRC) or AP)",
    )
    parser.add_argument(
        "--share", default="0/1", metavar="I/N", help="train job I's part of N, counting from 0"
    )
    parser.add_argument("--workdir", metavar="DIR", help="(default: runs/CONFIG-sweep)")
    parser.add_argument(
        "--accept-changes",
        action="store_true",
        help="go on with runs whose data, learning rate or custom code have changed",
    )
    parser.epilog = "A setting such as --config.steps=100 holds for every run."
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> int:
    if not (share := re.fullmatch(r"(\d+)/(\d+)", args.share)):
        raise InputError(
            f"--share is a job's number and the count of jobs, as in 0/4, not {args.share}."
        )
    vary = {}
    for text in args.vary:
        name, _, values = text.removeprefix("config.").partition("=")
        if not values or name in vary:
            raise InputError(f"Write --vary {name}=X,Y once, with all its values.")
        vary[name] = _split(values)
    workdir = args.workdir or f"{default_workdir(args.config)}-sweep"

    from hierjax.report.sweep_summary import print_summary  # Slow to import.
    from hierjax.training.sweeps import sweep

    summary = sweep(
        args.config,
        workdir,
        variants=_split(args.variants) or [""],
        seeds=args.seeds,
        vary=vary,
        overrides=args.overrides,
        metrics=_split(args.metrics),
        test_split=args.test_split,
        choose_by=args.choose_by,
        share=(int(share[1]), int(share[2])),
        accept_changes=args.accept_changes,
    )
    if summary is None:
        print("This job is done, and others are not. The one that ends last writes the tables.")
        return 0
    print_summary(summary)
    print(f"\nReport: {os.path.join(workdir, 'report.html')}")
    return 1 if summary.failed else 0


def _split(text: str) -> list[str]:
    """At the commas outside brackets."""
    words = re.findall(r"(?:[(\[][^)\]]*[)\]]|[^,])+", text)
    return [word.strip() for word in words if word.strip()]
