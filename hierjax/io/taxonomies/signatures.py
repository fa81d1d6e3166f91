"""The signatures of tables of parents, memberships, paths and codes, and of Darknet trees.

Each `as_` function proposes how to read columns in one format, or nothing if they lack its
signature. `is_stated` says that the user named the format, so that less evidence is needed.
"""

import itertools
from collections.abc import Iterator, Sequence

from hierjax.hierarchy.matching import as_labels, whole
from hierjax.io.tabular.cells import counts_up, is_file_name
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.column_roles import Column, entries, with_heading
from hierjax.io.taxonomies.headings import is_code, is_flag
from hierjax.io.taxonomies.node_tables import code_parents, parent_cells
from hierjax.io.taxonomies.path_cells import (
    any_separator,
    find_separator,
    has_rank_prefix,
    split_path,
)
from hierjax.io.taxonomies.spec import Proposal

_NAMES = ("name", "displayname", "scientificname", "commonname", "label", "title", "readable")
_CLASS_NUMBERS = ("leafclassid", "classindex", "classidx", "classid", "leafid")


def is_darknet(rows: Sequence[Row]) -> bool:
    return rows[0].cells[1:] == ["-1"] and all(
        len(cells) == 2 and not cells[0].isdecimal() and cells[1].removeprefix("-").isdecimal()
        for _, cells in rows
    )


def refers_to(parent: Column, other: Column) -> bool:
    """Whether some parent stands in the other column, perhaps with other zeros or decimals."""
    if other is parent or not other.values.isdisjoint(parent_cells(parent)):
        return other is not parent
    if not (parent.has_numbers and other.has_numbers):
        return False
    parents, others = ({int(whole(x)) for x in column.values} for column in (parent, other))
    return not parents.isdisjoint(others)


def as_parent_table(columns: list[Column], *, is_stated: bool = False) -> list[Proposal]:
    """Each pair of a column headed as the parent and the column that it refers to."""
    if not is_stated and any(column.key.startswith("grandparent") for column in columns):
        return []
    parents = [column for column in columns if column.kind == "parent"]
    others = [c for c in columns if c.key and c.kind not in ("parent", "note", "taxon_rank")]
    others = others or [column for column in columns if column not in parents]
    pairs = list(itertools.product(parents, others))
    pairs = [pair for pair in pairs if len(pairs) == 1 or refers_to(*pair)]
    # `parent_taxon_id` goes with `taxon_id`, or else with any id.
    alike = [
        (p, c) for p, c in pairs if p.key.removeprefix("parent") == c.key.removeprefix("child")
    ]
    pairs = [(p, c) for p, c in alike or pairs if c.kind == "id"] or alike or pairs
    if not pairs:  # The parents have no rows.
        children = [c for c in others if c.kind == "child" or c.key in (*_NAMES, "class")]
        pairs = list(itertools.product(parents, children[:1] or others))
    proposals = []
    for parent, child in pairs:
        rest = [column for column in columns if column.key != child.key]
        more_names = [c.key for c in others if child.kind == "id" and c.key.endswith("name")]
        roles = entries(
            child=child,
            parent=parent,
            display_name=None if child.key == "name" else with_heading(rest, *_NAMES, *more_names),
            class_index=with_heading(rest, *_CLASS_NUMBERS),
            taxon_rank=with_heading(rest, "rank", "taxonrank"),
        )
        proposals.append(Proposal("parent-id", roles))
    return proposals


def as_unheaded_parents(columns: list[Column]) -> Iterator[Proposal]:
    """Pairs of columns of which one refers to the other, although no heading says so."""
    for child, parent in itertools.permutations(columns[:5], 2):
        pairs = zip(parent.cells, child.cells, strict=True)
        with_rows = child.values & {above for above, node in pairs if above != node}
        if child.is_unique and (len(with_rows) > 1 or with_rows == parent.values):
            rest = (c for c in columns if c not in (child, parent) and c.is_unique)
            names = next((c for c in rest if not any(map(is_code, c.values))), None)
            yield Proposal("parent-id", entries(child=child, parent=parent, display_name=names))


def as_memberships(columns: list[Column], *, is_stated: bool = False) -> list[Proposal]:
    """A column of classes, and a headed column of 0 and 1 for each group."""
    groups = [c for c in columns if c.key and all(map(is_flag, c.values))]
    if groups[1:] and sum(c.kind == "rank" for c in columns) < 2:
        # A group with one bad cell counts too, so that the reader reports it.
        groups = [c for c in columns if c in groups or (c.key and c.cells.count("0") > 1)]
    others = [c for c in columns if c not in groups and c.kind != "note"]
    others = [c for c in others if not all(map(str.isdecimal, c.values))] or others
    if not groups or not (is_stated or (len(groups) > 1 and len(others) == 1)):
        return []
    addresses = [group.address for group in groups]
    return [Proposal("memberships", (*addresses, names.entry("name"))) for names in others]


