"""The parts of an experiment: functions, or dataclasses that can be called, in a config.

Built-in parts and custom ones go through the same `call_part`.
"""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hierjax.errors import InputError
from hierjax.settings.schema import Rules, is_built_in, is_section, walk

Part = Callable[..., Any]

SIGNATURES = {
    "model": ("hierarchy", "rngs"),
    "assemble": ("model", "hierarchy", "rngs"),
    "loss": ("outputs", "labels", "hierarchy"),
    "probabilities": ("outputs", "hierarchy"),
    "unknown": ("outputs", "hierarchy"),
    "optimizer": ("steps",),
    "data": (),
    "augment": ("inputs", "labels", "key"),
    "metrics": ("probs", "labels", "hierarchy"),
    "model.backbone": ("rngs",),
}
_CUSTOM_CODE_NOTE = "Raised in config."


def part(built_in: Callable[[], Any] | None = None) -> Any:
    """A field that holds a part. Without a `built_in` one, it is optional."""
    metadata = {Rules: Rules(holds="part")}
    if built_in is None:
        return dataclasses.field(default=None, metadata=metadata)
    return dataclasses.field(default_factory=built_in, metadata=metadata)


def named_parts() -> Any:
    """A field that holds a dict of parts, which starts empty."""
    return dataclasses.field(default_factory=dict, metadata={Rules: Rules(holds="parts")})


def is_custom(value: object) -> bool:
    """Whether a value in a config is code of the user's."""
    return (callable(value) or is_section(value)) and not is_built_in(type(value))


def custom_parts(config: object) -> dict[str, Any]:
    """The user's code in a config, by dotted name."""
    return {item.name: item.value for item in walk(config) if is_custom(item.value)}


def check_parts(config: object) -> None:
    """Refuses a part that cannot be called."""
    for item in walk(config):
        is_optional = item.field is not None and item.field.default is None
        is_part = item.rules.holds == "part" or isinstance(item.owner, dict)
        if is_part and not callable(item.value) and not (is_optional and item.value is None):
            names = ", ".join(SIGNATURES[item.path[0]])
            raise InputError(
                f"config.{item.name} is a {type(item.value).__name__}, which cannot be called. "
                f"It must be a function, as in `{f'lambda {names}'.strip()}: ...`."
            )


def call_part(name: str, function: Part, *args: object, **offered: object) -> Any:
    """Calls the part `config.<name>`, with those of the `offered` keywords that it names."""
    names = SIGNATURES.get(name, SIGNATURES[name.partition(".")[0]])
    try:
        bound = _bind(_signature(function), dict(zip(names, args, strict=True)), offered)
    except TypeError as error:
        hint = " Give an instance of the class." if inspect.isclass(function) else ""
        raise InputError(
            f"config.{name} cannot be called as ({', '.join(names)}): {error}.{hint}"
        ) from None
    with running(name, function):
        return function(*bound.args, **bound.kwargs)


def takes(function: Part, parameter: str) -> bool:
    return parameter in _signature(function).parameters


def _signature(function: Part) -> inspect.Signature:
    if inspect.isclass(function):  # NNX's metaclass hides a module's parameters.
        return inspect.signature(functools.partial(function.__init__, None))
    return inspect.signature(function)


def _bind(
    signature: inspect.Signature, args: Mapping[str, object], offered: Mapping[str, object]
) -> inspect.BoundArguments:
    """By name where the part uses our names, as for `*, rngs`, and otherwise by position."""
    named = {key: x for key, x in {**args, **offered}.items() if key in signature.parameters}
    if args.keys() <= named.keys():
        with contextlib.suppress(TypeError):
            return signature.bind(**named)
    return signature.bind(*args.values(), **{key: named[key] for key in named.keys() - args.keys()})


@contextlib.contextmanager
def running(name: str, value: object) -> Iterator[None]:
    """Adds the name of a custom part to any exception that it raises."""
    try:
        yield
    except Exception as error:
        if is_custom(value) and not is_from_custom_code(error):
            error.add_note(f"{_CUSTOM_CODE_NOTE}{name}.")
        raise


def is_from_custom_code(error: BaseException) -> bool:
    """Whether a custom part raised this error, so that the user needs its traceback."""
    return any(note.startswith(_CUSTOM_CODE_NOTE) for note in getattr(error, "__notes__", ()))
