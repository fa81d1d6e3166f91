"""The usual settings of a training recipe, and embeddings as data."""

import json
import shutil

import jax
import numpy as np
import optax
import pytest

from hierjax import Hierarchy, InputError, InputWarning, devices
from hierjax.data.batches import BatchRequest
from hierjax.models.weights import ModelDef
from hierjax.training import load_config, load_run, train
from hierjax.training.export import export_run
from hierjax.training.logs import read_log
from hierjax.training.run_folder import RunFolder
from hierjax.training.tasks.classification import ClassificationTask
from tests import plain
from tests.models.test_vit import STORED
from tests.photos import tiny_classifier
from tests.vectors import NAMES, tiny_head, write_vectors


def with_labels(vectors, folder, labels):
    shutil.copytree(vectors, folder, dirs_exist_ok=True)
    write_vectors(folder / "train.npz", labels)
    return folder


def drawn_shares(config):
    task = ClassificationTask(config)
    batch = task.data.train.load(BatchRequest(np.arange(20_000) % 100, training=True))
    ids, counts = np.unique(batch["labels"], return_counts=True)
    return {task.hierarchy.names[i]: n / 20_000 for i, n in zip(ids, counts, strict=True)}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.49 * 5 / 8, 0.49 * 3 / 8, 0.01, 0.01, 0.49]),
        ({"balance_coarse": False}, [0.05, 0.03, 0.01, 0.01, 0.9]),
        ({"balance_classes": True}, [0.1275, 0.1275, 0.1275, 0.1275, 0.49]),
        ({"balance_classes": True, "balance_coarse": False}, [0.025, 0.025, 0.025, 0.025, 0.9]),
    ],
)
def test_labels_are_drawn_in_balance(vectors, tmp_path, changes, expected):
    names = [*NAMES, "bird"]
    root = with_labels(vectors, tmp_path, np.repeat(names, [5, 3, 1, 1, 90]))
    shares = drawn_shares(tiny_head(root, **changes))
    np.testing.assert_allclose([shares[name] for name in names], expected, atol=0.01)


def test_mixup_with_label_smoothing_is_the_loss_of_the_blended_target(vectors):
    task = ClassificationTask(tiny_head(vectors, mixup=1.0, **{"loss.label_smoothing": 0.1}))
    batch = {"inputs": np.eye(4, dtype=np.float32)[None], "labels": np.arange(4)[None]}

    def step(batch):
        mixed = task.augment(batch, jax.random.key(0))
        return mixed["inputs"], task.loss(lambda x: 3 * x, mixed, None)[0]

    inputs, loss = devices.unreplicate(devices.pmap(step)(batch))
    assert ((inputs > 0).sum(1) == 2).all()
    # The inputs are one-hot, so their blend is that of the labels too.
    target = 0.9 * inputs + 0.1 / 4
    plain.assert_close(loss, optax.softmax_cross_entropy(3 * inputs, target).mean())


def test_the_moving_average_is_what_a_run_evaluates_and_it_resumes(vectors, tmp_path):
    for steps in (2, 3):
        config = tiny_head(vectors, steps=steps, ema_decay=0.5, checkpoint_every=1)
        results = train(config, tmp_path, report=False)
    checkpoints, run = RunFolder(tmp_path).checkpoints, load_run(tmp_path)
    kernels = [checkpoints.load(step)["state"]["params.head.kernel"] for step in (1, 2, 3)]
    plain.assert_close(
        run.predictor.weights["head.kernel"], np.average(kernels, 0, weights=[1, 2, 4])
    )
    np.testing.assert_equal(run.evaluate().metrics, results.metrics)


def test_epochs_count_passes_and_patience_stops_for_good(vectors, tmp_path):
    config = tiny_head(vectors, epochs=50, patience=2)
    results = train(config, tmp_path, report=False)
    rows = [row for row in read_log(tmp_path) if "eval/top1_error" in row]
    errors = [row["eval/top1_error"] for row in rows]
    assert [row["step"] for row in rows] == [4 * (n + 1) for n in range(len(rows))]
    assert np.argmin(errors) == len(errors) - 3
    assert "stopped early" in results.notes[-1]
    assert load_run(tmp_path).config.steps == 50 * 4
    assert train(config, tmp_path, report=False).details["step"] == rows[-1]["step"]
    config.patience = 3
    assert train(config, tmp_path, report=False).details["step"] > rows[-1]["step"]


