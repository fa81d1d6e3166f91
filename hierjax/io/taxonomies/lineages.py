"""Tables with one class to a row, and its ancestors in columns or joined in one cell.

A node is its whole path.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from hierjax.errors import InputError, warn
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.cells import as_id, column_key, counts_up, is_file_name
from hierjax.io.rows import SAMPLE_ROWS, Row
from hierjax.io.tables import Table
from hierjax.io.taxonomies import edges, ranks
from hierjax.io.taxonomies.source import JOINTS, Reading, Source, path_joint

# QIIME's `g__` for no genus, and mothur's confidence after a name.
_NO_NAME = re.compile(r"\w{0,3}__")
_CONFIDENCE = re.compile(r"(?<=\S)\(\d+\)$")
_PREFIXES = {
    f"{rank[0]}__": rank
    for rank in ("domain", "kingdom", "phylum", "class", "order", "family", "genus", "species")
}
_NUMBERED = re.compile(r"(level|lvl|l|depth|rank|column|unnamed)?\d*")


def never_meet(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows share neither end, as lists of members would, and lineages hardly."""
    rows = list(set(map(tuple, rows)))
    if len(rows) < 2 or max(map(len, rows)) < 3:
        return False
    if any(len({row[end] for row in rows}) < len(rows) for end in (0, -1)):
        return False
    names = [name for row in rows for name in set(row) if name]
    is_apart = len(rows) > 2 or len(set(names)) == len(names)
    return is_apart and not ranks.starts_with_ids(rows) and not ranks.outer_numbers(rows)


def read_lineages(source: Source) -> Reading:
    table, numbers = _without_higher_taxa(source, edges.without_synonyms(source)), None
    if all(len(row.cells) == 1 for row in table.rows) and has_paths(source):
        return read_paths(source)
    if source.format is None:
        check_outer_rows(table, "lineage")
    if table.header:
        layout = ranks.layout_from_header(source, table)
    else:
        layout = ranks.layout_from_shape(source, table)
        if source.format is None and layout.id is None:
            table, numbers = _without_outer_numbers(source, table, layout)
    used = [layout.id, layout.name, layout.display_name]
    if layout.ranks is None:
        how = f"{'class' if layout.reverse else 'top rank'} first"
    else:
        how = " > ".join(table.heading(rank) for rank in layout.ranks)
        source.leave_out_columns(table, [*used, *layout.ranks])
    for role, place in zip(("ids in", "named by", "shown by"), used, strict=True):
        how += "" if place is None else f", {role} {table.heading(place)}"

    blank = [""] * len(table.rows)
    ids, names, shown = (blank if place is None else table.column(place) for place in used)
    ids = list(map(as_id, numbers or ids))
    lineages = [_lineage(source, row, layout) for row in table.rows]
    if source.format is None and not table.header:
        _check_tops(source.path, lineages)
    if layout.display_name is None:
        shown = names
    if layout.id is not None and not all(map(str.isdecimal, ids)):
        names = ids
        shown = [name or "".join(path[-1:]) for name, path in zip(shown, lineages, strict=True)]
    elif layout.name is not None:
        rows = zip(shown, names, lineages, strict=True)
        shown = [text or (name and "".join(path[-1:])) for text, name, path in rows]
    taxonomy = _classes(source, table, lineages, ids, names, shown, _rank_names(table, layout))
    if names is ids:  # The rows' last ranks name them too.
        last = zip(lineages, taxonomy.classes or [], strict=False)
        is_distinct = len({path[-1] for path in lineages if path}) == len(lineages)
        taxonomy.aliases = {path[-1]: node for path, node in last} if is_distinct else {}
    return Reading(taxonomy, f"lineage table: {how}")


def _without_higher_taxa(source: Source, table: Table) -> Table:
    """A checklist of species may give each genus or family a row too."""
    own = next((source.keys.index(k) for k in ("taxonrank", "category") if k in source.keys), None)
    own_ranks = [] if own is None else list(map(str.lower, table.column(own)))
    if "species" not in own_ranks:
        return table
    higher = ranks.LINNAEAN_RANKS[: ranks.LINNAEAN_RANKS.index("species")]
    rows = [row for row, rank in zip(table.rows, own_ranks, strict=True) if rank not in higher]
    source.leave_out(len(table.rows) - len(rows), "rows of higher taxa")
    return Table(table.path, rows, table.header)


def _check_tops(path: str, lineages: Sequence[Sequence[str]]) -> None:
    tops = {lineage[0] for lineage in lineages if lineage}
    if inner := [n for lineage in lineages for n in lineage[1:-1] if n in tops and n != lineage[0]]:
        raise InputError(
            f"{path}: {inner[0]!r} starts some rows and stands inside others. Start each row at "
            "the top. If these are two nodes, pass format='lineage'."
        )


