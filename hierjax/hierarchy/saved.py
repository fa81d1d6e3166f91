"""The JSON that `Hierarchy.save` writes."""

from collections.abc import Mapping
from typing import Any, TypeGuard

from hierjax.errors import InputError, check_version
from hierjax.hierarchy.selection import Graph
from hierjax.hierarchy.taxonomy import Taxonomy, as_text

FORMAT = "hierjax.hierarchy"
VERSION = 1


def to_document(graph: Graph, cut: str) -> dict[str, object]:
    """Classes come first in `names`, and `edges` holds [parent, child] indices into it."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "cut": cut,
        "num_classes": int(graph.num_classes),
        "names": list(graph.names),
        "display_names": None if graph.display_names == graph.names else list(graph.display_names),
        "edges": graph.edges.tolist(),
        "classes_on_inner_nodes": graph.stand_ins.tolist(),
        **({"ranks": list(graph.ranks)} if any(graph.ranks) else {}),
        **({} if graph.is_ordered else {"is_ordered": False}),
    }


def is_saved(document: object) -> TypeGuard[Mapping[str, object]]:
    return isinstance(document, Mapping) and document.get("format") == FORMAT


def read_saved(document: Mapping[str, object]) -> Taxonomy:
    check_version(document.get("version"), VERSION, "This hierarchy")
    try:
        return _read(document)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"This saved hierarchy is damaged ({error!r:.120}).") from None


def _read(document: Mapping[str, Any]) -> Taxonomy:
    if document["version"] != VERSION:
        raise ValueError("unknown version")
    taxonomy = Taxonomy(fixes_order=document.get("is_ordered", True), cut=str(document["cut"]))
    names = document["names"]
    for name, display_name in zip(names, document["display_names"] or names, strict=True):
        node = taxonomy.add(as_text(name))
        if display_name != name:
            taxonomy.display_names[node] = as_text(display_name)

    taxonomy.ranks = dict(enumerate(map(str, document.get("ranks", ()))))

    def checked(node: object) -> int:
        if not isinstance(node, int) or not 0 <= node < len(names):
            raise ValueError(f"no node {node}")
        return node

    for parent, child in document["edges"]:
        taxonomy.link(checked(parent), checked(child))
    taxonomy.classes = list(range(checked(document["num_classes"] - 1) + 1))
    taxonomy.stand_ins = [checked(node) for node in document["classes_on_inner_nodes"]]
    return taxonomy
