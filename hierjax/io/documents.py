"""Reading JSON and YAML, and writing JSON."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hierjax.errors import InputError
from hierjax.io.text_files import open_lines, read_text
from hierjax.paths import PathLike, suffix_of, write_text

if TYPE_CHECKING:
    import yaml

MAX_NESTING = 700
MAX_ALIASED_VALUES = 1_000_000


def read_json(path: PathLike, *, unique_keys: bool = False) -> Any:
    """Parses JSON, or JSON lines as a list. `unique_keys` refuses a key that is repeated."""
    if suffix_of(path) in (".jsonl", ".ndjson"):
        return [value for _, value in json_lines(path, unique_keys=unique_keys)]
    return _parser(path, unique_keys)(_unfenced(path), 1)


def json_lines(path: PathLike, *, unique_keys: bool = False) -> Iterator[tuple[int, Any]]:
    """Streams the number and the value of each line that is not blank."""
    parse = _parser(path, unique_keys)
    with open_lines(path) as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                yield number, parse(line.rstrip(), number)


def _parser(path: PathLike, unique_keys: bool) -> Callable[[str, int], object]:
    """A function that parses a text, given the line of this file on which it starts."""

    def checked(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return _mapping(pairs, lambda: str(path))

    decoder = json.JSONDecoder(object_pairs_hook=checked if unique_keys else None)

    def parse(text: str, first_line: int) -> object:
        try:
            return decoder.decode(text)
        except json.JSONDecodeError as error:
            where = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
            raise InputError(f"{where}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise _too_nested(path) from None

    return parse


def _unfenced(path: PathLike) -> str:
    """The file's text, without the fence that a copy from a Markdown page often keeps."""
    text = read_text(path)
    return re.sub(r"(?m)^```\w* *$", "", text) if text.startswith("```") else text


def write_json(path: PathLike, data: object, *, indent: int | None = 2) -> None:
    """Writes standard JSON atomically. NumPy values are converted; NaN and infinity become null."""
    write_text(path, json.dumps(_plain(data), indent=indent) + "\n")


def fields_of(records: Sequence[Mapping[str, object]]) -> dict[str, list[str]]:
    """JSON records as columns, for the fields that hold text or a number. A gap is ""."""
    plain = (
        key for record in records for key, x in record.items() if isinstance(x, str | int | float)
    )
    return {key: [str(record.get(key, "")) for record in records] for key in dict.fromkeys(plain)}


def _plain(data: object) -> object:
    if hasattr(data, "__array__"):
        data = np.asarray(data).tolist()
    if isinstance(data, os.PathLike):
        return os.fspath(data)
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    if isinstance(data, Mapping):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(value) for value in data]
    return data


def read_yaml(path: PathLike) -> Any:
    """Parses YAML into dicts, lists and text: `no`, `007` and `1e3` stay as they are written.

    Only an empty value, `~` and `null` as a mapping's value give None. Tags construct nothing.
    """
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        return _compose(yaml.parse(_unfenced(path), loader), path)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML ({getattr(error, 'problem', error)}).") from None


def _compose(events: Iterable["yaml.Event"], path: PathLike) -> object:
    """Builds the document without recursion, which libyaml's own composer would overflow on."""
    import yaml

    # Each open collection: its start event, its items, and the values counted before it.
    stack: list[tuple[yaml.CollectionStartEvent | None, list[object], int]] = [(None, [], 0)]
    anchors: dict[str, tuple[object, int]] = {}
    written = aliased = 0

    def where() -> str:
        return f"{path}, line {event.start_mark.line + 1}" if event.start_mark else str(path)

    for event in events:
        start, items, _ = stack[-1]
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_NESTING:
                raise _too_nested(path)
            stack.append((event, [], written + aliased))
            written += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            before = stack.pop()[2]
            value: object = items
            if isinstance(event, yaml.MappingEndEvent):
                value = _mapping(zip(items[::2], items[1::2], strict=True), where)
            if start and start.anchor:
                anchors[start.anchor] = value, written + aliased - before
            stack[-1][1].append(value)
        elif isinstance(event, yaml.ScalarEvent):
            is_value = isinstance(start, yaml.MappingStartEvent) and len(items) % 2 == 1
            is_null = is_value and not event.style and event.value in ("", "~", "null")
            if event.value == "<<" and not event.style:
                raise InputError(f"{where()}: merge keys (<<) are not read. Write the keys out.")
            items.append(None if is_null else event.value)
            written += 1
            if event.anchor:
                anchors[event.anchor] = items[-1], 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{where()}: *{event.anchor} names nothing that ends before it.")
            value, size = anchors[event.anchor]
            aliased += size
            if aliased > MAX_ALIASED_VALUES:
                raise InputError(
                    f"{where()}: its aliases multiply past the limit of {MAX_ALIASED_VALUES:,} "
                    "values. Repeat a node's name instead of its whole branch."
                )
            items.append(value)
    documents = stack[0][1]
    if len(documents) > 1:
        raise InputError(f"{path} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def _mapping(pairs: Iterable[tuple[object, object]], where: Callable[[], str]) -> dict[str, object]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise InputError(f"{where()}: a key must be text. Quote names that hold brackets.")
        if key in mapping:
            raise InputError(f"{where()}: the key {key!r} stands twice in one mapping. Merge them.")
        mapping[key] = value
    return mapping


def _too_nested(path: PathLike) -> InputError:
    return InputError(f"{path} is nested too deep: the limit is {MAX_NESTING} lists and mappings.")
