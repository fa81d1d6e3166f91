"""Readers of links: edges, children, parent ids, codes, memberships, and Darknet and NCBI trees.

An equal name or id is one node.
"""

import itertools
import os
import re
from collections.abc import Iterable, Sequence

from hierjax.errors import InputError, listing, warn
from hierjax.hierarchy.matching import as_labels, whole
from hierjax.hierarchy.taxonomy import Taxonomy, as_name
from hierjax.io.cells import MISSING, as_number
from hierjax.io.rows import Row
from hierjax.io.taxonomies.column_roles import Body, Column, Layout
from hierjax.io.taxonomies.headings import as_flag, is_flag
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec
from hierjax.io.text import filled_lines, open_text
from hierjax.paths import as_path

_NO_PARENT = MISSING | {"-1", "0", "root"}
_RANGE = re.compile(r"([A-Z]?\d+)[-\u2013]([A-Z]?\d+)")


def linked(rows: Iterable[Sequence[str]], *, parent_first: bool = True) -> Taxonomy:
    """Links the first name of each row to all others in it."""
    taxonomy = Taxonomy()
    for row in rows:
        node = taxonomy.node(row[0])
        for name in row[1:]:
            other = taxonomy.node(name)
            taxonomy.link(*((node, other) if parent_first else (other, node)))
    return taxonomy


def stray_line(rows: Sequence[Row], *, is_ragged: bool = False) -> str:
    """Names a last row of one name that no other row has, unless such rows are usual."""
    line, cells = rows[-1]
    if len(cells) > 1 or len(rows) == 1 or any(cells[0] in row.cells for row in rows[:-1]):
        return ""
    is_apart = len(rows) > 2 and line - rows[-2].line > rows[-2].line - rows[-3].line
    is_even = not is_ragged and len({len(row.cells) for row in rows} - {1}) == 1
    is_odd = is_apart or is_even or ": " in cells[0]
    return f"line {line} ({cells[0]:.60}) stands alone. Delete it if it is a note" if is_odd else ""


def _named_rows(body: Body, spec: TaxonomySpec) -> tuple[list[Row], list[str]]:
    """The rows of a table that has no roles, in the columns that are named or else in all."""
    layout = body.layout(spec.columns)
    if layout.roles:
        raise InputError(f"The format {spec.format!r} has no column {next(iter(layout.roles))!r}.")
    if not spec.columns:
        return body.rows, body.left_out
    cells = zip(*(column.cells for column in layout.ranks), strict=True)
    rows = (Row.of(row.line, names) for row, names in zip(body.rows, cells, strict=True))
    return [row for row in rows if row.cells], body.unused(layout)


def _required(body: Body, layout: Layout, *roles: str) -> list[Column]:
    if not {*roles} <= {*layout.roles}:
        wanted = " and ".join(f"{role}=COLUMN" for role in roles)
        raise InputError(f"The columns of {body.path} must include {wanted}.")
    return [layout.roles[role] for role in roles]


def _other_links(body: Body) -> str:
    column = body.headed("relation", "relationship", "predicate")
    if column is None or len(column.values) < 2:
        return ""
    kinds = listing(sorted(column.values))
    return f"it has several kinds of links ({kinds}). Delete the rows that mean no 'is a'"


def read_edges(source: Source, spec: TaxonomySpec) -> Reading:
    """In a mapping, a key may have any number of names beside it."""
    body = source.body(spec.header)
    rows, left_out = _named_rows(body, spec)
    for line, cells in rows:
        if len(cells) > 2 and source.document is None:
            raise InputError(
                f"{source.path}, line {line} ({', '.join(cells):.80}) is not an edge of two names. "
                "Delete it if it is a note, and quote names that hold the separator."
            )
    parent_first = spec.format == "parent-child"
    taxonomy = linked(([*filter(None, row.cells)] for row in rows), parent_first=parent_first)
    if hasattr(source.document, "is_directed"):
        for key, attributes in source.document.nodes(data=True):
            if display_name := attributes.get("name") or attributes.get("label"):
                taxonomy.display_names[taxonomy.node(as_name(key))] = as_name(display_name)
    gaps = [f"line {line} starts with an empty cell" for line, cells in rows if not cells[0]]
    return Reading(
        taxonomy,
        f"edge list, {'parent' if parent_first else 'child'} first",
        left_out,
        fault=f"{gaps[0]}. Fill it in if that means 'as above'" if gaps else _other_links(body),
        stray=stray_line(rows) if source.document is None else "",
    )


