"""Outlines: a name to a line, set in by spaces, tabs, dashes, bullets, numbers or tree lines."""

import collections
import re
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import MAX_DEPTH, Taxonomy, tidy, too_deep
from hierjax.io.tabular.cells import unquoted
from hierjax.io.tabular.grid import Header
from hierjax.io.tabular.rows import SAMPLE_ROWS, Row
from hierjax.io.taxonomies.edges import stray_line
from hierjax.io.taxonomies.line_splitting import SEVERAL_CELLS, Lines
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec, counted

_MARKS = r"\-*+•◦▪‣·\u2013\u2014|`\\>\u2500-\u257f"
# A dash that touches a name is a mark only if that is the style of the whole file.
_INDENTS = (
    rf"(?:[\s{_MARKS}]*(?:[\s\u2500-\u257f]|[+|`\\]--+))?",
    r"[\s,;]*",
    rf"[\s{_MARKS}]*",
)
_NUMBER = r"((?P<code>\d+(\.\d+)*)\.?|\d+\)|([a-zA-Z]|[ivxIVX]+)[.)])[\s,;]+"
_HEADING = -10  # The indent of a Markdown heading, before its hashes are added.
_NOTE = re.compile(r"#+(\s|$)|\d+ director(y|ies)(, \d+ files?)?$")  # `tree` ends with a count.


class _Item(NamedTuple):
    """An entry of an outline. `code` holds the parts of its number, such as 2.1."""

    line: int
    indent: int
    code: list[str]
    name: str

    @property
    def depth(self) -> tuple[int, int]:
        return self.indent, len(self.code)


def outline_titles(source: Source) -> list[Header]:
    """The rows that may be the title of an outline, or None for no title. Empty for other text."""
    lines = source.lines[: 20 * SAMPLE_ROWS]
    if not any(re.match(r"\W|\d+\.\d", text) for _, text in lines):
        return []
    items = _items(lines)
    depths = {item.depth for item in items}
    if len(depths) < 2 or items[0].depth > min(depths):
        return []
    # The rows of a table may start with stray spaces, empty cells or codes.
    tops = [item.name for item in items if item.depth == items[0].depth and item.indent >= 0]
    if (tops and all(map(SEVERAL_CELLS.search, tops[len(tops) > 2 :]))) or all(
        re.search("[,;\t|/>]", item.name) for item in items[1:]
    ):
        return []
    if not any(item.indent for item in items):  # Unless these are pairs of codes.
        codes = {".".join(item.code) for item in items}
        if len(codes) < len(items) or all(re.fullmatch(r"[\d.]+", item.name) for item in items):
            return []
    pairs = [text.split() for _, text in lines if not _NOTE.match(text)]
    words = [word for pair in pairs for word in pair]
    has_marks = any(re.fullmatch(rf"[{_MARKS}]+|{_NUMBER}", f"{word} ".strip()) for word in words)
    if not has_marks and {*map(len, pairs)} == {2} and len(set(words)) <= len(pairs) + len(tops):
        return []  # These are edges, in columns that are aligned.
    # A line at the top with nothing under it may be a title. If it stands apart, it is one.
    titles: list[Header] = [None]
    for item, second, third in zip(items[:2], items[1:], items[2:], strict=False):
        if item.depth != second.depth or item.indent < 0 or item.code[0]:
            break
        row = [line for line, _ in lines].index(item.line)
        is_apart = second.line - item.line > third.line - second.line
        titles = [row] if is_apart else [row, *titles]
    return titles


