"""A pretrained model's files: in a Hugging Face repository, in a folder, or beside its weights.

A repository may name a branch, a tag or a commit, as in `facebook/dinov2-small@ed25f3a`.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import safetensors.numpy

from hierjax.errors import InputError
from hierjax.io.documents import read_json
from hierjax.io.progress import HiddenBar

WEIGHTS = "model.safetensors"

_INDEX = f"{WEIGHTS}.index.json"  # It lists the shards of weights that are kept in several files.
_PICKLES = (".pt", ".pth", ".bin")


def find_model_file(source: str, name: str = WEIGHTS) -> str:
    """The local path of one of a model's files, which is downloaded if `source` is a repository.

    For weights in shards, it is the path of their index.
    """
    if source.endswith(_PICKLES):
        raise InputError(
            f"{source} is a pickle, which hierjax never opens. Convert it where you have PyTorch: "
            "safetensors.torch.save_file(torch.load(FILE), 'model.safetensors')."
        )
    if os.path.isdir(source):
        paths = [os.path.join(source, file) for file in _alternatives(name)]
        return next(filter(os.path.exists, paths), paths[0])
    if source.endswith(".safetensors") or os.path.exists(source):
        return source if name == WEIGHTS else os.path.join(os.path.dirname(source), name)
    return _download(source, name)


def read_tensors(source: str) -> dict[str, np.ndarray]:
    paths = [find_model_file(source)]
    if paths[0].endswith(_INDEX):
        shards = read_config(paths[0], _INDEX).get("weight_map")
        if not isinstance(shards, dict):
            raise InputError(f"{paths[0]} has no weight_map, which would list the shards.")
        names = sorted({os.path.basename(str(name)) for name in shards.values()})
        paths = [find_model_file(source, name) for name in names]
    tensors: dict[str, np.ndarray] = {}
    for path in paths:
        try:
            tensors |= safetensors.numpy.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"Cannot read the weights in {path}: {error}.") from error
    return tensors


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


def read_pixel_statistics(source: str) -> dict[str, tuple[float, ...]]:
    """The "mean" and "std" of a timm model's inputs, if its weights come with a config.json."""
    path = os.path.join(find_model_folder(source, ["config.json"]), "config.json")
    config = read_config(path) if os.path.exists(path) else {}
    stated = config.get("pretrained_cfg", config) if "architecture" in config else {}
    try:
        return {name: per_channel(stated[name]) for name in ("mean", "std") if name in stated}
    except (TypeError, ValueError):
        raise InputError(f"In {path}, mean and std must be one or three numbers.") from None


def per_channel(values: npt.ArrayLike) -> tuple[float, ...]:
    """One number or three, as three."""
    return tuple(np.broadcast_to(np.asarray(values, float), 3).tolist())


@contextlib.contextmanager
def interpreting_config(source: str, kind: str) -> Iterator[None]:
    """Names `source` in any error that arises while its config is read as that of a `kind`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source} is no {kind} that hierjax knows: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"The config of {source} lacks a setting, or has a bad one: {error}."
        ) from None


def _alternatives(name: str) -> tuple[str, ...]:
    return (WEIGHTS, _INDEX) if name == WEIGHTS else (name,)


@functools.cache
def _download(source: str, wanted: str | tuple[str, ...]) -> str:
    """The path of one file, or of the folder with the files that match some patterns."""
    import huggingface_hub  # Slow to import, and not needed for a local file.
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, pinned = source.partition("@")
    revision = pinned or None
    try:
        if not isinstance(wanted, str):
            return huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=list(wanted), tqdm_class=HiddenBar
            )
        *others, last = _alternatives(wanted)
        for name in others:
            with contextlib.suppress(EntryNotFoundError):
                return huggingface_hub.hf_hub_download(repository, name, revision=revision)
        return huggingface_hub.hf_hub_download(repository, last, revision=revision)
    except Exception as error:  # Its HTTP clients, which change with its version, share no class.
        name = wanted if isinstance(wanted, str) else wanted[0]
        raise InputError(
            f"Cannot get {name} of {source} from the Hugging Face hub. {_advice(error)} Or give a "
            "local folder or .safetensors file, in a config as config.model.weights."
        ) from error


def _advice(error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):  # It only says that nothing is cached.
        error = error.__cause__ or error
    cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
    if isinstance(error, errors.GatedRepoError):
        return "It is gated: accept its terms on its page there, and log in with `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return "It has no such branch, tag or commit."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "Check the name. If the repository is private, log in with `hf auth login`."
    if getattr(getattr(error, "response", None), "status_code", None) == 404:
        return "The repository has no such file."
    return f"The download failed ({cause}). Check the network, and try again."
