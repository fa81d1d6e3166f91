"""A trained model's classes under a revised taxonomy, and how that differs from its own."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from hierjax.errors import InputError, listing
from hierjax.hierarchy import Hierarchy
from hierjax.io.specs import argument
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.kernels import sets


@dataclasses.dataclass(frozen=True, eq=False)
class Revision:
    """Two hierarchies over the same classes in the same order.

    Attributes:
      nodes: For each old node, the smallest new one that holds all its classes.
      description: What changed, in a few sentences.
    """

    old: Hierarchy
    new: Hierarchy
    nodes: np.ndarray
    description: str

    def labels(self, labels: np.ndarray) -> np.ndarray:
        """Old node ids as new ones. -1 stays."""
        return np.where(labels < 0, labels, self.nodes[labels])

    def label_sets(self, marks: np.ndarray) -> np.ndarray:
        """Marks [n, nodes] of each example's labels and their ancestors, for the new nodes."""
        marks = np.asarray(marks, bool)
        most_specific = marks & (marks @ sets.children(self.old).T == 0)
        return most_specific @ sets.ancestors(self.new)[self.nodes] > 0


def revise(
    old: Hierarchy,
    taxonomy: object,
    renamed: Mapping[str, str] | None = None,
    cut: str | None = None,
) -> Revision:
    """Finds the classes by name in anything that `load_hierarchy` reads, or a `TaxonomySource`.

    Groups may have changed in any way. `renamed` gives a class's new name for its old one.
    """
    source = taxonomy if isinstance(taxonomy, TaxonomySource) else TaxonomySource(taxonomy)
    names = list(old.classes)
    for before, after in (renamed or {}).items():
        if (node := old.index(before)) >= old.num_classes:
            raise InputError(f"{before!r} is a group. Only classes need their new name given.")
        names[node] = after
    selection = source.select([name for name in names if source.knows(name)])
    found = [node for name in names for node in selection.labels.candidates(name)]
    others = [selection.names[node] for node in np.setdiff1d(selection.listed, found)]
    if missing := [k for k, name in enumerate(names) if not source.knows(name)]:
        raise InputError(_explain(old, missing, others))
    new = source.load(names, cut=cut or old.cut)
    nodes = _smallest_containing(old, new)
    sentences = list(_changes(old, new, nodes)) or ["The taxonomy groups the classes as before."]
    if others:
        sentences.append(
            f"The model has no score for {len(others):,} of its classes, such as {others[0]!r}."
        )
    return Revision(old, new, nodes, " ".join(sentences))


def _explain(old: Hierarchy, missing: list[int], others: list[str]) -> str:
    name = old.classes[missing[0]]
    successor = others[0] if len(others) == len(missing) == 1 else "NEW"
    flag = argument(f"{name}={successor}", flag="--rename")
    return (
        f"The revised taxonomy lacks {len(missing):,} of the model's classes: "
        f"{listing([repr(old.classes[k]) for k in missing])}. Keep a merged class as a child of "
        "the class that it joined, and rule one out with --only. For each that was renamed, give "
        f"its new name (renamed= in Python), as in {flag}"
    )


def _smallest_containing(old: Hierarchy, new: Hierarchy) -> np.ndarray:
    """A group stays a group. Among those of one size, the same name wins, and then the deepest."""
    shared = (sets.classes_under(old) @ sets.classes_under(new).T).tocoo()
    holds_all = shared.data == old.class_counts[shared.row]
    contained, containing = shared.row[holds_all], shared.col[holds_all]
    is_other_kind = (contained < old.root) != (containing < new.root)
    is_renamed = np.array(old.names, object)[contained] != np.array(new.names, object)[containing]
    sizes, depths = new.class_counts[containing], new.depths[containing]
    order = np.lexsort((-depths, is_renamed, sizes, is_other_kind, contained))
    return containing[order[np.unique(contained[order], return_index=True)[1]]].astype(np.int32)


def _changes(old: Hierarchy, new: Hierarchy, nodes: np.ndarray) -> Iterator[str]:
    """A group is the same as before if it has the same name, or else the same classes."""
    before, after = old.display_names, new.display_names
    ids = {name: node for node, name in enumerate(new.names) if node > new.root}
    successors = {node: node for node in range(old.root + 1)}
    groups = range(old.root + 1, old.num_nodes)
    successors |= {node: ids[old.names[node]] for node in groups if old.names[node] in ids}
    taken = set(successors.values())
    for node in groups:
        is_alike = new.class_counts[nodes[node]] == old.class_counts[node]
        if node not in successors and is_alike and nodes[node] not in taken:
            successors[node] = int(nodes[node])
            taken.add(successors[node])

    def parents(hierarchy: Hierarchy, node: int) -> str:
        return " and ".join(repr(hierarchy.display_names[x]) for x in hierarchy.parents(node))

    changes = {
        "Renamed": [
            f"{before[a]!r} to {after[b]!r}" for a, b in successors.items() if before[a] != after[b]
        ],
        "Moved": [
            f"{after[b]!r} from {parents(old, a)} to {parents(new, b)}"
            for a, b in successors.items()
            if {successors.get(x) for x in old.parents(a).tolist()} != {*new.parents(b).tolist()}
        ],
        "New groups": [repr(after[x]) for x in range(new.num_nodes) if x not in taken],
        "Dissolved": [repr(before[x]) for x in groups if x not in successors],
    }
    return (f"{what}: {listing(items)}." for what, items in changes.items() if items)
