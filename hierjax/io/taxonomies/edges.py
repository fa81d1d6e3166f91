"""Tables of links: edge lists, children by row, id and parent-id tables, Darknet and NCBI trees.

An equal name or id is one node.
"""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from hierjax.errors import InputError, listing, warn
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.cells import MISSING, as_id, as_labels, as_number
from hierjax.io.paths import as_path
from hierjax.io.rows import Row
from hierjax.io.tables import Table
from hierjax.io.taxonomies.source import Reading, Source, parent_columns
from hierjax.io.text import filled_lines, open_text

DIRECTIONS = {"edges": None, "parent-child": True, "child-parent": False}

_NAME_COLUMNS = (
    *("name", "displayname", "canonicalname", "scientificname", "commonname", "label", "title"),
)
_CLASS_NUMBER_COLUMNS = ("leafclassid", "classindex", "classidx", "classid", "leafid")
_NO_PARENT = MISSING | {"-1", "0", "root"}


def is_edge_list(source: Source) -> bool:
    table = source.table
    if len(table.header) > 2:
        return False
    pairs = [cells for cells in source.cells if len(cells) == 2 and all(cells)]
    if 2 * len(pairs) <= len(table.rows):
        return False
    names_ends = source.keys in (["source", "target"], ["from", "to"])
    # Ranks are often numbered each on its own, so an equal number is no link between them.
    if table.header and not names_ends and all(a.isdecimal() and b.isdecimal() for a, b in pairs):
        return False
    firsts, seconds = ({pair[end] for pair in pairs if pair[0] != pair[1]} for end in (0, 1))
    chained = len(firsts & seconds)
    # Most parents of an edge list are children too. A faulty row in it is then reported.
    is_bare_pairs = not table.header and len(pairs) >= 0.8 * len(table.rows)
    if 2 * chained > min(len(firsts), len(seconds)) or (chained and is_bare_pairs):
        return True
    is_plain = len(pairs) == len(table.rows) and all(first != second for first, second in pairs)
    return is_plain and (not table.header or names_ends)


def numbers_collide(pairs: Sequence[Sequence[str]]) -> bool:
    """Whether an equal number on both sides may be chance. Node ids would lead up to one root."""
    if not all(len(pair) == 2 and "".join(pair).isdecimal() for pair in pairs):
        return False
    firsts, seconds = ({pair[end] for pair in pairs} for end in (0, 1))
    tops = min(len(firsts - seconds), len(seconds - firsts))
    return bool(firsts & seconds) and (tops != 1 or any(a == b for a, b in pairs))


def read_edges(source: Source) -> Reading:
    if source.format == "edges" and has_parents(source):
        return read_parent_table(source)
    for line, cells in source.table.rows:
        if len(cells) != 2 or not all(cells):
            raise InputError(
                f"{source.path}, line {line} ({', '.join(cells):.80}) is not an edge of two names. "
                "Delete it if it is a title or a note, and quote names that hold the separator. "
                "If the rows are lineages, pass format='lineage'."
            )
    pairs = source.cells
    if source.format is None and len({*itertools.chain(*pairs)}) == 2 * len(pairs) > 4:
        raise InputError(
            f"{source.path} has two names to a row, and no two rows share one, so nothing says "
            "which is the parent. Pass format='parent-child', 'child-parent' or 'columns'."
        )
    parent_first = DIRECTIONS.get(source.format or "edges")
    return linked(pairs, is_parent_first(pairs) if parent_first is None else parent_first)


def is_parent_first(pairs: Iterable[Sequence[str]]) -> bool:
    """The direction in which each node has one parent, else parent first."""
    distinct = set(map(tuple, pairs))
    firsts, seconds = (len({pair[end] for pair in distinct}) for end in (0, 1))
    return seconds == len(distinct) or firsts < len(distinct)


def linked(rows: Iterable[Sequence[str]], parent_first: bool) -> Reading:
    """Links the first name of each row to all others in it."""
    taxonomy = Taxonomy()
    for row in rows:
        node = taxonomy.node(row[0])
        for name in row[1:]:
            other = taxonomy.node(name)
            taxonomy.link(*((node, other) if parent_first else (other, node)))
    return Reading(taxonomy, f"edge list, {'parent' if parent_first else 'child'} first")


def read_children(source: Source) -> Reading:
    children = {name for cells in source.cells for name in cells[1:]}
    for line, cells in source.table.rows:
        if len(cells) == 1 and cells[0] not in children and source.format is None:
            raise InputError(
                f"{source.path}, line {line} ({cells[0]:.60}) stands alone. Delete it if it is a "
                "title or a note. If it is a class, pass format='children'."
            )
        if not cells[0]:
            raise InputError(f"{source.path}, line {line} has no parent in its first cell.")
    rows = ([*filter(None, cells)] for _, cells in source.table.rows)
    return Reading(linked(rows, True).taxonomy, "a parent and its children on each row")


