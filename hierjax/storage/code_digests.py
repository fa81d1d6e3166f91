"""The digest that version 2 of a run folder kept of a custom part.

It misses lists, dicts, arrays and imported code. It is only ever compared, for such a folder.
"""

import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator

from hierjax.settings.schema import is_section


def digest_of_version_2(part: object) -> str:
    return hashlib.sha256(repr(list(_content(part, set()))).encode()).hexdigest()[:16]


def _content(value: object, seen: set[int], part_module: str | None = None) -> Iterator[object]:
    """What a function computes, whatever its comments and layout.

    That is its bytecode, and the numbers, functions and classes of its own file that it uses.
    """
    if isinstance(value, str | bytes | int | float | types.NoneType):
        yield value
    elif isinstance(value, tuple | frozenset):
        for element in sorted(value, key=repr) if isinstance(value, frozenset) else value:
            yield from _content(element, seen, part_module)
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, functools.partial):
            given = (value.func, value.args, tuple(value.keywords.items()))
            yield from _content(given, seen, part_module)
        elif isinstance(value, types.CodeType):
            yield value.co_code, value.co_names
            yield from _content(value.co_consts, seen, part_module)
        elif hasattr(value, "__wrapped__") and not inspect.isclass(value):  # As by `jax.jit`.
            yield from _content(value.__wrapped__, seen, part_module)
        elif part_module is None and not (inspect.isfunction(value) or inspect.isclass(value)):
            # An object that can be called, or its method. A dataclass's fields are settings.
            owner = getattr(value, "__self__", value)
            attributes = {} if is_section(value) else getattr(owner, "__dict__", {})
            yield from _content(getattr(value, "__func__", type(value)), seen)
            yield from _content(tuple(attributes.values()), seen, type(owner).__module__)
        elif inspect.isfunction(value) or inspect.isclass(value):
            yield value.__name__
            module = str(value.__module__)
            if module == (part_module or module) and not _is_installed(module):
                yield from _content(_members(value), seen, module)


def _members(value: type | types.FunctionType) -> tuple[object, ...]:
    if isinstance(value, type):  # Not the methods that a dataclass writes: they hold its defaults.
        methods = filter(inspect.isfunction, vars(value).values())
        written = [m for m in methods if inspect.unwrap(m).__code__.co_filename != "<string>"]
        return (*written, *value.__bases__)
    code = value.__code__
    nested = [c for c in code.co_consts if isinstance(c, types.CodeType)]
    used = [name for c in (code, *nested) for name in c.co_names if not name.startswith("__")]
    constants = tuple(c for c in code.co_consts if c is not None and c != value.__doc__)
    return (
        code.co_code,
        code.co_names,
        constants,
        value.__defaults__,
        tuple((value.__kwdefaults__ or {}).values()),
        tuple(cell.cell_contents for cell in value.__closure__ or ()),
        tuple(value.__globals__.get(name) for name in used),
    )


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.startswith("hierjax.") or "-packages" in file
