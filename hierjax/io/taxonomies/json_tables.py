"""Finds the taxonomy in a JSON or YAML document, and turns it into a table where it is one."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from hierjax.errors import InputError
from hierjax.hierarchy.nested import Record, is_record_tree
from hierjax.hierarchy.taxonomy import as_name
from hierjax.io.tabular.grid import Grid
from hierjax.io.taxonomies.headings import LINNAEAN_RANKS, kind_of
from hierjax.io.taxonomies.path_cells import find_separator

METADATA = re.compile(r"\$?(name|title|description|version|author|licen[cs]e|schema|comment)")
"""Keys that describe a file or a node, and are no groups."""

_WRAPPERS = ("taxonomy", "hierarchy", "ontology")


def is_scalar(value: object) -> bool:
    return not isinstance(value, Mapping | list | tuple)


def are_scalars(values: object) -> TypeGuard[Sequence[object]]:
    return isinstance(values, list | tuple) and all(map(is_scalar, values))


def are_records(items: object) -> TypeGuard[Sequence[Record]]:
    if not isinstance(items, list | tuple) or not items:
        return False
    return all(isinstance(item, dict | Mapping) for item in items)


def keys_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(records)))


def has_only_children(value: object) -> TypeGuard[Record]:
    return isinstance(value, Mapping) and list(value) == ["children"]


def unwrap(document: object) -> tuple[object, list[str]]:
    """The taxonomy, and the keys of the fields around it. A table becomes a list of records."""
    if not isinstance(document, Mapping):
        return document, []
    if are_records(document.get("categories")):
        return document["categories"], []
    if "annotations" in document and "images" in document:
        raise InputError("This COCO file has no 'categories'.")
    # Records under `classes` are a table's rows, whose fields may name their groups.
    has_rows = are_records(document.get("classes")) or are_records(document.get("items"))
    if is_record_tree(document) and not has_rows:
        return document, []
    links = document.get("links") or document.get("edges")
    if "nodes" in document and are_records(links):  # As NetworkX and D3 save a graph.
        return [{end: link.get(end) for end in ("source", "target")} for link in links], []
    rows, columns = document.get("data"), document.get("columns")
    if "schema" in document and are_records(rows):  # pandas' orient="table".
        return rows, []
    if isinstance(columns, list) and isinstance(rows, list) and {*map(type, rows)} == {list}:
        records = [dict(zip(map(str, columns), row, strict=False)) for row in rows]  # "split"
        return _with_index(records, document.get("index")), []

    filled = [key for key, value in document.items() if value and not is_scalar(value)]
    others = [str(key) for key in document if key not in filled]
    if len(filled) == 1:
        inner = document[filled[0]]
        has_metadata = others and all(map(METADATA.fullmatch, others))
        is_wrapped = filled[0] in _WRAPPERS or (has_metadata and isinstance(inner, Mapping))
        if is_wrapped or are_records(inner):
            return _as_records(inner) or inner, others
    return _as_records(document) or document, []


def _with_index(records: Sequence[Record], index: object) -> Sequence[Record]:
    """Adds a frame's index unless it is numbers. Its name was not saved, so its role is unknown."""
    if not are_scalars(index) or all(str(label).isdecimal() for label in index):
        return records
    return [{**record, "row label": x} for record, x in zip(records, index, strict=False)]


def _as_records(document: object) -> Sequence[Record]:
    """The rows of a table that was saved by column or by key, or none if this is no such table."""
    if not isinstance(document, Mapping) or not document or is_record_tree(document):
        return []
    values = list(document.values())
    are_headings = all(kind_of(str(key)) for key in document)
    if are_headings and values[1:] and all(map(are_scalars, values)):
        has_repeats = any(len(set(value)) < len(value) for value in values)  # No group has any.
        if has_repeats and len(set(map(len, values))) == 1:
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not all(isinstance(value, Mapping) for value in values) or not any(values):
        return []
    filled = [value for value in values if value]
    shared = set.intersection(*map(set, filled))
    # Groups may share a subgroup's name, but then it has a list below it, or nothing.
    with_text = {k for x in filled for k in shared if x[k] not in (None, "") and is_scalar(x[k])}
    if not with_text and sum("parents" in value for value in filled) < 2:
        return []
    # pandas' orient="columns" gives each heading a mapping from the index to the cells.
    is_numbered = shared and all(str(key).isdecimal() for key in shared)
    is_named = are_headings and with_text == {*keys_of(filled)} and len(shared) > len(document)
    if (is_numbered and (filled[1:] or are_headings)) or (
        is_named and not any(kind_of(str(key)) for key in shared)
    ):
        index = list(filled[0])
        rows = [{name: column.get(row) for name, column in document.items()} for row in index]
        return _with_index(rows, index)
    field = "id" if "name" in shared or all(str(key).isdecimal() for key in document) else "name"
    return [{field: key, **record} for key, record in document.items()] if filled[1:] else []


