"""Opening whatever the user names as a taxonomy, as a grid of cells or a document."""

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import MAX_ROWS, as_name
from hierjax.io.cells import match_all, unquoted
from hierjax.io.documents import read_json, read_yaml
from hierjax.io.rows import UNREAD_SUFFIXES, Row
from hierjax.io.table import Grid, Header
from hierjax.io.taxonomies.column_roles import Body
from hierjax.io.text import filled_lines, open_text
from hierjax.io.workbooks import WORKBOOK_SUFFIXES
from hierjax.paths import suffix_of

Lines = Sequence[tuple[int, str]]

JOINTS = (";", "->", ">", "|", "::", "--", "/", "\\")
CELLS = re.compile(r"\t|[,;|]\S")
"""What shows that a line has several cells. A comma before a space may be part of a name."""

# A table may start with a name such as [red], so a bracket alone is no sign of JSON.
_JSON_START = re.compile(r"""\s*(\{\s*["']|\[\s*[{\["])""")
_NOT_READ = {
    **dict.fromkeys((".pkl", ".pickle", ".pt"), "a pickle, which is never loaded"),
    **dict.fromkeys((".xml", ".owl", ".rdf", ".ttl"), "XML or RDF, which is not read"),
    **dict.fromkeys((".py", ".pl", ".toml", ".ini"), "code or settings, which are not read"),
    **dict.fromkeys((".dot", ".gv", ".nex", ".nexus"), "Graphviz or NEXUS, which is not read"),
}

# The marks that people type between names.
_ARROW, _ABOVE = r"-+>|=>|→|<-+|←|\s<\s", r"\s[>»\u203a]\s"
_IS_A = r"\s(?:is[ _-]an?|_hypernym)\s"
_MARKS = (_ARROW, _ABOVE, r"(?<=\S):\s", r"\s=\s", _IS_A, r"(?<=\D)\s[-\u2013]\s(?!.*[\t,;|])")
_ASIDES = re.compile(r"^[-*•]\s+|\s#\s\D.*")  # A bullet, or a comment.
_LABEL = re.compile(r"(?:^|\s\s+|\t)([a-zA-Z][\w-]*): ")
_CODE_FIRST = re.compile(r"([A-Z]?\d[\w.-]*) +(?!\S*\d\S*$)[^\t]+")  # As in "A00.1 Cholera".
_FOOTER = re.compile(r'"?(sources?|notes?): |\(\d+ rows\)$', re.IGNORECASE)
_ID_FIRST = re.compile(
    r"(\d+|\S*\d(?=\s+[-:\u2013]|,)|\S+(?=\s+:))(?:\s+[-:\u2013]\s+|[,:]\s*|\s+)(.+)"
)


@dataclasses.dataclass
class Source:
    """A taxonomy before its format is known.

    Attributes:
      lines: The number and text of a file's lines that are not blank.
      document: Parsed JSON or YAML, or a NetworkX graph.
      grid: The cells, if the source can be seen as a table.
      mark: What was typed between the names of a line, if it is no separator of tables.
      left_out: The fields around a document's taxonomy, or a note below a text.
    """

    path: str
    lines: Lines = ()
    document: Any = None
    grid: Grid | None = None
    mark: str = ""
    left_out: list[str] = dataclasses.field(default_factory=list)
    _bodies: dict[Header, Body] = dataclasses.field(default_factory=dict)

    @property
    def is_top_first(self) -> bool:
        """Whether the names are joined by a mark that only ever points down."""
        return self.mark == _ABOVE

    def body(self, header: Any) -> Body:
        if self.grid is None:
            raise InputError(f"{self.path} is nested, so it cannot be read as a table.")
        if header not in self._bodies:
            self._bodies[header] = Body.of(self.grid, header)
        return self._bodies[header]


