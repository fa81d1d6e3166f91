"""An estimator's guarantee holds with bursts, groups and coarse labels, or is not given."""

import pickle

import numpy as np
import pandas
import pytest
from scipy import sparse
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict

from hierjax import InputError
from hierjax.estimators import HierarchicalClassifier
from hierjax.hcoc import HCOCClassifier

TREE = {"bird": ["crow", "owl"], "tree": ["oak", "pine"]}
NAMES = np.array(["crow", "oak", "owl", "pine"])
PARENT = {name: parent for parent, names in TREE.items() for name in names}
QUICK = {"steps": 150, "weight_decay": 0.1, "noise": 0.0, "random_state": 0}


def linear(hierarchy=TREE, **more):
    return HierarchicalClassifier(hierarchy, hidden_layer_sizes=(), **QUICK | more)


def rows(count, seed, *, width=300, signal=1.0):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.arange(count) % 4)
    return rng.normal(size=(count, width)) + signal * np.eye(4, width)[ids], NAMES[ids]


def share_right(answers, labels):
    return np.mean([a in (y, PARENT[y], "root") for a, y in zip(answers, labels, strict=True)])


@pytest.mark.parametrize("kind", ["copies", "bursts", "patients"])
def test_the_guarantee_holds_on_related_rows(kind):
    features, labels = (np.repeat(x, 3, axis=0) for x in rows(250, 0))
    jitter = {"copies": 0, "bursts": 0.2, "patients": 0.9}[kind]
    features = features + jitter * np.random.default_rng(1).normal(size=features.shape)
    groups = np.arange(750) // 3 if kind == "patients" else None
    model = linear(accuracy=0.9).fit(features, labels, groups=groups)
    new, truth = rows(600, 2)
    new = new + jitter * np.random.default_rng(3).normal(size=new.shape)
    assert share_right(model.predict(new), truth) > 0.82


@pytest.mark.parametrize(
    "model",
    [linear(), HCOCClassifier(hidden_layer_sizes=(16,), max_depth=1, **QUICK)],
    ids=["linear", "hcoc"],
)
def test_training_rows_calibrate_nothing_in_any_form(model, tmp_path):
    features, labels = rows(120, 0)
    model.fit(features, labels, groups=np.arange(120)).save(tmp_path)
    copies = [model, type(model).load(tmp_path), pickle.loads(pickle.dumps(model))]
    for one in copies:
        for form in (
            features,
            features.round(5),
            features.astype(np.float32),
            sparse.csr_array(features),
        ):
            with pytest.raises(InputError, match="were trained on"):
                one.calibrate(form[::-2], labels[::-2])
        with pytest.raises(InputError, match="were trained on"):
            one.calibrate(*rows(120, 1), groups=np.arange(120))
    with pytest.raises(InputError, match="were trained on"):
        model.calibrate(features + 0.01, labels)
    with pytest.raises(InputError, match="needs the groups"):
        model.calibrate(*rows(120, 1))
    assert features[0].astype(np.float32).tobytes() not in pickle.dumps(model)


def test_the_training_rows_among_others_are_left_out():
    (features, labels), (new, truth), (later, _) = rows(160, 0), rows(80, 1), rows(50, 2)
    model = linear().fit(features, labels)
    expected = model.calibrate(new, truth).predict(later, accuracy=0.9)
    model.calibrate(np.r_[features, new], np.r_[labels, truth])
    np.testing.assert_array_equal(model.predict(later, accuracy=0.9), expected)


@pytest.mark.slow
def test_a_table_of_few_different_rows_can_be_calibrated():
    flags = np.random.default_rng(0).integers(0, 2, (400, 2))
    labels = NAMES[2 * flags[:, 0] + flags[:, 1]]
    model = linear().fit(flags[:300], labels[:300]).calibrate(flags[300:], labels[300:])
    assert (model.predict(flags, accuracy=0.95) == labels).all()


@pytest.mark.parametrize("y_format", ["names", "paths"])
@pytest.mark.slow
def test_hard_rows_with_coarse_labels_count_in_the_guarantee(y_format):
    def mixed(seed):
        features, labels = rows(1000, seed, width=4, signal=5)
        is_poor = np.random.default_rng(seed).random(1000) < 0.4
        features[is_poor] = 3 * np.random.default_rng(seed).normal(size=(is_poor.sum(), 4))
        return features, labels, is_poor

    (features, labels, is_poor), (new, truth, _) = mixed(0), mixed(1)
    paths = [[PARENT[y], "" if poor else y] for y, poor in zip(labels, is_poor, strict=True)]
    y = paths if y_format == "paths" else [path[1] or path[0] for path in paths]
    model = (
        linear(y_format=y_format).fit(features[:500], y[:500]).calibrate(features[500:], y[500:])
    )
    answers = model.predict(new, accuracy=0.9)
    if y_format == "paths":
        answers = [name or parent or "root" for parent, name in answers]
    assert share_right(answers, truth) > 0.88


