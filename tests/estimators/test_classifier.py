import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierjax as hj
from hierjax.estimators import HierarchicalClassifier, hierarchical_scorer, tuning
from hierjax.estimators.vmapped_training import Regularisation
from tests.estimators.problems import GROUP_OF, NAMES, TAXONOMY, animals, closed, linear, tagged
from tests.hcoc.problems import EXCEPTIONS

X, Y = animals()
NEW, TRUE = animals(1000, seed=1)
groups = np.vectorize(GROUP_OF.get)


@pytest.fixture(scope="module")
def fitted():
    return linear().fit(X, Y)


def reloaded(model, folder, monkeypatch):
    model.save(folder)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    return HierarchicalClassifier.load(folder)


@parametrize_with_checks([linear(None, steps=100)], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_nodes_sum_their_classes_and_ranking_follows_the_expected_distance(fitted):
    probs = fitted.predict_proba(NEW / 4)
    nodes = dict(zip(fitted.nodes_, fitted.predict_node_proba(NEW / 4).T, strict=True))
    np.testing.assert_allclose(nodes["bird"], probs[:, np.isin(NAMES, ["crow", "owl"])].sum(1))
    distances = (NAMES[:, None] != NAMES) * 1 + (groups(NAMES)[:, None] != groups(NAMES))
    mildest = copy.copy(fitted).set_params(rank_by="expected_distance").predict(NEW / 4)
    assert mildest.tolist() == NAMES[(probs @ distances).argmin(1)].tolist()
    assert (mildest != fitted.predict(NEW / 4)).any()


def test_scorers_equal_their_definitions_even_for_a_class_that_training_lacks():
    model = linear(level_weights="flat").fit(X[Y != "owl"], Y[Y != "owl"])
    predicted = model.predict(NEW / 4)
    distance = (predicted != TRUE) * 1 + (groups(predicted) != groups(TRUE))
    expected = {
        "accuracy": np.mean(distance == 0),
        "distance@1": -distance.mean(),
        "mistake_severity": -distance[distance > 0].mean(),
        "hierarchical_f1": 1 - distance.mean() / 2,
    }
    found = {name: hierarchical_scorer(name)(model, NEW / 4, TRUE) for name in expected}
    assert found == pytest.approx(expected)


def test_in_a_pipeline_and_a_grid_search():
    pipeline, grid = (
        make_pipeline(StandardScaler(), linear()),
        {"hierarchicalclassifier__noise": [50, 0]},
    )
    search = GridSearchCV(pipeline, grid, scoring=hierarchical_scorer("distance@1"), cv=2)
    assert search.fit(X, Y).best_params_ == {"hierarchicalclassifier__noise": 0}
    assert -0.15 < search.best_score_ < 0


def test_rows_of_a_path_come_back_as_paths_and_are_never_guessed(fitted):
    paths = np.c_[groups(Y), Y]
    with pytest.raises(hj.InputError, match="y_format='paths'"):
        linear().fit(X, paths)
    with pytest.raises(hj.InputError, match="y_format"):
        linear(None).fit(X, paths.tolist())
    best = fitted.predict(NEW)
    np.testing.assert_array_equal(
        linear(y_format="paths").fit(X, paths).predict(NEW), np.c_[groups(best), best]
    )
    # Equal names under different parents are different classes.
    twins = np.c_[groups(Y), np.where(np.isin(Y, ["crow", "cod", "fern"]), "usual", "other")]
    model = linear(None, y_format="paths", level_weights="flat").fit(X, twins)
    assert len(model.classes_) == 6
    assert (model.predict(X) == twins).all(1).mean() == model.score(X, twins) > 0.85


def test_a_label_may_be_a_path_and_one_that_training_lacked_is_unseen(fitted):
    paths = np.char.add(np.char.add(groups(Y), " > "), Y)
    model = linear().fit(X, paths)
    assert sorted(model.hierarchy_.classes) == NAMES.tolist()
    assert model.score(X, Y) == model.score(X, paths) == pytest.approx(fitted.score(X, Y), abs=0.02)
    lacking = linear().fit(X[Y != "owl"], Y[Y != "owl"]).calibrate(NEW, TRUE)
    assert lacking.unknown_.unseen == pytest.approx(np.mean(TRUE == "owl"))
    with pytest.raises(hj.InputError, match="'owl' does not lie under 'fish'"):
        linear(y_format="paths").fit(X[:2], [["fish", "owl"], ["fish", "cod"]])


def test_dates_and_amounts_as_text_are_read_as_in_training(tmp_path, monkeypatch):
    days = pd.date_range("2024-01-01", periods=120)
    frame = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "sum": "2,533.42"})
    model = reloaded(linear(None).fit(frame, days.month), tmp_path, monkeypatch)
    written = pd.DataFrame({"day": ["01/04/2024"], "sum": ["1,234"]})
    plain = pd.DataFrame({"day": [pd.Timestamp("2024-04-01")], "sum": [1234]})
    np.testing.assert_array_equal(model.predict_proba(written), model.predict_proba(plain))
    early = days.day <= 12
    with pytest.raises(hj.InputError, match=r"column_kinds=\{'day': 'dmy'\}"):
        linear(None).fit(frame[early], days.month[early])
    model = linear(None, column_kinds={"day": "dmy"}).fit(frame[early], days.month[early])
    assert model.predict(plain).tolist() == model.predict(written).tolist() == [4]


