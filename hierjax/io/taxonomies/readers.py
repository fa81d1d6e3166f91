"""The table of taxonomy formats, and the way from a source to its specs and their readings."""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import NamedTuple

from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.table import Grid
from hierjax.io.taxonomies import edges, json_yaml, lineages, notations
from hierjax.io.taxonomies.proposals import propose_for_table
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Proposals, Reading, TaxonomySpec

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
        edges.read_parent_table,
    ),
    "codes": Format(
        "A node to a row, whose code starts with its parent's (ICD-10, NAICS, MeSH)",
        edges.read_codes,
    ),
    "memberships": Format(
        "A class to a row, and a column of 0 and 1 for each group", edges.read_memberships
    ),
    "darknet": Format("A name and the number of its parent's row, or -1", edges.read_darknet),
    "ncbi": Format("NCBI's nodes.dmp", edges.read_ncbi),
    "outline": Format(
        "A name to a line, set in by spaces, tabs, dashes, bullets, numbers or tree lines",
        notations.read_outline,
    ),
    "newick": Format("One tree in brackets", notations.read_newick),
    "arff": Format(
        "CLUS's ARFF, whose hierarchical attribute lists paths, or edges from a root",
        notations.read_arff,
    ),
    "obo": Format("[Term] stanzas with is_a links", notations.read_obo),
    "categories": Format(
        "JSON records with a name and a supercategory (COCO) or ranks (iNaturalist)",
        json_yaml.read_categories,
    ),
    "audioset": Format("JSON records with an id, a name and child_ids", json_yaml.read_child_ids),
    "mapping": Format(
        "JSON or YAML that gives each name its children, its parents or its ancestors"
    ),
    "nested": Format(
        "JSON or YAML of mappings and lists within each other, or records with children",
        json_yaml.read_tree,
    ),
}


def propose(source: Source, given: TaxonomySpec) -> Proposals:
    """Every complete spec that fits the source and agrees with what the user gave."""
    if given.format in _NOTATIONS:
        return {given: ""}
    if source.document is not None:
        return json_yaml.propose_for_document(source, given)
    found = {} if given.format or given.columns else notations.propose_notations(source)
    if given.header != "auto":
        found = {dataclasses.replace(spec, header=given.header): "" for spec in found}
    return found or propose_for_table(source, given)


def read(source: Source, spec: TaxonomySpec) -> Reading:
    reader = FORMATS[spec.format].read
    assert reader, "Only a complete spec can be read."
    if spec.header == "auto" and source.grid:
        spec = dataclasses.replace(spec, header=None)
    return reader(source, spec)


def read_builtin(name: str) -> Taxonomy:
    grid = Grid.open(_BUILTIN_FOLDER / f"{name}.csv")
    if name == "imagenet":
        # Many models name a class by all of its words, as in "tench, Tinca tinca".
        roles = ("child=wnid", "parent=parent", "display_name=name", "alias=synonyms")
        spec = TaxonomySpec(format="parent-id", columns=(*roles, "class_index=class_index"))
    else:
        spec = TaxonomySpec(format="lineage", columns=("id=index", *grid.top[0].cells[1:]))
    taxonomy = read(Source(name, grid=grid), dataclasses.replace(spec, header=0)).taxonomy
    taxonomy.cut = BUILTINS[name]
    return taxonomy
