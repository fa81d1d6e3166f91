"""Proposes the specs that fit a table's exact signatures and all that the user has said."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from hierjax.errors import InputError, suggest, warn
from hierjax.hierarchy.matching import as_labels, whole
from hierjax.io.cells import column_key, counts_up, is_file_name
from hierjax.io.specs import argument
from hierjax.io.table import Header
from hierjax.io.taxonomies.columns import SKIP, Body, Column
from hierjax.io.taxonomies.edges import code_parents, parent_cells
from hierjax.io.taxonomies.headings import (
    LINNAEAN_RANKS,
    header_rows,
    is_code,
    is_flag,
    number_of,
)
from hierjax.io.taxonomies.lineages import joint_of, split_path
from hierjax.io.taxonomies.ranks import determines, rank_orders, split_roles
from hierjax.io.taxonomies.source import Source, are_families, path_joint
from hierjax.io.taxonomies.spec import Proposals, TaxonomySpec

DIRECTIONS = ("parent-child", "child-parent")

_WHOLE_ROWS = ("children", "columns", "darknet")  # These formats give their columns no roles.
_SHOWN = ("name", "displayname", "scientificname", "commonname", "label", "title", "readable")
_COLUMNS = {"python": "columns", "flag": "--columns", "setting": "hierarchy.columns"}
_LINKED = {"superclass", "subclass"}
_CLASS_NUMBERS = ("leafclassid", "classindex", "classidx", "classid", "leafid")


@dataclasses.dataclass(frozen=True)
class Way:
    """A format with its columns, for a header that is known.

    Attributes:
      doubt: Why it needs the user's word, or "".
      has_rivals: Whether its signature may be chance, so that other formats must be tried too.
    """

    format: str
    columns: tuple[str, ...] = ()
    doubt: str = ""
    has_rivals: bool = False


def _way(format: str, ranks: Iterable[Column] = (), doubt: str = "", **roles: Column | None) -> Way:
    entries = [column.entry(role) for role, column in roles.items() if column]
    return Way(format, (*(rank.entry() for rank in ranks), *entries), doubt)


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
        return [_way(format, ends if is_wide else columns if is_told else ())]
    if format == "lineage" and len(columns) == 1 and (paths := _paths(columns, is_sure=True)):
        return paths
    if format == "lineage":
        columns = _chosen(body.without_higher_taxa, given.columns)
        ways = _lineages(columns, is_told=is_told, is_top_first=True)
        turned = [] if is_told else _lineages(columns, is_told=False)
        if len(turned) == 1 and not turned[0].doubt and turned[0].columns != ways[0].columns:
            advice = argument(turned[0].columns, **_COLUMNS)
            warn(f"{body.path} is read top rank first. If its classes come first, add {advice}.")
        return ways
    named = {"parent-id": _parent_tables, "paths": _paths, "codes": _codes, "memberships": _groups}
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
    """The formats that the headings name, and otherwise all that the cells allow."""
    is_told, is_bare = bool(given.columns), not any(column.key for column in columns)
    has_parent_ids = any(c.kind == "parent" and c.key.endswith("id") for c in columns)
    if not (given.format or has_parent_ids) and (ways := _groups(columns)):
        return ways
    if ways := _parent_tables(columns):
        parent = next(column for column in columns if column.kind == "parent")
        if not columns[2:] or any(_joins(parent, other) for other in columns):
            return ways
        # Beside a parent that has no row of its own there may be higher ranks.
        ranks = split_roles(columns, is_told=is_told)[0]
        higher = [rank for rank in ranks if rank is not parent and len(rank.values) > 1]
        if not ranks[2:] or not any(determines(parent.cells, rank.cells) for rank in higher):
            return ways
        return ([] if all(rank.kind for rank in ranks) else ways) + _lineages(
            columns, is_told=is_told
        )
    if is_bare and not is_told and _is_darknet([row.cells for row in body.rows]):
        return [Way("darknet")]
    if given.format == "edges":
        ends = columns if is_bare else split_roles(columns, is_told=is_told)[0]
        if len(ends) != 2:
            raise InputError(f"{body.path} has {len(ends)} columns, and an edge has two names.")
        return _edges(ends, is_top_first=False)
    firm = [c.key for c in columns if c.key in LINNAEAN_RANKS or number_of(c.title) is not None]
    is_named = len(firm) > 1 and {*firm} != _LINKED
    ways = [] if is_named else _paths(columns) or _codes(columns)
    if ways and not any(way.has_rivals for way in ways):
        return ways
    if len(columns) == 1:
        raise InputError(
            f"{body.path} has one column, so it is a list of classes and no taxonomy. Give each "
            "class its parents, separated by commas, semicolons or tabs, or indent it under them. "
            "Spaces separate names only if all rows have equally many."
        )
    is_linked = False
    rows = list(dict.fromkeys(tuple(row.cells) for row in body.rows))
    if is_bare and not (is_told or source.is_top_first) and len(columns[0].values) == len(rows):
        if len(columns) > 2 and are_families(rows):
            return [Way("children")]
        names = [name for row in rows for name in row if name]
        if len(set(names)) == len(names) and not source.mark and source.document is None:
            ways += [Way("children"), Way("columns")]
        is_linked = any(not columns[0].values.isdisjoint(row[1:]) for row in rows)

    columns = _chosen(body.without_higher_taxa, given.columns)
    ranks, roles = split_roles(columns, is_told=is_told)
    is_top_first = is_told or source.is_top_first
    if len(ranks) == 2 and not is_named and (not roles or _is_chained(*ranks)):
        if (links := _edges_or_lineage(ranks, is_bare, is_top_first)) is not None:
            return ways + links
        if _is_chained(*ranks):
            ways += _edges(ranks, is_top_first=is_top_first)
    elif sum(column.kind == "rank" for column in columns) < 2 and not is_top_first:
        ways += _unheaded_parents(columns)
    lineages = _lineages(columns, is_told=is_told, is_top_first=is_top_first)
    if is_linked and (lineages[0].doubt or lineages[1:]):
        ways.append(Way("children"))
    if ways:  # A doubt would hide a reading behind its rivals.
        return [dataclasses.replace(way, doubt=lineages[0].doubt) for way in ways + lineages]
    return lineages


def _lineages(columns: list[Column], *, is_told: bool, is_top_first: bool = False) -> list[Way]:
    ranks, roles = split_roles(columns, is_told=is_told)
    if is_told:
        return [_way("lineage", ranks, **roles)]
    is_bare = not any(column.key for column in columns)
    has_common_names = is_bare and "display_name" in roles
    orders, doubt = rank_orders(ranks, is_top_first=is_top_first or has_common_names)
    doubt = doubt or (_doubt(orders[0], is_bare) if len(orders) == 1 else "")
    ways = []
    for order in orders:
        rest = [rank for rank in ranks if rank not in order]
        is_id = len(orders) > 1 == len(rest) and len(rest[0].values) == len(order[-1].values)
        is_id = is_id and determines(rest[0].cells, order[-1].cells)
        ways.append(_way("lineage", order, doubt, **({"id": rest[0]} if is_id else {}) | roles))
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


def _edges_or_lineage(ends: list[Column], is_bare: bool, is_top_first: bool) -> list[Way] | None:
    """The edges that two columns can only be, or None if they may be two ranks."""
    pairs = {pair for pair in zip(ends[0].cells, ends[1].cells, strict=True) if all(pair)}
    if any(first == second for first, second in pairs):
        return None
    is_chained = _is_chained(*ends)
    firsts, seconds = ({pair[end] for pair in pairs} for end in (0, 1))
    tops = {DIRECTIONS[0]: firsts - seconds, DIRECTIONS[1]: seconds - firsts}
    has_one_root = is_chained and any(len(tops[way]) == 1 for way in directions(pairs))
    is_link = all(end.kind == "end" for end in ends) or {end.key for end in ends} == _LINKED
    if is_chained and all(name.isdecimal() for name in firsts | seconds) and not is_link:
        is_sure = has_one_root  # Otherwise each rank may be numbered on its own.
    else:
        is_sure = has_one_root or is_link or is_bare
    return _edges(ends, is_top_first=is_top_first) if is_sure else None


def _is_chained(one: Column, other: Column) -> bool:
    """Whether some name is a child in one row and a parent in another."""
    pairs = [(a, b) for a, b in zip(one.cells, other.cells, strict=True) if a and b and a != b]
    return not {a for a, _ in pairs}.isdisjoint(b for _, b in pairs)


def _edges(ends: Sequence[Column], *, is_top_first: bool) -> list[Way]:
    pairs = zip(ends[0].cells, ends[1].cells, strict=True)
    found = {DIRECTIONS[0]: ""} if is_top_first else directions(pairs)
    return [_way(format, ends, doubt) for format, doubt in found.items()]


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


def _joins(parent: Column, other: Column) -> bool:
    """Whether some parent stands in the other column, perhaps with other zeros or decimals."""
    if other is parent or not other.values.isdisjoint(parent_cells(parent)):
        return other is not parent
    if not (parent.has_numbers and other.has_numbers):
        return False
    return not {int(whole(x)) for x in parent.values}.isdisjoint(
        int(whole(x)) for x in other.values
    )


def _parent_tables(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """Each pair of a column headed as the parent and the column that it refers to."""
    parents = [column for column in columns if column.kind == "parent"]
    others = [c for c in columns if c.key and c.kind not in ("parent", "remark", "own rank")]
    others = others or [column for column in columns if column not in parents]
    if not is_sure and any(column.key.startswith("grandparent") for column in columns):
        return []
    pairs = list(itertools.product(parents, others))
    pairs = [pair for pair in pairs if len(pairs) == 1 or _joins(*pair)]

    def is_counterpart(parent: Column, child: Column) -> bool:
        return parent.key.removeprefix("parent") == child.key.removeprefix("child")

    pairs = [pair for pair in pairs if is_counterpart(*pair)] or pairs
    pairs = [pair for pair in pairs if pair[1].kind == "id"] or pairs
    if not pairs:  # The parents have no rows.
        children = [c for c in others if c.kind == "child" or c.key in (*_SHOWN, "class")]
        pairs = list(itertools.product(parents, children[:1] or others))
    by_key = {column.key: column for column in reversed(columns)}
    ways = []
    for parent, child in pairs:
        worded = [c.key for c in others if child.kind == "id" and c.key.endswith("name")]
        shown, number, rank = (
            next((by_key[key] for key in keys if by_key.get(key, child) is not child), None)
            for keys in ((*_SHOWN, *worded), _CLASS_NUMBERS, ("rank", "taxonrank"))
        )
        roles = {"display_name": shown, "class_index": number, "taxon_rank": rank}
        roles["display_name"] = None if child.key == "name" else shown
        ways.append(_way("parent-id", (), "", child=child, parent=parent, **roles))
    return ways


def _unheaded_parents(columns: list[Column]) -> Iterator[Way]:
    """Pairs of columns of which one refers to the other, although no heading says so."""
    for child, parent in itertools.permutations(columns[:5], 2):
        joined = child.values & {
            p for p, c in zip(parent.cells, child.cells, strict=True) if p != c
        }
        is_key = len(child.values) == len(child.cells)
        if is_key and (len(joined) > 1 or joined == parent.values):
            rest = [c for c in columns if c not in (child, parent) and c.cells and all(c.cells)]
            shown = [
                c for c in rest if len(c.values) == len(c.cells) and not any(map(is_code, c.values))
            ]
            yield _way(
                "parent-id", child=child, parent=parent, display_name=next(iter(shown), None)
            )


def _groups(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """A column of classes, and a headed column of 0 and 1 for each group."""
    groups = [c for c in columns if c.key and all(map(is_flag, c.values))]
    others = [c for c in columns if c not in groups and c.kind != "remark"]
    others = [c for c in others if not all(map(str.isdecimal, c.values))] or others
    if len(groups) < 2 - is_sure or (len(others) != 1 and not is_sure):
        return []
    return [Way("memberships", (*(c.address for c in groups), c.entry("name"))) for c in others]


def _paths(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """A column of joined names."""
    joints = {column: path_joint(column.cells) for column in columns}
    if is_sure or len(columns) == 1:
        joints = joints if any(joints.values()) else {c: joint_of(c.cells) for c in columns}
    found = [c for c in columns if joints[c] and not any(map(is_file_name, c.values))]
    found = [column for column in found if column.kind == "path"] or found
    if len(found) != 1:  # Two are the ids of an edge list, as in "/m/01,/m/02".
        return []
    (column,) = found
    joint = joints[column] or ""
    paths = [split_path(cell, joint) for cell in column.cells]
    tops = {path[0] for path in paths if len(path) > 1}
    is_whole = all(not path or path[0] in tops for path in paths)
    others = [other for other in columns if other is not column]
    is_certain = is_sure or column.kind == "path" or any(top[1:3] == "__" for top in tops)
    if not others and not (is_certain or is_whole or path_joint(column.cells)):
        return []
    if joint == "/" and others and not is_certain:
        has_ranks = any(c.kind == "rank" and c.key != "name" for c in columns) or others[1:]
        if not is_whole or has_ranks or column.kind == "id":
            return []

    own = [c for c in others if c.key in ("name", "label", "class")]
    own += [c for c in others if c.kind == "id"]
    if not own and others and (len(others) == 1 or columns[0] is not column):
        own = [c for c in others[:1] if c.kind in ("", "rank") and (not c.key or not others[1:])]
    roles = {"display_name": next((c for c in others if c.kind == "display"), None)}
    if own:
        # A number is the id of its path's last node, unless several share a path, as OTUs do.
        is_feature = columns[0] is not column and (
            joint == ";" or len({*map(tuple, paths)}) < len(own[0].values)
        )
        is_id = not is_feature and all(map(str.isdecimal, as_labels(own[0].values)))
        roles["id" if is_id else "name"] = own[0]
    has_other_ranks = any(c.kind in ("", "rank") and c.key and c not in own for c in others)
    is_plain = is_certain or not others or (is_whole and not (has_other_ranks and joint != ">"))
    return [dataclasses.replace(_way("paths", path=column, **roles), has_rivals=not is_plain)]


def _codes(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """A column of codes that start with one another."""
    ways = []
    for column in columns:
        codes = list(dict.fromkeys(column.cells))
        if not all(codes) or any(" " in code for code in codes) or len(codes) < len(column.cells):
            continue
        stem = codes[0].rstrip("0123456789")
        if counts_up(code.removeprefix(stem) for code in codes):  # 1 is no parent of 10.
            continue
        if not any(map(is_code, codes)) and not is_sure:
            continue
        parents = code_parents(codes)
        if not parents or not (is_sure or all(map(is_code, parents))):
            continue
        others = [c for c in columns if c is not column and c.key not in ("level", "depth")]
        titles = [c for c in others if c.key in (*_SHOWN, "description") or c.key.endswith("title")]
        titles.sort(key=lambda title: title.key == "description")
        shown = (titles or [c for c in others if not all(map(is_code, c.values))] or [None])[0]
        is_headed = column.key.endswith(("code", "codes", "treenumber"))
        are_related = {*parents, *parents.values()} == {*codes}
        may_be_ids = all(map(str.isdecimal, codes)) and not (is_sure or is_headed)
        if may_be_ids and (codes != sorted(codes) or codes == sorted(codes, key=int)):
            continue  # They are merely listed, and not each before its extensions.
        has_groups = any(
            c not in titles and c.kind != "remark" and 1 < len(c.values) < len(codes)
            for c in others
        )
        is_plain = is_sure or not has_groups or (are_related and len(others) == 1)
        if (
            is_plain
            or are_related
            or len(others) == 1
            or not any(c.kind == "rank" and c not in titles for c in others)
        ):
            way = _way("codes", code=column, display_name=shown)
            ways.append(dataclasses.replace(way, has_rivals=not is_plain))
    return ways
