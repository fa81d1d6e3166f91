"""Loading a hierarchy, on its own or for the labels of a data set."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError, check_choice, listing, suggest
from hierjax.hierarchy import saved
from hierjax.hierarchy.core import Hierarchy, as_taxonomy
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.matching import spelling_variants
from hierjax.hierarchy.selection import Classes, Selection, class_names
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.class_lists import read_classes
from hierjax.io.resolve import ambiguous, report_reading, resolve, unreadable
from hierjax.io.specs import split_names
from hierjax.io.tabular.grid import as_header
from hierjax.io.taxonomies import readers
from hierjax.io.taxonomies.source import open_source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec
from hierjax.paths import PathLike, as_path, file_of, suffix_of

_FORMAT_OF = {"parent": "parent-id", "path": "paths", "code": "codes"}


class _Candidate(NamedTuple):
    """A valid reading, and why the user must confirm it, if so."""

    reading: Reading
    selection: Selection
    doubt: str


class TaxonomySource:
    """A taxonomy as the user names it, whose reading the labels of a data set help to settle.

    It holds every valid reading. The arguments are those of `load_hierarchy`.
    """

    def __init__(
        self,
        source: object,
        *,
        format: str | None = None,
        columns: Sequence[str] | None = None,
        header: int | str | None = "auto",
    ) -> None:
        self.source = source
        self._given = _given_spec(format, columns, header)
        self._path, self._is_reported = _path_of(source) or "The taxonomy", False
        self._candidates: dict[TaxonomySpec, _Candidate] = {}
        self._only: Selection | None = None  # For a source that needs no spec.
        with _with_path(source):
            if isinstance(source, Taxonomy):  # Read once, for several lists of classes.
                self._only = Selection(source)
            elif isinstance(source, Hierarchy):
                self._only = Selection(as_taxonomy(source))
            elif isinstance(source, str) and source in readers.BUILTINS:
                self._only = Selection(readers.read_builtin(source))
            else:
                self._read(source)

    def _read(self, given: object) -> None:
        if (path := _path_of(given)) and not suffix_of(path) and not as_path(path).exists():
            raise InputError(
                f"{path!r} is neither a file nor a built-in taxonomy "
                f"({', '.join(readers.BUILTINS)})." + suggest(path.lower(), readers.BUILTINS)
            )
        source = open_source(given, self._given)
        if saved.is_saved(source.document):
            self._only = Selection(saved.read_saved(source.document))
            return
        errors = []
        for proposal in readers.propose(source, self._given):
            if (spec := proposal.spec) in self._candidates:
                continue
            try:
                reading = readers.read(source, spec)
                selection = Selection(reading.taxonomy)
                self._candidates[spec] = _Candidate(reading, selection, proposal.doubt)
            except InputError as error:
                errors.append((spec, error))
        if not self._candidates:
            raise unreadable(self._path, errors)

    def knows(self, label: Label) -> bool:
        """Whether some valid reading has a node for this label."""
        selections = (
            [self._only] if self._only else [c.selection for c in self._candidates.values()]
        )
        return any(selection.labels.knows(label) for selection in selections)

    def select(self, labels: Sequence[Label] = ()) -> Selection:
        """The one reading that has these labels. Readings may differ where no label lies."""
        if self._only:
            return self._only
        known = [x for x in labels if self.knows(x)] if len(self._candidates) > 1 else []
        candidates = self._best_for(known)
        spec, chosen = resolve(
            self._path,
            candidates,
            candidates.__getitem__,
            preview=_preview,
            meaning=lambda candidate: _meaning(candidate.selection, known),
            doubt=lambda _, candidate: candidate.doubt,
        )
        reading, selection, _ = chosen
        stray = "" if len(labels) else reading.stray
        if not self._given.format and (fault := reading.fault or stray or _typos(selection)):
            cause = f"{self._path}: {fault}. Otherwise it is read as it stands"
            raise ambiguous(cause, [(spec, _preview(chosen))])
        if _path_of(self.source) and not self._is_reported:
            report_reading(self._path, reading.how, reading.left_out)
            self._is_reported = True
        return selection

    def _best_for(self, labels: Sequence[Label]) -> dict[TaxonomySpec, _Candidate]:
        """The readings whose classes are exactly these labels.

        Failing that, those with a class among the labels, and then those that merely have them all.
        """
        tiers: list[dict[TaxonomySpec, _Candidate]] = [{}, {}, {}]
        for spec, candidate in self._candidates.items() if labels else ():
            found = list(map(candidate.selection.labels.candidates, labels))
            nodes, classes = set().union(*found), set(candidate.selection.listed.tolist())
            if all(found):
                tiers[0 if nodes == classes else 1 if nodes & classes else 2][spec] = candidate
        return next(filter(None, tiers), self._candidates)

    def load(
        self, classes: Classes | os.PathLike[str] = None, *, cut: str | None = None
    ) -> Hierarchy:
        """The hierarchy over some classes, which are given as to `load_hierarchy`."""
        if isinstance(classes, str | os.PathLike) and classes not in ("file", "sorted"):
            classes = self._listed_classes(classes)
        assert not isinstance(classes, os.PathLike)
        if classes is None or isinstance(classes, str):
            selection = self.select()
        else:
            selection = self.select(classes := class_names(classes))
        with _with_path(self.source):
            return Hierarchy(selection.choose(classes), cut or selection.taxonomy.cut)

    def _listed_classes(self, path: PathLike) -> list[str]:
        """The classes in a file. Where it names the taxonomy's numbers, they go by its names."""
        if not as_path(file_of(path)).exists():
            raise InputError(
                "classes is a list of names, 'sorted', 'file' or a file that lists them, and there "
                f"is no file {os.fspath(path)!r}."
            )
        numbers, names = read_classes(path, is_value=self.knows)
        if names:
            selection = self.select(numbers)
            for node, name in zip(selection.labels.nodes(numbers).tolist(), names, strict=True):
                if (other := selection.taxonomy.display_names.setdefault(node, name)) != name:
                    raise InputError(
                        f"{path} calls {selection.names[node]} {name!r}, but the taxonomy calls "
                        f"it {other!r}."
                    )
            del selection.labels  # It is built again, with these names.
        return numbers

    def for_labels(
        self, labels: Sequence[Label], *, cut: str | None = None, inner_labels: str = "coarse"
    ) -> tuple[Hierarchy, np.ndarray]:
        """The hierarchy over a data set's distinct labels, and each one's node id in it."""
        selection = self.select(labels)
        with _with_path(self.source):
            graph, ids = selection.for_labels(labels, inner_labels)
        return Hierarchy(graph, cut or selection.taxonomy.cut), ids


