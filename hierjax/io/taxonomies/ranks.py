"""Proposes the roles of a lineage table's columns, and the order of its ranks.

Known headings give roles. Other columns are ranks if they *nest*: each name has one parent.
"""

import itertools
from collections.abc import Sequence

from hierjax.io.tabular.cells import as_number, counts_up, is_file_name
from hierjax.io.taxonomies.column_roles import Column, with_heading
from hierjax.io.taxonomies.headings import (
    CLASS_IDS,
    LINNAEAN_RANKS,
    breadth_of,
    is_code,
    number_of,
)

Ranks = list[Column]

_BIOLOGICAL = (*LINNAEAN_RANKS, "scientific", "name", "common")


def split_roles(columns: Sequence[Column], *, keep_all: bool) -> tuple[Ranks, dict[str, Column]]:
    """The columns that may be ranks, and those with another role.

    Notes and the like are neither, unless the user chose the columns, which `keep_all` says.
    """
    keys = [column.key for column in columns]
    if not any(keys) and _starts_with_ids(columns):
        if _ends_with_common_names(columns[1:]):
            return list(columns[1:-1]), {"id": columns[0], "display_name": columns[-1]}
        return list(columns[1:]), {"id": columns[0]}
    roles: dict[str, Column] = {}
    if display := next((column for column in columns if column.kind == "display_name"), None):
        roles["display_name"] = display
    if "species" in keys and (name := with_heading(columns, "name", "scientificname")):
        roles["name"] = name  # It cannot be a rank below the species.
    ranks = [c for c in columns if c not in roles.values() and (keep_all or not _is_note(c, keys))]

    headed = [c.cells for c in ranks if c.kind == "rank"]
    if headed[1:] and not keep_all and {"text", "sentence", "utterance"} & {*keys}:
        # The rows are examples, and a column that varies within a class describes those.
        classes = list(zip(*headed, strict=True))
        ranks = [c for c in ranks if determines(classes, c.cells)]

    ids = _id_columns(ranks, has_headings=any(keys))
    others = [c for c in ranks if c not in ids]
    rows = list(zip(*(c.cells for c in (*others, *roles.values()) if ids), strict=True))
    for column in ids:
        role = _role_of_ids(column, others, rows, is_index=any(keys) and not column.key)
        if role == "rank" or (keep_all and (column.kind != "id" or not role)):
            continue
        ranks.remove(column)
        if role:
            roles.setdefault(role, column)

    # Where only their common names tell the classes apart, those are the last rank.
    is_named = "name" in roles or ("id" in roles and not roles["id"].has_numbers)
    if display and not is_named and not {"species", "scientificname"} & {*keys}:
        rows = list(zip(*(rank.cells for rank in ranks), strict=True))
        if not rows or not determines(rows, display.cells):
            ranks.append(roles.pop("display_name"))
    return ranks, roles


def _id_columns(columns: Ranks, *, has_headings: bool) -> list[Column]:
    """The columns of ids or numbers, with the likeliest ids of the classes first."""
    words = [c for c in columns if c.kind != "id" and not c.has_numbers]
    numbers = [c for c in columns if c.has_numbers and (c.key or all(c.cells))]
    if len(words) < 2:  # Beside one rank, numbers are the other, unless each name has its own.
        numbers = [c for c in numbers if c.key and words and are_one_to_one(c, words[0])]
    numbers += [c for c in columns[:1] if has_headings and not c.key and c.has_numbers]  # An index.
    ids = [c for c in columns if c.kind == "id" or c in numbers]
    return sorted(ids, key=lambda c: (not c.key, (*CLASS_IDS, c.key).index(c.key)))


def _role_of_ids(column: Column, others: Ranks, rows: Sequence[object], *, is_index: bool) -> str:
    """Whether ids or numbers are the classes' "id" or "alias", a "rank", or "" for none of them."""
    if not others:
        return "id" if rows and column.key != "mid" and not is_index else "rank"
    one_per_class, names_one_class = determines(rows, column.cells), determines(column.cells, rows)
    if column.key == "mid" and not names_one_class:  # The middle rank, and not Freebase's id.
        return "rank"
    if names_one_class and (column.key in CLASS_IDS or is_index):
        return "id"
    if names_one_class and one_per_class and all(column.cells):
        return "id" if column.has_numbers and counts_up(column.values) else "alias"
    nests = all(column.cells) and all(_is_finer(column, c) or _is_finer(c, column) for c in others)
    is_numbered = number_of(column.title) is not None
    return "rank" if nests or is_numbered or (not one_per_class and column.kind != "id") else ""