def read_children(source: Source, spec: TaxonomySpec) -> Reading:
    rows, left_out = _named_rows(source.body(spec.header), spec)
    for line, cells in rows:
        if not cells[0]:
            raise InputError(f"{source.path}, line {line} has no parent in its first cell.")
    taxonomy = linked([*filter(None, cells)] for _, cells in rows)
    how = "a parent and its children on each row"
    return Reading(taxonomy, how, left_out, stray=stray_line(rows))


def read_columns(source: Source, spec: TaxonomySpec) -> Reading:
    body = source.body(spec.header)
    layout = body.layout(spec.columns) if spec.columns else Layout(body.columns, {})
    lists = [[c.title, *c.cells] if c.title else c.cells for c in layout.ranks]
    if not all(names[0] for names in lists if any(names)):
        raise InputError(f"{source.path} has a column without a group in its first row.")
    taxonomy = linked([*filter(None, names)] for names in lists if any(names))
    return Reading(taxonomy, "a group and its members in each column", body.unused(layout))


def read_parent_table(source: Source, spec: TaxonomySpec) -> Reading:
    """One node to a row, with its parent, and perhaps a display name and a class number."""
    body = source.body(spec.header)
    layout = body.layout(spec.columns)
    child, parent = _required(body, layout, "child", "parent")
    ids = child.cells + parent_cells(parent)
    others = {cell for cell in ids if not cell.isdecimal() and cell.lower() not in _NO_PARENT}
    if others and all(as_number(cell) is not None for cell in others):
        ids = as_labels(ids)  # pandas writes a column with gaps as 1.0, 2.0, ...
    names = ids[: len(body.rows)]
    parents = _with_zeros(body.path, ids[len(body.rows) :], names)
    shown = layout.roles.get("display_name")
    # Where every node has a row with its id and name, a parent without one is no node.
    lists_every_node = shown is not None and child.kind == "id"
    tops = set(parents).difference(names)
    placed = {name for name, above in zip(names, parents, strict=True) if above not in ("", name)}

    taxonomy = Taxonomy()
    for place, (row, name, above) in enumerate(zip(body.rows, names, parents, strict=True)):
        if not name and above and "children" in (child.key, parent.key):
            taxonomy.node(above)
            continue
        if not name:
            raise InputError(f"{body.path}, line {row.line} has nothing in {child.address!r}.")
        node = taxonomy.node(name)
        text = shown.cells[place] if shown else ""
        if text and taxonomy.display_names.setdefault(node, text) != text:
            raise InputError(f"{body.path}, line {row.line}: the id {name!r} has two names.")
        if above in tops and lists_every_node:
            if len(tops) > 1 and above.lower() not in _NO_PARENT:
                raise InputError(
                    f"{body.path}, line {row.line}: no row has the id {above!r}. Add its row, or "
                    "empty the cell to put this node at the top."
                )
        # A node that is its own only parent is at the top, as in NCBI's tables.
        elif above and (above != name or name in placed):
            taxonomy.link(taxonomy.node(above), node)

    how = f"parent table: {parent.address} > {child.address}"
    how += f", shown by {shown.address}" if shown else ""
    if ranks := layout.roles.get("taxon_rank"):
        words = zip(names, ranks.cells, strict=True)
        taxonomy.ranks = {taxonomy.node(name): x for name, x in words if as_number(x) is None}
    if aliases := layout.roles.get("alias"):
        words = zip(names, aliases.cells, strict=True)
        taxonomy.aliases = {alias: taxonomy.node(name) for name, alias in words if alias}
    if numbers := layout.roles.get("class_index"):
        taxonomy.classes = [taxonomy.node(names[row]) for row in _numbered_rows(body, numbers)]
        taxonomy.fixes_order = True
        how += f", classes by {numbers.address}"
    stray = stray_line(body.rows, is_ragged=shown is None)
    return Reading(taxonomy, how, body.unused(layout), _other_links(body), stray)


def parent_cells(column: Column) -> list[str]:
    """iNaturalist's `ancestry` lists the ids of all ancestors, as in 48460/1/2."""
    is_path = column.key == "ancestry"
    return [cell.rpartition("/")[2] for cell in column.cells] if is_path else column.cells


