"""A config's settings as JSON.

No code is stored, and nothing that is stored is ever imported or run.
"""

import dataclasses
import functools
import hashlib
import math
import os
import types
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.settings.schema import Setting, is_section, settings

T = TypeVar("T")

ABSENT = "absent"
_OBJECT = "object"  # The one key of what stands for a value that JSON cannot hold.


def to_dict(config: object) -> dict[str, Any]:
    """Every setting, nested as in the config."""
    stored: dict[str, Any] = {}
    for item in settings(config):
        section = functools.reduce(lambda d, key: d.setdefault(key, {}), item.path[:-1], stored)
        section[item.path[-1]] = as_json(item.value)
    return stored


def from_dict(kind: type[T], stored: Mapping[str, Any]) -> T:
    """The inverse of `to_dict`, for built-in parts. Absent settings keep their defaults."""
    config = kind()
    known = {field.name: field for field in dataclasses.fields(config)}  # type: ignore[arg-type]
    for name, value in stored.items():
        if name not in known:
            raise InputError(f"This hierjax has no setting {name!r}. Upgrade it to open this run.")
        default = getattr(config, name)
        if is_section(default):
            setattr(config, name, from_dict(type(default), value))
        elif not is_object(value):
            setattr(config, name, from_json(value, default))
    return config


def stored_value(stored: Mapping[str, Any], item: Setting) -> Any:
    """A setting's value in `to_dict`'s result. One added since then had its default."""
    try:
        return functools.reduce(lambda section, key: section[key], item.path, stored)
    except (KeyError, TypeError):
        if item.field is None:
            return ABSENT
        return as_json(item.field.default)


def as_json(value: object) -> Any:
    """A value as JSON holds it. Other values become a description, so that a change is detected."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [as_json(element) for element in value]
    if isinstance(value, Mapping):
        return {str(key): as_json(element) for key, element in value.items()}
    if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        return {_OBJECT: f"array{value.shape} {_digest(np.asarray(value).tobytes())}"}
    if isinstance(value, Hierarchy):
        return {_OBJECT: f"{value!r} {_digest(repr((value.names, value.edges.tolist())).encode())}"}
    if isinstance(value, set | frozenset):
        return {_OBJECT: str(sorted(map(repr, value)))}
    if type(value) in (str, int, bool, types.NoneType) or (
        type(value) is float and math.isfinite(value)
    ):
        return value
    text = repr(value)
    return {_OBJECT: name_of(value) if " at 0x" in text else text[:200]}


def is_object(stored: object) -> bool:
    """Whether `as_json` only described the value."""
    return isinstance(stored, dict) and list(stored) == [_OBJECT]


def from_json(stored: object, like: object) -> object:
    """A stored value, in the container or the kind of path that the setting has now."""
    if isinstance(stored, list) and not isinstance(like, list):
        return tuple(from_json(element, None) for element in stored)
    return type(like)(stored) if isinstance(like, os.PathLike) else stored  # type: ignore[call-arg]


def name_of(value: object) -> str:
    """What a part, or any other object, is called."""
    value = value.func if isinstance(value, functools.partial) else value
    return getattr(value, "__name__", type(value).__name__)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
