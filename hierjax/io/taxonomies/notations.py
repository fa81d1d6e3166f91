"""Taxonomies with a notation of their own: Newick, CLUS's ARFF, OBO and NCBI's dumps."""

import collections
import os
import re

from hierjax.errors import InputError
from hierjax.hierarchy.taxonomy import MAX_DEPTH, Taxonomy, tidy, too_deep
from hierjax.io.tabular.arff import without_comment
from hierjax.io.tabular.rows import SAMPLE_ROWS, Row
from hierjax.io.taxonomies.edges import linked
from hierjax.io.taxonomies.source import Source
from hierjax.io.taxonomies.spec import Reading, TaxonomySpec, counted
from hierjax.io.text_files import open_text
from hierjax.paths import as_path, suffix_of

_NEWICK = re.compile(r"\[[^]]*]|'(?:[^']|'')*'|\"[^\"]*\"|:[^(),;[]*|[(),;]|[^(),;:[]+|.", re.S)
_HIERARCHICAL = re.compile(r"\s*@attribute\s+(?:'[^']*'|\S+)\s+hierarchical\s+(.+)", re.I)
# In OBO, a value ends at its {modifiers} or at a ! that is neither escaped nor in quotes.
_OBO_VALUE = re.compile(r"""(?:\\.|"(?:[^"\\]|\\.)*"|[^!])*""")
_OBO_MODIFIERS = re.compile(r"""(?<!\\)\{\s*[\w:-]+\s*=(?:"(?:[^"\\]|\\.)*"|[^{}"])*}$""")


def notations_of(source: Source) -> list[str]:
    """The notations whose signature the text has. No such text is a table."""
    top = [text.lstrip() for _, text in source.lines[: 4 * SAMPLE_ROWS]]
    if not top:
        return []
    # A table may start with a name such as (none), but that holds no comma.
    opens = re.match(r"(\[[^]]*]\s*)*\((?![^(),]*\))", "".join(top))
    signatures = {
        "arff": any(text.lower().startswith("@relation") for text in top),
        "obo": any(text.startswith(("format-version:", "[Term]")) for text in top),
        "ncbi": re.match(r"\d+\t\|\t\d+\t\|", top[0]),
        "newick": (opens and source.lines[-1][1].endswith((";", ")")))
        or suffix_of(source.path) in (".nwk", ".newick"),
    }
    return [format for format, fits in signatures.items() if fits]


def read_newick(source: Source, spec: TaxonomySpec) -> Reading:
    """Each node is its own, whatever its label. Those without one are numbered."""
    taxonomy = Taxonomy()
    node = taxonomy.add("")
    above: list[int] = []
    counts = collections.Counter[str]()
    last = "("
    text = "\n".join(text for _, text in source.lines)
    for match in _NEWICK.finditer(text):
        token = match[0].strip()
        if not token or (token[0] in "[:" and token != "["):
            counts[token[:1]] += 1
            continue
        is_name = token not in "(),;["
        if last == ";" or token == "[" or (token in ",)" and not above) or (token == ";" and above):
            fault = "a second tree starts" if last == ";" else "the brackets do not match"
        elif token in ",);" and last in "(,":
            fault = "a leaf has no name"
        elif (token == "(" and last not in "(,") or (is_name and last == "name"):
            fault = "a comma is missing, or a name needs quotes"
        else:
            fault = ""
        if fault:
            context = text[max(match.start() - 20, 0) : match.end() + 20]
            raise InputError(f"{source.path} is not one Newick tree: {fault} in {context!r:.80}.")
        if token in "(,":
            above += [node] if token == "(" else []
            node = taxonomy.add("")
            taxonomy.link(above[-1], node)
        elif token == ")":
            node = above.pop()
        elif is_name:
            is_quoted = len(token) > 1 and token[0] == token[-1] in "'\""
            taxonomy.names[node] = tidy(token[1:-1].replace("''", "'") if is_quoted else token)
        last = "name" if is_name else token
    if above or len(taxonomy.names) == 1:
        raise InputError(f"{source.path} is not a Newick tree: its brackets do not close.")
    taxonomy.names = [
        name or (f"clade {i}" if i else "root") for i, name in enumerate(taxonomy.names)
    ]
    left_out = counted("branch lengths", counts[":"]) + counted("comments", counts["["])
    return Reading(taxonomy, "Newick tree", left_out)


