"""Which columns of a lineage table are ranks, and in which order.

Headings propose, and the data check: a rank determines the one above it.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

from hierjax.errors import InputError, warn
from hierjax.io.cells import as_number, counts_up, is_file_name, is_header_word
from hierjax.io.tables import Table
from hierjax.io.taxonomies.source import TIER, Source

LINNAEAN_RANKS = (
    *("domain", "superkingdom", "kingdom", "phylum", "subphylum", "division", "superclass"),
    *("class", "subclass", "infraclass", "superorder", "order", "suborder", "infraorder"),
    *("superfamily", "family", "subfamily", "tribe", "genus", "subgenus", "species", "subspecies"),
)
ID_COLUMNS = (
    *("classindex", "classidx", "classid", "labelid", "categoryid", "leafclassid", "index", "idx"),
    *("id", "uuid", "wnid", "mid", "taxonid", "speciescode", "featureid", "otuid"),
    "primarylabel",
)

# The headings of the usual checklists: eBird, Clements and Darwin Core.
_SPELLINGS = {
    **dict.fromkeys(("sciname", "canonicalname", "latinname"), "scientificname"),
    **dict.fromkeys(("primarycomname", "comname", "englishname", "vernacularname"), "commonname"),
    **{"order1": "order", "familysciname": "family"},
}
_NAME_COLUMNS = ("name", "scientificname")
_DISPLAY_COLUMNS = ("displayname", "commonname")
_REMARK = re.compile(
    r"|unnamed.*|file(name)?|image(id)?|split|description|notes?|comments?|remarks|count|url"
    r"|(taxon)?rank"
)
_NEARLY_ALL = 0.9
_SHARED_IDS = 0.7  # With more ids per class than this, one that repeats is a slip.

WIDE = 8
"""A table with so many columns is a checklist, which is expected to hold more than ranks."""

Column = Sequence[object]


@dataclasses.dataclass
class Layout:
    """The role of each column. `ranks` run from the top down, and None means all cells.

    An `id` of numbers orders the classes, and any other names them, as `name` does.
    """

    ranks: list[int] | None = None
    reverse: bool = False
    id: int | None = None
    name: int | None = None
    display_name: int | None = None


def layout_from_header(source: Source, table: Table) -> Layout:
    respelt = {old: new for old, new in _SPELLINGS.items() if new not in source.keys}
    keys = [respelt.get(key, key) for key in source.keys]
    columns = list(map(table.column, range(len(keys))))

    def find(candidates: Sequence[str]) -> int | None:
        return next((keys.index(key) for key in candidates if key in keys), None)

    possible = [place for place, cells in enumerate(columns) if _may_be_rank(keys, place, cells)]
    ids = _id_columns(keys, columns, possible)
    layout = Layout(id=find(ids), display_name=find(_DISPLAY_COLUMNS))
    if "species" in keys:  # After the species there is no rank left for a name to be.
        layout.name = find(_NAME_COLUMNS)
    roles = (layout.id, layout.name, layout.display_name)
    ranks = [place for place in range(len(keys)) if place not in roles]
    if not source.columns:
        alone = [r for r in ranks if keys[r] == "mid"]  # With no rank, these ids are the classes.
        ranks = [r for r in ranks if r in possible and keys[r] not in ids] or alone
        ranks, index = _without_numbers(table, ranks, keys, columns)
        layout.id = index if layout.id is None else layout.id
        ranks = _ordered(_without_remarks(table, ranks, keys, columns), keys, columns)
        if source.format is None and len(ranks) == 2:
            _refuse_other_pairs(table, *ranks)
        if unknown := [table.header[r] for r in ranks if not _is_known(table.header[r], keys[r])]:
            order = " > ".join(table.header[rank] for rank in ranks)
            warn(
                f"{table.path}: the column {unknown[0]!r} was read as a rank, in {order}. "
                "columns= names the ranks, top first."
            )
        elif source.format is None and not all(is_firm(keys[rank]) for rank in ranks[:-1]):
            _check_nesting(table, ranks)
    # Where only their common names tell the classes apart, those are the last rank.
    shown = layout.display_name
    is_named = layout.id is not None and not are_numbers(columns[layout.id])
    if shown is not None and layout.name is None and not is_named:
        lineages = list(zip(*(columns[rank] for rank in ranks), strict=True))
        has_classes = any(keys[r] in ("species", "label", *_NAME_COLUMNS) for r in ranks)
        if not lineages or _determines(lineages, columns[shown]) < (0.5 if has_classes else 1):
            ranks, layout.display_name = [*ranks, shown], None
    layout.ranks = ranks
    return layout


def _id_columns(keys: Sequence[str], columns: Sequence[list[str]], ranks: list[int]) -> list[str]:
    """The headings that promise an id for each class, where the cells keep that promise.

    A `category_id` that several classes share is their group.
    """
    classes = max((len(set(columns[rank])) for rank in ranks), default=0)

    def is_id(key: str) -> bool:
        cells = columns[keys.index(key)]
        if key == "mid":  # Freebase's id, or else the middle rank.
            return "top" not in keys and len(set(cells)) >= classes
        return not all(cells) or len(set(cells)) > _SHARED_IDS * classes

    return [key for key in ID_COLUMNS if key in keys and is_id(key)]


def _determines(these: Column, those: Column) -> float:
    """Among the rows that fill both columns, the share whose one cell always has the same other."""
    pairs = collections.Counter(filter(all, zip(these, those, strict=True)))
    others = collections.Counter(this for this, _ in pairs)
    settled = sum(count for (this, _), count in pairs.items() if others[this] == 1)
    return settled / pairs.total() if pairs else 1.0


def _is_finer(these: Column, those: Column) -> bool:
    return _determines(these, those) > _NEARLY_ALL > _determines(those, these)


def _cross(these: Column, those: Column, share: float = _NEARLY_ALL) -> bool:
    return _determines(these, those) < share and _determines(those, these) < share


def is_firm(key: str) -> bool:
    """Whether a heading can hardly be anything but a rank."""
    return key in LINNAEAN_RANKS or TIER.fullmatch(key) is not None


def _is_known(name: str, key: str) -> bool:
    return is_firm(key) or key in _NAME_COLUMNS or is_header_word(name)


def are_numbers(cells: Sequence[str]) -> bool:
    return all(as_number(cell) is not None and not cell.isalpha() for cell in cells if cell)


def _may_be_rank(keys: Sequence[str], place: int, cells: Sequence[str]) -> bool:
    """Not so for notes, file names, each row's own rank, or the ids that stand beside names."""
    key, stem = keys[place], re.sub("(id|key|code)$", "", keys[place])
    if _REMARK.fullmatch(key) or not any(cells) or all(map(is_file_name, cells)):
        return False
    if key == "supercategory" and "kingdom" in keys:
        return False
    if key == "category" and "species" in cells and "family" in keys:  # eBird's word for a rank.
        return False
    return stem == key or not any(stem + end in keys for end in ("", "name", "label"))


