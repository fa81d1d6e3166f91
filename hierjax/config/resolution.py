"""Completes a config with what its files say, before a run stores it."""

import glob
import os
from typing import Any, TypeVar

from hierjax.config.common import RunConfig
from hierjax.io.hub import read_pixel_statistics
from hierjax.paths import file_of
from hierjax.settings.models import IMAGENET_STATISTICS, DetectorSettings, PixelSettings
from hierjax.settings.schema import copy_config, settings, walk

C = TypeVar("C", bound=RunConfig)


def resolved(config: C) -> C:
    """A copy of `config` with absolute paths, and with the pixel statistics of its ResNets."""
    config = with_absolute_paths(config)
    for item in walk(config):
        if isinstance(item.value, PixelSettings):
            _take_pixel_statistics(item.value)
    return config


def with_absolute_paths(config: C) -> C:
    """A copy of `config` that finds its files from any working directory."""
    config = copy_config(config)
    for item in settings(config):
        if item.rules.path and isinstance(item.value, str | os.PathLike):
            path = os.path.expanduser(item.value)
            # A bare word such as "train" or "coco" is a name, even if a folder is called that too.
            is_name = item.path[-1] not in ("path", "init_from") and path.isidentifier()
            # The path of the data may also be the start of the names of a table's splits.
            is_start = (
                path and item.name == "data.path" and glob.glob(glob.escape(path) + "[-_. ]*")
            )
            is_local = is_start or os.path.exists(file_of(path))
            item.set(os.path.abspath(path) if is_local and not is_name else os.fspath(item.value))
    return config


def _take_pixel_statistics(model: Any) -> None:
    if isinstance(model, DetectorSettings) and (
        model.detector == "detr" or model.is_from_detectron2
    ):
        return
    is_resnet = isinstance(model.backbone, str) and model.backbone.startswith("resnet")
    if is_resnet and model.weights not in ("", "imagenet"):
        stated = read_pixel_statistics(os.fspath(model.weights))
        for name, usual in zip(("mean", "std"), IMAGENET_STATISTICS, strict=True):
            if stated.get(name, usual) != usual and not getattr(model, f"pixel_{name}"):
                setattr(model, f"pixel_{name}", stated[name])
