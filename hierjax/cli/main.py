"""`hierjax train | sweep | eval | predict | review | export | show`."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import hierjax
from hierjax import devices
from hierjax.cli import cluster
from hierjax.cli.messages import plain_messages, say
from hierjax.errors import InputError, suggest
from hierjax.io.specs import called_by
from hierjax.settings.parts import is_from_custom_code

# Only the command that runs is imported, since training alone takes seconds to load.
_COMMANDS = {
    "train": ("train", "Train a model, or go on with a run that was stopped."),
    "sweep": ("sweep", "Train variants over seeds and settings, and write a paper's table."),
    "eval": ("evaluate", "Score runs, or another model's predictions, at every level."),
    "predict": ("predict", "Apply a run to new images, table rows or arrays."),
    "review": ("review", "Rank the labels of a run's data that deserve a second look."),
    "export": ("export", "Write a run's answers as ONNX or StableHLO, or its weights."),
    "show": ("show", "Print a taxonomy, its levels and anything suspicious in it."),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 2 for a mistake in the input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Trees and class names outgrow most code pages.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        with plain_messages(), called_by("flag"):
            args = parse(list(sys.argv[1:] if argv is None else argv))
            if getattr(args, "verbose", False):
                logging.getLogger("hierjax").setLevel(logging.DEBUG)
            status = args.run(args) or 0
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        say(str(stop) or "Interrupted.")
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # 128 + SIGPIPE, which Windows does not define.
    except (InputError, OSError) as error:  # A full disk is no fault of the code either.
        status = 2 if isinstance(error, InputError) else 1
        if is_from_custom_code(error):
            traceback.print_exc()
        else:
            say(f"error: {error}")
        cluster.leave(status)
    return status


def parse(argv: list[str]) -> argparse.Namespace:
    """The flags, with the command's function as `run` and its `--config.*` as `overrides`."""
    parser = argparse.ArgumentParser("hierjax", description="Learning with class hierarchies.")
    parser.add_argument("--version", action="version", version=f"hierjax {hierjax.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            if name not in ("train", "sweep"):  # The others must fit beside a run.
                devices.allocate_on_demand()
            chosen, implementation = command, importlib.import_module(f"hierjax.cli.{module}")
            implementation.add_arguments(command)
            if hasattr(implementation, "more_help") and {"-h", "--help"} & set(argv):
                command.formatter_class = argparse.RawDescriptionHelpFormatter
                command.epilog = implementation.more_help(argv)
    args, rest = parser.parse_known_args(argv)
    for word in rest:
        if word.startswith("--") and not word.startswith("--config."):
            flags = chosen.format_usage().replace("[", " ").replace("]", " ").split()
            raise InputError(f"There is no flag {word!r}.{_flag_hint(word, flags)}")
    if rest and "overrides" not in args:
        raise InputError(f"Unknown argument {rest[0]!r}. See hierjax {argv[0]} --help.")
    args.overrides, args.run = rest, implementation.run
    return args


def _flag_hint(word: str, usage: Sequence[str]) -> str:
    name = word.partition("=")[0]
    hint = suggest(name, (flag for flag in usage if flag.startswith("--")))
    return hint or (f" A setting is written --config.{name[2:]}." if "--config" in usage else "")
