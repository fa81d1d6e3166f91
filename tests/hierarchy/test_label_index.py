import numpy as np
import pytest

from hierjax import Hierarchy, InputError, load_hierarchy
from hierjax.hierarchy import index_of
from hierjax.hierarchy.selection import Selection
from hierjax.hierarchy.taxonomy import Taxonomy

PATHS = [
    ("animal", "bird", "crow"),
    ("animal", "bird", "other"),
    ("animal", "fish", "cod"),
    ("animal", "fish", "other"),
    ("plant", "tree", "Scots pine"),
    ("plant", "tree", "7"),
    ("plant", "either/or"),
]


@pytest.fixture(params=["taxonomy", "hierarchy"])
def index(request):
    if request.param == "taxonomy":
        return Selection(Taxonomy.from_paths(PATHS)).labels
    return index_of(Hierarchy.from_paths(PATHS))


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("crow", "crow"),
        ("scots_pine", "Scots pine"),
        (7, "7"),
        (7.0, "7"),
        ("007", "7"),
        ("7.000e+00", "7"),
        ("bird", "bird"),
        ("either/or", "either/or"),
        ("plant > either/or", "either/or"),
        ("bird > crow", "crow"),
        ("Bird>Other", "other (bird)"),
        ("animal -> fish -> other", "other (fish)"),
        ("animal/fish/other", "other (fish)"),
        ("Root; animal; fish; other;", "other (fish)"),
        ("('bird', 'other')", "other (bird)"),
        ('["fish", "other"]', "other (fish)"),
        (("animal", "crow"), "crow"),
        (("animal", "bird", ""), "bird"),
        (("animal", "bird", "bird"), "bird"),
        (["animal", "bird", None], "bird"),
        (np.array(["fish", "other"]), "other (fish)"),
        ("other (fish)", "other (fish)"),
    ],
)
def test_each_form_of_a_label_finds_its_node(index, label, name):
    assert index.names[index.node(label)] == name


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("other", r"could mean several nodes.*'other \(bird\)', 'other \(fish\)'"),
        ("animal > other", "could mean several nodes"),
        ("fish > crow", "'crow' does not lie under 'fish'"),
        (("crow", "bird"), "'bird' does not lie under 'crow'"),
        ("bird > wren", "has no 'wren', in 'bird > wren'"),
        ("reptile > crow", "has no 'reptile'"),
        ("crw", "has no 'crw'. Did you mean 'crow'"),
    ],
)
def test_a_refusal_names_the_true_cause(index, label, message):
    with pytest.raises(InputError, match=f"^row 1: .*{message}"):
        index.nodes(["crow", label], where="row {}".format)


def test_numbers_count_through_a_class_list(index):
    numbered = index.with_class_list(["cod", ("bird", "other"), "crow"])
    found = numbered.nodes([2, "1", 0.0, "bird"])
    assert [index.names[node] for node in found] == ["crow", "other (bird)", "cod", "bird"]
    assert index.with_class_list(["cod"], first=1).node(1) == index.node("cod")
    with pytest.raises(InputError, match="runs from 0 to 2, so it has no 7"):
        numbered.node(7)


def test_a_path_to_a_class_on_an_inner_node_is_that_class():
    paths = [("food", "sandwich"), ("food", "sandwich", "hot dog"), ("tool", "saw")]
    hierarchy = Hierarchy.from_paths(paths, classes="file")
    assert [hierarchy.index(" > ".join(path)) for path in paths] == [0, 1, 2]


def test_a_path_may_start_above_what_pruning_left():
    birds = load_hierarchy(Hierarchy.from_paths(PATHS), classes=["crow", "bird > other"])
    assert birds.classes == ("crow", "other (bird)")
    assert birds.index("animal > bird > other") == 1


def test_every_whole_path_of_a_random_tree_finds_its_own_node():
    random = np.random.default_rng(0)
    for _ in range(50):
        paths = [tuple(random.choice(list("abc"), random.integers(1, 5))) for _ in range(12)]
        taxonomy = Taxonomy()
        ends = [taxonomy.path(list(map(str, path))) for path in paths]
        assert Selection(taxonomy).labels.nodes(paths).tolist() == ends
