"""Unseen classes and foreign inputs in runs and estimators."""

import shutil

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from scipy.stats import entropy

from configs.baselines import prohoc
from hierjax import InputError
from hierjax.estimators import HierarchicalClassifier
from hierjax.estimators.embeddings import embeddings_of
from hierjax.training import load_config, load_run, train
from tests import plain
from tests.clusters import NAMES, TAXONOMY, WHOLE, WIDTH, draw_examples, foreign_examples
from tests.vectors import tiny_head

LABELS = np.arange(24 * 16) % 24
WITHHOLD = {"hierarchy.withhold": "class00,class05,class10,class15,class20"}
LINEAR = {"hidden_layer_sizes": (), "n_networks": 1, "weight_decay": 1.0, "noise": 0.0, "steps": 60}


@pytest.fixture
def data(tmp_path):
    """The validation split has 16 foreign inputs."""
    (folder := tmp_path / "data").mkdir()
    (folder / "taxonomy.csv").write_text(TAXONOMY)
    np.savez(folder / "train.npz", features=draw_examples(LABELS), labels=NAMES[LABELS])
    features = np.concatenate([draw_examples(LABELS, seed=1), foreign_examples(16)])
    np.savez(
        folder / "val.npz", features=features, labels=[*NAMES[LABELS], *["none of these"] * 16]
    )
    return folder


def assert_scored_apart(results):
    metrics = results.metrics
    assert (results.hierarchy.num_classes, results.details["unseen_examples"]) == (19, 80 + 16)
    assert metrics["open_world/allowed_unseen"] == pytest.approx(96 / (96 + results.num_examples))
    assert metrics["open_world/wrong"] < 0.1 < 0.5 < metrics["open_world/unseen/placed"]
    assert min(metrics[f"open_world/{x}"] for x in ("known/exact", "unseen/auroc")) > 0.8
    assert metrics["open_world/foreign/placed"] > 0.9


def test_a_run_that_withholds_classes(data, tmp_path):
    results = train(tiny_head(data, steps=30, **WITHHOLD), tmp_path / "run", report=False)
    # With 19 classes, calibration sets 0.24 / 20 of the inputs aside, so this asks 95% of the rest.
    assert_scored_apart(rest := load_run(tmp_path / "run").evaluate(accuracy=0.95 * 0.988))
    assert results.metrics["open_world/wrong"] < rest.metrics["open_world/wrong"]
    (data / "taxonomy.csv").unlink()
    assert load_run(tmp_path / "run").evaluate().metrics == pytest.approx(
        results.metrics, nan_ok=True
    )

    new = np.load(data / "val.npz")["features"][:384]
    shutil.rmtree(data)
    answers = load_run(tmp_path / "run").predict(np.concatenate([new, 9 * foreign_examples(2)]))
    answers, foreign = answers[:-2], answers[-2:]
    is_placed = np.array([x.node for x in answers]) == [f"family{k // 4}" for k in LABELS]
    placed = results.metrics["open_world/confident_node/unseen/placed"]
    assert is_placed[LABELS % 5 == 0].mean() == pytest.approx(placed)
    assert [(x.node, x.is_unknown, round(x.novelty)) for x in foreign] == [("root", True, 1)] * 2


@pytest.mark.slow
def test_a_table_that_withholds_classes(data, tmp_path):
    for split in ("train", "val"):
        shard = np.load(data / f"{split}.npz")
        rows = np.column_stack([shard["features"].round(3), shard["labels"]])
        header = ",".join([*(f"x{i}" for i in range(WIDTH)), "label"])
        np.savetxt(tmp_path / f"{split}.csv", rows, "%s", ",", header=header, comments="")
    flags = {"data.path": tmp_path, "hierarchy.source": data / "taxonomy.csv", **WITHHOLD}
    flags |= {f"model.{name}": value for name, value in LINEAR.items()}
    config = load_config("table", [f"--config.{name}={x}" for name, x in flags.items()])
    assert_scored_apart(results := train(config, tmp_path / "run", report=False))
    shutil.rmtree(data)
    run = load_run(tmp_path / "run")
    assert run.evaluate().metrics == pytest.approx(results.metrics, nan_ok=True)
    assert run.predict(foreign_examples(1))[0].node == "root"


@pytest.mark.slow
def test_an_estimator_places_unseen_classes_and_is_saved_with_them(tmp_path):
    X, y, is_kept = draw_examples(LABELS), NAMES[LABELS], ~np.isin(LABELS, [0, 1, 9, 14, 15, 22])
    model = HierarchicalClassifier(WHOLE, **LINEAR, random_state=0).fit(X[is_kept], y[is_kept])
    model.calibrate(draw_examples(LABELS, seed=1), y)
    assert model.unknown_.unseen == 0.25
    with pytest.raises(InputError, match="Neither training nor the taxonomy has 'dodo'"):
        model.calibrate(X[:2], ["class01", "dodo"])
    new = np.concatenate([draw_examples(LABELS, seed=2), foreign_examples(20)])
    answers, families = model.predict(new, accuracy=0.95), [f"family{k // 4}" for k in LABELS]
    assert np.mean((answers[:-20] == families)[~is_kept]) > 0.5
    assert np.mean((answers[:-20] == y)[is_kept]) > 0.8
    assert {*answers[-20:]} == {"root"}
    model.save(tmp_path / "model")
    loaded = HierarchicalClassifier.load(tmp_path / "model")
    assert (loaded.predict(new, accuracy=0.95) == answers).all()
    plain.assert_close(loaded.novelty(new), model.novelty(new))


def test_hashing_sparse_rows_keeps_their_products():
    rows = sparse.random_array((40, 9000), density=0.02, rng=0, dtype="f").tocsr()
    hashed, products = embeddings_of(rows), (rows @ rows.T).toarray()
    assert hashed.shape == (40, 1024)
    assert np.abs(hashed @ hashed.T - products).max() < 0.2 * products.diagonal().mean()


def test_prohoc_follows_its_formula():
    tree, random = plain.random_hierarchy(1, num_classes=12), np.random.default_rng(0)
    depths, expected = tree.depths, np.zeros(tree.num_nodes)
    columns = [
        [v for v in range(tree.num_nodes) if depths[v] == d or (v < tree.root and depths[v] < d)]
        for d in range(1, depths.max() + 1)
    ]
    logits = [random.normal(size=(1, len(nodes))) for nodes in columns]

    def descend(node, mass):
        if node < tree.root:
            expected[node] = mass
            return
        of_depth = dict(zip(columns[depths[node]], softmax(logits[depths[node]][0]), strict=True))
        q = np.array([of_depth[child] for child in tree.children(node)])
        expected[node] = mass * entropy(q) / (q.sum() + entropy(q))
        for child, share in zip(tree.children(node), q, strict=True):
            descend(child, mass * share / (q.sum() + entropy(q)))

    descend(tree.root, 1.0)
    plain.assert_close(prohoc.with_unknown(logits, tree)[0], expected)


@pytest.mark.slow
def test_prohoc_answers_by_its_own_unknown_classes(data, tmp_path):
    results = train(tiny_head(data, "prohoc", steps=30, **WITHHOLD), tmp_path / "run", report=False)
    run, val = load_run(tmp_path / "run", "embeddings:prohoc"), np.load(data / "val.npz")
    nodes = np.array([answer.node for answer in run.predict(val["features"][:384])])
    is_placed = (nodes == [f"family{k // 4}" for k in LABELS])[LABELS % 5 == 0]
    assert 0 < is_placed.mean() == results.metrics["open_world/confident_node/unseen/placed"]
    assert results.metrics["open_world/allowed_unseen"] == 0
