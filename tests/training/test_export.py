import json

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import hierjax as hj
from hierjax.cli import main
from hierjax.models.backbones import create_backbone
from hierjax.models.classifier import pooled_features
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import ModelDef, initial_weights
from hierjax.training import load_run
from tests.release import examples


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return examples.unpack("a0b402e", tmp_path_factory.mktemp("stored"))


def export(workdir, output):
    assert main(["export", f"--workdir={workdir}", f"--output={output}"]) == 0
    documents = (
        json.loads((output / f"{name}.json").read_text()) for name in ("config", "preprocessing")
    )
    return safetensors.numpy.load_file(output / "model.safetensors"), *documents


def test_a_frozen_resnet_becomes_one_timm_model_with_the_runs_probabilities(stored, tmp_path):
    tensors, description, preprocessing = export(stored / "frozen", tmp_path)
    timms = read_timm_file("resnet18", "imagenet")
    assert tensors.keys() == {name for name in timms if "num_batches_tracked" not in name}
    np.testing.assert_array_equal(tensors["layer2.0.conv1.weight"], timms["layer2.0.conv1.weight"])
    assert (description["architecture"], description["probabilities"]) == ("resnet18", "softmax")

    def backbone(rngs):
        return create_backbone("resnet18", weights=str(tmp_path), rngs=rngs)

    file = stored / "photos/train/oak/oak2.png"
    side, size = 20 * preprocessing["crop_pct"], preprocessing["input_size"][1:]
    box = (12 - side / 2, 10 - side / 2, 12 + side / 2, 10 + side / 2)
    pixels = np.asarray(Image.open(file).resize(size, Image.Resampling.BICUBIC, box))[None]
    forward = jax.jit(lambda weights: pooled_features(ModelDef(backbone).merge(weights), pixels))
    logits = forward(initial_weights(backbone, 0)) @ tensors["fc.weight"].T + tensors["fc.bias"]
    run = load_run(stored / "frozen")
    np.testing.assert_allclose(run.probabilities(file), jax.nn.softmax(logits), atol=1e-4)
    assert tuple((tmp_path / "classes.txt").read_text().split()) == run.hierarchy.classes
    assert hj.load_hierarchy(tmp_path / "hierarchy.json") == run.hierarchy


@pytest.mark.parametrize("name", ["focal", "faster_rcnn"])
def test_other_networks_keep_the_names_of_their_checkpoints(stored, tmp_path, name):
    tensors, _, preprocessing = export(stored / name, tmp_path)
    chex.assert_trees_all_equal(tensors, dict(load_run(stored / name).predictor.weights))
    assert preprocessing["mean"] == [0.485, 0.456, 0.406]


def test_an_hcoc_tree_has_each_nodes_layers(stored, tmp_path):
    tensors, description, preprocessing = export(stored / "hcoc", tmp_path)
    run = load_run(stored / "hcoc")
    last = len(description["nodes"]) - 1
    np.testing.assert_array_equal(
        tensors[f"nodes.{last}.layers.1.bias"], run.model.nodes_[-1].layers[1][1]
    )
    assert preprocessing["columns"] == ["a", "b", "c"]
    rows = np.eye(3)
    np.testing.assert_allclose(run.probabilities(rows), run.model.predict_proba(rows), atol=1e-6)


def test_only_an_earlier_export_is_overwritten(stored, tmp_path, capsys):
    for _ in range(2):
        export(stored / "classifier", tmp_path)
    assert main(["export", f"--workdir={stored}/classifier", f"--output={stored}/classifier"]) == 2
    assert "is not an export" in capsys.readouterr().err
