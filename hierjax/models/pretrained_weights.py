"""Puts pretrained weights into a model, and gives a ResNet's under timm's names."""

import numpy as np
from flax import nnx

from hierjax.errors import InputError
from hierjax.io.hub import read_tensors
from hierjax.io.torch_weights import read_flax_tensors
from hierjax.models.weights import Weights, check_shapes, set_weights, weights_of

_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_UNUSED = r"fc\.|.*num_batches_tracked$"


def load_weights(model: nnx.Module, tensors: dict[str, np.ndarray], source: str) -> None:
    """Puts the tensors of `source`, which have our names, into the model of its config."""
    check_shapes(weights_of(model), tensors, f"The weights of {source} do not fit its config.json")
    set_weights(model, tensors)


def load_timm_weights(model: nnx.Module, backbone: str, source: str) -> None:
    """Puts pretrained weights into a backbone.

    Args:
      model: The backbone.
      backbone: Its name, such as "resnet50".
      source: "imagenet" for timm's `a1_in1k`, a Hugging Face repository or a `.safetensors` file.
    """
    tensors = read_flax_tensors(weights_source(backbone, source), {}, _UNUSED)
    problem, initial = f"{source} holds no timm {backbone}", weights_of(model)
    if any(name.endswith("cls_token") for name in tensors):
        raise InputError(
            f"{problem}. For a transformer, use the variant vit or config.model.backbone=vit."
        )
    check_shapes({timm_name(name): array for name, array in initial.items()}, tensors, problem)
    set_weights(model, {name: tensors[timm_name(name)] for name in initial})


def as_timm_tensors(weights: Weights) -> dict[str, np.ndarray]:
    """A ResNet's weights under timm's names and in PyTorch's layout."""
    return {
        timm_name(name): array.transpose(3, 2, 0, 1) if array.ndim == 4 else array
        for name, array in weights.items()
    }


def read_timm_file(backbone: str, source: str) -> dict[str, np.ndarray]:
    """The tensors of `source` under timm's names, the ImageNet head `fc` among them."""
    return read_tensors(weights_source(backbone, source))


def weights_source(backbone: str, source: str) -> str:
    """The repository that "imagenet" stands for. Any other source stays as it is."""
    repository = "google/vit-base-patch16-224" if backbone == "vit" else f"timm/{backbone}.a1_in1k"
    return repository if source == "imagenet" else source


def timm_name(name: str) -> str:
    """What timm calls a ResNet's weight. Any other name stays as it is."""
    *path, layer, array = name.split(".")
    is_conv = layer == "conv"
    match path:
        case ["stages", stage, block, "layers", position]:
            kind = "conv" if is_conv else "bn"
            module = f"layer{int(stage) + 1}.{block}.{kind}{int(position) + 1}"
        case ["stages", stage, block, "shortcut"]:
            module = f"layer{int(stage) + 1}.{block}.downsample.{0 if is_conv else 1}"
        case ["stem"]:
            module = "conv1" if is_conv else "bn1"
        case _:
            return name
    return f"{module}.{'weight' if is_conv else _NORM_NAMES[array]}"
