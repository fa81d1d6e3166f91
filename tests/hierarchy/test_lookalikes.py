"""Files with the shape of one format and the meaning of another."""

import json

import networkx as nx
import pandas as pd
import pytest

import hierjax as hj
from tests.hierarchy.test_formats import EDGES, EXPECTED, HEADER, NESTED, PATHS, text

FRAME = pd.DataFrame(PATHS, columns=HEADER)
PARENTS = {child: parent for parent, child in EDGES}
COUNTS = [120, 33, 33, 9, 410]
NUMBERED = list(enumerate(PATHS))[::-1]

DOCUMENTS = {
    "parents, with none at the top": {"animal": None, "plant": None} | PARENTS,
    "records of parents": {child: {"parent": parent} for child, parent in PARENTS.items()},
    "records of ranks": {c: {"kingdom": a, "family": b} for a, b, c in PATHS},
    "records of children": {
        parent: {"children": [c for p, c in EDGES if p == parent]} for parent, _ in EDGES
    },
    "whole lineages": {path[-1]: path for path in PATHS},
    "whole lineages, class first": {path[-1]: path[::-1] for path in PATHS},
    "columns": FRAME.to_dict("list"),
    "pandas' own": json.loads(FRAME.to_json()),
    "paths": ["/".join(path) for path in PATHS],
    "with a version": {"version": "1.0", "taxonomy": NESTED},
    "a saved graph": nx.node_link_data(nx.DiGraph(EDGES), edges="links"),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_documents(load, name):
    assert load(json.dumps(DOCUMENTS[name]), "taxonomy.json") == EXPECTED


@pytest.mark.parametrize(
    "document",
    [
        {c: [a, b] for a, b, c in PATHS},
        {c: [b, a] for a, b, c in PATHS},
        {str(number): path for number, path in NUMBERED},
        {child: [parent] for child, parent in PARENTS.items()},
        {c: [a, b] for a, b, c in PATHS} | {b: [a] for a, b, _ in PATHS},
    ],
)
def test_a_mapping_of_classes_to_what_stands_above_them(document):
    with pytest.warns(hj.InputWarning, match="what stands above"):
        assert hj.load_hierarchy(document, classes="file") == EXPECTED


def test_the_format_settles_the_direction_of_a_mapping():
    ancestors = {c: [a, b] for a, b, c in PATHS}
    assert hj.load_hierarchy(ancestors, classes="file", format="lineage") == EXPECTED
    assert "animal" in hj.load_hierarchy(ancestors, classes="file", format="nested").classes
    parents = {"car": ["toy", "vehicle"], "bus": ["vehicle"], "doll": ["toy"]}
    groups = {"toy": ["car", "doll"], "vehicle": ["car", "bus"]}
    assert hj.load_hierarchy(parents, classes="sorted", format="child-parent") == (
        hj.load_hierarchy(groups, classes="sorted")
    )


@pytest.mark.parametrize("document", [{0: 1, 1: 1, 2: 0, 3: 0}, {1: [0, 1], 0: [2, 3]}])
def test_ranks_that_are_each_numbered_from_zero(document):
    with pytest.raises(hj.InputError, match="format='lineage'"):
        hj.load_hierarchy(document)
    hierarchy = hj.load_hierarchy(document, classes="sorted", format="lineage")
    assert hierarchy.classes == ("0", "1", "2", "3")
    assert hierarchy.levels[1].group_of.tolist() == [0, 0, 1, 1]


def test_records_with_a_group():
    records = [{"name": c, "group": b} for _, b, c in PATHS]
    assert hj.load_hierarchy(records, classes="file").levels[1].names == ("bird", "fish", "tree")


TABLES = {
    "slashes": text(["/".join(path)] for path in PATHS),
    "markdown": "|realm|group|class|\n|---|:--|---|\n" + text((["", *p, ""] for p in PATHS), "|"),
    "a label that numbers the classes": text(
        [["label", *HEADER], *([number, *path] for number, path in NUMBERED)]
    ),
    "numbers beside each name": text(
        [
            ["fine_label", "fine_name", "coarse_label", "coarse_name", "realm"],
            *([n, c, "bft".index(b[0]), b, a] for n, (a, b, c) in NUMBERED),
        ]
    ),
    "a row per image": text(
        [["path", *HEADER], *([f"{n}.JPG", *path] for n, path in enumerate(PATHS * 2))]
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(load, name):
    assert load(TABLES[name]) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[*path, count] for path, count in zip(PATHS, COUNTS, strict=True)], "last .* left out"),
        ([[*path, number] for number, path in NUMBERED], "last .* class order"),
        ([[number, *path[::-1]] for number, path in NUMBERED], "first .* class order"),
        (
            [[*path, n] for path, n in zip([HEADER, *PATHS], ["class size", *COUNTS], strict=True)],
            "'class size' was not read as a rank",
        ),
    ],
)
def test_numbers_beside_the_names_are_no_rank(load, rows, message):
    with pytest.warns(hj.InputWarning, match=message):
        assert load(text(rows)) == EXPECTED


def test_numbers_that_tell_classes_apart_or_group_them_are_a_rank(load):
    rows = [[a, b, number] for number, (a, b, _) in enumerate(PATHS)]
    assert load(text(rows)).classes == load(text([HEADER, *rows])).classes == tuple("01234")
    rows = [[int(a == "plant"), b, c] for a, b, c in PATHS]
    assert load(text([HEADER, *rows])).levels[2].names == ("0", "1")


def test_a_lone_first_row_is_refused(load):
    with pytest.raises(hj.InputError, match=r"line 1 .* stands alone"):
        load(text([["Taxonomy"], *PATHS, ["plant", "moss"]]))


def test_rows_that_never_meet_are_members_or_lineages(load):
    content = text([["bird", "crow", "owl", "jay"], ["fish", "cod", "eel"]])
    with pytest.raises(hj.InputError, match=r"(?s)format='children'.*format='lineage'"):
        load(content)
    assert load(content, format="children").classes == ("crow", "owl", "jay", "cod", "eel")
    assert load(content, format="lineage").classes == ("jay", "eel")


def test_a_row_of_totals_is_refused(load):
    with pytest.raises(hj.InputError, match="line 7 looks like a total"):
        load(text([[*HEADER, "count"], *([*path, 1] for path in PATHS), ["Total", "", "", 5]]))


LIFE = {
    "crow": ["animal", "bird"],
    "owl": ["animal", "bird"],
    "cod": ["animal", "fish"],
    "oak": ["plant", "tree"],
}


@pytest.mark.parametrize(
    "document",
    [
        {name: "/".join(above) for name, above in LIFE.items()},
        {name: " > ".join([*above, name]) for name, above in LIFE.items()},
        [{"name": name, "path": above} for name, above in LIFE.items()],
        [{"name": name, "lineage": [*above, name]} for name, above in LIFE.items()],
    ],
)
def test_a_whole_lineage_in_one_value(document):
    hierarchy = hj.load_hierarchy(document, classes=list(LIFE))
    assert hierarchy.distance(0, [0, 1, 2, 3]).tolist() == [0, 1, 2, 3]


def test_a_slash_in_a_groups_name_is_no_path():
    document = {"pug": "cats/dogs", "manx": "cats/dogs", "cod": "fish"}
    assert hj.load_hierarchy(document, classes="sorted").levels[1].names == ("fish", "cats/dogs")