def test_coarse_labels_help_and_do_not_drown_the_fine_ones():
    features, labels = animals(1500, spread=0.7)
    features = np.c_[features, np.random.default_rng(0).normal(size=(1500, 7))]
    fine = np.concatenate([np.flatnonzero(labels[:1000] == name)[:3] for name in NAMES])
    mixed = groups(labels[:1000]).astype(object)
    mixed[fine] = labels[fine]
    rest = features[1000:], labels[1000:]
    models = [linear(balance_coarse=x).fit(features[:1000], mixed) for x in (True, False)]
    assert models[0].classes_.tolist() == NAMES.tolist()
    alone = linear().fit(features[fine], labels[fine])
    assert models[0].score(rest[0], groups(rest[1])) > alone.score(rest[0], groups(rest[1]))
    branches, is_fine, weights = groups(labels[:1000]), np.isin(mixed, NAMES), np.ones(1000)
    for branch in set(branches):  # Each half of a branch gets half of its rows' weight.
        for half in (is_fine & (branches == branch), ~is_fine & (branches == branch)):
            weights[half] = np.sum(branches == branch) / 2 / half.sum()
    by_hand = linear(balance_coarse=False).fit(features[:1000], mixed, weights)
    balanced, plain, same = (model.predict_proba(rest[0]) for model in (*models, by_hand))
    np.testing.assert_allclose(balanced, same, atol=0.01)
    assert np.abs(balanced - plain).max() > 0.1


def test_class_weights_set_the_probabilities_where_features_tell_nothing():
    labels = ["owl"] * 3 + ["cod"]
    for class_weight, share in [(None, 0.75), ("balanced", 0.5), ({"cod": 9}, 0.25)]:
        model = linear(None, class_weight=class_weight, learning_rate=0.05)
        probs = model.fit(np.zeros((4, 1)), labels).predict_proba([[0]])
        assert probs[0, 1] == pytest.approx(share, abs=0.02)


def test_a_dag_and_labels_that_are_whole_floats():
    dag = hj.Hierarchy.from_edges([("a", "1"), ("a", "2"), ("b", "2"), ("b", "3")])
    model = linear(dag, level_weights="flat").fit(np.eye(3).repeat(9, 0), np.repeat([1.0, 2, 3], 9))
    assert model.predict(np.eye(3)).tolist() == [1.0, 2.0, 3.0]
    probs = dict(zip(model.nodes_, model.predict_node_proba(np.eye(3))[1], strict=True))
    assert min(probs["a"], probs["b"]) > 0.9


