"""From a taxonomy and a choice of classes to the numbered graph of a hierarchy."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError, check_choice
from hierjax.hierarchy.label_index import Label, LabelIndex
from hierjax.hierarchy.names import unique_names
from hierjax.hierarchy.taxonomy import Taxonomy, as_text
from hierjax.hierarchy.topology import Topology, frozen, unique_pairs

Classes = Iterable[str] | Iterable[int] | str | None

_NO_NODES = np.zeros(0, np.int32)


class Graph(NamedTuple):
    """The fields of a `Hierarchy` that do not depend on its cut."""

    names: tuple[str, ...]
    display_names: tuple[str, ...]
    num_classes: int
    edges: np.ndarray
    stand_ins: np.ndarray
    ranks: tuple[str, ...] = ()  # Each node's, or none at all.
    is_ordered: bool = True  # Whether the user or the source fixed the order of the classes.


class Selection:
    """Finds classes in a taxonomy, and keeps the part of it that stands above them."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy
        self.topology = taxonomy.topology()
        listed = taxonomy.classes
        self.listed = np.flatnonzero(self.topology.is_leaf) if listed is None else np.array(listed)
        self.is_listed = np.zeros(len(taxonomy.names), bool)
        self.is_listed[self.listed] = True
        self.names = unique_names(taxonomy.names, self.is_listed, self.topology.first_parent)

    @functools.cached_property
    def labels(self) -> LabelIndex:
        """The index from any label to its node in the taxonomy."""
        taxonomy = self.taxonomy
        shown = [taxonomy.display_names.get(node, name) for node, name in enumerate(self.names)]
        return LabelIndex(
            self.names, shown, self.is_listed, self.topology, taxonomy.aliases, taxonomy.stand_ins
        )

    def for_labels(
        self, labels: Sequence[Label], inner_labels: str = "coarse", *, quiet: bool = False
    ) -> tuple[Graph, np.ndarray]:
        """The graph over a data set's distinct labels, and each label's node in it.

        A label that the taxonomy lists as a class is a class. One on an inner node is a coarse
        label, with an id of K or more, if other labels lie below it and `inner_labels` is "coarse"
        rather than "class". Otherwise it is a class too. Classes keep the order and spelling of the
        labels, and of several for one node, such as `Owl` and `owl`, the first. A class that is
        given by its path has the taxonomy's name.
        """
        check_choice(inner_labels, ("coarse", "class"), "inner_labels")
        if not len(labels):
            raise InputError("The list of classes is empty.")
        nodes = self.labels.nodes(labels, quiet=quiet)
        is_coarse = self.topology.above(nodes)[nodes] & ~self.is_listed[nodes]
        is_coarse &= inner_labels == "coarse"
        _, firsts, of_node = np.unique(nodes, return_index=True, return_inverse=True)
        is_class = ~is_coarse & (firsts[of_node] == np.arange(len(nodes)))
        names = [self._class_name(labels[i], nodes[i]) for i in np.flatnonzero(is_class).tolist()]
        graph, new_ids = self.keep(nodes[is_class], names, named=nodes[is_coarse])
        ids = np.where(is_coarse, new_ids[nodes], (np.cumsum(is_class) - 1)[firsts[of_node]])
        return graph, ids.astype(np.int32)

    def _class_name(self, label: Label, node: int) -> str:
        return as_text(label) if self.labels.has_name(label) else self.names[node]

    def choose(self, classes: Classes) -> Graph:
        """The graph for the `classes=` argument of the loaders."""
        if classes is not None and not isinstance(classes, str):
            labels = class_names(classes)
            found = self.labels.nodes(labels)
            return self.keep(found, list(map(self._class_name, labels, found)))[0]
        nodes = self.listed.tolist()
        if classes == "sorted":
            nodes.sort(key=self.names.__getitem__)
        elif classes not in (None, "file"):
            raise InputError(f"classes is a list of names, 'sorted' or 'file', not {classes!r}.")
        graph = self.keep(np.array(nodes), [self.names[node] for node in nodes])[0]
        return graph._replace(is_ordered=classes is not None or self.taxonomy.fixes_order)

    def keep(
        self, nodes: np.ndarray, names: Sequence[str], *, named: np.ndarray = _NO_NODES
    ) -> tuple[Graph, np.ndarray]:
        """The graph whose classes are `nodes`, called `names`, and each old node's id in it.

        `named` are inner nodes that labels refer to. The root is named after one above it.
        """
        _check_distinct(nodes, names, self.names)
        num_classes, implied_root = len(nodes), self.topology.num_nodes
        is_inner = self.topology.above(nodes)
        # `origin` is the old node behind each node of a draft: the classes, then inner nodes.
        origin, draft_id, edges, stand_ins = self._draft(nodes, is_inner)
        topology = Topology(len(origin), edges)

        root = _lowest_root(topology)
        kept = topology.depths >= topology.depths[root]
        if not kept[draft_id[named]].all() and origin[root] not in named:
            origin[root] = named[~kept[draft_id[named]]][0]
        texts = [*names, *(self._name(node) for node in origin[num_classes:].tolist())]
        inner = _number_inner_nodes(topology, kept, texts, num_classes)
        order = np.concatenate([np.arange(num_classes), inner])
        # What stood above the root holds every class, as the root does.
        final_id = np.full(len(origin), num_classes)
        final_id[order] = np.arange(len(order))
        edges = np.stack(unique_pairs(*final_id[edges[kept[edges[:, 0]]]].T), axis=1)

        parent = Topology(len(order), edges).first_parent
        is_class = np.arange(len(order)) < num_classes
        unique = unique_names([texts[node] for node in order.tolist()], is_class, parent)
        display = map(self.taxonomy.display_names.get, origin[order].tolist(), unique)
        new_ids = np.where(draft_id < 0, -1, final_id[draft_id])[:implied_root]
        ranks = self._ranks(origin[order], new_ids, num_classes)
        graph = Graph(
            tuple(unique), tuple(display), num_classes, frozen(edges), frozen(stand_ins), ranks
        )
        return graph, new_ids

    def _ranks(self, origin: np.ndarray, new_ids: np.ndarray, num_classes: int) -> tuple[str, ...]:
        known = self.taxonomy.ranks
        if not any(known.values()):
            return ()
        ranks = [known.get(node, "") for node in origin.tolist()]
        # A stand-in that has taken its node's place has that node's rank.
        for old in np.flatnonzero((new_ids >= 0) & (new_ids < num_classes)).tolist():
            ranks[new_ids[old]] = ranks[new_ids[old]] or known.get(old, "")
        return tuple(ranks)

    def _name(self, node: int) -> str:
        return self.taxonomy.names[node] if node < self.topology.num_nodes else "root"

    def _draft(
        self, nodes: np.ndarray, is_inner: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Drops what has no class below it, makes every class a leaf and adds a root."""
        old = self.topology
        class_ids = np.arange(len(nodes))
        draft_id = np.full(old.num_nodes + 1, -1)
        draft_id[nodes] = class_ids
        parents, children = old.edges.T
        live = is_inner[children] | (draft_id[children] >= 0)

        # A stand-in that is all that is left of its node takes that node's place.
        was_stand_in = np.isin(nodes, self.taxonomy.stand_ins) & ~is_inner[nodes]
        group = old.first_parent[nodes]
        fan_out = np.bincount(parents[live], minlength=old.num_nodes)
        alone = was_stand_in & (fan_out[group] == 1) & (draft_id[group] < 0)
        is_inner = is_inner.copy()
        is_inner[group[alone]] = False
        draft_id[group[alone]] = class_ids[alone]

        inner = np.append(np.flatnonzero(is_inner), old.num_nodes)
        draft_id[inner] = len(nodes) + np.arange(len(inner))
        on_inner = is_inner[nodes]
        tops = draft_id[:-1][(old.parents.sizes == 0) & (draft_id[:-1] >= 0)]
        edges = np.concatenate([
            draft_id[old.edges[live & is_inner[parents]]],
            np.stack([draft_id[nodes[on_inner]], class_ids[on_inner]], axis=1),
            np.stack([np.full_like(tops, draft_id[-1]), tops], axis=1),
        ])  # fmt: skip
        stand_ins = class_ids[on_inner | (was_stand_in & ~alone)]
        return np.concatenate([nodes, inner]), draft_id, edges, stand_ins


def _lowest_root(topology: Topology) -> int:
    """The lowest inner node that every path to a class passes through."""
    root, open_edges = 0, 0
    for layer in topology.downward:
        if topology.is_leaf[layer].any():
            break
        open_edges -= topology.parents.sizes[layer].sum()
        if len(layer) == 1 and open_edges == 0:
            root = int(layer[0])
        open_edges += topology.children.sizes[layer].sum()
    return root


def _number_inner_nodes(
    topology: Topology, kept: np.ndarray, names: Sequence[str], num_classes: int
) -> np.ndarray:
    """Inner nodes as they first appear in the classes' lineages, whatever the source's order."""
    inner = num_classes + np.flatnonzero(kept[num_classes:])
    if not topology.is_tree:
        inner = np.array(sorted(inner.tolist(), key=names.__getitem__))
    first_class = topology.minimum_below(np.arange(topology.num_nodes))
    return inner[np.lexsort((topology.depths[inner], first_class[inner]))]


def class_names(classes: Iterable[object]) -> list[Label]:
    """The names or paths of an ordered collection of classes."""
    if isinstance(classes, str | Mapping | set | frozenset) or not isinstance(classes, Iterable):
        raise InputError(
            f"The classes must be a list in the order of the logits, not a "
            f"{type(classes).__name__}."
        )
    names = [name if isinstance(name, tuple) else as_text(name) for name in classes]
    if not names:
        raise InputError("The list of classes is empty.")
    return names


def _check_distinct(nodes: np.ndarray, names: Sequence[str], node_names: Sequence[str]) -> None:
    if np.bincount(nodes).max() == 1:
        return
    node = collections.Counter(nodes.tolist()).most_common(1)[0][0]
    first, second = (names[position] for position in np.flatnonzero(nodes == node)[:2])
    if first == second:
        raise InputError(f"The class {first!r} is listed twice.")
    raise InputError(f"The classes {first!r} and {second!r} both mean {node_names[node]!r}.")
