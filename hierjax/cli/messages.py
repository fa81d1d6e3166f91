"""What the commands say on stderr: notes, warnings and errors, as plain and inert lines."""

import argparse
import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from hierjax.errors import InputWarning
from hierjax.io.text_files import printable


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--verbose", action="store_true", help="print every table, and each score during training"
    )


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Prints our notes and warnings as plain lines, each warning once."""
    logger, notes = logging.getLogger("hierjax"), _Notes()
    usual, said = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
        if not issubclass(category, InputWarning):
            usual(message, category, *rest, **more)
        elif str(message) not in said:
            said.add(str(message))
            say(f"warning: {message}")

    level, propagates = logger.level, logger.propagate
    logger.addHandler(notes)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(notes)
        logger.setLevel(level)
        logger.propagate = propagates
