"""Taxonomies with a notation of their own: outlines, Newick, CLUS's ARFF and OBO."""

import collections
import re
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import MAX_DEPTH, Taxonomy, tidy, too_deep
from hierjax.io.arff import without_comment
from hierjax.io.cells import unquoted
from hierjax.io.rows import SAMPLE_ROWS, Row
from hierjax.io.table import Header
from hierjax.io.taxonomies.edges import linked, stray_line
from hierjax.io.taxonomies.source import CELLS, Lines, Source
from hierjax.io.taxonomies.spec import Proposals, Reading, TaxonomySpec, counted
from hierjax.paths import suffix_of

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
_NEWICK = re.compile(r"\[[^]]*]|'(?:[^']|'')*'|\"[^\"]*\"|:[^(),;[]*|[(),;]|[^(),;:[]+|.", re.S)
_HIERARCHICAL = re.compile(r"\s*@attribute\s+(?:'[^']*'|\S+)\s+hierarchical\s+(.+)", re.I)
# In OBO, a value ends at its {modifiers} or at a ! that is neither escaped nor in quotes.
_OBO_VALUE = re.compile(r"""(?:\\.|"(?:[^"\\]|\\.)*"|[^!])*""")
_OBO_MODIFIERS = re.compile(r"""(?<!\\)\{\s*[\w:-]+\s*=(?:"(?:[^"\\]|\\.)*"|[^{}"])*}$""")


class _Item(NamedTuple):
    line: int
    indent: int
    code: list[str]
    name: str

    @property
    def depth(self) -> tuple[int, int]:
        return self.indent, len(self.code)


def propose_notations(source: Source) -> Proposals:
    """The notations whose signature the text has. No such text is a table."""
    top = [text.lstrip() for _, text in source.lines[: 4 * SAMPLE_ROWS]]
    if not top:
        return {}
    # A table may start with a name such as (none), but that holds no comma.
    opens = re.match(r"(\[[^]]*]\s*)*\((?![^(),]*\))", "".join(top))
    signatures = {
        "arff": any(text.lower().startswith("@relation") for text in top),
        "obo": any(text.startswith(("format-version:", "[Term]")) for text in top),
        "ncbi": re.match(r"\d+\t\|\t\d+\t\|", top[0]),
        "newick": (opens and source.lines[-1][1].endswith((";", ")")))
        or suffix_of(source.path) in (".nwk", ".newick"),
    }
    if found := [format for format, fits in signatures.items() if fits]:
        return {TaxonomySpec(format=format): "" for format in found}
    return _propose_outlines(source.lines[: 20 * SAMPLE_ROWS])


def _propose_outlines(lines: Lines) -> Proposals:
    """An outline has one name to a line, and its lines are set in by different amounts."""
    if not any(re.match(r"\W|\d+\.\d", text) for _, text in lines):
        return {}
    items = _items(lines)
    depths = {item.depth for item in items}
    if len(depths) < 2 or items[0].depth > min(depths):
        return {}
    # The rows of a table may start with stray spaces, empty cells or codes.
    tops = [item.name for item in items if item.depth == items[0].depth and item.indent >= 0]
    if (tops and all(map(CELLS.search, tops[len(tops) > 2 :]))) or all(
        re.search("[,;\t|/>]", item.name) for item in items[1:]
    ):
        return {}
    if not any(item.indent for item in items):  # Unless these are pairs of codes.
        codes = {".".join(item.code) for item in items}
        if len(codes) < len(items) or all(re.fullmatch(r"[\d.]+", item.name) for item in items):
            return {}
    pairs = [text.split() for _, text in lines if not _NOTE.match(text)]
    words = [word for pair in pairs for word in pair]
    has_marks = any(re.fullmatch(rf"[{_MARKS}]+|{_NUMBER}", f"{word} ".strip()) for word in words)
    if not has_marks and {*map(len, pairs)} == {2} and len(set(words)) <= len(pairs) + len(tops):
        return {}  # These are edges, in columns that are aligned.
    # A line at the top with nothing under it may be a title. If it stands apart, it is one.
    headers: list[Header] = [None]
    for item, second, third in zip(items[:2], items[1:], items[2:], strict=False):
        if item.depth != second.depth or item.indent < 0 or item.code[0]:
            break
        row = [line for line, _ in lines].index(item.line)
        is_apart = second.line - item.line > third.line - second.line
        headers = [row] if is_apart else [row, *headers]
    return {TaxonomySpec(format="outline", header=header): "" for header in headers}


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
        is_astray = len(item.code) > 1 and [item.code[:-1]] != [entry.code for entry in above[-1:]]
        if is_astray or 0 <= item.indent < sibling.indent:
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
    return Reading(taxonomy, "outline", left_out, fault=_listing_line(rows), stray=stray)


def _listing_line(rows: list[Row]) -> str:
    """A comma may be part of a name, but hardly in the only entry of every group."""
    sizes = collections.Counter(tuple(cells[:-1]) for _, cells in rows)
    leaves = [row for row in rows if tuple(row.cells) not in sizes]
    lists = [row for row in leaves if ", " in row.cells[-1]]
    if lists and all(": " in cells[-1] or sizes[tuple(cells[:-1])] == 1 for _, cells in leaves):
        line, cells = lists[0]
        return f"line {line} ({cells[-1]:.60}) may list several classes. Give each its own line"
    return ""


