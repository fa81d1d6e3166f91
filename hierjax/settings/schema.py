"""Settings as dataclass fields: declaring, listing, checking and copying them.

A field's annotation and its `Rules` say which values it takes, in a config and in an estimator.
"""

import copy
import dataclasses
import functools
import math
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.hierarchy import Hierarchy

T = TypeVar("T")

TYPE_NAMES: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "True or False",
    types.NoneType: "None",
    Mapping: "a dict",
} | dict.fromkeys((tuple, Sequence), "a tuple, written like (64,) or ('a', 'b')")
_ACCEPTED_TYPES: dict[type, tuple[type, ...]] = {
    int: (int, np.integer),
    float: (int, float, np.integer, np.floating),
    bool: (bool, np.bool_),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """What a field's annotation does not say. For a tuple or a dict, they hold for each element.

    Attributes:
      choices: The strings that are allowed.
      minimum: The least number that is allowed.
      maximum: The greatest.
      above: An exclusive lower bound.
      below: An exclusive upper bound.
      example: A valid value to suggest, where users often mistake the scale.
      or_else: The class of the objects that a config file may give instead of a value.
      path: Whether the value may name a file, so that a run stores it as an absolute path.
      on_resume: "fixed" if a run that is resumed must keep its value, "adjustable" if the steps
        that are left may use another, "on purpose" if that also takes `--accept-changes`, "free"
        if it has no effect on the model, and "kept" if the run goes on with its stored value.
      holds: Whether the field holds a value, a part, or a dict of parts.
    """

    choices: Sequence[str] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    above: float = -math.inf
    below: float = math.inf
    example: float | None = None
    or_else: type | tuple[type, ...] = ()
    path: bool = False
    on_resume: Literal["fixed", "adjustable", "on purpose", "free", "kept"] = "fixed"
    holds: Literal["value", "part", "parts"] = "value"


_NO_RULES = Rules()


def setting(default: T, **rules: Any) -> T:
    """A dataclass field with a default and `Rules`."""
    return dataclasses.field(default=default, metadata={Rules: Rules(**rules)})


def _rules_of(field: dataclasses.Field[Any] | None) -> Rules:
    return field.metadata.get(Rules, _NO_RULES) if field else _NO_RULES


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

    def set(self, value: object) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.path[-1]] = value
        elif self.field is None:  # A custom dataclass may be frozen.
            object.__setattr__(self.owner, self.path[-1], value)
        else:
            setattr(self.owner, self.path[-1], value)

    @property
    def field(self) -> dataclasses.Field[Any] | None:
        """How hierjax declares it. None for a custom setting."""
        return _built_in_fields(type(self.owner)).get(self.path[-1])  # type: ignore[arg-type]

    @property
    def rules(self) -> Rules:
        return _rules_of(self.field)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(("hierjax.config.", "hierjax.settings."))


@functools.cache
def _built_in_fields(kind: type) -> dict[str, dataclasses.Field[Any]]:
    base = next(filter(is_built_in, kind.__mro__), None)
    return {field.name: field for field in dataclasses.fields(base)} if base else {}


def is_section(value: object) -> bool:
    """Whether a value holds further settings."""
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
    return is_section(item.value) or (item.rules.holds == "parts" and isinstance(item.value, dict))


def settings(config: object) -> Iterator[Setting]:
    """The values that a flag can set and a run stores: no section, and no function."""
    for item in walk(config):
        if not (_has_members(item) or callable(item.value) or item.rules.holds == "part"):
            yield item


def copy_config(config: T) -> T:
    """A copy whose settings can be changed independently. Functions and arrays are shared."""
    config = copy.copy(config)
    for item in walk(config):
        if _has_members(item):
            item.set(copy.copy(item.value))
    return config


def set_all(values: Sequence[tuple[Setting, object]]) -> None:
    """Changes settings in place, so that a function which closes over them sees the change."""
    for item, value in values:
        item.set(value)
    # What a part derives from its settings must follow them.
    for owner in {id(item.owner): item.owner for item, _ in values if item.path[1:]}.values():
        if hasattr(owner, "__post_init__"):
            owner.__post_init__()


def check_settings(config: object) -> None:
    """Refuses a built-in setting of the wrong type, out of range or not among the choices."""
    for item in walk(config):
        if item.field is not None and item.rules.holds != "part" and not _has_members(item):
            check_value(f"config.{item.name}", item.value, item.field.type, item.rules)


def check_arguments(schema: type, **arguments: object) -> None:
    """Refuses an argument that does not fit the field of its name in the dataclass `schema`."""
    for field in dataclasses.fields(schema):
        if field.name in arguments:
            check_value(field.name, arguments[field.name], field.type, _rules_of(field))


def check_value(name: str, value: object, annotation: object, rules: Rules) -> None:
    """Raises `InputError` unless `value` has the annotated type and keeps the rules."""
    if not isinstance(value, rules.or_else) and (broken := _broken_rule(value, annotation, rules)):
        hint = "" if rules.example is None else f" Give a value such as {rules.example}."
        raise InputError(f"{name} is {value!r}, but {broken}{hint}")


def union_members(annotation: object) -> tuple[Any, ...]:
    """The types in a union, or else the annotation alone."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _broken_rule(value: Any, annotation: object, rules: Rules) -> str:
    """The end of a sentence that says what `value` must be, or "" if it is valid."""
    if annotation is Any:
        return ""
    options = {typing.get_origin(x) or x: typing.get_args(x) for x in union_members(annotation)}
    kind = next((kind for kind in options if _has_type(value, kind)), None)
    if kind is None or (kind is str and rules.choices and value not in rules.choices):
        wanted = " or ".join(_describe(kind, rules) for kind in options)
        return f"must be {wanted}.{suggest(str(value), rules.choices)}"
    if kind in (int, float):
        return _broken_bound(value, rules)
    if not options[kind]:
        return ""
    elements, index = (value.values(), 1) if kind is Mapping else (value, 0)
    broken = (_broken_rule(element, options[kind][index], rules) for element in elements)
    return next((f"each element {rule}" for rule in broken if rule), "")


def _has_type(value: object, kind: type) -> bool:
    if isinstance(value, bool | str):  # Python counts these as a number and as a sequence.
        return kind is (bool if isinstance(value, bool) else str)
    return isinstance(value, _ACCEPTED_TYPES.get(kind, kind))


def _describe(kind: type, rules: Rules) -> str:
    if kind is str and rules.choices:
        listed = ", ".join(map(repr, rules.choices))
        return f"one of {listed}" if len(rules.choices) > 1 else listed
    return TYPE_NAMES.get(kind, f"a {kind.__name__}")


def _broken_bound(value: float, rules: Rules) -> str:
    bounds = {
        "finite": math.isfinite(value),
        f"at least {rules.minimum}": value >= rules.minimum,
        f"at most {rules.maximum}": value <= rules.maximum,
        f"above {rules.above}": value > rules.above,
        f"below {rules.below}": value < rules.below,
    }
    return next((f"must be {bound}." for bound, holds in bounds.items() if not holds), "")
