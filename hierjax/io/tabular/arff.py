"""Weka's ARFF files, dense or sparse, with CLUS's `hierarchical` attribute."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.io.tabular.rows import Row
from hierjax.io.text_files import open_lines
from hierjax.paths import PathLike

HIERARCHICAL = "hierarchical"

_KINDS = {"string": "text", "{": "category", HIERARCHICAL: HIERARCHICAL}
_KINDS |= dict.fromkeys(("numeric", "real", "integer"), "number") | {"date": "plain"}
# A quote opens only at the start of a value, so the one in don't is a letter.
_QUOTED = r"""(?<![^\s,{])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)(.*)", re.IGNORECASE)
_ENTRY = re.compile(rf"((?:{_QUOTED}|[^,])*),")
_VALUE = re.compile(rf"((?:{_QUOTED}|[^,\t])*)(?:\s*,|\t)\s*")
_WEIGHT = re.compile(r"[,\t}]\s*(\{\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*\})$", re.IGNORECASE)
_DATE_FORMAT = re.compile(r"(d)d?\W+(M)M?\W+(y)|(M)M?\W+(d)d?\W+(y)|(y)y+\W+(M)M?\W+(d)")


class Arff(NamedTuple):
    """The attributes' names; their kinds, as in `column_kinds` or `HIERARCHICAL`; and the data.

    Instead of a kind, a date has its notation, as in `column_numbers`.
    """

    header: list[str]
    kinds: list[str]
    rows: Iterator[Row]


def read_arff(path: PathLike, *, with_weights: bool = False) -> Arff:
    """Reads the attributes now, and the rows as they are asked for. `?` becomes an empty cell.

    With `with_weights`, each row has its instance weight as one more cell.
    """
    header: list[str] = []
    kinds: list[str] = []
    defaults: list[str] = []
    lines = _lines(path)
    for line, text in lines:
        if text.lower().startswith("@data") and header:
            return Arff(header, kinds, _rows(lines, defaults, path, with_weights))
        if text.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.fullmatch(text)
        if not match or match[2].lower() not in _KINDS:
            raise InputError(
                f"{path}, line {line}: {text!r:.60} is no @attribute with a name and one of the "
                "types numeric, string, date, {a,b} and hierarchical."
            )
        kind = _KINDS[match[2].lower()]
        # What a sparse row means by leaving the attribute out.
        first = _values(match[3].rstrip("}").strip())[0] if match[2] == "{" else ""
        defaults.append("0" if kind in ("number", "plain") else first)
        if match[2].lower() == "date" and (order := _DATE_FORMAT.search(match[3])):
            kind = "".join(order.groups("")).lower()
        header.append(_unquoted(match[1]))
        kinds.append(kind)
    raise InputError(f"{path} has no @data line below its attributes.")


def without_comment(line: str) -> str:
    """A line up to the first `%` outside quotes, without the spaces around it."""
    match = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (match[0] if match else line).strip()


def _lines(path: PathLike) -> Iterator[tuple[int, str]]:
    with open_lines(path) as text:
        yield from ((n, line) for n, line in enumerate(map(without_comment, text), 1) if line)


def _rows(
    lines: Iterator[tuple[int, str]], defaults: list[str], path: PathLike, with_weights: bool
) -> Iterator[Row]:
    for line, text in lines:
        weight = "1"
        if text[-1] == "}" and (match := _WEIGHT.search(text)):
            text, weight = text[: match.start(1)].rstrip().removesuffix(",").rstrip(), match[2]
        if text[:1] == "{":
            cells = _sparse(text, defaults, f"{path}, line {line}")
        elif len(cells := _values(text)) != len(defaults):
            raise InputError(
                f"{path}, line {line} has {len(cells):,} values for {len(defaults):,} attributes. "
                "Separate them by commas or tabs, write ? for one that is missing, and quote one "
                "that holds a %."
            )
        yield Row(line, [*cells, weight] if with_weights else cells)


def _sparse(text: str, defaults: list[str], where: str) -> list[str]:
    cells = defaults.copy()
    for entry in filter(str.strip, _ENTRY.findall(text[1:].removesuffix("}") + ",")):
        index, *value = entry.split(None, 1)
        if not (text[-1] == "}" and value and index.isdecimal() and int(index) < len(cells)):
            raise InputError(
                f"{where}: {entry!r:.60} is not an attribute's number, from 0 to "
                f"{len(cells) - 1}, and its value. A sparse row is {{0 1.5, 7 red}}."
            )
        cells[int(index)] = _unquoted(value[0])
    return cells


def _values(text: str) -> list[str]:
    if not re.search(r"""['"?\s]""", text):
        return text.split(",")
    return list(map(_unquoted, _VALUE.findall(text + ",")))


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if cell[:1] in ("'", '"') and re.fullmatch(_QUOTED, cell):
        return re.sub(r"\\(.)", lambda match: " " if match[1] in "nrt" else match[1], cell[1:-1])
    return "" if cell == "?" else cell
