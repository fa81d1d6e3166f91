"""The blocks that a report is made of. `page.html` has a macro for each class of block."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class TextTable:
    """Cells of plain text. The first `text_columns` say what a row is; the others hold numbers.

    `bold` has the row and the column of each cell to print in bold.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: int = 1
    bold: Collection[tuple[int, int]] = ()

    def if_varied(self) -> "TextTable | None":
        """None if all rows have the same numbers, and so say nothing."""
        numbers = {tuple(row[self.text_columns :]) for row in self.rows}
        return self if len(numbers) > 1 else None


@dataclass(frozen=True)
class Sentences:
    title: str
    sentences: Sequence[str]


@dataclass(frozen=True)
class Plot:
    """`draw` takes `ax=`. A plot whose size is not fixed grows to hold its labels."""

    title: str
    draw: Callable[..., object]
    caption: str = ""
    size: tuple[float, float] = (4.0, 2.9)
    is_fixed: bool = True


@dataclass(frozen=True)
class Listing:
    """A table, perhaps with pictures or texts beside each row. A "tree" or a "long" one scrolls."""

    table: TextTable
    pictures: Sequence[Sequence[np.ndarray | str]] = ()
    style: str = "table"


@dataclass(frozen=True)
class Bars:
    """For each name, the shares of answers that are exact, a group, the root and wrong."""

    title: str
    shares: Sequence[tuple[str, Sequence[float]]]
    caption: str


class Cell(NamedTuple):
    """A node, or a run of small siblings. Its position is in percent of the picture's width."""

    left: float
    width: float
    shade: int
    label: str
    tip: str
    anchor: str


@dataclass(frozen=True)
class Icicle:
    """A row of cells for each depth, with its label and its height in pixels."""

    title: str
    rows: Sequence[tuple[str, int, Sequence[Cell]]]
    scale: str
    legend: Sequence[str]
    caption: str


class Line(NamedTuple):
    """A node of an outline, which its children follow. `closes` counts the folds that end here."""

    label: str
    shade: int | None
    values: Sequence[str]
    anchor: str
    is_open: bool | None
    closes: int = 0


@dataclass(frozen=True)
class Outline:
    title: str
    header: Sequence[str]
    lines: Sequence[Line]
    caption: str


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: Sequence[tuple[np.ndarray | None, str, str]]
    caption: str


@dataclass(frozen=True)
class Downloads:
    """Files by name, with what they hold. One that is too large for the page has no content."""

    files: Sequence[tuple[str, str, bytes | None]]


@dataclass(frozen=True)
class Fold:
    title: str
    rows: Sequence["Row"]
    is_open: bool = False


Block = Sentences | Plot | Listing | Bars | Icicle | Outline | Gallery | Downloads | Fold
Row = list[Block]
Rows = Iterable[Iterable[Block | TextTable | None]]


def nonempty_rows(rows: Rows) -> list[Row]:
    """The rows without None and without empty tables. A bare table becomes a `Listing`."""
    kept = []
    for row in rows:
        blocks = (Listing(x) if isinstance(x, TextTable) else x for x in row if x is not None)
        kept.append([x for x in blocks if not isinstance(x, Listing) or x.table.rows])
    return [row for row in kept if row]


def folded(by_name: Mapping[str, Rows]) -> Rows:
    """One result's rows as they are. Of several, each folds away, and the first is open."""
    if len(by_name) == 1:
        return next(iter(by_name.values()))
    folds = [(name, kept) for name, rows in by_name.items() if (kept := nonempty_rows(rows))]
    return [[Fold(name, rows, is_open=index == 0)] for index, (name, rows) in enumerate(folds)]
