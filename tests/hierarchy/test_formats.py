"""One taxonomy in every format, and as people save it."""

import json

import networkx as nx
import openpyxl
import pandas as pd
import pytest
import yaml

import hierjax as hj

PATHS = [
    ["animal", "bird", "crow"],
    ["animal", "bird", "barn owl"],
    ["animal", "fish", "pike, northern"],
    ["plant", "tree", "épicéa"],
    ["plant", "tree", "oak"],
]
EDGES = list(dict.fromkeys(edge for a, b, c in PATHS for edge in [(a, b), (b, c)]))
NESTED = {
    "animal": {"bird": ["crow", "barn owl"], "fish": ["pike, northern"]},
    "plant": {"tree": {"épicéa": None, "oak": {}}},
}
HEADER = ["realm", "group", "class"]
EXPECTED = hj.Hierarchy.from_paths(PATHS)


def text(rows, separator=","):
    quoted = ([f'"{c}"' if separator in str(c) else str(c) for c in row] for row in rows)
    return "".join(separator.join(row) + "\n" for row in quoted)


def records(name):
    return {"name": name, "children": [records(child) for parent, child in EDGES if parent == name]}


TABLES = {
    "edges": EDGES,
    "child first": [edge[::-1] for edge in EDGES],
    "parent, child": [("parent", "child"), *EDGES],
    "child, parent": [("Child", "Parent"), *(edge[::-1] for edge in EDGES)],
    "superclass, subclass": [("superclass", "subclass"), *EDGES],
    "own parent": [("name", "parent"), ("animal",) * 2, ("plant", ""), *(e[::-1] for e in EDGES)],
    "lineages": PATHS,
    "class first": [path[::-1] for path in PATHS],
    "ranks": [HEADER, *PATHS],
    "ranks, class first": [row[::-1] for row in [HEADER, *PATHS]],
    "ranks, mixed": [[c, a, b] for a, b, c in [HEADER, *PATHS]],
    "numbered": [["id", *HEADER], *reversed([[i, *path] for i, path in enumerate(PATHS)])],
    "pandas index": [["", *HEADER], *([i, *path] for i, path in enumerate(PATHS))],
    "notes": [[*HEADER, "Notes"], *([*path, "seen"] for path in PATHS)],
}
SAVED = {
    "clean": text,
    "semicolons": lambda rows: text(rows, ";"),
    "tabs": lambda rows: text(rows, "\t"),
    "mark and CRLF": lambda rows: "\ufeff" + text(rows).replace("\n", "\r\n"),
    "all quoted": lambda rows: "".join(",".join(f'"{c}"' for c in row) + "\n" for row in rows),
    "blank rows": lambda rows: "\n" + text(rows).replace("\n", "\n,,\n"),
    "stray spaces": lambda rows: text(rows, " ; "),
    "padding": lambda rows: text([["", *row, "", ""] for row in rows]),
    "decomposed": lambda rows: text(rows).replace("é", "e\u0301").replace("n o", "n\xa0o"),
    "joined twice": lambda rows: text(rows) * 2,
    "comment": lambda rows: "# Exported on Monday\n" + text(rows),
}


@pytest.mark.parametrize("table", TABLES)
def test_every_table_as_people_save_it(load, table):
    for way, save in SAVED.items():
        assert load(save(TABLES[table])) == EXPECTED, way


@pytest.mark.parametrize("table", ["parent, child", "ranks"])
def test_a_title_above_the_header_and_a_sheet(load, tmp_path, table):
    assert load("Our taxonomy; second draft\n\n" + text(TABLES[table])) == EXPECTED
    workbook = openpyxl.Workbook()
    for row in [["Our taxonomy"], [], *([None, *row] for row in TABLES[table])]:
        workbook.active.append(row)
    workbook.save(tmp_path / "taxonomy.xlsx")
    assert hj.load_hierarchy(tmp_path / "taxonomy.xlsx", classes="file") == EXPECTED


@pytest.mark.parametrize(
    "document",
    [
        NESTED,
        [records("animal"), records("plant")],
        {"children": [records("animal"), records("plant")]},
        PATHS,
        {child: parent for parent, child in EDGES},
        [{"child": child, "parent": parent} for parent, child in EDGES],
        [{"id": i, "name": c, "genus": b, "family": a} for i, (a, b, c) in enumerate(PATHS)][::-1],
    ],
)
def test_documents(load, document):
    assert load(json.dumps(document), "taxonomy.json") == EXPECTED
    assert load(json.dumps(document), "taxonomy.txt") == EXPECTED
    assert load(yaml.safe_dump(document, sort_keys=False), "taxonomy.yaml") == EXPECTED
    assert hj.load_hierarchy(document, classes="file") == EXPECTED


