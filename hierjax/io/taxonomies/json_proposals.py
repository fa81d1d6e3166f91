"""Proposes specs for a JSON or YAML document."""

import dataclasses
import re
from collections.abc import Mapping

from hierjax.hierarchy.nested import Record, containers, is_record_tree
from hierjax.io.taxonomies.json_tables import METADATA, has_only_children, is_scalar
from hierjax.io.taxonomies.path_cells import find_separator
from hierjax.io.taxonomies.proposals import edge_directions, propose_for_table
from hierjax.io.taxonomies.ranks import rank_orders
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Proposal, TaxonomySpec

_NESTED = Proposal("nested", header="auto")
_PROGRAM_FIELD = re.compile(
    r"((fine|coarse|super|sub|class|label)_?)*(names|labels|classes|groups)|\w+_to_\w+|id2label"
)


def propose_for_document(source: Source, given: TaxonomySpec) -> list[Proposal]:
    document, is_stated = source.document, given.format or given.columns
    if isinstance(document, Mapping) and source.grid:
        proposals = _for_mapping(source, document, given)
    elif source.grid or is_stated:
        return propose_for_table(source, given)
    else:
        proposals = [_NESTED]
    if not is_stated and not is_record_tree(document) and (key := _field_key(document)):
        doubt = f"keys such as {key!r} look like fields, and not like groups"
        return [proposal._replace(doubt=doubt) for proposal in proposals]
    return proposals


def _field_key(document: object) -> str | None:
    """A key that shows a mapping to hold a program's fields, and not groups with their members."""
    if isinstance(document, Mapping):
        keys = [key for key in map(str, document) if _PROGRAM_FIELD.fullmatch(key)]
        # Groups may be called "names" and "labels", but then they hold the same kind of thing.
        is_mixed = len({type(value) for value in document.values() if value}) > 1
        if keys and (is_mixed or any("_to_" in key for key in keys)):
            return keys[0]
    for item, is_in_list in containers(document):
        if not isinstance(item, Mapping):
            continue
        is_nested = item is not document or not all(map(is_scalar, item.values()))
        for key in (str(key) for key, value in item.items() if value and is_scalar(value)):
            if (is_in_list and len(item) > 1) or (is_nested and METADATA.fullmatch(key)):
                return key
    return None


def _for_mapping(source: Source, document: Record, given: TaxonomySpec) -> list[Proposal]:
    """Each key may stand beside its children, its parents or its ancestors."""
    format = "" if given.format == "mapping" else given.format
    body = source.body(None)
    keys, *values = body.columns
    is_in_pairs = len(body.rows) > len(document)  # As it is where all names are numbers.
    is_table = given.columns or is_in_pairs
    if format == "lineage" and not (is_table or find_separator(values[0].cells)):
        return _as_ancestors(source, is_stated=True)
    if is_table or all(map(is_scalar, document.values())) or format not in ("", "edges"):
        return propose_for_table(source, dataclasses.replace(given, format=format, header=None))
    if any(map(has_only_children, document.values())):
        return [Proposal("children")]

    pairs = [(cells[0], name) for _, cells in body.rows for name in cells[1:]]
    names = {name for _, name in pairs}
    if len(names) == len(pairs):
        return [_NESTED]
    may_be_lineages = not format and len(values) > 1 and all(values[0].cells)
    ancestors = _as_ancestors(source, is_stated=False) if may_be_lineages else []
    if ancestors and all(cells[0] in cells[1:] for _, cells in body.rows):
        return ancestors  # Groups would not all list themselves.
    doubts = edge_directions(pair for pair in pairs if pair[0] != pair[1])
    if ancestors and keys.values.isdisjoint(names):
        doubts.pop("child-parent", None)  # Parents that nest are ancestors.
        if len(keys.values) > len(names):
            doubts["parent-child"] = "it may be upside down"
    readings = {"parent-child": _NESTED, "child-parent": Proposal("child-parent")}
    return [readings[name]._replace(doubt=doubt) for name, doubt in doubts.items()] + ancestors


def _as_ancestors(source: Source, *, is_stated: bool) -> list[Proposal]:
    """The lists as lineages, which may run either way, and may include their keys."""
    body = source.body(None)
    keys, *values = body.columns
    include_keys = all(cells[0] in (*cells[1:2], cells[-1]) for _, cells in body.rows)
    orders, doubt = rank_orders(values, is_top_first=False)
    orders = [order for order in orders if len(order) == len(values)]
    # If no two keys have the same list, they are more likely groups that share a member.
    has_siblings = len({tuple(cells[1:]) for _, cells in body.rows}) < len(body.rows)
    keys_are_ids = all(map(str.isdecimal, keys.values)) and len(values) > 1 and not has_siblings
    if doubt or not orders or not (has_siblings or include_keys or keys_are_ids or is_stated):
        orders = [values] if is_stated else []
    last = [] if include_keys else [keys.entry("id" if keys_are_ids else "")]
    return [Proposal("lineage", (*(rank.entry() for rank in order), *last)) for order in orders]
