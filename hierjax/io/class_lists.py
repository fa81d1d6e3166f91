"""Lists of class names, in the forms in which models and data sets ship them.

Every form becomes a table. A spec names its column of classes, and the numbers that order them.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.io.arrays import read_arrays
from hierjax.io.documents import read_json, read_yaml
from hierjax.io.resolve import Ambiguous, report_reading, resolve
from hierjax.io.specs import Spec
from hierjax.io.tabular.cells import column_key, counts_up, match_all, unquoted
from hierjax.io.tabular.grid import TABLE_SUFFIXES, Grid, Header, Table, is_comment
from hierjax.io.taxonomies.headings import is_code, kind_of
from hierjax.io.text_files import read_text
from hierjax.paths import PathLike, suffix_of

IsValue = Callable[[str], bool]

# Where a table has several of these, the first holds the classes.
_NAME_COLUMNS = (
    *("mid", "wnid", "labelname", "classname", "name", "class", "label", "category"),
    *("displayname", "classnames", "names", "classes", "labels", "categories"),
    *("species", "scientificname", "categoryname"),
)
_INDEX_COLUMNS = (
    *("index", "idx", "classindex", "classidx", "labelindex", "labelidx", "classid", "labelid"),
    *("categoryid", "label", "target", "class", "id", "number", "no"),
)
_LIST_KEYS = (
    *("id2label", "label2id", "class_to_idx", "idx_to_class", "class_indices", "names", "classes"),
    *("class_names", "categories", "labels"),
)
_NUMBER_FIRST = re.compile(r"(?P<number>\d+)(?:\s*[,;:\t]\s*|\.? +)(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.*[^\s,;:])[\s,;:]+(?P<number>\d+)")
_SYNSET = re.compile(r"(n\d{8})\s.+")
_LITERAL = re.compile(r"""(\{\s*['"\d]|\[\s*['"[]).*[]}]""", re.DOTALL)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassListSpec(Spec):
    """The header's row, and the columns of the classes, their order and their display names."""

    header: Header
    names: int
    numbers: int | None = None
    shown: int | None = None


class ClassList(NamedTuple):
    """Names in order, perhaps with a display name for each, and how they were read."""

    names: list[str]
    display_names: list[str]
    how: str
    left_out: list[str]


def read_names(path: PathLike, *, is_value: IsValue | None = None) -> list[str]:
    """Class names in order: one per line, a table with a column of names, JSON, YAML or .npy.

    Where the file numbers its classes, the numbers give the order. `is_value` says which names a
    taxonomy has, and so tells a header from a class.
    """
    return read_classes(path, is_value=is_value)[0]


def read_classes(path: PathLike, *, is_value: IsValue | None = None) -> tuple[list[str], list[str]]:
    """As `read_names`, with a display name for each class, if the taxonomy knows them by number."""
    grid = _open(path, is_value)
    try:
        _, found = resolve(
            path,
            _propose(grid, is_value),
            lambda spec: _read(grid, spec),
            preview=str,
            meaning=lambda found: found.names,
        )
    except Ambiguous:  # A class list has no arguments, so the file itself must say more.
        raise InputError(
            f"{path} has several columns that may hold the classes. Head theirs 'name'."
        ) from None
    report_reading(path, f"class list: {len(found.names):,} {found.how}", found.left_out)
    return found.names, found.display_names


def _read(grid: Grid, spec: ClassListSpec) -> ClassList:
    table = grid.table(spec.header)
    names = table.column(spec.names)
    for name, (line, cells) in zip(names, table.rows, strict=True):
        if not name or len(cells) > len(table.header or table.rows[0].cells):
            raise InputError(
                f"{grid.path}, line {line} does not hold one class name. Quote names that hold the "
                "separator."
            )
    used = (spec.names, spec.numbers, spec.shown)
    left_out = table.left_out + [table.heading(i) for i in range(table.width) if i not in used]
    left_out += [f"the header {table.header[0]!r}"] if len(table.header) == 1 else []
    how = f"names in {table.heading(spec.names)}" if table.header[1:] else "names"
    if synsets := match_all(_SYNSET, names):
        names, left_out = [match[1] for match in synsets], [*left_out, "the words after each id"]
    if spec.numbers is None:
        return ClassList(names, [], how, left_out)
    numbers = list(map(whole, table.column(spec.numbers)))
    if len(set(map(int, numbers))) < len(numbers):
        raise InputError(f"{grid.path} gives the same number to several classes.")
    order = sorted(range(len(numbers)), key=lambda index: int(numbers[index]))
    if spec.shown is None:
        how += ", in the order of their numbers"
        return ClassList([names[index] for index in order], [], how, left_out)
    shown = table.column(spec.shown)
    how = "names, matched by number"
    return ClassList([numbers[i] for i in order], [shown[i] for i in order], how, left_out)


def _propose(grid: Grid, is_value: IsValue | None) -> Iterator[ClassListSpec]:
    header = _header(grid, is_value)
    table = grid.table(header)
    if not table.rows:
        raise InputError(f"{grid.path} lists no classes.")
    columns = list(map(table.column, range(table.width)))
    keys = [*map(column_key, table.header)] or [""] * table.width
    numeric = [index for index, cells in enumerate(columns) if all(map(_is_number, cells))]
    with_words = [
        index for index, cells in enumerate(columns) if index not in numeric and any(cells)
    ]
    known = [index for index, cells in enumerate(columns) if is_value and all(map(is_value, cells))]
    distinct = [i for i in with_words if len(set(columns[i])) == len(table.rows)]

    def headed(indices: Sequence[int]) -> list[int]:
        return [index for key in _NAME_COLUMNS for index in indices if keys[index] == key][:1]

    matching = [index for index in distinct if index in known]
    # Ids stand before the words that describe them, as in [0, "n01440764", "tench"].
    coded = [i for i in distinct[:1] if not keys[i] and all(map(is_code, columns[i]))]
    indices = headed(matching) or matching[:1] or headed(with_words) or coded or with_words
    for index in indices or headed(numeric) or numeric[-1:]:
        numbers = _order(table, [other for other in numeric if other != index], known)
        if numbers in known and is_value and not any(map(is_value, columns[index])):
            yield ClassListSpec(header=header, names=numbers, numbers=numbers, shown=index)
        else:
            yield ClassListSpec(header=header, names=index, numbers=numbers)


def _header(grid: Grid, is_value: IsValue | None) -> Header:
    """The row with a known heading, a word above numbers, or a title above a blank line."""
    if grid.is_named:
        return 0
    rows = [(index, row) for index, row in enumerate(grid.top) if not is_comment(row)]
    is_list = all(len(row.cells) == 1 for _, row in rows)
    for count, (index, (line, cells)) in enumerate(rows[: min(3, len(rows) - 1)]):
        below = [row for _, row in rows[count + 1 :]]
        if is_list and is_value and is_value(cells[0]) and not _is_number(cells[0]):
            break
        if is_list:
            # Without a taxonomy, a heading among other headings is a class: "label", "name", "jar".
            are_words = not is_value and any(kind_of(row.cells[0]) for row in below)
            is_title = below[1:] and below[0].line - line > below[1].line - below[0].line
            is_title = is_title and " " in cells[0] and not _is_heading(below[0].cells[0])
            is_index = cells == ["0"] and not any(_is_number(row.cells[0]) for row in below)
            if (_is_heading(cells[0]) and not are_words) or is_title or is_index:
                return index
            if " " not in cells[0]:  # Only a title may stand above the header.
                break
            if not is_value and below[0].line == line + 1:
                break
        elif len(cells) > 1:
            columns = zip(cells, zip(*(row.cells for row in below), strict=False), strict=False)
            is_number = [_is_number(cell) for cell, x in columns if all(map(_is_number, x))]
            if is_number:
                return None if all(is_number) else index
            is_known = is_value and any(map(is_value, cells))
            return index if any(map(_is_heading, cells)) and not is_known else None
    return None


def _order(table: Table, numeric: Sequence[int], known: Sequence[int]) -> int | None:
    """Which of the columns of numbers gives the classes' order, if any does."""
    keys = [*map(column_key, table.header)] or [""] * table.width
    if headed := [index for key in _INDEX_COLUMNS for index in numeric if keys[index] == key]:
        return headed[0]
    for index in numeric:
        cells = list(map(whole, table.column(index)))
        is_sorted = cells == sorted(cells, key=int)
        if keys[index] and counts_up(cells) and not is_sorted:
            raise InputError(
                f"{table.path}: the column {table.header[index]!r} may number the classes, in "
                "another order than the rows. Head it 'index' if it does, or else remove it."
            )
        if not table.header and not (
            is_sorted or "0" in cells or counts_up(cells) or index in known
        ):
            raise InputError(
                f"{table.path}: its numbers may give the order of the classes, or may be counts. "
                "If they are counts, list the names alone. If not, add the header index,name."
            )
    return next((index for index in numeric if not keys[index]), None)


def _is_heading(cell: str) -> bool:
    return column_key(cell) in _NAME_COLUMNS


def _is_number(value: object) -> bool:
    return whole(value).isdecimal()


def _open(path: PathLike, is_value: IsValue | None) -> Grid:
    suffix = suffix_of(path)
    if suffix == ".npy":
        return _of_document(read_arrays(path)["array"].astype(str).tolist(), path)
    if suffix == ".json":
        return _of_document(read_json(path, unique_keys=True), path)
    if suffix in (".yaml", ".yml") or (
        suffix not in TABLE_SUFFIXES and _LITERAL.fullmatch(read_text(path).strip())
    ):
        return _of_document(read_yaml(path), path)  # A printed Python list or dict is YAML.
    grid = Grid.open(path)
    if suffix not in TABLE_SUFFIXES and (lines := _of_lines(grid, is_value)):
        return lines
    rows = [row.cells for row in grid.top if not is_comment(row)]
    if len(rows) == 1 and not grid.is_named:  # The names stand in one row.
        return Grid.of_rows(path, zip(rows[0]), ["name"])
    return grid


def _of_lines(grid: Grid, is_value: IsValue | None) -> Grid | None:
    """A line is one name, commas and all, or a name and its number. None for a headed table."""
    grid = grid.by_lines()
    table = grid.table(_header(grid, is_value))
    lines = table.column(0)
    if is_value and all(map(is_value, lines)):
        return grid
    tops = (re.split("[,;\t]", line) for line in lines[:3])
    is_headed = any(len(cells) > 1 and any(map(_is_heading, cells)) for cells in tops)
    if len(lines) <= 1 or is_headed or all(line.count("\t") > 1 for line in lines):
        return None
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = match_all(pattern, lines)
        numbers, names = ([match[part] for match in matches] for part in ("number", "name"))
        is_known = is_value and any(all(map(is_value, part)) for part in (numbers, names) if part)
        # In "type 1" and "type 2", the number is part of the name.
        are_distinct = pattern is _NUMBER_FIRST or len(set(names)) == len(names)
        if (counts_up(numbers) or is_known) and are_distinct:
            return Grid.of_rows(grid.path, zip(numbers, map(unquoted, names), strict=True))
    return grid


def _of_document(document: object, path: PathLike) -> Grid:
    if isinstance(document, dict):
        lists = (document.get(key) for key in _LIST_KEYS)
        document = next((found for found in lists if isinstance(found, dict | list)), document)
    if document in ({}, []):
        raise InputError(f"{path} lists no classes.")
    if isinstance(document, dict):
        are_ints = all(isinstance(value, int) for value in document.values())
        if all(map(str.isdecimal, document)) and not are_ints:
            # Keras and torchvision give ImageNet as {"0": ["n01440764", "tench"]}.
            rows = ((k, *x[:1]) if isinstance(x, list) else (k, x) for k, x in document.items())
            return Grid.of_rows(path, rows, ["index", "name"])
        if are_ints or all(map(_is_number, document.values())):
            return Grid.of_rows(path, ((number, name) for name, number in document.items()))
    elif isinstance(document, list):
        if all(isinstance(item, dict) for item in document):
            return Grid.of_records(path, document)
        if _are_cells(document):
            return Grid.of_rows(path, zip(document), ["name"])
        if all(map(_are_cells, document)):
            return Grid.of_rows(path, document)
    raise InputError(f"{path} is not a list of class names, nor a mapping of them to numbers.")


def _are_cells(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(item, str | int) for item in items)
