"""Losses over the whole batch, unlabelled examples, teachers, views and callbacks."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import special

from hierjax import Hierarchy, InputError
from hierjax.training import load_config, load_run, train
from hierjax.training.logs import read_log
from tests.photos import tiny_classifier
from tests.training.processes import ROOT, assert_same_run, final_state, run
from tests.vectors import NAMES, tiny_flags, tiny_head

METHODS = ("contrastive", "self_training", "distillation")
TREE = Hierarchy.from_dict({"bird": ["crow", "sparrow"], "tree": ["oak", "pine"]}, classes="file")
LABELS = np.array([0, 1, -1, 2, 0, 3, -1, -1, 2, -1])

pytestmark = pytest.mark.usefixtures("without_pages")


def name_of(method):
    return f"embeddings:mlp,{ROOT}/configs/methods/{method}.py"


@pytest.fixture(scope="module")
def half_labelled(vectors, tmp_path_factory):
    root = shutil.copytree(vectors, tmp_path_factory.mktemp("half") / "data")
    arrays = dict(np.load(root / "train.npz"))
    labels = np.where(np.arange(60) < 28, np.arange(60) % 4, -1)
    np.savez(root / "train.npz", features=arrays["features"], labels=labels)
    (root / "classes.txt").write_text("\n".join(NAMES))
    train(tiny_head(root), root.parent / "teacher", report=False)
    return root


def flags_of(method, root, **changes):
    settings = {"model.hidden": 8, "log_every": 3, "eval_every": 6, "accumulation": 2}
    settings["optimizer.learning_rate"] = 0.03
    if method == "distillation":
        settings["assemble.teacher"] = root.parent / "teacher"
    if method == "self_training":
        settings |= {"loss.threshold": 0.5, "loss.ramp_steps": 8, "ema_decay": 0.5}
    return tiny_flags(root, **settings | changes)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_four_devices_train_as_one_does(half_labelled, method, tmp_path):
    flags = flags_of(method, half_labelled)
    train(load_config(name_of(method), flags), tmp_path / "one")
    command = [ROOT / "train.py", "--config", name_of(method), "--workdir", tmp_path / "four"]
    run([*command, *flags], devices=4)
    assert_same_run(tmp_path / "four", tmp_path / "one", 1e-4)


@pytest.mark.parametrize("method", METHODS[::-1])
def test_a_method_resumes_exactly(half_labelled, method, tmp_path):
    for folder, steps in [("whole", 12), ("parts", 6), ("parts", 12)]:
        flags = flags_of(method, half_labelled, steps=steps)
        train(load_config(name_of(method), flags), tmp_path / folder)
    assert_same_run(tmp_path / "parts", tmp_path / "whole", 0)
    if method == "distillation":  # Weight decay is on, and the teacher is as its run left it.
        state = final_state(tmp_path / "whole")
        for name, array in load_run(half_labelled.parent / "teacher").predictor.weights.items():
            np.testing.assert_array_equal(state[f"variables.teacher.{name}"], array)


def loss_of(method, *outputs, **more):
    loss = load_config(name_of(method)).loss
    outputs = [jnp.asarray(x, jnp.float32) for x in outputs]
    return loss(outputs if outputs[1:] else outputs[0], jnp.asarray(LABELS), TREE, **more)[0]


def mean_cross_entropy(logits):
    log_probs = special.log_softmax(logits, axis=1)
    return -sum(log_probs[row, y] for row, y in enumerate(LABELS) if y >= 0) / len(LABELS)


def test_the_contrastive_loss_is_its_definition():
    outputs = np.random.default_rng(0).normal(size=(10, 9))
    points = outputs[:, 4:] / np.linalg.norm(outputs[:, 4:], axis=1, keepdims=True)
    rows, levels = np.flatnonzero(LABELS >= 0), []
    for groups in (LABELS, LABELS // 2):
        anchors = []
        for i in rows:
            weights = {j: np.exp(points[i] @ points[j] / 0.1) for j in rows if j != i}
            shares = [
                x / sum(weights.values()) for j, x in weights.items() if groups[j] == groups[i]
            ]
            anchors += [-np.mean(np.log(shares))] if shares else []
        levels.append(np.mean(anchors))
    expected = mean_cross_entropy(outputs[:, :4]) + 0.5 * np.mean(levels)
    assert loss_of("contrastive", outputs) == pytest.approx(expected, rel=1e-5)


def test_the_self_training_loss_is_its_definition():
    logits = np.random.default_rng(0).normal(size=(10, 4))
    teacher = np.full((10, 4), 0.25)
    teacher[[2, 6, 7]] = [0.01, 0.95, 0.02, 0.02], [0.01, 0.01, 0.49, 0.49], [0.5, 0.45, 0.03, 0.02]
    probs = special.softmax(logits, axis=1)
    guessed = [probs[2, 1], probs[6, 2:].sum(), probs[7, :2].sum(), probs[9].sum()]
    expected = mean_cross_entropy(logits) * 10 / 6 - 0.2 * np.mean(np.log(guessed))
    found = loss_of("self_training", logits, np.log(teacher), step=100)
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_distillation_loss_is_its_definition():
    student, teacher = np.random.default_rng(0).normal(size=(2, 10, 4))
    soft = special.rel_entr(*(special.softmax(x / 2, axis=1) for x in (teacher, student))).sum(1)
    expected = 0.5 * mean_cross_entropy(student) + 0.5 * 4 * soft.mean()
    assert loss_of("distillation", student, teacher) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_is_a_short_config(method):
    assert len((ROOT / f"configs/methods/{method}.py").read_text().splitlines()) < 60


def test_a_loss_gets_every_label_the_step_and_a_key_and_callbacks_get_the_log(
    half_labelled, tmp_path
):
    def loss(logits, labels, hierarchy, step, key):
        terms = {"unlabelled": labels < 0, "step": step, "draw": jax.random.uniform(key)}
        return jnp.square(logits).mean(), terms

    config, rows = tiny_head(half_labelled, batch_size=60, steps=3, log_every=1), []
    config.loss = loss
    train(config, tmp_path, callbacks=[lambda step, metrics: rows.append({"step": step} | metrics)])
    assert [row["train/step"] for row in rows] == [0, 1, 2]
    assert [row["train/unlabelled"] for row in rows] == pytest.approx([32 / 60] * 3)
    assert len({row["train/draw"] for row in rows}) == 3
    assert [row.keys() for row in rows] == [row.keys() for row in read_log(tmp_path)]


class Teaching(nnx.Module):
    def __init__(self, hierarchy, rngs):
        self.head = nnx.Linear(6, hierarchy.num_classes, rngs=rngs)

    def __call__(self, inputs, teacher):
        return (
            self.head(inputs) if teacher is None else (self.head.bias[...], teacher.head.bias[...])
        )


def test_the_teacher_is_the_moving_average(vectors, tmp_path):
    config = tiny_head(vectors, steps=4, log_every=1, ema_decay=0.5)
    config.model = Teaching
    config.loss = lambda out, y, h: (out[0].sum() + out[1].sum(), {"s": out[0][0], "t": out[1][0]})
    train(config, tmp_path)
    student, teacher = ([row[f"train/{x}"] for row in read_log(tmp_path)] for x in "st")
    assert teacher[3] == pytest.approx(np.average(student[1:], weights=[1, 2, 4]), rel=1e-5)
    assert teacher[3] != pytest.approx(student[3])


class Normed(nnx.Module):
    def __init__(self, hierarchy, rngs):
        self.norm, self.head = nnx.BatchNorm(6, rngs=rngs), nnx.Linear(6, 4, rngs=rngs)

    def __call__(self, inputs):
        return self.head(self.norm(inputs))


def test_a_frozen_module_keeps_its_weights_and_statistics(vectors, tmp_path):
    config = tiny_head(vectors, freeze="norm,head.bias", **{"optimizer.weight_decay": 0.5})
    config.model = Normed
    train(config, tmp_path)
    state = final_state(tmp_path)
    for name, value in {"norm.scale": 1, "norm.mean": 0, "norm.var": 1, "head.bias": 0}.items():
        assert (state[f"variables.{name}"] == value).all()
    assert [name for name in state if name.startswith("params.")] == ["params.head.kernel"]


class Flat(nnx.Module):
    def __init__(self, hierarchy, rngs):
        self.head = nnx.Linear(8 * 8 * 3, 4, rngs=rngs)

    def __call__(self, inputs, keys):
        return self.head(inputs.reshape(len(inputs), -1) / 255) if keys is None else inputs


def test_each_view_is_another_crop_of_the_same_image(photos, tmp_path):
    def loss(views, labels, hierarchy):
        first, second = (view.astype(float) for view in views)
        colours = jnp.abs(first.mean((1, 2)) - second.mean((1, 2))).max()
        return colours * 0, {"pixels": jnp.abs(first - second), "colours": colours}

    config = tiny_classifier(photos, steps=1)
    config.model, config.loss, config.data.views, config.data.min_crop_area = Flat, loss, 2, 0.5
    train(config, tmp_path)
    (row,) = read_log(tmp_path)
    assert row["train/pixels"] > 1
    assert row["train/colours"] < 30


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": lambda z, y, h: (z.mean(), z.mean())}, r"config.loss must give .* a tuple"),
        ({"loss": lambda z, y, h: {"a": z.mean()}}, r"config.loss must give .* a dict"),
        ({"loss": lambda z, y, h: (z.mean(), {"a": "b"})}, "config.loss must give numbers for 'a'"),
        ({"loss": lambda z, y, h: (z.mean(), {"loss": 1})}, "config.loss gives the term 'loss'"),
        ({"loss": lambda z, y, h: z.mean(), "mixup": 1.0}, "mixup needs one value per label"),
        ({"model": Teaching}, "takes a teacher.*Set config.ema_decay"),
        ({"freeze": ("haed",)}, "config.freeze names 'haed'.*Did you mean 'head'"),
    ],
)
def test_a_part_that_does_not_fit_is_named_before_the_first_step(
    vectors, tmp_path, changes, message
):
    config = tiny_head(vectors)
    for name, value in changes.items():
        setattr(config, name, value)
    with pytest.raises(InputError, match=message):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
