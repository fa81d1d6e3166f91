"""Readers of the JSON and YAML documents that are no tables: nested groups, and records."""

from collections.abc import Mapping, Sequence

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.hierarchy.nested import Record, containers, read_nested
from hierjax.hierarchy.taxonomy import Taxonomy, as_name
from hierjax.io.taxonomies.json_tables import are_records, category_ranks, is_scalar, keys_of
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec


def read_tree(source: Source, spec: TaxonomySpec) -> Reading:
    taxonomy, unused = read_nested(source.document)
    return Reading(taxonomy, "nested groups", unused, stray=_possible_description(source.document))


def _possible_description(document: object) -> str:
    """If every branch ends in `name: value`, the values may be the classes' ids or descriptions."""
    ends = []
    for item, _ in containers(document):
        if not isinstance(item, Mapping) or not item:
            return ""
        ends += [(name, value) for name, value in item.items() if is_scalar(value)]
    if not ends or any(value in (None, "") for _, value in ends):
        return ""
    name, value = ends[0]
    return f"{value!r:.60} may only describe {name!r}. If so, list the classes alone"


def _records(source: Source, spec: TaxonomySpec) -> Sequence[Record]:
    if not are_records(source.document):
        raise InputError(f"The taxonomy is not a list of records, which {spec.format!r} needs.")
    return source.document


def read_categories(source: Source, spec: TaxonomySpec) -> Reading:
    """COCO's or iNaturalist's categories. Each is a class, and a node is its whole path."""
    categories = _records(source, spec)
    keys = keys_of(categories)
    ranks, taxonomy = category_ranks(keys), Taxonomy()
    ids: dict[int, str] = {}
    for category in categories:
        if "name" not in category:
            raise InputError(f"The category {dict(category)!r:.80} has no 'name'.")
        name = as_name(category["name"])
        # Roboflow writes "none" for no supercategory. `NA` is a name, and stays a node.
        above = {r: category[r] for r in ranks if category.get(r) not in (None, "", "none")}
        above.pop("species", None)
        rank = "species" if "genus" in above else "category"
        lineage = [*map(as_name, above.values()), name]
        node = taxonomy.path(lineage, [*above, rank] if ranks else ())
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
    unused = [str(key) for key in keys if key not in ("id", "name", "common_name", *ranks)]
    return Reading(taxonomy, f"categories: {' > '.join([*ranks, 'name'])}", unused)


def read_child_ids(source: Source, spec: TaxonomySpec) -> Reading:
    """AudioSet's ontology."""
    taxonomy, records = Taxonomy(), _records(source, spec)
    links = []
    for record in records:
        child_ids = record.get("child_ids") or []
        if "id" not in record or not isinstance(child_ids, list | tuple):
            raise InputError(f"The node {dict(record)!r:.80} needs 'id' and a list 'child_ids'.")
        node = taxonomy.node(as_name(record["id"]))
        if record.get("name"):
            taxonomy.display_names[node] = as_name(record["name"])
        links += [(node, as_name(child)) for child in child_ids]
    ids = set(taxonomy.names)
    for node, child in links:
        if child not in ids:
            raise InputError(f"{taxonomy.names[node]!r} has the child {child!r}, which no node is.")
        taxonomy.link(node, taxonomy.node(child))
    unused = [str(key) for key in keys_of(records) if key not in ("id", "name", "child_ids")]
    return Reading(taxonomy, "nodes with child_ids", unused)
