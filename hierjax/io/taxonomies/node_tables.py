"""Readers of tables with a node to a row, whose parent is named in a column or by its code."""

import re
from collections.abc import Sequence

from hierjax.errors import InputError, listing, warn
from hierjax.hierarchy.matching import as_labels, whole
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.tabular.cells import MISSING, as_number
from hierjax.io.taxonomies.column_roles import Body, Column
from hierjax.io.taxonomies.edges import linked, mixed_relations, stray_line
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec

_NO_PARENT = MISSING | {"-1", "0", "root"}
_RANGE = re.compile(r"([A-Z]?\d+)[-\u2013]([A-Z]?\d+)")


def read_parent_table(source: Source, spec: TaxonomySpec) -> Reading:
    """One node to a row, with its parent, and perhaps a display name and a class number."""
    layout = source.layout(spec)
    body, (child, parent) = layout.body, layout.required("child", "parent")
    ids = child.cells + parent_cells(parent)
    others = {cell for cell in ids if not cell.isdecimal() and cell.lower() not in _NO_PARENT}
    if others and all(as_number(cell) is not None for cell in others):
        ids = as_labels(ids)  # pandas writes a column with gaps as 1.0, 2.0, ...
    names = ids[: len(body.rows)]
    parents = _with_zeros(body.path, ids[len(body.rows) :], names)
    display = layout.roles.get("display_name")
    # Where every node has a row with its id and name, a parent without one is a mistake.
    lists_every_node = display is not None and child.kind == "id"
    without_rows = set(parents).difference(names)
    with_parent = {
        name for name, above in zip(names, parents, strict=True) if above not in ("", name)
    }

    taxonomy = Taxonomy()
    for index, (row, name, above) in enumerate(zip(body.rows, names, parents, strict=True)):
        if not name and above and "children" in (child.key, parent.key):
            taxonomy.node(above)
            continue
        if not name:
            raise InputError(f"{body.path}, line {row.line} has nothing in {child.address!r}.")
        node = taxonomy.node(name)
        text = display.cells[index] if display else ""
        if text and taxonomy.display_names.setdefault(node, text) != text:
            raise InputError(f"{body.path}, line {row.line}: the id {name!r} has two names.")
        if above in without_rows and lists_every_node:
            if len(without_rows) > 1 and above.lower() not in _NO_PARENT:
                raise InputError(
                    f"{body.path}, line {row.line}: no row has the id {above!r}. Add its row, or "
                    "empty the cell to put this node at the top."
                )
        # A node that is its own only parent is at the top, as in NCBI's tables.
        elif above and (above != name or name in with_parent):
            taxonomy.link(taxonomy.node(above), node)

    how = f"parent table: {parent.address} > {child.address}"
    how += f", shown by {display.address}" if display else ""
    if ranks := layout.roles.get("taxon_rank"):
        words = zip(names, ranks.cells, strict=True)
        taxonomy.ranks = {taxonomy.node(name): x for name, x in words if as_number(x) is None}
    if aliases := layout.roles.get("alias"):
        words = zip(names, aliases.cells, strict=True)
        taxonomy.aliases = {alias: taxonomy.node(name) for name, alias in words if alias}
    if numbers := layout.roles.get("class_index"):
        taxonomy.classes = list(map(taxonomy.node, _numbered_classes(body, names, numbers)))
        taxonomy.fixes_order = True
        how += f", classes by {numbers.address}"
    stray = stray_line(body.rows, is_ragged=display is None)
    return Reading(taxonomy, how, layout.left_out, mixed_relations(body), stray)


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


def _numbered_classes(body: Body, names: Sequence[str], column: Column) -> list[str]:
    """The nodes that have a class number, in its order."""
    classes: dict[int, str] = {}
    for row, name, cell in zip(body.rows, names, column.cells, strict=True):
        number = whole(cell)
        if cell and (not number.isdecimal() or classes.setdefault(int(number), name) != name):
            raise InputError(
                f"{body.path}, line {row.line}: {cell!r} in the column {column.address!r} is not "
                "a class number of its own."
            )
    if not classes:
        raise InputError(f"{body.path}: the column {column.address!r} numbers no class.")
    return [classes[number] for number in sorted(classes)]


def code_parents(codes: Sequence[str]) -> dict[str, str]:
    """Each code's longest prefix among the others or, failing that, the narrowest range around it.

    >>> code_parents(["K1", "K10", "K10.1", "K10.12"])
    {'K10': 'K1', 'K10.1': 'K10', 'K10.12': 'K10.1'}
    >>> code_parents(["1", "1.1", "1.10", "31-33", "32"])
    {'1.1': '1', '1.10': '1', '32': '31-33'}
    """
    known = set(codes)
    ranges = {code: ends for code in codes if (ends := _range_of(code, known))}
    # Where dots separate the levels, as in MeSH and in numbered lists, 1.1 is not a prefix of 1.10.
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
    layout = source.layout(spec)
    body, (column,) = layout.body, layout.required("code")
    display = layout.roles.get("display_name")
    titles: dict[str, str] = {}
    for row, code, title in zip(body.rows, column.cells, (display or column).cells, strict=True):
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
    if display:
        taxonomy.display_names = {node: x for node, x in enumerate(titles.values()) if x}
    how = f"codes in {column.address}" + (f", shown by {display.address}" if display else "")
    return Reading(taxonomy, how, layout.left_out)