def _with_zeros(path: str, parents: list[str], names: Sequence[str]) -> list[str]:
    """The parents, spelt as their rows are. Spreadsheets drop the zeros before a number."""
    lost = {cell: cell.lstrip("0") for cell in set(parents).difference(names) if cell.isdecimal()}
    spellings: dict[str, set[str]] = {number: set() for number in lost.values() if number}
    for name in names if spellings else ():
        spellings.get(name.lstrip("0"), set()).add(name)
    found = {cell: sorted(spellings[n]) for cell, n in sorted(lost.items()) if spellings.get(n)}
    for cell, options in found.items():
        if len(options) > 1:
            raise InputError(
                f"{path}: the parent {cell!r} has lost its zeros, and may be any of {options}. "
                "Save the column as text."
            )
    if found:
        pairs = listing([f"{cell!r} as {options[0]!r}" for cell, options in found.items()])
        warn(f"{path} spells ids with and without leading zeros. Read the parent {pairs}.")
    return [found[cell][0] if cell in found else cell for cell in parents]


def _numbered_rows(body: Body, column: Column) -> list[int]:
    """The rows that have a class number, in its order."""
    rows: dict[int, int] = {}
    for place, (row, cell) in enumerate(zip(body.rows, column.cells, strict=True)):
        number = whole(cell)
        if cell and (not number.isdecimal() or rows.setdefault(int(number), place) != place):
            raise InputError(
                f"{body.path}, line {row.line}: {cell!r} in the column {column.address!r} is not "
                "a class number of its own."
            )
    if not rows:
        raise InputError(f"{body.path}: the column {column.address!r} numbers no class.")
    return [rows[number] for number in sorted(rows)]


def code_parents(codes: Sequence[str]) -> dict[str, str]:
    """Each code's longest prefix among the others or, failing that, the narrowest range around it.

    >>> code_parents(["K1", "K10", "K10.1", "K10.12"])
    {'K10': 'K1', 'K10.1': 'K10', 'K10.12': 'K10.1'}
    >>> code_parents(["1", "1.1", "1.10", "31-33", "32"])
    {'1.1': '1', '1.10': '1', '32': '31-33'}
    """
    known = set(codes)
    ranges = {code: ends for code in codes if (ends := _range_of(code, known))}
    # Where dots part the levels, as in MeSH and in numbered lists, 1.1 is no prefix of 1.10.
    is_dotted = any(code.count(".") > 1 or code[1:2] == "." for code in codes)
    parents = {}
    for code in codes:
        lengths = () if code in ranges else range(len(code) - 1, 0, -1)
        prefixes = (code[:n] for n in lengths if not is_dotted or "." in code[n - 1 : n + 1])
        parent = next((prefix for prefix in prefixes if prefix in known), None)
        if parent is None:
            low, high = ranges.get(code, (code, code))
            around = [
                (other, first, last)
                for other, (first, last) in ranges.items()
                if other != code and first <= low[: len(first)] and high[: len(last)] <= last
            ]
            around.sort(key=lambda entry: entry[2])
            parent = max(around, key=lambda entry: entry[1])[0] if around else None
        if parent:
            parents[code] = parent
    return parents


def _range_of(code: str, known: set[str]) -> tuple[str, str] | None:
    """The ends of ICD's A00-A09 or NAICS's 31-33. But 01-02 may be the second child of 01."""
    match = _RANGE.fullmatch(code)
    if not match or len(match[1]) != len(match[2]) or match[1] >= match[2]:
        return None
    return None if match[1].isdecimal() and match[1] in known else (match[1], match[2])


def read_codes(source: Source, spec: TaxonomySpec) -> Reading:
    """A node to a row, whose code starts with its parent's."""
    body = source.body(spec.header)
    layout = body.layout(spec.columns)
    (column,) = _required(body, layout, "code")
    shown = layout.roles.get("display_name")
    titles: dict[str, str] = {}
    for row, code, title in zip(body.rows, column.cells, (shown or column).cells, strict=True):
        if not code or titles.setdefault(code, title) != title:
            fault = f"gives the code {code!r} a second title" if code else "has no code"
            raise InputError(f"{body.path}, line {row.line} {fault}.")
    # NAICS lists the numbers of a range once more, without a title.
    spans = [match.groups() for code in titles if (match := _RANGE.fullmatch(code))]
    for code in [code for code, title in titles.items() if not title]:
        if any(len(code) == len(low) and low <= code <= high for low, high in spans):
            del titles[code]
    parents = code_parents(list(titles))
    if not parents:
        raise InputError(f"{body.path}: no code in {column.address!r} starts with another one.")
    taxonomy = linked([code] for code in titles)
    for code, parent in parents.items():
        taxonomy.link(taxonomy.node(parent), taxonomy.node(code))
    if shown:
        taxonomy.display_names = {node: x for node, x in enumerate(titles.values()) if x}
    how = f"codes in {column.address}" + (f", shown by {shown.address}" if shown else "")
    return Reading(taxonomy, how, body.unused(layout))


