"""timm's ResNet weights, read and written without PyTorch."""

import re

import numpy as np
from flax import nnx

from hierjax.errors import InputError
from hierjax.io.hub import read_tensors
from hierjax.models.weights import Weights, set_weights, weights_of

_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def load_timm_weights(model: nnx.Module, backbone: str, source: str) -> None:
    """Puts pretrained weights into a backbone.

    Args:
      model: The backbone.
      backbone: Its name, such as "resnet50".
      source: "imagenet" for timm's `a1_in1k`, a Hugging Face repository or a `.safetensors` file.
    """
    tensors = read_timm_file(backbone, source)
    weights = {}
    for name, initial in weights_of(model).items():
        tensor = tensors.pop(timm_name(name), None)
        if tensor is not None and tensor.ndim == 4:
            tensor = tensor.transpose(2, 3, 1, 0)
        if tensor is None or tensor.shape != initial.shape:
            message = f"{source} holds no timm {backbone}: {timm_name(name)} does not fit."
            if any(key.endswith("cls_token") for key in tensors):
                message += " For a transformer, use the variant vit or config.model.backbone=vit."
            raise InputError(message)
        weights[name] = np.ascontiguousarray(tensor, np.float32)
    # A deeper ResNet holds every tensor of a shallower one.
    surplus = [name for name in tensors if not re.match(r"fc\.|.*num_batches_tracked$", name)]
    if surplus:
        raise InputError(f"{source} holds no timm {backbone}: it also has {min(surplus)}.")
    set_weights(model, weights)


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
    *path, layer, array = name.split(".")
    is_conv = layer == "conv"
    match path:
        case ["stages", stage, block, "layers", position]:
            kind = "conv" if is_conv else "bn"
            module = f"layer{int(stage) + 1}.{block}.{kind}{int(position) + 1}"
        case ["stages", stage, block, "shortcut"]:
            module = f"layer{int(stage) + 1}.{block}.downsample.{0 if is_conv else 1}"
        case _:
            module = "conv1" if is_conv else "bn1"
    return f"{module}.{'weight' if is_conv else _NORM_NAMES[array]}"
