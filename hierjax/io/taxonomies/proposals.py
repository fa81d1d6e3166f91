"""Proposes the specs that fit a table's exact signatures and all that the user has said."""

import dataclasses
from collections.abc import Iterable, Sequence

from hierjax.errors import InputError, suggest, warn
from hierjax.io.cells import column_key, counts_up
from hierjax.io.specs import argument
from hierjax.io.table import Header
from hierjax.io.taxonomies.column_roles import SKIP, Body, Column
from hierjax.io.taxonomies.headings import (
    LINNAEAN_RANKS,
    header_rows,
    is_code,
    number_of,
)
from hierjax.io.taxonomies.ranks import (
    are_twins,
    determines,
    is_upside_down,
    rank_orders,
    split_roles,
)
from hierjax.io.taxonomies.signatures import (
    Way,
    as_codes,
    as_memberships,
    as_parent_table,
    as_paths,
    as_unheaded_parents,
    joins,
    way_of,
)
from hierjax.io.taxonomies.source import Source, are_families
from hierjax.io.taxonomies.spec import Proposals, TaxonomySpec

DIRECTIONS = ("parent-child", "child-parent")

_WHOLE_ROWS = ("children", "columns", "darknet")  # These formats give their columns no roles.
_COLUMNS = {"python": "columns", "flag": "--columns", "setting": "hierarchy.columns"}
_LINKED = {"superclass", "subclass"}


def propose_for_table(source: Source, given: TaxonomySpec) -> Proposals:
    proposals: Proposals = {}
    errors = []
    for header in _headers(source, given):
        try:
            ways = _ways(source, source.body(header), given)
        except InputError as error:
            errors.append(error)
            continue
        for way in ways:
            spec = TaxonomySpec(format=way.format, header=header, columns=way.columns)
            proposals.setdefault(spec, "" if way.format == given.format else way.doubt)
    if not proposals:
        raise errors[0]
    return proposals


def _headers(source: Source, given: TaxonomySpec) -> list[Header]:
    grid = source.grid
    if grid is None:
        raise InputError(f"{source.path} is nested, so it cannot be read as a table.")
    wanted = {column_key(entry.rpartition("=")[2]) for entry in given.columns if entry != SKIP}
    found = grid.headers(given.header, lambda cells: set() < wanted <= {*map(column_key, cells)})
    if grid.is_named or given.header != "auto" or None not in found:
        return found
    if source.document is not None and not isinstance(source.document, list | tuple):
        return [None]
    found = header_rows(grid)
    # What people type, and what the user names column by column, has no unknown header.
    is_plain = (
        source.mark
        or given.format in _WHOLE_ROWS
        or any(not entry.rpartition("=")[2].startswith("column") for entry in given.columns)
    )
    if is_plain and None in found:
        return [row for row in found if row is None or len(grid.rows[row].cells) == 1]
    return found


def _ways(source: Source, body: Body, given: TaxonomySpec) -> list[Way]:
    format, is_told = given.format, bool(given.columns)
    if any("=" in entry for entry in given.columns):
        return [Way(format, given.columns)]
    columns = _chosen(body, given.columns)
    if format in (*_WHOLE_ROWS, *DIRECTIONS):
        ends = split_roles(columns, is_told=False)[0] if format in DIRECTIONS else []
        is_wide = not is_told and len(ends) == 2 < len(columns) and any(ends[0].key)
        return [way_of(format, ends if is_wide else columns if is_told else ())]
    if format == "lineage" and len(columns) == 1 and (paths := as_paths(columns, is_sure=True)):
        return paths
    if format == "lineage":
        columns = _chosen(body.without_higher_taxa, given.columns)
        return _lineages(body.path, columns, is_told=is_told, is_top_first=True)
    named = {
        "parent-id": as_parent_table,
        "paths": as_paths,
        "codes": as_codes,
        "memberships": as_memberships,
    }
    if format in named:
        if ways := named[format](columns, is_sure=True):
            return ways
        raise InputError(
            f"{body.path} lacks the columns of the format {format!r}. Name them by their roles, "
            "which `hierjax show --help` lists."
        )
    return _unaided(source, body, columns, given)


def _chosen(body: Body, names: Sequence[str]) -> list[Column]:
    """The columns that the user picks from the header, or else all of them under new names."""
    if not names:
        return [column for column in body.columns if column.values]
    try:
        return [body.column(name) for name in names if name != SKIP]
    except InputError:
        if len(names) != len(body.columns) and body.table.header:
            raise
    if len(names) != len(body.columns):
        width = len(body.columns)
        raise InputError(
            f"{body.path} has {width} columns and no header with these names, so name all {width} "
            f"in order, with {SKIP!r} for one to skip." + suggest(names[0], body.rows[0].cells)
        )
    pairs = zip(body.columns, names, strict=True)
    return [dataclasses.replace(column, title=name) for column, name in pairs if name != SKIP]