def _is_note(column: Column, keys: Sequence[str]) -> bool:
    """Notes, file names, measurements, yes or no, and each row's own rank are not ranks."""
    values = column.values
    if column.kind in ("note", "taxon_rank") or all(map(is_file_name, values)):
        return True
    if column.key == "supercategory" and "kingdom" in keys:  # As in iNaturalist.
        return True
    if column.key == "category" and "species" in values and "family" in keys:  # As in eBird.
        return True
    if column.kind or len(keys) <= 2:
        return False
    if column.key and {*map(str.lower, values)} <= {"true", "false", "yes", "no"}:
        return True
    is_measured = len(values) == 1 or ("." in "".join(values) and not column.has_numbers)
    return is_measured and all(as_number(value) is not None for value in values)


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
    """The ways to choose and order the ranks, and why the user must confirm them, if so."""
    headed = [x for x in ranks if x.kind in ("rank", "display_name", "parent", "child", "id")]
    if len(headed) > 1 and (order := _order_by_headings(headed, is_top_first)):
        return _with_unknown_columns(order, ranks), ""
    if is_top_first or len(ranks) < 2:
        return [ranks], ""
    both = [ranks, ranks[::-1]]
    nested = [order for order in both if _nests(order)]
    if grouping := [order for order in nested if _groups(order)]:
        # A last column that only renames the classes may be a rank or their ids.
        may_end_in_ids = [x for x in grouping if x[-1].key or all(map(is_code, x[-1].values))]
        return grouping + [x[:-1] for x in may_end_in_ids if x[2:] and are_one_to_one(*x[-2:])], ""
    if nested:
        return nested, ""
    chains = [_chain_above(column, ranks) for column in ranks[:20]]
    chains = [chain for chain in chains if len(chain) > 1]
    if almost := [x for x in both if _nests(x[:-1]) and (len(x) == 2 or _groups(x[:-1]))]:
        # The last column may be classes that share names, no rank at all, or a higher rank.
        moved = [chain for chain in chains if any(order[-1] in chain[:-1] for order in almost)]
        return almost + [order[:-1] for order in almost if len(order) > 2] + moved, ""
    likelier, other = sorted(both, key=_widens, reverse=True)
    return [likelier, *sorted(chains, key=len, reverse=True)[:5], other], _clash(likelier)


def _order_by_headings(ranks: Ranks, is_top_first: bool) -> Ranks | None:
    """The order that known headings give, if they give one. Such ranks may repeat a name."""
    keys = {rank: rank.key.removesuffix("name") or rank.key for rank in ranks}
    used = set(keys.values())
    if used <= {*_BIOLOGICAL} and used & {"order", "family", "genus", "species"}:
        order = sorted(ranks, key=lambda rank: _BIOLOGICAL.index(keys[rank]))
        # To a biologist a class is a high rank, and to everyone else it is the lowest.
        if "class" in used and used.isdisjoint(_BIOLOGICAL[_BIOLOGICAL.index("species") :]):
            classes = next(rank for rank in ranks if keys[rank] == "class")
            others = [rank for rank in order if rank is not classes]
            count, most = len(classes.values), max(len(rank.values) for rank in others)
            if count > most or (count == most and classes is ranks[-1]):
                return [*others, classes]
        return order

    numbered = [rank for rank in ranks if number_of(rank.title) is not None]
    if len(numbered) > 1:
        order = sorted(numbered, key=lambda rank: number_of(rank.title) or 0)
        if ranks.index(order[0]) > ranks.index(order[-1]):
            order.reverse()
        if not is_top_first and _widens(order[::-1]):  # Level 0 may be the top or the classes.
            order.reverse()
        others = [rank for rank in ranks if rank not in numbered]
        return order + others if all(breadth_of(rank.title) < 0 for rank in others) else order

    breadths = [breadth_of(rank.title) for rank in ranks]
    as_written = ranks[::-1] if breadths[0] < breadths[-1] else ranks
    by_breadth = sorted(as_written, key=lambda rank: -breadth_of(rank.title))
    orders = [by_breadth, as_written]
    if not is_top_first:
        orders += [as_written[::-1], sorted(as_written, key=lambda rank: len(rank.values))]
    if nested := next(filter(_nests, orders), None):
        return nested
    is_clear = len(set(breadths)) == len(ranks) or _nests(by_breadth[:-1])
    return by_breadth if is_clear and (is_top_first or not _widens(by_breadth[::-1])) else None


def _with_unknown_columns(order: Ranks, columns: Ranks) -> list[Ranks]:
    """The ranks with known headings, with each choice of the other columns that may be ranks."""
    rows = list(zip(*(rank.cells for rank in order), strict=True))
    has_species = with_heading(columns, "species", "scientificname")
    is_checklist = has_species and sum(rank.key in LINNAEAN_RANKS for rank in order) > 1
    full = list(order)  # With every column that nests between the ranks.
    finer: Ranks = []  # The columns that split the classes further.
    coarser: Ranks = []  # Those that have one value for each class.
    for column in (column for column in columns if column not in order):
        if not determines(rows, column.cells):
            finer += [] if is_checklist or (column.has_numbers and finer) else [column]
        elif len(column.values) > 1 and all(column.cells):
            if not column.key.startswith(tuple(rank.key for rank in order)):  # As family_common.
                coarser.append(column)
            above = [rank for rank in full if _is_finer(column, rank)]
            below = full[len(above) :]
            if above + below == full and all(_is_finer(rank, column) for rank in below):
                full.insert(len(above), column)
    positions = [columns.index(rank) for rank in full]
    is_in_place = positions in (sorted(positions), sorted(positions, reverse=True))
    orders = [full] if is_in_place else [order] if is_checklist else [full, order]
    # A column that stands among the ranks may be one, although it repeats a name or merges nothing.
    top_first = columns if positions[0] <= positions[-1] else columns[::-1]
    among = [c for c in top_first[: top_first.index(order[-1]) + 1] if c in order or c in coarser]
    if not is_checklist and not {*among} <= {*full}:
        orders.append(among)
    return orders + [[*orders[0], column] for column in finer]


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


def are_one_to_one(one: Column, other: Column) -> bool:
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
    """Whether any two classes share their top rank."""
    lineages = _lineages(ranks)
    return len({lineage[0] for lineage in lineages}) < len(lineages)


def _widens(ranks: Sequence[Column]) -> bool:
    """Whether the lineages end in more names than they start with."""
    lineages = _lineages(ranks)
    return len({lineage[0] for lineage in lineages}) < len({lineage[-1] for lineage in lineages})