def test_an_accuracy_is_kept_on_new_rows_by_climbing(fitted, tmp_path, monkeypatch):
    model = linear(accuracy=0.97).fit(*animals(2000))
    answers = model.predict(NEW)
    is_right = (answers == TRUE) | (answers == groups(TRUE)) | (answers == "root")
    assert is_right.mean() > 0.95 > model.score(NEW, TRUE)
    assert np.mean(answers == TRUE) > 0.5
    assert np.mean(answers == "root") < 0.06  # Those that look like none of the classes.
    np.testing.assert_array_equal(reloaded(model, tmp_path, monkeypatch).predict(NEW), answers)

    with pytest.raises(hj.InputError, match="calibrate"):
        fitted.predict(NEW, accuracy=0.9)
    probs, hierarchy = fitted.predict_proba(NEW), fitted.hierarchy_
    threshold = hj.calibrate_threshold(probs, np.searchsorted(NAMES, TRUE), hierarchy, 0.97)
    nodes = hj.confident_node(fitted.predict_proba(X), hierarchy, threshold)
    (calibrated := copy.copy(fitted)).unknown_ = None
    calibrated.calibrate(NEW, TRUE)
    assert calibrated.predict(X, accuracy=0.97).tolist() == [hierarchy.names[n] for n in nodes]
    with pytest.raises(hj.InputError, match="takes 999 unrelated rows"):
        linear(accuracy=0.999).fit(X, Y)


@pytest.mark.slow
def test_several_labels_choose_their_regularisation_on_held_out_rows(caplog):
    model = HierarchicalClassifier(TAXONOMY, hidden_layer_sizes=(), steps=300, random_state=0)
    with caplog.at_level("DEBUG", "hierjax"):
        model.fit(*tagged())
    assert caplog.text.count("held-out risk") > 1
    assert model.score(*tagged(seed=1)) > 0.95


def test_several_labels_are_coherent_and_scored_as_scikit_learn_does(tmp_path, monkeypatch):
    model = linear(learning_rate=0.1).fit(*tagged())
    features, lists = tagged(seed=1)
    scores = pd.DataFrame(model.predict_node_proba(features), columns=model.nodes_)
    assert all((scores[name] <= scores[group]).all() for name, group in GROUP_OF.items())
    np.testing.assert_allclose(
        1 - scores["bird"], (1 - scores["crow"]) * (1 - scores["owl"]), atol=1e-9
    )
    nodes = [*NAMES, *TAXONOMY]
    truth, found = closed(lists, nodes), scores[nodes].to_numpy()
    expected = {f"{x}_f1": f1_score(truth, found > 0.5, average=x) for x in ("micro", "macro")}
    expected["auprc"] = average_precision_score(truth.ravel(), found.ravel())
    assert {x: hierarchical_scorer(x)(model, features, lists) for x in expected} == pytest.approx(
        expected
    )
    assert model.score(features, lists) > 0.97
    rows = np.full((3, 7), -1.0)
    rows[0, [0, 5]], rows[1, 6] = [3, 2], 3
    answers = reloaded(model, tmp_path, monkeypatch).predict(rows)
    assert list(map(sorted, answers)) == [["cod", "owl"], ["plant"], []]
    with pytest.raises(hj.InputError, match="one label per row"):
        model.predict(rows, accuracy=0.9)