def category_ranks(keys: Sequence[str]) -> list[str]:
    """iNaturalist's ranks, beside which `supercategory` is not a rank, or else COCO's one rank."""
    ranks = [rank for rank in LINNAEAN_RANKS if rank in keys]
    groups = [key for key in ("supercategory", "super_category") if key in keys]
    return groups[:1] if groups and len(ranks) < 2 else ranks


def record_format(records: object, *, is_coco: bool) -> str:
    """The format whose keys these records have, or "" for a plain table or anything else."""
    if not are_records(records) or is_record_tree(records):
        return ""
    keys = keys_of(records)
    if "child_ids" in keys:
        return "audioset"
    ranks = category_ranks(keys)
    kinds = {kind_of(str(key)) for key in keys if key not in ("name", *ranks)}
    if "name" not in keys or "parent" in kinds:
        return ""
    if not ranks and find_separator([str(x.get("name")) for x in records]) in ("--", ">", "::"):
        return ""  # The names are paths, as Mapillary's are.
    is_like_coco = "supercategory" in keys or "frequency" in keys or {*keys} <= {"id", "name"}
    has_other_ranks = "rank" in kinds or "path" in kinds
    return "categories" if is_coco or ranks[1:] or (is_like_coco and not has_other_ranks) else ""


def as_grid(path: str, document: object) -> tuple[Grid | None, list[str]]:
    """The document as a table, if it is one, and the nested fields that the table leaves out."""
    if is_record_tree(document):
        return None, []
    if isinstance(document, Mapping):
        return _mapping_grid(path, document), []
    assert isinstance(document, list | tuple)
    if are_records(document):
        shared = set.intersection(*map(set, document)) if document[1:] else set()
        share_fields = len(shared) > 1 or any(kind_of(str(key)) for key in shared)
        are_named = all("id" in x or "code" in x or "name" in x for x in document)
        are_flat = (len(x) > 1 and all(map(is_scalar, x.values())) for x in document)
        if share_fields or are_named or all(are_flat):
            return _record_grid(path, document)
    elif all(map(are_scalars, document)):
        return Grid.of_rows(path, document), []
    elif all(isinstance(item, str) for item in document) and find_separator(document):
        return Grid.of_rows(path, zip(document)), []
    return None, []


def _record_grid(path: str, records: Sequence[Record]) -> tuple[Grid, list[str]]:
    """A list of parents gives a row for each, and a list of ancestors is joined to a path."""
    left_out = []
    for key in keys_of(records):
        values = [record.get(key) for record in records]
        if all(map(is_scalar, values)):
            continue
        lists = [x if isinstance(x, list | tuple) else [] if x is None else [x] for x in values]
        pairs, kind = zip(records, lists, strict=True), kind_of(str(key))
        if kind == "parent":
            records = [{**record, key: x} for record, parents in pairs for x in parents or [None]]
        elif kind == "path" and all(map(are_scalars, lists)):
            # A path that starts with the record's own name runs upwards.
            paths = [(r, x[::-1] if x[1:] and x[0] == r.get("name") else x) for r, x in pairs]
            records = [{**record, key: " -> ".join(map(str, x))} for record, x in paths]
        elif kind in ("path", "rank"):
            raise InputError(
                f"{path}: {key!r} may hold ranks, which cannot be read from there. Give each rank "
                "a field of its own."
            )
        else:
            records = [{k: x for k, x in record.items() if k != key} for record in records]
            left_out.append(str(key))
    return Grid.of_records(path, records), left_out


def _mapping_grid(path: str, document: Record) -> Grid | None:
    """A row for each key and the names beside it, if the mapping has one level."""
    if sum(map(has_only_children, document.values())) == 1:
        return None  # One group alone may well hold a class called "children".
    lists = {}
    for key, value in document.items():
        value = value["children"] if has_only_children(value) else None if value == {} else value
        names = [value] if is_scalar(value) else value
        if not are_scalars(names):
            return None
        lists[as_name(key)] = [as_name(name) for name in names if name not in (None, "")]
    if len(lists) < len(document) or not any(lists.values()):
        return None
    pairs = [(key, name) for key, names in lists.items() for name in names]
    is_numbered = all(lists.values()) and all("".join(pair).isdecimal() for pair in pairs)
    if is_numbered and any(name in lists for _, name in pairs):
        return Grid.of_rows(path, pairs)  # Groups and classes may be numbered separately.
    return Grid.of_rows(path, ([key, *names] for key, names in lists.items()))