@pytest.mark.parametrize(
    "source",
    [
        pd.DataFrame(PATHS),
        pd.DataFrame(PATHS, columns=HEADER),
        pd.DataFrame(PATHS, columns=HEADER).set_index("class"),
        nx.DiGraph(EDGES),
        nx.DiGraph(EDGES).reverse(),
        nx.to_pandas_edgelist(nx.DiGraph(EDGES)),
    ],
)
def test_frames_and_graphs(source):
    assert hj.load_hierarchy(source, classes=EXPECTED.classes) == EXPECTED


def test_ids_keep_their_display_names_and_class_numbers(load):
    frame = pd.DataFrame(
        [[None, 1, None, "bird"], [1, 70, 1, "crow"], [1, 8, 0, "owl"], [1, 9, None, "dodo"]],
        columns=["parent_taxon_id", "taxon_id", "leaf_class_id", "name"],
    )
    for hierarchy in (hj.load_hierarchy(frame), load(frame.to_csv(), classes=None)):
        assert hierarchy.names == ("8", "70", "1")
        assert hierarchy.display_names == ("owl", "crow", "bird")
        assert hierarchy.index("crow") == 1
    assert hj.load_hierarchy(frame, classes=["dodo", "70"]).classes == ("dodo", "70")


@pytest.mark.parametrize(
    ("name", "content", "classes", "groups"),
    [
        ("t.csv", "fine,coarse\ndog,animal\noak,plant\n", ("dog", "oak"), ("animal", "plant")),
        ("t.csv", "fine,coarse\n0,1\n1,0\n2,1\n", ("0", "1", "2"), ("1 (root)", "0 (root)")),
        ("t.csv", "L1,L2,L3\na,x,p\nb,x,q\n", ("p", "q"), ("x (a)", "x (b)")),
        (
            "t.csv",
            "image,group,class\n1,bird,owl\n2,bird,owl\n3,fish,cod",
            ("owl", "cod"),
            ("bird", "fish"),
        ),
        (
            "t.txt",
            "Pets > Cat Litter\nPets > Cage\nToys > Kite",
            ("Cat Litter", "Cage", "Kite"),
            ("Pets", "Toys"),
        ),
        ("t.txt", '# is-a\nr  a\nr b\na "x y"\nb z\n', ("x y", "z"), ("a", "b")),
        ("t.yaml", "person: [person]\nvehicle: [car]\n", ("person", "car"), ("person", "vehicle")),
    ],
)
def test_shapes_that_resemble_others(load, name, content, classes, groups):
    assert [level.names for level in load(content, name).levels[:2]] == [classes, groups]


def test_coco_categories():
    categories = [
        {"id": 90, "name": "cat", "supercategory": "animal"},
        {"id": 1, "name": "person", "supercategory": "person"},
        {"id": 13, "name": "dog", "supercategory": "animal"},
    ]
    hierarchy = hj.load_hierarchy({"images": [], "categories": categories})
    assert hierarchy.classes == ("person", "dog", "cat")
    assert hierarchy.levels[1].names == ("person", "animal")


def test_open_images_repeats_ids_and_ignores_parts():
    wheel, car = {"LabelName": "wheel"}, {"LabelName": "car", "Part": [{"LabelName": "door"}]}
    groups = [
        {"LabelName": "toy", "Subcategory": [car, wheel]},
        {"LabelName": "vehicle", "Subcategory": [car]},
    ]
    hierarchy = hj.Hierarchy.from_dict({"LabelName": "entity", "Subcategory": groups})
    assert hierarchy.classes == ("car", "wheel")
    assert len(hierarchy.parents(0)) == 2


def test_child_ids():
    nodes = [{"id": "/a", "name": "Music", "child_ids": ["/b", "/c"]}, {"id": "/b", "name": "Jazz"}]
    with pytest.raises(hj.InputError, match="'/c', which no node is"):
        hj.load_hierarchy(nodes)
    hierarchy = hj.load_hierarchy([*nodes, {"id": "/c", "name": "Folk"}], classes=["/c", "/a"])
    assert hierarchy.display_names == ("Folk", "Music", "Music")


def test_darknet(load, tmp_path):
    (tmp_path / "9k.names").write_text("animal\nplant\ncrane\ncrane\n")
    hierarchy = load("n1 -1\nn2 -1\nn3 1\nn4 0\n", "9k.tree")
    assert hierarchy.levels[1].names == ("n2", "n1")
    assert hierarchy.display_names[:2] == ("crane", "crane")
    with pytest.raises(hj.InputError, match="Use one of 'n3', 'n4'"):
        hierarchy.index("crane")


def test_ids_and_common_names_around_the_ranks(load):
    rows = "u1;aves;corvus;corax;raven\nu2;aves;;;bird\nu3;;;;blank\nu4;aves;pica;pica;magpie\n"
    hierarchy = load(rows)
    assert hierarchy == load(rows, columns=["id", "class", "genus", "species", "name"])
    assert hierarchy.classes == ("u1", "u2", "u3", "u4")
    assert hierarchy.display_names[:4] == ("raven", "bird", "blank", "magpie")
    assert hierarchy.levels[-1].group_of.tolist() == [0, 0, 1, 0]


