"""A taxonomy as its source gives it, before classes are chosen. Every reader fills one in."""

import dataclasses
import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.topology import Topology, layers, unique_pairs

MAX_NODES = 2_000_000
MAX_EDGES = 4_000_000
MAX_ROWS = 2_000_000
MAX_DEPTH = 300


def too_deep() -> InputError:
    return InputError(f"The taxonomy is deeper than the limit of {MAX_DEPTH} levels.")


def tidy(name: str) -> str:
    """Removes the differences that cannot be seen, which would split one node into two."""
    if name.isascii():
        return name.strip()
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip(" \t\n\ufeff\u200b")


def as_name(value: object) -> str:
    """The name of a node in a taxonomy."""
    if type(value) is str and (name := tidy(value)):
        return name
    return as_text(tidy(as_text(value)))


def as_text(value: object) -> str:
    """A name exactly as given. Numbers are common ids; nothing else is a name."""
    if isinstance(value, str | int | float | np.number) and value == value and value != "":
        return str(value)
    raise InputError(f"A name must be text or a number, not {value!r:.80}.")


@dataclasses.dataclass
class Taxonomy:
    """Named nodes and their edges.

    Attributes:
        names: Each node's name. Several nodes may share one.
        display_names: Readable names, for the nodes whose name is an id.
        ranks: What kind of node each is, such as "family", where the source says.
        aliases: Further names by which classes may be chosen. A hierarchy does not keep them.
        classes: The nodes that the source lists as classes, in order. None means the leaves.
        stand_ins: Leaves that stand for their parent as a class.
        fixes_order: Whether the source numbers its classes.
        cut: The source's own cut.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    display_names: dict[int, str] = dataclasses.field(default_factory=dict)
    ranks: dict[int, str] = dataclasses.field(default_factory=dict)
    aliases: dict[str, int] = dataclasses.field(default_factory=dict)
    classes: list[int] | None = None
    stand_ins: list[int] = dataclasses.field(default_factory=list)
    fixes_order: bool = False
    cut: str = "depth"
    _edges: list[int] = dataclasses.field(default_factory=list)  # Parent, child, parent, ...
    _nodes: dict[Hashable, int] = dataclasses.field(default_factory=dict)

    def add(self, name: str) -> int:
        """A new node."""
        if len(self.names) >= MAX_NODES:
            raise InputError(f"The taxonomy has more than the limit of {MAX_NODES:,} nodes.")
        self.names.append(name)
        return len(self.names) - 1

    def node(self, name: str) -> int:
        """The one node of this name, added if it is new."""
        node = self._nodes.get(name)
        if node is None:
            node = self._nodes[name] = self.add(name)
        return node

    def path(self, lineage: Sequence[str], ranks: Sequence[str] = ()) -> int:
        """The node at the end of a lineage. Equal names under different parents stay apart."""
        if len(lineage) > MAX_DEPTH + 1:
            raise too_deep()
        parent = -1
        for depth, name in enumerate(lineage):
            node = self._nodes.get((parent, name))
            if node is None:
                node = self._nodes[parent, name] = self.add(name)
                if depth < len(ranks):
                    self.ranks[node] = ranks[depth]
                if parent >= 0:
                    self.link(parent, node)
            parent = node
        return parent

    def link(self, parent: int, child: int) -> None:
        if len(self._edges) >= 2 * MAX_EDGES:
            raise InputError(f"The taxonomy has more than the limit of {MAX_EDGES:,} edges.")
        self._edges += (parent, child)

    def topology(self) -> Topology:
        """The graph, once it is known to be acyclic and within the limit of depth."""
        if not self.names:
            raise InputError("The taxonomy is empty.")
        edges = np.array(self._edges, np.int64).reshape(-1, 2)
        topology = Topology(len(self.names), np.stack(unique_pairs(*edges.T), axis=1))
        ordered = np.zeros(len(self.names), bool)
        for depth, layer in enumerate(layers(topology.children, topology.parents)):
            if depth > MAX_DEPTH:
                raise too_deep()
            ordered[layer] = True
        if not ordered.all():
            cycle = [repr(self.names[node]) for node in _find_cycle(topology, ordered)]
            shown = cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]]
            raise InputError(
                f"The taxonomy has a cycle: {' > '.join(shown)}. Remove one of these edges."
            )
        return topology

    @classmethod
    def from_edges(cls, pairs: Iterable[Sequence[object]]) -> "Taxonomy":
        taxonomy = cls()
        for pair in pairs:
            if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
                raise InputError(f"An edge is a (parent, child) pair, not {pair!r:.80}.")
            parent, child = pair
            taxonomy.link(taxonomy.node(as_name(parent)), taxonomy.node(as_name(child)))
        return taxonomy

    @classmethod
    def from_paths(cls, lineages: Iterable[Iterable[object]]) -> "Taxonomy":
        taxonomy = cls()
        classes = []
        for lineage in lineages:
            is_list = isinstance(lineage, Iterable) and not isinstance(lineage, str)
            given = (name for name in lineage if name is not None) if is_list else ()
            names = [as_name(name) for name in given if name == name and name != ""]
            if not names:
                raise InputError(
                    f"A lineage is a list of names from the top to a class, not {lineage!r:.80}."
                )
            classes.append(taxonomy.path(names))
        taxonomy.classes = list(dict.fromkeys(classes))
        return taxonomy


def _find_cycle(topology: Topology, ordered: np.ndarray) -> list[int]:
    """A cycle from parent to child. Each node left unordered has a parent that is, too."""
    parents, children = topology.edges[~ordered[topology.edges[:, 0]]].T
    parent_of = dict(zip(children.tolist(), parents.tolist(), strict=True))
    visited: dict[int, int] = {}
    node = int(np.argmin(ordered))
    while node not in visited:
        visited[node] = len(visited)
        node = parent_of[node]
    return [node, *reversed(list(visited)[visited[node] :])]
