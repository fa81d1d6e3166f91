"""The blocks that a report is made of. `page.html` has a macro for each `template`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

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

    def if_varied(self) -> "TextTable":
        """Without its rows if they all have the same numbers, and so say nothing."""
        numbers = {tuple(row[self.text_columns :]) for row in self.rows}
        return self if len(numbers) > 1 else TextTable("", (), [])


@dataclass(frozen=True)
class Sentences:
    template: ClassVar[str] = "sentences"
    title: str
    sentences: Sequence[str]


@dataclass(frozen=True)
class Plot:
    """`draw` takes `ax=`. A plot whose size is not fixed grows to hold its labels."""

    template: ClassVar[str] = "plot"
    title: str
    draw: Callable[..., object]
    caption: str = ""
    size: tuple[float, float] = (4.0, 2.9)
    is_fixed: bool = True


@dataclass(frozen=True)
class Listing:
    """A table, perhaps with pictures or texts beside each row. A "tree" or a "long" one scrolls."""

    template: ClassVar[str] = "table"
    table: TextTable
    pictures: Sequence[Sequence[np.ndarray | str]] = ()
    style: str = "table"


@dataclass(frozen=True)
class Bars:
    """For each name, the shares of answers that are exact, a group, the root and wrong."""

    template: ClassVar[str] = "bars"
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

    template: ClassVar[str] = "icicle"
    title: str
    rows: Sequence[tuple[str, int, Sequence[Cell]]]
    scale: str
    legend: Sequence[str]
    caption: str


class Line(NamedTuple):
    """A node of an outline. The lines of its children follow it, and the last `closes` folds."""

    label: str
    shade: int | None
    values: Sequence[str]
    anchor: str
    is_open: bool | None
    closes: int = 0


@dataclass(frozen=True)
class Outline:
    template: ClassVar[str] = "outline"
    title: str
    header: Sequence[str]
    lines: Sequence[Line]
    caption: str


@dataclass(frozen=True)
class Gallery:
    template: ClassVar[str] = "gallery"
    title: str
    pictures: Sequence[tuple[np.ndarray | None, str, str]]
    caption: str


@dataclass(frozen=True)
class Downloads:
    """Files by name, with what they hold. One that is too large for the page has no content."""

    template: ClassVar[str] = "downloads"
    files: Sequence[tuple[str, str, bytes | None]]


@dataclass(frozen=True)
class Fold:
    template: ClassVar[str] = "fold"
    title: str
    rows: Sequence["Row"]
    is_open: bool = False


Block = Sentences | Plot | Listing | Bars | Icicle | Outline | Gallery | Downloads | Fold
Row = list[Block]
