"""Proposes the roles of a lineage table's columns, and the order of its ranks.

Known headings give roles. Other columns are ranks if they *nest*: each name has one parent.
"""

import itertools
from collections.abc import Sequence

from hierjax.io.cells import as_number, counts_up, is_file_name
from hierjax.io.taxonomies.column_roles import Column
from hierjax.io.taxonomies.headings import (
    CLASS_IDS,
    LINNAEAN_RANKS,
    NAMES,
    breadth_of,
    is_code,
    number_of,
)

Ranks = list[Column]


def split_roles(columns: Sequence[Column], *, is_told: bool) -> tuple[Ranks, dict[str, Column]]:
    """The columns that may be ranks, and those with another role. The user's are all kept."""
    keys = [column.key for column in columns]
    roles: dict[str, Column] = {}
    if not any(keys) and _starts_with_ids(columns):
        roles["id"], columns = columns[0], columns[1:]
        if _ends_with_common_names(columns):
            roles["display_name"], columns = columns[-1], columns[:-1]
        return list(columns), roles
    for column in columns:
        if column.kind == "display":
            roles.setdefault("display_name", column)
    names = [columns[keys.index(key)] for key in NAMES if key in keys]
    if "species" in keys and names:  # After the species there is no rank left for a name to be.
        roles["name"] = names[0]
    ranks = [c for c in columns if c not in roles.values() and (is_told or not _is_remark(c, keys))]

    named = [c.cells for c in ranks if c.kind == "rank"]
    if named[1:] and not is_told and {"text", "sentence", "utterance"} & {*keys}:
        # The rows are examples, so what differs between those of one class describes them.
        classes = list(zip(*named, strict=True))
        ranks = [c for c in ranks if determines(classes, c.cells)]

    texts = [c for c in ranks if c.kind != "id" and not c.has_numbers]
    numbers = [c for c in ranks if c.has_numbers and (c.key or all(c.cells))]
    if len(texts) < 2:  # Beside one rank, numbers are the other, unless each name has its own.
        numbers = [c for c in numbers if c.key and texts and are_twins(c, texts[0])]
    ids = [c for c in ranks if c.kind == "id" or c in numbers]
    ids += [c for c in ranks[:1] if any(keys) and not c.key and c not in ids and c.has_numbers]
    others = [c for c in ranks if c not in ids]
    rows = list(zip(*(c.cells for c in (*others, *roles.values()) if ids), strict=True))
    for column in sorted(ids, key=lambda c: (not c.key, (*CLASS_IDS, c.key).index(c.key))):
        role = _role_of_ids(column, others, rows, is_headed=any(keys))
        if role == "rank" or (is_told and (column.kind != "id" or not role)):
            continue
        ranks.remove(column)
        if role:
            roles.setdefault(role, column)

    # Where only their common names tell the classes apart, those are the last rank.
    shown = roles.get("display_name")
    is_named = "name" in roles or ("id" in roles and not roles["id"].has_numbers)
    if shown and not is_named and not {"species", "scientificname"} & {*keys}:
        rows = list(zip(*(rank.cells for rank in ranks), strict=True))
        if not rows or not determines(rows, shown.cells):
            ranks.append(roles.pop("display_name"))
    return ranks, roles


def _role_of_ids(column: Column, others: Ranks, rows: Sequence[object], *, is_headed: bool) -> str:
    """Whether ids or numbers are the classes' "id" or "alias", a "rank", or "" for neither."""
    is_index = is_headed and not column.key
    if not others:
        return "id" if rows and column.key != "mid" and not is_index else "rank"
    is_fixed, is_unique = determines(rows, column.cells), determines(column.cells, rows)
    if column.key == "mid" and not is_unique:  # Freebase's id, or else the middle rank.
        return "rank"
    if is_unique and (column.key in CLASS_IDS or is_index):
        return "id"
    if is_unique and is_fixed and all(column.cells):
        return "id" if column.has_numbers and counts_up(column.values) else "alias"
    is_between = all(column.cells) and all(
        _is_finer(column, c) or _is_finer(c, column) for c in others
    )
    is_named = number_of(column.title) is not None
    return "rank" if is_between or is_named or (not is_fixed and column.kind != "id") else ""


def _is_remark(column: Column, keys: Sequence[str]) -> bool:
    """Notes, file names, measurements, yes or no, and each row's own rank are no ranks."""
    values = column.values
    if column.kind in ("remark", "own rank") or all(map(is_file_name, values)):
        return True
    if column.key == "supercategory" and "kingdom" in keys:  # iNaturalist's is no rank.
        return True
    if column.key == "category" and "species" in values and "family" in keys:  # eBird's own rank.
        return True
    is_measure = len(values) == 1 or ("." in "".join(values) and not column.has_numbers)
    are_numbers = all(as_number(value) is not None for value in values)
    are_answers = bool(column.key) and {*map(str.lower, values)} <= {"true", "false", "yes", "no"}
    return ((is_measure and are_numbers) or are_answers) and not column.kind and len(keys) > 2