def _unaided(source: Source, body: Body, columns: list[Column], given: TaxonomySpec) -> list[Way]:
    """The format that the headings or cells are signed with, or else all that the names allow."""
    is_told, is_bare = bool(given.columns), not any(column.key for column in columns)
    has_parent_ids = any(c.kind == "parent" and c.key.endswith("id") for c in columns)
    if not (given.format or has_parent_ids) and (ways := as_memberships(columns)):
        return ways
    if ways := as_parent_table(columns):
        return _with_higher_ranks(body.path, ways, columns, is_told=is_told)
    if is_bare and not is_told and _is_darknet([row.cells for row in body.rows]):
        return [Way("darknet")]
    if given.format == "edges":
        ends = columns if is_bare else split_roles(columns, is_told=is_told)[0]
        if len(ends) != 2:
            raise InputError(f"{body.path} has {len(ends)} columns, and an edge has two names.")
        return _edges(ends, is_top_first=False)
    ways = [] if _are_named_ranks(columns) else as_paths(columns) or as_codes(columns)
    if ways and not any(way.has_rivals for way in ways):
        return ways
    if len(columns) == 1:
        raise InputError(
            f"{body.path} has one column, so it is a list of classes and no taxonomy. Give each "
            "class its parents, separated by commas, semicolons or tabs, or indent it under them. "
            "Spaces separate names only if all rows have equally many."
        )
    others = _plain_names(source, body.without_higher_taxa, given)
    ways = others if is_told else ways + others
    # If one reading needed the user's word and its rival did not, the rival would win.
    is_lineage = others[-1].format == "lineage"
    return [dataclasses.replace(w, doubt=others[-1].doubt) for w in ways] if is_lineage else ways


def _are_named_ranks(columns: list[Column]) -> bool:
    firm = [c.key for c in columns if c.key in LINNAEAN_RANKS or number_of(c.title) is not None]
    return len(firm) > 1 and {*firm} != _LINKED


def _with_higher_ranks(
    path: str, ways: list[Way], columns: list[Column], *, is_told: bool
) -> list[Way]:
    """Beside a parent that has no row of its own, the other columns may be higher ranks."""
    parent = next(column for column in columns if column.kind == "parent")
    if not columns[2:] or any(joins(parent, other) for other in columns):
        return ways
    ranks = split_roles(columns, is_told=is_told)[0]
    higher = [rank for rank in ranks if rank is not parent and len(rank.values) > 1]
    if not ranks[2:] or not any(determines(parent.cells, rank.cells) for rank in higher):
        return ways
    lineages = _lineages(path, columns, is_told=is_told)
    return lineages if all(rank.kind for rank in ranks) else ways + lineages


def _plain_names(source: Source, body: Body, given: TaxonomySpec) -> list[Way]:
    """A table of names may hold families, edges or lineages. Any lineages come last."""
    columns = _chosen(body, given.columns)
    is_told, is_bare = bool(given.columns), not any(column.key for column in columns)
    is_top_first = is_told or source.is_top_first
    ways, is_linked = [], False
    rows = list(dict.fromkeys(tuple(row.cells) for row in body.rows))
    if is_bare and not is_top_first and len(columns[0].values) == len(rows):
        if len(columns) > 2 and are_families(rows):
            return [Way("children")]
        names = [name for row in rows for name in row if name]
        if len(set(names)) == len(names) and not source.mark and source.document is None:
            ways += [Way("children"), Way("columns")]
        is_linked = any(not columns[0].values.isdisjoint(row[1:]) for row in rows)

    ranks, roles = split_roles(columns, is_told=is_told)
    if len(ranks) == 2 and not _are_named_ranks(columns):
        is_chained = _is_chained(*ranks)
        is_plain = is_bare and (is_chained or not is_told)
        if (is_chained or not roles) and _are_only_edges(ranks, is_plain=is_plain):
            return ways + _edges(ranks, is_top_first=is_top_first)
        ways += _edges(ranks, is_top_first=is_top_first) if is_chained else []
    if ranks[2:] or roles:
        is_open = sum(column.kind == "rank" for column in columns) < 2 and not is_top_first
        ways += as_unheaded_parents(columns) if is_open else []
    lineages = _lineages(body.path, columns, is_told=is_told, is_top_first=is_top_first)
    if is_linked and (lineages[0].doubt or lineages[1:]):
        ways.append(Way("children"))
    return ways + lineages


