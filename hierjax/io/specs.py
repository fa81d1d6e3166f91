"""A spec says all that a reader needs to know about a file, and can be written as arguments.

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class ListSpec(Spec):
        header: Header = option(python="header", flag="--header", setting="data.header")

A message spells a spec for whoever called: as Python's arguments, as a command's flags, or as a
config's settings.
"""

import contextlib
import contextvars
import csv
import dataclasses
import io
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from hierjax.errors import as_flag

Caller = Literal["python", "flag", "setting"]

_caller: contextvars.ContextVar[Caller] = contextvars.ContextVar("caller", default="python")


def option(*, python: str = "", flag: str = "", setting: str = "", default: object = None) -> Any:
    """A field of a spec, with the name by which each kind of caller sets it."""
    spellings = {"flag": flag, "setting": setting, "python": python}
    return dataclasses.field(default=default, metadata={k: v for k, v in spellings.items() if v})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The base of all specs. Their fields hold text, numbers, None, or tuples of text."""

    def spellings(self, field: dataclasses.Field) -> dict[Caller, str]:
        """The names of a field's argument. A spec that serves several files overrides this."""
        return dict(field.metadata)

    def arguments(self) -> str:
        """The arguments that choose this spec, ready to paste.

        Empty text, an empty tuple and False mean that a field does not apply, and are left out.
        None is spelt `none`, as for a table without a header.
        """
        parts = []
        for field in dataclasses.fields(self):
            value, names = getattr(self, field.name), self.spellings(field)
            if names and value is not False and value not in ("", ()):
                parts.append(argument(value, **names))
        return (", " if _caller.get() == "python" else " ").join(dict.fromkeys(parts))


def argument(value: object, **spellings: str) -> str:
    """One argument for a message, such as `argument("codes", python="format", flag="--format")`."""
    caller = _caller.get() if _caller.get() in spellings else next(iter(spellings))
    name = spellings[caller]
    if caller == "python":
        return f"{name}={list(value) if isinstance(value, tuple) else value!r}"
    text = "none" if value is None else value if isinstance(value, tuple) else str(value)
    if caller == "setting":
        return as_flag(name, text)
    if value is True:
        return name
    text = _join_names(text) if isinstance(text, tuple) else text
    # Without the equals sign, a value that starts with a dash would be taken for a flag.
    return f"{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


@contextlib.contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    """Within this, messages spell arguments for that caller."""
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)


def split_names(text: str) -> list[str]:
    """The names in a flag such as `--columns a,b`. A name that holds a comma stands in quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def _join_names(names: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()