def _starts_with_ids(columns: Sequence[Column]) -> bool:
    """Whether each row has a code of its own, then a top rank, and last a name."""
    if len(columns) < 3 or not all(columns[0].cells) or not all(map(is_code, columns[0].values)):
        return False
    rows = set(zip(*(column.cells for column in columns), strict=True))
    if not len(columns[0].values) == len(rows) > len(set(columns[1].cells)):
        return False
    lineages = _lineages(columns[1:])
    is_top_first = len(lineages) == len(rows) and _widens(columns[1:])
    return is_top_first or _has_gaps(columns[1:])


def _has_gaps(columns: Sequence[Column]) -> bool:
    """Whether a last cell is filled although the one before it is not, as in SpeciesNet."""
    return any(
        last and not cell for cell, last in zip(columns[-2].cells, columns[-1].cells, strict=True)
    )


def _ends_with_common_names(columns: Sequence[Column]) -> bool:
    rows = list(zip(*(column.cells for column in columns[:-1]), strict=True))
    return _has_gaps(columns) or (all(columns[-1].cells) and determines(rows, columns[-1].cells))


def rank_orders(ranks: Ranks, *, is_top_first: bool) -> tuple[list[Ranks], str]:
    """The ways to choose and order the ranks, and why they need the user's word, if they do."""
    named = [rank for rank in ranks if rank.kind in ("rank", "display", "parent", "child", "id")]
    order = _named_order(named, is_top_first) if len(named) > 1 else None
    if order:
        return _with_unknown(order, ranks), ""
    if is_top_first or len(ranks) < 2:
        return [ranks], ""
    ways = [ranks, ranks[::-1]]
    nested = [way for way in ways if _nests(way)]
    if grouping := [way for way in nested if _groups(way)]:
        # A last column that only renames the classes may be a rank or their ids.
        may_be_ids = [w for w in grouping if w[-1].key or all(map(is_code, w[-1].values))]
        renamed = [way[:-1] for way in may_be_ids if way[2:] and are_twins(*way[-2:])]
        return grouping + renamed, ""
    if nested:
        return nested, ""
    # Only the classes repeat their names, or else the last column is no rank or a higher one.
    chains = [_chain_above(column, ranks) for column in ranks[:20]]
    chains = [chain for chain in chains if len(chain) > 1]
    upper = [way for way in ways if _nests(way[:-1]) and (len(way) == 2 or _groups(way[:-1]))]
    if upper:
        moved = [chain for chain in chains if any(way[-1] in chain[:-1] for way in upper)]
        return upper + [way[:-1] for way in upper if len(way) > 2] + moved, ""
    ways.sort(key=_widens, reverse=True)
    return [ways[0], *sorted(chains, key=len, reverse=True)[:5], ways[1]], _clash(ways[0])


def _named_order(ranks: Ranks, is_top_first: bool) -> Ranks | None:
    """The order of ranks that the header names. Such ranks may repeat a name."""
    keys = [rank.key.removesuffix("name") or rank.key for rank in ranks]
    usual = (*LINNAEAN_RANKS, "scientific", "name", "common")
    if {*keys} <= {*usual} and {"order", "family", "genus", "species"} & {*keys}:
        order = sorted(ranks, key=lambda rank: usual.index(keys[ranks.index(rank)]))
        # To a biologist a class is a high rank, and to everyone else it is the lowest.
        if "class" in keys and {*keys}.isdisjoint(usual[usual.index("species") :]):
            own = ranks[keys.index("class")]
            most = max(len(rank.values) for rank in ranks if rank is not own)
            if len(own.values) > most or (len(own.values) == most and own is ranks[-1]):
                order = [*(rank for rank in order if rank is not own), own]
        return order
    numbered = [rank for rank in ranks if number_of(rank.title) is not None]
    if len(numbered) > 1:  # Level 0 may be the top or the classes.
        numbered.sort(key=lambda rank: number_of(rank.title) or 0)
        others = [rank for rank in ranks if rank not in numbered]
        is_turned = ranks.index(numbered[0]) > ranks.index(numbered[-1])
        ways = [numbered[::-1], numbered] if is_turned else [numbered, numbered[::-1]]
        way = ways[not is_top_first and _widens(ways[1])]
        return way + others if all(breadth_of(rank.title) < 0 for rank in others) else way
    breadths = [breadth_of(rank.title) for rank in ranks]
    facing = ranks[::-1] if breadths[0] < breadths[-1] else ranks
    stated = sorted(facing, key=lambda rank: -breadth_of(rank.title))
    by_size = sorted(facing, key=lambda rank: len(rank.values))
    for way in [stated, facing] if is_top_first else [stated, facing, facing[::-1], by_size]:
        if _nests(way):
            return way
    is_stated = len(set(breadths)) == len(ranks) or _nests(stated[:-1])
    return stated if is_stated and (is_top_first or not _widens(stated[::-1])) else None