def read_columns(source: Source) -> Reading:
    rows = [source.table.header, *source.cells] if source.table.header else source.cells
    columns = [column for column in itertools.zip_longest(*rows) if any(column)]
    if not all(column[0] for column in columns):
        raise InputError(f"{source.path} has a column without a group in its first row.")
    taxonomy = linked(([*filter(None, column)] for column in columns), True).taxonomy
    return Reading(taxonomy, "a group and its members in each column")


def has_parents(source: Source) -> bool:
    """A checklist may have an empty column for parents beside its ranks."""
    places = parent_columns(source.keys)
    return any(len(source.keys) < 5 or any(source.table.column(place)) for place in places)


def without_synonyms(source: Source) -> Table:
    """Darwin Core lists a name that is no longer used in a row of its own."""
    table, keys = source.table, source.keys
    if "taxonomicstatus" in keys:
        statuses = table.column(keys.index("taxonomicstatus"))
        is_old = [bool(re.search("synonym|misapplied", cell, re.I)) for cell in statuses]
    elif "acceptednameusageid" in keys and "taxonid" in keys:
        ids = (as_labels(table.column(keys.index(k))) for k in ("acceptednameusageid", "taxonid"))
        is_old = [new != own and new.lower() not in MISSING for new, own in zip(*ids, strict=True)]
    else:
        return table
    if all(is_old):
        raise InputError(f"{source.path} lists only synonyms.")
    source.leave_out(sum(is_old), "synonyms")
    rows = [row for row, old in zip(table.rows, is_old, strict=True) if not old]
    return Table(table.path, rows, table.header)


def read_parent_table(source: Source) -> Reading:
    """One node to a row, with its parent, and perhaps a display name and a class number."""
    table, keys = without_synonyms(source), source.keys
    parent_column, node_column = _linked_columns(table, keys)
    ids = table.column(node_column) + table.column(parent_column)
    if all(as_number(cell) is not None or cell.lower() in _NO_PARENT for cell in ids):
        ids = as_labels(ids)  # pandas writes a column with gaps as 1.0, 2.0, ...
    names = ids[: len(table.rows)]
    parents = _with_zeros(source.path, ids[len(table.rows) :], names)
    worded = [
        k for k in keys if re.fullmatch(r"(?!parent).*name(\d.*)?", k) and "id" in keys[node_column]
    ]
    shown = next((keys.index(k) for k in (*_NAME_COLUMNS, *worded) if k in keys), node_column)
    # Where every node has a row, a parent without one is a fault, not a top node.
    lists_every_node = keys[shown] in _NAME_COLUMNS and keys[node_column].endswith("id")
    tops = set(parents).difference(names)
    placed = {name for name, parent in zip(names, parents, strict=True) if parent not in ("", name)}

    taxonomy = Taxonomy()
    for row, name, parent, display_name in zip(
        table.rows, names, parents, table.column(shown), strict=True
    ):
        if not name:
            column = table.header[node_column]
            raise InputError(f"{table.path}, line {row.line} has nothing in the column {column!r}.")
        node = taxonomy.node(name)
        is_renamed = display_name and shown != node_column
        if is_renamed and taxonomy.display_names.setdefault(node, display_name) != display_name:
            raise InputError(f"{table.path}, line {row.line}: the id {name!r} has two names.")
        if parent in tops and lists_every_node:
            if len(tops) > 1 and parent.lower() not in _NO_PARENT:
                raise InputError(
                    f"{table.path}, line {row.line}: no row has the id {parent!r}. Add its row, or "
                    "empty the cell to put this node at the top."
                )
        # A node that is its own only parent is at the top, as in NCBI's tables.
        elif parent and (parent != name or name in placed):
            taxonomy.link(taxonomy.node(parent), node)
    _check_tiers(table, keys, parents, dict(zip(names, table.column(shown), strict=True)))

    ranked = next((keys.index(key) for key in ("rank", "taxonrank") if key in keys), node_column)
    if ranked != node_column:
        words = zip(names, table.column(ranked), strict=True)
        taxonomy.ranks = {taxonomy.node(name): x for name, x in words if as_number(x) is None}
    numbers = next((keys.index(key) for key in _CLASS_NUMBER_COLUMNS if key in keys), node_column)
    if numbers != node_column:
        taxonomy.classes = [taxonomy.node(names[row]) for row in _numbered_rows(table, numbers)]
        taxonomy.fixes_order = True
    source.leave_out_columns(table, [parent_column, node_column, shown, numbers, ranked])
    how = f"parent table: {table.header[parent_column]} > {table.header[node_column]}"
    how += f", shown by {table.header[shown]}" if shown != node_column else ""
    how += f", classes by {table.header[numbers]}" if numbers != node_column else ""
    return Reading(taxonomy, how)


