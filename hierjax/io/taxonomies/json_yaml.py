"""Taxonomies in JSON and YAML: the tables among them, mappings, records and nested ones."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.hierarchy.nested import is_record_tree, read_nested
from hierjax.hierarchy.taxonomy import Taxonomy, as_name
from hierjax.io.table import Grid
from hierjax.io.taxonomies.headings import LINNAEAN_RANKS, kind_of
from hierjax.io.taxonomies.proposals import DIRECTIONS, directions, propose_for_table
from hierjax.io.taxonomies.ranks import rank_orders
from hierjax.io.taxonomies.source import Source, path_joint
from hierjax.io.taxonomies.spec import Proposals, Reading, TaxonomySpec

_WRAPPERS = ("taxonomy", "hierarchy", "ontology")
_ROWS = ("classes", "items")
# Keys that describe a file, and those under which programs keep its parts. Neither is a group.
_ABOUT = re.compile(r"\$?(name|title|description|version|author|licen[cs]e|schema|comment)")
_PART = re.compile(
    r"((fine|coarse|super|sub|class|label)_?)*(names|labels|classes|groups)|\w+_to_\w+|id2label"
)


def propose_for_document(source: Source, given: TaxonomySpec) -> Proposals:
    """Also unwraps the source's document, and gives the source a grid if that is a table."""
    document = source.document
    if hasattr(document, "is_directed"):
        if given.format not in ("", "edges", *DIRECTIONS):
            raise InputError("The format of a graph is 'parent-child' or 'child-parent'.")
        ways = {given.format: ""} if given.format in DIRECTIONS else directions(_arrows(document))
        return {TaxonomySpec(format=format, header=None): doubt for format, doubt in ways.items()}
    if not isinstance(document, Mapping | list | tuple) or not document:
        raise InputError("The taxonomy is empty, or holds no list or mapping.")
    if given.format == "nested":
        return {given: ""}
    is_coco = isinstance(document, Mapping) and "images" in document
    source.document = document = _unwrapped(source, document)
    if given.format in ("categories", "audioset"):
        return {given: ""}
    if _are_records(document) and not is_record_tree(document):
        format = _record_format(document, is_coco)
        if format and not (given.format or given.columns):
            return {TaxonomySpec(format=format): ""}
    source.grid = _as_grid(source)
    if isinstance(document, Mapping) and source.grid:
        proposals = _propose_for_mapping(source, given)
    elif source.grid or given.format or given.columns:
        return propose_for_table(source, given)
    else:
        proposals = {TaxonomySpec(format="nested"): ""}
    key = None if given.format or given.columns or is_record_tree(document) else _field(document)
    doubt = f"keys such as {key!r} look like fields, and not like groups" if key else ""
    return {spec: doubt or own for spec, own in proposals.items()}


def _arrows(graph: Any) -> list[tuple[str, str]]:
    return [(as_name(first), as_name(second)) for first, second in graph.edges()]


def _is_flat(values: Any) -> bool:
    return not any(isinstance(value, Mapping | list | tuple) for value in values)


def _are_records(items: Any) -> bool:
    is_list = isinstance(items, list | tuple) and len(items) > 0
    return is_list and all(isinstance(item, dict | Mapping) for item in items)


