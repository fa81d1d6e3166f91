"""`hierjax train`."""

import argparse
import os

from hierjax import devices
from hierjax.cli import hardware
from hierjax.cli.messages import add_verbose
from hierjax.config.parsing import find_config, load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE[:VARIANT,...]",
        help="a config file, or a bundled name such as quickstart",
    )
    parser.add_argument("--workdir", metavar="DIR", help="the run folder (default: runs/CONFIG)")
    parser.add_argument(
        "--print-config", action="store_true", help="show its variants and settings, and stop"
    )
    parser.add_argument("--profile", action="store_true", help="trace five steps into DIR/profile")
    parser.add_argument(
        "--accept-changes",
        action="store_true",
        help="go on with a run whose data, learning rate or own code have changed",
    )
    add_verbose(parser)
    hardware.add_arguments(parser)
    parser.set_defaults(overrides=[])


def more_help(argv: list[str]) -> str:
    """The config that the command names, or else the bundled ones and a classifier's settings."""
    from hierjax.config.help import describe_bundled, describe_config

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", nargs="?")
    if name := parser.parse_known_args(argv)[0].config:
        return describe_config(name, load_config(name))
    return (
        f"bundled configs:\n{describe_bundled()}\n\n--config NAME --print-config describes each. "
        f"This is image_folder:\n\n{describe_config('image_folder', load_config('image_folder'))}"
    )


def default_workdir(config: str) -> str:
    path, variant = find_config(config)
    words = [os.path.basename(word).removesuffix(".py") for word in variant.split(",") if word]
    return os.path.join("runs", "-".join([path.stem, *words]))


def run(args: argparse.Namespace) -> None:
    if not args.print_config:
        hardware.set_up(args)  # First, since the config's own code may start JAX.
    config = load_config(args.config, args.overrides)
    if args.print_config:
        from hierjax.config.help import describe_config

        print(describe_config(args.config, config))
        return
    config.validate()
    workdir = args.workdir or default_workdir(args.config)

    from hierjax.report import print_results  # Slow to import, so bad flags are refused first.
    from hierjax.training import train

    results = train(config, workdir, profile=args.profile, accept_changes=args.accept_changes)
    if devices.is_main_host():
        print_results({os.path.basename(workdir.rstrip("/")): results}, verbose=args.verbose)
        print(f"Report: {os.path.join(workdir, 'report.html')}")
