"""An estimator's answers with options. tests/test_answering.py has the promise itself."""

import numpy as np
import pytest

import hierjax as hj
from hierjax.estimators import HierarchicalClassifier
from tests.estimators.problems import GROUP_OF, NAMES, animals, linear, tagged


@pytest.fixture(scope="module")
def model():
    X, y = animals(600)
    is_kept = np.isin(y, NAMES[::2]) | (np.arange(600) % 8 == 0)
    return linear().fit(X[is_kept], y[is_kept]).calibrate(*animals(600, seed=1))


def share_right(answers, labels):
    pairs = zip(answers, labels, strict=True)
    return np.mean([bool({label, GROUP_OF[label], "root"} & {*nodes}) for nodes, label in pairs])


def test_a_saved_model_gives_the_same_sets_and_keeps_its_promise(model, tmp_path):
    X, y = animals(1200, seed=2)
    X, y = X[y != "cod"], y[y != "cod"]
    options = {"accuracy": 0.95, "balanced": True, "only": ["bird", "eel", "plant"]}
    answers = model.predict_sets(X, max_nodes=2, **options)
    assert 0.93 < share_right(answers, y) < 0.99
    assert {len(nodes) for nodes in answers} == {1, 2}
    assert not any("cod" in nodes for nodes in answers)
    model.save(tmp_path / "model")
    loaded = HierarchicalClassifier.load(tmp_path / "model")
    assert loaded.predict_sets(X, max_nodes=2, **options) == answers


def test_without_an_accuracy_the_options_choose_among_classes(model):
    X, y = animals(1200, seed=2)
    assert np.mean(model.predict(X, balanced=True) == y) > np.mean(model.predict(X) == y) + 0.02
    is_bird = np.isin(model.classes_, ["crow", "owl"])
    expected = model.classes_[(model.predict_proba(X) * is_bird).argmax(1)]
    np.testing.assert_array_equal(model.predict(X, only=["bird"]), expected)
    with pytest.raises(hj.InputError, match="unseen= goes with accuracy="):
        model.predict(X, unseen=0.2)


def test_unseen_classes_count_in_the_promise_of_a_model_that_cannot_recognise_them():
    X, y = animals()
    model = linear().fit(X[y != "owl"], y[y != "owl"])
    model.unknown_ = None  # As in a model that the first release saved.
    new, truth = animals(1200, seed=2)
    answers = model.calibrate(*animals(600, seed=1)).predict(new, accuracy=0.9)
    assert share_right(answers[:, None], truth) > 0.88


def test_training_rows_among_the_calibration_rows_do_not_lower_the_unseen_share():
    (X, y), (new, truth) = animals(), animals(seed=1)
    X, y = X[y != "owl"], y[y != "owl"]
    model = linear().fit(X, y).calibrate(np.r_[X, new], np.r_[y, truth])
    assert model.unknown_.unseen == pytest.approx(1 / 6, abs=0.01)


@pytest.mark.slow
def test_labels_that_are_numbers_stay_numbers():
    X, y = animals()
    numbers = np.searchsorted(NAMES, y) + 10
    model = linear(None, accuracy=0.8).fit(X, numbers)
    assert {*model.predict(X, only=np.array([10, 12])).tolist()} <= {10, 12, "root"}
    assert model.predict_sets(X, max_nodes=1) == [[x] for x in model.predict(X).tolist()]


@pytest.mark.slow
def test_sets_need_calibration_and_one_label_per_row():
    with pytest.raises(hj.InputError, match="needs labelled rows that were not trained on"):
        linear().fit(*animals()).predict_sets(animals()[0])
    X, lists = tagged()
    model = linear().fit(X, lists)
    with pytest.raises(hj.InputError, match="one label per row"):
        model.predict_sets(X)
    assert {name for row in model.predict(X, only=["bird"]) for name in row} <= {
        "bird",
        *NAMES[1::4],
    }
    assert any(model.predict(X, only=["bird"]))
