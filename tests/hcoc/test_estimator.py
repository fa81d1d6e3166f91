import enum

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierjax as hj
from hierjax.hcoc import HCOCClassifier, estimator, tree
from tests.hcoc.problems import EXCEPTIONS, planted, small_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Colour = enum.Enum("Colour", "RED GREEN BLUE")


@parametrize_with_checks(
    [small_model(steps=50, extra_rounds=0)], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_works_in_a_pipeline_and_a_grid_search():
    features, labels, _, _ = planted()
    features[0, 0] = np.nan
    pipeline = make_pipeline(SimpleImputer(), small_model(max_depth=2, extra_rounds=0))
    search = GridSearchCV(pipeline, {"hcocclassifier__steps": [1, 150]}, cv=2, error_score="raise")
    assert search.fit(features, labels).best_params_ == {"hcocclassifier__steps": 150}
    assert search.best_score_ > 0.55


def test_the_defaults_need_no_scaling():
    features, labels = load_wine(return_X_y=True)
    features = features * 10.0 ** np.arange(-6, 7) + 1000
    features[0, 0] = 999_999_999  # A code for "not measured".
    train, test, train_labels, test_labels = train_test_split(features, labels, random_state=1)
    model = HCOCClassifier(random_state=0).fit(train, train_labels)
    assert model.score(test, test_labels) > 0.95


@pytest.mark.slow
def test_the_decay_suits_noisy_labels_and_irrelevant_columns():
    problem = make_classification(
        2000, 16, n_informative=3, n_redundant=0, n_classes=4, flip_y=0.2, random_state=0
    )
    train, test, train_labels, test_labels = train_test_split(
        *problem, train_size=500, random_state=0
    )
    scores = [
        model.fit(train, train_labels).score(test, test_labels)
        for model in (
            HCOCClassifier(max_depth=1, random_state=0),
            RandomForestClassifier(random_state=0),
            HCOCClassifier(max_depth=1, weight_decay=0.25, random_state=0),
        )
    ]
    assert scores[0] > scores[1] > scores[2]


@pytest.mark.slow
def test_a_tree_of_small_nodes_beats_its_root_and_overlap_helps():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (3000, 8))
    labels = (features @ rng.normal(size=(8, 16))).argmax(axis=1)
    scores = {}
    for name, choices in {"root": {"max_depth": 1}, "apart": {"overlap": 1}, "tree": {}}.items():
        model = small_model(hidden_layer_sizes=(3,), steps=600, **choices)
        scores[name] = model.fit(features[:2000], labels[:2000]).score(
            features[2000:], labels[2000:]
        )
    assert scores["tree"] > scores["apart"] > scores["root"] + 0.05


def test_mistake_focus_moves_the_children_towards_the_roots_mistakes():
    features, labels, _, _ = planted()
    gains = []
    for focus in (0, 30):
        model = small_model(max_depth=2, mistake_focus=focus).fit(features, labels)
        wrong = model.run(features, depth=0).probs.argmax(axis=1) != labels
        gains.append(model.predict_proba(features)[wrong, labels[wrong]].mean())
    assert gains[1] > gains[0] + 0.02


@pytest.mark.slow
def test_balancing_helps_rare_classes_and_equals_sample_weights():
    features, labels, _, _ = planted(rows=100)
    rows = np.concatenate([np.flatnonzero(labels == k)[: 6 if k % 2 else 60] for k in range(12)])
    others = np.setdiff1d(np.arange(len(labels)), rows)
    train = features[rows], labels[rows]
    plain, balanced = (small_model(class_weight=w).fit(*train) for w in (None, "balanced"))
    before, after = (
        balanced_accuracy_score(labels[others], model.predict(features[others]))
        for model in (plain, balanced)
    )
    assert after > before + 0.02
    by_row = small_model().fit(*train, sample_weight=np.where(train[1] % 2, 10, 1))
    by_class = small_model(class_weight=dict.fromkeys(range(1, 12, 2), 10)).fit(*train)
    for model in (by_row, by_class):
        np.testing.assert_allclose(
            model.predict_proba(features), balanced.predict_proba(features), atol=1e-4
        )


def test_weights_set_the_probabilities_where_features_tell_nothing():
    model = small_model().fit(np.zeros((4, 1)), [0, 0, 1, 1], sample_weight=[1, 1, 2, 4])
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]], atol=0.03)


