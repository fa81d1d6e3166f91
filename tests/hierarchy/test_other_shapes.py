"""Taxonomies as people type them, and as databases and corpora ship them."""

import json
import logging
import pathlib

import pandas as pd
import pytest

import hierjax as hj
from hierjax import io

GROUPS = {"tool": ["saw", "drill"], "food": ["rye bread", "cheese"]}
PAIRS = [(group, name) for group, names in GROUPS.items() for name in names]
EXPECTED = hj.Hierarchy.from_dict(GROUPS)


def each_pair(form):
    return "".join(form.format(*pair) + "\n" for pair in PAIRS)


def each_group(form, joint):
    return "".join(form.format(group, joint.join(names)) + "\n" for group, names in GROUPS.items())


@pytest.mark.parametrize(
    "text",
    [
        each_pair("{} - {}"),
        each_pair("{} = {}"),
        each_pair("{1} is a {0}"),
        each_pair("{1} < {0}"),
        each_pair("{1}\t_hypernym\t{0}"),
        each_pair("parent: {}    child: {}    child-description: none"),
        each_group("{}: {}", ", "),
        each_group("{} = {}", ", "),
        each_group("- {}: {}", ", "),
        each_pair("{} -> {}  # checked"),
        each_group("{} -> {}", "; "),
        "parent,children\n" + each_group('{},"{}"', ", "),
        "superclass,classes\n" + each_group("{},{}", ";"),
        "group\tmembers\n" + each_group("{}\t['{}']", "', '"),
    ],
)
def test_marks_and_lists(load, text):
    assert load(text) == EXPECTED


def test_a_mark_within_a_cell_is_part_of_a_name(load):
    assert load(each_pair("old - {},{}")).levels[1].names == ("old - tool", "old - food")
    assert "saw, big" in load("group,classes\n" + each_pair('{},"{}, big"')).classes


def test_is_a_gives_the_direction_of_a_dag(load):
    hierarchy = load("car is a toy\ncar is a vehicle\nbus is a vehicle\n")
    assert hierarchy.classes == ("car", "bus")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thing\n" + each_group("  {}: {}", ", "), "may list several"),
        (each_group("{}:\n  {}", ", "), "may list several"),
        ("level,name\n" + each_group("1,{}\n2,{}", "\n2,"), "each row's depth"),
        (repr(GROUPS), "double quotes"),
    ],
)
def test_other_meanings_of_a_shape_are_refused(load, text, message):
    with pytest.raises(hj.InputError, match=message):
        load(text, "taxonomy.txt")


def test_codes_before_paths(load):
    text = "n1 - tool\nn2 - tool > saw\nn3 - tool > drill\nn4 - food\nn5 - food > cheese\n"
    assert load(text, classes=["n2", "n3", "n5"]).distance(0, [1, 2]).tolist() == [1, 2]


def test_groups_named_by_numbers_make_no_header_of_the_first_row(load):
    text = "van,minibus\n911,targa\n911,carrera\n"
    with pytest.raises(hj.InputError, match="If it is a header"):
        load(text)
    assert load(text, format="parent-child").classes == ("minibus", "targa", "carrera")


def test_numbered_levels_head_names_that_are_words_of_headers(load):
    assert load("level1,level2\ntype,class\ntype,order\nname,label\n").num_classes == 3


def test_ncbi_dumps(load, tmp_path):
    parents = {1: 1, 20: 1, 30: 1, 21: 20, 22: 20, 31: 30}
    nodes = "".join(f"{a}\t|\t{b}\t|\tno rank\t|\t\t|\t0\t|\n" for a, b in parents.items())
    assert load(nodes, "nodes.dmp").levels[1].names == ("20", "30")
    (tmp_path / "names.dmp").write_text(
        "21\t|\tAus bus\t|\t\t|\tscientific name\t|\n21\t|\twidget\t|\t\t|\tcommon name\t|\n"
    )
    assert load(nodes, "nodes.dmp").display_names[:3] == ("Aus bus", "22", "31")
    with pytest.raises(hj.InputError, match="line 7"):
        load(nodes + "the end\n", "nodes.dmp")


