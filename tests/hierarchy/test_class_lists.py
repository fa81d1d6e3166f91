"""Lists of classes beside a taxonomy. In their text, ~ ends a line."""

import logging
import pathlib

import pytest

import hierjax as hj
from hierjax.io.class_lists import read_names

TAXONOMY = {"a": ["wine glass", "name", "k01"], "b": ["top", "k02"]}


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("a.txt", "wine glass~name~top", ("wine glass", "name", "top")),
        ("a.csv", "name~top~wine glass", ("name", "top", "wine glass")),
        ("a.txt", "name~top~wine glass", ("name", "top", "wine glass")),
        ("a.csv", "Our classes~class~top~name", ("top", "name")),
        ("a.txt", "Our classes~class~top~name", ("top", "name")),
        ("a.txt", "Our classes~~top~name~k01", ("top", "name", "k01")),
        ("a.txt", "0~top~name", ("top", "name")),
        ("a.csv", "index,code,title~1,A7,top~0,B2,name", ("name", "top")),
        ("a.csv", "name,count~top,50~k01,12~k02,99", ("top", "k01", "k02")),
        ("a.json", '[[1, "k01", "crow, corbie"], [0, "k02", "owl"]]', ("k02", "k01")),
        ("a.txt", "1\tk01\tcrow~0\tk02\towl", ("k02", "k01")),
        ("a.jsonl", '{"id": 1, "name": "k01"}~{"id": 0, "name": "top"}', ("top", "k01")),
    ],
)
def test_the_taxonomy_tells_classes_from_other_cells(tmp_path, name, text, classes):
    (tmp_path / name).write_text(text.replace("~", "\n"))
    assert hj.load_hierarchy(TAXONOMY, classes=tmp_path / name).classes == classes


def test_without_a_taxonomy_a_doubtful_line_is_a_class(tmp_path):
    for names in (["wine glass", "name", "mug"], ["label", "type", "group"], ["top", "shoe"]):
        (tmp_path / "classes.txt").write_text("\n".join(names))
        assert read_names(tmp_path / "classes.txt") == names


def test_triples_go_by_their_ids(tmp_path):
    (tmp_path / "a.json").write_text('[[1, "k01", "crow"], [0, "k02", "owl"]]')
    assert read_names(tmp_path / "a.json") == ["k02", "k01"]


@pytest.mark.parametrize("name", ["classes.txt", "classes.csv"])
def test_numbers_that_may_be_counts_are_refused(tmp_path, name):
    (tmp_path / name).write_text("top,50\nk01,12\nk02,99\n")
    with pytest.raises(hj.InputError, match="may be counts"):
        hj.load_hierarchy(TAXONOMY, classes=tmp_path / name)


def test_a_class_list_names_the_numbers_of_a_taxonomy(load, tmp_path):
    (tmp_path / "classes.txt").write_text("12 owl\n11 crow\n")
    hierarchy = load("1 11\n1 12\n1 13\n", classes=tmp_path / "classes.txt")
    assert (hierarchy.classes, hierarchy.display_names[:2]) == (("11", "12"), ("crow", "owl"))
    with pytest.raises(hj.InputError, match="calls 11 'crow', but the taxonomy calls it 'cod'"):
        load("id,parent,name\n1,,fish\n11,1,cod\n12,1,eel", classes=tmp_path / "classes.txt")


def test_the_packages_own_class_list_is_not_reported(tmp_path, caplog):
    own = next(pathlib.Path(hj.__file__).parent.rglob("classes.txt"))
    (copy := tmp_path / "classes.txt").write_text(own.read_text())
    with caplog.at_level(logging.INFO, "hierjax"):
        assert read_names(own) == read_names(copy)
    assert [message.split(":")[0] for message in caplog.messages] == [str(copy)]
