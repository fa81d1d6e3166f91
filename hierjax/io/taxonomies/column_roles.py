"""A taxonomy's table below its header, and the roles that a spec gives to its columns."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.hierarchy.matching import as_labels, whole
from hierjax.hierarchy.taxonomy import tidy
from hierjax.io.tabular.cells import MISSING, as_number
from hierjax.io.tabular.grid import Grid, Header, Table, is_comment
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.headings import LINNAEAN_RANKS, key_of, kind_of
from hierjax.io.taxonomies.path_cells import is_name
from hierjax.io.taxonomies.spec import counted

ROLES = (
    *("id", "name", "display_name", "alias", "path", "code"),
    *("parent", "child", "class_index", "taxon_rank"),
)
SKIP = "-"

_MEMBERS = re.compile(r"children|members|(sub|fine)?(classes|categories)")
_BRACKETED = re.compile(r"\(.*\)|\[.*]")


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """A spec refers to a column by `address`. `title` is its heading, or the user's name for it."""

    address: str
    title: str
    cells: list[str]

    @functools.cached_property
    def key(self) -> str:
        return key_of(self.title)

    @functools.cached_property
    def kind(self) -> str:
        return kind_of(self.title)

    @functools.cached_property
    def values(self) -> set[str]:
        return {*self.cells} - {""}

    @functools.cached_property
    def names(self) -> list[str]:
        """The cells, with empty ranks such as `g__` as empty text."""
        gaps = {value for value in self.values if not is_name(value)}
        return ["" if cell in gaps else cell for cell in self.cells] if gaps else self.cells

    @functools.cached_property
    def has_numbers(self) -> bool:
        """Whether all cells that are filled hold whole numbers."""
        return all(x.isdecimal() or whole(x).removeprefix("-").isdecimal() for x in self.values)

    @functools.cached_property
    def has_word_above_numbers(self) -> bool:
        numbers = (as_number(x) for x in self.cells if x.lower() not in MISSING)
        is_word = self.cells[0].lower() not in MISSING and next(numbers) is None
        return is_word and next(numbers, None) is not None and None not in numbers

    @property
    def is_unique(self) -> bool:
        """Whether every row has a value of its own."""
        return len(self.values) == len(self.cells)

    def entry(self, role: str = "") -> str:
        """The column as an entry of a spec's `columns`. Without a role it is a rank."""
        if not role and self.title not in ("", self.address):
            role = "rank" if self.title in ROLES else self.title
        elif not role and self.kind not in ("", "rank", "edge_end"):
            role = "rank"
        return f"{role}={self.address}" if role else self.address


def entries(ranks: Iterable[Column] = (), /, **roles: Column | None) -> tuple[str, ...]:
    """The `columns` of a spec with these ranks and roles."""
    with_roles = (column.entry(role) for role, column in roles.items() if column)
    return (*(rank.entry() for rank in ranks), *with_roles)


def with_heading(columns: Sequence[Column], *keys: str) -> Column | None:
    """The column with the first of these headings that any has."""
    return next((column for key in keys for column in columns if column.key == key), None)