def _without_numbers(
    table: Table, ranks: list[int], keys: Sequence[str], columns: Sequence[list[str]]
) -> tuple[list[int], int | None]:
    """Drops the numbers that count or measure. Also gives a column that numbers the classes."""
    numeric = [rank for rank in ranks if are_numbers(columns[rank])]
    named = [columns[rank] for rank in ranks if rank not in numeric]
    kept, index = list(ranks), None
    for rank in numeric if len(named) > 1 else ():
        cells, classes = columns[rank], list(zip(*named, strict=True))
        ways = [(_determines(cells, n) == 1, _determines(n, cells) == 1) for n in named]
        if all(down != up for down, up in ways) or TIER.fullmatch(keys[rank]):
            continue  # Strictly above or below each other rank.
        kept.remove(rank)
        is_own = _determines(cells, classes) == _determines(classes, cells) == 1
        if is_own and index is None and counts_up(set(cells)):
            index = rank
        elif is_own or (True, True) not in ways:
            _warn_of_remark(table, rank)
    return kept, index


def _without_remarks(
    table: Table, ranks: list[int], keys: Sequence[str], columns: Sequence[list[str]]
) -> list[int]:
    """Drops the columns that describe the classes, such as an author or a habitat."""
    firm = [rank for rank in ranks if is_firm(keys[rank])]
    if len(firm) > 1:
        sure = firm + [rank for rank in ranks if keys[rank] in _NAME_COLUMNS][:1]
    else:
        sure = [rank for rank in ranks if _is_known(table.header[rank], keys[rank])]
    if len(sure) < 2 or len(sure) == len(ranks):
        return ranks
    kept = list(sure)
    # Plain headings get the first chance to name the classes.
    for rank in sorted({*ranks} - {*sure}, key=lambda rank: (not _is_plain(table, rank), rank)):
        cells, others = columns[rank], [columns[other] for other in kept]
        if _determines(list(zip(*others, strict=True)), cells) < 1:  # It tells more rows apart.
            is_complete = any(keys[other] in ("species", "scientificname") for other in kept)
            is_rank = not is_complete and (len(firm) < 2 or not _cross(cells, others[-1], 0.5))
        elif len(keys) >= WIDE or any(keys[rank].startswith(keys[other]) for other in firm):
            is_rank = False
        elif len(firm) < 2 and rank < min(sure):
            is_rank = True
        else:
            is_likely = _is_plain(table, rank) or rank < max(sure)
            is_rank = is_likely and not any(_cross(cells, other) for other in others)
        if is_rank:
            kept.append(rank)
        else:
            _warn_of_remark(table, rank)
    return sorted(kept)


