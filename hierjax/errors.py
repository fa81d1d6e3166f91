"""How hierjax tells users that their input is wrong, or was read in a way they should know of."""

import difflib
import os
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable, Sequence
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep
_MAX_LISTED = 5


class InputError(ValueError):
    """A mistake in the user's input. The message names the cause and the way out."""


class InputWarning(UserWarning):
    """Something that the user may want to change, although every result is correct."""


def warn(message: str) -> None:
    """Issues an `InputWarning` that points at the user's call, however deep it arose."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InputWarning, stacklevel=level)


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A sentence that offers the candidates nearest to `name`, or "" if none is near."""
    nearest = difflib.get_close_matches(name, list(candidates), n=3)
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def listing(items: Sequence[str]) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - _MAX_LISTED:,} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more


def as_flag(setting: str, value: object) -> str:
    """The flag that gives a config's setting this value, ready to paste into a shell."""
    if isinstance(value, list | tuple):
        words = list(map(str, value))
        is_plain = all(
            word.strip() == word != "" and not set(word) & set(",'\"()[]") for word in words
        )
        value = ",".join(words) if is_plain else repr(list(value))
    return f"--config.{setting}={shlex.quote(str(value))}"


def check_choice(value: str, choices: Collection[str], name: str) -> None:
    """Refuses an option that is not among the choices."""
    if value not in choices:
        allowed = " or ".join(map(repr, choices))
        raise InputError(f"{name} must be {allowed}, not {value!r}.{suggest(str(value), choices)}")


def check_version(version: object, known: int, what: object) -> None:
    """Refuses a stored format that a later release wrote."""
    if isinstance(version, int) and version > known:
        raise InputError(
            f"{what} has format version {version}, and this hierjax reads up to {known}. "
            "Upgrade hierjax to open it."
        )
