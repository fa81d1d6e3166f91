import copy
import functools
import itertools

import jax
import numpy as np
import pytest

from hierjax.estimators import mlp
from hierjax.hcoc import weakness_threshold
from hierjax.hcoc.combination import Inference, network_activations, run_tree
from hierjax.hcoc.dense import tree_probabilities
from hierjax.settings.estimators import COMBINATIONS, COMPETENCES, HCOC_RULES
from tests.hcoc.problems import planted, small_model

CHOICES = list(itertools.product(HCOC_RULES, COMPETENCES, COMBINATIONS))


def lookup(tables):
    return lambda nodes, rows: [
        np.log(tables[node][ids]).astype(np.float32) for node, ids in zip(nodes, rows, strict=True)
    ]


def plain_answer(nodes, node, activations, rule, competence, combination):
    """One row's answer and nodes run, straight from the definitions, in float64."""
    a = activations[node]
    if not node.children:
        return a, 1
    w = np.array([{"sum": np.sum, "max": np.max}[competence](a[f]) for f in node.clusters.T])
    bar = {"all_subtrees": -1, "single_path": 2, "restricted": node.priors}
    likely = a > bar.get(rule, weakness_threshold(len(a)))
    evaluated = [c for c, f in enumerate(node.clusters.T) if likely[f].any()] or [w.argmax()]
    terms, run = [[] for _ in a], 1
    for cluster in evaluated:
        y, count = [1.0], 0
        if (child := node.children[cluster]) is not None:
            y, count = plain_answer(nodes, nodes[child], activations, rule, competence, combination)
        run += count
        for member, value in zip(np.flatnonzero(node.clusters[:, cluster]), y, strict=True):
            terms[member].append(w[cluster] / w[evaluated].sum() * value)
    covered = np.array([bool(values) for values in terms])
    y = np.array(
        [sum(t) if combination == "sum" else np.prod(t) ** (1 / len(t)) for t in terms if t]
    )
    answer = a.copy()
    answer[covered] = y / y.sum() * a[covered].sum()
    return answer, run


@pytest.fixture(scope="module")
def trees(fitted):
    """One tree with overlap, and a ragged one with clusters of a single class."""
    ragged = small_model(overlap=1, max_clusters=3).fit(*planted()[:2])
    assert any(None in node.children for node in ragged.nodes_)
    return fitted[0].nodes_, ragged.nodes_


@pytest.mark.parametrize("choices", CHOICES)
def test_every_choice_equals_its_definition(trees, choices):
    rng = np.random.default_rng(0)
    for nodes in trees:
        tables = {node: rng.dirichlet(np.ones(len(node.classes)), 30) for node in nodes}
        probs, nodes_run = run_tree(nodes, lookup(tables), 30, Inference(*choices))
        for row in range(30):
            activations = {node: table[row] for node, table in tables.items()}
            expected, count = plain_answer(nodes, nodes[0], activations, *choices)
            np.testing.assert_allclose(probs[row], expected, rtol=1e-5)
            assert nodes_run[row] == count


@pytest.mark.parametrize("rule", HCOC_RULES)
def test_the_geometric_rule_returns_exact_posteriors(trees, rule):
    exact = np.random.default_rng(0).dirichlet(np.full(12, 0.5), 200)
    for nodes in trees:
        parts = {node: exact[:, node.classes] for node in nodes}
        tables = {node: part / part.sum(axis=1, keepdims=True) for node, part in parts.items()}
        probs, _ = run_tree(nodes, lookup(tables), 200, Inference(rule))
        np.testing.assert_allclose(probs, exact, rtol=1e-5)


@pytest.mark.parametrize(("rule", "competence", "combination"), CHOICES)
def test_probabilities_sum_to_one_even_far_from_the_data(fitted, rule, competence, combination):
    model, features, _ = fitted
    model = copy.copy(model)
    model.set_params(evaluation=rule, competence=competence, combination=combination)
    probs = model.predict_proba(np.concatenate([features, features * 1e6, features * -1e300]))
    assert (probs > 0).all()
    np.testing.assert_allclose(probs.sum(axis=1), 1, rtol=1e-12)


def test_restricted_rules_really_skip_nodes(fitted, monkeypatch):
    model, features, _ = fitted
    forward, rows_run, totals = mlp.outputs, [], []

    def count(networks, features, rows):
        rows_run.append(sum(map(len, rows)))
        return forward(networks, features, rows)

    monkeypatch.setattr(mlp, "outputs", count)
    for rule in HCOC_RULES:
        rows_run.clear()
        nodes_run = copy.copy(model).set_params(evaluation=rule).run(features).nodes_run
        assert sum(rows_run) == nodes_run.sum()
        assert len(rows_run) == 3  # One request for each level.
        totals.append(sum(rows_run) / len(features))
    assert len(model.nodes_) == totals[0] > totals[1] > totals[2] > totals[3] == 3


def test_risk_equals_its_definition(fitted):
    model, features, labels = fitted
    root, truth = model.nodes_[0], np.eye(12)[labels]
    risk = model.risk(features, labels)
    for entry in risk:
        probs = model.run(features, depth=entry["depth"]).probs
        assert entry["risk"] == pytest.approx(np.square(truth - probs).sum(axis=1).mean())
    assert [entry["depth"] for entry in risk] == [0, 1, 2]
    assert risk[0]["left"] is risk[0]["right"] is None

    p, m = truth.mean(axis=0), truth.T @ model.run(features, depth=0).probs / 40
    below = np.zeros(root.clusters.shape)
    for cluster, child in enumerate(model.nodes_[child] for child in root.children):
        below[child.classes, cluster] = child.own_activations
    left = np.einsum("i,kl,il,ik->", p, root.clusters, below, m)
    assert risk[1]["left"] == pytest.approx(left, rel=1e-5)
    assert risk[1]["right"] == pytest.approx(p @ m.diagonal() - p @ (m**2).sum(axis=1), rel=1e-4)
    assert risk[1]["held_out_left"] == pytest.approx(left, rel=1e-5)

    halved = model.risk(features[::2] / 2, labels[::2])[1]
    assert halved["left"] == risk[1]["left"]
    assert halved["held_out_left"] < 0.9 * left


@pytest.mark.parametrize("choices", CHOICES[::5])
@pytest.mark.slow
def test_the_traced_tree_equals_the_routed_one(trees, choices):
    for nodes in trees:
        width = nodes[0].layers[0][0].shape[0]
        rows, inference = (
            np.float32(np.random.default_rng(0).normal(size=(30, width))),
            Inference(*choices),
        )
        expected, _ = run_tree(nodes, network_activations(rows), 30, inference)
        found = jax.jit(functools.partial(tree_probabilities, nodes, inference=inference))(rows)
        np.testing.assert_allclose(found, expected, atol=1e-5)
