"""The one index where a file's reading is chosen: it is accepted only if all valid readings agree.

A *proposer* lists the specs that fit a file's exact signatures and all that the user has said. A
*reader* takes one spec, and raises `InputError` if the file breaks one of its invariants. Neither
prefers one reading to another.
"""

import contextlib
import contextvars
import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from hierjax.errors import InputError, listing
from hierjax.io.specs import Spec
from hierjax.paths import PathLike

S = TypeVar("S", bound=Spec)
R = TypeVar("R")

Readings = dict[str, dict[str, dict[str, object]]]
"""For each path, the fields of each spec that was accepted, under the name of its class."""

_MAX_SHOWN = 8
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep

_log = logging.getLogger("hierjax")
_record: contextvars.ContextVar[Readings | None] = contextvars.ContextVar("record", default=None)


class Ambiguous(InputError):
    """A file that the user must say more about. `specs` are the readings that are offered."""

    def __init__(self, message: str, specs: Sequence[Spec] = ()) -> None:
        super().__init__(message)
        self.specs = list(specs)


class Fault(InputError):
    """A mistake in a file whose format is certain. No other reading may pass in its index."""


def resolve(
    path: PathLike,
    specs: Iterable[S],
    read: Callable[[S], R],
    *,
    preview: Callable[[R], str],
    meaning: Callable[[R], object] = lambda reading: reading,
    doubt: Callable[[S, R], str] = lambda spec, reading: "",
) -> tuple[S, R]:
    """Reads a file with each spec, and returns the reading on which all valid ones agree.

    Args:
      path: The file, for messages.
      specs: At least one. Their order only affects messages.
      read: Reads with one spec. An `InputError` rules that spec out, and a `Fault` is raised.
      preview: One line that lets the user recognise a reading.
      meaning: What must be equal for two readings to agree. Not called for a single reading.
      doubt: Why the user must confirm a reading, or "". Such a reading is never accepted, and
        is offered only if there is no other. A spec that the user stated must have no doubt.
    """
    valid: list[tuple[S, R]] = []
    doubtful: list[tuple[S, R, str]] = []
    invalid: list[tuple[S, InputError]] = []
    for spec in dict.fromkeys(specs):
        try:
            reading = read(spec)
        except (Fault, Ambiguous):
            raise
        except InputError as error:
            invalid.append((spec, error))
            continue
        if reason := doubt(spec, reading):
            doubtful.append((spec, reading, reason))
        else:
            valid.append((spec, reading))

    if len(choices := _distinct(valid, meaning)) == 1:
        spec = choices[0][0]
        if (record := _record.get()) is not None:
            record.setdefault(str(path), {})[type(spec).__name__] = dataclasses.asdict(spec)
        return choices[0]
    if choices:
        ways = [(spec, preview(reading)) for spec, reading in choices]
        raise ambiguous(f"{path} can be read in {len(ways)} ways that differ", ways)
    if doubtful:
        reasons = {spec: reason for spec, _, reason in doubtful}
        choices = _distinct([(spec, reading) for spec, reading, _ in doubtful], meaning)
        ways = [(spec, f"{preview(reading)} ({reasons[spec]})") for spec, reading in choices]
        raise ambiguous(f"{path} is not read unaided", ways)
    raise unreadable(path, invalid)


def ambiguous(cause: str, ways: Sequence[tuple[Spec, str]]) -> Ambiguous:
    """The one message for all ambiguity: a preview of each reading above its arguments."""
    lines = [f"  {text}\n    {spec.arguments()}" for spec, text in ways[:_MAX_SHOWN]]
    if len(ways) > _MAX_SHOWN:
        lines.append(f"  There are {len(ways) - _MAX_SHOWN:,} more.")
    advice = "Add the arguments of the right reading:"
    return Ambiguous("\n".join([f"{cause}. {advice}", *lines]), [spec for spec, _ in ways])


def _distinct(readings: list[tuple[S, R]], meaning: Callable[[R], object]) -> list[tuple[S, R]]:
    """The first reading of each meaning."""
    if len(readings) < 2:
        return readings
    meanings = [meaning(reading) for _, reading in readings]
    return [pair for index, pair in enumerate(readings) if meanings[index] not in meanings[:index]]


def unreadable(path: PathLike, invalid: Sequence[tuple[Spec, InputError]]) -> InputError:
    """Why no spec reads the file. Specs that fail for one cause share a line."""
    causes: dict[str, Spec] = {}
    for spec, error in invalid:
        causes.setdefault(str(error), spec)
    if len(causes) == 1:
        return invalid[0][1]
    lines = [
        f"  With {spec.arguments()}:\n    {cause.removeprefix(str(path)).lstrip(',: ')}"
        for cause, spec in causes.items()
    ]
    return InputError("\n".join([f"{path} has no valid reading.", *lines[:_MAX_SHOWN]]))


@contextlib.contextmanager
def recording() -> Iterator[Readings]:
    """Collects the specs that are accepted, by file and kind."""
    record: Readings = {}
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a trial reading, which is neither reported nor recorded."""
    was_disabled, _log.disabled = _log.disabled, True
    try:
        with recording():
            yield
    finally:
        _log.disabled = was_disabled


def report_reading(path: PathLike, how: str, left_out: Iterable[str] = ()) -> None:
    """Logs one line on how a user's file was read. Commands print it on stderr.

    For example, "taxa.csv: lineage table: order > family > species; left out: author". Call it
    once for each file, and not for those that hierjax saved. The package's own are passed over.
    """
    if os.path.abspath(path).startswith(_PACKAGE):
        return
    unused = listing(list(left_out))
    _log.info("%s: %s%s", path, how, f"; left out: {unused}" if unused else "")
