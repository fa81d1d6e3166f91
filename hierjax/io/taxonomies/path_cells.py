"""Cells that hold a whole path, such as `animal/bird/crow` or QIIME's `k__A; p__B`."""

import re
from collections.abc import Sequence

SEPARATORS = (";", "->", ">", "|", "::", "--", "/", "\\")

_CONFIDENCE = re.compile(r"(?<=\S)\(\d+\)$")  # mothur writes it after a name.


def is_name(cell: str) -> bool:
    """False for an empty cell, and for an empty rank such as QIIME's `g__`."""
    return bool(cell) and not (cell[-1] == "_" and re.fullmatch(r"\w{0,3}__", cell))


def has_rank_prefix(name: str) -> bool:
    return name[1:3] == "__"


def find_separator(cells: Sequence[str]) -> str | None:
    """The separator of paths, if some cells are paths with the same start: a/b/c and a/d."""
    distinct = set(cells)
    text = "\n".join(distinct)
    misfits = {}  # For each separator, how many cells are neither a path nor the start of one.
    for mark in (mark for mark in SEPARATORS if mark in text and "://" not in text):
        paths = {cell for cell in distinct if mark in cell.strip(mark)}
        tops = {path.strip(mark).partition(mark)[0].strip() for path in paths}
        if len(tops) < len(paths) or tops & distinct or any(map(has_rank_prefix, tops)):
            misfits[mark] = len(distinct - paths - tops)
    return min(misfits, key=misfits.__getitem__, default=None)


def any_separator(cells: Sequence[str]) -> str | None:
    """The separator of cells that are known to be paths, even if no two start alike."""
    text = "\n".join(cells)
    return find_separator(cells) or next((mark for mark in SEPARATORS if mark in text), None)


def split_path(text: str, separator: str) -> list[str]:
    names = (name.strip() for name in text.split(separator))
    return [*filter(is_name, (_CONFIDENCE.sub("", x) if separator == ";" else x for x in names))]
