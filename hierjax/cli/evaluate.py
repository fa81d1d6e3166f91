"""`hierjax eval`, for run folders."""

import argparse
import itertools
import os
from collections.abc import Sequence
from pathlib import PurePath

from hierjax import devices
from hierjax.cli import answer_flags, given_flags, hardware, predictions, run_flags
from hierjax.cli.messages import add_verbose
from hierjax.errors import InputError
from hierjax.evaluation.guarantee import DEFAULT_ACCURACY
from hierjax.paths import absolute


def add_arguments(parser: argparse.ArgumentParser) -> None:
    runs = parser.add_argument_group("runs")
    runs.add_argument(
        "--workdir",
        action="append",
        metavar="DIR",
        help="a run folder; give several to compare each with the first",
    )
    run_flags.add_checkpoint(runs)
    runs.add_argument(
        "--config",
        action="append",
        metavar="FILE",
        help="for runs with parts of their own: one for all, or one for each --workdir; "
        "or a pretrained detector, such as detr, which a new --workdir then keeps as a run",
    )
    run_flags.add_rename(runs)
    runs.add_argument(
        "--unseen",
        type=float,
        metavar="SHARE",
        help="the share of inputs from unseen classes to score for (default: that in the data)",
    )
    parser.add_argument("--output", metavar="DIR", help="where to write the metrics and the report")
    parser.add_argument(
        "--no-pictures", action="store_true", help="leave the examples' pictures out of the report"
    )
    add_verbose(parser)
    answer_flags.add_calibration(
        parser, "the share of right answers whose cost in detail to show (default: 0.95)"
    )
    predictions.add_arguments(parser)
    hardware.add_arguments(parser)
    parser.epilog = "A run can be scored on other data, as in --config.data.eval_split=test."
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    has_one_config = len(args.config or ()) == 1 and not args.predictions
    if bool(args.workdir) == bool(args.predictions) and not has_one_config:
        raise InputError("Give either --workdir DIR or --predictions FILE.")
    answer_flags.check_calibration(args)
    if (args.rename or args.unseen is not None) and not args.workdir:
        raise InputError(f"{'--rename' if args.rename else '--unseen'} goes with --workdir.")
    if args.predictions:
        if args.overrides or args.config:
            raise InputError(
                f"{[*args.overrides, '--config'][0]!r} does not go with --predictions."
            )
        predictions.run(args)
        return
    why = "goes with --predictions. A run folder describes itself."
    given_flags.refuse(args, predictions.add_arguments, why)
    hardware.set_up(args)
    is_pretrained = has_one_config and not _names_trained_runs(args.workdir or [])
    (_evaluate_pretrained if is_pretrained else _evaluate_runs)(args)


def _names_trained_runs(workdirs: Sequence[str]) -> bool:
    from hierjax.training.pretrained import is_trained

    return len(workdirs) > 1 or devices.ask_main_host(lambda: any(map(is_trained, workdirs)))


def _check_output(args: argparse.Namespace, names: Sequence[str], *, is_changed: bool) -> str:
    """Where the results of runs go. Only a run's own results may replace those in its folder."""
    from hierjax.report import check_output

    default = _default_output(args, is_changed)
    output = args.output or default
    if not (default == args.workdir[0] and absolute(output) == absolute(default)):
        check_output(output, names)
    return output


def _evaluate_pretrained(args: argparse.Namespace) -> None:
    from hierjax.training import load_config, load_pretrained

    config = load_config(args.config[0], args.overrides)
    predictions.check_output(args, [])
    pretrained = load_pretrained(config, *args.workdir or ())
    if args.workdir:
        args.overrides = []  # They are the run's own settings now.
        _evaluate_runs(args)
        return
    results = pretrained.evaluate(accuracy=args.accuracy, temperature=args.temperature)
    results.details["scored"] = {"Config": args.config[0], **results.details["scored"]}
    del results.details["scored"]["Run"]  # Its folder is not kept.
    if devices.is_main_host():
        predictions.show(
            {PurePath(getattr(config.model, "weights", args.config[0])).stem: results}, args
        )


def _evaluate_runs(args: argparse.Namespace) -> None:
    from hierjax.report import print_results, save_evaluation
    from hierjax.training import load_run
    from hierjax.training.logs import read_log
    from hierjax.training.run_folder import RunFolder

    workdirs = dict(
        zip(_short_names([str(absolute(w)) for w in args.workdir]), args.workdir, strict=True)
    )
    configs = args.config or [None]
    if len(configs) not in (1, len(workdirs)):
        raise InputError("Give one --config for all runs, or one for each --workdir.")
    named = {}
    devices.ask_main_host(lambda: _check_output(args, list(workdirs), is_changed=False))
    is_changed = False
    for (name, workdir), config in zip(workdirs.items(), itertools.cycle(configs)):
        if len(configs) < len(workdirs) and not RunFolder(workdir).read_run().parts:
            config = None
        restored = load_run(workdir, config, checkpoint=args.checkpoint, overrides=args.overrides)
        restored = run_flags.revised(restored, args)
        named[name] = restored.evaluate(
            accuracy=args.accuracy, temperature=args.temperature, unseen=args.unseen
        )
        if args.no_pictures:
            named[name] = named[name].without_pictures()
        is_changed |= bool(restored.changes)
    if not devices.is_main_host():
        return
    print_results(named, verbose=args.verbose)
    output = _check_output(args, list(workdirs), is_changed=is_changed)
    logs = {name: read_log(absolute(workdir)) for name, workdir in workdirs.items()}
    save_evaluation(output, named, logs=logs)
    print(f"Report: {os.path.join(output, 'report.html')}")


def _default_output(args: argparse.Namespace, is_changed: bool) -> str:
    """The run folder's own results are always those of its latest checkpoint, on its own data."""
    if len(args.workdir) > 1:
        return os.path.join(args.workdir[0], "comparison")
    is_usual = args.temperature == 1 and args.accuracy in (None, DEFAULT_ACCURACY)
    is_usual &= args.hierarchy is None and args.unseen is None
    is_as_trained = is_usual and args.checkpoint == "latest" and not (args.overrides or is_changed)
    return args.workdir[0] if is_as_trained else os.path.join(args.workdir[0], "other-evaluation")


def _short_names(paths: Sequence[str]) -> list[str]:
    """The shortest endings that tell the folders apart."""
    parts = [path.strip("/").split("/") for path in paths]
    for length in range(1, max(map(len, parts)) + 1):
        names = ["/".join(path[-length:]) for path in parts]
        if len(set(names)) == len(names):
            return names
    raise InputError("The same --workdir is given twice.")
