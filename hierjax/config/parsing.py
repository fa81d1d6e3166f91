"""From a config file and `--config.*` flags to checked settings."""

import ast
import inspect
import os
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hierjax.config.common import RunConfig
from hierjax.errors import InputError, suggest
from hierjax.settings.parts import custom_parts
from hierjax.settings.schema import (
    TYPE_NAMES,
    Setting,
    set_all,
    settings,
    union_members,
)

_PREFIX = "--config."
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def load_config(name: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Any:
    """Reads an experiment.

    Args:
      name: A Python file or a bundled name such as "quickstart", with ":variant" if wanted.
        Several variants are joined by commas. One that ends in ".py" is a file, whose
        `apply(config)` changes the config.
      overrides: Flags such as "--config.steps=100".
    """
    path, variants = find_config(name)
    variant = ",".join(word for word in variants.split(",") if not word.endswith(".py"))
    try:
        get_config = getattr(module := _run(path), "get_config", None)
        if get_config is None and hasattr(module, "apply"):
            raise InputError(f"{path} changes another config. Give it as in image_folder:{path}.")
        if get_config is None:
            raise InputError(f"{path} defines no get_config(). Start from a file in configs/.")
        if variant and not inspect.signature(get_config).parameters:
            raise InputError(f"{path} has no variants, so drop ':{variant}'.")
        config = get_config(variant) if variant else get_config()
    except OSError as error:
        error.add_note(f"Raised in config.get_config() of {path}.")
        raise
    if not isinstance(config, RunConfig):
        raise InputError(f"get_config() in {path} must return one of hierjax's config classes.")
    for word in variants.split(","):
        if word.endswith(".py"):
            apply_file(Path(word).expanduser(), config)
    override(config, overrides)
    return config


def apply_file(path: Path, config: RunConfig) -> None:
    """Lets the `apply(config)` of a Python file change a config."""
    if not path.is_file():
        raise InputError(f"The variant {path} names a file, which does not exist.")
    if not callable(apply := getattr(_run(path), "apply", None)):
        raise InputError(f"{path} defines no apply(config). Start from one in configs/baselines.")
    apply(config)


def _run(path: Path) -> types.ModuleType:
    """Runs a file as a module, which may import its neighbours. Dataclasses need it registered."""
    module = types.ModuleType(f"hierjax_config_{path.stem}")
    module.__file__ = os.path.abspath(path)
    sys.modules[module.__name__] = module
    folder = os.path.dirname(module.__file__)
    if folder not in sys.path and bundled_folder() not in (Path(folder), Path(folder).parent):
        sys.path.append(folder)
    exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return module


def find_config(name: str | os.PathLike[str]) -> tuple[Path, str]:
    """The file and the variant that `name` stands for."""
    file, variant = split_variant(name)
    if os.path.isfile(file) and file.endswith(".py"):
        return Path(file), variant
    bundled = bundled_configs()
    if file.removesuffix(".py") in bundled:
        return bundled[file.removesuffix(".py")], variant
    raise InputError(
        f"There is no config {file!r}. Give a Python file, or one of {', '.join(bundled)}."
        + suggest(Path(file).stem, bundled)
    )


def split_variant(name: str | os.PathLike[str]) -> tuple[str, str]:
    """What stands before and after the colon of `FILE:VARIANT`. That of a drive is not one."""
    drive, rest = os.path.splitdrive(name)
    file, _, variant = rest.partition(":")
    return drive + file, variant


def bundled_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder().glob("[!_]*.py"))}


def bundled_folder() -> Path:
    package = Path(__file__).parents[1]  # A wheel has them inside it, and a clone beside it.
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def override(config: RunConfig, flags: Sequence[str]) -> None:
    """Applies `--config.name=value` and `--config.name value` in place."""
    known = {item.name: item for item in settings(config)}
    words, values = list(flags), []
    while words:
        word = words.pop(0)
        if not word.startswith(_PREFIX):
            guess = _PREFIX + word.lstrip("-").partition("=")[0]
            raise InputError(
                f"Unknown argument {word!r}.{suggest(guess, (_PREFIX + k for k in known))}"
            )
        name, equals, text = word.removeprefix(_PREFIX).partition("=")
        if name not in known:
            raise InputError(f"This config has no setting {name!r}.{_hint(name, known, config)}")
        kind = _kind_of(known[name])
        if not equals:
            if words and not words[0].startswith("--"):
                text = words.pop(0)
            elif kind is bool:
                text = "True"
            else:
                raise InputError(f"{word} needs a value, as in {word}=VALUE.")
        try:
            values.append((known[name], _parse(text, kind)))
        except (ValueError, SyntaxError, KeyError):
            wanted = " or ".join(
                TYPE_NAMES.get(x) or inspect.formatannotation(x) for x in union_members(kind)
            )
            raise InputError(f"Cannot read {_PREFIX}{name}={text}: it must be {wanted}.") from None
    if "epochs" in known and {item.name for item, _ in values} & {"steps", "epochs"} == {"steps"}:
        values.append((known["epochs"], 0))  # Or the file's epochs would overrule the flag.
    set_all(values)


def _hint(name: str, known: Mapping[str, Setting], config: RunConfig) -> str:
    if deeper := [other for other in known if other.endswith(f".{name}")]:
        return f" Did you mean {deeper[0]!r}?"
    if (top := name.partition(".")[0]) in custom_parts(config):
        fields = ", ".join(other for other in known if other.startswith(f"{top}.")) or "none"
        return (
            f" config.{top} is a custom part, and its settings are its dataclass fields: {fields}."
        )
    return suggest(name, known)


def _kind_of(item: Setting) -> Any:
    if item.field is not None:
        return item.field.type
    try:
        kind = typing.get_type_hints(type(item.owner))[item.path[-1]]
    except (NameError, KeyError):  # The annotation names something that is out of reach.
        kind = Any
    return type(item.value) if kind is Any and item.value is not None else kind


def _parse(text: str, kind: Any) -> Any:
    origin, args = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        if types.NoneType in args and text.lower() == "none":
            return None
        options = [arg for arg in args if arg is not types.NoneType]
        return _parse(text, options[0] if len(options) == 1 else Any)
    if origin is typing.Literal:
        return {str(choice): choice for choice in args}[text]
    if origin in (tuple, list, Sequence):
        return (list if origin is list else tuple)(_parse_elements(text, args[0] if args else Any))
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind in (int, float, str, Path):
        return kind(text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        value = text
    if isinstance(origin, type) and origin is not Any and not isinstance(value, origin):
        raise ValueError(text)
    return value


def _parse_elements(text: str, kind: Any) -> list[Any]:
    """`a,b`, `[a, b]` and `(a, b)` are all the same. `check_settings` sees to the types."""
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1].strip()
    if kind is str and not inner.startswith(("'", '"')):
        return [word.strip() for word in inner.split(",") if word.strip()]
    return ast.literal_eval(f"[{inner}]")
