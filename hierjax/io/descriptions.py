"""Reads the descriptions of classes, from a taxonomy's own file or as the user gives them."""

import os
from collections.abc import Iterator, Mapping

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.nested import Record, containers
from hierjax.io.documents import read_json, read_yaml
from hierjax.io.resolve import report_reading
from hierjax.io.tabular.cells import column_key
from hierjax.io.tabular.grid import TABLE_SUFFIXES, Grid
from hierjax.paths import suffix_of

_HEADINGS = ("description", "definition")
_DOCUMENTS = {".json": read_json, ".yaml": read_yaml, ".yml": read_yaml}


def read_descriptions(given: object, taxonomy: object, hierarchy: Hierarchy) -> dict[int, str]:
    """The description of each class that has one.

    Args:
      given: A mapping from names to texts, or a file. Without it, the taxonomy's are taken.
      taxonomy: The source of the taxonomy.
      hierarchy: Has the classes.
    """
    source, index = given or taxonomy, index_of(hierarchy)
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if suffix_of(path) in _DOCUMENTS:
        source = _DOCUMENTS[suffix_of(path)](path)
    if given and isinstance(source, Mapping) and all(isinstance(x, str) for x in source.values()):
        nodes = index.nodes(list(map(str, source))).tolist()
        found = dict(zip(nodes, source.values(), strict=True))
    else:
        found = {}
        for record in _records(source):
            cells = {column_key(str(key)): x for key, x in record.items()}
            text = next(filter(None, map(cells.get, _HEADINGS)), None)
            names = (str(x) for x in cells.values() if isinstance(x, str | int))
            known = tuple(name for name in names if name and index.knows(name))
            # As a path, the row's names tell apart classes of one name. Or one is the class.
            for label in (known, *known) if known and isinstance(text, str) else ():
                nodes = list(index.candidates(label))
                if len(nodes) == 1 and nodes[0] < hierarchy.num_classes:
                    found[nodes[0]] = str(text)
                    break
    found = {node: x for node, x in found.items() if node < hierarchy.num_classes and x.strip()}
    if given and not found:
        raise InputError(
            f"{path or 'descriptions'} describes no class. Give a mapping from names to texts, or "
            "a table with the names and a column 'description'."
        )
    if found and path:
        report_reading(path, f"descriptions of {len(found):,} classes")
    return found


def _records(source: object) -> Iterator[Record]:
    """The rows of a table that has descriptions, or every mapping within a document."""
    if hasattr(source, "to_dict"):
        yield from source.to_dict("records")
    elif isinstance(source, str | os.PathLike) and suffix_of(source) in TABLE_SUFFIXES:
        grid = Grid.open(source)
        table = grid.table(grid.headers(is_header=_has_descriptions)[0])
        if _has_descriptions(table.header):
            yield from (dict(zip(table.headings, x.cells, strict=False)) for x in table.rows)
    else:
        yield from (item for item, _ in containers(source) if isinstance(item, Mapping))


def _has_descriptions(header: list[str]) -> bool:
    return any(column_key(cell) in _HEADINGS for cell in header)
