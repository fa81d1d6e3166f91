"""Which spellings of a name or a number are the same."""

import collections
import logging
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence

from hierjax.errors import listing

NO_LABEL = "-100"
"""The label of an example that has none, as PyTorch users write it."""

_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0+|,0)|-?\d(?:\.\d+)?[eE]\+\d\d")
_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]\d\d)?")
_DIGIT_OR_DOT = re.compile(r"[\d.]")
_SHORTEST_WORD = 3

_log = logging.getLogger("hierjax")


def whole(label: object) -> str:
    """A label or an id as text, without the decimals that pandas and NumPy add to a whole number.

    >>> [whole(label) for label in (1.0, "1.0", "1.000e+00", "007", "1.5", "cat")]
    ['1', '1', '1', '007', '1.5', 'cat']
    """
    text = str(label)
    if not text[-1:].isdecimal() or not (match := _WHOLE_NUMBER.fullmatch(text)):
        return text
    return match[1] or (str(int(float(text))) if float(text).is_integer() else text)


def as_labels(values: Iterable[object]) -> list[str]:
    """A column of labels or ids as text, each `whole`.

    Among other decimals, 1.0 is a code like them, and all stay as they are written.

    >>> as_labels([1, "1.0", "cat"]), as_labels(["1", "1.0", "1.1", "1.10"])
    (['1', '1', 'cat'], ['1', '1.0', '1.1', '1.10'])
    """
    texts = list(map(str, values))
    spelling = {text: whole(text) for text in set(texts)}
    if any(map(_DECIMAL.fullmatch, spelling.values())):
        return texts
    return [spelling[text] for text in texts]


def respelt(labels: Sequence[str], known: Iterable[str] = ()) -> list[str]:
    """Labels with one spelling for each whole number: a `known` one, or the shortest written.

    Unlike `as_labels` it makes up no spelling, so the classes of a stored run keep theirs.

    >>> respelt(["1", "1.0", "2.0", "3", "-100.0"], known=["3.0"])
    ['1', '1', '2.0', '3.0', '-100']
    """
    written = [NO_LABEL, *known, *sorted(set(labels), key=lambda label: (len(label), label))]
    first: dict[str, str] = {}
    pairs = zip(written, as_labels(written), strict=True)
    spelling = {label: first.setdefault(key, label) for label, key in pairs}
    return [spelling[label] for label in labels]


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


def spelling_variants(
    names: Sequence[str], *, scopes: Mapping[int, int] | None = None
) -> list[tuple[int, int]]:
    """The pairs of positions whose names differ only in spelling.

    With `scopes`, only its positions are looked at, and both must have the same scope.
    """
    spellings: dict[tuple[int, str], int] = {}
    pairs = []
    for node, scope in (dict.fromkeys(range(len(names)), 0) if scopes is None else scopes).items():
        first = spellings.setdefault((scope, loose(names[node].rstrip("."))), node)
        if names[first] != names[node]:
            pairs.append((first, node))
    return pairs