def test_a_parent_of_rival_children_is_as_sure_as_the_data(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    noise, birds = random.normal(size=(400, 2)), random.choice(["crow", "owl"], 400)
    lists = [[bird, "cod"][: 1 + (row % 4 == 0)] for row, bird in enumerate(birds.tolist())]
    model = reloaded(linear(learning_rate=0.1).fit(noise, lists), tmp_path, monkeypatch)
    scores = pd.DataFrame(model.predict_node_proba(noise), columns=model.nodes_).mean()
    assert scores["bird"] > 0.97  # Two independent halves would unite to 0.75.
    assert scores[["crow", "owl", "fish"]].tolist() == pytest.approx([0.5, 0.5, 0.25], abs=0.05)
    assert "fish" not in model.classes_


def test_a_frame_with_gaps_categories_and_text_needs_all_three(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(3, 400))
    frame = pd.DataFrame(
        {
            "mass": np.where(bits[0], np.nan, rng.normal(size=400)),
            "town": pd.Categorical(np.where(bits[1], 17, rng.choice([3, 99], 400))),
            "note": [f"row {n} is {'very ' * bit}good food" for n, bit in enumerate(bits[2])],
        }
    )
    labels = [4, 2, 1] @ bits
    model = HierarchicalClassifier(random_state=0).fit(frame[:300], labels[:300])
    assert model.score(frame[300:], labels[300:]) > 0.95
    other = frame[300:].assign(town=frame["town"][300:].astype(float).replace(3, 1234))
    loaded = reloaded(model, tmp_path, monkeypatch)
    np.testing.assert_array_equal(loaded.predict_proba(other), model.predict_proba(other))
    assert loaded.score(other, labels[300:]) > 0.9
    assert loaded.settings_ == model.settings_


def test_on_sparse_rows_it_is_a_logistic_regression():
    rng = np.random.default_rng(0)
    features = sparse.random_array((600, 400), density=0.02, rng=rng, format="csr")
    features = (
        sparse.diags_array(1 / np.hypot(sparse.linalg.norm(features, axis=1), 1e-9)) @ features
    )
    labels = (features @ rng.normal(size=(400, 3))).argmax(1)
    model = HierarchicalClassifier(weight_decay=0.2, steps=400, random_state=0)
    expected = LogisticRegression(C=5).fit(features, labels).predict_proba(features)
    assert np.abs(model.fit(features, labels).predict_proba(features) - expected).mean() < 0.01


def test_the_search_walks_each_ladder_while_that_helps():
    ladders = [[{name: x} for x in (1, 2, 3, 4, 5)] for name in ("weight_decay", "noise")]

    def risk(how):
        return abs(how.weight_decay - 5) + abs(how.noise - 2)

    assert tuning._search(ladders, lambda a, b: risk(a) < risk(b)) == Regularisation(5, 2)


@pytest.mark.parametrize(
    ("parameters", "labels", "message"),
    [
        ({}, ["owl", "cod", "owls"], "no 'owls'. Did you mean 'owl'"),
        ({}, [["owl"], "cod", []], "row 1 is 'cod'"),
        ({"y_format": "lists"}, np.eye(3, dtype=int), "MultiLabelBinarizer"),
        ({"level_weights": (1, 1, 1)}, ["owl", "cod", "oak"], "level"),
        ({"rank_by": "scores"}, ["owl", "cod", "oak"], "Did you mean 'score'"),
        ({"accuracy": 95}, ["owl", "cod", "oak"], "such as 0.95"),
        ({"column_kinds": {"mass": "text"}}, ["owl", "cod", "oak"], "no column of X"),
    ],
)
def test_bad_labels_and_parameters_are_refused(parameters, labels, message):
    with pytest.raises(hj.InputError, match=message):
        linear(**parameters).fit(np.eye(3), labels)


def test_the_defaults_on_intents(shared):
    train, val = (pd.read_csv(shared / f"data/clinc150/{x}.csv") for x in ("train", "val"))
    model = HierarchicalClassifier(shared / "data/clinc150/domains.json", random_state=0)
    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), model)
    # A logistic regression with the best C reaches 91.0% here.
    assert pipeline.fit(train["text"], train["intent"]).score(val["text"], val["intent"]) > 0.907


def test_on_a_dense_bag_of_words_the_linear_model_is_trained_as_a_sparse_one():
    rng = np.random.default_rng(0)
    features = (rng.random((600, 128)) < 0.1) * 1.0
    labels = (features @ rng.normal(size=(128, 3))).argmax(1)
    model = HierarchicalClassifier(hidden_layer_sizes=(), random_state=0)
    model.fit(features[:400], labels[:400])
    peer = LogisticRegression().fit(features[:400], labels[:400])
    assert model.settings_[0]["noise"] == 0
    ours, theirs = (log_loss(labels[400:], x.predict_proba(features[400:])) for x in (model, peer))
    assert ours < theirs + 0.05


@pytest.mark.parametrize("genera", [2, 40])
def test_species_that_exclude_one_another_share_their_genus_however_rare_it_is(genera):
    taxonomy = {f"g{g}": [f"s{3 * g + k}" for k in range(3)] for g in range(genera)}
    species = np.arange(60 * genera) % (3 * genera)
    features = np.eye(genera)[species // 3]  # They tell the genus, and nothing more.
    model = HierarchicalClassifier(
        taxonomy, hidden_layer_sizes=(), noise=0.0, weight_decay=0.0, random_state=0
    ).fit(features, [[f"s{k}"] for k in species])
    probs = pd.DataFrame(model.predict_node_proba(np.eye(genera)), columns=model.nodes_)
    assert probs.loc[0, ["s0", "s1", "s2"]].tolist() == pytest.approx([1 / 3] * 3, abs=0.04)
    assert probs.loc[0, "g0"] > 0.9
