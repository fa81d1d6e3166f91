"""A taxonomy before its format is known: lines of text, a table below its header, or a document."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hierjax.errors import InputError, suggest
from hierjax.hierarchy.taxonomy import Taxonomy, tidy
from hierjax.io.cells import column_key, is_header_word, match_all, unquoted
from hierjax.io.rows import SAMPLE_ROWS, Row, iter_rows
from hierjax.io.tables import Table, TableHead, find_header, is_comment

SKIP = "-"
JOINTS = (";", "->", ">", "|", "::", "/", "\\")
CELLS = re.compile(r"\t|[,;|]\S")
"""What shows that a line has several cells. A comma before a space may be part of a name."""
TIER = re.compile(r"(level|lvl|l|tier|depth|rank)\d+")

_PARENT_WORDS = ("parent", "hypernym", "broader", "subclassof")
_IS_A = r"\s(?:is[ _-]an?|_hypernym)\s"
# The marks that people type between names. Each comes with what may stand before it, and the share
# of lines above which it counts: in a list of paths, the top nodes have no mark.
_MARKS = (
    (r"-+>|=>|→|<-+|←", "", 0.5),
    (r"\s[<>»\u203a]\s", "", 0.3),
    (r"(?<=\S):\s", r"^[^\t,;|]*", 0.99),
    (r"\s=\s", r"^[^\t,;|]*", 0.99),
    (r"(?<=\D)\s[-\u2013]\s", r"^(?!.*[\t,;|]).*", 0.99),
    (_IS_A, r"^(?!.*[,;|])[^\t]*", 0.99),
)
_ASIDES = re.compile(r"^[-*•]\s+|\s#\s\D.*")  # A bullet, or a comment.
_LABEL = re.compile(r"(?:^|\s\s+|\t)([a-zA-Z][\w-]*): ")
_LIST_COLUMNS = re.compile(r"children|members|(sub|fine)?(classes|categories)")
_OWN_COLUMNS = re.compile("(id|code|index|idx|name|description)$")  # These differ in every row.
_ID_FIRST = re.compile(
    r"(\d+|\S+?(?=,|\s+:|\s+\w+__|(?<=\d) - ))(?:\s+[-:\u2013]\s+|[,:]\s*|\s+)(.+)"
)


class Reading(NamedTuple):
    """A taxonomy, and how it was read in a few words."""

    taxonomy: Taxonomy
    how: str


@dataclasses.dataclass
class Source:
    """What the recognisers and readers work on.

    Attributes:
      format: The format that the user named. It also settles doubts about single rows.
      columns: The columns that the user named.
      lines: The number and text of a file's lines that are not blank.
      document: Parsed JSON or YAML.
      fields: The keys of a document that is a flat list of records.
      rows: The rows of a sheet, a frame or a document, and in `header` their keys.
      has_lists: Whether a mark sets each row's first name apart from the others.
      shapes: The formats of table that it fits, once that is known.
      left_out: What the reading does not use. Readers add to it.
    """

    path: str
    format: str | None
    columns: Sequence[str]
    lines: Sequence[tuple[int, str]] = ()
    document: Any = None
    fields: Sequence[Any] = ()
    rows: list[Row] | None = None
    header: Sequence[str] = ()
    has_lists: bool = False
    shapes: Sequence[str] = ()
    left_out: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_table(self) -> bool:
        return self.document is None or self.rows is not None

    @functools.cached_property
    def cells(self) -> list[list[str]]:
        return [row.cells for row in self.table.rows]

    @functools.cached_property
    def table(self) -> Table:
        """The rows of data under their header, if any, or under the columns that the user named."""
        if not self.is_table:
            asked = "columns=" if self.columns else f"format={self.format!r}"
            raise InputError(f"The taxonomy is nested, so {asked} does not fit it.")
        rows = _text_rows(self) if self.rows is None else self.rows
        if not self.lines or not all(text.isascii() for _, text in self.lines):
            rows = _cleaned(rows)
        table = Table(self.path, rows, list(self.header)) if self.header else self._headed(rows)
        if not table.rows:
            raise InputError(f"{self.path} has a header and no rows below it.")
        for line, cells in table.rows if table.header else ():
            if len(cells) > len(table.header):
                raise InputError(
                    f"{self.path}, line {line} has {len(cells)} cells, but the header has "
                    f"{len(table.header)}. Name every column, and quote names that hold the "
                    "separator."
                )
        return _unpacked(self._chosen(table) if self.columns else table)

    @functools.cached_property
    def keys(self) -> list[str]:
        """The header as `column_key` spells it, without a namespace such as Darwin Core's."""
        return [column_key(re.sub(r"^(\w+:|http.*/)(?=\w)", "", c)) for c in self.table.header]

    def leave_out(self, count: int, what: str) -> None:
        if count:
            self.left_out.append(f"{what} ({count:,})")

    def leave_out_columns(self, table: Table, used: Sequence[int | None]) -> None:
        unused = sorted({*range(table.width)} - {*used})
        self.left_out += [table.heading(place) for place in unused if any(table.column(place))]

    def _headed(self, rows: list[Row]) -> Table:
        wanted = [name for name in self.columns if name != SKIP]
        head = find_header(rows, self.path, headings=wanted, ragged=True)
        table = head.table(self._has_header(head))
        self.left_out += head.left_out
        rows = [row for row in table.rows if not is_comment(row)]
        # Files that were joined repeat their header. But "parent" may be a node with a "child".
        others = [row for row in rows if row.cells != table.header] if table.header else rows
        is_edge = len(table.header) == 2 and any({*r.cells} & {*table.header} for r in others)
        rows = rows if is_edge else others
        self.leave_out(len(table.rows) - len(rows), "comments and repeated headers")
        header = table.header
        while rows and not any(header[:1]) and not any(row.cells[0] for row in rows):
            header, rows = header[1:], [Row(line, cells[1:]) for line, cells in rows]
        if header and not self.columns and header == list(map(str, range(len(header)))):
            header = []  # pandas' numbers name nothing.
        elif header[:2] == ["", "0"] and not self.columns:
            header, rows = [], [Row(line, cells[1:]) for line, cells in rows if cells[1:]]
        return Table(self.path, rows if header else _with_ids_apart(rows), header)

    def _has_header(self, head: TableHead) -> bool:
        line, cells = head.first
        if sorted(map(column_key, cells)) == ["child", "parent"]:
            return True
        # A group or two may be named by a number, which makes no heading of the word above them.
        numbers = {cell for row in head.sample for cell in row.cells if cell.isdecimal()}
        is_named = self.columns or any(c.isdecimal() or is_header_word(c) for c in cells)
        is_chance = head.has_header and not is_named and 0 < len(numbers) < 3
        if (head.has_header is not None and not is_chance) or len(cells) == 1:
            return bool(head.has_header)
        if not self.columns and all(is_header_word(cell, wholly=True) for cell in cells):
            keys = list(map(column_key, cells))
            if parent_columns(keys) or all(map(TIER.fullmatch, keys)):
                return True
            ranks = [f"rank{place + 1}" for place in range(len(cells))]
            raise head.doubt(
                f"For a header, pass columns={cells}. For data, name the columns otherwise, as in "
                f"columns={['parent', 'child'] if len(cells) == 2 else ranks}."
            )
        if self.format is None and _is_stranger(cells, head.table(True).rows):
            raise InputError(
                f"{self.path}, line {line} ({', '.join(cells):.80}) shares no name with the other "
                f"rows. If it is a header, pass columns={cells}. If not, name the format with "
                "format=."
            )
        return False

    def _chosen(self, table: Table) -> Table:
        """The named columns of a table with a header, or a table without one under these names."""
        names = [name for name in self.columns if name != SKIP]
        width = table.width
        are_headings = {*map(column_key, names)} <= {*map(column_key, table.header)}
        if table.header and (are_headings or len(self.columns) != width):
            places = list(map(table.index, names))
        elif len(self.columns) == width:
            places = [place for place, name in enumerate(self.columns) if name != SKIP]
        else:
            raise InputError(
                f"{self.path} has {width} columns and no header with these names, so columns= must "
                f"name all {width} in order, with {SKIP!r} for one to skip."
                + suggest(self.columns[0], table.rows[0].cells)
            )
        self.leave_out_columns(table, places)
        chosen = zip(table.rows, *map(table.column, places), strict=True)
        rows = [Row(row.line, cells) for row, *cells in chosen if any(cells)]
        if not rows:
            raise InputError(f"{self.path} has nothing in the columns {names}.")
        self.leave_out(len(table.rows) - len(rows), "rows that are empty in these columns")
        return Table(self.path, rows, names)


