"""Settings as dataclass fields: declaring, listing, checking and copying them."""

import copy
import dataclasses
import functools
import math
import typing
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from hierjax.errors import InputError, suggest
from hierjax.hierarchy import Hierarchy

T = TypeVar("T")

KINDS = {int: "a whole number", float: "a number", str: "text", bool: "True or False"}


def setting(
    default: T,
    *,
    choices: Sequence[str] = (),
    minimum: float = -math.inf,
    maximum: float = math.inf,
    path: bool = False,
    on_resume: str = "fixed",
    or_else: Any = (),
    kw_only: bool = False,
) -> T:
    """A field whose value, or each element of it, must lie in a range or among `choices`.

    Args:
      default: The value of a config that says nothing.
      choices: The words that are allowed.
      minimum: The least number that is allowed.
      maximum: The greatest.
      path: Whether the value may name a file, so that a run stores it as an absolute path.
      on_resume: "fixed" if a run that is resumed must keep its value, "adjustable" if the steps
        that are left may use another, "on purpose" if that also takes `--accept-changes`, "free"
        if it has no bearing on the model, and "kept" if the run goes on with its own value.
      or_else: The kinds of object that a config file may put in the value's place.
      kw_only: For a field added since a release, so that older ones keep their positions.
    """
    rules = {"choices": choices, "range": (minimum, maximum), "path": path, "resume": on_resume}
    rules["or"] = or_else
    return dataclasses.field(default=default, metadata=rules, kw_only=kw_only)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One value in a config, however deeply nested: a field of `owner`, or an entry of it."""

    path: tuple[str, ...]
    owner: Any

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def value(self) -> Any:
        key = self.path[-1]
        return self.owner[key] if isinstance(self.owner, dict) else getattr(self.owner, key)

    def set(self, value: Any) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.path[-1]] = value
        else:
            object.__setattr__(self.owner, self.path[-1], value)  # A user's may be frozen.

    @property
    def field(self) -> dataclasses.Field[Any] | None:
        """How hierjax declares it. None for a setting of the user's own."""
        return _built_in_fields(type(self.owner)).get(self.path[-1])  # type: ignore[arg-type]

    def rule(self, name: str, default: Any = None) -> Any:
        """One of the arguments of `setting`."""
        return default if self.field is None else self.field.metadata.get(name, default)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("hierjax.config.")


@functools.cache
def _built_in_fields(kind: type) -> dict[str, dataclasses.Field[Any]]:
    base = next(filter(is_built_in, kind.__mro__), None)
    return {field.name: field for field in dataclasses.fields(base)} if base else {}


def is_section(value: Any) -> bool:
    """Whether a value holds settings of its own."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type | Hierarchy)


def walk(owner: Any, path: tuple[str, ...] = ()) -> Iterator[Setting]:
    """Every section, part and value in a config, each before what it holds."""
    keys = (
        owner if isinstance(owner, dict) else [f.name for f in dataclasses.fields(owner) if f.init]
    )
    for key in list(keys):
        yield (item := Setting((*path, str(key)), owner))
        if _has_members(item):
            yield from walk(item.value, item.path)


def _has_members(item: Setting) -> bool:
    return is_section(item.value) or (item.rule("parts") and isinstance(item.value, dict))


def settings(config: Any) -> Iterator[Setting]:
    """The values that a flag can set and a run stores: no section, and no function."""
    for item in walk(config):
        if not (_has_members(item) or callable(item.value) or item.rule("part")):
            yield item


def copy_config(config: T) -> T:
    """A config whose settings can change apart. Functions and arrays are shared."""
    config = copy.copy(config)
    for item in walk(config):
        if _has_members(item):
            item.set(copy.copy(item.value))
    return config


def set_all(values: Sequence[tuple[Setting, Any]]) -> None:
    """Changes settings in place, so that a function which closes over them sees the change."""
    for item, value in values:
        item.set(value)
    # What a part derives from its settings must follow them.
    for owner in {id(item.owner): item.owner for item, _ in values if item.path[1:]}.values():
        if hasattr(owner, "__post_init__"):
            owner.__post_init__()


def check_settings(config: Any) -> None:
    """Refuses a built-in setting of the wrong type, out of range or not among the choices."""
    for item in walk(config):
        if item.field is None or item.rule("part") or _has_members(item):
            continue
        if not isinstance(item.value, item.rule("or", ())):
            _check(item, item.value, item.field.type)


def _check(item: Setting, value: Any, kind: Any) -> None:
    problem = f"config.{item.name} is {item.value!r}, but"
    if typing.get_origin(kind) is tuple:
        if not isinstance(value, tuple):
            raise InputError(f"{problem} must be a tuple, written like (1, 2) or ('a', 'b').")
        for element in value:
            _check(item, element, typing.get_args(kind)[0])
        return
    must = f"{problem} {'each element ' if isinstance(item.value, tuple) else ''}must be"
    kind = typing.get_origin(kind) or kind
    allowed = (int, float) if kind is float else kind
    if not isinstance(value, allowed) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{must} {KINDS.get(kind, f'a {kind.__name__}')}.")
    choices = item.rule("choices")
    if choices and value not in choices:
        hint = suggest(str(value), choices)
        raise InputError(f"{must} one of {', '.join(map(repr, choices))}.{hint}")
    if kind in (int, float):
        minimum, maximum = item.rule("range", (-math.inf, math.inf))
        if not math.isfinite(value):
            raise InputError(f"{must} finite.")
        if not minimum <= value <= maximum:
            bound = f"at least {minimum}" if value < minimum else f"at most {maximum}"
            raise InputError(f"{must} {bound}.")
