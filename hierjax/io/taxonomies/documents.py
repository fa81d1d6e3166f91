"""Taxonomies in JSON and YAML: the tables among them, lists of records, and nested ones."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hierjax.errors import InputError
from hierjax.hierarchy.nested import is_record_tree, read_nested
from hierjax.hierarchy.taxonomy import Taxonomy, as_name
from hierjax.io.cells import as_id, column_key, is_header_word
from hierjax.io.taxonomies.ranks import LINNAEAN_RANKS, is_firm
from hierjax.io.taxonomies.source import (
    Reading,
    Source,
    as_rows,
    is_flat,
    parent_columns,
    path_joint,
)

_WRAPPERS = ("taxonomy", "hierarchy", "ontology")
_ROWS = ("classes", "items")
_GROUP_KEYS = ("supercategory", "super_category", "group", "category", "coarse_label", "coarse")
_PATH_KEYS = ("path", "lineage", "ancestors")
# Keys that describe a file, and those under which programs keep its parts. Neither is a group.
_ABOUT = re.compile(r"\$?(name|title|description|version|author|licen[cs]e|schema|comment)")
_PART = re.compile(
    r"((fine|coarse|super|sub|class|label)_?)*(names|labels|classes|groups)|\w+_to_\w+|id2label"
)


def open_document(source: Source, document: Any) -> None:
    """Gives the source its document without any wrapping, and its rows if that is a table."""
    if not isinstance(document, Mapping | list | tuple) or not document:
        raise InputError("The taxonomy is empty, or holds no list or mapping.")
    is_coco = isinstance(document, Mapping) and "images" in document
    if isinstance(document, Mapping) and source.format != "nested":
        if _are_records(document.get("categories")):
            document = document["categories"]
        elif "annotations" in document and "images" in document:
            raise InputError("This COCO file has no 'categories'.")
        for opened in (functools.partial(_unwrapped, source), _as_records):
            if isinstance(document, Mapping) and not _is_tree(document):
                document = opened(document) or document
    source.document = document

    is_told = bool(source.columns or source.format)
    if is_record_tree(document):
        return
    if isinstance(document, Mapping):
        if source.columns and is_flat(document.values()):
            source.rows = as_rows(list(document.items()))
    elif _are_records(document):
        source.fields = keys = list(dict.fromkeys(itertools.chain(*document)))
        is_known = has_categories(source) and (is_coco or not _has_other_ranks(source))
        if is_known or has_child_ids(source) or source.format in ("categories", "audioset"):
            return
        document = _with_one_parent(document, keys)
        is_even = len(document) > 1 and len(set.intersection(*map(set, document))) > 1
        if is_told or is_even or all(is_flat(r.values()) and len(r) > 1 for r in document):
            source.header = list(map(str, keys))
            source.left_out += [str(k) for k in keys if not is_flat(r.get(k) for r in document)]
            source.rows = as_rows([[record.get(key) for key in keys] for record in document])
    elif all(isinstance(row, list | tuple) for row in document):
        source.rows = as_rows(document)
    elif all(isinstance(item, str) for item in document) and path_joint(document):
        source.rows = as_rows(list(zip(document)))


def _is_tree(document: Mapping[Any, Any]) -> bool:
    """Records under `classes` are a table's rows, whose fields may name their groups."""
    return is_record_tree(document) and not any(map(_are_records, map(document.get, _ROWS)))


