"""Which flags of a group the user gave, to record them or to refuse them."""

import argparse
from collections.abc import Callable

from hierjax.errors import InputError

_TAXONOMY_FLAGS = ("hierarchy", "hierarchy_format", "cut", "columns", "header")


def refuse(
    args: argparse.Namespace, add: Callable[[argparse.ArgumentParser], None], why: str
) -> None:
    """Refuses any of the flags that `add` declares, except those of a run's revised taxonomy."""
    allowed = _TAXONOMY_FLAGS if args.workdir and args.hierarchy else ()
    for name in find(args, add):
        if name not in allowed:
            raise InputError(f"{spelling(name)} {why}")


def find(
    args: argparse.Namespace, add: Callable[[argparse.ArgumentParser], None]
) -> dict[str, object]:
    """The flags that `add` declares and that do not have their default value."""
    add(parser := argparse.ArgumentParser())
    defaults = vars(parser.parse_args([]))
    return {k: getattr(args, k) for k, default in defaults.items() if getattr(args, k) != default}


def spelling(name: str) -> str:
    return f"--{name.replace('_', '-')}"
