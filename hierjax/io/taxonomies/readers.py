"""The table of taxonomy formats, and the way from a source to its specs and their readings."""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import Taxonomy, as_name
from hierjax.io.tabular.grid import Grid
from hierjax.io.taxonomies import edges, json_readers, lineages, node_tables, notations, outlines
from hierjax.io.taxonomies.json_proposals import propose_for_document
from hierjax.io.taxonomies.proposals import DIRECTIONS, edge_directions, propose_for_table
from hierjax.io.taxonomies.source import NetworkXGraph, Source
from hierjax.io.taxonomies.spec import Proposal, Reading, TaxonomySpec

# Each with its cut. By depth, the low levels of the ragged COCO tree would merge almost nothing.
BUILTINS = {"cifar100": "depth", "coco": "steps", "fashion_mnist": "depth", "imagenet": "depth"}

_BUILTIN_FOLDER = pathlib.Path(__file__).parent / "builtin"
_NOTATIONS = ("ncbi", "outline", "newick", "arff", "obo")


class Format(NamedTuple):
    """A format without a reader stands for several, among which the file must decide."""

    signature: str
    read: Callable[[Source, TaxonomySpec], Reading] | None = None


FORMATS = {
    "edges": Format("Two names to a row, in the direction that gives each node one parent"),
    "parent-child": Format("Edges, parent first", edges.read_edges),
    "child-parent": Format("Edges, child first", edges.read_edges),
    "children": Format("A parent and all its children on each row (HiAGM)", edges.read_children),
    "columns": Format(
        "A group at the top of each column, and its members below", edges.read_columns
    ),
    "lineage": Format(
        "A class to a row and a rank to a column (eBird, Google)", lineages.read_lineages
    ),
    "paths": Format(
        "A class to a row, with its ancestors joined in one cell (QIIME, GTDB, SILVA)",
        lineages.read_paths,
    ),
    "parent-id": Format(
        "A node to a row, with a column for its parent (Darwin Core, IAB, iNaturalist)",
        node_tables.read_parent_table,
    ),
    "codes": Format(
        "A node to a row, whose code starts with its parent's (ICD-10, NAICS, MeSH)",
        node_tables.read_codes,
    ),
    "memberships": Format(
        "A class to a row, and a column of 0 and 1 for each group", edges.read_memberships
    ),
    "darknet": Format("A name and the number of its parent's row, or -1", edges.read_darknet),
    "ncbi": Format("NCBI's nodes.dmp", notations.read_ncbi),
    "outline": Format(
        "A name to a line, set in by spaces, tabs, dashes, bullets, numbers or tree lines",
        outlines.read_outline,
    ),
    "newick": Format("One tree in brackets", notations.read_newick),
    "arff": Format(
        "CLUS's ARFF, whose hierarchical attribute lists paths, or edges from a root",
        notations.read_arff,
    ),
    "obo": Format("[Term] stanzas with is_a links", notations.read_obo),
    "categories": Format(
        "JSON records with a name and a supercategory (COCO) or ranks (iNaturalist)",
        json_readers.read_categories,
    ),
    "audioset": Format(
        "JSON records with an id, a name and child_ids", json_readers.read_child_ids
    ),
    "mapping": Format(
        "JSON or YAML that gives each name its children, its parents or its ancestors"
    ),
    "nested": Format(
        "JSON or YAML of mappings and lists within each other, or records with children",
        json_readers.read_tree,
    ),
}


def propose(source: Source, given: TaxonomySpec) -> list[Proposal]:
    """Every complete spec that fits the source and agrees with what the user gave."""
    if source.format or given.format in _NOTATIONS:
        return [Proposal(source.format or given.format, given.columns, given.header)]
    if isinstance(graph := source.document, NetworkXGraph):
        if given.format in DIRECTIONS:
            return [Proposal(given.format)]
        if given.format not in ("", "edges"):
            raise InputError("The format of a graph is 'parent-child' or 'child-parent'.")
        doubts = edge_directions((as_name(a), as_name(b)) for a, b in graph.edges())
        return [Proposal(format, doubt=doubt) for format, doubt in doubts.items()]
    if source.document is not None:
        return propose_for_document(source, given)
    if not (given.format or given.columns):
        if formats := notations.notations_of(source):
            return [Proposal(format, header=given.header) for format in formats]
        if titles := outlines.outline_titles(source):
            headers = titles if given.header == "auto" else [given.header]
            return [Proposal("outline", header=header) for header in headers]
    return propose_for_table(source, given)


def read(source: Source, spec: TaxonomySpec) -> Reading:
    reader = FORMATS[spec.format].read
    assert reader, "Only a complete spec can be read."
    reading = reader(source, spec)
    return dataclasses.replace(reading, left_out=[*source.left_out, *reading.left_out])


def read_builtin(name: str) -> Taxonomy:
    grid = Grid.open(_BUILTIN_FOLDER / f"{name}.csv")
    if name == "imagenet":
        # Many models name a class by all of its words, as in "tench, Tinca tinca".
        roles = ("child=wnid", "parent=parent", "display_name=name", "alias=synonyms")
        spec = Proposal("parent-id", (*roles, "class_index=class_index"), header=0).spec
    else:
        spec = Proposal("lineage", ("id=index", *grid.top[0].cells[1:]), header=0).spec
    taxonomy = read(Source(name, grid=grid), spec).taxonomy
    taxonomy.cut = BUILTINS[name]
    return taxonomy
