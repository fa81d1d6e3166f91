"""A trained model's weights as plain files, for use without hierjax."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from hierjax.config.classification import ClassifierConfig, ImageDataConfig
from hierjax.config.detection import DetectorConfig
from hierjax.config.stored import to_dict
from hierjax.errors import InputError
from hierjax.io import PathLike, write_bytes, write_json, write_text
from hierjax.models.backbones import transformer_spec
from hierjax.models.pretrained import as_timm_tensors
from hierjax.models.weights import Weights
from hierjax.settings.parts import custom_parts, is_custom
from hierjax.storage.formats import EXPORT

_TIMM_KEYS = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")


def export_run(run: Any, output: PathLike) -> list[str]:
    """Writes the weights, classes, hierarchy and preprocessing, and gives the files' names."""
    EXPORT.check_writable(output, "--output")
    classes = lines_of(run.hierarchy.classes)
    if run.config.task == "table" or getattr(run.predictor, "trained_on", {}).get("kinds"):
        raise InputError(
            "A run of the table config, or on categories or text, has no weights to export. Its "
            "model/ folder stands alone, and opens with the estimator's `load`. A table of numbers "
            "can be exported with --format onnx."
        )
    tensors, model, preprocessing = _of_hcoc(run) if run.config.task == "hcoc" else _of_network(run)
    description = {**EXPORT.header, "task": run.config.task, **model}
    description["settings"] = to_dict(run.config).get("model", {})
    arrays = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    with EXPORT.writing(output, "--output") as folder:
        write_bytes(folder / "model.safetensors", safetensors.numpy.save(arrays))
        write_text(folder / "classes.txt", classes)
        if run.config.task == "text":
            write_text(folder / "tokenizer.json", run.predictor.task.tokenizer.json)
        run.hierarchy.save(folder / "hierarchy.json")
        write_json(folder / "preprocessing.json", preprocessing)
        write_json(folder / "config.json", description)
        return sorted(path.name for path in folder.iterdir())


def lines_of(names: Sequence[str]) -> str:
    """The text of a file with a name on each line."""
    if broken := [name for name in names if "\n" in name or "\r" in name]:
        raise InputError(f"The name {broken[0]!r} holds a line break, so no line can list it.")
    return "".join(f"{name}\n" for name in names)


