"""A random taxonomy with awkward names reads back the same in every format, or is refused."""

import csv
import io
import itertools
import json
import random
import warnings

import pytest
import yaml

import hierjax as hj
from hierjax.io.taxonomies.readers import FORMATS
from tests.hierarchy.reading import readings

SEEDS = range(12)
AMBIGUOUS = ("unknown headings",)
PLAIN = [a + b + c for a in "bdkmprs" for b in ("a", "e", "oo") for c in ("n", "l", "sk")]
AWKWARD = """top~tank top~class~label~name~child~parent~order~family~root~type~id~bay leaf~
level 2~NA~none~0~1~2~007~1.0~1.10~1e3~pike, northern~a;b~cats/dogs~either|or~
3 wheelers~C#~it's~-x~=1+1~(none)~[red]~épicéa~ratio: odd~St. John~x > y~a 5" nail""".replace(
    "\n", ""
).split("~")


def random_paths(rng):
    """Lineages of 3 or 4 names, in which every group has at least two children."""
    names = PLAIN + rng.sample(AWKWARD, rng.choice([0, 10, len(AWKWARD)]))
    rng.shuffle(names)
    is_ragged, depth = rng.random() < 0.5, rng.choice([3, 3, 4])

    def grow(path):
        if len(path) == depth or (is_ragged and len(path) > 1 and rng.random() < 0.3):
            return [path]
        children = [names.pop() for _ in range(rng.choice([2, 2, 3] if depth == 3 else [2]))]
        return [leaf for child in children for leaf in grow([*path, child])]

    return grow([])


def edges(paths):
    return list(dict.fromkeys(pair for path in paths for pair in itertools.pairwise(path)))


def nodes(paths):
    """Every node's lineage, depth first."""
    return list(dict.fromkeys(tuple(p[: end + 1]) for p in paths for end in range(len(p))))


def children(paths, parent):
    return [node for node in nodes(paths) if node[:-1] == parent]


def padded(paths):
    width = max(map(len, paths))
    return [[*path, *[""] * (width - len(path))] for path in paths]


def tiers(paths):
    return [f"Tier {depth + 1}" for depth in range(max(map(len, paths)))]


def numbered(paths):
    ids = {node: str(100 + place) for place, node in enumerate(nodes(paths))}
    return [[ids[node], ids.get(node[:-1], ""), node[-1]] for node in ids]


def nested(paths, parent=()):
    return {node[-1]: nested(paths, node) for node in children(paths, parent)}


def records(paths, parent=()):
    return [{"name": n[-1], "children": records(paths, n)} for n in children(paths, parent)]


def newick(paths, node=()):
    below = ",".join(newick(paths, child) for child in children(paths, node))
    label = "'{}':0.5".format(node[-1].replace("'", "''")) if node else ";"
    return f"({below}){label}" if below else label


def outline(paths, start):
    return "".join(f"{start(node)}{node[-1]}\n" for node in nodes(paths))


def code(paths, node):
    steps = (children(paths, node[:end]).index(node[: end + 1]) + 1 for end in range(len(node)))
    return ".".join(map(str, steps))


def obo(paths):
    return "".join(
        f"[Term]\nid: T:{own}\nname: {name}\n" + f"is_a: T:{parent} ! above\n" * bool(parent)
        for own, parent, name in numbered(paths)
    )


def memberships(paths):
    groups = list(dict.fromkeys(name for path in paths for name in path[:-1]))
    return [["item", *groups], *([p[-1], *(int(name in p) for name in groups)] for p in paths)]


def joined(paths, joint):
    """None where a name holds the joint, since such a file could not say what it means."""
    if not any(joint.strip() in name for path in paths for name in path):
        return [joint.join(path) for path in paths]


def lines(texts):
    return texts and "\n".join(texts) + "\n"


TABLES = {
    "edges": edges,
    "child first": lambda paths: [edge[::-1] for edge in edges(paths)],
    "headed edges": lambda paths: [("parent", "child"), *edges(paths)],
    "lineages": lambda paths: paths,
    "class first": lambda paths: [path[::-1] for path in paths],
    "tiers": lambda paths: [tiers(paths), *padded(paths)],
    "parent ids": lambda paths: [("id", "parent_id", "name"), *numbered(paths)],
    "children": lambda paths: [
        [node[-1], *(child[-1] for child in children(paths, node))]
        for node in nodes(paths)
        if children(paths, node)
    ],
    "paths": lambda paths: (cells := joined(paths, " > ")) and [["path"], *zip(cells)],
    "unknown headings": lambda paths: [
        ["Reich", "Stamm", "Gruppe", "Art"][: len(tiers(paths))],
        *paths,
    ],
    "codes": lambda paths: [(f"K{code(paths, n).replace('.', '')}", n[-1]) for n in nodes(paths)],
    "memberships": memberships,
    "staircase": lambda paths: [[""] * (len(node) - 1) + [node[-1]] for node in nodes(paths)],
}
TEXTS = {
    "arrows.txt": lambda paths: lines(joined(edges(paths), " -> ")),
    "paths.txt": lambda paths: lines(joined(paths, " > ")),
    "slashes.txt": lambda paths: lines(joined(paths, "/")),
    "spaces.txt": lambda paths: outline(paths, lambda node: "  " * (len(node) - 1)),
    "tabs.txt": lambda paths: outline(paths, lambda node: "\t" * (len(node) - 1)),
    "dashes.txt": lambda paths: outline(paths, lambda node: "--" * len(node) + " "),
    "bullets.md": lambda paths: outline(paths, lambda node: "    " * (len(node) - 1) + "* "),
    "drawn.txt": lambda paths: outline(paths, lambda node: "│   " * (len(node) - 1) + "├── "),
    "numbered.txt": lambda paths: outline(paths, lambda node: code(paths, node) + " "),
    "tree.nwk": newick,
    "terms.obo": obo,
    "nested.json": lambda paths: json.dumps(nested(paths)),
    "nested.yaml": lambda paths: yaml.safe_dump(nested(paths), sort_keys=False),
    "records.json": lambda paths: json.dumps(records(paths)),
    "parents.json": lambda paths: json.dumps({child: parent for parent, child in edges(paths)}),
}


