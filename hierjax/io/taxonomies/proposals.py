"""Proposes the specs that fit a table's signatures and all that the user has stated."""

import dataclasses
import functools
from collections.abc import Iterable

from hierjax.errors import InputError, suggest, warn
from hierjax.io.tabular.cells import column_key, counts_up
from hierjax.io.tabular.grid import Header
from hierjax.io.taxonomies import signatures
from hierjax.io.taxonomies.column_roles import SKIP, Body, Column, entries
from hierjax.io.taxonomies.header_rows import header_rows
from hierjax.io.taxonomies.headings import LINNAEAN_RANKS, is_code, number_of
from hierjax.io.taxonomies.line_splitting import BREADCRUMB, list_children
from hierjax.io.taxonomies.ranks import (
    are_one_to_one,
    determines,
    is_upside_down,
    rank_orders,
    split_roles,
)
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Proposal, TaxonomySpec

DIRECTIONS = ("parent-child", "child-parent")

_WITHOUT_ROLES = ("children", "columns", "darknet")
_WITH_ROLES = {
    "parent-id": signatures.as_parent_table,
    "paths": signatures.as_paths,
    "codes": signatures.as_codes,
    "memberships": signatures.as_memberships,
}
_EDGE_HEADINGS = {"superclass", "subclass"}  # Alone, these two are not Linnaean ranks.


@dataclasses.dataclass(frozen=True)
class _Table:
    """The columns that proposals may use. `chosen` holds the user's names for them, if any."""

    body: Body
    chosen: tuple[str, ...]

    @functools.cached_property
    def columns(self) -> list[Column]:
        """Those that the user picks from the header, or else all of them under the user's names."""
        columns, names = self.body.columns, self.chosen
        if not names:
            return [column for column in columns if column.values]
        try:
            return [self.body.column(name) for name in names if name != SKIP]
        except InputError:
            if len(names) != len(columns) and self.body.table.header:
                raise
        if len(names) != len(columns):
            raise InputError(
                f"{self.body.path} has {len(columns)} columns and no header with these names, so "
                f"name all {len(columns)} in order, with {SKIP!r} for one to skip."
                + suggest(names[0], self.body.rows[0].cells)
            )
        pairs = zip(columns, names, strict=True)
        return [dataclasses.replace(column, title=name) for column, name in pairs if name != SKIP]

    @property
    def has_headings(self) -> bool:
        return any(column.key for column in self.columns)

    @functools.cached_property
    def ranks_and_roles(self) -> tuple[list[Column], dict[str, Column]]:
        return split_roles(self.columns, keep_all=bool(self.chosen))

    @property
    def ranks(self) -> list[Column]:
        return self.ranks_and_roles[0]

    @property
    def has_rank_headings(self) -> bool:
        """Whether two or more columns have Linnaean or numbered headings."""
        keys = [
            c.key for c in self.columns if c.key in LINNAEAN_RANKS or number_of(c.title) is not None
        ]
        return len(keys) > 1 and {*keys} != _EDGE_HEADINGS

    def without_higher_taxa(self) -> "_Table":
        return _Table(self.body.without_higher_taxa, self.chosen)


def propose_for_table(source: Source, given: TaxonomySpec) -> list[Proposal]:
    proposals, errors = [], []
    for header in _headers(source, given):
        try:
            found = _propose(source, _Table(source.body(header), given.columns), given.format)
        except InputError as error:
            errors.append(error)
            continue
        for proposal in found:
            doubt = "" if proposal.format == given.format else proposal.doubt
            proposals.append(proposal._replace(header=header, doubt=doubt))
    if not proposals:
        raise errors[0]
    return proposals


def _headers(source: Source, given: TaxonomySpec) -> list[Header]:
    grid = source.grid
    if grid is None:
        raise InputError(f"{source.path} is nested, so it cannot be read as a table.")
    names = [entry.rpartition("=")[2] for entry in given.columns]
    wanted = {column_key(name) for name in names if name != SKIP}
    found = grid.headers(given.header, lambda cells: set() < wanted <= {*map(column_key, cells)})
    if grid.is_named or given.header != "auto" or None not in found:
        return found
    found = header_rows(grid)
    # What people type, and what the user names column by column, may have a title but no header.
    is_renamed = any(not name.startswith("column") for name in names)
    if None in found and (source.mark or given.format in _WITHOUT_ROLES or is_renamed):
        return [row for row in found if row is None or len(grid.rows[row].cells) == 1]
    return found