def _unwrapped(source: Source, document: Mapping[Any, Any]) -> Any:
    """The taxonomy without the fields around it, such as a version or a graph's attributes."""
    if "nodes" in document:  # As NetworkX and D3 save a graph.
        links = document.get("links") or document.get("edges")
        if isinstance(links, list) and all(isinstance(link, Mapping) for link in links):
            return [{end: link.get(end) for end in ("source", "target")} for link in links]
    rows, columns = document.get("data"), document.get("columns")  # As pandas saves a frame.
    if "schema" in document and _are_records(rows):
        return rows
    if isinstance(columns, list) and isinstance(rows, list) and {*map(type, rows)} == {list}:
        return [dict(zip(map(str, columns), row, strict=False)) for row in rows]
    filled = [key for key, value in document.items() if value and not is_flat([value])]
    others = [key for key in document if key not in filled]
    about = [key for key in others if document[key] and _ABOUT.fullmatch(str(key))]
    if len(filled) == 1:
        inner = document[filled[0]]
        is_described = about == others != [] and isinstance(inner, Mapping)
        if filled[0] in _WRAPPERS or is_described or _are_records(inner):
            source.left_out += map(str, others)
            return inner
    parts = [key for key in filled if _PART.fullmatch(str(key))]
    # Groups may be called "names" and "labels", but then they hold the same kind of thing.
    is_mixed = len({type(value) for value in document.values() if value}) > 1
    is_odd = (filled and about) or (parts and is_mixed) or sum("_" in key for key in parts) > 1
    if is_odd and not (source.format or source.columns or _as_records(document)):
        raise InputError(
            f"{source.path}: keys such as {[*about, *parts][0]!r} look like fields, and not like "
            "groups. Keep only a mapping from groups to their members. If it is one, pass "
            "format='nested'."
        )
    return document


def _with_one_parent(records: Sequence[Any], keys: Sequence[Any]) -> Sequence[Any]:
    """A record for each parent, where one lists several."""
    if not (places := parent_columns([column_key(str(key)) for key in keys])):
        return records
    key, single = keys[places[0]], []
    for record in records:
        own = record.get(key) or None
        single += [{**record, key: x} for x in (own if isinstance(own, list | tuple) else [own])]
    return single


def _as_records(document: Mapping[Any, Any]) -> list[dict[Any, Any]] | None:
    """The rows of a table that was saved by column or by key, if this is one."""
    values = list(document.values())
    if len(values) < 2:
        return None
    if all(isinstance(value, list | tuple) and is_flat(value) for value in values):
        # No group lists a member twice.
        has_repeats = any(len(set(value)) < len(value) for value in values)
        is_even = len(set(map(len, values))) == 1
        if has_repeats and is_even and all(is_header_word(str(key)) for key in document):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not all(isinstance(value, Mapping) for value in values):
        return None
    filled = [value for value in values if value]
    shared = set.intersection(*map(set, filled)) if len(filled) > 1 else set()
    # Groups may share a subgroup's name, but then it has a list below it, or nothing.
    if not any(v[key] not in (None, "") and is_flat([v[key]]) for v in filled for key in shared):
        return None
    if all(str(key).isdecimal() for key in shared):
        return [{name: column.get(row) for name, column in document.items()} for row in filled[0]]
    own = "id" if "name" in shared or all(str(key).isdecimal() for key in document) else "name"
    return [{own: key, **record} for key, record in document.items()]


def _are_records(items: Any) -> bool:
    is_list = isinstance(items, list | tuple) and len(items) > 0
    return is_list and all(isinstance(item, dict | Mapping) for item in items)


def _records(source: Source) -> Sequence[Mapping[str, Any]]:
    if not source.fields:
        raise InputError(f"The taxonomy is no list of records, as format={source.format!r} needs.")
    return source.document


def has_child_ids(source: Source) -> bool:
    return not source.format and "child_ids" in source.fields


def has_categories(source: Source) -> bool:
    keys = [column_key(str(key)) for key in source.fields]
    is_table = source.format or source.columns or source.header or parent_columns(keys)
    return "name" in source.fields and not is_table and not has_child_ids(source)


def _category_ranks(source: Source) -> list[str]:
    ranks = [rank for rank in LINNAEAN_RANKS if rank in source.fields]
    groups = [key for key in _GROUP_KEYS if key in source.fields]
    return (
        ["supercategory"] if len(ranks) < 2 and "supercategory" in groups else ranks or groups[:1]
    )