def _rank_names(table: Table, layout: ranks.Layout) -> Iterator[list[str]]:
    """The headings above the names in each row's lineage."""
    headings = {
        # Such a number need not be that of our level.
        rank: "" if _NUMBERED.fullmatch(column_key(table.header[rank])) else table.header[rank]
        for rank in (layout.ranks if table.header and layout.ranks else ())
    }
    for _, cells in table.rows:
        yield [text for rank, text in headings.items() if cells[rank:] and _is_name(cells[rank])]


def _is_name(cell: str) -> bool:
    return bool(cell) and not (cell[-1] == "_" and _NO_NAME.fullmatch(cell))


def _lineage(source: Source, row: Row, layout: ranks.Layout) -> list[str]:
    cells = row.cells
    if layout.ranks is not None:
        cells = [cells[rank] if rank < len(cells) else "" for rank in layout.ranks]
    cells = cells[::-1] if layout.reverse else cells
    lineage = list(filter(_is_name, cells))
    # A checklist knows no order for "bird sp.", and nobody merges the cells of one.
    is_checklist = len(source.table.header) >= max(ranks.WIDE, len(cells) + 3)
    if lineage and not cells[0] and not (source.format or source.columns or is_checklist):
        raise InputError(
            f"{source.path}, line {row.line}: the top rank is empty. If that means 'as above', as "
            "merged cells do, fill it in. If the rank is missing, pass format='lineage'."
        )
    return lineage


def _classes(
    source: Source,
    table: Table,
    lineages: Sequence[Sequence[str]],
    ids: Sequence[str],
    names: Sequence[str],
    display_names: Sequence[str],
    rank_names: Iterable[Sequence[str]],
) -> Taxonomy:
    """A class for each row. One with a name of its own stands in at the end of its lineage."""
    taxonomy = Taxonomy()
    named: dict[tuple[int, str], int] = {}
    nodes = []
    rows = zip(table.rows, lineages, names, display_names, rank_names, strict=True)
    for row, lineage, name, shown, headings in rows:
        if not lineage and not (name := name or shown):
            raise InputError(f"{table.path}, line {row.line} names no class.")
        node = end = taxonomy.path(lineage, headings)
        if name and (end, name) not in named:
            named[end, name] = taxonomy.add(name)
            if lineage:
                taxonomy.link(end, named[end, name])
                taxonomy.stand_ins.append(named[end, name])
        node = named.get((end, name), end)
        if shown and shown != taxonomy.names[node]:
            taxonomy.display_names[node] = shown
        nodes.append(node)

    taxonomy.classes = list(dict.fromkeys(nodes))
    source.leave_out(len(nodes) - len(taxonomy.classes), "rows that repeat a class")
    if all(map(str.isdecimal, ids)):
        numbers = sorted(set(zip(map(int, ids), nodes, strict=True)))
        if len(numbers) == len(taxonomy.classes) == len(dict(numbers)):
            taxonomy.classes, taxonomy.fixes_order = [node for _, node in numbers], True
            if not counts_up(set(ids)):  # Then they are no places in a list, but codes.
                taxonomy.aliases = dict(zip(ids, nodes, strict=True))
    return taxonomy


def _without_outer_numbers(
    source: Source, table: Table, layout: ranks.Layout
) -> tuple[Table, list[str] | None]:
    """The table without a number that starts or ends each row, and any class numbers."""
    if (found := ranks.outer_numbers([cells for _, cells in table.rows])) is None:
        return table, None
    end, is_index = found
    warn(
        f"{table.path}: the number that stands {'last' if end else 'first'} in each row was "
        f"{'read as the class order' if is_index else 'left out'}. If it is a rank, pass "
        "format='lineage'; columns= says what each column is."
    )
    source.left_out += [] if is_index else ["the number in each row"]
    rows = [Row(line, cells[:-1] if end else cells[1:]) for line, cells in table.rows]
    layout.reverse = ranks.starts_with_class([row.cells for row in rows])
    return Table(table.path, rows), [cells[end] for _, cells in table.rows] if is_index else None


def _prefixed_ranks(lineage: Sequence[str]) -> list[str]:
    """QIIME and GTDB write each rank's initial before the name, as in `g__Bacillus`."""
    return [_PREFIXES.get(name[:3], "") for name in lineage]


def split_path(text: str, joint: str) -> list[str]:
    names = (name.strip() for name in text.split(joint))
    names = (_CONFIDENCE.sub("", name) if joint == ";" else name for name in names)
    return [name for name in names if name and not _NO_NAME.fullmatch(name)]


