"""Reads the `y` of `fit`: checks its labels, and matches them to a taxonomy."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils.validation import column_or_1d

from hierjax.errors import InputError, suggest
from hierjax.estimators import wrappers
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.matching import one_spelling, respelt, whole
from hierjax.hierarchy.selection import Selection
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.kernels import sets
from hierjax.label_sets import (
    closed_upward,
    meant_nodes,
    most_specific,
    name_of_node,
    node_sets,
)

Y_FORMATS = ("names", "paths", "lists")

_LEAST_GAP = 0.02
_NOT_NAMES = "y must name the labels. MultiLabelBinarizer.inverse_transform does that."
_CONTAINERS = list | tuple | set | frozenset | np.ndarray


class Targets(NamedTuple):
    """The contents of `y`.

    Attributes:
      hierarchy: The taxonomy over the classes.
      classes: Each class as `y` writes it.
      ids: Each row's node, or for several labels a row of classes that is padded with -1.
      paths: For rows of a path, [K, levels]: each class's, padded with "".
      shares: For several labels, [K]: the share of the rows that each class is to account for.
      taxonomy: The whole taxonomy, as these labels settle its reading.
    """

    hierarchy: Hierarchy
    classes: np.ndarray
    ids: np.ndarray
    paths: np.ndarray | None = None
    shares: np.ndarray | None = None
    taxonomy: Taxonomy | None = None


def required(y: Iterable[object] | None) -> Iterable[object]:
    if y is None:  # scikit-learn's checks ask for these words.
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    return y


def form_of(
    y: Iterable[object], y_format: str | None, source: TaxonomySource | None, count: int
) -> str:
    """The stated form of `y`, or else the one that needs no guess."""
    if y_format is not None:
        return y_format
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] != 1:
        raise InputError(
            f"y has {shape[1]} columns. Set y_format='paths' if a row runs from the top of the "
            "hierarchy to one label, or y_format='lists' if it names several labels."
        )
    cells = y if isinstance(y, list | tuple) else np.asarray(y).ravel()
    if not any(isinstance(cell, _CONTAINERS) for cell in cells):
        return "names"
    if source is None:
        raise InputError(
            "y has lists of names, and there is no hierarchy. Give one, or set y_format to "
            "'paths' if each list runs from the top to one label, or else to 'lists'."
        )
    lists = {row for row in rows_of_names(y, count) if row[1:]}
    if lists and all(source.knows(row) or source.knows(row[::-1]) for row in lists):
        raise InputError(
            f"Each list in y is one path through the taxonomy, such as {list(min(lists))}. Set "
            "y_format='paths' if it stands for one label, or y_format='lists' if for several."
        )
    return "lists"


def read_targets(
    y: Iterable[object],
    is_used: np.ndarray,
    source: object,
    form: str,
    inner_labels: str,
    classes: Sequence[Hashable] | None = None,
) -> Targets:
    """`source` is a taxonomy. Without one the classes are flat, or lie where their paths say.

    `classes` names the labels that are numbers.
    """
    count = len(is_used)
    rows = [] if form == "names" else rows_of_names(y, count)
    if source is None:
        selection = None
    elif form == "names":
        written = np.asarray(y if classes is None else classes, object).ravel().tolist()
        selection = select(source, sorted(set(map(str, written))))
    else:
        selection = select(source, sorted(set(rows) if form == "paths" else set().union(*rows)))
    if form == "names":
        targets = _of_names(y, count, selection, inner_labels, classes)
    elif form == "paths":
        targets = _of_paths(rows, selection, inner_labels)
    else:
        targets = _of_lists(rows, is_used, selection)
    return targets._replace(taxonomy=selection.taxonomy if selection else None)


def select(source: object, labels: Iterable[Label]) -> Selection:
    """The reading of a taxonomy that these labels settle. Unknown ones are refused later."""
    taxonomy = source if isinstance(source, TaxonomySource) else TaxonomySource(source)
    return taxonomy.select(list(filter(taxonomy.knows, labels)))


def nodes_of(
    labels: Sequence[Label], hierarchy: Hierarchy, source: str = "y", *, only_classes: bool = False
) -> np.ndarray:
    """The node of each label in a model's hierarchy, which has only what training had."""
    index = index_of(hierarchy)
    for label in dict.fromkeys(labels):
        nodes = index.candidates(label)
        if not nodes or (only_classes and min(nodes) >= hierarchy.num_classes):
            shown = " > ".join(label) if isinstance(label, tuple) else str(label)
            hint = suggest(shown, hierarchy.names)
            raise InputError(
                f"{source}: training had no {shown!r}, so the model has no such class.{hint}"
            )
    return index.nodes(labels)