def open_source(given: Any, format: str) -> Source:
    if hasattr(given, "is_directed"):
        if not given.is_directed():
            raise InputError("The graph is undirected. networkx.bfs_tree(graph, root) directs it.")
        rows = [*([as_name(key)] for key in given), *(map(as_name, e) for e in given.edges())]
        return Source("The graph", document=given, grid=Grid.of_rows("The graph", rows))
    if hasattr(given, "notna") and hasattr(given, "columns"):
        return Source("The frame", grid=Grid.of_frame(given))
    if isinstance(given, Mapping | list | tuple):
        return Source("The taxonomy", document=given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            "A taxonomy is a path, a built-in name, a pandas frame, a NetworkX graph or parsed "
            f"JSON, not a {type(given).__name__}."
        )
    path, suffix = os.fspath(given), suffix_of(given)
    if suffix in _NOT_READ:
        raise InputError(
            f"{path} is {_NOT_READ[suffix]}. Save its edges as CSV, with the header parent,child."
        )
    if suffix in (".yaml", ".yml"):
        return Source(path, document=read_yaml(path) or {})
    if suffix in (*WORKBOOK_SUFFIXES, ".parquet", *UNREAD_SUFFIXES):
        grid = Grid.open(path)
        sheet = itertools.islice(grid.stream(), MAX_ROWS + 1)
        lines = _checked(path, [(line, "\t".join(cells)) for line, cells in sheet])
        return Source(path, () if grid.is_named else lines, grid=grid)
    with open_text(path) as text:
        is_json = suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text.read(200))
    if is_json or format in ("nested", "categories", "audioset", "mapping"):
        return Source(path, document=read_json(path, unique_keys=True) or {})
    lines = _checked(path, filled_lines(path, MAX_ROWS + 1))
    *above, (last, note) = lines
    if not (above and _FOOTER.match(note)) or any(": " in text for _, text in above[1:] or above):
        grid, mark = _text_grid(path, lines, format)
        return Source(path, lines, grid=grid, mark=mark)
    whole, mark = _text_grid(path, above, format)
    grid = dataclasses.replace(whole, stream=lambda: (x for x in whole.stream() if x.line != last))
    return Source(path, above, grid=grid, mark=mark, left_out=[f"line {last} ({note:.40})"])


def path_joint(cells: Sequence[str]) -> str | None:
    """What joins the ranks, if some of these are paths that share their top: a/b/c and a/d."""
    distinct = set(cells)
    text = "\n".join(distinct)
    misfits = {}  # For each joint, the cells that are neither a path nor the top of one.
    for joint in (joint for joint in JOINTS if joint in text and "://" not in text):
        paths = {cell for cell in distinct if joint in cell.strip(joint)}
        tops = {path.strip(joint).partition(joint)[0].strip() for path in paths}
        if len(tops) < len(paths) or tops & distinct or any(top[1:3] == "__" for top in tops):
            misfits[joint] = len(distinct - paths - tops)
    return min(misfits, key=misfits.__getitem__, default=None)


