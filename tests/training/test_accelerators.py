"""What can be checked of accelerators and pods without one, for every gradient task."""

import re

import jax
import jax.export
import numpy as np
import pytest

from hierjax import devices
from hierjax.data.batches import evaluation_batches, training_batches
from hierjax.models.weights import ModelDef
from hierjax.training.tasks.create import create_task
from hierjax.training.train_step import create_train_state, make_eval_step, make_train_step
from tests.boxes import tiny_config, write_boxes
from tests.photos import tiny_classifier
from tests.training.processes import assert_same_run, run, train_command, two_hosts

DETECTORS = ["retinanet", "faster_rcnn"]


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return write_boxes(tmp_path_factory.mktemp("boxes"))


@pytest.mark.parametrize("kind", ["classifier", *DETECTORS])
def test_steps_lower_for_tpu_and_cuda(photos, boxes, kind):
    config = tiny_classifier(photos) if kind == "classifier" else tiny_config(kind, boxes)
    config.compute_dtype = "bfloat16"
    task = create_task(config)
    model_def = ModelDef(task.create_model)
    state = create_train_state(model_def, model_def.zeros(), config)
    state, stop = devices.replicate((state, np.float32(0)))
    with (
        training_batches(task.data.train, config.batch_size, seed=0, steps=range(1)) as training,
        evaluation_batches(task.data.evaluation, config.batch_size) as evaluation,
    ):
        calls = [
            (make_train_step(task, model_def, config), state, next(training)),
            (make_eval_step(task, model_def), state.weights, next(evaluation)[1]),
        ]
    for step, first, batch in calls:
        export = jax.export.export(jax.jit(step), platforms=["tpu", "cuda"])
        text = export(first, devices.shard(batch), stop).mlir_module()
        assert re.search(r"stablehlo\.convolution.*xbf16>", text)
        assert not re.search(r"custom_call @\w*callback|f64>", text)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.slow
def test_a_detector_on_two_hosts_matches_one(boxes, tmp_path, detector):
    flags = [
        "--config.optimizer.name=sgd",
        "--config.log_every=1",
        "--config.inference.score_threshold=0",
    ]
    config = tiny_config(detector, boxes, *flags)
    run(train_command(config, tmp_path / "one"), devices=4)
    with two_hosts(train_command(config, tmp_path / "two"), devices=2) as hosts:
        for host in hosts:
            host.finish()
    assert_same_run(tmp_path / "two", tmp_path / "one", 1e-5)