def _with_unknown(order: Ranks, columns: Ranks) -> list[Ranks]:
    """The named ranks, with each choice of the other columns that may be ranks too."""
    rows = list(zip(*(rank.cells for rank in order), strict=True))
    is_checklist = sum(rank.key in LINNAEAN_RANKS for rank in order) > 1 and any(
        rank.key in ("species", "scientificname") for rank in columns
    )
    full = list(order)
    finer: Ranks = []
    beside: Ranks = []
    for column in (column for column in columns if column not in order):
        if not determines(rows, column.cells):
            finer += [] if is_checklist or (column.has_numbers and finer) else [column]
        elif len(column.values) > 1 and all(column.cells):
            if not column.key.startswith(tuple(rank.key for rank in order)):  # As family_common.
                beside.append(column)
            above = [rank for rank in full if _is_finer(column, rank)]
            if above == full[: len(above)] and all(
                _is_finer(r, column) for r in full[len(above) :]
            ):
                full.insert(len(above), column)
    places = [columns.index(rank) for rank in full]
    is_in_place = places in (sorted(places), sorted(places, reverse=True))
    ways = [full] if is_in_place else [order] if is_checklist else [full, order]
    # A column among the ranks may be one although it repeats a name, or merges nothing.
    facing = columns if places[0] <= places[-1] else columns[::-1]
    among = [c for c in facing[: facing.index(order[-1]) + 1] if c in order or c in beside]
    if not is_checklist and not {*among} <= {*full}:
        ways.append(among)
    return ways + [[*ways[0], column] for column in finer]


def _chain_above(column: Column, columns: Ranks) -> Ranks:
    """The column as the classes, under all the others that nest above it."""
    chain = [column]
    for other in sorted(columns, key=lambda other: -len(other.values)):
        if other not in chain and all(other.cells) and determines(chain[0].cells, other.cells):
            chain.insert(0, other)
    return chain


def determines(these: Sequence[object], those: Sequence[object]) -> bool:
    """Whether equal cells of one column always have equal cells of the other beside them."""
    beside = dict(zip(these, those, strict=True))
    return all(beside[this] == that for this, that in zip(these, those, strict=True) if this)


def _is_finer(one: Column, other: Column) -> bool:
    return determines(one.cells, other.cells) and not determines(other.cells, one.cells)


def are_twins(one: Column, other: Column) -> bool:
    return determines(one.cells, other.cells) and determines(other.cells, one.cells)


def _lineages(ranks: Sequence[Column]) -> set[tuple[str, ...]]:
    rows = zip(*(rank.names for rank in ranks), strict=True)
    return {row if all(row) else tuple(filter(None, row)) for row in rows} - {()}


def _clash(ranks: Ranks) -> str:
    """Names a node with two parents, among the names at its depth."""
    parents: dict[tuple[int, str], str] = {}
    for row in dict.fromkeys(zip(*(rank.names for rank in ranks), strict=True)):
        for depth, (parent, name) in enumerate(itertools.pairwise(filter(None, row))):
            if (other := parents.setdefault((depth, name), parent)) != parent:
                return f"with all columns, {name!r} stands under {other!r} and {parent!r}"
    return ""


def _nests(ranks: Ranks) -> bool:
    if all(all(rank.names) for rank in ranks):
        return all(determines(low.cells, high.cells) for high, low in itertools.pairwise(ranks))
    return not _clash(ranks)


def is_upside_down(ranks: Ranks) -> bool:
    """Whether the ranks group nothing in this order, and would nest in the other."""
    return len(ranks) > 1 and not _groups(ranks) and _groups(ranks[::-1]) and _nests(ranks[::-1])


def _groups(ranks: Ranks) -> bool:
    """Whether any two classes share their top."""
    lineages = _lineages(ranks)
    return len({lineage[0] for lineage in lineages}) < len(lineages)


def _widens(ranks: Sequence[Column]) -> bool:
    """Whether the lineages end in more names than they start with."""
    lineages = _lineages(ranks)
    return len({lineage[0] for lineage in lineages}) < len({lineage[-1] for lineage in lineages})
