"""A ResNet sees pixels as its own config.json says, and a stored run as it always did."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from hierjax import InputError
from hierjax.config.parsing import load_config
from hierjax.config.resolution import resolved
from hierjax.models.backbones import create_backbone
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import ModelDef, initial_weights
from hierjax.training import load_run, train
from hierjax.training.export import export_run
from tests.photos import tiny_classifier

MEAN, STD = (0.5, 0.4, 0.3), (0.5, 0.5, 0.5)


def describe(folder, **stated):
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18", **stated}))


@pytest.fixture
def weights(tmp_path):
    (folder := tmp_path / "weights").mkdir()
    safetensors.numpy.save_file(
        read_timm_file("resnet18", "imagenet"), folder / "model.safetensors"
    )
    return folder


def resnet_config(photos, weights, **changes):
    config = tiny_classifier(photos, **changes)
    config.model.backbone, config.model.weights = "resnet18", str(weights)
    config.data.image_size, config.data.eval_crop = 32, 1.0
    config.optimizer.learning_rate = 0.001
    return config


@pytest.mark.parametrize("frozen", [True, False])
def test_a_run_answers_as_its_export_does_on_pixels_scaled_by_hand(
    photos, weights, tmp_path, frozen
):
    describe(weights, pretrained_cfg={"mean": MEAN, "std": [0.5]})
    config = resnet_config(photos, weights, steps=2)
    config.model.frozen = frozen
    train(config, tmp_path / "run", report=False)
    (weights / "config.json").unlink()  # The run has stored what it needs.
    export_run(run := load_run(tmp_path / "run"), tmp_path / "export")
    stated = json.loads((tmp_path / "export/config.json").read_text())["pretrained_cfg"]
    assert (tuple(stated["mean"]), tuple(stated["std"])) == (MEAN, STD)

    def backbone(rngs):
        return create_backbone("resnet18", weights=str(tmp_path / "export"), rngs=rngs)

    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    scaled = np.float32((pixels[None] / 255 - MEAN) / STD)
    forward = jax.jit(lambda weights: ModelDef(backbone).merge(weights)(scaled)[-1].mean((1, 2)))
    head = safetensors.numpy.load_file(tmp_path / "export/model.safetensors")
    logits = forward(initial_weights(backbone, 0)) @ head["fc.weight"].T + head["fc.bias"]
    found = run.probabilities(Image.fromarray(pixels))
    np.testing.assert_allclose(found, jax.nn.softmax(logits), atol=1e-4)


def test_a_run_that_began_with_imagenets_statistics_keeps_them(photos, weights, tmp_path):
    config = resnet_config(photos, weights, steps=2)
    config.model.frozen = True
    train(config, tmp_path / "run", report=False)
    describe(weights, mean=MEAN, std=STD)
    config.steps = 3
    train(config, tmp_path / "run", report=False)
    run = load_run(tmp_path / "run")
    assert (run.step, run.config.model.pixel_mean, run.config.model.pixel_std) == (3, (), ())


@pytest.mark.parametrize(
    ("name", "section"),
    [("image_folder", "model"), ("retinanet_coco", "model"), ("hcoc", "images")],
)
def test_every_resnet_takes_the_statistics_that_the_user_leaves_open(tmp_path, name, section):
    def model_of(config):
        return config.model if section == "model" else config.data.images

    describe(tmp_path, mean=MEAN, std=STD)
    model = model_of(config := load_config(name))
    model.backbone, model.weights, model.pixel_std = "resnet18", str(tmp_path), (1.0, 1.0, 1.0)
    if name == "retinanet_coco":
        model.weights_format = "timm"
    assert model_of(resolved(config)).pixel_statistics == (MEAN, (1, 1, 1))

    describe(tmp_path, mean="grey")
    with pytest.raises(InputError, match="mean and std must be"):
        resolved(config)
