import json

import numpy as np
import pytest

from hierjax import Hierarchy, InputError
from hierjax.data.class_names import gather_evidence
from hierjax.io.descriptions import read_descriptions

TREE = Hierarchy.from_dict({"x": ["a", "b", "c"], "y": ["d", "e", "f"]}, classes="file")


def clusters(each, seed=0):
    """Texts around six centres, and names that are poor stand-ins for those."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(6), each)
    centres = np.eye(6, 24)
    features = centres[labels] + 0.12 * rng.standard_normal((len(labels), 24))
    return features, labels, centres + 0.33 * rng.standard_normal(centres.shape)


def guesses(features, labels, names):
    found = gather_evidence(features, labels, np.ones(len(labels)), names, TREE)
    is_guess = (found.rows < len(labels)) & (found.labels < 6)
    return found.labels[is_guess][np.argsort(found.rows[is_guess])]


def test_unlabelled_texts_find_their_classes_better_than_the_nearest_name_does():
    features, labels, names = clusters(100)
    nearest = (features @ (names / np.linalg.norm(names, axis=1)[:, None]).T).argmax(1)
    accuracy = np.mean(guesses(features, np.full(600, -1), names) == labels)
    assert accuracy > max(np.mean(nearest == labels) + 0.05, 0.97)


def test_a_guess_stays_under_its_coarse_label():
    features, _, names = clusters(10)
    assert set(guesses(features, np.full(60, TREE.names.index("y")), names)) <= {3, 4, 5}


def test_many_guesses_weigh_less_than_a_few_labels():
    features, labels, names = clusters(500)
    given = np.where(np.arange(3000) % 500 < 10, labels, -1)
    found = gather_evidence(features, given, np.ones(3000), names, TREE)
    is_given = np.append(given, [-1] * 6)[found.rows] >= 0
    assert found.weights[~is_given].sum() < found.weights[is_given].sum()


def test_names_that_say_nothing_are_dropped_where_a_class_has_examples():
    features, labels, names = clusters(2)
    codes = np.eye(6, 24, 12)
    for given, used in ((names, [0, 1, 2, 3, 4, 5]), (codes, [5])):
        found = gather_evidence(features[:10], labels[:10], np.ones(10), given, TREE)
        assert found.labels[found.rows >= 10].tolist() == used


def test_balance_equals_the_classes_and_holds_coarse_labels_to_their_sum():
    features, _, names = clusters(20)
    labels = np.array([0] * 9 + [1] + [TREE.names.index("x")] * 110)
    found = gather_evidence(features, labels, np.ones(120), names, TREE)
    found = found.balanced(6, classes=True, coarse=True)
    mass = np.bincount(found.labels, found.weights)
    np.testing.assert_allclose(mass[:6], mass[6:].sum() / 6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "Topics\ngroup;class;Description\nx;a;first\nx;b;\ny;d;fourth\n"),
        ("t.csv", "child,parent,definition\na,x,first\nx,,a group\nd,y,fourth\n"),
        ("t.json", json.dumps({"a": "first", "d": "fourth", "x": "a group"})),
        (
            "t.yaml",
            "- {name: x, description: a group, children: [{name: a, description: first}]}\n"
            "- {name: d, description: fourth}",
        ),
    ],
)
def test_descriptions_are_read_from_tables_and_documents(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_descriptions(tmp_path / name, None, TREE) == {0: "first", 3: "fourth"}


def test_descriptions_of_nothing_are_refused(tmp_path):
    with pytest.raises(InputError, match="'aa'"):
        read_descriptions({"aa": "first"}, None, TREE)
    (path := tmp_path / "t.csv").write_text("group,class\nx,a\n")
    assert read_descriptions("", path, TREE) == {}
    with pytest.raises(InputError, match="describes no class"):
        read_descriptions(path, None, TREE)
