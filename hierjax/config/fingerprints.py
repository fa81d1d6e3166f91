"""A digest of what each custom part computes, so that an edit cannot go unnoticed.

It covers the code that is running, which in a notebook need not be that in any file, and every
value that the code refers to. Comments, docstrings and layout do not count.
"""

import ast
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hierjax.config.stored import name_of
from hierjax.hierarchy import Hierarchy, Level
from hierjax.settings.parts import custom_parts
from hierjax.settings.schema import is_built_in, is_section

PYTHON = sys.implementation.cache_tag  # Each version has its own bytecode.

_PLAIN = (str, bytes, int, float, complex, range, slice, enum.Enum, np.dtype, types.NoneType)


def fingerprints(config: object) -> dict[str, dict[str, str]]:
    """For each custom part, its name and its digest.

    Data have no digest, since their examples are compared instead.
    """
    return {
        name: {"name": name_of(part), "python": PYTHON}
        | ({} if name.partition(".")[0] == "data" else {"digest": _digest_of(part)})
        for name, part in custom_parts(config).items()
    }


def _digest_of(part: object) -> str:
    state = hashlib.sha256()
    # The fields of a dataclass are settings, and are compared as such.
    for item in _contents(type(part) if is_section(part) else part, {}):
        state.update(item if isinstance(item, bytes) else repr(item).encode())
        state.update(b"\0")
    return state.hexdigest()[:16]


def _contents(value: Any, seen: dict[int, object]) -> Iterator[object]:
    """The plain values that `value` consists of or refers to."""
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Hierarchy | Level):
        yield value._digest
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield np.asarray(jax.random.key_data(value)).tobytes()
    elif hasattr(type(value), "__array__") and not inspect.isclass(value):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        yield array.shape
        yield from _contents(array.tolist(), seen) if array.dtype == object else [array.tobytes()]
    elif isinstance(value, tuple) or id(value) not in seen:
        seen[id(value)] = value  # Holding it keeps its id from being used again.
        yield type(value).__name__
        for member in _members(value):
            yield from _contents(member, seen)


def _members(value: object) -> Iterable[object]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return [] if value is os.environ else value.items()
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.CodeType):
        return value.co_names, *_instructions(value)
    if isinstance(value, property):
        return [value.fget]
    if inspect.isclass(value):
        return _of_class(value)
    if inspect.ismodule(value):
        return [value.__name__]
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if hasattr(value, "__wrapped__"):  # As by `jax.jit` or `staticmethod`.
        return [value.__wrapped__, *(_bound_values(value) if inspect.isfunction(value) else ())]
    if inspect.isfunction(value):
        return _of_function(value)
    if any(is_built_in(kind) and hasattr(kind, "task") for kind in type(value).__mro__):
        return []  # The config itself, whose settings are compared one by one.
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, x.name, None) for x in dataclasses.fields(value))]
    if not _is_library(type(value).__module__) or type(value).__name__.endswith("Namespace"):
        return type(value), getattr(value, "__dict__", {})
    # Of a library's object, only the arrays that it is known to hold, such as a model's weights.
    return [getattr(value, "__name__", ""), *(x for x in jax.tree.leaves(value) if x is not value)]


def _of_class(kind: type) -> list[object]:
    if _is_library(kind.__module__):
        return [kind.__name__]
    fields = getattr(kind, "__dataclass_fields__", {})
    members = {
        name: x
        for name, x in vars(kind).items()
        if name != "__annotate_func__"  # It refers to the class's line number and field defaults.
        if (inspect.isfunction(x) and inspect.unwrap(x).__code__.co_filename != "<string>")
        or not (name.startswith(("__", "_abc", "_pytree", "_object")) or name in fields)
    }
    return [kind.__name__, members, *kind.__bases__]


def _of_function(function: types.FunctionType) -> list[object]:
    if _is_library(function.__module__):  # Such as a schedule of optax's, with its rate.
        return [function.__name__, *_bound_values(function)]
    code = function.__code__
    names = [name for name in dict.fromkeys(_names_in(code)) if not name.startswith("__")]
    used = [function.__globals__.get(name) for name in names]
    for module in [x for x in used if inspect.ismodule(x) and not _is_library(x.__name__)]:
        used += [vars(module).get(name) for name in names]
    steps = list(_instructions(code))
    if {"environ", "getenv"}.intersection(names):
        used += [os.environ.get(x) for _, x in steps if isinstance(x, str) and x.isidentifier()]
    used += _imported_by(code)
    return [code.co_names, *steps, *_bound_values(function), *used]


def _instructions(code: types.CodeType) -> Iterator[tuple[str, object]]:
    """Each operation and its operand. A constant is given by value: docstrings move its index."""
    steps = list(dis.get_instructions(code))
    for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True):
        if (following.opname, following.argval) != ("STORE_NAME", "__firstlineno__"):
            is_constant = step.opcode in dis.hasconst
            yield step.opname, code.co_consts[step.arg or 0] if is_constant else step.arg


def _imported_by(code: types.CodeType) -> Iterator[str]:
    """The user's modules that a function imports when it runs, which it may not have done yet."""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and step.argval:
            top, *inner = step.argval.split(".")
            file = getattr(importlib.util.find_spec(top), "origin", None) or ""
            if file.endswith(".py") and not _is_library(top, file):
                path = (
                    Path(file).parent.joinpath(*inner).with_suffix(".py") if inner else Path(file)
                )
                yield ast.dump(ast.parse(path.read_bytes())) if path.exists() else ""
        elif isinstance(step.argval, types.CodeType):
            yield from _imported_by(step.argval)


def _bound_values(function: types.FunctionType) -> list[object]:
    """A function's defaults, and what it closes over."""
    cells = [cell for cell in function.__closure__ or () if cell != types.CellType()]
    return [function.__defaults__, function.__kwdefaults__, *(x.cell_contents for x in cells)]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_library(module: str | None, file: str = "") -> bool:
    """A library's code changes with its version, which is no change to the experiment."""
    package = str(module).partition(".")[0]
    file = file or getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return package == "hierjax" or package in sys.stdlib_module_names or "-packages" in file
