import json
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import hierjax as hj
from hierjax import devices
from hierjax.config.detection import DetectionConfig
from hierjax.config.parsing import load_config
from hierjax.data.batches import BatchRequest
from hierjax.evaluation import evaluate_detections
from hierjax.models.detection.retinanet import RetinaNet
from hierjax.models.detection.targets import Objects, match_objects, pyramid_anchors, usable_anchors
from hierjax.models.weights import ModelDef, initial_weights, weights_of
from hierjax.training import load_run, train
from hierjax.training.tasks.detection import DetectionTask
from tests.boxes import CLASSES, scene, tiny_config, write_boxes
from tests.detection.plain import iou

DETECTORS = ("retinanet", "faster_rcnn")


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return write_boxes(tmp_path_factory.mktemp("boxes"), train=6)


@pytest.fixture(scope="module")
def coarse_boxes(tmp_path_factory):
    """The same images, but no red or yellow box of the first two says more than "warm"."""
    folder = write_boxes(tmp_path_factory.mktemp("coarse"), train=6)
    file = folder / "annotations/instances_train.json"
    document = json.loads(file.read_text())
    document["categories"].append({"id": 1, "name": "warm"})
    for record in document["annotations"][:3]:
        record["category_id"] = 1
    file.write_text(json.dumps(document))
    (folder / "colours.csv").write_text(
        "".join(f"{tone},{name}\n" for name, (tone, _) in CLASSES.items())
    )
    return folder


@pytest.fixture(scope="module", params=DETECTORS)
def trained(request, coarse_boxes, tmp_path_factory):
    config = tiny_config(request.param, coarse_boxes)
    config.hierarchy.source = str(coarse_boxes / "colours.csv")
    config.steps, config.optimizer.learning_rate, config.optimizer.warmup_steps = 600, 0.005, 20
    config.data.eval_split, config.data.eval_short_side = "train", 40
    workdir = tmp_path_factory.mktemp("run")
    return train(config, workdir), workdir


def test_a_detector_overfits_a_few_images_some_with_coarse_labels(trained):
    results, _ = trained
    assert results.hierarchy.classes == tuple(CLASSES)
    assert min(results.metrics["level0/AP50"], results.metrics["level1/AP50"]) > 0.95
    assert min(results.metrics["level0/AP"], results.metrics["level1/AP"]) > 0.7
    objects = [len(results.arrays[f"level{level}/objects"]) for level in (0, 1)]
    assert objects == [9, 12]


def test_the_written_results_fit_the_users_own_ground_truth(trained, coarse_boxes):
    results, workdir = trained
    level, _ = evaluate_detections(
        coarse_boxes / "annotations/instances_train.json",
        workdir / "detections/level0_results.json",
        hierarchy=coarse_boxes / "colours.csv",
    )
    assert level["AP"] == pytest.approx(results.metrics["level0/AP"])


def test_answers_name_each_object_once_in_the_pixels_of_the_given_image(trained):
    run = load_run(trained[1])
    image, objects = scene(2)
    answers = sorted(run.predict(image.resize((192, 144))), key=lambda answer: answer.box)
    assert [(a.label, a.node) for a in answers] == [(name, name) for name, _ in objects]
    for answer, (_, (x, y, w, h)) in zip(answers, objects, strict=True):
        assert iou(answer.box, 3 * np.array([x, y, x + w, y + h])) > 0.75
    assert run.predict(image, threshold=1.0) == []


@pytest.mark.slow
def test_a_revised_taxonomy_changes_only_the_levels_above_the_classes(trained):
    results, workdir = trained
    regrouped = {"dark": ["red", "blue"], "light": ["yellow", "cyan"]}
    revised = load_run(workdir).revised(regrouped).evaluate()
    assert revised.metrics["level0/AP"] == pytest.approx(results.metrics["level0/AP"])
    assert set(revised.hierarchy.levels[1].names) == {"dark", "light"}
    # The three boxes that are labelled "warm" now lie under no group but the root.
    assert len(revised.arrays["level1/objects"]) == 9
    assert revised.metrics["level1/AP50"] > 0.95
    with pytest.raises(hj.InputError, match="probabilities for boxes"):
        load_run(workdir).probabilities(scene(2)[0])


@pytest.mark.slow
def test_an_accuracy_is_calibrated_on_the_objects_found_in_held_out_images(trained):
    image, objects = scene(2)
    with pytest.raises(hj.InputError, match="all trained on"):
        load_run(trained[1]).predict(image, accuracy=0.5)
    run = load_run(trained[1], overrides=["--config.data.eval_split=val"])
    assert {a.node for a in run.predict(image, accuracy=0.3)} == {name for name, _ in objects}
    with pytest.warns(hj.InputWarning, match="only the root is safe"):
        assert [a.node for a in run.predict(image, accuracy=0.95)] == ["root", "root"]


@pytest.mark.slow
def test_padding_and_crowds_are_neither_object_nor_background():
    objects = Objects(
        jnp.array([[0, 0, 10, 10], [20, 0, 50, 30], [0, 0, 0, 0]], float),
        jnp.array([0, 1, -1]),
        jnp.array([False, True, False]),
    )
    anchors = {
        "on the object": ([0, 0, 10, 10], True, False),
        "on nothing": ([0, 20, 10, 30], False, True),
        "on the crowd": ([20, 0, 50, 30], False, False),
        "within the crowd": ([25, 5, 30, 10], False, False),
        "touching the crowd": ([12, 15, 22, 25], False, True),
        "on padding": ([59, 0, 69, 10], False, False),
    }
    corners, positive, negative = map(list, zip(*anchors.values(), strict=True))
    corners = jnp.array(corners, float)
    config = DetectionConfig()
    usable = usable_anchors(corners, jnp.array([64, 48]), config.data.padding)
    matches = match_objects(corners, usable, objects, config.model.anchors)
    assert (matches.positive.tolist(), matches.negative.tolist()) == (positive, negative)