def _hierarchy_for(
    labels: Sequence[Label], selection: Selection, inner_labels: str
) -> tuple[Hierarchy, np.ndarray]:
    graph, ids = selection.for_labels(labels, inner_labels)
    return Hierarchy(graph, selection.taxonomy.cut), ids


def _of_names(
    y: Iterable[object],
    count: int,
    selection: Selection | None,
    inner_labels: str,
    classes: Sequence[Hashable] | None,
) -> Targets:
    spellings = frozenset() if selection is None else selection.labels.spellings
    labels, inverse = distinct_labels(y, count, spellings)
    if classes is None and selection is not None:
        wrappers.check_not_renumbered(labels, list(spellings))
    written = labels if classes is None else np.asarray(wrappers.with_names(labels, classes))
    names = [*map(str, written.tolist())]
    if selection is None:
        hierarchy, ids = Hierarchy.flat(names), np.arange(len(names), dtype=np.int32)
    else:  # A class that is a whole number is spelt as in the taxonomy.
        listed = [selection.names[node] for node in selection.labels.nodes(names, quiet=True)]
        names = [a if whole(a) == whole(b) else b for a, b in zip(listed, names, strict=True)]
        hierarchy, ids = _hierarchy_for(names, selection, inner_labels)
    wrappers.check_all_are_classes(len(labels), hierarchy.num_classes)
    firsts = np.unique(ids, return_index=True)[1][: hierarchy.num_classes]
    return Targets(hierarchy, labels[firsts], ids[inverse])


