"""A data table's cells, stored by column, and the features that they hold."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from hierjax.errors import InputError, as_flag
from hierjax.io.data_tables.column_kinds import as_categories, as_cells, kind_of
from hierjax.io.data_tables.column_numbers import (
    DATE_ORDERS,
    DATES,
    Readings,
    choose_notations,
    differences,
    is_numeric,
    plain_readings,
    readings,
)
from hierjax.io.resolve import ambiguous
from hierjax.io.specs import Spec, option
from hierjax.io.tabular.arff import read_arff
from hierjax.io.tabular.grid import Grid, Table
from hierjax.io.tabular.rows import Row
from hierjax.paths import PathLike, suffix_of
from hierjax.settings.data import HCOCDataConfig

WEIGHT = "{instance weight}"
"""The heading of a column that `open_grid` adds to an ARFF file."""

_CELLS_PER_BLOCK = 2_000_000  # As separate strings, cells take ten times the memory of their text.
_MAX_MISSING_WORDS = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spelling(Spec):
    """How the user says that a table's numbers, dates and missing values are written."""

    decimal: str = option(setting="data.decimal", default="")
    date_order: str = option(setting="data.date_order", default="")
    missing: tuple[str, ...] = option(setting="data.missing", default=())

    @classmethod
    def of(cls, config: HCOCDataConfig) -> "Spelling":
        return cls(decimal=config.decimal, date_order=config.date_order, missing=config.missing)


def open_grid(path: PathLike) -> tuple[Grid, dict[str, str]]:
    """A data table's rows, and the kinds of its columns if the file declares them."""
    if suffix_of(path) != ".arff":
        return Grid.open(path), {}
    header, kinds, _ = read_arff(path)

    def rows() -> itertools.chain[Row]:
        return itertools.chain([Row(0, [*header, WEIGHT])], read_arff(path, with_weights=True).rows)

    return Grid(str(path), rows, is_named=True), dict(zip(header, kinds, strict=True))


class Cells:
    """A table's rows, or those given. A column is found by its heading, in any letter case."""

    def __init__(
        self, table: Table, headings: Sequence[str] = (), given: Sequence[Row] | None = None
    ) -> None:
        self.table, self.path, self.headings = table, table.path, list(headings or table.headings)
        self.lines: list[int] = []
        self._blocks: list[list[str]] = []
        rows = table.stream() if given is None else iter(given)
        while block := list(itertools.islice(rows, 1 + _CELLS_PER_BLOCK // max(table.width, 1))):
            self.lines += [row.line for row in block]
            columns = zip(*(row.cells for row in block), strict=True)
            self._blocks.append(list(map("\0".join, columns)))
        if not self.lines:
            raise InputError(f"{self.path} has no rows below its header.")
        counts = collections.Counter(self.headings)
        self._indices = {name: i for i, name in enumerate(self.headings) if counts[name] == 1}

    def index(self, name: str) -> int:
        return self._indices[name] if name in self._indices else self.table.index(name)

    def heading(self, name: str) -> str:
        """The heading as the file spells it."""
        return self.headings[self.index(name)]

    def sample(self, name: str) -> list[str]:
        """A column's first cells."""
        return self.table.column(self.index(name), self.table.sample)

    def column(self, name: str) -> list[str]:
        index = self.index(name)
        cells = "\0".join(block[index] for block in self._blocks).split("\0")
        if len(cells) != len(self.lines):
            raise InputError(f"{self.path}, column {name!r} holds a NUL character. Remove it.")
        return cells

    def where(self, name: str, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}, column {name!r}"

    def features(
        self, stated: Mapping[str, str], spelling: Spelling, *, is_new: bool
    ) -> tuple[np.ndarray, dict[str, str], dict[str, str]]:
        """[rows, columns], the kinds of those without numbers, and the notations of the others.

        Args:
          stated: The columns, each with its kind or its notation, or "" if its cells decide.
          spelling: How the user says that numbers and dates are written.
          is_new: Whether no model is trained yet, so that settings can still change the kinds.
        """
        numeric: dict[str, Readings] = {}
        kinds, words = {}, {}
        for name, known in stated.items():
            cells = self.column(name)
            may_be_plain = not spelling.missing and known not in ("category", "text", *DATES)
            if may_be_plain and (found := plain_readings(cells)):
                numeric[name] = found
                continue
            kind = known or kind_of(as_cells(cells, spelling.missing))
            if kind in ("category", "text"):
                texts = as_cells(cells)
                kinds[name], words[name] = kind, texts if kind == "text" else as_categories(texts)
                continue
            cells = as_cells(cells, spelling.missing)
            try:
                numeric[name] = readings(cells, functools.partial(self.where, name), known)
            except InputError as error:
                raise InputError(f"{error} {_advice(cells, spelling, is_new)}") from None

        given = spelling.decimal, spelling.date_order
        notations = choose_notations(numeric, stated, given, prefers_plain=not self._has_semicolons)
        table = np.empty((len(self.lines), len(stated)), object if kinds else float)
        for index, name in enumerate(stated):
            if name in kinds:
                table[:, index] = words[name]
                continue
            found = numeric.pop(name)
            if name not in notations:
                raise self._ambiguous(name, found, spelling)
            table[:, index] = values = found[notations[name]]
            if (rows := np.flatnonzero(np.isinf(values))).size:
                raise InputError(f"{self.where(name, rows[0])}: infinity cannot be learnt from.")
        return table, kinds, notations

    @property
    def _has_semicolons(self) -> bool:
        """Whether they separate the cells, as they do where 1.234 is a whole number."""
        grid = self.table.grid
        return grid.is_text and grid.by_lines().top[-1].cells[0].count(";") >= self.table.width - 1

    def _ambiguous(self, name: str, found: Readings, spelling: Spelling) -> InputError:
        shown = differences(found, as_cells(self.column(name), spelling.missing))
        ways: list[tuple[Spec, str]] = [
            (Spelling(date_order=x) if x in DATE_ORDERS else Spelling(decimal=x), text)
            for x, text in shown.items()
            if x != "plain"
        ]
        return ambiguous(f"{self.path}, column {name!r} can be read in {len(ways)} ways", ways)


def _advice(cells: Sequence[str], spelling: Spelling, is_new: bool) -> str:
    words = sorted(cell for cell in set(cells) if cell and not is_numeric(cell))
    advice = "Write the column in one notation, without units."
    if 0 < len(words) <= _MAX_MISSING_WORDS:
        flag = as_flag("data.missing", [*spelling.missing, *words])
        advice = f"Correct it or, if it stands for a missing value, pass {flag}."
    if is_new:
        advice += " A column without numbers goes in config.data.categories, .text or .drop."
    return advice