def _is_plain(table: Table, place: int) -> bool:
    return is_header_word(table.header[place], wholly=True)


def _warn_of_remark(table: Table, place: int) -> None:
    if len(table.header) < WIDE:
        name = table.header[place]
        warn(f"{table.path}: the column {name!r} was not read as a rank. columns= names the ranks.")


def _ordered(ranks: list[int], keys: Sequence[str], columns: Sequence[list[str]]) -> list[int]:
    """The rank columns from the top down, in whatever order the file has them."""
    known = (*LINNAEAN_RANKS, *_NAME_COLUMNS)
    if all(keys[rank] in known for rank in ranks) and {"order", "family", "genus"} & {*keys}:
        usual = sorted(ranks, key=lambda rank: known.index(keys[rank]))
        if "class" not in [keys[rank] for rank in ranks]:
            return usual
        # To a biologist a class is a high rank, and to everyone else it is the lowest.
        own = keys.index("class")
        above = [rank for rank in usual if rank != own]
        is_high = any(_is_finer(columns[r], columns[own]) for r in above) or "species" in keys
        is_low = any(_is_finer(columns[own], columns[r]) for r in usual[usual.index(own) + 1 :])
        return [*above, own] if is_low or (ranks == [*above, own] and not is_high) else usual
    rows = [[*filter(None, cells)] for cells in zip(*(columns[r] for r in ranks), strict=True)]
    is_fine_first = len(ranks) > 1 and _breadth(keys[ranks[0]]) < _breadth(keys[ranks[-1]])
    if is_fine_first or starts_with_class([row for row in rows if row]):
        ranks = ranks[::-1]
    sizes = {rank: len(set(columns[rank])) for rank in ranks}
    by_size = sorted(ranks, key=sizes.__getitem__)
    is_full = by_size != ranks and all(all(columns[rank]) for rank in ranks)
    steps = itertools.pairwise(columns[rank] for rank in by_size)
    nests = is_full and all(_determines(lower, upper) > _NEARLY_ALL for upper, lower in steps)
    return by_size if nests else ranks


def _breadth(key: str) -> int:
    """1 for a column whose name says that it is broad, -1 for one that is narrow, else 0."""
    broad, narrow = ("super", "coarse", "grand", "parent"), ("sub", "fine", "leaf", "child")
    return key.startswith(broad) - key.startswith(narrow)


def _check_nesting(table: Table, ranks: Sequence[int]) -> None:
    for upper, lower in itertools.pairwise(ranks[:-1] if len(table.rows) > 3 else ()):
        if _determines(table.column(lower), table.column(upper)) < 0.5:
            raise InputError(
                f"{table.path}: {table.heading(lower)!r} would be a rank below "
                f"{table.heading(upper)!r}, but most of its names stand under several of those. "
                "If it is one, pass format='lineage'. If not, name the ranks with columns=."
            )