def _fields(records: Sequence[Mapping[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(itertools.chain.from_iterable(records)))


def _unwrapped(source: Source, document: Any) -> Any:
    """The taxonomy without the fields around it. A table becomes a list of records."""
    if not isinstance(document, Mapping):
        return document
    if _are_records(document.get("categories")):
        return document["categories"]
    if "annotations" in document and "images" in document:
        raise InputError("This COCO file has no 'categories'.")
    # Records under `classes` are a table's rows, whose fields may name their groups.
    if is_record_tree(document) and not any(map(_are_records, map(document.get, _ROWS))):
        return document
    links: Any = document.get("links") or document.get("edges")
    if "nodes" in document and _are_records(links):  # As NetworkX and D3 save a graph.
        return [{end: link.get(end) for end in ("source", "target")} for link in links]
    rows, columns = document.get("data"), document.get("columns")  # As pandas saves a frame.
    if "schema" in document and _are_records(rows):
        return rows
    if isinstance(columns, list) and isinstance(rows, list) and {*map(type, rows)} == {list}:
        return [dict(zip(map(str, columns), row, strict=False)) for row in rows]
    filled = [key for key, value in document.items() if value and not _is_flat([value])]
    others = [str(key) for key in document if key not in filled]
    if len(filled) == 1:
        inner = document[filled[0]]
        is_described = others and all(map(_ABOUT.fullmatch, others)) and isinstance(inner, Mapping)
        if filled[0] in _WRAPPERS or is_described or _are_records(inner):
            source.left_out += others
            document = inner
    is_plain = isinstance(document, Mapping) and not is_record_tree(document)
    return (is_plain and _as_records(document)) or document


def _as_records(document: Mapping[Any, Any]) -> list[dict[Any, Any]] | None:
    """The rows of a table that was saved by column or by key, if this is one."""
    values = list(document.values())
    if len(values) < 2:
        return None
    if all(isinstance(value, list | tuple) and _is_flat(value) for value in values):
        has_repeats = any(len(set(value)) < len(value) for value in values)  # No group has any.
        is_even = len(set(map(len, values))) == 1
        if has_repeats and is_even and all(kind_of(str(key)) for key in document):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not all(isinstance(value, Mapping) for value in values):
        return None
    filled = [value for value in values if value]
    shared = set.intersection(*map(set, filled)) if len(filled) > 1 else set()
    # Groups may share a subgroup's name, but then it has a list below it, or nothing.
    has_field = any(v[k] not in (None, "") and _is_flat([v[k]]) for v in filled for k in shared)
    if not has_field and sum("parents" in value for value in filled) < 2:
        return None
    if shared and all(str(key).isdecimal() for key in shared):
        return [{name: column.get(row) for name, column in document.items()} for row in filled[0]]
    own = "id" if "name" in shared or all(str(key).isdecimal() for key in document) else "name"
    return [{own: key, **record} for key, record in document.items()]


def _field(document: Any) -> str | None:
    """A key that shows a mapping to be a program's fields, and not groups with their members."""
    parts = [str(key) for key in document if isinstance(key, str) and _PART.fullmatch(key)]
    # Groups may be called "names" and "labels", but then they hold the same kind of thing.
    is_mixed = isinstance(document, Mapping) and len({type(x) for x in document.values() if x}) > 1
    if parts and (is_mixed or any("_to_" in key for key in parts)):
        return parts[0]
    for item, is_listed in _containers(document):
        if not isinstance(item, Mapping):
            continue
        is_inner = item is not document or not _is_flat(item.values())
        for key in (key for key, value in item.items() if value and _is_flat([value])):
            if (is_listed and len(item) > 1) or (is_inner and _ABOUT.fullmatch(str(key))):
                return str(key)
    return None


def _containers(document: Any) -> Iterator[tuple[Any, bool]]:
    """Each mapping and list once, and whether it stands in a list."""
    stack, seen = [(document, False)], set()
    while stack:
        item, is_listed = stack.pop()
        if not _is_flat([item]) and id(item) not in seen:
            seen.add(id(item))
            yield item, is_listed
            is_list = not isinstance(item, Mapping)
            stack += [(inner, is_list) for inner in (item if is_list else item.values())]


def _record_format(records: Sequence[Mapping[Any, Any]], is_coco: bool) -> str:
    """The format of records that are no plain table, by their keys."""
    fields = _fields(records)
    if "child_ids" in fields:
        return "audioset"
    kinds = [kind_of(str(key)) for key in fields if key not in ("name", *_category_ranks(fields))]
    if "name" not in fields or "parent" in kinds:
        return ""
    names = [str(record.get("name")) for record in records]
    if not _category_ranks(fields) and path_joint(names) in ("--", ">", "::"):
        return ""
    is_inaturalist = len(_category_ranks(fields)) > 1
    is_known = "supercategory" in fields or "frequency" in fields or {*fields} <= {"id", "name"}
    has_other_ranks = not {"rank", "path"}.isdisjoint(kinds)
    return "categories" if is_coco or is_inaturalist or (is_known and not has_other_ranks) else ""


def _as_grid(source: Source) -> Grid | None:
    """The document as a table, if it is one. A mapping has a row for each key."""
    document, path = source.document, source.path
    if is_record_tree(document):
        return None
    if isinstance(document, Mapping):
        lists = _as_lists(document)
        if lists is None or not any(lists.values()):
            return None
        pairs = [(key, name) for key, names in lists.items() for name in names]
        is_numbered = all(lists.values()) and all("".join(pair).isdecimal() for pair in pairs)
        collide = is_numbered and any(name in lists for _, name in pairs)
        return Grid.of_rows(path, pairs if collide else ([k, *x] for k, x in lists.items()))
    if _are_records(document):
        is_even = len(document) > 1 and len(set.intersection(*map(set, document))) > 1
        is_even = is_even or all(not {"id", "code", "name"}.isdisjoint(r) for r in document)
        if is_even or all(_is_flat(r.values()) and len(r) > 1 for r in document):
            return Grid.of_records(path, _flattened(source, document))
    elif all(isinstance(row, list | tuple) and _is_flat(row) for row in document):
        return Grid.of_rows(path, document)
    elif all(isinstance(item, str) for item in document) and path_joint(document):
        return Grid.of_rows(path, zip(document))
    return None


def _flattened(source: Source, records: Sequence[Any]) -> Sequence[Mapping[str, Any]]:
    """Records of plain values. A list of parents gives a record for each, and a path is joined."""
    for key in _fields(records):
        values = [record.get(key) for record in records]
        if _is_flat(values):
            continue
        lists = [x if isinstance(x, list | tuple) else [] if x is None else [x] for x in values]
        pairs, kind = zip(records, lists, strict=True), kind_of(str(key))
        if kind == "parent":
            records = [{**record, key: x} for record, own in pairs for x in own or [None]]
        elif kind == "path" and all(map(_is_flat, lists)):
            # A path that starts with the record's own name runs upwards.
            paths = [(r, x[::-1] if x[1:] and x[0] == r.get("name") else x) for r, x in pairs]
            records = [{**record, key: " -> ".join(map(str, x))} for record, x in paths]
        elif kind == "path" or kind == "rank":
            raise InputError(
                f"{source.path}: {key!r} may hold ranks, which cannot be read from there. Give "
                "each rank a field of its own."
            )
        else:
            records = [{k: x for k, x in record.items() if k != key} for record in records]
            source.left_out.append(str(key))
    return records


def _as_lists(document: Mapping[Any, Any]) -> dict[str, list[str]] | None:
    """Each key's names, if the mapping has one level."""
    lists = {}
    for key, value in document.items():
        if value == {} or (_has_children(value) and len(document) > 1):
            value = value.get("children")
        names = value if isinstance(value, list | tuple) else [value]
        if not _is_flat(names):
            return None
        lists[as_name(key)] = [as_name(name) for name in names if name not in (None, "")]
    # One group alone may well hold a class called "children".
    is_group = sum(map(_has_children, document.values())) == 1
    return None if is_group or len(lists) < len(document) else lists


def _has_children(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["children"]


def _propose_for_mapping(source: Source, given: TaxonomySpec) -> Proposals:
    """Each key may stand beside its children, its parents or its ancestors."""
    format = "" if given.format == "mapping" else given.format
    given = dataclasses.replace(given, format=format, header=None)
    body, document = source.body(None), source.document
    key, *beside = body.columns
    has_lists = not _is_flat(document.values())
    are_pairs = len(body.rows) > len(document)  # Numbers stand for groups and for classes.
    if format == "lineage" and not (given.columns or are_pairs or path_joint(beside[0].cells)):
        return _ancestors(source, is_sure=True)
    if given.columns or are_pairs or not has_lists or format not in ("", "edges"):
        return propose_for_table(source, given)

    pairs = [(cells[0], name) for _, cells in body.rows for name in cells[1:]]
    is_plain = not any(map(_has_children, document.values()))
    down = TaxonomySpec(format="nested") if is_plain else TaxonomySpec(format="children")
    ways = directions(pair for pair in pairs if pair[0] != pair[1])
    if len({name for _, name in pairs}) == len(pairs) or not is_plain:
        return {down: ""}
    up = TaxonomySpec(format="child-parent", header=None)
    may_be_lineages = not format and len(beside) > 1 and all(beside[0].cells)
    ancestors = _ancestors(source, is_sure=False) if may_be_lineages else {}
    if ancestors and all(cells[0] in cells[1:] for _, cells in body.rows):
        return ancestors  # No group lists itself throughout.
    proposals = {down if way == DIRECTIONS[0] else up: doubt for way, doubt in ways.items()}
    if ancestors and key.values.isdisjoint(name for _, name in pairs):
        proposals.pop(up, None)  # Parents that nest are ancestors.
        if len(key.values) > len({name for _, name in pairs}):
            proposals[down] = "it may be upside down"
    return proposals | ancestors


def _ancestors(source: Source, *, is_sure: bool) -> Proposals:
    """The lists as lineages, which may run either way, and may include their keys."""
    body = source.body(None)
    key, *beside = body.columns
    is_whole = all(cells[0] in (*cells[1:2], cells[-1]) for _, cells in body.rows)
    orders, doubt = rank_orders(beside, is_top_first=False)
    orders = [order for order in orders if len(order) == len(beside)]
    # Classes that have no siblings at all are rather groups, which share a member.
    has_siblings = len({tuple(cells[1:]) for _, cells in body.rows}) < len(body.rows)
    is_numbered = all(map(str.isdecimal, key.values)) and len(beside) > 1 and not has_siblings
    if doubt or not orders or not (has_siblings or is_whole or is_numbered or is_sure):
        orders = [beside] if is_sure else []
    proposals = {}
    for order in orders:
        own = [] if is_whole else [key.entry("id" if is_numbered else "")]
        columns = (*(rank.entry() for rank in order), *own)
        proposals[TaxonomySpec(format="lineage", header=None, columns=columns)] = ""
    return proposals


def read_tree(source: Source, spec: TaxonomySpec) -> Reading:
    unused: dict[str, None] = {}
    reading = Reading(read_nested(source.document, unused), "nested groups", list(unused))
    # Where every branch ends in `name: value`, the values may be the classes' ids or descriptions.
    items = [item for item, _ in _containers(source.document)]
    if all(isinstance(item, Mapping) and item for item in items):
        ends = [(k, x) for item in items for k, x in item.items() if _is_flat([x])]
        if ends and all(value not in (None, "") for _, value in ends):
            name, value = ends[0]
            reading.stray = (
                f"{value!r:.60} may only describe {name!r}. If so, list the classes alone"
            )
    return reading


def _records(source: Source, spec: TaxonomySpec) -> Sequence[Mapping[str, Any]]:
    if not _are_records(source.document):
        raise InputError(f"The taxonomy is no list of records, as {spec.format!r} needs.")
    return source.document


def _category_ranks(fields: Sequence[Any]) -> list[str]:
    """iNaturalist's ranks, beside which `supercategory` is none, or else COCO's one."""
    ranks = [rank for rank in LINNAEAN_RANKS if rank in fields]
    groups = [key for key in ("supercategory", "super_category") if key in fields]
    return groups[:1] if groups and len(ranks) < 2 else ranks


def read_categories(source: Source, spec: TaxonomySpec) -> Reading:
    categories = _records(source, spec)
    fields = _fields(categories)
    ranks, taxonomy = _category_ranks(fields), Taxonomy()
    ids: dict[int, str] = {}
    for category in categories:
        if "name" not in category:
            raise InputError(f"The category {dict(category)!r:.80} has no 'name'.")
        name = as_name(category["name"])
        # Roboflow writes "none" for no supercategory. `NA` is a name, and stays a node.
        above = {r: category[r] for r in ranks if category.get(r) not in (None, "", "none")}
        above.pop("species", None)
        own = "species" if "genus" in above else "category"  # Below a genus, it is a species.
        node = taxonomy.path([*map(as_name, above.values()), name], [*above, own] if ranks else ())
        if node in ids:
            raise InputError(f"The category {name!r} is listed twice. Rename or remove one.")
        ids[node] = whole(category.get("id"))
        if category.get("common_name"):
            taxonomy.display_names[node] = as_name(category["common_name"])

    taxonomy.classes = list(ids)
    if all(number.removeprefix("-").isdecimal() for number in ids.values()):
        if len({int(number) for number in ids.values()}) < len(ids):
            raise InputError("Several categories have the same id.")
        taxonomy.classes.sort(key=lambda node: int(ids[node]))
        taxonomy.fixes_order = True
    unused = [str(key) for key in fields if key not in ("id", "name", "common_name", *ranks)]
    return Reading(taxonomy, f"categories: {' > '.join([*ranks, 'name'])}", unused)


def read_child_ids(source: Source, spec: TaxonomySpec) -> Reading:
    taxonomy, records = Taxonomy(), _records(source, spec)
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
    unused = [str(key) for key in _fields(records) if key not in ("id", "name", "child_ids")]
    return Reading(taxonomy, "nodes with child_ids", unused)