def _path_column(source: Source) -> tuple[int, str] | None:
    table = source.table
    sample = Table(table.path, table.rows[:: 1 + len(table.rows) // (4 * SAMPLE_ROWS)])
    for place in range(max(len(row.cells) for row in sample.rows)):
        cells = sample.column(place)
        if (joint := path_joint(cells)) and not any(map(is_file_name, cells)):
            return place, joint
    return None


def has_paths(source: Source) -> bool:
    """Whether a column of paths is all that the table knows of the ancestors."""
    if (found := _path_column(source)) is None:
        return False
    table, (place, joint) = source.table, found
    if path_joint(table.column(0)) and path_joint(table.column(1)):
        return False  # They are the ids of an edge list, as in "/m/01,/m/02".
    if not table.header:
        return joint != "/" or max(map(len, source.cells)) < 3
    keys = source.keys
    if sum(map(ranks.is_firm, keys)) > 1:
        return False
    if len(keys) == 1 or re.search("path|lineage|taxon|hierarchy|breadcrumb", keys[place]):
        return True
    if len(keys) == 2 and keys[1 - place] in ranks.ID_COLUMNS:
        return True
    return not source.columns and (joint == ">" or (len(keys) == 2 and joint != "/"))


def read_paths(source: Source) -> Reading:
    table = source.table
    found = _path_column(source) or next(
        ((i, j) for j in JOINTS for i, cell in enumerate(table.rows[-1].cells) if j in cell), None
    )
    if found is None:
        raise InputError(f"{source.path} has no column of names joined by one of {JOINTS}.")
    place, joint = found
    lineages = [split_path(cell, joint) for cell in table.column(place)]
    if source.format is None and joint != ";":
        rows = [Row(row.line, path or [""]) for row, path in zip(table.rows, lineages, strict=True)]
        check_outer_rows(Table(table.path, rows, table.header), "paths")

    headed = [key for key in ("name", "label", "class", *ranks.ID_COLUMNS) if key in source.keys]
    # Several columns after the path are remarks, as in SILVA's tables.
    beside = 0 if place else 1 if max(map(len, source.cells)) < 3 else None
    own = next((c for c in map(source.keys.index, headed) if c != place), beside)
    blank = [""] * len(table.rows)
    ids = blank if own is None else list(map(as_id, table.column(own)))
    # A number is the id of its path's last node, unless several share a path, as OTUs do.
    is_feature = place and (joint == ";" or len({*map(tuple, lineages)}) < len({*ids}))
    repeats = len({*zip(ids, map(tuple, lineages), strict=True)}) - len({*ids})
    if is_feature and repeats and source.format is None:
        raise InputError(
            f"{source.path}: {table.heading(own or 0)} has the same name beside several paths, so "
            "it does not name the classes. Name the columns to read with columns=."
        )
    if is_feature or not ranks.are_numbers(ids):
        for name, path in zip(ids, lineages, strict=True):
            path += [name] if name and [name] != path[-1:] else []
        ids = blank
    source.leave_out_columns(table, [place, own])
    how = f"paths joined by {joint!r} in {table.heading(place)}"
    how += f", ids in {table.heading(own)}" if own is not None and any(table.column(own)) else ""
    return Reading(
        _classes(source, table, lineages, ids, blank, blank, map(_prefixed_ranks, lineages)), how
    )


def check_outer_rows(table: Table, format: str) -> None:
    """A lone cell above or below the table is a title or a note as likely as a class."""
    rows = table.rows
    full = [row.cells for row in rows if len(row.cells) > 1]
    ends = {cells[end] for cells in full for end in (0, -1)}
    if column_key(rows[-1].cells[0]) in ("total", "totals", "grandtotal", "sum") and (
        "" in rows[-1].cells or len(rows[-1].cells) < len(rows[0].cells)
    ):
        raise InputError(
            f"{table.path}, line {rows[-1].line} looks like a total. Delete it. If it is a class, "
            f"pass format={format!r}."
        )
    # A blank line sets a row apart, unless every row has one.
    gaps = [after.line - before.line for before, after in itertools.pairwise(rows)] or [0]
    outer = [(rows[-1], gaps[-1])] + ([] if table.header else [(rows[0], gaps[0])])
    for row, gap in outer if full else ():
        if len(row.cells) > 1 or row.cells[0] in ends:
            continue
        doubt = f"{table.path}, line {row.line} ({row.cells[0]:.60}) stands alone"
        advice = f"Delete it if it is a title or a note. If it is a class, pass format={format!r}."
        is_odd = len(row.cells[0].split()) > 2 or ":" in row.cells[0] or gap > min(gaps)
        is_odd &= sum(len(r.cells) == 1 and r.cells[0] not in ends for r in rows) <= 3
        is_even = len({len(cells) for cells in full}) == 1 and 2 < len(full) >= len(rows) - 3
        if is_odd or is_even or row is rows[0]:
            raise InputError(f"{doubt}. {advice}")