def starts_with_class(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first cells tell the rows apart, or nearly so, and the last ones hardly do."""
    distinct = set(map(tuple, rows))
    firsts, lasts = (len({row[end] for row in distinct}) for end in (0, -1))
    return firsts > lasts and (
        firsts == len(distinct) or firsts > max(2 * lasts, len(distinct) / 2)
    )


def starts_with_ids(rows: Sequence[Sequence[str]]) -> bool:
    """Whether distinct rows have a code each, then the top rank, and at last a name each."""
    return (
        min(map(len, rows)) > 1
        and max(map(len, rows)) > 2
        and len({row[0] for row in rows}) == len(rows) > len({row[1] for row in rows})
        and sum(bool(re.search(r"\d|://", row[0])) for row in rows) > _NEARLY_ALL * len(rows)
        and len({row[-1] for row in rows}) > _NEARLY_ALL * len(rows)
    )


def layout_from_shape(source: Source, table: Table) -> Layout:
    """For a table without a header."""
    rows = list(dict.fromkeys(tuple(row.cells) for row in table.rows))
    width, is_told = max(map(len, rows)), source.format is not None
    is_even = sum(len(row) == width for row in rows) > _NEARLY_ALL * len(rows)
    if not is_told and is_even and width > 2:
        _refuse_edges_with_extras(table, width if width < 5 else 2)
    if not starts_with_ids(rows):
        # Even a named format is turned over where, top first, it would group nothing.
        may_turn = not is_told or len({row[0] for row in rows}) == len(rows) > 2
        layout = Layout(reverse=may_turn and starts_with_class(rows))
        if not is_told and is_even:
            if not layout.reverse and len(rows) > 3 and len({row[-1] for row in rows[1:]}) == 1:
                raise InputError(
                    f"{table.path}: the rows end in {rows[-1][-1]!r}. If that is the class, pass "
                    "format='lineage'. If not, name each column with columns=, and this one '-'."
                )
            _check_nesting(table, range(width)[:: -1 if layout.reverse else 1])
        return layout
    # A last column that adds nothing to the ranks before it is the class's common name.
    if is_even and len({row[1:-1] for row in rows}) > _NEARLY_ALL * len(rows):
        return Layout(list(range(1, width - 1)), id=0, display_name=width - 1)
    if is_even and any(not row[-2] for row in rows):
        raise InputError(
            f"{table.path} starts with a column of ids, and its last column may be a rank or a "
            "common name. Name them with columns=, such as id, family, genus, common_name."
        )
    return Layout(list(range(1, width)), id=0)


def outer_numbers(rows: Sequence[Sequence[str]]) -> tuple[int, bool] | None:
    """The end of the rows at which a number adds nothing to the names, and if it counts them."""
    for end, rest in [(-1, slice(-1)), (0, slice(1, None))]:
        numbers = [row[end] for row in rows]
        if not all(numbers) or not are_numbers(numbers) or max(map(len, rows)) < 3:
            continue
        names = [tuple(row[rest]) for row in rows]
        if not any(map(are_numbers, names)) and _determines(names, numbers) == 1:
            return end, _determines(numbers, names) == 1 and counts_up(set(numbers))
    return None


def _refers(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether most names of one column stand in the other too, as the parents of edges do."""
    values = {a for a, b in zip(one, other, strict=True) if a and a != b}
    referred = values.intersection(b for a, b in zip(one, other, strict=True) if a != b)
    return len(referred) > 1 and 2 * len(referred) > len(values)


def _refuse_other_pairs(table: Table, upper: int, lower: int) -> None:
    """Two columns that look like ranks may be edges, codes, or the depths of an outline."""
    tops, names = table.column(upper), table.column(lower)
    if not are_numbers(tops) and (_refers(tops, names) or _refers(names, tops)):
        raise InputError(
            f"{table.path}: one column refers to another as in an edge list. If it is one, pass "
            f"columns={[table.header[upper], table.header[lower]]}. If not, pass format='lineage'."
        )
    if len(tops) > 4 and len({*tops}) == len({*names}) == len(tops):
        raise InputError(
            f"{table.path}: no two rows share a {table.header[upper]!r}, so it groups nothing. If "
            "each code extends its parent's, add a column 'parent'. If it is a rank all the same, "
            "pass format='lineage'."
        )
    if re.fullmatch("level|depth", table.header[upper], re.I) and all(map(str.isdecimal, tops)):
        steps = [int(after) - int(before) for before, after in itertools.pairwise(tops)] or [0]
        if steps[0] == max(steps) == 1 and min(steps) < 0:
            raise InputError(
                f"{table.path}: {table.header[upper]!r} may give each row's depth. If so, indent "
                "the names by it instead. If it numbers their groups, pass format='lineage'."
            )


def _refuse_edges_with_extras(table: Table, width: int) -> None:
    for one, other in itertools.permutations(map(table.column, range(width)), 2):
        if _refers(one, other):
            raise InputError(
                f"{table.path} has no header, and one column refers to another as in an edge "
                "list. Name them with columns=, such as id, parent, name, or pass "
                "format='lineage'."
            )