def test_ancestors_as_joined_ids(load):
    rows = ["1,,life", "2,1,tool", "3,1,food", "4,1/2,saw", "5,1/2,drill", "6,1/3,cheese"]
    hierarchy = load("taxon_id,ancestry,name\n" + "\n".join(rows))
    assert hierarchy.display_names[:3] == ("saw", "drill", "cheese")
    assert hierarchy.distance(0, [1, 2]).tolist() == [1, 2]


def test_edges_with_weights_are_no_lineages(load):
    pairs = [("thing", "tool"), ("thing", "food"), *PAIRS]
    text = "id1,id2,weight\n" + "".join(f"{child},{parent},1\n" for parent, child in pairs)
    advice = r"columns=\['id2', 'id1'\]"
    with pytest.warns(hj.InputWarning, match="weight"), pytest.raises(hj.InputError, match=advice):
        load(text)
    assert load(text, columns=["id2", "id1"]) == hj.Hierarchy.from_edges(pairs)


@pytest.mark.parametrize("rows", ["0 0,1 0,2 1,3 1,4 2", "1 1 1,2 1 1,3 2 1,4 3 2,5 3 2"])
def test_the_advice_for_numbered_ranks_holds_with_the_class_first(load, rows):
    text = rows.replace(",", "\n")
    with pytest.raises(hj.InputError, match="format='lineage'"):
        load(text)
    hierarchy = load(text, format="lineage")
    assert hierarchy.classes == tuple(row[0] for row in rows.split(","))
    assert len(hierarchy.levels[1]) == 3


def test_a_code_beside_the_scientific_name_is_no_rank(load):
    rows = ["aubu1,Aus bus,Aves", "aucu1,Aus cus,Aves", "65448,Dus eus,Insecta"]
    hierarchy = load("primary_label,scientific_name,class_name\n" + "\n".join(rows))
    assert hierarchy.classes == ("aubu1", "aucu1", "65448")
    assert len(hierarchy.levels) == 2


@pytest.mark.parametrize("name", ["classes.txt", "classes.csv"])
def test_numbers_of_a_class_list_that_may_be_counts(tmp_path, name):
    (path := tmp_path / name).write_text("saw,50\ndrill,12\ncheese,99\n")
    with pytest.raises(hj.InputError, match="may be counts"):
        hj.load_hierarchy(GROUPS, classes=path)
    path.write_text("name,count\n" + path.read_text())
    assert hj.load_hierarchy(GROUPS, classes=path).classes == ("saw", "drill", "cheese")


def test_the_packages_own_class_list_is_not_reported(tmp_path, caplog):
    own = next(pathlib.Path(hj.__file__).parent.rglob("classes.txt"))
    (copy := tmp_path / "classes.txt").write_text(own.read_text())
    with caplog.at_level(logging.INFO, "hierjax"):
        assert io.read_names(own) == io.read_names(copy)
    assert [message.split(":")[0] for message in caplog.messages] == [str(copy)]


DEEP = [("made", *pair) for pair in PAIRS] + [("grown", "herb", "dill"), ("grown", "herb", "sage")]


def records(*keys):
    return [dict(zip(keys, row, strict=True)) for row in DEEP]


def families(name, members):
    tops = {top: {group for above, group, _ in DEEP if above == top} for top, *_ in DEEP}
    lists = {group: [row[2] for row in DEEP if row[1] == group] for _, group, _ in DEEP}
    return [
        {name: top, members: [{name: g, members: lists[g]} for g in lists if g in groups]}
        for top, groups in tops.items()
    ]