class FixedOutputs(RetinaNet):
    """Stands in for a RetinaNet, so that its loss can be checked on known logits."""

    def __init__(self, config, logits, mean_positives):
        self.config, self.padding = config.model, config.data.padding
        self.logits, self.mean_positives = logits, nnx.BatchStat(jnp.asarray(mean_positives))
        self.pyramid = types.SimpleNamespace(strides=(8,))

    def features(self, images, sizes):
        return [images[:, ::8, ::8]]

    def score_anchors(self, maps):
        return self.logits, jnp.zeros((*self.logits.shape[:2], 4))


@pytest.mark.parametrize("previous", [0.0, 50.0])
@pytest.mark.slow
def test_the_flat_retinanet_loss_equals_its_definition(boxes, previous):
    task = DetectionTask(tiny_config("retinanet", boxes, "--config.loss.weighting=flat"))
    batch = task.data.train.load(BatchRequest(np.arange(2), training=True))
    anchors, _ = pyramid_anchors([batch["images"][:, ::8, ::8]], (8,), task.config.model.anchors)
    anchors = np.asarray(anchors)
    logits = np.random.default_rng(0).normal(size=(2, len(anchors), 4)).astype(np.float32)
    focal = regression = positives = 0
    for image in range(2):
        inside = ((anchors[:, :2] + anchors[:, 2:]) / 2 < batch["sizes"][image] - 0.01).all(1)
        table = np.array([[iou(a, box) for a in anchors] for box in batch["boxes"][image]]) * inside
        positive = (table.max(0) >= 0.5) | np.isclose(table, table.max(1)[:, None]).any(0)
        targets = np.eye(4)[batch["labels"][image][table.argmax(0)]] * positive[:, None]
        losses = optax.sigmoid_focal_loss(logits[image], targets, alpha=0.25).sum(1)
        focal += losses[positive | (inside & (table.max(0) < 0.4))].sum()
        matched = batch["boxes"][image][table.argmax(0)]
        regression += np.abs(hj.detection.encode_boxes(matched, anchors))[positive].sum()
        positives += positive.sum()
    divisor = 2 * (0.9 * previous + 0.1 * positives / 2) if previous else positives

    def terms(logits):
        return task.loss(FixedOutputs(task.config, logits, previous), batch, None)[1]

    found = jax.jit(jax.vmap(terms, axis_name=devices.AXIS))(logits[None])
    assert found["class_loss"].item() == pytest.approx(float(focal / divisor), rel=1e-5)
    assert found["box_loss"].item() == pytest.approx(float(regression / divisor), rel=1e-5)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.slow
def test_bfloat16_keeps_losses_and_weights_in_float32_even_on_empty_images(boxes, detector):
    task = DetectionTask(tiny_config(detector, boxes, "--config.compute_dtype=bfloat16"))
    model_def = ModelDef(task.create_model)
    batch = task.data.train.load(BatchRequest(np.arange(2), training=True))
    batch["labels"][:], batch["boxes"][:] = -1, 0

    def loss(weights):
        model = model_def.merge(weights, key=jax.random.key(0), axis_name=devices.AXIS)
        assert {x.dtype.name for x in model.features(batch["images"], batch["sizes"])} == {
            "bfloat16"
        }
        value, terms = task.loss(model, batch, jax.random.split(jax.random.key(0), 2))
        return value, (terms, weights_of(model))

    step = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), axis_name=devices.AXIS))
    outputs = step(
        jax.tree.map(lambda x: np.asarray(x)[None], initial_weights(task.create_model, 0))
    )
    chex.assert_type(jax.tree.leaves(outputs), jnp.float32)
    chex.assert_tree_all_finite(outputs)
    terms = outputs[1][0]
    assert terms["box_loss"] == 0 < terms["class_loss"]


@pytest.mark.parametrize(
    ("name", "millions"),
    [("retinanet_coco", 37.9), ("faster_rcnn_coco", 41.7)],
)
@pytest.mark.slow
def test_the_full_size_detectors_have_the_parameters_of_detectron2(name, millions):
    task = DetectionTask(load_config(name), hj.load_hierarchy("coco"))
    model_def = ModelDef(task.create_model)
    # Detectron2 keeps frozen norms as buffers, and counts the frozen convolutions.
    sizes = {name: shape.size for name, shape in model_def.shapes.items() if ".norm." not in name}
    assert round(sum(sizes.values()) / 1e6, 1) == millions
    frozen = set(sizes) - model_def.trained - {"mean_positives"}
    assert frozen == {n for n in sizes if n.startswith(("backbone.stem.", "backbone.stages.0."))}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("model.pyramid=(3,5)", "count up by one"),
        (
            "model.pyramid=(4,5)",
            r"stride 16, .* stage of the backbone. Its strides are \(2, 4, 8\)",
        ),
        ("model.frozen_norm=True", "cannot be frozen"),
        ("model.anchors.negative_below=0.9", "must not exceed"),
        ("data.short_sides=()", "at least one value"),
        ("inference.levels=8", "the hierarchy has 2"),
    ],
)
def test_settings_that_cannot_work_are_refused(boxes, tmp_path, flag, message):
    with pytest.raises(hj.InputError, match=message):
        train(tiny_config("retinanet", boxes, f"--config.{flag}"), tmp_path)