def _propose(source: Source, table: _Table, format: str) -> list[Proposal]:
    """The proposals under one header. `format` is the user's, or empty."""
    if any("=" in entry for entry in table.chosen):
        return [Proposal(format, table.chosen)]
    columns = table.columns
    if format in (*_WITHOUT_ROLES, *DIRECTIONS):
        if table.chosen:
            return [Proposal(format, entries(columns))]
        has_extras = format in DIRECTIONS and len(table.ranks) == 2 < len(columns)
        return [Proposal(format, entries(table.ranks if has_extras and table.ranks[0].key else ()))]
    if format == "lineage":
        paths = signatures.as_paths(columns, is_stated=True) if len(columns) == 1 else []
        return paths or _as_lineages(table.without_higher_taxa(), is_stated=True)
    if format in _WITH_ROLES:
        if proposals := _WITH_ROLES[format](columns, is_stated=True):
            return proposals
        raise InputError(
            f"{source.path} lacks the columns of the format {format!r}. Name them by their roles, "
            "which `hierjax show --help` lists."
        )
    return _by_signature(source, table, format)


def _by_signature(source: Source, table: _Table, format: str) -> list[Proposal]:
    """The format whose signature the table has, or else all that its names allow."""
    columns = table.columns
    has_parent_ids = any(c.kind == "parent" and c.key.endswith("id") for c in columns)
    if not (format or has_parent_ids) and (found := signatures.as_memberships(columns)):
        return found
    if found := signatures.as_parent_table(columns):
        if not _has_higher_ranks(table):
            return found
        lineages = _as_lineages(table)
        return lineages if all(rank.kind for rank in table.ranks) else found + lineages
    if not (table.has_headings or table.chosen) and signatures.is_darknet(table.body.rows):
        return [Proposal("darknet")]
    if format == "edges":
        ends = table.ranks if table.has_headings else columns
        if len(ends) != 2:
            raise InputError(f"{source.path} has {len(ends)} columns, and an edge has two names.")
        return _as_edges(ends)
    if not table.has_rank_headings:
        found = signatures.as_paths(columns) or signatures.as_codes(columns)
    if found and not any(proposal.is_weak for proposal in found):
        return found
    if len(columns) == 1:
        raise InputError(
            f"{source.path} has one column, so it is a list of classes and not a taxonomy. Give "
            "each class its parents, separated by commas, semicolons or tabs, or indent it under "
            "them. Spaces separate names only if all rows have equally many."
        )
    others = _as_plain_names(source, table.without_higher_taxa())
    found = others if table.chosen else found + others
    if others[-1].format == "lineage":  # Its doubt is shared, or else a weak rival would win.
        return [proposal._replace(doubt=others[-1].doubt) for proposal in found]
    return found


def _has_higher_ranks(table: _Table) -> bool:
    """Whether the parents have no rows of their own, and another column groups them."""
    parent = next(column for column in table.columns if column.kind == "parent")
    if len(table.columns) < 3 or any(signatures.refers_to(parent, c) for c in table.columns):
        return False
    others = [rank for rank in table.ranks if rank is not parent and len(rank.values) > 1]
    return len(table.ranks) > 2 and any(determines(parent.cells, rank.cells) for rank in others)


def _as_plain_names(source: Source, table: _Table) -> list[Proposal]:
    """A table of names may hold lists of children, edges or lineages. Any lineages come last."""
    columns, is_top_first = table.columns, bool(table.chosen) or source.mark == BREADCRUMB
    proposals, is_linked = [], False
    rows = list(dict.fromkeys(tuple(row.cells) for row in table.body.rows))
    if not (table.has_headings or is_top_first) and len(columns[0].values) == len(rows):
        if len(columns) > 2 and list_children(rows):
            return [Proposal("children")]
        names = [name for row in rows for name in row if name]
        if len(set(names)) == len(names) and not source.mark and source.document is None:
            proposals += [Proposal("children"), Proposal("columns")]
        is_linked = any(not columns[0].values.isdisjoint(row[1:]) for row in rows)

    ranks, roles = table.ranks_and_roles
    if len(ranks) == 2 and not table.has_rank_headings:
        is_chained = _is_chained(*ranks)
        is_unnamed = not table.has_headings and (is_chained or not table.chosen)
        edges = _as_edges(ranks, is_stated=bool(table.chosen), is_top_first=is_top_first)
        if (is_chained or not roles) and _can_only_be_edges(ranks, is_unnamed=is_unnamed):
            return proposals + edges
        if is_chained:
            proposals += edges
    if (ranks[2:] or roles) and not is_top_first and sum(c.kind == "rank" for c in columns) < 2:
        proposals += signatures.as_unheaded_parents(columns)
    lineages = _as_lineages(table, is_top_first=is_top_first)
    if is_linked and (lineages[0].doubt or lineages[1:]):
        proposals.append(Proposal("children"))
    return proposals + lineages