def test_a_class_without_weight_keeps_its_column_and_is_never_predicted():
    features, labels, _, _ = planted()
    model = small_model(max_depth=2, class_weight={5: 0}).fit(features, labels)
    assert model.hierarchy_.num_classes == 12
    assert not model.predict_proba(features)[:, 5].any()
    assert model.score(features[labels != 5], labels[labels != 5]) > 0.7


@pytest.mark.parametrize(
    "names",
    [
        ["NA", "007", "no"],
        [-1, 10, 2],
        [1.0, 3.0, 2.0],
        [True, False, True],
        list(Colour),
        pd.Categorical(["b", "a", "c"]),
        pd.array([3, 1, 2], dtype="Int64"),
        np.array(["2020-01-01", "2021-01-01", "1999-01-01"], "datetime64[D]"),
    ],
    ids=str,
)
def test_any_label_type_comes_back(names):
    labels = pd.Series(names).repeat(10)
    features = pd.DataFrame(np.eye(3).repeat(10, axis=0), columns=["a", "b", "c"])
    assert (small_model(max_depth=1).fit(features, labels).predict(features) == labels).all()


@pytest.mark.parametrize("depth", [None, "auto"])
@pytest.mark.parametrize("clustering", ["sahn", "bayesian", "gng"])
def test_twenty_rows_with_a_lone_example_and_a_constant_column(clustering, depth):
    labels = np.array([0] * 7 + [1] * 6 + [2] * 6 + [3])
    features = np.column_stack([np.eye(4)[labels], np.full(20, 7.0)])
    model = small_model(clustering=clustering, max_depth=depth).fit(features, labels)
    assert model.score(features, labels) == 1
    moved = features + np.array([0, 0, 0, 0, 100])
    np.testing.assert_array_equal(model.predict_proba(moved), model.predict_proba(features))


def test_two_classes_need_only_the_root():
    model = small_model().fit([[0], [1]], ["no", "yes"])
    assert model.predict([[1], [0]]).tolist() == ["yes", "no"]
    assert len(model.nodes_) == len(model.hierarchy_.levels) == 1


def test_follows_a_given_taxonomy():
    nested = {
        "life": {
            "animal": {"bird": ["crow", "owl", "emu"], "fish": ["cod"], "flier": ["owl", "bat"]}
        },
        "stone": {"flint": [], "slate": []},
        "unused": ["ghost"],
    }
    names = np.array(["owl", "crow", "slate", "cod", "bat", "flint"])
    features, labels = np.eye(6).repeat(10, axis=0), names.repeat(10)
    taxonomy = hj.Hierarchy.from_dict(nested)
    model = small_model(hierarchy=taxonomy).fit(features, labels)
    assert {node.name: set(model.classes_[node.classes]) for node in model.nodes_[1:]} == {
        "life": {"owl", "crow", "cod", "bat"},
        "stone": {"slate", "flint"},
        "bird": {"owl", "crow"},
        "flier": {"owl", "bat"},
    }
    assert model.hierarchy_ == hj.load_hierarchy(taxonomy, classes=model.classes_.tolist())
    assert model.score(features, labels) == 1
    assert len(model.set_params(max_depth=2).fit(features, labels).nodes_) == 3
    with pytest.raises(hj.InputError, match="'crow'"):
        model.fit(features, np.char.replace(labels, "crow", "crows"))
    with pytest.raises(NotFittedError):
        model.predict(features)


def frame(**changes):
    return pd.DataFrame({"mass": [1.0, 2, 3, 4], "width": [1, 0, 1, 0]} | changes)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (frame(width=[1, np.nan, 2, np.inf]), "row 3, column 'width' is infinite"),
        (frame(width=[1, 2, -np.inf, 3]).to_numpy(), "row 2, column 1 is infinite"),
        (frame(width=["1", "Oslo", "2", "3"]), "row 1, column 'width': 'Oslo'.*column_kinds"),
        (frame(width=["1,200", "2,500", "7", "3"]), r"column_kinds=\{'width': 'comma'"),
    ],
)
def test_a_bad_column_is_named(features, message):
    with pytest.raises(hj.InputError, match=message):
        small_model().fit(features, [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (frame()[["mass"]], "no column 'width'"),
        (np.zeros((1, 1)), "column 'width' is the first one missing"),
        (np.zeros((1, 3)), "column 2 is the first one too many"),
    ],
)
def test_wrong_columns_are_named_at_prediction(features, message):
    model = small_model().fit(frame(), [0, 1, 0, 1])
    with pytest.raises(hj.InputError, match=message):
        model.predict(features)