def load_hierarchy(
    source: object,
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
        format: The file's format, such as "lineage" or "child-parent". `hierjax show --help`
            lists them all.
        columns: The columns of a table to read, ranks from the top down, and others by their
            role, as in "id=code". For a table without a header, a name for each of its columns,
            with "-" for one to skip.
        header: The row of a table's header, counted from 0 without blank rows, or None.

    A file that can be read in several ways is refused with the arguments for each, unless all ways
    agree on the given classes.

    >>> hierarchy = load_hierarchy("cifar100")
    >>> [len(level) for level in hierarchy.levels]
    [100, 20, 8, 4, 2]
    >>> load_hierarchy("cifar100", classes=["rose", "shark", "tulip"]).levels[1].names
    ('flowers', 'fish')
    """
    taxonomy = TaxonomySource(source, format=format, columns=columns, header=header)
    return taxonomy.load(classes, cut=cut)


def with_node_classes(hierarchy: Hierarchy) -> Hierarchy:
    """The hierarchy with one more class, named after it, under each node with several children.

    The union of siblings that exclude one another is less probable than their parent. Under a loss
    on the union, the added class takes up that difference, so that the siblings need not.
    """
    has_class = hierarchy._topology.first_parent[hierarchy._graph.stand_ins]
    branching = np.flatnonzero(hierarchy._topology.children.sizes > 1)
    names = [hierarchy.names[x] for x in np.setdiff1d(branching, [hierarchy.root, *has_class])]
    labels = [*hierarchy.classes, *names]
    return TaxonomySource(hierarchy).for_labels(labels, inner_labels="class")[0]


def _given_spec(format: str | None, columns: Sequence[str] | None, header: object) -> TaxonomySpec:
    format = (format or "").lower().replace("_", "-")
    if format:
        check_choice(format, readers.FORMATS, "format")
    names = split_names(columns) if isinstance(columns, str) else () if columns is None else columns
    entries = tuple(str(name).strip() for name in names)
    roles = {entry.partition("=")[0] for entry in entries if "=" in entry}
    if roles and format in ("", "edges", "mapping"):
        format = next((_FORMAT_OF[role] for role in _FORMAT_OF if role in roles), "lineage")
    return TaxonomySpec(format=format, header=as_header(header), columns=entries)


def _meaning(selection: Selection, labels: Sequence[Label]) -> tuple[object, ...]:
    """The graph above these labels, or the whole one. What its root is called does not matter."""
    named = {node: str(x) for x in labels for node in selection.labels.candidates(x)}
    graph = (
        selection.keep(np.array([*named]), [*named.values()])[0]
        if named
        else selection.choose("file")
    )
    root = graph.num_classes
    return graph.names[:root], graph.names[root + 1 :], graph.edges.tobytes()


def _preview(candidate: _Candidate) -> str:
    """The number of classes, and the lineage of the first one."""
    taxonomy, parents = candidate.selection.taxonomy, candidate.selection.topology.first_parent
    lineage = [int(candidate.selection.listed[0])]
    while parents[lineage[-1]] >= 0:
        lineage.append(int(parents[lineage[-1]]))
    names = (f"{taxonomy.display_names.get(n, taxonomy.names[n]):.30}" for n in reversed(lineage))
    count = len(candidate.selection.listed)
    return f"{count:,} {'class' if count == 1 else 'classes'}, starting with {' > '.join(names)}"


def _typos(selection: Selection) -> str:
    """Typos that split a group: two spellings under one parent, or one of them at the top."""
    names, topology = selection.taxonomy.names, selection.topology
    parent = topology.first_parent
    inner = np.flatnonzero(~topology.is_leaf)
    pairs = spelling_variants(names, scopes={node: int(parent[node]) for node in inner.tolist()})
    if selection.taxonomy.classes is None and np.count_nonzero(parent < 0) > 1:
        pairs += [
            (a, b)
            for a, b in spelling_variants(names)
            if (parent[a] < 0) != (parent[b] < 0) and a != parent[b] and b != parent[a]
        ]
    variants = listing([f"{names[a]!r} and {names[b]!r}" for a, b in pairs])
    return f"{variants} differ only in spelling. Spell them alike if they are one" if pairs else ""


def _path_of(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


@contextlib.contextmanager
def _with_path(source: object) -> Iterator[None]:
    """Puts the file's name before a message that lacks it."""
    try:
        yield
    except InputError as error:
        path = _path_of(source)
        if not path or str(error).startswith((path, repr(path))):
            raise
        raise InputError(f"{path}: {error}") from None