def saved(rows, rng):
    """The rows with any separator, quoting and line ending, and perhaps a comment or a fence."""
    stream = io.StringIO()
    options = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n"])}
    csv.writer(stream, quoting=rng.choice([0, 0, csv.QUOTE_ALL]), **options).writerows(rows)
    return rng.choice(["{}", "{}", "\ufeff{}", "# Draft 2\n{}", "```\n{}```\n"]).format(
        stream.getvalue()
    )


def written(kind, seed):
    rng = random.Random(f"{kind} {seed}")
    paths = random_paths(rng)
    if kind in TEXTS:
        return paths, kind, TEXTS[kind](paths)
    rows = TABLES[kind](paths)
    return paths, "table.csv", rows and saved(rows, rng)


def links(hierarchy):
    shown, classes = hierarchy.display_names, hierarchy.num_classes
    pairs = {(shown[a], shown[b]) for a, b in hierarchy.edges if a != hierarchy.root}
    return {(a.partition(" (")[0], b.partition(" (")[0]) for a, b in pairs}, set(shown[:classes])


def spec_of(kind, paths):
    """All that can be said about a file of this kind."""
    ranks = [f"column{place + 1}" for place in range(len(tiers(paths)))]
    format, header, columns = {
        "edges": ("parent-child", None, []),
        "child first": ("child-parent", None, []),
        "headed edges": ("parent-child", 0, []),
        "lineages": ("lineage", None, ranks),
        "class first": ("lineage", None, ranks[::-1]),
        "tiers": ("lineage", 0, ranks),
        "unknown headings": ("lineage", 0, ranks),
        "parent ids": ("parent-id", 0, ["child=id", "parent=parent_id", "display_name=name"]),
        "children": ("children", None, []),
        "paths": ("paths", 0, ["path=path"]),
        "codes": ("codes", None, ["code=column1", "display_name=column2"]),
        "memberships": ("memberships", 0, []),
        "arrows.txt": ("parent-child", None, []),
        "paths.txt": ("lineage", None, ranks),
        "slashes.txt": ("paths", None, ["path=column1"]),
        "tree.nwk": ("newick", None, []),
        "terms.obo": ("obo", None, []),
        "parents.json": ("child-parent", None, []),
    }.get(kind, ("nested" if kind.endswith((".json", ".yaml")) else "outline", None, []))
    return {"format": format, "header": header, "columns": columns}


def files(kind, folder):
    """Each file of a kind, with its lineages, and the links and classes that it must give."""
    for seed in SEEDS:
        paths, name, text = written(kind, seed)
        if text:
            (folder / name).write_bytes(text.encode())
            yield folder / name, paths, (set(edges(paths)), {path[-1] for path in paths})


@pytest.mark.parametrize("kind", [*TABLES, *TEXTS])
def test_a_fully_specified_read_returns_what_was_written(tmp_path, kind):
    for file, paths, expected in files(kind, tmp_path):
        spec = spec_of(kind, paths)
        if spec["header"] is not None:  # A comment counts as a row.
            spec["header"] += file.read_bytes().startswith(b"# Draft")
        assert links(hj.load_hierarchy(file, classes="file", **spec)) == expected, file.read_bytes()


@pytest.mark.parametrize("kind", [*TABLES, *TEXTS])
def test_an_unaided_read_is_right_or_refused_with_flags_that_work(tmp_path, kind):
    for file, paths, expected in files(kind, tmp_path):
        is_refused, hierarchies = readings(file)
        assert expected in map(links, hierarchies), file.read_bytes()
        is_plain = all(name in PLAIN for path in paths for name in path)
        assert not (is_refused and is_plain) or kind in AMBIGUOUS, file.read_bytes()
        if kind == "unknown headings" and is_plain:
            classes = [path[-1] for path in paths]
            assert links(hj.load_hierarchy(file, classes=classes)) == expected


def damaged(text, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 1, 5, 40, 10_000])
        piece = rng.choice([*"()[]{},;:'\"#|/>-. \t\n\0²", "", "", "\n\n", "null", "# ", "\xa0"])
        text = text[:start] + piece + text[end:] if rng.random() < 0.8 else text[end:]
    return text


@pytest.mark.parametrize("kind", [*TABLES, *TEXTS])
def test_a_damaged_file_raises_nothing_but_input_errors(load, tmp_path, kind):
    rng, refused = random.Random(kind), 0
    formats = [None] * len(FORMATS) + list(FORMATS)
    for seed in SEEDS:
        _, name, text = written(kind, seed)
        for options in ({}, {"format": rng.choice(formats)}, {"classes": tmp_path / name}):
            try:
                with warnings.catch_warnings(action="ignore", category=hj.InputWarning):
                    load(
                        damaged(text or "@relation r\n@attribute c hierarchical a,a/b", rng),
                        name,
                        **options,
                    )
            except hj.InputError:
                refused += 1
    assert refused