def read_memberships(source: Source, spec: TaxonomySpec) -> Reading:
    """A class to a row and a group to a column. A group lies under those that hold all of it."""
    body = source.body(spec.header)
    layout = body.layout(spec.columns)
    (column,) = _required(body, layout, "name")
    if not all(column.cells) or len(column.values) < len(column.cells):
        raise InputError(f"{body.path} needs a class of its own in each row of {column.address!r}.")
    if {group.title for group in layout.ranks} == column.values:
        raise InputError(
            f"{body.path} has the same names on its rows and columns, as an adjacency matrix has. "
            "Save its edges as CSV, with the header parent,child."
        )
    taxonomy = Taxonomy()
    taxonomy.classes = list(map(taxonomy.add, column.cells))
    members: list[tuple[int, set[int]]] = []
    for group in layout.ranks:
        if not group.title or not all(map(is_flag, group.values)):
            raise InputError(f"{body.path}: {group.address!r} needs a heading, and only 0 or 1.")
        if rows := {row for row, cell in enumerate(group.cells) if as_flag(cell)}:
            members.append((taxonomy.add(group.title), rows))
    # Of two groups with the same members, the one further left is the higher.
    members.sort(key=lambda entry: -len(entry[1]))
    above: dict[int, set[int]] = {row: set() for row in taxonomy.classes}
    for place, (node, rows) in enumerate(members):
        above[node] = {other for other, held in members[:place] if rows <= held}
        for row in rows:
            above[row].add(node)
    for node, groups in above.items():
        for parent in sorted(groups.difference(*map(above.__getitem__, groups))):
            taxonomy.link(parent, node)
    how = f"a column for each of {len(members):,} groups, classes in {column.address}"
    is_turned = len(members) > len(column.cells) and all(len(rows) == 1 for _, rows in members)
    fault = "each column has one member. Transpose it if they are the classes" if is_turned else ""
    return Reading(taxonomy, how, body.unused(layout), fault, stray_line(body.rows, is_ragged=True))


def read_darknet(source: Source, spec: TaxonomySpec) -> Reading:
    """Rows of `name parent_row`, counted from 0. A `.names` file beside it has display names."""
    taxonomy, (rows, left_out) = Taxonomy(), _named_rows(source.body(spec.header), spec)
    for line, cells in rows:
        is_number = len(cells) == 2 and (cells[1].isdecimal() or cells[1] == "-1")
        if not is_number or int(cells[1]) >= len(rows):
            raise InputError(
                f"{source.path}, line {line}: a Darknet row is a name and the number of its "
                f"parent's row, from -1 to {len(rows) - 1}."
            )
        node = taxonomy.add(cells[0])
        if cells[1] != "-1":
            taxonomy.link(int(cells[1]), node)

    beside = os.path.splitext(source.path)[0] + ".names"
    if not as_path(beside).exists():
        return Reading(taxonomy, "Darknet tree", left_out)
    names = [name.strip() for _, name in filled_lines(beside)]
    if len(names) != len(rows):
        raise InputError(f"{beside} has {len(names)} names for {len(rows)} nodes.")
    taxonomy.display_names = dict(enumerate(names))
    return Reading(taxonomy, f"Darknet tree, shown by {os.path.basename(beside)}", left_out)


def read_ncbi(source: Source, spec: TaxonomySpec) -> Reading:
    """Rows of an id and its parent's. The `names.dmp` beside it has display names."""
    rows = [Row.of(line, text.split("|", 3)[:3]) for line, text in source.lines]
    for line, cells in rows:
        if len(cells) < 2 or not (cells[0].isdecimal() and cells[1].isdecimal()):
            raise InputError(f"{source.path}, line {line} does not start with two ids.")
    # The root is its own parent.
    taxonomy = linked(([*dict.fromkeys(cells[:2])] for _, cells in rows), parent_first=False)
    ranked = (cells for _, cells in rows if cells[2:] and cells[2] != "no rank")
    taxonomy.ranks = {taxonomy.node(cells[0]): cells[2] for cells in ranked}
    left_out = ["the columns after the parent and the rank"]
    beside = os.path.join(os.path.dirname(source.path), "names.dmp")
    if not as_path(beside).exists():
        return Reading(taxonomy, "NCBI taxonomy", left_out)
    nodes = dict(zip(taxonomy.names, itertools.count()))
    with open_text(beside) as text:
        for cells in (Row.of(0, line.split("|")).cells for line in text):
            if cells[3:] == ["scientific name"] and cells[0] in nodes:
                taxonomy.display_names[nodes[cells[0]]] = cells[1]
    return Reading(taxonomy, "NCBI taxonomy, shown by names.dmp", left_out)
