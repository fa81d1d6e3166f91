import json
import pickle

import chex
import jax
import numpy as np
import pytest

import hierjax as hj
from hierjax.hierarchy import index_of
from hierjax.io.taxonomies.loading import TaxonomySource

LIFE = {"animal": {"bird": ["crow", "owl"], "fish": ["cod"]}, "plant": ["oak"]}
MORUS = [["animal", "Morus", "gannet"], ["plant", "Morus", "mulberry"]]


def test_nodes_are_classes_then_inner_nodes_by_first_appearance():
    hierarchy = hj.Hierarchy.from_dict(LIFE, classes=["oak", "cod", "crow"])
    assert hierarchy.names == ("oak", "cod", "crow", "root", "plant", "animal", "fish", "bird")
    assert hierarchy.index("fish") == 6
    assert [level.names for level in hierarchy.levels[1:]] == [
        ("oak", "fish", "bird"),
        ("plant", "animal"),
    ]
    assert hierarchy.levels[2].group_of.tolist() == [0, 1, 1]


def test_the_root_is_the_lowest_node_above_all_classes():
    hierarchy = hj.Hierarchy.from_dict(LIFE, classes=["crow", "owl"])
    assert hierarchy.names == ("crow", "owl", "bird")
    assert len(hierarchy.levels) == 1


def test_sorted_is_the_order_of_image_folders():
    hierarchy = hj.Hierarchy.from_edges([(0, 10), (0, 9), (0, "B"), (0, "a")], classes="sorted")
    assert hierarchy.classes == ("10", "9", "B", "a")


def test_equal_names_in_lineages_are_different_nodes():
    hierarchy = hj.Hierarchy.from_paths(MORUS)
    assert hierarchy.levels[1].names == ("Morus (animal)", "Morus (plant)")
    assert hierarchy.distance(0, 1) == 3
    with pytest.raises(hj.InputError, match=r"several.*'Morus \(animal\)', 'Morus \(plant\)'"):
        hierarchy.index("Morus")


def test_names_stay_unique_however_they_collide():
    paths = [["a", "x", "x", "x"], ["b", "x", "x", "x"], ["x (group)"], ["root"], ["x"] * 20]
    hierarchy = hj.Hierarchy.from_paths(paths).with_background().with_background()
    assert len(set(hierarchy.names)) == hierarchy.num_nodes
    assert hierarchy.classes[:4] == ("x (x, x, a)", "x (x, x, b)", "x (group)", "root")


def test_a_class_on_an_inner_node_becomes_a_leaf_under_it():
    paths = [["food", "sandwich"], ["food", "sandwich", "hot dog"], ["tool"]]
    hierarchy = hj.Hierarchy.from_paths(paths)
    assert hierarchy.index("sandwich") == 0
    assert hierarchy.classes_under(hierarchy.index("sandwich (group)")).tolist() == [0, 1]
    assert hierarchy.levels[1].names == ("sandwich", "tool")
    assert hj.load_hierarchy(hierarchy, cut="steps").levels[1].names == ("food", "sandwich", "tool")
    alone = hj.load_hierarchy(hierarchy, classes=["sandwich", "tool"])
    assert alone == hj.Hierarchy.from_paths([paths[0], paths[2]])


def test_a_node_with_two_parents_keeps_both():
    hierarchy = hj.Hierarchy.from_dict({"pet": ["dog", "cat"], "canine": ["dog", "wolf"]})
    level = hierarchy.levels[1]
    assert [level.members(group).tolist() for group in (0, 1)] == [[0, 2], [0, 1]]
    with pytest.raises(hj.InputError, match=r"HXE needs a tree.*'dog'.*'canine' and 'pet'"):
        hierarchy.require_tree("HXE")
    with pytest.raises(hj.InputError, match=r"overlap.*'dog'"):
        _ = level.group_of


def test_flat_keeps_names_exactly():
    hierarchy = hj.Hierarchy.flat(["a", "a ", "root", 7])
    assert hierarchy.classes == ("a", "a ", "root", "7")
    assert len(hierarchy.levels) == 1


def test_an_equal_hierarchy_or_level_is_not_traced_again():
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=4)
    def count(x, structure):
        return x

    first, second = hj.Hierarchy.from_dict(LIFE), hj.Hierarchy.from_dict(LIFE)
    reordered = hj.Hierarchy.from_dict(LIFE, classes="sorted")
    recut = hj.Hierarchy.from_dict(LIFE, cut="height")
    for structure in (first, second, first.levels[1], second.levels[1], reordered, recut):
        count(1.0, structure)
    with pytest.raises(AssertionError, match="traced > 4 times"):
        count(1.0, first.levels[0])
    assert pickle.loads(pickle.dumps(first)).levels == first.levels