class Layout(NamedTuple):
    """A table with the columns that a spec names: the ranks in its order, the others by role."""

    body: "Body"
    ranks: list[Column]
    roles: dict[str, Column]

    def required(self, *roles: str) -> list[Column]:
        if not {*roles} <= {*self.roles}:
            wanted = " and ".join(f"{role}=COLUMN" for role in roles)
            raise InputError(f"The columns of {self.body.path} must include {wanted}.")
        return [self.roles[role] for role in roles]

    @property
    def left_out(self) -> list[str]:
        used = {column.address for column in (*self.ranks, *self.roles.values())}
        unused = [c.address for c in self.body.columns if c.address not in used and c.values]
        return self.body.left_out + unused


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """The rows of a table that hold nodes, with one name to a cell."""

    table: Table
    rows: list[Row]
    left_out: list[str]

    @classmethod
    def of(cls, grid: Grid, header: Header) -> "Body":
        table = grid.table(header, ragged=True)
        rows, left_out = [row for row in table.rows if not is_comment(row)], table.left_out
        if not rows:
            raise InputError(f"{grid.path} has a header and no rows below it.")
        width = max(len(row.cells) for row in rows)
        is_narrow = len(table.header) < min(len(row.cells) for row in rows)
        if table.header and not grid.is_named and (is_narrow or len(table.header) == 1 < width):
            table = Table(grid, table.start, [])  # It is a title.
            left_out = table.left_out
        elif header and table.header:  # A row above the header may head the last columns alone.
            more = grid.top[header - 1].cells[len(table.header) : width]
            table = Table(grid, table.start, table.header + more)
        for line, cells in rows if table.header and width > len(table.header) else ():
            if len(cells) > len(table.header):
                raise InputError(
                    f"{grid.path}, line {line} has {len(cells)} cells, but the header has "
                    f"{len(table.header)}. Name every column, and quote names that hold the "
                    "separator."
                )
        if not all("".join(row.cells).isascii() for row in rows):
            rows = [Row(line, list(map(tidy, cells))) for line, cells in rows]
        body = cls(table, rows, left_out)._without_units()
        return body._without_synonyms()._with_lists_unpacked()

    @property
    def path(self) -> str:
        return self.table.path

    @functools.cached_property
    def columns(self) -> list[Column]:
        header = self.table.header
        keys = list(map(key_of, header))
        # pandas' header 0,1,2 names nothing.
        titles = [] if all(key.isdecimal() or not key for key in keys) else header
        columns = []
        for index in range(len(header) or max(len(row.cells) for row in self.rows)):
            title = titles[index] if titles and keys[index] else ""
            is_usable = title and header.count(title) == 1 and "=" not in title
            address = title if is_usable else f"column{index + 1}"
            columns.append(Column(address, title, self.table.column(index, self.rows)))
        return columns

    def column(self, name: str) -> Column:
        """A column by its heading, or by its number from 1."""
        found = [column for column in self.columns if column.address == name]
        return found[0] if found else self.columns[self.table.index(name)]

    def layout(self, entries: Sequence[str]) -> Layout:
        layout = Layout(self, [], {})
        for entry in entries:
            role, _, name = entry.partition("=") if "=" in entry else ("", "", entry)
            column = self.column(name)
            if role in layout.roles:
                raise InputError(f"Only one column of {self.path} can have the role {role!r}.")
            if role in ROLES:
                layout.roles[role] = column
            else:
                title = column.title if role in ("", "rank") else role
                layout.ranks.append(dataclasses.replace(column, title=title))
        return layout

    @functools.cached_property
    def without_higher_taxa(self) -> "Body":
        """Without the rows that a checklist of species may have for genera and families."""
        column = with_heading(self.columns, "taxonrank", "category")
        ranks = [] if column is None else list(map(str.lower, column.cells))
        if "species" not in ranks:
            return self
        higher = LINNAEAN_RANKS[: LINNAEAN_RANKS.index("species")]
        return self._without([rank in higher for rank in ranks], "rows of higher taxa")

    def _without_units(self) -> "Body":
        """Drops a first row in which each cell is in brackets, or is a word above numbers."""
        if not self.table.header or len(self.rows) < 3:
            return self
        filled = [column for column in self.columns if column.cells[0].lower() not in MISSING]
        for column in filled:
            is_bracketed = _BRACKETED.fullmatch(column.cells[0])
            if is_bracketed and not any(map(_BRACKETED.fullmatch, column.cells[1:])):
                continue
            if column.kind not in ("", "note") or not column.has_word_above_numbers:
                return self
        if not filled or any(
            c.cells[0] in other.cells[1:] for c in filled for other in self.columns
        ):
            return self
        return Body(
            self.table, self.rows[1:], [*self.left_out, f"line {self.rows[0].line} (units)"]
        )

    def _without_synonyms(self) -> "Body":
        """Without Darwin Core's rows for names that are no longer in use."""
        accepted = with_heading(self.columns, "acceptednameusageid")
        taxon = with_heading(self.columns, "taxonid")
        if status := with_heading(self.columns, "taxonomicstatus"):
            is_synonym = [bool(re.search("synonym|misapplied", x, re.I)) for x in status.cells]
        elif accepted and taxon:
            ids = zip(as_labels(accepted.cells), as_labels(taxon.cells), strict=True)
            is_synonym = [new != old and new.lower() not in MISSING for new, old in ids]
        else:
            return self
        if all(is_synonym):
            raise InputError(f"{self.path} lists only synonyms.")
        return self._without(is_synonym, "synonyms")

    def _without(self, is_dropped: Sequence[bool], what: str) -> "Body":
        rows = [row for row, drop in zip(self.rows, is_dropped, strict=True) if not drop]
        return Body(self.table, rows, self.left_out + counted(what, sum(is_dropped)))

    def _with_lists_unpacked(self) -> "Body":
        """A row for each name, where a column lists a group's members or a node's parents."""
        for index, column in enumerate(self.columns):
            if not (_MEMBERS.fullmatch(column.key) or column.kind == "parent"):
                continue
            text = "".join(column.values)
            if not (mark := next((x for x in ";|," if x in text), None)):
                continue
            lists = [[x.strip(" []'\"") for x in c.strip(mark).split(mark)] for c in column.cells]
            others = [other for other in self.columns if other is not column]
            if column.kind == "parent":  # Each has a row, or else the mark is part of a name.
                named = set().union(*lists) - {""}
                is_list = any(named <= c.values and not column.values <= c.values for c in others)
            else:
                groups = [c.cells for c in others if c.kind in ("rank", "parent")]
                is_list = len({*zip(*groups, strict=True)}) == len(self.rows)
            if is_list:
                rows = [
                    Row(line, [*cells[:index], name, *cells[index + 1 :]])
                    for (line, cells), names in zip(self.rows, lists, strict=True)
                    for name in names
                ]
                return Body(self.table, rows, self.left_out)
        return self