def read_arff(source: Source, spec: TaxonomySpec) -> Reading:
    """A tree's nodes are named by their paths, as the file's own labels are."""
    lists = [match[1] for _, text in source.lines if (match := _HIERARCHICAL.match(text))]
    if len(lists) != 1:
        raise InputError(f"{source.path} needs one attribute of the type 'hierarchical'.")
    entries = (entry.strip(" {}'\"") for entry in without_comment(lists[0]).split(","))
    paths = [tidy(entry).split("/") for entry in entries if entry]
    if not all(map(all, paths)):
        raise InputError(f"{source.path} has an empty name in its hierarchical attribute.")
    if any(len(path) > MAX_DEPTH + 1 for path in paths):
        raise too_deep()
    left_out = ["the other attributes and the data"]
    if all(len(path) == 2 for path in paths) and any(path[0].lower() == "root" for path in paths):
        return Reading(linked(paths), "hierarchical ARFF, as edges from a root", left_out)
    steps = (
        ["/".join(path[:end]) for end in (depth, depth + 1) if end]
        for path in paths
        for depth in range(len(path))
    )
    return Reading(linked(steps), "hierarchical ARFF, as paths", left_out)


def read_obo(source: Source, spec: TaxonomySpec) -> Reading:
    """The terms that are in use, under their `is_a` links."""
    stanzas: list[tuple[int, str, dict[str, list[str]]]] = [(0, "", {})]
    for line, text in source.lines:
        if text.lstrip().startswith("["):
            stanzas.append((line, text.partition("!")[0].strip(), {}))
            continue
        tag, _, value = map(str.strip, text.partition(":"))
        if tag in ("id", "name", "is_a", "is_obsolete", "relationship"):
            value = _OBO_MODIFIERS.sub("", _OBO_VALUE.findall(value)[0].rstrip())
            stanzas[-1][2].setdefault(tag, []).append(tidy(re.sub(r"\\(.)", _unescaped, value)))
    terms = [(line, tags) for line, kind, tags in stanzas if kind == "[Term]"]
    in_use = [(line, tags) for line, tags in terms if tags.get("is_obsolete") != ["true"]]
    taxonomy = Taxonomy()
    for line, tags in in_use:
        if len(tags.get("id", [])) != 1 or not all(tags["id"] + tags.get("is_a", [])):
            raise InputError(f"{source.path}, line {line}: a term needs one id, and each is_a one.")
        node = taxonomy.node(tags["id"][0])
        if any(tags.get("name", [])[:1]):
            taxonomy.display_names[node] = tags["name"][0]
        for parent in tags.get("is_a", []):
            taxonomy.link(taxonomy.node(parent), node)
    left_out = counted("obsolete terms", len(terms) - len(in_use))
    left_out += counted("other stanzas", len(stanzas) - 1 - len(terms))
    relations = sum(len(tags.get("relationship", [])) for _, tags in in_use)
    left_out += counted("relationships other than is_a", relations)
    return Reading(taxonomy, "OBO ontology", left_out)


def _unescaped(match: re.Match[str]) -> str:
    return " " if match[1] in "Wnt" else match[1]


def read_ncbi(source: Source, spec: TaxonomySpec) -> Reading:
    """Rows of an id and its parent's. The `names.dmp` beside it has display names."""
    rows = [Row.of(line, text.split("|", 3)[:3]) for line, text in source.lines]
    for line, cells in rows:
        if len(cells) < 2 or not (cells[0].isdecimal() and cells[1].isdecimal()):
            raise InputError(f"{source.path}, line {line} does not start with two ids.")
    # The root is its own parent.
    taxonomy = linked(([*dict.fromkeys(cells[:2])] for _, cells in rows), parent_first=False)
    ranked = (cells for _, cells in rows if cells[2:] and cells[2] != "no rank")
    taxonomy.ranks = {taxonomy.node(cells[0]): cells[2] for cells in ranked}
    left_out = ["the columns after the parent and the rank"]
    names_file = os.path.join(os.path.dirname(source.path), "names.dmp")
    if not as_path(names_file).exists():
        return Reading(taxonomy, "NCBI taxonomy", left_out)
    nodes = {name: node for node, name in enumerate(taxonomy.names)}
    with open_text(names_file) as text:
        for cells in (Row.of(0, line.split("|")).cells for line in text):
            if cells[3:] == ["scientific name"] and cells[0] in nodes:
                taxonomy.display_names[nodes[cells[0]]] = cells[1]
    return Reading(taxonomy, "NCBI taxonomy, shown by names.dmp", left_out)