def test_nothing_can_be_changed():
    hierarchy = hj.Hierarchy.from_dict(LIFE)
    level = hierarchy.levels[1]
    with pytest.raises(AttributeError):
        hierarchy.cut = "steps"
    for array in (hierarchy.edges, hierarchy.depths, hierarchy.children(4), level.group_of):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda h: h.distance(-1, 0), "0 to 8, not -1"),
        (lambda h: h.distance(0, [1, 9]), "0 to 8, not 9"),
        (lambda h: h.lowest_common_ancestor(0, -1), "0 to 8, not -1"),
        (lambda h: h.ancestors("crow"), "index"),
        (lambda h: h.distance("crow", "owl"), "integers"),
        (lambda h: h.parents(-1), "0 to 8"),
        (lambda h: h.levels[1].members(3), "0 to 2"),
        (lambda h: h.index("crwo"), "no 'crwo'. Did you mean 'crow'"),
        (lambda h: hj.load_hierarchy(h, cut="step"), "Did you mean 'steps'"),
        (lambda h: hj.load_hierarchy(h, classes=["owl", "owl"]), "'owl' is listed twice"),
        (lambda h: hj.load_hierarchy(h, classes=["owl", "x", "y"]), "no 'x'.*also lacks 'y'"),
        (lambda h: hj.load_hierarchy(h, classes={"owl", "cod"}), "order of the logits"),
        (lambda h: hj.load_hierarchy(h, classes={"owl": 1, "cod": 0}), "order of the logits"),
        (lambda h: hj.load_hierarchy(h, classes=[]), "empty"),
        (lambda h: hj.load_hierarchy(h, classes="sortd"), "'sorted'"),
        (lambda h: hj.Hierarchy.from_edges([]), "empty"),
        (lambda h: hj.Hierarchy.from_edges(["ab"]), "pair"),
        (lambda h: hj.Hierarchy.from_edges([("a", None)]), "text or a number"),
        (lambda h: hj.Hierarchy.from_paths(["a/b"]), "list of names"),
        (
            lambda h: hj.Hierarchy.from_edges([*zip("rabcc", "abcad", strict=True)]),
            "cycle: 'a' > 'b' > 'c' > 'a'",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hj.InputError, match=message):
        call(hj.Hierarchy.from_dict(LIFE))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "version 2.*Upgrade"), ({"edges": [[0, 99]]}, "damaged")],
)
def test_a_newer_or_damaged_saved_file_is_refused(tmp_path, change, message):
    path = tmp_path / "saved"
    hj.Hierarchy.from_dict(LIFE).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(hj.InputError, match=message):
        hj.load_hierarchy(path)


@pytest.mark.parametrize(
    ("given", "known"),
    [("Golden_Retriever", "golden retriever"), ("hotdog", "hot dog"), ("0295", "295"),
     ("epicea", "épicéa")],
)  # fmt: skip
def test_another_spelling_matches_and_says_so(given, known, caplog):
    caplog.set_level("INFO", "hierjax")
    hierarchy = hj.Hierarchy.from_dict({"a": [known], "b": ["z"]}, classes=["z", given])
    assert f"'{given}' to '{known}'" in caplog.text
    assert hierarchy.classes == ("z", given)
    assert hierarchy.levels[1].names == ("b", "a")


def test_a_doubtful_spelling_does_not_match():
    hierarchy = hj.Hierarchy.flat(["Turkey", "turkey", "1-11", "-1"])
    assert index_of(hierarchy).nodes(["turkey", "Turkey", "turkey"]).tolist() == [1, 0, 1]
    with pytest.raises(hj.InputError, match="several"):
        index_of(hierarchy).nodes(["TURKEY"])
    for name in ("11-1", "1"):
        with pytest.raises(hj.InputError, match="has no"):
            index_of(hierarchy).nodes([name])


@pytest.mark.parametrize(
    ("names", "inner_labels", "classes", "nodes"),
    [
        (["oak", "bird", "crow"], "coarse", ("oak", "crow"), ["oak", "bird", "crow"]),
        (["oak", "bird", "crow"], "class", ("oak", "bird", "crow"), ["oak", "bird", "crow"]),
        (["oak", "bird", "cod"], "coarse", ("oak", "bird", "cod"), ["oak", "bird", "cod"]),
        (["animal", "owl", "crow"], "coarse", ("owl", "crow"), ["animal", "owl", "crow"]),
    ],
)
def test_names_in_data_are_classes_or_coarse_labels(names, inner_labels, classes, nodes):
    hierarchy, ids = TaxonomySource(LIFE).for_labels(names, inner_labels=inner_labels)
    assert hierarchy.classes == classes
    assert [hierarchy.names[node] for node in ids] == nodes
    again, same_ids = TaxonomySource(hierarchy).for_labels(names, inner_labels=inner_labels)
    assert again == hierarchy
    np.testing.assert_array_equal(same_ids, ids)


def test_a_listed_class_is_never_a_coarse_label():
    hierarchy, ids = TaxonomySource("coco").for_labels(["hot dog", "sandwich", "cat"])
    assert (hierarchy.num_classes, ids.tolist(), hierarchy.cut) == (3, [0, 1, 2], "steps")