def read_newick(source: Source, spec: TaxonomySpec) -> Reading:
    """Each node is its own, whatever its label. Those without one are numbered."""
    taxonomy = Taxonomy()
    node = taxonomy.add("")
    above: list[int] = []
    counts = collections.Counter[str]()
    last = "("
    text = "\n".join(text for _, text in source.lines)
    for match in _NEWICK.finditer(text):
        token = match[0].strip()
        if not token or (token[0] in "[:" and token != "["):
            counts[token[:1]] += 1
            continue
        is_name = token not in "(),;["
        if last == ";" or token == "[" or (token in ",)" and not above) or (token == ";" and above):
            fault = "a second tree starts" if last == ";" else "the brackets do not match"
        elif token in ",);" and last in "(,":
            fault = "a leaf has no name"
        elif (token == "(" and last not in "(,") or (is_name and last == "name"):
            fault = "a comma is missing, or a name needs quotes"
        else:
            fault = ""
        if fault:
            place = text[max(match.start() - 20, 0) : match.end() + 20]
            raise InputError(f"{source.path} is not one Newick tree: {fault} in {place!r:.80}.")
        if token in "(,":
            above += [node] if token == "(" else []
            node = taxonomy.add("")
            taxonomy.link(above[-1], node)
        elif token == ")":
            node = above.pop()
        elif is_name:
            is_quoted = len(token) > 1 and token[0] == token[-1] in "'\""
            taxonomy.names[node] = tidy(token[1:-1].replace("''", "'") if is_quoted else token)
        last = "name" if is_name else token
    if above or len(taxonomy.names) == 1:
        raise InputError(f"{source.path} is not a Newick tree: its brackets do not close.")
    taxonomy.names = [
        name or (f"clade {i}" if i else "root") for i, name in enumerate(taxonomy.names)
    ]
    left_out = counted("branch lengths", counts[":"]) + counted("comments", counts["["])
    return Reading(taxonomy, "Newick tree", left_out)


def read_arff(source: Source, spec: TaxonomySpec) -> Reading:
    """A tree's nodes are named by their paths, as the file's own labels are."""
    lists = [match[1] for _, text in source.lines if (match := _HIERARCHICAL.match(text))]
    if len(lists) != 1:
        raise InputError(f"{source.path} needs one attribute of the type 'hierarchical'.")
    entries = (entry.strip(" {}'\"") for entry in without_comment(lists[0]).split(","))
    paths = [tidy(entry).split("/") for entry in entries if entry]
    if not all(map(all, paths)):
        raise InputError(f"{source.path} has an empty name in its hierarchical attribute.")
    if any(len(path) > MAX_DEPTH + 1 for path in paths):
        raise too_deep()
    left_out = ["the other attributes and the data"]
    if all(len(path) == 2 for path in paths) and any(path[0].lower() == "root" for path in paths):
        return Reading(linked(paths), "hierarchical ARFF, as edges from a root", left_out)
    steps = (
        ["/".join(path[:end]) for end in (depth, depth + 1) if end]
        for path in paths
        for depth in range(len(path))
    )
    return Reading(linked(steps), "hierarchical ARFF, as paths", left_out)


def read_obo(source: Source, spec: TaxonomySpec) -> Reading:
    """The terms that are in use, under their `is_a` links."""
    stanzas: list[tuple[int, str, dict[str, list[str]]]] = [(0, "", {})]
    for line, text in source.lines:
        if text.lstrip().startswith("["):
            stanzas.append((line, text.partition("!")[0].strip(), {}))
            continue
        tag, _, value = map(str.strip, text.partition(":"))
        if tag in ("id", "name", "is_a", "is_obsolete", "relationship"):
            value = _OBO_MODIFIERS.sub("", _OBO_VALUE.findall(value)[0].rstrip())
            stanzas[-1][2].setdefault(tag, []).append(tidy(re.sub(r"\\(.)", _unescaped, value)))
    terms = [(line, tags) for line, kind, tags in stanzas if kind == "[Term]"]
    in_use = [(line, tags) for line, tags in terms if tags.get("is_obsolete") != ["true"]]
    taxonomy = Taxonomy()
    for line, tags in in_use:
        if len(tags.get("id", [])) != 1 or not all(tags["id"] + tags.get("is_a", [])):
            raise InputError(f"{source.path}, line {line}: a term needs one id, and each is_a one.")
        node = taxonomy.node(tags["id"][0])
        if any(tags.get("name", [])[:1]):
            taxonomy.display_names[node] = tags["name"][0]
        for parent in tags.get("is_a", []):
            taxonomy.link(taxonomy.node(parent), node)
    left_out = counted("obsolete terms", len(terms) - len(in_use))
    left_out += counted("other stanzas", len(stanzas) - 1 - len(terms))
    relations = sum(len(tags.get("relationship", [])) for _, tags in in_use)
    left_out += counted("relationships other than is_a", relations)
    return Reading(taxonomy, "OBO ontology", left_out)


def _unescaped(match: re.Match[str]) -> str:
    return " " if match[1] in "Wnt" else match[1]
