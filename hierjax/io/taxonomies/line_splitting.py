"""Splits lines of text into cells: as in any table, at marks that people type, or at spaces."""

import itertools
import re
from collections.abc import Sequence

from hierjax.io.tabular.cells import match_all, unquoted
from hierjax.io.tabular.grid import Grid
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.path_cells import find_separator

Lines = Sequence[tuple[int, str]]

SEVERAL_CELLS = re.compile(r"\t|[,;|]\S")
"""Shows that a line has several cells. A comma before a space may be part of a name."""

BREADCRUMB = r"\s[>»\u203a]\s"
"""The one mark that by convention has the parent on its left."""

_ARROW = r"-+>|=>|→|<-+|←|\s<\s"
_IS_A = r"\s(?:is[ _-]an?|_hypernym)\s"
_DASH = r"(?<=\D)\s[-\u2013]\s(?!.*[\t,;|])"
_MARKS = (_ARROW, BREADCRUMB, r"(?<=\S):\s", r"\s=\s", _IS_A, _DASH)
_BULLET_OR_COMMENT = re.compile(r"^[-*•]\s+|\s#\s\D.*")
_FIELD = re.compile(r"(?:^|\s\s+|\t)([a-zA-Z][\w-]*): ")  # RCV1 writes "parent: A  child: B".
_CODE_FIRST = re.compile(r"([A-Z]?\d[\w.-]*) +(?!\S*\d\S*$)[^\t]+")  # As in "A00.1 Cholera".
_ID_FIRST = re.compile(  # Google writes "31 - Garden > Tools".
    r"(\d+|\S*\d(?=\s+[-:\u2013]|,)|\S+(?=\s+:))(?:\s+[-:\u2013]\s+|[,:]\s*|\s+)(.+)"
)


def split_lines(path: str, lines: Lines, format: str) -> tuple[Grid, str]:
    """The cells of a text file, and the pattern of the mark between them, if one was typed."""
    grid = Grid.open(path)
    lines = [(line, unquoted(text.strip())) for line, text in lines if text[:2] != "# "]
    texts = [text for _, text in lines[len(lines) > 2 :]]  # The first may be a title.
    if not texts:
        return grid, ""
    fields = _FIELD.findall(texts[0])
    if len(fields) > 1 and all(_FIELD.findall(text) == fields for text in texts):
        rows = [Row.of(n, _FIELD.split(text)[2::2] or [text]) for n, text in lines]
        return _with_header(path, rows, fields), ""

    has_cells, separator = any(map(SEVERAL_CELLS.search, texts)), find_separator(texts)
    for mark in () if format == "paths" else _MARKS:
        joins_paths = mark in (_ARROW, BREADCRUMB)
        is_in_first_cells = all(map(re.compile(rf"[^\t,;|]*?(?:{mark})").match, texts))
        if (is_in_first_cells and not (joins_paths and has_cells)) or (
            joins_paths and separator != "/" and _are_paths(texts, mark)
        ):
            return _split_at_mark(path, lines, mark), mark

    codes = [match[1] for match in match_all(_CODE_FIRST, texts)]
    are_nested = any(b != a and b.startswith(a) for a, b in itertools.pairwise(codes))
    if codes and (format == "codes" or are_nested):
        rows = [Row(n, x.split(None, 1) if _CODE_FIRST.fullmatch(x) else [x]) for n, x in lines]
        return Grid(path, lambda: rows), ""

    is_path_list = separator and separator not in ";|" and _are_paths(texts, re.escape(separator))
    if any(re.search("[,;|]", text) for text in texts) or all("\t" in text for text in texts):
        return (grid.by_lines() if is_path_list else grid), ""

    spaced = grid.by_spaces()
    cells = [x for line, x in spaced.rows if line <= lines[-1][0] and x[0][:2] != "# "]
    words = [word for row in cells for word in row]
    is_rectangular = len({len(row) for row in cells[len(cells) > 2 :]}) == 1 < len(cells[-1])
    has_links = format or len(set(words)) < len(words) or "-1" in words  # A class list has none.
    are_ids = all(word.startswith("/") for word in cells[-1])  # As in "/m/01 /m/02".
    if is_rectangular and has_links and (are_ids or not is_path_list):
        return spaced, ""
    if not has_cells and (format == "children" or list_children(cells)):
        return spaced, ""
    return (grid if has_cells else grid.by_lines()), ""


def list_children(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows are each a parent and its children in one tree, and some child has a row."""
    parents = {row[0] for row in rows}
    children = [name for row in rows for name in row[1:] if name]
    is_tree = len(parents) == len(rows) and len(set(children)) == len(children)
    return is_tree and any(name in parents and name != row[0] for row in rows for name in row[1:])


def _are_paths(texts: Sequence[str], mark: str) -> bool:
    """Whether whole lines are paths. In a table, every row with a path would have more cells."""
    has_mark = re.compile(mark).search
    if not any(has_mark(text) and not re.search("[\t,;|]", text) for text in texts):
        return False
    # A line without the mark may be a top node.
    return all(has_mark(text) or not SEVERAL_CELLS.search(text) for text in texts)


def _split_at_mark(path: str, lines: Lines, mark: str) -> Grid:
    """Also splits off an id at the start of each line, or a list of members at its end."""
    split = re.compile(mark).split
    rows = [Row.of(n, map(unquoted, split(_BULLET_OR_COMMENT.sub("", x)))) for n, x in lines]
    rows = [row for row in rows if row.cells]
    tops = [row.cells[0] for row in rows]
    header = ["child", "parent"] if mark == _IS_A else []
    start = int(len(rows[0].cells) == 1 and not _ID_FIRST.fullmatch(tops[0]))  # Below a title.
    matches = match_all(_ID_FIRST, tops[start:])
    if len({match[2] for match in matches}) < len({match[1] for match in matches}) == len(matches):
        pairs = zip(rows[start:], matches, strict=True)
        rows[start:] = [Row(line, [*match.groups(), *cells[1:]]) for (line, cells), match in pairs]
        header = ["id", *(f"level{n}" for n in range(1, max(len(row.cells) for row in rows)))]
    elif len(set(tops)) == len(rows) and all(len(row.cells) == 2 for row in rows[1:]):
        members = [(row, re.split("[,;]", ",".join(row.cells[1:]))) for row in rows]
        if any(len(names) > 1 for _, names in members):  # "bird: crow, owl"
            rows = [Row.of(n, [cells[0], x]) for (n, cells), names in members for x in names]
            header = header or ["parent", "child"]
    return _with_header(path, rows, header) if header else Grid(path, lambda: rows)


def _with_header(path: str, rows: list[Row], header: list[str]) -> Grid:
    """Adds the header that a notation implies. It goes below a title, which links to nothing."""
    first, *others = rows
    is_title = len(first.cells) == 1 and not any(first.cells[0] in row.cells for row in others)
    rows = [first, Row(0, header), *others] if is_title else [Row(0, header), *rows]
    return Grid(path, lambda: rows, is_named=not is_title)