def _lineages(
    path: str, columns: list[Column], *, is_told: bool, is_top_first: bool = False
) -> list[Way]:
    ranks, roles = split_roles(columns, is_told=is_told)
    is_bare = not any(column.key for column in columns)
    is_top_first |= is_bare and "display_name" in roles  # As SpeciesNet writes its labels.
    orders, doubt = ([ranks], "") if is_told else rank_orders(ranks, is_top_first=is_top_first)
    if (is_told or is_top_first) and is_upside_down(orders[0]):
        advice = argument(way_of("lineage", orders[0][::-1], **roles).columns, **_COLUMNS)
        warn(f"{path} is read top rank first, as told. If the classes come first, use {advice}.")
    if len(orders) == 1 and not is_told:
        doubt = doubt or _doubt(orders[0], is_bare)
        codes = [c for c in columns if c.key.endswith("code") and any(map(is_code, c.values))]
        if codes and len(orders[0]) < 2:
            doubt = (
                f"there are no groups. Give each prefix of {codes[0].address!r} a row to get some"
            )
    ways = []
    for order in orders:
        rest = [rank for rank in ranks if rank not in order]
        is_id = len(orders) > 1 and len(rest) == 1 and are_twins(rest[0], order[-1])
        way = way_of("lineage", order, **({"id": rest[0]} if is_id else {}) | roles)
        ways.append(dataclasses.replace(way, doubt=doubt))
    return ways


def _doubt(ranks: list[Column], is_bare: bool) -> str:
    """What else a table that nests may be."""
    if len(ranks) == 2 and ranks[0].key in ("level", "depth") and counts_up(ranks[0].values):
        return f"{ranks[0].title!r} may give each row's depth. If so, indent the names instead"
    if len(ranks) == 2 and len(ranks[0].values) == len(ranks[0].cells) > 2:
        return f"no two rows share a name in {ranks[0].address!r}, so it groups nothing"
    if not is_bare or all(all(rank.cells) for rank in ranks):
        return ""
    rows = [[*filter(None, row)] for row in zip(*(rank.cells for rank in ranks), strict=True)]
    tops = {row[0] for row in rows if row}
    if inner := [name for row in rows for name in row[1:-1] if name in tops and name != row[0]]:
        return f"{inner[0]!r} starts some rows and stands inside others"
    return ""


def _are_only_edges(ends: list[Column], *, is_plain: bool) -> bool:
    """Whether two columns can be no ranks. A plain table is one whose columns nobody has named."""
    pairs = {pair for pair in zip(ends[0].cells, ends[1].cells, strict=True) if all(pair)}
    if any(first == second for first, second in pairs):
        return False
    if all(end.kind == "end" for end in ends) or {end.key for end in ends} == _LINKED:
        return True
    firsts, seconds = ({pair[end] for pair in pairs} for end in (0, 1))
    if firsts.isdisjoint(seconds):
        return is_plain
    tops = {DIRECTIONS[0]: firsts - seconds, DIRECTIONS[1]: seconds - firsts}
    has_one_root = any(len(tops[way]) == 1 for way in directions(pairs))
    # Without one root, equal numbers may be chance, if each rank is numbered on its own.
    return has_one_root or (is_plain and not all(end.has_numbers for end in ends))


def _is_chained(one: Column, other: Column) -> bool:
    """Whether some name is a child in one row and a parent in another."""
    pairs = [(a, b) for a, b in zip(one.cells, other.cells, strict=True) if a and b and a != b]
    return not {a for a, _ in pairs}.isdisjoint(b for _, b in pairs)


def _edges(ends: Sequence[Column], *, is_top_first: bool) -> list[Way]:
    pairs = zip(ends[0].cells, ends[1].cells, strict=True)
    found = {DIRECTIONS[0]: ""} if is_top_first else directions(pairs)
    return [dataclasses.replace(way_of(format, ends), doubt=found[format]) for format in found]


def directions(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The direction in which each node has one parent, or else both, each with its doubt."""
    pairs = {pair for pair in links if all(pair)}
    firsts, seconds = ({pair[end] for pair in pairs} for end in (0, 1))
    is_down, is_up = len(seconds) == len(pairs), len(firsts) == len(pairs)
    if is_down != is_up:
        return {DIRECTIONS[is_up]: ""}
    is_wider_up = not is_up and len(firsts - seconds) <= len(seconds - firsts)
    return {DIRECTIONS[0]: "", DIRECTIONS[1]: "it may be upside down" if is_wider_up else ""}


def _is_darknet(rows: Sequence[Sequence[str]]) -> bool:
    return rows[0][1:] == ["-1"] and all(
        len(row) == 2 and not row[0].isdecimal() and row[1].removeprefix("-").isdecimal()
        for row in rows
    )
