"""Lists of class names, in the forms in which models and data sets ship them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from hierjax.errors import InputError
from hierjax.io.arrays import read_arrays
from hierjax.io.cells import as_id, column_key, counts_up, match_all, unquoted
from hierjax.io.documents import read_json, read_yaml
from hierjax.io.formats import report_reading
from hierjax.io.paths import PathLike, suffix_of
from hierjax.io.rows import SAMPLE_ROWS, SPREADSHEET_SUFFIXES, Row
from hierjax.io.tables import IsValue, Table, find_header, is_comment, read_table
from hierjax.io.text import filled_lines, read_text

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
_LITERAL = re.compile(r"""(\{\s*['"\d]|\[\s*['"]).*[]}]""", re.DOTALL)


class ClassList(NamedTuple):
    """Names in order, the file's `numbers` for them, and how it was read."""

    names: list[str]
    numbers: list[str]
    how: str
    left_out: Sequence[str] = ()


def read_names(path: PathLike, *, is_value: IsValue | None = None) -> list[str]:
    """Class names in order: one per line, a table with a column of names, JSON, YAML or .npy.

    Where the file numbers its classes, the numbers give the order. `is_value` says which names a
    taxonomy has, and so tells a header from a class.
    """
    return list(read_classes(path, is_value=is_value)[0])


def read_classes(path: PathLike, *, is_value: IsValue | None = None) -> tuple[list[str], list[str]]:
    """As `read_names`, with a display name for each class, if the taxonomy knows them by number."""
    suffix = suffix_of(path)
    if suffix == ".npy":
        found = _from_document(read_arrays(path)["array"].astype(str).tolist(), path)
    elif suffix == ".json":
        found = _from_document(read_json(path, unique_keys=True), path)
    elif suffix in (".csv", ".tsv", *SPREADSHEET_SUFFIXES):
        found = _from_table(read_table(path).rows, path, is_value)
    elif suffix in (".yaml", ".yml") or _LITERAL.fullmatch(read_text(path).strip()):
        found = _from_document(read_yaml(path), path)  # A printed Python list or dict is YAML.
    else:
        found = _from_lines(path, is_value)
    names, numbers, how, left_out = found
    if not names:
        raise InputError(f"{path} lists no classes.")
    are_ids = is_value and numbers and not any(map(is_value, names)) and all(map(is_value, numbers))
    how += ", matched by number" if are_ids else ", in the order of their numbers" * bool(numbers)
    report_reading(path, f"class list: {len(names):,} {how}", left_out)
    return (numbers, names) if are_ids else (names, [])


def _from_lines(path: PathLike, is_value: IsValue | None) -> ClassList:
    """A line is one name, commas and all: ImageNet has "tench, Tinca tinca"."""
    rows = [Row(line, [text.lstrip()]) for line, text in filled_lines(path)]
    rows, rest = rows[:SAMPLE_ROWS], rows[SAMPLE_ROWS:]
    tops = [re.split("[,;\t]", row.cells[0]) for row in rows if not is_comment(row)][:3]
    is_headed = any(len(cells) > 1 and _name_column(cells) is not None for cells in tops)
    if len(tops) <= 1 or (is_headed and not (is_value and is_value(rows[-1].cells[0]))):
        return _from_table(read_table(path).rows, path, is_value)
    table, left_out = _below_header(rows, path, is_value)
    lines = table.column(0) + [row.cells[0] for row in rest if not is_comment(row)]
    if is_value and all(map(is_value, lines)):
        return ClassList(lines, [], "names", left_out)
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = match_all(pattern, lines)
        numbers, names = ([match[part] for match in matches] for part in ("number", "name"))
        is_known = is_value and any(all(map(is_value, part)) for part in (numbers, names) if part)
        # In "type 1" and "type 2", the number is part of the name.
        is_apart = pattern is _NUMBER_FIRST or len(set(names)) == len(names)
        if (counts_up(numbers) or is_known) and is_apart:
            _check_unheaded(numbers, path, is_value)
            names, numbers = _by_number(numbers, names, path)
            break
    else:
        names, numbers = lines, []
    if synsets := match_all(_SYNSET, names):
        names, left_out = [match[1] for match in synsets], [*left_out, "the words after each id"]
    names = list(map(unquoted, names))
    return ClassList(names, numbers, "names", left_out)


def _name_column(header: Sequence[str]) -> int | None:
    keys = [column_key(cell) for cell in header]
    return next((keys.index(key) for key in _NAME_COLUMNS if key in keys), None)


def _below_header(
    rows: list[Row], path: PathLike, is_value: IsValue | None
) -> tuple[Table, list[str]]:
    """The rows of classes, and those left out. In doubt a row is a class, so that none is lost."""
    is_list = all(len(row.cells) == 1 for row in rows)
    head = find_header(rows, path, is_value=is_value, ragged=is_list and not is_value)
    cells = head.first.cells
    is_headed = _name_column(cells) is not None
    has_header = is_headed and not is_list if head.has_header is None else head.has_header
    if is_list and not is_value:  # "top" and "file" name a class more often than a column.
        has_header &= is_headed or cells == ["0"]
    table = head.table(has_header)
    body = [row for row in table.rows if not is_comment(row)]
    left_out = head.left_out + [f"the header {cells[0]!r}"] * (has_header and is_list)
    return Table(table.path, body, table.header), left_out + ["comments"] * (
        len(body) < len(table.rows)
    )


def _from_table(rows: list[Row], path: PathLike, is_value: IsValue | None) -> ClassList:
    if len(filled := [row.cells for row in rows[:SAMPLE_ROWS] if not is_comment(row)]) <= 1:
        return ClassList([name for cells in filled for name in cells], [], "names in one row")
    table, left_out = _below_header(rows, path, is_value)
    width = len(table.header or table.rows[0].cells)
    columns = list(map(table.column, range(width)))
    numeric = [place for place in range(width) if all(map(_is_number, columns[place]))]
    worded = [place for place in range(width) if place not in numeric]
    distinct = [place for place in worded if len(set(columns[place])) == len(table.rows)]
    known = [place for place in distinct if is_value and all(map(is_value, columns[place]))]
    column = _name_column(
        ["" if place in numeric else name for place, name in enumerate(table.header)]
    )
    if len(known) == 1 or (column is None and len(worded) == 1 and width <= 2):
        column = (known or worded)[0]
    if column is None and (column := _name_column(table.header)) is None:
        if width > 1 and len(numeric) != 2:
            raise InputError(f"{path} has several columns. Head the classes' column 'name'.")
        column = width - 1
    for line, cells in table.rows:
        if not column < len(cells) <= width or not cells[column]:
            raise InputError(
                f"{path}, line {line} does not hold one class name. Quote names that hold the "
                "separator."
            )
    index = _index_column(table, [place for place in numeric if place != column])
    left_out += [table.heading(place) for place in range(width) if place not in (column, index)]
    how = "names" if width == 1 else f"names in {table.heading(column)}"
    if index is None:
        return ClassList(columns[column], [], how, left_out)
    if not table.header:
        _check_unheaded(columns[index], path, is_value)
    names, numbers = _by_number(columns[index], columns[column], path)
    return ClassList(names, numbers, how, left_out)


def _index_column(table: Table, numeric: list[int]) -> int | None:
    """Which of the columns of numbers gives the classes' order, if any does."""
    keys = [column_key(cell) for cell in table.header] or [""] * len(table.rows[0].cells)
    headed = [i for key in _INDEX_COLUMNS for i in numeric if keys[i] == key]
    for i in [] if headed else numeric:
        cells = table.column(i)
        if keys[i] and counts_up(cells) and cells != sorted(cells, key=float):
            raise InputError(
                f"{table.path}: the column {table.header[i]!r} may number the classes, in another "
                "order than that of the rows. Head it 'index' if it does, or else remove it."
            )
    return next(iter(headed + [i for i in numeric if not keys[i]]), None)


def _check_unheaded(numbers: list[str], path: PathLike, is_value: IsValue | None) -> None:
    """Numbers with gaps, in no order and above 0 may as well count each class's examples."""
    are_ids = "0" in numbers or counts_up(numbers) or (is_value and all(map(is_value, numbers)))
    if not are_ids and numbers != sorted(numbers, key=float):
        raise InputError(
            f"{path}: its numbers may give the order of the classes, or may be counts. If they "
            "are counts, list the names alone. If not, add the header index,name."
        )


def _is_number(value: object) -> bool:
    return as_id(value).isdecimal()


def _by_number(
    numbers: Sequence[Any], names: Sequence[Any], path: PathLike
) -> tuple[list[Any], list[str]]:
    """The names and their numbers, in the order of those."""
    places = {int(as_id(number)): place for place, number in enumerate(numbers)}
    if len(places) < len(names):
        raise InputError(f"{path} gives the same number to several classes.")
    order = [places[number] for number in sorted(places)]
    return [names[place] for place in order], [as_id(numbers[place]) for place in order]


def _from_document(document: Any, path: PathLike) -> ClassList:
    numbers: list[str] = []
    if isinstance(document, dict):
        lists = (document.get(key) for key in _LIST_KEYS)
        document = next((found for found in lists if isinstance(found, dict | list)), document)
    if isinstance(document, dict):
        keys, values = list(document), list(document.values())
        if all(isinstance(value, int) for value in values):
            _check_unheaded(list(map(str, values)), path, None)
            document, numbers = _by_number(values, keys, path)
        elif all(key.isdecimal() for key in keys):
            # Keras and torchvision give ImageNet as {"0": ["n01440764", "tench"]}.
            firsts = [value[0] if value and isinstance(value, list) else value for value in values]
            document, numbers = _by_number(keys, firsts, path)
        elif all(map(_is_number, values)):
            document, numbers = _by_number(values, keys, path)
    elif isinstance(document, list) and all(isinstance(i, dict) and "name" in i for i in document):
        for key in ("index", "id"):
            if all(_is_number(item.get(key)) for item in document):
                ids, names = ([item[field] for item in document] for field in (key, "name"))
                document, numbers = _by_number(ids, names, path)
                break
    if not isinstance(document, list) or not all(isinstance(n, str | int) for n in document):
        raise InputError(f"{path} is not a list of class names, nor a mapping of them to numbers.")
    return ClassList([str(name) for name in document], numbers, "names")
