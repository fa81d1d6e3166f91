"""Tables in two steps: a `Grid` is a file's cells, and a `Table` is a grid with a stated header.

    grid = Grid.open(path)
    for header in grid.headers():   # The candidates, for the resolver
        table = grid.table(header)

A header is the number of its row, counted from 0 over the rows that are not blank, or None.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from hierjax.errors import InputError, suggest
from hierjax.io.tabular.cells import as_cell, column_key
from hierjax.io.tabular.records import RECORD_SUFFIXES, record_rows
from hierjax.io.tabular.rows import SAMPLE_ROWS, Row, iter_rows, line_rows, spaced_rows
from hierjax.io.tabular.workbooks import WORKBOOK_SUFFIXES
from hierjax.paths import PathLike, suffix_of

if TYPE_CHECKING:
    import pandas as pd

Header = int | None
GivenHeader = int | Literal["auto"] | None

TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES, ".parquet", ".jsonl", ".ndjson")
"""The endings of files that can only be tables. `suffix_of` looks through a further `.gz`."""

MAX_TITLE_ROWS = 10

_COMMENT = re.compile(r"#+\s|#+$|##|#q2:", re.IGNORECASE)


def as_header(given: object) -> GivenHeader:
    """What a user wrote for `header`: a row number, "none" or None, or "auto" or nothing."""
    text = str(given).strip().lower()
    if text.isdecimal():
        return int(text)
    words: dict[str, GivenHeader] = {"": "auto", "auto": "auto", "none": None, "false": None}
    if text not in (*words, "true"):
        raise InputError(f"A header is the number of its row, from 0, or none, but not {given!r}.")
    return words.get(text, 0)


def is_comment(row: Row) -> bool:
    return row.cells[0][:1] == "#" and _COMMENT.match(row.cells[0]) is not None


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """The rows of a file that are not blank, as text. Only its top is read until more is needed.

    Attributes:
      path: The file, or what to call the source in a message.
      stream: Gives all rows anew.
      is_named: Whether the container itself makes the first row a header, as Parquet does.
      is_text: Whether the rows are lines of a text file, which could be split in another way.
    """

    path: str
    stream: Callable[[], Iterable[Row]]
    is_named: bool = False
    is_text: bool = False

    @classmethod
    def open(cls, path: PathLike) -> "Grid":
        """A file of separated text, a workbook's sheet, Parquet, or JSON records or lines."""
        if suffix_of(path) in RECORD_SUFFIXES:
            return cls(str(path), functools.partial(record_rows, path), is_named=True)
        is_text = suffix_of(path) not in WORKBOOK_SUFFIXES
        return cls(str(path), functools.partial(iter_rows, path), is_text=is_text)

    @classmethod
    def of_rows(
        cls, path: PathLike, rows: Iterable[Iterable[object]], header: Sequence[object] = ()
    ) -> "Grid":
        """Values in memory. With a `header`, the first of the `rows` is on line 2."""
        values = itertools.chain([header] if len(header) else [], rows)
        numbered = (Row.of(line, map(as_cell, row)) for line, row in enumerate(values, start=1))
        filled = [row for row in numbered if row.cells]
        return cls(str(path), lambda: filled, is_named=len(header) > 0)

    @classmethod
    def of_records(cls, path: PathLike, records: Sequence[Mapping[str, object]]) -> "Grid":
        fields = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        return cls.of_rows(path, (map(record.get, fields) for record in records), fields)

    @classmethod
    def of_frame(cls, frame: "pd.DataFrame", name: str = "The frame") -> "Grid":
        """A pandas frame. Its column names are the header, unless they are only numbers."""
        is_unnamed = all(isinstance(column, int) for column in frame.columns)
        if any(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index()
        values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        return cls.of_rows(name, values, () if is_unnamed else list(frame.columns))

    @functools.cached_property
    def top(self) -> list[Row]:
        """The comments at the start, and the `SAMPLE_ROWS` rows after them."""
        rows, top = iter(self.stream()), []
        for row in rows:
            top.append(row)
            if not self._is_comment(row):
                break
        if not top:
            raise InputError(f"{self.path} is empty.")
        return [*top, *itertools.islice(rows, SAMPLE_ROWS)]

    @functools.cached_property
    def rows(self) -> list[Row]:
        """All rows, read once for every table of this grid."""
        return list(self.stream())

    def by_lines(self) -> "Grid":
        """The same text with each line as one cell, for names that hold commas."""
        stream = functools.partial(line_rows, self.path)
        return Grid(self.path, stream, is_text=True) if self.is_text else self

    def by_spaces(self) -> "Grid":
        """The same text split at spaces and tabs. Its rows may differ in length."""
        stream = functools.partial(spaced_rows, self.path)
        return Grid(self.path, stream, is_text=True) if self.is_text else self

    def headers(
        self,
        given: GivenHeader = "auto",
        is_header: Callable[[list[str]], bool] = lambda cells: False,
    ) -> list[Header]:
        """The rows that may be the header, and None if there may be none.

        Args:
          given: What the user said, which is final.
          is_header: An exact signature, such as "has the column that the user named". The first row
            near the top that has it is the only candidate.
        """
        if self.is_named:
            return [0]
        if given != "auto":
            return [given]
        start = self._after_comments
        near = range(max(start - 1, 0), min(start + MAX_TITLE_ROWS, len(self.top)))
        for index in near:
            if is_header(_uncommented(self.top[index].cells)):
                return [index]
        # A title is narrower than the table, so the header is wider than every row above it.
        widths = [len(row.cells) for row in self.top]
        widest = max(widths[start:], default=0)
        below = [index for index in near if index >= start]
        first = [index for index in below if widths[index] >= min(widest, 2)][:1]
        full = [index for index in below if widths[index] == widest][:1]
        if full and any(width < widest for width in widths[full[0] :][:3]):
            full = []
        # numpy.savetxt and QIIME write the header as a comment.
        commented = [start - 1] if start and widths[start - 1] == widest > 1 else []
        return list(dict.fromkeys([*first, *full, *commented, None]))

    def table(self, header: Header, *, ragged: bool = False) -> "Table":
        """The rows below a header. What stands above it is a title.

        Without a header, a title is the rows of one cell above a table that has no other such row.
        In a `ragged` table, rows may be that short, so it has no title.
        """
        if header is not None:
            if header >= len(self.top):
                raise InputError(f"{self.path} has no row {header} near its top to be the header.")
            cells = self.top[header].cells
            return Table(self, header + 1, cells if self.is_named else _uncommented(cells))
        start = self._after_comments
        is_short = [len(row.cells) == 1 for row in self.top[start:] if not is_comment(row)]
        titles = sum(1 for _ in itertools.takewhile(bool, is_short))
        has_title = not ragged and titles < len(is_short) and not any(is_short[titles:])
        return Table(self, start + (titles if has_title else 0), [])

    def _is_comment(self, row: Row) -> bool:
        return not self.is_named and is_comment(row)

    @property
    def _after_comments(self) -> int:
        return sum(1 for _ in itertools.takewhile(self._is_comment, self.top))


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The rows of a grid from the row `start` on. `header` is empty if there is none.

    Comments of one cell are left out, and so are repeats of the header, which joined files have.
    """

    grid: Grid
    start: int
    header: list[str]

    @property
    def path(self) -> str:
        return self.grid.path

    @property
    def left_out(self) -> list[str]:
        """The titles and comments above the table, for `report_reading`."""
        above = self.grid.top[: self.start - bool(self.header)]
        return [f"line {line} ({', '.join(filter(None, cells)):.40})" for line, cells in above]

    @functools.cached_property
    def sample(self) -> list[Row]:
        """The first rows, which cost no further reading."""
        return list(self._body(self.grid.top))

    @functools.cached_property
    def rows(self) -> list[Row]:
        """All rows as they are, so some may be shorter or longer than the header."""
        return list(self._body(self.grid.rows))

    @functools.cached_property
    def width(self) -> int:
        """The length of the header, or else of the longest row in the sample."""
        return len(self.header) or max((len(row.cells) for row in self.sample), default=0)

    def stream(self) -> Iterator[Row]:
        """All rows without keeping them. Each is padded to the table's width, and none is wider."""
        width = self.width
        for row in self._body(self.grid.stream()):
            if len(row.cells) > width:
                raise InputError(
                    f"{self.path}, line {row.line} has {len(row.cells)} cells, but the table has "
                    f"{width} columns. Name every column, and quote cells that hold the separator."
                )
            gap = width - len(row.cells)
            yield Row(row.line, row.cells + [""] * gap) if gap else row

    def _body(self, rows: Iterable[Row]) -> Iterator[Row]:
        rows = itertools.islice(rows, self.start, None)
        if self.grid.is_named:
            return rows
        # A row of data may well equal pandas' header 0,1,2.
        is_numbered = "".join(self.header).isdecimal()
        repeat = self.header if len(self.header) > 1 and not is_numbered else None
        is_wide = any(len(row.cells) > 1 for row in self.grid.top)
        return (
            row
            for row in rows
            if row.cells != repeat
            and not (is_comment(row) and (len(row.cells) == 1 or not is_wide))
        )

    def index(self, name: str) -> int:
        """The index of a column: by its heading in any letter case, or by its number from 1."""
        for spelling in (str, column_key):
            found = [i for i, cell in enumerate(self.header) if spelling(cell) == spelling(name)]
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns named {name!r}.")
            if found:
                return found[0]
        number = column_key(name).removeprefix("column")
        if number.isdecimal() and 1 <= int(number) <= self.width:
            return int(number) - 1
        hint = suggest(name, self.header) or f" Its columns are {self.headings!r:.200}."
        raise InputError(f"{self.path} has no column {name!r}.{hint}")

    def heading(self, index: int) -> str:
        """A column's heading, or else `column 2`, which `index` understands."""
        is_named = index < len(self.header) and self.header[index]
        return self.header[index] if is_named else f"column {index + 1}"

    @property
    def headings(self) -> list[str]:
        return list(map(self.heading, range(self.width)))

    def column(self, index: int, rows: Iterable[Row] | None = None) -> list[str]:
        """A column's cells, in all rows or in those given."""
        rows = self.rows if rows is None else rows
        return [cells[index] if index < len(cells) else "" for _, cells in rows]


def _uncommented(cells: list[str]) -> list[str]:
    """A header without the mark that makes it a comment. A heading `#` alone stays."""
    return [re.sub(r"^#+\s+(?=\S)", "", cells[0]), *cells[1:]]