def are_families(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows are each a parent and its children in one tree, and some child has a row."""
    parents = {row[0] for row in rows}
    children = [name for row in rows for name in row[1:] if name]
    is_tree = len(parents) == len(rows) and len(set(children)) == len(children)
    return is_tree and any(name in parents and name != row[0] for row in rows for name in row[1:])


def _checked(path: str, lines: Lines) -> Lines:
    if not lines:
        raise InputError(f"{path} is empty.")
    if len(lines) > MAX_ROWS:
        raise InputError(f"The taxonomy has more than the limit of {MAX_ROWS:,} rows.")
    return lines


def _text_grid(path: str, lines: Lines, format: str) -> tuple[Grid, str]:
    """Cells as in any table or, as people type them, between marks or spaces."""
    grid = Grid.open(path)
    lines = [(line, unquoted(text.strip())) for line, text in lines if text[:2] != "# "]
    texts = [text for _, text in lines[len(lines) > 2 :]]  # The first may be a title.
    if not texts:
        return grid, ""
    header = _LABEL.findall(texts[0])
    if len(header) > 1 and all(_LABEL.findall(text) == header for text in texts):
        # RCV1 writes "parent: A  child: B".
        rows = [Row.of(n, _LABEL.split(text)[2::2] or [text]) for n, text in lines]
        return _under_header(path, rows, header), ""
    has_cells, joint = any(map(CELLS.search, texts)), path_joint(texts)
    for mark in () if format == "paths" else _MARKS:
        is_joint = mark in (_ARROW, _ABOVE)
        is_first = all(map(re.compile(rf"[^\t,;|]*?(?:{mark})").match, texts))
        if (is_first and not (is_joint and has_cells)) or (
            is_joint and joint != "/" and _are_paths(texts, mark)
        ):
            return _typed_grid(path, lines, mark), mark
    coded = match_all(_CODE_FIRST, texts)
    steps = itertools.pairwise(match[1] for match in coded)
    if coded and (format == "codes" or any(b != a and b.startswith(a) for a, b in steps)):
        rows = [
            Row(n, text.split(None, 1) if _CODE_FIRST.fullmatch(text) else [text])
            for n, text in lines
        ]
        return Grid(path, lambda: rows), ""
    is_path_list = joint not in (None, ";", "|") and _are_paths(texts, re.escape(joint or ""))
    if any(re.search("[,;|]", text) for text in texts) or all("\t" in text for text in texts):
        return (grid.by_lines() if is_path_list else grid), ""
    spaced = grid.by_spaces()
    rows = [row for row in spaced.rows if row.line <= lines[-1][0]]
    cells = [row.cells for row in rows if row.cells[0][:2] != "# "]
    words = [word for row in cells for word in row]
    is_even = len({len(row) for row in cells[len(cells) > 2 :]}) == 1 < len(cells[-1])
    is_linked = format or len(set(words)) < len(words) or "-1" in words  # A list of names is not.
    are_ids = all(word.startswith("/") for word in cells[-1])  # As in "/m/01 /m/02".
    if is_even and is_linked and (are_ids or not is_path_list):
        return spaced, ""
    if not has_cells and (format == "children" or are_families(cells)):
        return spaced, ""
    return (grid if has_cells else grid.by_lines()), ""


def _are_paths(texts: Sequence[str], mark: str) -> bool:
    """Whether whole lines are paths. In a table, every row with a path would have a separator."""
    has_mark = re.compile(mark).search
    if not any(has_mark(text) and not re.search("[\t,;|]", text) for text in texts):
        return False
    return all(has_mark(text) or not CELLS.search(text) for text in texts)  # Top nodes have none.


def _typed_grid(path: str, lines: Lines, mark: str) -> Grid:
    split = re.compile(mark).split
    rows = [Row.of(n, map(unquoted, split(_ASIDES.sub("", text)))) for n, text in lines]
    rows = [row for row in rows if row.cells]
    tops = [row.cells[0] for row in rows]
    header = ["child", "parent"] if mark == _IS_A else []
    start = int(len(rows[0].cells) == 1 and not _ID_FIRST.fullmatch(tops[0]))  # Below a title.
    matches = match_all(_ID_FIRST, tops[start:])
    if len({match[2] for match in matches}) < len({match[1] for match in matches}) == len(matches):
        # Google writes "31 - Garden > Tools".
        pairs = zip(rows[start:], matches, strict=True)
        rows[start:] = [Row(line, [*match.groups(), *cells[1:]]) for (line, cells), match in pairs]
        header = ["id", *(f"level{n}" for n in range(1, max(len(row.cells) for row in rows)))]
    elif len(set(tops)) == len(rows) and all(len(row.cells) == 2 for row in rows[1:]):
        members = [(row, re.split("[,;]", ",".join(row.cells[1:]))) for row in rows]
        if any(len(names) > 1 for _, names in members):  # "bird: crow, owl"
            rows = [Row.of(n, [cells[0], x]) for (n, cells), names in members for x in names]
            header = header or ["parent", "child"]
    return _under_header(path, rows, header) if header else Grid(path, lambda: rows)


def _under_header(path: str, rows: list[Row], header: list[str]) -> Grid:
    """The header that a notation implies. It goes below a title, which is a line without a link."""
    first, *others = rows
    is_title = len(first.cells) == 1 and not any(first.cells[0] in row.cells for row in others)
    rows = [first, Row(0, header), *others] if is_title else [Row(0, header), *rows]
    return Grid(path, lambda: rows, is_named=not is_title)
