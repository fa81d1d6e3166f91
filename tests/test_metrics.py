import functools
import operator

import chex
import jax
import numpy as np
import pytest

import hierjax as hj
from tests import plain
from tests.plain import PETS, assert_close, strict_ranks  # noqa: F401

RNG = np.random.default_rng(0)
PROBS = RNG.dirichlet(np.full(24, 0.5), 60).astype("f")
LABELS = np.where(np.arange(60) % 3, RNG.integers(-1, 24, 60), PROBS.argmax(-1))
LABELS[1] = -1
COUNTED = LABELS >= 0
SHAPES = pytest.mark.parametrize(
    "hierarchy", [plain.random_hierarchy(0), plain.random_hierarchy(2, dag=True)]
)


@pytest.mark.parametrize(
    ("name", "taxonomy"),
    [("inat19", "inaturalist19_isa.txt"), ("tiered", "tiered_imagenet_isa.txt")],
)
def test_equal_the_reference(shared, name, taxonomy):
    reference = np.load(shared / f"reference/softmax_{name}.npz")
    hierarchy = hj.load_hierarchy(shared / "taxonomies" / taxonomy, classes=reference["classes"])
    metrics = hj.severity_metrics(reference["logits"], reference["labels"], hierarchy)
    assert len(metrics) == 5
    for key, value in metrics.items():
        assert_close(value, reference[key])
    risks = hj.expected_distance(jax.nn.softmax(reference["logits"]), hierarchy)
    assert_close(risks, reference["expected_distance"])


@SHAPES
@pytest.mark.parametrize("rank_by", ["score", "expected_distance"])
def test_severity_equals_the_definition(hierarchy, rank_by):
    matrix = plain.distances(hierarchy)
    ranking = np.argsort(-PROBS if rank_by == "score" else PROBS @ matrix, kind="stable")
    distances = matrix[LABELS[:, None], ranking][COUNTED]
    first = distances[:, 0]
    metrics = hj.severity_metrics(PROBS, LABELS, hierarchy, ks=(1, 5, 25), rank_by=rank_by)
    assert {key: float(value) for key, value in metrics.items()} == pytest.approx(
        {
            "top1_error": np.mean(first > 0),
            "mistake_severity": first[first > 0].mean(),
            "distance@1": first.mean(),
            "distance@5": distances[:, :5].mean(),
        }
    )


def test_severity_is_nan_without_a_mistake():
    metrics = hj.severity_metrics(np.eye(3), [0, 1, -1], PETS)
    assert metrics["top1_error"] == 0
    assert np.isnan(metrics["mistake_severity"])


@pytest.mark.parametrize(
    "metric",
    [
        lambda p, y: hj.severity_metrics(p, y, PETS)["top1_error"],
        lambda p, y: hj.level_accuracy(p, y, PETS)[1],
        lambda p, y: hj.operating_curve(p, y, PETS)["correct"][0],
    ],
)
def test_nan_scores_and_bad_labels_give_nan_under_jit(metric):
    probs, jitted = np.array([[1, 0, 0], [np.nan, 0, 0]]), jax.jit(metric)
    assert np.isnan(jitted(probs, np.array([0, 0])))
    assert np.isnan(jitted(probs, np.array([3, -1])))
    assert np.isfinite(jitted(probs, np.array([0, -1])))


@SHAPES
def test_level_accuracy_scores_coarse_labels_only_where_a_group_holds_them(hierarchy):
    labels = np.arange(60) % (hierarchy.num_nodes + 1) - 1
    expected = []
    for groups in map(plain.membership, hierarchy.levels):
        hits = []
        for probs, label in zip(PROBS[labels >= 0], labels[labels >= 0], strict=True):
            holds = groups[:, plain.under(hierarchy, label)].all(1)
            hits += [holds[(groups @ probs).argmax()]] * int(holds.any())
        expected.append(np.mean(hits))
    assert_close(hj.level_accuracy(PROBS, labels, hierarchy, coarse_labels=True), expected)


