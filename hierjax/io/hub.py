"""A pretrained model's files: in a Hugging Face repository, in a folder, or beside its weights."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
import tqdm

from hierjax.errors import InputError
from hierjax.io.documents import read_json

WEIGHTS = "model.safetensors"

_PICKLES = (".pt", ".pth", ".bin")


def find_model_file(source: str, name: str = WEIGHTS) -> str:
    """The local path of one of a model's files, which is downloaded if `source` is a repository."""
    if source.endswith(_PICKLES):
        raise InputError(
            f"{source} is a pickle, which hierjax never opens. Convert it where you have PyTorch: "
            "safetensors.torch.save_file(torch.load(FILE), 'model.safetensors')."
        )
    if os.path.isdir(source):
        return os.path.join(source, name)
    if source.endswith(".safetensors") or os.path.exists(source):
        return source if name == WEIGHTS else os.path.join(os.path.dirname(source), name)
    return _download(source, name)


def read_tensors(source: str) -> dict[str, np.ndarray]:
    path = find_model_file(source)
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read the weights in {path}: {error}.") from error


def find_model_folder(source: str, patterns: Sequence[str]) -> str:
    """A local folder with those of a model's files that match, for files that it may lack."""
    if source.endswith((".safetensors", *_PICKLES)) or os.path.exists(source):
        return os.path.dirname(find_model_file(source))
    return _download(source, tuple(patterns))


def read_config(source: str, name: str = "config.json") -> dict[str, Any]:
    """One of the JSON files that describe a model."""
    path = find_model_file(source, name)
    if not os.path.exists(path):
        raise InputError(
            f"{path} does not exist. A transformer's weights do not tell its heads or how its "
            f"inputs are prepared, so keep the repository's {name} beside them."
        )
    if not isinstance(config := read_json(path), dict):
        raise InputError(f"{path} is no model's config.")
    return config


def check_tensors(
    source: str, tensors: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Refuses tensors that are not just those in `shapes`."""
    for name in sorted(shapes.keys() | tensors.keys()):
        found = tensors[name].shape if name in tensors else "absent"
        if found != shapes.get(name):
            raise InputError(
                f"The weights of {source} do not fit its config.json: {name} is {found}, and "
                f"should be {shapes.get(name, 'absent')}."
            )


def join_attention(tensors: dict[str, np.ndarray]) -> None:
    """Makes one layer `qkv` of each block's `query`, `key` and `value`."""
    for query in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        tensors[query.replace("query", "qkv")] = np.concatenate(parts, -1)


class _HiddenBar(tqdm.tqdm):
    """The hub would draw a bar at every start, even for a few small files that are cached."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


@functools.cache
def _download(repository: str, wanted: str | tuple[str, ...]) -> str:
    """The path of one file, or of the folder with the files that match some patterns."""
    import huggingface_hub  # Slow to import, and not needed for a local file.

    try:
        if isinstance(wanted, str):
            return huggingface_hub.hf_hub_download(repository, wanted)
        return huggingface_hub.snapshot_download(
            repository, allow_patterns=list(wanted), tqdm_class=_HiddenBar
        )
    except (OSError, ValueError) as error:
        name = wanted if isinstance(wanted, str) else wanted[0]
        raise InputError(
            f"Cannot get {name} of {repository} from the Hugging Face hub "
            f"({str(error).splitlines()[0]}). Check the name, or give a local folder or "
            ".safetensors file, in a config as config.model.weights."
        ) from error
