import math

import jax
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

import hierjax as hj
from hierjax.hcoc import clustering, discover_hierarchy
from hierjax.hcoc.clustering import NeuralGas
from hierjax.settings.estimators import CLUSTERINGS
from tests.hcoc.problems import groups_of, partition, planted, small_model

methods = pytest.mark.parametrize("method", CLUSTERINGS)


def random_confusion(size, count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(size), 30))
    probs = rng.dirichlet(np.full(size, 0.3), size)[labels] + rng.random((len(labels), size)) / size
    probs /= probs.sum(axis=1, keepdims=True)
    gas = NeuralGas(count)
    gas.feed(probs)
    confusion = clustering.Confusion(size, gas)
    weights = rng.random(size)[labels] + 0.2
    confusion.add(probs, labels, weights / weights.sum())
    return confusion


def columns(clusters):
    return {frozenset(np.flatnonzero(members).tolist()) for members in clusters.T}


@methods
@pytest.mark.parametrize(("groups", "size"), [(2, 5), (4, 3), (8, 6)])
def test_planted_groups_are_recovered_from_probabilities(method, groups, size):
    for seed in range(5):
        _, labels, probs, group_of = planted(groups, size, seed=seed)
        found = discover_hierarchy(
            probs, labels, clustering=method, max_clusters=groups, overlap=1, max_depth=2
        )
        assert groups_of(found.levels[1]) == partition(group_of)


@methods
def test_planted_groups_are_recovered_while_training(method):
    features, labels, _, group_of = planted()
    model = small_model(clustering=method, overlap=1, max_depth=2).fit(features, labels)
    assert groups_of(model.hierarchy_.levels[1]) == partition(group_of)


def test_the_gas_sees_the_node_while_it_learns(monkeypatch):
    confidences, feed = [], NeuralGas.feed

    def watch(gas, probs):
        confidences.append(probs.max(axis=1).mean())
        feed(gas, probs)

    monkeypatch.setattr(NeuralGas, "feed", watch)
    small_model(clustering="gng", max_depth=2).fit(*planted()[:2])
    assert len(confidences) == 25
    assert confidences[0] < 0.4 < 0.6 < confidences[-1]


