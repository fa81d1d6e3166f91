"""The taxonomy as the readers of predictions see it: which cells are labels, and their nodes."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.matching import loose
from hierjax.hierarchy.selection import Selection
from hierjax.io.predictions.cell_values import integer, number_kind
from hierjax.io.predictions.spec import Options
from hierjax.io.taxonomies.loading import TaxonomySource

NONE, ROOT, UNKNOWN = -1, -2, -3
"""In place of a node of the taxonomy: no label, a model that abstains, an unknown name."""


class Vocabulary:
    """The flags, with the taxonomy and the lists of classes that they name, each read once.

    Only `knows`, `kind` and `abstains` work until `resolve_taxonomy` has been called.
    """

    selection: Selection

    def __init__(self, options: Options) -> None:
        if options.hierarchy is None:
            raise InputError("Give the taxonomy as --hierarchy FILE, or a built-in one's name.")
        self.options, self._no_answers = options, set(map(loose, options.no_answer))
        self.source = source = TaxonomySource(
            options.hierarchy,
            format=options.hierarchy_format,
            columns=options.columns,
            header=options.header or "auto",
        )
        self.knows = functools.cache(lambda x: bool(x) and (source.knows(x) or self.abstains(x)))

    def abstains(self, label: Label) -> bool:
        """Whether an answer is one of --no-answer, or the root that a taxonomy only implies."""
        is_root = label == "root" and not self.source.knows(label)
        return is_root or (isinstance(label, str) and loose(label) in self._no_answers)

    def resolve_taxonomy(self, labels: Iterable[Label]) -> None:
        """Chooses the taxonomy's reading by the first list of classes, or else by these labels."""
        if hasattr(self, "selection"):
            return
        lists = {
            x: self.source.load(x).classes
            for x in dict.fromkeys(self.options.classes)
            if x not in ("sorted", "file")
        }
        self.selection = self.source.select(next(iter(lists.values())) if lists else list(labels))
        count = len(self.selection.listed)
        self.class_lists = [
            lists.get(x) or self.selection.choose(x).names[:count] for x in self.options.classes
        ]

    def kind(self, cell: str) -> str:
        """One of "integer", "name", "fraction" and "text"."""
        return "name" if integer(cell) is None and self.knows(cell) else number_kind(cell)

    def nodes(self, label: Label) -> tuple[int, ...]:
        """The nodes that a label may mean."""
        return tuple(self.selection.labels.candidates(label)) if label else ()

    def is_group(self, label: Label) -> bool:
        """Whether it names only inner nodes that are not classes."""
        nodes = self.nodes(label)
        return bool(nodes) and not self.selection.is_listed[list(nodes)].any()

    def classes_for(self, true: np.ndarray, predicted: np.ndarray) -> list[str]:
        """The classes to score on if no file lists them: the taxonomy's, as deep as the data goes.

        A name on an inner node is a class if nothing in the data lies below it. Where every label
        is such a name, as for a model of genera, the taxonomy's leaves are left out.
        """
        selection, topology = self.selection, self.selection.topology
        nodes = np.union1d(true[true >= 0], predicted[predicted >= 0])
        is_class = np.zeros(topology.num_nodes, bool)
        is_class[nodes] = selection.is_listed[nodes] | ~topology.above(nodes)[nodes]
        groups = below = np.flatnonzero(is_class & ~selection.is_listed)
        if selection.is_listed[true[true >= 0]].any():
            is_class[selection.listed] = True
            parents, children = topology.edges.T
            while (below := children[np.isin(parents, below)]).size:
                is_class[below] = False
        order = [*selection.listed[is_class[selection.listed]], *groups]
        return [selection.names[node] for node in order]

    def hierarchy(self, classes: Sequence[str], path: str) -> tuple[Hierarchy, np.ndarray]:
        """The hierarchy over a model's classes, and the id in it of each node, or -1."""
        selection, index = self.selection, self.selection.labels
        try:
            nodes = index.nodes(classes)
            pairs = zip(classes, nodes.tolist(), strict=True)
            names = [name if index.has_name(name) else index.names[node] for name, node in pairs]
            graph, ids = selection.keep(nodes, names)
        except InputError as error:
            raise InputError(f"The classes of {path}: {error}") from None
        hierarchy = Hierarchy(graph, self.options.cut or selection.taxonomy.cut)
        ids[nodes] = np.arange(len(nodes))
        return hierarchy, np.append(ids, [-1, hierarchy.root, -1])  # UNKNOWN, ROOT and NONE.
