"""`config.loss.implementation` trains through a loss's formula instead of its fast kernel."""

import re

import chex
import jax
import numpy as np
import pytest

from hierjax import InputError, devices
from hierjax.data.batches import BatchRequest
from hierjax.models.weights import ModelDef
from hierjax.settings.loss import ClassificationLossConfig
from hierjax.training import load_config, load_run, train
from hierjax.training.logs import read_log
from hierjax.training.tasks.create import create_task
from tests.boxes import tiny_config, write_boxes
from tests.vectors import tiny_head

# Each case's aggregator, by the name of its jitted function in `aggregation.py`.
AGGREGATORS = {
    "leaf_focused": "_log_sum",
    "focal": "_union",
    "hxe_0.5": "_log_sum",
    "conditional": "_log_sum",
    "retinanet": "_union",
    "faster_rcnn": "_log_sum",
}


@pytest.fixture(scope="module")
def config_of(vectors, tmp_path_factory):
    boxes = write_boxes(tmp_path_factory.mktemp("boxes"), train=6)

    def config_of(case, implementation):
        changes = {"loss.implementation": implementation, "steps": 4, "log_every": 1}
        if case in ("retinanet", "faster_rcnn"):
            return tiny_config(case, boxes, *(f"--config.{k}={v}" for k, v in changes.items()))
        return tiny_head(vectors, case, **changes)

    return config_of


@pytest.mark.parametrize("case", ["leaf_focused", "focal", "retinanet", "faster_rcnn"])
@pytest.mark.usefixtures("without_pages")
def test_both_implementations_give_the_same_losses_and_gradients(config_of, case, tmp_path):
    def steps(implementation):
        train(config_of(case, implementation), tmp_path / implementation)
        rows = read_log(tmp_path / implementation)
        names = "train/loss", "train/gradient_norm"
        return np.array([[row[name] for name in names] for row in rows if names[0] in row])

    fast = steps("auto")
    chex.assert_shape(fast, (4, 2))
    chex.assert_trees_all_close(steps("reference"), fast, rtol=1e-4)


@pytest.mark.parametrize(("case", "aggregator"), AGGREGATORS.items())
def test_the_setting_chooses_between_the_aggregator_and_the_kernel(config_of, case, aggregator):
    def called_by(implementation):
        task = create_task(config_of(case, implementation))
        model_def, keys = ModelDef(task.create_model), jax.random.split(jax.random.key(0), 2)
        batch = task.data.train.load(BatchRequest(np.arange(2), training=True))

        def loss(weights):
            return task.loss(model_def.merge(weights, key=keys[0]), batch, keys)

        jaxpr = jax.make_jaxpr(lambda w: devices.call_alone(loss, w))(model_def.shapes)
        # `rowwise_loss` gives each kernel to JAX under the name "value".
        return set(re.findall(rf"\bname=({aggregator}|value)\b", str(jaxpr)))

    assert called_by("reference") == {aggregator}
    assert called_by("auto") == {"value"}


@pytest.mark.parametrize("name", ["multilabel", "soft_labels", "logit_sum"])
def test_a_loss_with_one_implementation_refuses_the_setting(vectors, tmp_path, name):
    config = tiny_head(vectors)
    config.loss = ClassificationLossConfig(name=name, implementation="reference")
    with pytest.raises(InputError, match=f"'{name}' takes no config.loss.implementation"):
        train(config, tmp_path)


@pytest.mark.parametrize("name", ["embeddings:hie", "embeddings:bilt", "table", "hcoc"])
def test_a_config_without_a_built_in_loss_refuses_the_setting(name):
    with pytest.raises(InputError, match="loss"):
        load_config(name, ["--config.loss.implementation=reference"])


@pytest.mark.usefixtures("without_pages")
def test_a_run_can_be_resumed_with_the_other_implementation(vectors, tmp_path):
    train(tiny_head(vectors, "leaf_focused", steps=2), tmp_path)
    train(
        tiny_head(vectors, "leaf_focused", steps=4, **{"loss.implementation": "reference"}),
        tmp_path,
    )
    assert load_run(tmp_path).config.loss.implementation == "reference"
    assert read_log(tmp_path)[-1]["step"] == 4
