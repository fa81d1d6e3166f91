from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from hierjax import InputError
from hierjax.models.backbones import create_backbone
from hierjax.models.classifier import pooled_features
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import ModelDef, initial_weights


def pretrained_weights(name, source):
    return initial_weights(lambda rngs: create_backbone(name, weights=source, rngs=rngs), 0)


def model_def_of(name, **options):
    return ModelDef(lambda rngs: create_backbone(name, rngs=rngs, **options))


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_imagenet_weights_give_timms_logits(name):
    # The expected logits are those of timm's own `a1_in1k` models, in PyTorch, on this image.
    y, x, c = np.meshgrid(np.arange(96), np.arange(80), np.arange(3), indexing="ij")
    image = ((x * x + 3 * y * (c + 1) + x * y // 4 + 50 * c) % 256).astype(np.uint8)
    model_def = model_def_of(name)
    forward = jax.jit(lambda weights: pooled_features(model_def.merge(weights), image[None]))
    with jax.default_matmul_precision("highest"):
        features = np.asarray(forward(pretrained_weights(name, "imagenet"))[0])
    head = read_timm_file(name, "imagenet")
    expected = np.load(Path(__file__).with_name("timm_logits.npz"))[name]
    np.testing.assert_allclose(head["fc.weight"] @ features + head["fc.bias"], expected, atol=1e-3)


@pytest.mark.parametrize(("name", "count"), [("resnet34", 21_284_672), ("resnet101", 42_500_160)])
def test_other_depths_have_timms_parameter_count(name, count):
    model_def = model_def_of(name)
    assert sum(model_def.shapes[key].size for key in model_def.trained) == count


def test_a_local_file_loads_and_another_depth_is_refused(tmp_path):
    tensors, path = read_timm_file("resnet18", "imagenet"), str(tmp_path / "mine.safetensors")
    safetensors.numpy.save_file(tensors, path)
    weights = pretrained_weights("resnet18", path)
    np.testing.assert_array_equal(weights["stem.norm.var"], tensors["bn1.running_var"])
    with pytest.raises(InputError, match=r"no timm resnet34: layer1\.2"):
        pretrained_weights("resnet34", path)
    safetensors.numpy.save_file(tensors | {"layer1.2.conv1.weight": np.zeros(1)}, path)
    with pytest.raises(InputError, match=r"layer1\.2.* should be absent"):
        pretrained_weights("resnet18", path)


@pytest.mark.parametrize(
    ("name", "message"), [("a.pth", "pickle"), ("a.safetensors", "Cannot read")]
)
def test_other_files_are_refused(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"not weights")
    with pytest.raises(InputError, match=message):
        pretrained_weights("resnet18", str(tmp_path / name))


def test_frozen_layers_are_not_trained():
    trained = model_def_of("resnet18", frozen_norm=True, frozen_stages=1).trained
    assert all(name.endswith("conv.kernel") for name in trained)
    assert {name.split(".")[1] for name in trained} == {"1", "2", "3"}
