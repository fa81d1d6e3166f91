"""Labels that are in the taxonomy but not in training: where they belong, and which to withhold."""

from collections.abc import Callable, Sequence

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.matching import loose
from hierjax.hierarchy.selection import Selection
from hierjax.io.specs import split_names
from hierjax.io.taxonomies.loading import TaxonomySource

FOREIGN = "none of these"
"""The label of an input that belongs nowhere in the taxonomy."""


def is_foreign(label: Label) -> bool:
    return isinstance(label, str) and loose(label) == loose(FOREIGN)


def place_labels(
    labels: Sequence[Label],
    hierarchy: Hierarchy,
    taxonomy: Callable[[], TaxonomySource | None],
    placed: dict[Label, int] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's node in a model's hierarchy, and whether it is of a class that training lacks.

    The node of such a label is its lowest ancestor that training knows. Only for these labels is
    the whole `taxonomy` asked for, unless they were `placed` before. That mapping gains them.
    """
    index = index_of(hierarchy)
    is_unseen = np.array([not index.candidates(label) for label in labels], bool)
    nodes = np.full(len(labels), hierarchy.root, np.int32)
    nodes[~is_unseen] = index.nodes(labels[i] for i in np.flatnonzero(~is_unseen).tolist())
    placed = {} if placed is None else placed
    rows = [i for i in np.flatnonzero(is_unseen).tolist() if not is_foreign(labels[i])]
    if new := [labels[i] for i in rows if labels[i] not in placed]:
        source = taxonomy()
        for label in (x for x in new if source is None or not source.knows(x)):
            shown = " > ".join(label) if isinstance(label, tuple) else str(label)
            hint = suggest(shown, hierarchy.names)
            raise InputError(
                f"Neither training nor the taxonomy has {shown!r}.{hint} Add a new class to the "
                f"taxonomy, or label an input that belongs nowhere in it {FOREIGN!r}."
            )
        assert source is not None
        selection = source.select([*filter(source.knows, hierarchy.classes), *new])
        found = lowest_known(selection, selection.labels.nodes(new), hierarchy)
        placed.update(zip(new, found.tolist(), strict=True))
    nodes[rows] = [placed[labels[i]] for i in rows]
    return nodes, is_unseen & (nodes >= hierarchy.root)  # A label below a class is that class.


def lowest_known(selection: Selection, nodes: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """For nodes of a taxonomy, the lowest ancestor in a hierarchy that was made from it."""
    classes = selection.labels.nodes(hierarchy.classes, quiet=True)
    graph, ids = selection.keep(classes, hierarchy.classes)
    if not np.array_equal(graph.edges, hierarchy.edges):
        raise InputError(
            "The taxonomy no longer groups the model's classes as it did in training, so it cannot "
            "say where the others belong. Restore it, and only add the new classes."
        )
    # One at a time, since rows are padded with a root, of which a forest has several.
    lineages = (ids[selection.topology.lineages(node[None])[0]] for node in nodes)
    return np.array([[*row[row >= 0], hierarchy.root][0] for row in lineages], np.int32)


def withheld_labels(
    withhold: float | str, labels: Sequence[str], taxonomy: TaxonomySource | None, seed: int
) -> np.ndarray:
    """Which of the training data's distinct labels `config.hierarchy.withhold` takes away.

    A share draws so many of the classes. Names take those classes, or all under those groups.
    """
    taxonomy = taxonomy or TaxonomySource(Hierarchy.flat(labels))
    hierarchy, nodes = taxonomy.for_labels(labels)
    if isinstance(withhold, str):
        names = [withhold] if index_of(hierarchy).knows(withhold) else split_names(withhold)
        chosen = index_of(hierarchy).nodes(names, lambda _: "config.hierarchy.withhold")
    else:
        by_name = np.argsort(hierarchy.classes)
        count = max(round(withhold * len(by_name)), 1)
        chosen = np.random.default_rng(seed).permutation(by_name)[:count]
    is_kept = np.ones(hierarchy.num_classes, bool)
    is_kept[np.concatenate([*map(hierarchy.classes_under, chosen)])] = False
    if is_kept.sum() < 2:
        raise InputError("config.hierarchy.withhold must leave two classes or more to train on.")
    return np.array([not is_kept[hierarchy.classes_under(node)].any() for node in nodes])
