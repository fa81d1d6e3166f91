"""A pretrained model's files: in a Hugging Face repository, in a folder, or beside its weights."""

import functools
import os

import numpy as np
import safetensors.numpy

from hierjax.errors import InputError

WEIGHTS = "model.safetensors"


def find_model_file(source: str, name: str = WEIGHTS) -> str:
    """The local path of one of a model's files, which is downloaded if `source` is a repository."""
    if source.endswith((".pt", ".pth", ".bin")):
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


@functools.cache
def _download(repository: str, name: str) -> str:
    import huggingface_hub  # Slow to import, and not needed for a local file.

    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot get {name} of {repository} from the Hugging Face hub "
            f"({str(error).splitlines()[0]}). Check the name, or set config.model.weights to a "
            "local .safetensors file."
        ) from error
