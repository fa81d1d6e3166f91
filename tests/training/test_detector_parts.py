"""A whole detector as a part: one of the user's own, and DETR with and without training."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hierjax as hj
from hierjax.cli import main
from hierjax.config.detection import BoxDataConfig, DetectionConfig
from hierjax.data.batches import BatchRequest
from hierjax.models.weights import ModelDef
from hierjax.training import load_config, load_pretrained, load_run, train
from hierjax.training.tasks.detection import DetectionTask
from tests.boxes import CLASSES, scene, write_boxes
from tests.models.detr_case import write_tiny_detr

SIZES = {"short_sides": (48,), "eval_short_side": 48, "max_long_side": 64}


class Halves(nnx.Module):
    """Finds the one bright object in each half of a scene, and learns to name it."""

    scores = "softmax"

    def __init__(self, hierarchy, rngs):
        self.logits = nnx.Linear(3, hierarchy.num_classes + 1, rngs=rngs)

    def __call__(self, images, sizes):
        halves = jnp.stack(jnp.split(images / 255, 2, axis=2), axis=1)
        bright = halves.max(-1) > 0.7
        columns, rows = bright.any(2), bright.any(3)
        low = jnp.stack([columns.argmax(-1) + jnp.array([[0, 32]]), rows.argmax(-1)], -1)
        boxes = jnp.concatenate([low, low + jnp.stack([columns.sum(-1), rows.sum(-1)], -1)], -1)
        return boxes.astype(float), self.logits(halves.mean((2, 3), where=bright[..., None]))

    def losses(self, batch, class_loss, keys):
        _, logits = self(batch["images"], batch["sizes"])
        return {"naming": class_loss(logits, batch["labels"]).mean()}


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return write_boxes(tmp_path_factory.mktemp("boxes"), train=4, val=3)


def own_config(boxes, model=Halves, steps=60):
    data = BoxDataConfig(path=str(boxes), flip=False, keep_copies=True, **SIZES)
    config = DetectionConfig(steps=steps, batch_size=4, data=data, model=model)
    config.optimizer.learning_rate, config.optimizer.schedule = 0.2, "constant"
    return config


def test_a_detector_of_ones_own_is_trained_resumed_scored_and_answers(boxes, tmp_path):
    train(own_config(boxes, steps=2), tmp_path, report=False)
    results = train(config := own_config(boxes), tmp_path, report=False)
    assert results.metrics["level0/AP"] == results.metrics["level1/AP"] == 1
    image, objects = scene(5)
    answers = sorted(load_run(tmp_path, config).predict(image), key=lambda answer: answer.box)
    assert [(a.node, a.box) for a in answers] == [
        (name, (x, y, x + w, y + h)) for name, (x, y, w, h) in objects
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": None}, "needs an attribute `scores`"),
        ({"scores": "sigmoid"}, r"sigmoid logits \[batch, N, 4\], but gives .* \(1, 2, 5\)"),
        ({"losses": lambda *_: jnp.zeros(())}, "must give a dict of scalars"),
    ],
)
def test_a_detector_that_does_not_fit_is_refused(boxes, tmp_path, change, message):
    with pytest.raises(hj.InputError, match=message):
        train(own_config(boxes, type("Wrong", (Halves,), change)), tmp_path)


def test_only_a_whole_pretrained_detector_works_without_training(boxes, tmp_path):
    with pytest.raises(hj.InputError, match="no pretrained weights for logits"):
        load_pretrained(own_config(boxes), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(hj.InputError, match="Only a pretrained detector"):
        load_pretrained(load_config("quickstart"))
    with pytest.raises(hj.InputError, match="steps must be at least 1"):
        train(own_config(boxes, steps=0), tmp_path / "run")


@pytest.fixture(scope="module")
def flags(boxes, tmp_path_factory):
    """A tiny DETR, which knows the scenes' classes in another order, and one more."""
    known = ["Cyan", "green", "red", "blue", "yellow"]
    weights = write_tiny_detr(tmp_path_factory.mktemp("detr") / "tiny", known)
    data = {"path": boxes, "keep_copies": True, **SIZES}
    return [
        f"--config.model.weights={weights}",
        *(f"--config.data.{k}={x}" for k, x in data.items()),
    ]


@pytest.mark.slow
def test_known_classes_keep_their_probabilities_and_the_others_become_background(flags):
    def probabilities(classes):
        task = DetectionTask(load_config("detr", flags), hj.Hierarchy.flat(classes))
        model_def = ModelDef(lambda rngs: task.create_model(rngs, pretrained=True))
        images, sizes = np.asarray(scene(0)[0])[None], np.array([[64.0, 48.0]])
        logits = jax.jit(lambda x: model_def.merge(x)(images, sizes).logits)(model_def.loaded)
        return np.asarray(jax.nn.softmax(logits))

    everything = probabilities(["Cyan", "green", "red", "blue", "yellow"])
    assert probabilities(["blue", "cyan"])[..., :2] == pytest.approx(
        everything[..., [3, 0]], abs=1e-5
    )


@pytest.mark.slow
def test_detr_is_scored_and_answers_without_training(flags, boxes, tmp_path, capsys):
    workdir, photo = tmp_path / "run", str(boxes / "val/5.png")
    assert main(["eval", "--config", "detr", *flags, "--workdir", str(workdir)]) == 0
    assert main(["eval", "--config", "detr", *flags, "--output", str(tmp_path / "scores")]) == 0
    kept, alone = (
        json.loads((tmp_path / x / "metrics.json").read_text()) for x in ("run", "scores")
    )
    assert alone == kept
    assert "level1/AP" in kept
    found = []
    for source in (["--workdir", str(workdir)], ["--config", "detr", *flags]):
        capsys.readouterr()
        drawn = tmp_path / str(len(found))
        assert main(["predict", *source, photo, "--format=json", "--draw", str(drawn)]) == 0
        found.append(json.loads(capsys.readouterr().out))
        assert (drawn / "5.png").exists()
    assert found[0] == found[1]
    assert found[0]
    assert {answer["label"] for answer in found[0]} <= set(CLASSES)


@pytest.mark.slow
def test_detr_is_fine_tuned_on_features_that_equal_those_of_its_frozen_layers(flags, tmp_path):
    config = load_config("detr", [*flags, "--config.steps=40", "--config.log_every=10"])
    config.optimizer.learning_rate, config.optimizer.warmup_steps, losses = 0.01, 0, []
    train(
        config, tmp_path, report=False, callbacks=[lambda _, row: losses.append(row["train/loss"])]
    )
    assert losses[-1] < 0.7 * losses[0]
    run = load_run(tmp_path)
    batch = run.predictor.task.data.train.load(BatchRequest(np.arange(2), training=True))
    features = nnx.jit(type(run.model).features)(run.model, batch["images"], batch["sizes"])
    assert batch["features"] == pytest.approx(np.asarray(features), abs=1e-4)
    with pytest.raises(hj.InputError, match="holds a trained run"):
        load_pretrained(config, tmp_path)
