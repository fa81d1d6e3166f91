"""Readers of links between names: edges, lists of children, memberships and Darknet trees.

An equal name is one node.
"""

import os
from collections.abc import Iterable, Sequence

from hierjax.errors import InputError, listing
from hierjax.hierarchy.taxonomy import Taxonomy, as_name
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.column_roles import Body, Layout, with_heading
from hierjax.io.taxonomies.headings import as_flag, is_flag
from hierjax.io.taxonomies.source import NetworkXGraph, Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec
from hierjax.io.text_files import filled_lines
from hierjax.paths import as_path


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
    """Describes a last row of one name that no other row has, unless such rows are usual."""
    line, cells = rows[-1]
    if len(cells) > 1 or len(rows) == 1 or any(cells[0] in row.cells for row in rows[:-1]):
        return ""
    is_after_gap = len(rows) > 2 and line - rows[-2].line > rows[-2].line - rows[-3].line
    is_rectangular = not is_ragged and len({len(row.cells) for row in rows} - {1}) == 1
    is_odd = is_after_gap or is_rectangular or ": " in cells[0]
    return f"line {line} ({cells[0]:.60}) stands alone. Delete it if it is a note" if is_odd else ""


def _rows(layout: Layout, format: str) -> tuple[list[Row], list[str]]:
    """The rows in the columns that the spec names, or else in all, and what is left out."""
    body = layout.body
    if layout.roles:
        raise InputError(f"The format {format!r} has no column {next(iter(layout.roles))!r}.")
    if not layout.ranks:
        return body.rows, body.left_out
    cells = zip(*(column.cells for column in layout.ranks), strict=True)
    rows = (Row.of(row.line, names) for row, names in zip(body.rows, cells, strict=True))
    return [row for row in rows if row.cells], layout.left_out


def mixed_relations(body: Body) -> str:
    """The fault of a table whose links are not all of one kind."""
    column = with_heading(body.columns, "relation", "relationship", "predicate")
    if column is None or len(column.values) < 2:
        return ""
    kinds = listing(sorted(column.values))
    return f"it has several kinds of links ({kinds}). Keep only the rows that mean 'is a'"


def read_edges(source: Source, spec: TaxonomySpec) -> Reading:
    """In a mapping, a key may have any number of names beside it."""
    layout = source.layout(spec)
    rows, left_out = _rows(layout, spec.format)
    for line, cells in rows:
        if len(cells) > 2 and source.document is None:
            raise InputError(
                f"{source.path}, line {line} ({', '.join(cells):.80}) is not an edge of two names. "
                "Delete it if it is a note, and quote names that hold the separator."
            )
    parent_first = spec.format == "parent-child"
    taxonomy = linked(([*filter(None, row.cells)] for row in rows), parent_first=parent_first)
    if isinstance(source.document, NetworkXGraph):
        for key, attributes in source.document.nodes(data=True):
            if display_name := attributes.get("name") or attributes.get("label"):
                taxonomy.display_names[taxonomy.node(as_name(key))] = as_name(display_name)
    fault = mixed_relations(layout.body)
    if gaps := [line for line, cells in rows if not cells[0]]:
        fault = f"line {gaps[0]} starts with an empty cell. Fill it in if that means 'as above'"
    how = f"edge list, {'parent' if parent_first else 'child'} first"
    stray = stray_line(rows) if source.document is None else ""
    return Reading(taxonomy, how, left_out, fault, stray)


def read_children(source: Source, spec: TaxonomySpec) -> Reading:
    rows, left_out = _rows(source.layout(spec), spec.format)
    for line, cells in rows:
        if not cells[0]:
            raise InputError(f"{source.path}, line {line} has no parent in its first cell.")
    taxonomy = linked([*filter(None, cells)] for _, cells in rows)
    how = "a parent and its children on each row"
    return Reading(taxonomy, how, left_out, stray=stray_line(rows))


def read_columns(source: Source, spec: TaxonomySpec) -> Reading:
    layout = source.layout(spec)
    layout = layout if spec.columns else layout._replace(ranks=layout.body.columns)
    lists = [[c.title, *c.cells] if c.title else c.cells for c in layout.ranks]
    if not all(names[0] for names in lists if any(names)):
        raise InputError(f"{source.path} has a column without a group in its first row.")
    taxonomy = linked([*filter(None, names)] for names in lists if any(names))
    return Reading(taxonomy, "a group and its members in each column", layout.left_out)


def read_memberships(source: Source, spec: TaxonomySpec) -> Reading:
    """A class to a row and a group to a column. A group lies under those that hold all of it."""
    layout = source.layout(spec)
    body, (column,) = layout.body, layout.required("name")
    if not column.is_unique:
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
    for index, (node, rows) in enumerate(members):
        above[node] = {other for other, held in members[:index] if rows <= held}
        for row in rows:
            above[row].add(node)
    for node, groups in above.items():
        for parent in sorted(groups.difference(*map(above.__getitem__, groups))):
            taxonomy.link(parent, node)
    how = f"a column for each of {len(members):,} groups, classes in {column.address}"
    is_transposed = len(members) > len(column.cells) and all(len(rows) == 1 for _, rows in members)
    fault = (
        "each column has one member. Transpose it if they are the classes" if is_transposed else ""
    )
    return Reading(taxonomy, how, layout.left_out, fault, stray_line(body.rows, is_ragged=True))


def read_darknet(source: Source, spec: TaxonomySpec) -> Reading:
    """Rows of `name parent_row`, counted from 0. A `.names` file beside it has display names."""
    rows, left_out = _rows(source.layout(spec), spec.format)
    taxonomy = Taxonomy()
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

    names_file = os.path.splitext(source.path)[0] + ".names"
    if not as_path(names_file).exists():
        return Reading(taxonomy, "Darknet tree", left_out)
    names = [name.strip() for _, name in filled_lines(names_file)]
    if len(names) != len(rows):
        raise InputError(f"{names_file} has {len(names)} names for {len(rows)} nodes.")
    taxonomy.display_names = dict(enumerate(names))
    return Reading(taxonomy, f"Darknet tree, shown by {os.path.basename(names_file)}", left_out)
