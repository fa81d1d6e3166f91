"""The classes in the headings of a table of scores, such as "prob_owl"."""

import itertools
import re
from collections.abc import Callable, Sequence


def only_counts(headings: Sequence[str]) -> bool:
    """Whether headings run 0, 1, 2, ... or V1, V2, ..., as in data frames without names."""
    if not headings or not (first := re.fullmatch(r"(\D*)([01])(\D*)", headings[0])):
        return False
    numbers = range(int(first[2]), int(first[2]) + len(headings))
    return list(headings) == [f"{first[1]}{number}{first[3]}" for number in numbers]


def without_affixes(headings: Sequence[str], knows: Callable[[str], bool]) -> list[str]:
    """Reads "prob_cat" or "P(cat)" as "cat", if that makes known names of the headings."""
    names = [heading.strip() for heading in headings]
    marks = list(re.finditer(r"[\W_]", names[0])) if names else []
    starts = ["", *(names[0][: mark.end()] for mark in marks)]
    for start, end in itertools.product(starts, ["", *(names[0][x.start() :] for x in marks)]):
        bare = [name.removeprefix(start).removesuffix(end) for name in names]
        is_shared = all(name.startswith(start) and name.endswith(end) for name in names)
        if is_shared and sum(map(knows, bare)) > 1 and not only_counts(bare):
            return bare
    return names