def _linked_columns(table: Table, keys: Sequence[str]) -> tuple[int, int]:
    """The parent column, and the column whose values it refers to."""
    parents = parent_columns(keys)
    others = [column for column, key in enumerate(keys) if key and column not in parents]
    if not parents or not others:
        raise InputError(
            f"{table.path} needs a column of nodes and a column named 'parent' or 'parent_id'. "
            "columns= names the columns of a table without a header."
        )
    values = [
        {cell.lstrip("0") or "0" for cell in as_labels(set(table.column(column))) if cell}
        for column in range(len(keys))
    ]

    def fit(pair: tuple[int, int]) -> tuple[bool, int, bool, int]:
        parent_key, key = (keys[column].replace("nameusageid", "taxonid") for column in pair)
        shared = len(values[pair[0]] & values[pair[1]])
        is_counterpart = parent_key.replace("parent", "") == key.replace("child", "")
        is_named = key in ("child", *_NAME_COLUMNS)
        return is_counterpart and shared > 0, shared, is_named, len(values[pair[1]])

    return max(((parent, other) for parent in parents for other in others), key=fit)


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


def _check_tiers(
    table: Table, keys: Sequence[str], parents: Sequence[str], shown: Mapping[str, str]
) -> None:
    """Columns that spell the ancestors out, as IAB's tiers do, must agree with the ids."""
    if not any(re.fullmatch(r"(tier|level)\d|parentname", key) for key in keys):
        return
    rows = [(row, shown[p]) for row, p in zip(table.rows, parents, strict=True) if p in shown]
    odd = [str(row.line) for row, name in rows if name not in row.cells]
    if 0 < 2 * len(odd) <= len(rows):
        warn(
            f"{table.path}: the parent's id and the names beside it disagree on line "
            f"{listing(odd)}. The ids were followed; columns= can name the other columns instead."
        )


def _numbered_rows(table: Table, column: int) -> list[int]:
    """The rows that have a class number, in its order."""
    names: dict[int, int] = {}
    for place, (row, cell) in enumerate(zip(table.rows, table.column(column), strict=True)):
        if not cell:
            continue
        number = as_id(cell)
        if not number.isdecimal() or names.setdefault(int(number), place) != place:
            raise InputError(
                f"{table.path}, line {row.line}: {cell!r} in the column "
                f"{table.header[column]!r} is not a class number of its own."
            )
    if not names:
        raise InputError(f"{table.path}: the column {table.header[column]!r} numbers no class.")
    return [names[number] for number in sorted(names)]


def is_darknet(source: Source) -> bool:
    rows = source.table.rows
    return (
        not source.table.header
        and rows[0].cells[1:] == ["-1"]
        and all(
            len(cells) == 2 and not cells[0].isdecimal() and cells[1].removeprefix("-").isdecimal()
            for _, cells in rows
        )
    )


def read_darknet(source: Source) -> Reading:
    """Rows of `name parent_row`, counted from 0. A `.names` file beside it has display names."""
    taxonomy, rows = Taxonomy(), source.table.rows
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
        return Reading(taxonomy, "Darknet tree")
    names = [name.strip() for _, name in filled_lines(beside)]
    if len(names) != len(rows):
        raise InputError(f"{beside} has {len(names)} names for {len(rows)} nodes.")
    taxonomy.display_names = dict(enumerate(names))
    return Reading(taxonomy, f"Darknet tree, shown by {os.path.basename(beside)}")


def is_ncbi(source: Source) -> bool:
    first = "".join(text for _, text in source.lines[:1])
    return not source.columns and re.match(r"\d+\t\|\t\d+\t\|", first) is not None


def read_ncbi(source: Source) -> Reading:
    """Rows of an id and its parent's. The `names.dmp` beside it has display names."""
    for line, cells in source.table.rows:
        if len(cells) < 2 or not (cells[0].isdecimal() and cells[1].isdecimal()):
            raise InputError(f"{source.path}, line {line} does not start with two ids.")
    # The root is its own parent.
    taxonomy = linked(([*dict.fromkeys(cells[:2])] for cells in source.cells), False).taxonomy
    source.left_out.append("the columns after the parent and the rank")
    ranked = (cells for cells in source.cells if cells[2:] and cells[2] != "no rank")
    taxonomy.ranks = {taxonomy.node(cells[0]): cells[2] for cells in ranked}
    beside = os.path.join(os.path.dirname(source.path), "names.dmp")
    if not as_path(beside).exists():
        return Reading(taxonomy, "NCBI taxonomy")
    nodes = {name: node for node, name in enumerate(taxonomy.names)}
    with open_text(beside) as text:
        for cells in (Row.of(0, line.split("|")).cells for line in text):
            if cells[3:] == ["scientific name"] and cells[0] in nodes:
                taxonomy.display_names[nodes[cells[0]]] = cells[1]
    return Reading(taxonomy, "NCBI taxonomy, shown by names.dmp")