def as_paths(columns: list[Column], *, is_stated: bool = False) -> list[Proposal]:
    """One column of joined names."""
    separators = {column: find_separator(column.cells) for column in columns}
    have_common_tops = any(separators.values())
    has_only_paths = len(columns) == 1 or {column.kind for column in columns} == {"id", "path"}
    if not have_common_tops and (is_stated or has_only_paths):
        separators = {column: any_separator(column.cells) for column in columns}
    found = [c for c in columns if separators[c] and not any(map(is_file_name, c.values))]
    found = [column for column in found if column.kind == "path"] or found
    if len(found) != 1:  # Two are the ids of an edge list, as in "/m/01,/m/02".
        return []
    (column,) = found
    separator = separators[column] or ""
    paths = [split_path(cell, separator) for cell in column.cells]
    tops = {path[0] for path in paths if len(path) > 1}
    are_all_paths = all(not path or path[0] in tops for path in paths)
    others = [other for other in columns if other is not column]
    is_certain = is_stated or column.kind == "path" or any(map(has_rank_prefix, tops))
    if not others and not (is_certain or are_all_paths or have_common_tops):
        return []
    if separator == "/" and others and not is_certain:  # Names and ids often hold a slash.
        has_ranks = any(c.kind == "rank" and c.key != "name" for c in columns) or others[1:]
        if not are_all_paths or has_ranks or column.kind == "id":
            return []

    # The columns that may name or number each row's class.
    labels = [c for c in others if c.key in ("name", "label", "class")]
    labels += [c for c in others if c.kind == "id"]
    if not labels and others and (len(others) == 1 or columns[0] is not column):
        labels = [c for c in others[:1] if c.kind in ("", "rank") and not (c.key and others[1:])]
    roles = {"display_name": next((c for c in others if c.kind == "display_name"), None)}
    if labels:
        # A number is the id of its path's last node, unless several share a path, as OTUs do.
        share_paths = separator == ";" or len({*map(tuple, paths)}) < len(labels[0].values)
        are_numbers = all(map(str.isdecimal, as_labels(labels[0].values)))
        is_id = are_numbers and (columns[0] is column or not share_paths)
        roles["id" if is_id else "name"] = labels[0]
    has_other_ranks = any(c.kind in ("", "rank") and c.key and c not in labels for c in others)
    may_be_rank = not are_all_paths or (has_other_ranks and separator != ">")
    is_weak = bool(others) and may_be_rank and not is_certain
    distinct = {tuple(path) for path in paths if path}
    is_upside_down = not have_common_tops and len({x[-1] for x in distinct}) < len(distinct)
    doubt = "it may be upside down. If so, start each path at the top" if is_upside_down else ""
    return [Proposal("paths", entries(path=column, **roles), doubt=doubt, is_weak=is_weak)]


def as_codes(columns: list[Column], *, is_stated: bool = False) -> list[Proposal]:
    """A column of codes that start with one another."""
    proposals = []
    for column in columns:
        codes = column.cells
        if not (parents := _parents_if_codes(column, is_stated=is_stated)):
            continue
        others = [c for c in columns if c is not column and c.key not in ("level", "depth")]
        titles = [c for c in others if c.key in (*_NAMES, "description") or c.key.endswith("title")]
        titles.sort(key=lambda title: title.key == "description")
        names = next(iter(titles or (c for c in others if not all(map(is_code, c.values)))), None)
        rest = [other for other in others if other not in titles]
        all_linked = {*parents, *parents.values()} == column.values
        has_groups = any(c.kind != "note" and 1 < len(c.values) < len(codes) for c in rest)
        is_weak = has_groups and not is_stated and not (all_linked and len(others) == 1)
        has_ranks = len(others) > 1 and any(c.kind == "rank" for c in rest)
        if not is_weak or all_linked or not has_ranks:
            roles = entries(code=column, display_name=names)
            proposals.append(Proposal("codes", roles, is_weak=is_weak))
    return proposals


def _parents_if_codes(column: Column, *, is_stated: bool) -> dict[str, str]:
    """Each code's parent, or nothing if the cells are names, or ids that nest by coincidence."""
    codes = column.cells
    if not column.is_unique or any(" " in code for code in codes):
        return {}
    stem = codes[0].rstrip("0123456789")
    if counts_up(code.removeprefix(stem) for code in codes):  # 1 is not the parent of 10.
        return {}
    if is_stated:
        return code_parents(codes)
    is_headed = column.key.endswith(("code", "codes", "treenumber"))
    may_be_ids = not is_headed and all(map(str.isdecimal, codes))
    if may_be_ids and (codes != sorted(codes) or codes == sorted(codes, key=int)):
        return {}  # A list of codes would have each one just before its extensions.
    parents = code_parents(codes) if any(map(is_code, codes)) else {}
    tops = {*parents.values()} - {*parents}  # These may be bare letters.
    return parents if all(map(is_code, column.values - tops)) else {}