def test_the_backbone_has_its_own_rate(vectors):
    config = tiny_head(vectors, **{"optimizer.backbone_lr_scale": 0.1})
    params = dict.fromkeys(("members.0.backbone.kernel", "head.kernel"), np.ones(1))
    optimizer = config.optimizer(10)
    updates, _ = jax.jit(lambda: optimizer.update(params, optimizer.init(params), params))()
    plain.assert_close(updates["members.0.backbone.kernel"], 0.1 * updates["head.kernel"])
    task = ClassificationTask(config)
    with pytest.warns(InputWarning, match="does nothing"):
        task.check(ModelDef(task.create_model))


@pytest.mark.parametrize("frozen", [True, False])
def test_a_transformer_trains_predicts_and_is_exported(photos, tmp_path, frozen):
    config = load_config(f"image_folder:flat,dinov2{'' if frozen else ',finetune'}")
    config.data.path, config.hierarchy.source = str(photos), str(photos / "taxonomy.csv")
    config.model.weights, config.steps, config.batch_size = str(STORED / "registers"), 30, 8
    config.optimizer.learning_rate, config.optimizer.warmup_steps = 0.1, 0
    config.model.dropout = 0.0
    assert train(config, tmp_path / "run", report=False).metrics["top1_error"] < 0.3
    run = load_run(tmp_path / "run")
    assert run.predict(photos / "val/pine/pine3.png")[0].label == "pine"
    assert ("backbone.positions" in run.predictor.weights) != frozen
    export_run(run, tmp_path / "model")
    preprocessing = json.loads((tmp_path / "model/preprocessing.json").read_text())
    assert (preprocessing["input_size"], preprocessing["crop_pct"]) == ([3, 24, 24], 0.75)


def test_one_file_of_embeddings_is_a_data_set(vectors):
    task = ClassificationTask(tiny_head(vectors, **{"data.path": vectors / "train.npz"}))
    assert (len(task.data.train), len(task.data.evaluation)) == (48, 12)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.array([[1.0], [np.nan]]), "Row 1 .* holds NaN"),
        (np.ones((2, 3, 4)), "a row of numbers for each example"),
        (np.ones((3, 6)), "for each of its 3 examples"),
        (np.ones((2, 5)), "embeddings of 5 numbers and embeddings of 6"),
    ],
)
def test_bad_embeddings_are_refused(vectors, tmp_path, features, message):
    shutil.copytree(vectors, tmp_path, dirs_exist_ok=True)
    np.savez(tmp_path / "train.npz", features=features, labels=NAMES[:2])
    with pytest.raises(InputError, match=message):
        ClassificationTask(tiny_head(tmp_path))


def test_embeddings_and_images_are_not_taken_for_each_other(vectors, photos, tmp_path):
    with pytest.raises(InputError, match="choose a backbone"):
        train(tiny_head(photos), tmp_path)
    with pytest.raises(InputError, match="backbone=none"):
        train(tiny_classifier(vectors), tmp_path)


@pytest.mark.slow
def test_siblings_that_exclude_one_another_keep_their_probabilities(tmp_path):
    """The input tells the genus and nothing else, and each genus has three species."""
    taxonomy = {f"g{g}": [f"s{3 * g + k}" for k in range(3)] for g in range(20)}
    rows = [(np.eye(20, dtype="f4")[k // 3 % 20], [f"s{k % 60}"]) for k in range(60)]
    config = tiny_head(tmp_path, steps=600, batch_size=60, **{"model.dropout": 0})
    config.hierarchy.source, config.loss.name = Hierarchy.from_dict(taxonomy), "multilabel"
    config.data = lambda: (rows, rows)
    train(config, tmp_path, report=False)
    run = load_run(tmp_path, config)
    probs = run.probabilities(np.eye(20, dtype="f4"))
    species = [run.hierarchy.index(f"s{k}") for k in range(60)]
    np.testing.assert_allclose(probs[np.arange(60) // 3, species], 1 / 3, atol=0.03)
    assert [answer.node for answer in run.predict(np.eye(20, dtype="f4"))] == list(taxonomy)
