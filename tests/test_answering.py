"""The rule's promise in every combination of options, and its parts against plain definitions."""

import dataclasses
import functools
import math

import jax
import numpy as np
import pytest
from scipy import special

import hierjax as hj
from hierjax.unknown import fit_unknown
from tests import plain
from tests.plain import PETS

TREE = hj.Hierarchy.from_dict(
    {f"g{group}": [f"c{group}{k}" for k in range(4)] for group in range(6)}, classes="file"
)
TAIL = np.geomspace(1, 0.04, 24)[np.random.default_rng(0).permutation(24)]
TAIL /= TAIL.sum()
EVEN = np.full(24, 1 / 24)
ONLY = ("g0", "g3", "c10", "c11", "c52")
CENTRES = np.repeat(np.random.default_rng(1).normal(size=(6, 12)), 4, 0)
CENTRES += 0.6 * np.random.default_rng(2).normal(size=(24, 12))


@pytest.fixture(scope="module", autouse=True)
def _compile_quickly(_compile_effort):
    jax.config.update("jax_disable_most_optimizations", True)


def sample(count, prior, seed, spread=1.0):
    """An overconfident model that has learnt the long tail, on inputs with this prior."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(24, count, p=prior / prior.sum())
    points = CENTRES[labels] + spread * rng.normal(size=(count, 12))
    logits = np.log(TAIL) - np.square(points[:, None] - CENTRES).sum(-1) / 2
    return hj.HeldOut(
        special.softmax(1.5 * logits, 1).astype("f"), labels, None, points.astype("f")
    )


def covered(nodes, hierarchy):
    under = [plain.under(hierarchy, node) for node in range(hierarchy.num_nodes)]
    return np.array([*under, np.zeros(hierarchy.num_classes, bool)])[np.asarray(nodes)].any(-2)


def right(rule, examples):
    classes = covered(rule(examples.probs, examples.embeddings).nodes, rule.hierarchy)
    return classes[np.arange(len(classes)), examples.labels]


def calibrated(held_out, hierarchy=TREE, scores="softmax", **options):
    options = hj.AnswerOptions(**{"accuracy": 0.9} | options)
    return hj.AnswerRule.calibrated(
        hierarchy, options, held_out, scores=scores, training_counts=np.round(5000 * TAIL)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"balanced": True, "only": ONLY, "max_nodes": 2, "temperature": 1.5},
        {"balanced": True},
        {"only": ONLY},
        {"scores": "sigmoid", "balanced": True, "only": ONLY},
    ],
    ids=str,
)
def test_the_promise_holds_and_is_tight(options):
    prior = EVEN if options.get("balanced") else TAIL
    is_listed = covered([[TREE.index(name) for name in options.get("only", ["root"])]], TREE)[0]
    rule = calibrated(sample(8000, TAIL, 0), **options)
    new = sample(8000, prior * is_listed, 1)
    assert 0.89 < right(rule, new).mean() < 0.93
    assert (covered(rule(new.probs).nodes[..., None], TREE) @ is_listed)[:, 0].all()


@pytest.mark.slow
def test_rare_classes_break_the_plain_promise_and_not_the_balanced_one_on_few_examples():
    new, shares = sample(4000, EVEN, 0), []
    for seed in range(1, 21):
        few = sample(600, TAIL, seed)
        shares.append([right(calibrated(few, balanced=x), new).mean() for x in (False, True)])
    overall, balanced = np.mean(shares, axis=0)
    assert overall < 0.87
    assert 0.9 < balanced < 0.96


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"balanced": True}, {"max_nodes": 2, "only": ONLY}])
def test_the_promise_holds_with_the_examples_of_unseen_classes(options):
    """Each class is withheld in turn from a model that is otherwise the true one."""
    train, known, shares = sample(2000, EVEN, 0, 0.5), sample(1500, EVEN, 1, 0.5), []
    is_listed = covered([[TREE.index(name) for name in options.get("only", ["root"])]], TREE)[0]
    model = fit_unknown(train.embeddings, train.labels, TREE)
    # No class here is truly new, so the share that is set aside for one is not asked for.
    accuracy = 0.98 * (1 - 0.3 / (is_listed.sum() + 1))
    chosen = hj.AnswerOptions(accuracy=accuracy, unseen=0.3, **options)
    rule = hj.AnswerRule.calibrated(TREE, chosen, known, unknown=model)
    for k in np.flatnonzero(is_listed):
        new = sample(200, np.eye(24)[k], 2 + k, 0.5)
        others = new.probs.astype(float) + 1e-30
        others[:, k] = 0
        counts = np.where(np.arange(24) == k, 0, model.centres.counts)
        without = model._replace(centres=model.centres._replace(counts=counts))
        unseen = new._replace(probs=others / others.sum(1, keepdims=True))
        nodes = dataclasses.replace(rule, unknown=without)(unseen.probs, new.embeddings).nodes
        is_placed = np.isin(nodes, TREE.ancestors(k)).any(-1)
        shares.append(0.7 * right(rule, new).mean() + 0.3 * is_placed.mean())
    assert 0.97 < np.mean(shares) < 0.995
    far = rule(known.probs[:5], np.random.default_rng(0).normal(0, 30, (5, 12)))
    assert (far.nodes[:, 0] == TREE.root).all()
    assert far.is_unknown[:, 0].all()


@pytest.mark.parametrize("dag", [False, True])
def test_the_plain_rule_is_the_confident_node_at_the_conformal_threshold(dag):
    hierarchy, examples = plain.random_hierarchy(2 * dag, dag=dag), sample(200, TAIL, 0)
    threshold = hj.calibrate_threshold(examples.probs, examples.labels, hierarchy, 0.9)
    rule = calibrated(examples, hierarchy)
    assert threshold < rule.threshold < threshold + 2e-5
    expected = hj.confident_node(examples.probs, hierarchy, rule.threshold)
    np.testing.assert_array_equal(rule(examples.probs).nodes[:, 0], expected)
    assert right(rule, examples).sum() >= math.ceil(201 * 0.9)


@pytest.mark.parametrize("dag", [False, True])
def test_sets_are_nested_and_no_node_holds_another(dag):
    hierarchy, probs = plain.random_hierarchy(2 * dag, dag=dag), sample(200, TAIL, 0, 3).probs
    thresholds = [0, 0.5, 0.9, 0.99, 0.999, 0.99999, 1]
    found = np.array([hj.confident_set(probs, hierarchy, x, max_nodes=2) for x in thresholds])
    classes = covered(found, hierarchy)
    assert (classes[1:] >= classes[:-1]).all()
    assert (found[0] == [[k, -1] for k in probs.argmax(1)]).all()
    assert (found[-1] == [hierarchy.root, -1]).all()
    for first, second in found.reshape(-1, 2):
        assert max(first, second) >= 0
        assert min(first, second) < 0 or first not in [second, *hierarchy.ancestors(second)]
        assert min(first, second) < 0 or second not in hierarchy.ancestors(first)


@pytest.mark.slow
def test_with_enough_nodes_a_set_is_the_flat_conformal_one():
    hierarchy, probs = plain.random_hierarchy(0, num_classes=9), sample(100, TAIL, 0, 3).probs
    probs = special.softmax(np.log(probs[:, :9] + 1e-30) / 5, 1).astype("f")
    classes = covered(hj.confident_set(probs, hierarchy, 0.95, max_nodes=9), hierarchy)
    np.testing.assert_array_equal(classes, probs > 0.05)


@pytest.mark.slow
def test_several_nodes_cover_fewer_classes():
    known, new = sample(8000, TAIL, 0), sample(8000, TAIL, 1)
    rules = (calibrated(known, max_nodes=count) for count in (1, 2))
    one, two = (covered(rule(new.probs).nodes, TREE).sum(1).mean() for rule in rules)
    assert two < 0.8 * one


@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
def test_adjusted_probabilities_equal_their_definition(scores):
    logits, factors = np.random.default_rng(0).normal(size=(5, 4)), np.array([0, 0.5, 1, 4])
    link = special.expit if scores == "sigmoid" else functools.partial(special.softmax, axis=1)
    found = hj.adjust_probabilities(link(logits), factors, temperature=2, scores=scores)
    plain.assert_close(found, link(logits / 2 + np.log(factors + 1e-300)))


@pytest.mark.slow
def test_where_only_excluded_classes_are_probable_the_answer_is_the_root():
    rule = hj.AnswerRule.calibrated(PETS, hj.AnswerOptions(only=["dog"], threshold=0))
    for max_nodes in (1, 2):
        decoded = dataclasses.replace(rule, max_nodes=max_nodes)([[1.0, 0, 0], [0.99, 0, 0.01]])
        assert [PETS.names[node] for node in decoded.nodes[:, 0]] == ["root", "pug"]
    assert rule.best_classes(decoded.probabilities, 5).tolist() == [[2], [2]]


def test_an_absent_class_passes_its_weight_to_those_as_rare():
    flat, labels = hj.Hierarchy.flat(list("abcdef")), np.array([0] * 5 + [1, 1, 2, 4, -1])
    weights = hj.balanced_weights(labels, flat, training_counts=[25, 20, 18, 16, 2, 0])
    np.testing.assert_allclose(weights, [4 / 3 / 5] * 5 + [8 / 3 / 3] * 3 + [2, 0], rtol=1e-6)
    weights = hj.balanced_weights([0] * 5 + [1, 2, PETS.index("cat")], PETS)
    np.testing.assert_allclose(weights, [0.2] * 5 + [1, 1, 2 / 6], rtol=1e-6)


def test_whole_weights_are_repeated_examples_and_a_heaviest_new_one():
    examples, weights = sample(60, TAIL, 0), np.arange(60) % 3
    repeated = examples.take(np.repeat(np.arange(60), weights))
    found = jax.jit(hj.calibrate_threshold)(*examples[:2], TREE, 0.8, weights=weights)
    assert found == hj.calibrate_threshold(*repeated[:2], TREE, 0.8 * 62 / 61)


def test_related_examples_count_once_and_few_rare_ones_leave_only_the_root():
    examples = sample(200, TAIL, 0)
    with pytest.warns(hj.InputWarning, match="at least 9 .* there are 8"):
        assert calibrated(examples._replace(groups=np.arange(200) % 8)).threshold == 1
    with pytest.warns(hj.InputWarning, match="rare classes have too few"):
        assert calibrated(examples, accuracy=0.97, balanced=True).threshold == 1


def test_without_embeddings_unseen_classes_count_as_wrong():
    examples = sample(200, TAIL, 0)
    found = calibrated(examples, accuracy=0.72, unseen=0.2)
    assert found.threshold == calibrated(examples, accuracy=0.9).threshold
    with pytest.raises(hj.InputError, match=r"only an accuracy below 0\.8 can be promised"):
        calibrated(examples, unseen=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5}, "not both"),
        ({"unseen": 20}, "share from 0 to below 1"),
        ({"balanced": "no"}, "True or False"),
        ({"only": "g0"}, "list of names"),
        ({"only": []}, "names no node"),
        ({"only": ["g0", "c1O"]}, "c1O"),
        ({"max_nodes": 0}, "from 1 to 100"),
        ({"max_nodes": 2, "accuracy": None}, "needs an accuracy"),
        ({}, "needs labelled examples"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(hj.InputError, match=message):
        calibrated(None, **options)