def parent_columns(keys: Sequence[str]) -> list[int]:
    """The columns that name a parent. With a grandparent beside them, the table is a lineage."""
    if any("grand" in key or (key.startswith("parent") and key[-1].isdigit()) for key in keys):
        return []
    return [i for i, key in enumerate(keys) if key == "isa" or any(w in key for w in _PARENT_WORDS)]


def is_flat(values: Any) -> bool:
    return not any(isinstance(value, Mapping | list | tuple) for value in values)


def as_rows(values: Sequence[Sequence[Any]]) -> list[Row]:
    """Rows of Python values as the text that a CSV file would hold."""

    def text(value: Any) -> str:
        if value is None or value != value or not is_flat([value]):
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    rows = (Row.of(line, map(text, cells)) for line, cells in enumerate(values, start=1))
    return [row for row in rows if row.cells]


def are_linked_families(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows are a parent and its children: some child has a row, and it is no lineage's."""
    if max(map(len, rows)) < 3:
        return False
    own = {row[0]: list(row) for row in rows}
    if any(own[row[0]] != row for row in rows):
        return False
    children = [name for row in rows for name in row[1:] if name]
    linked = {
        name
        for row in own.values()
        for place, name in enumerate(row)
        if name != row[0] and name in own and own[name] != row[place : place + len(own[name]) + 1]
    }
    repeats = len(children) - len(set(children))
    is_dag = 2 * len(linked) >= len(own) and 2 * repeats < len(children)
    return bool(linked) and (not repeats or is_dag)


def path_joint(cells: Sequence[str]) -> str | None:
    """What joins the ranks, if these are paths such as animal/bird/crow, which share their tops.

    A group may have a slash in its name, as in "cats/dogs", but then all its classes agree.
    """
    text = "\n".join(cells)
    counts = {joint: sum(joint in cell for cell in cells) for joint in JOINTS if joint in text}
    for joint in sorted(counts, key=lambda joint: -counts[joint]):
        paths = [cell.strip(joint) for cell in cells if joint in cell.strip(joint)]
        if 3 * len(paths) > len(cells) and not any("://" in path for path in paths):
            distinct = {*paths, *(cell for cell in cells if joint not in cell)}
            tops = {path.partition(joint)[0].strip() for path in distinct}
            are_shared = len(tops) < len(distinct) or all("__" in top for top in tops)
            if are_shared and (2 * len(paths) > len(cells) or joint != "/"):
                return joint
    return None


def _text_rows(source: Source) -> list[Row]:
    """Cells as in any table or, as people type them, between arrows, after colons or by spaces."""
    lines = [pair for pair in source.lines if pair[1][:2] != "# "]
    sample = [unquoted(text.strip()) for _, text in lines[:: 1 + len(lines) // SAMPLE_ROWS]]

    def share(pattern: re.Pattern[str] | str) -> float:
        return len([*filter(re.compile(pattern).search, sample)]) / max(len(sample), 1)

    labels = {tuple(_LABEL.findall(text)) for text in sample}
    if len(labels) == 1 and len(header := labels.pop()) > 1:  # RCV1's "parent: A  child: B".
        source.header = header
        return [Row.of(line, _LABEL.split(text.strip())[2::2]) for line, text in lines]
    # Within the cells of a table, an arrow is part of a name or a path.
    marks = _MARKS[2:] if share(CELLS) >= 0.9 else _MARKS
    mark = next((mark for mark, before, least in marks if share(before + mark) > least), None)
    split: Callable[[str], list[str]] | None = re.compile(mark).split if mark else None
    if share("/") > 0.5 and share("/") > share("[\t,;|>]") and share(" ") < 0.9:
        mark, split = None, str.splitlines  # Each line is one path.
    elif not mark and not share('[\t,;|"]') and (source.format or share(r"\s\S+\s")):
        words = [text.split() for _, text in lines]
        if source.format == "children" or (words and are_linked_families(words)):
            split = str.split
    if mark == _IS_A:
        source.header = ["child", "parent"]
    if split is None:
        return list(iter_rows(source.path, spaces=True))
    source.leave_out(len(source.lines) - len(lines), "comments")
    lines = [(line, _ASIDES.sub("", unquoted(text.strip()))) for line, text in lines]
    rows = [Row.of(line, map(unquoted, split(text))) for line, text in lines]
    rows = [row for row in rows if row.cells]
    tops = collections.Counter(cells[0] for _, cells in rows)
    if mark and len(tops) == len(rows) and all(len(cells) == 2 for _, cells in rows):
        source.has_lists = True  # Each parent once, and then a list.
        return [Row.of(line, [top, *re.split("[,;]", rest)]) for line, (top, rest) in rows]
    is_alone = mark and len(rows) > 1 and len(rows[0].cells) == tops[rows[0].cells[0]] == 1
    if is_alone and is_header_word(rows[0].cells[0], wholly=True):
        source.left_out.append(f"the header {rows.pop(0).cells[0]!r}")
    return rows


def _list_column(header: Sequence[str], keys: Sequence[str]) -> tuple[int, list[int]]:
    """A column that is headed as a list of members, and those of their groups, if there are any."""
    listing = [place for place, key in enumerate(keys) if _LIST_COLUMNS.fullmatch(key)]
    if len(keys) == 2 and 1 in listing:
        return 1, [0]
    if len(keys) < 3 or not listing:
        return 0, []
    named = (i for i, name in enumerate(header) if is_header_word(name, wholly=True))
    return listing[0], [i for i in named if i != listing[0] and not _OWN_COLUMNS.search(keys[i])]


def _unpacked(table: Table) -> Table:
    """With one name to a cell, where a column lists a node's children or its ancestors' ids."""
    keys = list(map(column_key, table.header))
    place, above = _list_column(table.header, keys)
    lists = table.column(place) if above else []
    joint = next((j for j in ";|," if any(j in cell for cell in lists)), None)
    if joint and len({*zip(*map(table.column, above), strict=True)}) == len(lists):
        rows = [
            Row.of(line, [*cells[:place], name, *cells[place + 1 :]])
            for (line, cells), names in zip(table.rows, lists, strict=True)
            for name in filter(None, (name.strip(" []'\"") for name in names.split(joint)))
        ]
        return Table(table.path, rows, table.header if keys[2:] else ["parent", "child"])
    if "ancestry" in keys and not parent_columns(keys):  # As iNaturalist writes it: 48460/1/2.
        paths = table.column(place := keys.index("ancestry"))
        if all(re.fullmatch(r"[\d/]*", path) for path in paths):
            rows = [
                Row(line, [*cells[:place], path.rpartition("/")[2], *cells[place + 1 :]])
                for (line, cells), path in zip(table.rows, paths, strict=True)
            ]
            header = [*table.header[:place], "parent in ancestry", *table.header[place + 1 :]]
            return Table(table.path, rows, header)
    return table


def _cleaned(rows: list[Row]) -> list[Row]:
    """Without the differences between names that cannot be seen."""
    tidied = (
        row if "".join(row.cells).isascii() else Row.of(row.line, map(tidy, row.cells))
        for row in rows
    )
    return [row for row in tidied if row.cells]


def _with_ids_apart(rows: list[Row]) -> list[Row]:
    """Splits "31 - Garden" in two, if the ids differ in each row and the names come again."""
    matches = match_all(_ID_FIRST, [row.cells[0] for row in rows])
    ids, tops = ({match[part] for match in matches} for part in (1, 2))
    if not len(tops) < len(ids) == len(rows):
        return rows
    pairs = zip(rows, matches, strict=True)
    return [Row(line, [*match.groups(), *cells[1:]]) for (line, cells), match in pairs]


def _is_stranger(cells: Sequence[str], rest: Sequence[Row]) -> bool:
    """Whether a first row that shares no name with the others is unlike them in that."""
    if len(rest) < 2 or len(set(cells)) < 2 or any(not {*cells}.isdisjoint(r.cells) for r in rest):
        return False
    tops, ends = (collections.Counter(row.cells[end] for row in rest) for end in (0, -1))
    have_kin = min(tops.values()) > 1 or min(ends.values()) > 1
    is_chained = 2 * len(tops.keys() & ends.keys()) > min(len(tops), len(ends))
    return have_kin or is_chained or any(map(is_header_word, cells))