def distinct_labels(
    y: Iterable[object], count: int, listed: Collection[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's index among them.

    Labels that differ only in spelling are one, unless both are `listed`.
    """
    y = required(y)
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, object)  # Or NumPy would turn a NaN among words into the word "nan".
    array = column_or_1d(np.asarray(y), warn=True)
    check_length(len(array), count)
    values = array.tolist()
    for label in dict.fromkeys(values):
        if is_missing(label):
            row = next(row for row, value in enumerate(values) if value is label)
            raise InputError(f"y has no label in row {row}, but {label!r}. Drop such rows.")
        if isinstance(label, float | complex) and label != round(label.real):
            raise InputError(f"Unknown label type: y is continuous, with values such as {label}.")
    if all(isinstance(label, str) for label in values):
        array = np.array(one_spelling(respelt(values), set(listed)), array.dtype)
    try:
        return np.unique(array, return_inverse=True)
    except TypeError:  # Labels without an order, such as members of an enum, go by their names.
        ids = {label: index for index, label in enumerate(sorted(dict.fromkeys(values), key=str))}
        return np.fromiter(ids, object), np.array([ids[label] for label in values])


def rows_of_names(y: Iterable[object], count: int) -> list[tuple[str, ...]]:
    """Each row's names, without the blanks that pad a table."""
    if hasattr(y, "toarray"):
        raise InputError(_NOT_NAMES)
    rows = list(np.asarray(y, object) if hasattr(y, "shape") else y)
    check_length(len(rows), count)
    named = []
    for index, row in enumerate(rows):
        if not isinstance(row, _CONTAINERS):
            raise InputError(f"Each row of y must be a list of names, but row {index} is {row!r}.")
        named.append(tuple(str(name) for name in row if not is_missing(name)))
    distinct = list({name for row in named for name in row})
    if len({*map(len, named)}) == 1 and len(named[0]) > 2 and {*map(whole, distinct)} == {"0", "1"}:
        raise InputError(_NOT_NAMES)
    spelling = dict(zip(distinct, respelt(distinct), strict=True))
    return [tuple(spelling[name] for name in row) for row in named]


def _of_paths(
    rows: list[tuple[str, ...]], selection: Selection | None, inner_labels: str
) -> Targets:
    """A path that others continue is a coarse label."""
    if () in rows:
        raise InputError(f"y has no label in row {rows.index(())}. Drop such rows.")
    paths = sorted(set(rows))
    if selection is None:
        taxonomy = Taxonomy()
        ends = [taxonomy.path(path) for path in paths]
        selection = Selection(taxonomy)
        names: list[Label] = [selection.names[node] for node in ends]
    else:  # A class keeps the spelling of its last name, if that is enough to find it.
        index = selection.labels
        pairs = zip(paths, index.nodes(paths).tolist(), strict=True)
        names = [x[-1] if [*index.candidates(x[-1])] == [node] else x for x, node in pairs]
    hierarchy, ids = _hierarchy_for(names, selection, inner_labels)
    depth = max(map(len, paths))
    padded = np.array([path + ("",) * (depth - len(path)) for path in paths])
    id_of = dict(zip(paths, ids.tolist(), strict=True))
    of_rows = np.array([id_of[row] for row in rows], np.int32)
    firsts = np.unique(ids, return_index=True)[1][: hierarchy.num_classes]
    return Targets(hierarchy, np.array(hierarchy.classes), of_rows, padded[firsts])


def _of_lists(rows: list[tuple[str, ...]], is_used: np.ndarray, given: Selection | None) -> Targets:
    """The classes are the taxonomy's, and inner nodes where labels end or a union falls short."""
    if given is None:  # A taxonomy gives every spelling its node.
        written = [name for row in rows for name in row]
        usual = dict(zip(written, one_spelling(written), strict=True))
        rows = [tuple(usual[name] for name in row) for row in rows]
    labels = sorted({name for row in rows for name in row})
    if not labels:
        raise InputError("Every list in y is empty, so there is nothing to learn.")
    selection = given or select(Hierarchy.flat(labels), ())
    found = selection.labels.nodes(labels).tolist()
    node_of = dict(zip(labels, found, strict=True))

    def with_classes(more: Iterable[int]) -> tuple[Hierarchy, dict[int, int]]:
        """The hierarchy with these nodes of the taxonomy as classes too, and each one's id."""
        nodes = sorted({*more, *selection.listed.tolist()}, key=selection.names.__getitem__)
        hierarchy, _ = _hierarchy_for([selection.names[node] for node in nodes], selection, "class")
        return hierarchy, {node: index for index, node in enumerate(nodes)}

    full, index_by_node = with_classes(found)
    meant = meant_nodes(full)
    named = node_sets([[index_by_node[node_of[n]] for n in row] for row in rows], full)
    specific = most_specific(named, full)
    node_by_id = {int(meant[index]): node for node, index in index_by_node.items()}
    nodes = [node_by_id[node] for node in specific.indices.tolist()]
    gaps = _union_shortfall(named[np.flatnonzero(is_used)], full)
    gap_of = {name: gaps[node] for node, name in name_of_node(full).items() if gaps[node]}
    short = {node: gap_of[name] for node, name in enumerate(selection.names) if name in gap_of}
    hierarchy, index_by_node = with_classes([*nodes, *short])
    ids = np.full((len(rows), sets.sizes(specific).max()), -1, np.int32)
    owners = sets.owners(specific)
    ids[owners, np.arange(len(nodes)) - specific.indptr[owners]] = [index_by_node[n] for n in nodes]
    used = ids[is_used]
    shares = np.bincount(used[used >= 0], minlength=hierarchy.num_classes) / (len(used) + 1)
    for node, gap in short.items():
        shares[index_by_node[node]] = max(shares[index_by_node[node]], gap)
    return Targets(hierarchy, np.array(hierarchy.classes), ids, shares=shares)


def _union_shortfall(named: sets.Sets, hierarchy: Hierarchy) -> np.ndarray:
    """[nodes]: the share of rows under a node that independent children would not account for.

    Children that exclude one another, as one genre to a text, unite to less than their parent. A
    class of its own makes up for that. They are compared within the node's rows, which is where a
    model that finds the node has to divide them. Children that meet as often as chance has it over
    all rows need no such class.
    """
    counts, children = closed_upward(named, hierarchy).sum(axis=0), sets.children(hierarchy)
    total, parents = named.shape[0] + 1, sets.owners(children)
    absent = np.log1p(-counts[children.indices] / (counts[parents] + 1))
    gaps = np.exp(np.bincount(parents, absent, len(counts))) - 1 / (counts + 1)

    meetings = children @ counts - counts
    by_chance = children @ counts + total * np.expm1(children @ np.log1p(-counts / total))
    are_independent = (by_chance > 5) & (np.square(meetings - by_chance) < 4 * by_chance)
    gaps[: hierarchy.root + 1] = 0
    return np.where((gaps > _LEAST_GAP) & ~are_independent, gaps * counts / total, 0)


def check_length(labels: int, count: int) -> None:
    if labels != count:
        raise InputError(f"X has {count:,} rows, but y has {labels:,} labels.")


def is_missing(label: object) -> bool:
    if isinstance(label, str):
        return not label.strip()
    if isinstance(label, float):
        return not np.isfinite(label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")