def _as_lineages(
    table: _Table, *, is_stated: bool = False, is_top_first: bool = False
) -> list[Proposal]:
    """The user's word puts the top rank first. So does the notation, if the names agree."""
    ranks, roles = table.ranks_and_roles
    is_stated |= bool(table.chosen)
    is_speciesnet = "display_name" in roles and not table.has_headings
    is_top_first |= is_stated or is_speciesnet
    orders, doubt = ([ranks], "") if table.chosen else rank_orders(ranks, is_top_first=is_top_first)
    if is_top_first and is_upside_down(orders[0]):
        if is_stated:
            advice = TaxonomySpec(columns=entries(orders[0][::-1], **roles)).arguments()
            warn(
                f"{table.body.path} is read top rank first, as stated. If the classes come first, "
                f"use {advice}."
            )
        else:
            orders.append(orders[0][::-1])
    if len(orders) == 1 and not table.chosen:
        doubt = _lineage_doubt(table, orders[0])
    proposals = []
    for order in orders:
        rest = [rank for rank in ranks if rank not in order]
        is_id = len(orders) > 1 and len(rest) == 1 and are_one_to_one(rest[0], order[-1])
        columns = entries(order, **({"id": rest[0]} if is_id else {}) | roles)
        proposals.append(Proposal("lineage", columns, doubt=doubt))
    return proposals


def _lineage_doubt(table: _Table, ranks: list[Column]) -> str:
    """Why ranks that nest may still not be lineages."""
    codes = [c for c in table.columns if c.key.endswith("code") and any(map(is_code, c.values))]
    if codes and len(ranks) < 2:
        return f"there are no groups. Give each prefix of {codes[0].address!r} a row to get some"
    if len(ranks) == 2 and ranks[0].key in ("level", "depth") and counts_up(ranks[0].values):
        return f"{ranks[0].title!r} may give each row's depth. If so, indent the names instead"
    if len(ranks) == 2 and ranks[0].is_unique and len(ranks[0].cells) > 2:
        return f"no two rows share a name in {ranks[0].address!r}, so it groups nothing"
    if table.has_headings or all(all(rank.cells) for rank in ranks):
        return ""
    rows = [[*filter(None, row)] for row in zip(*(rank.cells for rank in ranks), strict=True)]
    tops = {row[0] for row in rows if row}
    if inner := [name for row in rows for name in row[1:-1] if name in tops and name != row[0]]:
        return f"{inner[0]!r} starts some rows and stands inside others"
    return ""


def _can_only_be_edges(ends: list[Column], *, is_unnamed: bool) -> bool:
    """Whether two columns cannot be ranks. `is_unnamed` says that nobody has named them."""
    pairs = {pair for pair in zip(ends[0].cells, ends[1].cells, strict=True) if all(pair)}
    if any(first == second for first, second in pairs):
        return False
    if all(end.kind == "edge_end" for end in ends) or {end.key for end in ends} == _EDGE_HEADINGS:
        return True
    firsts, seconds = ({pair[end] for pair in pairs} for end in (0, 1))
    if firsts.isdisjoint(seconds):
        return is_unnamed
    tops = {"parent-child": firsts - seconds, "child-parent": seconds - firsts}
    has_one_root = any(len(tops[direction]) == 1 for direction in edge_directions(pairs))
    # Without one root, equal numbers may be a coincidence, if each rank is numbered separately.
    return has_one_root or (is_unnamed and not all(end.has_numbers for end in ends))


def _is_chained(one: Column, other: Column) -> bool:
    """Whether some name is a child in one row and a parent in another."""
    pairs = [(a, b) for a, b in zip(one.cells, other.cells, strict=True) if a and b and a != b]
    return not {a for a, _ in pairs}.isdisjoint(b for _, b in pairs)


def _as_edges(
    ends: list[Column], *, is_stated: bool = False, is_top_first: bool = False
) -> list[Proposal]:
    if not is_top_first:
        doubts = edge_directions(zip(ends[0].cells, ends[1].cells, strict=True))
    elif is_stated or not is_upside_down(ends):
        doubts = {"parent-child": ""}
    else:
        doubts = dict.fromkeys(DIRECTIONS, "")
    return [Proposal(format, entries(ends), doubt=doubt) for format, doubt in doubts.items()]


def edge_directions(edges: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The direction in which each node has one parent, or else both, each with its doubt."""
    pairs = {pair for pair in edges if all(pair)}
    firsts, seconds = ({pair[end] for pair in pairs} for end in (0, 1))
    is_down, is_up = len(seconds) == len(pairs), len(firsts) == len(pairs)
    if is_down != is_up:
        return {"parent-child" if is_down else "child-parent": ""}
    has_more_tops = not is_up and len(firsts - seconds) <= len(seconds - firsts)
    return {"parent-child": "", "child-parent": "it may be upside down" if has_more_tops else ""}
