"""`LabelIndex`: the one way from a label, however it is written, to a node of a taxonomy."""

import collections
import copy
import functools
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, listing, suggest
from hierjax.hierarchy.matching import loose, whole
from hierjax.hierarchy.names import QUALIFIED
from hierjax.hierarchy.topology import Topology

Label = Any  # Text, a number, or a path of those as a tuple or a list.
_Key = str | tuple[str, ...]

_MAX_SUGGESTED_FROM = 50_000
_PATH_SEPARATORS = ("->", ">", "\u2192", "\u203a", "::", ";", "|", "/", "\\")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_PRINTED_SEQUENCE = re.compile(rf"[(\[]\s*(?:(?:{_QUOTED})[\s,]*)+[)\]]")
_EMPTY_STEP = re.compile(r"([a-z]?__)?")  # QIIME writes `g__` for no genus.

_log = logging.getLogger("hierjax")


class LabelIndex:
    """Finds the node that a label means.

    A label is, in this order:

    1. a node's name, display name or alias, exactly as written;
    2. one of those in another spelling: letter case, accents, separators, `007` or `7.0` for `7`;
    3. a path, as a tuple or as text such as `bird > crow`, which tells equal names apart;
    4. a number into a class list, in an index from `with_class_list`.

    A class wins over an inner node of the same name. A label that still fits several nodes is
    refused.

    Args:
      names: Each node's unique name, such as `other (bird)` for one of several called `other`.
      display_names: Each node's readable name.
      is_class: Which nodes are classes.
      topology: The edges between the nodes.
      aliases: Further names of some nodes.
      stand_ins: The classes that stand for the inner node above them.
    """

    def __init__(
        self,
        names: Sequence[str],
        display_names: Sequence[str],
        is_class: np.ndarray,
        topology: Topology,
        aliases: Mapping[str, int] | None = None,
        stand_ins: Iterable[int] = (),
    ) -> None:
        self.names, self.display_names, self.is_class = names, display_names, is_class
        self._topology, self._aliases = topology, aliases or {}
        self._stand_in_of = {int(topology.first_parent[node]): int(node) for node in stand_ins}
        self._by_number: Mapping[str, Label] = {}

    def with_class_list(self, classes: Sequence[Label], first: int = 0) -> "LabelIndex":
        """An index in which whole numbers count through `classes`, whatever nodes are called."""
        index = copy.copy(self)
        index._by_number = {str(number): name for number, name in enumerate(classes, first)}
        return index

    def knows(self, label: Label) -> bool:
        """Whether the label fits any node. It may fit several."""
        return bool(self.candidates(label))

    def has_name(self, label: Label) -> bool:
        """Whether the label is the name of a node in some spelling, rather than a path to one."""
        return not _is_sequence(label) and bool(
            self._by_name(str(label)) or self._shared(str(label))
        )

    @functools.cached_property
    def spellings(self) -> frozenset[str]:
        """Every name exactly as the taxonomy writes it."""
        return frozenset(self._exact)

    def node(self, label: Label) -> int:
        return int(self.nodes([label])[0])

    def nodes(
        self,
        labels: Iterable[Label],
        where: Callable[[int], str] | None = None,
        *,
        quiet: bool = False,
    ) -> np.ndarray:
        """The node of each label. One line lists those that are spelt differently, unless `quiet`.

        `where(i)` says where label i stands, for the error on one that fits no node or several.
        """
        keys = [_key(label) for label in labels]
        found = {key: self.candidates(key) for key in dict.fromkeys(keys)}
        if unclear := [key for key, nodes in found.items() if len(nodes) != 1]:
            place = f"{where(keys.index(unclear[0]))}: " if where else ""
            raise InputError(place + self._explain(unclear, found))
        if not quiet:
            self._report_spellings(found)
        return np.array([found[key][0] for key in keys], np.int32)

    def candidates(self, label: Label) -> Sequence[int]:
        """The nodes that a label may mean: none, one, or several that nothing tells apart."""
        key = _key(label)
        if self._by_number and isinstance(key, str) and (number := whole(key)).isdecimal():
            name = self._by_number.get(loose(number))
            return () if name is None else self._by_text(_key(name))
        return self._by_text(key)

    def _by_text(self, key: _Key) -> Sequence[int]:
        if isinstance(key, tuple):
            return self._by_path(key)
        if nodes := self._by_name(key) or self._shared(key):
            return nodes
        return list(dict.fromkeys(node for path in as_paths(key) for node in self._by_path(path)))

    def _by_name(self, name: str) -> Sequence[int]:
        """The best of the nodes with this name: classes first, and then names before the others."""
        entries = self._exact.get(name) or self._loose.get(_spelling(name), [])
        if len(entries) < 2:
            return [node for _, node in entries]
        best = min(rank for rank, _ in entries)
        return list(dict.fromkeys(node for rank, node in entries if rank == best))

    def _shared(self, name: str) -> Sequence[int]:
        """The nodes that were all called `name`, before their ancestors were added to it."""
        nodes = self._unqualified.get(_spelling(name), ())
        return nodes if len(nodes) > 1 else ()

    def _by_path(self, path: tuple[str, ...]) -> Sequence[int]:
        """The nodes at the end of a path. It may skip ranks, or repeat its last name as padding."""
        steps = [self._any_named(name) for name in path]
        tops = self._tops
        # A path may start above the taxonomy: at a root that it only implies, or has left out.
        unknown = next((place for place, nodes in enumerate(steps) if nodes), len(steps))
        is_root = len(tops) == 1 and unknown < len(steps) and tops <= steps[unknown]
        if unknown and (is_root or (unknown == 1 and loose(path[0]) == "root")):
            steps = steps[unknown:]
        if not steps or not all(steps):
            return ()
        ranks = {node: self._fit(node, steps) for node in steps[-1]}
        fitting = [
            (rank, not self.is_class[node], node) for node, rank in ranks.items() if rank < 3
        ]
        best = (node for *rank, node in sorted(fitting) if tuple(rank) == min(fitting)[:2])
        return list(dict.fromkeys(self._stand_in_of.get(node, node) for node in best))

    def _fit(self, end: int, steps: Sequence[set[int]]) -> int:
        """How a path leads to a node: 0 from the top, 1 step by step, 2 with gaps, 3 not at all."""
        parents = self._topology.parents
        close, far = {end}, {end}
        for nodes in reversed(steps[:-1]):
            close = nodes & {int(parent) for node in close for parent in parents.row(node)}
            far = nodes & self._at_or_above(far)
        if close:
            is_top = any(self._tops & {node, *parents.row(node).tolist()} for node in close)
            return 0 if (is_top if len(self._tops) == 1 else self._tops & close) else 1
        return 2 if far else 3

    def _at_or_above(self, nodes: set[int]) -> set[int]:
        found, frontier = set(nodes), nodes
        while frontier:
            rows = (self._topology.parents.row(node).tolist() for node in frontier)
            frontier = {parent for row in rows for parent in row} - found
            found |= frontier
        return found

    def _any_named(self, name: str) -> set[int]:
        """Every node that a step of a path may mean."""
        key = _spelling(name)
        entries = self._exact.get(name) or self._loose.get(key, [])
        return {*(node for _, node in entries), *self._unqualified.get(key, ())}

    @functools.cached_property
    def _tops(self) -> set[int]:
        return set(np.flatnonzero(self._topology.parents.sizes == 0).tolist())

    @functools.cached_property
    def _exact(self) -> dict[str, list[tuple[int, int]]]:
        """For each name its nodes, with a rank: the lowest wins."""
        ranks = np.where(self.is_class, 0, 2).tolist()
        table = {name: [(ranks[node], node)] for node, name in enumerate(self.names)}
        for node, name in enumerate(self.display_names):
            if name != self.names[node]:
                table.setdefault(name, []).append((ranks[node] + 1, node))
        for name, node in self._aliases.items():
            table.setdefault(name, [(4, node)])
        return table

    @functools.cached_property
    def _loose(self) -> dict[str, list[tuple[int, int]]]:
        table: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
        for name, entries in self._exact.items():
            table[_spelling(name)] += entries
        return table

    @functools.cached_property
    def _unqualified(self) -> dict[str, list[int]]:
        table = collections.defaultdict(list)
        for node, name in enumerate(self.names):
            if name[-1] == ")" and (match := QUALIFIED.fullmatch(name)):
                table[_spelling(match[1])].append(node)
        return table

    def _report_spellings(self, found: Mapping[_Key, Sequence[int]]) -> None:
        pairs = [
            f"{key!r} to {self.display_names[node]!r}"
            for key, (node,) in found.items()
            if isinstance(key, str) and key not in self._exact and not self._by_number
            if whole(key) != whole(self.names[node]) and self._by_name(key)
        ]
        if pairs:
            _log.info("Matched names that the taxonomy spells differently: %s.", listing(pairs))

    def _explain(self, unclear: Sequence[_Key], found: Mapping[_Key, Sequence[int]]) -> str:
        """Why the first of these labels has no single node."""
        first = unclear[0]
        shown = " > ".join(first) if isinstance(first, tuple) else first
        if nodes := found[first]:
            options = listing([repr(self.names[node]) for node in nodes])
            return (
                f"{shown!r} could mean several nodes of the taxonomy. Use one of {options}, or "
                "give its path."
            )
        if self._by_number and isinstance(first, str) and whole(first).isdecimal():
            if (name := self._by_number.get(loose(whole(first)))) is None:
                low, *_ = numbers = list(self._by_number)
                return f"The class list runs from {low} to {numbers[-1]}, so it has no {shown}."
            first = shown = str(name)
        paths = [first] if isinstance(first, tuple) else as_paths(first)
        for path in (path for path in paths if any(map(self._any_named, path))):
            lacking = [name for name in path if not self._any_named(name)]
            if not lacking:
                end = next(n for n in range(1, len(path)) if not self._by_path(path[: n + 1]))
                above = " > ".join(path[:end])
                return f"In the taxonomy, {path[end]!r} does not lie under {above!r}."
            return f"The taxonomy has no {lacking[0]!r}, in {shown!r}.{self._hint(lacking[0])}"
        others = [repr(key) for key in unclear[1:] if not found[key]]
        also = f" It also lacks {listing(others)}." if others else ""
        return f"The taxonomy has no {shown!r}.{self._hint(shown)}{also}"

    def _hint(self, name: str) -> str:
        known: Iterable[str] = self._exact
        if len(self.names) > _MAX_SUGGESTED_FROM:
            known = [text for text in known if text[:2] == name[:2]][:_MAX_SUGGESTED_FROM]
        examples = f" Its names look like {self.names[0]!r} and {self.names[-1]!r}."
        return suggest(name, known) or examples


def as_paths(text: str) -> list[tuple[str, ...]]:
    """The ways in which a text may be a path, without the empty steps that pad one.

    >>> as_paths("bird > crow"), as_paths("('bird', 'crow', '')"), as_paths("crow")
    ([('bird', 'crow')], [('bird', 'crow')], [])
    """
    if _PRINTED_SEQUENCE.fullmatch(text):
        splits = [[name[1:-1] for name in re.findall(_QUOTED, text)]]
    else:
        separators = [mark for mark in _PATH_SEPARATORS if mark in text]
        splits = [text.split(mark) for mark in separators if mark != ">" or "->" not in text]
    return [path for path in map(_as_path, splits) if path]


def _as_path(steps: Iterable[object]) -> tuple[str, ...]:
    names = (str(step).strip() for step in steps if step is not None and step == step)
    return tuple(name for name in names if not _EMPTY_STEP.fullmatch(name))


def _is_sequence(label: Label) -> bool:
    return isinstance(label, tuple | list) or (isinstance(label, np.ndarray) and label.ndim > 0)


def _key(label: Label) -> _Key:
    if type(label) is str:
        return label
    return _as_path(label) if _is_sequence(label) else str(label)


def _spelling(name: str) -> str:
    return loose(whole(name))
