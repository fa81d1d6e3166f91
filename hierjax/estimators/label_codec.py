"""Translates between labels, as `y` writes them, and the nodes of a fitted model."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from hierjax.estimators import labels, wrappers
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.label_index import Label
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.taxonomies.unseen import place_labels


@dataclasses.dataclass(frozen=True, eq=False)
class LabelCodec:
    """The labels of a model with one label per row.

    Attributes:
      hierarchy, classes, paths: As in `Targets`.
      names: The estimator's `classes`, which name the labels that are numbers.
    """

    hierarchy: Hierarchy
    classes: np.ndarray
    paths: np.ndarray | None
    names: Sequence[Hashable] | None

    def class_labels(self, classes: np.ndarray) -> np.ndarray:
        """The labels of these class ids, in the type that `y` had."""
        return self.classes[classes] if self.paths is None else self.paths[classes]

    def node_labels(self, nodes: np.ndarray) -> np.ndarray:
        """Classes as `y` wrote them. An inner node is its name, or its classes' common path."""
        if self.paths is None:
            inner = self.hierarchy.names[len(self.classes) :]
            dtype = str if self.classes.dtype.kind == "U" else object
            return np.array([*self.classes.tolist(), *inner], dtype)[nodes]
        distinct, inverse = np.unique(nodes, return_inverse=True)
        below = (self.paths[self.hierarchy.classes_under(node)] for node in distinct)
        shared = [np.where((paths == paths[0]).all(0).cumprod(), paths[0], "") for paths in below]
        return np.array(shared)[inverse]

    def class_ids(self, y: Iterable[object], count: int) -> np.ndarray:
        """Each row's class, or -1 if its label is none."""
        distinct, inverse = self._distinct_names(y, count)
        found = map(index_of(self.hierarchy).candidates, distinct)
        ids = [x[0] if len(x) == 1 and x[0] < len(self.classes) else -1 for x in found]
        return np.array(ids)[inverse]

    def node_ids(
        self, y: Iterable[object], count: int, taxonomy: object
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's node, and whether its class is unseen: one that only the `taxonomy` has.

        The node of such a row is its lowest known ancestor.
        """
        distinct: Sequence[Label]
        if self.paths is None:
            (distinct, inverse), known = self._distinct_names(y, count), {}
        else:
            rows = labels.rows_of_names(y, count)
            index = {path: number for number, path in enumerate(sorted(set(rows)))}
            distinct, inverse = list(index), np.array([index[row] for row in rows])
            known = _nodes_by_path(self.paths, self.hierarchy.root)
        nodes = np.array([known.get(label, -1) for label in distinct])
        is_unseen, others = np.zeros(len(nodes), bool), np.flatnonzero(nodes < 0)
        nodes[others], is_unseen[others] = place_labels(
            [distinct[number] for number in others],
            self.hierarchy,
            lambda: None if taxonomy is None else TaxonomySource(taxonomy),
        )
        return nodes[inverse], is_unseen[inverse]

    def in_taxonomy(
        self, best: np.ndarray, y: Iterable[object], taxonomy: object, inner_labels: str
    ) -> tuple[Hierarchy, np.ndarray, np.ndarray]:
        """A hierarchy with the model's classes and all labels of `y`, and both as its nodes.

        `best` has a class id for each row. A fold may hold labels that its training rows lack.
        """
        both: list[Label]
        if self.paths is None:
            names = self.hierarchy.names
            distinct, inverse = labels.distinct_labels(self._with_names(y), len(best), names)
            form, both = "names", [*map(str, self._with_names(self.classes)), *map(str, distinct)]
        else:
            form, both = "paths", [*self.paths.tolist(), *labels.rows_of_names(y, len(best))]
            inverse = np.arange(len(best))
        targets = labels.read_targets(both, np.ones(len(both), bool), taxonomy, form, inner_labels)
        return targets.hierarchy, targets.ids[best], targets.ids[len(self.classes) :][inverse]

    def _distinct_names(self, y: Iterable[object], count: int) -> tuple[list[str], np.ndarray]:
        """The distinct labels, by name if `fit` saw them, and each row's index among them."""
        distinct, inverse = labels.distinct_labels(y, count, self.hierarchy.names)
        if self.names is not None:
            return [*map(str, np.asarray(self._with_names(distinct)).tolist())], inverse
        name_of = dict(zip(map(str, self.classes.tolist()), self.hierarchy.classes, strict=True))
        return [name_of.get(label, label) for label in map(str, distinct.tolist())], inverse

    def _with_names(self, y: Iterable[object]) -> Iterable[object]:
        return y if self.names is None else wrappers.with_names(y, self.names)


def _nodes_by_path(padded: np.ndarray, root: int) -> dict[Label, int]:
    """The id of each class's path, and the root for each prefix that all of them share.

    Such a prefix lies at or above the root, so the hierarchy may lack its name.
    """
    paths = [tuple(filter(None, path)) for path in padded.tolist()]
    prefixes = (paths[0][:end] for end in range(1, len(paths[0]) + 1))
    shared = itertools.takewhile(lambda x: all(path[: len(x)] == x for path in paths), prefixes)
    return dict.fromkeys(shared, root) | {path: node for node, path in enumerate(paths)}