def _has_other_ranks(source: Source) -> bool:
    """Whether fields that COCO, LVIS and iNaturalist lack may be ranks, as a table's may."""
    ranks = _category_ranks(source)
    if len(ranks) > 1 or "frequency" in source.fields:
        return False
    for key in {*source.fields} - {"id", "name", *ranks}:
        cells = [record.get(key) for record in source.document]
        if all(isinstance(cell, str | None) for cell in cells) and any(cells):
            is_group = 1 < len(set(cells)) < len(cells) and all(cells)
            is_group &= not ranks or is_header_word(str(key), wholly=True)
            if is_group or key in _PATH_KEYS or is_firm(column_key(str(key))):
                return True
    return False


def read_tree(source: Source) -> Reading:
    unused: dict[str, None] = {}
    taxonomy = read_nested(source.document, unused)
    source.left_out += unused
    return Reading(taxonomy, "nested groups")


def read_categories(source: Source) -> Reading:
    """COCO's `supercategory`, or iNaturalist's ranks, beside which that is no rank."""
    categories, ranks = _records(source), _category_ranks(source)
    taxonomy = Taxonomy()
    ids: dict[int, str] = {}
    for category in categories:
        if "name" not in category:
            raise InputError(f"The category {dict(category)!r:.80} has no 'name'.")
        name = as_name(category["name"])
        # Roboflow writes "none" for no supercategory. `NA` is a name, and stays a node.
        above = {r: category[r] for r in ranks if category.get(r) not in (None, "", "none")}
        above.pop("species", None)
        lineage = [*map(as_name, above.values())] if ranks else _listed_ancestors(category, name)
        # Below a genus, a category is a species.
        own = "species" if "genus" in above else "category"
        node = taxonomy.path([*lineage, name], [*above, own] if ranks else ())
        if node in ids:
            raise InputError(f"The category {name!r} is listed twice. Rename or remove one.")
        ids[node] = as_id(category.get("id"))
        if category.get("common_name"):
            taxonomy.display_names[node] = as_name(category["common_name"])

    taxonomy.classes = list(ids)
    if all(number.removeprefix("-").isdecimal() for number in ids.values()):
        if len({int(number) for number in ids.values()}) < len(ids):
            raise InputError("Several categories have the same id.")
        taxonomy.classes.sort(key=lambda node: int(ids[node]))
        taxonomy.fixes_order = True
    used = ("id", "name", "common_name", *(ranks or _PATH_KEYS))
    source.left_out += (unused := [str(key) for key in source.fields if key not in used])
    if not ranks and (likely := [key for key in unused if key in _WRAPPERS]):
        raise InputError(
            f"{source.path}: {likely[0]!r} may hold ranks, which cannot be read from there. Give "
            "each rank a field beside 'name'."
        )
    return Reading(taxonomy, f"categories: {' > '.join([*ranks, 'name'])}")


def _listed_ancestors(category: Mapping[str, Any], name: str) -> list[str]:
    """A list such as `path`, top first, which may end with the category itself."""
    lists = (category.get(key) for key in _PATH_KEYS)
    names = [as_name(x) for x in next((x for x in lists if isinstance(x, list | tuple)), ())]
    if len(names) > 1 and names[0] == name:
        names.reverse()
    return names[:-1] if names[-1:] == [name] else names


def read_child_ids(source: Source) -> Reading:
    taxonomy, records = Taxonomy(), _records(source)
    for record in records:
        if "id" not in record or not isinstance(record.get("child_ids") or [], list | tuple):
            raise InputError(f"The node {dict(record)!r:.80} needs 'id' and a list 'child_ids'.")
        node = taxonomy.node(as_name(record["id"]))
        if record.get("name"):
            taxonomy.display_names[node] = as_name(record["name"])
    for record in records:
        for child_id in record.get("child_ids") or []:
            listed = len(taxonomy.names)
            child = taxonomy.node(as_name(child_id))
            if child == listed:
                raise InputError(f"{record['id']!r} has the child {child_id!r}, which no node is.")
            taxonomy.link(taxonomy.node(as_name(record["id"])), child)
    source.left_out += [str(key) for key in source.fields if key not in ("id", "name", "child_ids")]
    return Reading(taxonomy, "nodes with child_ids")
