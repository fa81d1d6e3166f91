"""The columns that identify a file's examples, and the join of two such columns."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.hierarchy.matching import as_labels
from hierjax.io.predictions.columns import Columns
from hierjax.io.predictions.headings import role_of
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.tabular.rows import SAMPLE_ROWS


class Ids(NamedTuple):
    """A column of ids. It `is_counter` if it only numbers the rows in order."""

    file: Columns
    heading: str
    cells: list[str]
    is_counter: bool

    @classmethod
    def of(cls, file: Columns, heading: str, cells: Sequence[object]) -> "Ids":
        texts = as_labels(cells)
        counts = (all(x == str(row) for row, x in enumerate(texts, start)) for start in (0, 1))
        return cls(file, heading, texts, any(counts))

    @property
    def are_unique(self) -> bool:
        return len(set(self.cells)) == len(self.cells)


def named_ids(file: Columns, names: Sequence[str]) -> list[Ids]:
    """The columns that --pair-by names."""
    cells = file.plain()
    return [Ids.of(file, k, cells[k]) for name in names for k in file.find(name) if k in cells]


def likely_ids(file: Columns, used: Sequence[str], vocabulary: Vocabulary) -> list[Ids]:
    """The unused columns that are headed as ids, or have a different value in each row."""

    def identifies(key: str, cells: list[str]) -> bool:
        if role_of(key):
            return role_of(key) == "id" and any(cells)
        kinds = set(map(vocabulary.kind, cells[:SAMPLE_ROWS]))
        return kinds <= {"integer", "text"} and len(set(cells) - {""}) == len(file)

    columns = file.plain().items()
    return [
        Ids.of(file, k, cells) for k, cells in columns if k not in used and identifies(k, cells)
    ]


def path_tail(path: str, parts: int = 1) -> str:
    return "/".join(path.replace("\\", "/").split("/")[-parts:])


def file_stem(path: str) -> str:
    return re.sub(r"\.[A-Za-z]\w{1,3}$", "", path_tail(path)).lstrip("0").casefold()


def _spellings(a: Ids, b: Ids) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """Both columns as they are, then with shorter and shorter paths."""
    yield "", a.cells, b.cells
    depth = min(min(len(re.split(r"[/\\]", cell)) for cell in ids.cells) for ids in (a, b))
    for parts in range(depth, 0, -1):
        left, right = ([path_tail(cell, parts) for cell in ids.cells] for ids in (a, b))
        yield ", without folders" if parts == 1 else ", by the ends of the paths", left, right
    left, right = (list(map(file_stem, ids.cells)) for ids in (a, b))
    yield ", without folders, extensions and letter case", left, right


def join(a: Ids, b: Ids) -> tuple[np.ndarray, str] | None:
    """The row in `b` of each id of `a`, if they are unique and one holds all of the other."""
    if a.cells == b.cells and (len(set(a.cells)) > 1 or a.are_unique):
        return np.arange(len(a.cells)), ""
    for how, left, right in _spellings(a, b):
        row_of = {key: row for row, key in enumerate(right)}
        rows = np.array([row_of.get(key, -1) for key in left])
        are_unique = len(row_of) == len(right) and len(set(left)) == len(left)
        if are_unique and np.sum(rows >= 0) == min(len(left), len(right)):
            return rows, how
        if rows.max() >= 0 and not how:  # A looser spelling would hide that some ids differ.
            break
    return None
