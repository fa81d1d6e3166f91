"""Readers of tables with a class to a row, and its ancestors in columns or joined in one cell.

A node is its whole path.
"""

import itertools
import re
from collections.abc import Sequence

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.tabular.cells import MISSING, counts_up
from hierjax.io.tabular.rows import Row
from hierjax.io.taxonomies.column_roles import Layout
from hierjax.io.taxonomies.edges import stray_line
from hierjax.io.taxonomies.path_cells import SEPARATORS, any_separator, split_path
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec, counted

_PREFIXES = {
    f"{rank[0]}__": rank
    for rank in ("domain", "kingdom", "phylum", "class", "order", "family", "genus", "species")
}
_NUMBERED = re.compile(r"(level|lvl|l|depth|rank|column)?\d*")
_ROLE_WORDS = {"id": "ids in", "name": "named by", "display_name": "shown by", "alias": "also by"}


def read_lineages(source: Source, spec: TaxonomySpec) -> Reading:
    body = source.layout(spec).body.without_higher_taxa
    layout = body.layout(spec.columns)
    # A number in a heading need not be that of our level.
    titles = ["" if _NUMBERED.fullmatch(rank.key) else rank.title for rank in layout.ranks]
    rows = list(zip(*(rank.names for rank in layout.ranks), strict=True)) or [()] * len(body.rows)
    lineages = [cells if all(cells) else [*filter(None, cells)] for cells in rows]
    ranks = [titles if all(cells) else [*itertools.compress(titles, cells)] for cells in rows]
    how = f"lineage table: {' > '.join(rank.title or rank.address for rank in layout.ranks)}"
    reading = _classes(layout, lineages, ranks, how)
    reading.fault = _missing_top(layout, lineages) or _placeholder(lineages)
    has_word = body.table.header and any(column.has_word_above_numbers for column in body.columns)
    if has_word and {*lineages[0]}.isdisjoint(itertools.chain(*lineages[1:])):
        line = body.rows[0].line
        reading.stray = f"line {line} has a word above numbers. Delete it if it gives units"
    return reading


def _missing_top(layout: Layout, lineages: Sequence[Sequence[str]]) -> str:
    # A checklist knows no order for "bird sp.", and a row that starts with its class ends early.
    body = layout.body
    top = body.column(layout.ranks[0].address) if layout.ranks else None
    if top and "id" not in layout.roles and (body.table.header or top is body.columns[0]):
        for row, cell, names in zip(body.rows, top.cells, lineages, strict=True):
            if names and not cell:
                return f"line {row.line} has no top rank. Fill it in if that means 'as above'"
    return ""


def _placeholder(lineages: Sequence[Sequence[str]]) -> str:
    """`NA` or `-` may be a name, but hardly one that stands under several parents."""
    for word in sorted(x for x in set().union(*lineages) if x.lower() in MISSING - {"none"}):
        links = (link for names in lineages if word in names for link in itertools.pairwise(names))
        if len({parent for parent, name in links if name == word}) > 1:
            return f"{word!r} stands under several parents. Empty its cells if it means no name"
    return ""


def read_paths(source: Source, spec: TaxonomySpec) -> Reading:
    layout = source.layout(spec)
    column = layout.roles.get("path")
    if column is None or (separator := any_separator(column.cells)) is None:
        raise InputError(f"{source.path} has no column of names joined by one of {SEPARATORS}.")
    lineages = [split_path(cell, separator) for cell in column.cells]
    if names := layout.roles.get("name"):
        for name, lineage in zip(map(whole, names.cells), lineages, strict=True):
            lineage += [name] if name and [name] != lineage[-1:] else []
    # QIIME and GTDB write each rank's initial before the name, as in `g__Bacillus`.
    ranks = [[_PREFIXES.get(name[:3], "") for name in lineage] for lineage in lineages]
    how = f"paths joined by {separator!r} in {column.address}"
    reading = _classes(layout, lineages, ranks, how)
    if names is None and separator == "--":  # Mapillary's labels are whole paths.
        ends = map(reading.taxonomy.path, lineages)
        reading.taxonomy.aliases.update(zip(column.cells, ends, strict=True))
    reading.stray = "" if separator == ";" else reading.stray
    return reading


def _classes(
    layout: Layout, lineages: Sequence[Sequence[str]], ranks: Sequence[Sequence[str]], how: str
) -> Reading:
    """A class for each row. One with a name of its own stands in at the end of its lineage."""
    body = layout.body
    blank = [""] * len(body.rows)
    cells = {role: column.cells for role, column in layout.roles.items()}
    ids = list(map(whole, cells["id"])) if "id" in cells else blank
    names = blank if "path" in cells else cells.get("name", blank)
    display = cells.get("display_name", names)
    is_numbered = all(map(str.isdecimal, ids))
    if "id" in cells and not is_numbered:
        names = ids

    taxonomy = Taxonomy()
    named: dict[tuple[int, str], int] = {}
    nodes, filled = [], []
    for index, (lineage, name, text) in enumerate(zip(lineages, names, display, strict=True)):
        if not lineage and not (name := name or text):
            continue
        node = end = taxonomy.path(lineage, ranks[index])
        if name and (end, name) not in named:
            named[end, name] = taxonomy.add(name)
            if lineage:
                taxonomy.link(end, named[end, name])
                taxonomy.stand_ins.append(named[end, name])
        node = named.get((end, name), end)
        if (text := text or (name and "".join(lineage[-1:]))) and text != taxonomy.names[node]:
            taxonomy.display_names[node] = text
        nodes.append(node)
        filled.append(index)
    if not nodes:
        raise InputError(f"{body.path} has nothing in the columns that are read.")

    def classes_by(texts: Sequence[str]) -> dict[str, int]:
        """The classes by these texts, unless one text stands beside two."""
        pairs = {(texts[index], node) for index, node in zip(filled, nodes, strict=True)}
        return dict(pairs) if len(dict(pairs)) == len(pairs) else {}

    taxonomy.classes = list(dict.fromkeys(nodes))
    numbers = classes_by(ids) if is_numbered else {}
    if len(set(map(int, numbers))) == len(numbers) == len(taxonomy.classes):
        taxonomy.classes = [numbers[number] for number in sorted(numbers, key=int)]
        taxonomy.fixes_order = True
        taxonomy.aliases = {} if counts_up(numbers) else numbers  # Or they are just positions.
    elif names is ids:
        taxonomy.aliases = classes_by(["".join(lineage[-1:]) for lineage in lineages])
    if "alias" in cells:
        taxonomy.aliases |= classes_by(cells["alias"])

    for role, words in _ROLE_WORDS.items():
        how += f", {words} {layout.roles[role].address}" if role in cells else ""
    left_out = layout.left_out + counted("rows without a class", len(blank) - len(nodes))
    left_out += counted("rows that repeat a class", len(nodes) - len(taxonomy.classes))
    rows = (Row(body.rows[i].line, [*lineages[i]] or [names[i]]) for i in filled)
    last = filled[-1]
    may_be_note = (
        not (lineages[last] or display[last]) if "id" in cells else len(lineages[last]) < 2
    )
    return Reading(taxonomy, how, left_out, stray=stray_line([*rows]) if may_be_note else "")
