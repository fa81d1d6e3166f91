"""Finding nodes by the names that users give, however they spell them."""

import collections
import logging
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import numpy as np

from hierjax.errors import InputError, listing, suggest

_MAX_SUGGESTED_FROM = 50_000
_DIGIT_OR_DOT = re.compile(r"[\d.]")
_SHORTEST_WORD = 3

_log = logging.getLogger("hierjax")


def loose(name: str) -> str:
    """The name without its letter case, accents, separators between words or leading zeros."""
    if not name.isascii():
        name = unicodedata.normalize("NFKD", name).replace("\u2019", "'")
        name = re.sub("[\u0300-\u036f]", "", name)
    if name.isdecimal():
        return name.lstrip("0") or "0"
    if name.isalnum():
        return name.casefold()
    if not _DIGIT_OR_DOT.search(name):
        return "".join(name.casefold().replace("_", " ").replace("-", " ").split()) or name
    # A separator between digits stays: 1-11 is not 11-1.
    words = re.sub(r"(?<=\d)[\s_-]+(?=\d)|^-(?=\d)", "\0", name.strip().casefold())
    # R writes a dot for a space.
    return re.sub(r"[\s_-]+|(?<=[a-z])\.+(?=[a-z\s_])", "", words) or name


def has_words(label: str) -> bool:
    """Whether a label is more than a number or a short code, in which every character counts."""
    return sum(map(str.isalpha, label)) >= _SHORTEST_WORD


def one_spelling(labels: Sequence[str], listed: Container[str] = ()) -> list[str]:
    """The labels, with `Owl` and `owl` as one: spelt as `listed` has it, or else as most are.

    Labels that are both `listed` stay apart, as do numbers. So do short codes like `A` and `a`,
    unless the longer labels show that letter case means nothing.

    >>> one_spelling(["Owl", "owl", "owl", "Crane", "crane"], ["Crane", "crane"])
    ['owl', 'owl', 'owl', 'Crane', 'crane']
    >>> one_spelling(["A", "a", "owl"]), one_spelling(["No", "no", "no", "yes"])
    (['A', 'a', 'owl'], ['no', 'no', 'no', 'yes'])
    """
    counts = collections.Counter(labels)
    usual: dict[str, str] = {}
    merged = {}
    words = [label.lower() for label in counts if has_words(label) and label not in listed]
    ignores_case = len(set(words)) < len(words) or "yes" in words
    for label in sorted(counts, key=lambda x: (x not in listed, -counts[x], x)):
        if has_words(label) or (ignores_case and label.isalpha()):
            first = usual.setdefault(loose(label.rstrip(".")), label)
            if first != label and label not in listed:
                merged[label] = first
    if merged:
        pairs = [f"{label!r} as {first!r}" for label, first in merged.items()]
        _log.info("Took labels that differ only in spelling for one class: %s.", listing(pairs))
    return [merged.get(label, label) for label in labels]


def misspelt_twins(
    names: Sequence[str], *, scopes: Mapping[int, int] | None = None
) -> list[tuple[int, int]]:
    """The pairs of places whose names differ only in spelling.

    With `scopes`, only its places are looked at, and twins must have the same scope.
    """
    spellings: dict[tuple[int, str], int] = {}
    pairs = []
    for node, scope in (dict.fromkeys(range(len(names)), 0) if scopes is None else scopes).items():
        first = spellings.setdefault((scope, loose(names[node].rstrip("."))), node)
        if names[first] != names[node]:
            pairs.append((first, node))
    return pairs


def find_nodes(
    wanted: Iterable[object],
    names: Sequence[str],
    display_names: Sequence[str],
    is_class: np.ndarray,
) -> np.ndarray:
    """The node of each wanted name: as written if there is one, else loosely."""
    queries = [str(name) for name in wanted]
    found: dict[str, int] = {}

    def search(spelling: Callable[[str], str]) -> None:
        missing = {name: spelling(name) for name in queries if name not in found}
        if not missing:
            return
        # Candidates rank by: classes before inner nodes, then names before display names.
        candidates: dict[str, list[tuple[tuple[bool, int], int]]] = {
            key: [] for key in missing.values()
        }
        for kind, texts in enumerate([names, display_names]):
            for node, text in enumerate(texts):
                if (kind == 0 or text != names[node]) and (key := spelling(text)) in candidates:
                    candidates[key].append(((not is_class[node], kind), node))
        for name, key in missing.items():
            if ranked := sorted(candidates[key]):
                best = [node for rank, node in ranked if rank == ranked[0][0]]
                if len(best) > 1:
                    raise _ambiguous(name, [names[node] for node in best])
                found[name] = best[0]

    search(str)
    exact = len(found)
    search(loose)
    if missing := [name for name in dict.fromkeys(queries) if name not in found]:
        raise _unknown_names(missing, names, display_names)
    if inexact := list(found.items())[exact:]:
        pairs = [f"{name!r} to {display_names[node]!r}" for name, node in inexact]
        _log.info("Matched names that the taxonomy spells differently: %s.", listing(pairs))
    return np.array([found[name] for name in queries], np.int32)


def _ambiguous(name: str, options: Sequence[str]) -> InputError:
    return InputError(
        f"{name!r} could mean several nodes of the taxonomy. "
        f"Use one of {listing([repr(option) for option in options])}."
    )


def _unknown_names(
    missing: Sequence[str], names: Sequence[str], display_names: Sequence[str]
) -> InputError:
    """The error for names that no node has, with the nearest that exist."""
    first = missing[0]
    if len(qualified := [name for name in names if name.startswith(f"{first} (")]) > 1:
        return _ambiguous(first, qualified)
    known: Iterable[str] = dict.fromkeys([*names, *display_names])
    if len(names) > _MAX_SUGGESTED_FROM:
        known = [name for name in known if name[:2] == first[:2]][:_MAX_SUGGESTED_FROM]
    hint = suggest(first, known) or f" Its names look like {names[0]!r} and {names[-1]!r}."
    others = f" It also lacks {listing([*map(repr, missing[1:])])}." if missing[1:] else ""
    return InputError(f"The taxonomy has no {first!r}.{hint}{others}")