@pytest.mark.parametrize("seed", range(5))
def test_unit_masses_give_scipys_average_linkage(seed):
    distances = np.random.default_rng(seed).random(30 * 29 // 2)
    cores = clustering._agglomerate(-squareform(distances), np.ones(30), np.ones(30), 4, 30)
    assert columns(cores) == partition(fcluster(linkage(distances, "average"), 4, "maxclust"))


@pytest.mark.parametrize("seed", range(5))
def test_bayesian_merges_follow_the_definition(seed):
    joint = random_confusion(14, 3, seed).joint

    def lift(a, b):
        return joint[np.ix_(a, b)].sum() / joint[:, b].sum() / joint[a].sum()

    groups = [[member] for member in range(14)]
    while len(groups) > 3:
        pairs = [(a, b) for a in groups for b in groups if a < b]
        a, b = max(pairs, key=lambda pair: lift(*pair) + lift(*pair[::-1]))
        groups = [group for group in groups if group not in (a, b)] + [a + b]
    cores = clustering._agglomerate(joint, joint.sum(axis=1), joint.sum(axis=0), 3, 14)
    assert columns(cores) == set(map(frozenset, groups))


@methods
@pytest.mark.parametrize("overlap", [1, 1.5, 2, 5])
def test_clusters_cover_the_classes_and_stay_diverse(method, overlap):
    for size, requested in [(3, 4), (4, 2), (7, 3), (26, 4), (40, 9)]:
        count = clustering.count_clusters(size, requested)
        clusters = clustering.find_clusters(
            random_confusion(size, count, 0), count, overlap, method
        )
        cap = min(size - 1, math.ceil(0.75 * size), math.ceil(1.2 * overlap * size / count))
        assert 2 <= clusters.shape[1] <= max(2, math.ceil(size / 2))
        assert clusters.any(axis=1).all()
        assert clusters.sum(axis=0).max() <= min(size - 1, max(cap, math.ceil(1.5 * size / count)))
        assert clusters.sum() <= round(overlap * size)
        assert not any(a < b for a in columns(clusters) for b in columns(clusters))
        if size == 26 and overlap <= 2:
            assert clusters.sum() == overlap * size


@methods
def test_a_class_between_two_groups_joins_both(method):
    """Class 3 is half like classes 0 to 2 and half like 4 to 6."""
    left, right = np.array([[2, 2, 2, 1, 0, 0, 0], [0, 0, 0, 1, 2, 2, 2]]) / 7
    probs = np.repeat([left] * 4 + [right] * 4, 20, axis=0)
    labels = np.repeat([0, 1, 2, 3, 3, 4, 5, 6], 20)
    found = discover_hierarchy(
        probs, labels, clustering=method, max_clusters=2, overlap=8 / 7, max_depth=2
    )
    assert groups_of(found.levels[1]) == {frozenset({0, 1, 2, 3}), frozenset({3, 4, 5, 6})}


@methods
def test_a_model_that_is_never_or_always_confused_still_gives_a_hierarchy(method):
    for probs in (np.eye(9), np.full((9, 9), 1 / 9), np.eye(9)[[0] * 9]):
        assert discover_hierarchy(probs, np.arange(9), clustering=method).num_classes == 9


def test_unlabelled_and_weightless_rows_are_left_out():
    _, labels, probs, _ = planted()
    clean = discover_hierarchy(probs, labels)
    probs, others = np.concatenate([probs, probs]), np.roll(labels, 1)
    assert discover_hierarchy(probs, np.append(labels, others * 0 - 1)) == clean
    weights = np.repeat([1, 0], len(labels))
    assert discover_hierarchy(probs, np.append(labels, others), sample_weight=weights) == clean


def test_classes_may_be_named_like_clusters():
    _, labels, probs, group_of = planted(2, 2)
    names = ["root", "cluster 1", "_cluster 1", "cluster 2"]
    found = discover_hierarchy(probs, labels, classes=names, overlap=1)
    assert list(found.classes) == names
    assert groups_of(found.levels[1]) == partition(group_of)


@pytest.mark.parametrize(
    ("probs", "labels", "options", "message"),
    [
        (np.eye(3) * 5, [0, 1, 2], {}, "softmax"),
        (np.eye(3) * np.nan, [0, 1, 2], {}, "between 0 and 1"),
        (np.eye(3), [0, 1], {}, r"labels \[n\]"),
        (np.eye(3), [0, 1, 3], {}, "column numbers"),
        (np.eye(3), [0, 1, 1], {"classes": list("abc")}, "'c' has no example"),
        (np.eye(3), [0, 1, 2], {"classes": list("ab")}, "2 classes for 3 columns"),
        (np.eye(3), [0, 1, 2], {"clustering": "bayes"}, "Did you mean 'bayesian'"),
        (np.zeros((1, 10_001)), [0], {}, "at most 10,000"),
    ],
)
def test_bad_predictions_are_refused(probs, labels, options, message):
    with pytest.raises(hj.InputError, match=message):
        discover_hierarchy(probs, labels, **options)


def test_the_found_hierarchy_holds_the_trees_clusters(fitted):
    model = fitted[0]
    assert not model.hierarchy_.is_tree
    assert model.hierarchy_.classes == tuple(map(str, model.classes_))
    clusters = {frozenset(node.classes.tolist()) for node in model.nodes_ if node.depth == 1}
    assert groups_of(model.hierarchy_.levels[-1]) == clusters


@pytest.mark.slow
def test_the_found_hierarchy_serves_the_rest_of_the_library(fitted, tmp_path):
    model, features, labels = fitted
    found, probs = model.hierarchy_, model.predict_proba(features).astype(np.float32)
    weights = hj.leaf_focused_weights(len(found.levels))
    for loss in (hj.multilevel_cross_entropy, hj.multilevel_focal_loss):
        grad = jax.grad(lambda z, loss=loss: loss(z, labels, found, weights).sum())(np.log(probs))
        assert np.isfinite(grad).all()
    metrics = hj.severity_metrics(probs, labels, found)
    assert metrics["top1_error"] == pytest.approx(1 - model.score(features, labels), abs=1e-6)
    distances = found.distance(np.arange(12)[:, None], np.arange(12))
    np.testing.assert_allclose(hj.expected_distance(probs, found), probs @ distances, atol=1e-5)
    for row, node in zip(probs, hj.confident_node(probs, found, 0.9), strict=True):
        assert row[found.classes_under(int(node))].sum() > 0.9
    found.save(tmp_path / "found.json")
    assert hj.load_hierarchy(tmp_path / "found.json") == found
