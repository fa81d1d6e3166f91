"""Loading a hierarchy, on its own or for the names in a data set."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, listing
from hierjax.hierarchy.core import Hierarchy
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.matching import misspelt_twins
from hierjax.hierarchy.selection import Classes, Selection, class_names
from hierjax.io.class_lists import read_classes
from hierjax.io.paths import PathLike, as_path, file_of
from hierjax.io.taxonomies.formats import read_taxonomy


class TaxonomySource:
    """A taxonomy as the user names it, whose reading the labels of a data set help to settle."""

    def __init__(
        self,
        source: Any,
        *,
        format: str | None = None,
        columns: Sequence[str] | None = None,
        header: int | str | None = "auto",
    ) -> None:
        self.source = source
        with _naming(source):
            self._selection = _select(source, format or None, columns or None)

    def knows(self, label: Label) -> bool:
        """Whether some valid reading has a node for this label."""
        return self._selection.labels.knows(label)

    def select(self, labels: Sequence[Label] = ()) -> Selection:
        """The one reading that has these labels."""
        return self._selection

    def for_labels(
        self, labels: Sequence[Label], *, cut: str | None = None, inner_labels: str = "coarse"
    ) -> tuple[Hierarchy, np.ndarray]:
        """The hierarchy over a data set's distinct labels, and each one's node id in it."""
        selection = self.select(labels)
        with _naming(self.source):
            graph, ids = selection.for_labels(labels, inner_labels)
        return Hierarchy(graph, cut or selection.taxonomy.cut), ids


def load_hierarchy(
    source: Any,
    *,
    classes: Classes | os.PathLike[str] = None,
    cut: str | None = None,
    format: str | None = None,
    columns: Sequence[str] | None = None,
    header: int | str | None = "auto",
) -> Hierarchy:
    """Reads a taxonomy and cuts it into levels.

    Args:
        source: A file, a built-in name ("cifar100", "coco", "fashion_mnist", "imagenet"), a
            pandas frame, a NetworkX graph, parsed JSON or a `Hierarchy`.
        classes: The class names in the order of the logits, or a file that lists them. What the
            taxonomy has beyond them is dropped. "sorted" is the order of image folders, and
            "file" the source's own. A source that does not number its classes needs this before
            the hierarchy can meet scores.
        cut: "depth", "height" or "steps". None is the source's own, which is "depth" unless it
            was saved with another.
        format: Overrides what the shape suggests, as "lineage" or "child-parent" do.
            `hierjax show --help` lists them all.
        columns: The columns of a table to read, ranks from the top down. For a table without a
            header, a name for each of its columns, with "-" for one to skip.

    >>> hierarchy = load_hierarchy("cifar100")
    >>> [len(level) for level in hierarchy.levels]
    [100, 20, 8, 4, 2]
    >>> load_hierarchy("cifar100", classes=["rose", "shark", "tulip"]).levels[1].names
    ('flowers', 'fish')
    """
    with _naming(source):
        selection = _select(source, format, columns)
    if isinstance(classes, str | os.PathLike) and classes not in ("file", "sorted"):
        classes = _listed_classes(classes, selection)
    assert not isinstance(classes, os.PathLike)
    with _naming(source):
        return Hierarchy(selection.choose(classes), cut or selection.taxonomy.cut)


def hierarchy_for_data(
    source: Any,
    names: Iterable[Any],
    *,
    cut: str | None = None,
    format: str | None = None,
    columns: Sequence[str] | None = None,
    header: int | str | None = "auto",
    inner_labels: str = "coarse",
) -> tuple[Hierarchy, np.ndarray]:
    """The hierarchy over a data set's labels, and each one's node id in it."""
    taxonomy = TaxonomySource(source, format=format, columns=columns, header=header)
    return taxonomy.for_labels(class_names(names), cut=cut, inner_labels=inner_labels)


def with_node_classes(hierarchy: Hierarchy) -> Hierarchy:
    """The hierarchy with one more class, named after it, under each node with several children.

    Siblings that exclude one another unite to less than their parent's probability. Under a loss
    on the union, this class makes up the difference, which the siblings would otherwise have to.
    """
    has_class = hierarchy._topology.first_parent[hierarchy._graph.stand_ins]
    branching = np.flatnonzero(hierarchy._topology.children.sizes > 1)
    names = [hierarchy.names[x] for x in np.setdiff1d(branching, [hierarchy.root, *has_class])]
    return hierarchy_for_data(hierarchy, [*hierarchy.classes, *names], inner_labels="class")[0]


def _listed_classes(path: PathLike, selection: Selection) -> list[str]:
    """The classes in a file. Where it names the taxonomy's numbers, they are shown by its names."""
    if not as_path(file_of(path)).exists():
        raise InputError(
            f"classes is a list of names, 'sorted', 'file' or a file that lists them, and there is "
            f"no file {os.fspath(path)!r}."
        )
    names, shown = read_classes(path, is_value=selection.knows)
    for node, name in zip(selection.find(names).tolist() if shown else (), shown, strict=True):
        if (own := selection.taxonomy.display_names.setdefault(node, name)) != name:
            number = selection.names[node]
            raise InputError(f"{path} calls {number} {name!r}, but the taxonomy calls it {own!r}.")
    vars(selection).pop("labels", None)
    return names


def _select(source: Any, format: str | None, columns: Sequence[str] | None) -> Selection:
    selection = Selection(read_taxonomy(source, format, columns))
    if selection.taxonomy.is_checked:
        return selection
    tops = np.count_nonzero(selection.topology.parents.sizes == 0)
    leaves = np.count_nonzero(selection.topology.is_leaf)
    if format is None and tops > leaves:
        raise InputError(
            f"{_path_of(source) or 'The taxonomy'} has {tops:,} top nodes above only {leaves:,} "
            "leaves, so it may be upside down. Pass format='child-parent' to turn an edge "
            "list over, or else name its format, as in format='parent-child'."
        )
    if format is None and (twins := _split_groups(selection)):
        raise InputError(
            f"{_path_of(source) or 'The taxonomy'} has nodes that differ only in spelling: "
            f"{listing(twins)}. Spell them alike if they are one. If they are two, name the "
            "file's format with format=."
        )
    return selection


def _split_groups(selection: Selection) -> list[str]:
    """Typos that cut a group in two: twin groups under one parent, or a top node and its twin."""
    names, topology = selection.taxonomy.names, selection.topology
    parent = topology.first_parent
    inner = np.flatnonzero(~topology.is_leaf)
    pairs = misspelt_twins(names, scopes={node: int(parent[node]) for node in inner.tolist()})
    if selection.taxonomy.classes is None and np.count_nonzero(parent < 0) > 1:
        anywhere = misspelt_twins(names)
        pairs += [
            (a, b)
            for a, b in anywhere
            if (parent[a] < 0) != (parent[b] < 0) and a != parent[b] and b != parent[a]
        ]
    return [f"{names[a]!r} and {names[b]!r}" for a, b in pairs]


def _path_of(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Puts the file's name before a message that lacks it."""
    try:
        yield
    except InputError as error:
        path = _path_of(source)
        if not path or str(error).startswith((path, repr(path))):
            raise
        raise InputError(f"{path}: {error}") from None
