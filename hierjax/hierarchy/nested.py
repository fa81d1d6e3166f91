"""Nested taxonomies: plain mappings and lists, `name` and `children`, and Open Images."""

import itertools
from collections.abc import Iterator, Mapping

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import Taxonomy, as_name

Record = Mapping[str, object]

_ID_KEYS = ("labelname", "id", "wnid")
_NAME_KEYS = ("name", "label", "title")
_GROUP_KEYS = ("group", "category")  # These name a record that has no other name.
# Beside children, a record's classes or items only describe it.
_CHILD_KEYS = (("children", "subcategory", "subcategories"), ("classes", "members", "items"))


def read_nested(nested: object) -> tuple[Taxonomy, list[str]]:
    """The taxonomy, and the fields of its records that are neither names nor children.

    An equal name or id is one node, so repeating one makes a DAG.
    """
    taxonomy = Taxonomy()
    child_keys = _child_keys(nested)
    used = _ID_KEYS + _NAME_KEYS + child_keys
    unused: dict[str, None] = {}
    if child_keys and isinstance(nested, Mapping) and not _is_named(nested):
        nested = _field(nested, child_keys)
    # A branch that is shared by reference is walked once, however many paths lead to it.
    walked: set[tuple[int, int]] = set()
    namesakes: dict[int, int] = {}
    # Each entry is a parent and an item under it. A mapping's key comes with its value.
    pending: list[tuple[int, object, object]] = [(-1, nested, None)]

    def add(parent: int, name: object, below: object) -> int:
        node = taxonomy.node(as_name(name))
        if node == parent and not below:  # A class in a group of its own name, as COCO's person.
            node = namesakes[parent] = namesakes.get(parent) or taxonomy.add(as_name(name))
        if parent >= 0:
            taxonomy.link(parent, node)
        if below is not None and not (isinstance(below, str) and not below):
            pending.append((node, below, None))
        return node

    while pending:
        parent, item, below = pending.pop()
        if below is not None or not isinstance(item, Mapping | list | tuple):
            add(parent, item, below)
        elif (parent, id(item)) not in walked:
            walked.add((parent, id(item)))
            if not isinstance(item, Mapping):
                pending += [(parent, inner, None) for inner in reversed(item)]
            elif not child_keys:
                pending += reversed([(parent, key, value) for key, value in item.items()])
            else:
                name, display_name = _names(item)
                node = add(parent, name, _field(item, child_keys))
                if display_name is not None:
                    taxonomy.display_names[node] = as_name(display_name)
                others = (key for key in item if str(key).lower() not in used)
                unused |= {str(key): None for key in others if item[key] != name}
    return taxonomy, list(unused)


def containers(document: object) -> Iterator[tuple[object, bool]]:
    """Each mapping and list once, and whether it is an item of a list."""
    pending, seen = [(document, False)], set()
    while pending:
        item, is_in_list = pending.pop()
        if isinstance(item, Mapping | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            yield item, is_in_list
            if isinstance(item, Mapping):
                pending += [(value, False) for value in item.values()]
            else:
                pending += [(value, True) for value in item]


def _field(record: Record, keys: tuple[str, ...]) -> object:
    fields = {str(key).lower(): value for key, value in record.items()}
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def is_record_tree(nested: object) -> bool:
    return bool(_child_keys(nested))


def _child_keys(nested: object) -> tuple[str, ...]:
    """The keys under which records list their children. A plain mapping has none."""
    tops = nested if isinstance(nested, list | tuple) else [nested]
    for keys, top in itertools.product(_CHILD_KEYS, tops):
        below = _field(top, keys) if isinstance(top, Mapping) else None
        if isinstance(below, list | tuple) and any(map(_is_named, [top, *below])):
            return keys
    return ()


def _is_named(item: object) -> bool:
    keys = _ID_KEYS + _NAME_KEYS + _GROUP_KEYS
    return isinstance(item, Mapping) and isinstance(_field(item, keys), str | int)


def _names(record: Record) -> tuple[object, object]:
    """A record's id and its readable name, or else its name and None."""
    key, name = _field(record, _ID_KEYS), _field(record, _NAME_KEYS)
    if key is None and name is None and (name := _field(record, _GROUP_KEYS)) is None:
        raise InputError(f"A node has neither 'name' nor 'id', only the keys {list(record)!r:.80}.")
    return (name, None) if key is None else (key, name)
