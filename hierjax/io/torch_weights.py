"""Tensors that PyTorch saved as safetensors, under hierjax's names and in Flax's layouts."""

import re
from collections.abc import Mapping

import numpy as np

from hierjax.io.hub import read_tensors


def read_flax_tensors(
    source: str, renamings: Mapping[str, str], unused: str
) -> dict[str, np.ndarray]:
    """A model's tensors in float32, without those whose new name matches the pattern `unused`."""
    stored, tensors = read_tensors(source), {}
    for stored_name in list(stored):
        name, tensor = renamed(stored_name, renamings), stored.pop(stored_name)
        if tensor.ndim == 4:  # A convolution.
            tensor = tensor.transpose(2, 3, 1, 0)
        elif name.endswith("kernel"):
            tensor = tensor.T
        if not re.match(unused, name):
            tensors[name] = np.ascontiguousarray(tensor, np.float32)
    return tensors


def renamed(name: str, renamings: Mapping[str, str]) -> str:
    """The name after each pattern in turn has been replaced."""
    for pattern, replacement in renamings.items():
        name = re.sub(pattern, replacement, name)
    return name


def join_attention(tensors: dict[str, np.ndarray]) -> None:
    """Makes one layer `qkv` of each block's `query`, `key` and `value`."""
    for query in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        tensors[query.replace("query", "qkv")] = np.concatenate(parts, -1)