def test_columns_choose_from_a_header_or_stand_for_one(load):
    rows = [[c, 1, a, b] for a, b, c in PATHS]
    assert (
        load(text([["Art", "n", "Reich", "Gruppe"], *rows]), columns="reich,Gruppe,Art") == EXPECTED
    )
    assert load(text([[1, *edge] for edge in EDGES]), columns=["-", "parent", "child"]) == EXPECTED


def test_the_direction_of_a_dag(load):
    edges = "r a\nr b\na x\nb x\na y\n"
    assert load(edges).classes == ("x", "y")
    assert load(edges, format="child-parent").classes == ("r",)
    with pytest.raises(hj.InputError, match="format='child-parent'"):
        load("a r\nb r\nx a\nx b\ny a\n")


def test_only_a_source_with_an_order_can_meet_scores(load):
    unordered, numbered = (load(text(x), classes=None) for x in (EDGES, TABLES["numbered"]))
    probs = [[1.0] + [0.0] * (EXPECTED.num_classes - 1)]
    with pytest.raises(hj.InputError, match="does not number its classes"):
        hj.expected_distance(probs, unordered)
    assert numbered == EXPECTED
    assert hj.expected_distance(probs, numbered)[0, 0] == 0


def test_classes_from_a_file(load, tmp_path):
    (tmp_path / "classes.txt").write_text("oak\npike, northern\n")
    assert load(text(PATHS), classes=tmp_path / "classes.txt").classes == ("oak", "pike, northern")


def test_odd_names_stay_text(load):
    names = ("[red]", "<script>", "=1+1", "$a_b$", "NA", "007", "no", "null", "1e3")
    assert load(text([name, "odd"] for name in names)).classes == names
    assert load("odd:\n" + "".join(f"- {n}\n" for n in names[1:]), "t.yml").classes == names[1:]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("crow\nowl\ncod\n", {}, "list of classes"),
        ("barn owl\nred fox\n", {}, "list of classes"),
        ("bird crow\nbird barn owl\nfish cod\n", {}, "Spaces separate names only if"),
        (text([HEADER]), {}, "no rows below"),
        (text([HEADER, *PATHS, ["From a field guide"]]), {}, "line 7 .* stands alone"),
        (text([HEADER, PATHS[0], ["", "", "owl"]]), {}, "line 3 has no top rank"),
        (text([HEADER, *PATHS]).replace('"', ""), {}, "line 4 has 4 cells"),
        (text(EDGES).replace('"', ""), {"format": "parent-child"}, "line 5 .* is not an edge"),
        (text(PATHS).replace('n"', "n"), {}, "line 3: a quote"),
        ("a,b\nb,c\nc,a\n", {}, "cycle"),
        ("child,parent\na,r\na,a\n", {}, "cycle: 'a' > 'a'"),
        ("id,parent_id,name\n1,,a\n2,1,b\n3,7,c\n", {}, "line 4: no row has the id '7'"),
        ("id,parent_id,name\n1,,a\n2,1,b\n2,1,c\n", {}, "line 4: the id '2' has two names"),
        ("n1 -1\nn2 5\n", {}, "line 2: a Darknet row"),
        (text(PATHS), {"columns": ["a", "b"]}, "name all 3"),
        (text([HEADER, *PATHS]), {"columns": ["realm", "grop"]}, "Did you mean 'group'"),
        ('{"a": ["x"], "a": ["y"]}', {}, "'a' stands twice"),
        ("a: [x]\na: [y]\n", {"name": "taxonomy.yaml"}, "'a' stands twice"),
        ("a,b\n", {"name": "taxonomy.pkl"}, "never loaded"),
    ],
)
def test_bad_files_are_refused_by_name(load, content, options, message):
    with pytest.raises(hj.InputError, match=f"(?s)taxonomy\\..*{message}"):
        load(content, **options)


def test_bad_sources():
    with pytest.raises(hj.InputError, match="Did you mean 'cifar100'"):
        hj.load_hierarchy("CIFAR-100")
    with pytest.raises(hj.InputError, match="Did you mean 'lineage'"):
        hj.load_hierarchy(NESTED, format="lineages")
    with pytest.raises(hj.InputError, match="undirected"):
        hj.load_hierarchy(nx.Graph(EDGES))


def test_parquet_and_gzip(tmp_path):
    frame = pd.DataFrame(PATHS, columns=HEADER)
    frame.to_parquet(tmp_path / "taxonomy.parquet")
    frame.to_csv(tmp_path / "taxonomy.csv.gz")
    frame.to_json(tmp_path / "taxonomy.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        assert hj.load_hierarchy(path, classes="file") == EXPECTED
