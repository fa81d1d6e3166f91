"""Finds possible mistakes in a hierarchy."""

import collections
from collections.abc import Iterable, Iterator

import numpy as np

from hierjax.errors import listing
from hierjax.hierarchy.core import Hierarchy
from hierjax.hierarchy.matching import spelling_variants
from hierjax.hierarchy.names import GROUP_SUFFIX, QUALIFIED

_PLACEHOLDERS = ("na", "n/a", "nan", "none", "null", "unknown", "?")


def oddities(hierarchy: Hierarchy) -> Iterator[str]:
    """One sentence for each kind of oddity, with a few examples."""
    shown = hierarchy.display_names
    parents, children = hierarchy.edges.T

    def named(nodes: Iterable[int]) -> list[str]:
        return [repr(shown[node]) for node in nodes]

    sizes = [len(level) for level in hierarchy.levels]
    idle = [str(level) for level in range(1, len(sizes)) if sizes[level] >= sizes[level - 1]]
    shallow = children[(parents == hierarchy.root) & (children < hierarchy.num_classes)]
    bare = [
        match.group(1) if (match := QUALIFIED.fullmatch(name)) else name
        for name in hierarchy.names
        if not name.endswith(GROUP_SUFFIX)
    ]
    variants = spelling_variants(hierarchy.names)

    findings = {
        "Levels with no fewer groups than the one below": idle,
        "Nodes with several parents, which make this a DAG": named(
            np.flatnonzero(np.bincount(children) > 1)
        ),
        "Classes that also stand above other classes": named(hierarchy._graph.stand_ins),
        "Classes in no group": named(shallow) if len(sizes) > 1 else [],
        "Names that several nodes share": _repeated(bare),
        "Display names that several classes share": _repeated(shown[: hierarchy.num_classes]),
        "Names that differ only in spelling": [" and ".join(named(pair)) for pair in variants],
        "Names that may stand for a missing value, kept as nodes": [
            repr(name) for name in dict.fromkeys(bare) if name.lower() in _PLACEHOLDERS
        ],
    }
    for finding, examples in findings.items():
        if examples:
            yield f"{finding}: {listing(examples)}."


def _repeated(names: Iterable[str]) -> list[str]:
    return [repr(name) for name, count in collections.Counter(names).items() if count > 1]
