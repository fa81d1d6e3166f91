"""Tables of file formats: choosing one for a file, describing them, and saying how a file was read.

Each kind of input keeps one table of `Format` entries. Its help, messages and docs come from that.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from hierjax.errors import InputError, check_choice
from hierjax.io.paths import PathLike
from hierjax.io.resolve import report_reading  # noqa: F401

Source = TypeVar("Source")
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Format(Generic[Source, Result]):
    """One way to read a source, which is whatever the table's owner passes: a path, a table, ...

    Attributes:
      name: What the user passes to choose it.
      signature: What it is known by, in words.
      fits: Whether a source has that signature.
      read: Reads a source, or raises `InputError`. If the user chose it, `fits` is not asked.
      is_general: A mere shape, such as "two columns". It yields to any format that is not.
    """

    name: str
    signature: str
    fits: Callable[[Source], bool]
    read: Callable[[Source], Result]
    is_general: bool = False


def read_format(
    formats: Sequence[Format[Source, Result]],
    source: Source,
    path: PathLike,
    *,
    chosen: str | None = None,
    argument: str = "format={!r}",
    same: Callable[[Result, Result], bool] = operator.eq,
) -> tuple[Format[Source, Result], Result]:
    """Reads a source in the format that the user chose, or else in the one that fits.

    If several fit, all are read, and their results must be the `same`. A reader's error is never
    hidden by another that succeeds: a file with a fault must not pass as a file of another format.
    `argument` shows how the user chooses one, as in "--format {}".
    """
    if chosen is not None:
        by_name = {entry.name: entry for entry in formats}
        chosen = chosen.lower().replace("_", "-")
        check_choice(chosen, by_name, "format")
        return by_name[chosen], by_name[chosen].read(source)

    fitting = [entry for entry in formats if not entry.is_general and entry.fits(source)]
    fitting = fitting or [entry for entry in formats if entry.is_general and entry.fits(source)]
    if not fitting:
        raise InputError(f"{path} is in none of the formats that are read:\n{describe(formats)}")
    first, *others = (entry.read(source) for entry in fitting)
    if not all(same(first, other) for other in others):
        ways = (f"  {argument.format(entry.name)}: {entry.signature}" for entry in fitting)
        raise InputError(
            f"{path} can be read in {len(fitting)} ways that differ. Pass one of:\n"
            + "\n".join(ways)
        )
    return fitting[0], first


def describe(formats: Sequence[Format[Source, Result]]) -> str:
    """A line for each format, for help texts and messages."""
    width = max(len(entry.name) for entry in formats)
    return "\n".join(f"  {entry.name:{width}}  {entry.signature}" for entry in formats)


def markdown_rows(formats: Sequence[Format[Source, Result]]) -> str:
    """The body of the table in the docs, which a test holds equal to this."""
    return "\n".join(f"| `{entry.name}` | {entry.signature} |" for entry in formats)