def _items(lines: Lines) -> list[_Item]:
    """An outline's entries. Markdown's headings stand above all that is indented."""
    body = [(line, text.rstrip(" \t,;:")) for line, text in lines if not _NOTE.match(text)]
    body = [(line, re.sub('(?<![^,;\t])""(?![^,;\t])', "", text)) for line, text in body]
    for indent in _INDENTS:
        entry = re.compile(rf"(?P<indent>{indent})(?P<text>(?P<number>{_NUMBER})?(?P<name>.*))")
        matches = [(line, m) for line, text in body if (m := entry.match(text)) and m["name"]]
        # Numbers count from the start, below any heading. In "3 wheelers" one is part of a name.
        numbered = matches[bool(matches) and not matches[0][1]["number"] :]
        is_numbered = len(numbered) > 1 and all(match["number"] for _, match in numbered)
        is_numbered = is_numbered and numbered[0][1]["code"] in (None, "0", "1", "1.0")
        has_root = is_numbered and bool(numbered[0][1]["indent"])
        items = []
        for line, match in numbered if is_numbered and not has_root else matches:
            code = (match["code"] or "").removesuffix(".0") if is_numbered else ""
            is_listed = is_numbered or re.fullmatch(r"\d+[.)] +", match["number"] or "")
            name = match["name" if is_listed else "text"]
            items.append(_Item(line, len(match["indent"].expandtabs(4)), code.split("."), name))
        if len({item.depth for item in items}) > 1:
            break
    if lines and lines[0][1].startswith("#") and all(item.indent for item in items):
        headings = ((line, re.fullmatch(r"(#{1,9}) +(.+)", text)) for line, text in lines)
        items += [_Item(line, _HEADING + len(m[1]), [""], m[2]) for line, m in headings if m]
    return sorted(items)


def read_outline(source: Source, spec: TaxonomySpec) -> Reading:
    """A node is its whole path, so each group may have an "other" of its own."""
    items = _items(
        source.lines[spec.header + 1 :] if isinstance(spec.header, int) else source.lines
    )
    if {"\t", " "} <= {text[0] for _, text in source.lines}:
        raise InputError(f"{source.path} is indented by tabs and by spaces. Use one of them.")
    if not items:
        raise InputError(f"{source.path} has no lines of text to be an outline.")
    taxonomy = Taxonomy()
    rows: list[Row] = []
    above: list[_Item] = []
    for item, after in zip(items, [*items[1:], *items[-1:]], strict=True):
        if item.indent == after.indent == _HEADING + 1:
            continue  # A comment, since it heads nothing.
        sibling = item
        while above and above[-1].depth >= item.depth:
            sibling = above.pop()
        is_misnumbered = len(item.code) > 1 and [item.code[:-1]] != [
            entry.code for entry in above[-1:]
        ]
        if is_misnumbered or 0 <= item.indent < sibling.indent:
            raise InputError(
                f"{source.path}, line {item.line} ({item.name:.60}) is indented or numbered unlike "
                "the lines above it, so its parent is unclear."
            )
        if len(above) > MAX_DEPTH:
            raise too_deep()
        above.append(item._replace(name=tidy(unquoted(item.name)) or item.name))
        rows.append(Row(item.line, [entry.name for entry in above]))
        node = taxonomy.path(rows[-1].cells)
        if len(item.code) > 1:
            taxonomy.aliases[".".join(item.code)] = node
    left_out = counted("lines without an entry", len(source.lines) - len(rows))
    stray = stray_line(rows, is_ragged=True) if rows else ""
    return Reading(taxonomy, "outline", left_out, fault=_list_in_one_line(rows), stray=stray)


def _list_in_one_line(rows: list[Row]) -> str:
    """A comma may be part of a name, but hardly in the only entry of every group."""
    sizes = collections.Counter(tuple(cells[:-1]) for _, cells in rows)
    leaves = [row for row in rows if tuple(row.cells) not in sizes]
    lists = [row for row in leaves if ", " in row.cells[-1]]
    if lists and all(": " in cells[-1] or sizes[tuple(cells[:-1])] == 1 for _, cells in leaves):
        line, cells = lists[0]
        return f"line {line} ({cells[-1]:.60}) may list several classes. Give each its own line"
    return ""