@SHAPES
def test_operating_curve_sweeps_the_confident_node(hierarchy):
    curve = hj.operating_curve(PROBS, LABELS, hierarchy)
    for index in (0, 30, 70, 100):
        nodes = np.asarray(hj.confident_node(PROBS, hierarchy, curve["threshold"][index]))
        under = np.array([plain.under(hierarchy, node) for node in nodes])
        assert_close(curve["correct"][index], under[np.arange(60), LABELS][COUNTED].mean())
        assert_close(curve["information"][index], np.log(24 / under.sum(1))[COUNTED].mean())
    assert (curve["correct"][-1], curve["information"][-1]) == (1, 0)


@SHAPES
def test_hierarchical_scores_compare_sets_of_ancestors(hierarchy):
    nodes = np.arange(60) % (hierarchy.num_nodes + 1) - 1
    counts = np.zeros(3)
    for pair in zip(nodes[COUNTED], LABELS[COUNTED], strict=True):
        predicted, true = (
            plain.ancestors(hierarchy, node) - {hierarchy.root} if node >= 0 else set()
            for node in pair
        )
        counts += len(predicted & true), len(predicted), len(true)
    precision, recall = counts[0] / counts[1:]
    scores = hj.hierarchical_scores(nodes, LABELS, hierarchy)
    assert_close(scores["precision"], precision)
    assert_close(scores["recall"], recall)
    assert_close(scores["f1"], 2 * precision * recall / (precision + recall))


def every_metric(probs, labels, hierarchy, sums=False):
    curve = hj.operating_curve(probs, labels, hierarchy, sums=sums)
    return [
        hj.severity_metrics(probs, labels, hierarchy, sums=sums),
        hj.level_accuracy(probs, labels, hierarchy, sums=sums),
        hj.hierarchical_scores(probs.argmax(-1), labels, hierarchy, sums=sums),
        [curve["correct"], curve["information"]],
    ]


@SHAPES
def test_sums_add_up_to_the_metrics_of_the_whole_set(hierarchy):
    labels = LABELS.reshape(6, 10).copy()
    labels[0], labels[1], labels[2, 3:] = -1, PROBS[10:20].argmax(-1), -1  # Empty, right, short.
    batches = PROBS.reshape(6, 10, 24), labels
    step = jax.jit(functools.partial(every_metric, hierarchy=hierarchy, sums=True))
    added = functools.reduce(functools.partial(jax.tree.map, operator.add), map(step, *batches))
    summed = jax.vmap(lambda *batch: jax.lax.psum(step(*batch), "i"), 0, None, "i")(*batches)
    for sums in (added, summed, jax.tree.map(lambda x: np.asarray(x, float), added)):
        expected = every_metric(PROBS, labels.ravel(), hierarchy)
        chex.assert_trees_all_close(hj.metrics_from_sums(sums), expected, rtol=1e-6)


def test_metrics_that_are_already_divided_are_refused():
    with pytest.raises(hj.InputError, match="sums=True"):
        hj.metrics_from_sums(hj.severity_metrics(np.eye(3), [0, 1, 2], PETS))


def test_the_bird_morus_earns_nothing_for_the_plant_morus():
    lineages = [["Animalia", "Morus", "bassanus"], ["Plantae", "Morus", "alba"]]
    hierarchy = hj.Hierarchy.from_paths(lineages, classes="file")
    for predicted in (0, hierarchy.parents(0)[0]):
        assert hj.hierarchical_scores([predicted], [1], hierarchy)["f1"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": 5}, "ks must be"),
        ({"ks": (0, 1)}, "ks must be"),
        ({"rank_by": "distance"}, "'expected_distance'"),
        ({"rank_by": "expected_distance"}, "If these are logits"),
    ],
)
def test_mistakes_get_a_clear_message(options, message):
    with pytest.raises(hj.InputError, match=message):
        hj.severity_metrics([[3.0, -1.0, 0.0]], [0], PETS, **options)