def _of_network(run: Any) -> tuple[Weights, dict[str, Any], dict[str, Any]]:
    config = run.config
    weights = {name: np.asarray(array) for name, array in run.predictor.weights.items()}
    backbone = getattr(config.model, "backbone", None)
    is_built_in = isinstance(config.model, ClassifierConfig | DetectorConfig)
    is_resnet = is_built_in and isinstance(backbone, str) and backbone.startswith("resnet")
    if config.task == "classification":  # timm's ResNet has one linear head, and nothing else.
        is_resnet = is_resnet and not (
            is_custom(config.model) or config.assemble or config.model.hidden
        )
    model = {"step": run.step, "own_parts": sorted(custom_parts(config))}
    if config.task == "detection":
        preprocessing = {
            "resize": "keep the shape",
            "short_side": config.data.eval_short_side,
            "max_long_side": config.data.max_long_side,
            "interpolation": "bilinear",
        }
    elif isinstance(config.data, ImageDataConfig) and run.predictor.task.signature.inputs is None:
        preprocessing = _centre_crop(
            run.predictor.task.crops.image_size, run.predictor.task.crops.eval_crop
        )
        if run.predictor.task.crops.stretch:
            preprocessing |= {"crop_mode": "squash", "interpolation": "bilinear"}
    else:
        preprocessing = {"inputs": run.predictor.task.signature.inputs}
    if white_level := getattr(config.data, "white_level", 0):
        preprocessing["white_level"] = white_level
    if is_built_in and backbone == "vit":
        spec = transformer_spec(config.model.weights)
        preprocessing |= _normalisation(spec.mean, spec.std)
        model["transformer"] = dataclasses.asdict(spec)
    elif is_built_in and backbone != "none":
        preprocessing |= _normalisation(*config.model.pixel_statistics)
    else:
        preprocessing["normalisation"] = "inside the model"

    if config.task == "text":
        model["encoder"] = dataclasses.asdict(run.predictor.task.tokenizer.spec)
    if config.task != "detection":
        if config.probabilities is not None:
            model["probabilities"] = "config.probabilities"
        elif run.predictor.task.head.num_outputs(run.hierarchy) != run.hierarchy.num_classes:
            model["probabilities"] = "exp(hierjax.conditional_log_softmax)"
        else:
            model["probabilities"] = run.predictor.task.signature.scores
    if not is_resnet:
        extractor = getattr(run.predictor.task, "extractor", None)
        return (
            weights | _prefixed("backbone.", extractor.weights if extractor else {}),
            model,
            preprocessing,
        )

    inner = {
        n.removeprefix("backbone."): weights.pop(n)
        for n in list(weights)
        if n.startswith("backbone.")
    }
    if config.task == "detection":
        return weights | _prefixed("backbone.", as_timm_tensors(inner)), model, preprocessing
    kernel, bias = weights["head.kernel"].astype(np.float64), weights["head.bias"]
    if config.model.frozen:  # The head takes over the scaling of its features.
        inner = run.predictor.task.extractor.weights
        kernel = kernel / weights["feature_std"][:, None]
        bias = bias - weights["feature_mean"] @ kernel
    head = {"fc.weight": kernel.T.astype(np.float32), "fc.bias": bias.astype(np.float32)}
    timm = {key: preprocessing[key] for key in _TIMM_KEYS if key in preprocessing}
    timm |= {"num_classes": len(bias), "first_conv": "conv1", "classifier": "fc"}
    model |= {"architecture": backbone, "num_classes": len(bias), "pretrained_cfg": timm}
    return as_timm_tensors(inner) | head, model, preprocessing


def _of_hcoc(run: Any) -> tuple[Weights, dict[str, Any], dict[str, Any]]:
    """Each node's layers, with the classes of its outputs and its clusters."""
    run.predictor.check_backbone()
    encoding, nodes = run.model._encoding.arrays, []
    if "projection" in encoding:
        raise InputError("A run on sparse rows has no export. Its model/ folder stands alone.")
    tensors = _prefixed("scaling.", encoding["scaling"])
    tensors |= {"gaps.medians": encoding["medians"], "gaps.flagged": encoding["flagged"]}
    for index, node in enumerate(run.model.nodes_):
        for position, (kernel, bias) in enumerate(node.layers):
            tensors |= _prefixed(
                f"nodes.{index}.layers.{position}.", {"kernel": kernel, "bias": bias}
            )
        clusters = [node.classes[members] for members in node.clusters.T]
        nodes.append(
            {
                "name": node.name,
                "parent": node.parent,
                "classes": node.classes,
                "clusters": clusters,
            }
        )
    preprocessing = {"scaling": "2 * arcsinh((x - scaling.centre) * scaling.inverse_spread / 2)"}
    preprocessing["gaps"] = "fill in gaps.medians; append 1 or 0 for each of gaps.flagged"
    images = run.config.data.images
    if images.backbone:
        tensors |= _prefixed(
            "backbone.", as_timm_tensors(run.predictor.task.data.extractor.weights)
        )
        preprocessing |= _centre_crop(images.image_size, images.crop)
        preprocessing |= _normalisation(*images.pixel_statistics)
    else:
        preprocessing["columns"] = run.predictor.trained_on["columns"]
    return tensors, {"nodes": nodes}, preprocessing


def _centre_crop(size: int, share: float) -> dict[str, Any]:
    return {
        "input_size": [3, size, size],
        "crop_pct": share,
        "crop_mode": "center",
        "interpolation": "bicubic",
    }


def _normalisation(mean: Sequence[float], std: Sequence[float]) -> dict[str, Any]:
    return {"normalisation": "(RGB / 255 - mean) / std", "mean": mean, "std": std}


def _prefixed(prefix: str, tensors: Weights) -> Weights:
    return {prefix + name: array for name, array in tensors.items()}