FRAME = pd.DataFrame(records("kingdom", "group", "name"))
SAVED = {
    "mid.csv": pd.DataFrame(records("coarse", "mid", "fine")).to_csv(),
    "ids.csv": pd.DataFrame(records("type", "category_id", "name")).to_csv(index=False),
    "lists.csv": "type,group,members\nmade,tool,saw; drill\nmade,food,rye bread; cheese\n"
    "grown,herb,dill; sage\n",
    **{
        f"{way}.json": FRAME.to_json(orient=way) for way in ("records", "columns", "split", "table")
    },
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "levels.json": records("level1", "level2", "name"),
    "subcategory.json": records("category", "subcategory", "name"),
    "supercategory.json": records("supercategory", "category", "name"),
    "wrapped.json": {"name": "my set", "classes": records("kingdom", "group", "name")},
    "paths.json": [{"name": row[2], "path": "/".join(row)} for row in DEEP],
    "classes.json": families("name", "classes"),
    "items.json": families("group", "items"),
    "parents.json": [
        {"name": name, "parents": [parent]}
        for parent, name in dict.fromkeys(edge for row in DEEP for edge in (row[:2], row[1:]))
    ],
    "described.json": {
        "version": 2,
        "groups": {"made": GROUPS, "grown": {"herb": ["dill", "sage"]}},
    },
}


@pytest.mark.parametrize("name", SAVED)
def test_no_rank_is_lost_whatever_its_field_is_called(load, name):
    text = SAVED[name] if isinstance(SAVED[name], str) else json.dumps(SAVED[name])
    assert load(text, name) == hj.Hierarchy.from_paths(DEEP, classes="file")


@pytest.mark.parametrize(
    "document",
    [
        {"nc": 2, "names": ["saw", "drill"], "train": "images/train"},
        {"fine_labels": ["saw", "rye"], "coarse_labels": ["tool"], "fine_to_coarse": [0, 0]},
        {"version": 1, **GROUPS},
        {"classes": ["saw", "drill", "rye bread", "cheese"], "groups": GROUPS},
    ],
)
def test_the_fields_of_a_document_are_no_groups(load, document):
    with pytest.raises(hj.InputError, match="look like fields"):
        load(json.dumps(document), "tree.json")
    assert set(load(json.dumps(document), "tree.json", format="nested").names) >= set(document)


def test_lists_of_members_may_stand_anywhere_but_a_class_keeps_its_comma(load):
    assert load("members,group,notes\n" + each_group('"{1}",{0},checked', ", ")) == EXPECTED
    rows = "".join(f'n{i},{group},"{name}, big"\n' for i, (group, name) in enumerate(PAIRS))
    assert "saw, big" in load("wnid,group,classes\n" + rows).display_names


def test_classes_beside_children_only_describe_a_record(load):
    tree = [
        {"name": group, "classes": [0, 1], "children": [{"name": name} for name in names]}
        for group, names in GROUPS.items()
    ]
    assert load(json.dumps(tree), "tree.json") == EXPECTED


def test_freebase_ids_without_a_rank_name_the_classes(load):
    found = load("index,mid,display_name\n0,/m/01,saw\n1,/m/02,drill\n")
    assert (found.classes, found.display_names[:2]) == (("/m/01", "/m/02"), ("saw", "drill"))


def test_codes_beside_titles_group_nothing(load):
    with pytest.raises(hj.InputError, match="add a column 'parent'"):
        load("code,title\n1,tool\n11,saw\n12,drill\n2,food\n21,cheese\n")


def test_fields_that_describe_categories_leave_them_flat(load):
    listed = [{"id": i, "name": row[2], "frequency": "rf"[i % 2]} for i, row in enumerate(DEEP)]
    assert len(load(json.dumps(listed), "lvis.json").levels) == 1
    listed = [{"id": i, "name": row[2], "color": "rg"[i % 2]} for i, row in enumerate(DEEP)]
    coco = {"images": [], "annotations": [], "categories": listed}
    assert len(load(json.dumps(coco), "coco.json").levels) == 1
