"""The files of configs/baselines, against their formulas in float64 on a ragged tree."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from hierjax import InputError
from hierjax.models.weights import ModelDef
from hierjax.training import load_config, load_run, train
from hierjax.training.logs import read_log
from hierjax.training.signature import Signature
from hierjax.training.tasks.classification import ClassificationTask
from tests import plain
from tests.vectors import tiny_head

TREE = plain.random_hierarchy(1, num_classes=9)
K = TREE.num_classes
INPUTS = np.random.default_rng(0).normal(size=(K, 5)).astype(np.float32)
LABELS = np.random.default_rng(1).permutation(K)


def run(variant, hierarchy=TREE):
    """Random weights, and the mean loss and the probabilities that a task computes with them."""
    config = load_config(f"embeddings:{variant}")
    task = ClassificationTask(config, hierarchy, signature=Signature(inputs={"": {"shape": [5]}}))
    model_def, rng = ModelDef(task.create_model), np.random.default_rng(2)
    weights = {
        name: rng.normal(size=x.shape) if name in model_def.trained else np.ones(x.shape)
        for name, x in model_def.shapes.items()
    }

    @jax.jit
    def compute(weights, batch):
        model = model_def.merge(weights)
        return task.loss(model, batch, None)[0], task.predict(model, batch)["probs"]

    return weights, *compute(weights, {"inputs": INPUTS, "labels": LABELS})


def linear(weights, name, x):
    return x @ weights[f"{name}.kernel"] + weights[f"{name}.bias"]


def logits_of(weights, model=""):
    return linear(weights, f"{model}head", INPUTS.astype(float) - 1)  # Their mean is 1 here.


def cross_entropy(logits, labels):
    return -np.mean([plain.log_softmax(z)[y] for z, y in zip(logits, labels, strict=True)])


def test_hie():
    weights, loss, probs = run("hie")
    fine, coarse = logits_of(weights, "members.0."), logits_of(weights, "members.1.")
    parent_of = {child: parent for parent, child in TREE.edges}
    parents = sorted({parent_of[k] for k in range(K)})
    places = np.array([parents.index(parent_of[k]) for k in range(K)])
    assert coarse.shape[1] == len(parents)
    plain.assert_close(loss, cross_entropy(fine, LABELS) + cross_entropy(coarse, places[LABELS]))
    q = softmax(fine, 1) * softmax(coarse, 1)[:, places]
    plain.assert_close(probs, q / q.sum(1, keepdims=True))


def test_ensemble():
    weights, loss, probs = run("ensemble")
    first, second = logits_of(weights, "members.0."), logits_of(weights, "members.1.")
    plain.assert_close(loss, cross_entropy(first, LABELS) + cross_entropy(second, LABELS))
    plain.assert_close(probs, (softmax(first, 1) + softmax(second, 1)) / 2)


@pytest.mark.parametrize("dag", [False, True])
def test_soft_max_margin(dag):
    hierarchy = plain.random_hierarchy(1, num_classes=K, dag=dag)
    weights, loss, probs = run("soft_max_margin", hierarchy)
    s, nodes = logits_of(weights), range(hierarchy.num_nodes)
    costs = np.array([[not plain.under(hierarchy, v)[y] for v in nodes] for y in LABELS])
    plain.assert_close(loss, np.mean(np.log(np.exp(s + costs).sum(1)) - s[np.arange(K), LABELS]))
    own = softmax(s, 1)[:, :K]
    plain.assert_close(probs, own / own.sum(1, keepdims=True))


def test_bilt():
    weights, loss, probs = run("bilt")

    def norm(name, x):  # The running mean and variance are 1 here.
        return (x - 1) / np.sqrt(1 + 1e-5) * weights[f"{name}.scale"] + weights[f"{name}.bias"]

    z, expected = logits_of(weights, "classifier."), 0
    for number, level in enumerate(TREE.levels):
        if number:
            name = f"upward.{number - 1}.layers"
            x = norm(f"{name}.2", linear(weights, f"{name}.1", norm(f"{name}.0", z)))
            z = linear(weights, f"{name}.4", np.where(x > 0, x, np.expm1(np.minimum(x, 0))))
        first = plain.membership(level).argmax(1)  # A class of each group.
        d = sum(x.group_of[first, None] != x.group_of[first] for x in TREE.levels[number:])
        a = weights[f"learned.{number}"].copy()
        np.fill_diagonal(a, 0)
        t = 0.5 * a / np.linalg.norm(a, axis=1, keepdims=True) - d
        u, y = np.array([t @ p for p in softmax(z, 1)]), level.group_of[LABELS]
        target = 0.5 * np.eye(len(t))[y] + 0.5 * softmax(t[y], 1)
        smoothed = -(target * np.log(softmax(u, 1))).sum(1).mean()
        expected += np.exp(-number) * (cross_entropy(z, y) + smoothed)
        if not number:
            plain.assert_close(probs, softmax(u, 1))
    plain.assert_close(loss, expected)


@pytest.mark.parametrize("variant", ["hie", "bilt"])
def test_those_for_trees_refuse_a_dag(variant):
    with pytest.raises(InputError, match="tree"):
        run(variant, plain.random_hierarchy(1, num_classes=K, dag=True))


def test_one_trains_and_opens_with_its_config(vectors, tmp_path):
    results = train(tiny_head(vectors, "bilt", log_every=1), tmp_path, report=False)
    assert results.metrics["top1_error"] < 0.45
    assert read_log(tmp_path)[0]["train/gradient_norm"] < 100  # Not so from a head of zeros.
    with pytest.raises(InputError, match="parts of its own"):
        load_run(tmp_path)
    opened = load_run(tmp_path, "embeddings:bilt")
    features = np.load(vectors / "train.npz")["features"]
    plain.assert_close(opened.predictor.weights["classifier.feature_mean"], features.mean(0))
    assert [answer.label for answer in opened.predict(np.eye(4, 6)[2:])] == ["oak", "pine"]
    answers, shard = opened.predict(vectors / "val.npz"), np.load(vectors / "val.npz")
    errors = [answer.label for answer in answers] != shard["labels"]
    assert errors.mean() == pytest.approx(results.metrics["top1_error"])


def test_a_file_changes_any_config(tmp_path):
    (tmp_path / "wide.py").write_text("def apply(config):\n    config.model.hidden = (7,)\n")
    config = load_config(f"quickstart:flat,{tmp_path}/wide.py")
    assert (config.model.hidden, config.loss.weighting) == ((7,), "flat")
    with pytest.raises(InputError, match="changes another config"):
        load_config(tmp_path / "wide.py")