def test_balancing_coarse_labels_leaves_a_branchs_probability_alone():
    rng = np.random.default_rng(0)
    labels = rng.choice(NAMES, 2000, p=[0.45, 0.05, 0.45, 0.05])
    y = np.where(np.isin(labels, TREE["bird"]) & (rng.random(2000) < 0.95), "bird", labels)
    model = linear().fit(rng.normal(size=(2000, 2)), y)
    birds = model.predict_node_proba(rng.normal(size=(200, 2)))[:, model.nodes_ == "bird"]
    assert birds.mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("hierarchy", [TREE, None])
def test_labels_in_two_spellings_are_one_class(hierarchy):
    features, labels = rows(200, 0, width=4, signal=6)
    spelt = np.where(np.arange(200) % 3, labels, np.char.title(labels))
    model = linear(hierarchy).fit(features, spelt)
    assert model.classes_.tolist() == NAMES.tolist()
    assert model.score(features, spelt) > 0.95


def test_paths_given_as_lists_need_their_format():
    features, labels = rows(40, 0, width=4)
    with pytest.raises(InputError, match="y_format='paths'"):
        linear().fit(features, [[PARENT[y], y] for y in labels])


NUMBERED = {"a": ["0", "2", "10"], "b": ["1", "3"]}


def members(wrapper, model, features, y):
    fitted = wrapper(model).fit(features, y)
    return fitted.estimators_[0], fitted.predict(features)


WRAPPERS = {
    "voting": lambda model: VotingClassifier([("ours", model)], voting="soft"),
    "stacking": lambda model: StackingClassifier([("ours", model)], cv=2),
    "bagging": lambda model: BaggingClassifier(model, n_estimators=1, random_state=0),
}


@pytest.mark.parametrize("labels", [[1, 2, 3, 10], ["1", "10", "2", "3"]], ids=["numbers", "text"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_that_renumbers_is_refused_until_the_classes_are_given(name, labels):
    features, names = rows(80, 0, width=4, signal=6)
    y = np.array(labels)[np.searchsorted(NAMES, names)]
    with pytest.raises(InputError, match=r"classes=numpy\.unique\(y\)"):
        WRAPPERS[name](linear(NUMBERED)).fit(features, y)
    member, answers = members(WRAPPERS[name], linear(NUMBERED, classes=np.unique(y)), features, y)
    tree = member.hierarchy_
    assert tree.classes == tuple(map(str, labels))
    assert {tree.classes[k] for k in tree.classes_under(tree.index("b"))} == {"1", "3"}
    assert np.mean(answers == y) > 0.95


def test_cross_val_predict_gives_columns_in_the_order_of_the_classes():
    features, y = rows(80, 0, width=4, signal=6)
    frame = pandas.DataFrame(features, columns=[*"abcd"])
    assert np.mean(cross_val_predict(linear(), frame, y, cv=2) == y) > 0.9
    with pytest.raises(InputError, match="classes="):
        cross_val_predict(linear(), frame, y, cv=2, method="predict_proba")
    probs = cross_val_predict(linear(classes=NAMES), frame, y, cv=2, method="predict_proba")
    assert np.mean(NAMES[probs.argmax(1)] == y) > 0.9
    coarse = np.where(np.arange(80) < 8, "bird", y)
    with pytest.raises(InputError, match="coarse labels"):
        WRAPPERS["voting"](linear(classes=np.unique(coarse))).fit(frame, coarse)


@pytest.mark.parametrize("count", [40, 250])
def test_training_rows_of_flags_calibrate_nothing_although_some_repeat_by_chance(count):
    flags = np.random.default_rng(0).integers(0, 2, (400, 11))
    labels = np.resize(NAMES, 400)
    model = linear().fit(flags[:300], labels[:300]).calibrate(flags[300:], labels[300:])
    with pytest.raises(InputError, match="were trained on"):
        model.calibrate(flags[:count], labels[:count])


def test_numbers_that_are_among_the_classes_are_labels_outside_a_wrapper():
    features, names = rows(80, 0, width=4, signal=6)
    y = np.array([1, 2, 3, 3])[np.searchsorted(NAMES, names)]
    model = linear(NUMBERED, classes=[1, 2, 3, 10]).fit(features, y)
    assert model.hierarchy_.classes == ("1", "2", "3")
    assert model.score(features, y) > 0.95


@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [7, 3, 2020, 1]])
def test_numbered_columns_are_matched_by_their_numbers(columns):
    features, y = rows(80, 0, width=4, signal=6)
    frame = pandas.DataFrame(features, columns=columns)
    assert linear().fit(frame, y).score(frame[columns[::-1]], y) > 0.95
