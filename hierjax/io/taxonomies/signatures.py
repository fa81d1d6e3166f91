"""The signatures of tables whose columns have roles: parents, memberships, paths and codes.

Each function gives the ways to read a table in one format. `is_sure` says that the user named it.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from hierjax.hierarchy.matching import as_labels, whole
from hierjax.io.cells import counts_up, is_file_name
from hierjax.io.taxonomies.column_roles import Column
from hierjax.io.taxonomies.edges import code_parents, parent_cells
from hierjax.io.taxonomies.headings import (
    is_code,
    is_flag,
)
from hierjax.io.taxonomies.lineages import joint_of, split_path
from hierjax.io.taxonomies.source import path_joint

_SHOWN = ("name", "displayname", "scientificname", "commonname", "label", "title", "readable")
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


def way_of(format: str, ranks: Iterable[Column] = (), /, **roles: Column | None) -> Way:
    entries = [column.entry(role) for role, column in roles.items() if column]
    return Way(format, (*(rank.entry() for rank in ranks), *entries))


def joins(parent: Column, other: Column) -> bool:
    """Whether some parent stands in the other column, perhaps with other zeros or decimals."""
    if other is parent or not other.values.isdisjoint(parent_cells(parent)):
        return other is not parent
    if not (parent.has_numbers and other.has_numbers):
        return False
    parents, others = ({int(whole(x)) for x in column.values} for column in (parent, other))
    return not parents.isdisjoint(others)


def as_parent_table(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """Each pair of a column headed as the parent and the column that it refers to."""
    parents = [column for column in columns if column.kind == "parent"]
    others = [c for c in columns if c.key and c.kind not in ("parent", "remark", "own rank")]
    others = others or [column for column in columns if column not in parents]
    if not is_sure and any(column.key.startswith("grandparent") for column in columns):
        return []
    pairs = list(itertools.product(parents, others))
    pairs = [pair for pair in pairs if len(pairs) == 1 or joins(*pair)]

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
        ways.append(way_of("parent-id", (), child=child, parent=parent, **roles))
    return ways


def as_unheaded_parents(columns: list[Column]) -> Iterator[Way]:
    """Pairs of columns of which one refers to the other, although no heading says so."""
    for child, parent in itertools.permutations(columns[:5], 2):
        pairs = zip(parent.cells, child.cells, strict=True)
        joined = child.values & {above for above, own in pairs if above != own}
        if child.is_key and (len(joined) > 1 or joined == parent.values):
            rest = (c for c in columns if c not in (child, parent) and c.is_key)
            shown = next((c for c in rest if not any(map(is_code, c.values))), None)
            yield way_of("parent-id", child=child, parent=parent, display_name=shown)


def as_memberships(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """A column of classes, and a headed column of 0 and 1 for each group."""
    groups = [c for c in columns if c.key and all(map(is_flag, c.values))]
    if groups[1:] and sum(c.kind == "rank" for c in columns) < 2:  # The reader names a stray cell.
        groups = [c for c in columns if c in groups or (c.key and c.cells.count("0") > 1)]
    others = [c for c in columns if c not in groups and c.kind != "remark"]
    others = [c for c in others if not all(map(str.isdecimal, c.values))] or others
    if len(groups) < 2 - is_sure or (len(others) != 1 and not is_sure):
        return []
    return [Way("memberships", (*(c.address for c in groups), c.entry("name"))) for c in others]


def as_paths(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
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
    return [dataclasses.replace(way_of("paths", (), path=column, **roles), has_rivals=not is_plain)]


def as_codes(columns: list[Column], *, is_sure: bool = False) -> list[Way]:
    """A column of codes that start with one another."""
    ways = []
    for column in columns:
        codes = column.cells
        if not column.is_key or any(" " in code for code in codes):
            continue
        stem = codes[0].rstrip("0123456789")
        if counts_up(code.removeprefix(stem) for code in codes):  # 1 is no parent of 10.
            continue
        if not any(map(is_code, codes)) and not is_sure:
            continue
        parents = code_parents(codes)
        tops = {*parents.values()} - {*parents}  # These may be bare letters.
        if not parents or not (is_sure or all(map(is_code, {*codes} - tops))):
            continue
        others = [c for c in columns if c is not column and c.key not in ("level", "depth")]
        titles = [c for c in others if c.key in (*_SHOWN, "description") or c.key.endswith("title")]
        titles.sort(key=lambda title: title.key == "description")
        shown = next(iter(titles or (c for c in others if not all(map(is_code, c.values)))), None)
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
        has_ranks = others[1:] and any(c.kind == "rank" and c not in titles for c in others)
        if is_plain or are_related or not has_ranks:
            way = way_of("codes", code=column, display_name=shown)
            ways.append(dataclasses.replace(way, has_rivals=not is_plain))
    return ways
