"""The help text of a config: its variants, and each setting with its value and meaning."""

import ast
import functools
import inspect
import io
import itertools
import linecache
import os
import sys
import textwrap
import tokenize
from collections.abc import Iterator
from pathlib import Path

from hierjax.config.common import RunConfig
from hierjax.config.parsing import bundled_configs, find_config, load_config
from hierjax.config.stored import name_of
from hierjax.config.variants import UnknownVariant
from hierjax.settings.parts import custom_parts
from hierjax.settings.schema import Setting, is_section, settings

_WIDTH = 100


def describe_bundled() -> str:
    """Each bundled config, with the first line of its docstring. None is run."""
    summaries = {
        name: _docstring(path).partition("\n")[0] for name, path in bundled_configs().items()
    }
    return _columns(summaries)


def describe_config(name: str | os.PathLike[str], config: RunConfig) -> str:
    """The docstring and the variants of the file `name`, and the settings of `config`."""
    path, _ = find_config(name)
    parts = {key: name_of(x) for key, x in custom_parts(config).items()}
    sections = {
        "": _docstring(path),
        "variants (after a colon; those of different lines combine, as in A,B):\n": "\n".join(
            _wrapped(", ".join(group), "  ", "      ") for group in _variants(os.fspath(path))
        ),
        "custom parts:\n": _columns(parts),
        "settings (as in --config.seed=1):\n": describe_settings(config),
    }
    return "\n\n".join(heading + text for heading, text in sections.items() if text)


def describe_settings(config: RunConfig) -> str:
    return _columns({f"{x.name}={_as_flag(x.value)}": meaning(x) for x in settings(config)})


def meaning(item: Setting) -> str:
    """The comment beside or above a field, and its choices if it takes nothing else."""
    kinds = type(item.owner).__mro__ if is_section(item.owner) else ()
    comment = next(filter(None, (_comments(kind).get(item.path[-1]) for kind in kinds)), "")
    if item.field is None or item.field.type is not str or not item.rules.choices:
        return comment
    return f"{comment} One of {', '.join(map(_as_flag, item.rules.choices))}.".strip()


def _variants(file: str) -> list[list[str]]:
    """A config that chooses with `choose_variants` names them all when it refuses one."""
    try:
        load_config(f"{file}:?")
    except UnknownVariant as error:
        return error.groups
    except Exception:  # It has no variants, or does not use `choose_variants`.
        pass
    return []


@functools.cache
def _comments(kind: type) -> dict[str, str]:
    source, classes = _parsed(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    return dict(_field_comments(classes[kind.__name__], source)) if kind.__name__ in classes else {}


@functools.cache
def _parsed(file: str) -> tuple[dict[int, tokenize.TokenInfo], dict[str, ast.ClassDef]]:
    """A file's comments by line, and its classes by name."""
    text = "".join(linecache.getlines(file))
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = {token.start[0]: token for token in tokens if token.type == tokenize.COMMENT}
    return comments, {x.name: x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.ClassDef)}


def _field_comments(
    definition: ast.ClassDef, comments: dict[int, tokenize.TokenInfo]
) -> Iterator[tuple[str, str]]:
    def stands_alone(line: int) -> bool:
        return line in comments and comments[line].line.lstrip().startswith("#")

    for field in definition.body:
        if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
            above = len(list(itertools.takewhile(stands_alone, range(field.lineno - 1, 0, -1))))
            lines = range(field.lineno - above, (field.end_lineno or field.lineno) + 1)
            yield (
                field.target.id,
                " ".join(comments[n].string[1:].strip() for n in lines if n in comments),
            )


def _docstring(path: Path) -> str:
    """A file's raw docstring, where a backslash at the end of a line continues a command."""
    source = "".join(linecache.getlines(os.fspath(path)))
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    first = next(token for token in tokens if token.type not in (tokenize.COMMENT, tokenize.NL))
    is_text = first.type == tokenize.STRING
    return inspect.cleandoc(first.string.lstrip("r").strip("\"'")) if is_text else ""


def _as_flag(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "()"
    return textwrap.shorten(str(value), 200) if not isinstance(value, str) else value or '""'


def _columns(rows: dict[str, str], first: int = 34) -> str:
    lines = []
    for name, text in rows.items():
        start = f"  {name}  "
        if len(start) > first:
            lines.append(start.rstrip())
            start = ""
        lines.append(_wrapped(text, start.ljust(first), " " * first) or start.rstrip())
    return "\n".join(filter(None, lines))


def _wrapped(text: str, first: str, later: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=later)