def test_a_frames_columns_are_found_by_name():
    model = small_model().fit(frame(), [0, 1, 0, 1])
    shuffled = frame(height=1)[["height", "width", "mass"]]
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(frame()))


@pytest.mark.parametrize(
    ("parameters", "labels", "message"),
    [
        ({}, ["a", None, "b", "a"], "no label in row 1"),
        ({}, ["a", "b", np.nan, "a"], "no label in row 2"),
        ({}, [0, 1, np.nan, 1], "no label in row 2"),
        ({}, ["a", 1, "1", "a"], "'1' is listed twice"),
        ({}, [0, 1, 0.5, 1], "continuous"),
        ({}, [0, 1, 0], "4 rows, but y has 3"),
        ({}, [1, 1, 1, 1], "two classes or more"),
        ({"evaluation": "single-path"}, [0, 1, 0, 1], "Did you mean 'single_path'"),
        ({"overlap": 0.5}, [0, 1, 0, 1], "overlap is 0.5, but must be at least 1"),
        ({"overlap": None}, [0, 1, 0, 1], "overlap is None, but must be a number"),
        ({"hidden_layer_sizes": 8}, [0, 1, 0, 1], "is 8, but must be a tuple, written like"),
        ({"class_weight": {"cta": 2}}, ["cat", "dog"] * 2, "Did you mean 'cat'"),
        ({"learning_rate": 1e38}, [0, 1, 0, 1], "Lower learning_rate"),
    ],
)
def test_bad_labels_and_parameters_are_refused(parameters, labels, message):
    with pytest.raises(hj.InputError, match=message):
        small_model(**parameters).fit(frame(), labels)


def test_a_tree_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(tree, "MAX_NODES", 3)
    with pytest.raises(hj.InputError, match="Lower max_depth"):
        small_model().fit(*planted()[:2])


@pytest.mark.parametrize("has_taxonomy", [False, True])
def test_the_limit_is_checked_before_any_training(monkeypatch, has_taxonomy):
    monkeypatch.setattr(estimator, "grow_tree", None)
    parameters = {"max_depth": 12, "overlap": 3.0}
    if has_taxonomy:
        monkeypatch.setattr(tree, "MAX_NODES", 100)
        parameters = {"hierarchy": hj.Hierarchy.from_paths([f"g{n // 2}", n] for n in range(200))}
    with pytest.raises(hj.InputError, match="Lower max_depth"):
        HCOCClassifier(**parameters).fit(np.eye(200), np.arange(200))


def test_auto_depth_grows_only_where_the_held_out_risk_falls():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (3000, 8))
    labels = (features @ rng.normal(size=(8, 16))).argmax(axis=1)
    model = small_model(hidden_layer_sizes=(3,), steps=600, max_depth="auto")
    model.fit(features[:2000], labels[:2000])
    for place, node in enumerate(model.nodes_):
        assert all(model.nodes_[k].parent == place for k in node.children if k is not None)
        assert not node.children or node.held_out_risks[1] < node.held_out_risks[0]
    risks = [entry["risk"] for entry in model.risk(features[2000:], labels[2000:])]
    assert risks[-1] < risks[0] - 0.1

    features, labels, _, group_of = planted()
    (root,) = small_model(max_depth="auto").fit(features, group_of[labels]).nodes_
    assert root.held_out_risks[0] < 0.01


def test_weakness_on_other_rows(fitted):
    model, features, labels = fitted
    own = [node.weakness for node in model.nodes_]
    np.testing.assert_allclose(model.weakness(features, labels), own, rtol=1e-4)
    root = model.run(features / 2, depth=0).probs
    expected = min(root[labels == k, k].mean() for k in range(12))
    assert model.weakness(features / 2, labels)[0] == pytest.approx(expected, rel=1e-4)


def test_answers_at_an_accuracy_name_clusters_and_hold_for_one_rule():
    features, labels, _, _ = planted(rows=200)
    model = small_model(max_depth=2, accuracy=0.95).fit(features[:1400], labels[:1400])
    hierarchy, answers = model.hierarchy_, model.predict(features[1400:])
    under = [hierarchy.classes_under(hierarchy.index(str(answer))) for answer in answers]
    assert np.mean([y in x for y, x in zip(labels[1400:], under, strict=True)]) > 0.92
    assert model.score(features[1400:], labels[1400:]) < 0.85
    with pytest.raises(hj.InputError, match="calibrated with"):
        model.set_params(evaluation="single_path").predict(features)
