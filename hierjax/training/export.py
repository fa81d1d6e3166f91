"""A trained model's weights as plain files, for use without hierjax."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from hierjax.config.classification import ClassifierConfig, ImageDataConfig
from hierjax.config.detection import DetectorConfig
from hierjax.config.stored import to_dict
from hierjax.errors import InputError
from hierjax.hcoc import HCOCClassifier
from hierjax.io.documents import write_json
from hierjax.models.backbones import transformer_spec
from hierjax.models.pretrained_weights import as_timm_tensors
from hierjax.models.weights import Weights
from hierjax.paths import PathLike, write_bytes, write_text
from hierjax.settings.parts import custom_parts, is_custom
from hierjax.storage.formats import EXPORT
from hierjax.training.predictors.estimator import EstimatorPredictor
from hierjax.training.predictors.network import ClassifierPredictor, DetectorPredictor
from hierjax.training.run import Run
from hierjax.training.tasks.classification import ClassificationTask
from hierjax.training.tasks.text import TextTask

Json = dict[str, object]

_TIMM_KEYS = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")


class _Export(NamedTuple):
    """The contents of model.safetensors, config.json, preprocessing.json and tokenizer.json."""

    tensors: Weights
    description: Json
    preprocessing: Json
    tokenizer: str = ""


def export_run(run: Run, output: PathLike) -> list[str]:
    """Writes the weights, classes, hierarchy and preprocessing, and returns the files' names."""
    EXPORT.check_writable(output, "--output")
    classes = lines_of(run.hierarchy.classes)
    description: Json = {**EXPORT.header, "task": run.config.task}
    if run.step is not None:
        description |= {"step": run.step, "own_parts": sorted(custom_parts(run.config))}
    match run.predictor:
        case ClassifierPredictor() as classifier:
            export = _of_classifier(classifier.task, classifier.weights)
        case DetectorPredictor() as detector:
            export = _of_detector(detector)
        case EstimatorPredictor() as estimator:
            export = _of_hcoc(estimator)
    description |= export.description | {"settings": to_dict(run.config).get("model", {})}
    arrays = {name: np.asarray(array, order="C") for name, array in export.tensors.items()}
    with EXPORT.writing(output, "--output") as folder:
        write_bytes(folder / "model.safetensors", safetensors.numpy.save(arrays))
        write_text(folder / "classes.txt", classes)
        if export.tokenizer:
            write_text(folder / "tokenizer.json", export.tokenizer)
        run.hierarchy.save(folder / "hierarchy.json")
        write_json(folder / "preprocessing.json", export.preprocessing)
        write_json(folder / "config.json", description)
        return sorted(path.name for path in folder.iterdir())


def lines_of(names: Sequence[str]) -> str:
    """The text of a file with a name on each line."""
    if broken := [name for name in names if "\n" in name or "\r" in name]:
        raise InputError(f"The name {broken[0]!r} holds a line break, so no line can list it.")
    return "".join(f"{name}\n" for name in names)


def _of_classifier(task: ClassificationTask, weights: Weights) -> _Export:
    config, model, hierarchy = task.config, task.config.model, task.hierarchy
    preprocessing: Json = {"inputs": task.signature.inputs}
    if isinstance(config.data, ImageDataConfig) and task.signature.inputs is None:
        preprocessing = _centre_crop(task.crops.image_size, task.crops.eval_crop)
        if task.crops.stretch:
            preprocessing |= {"crop_mode": "squash", "interpolation": "bilinear"}
    preprocessing |= _pixel_values(model, getattr(config.data, "white_level", 0))

    description: Json = {"probabilities": task.signature.scores}
    if config.probabilities is not None:
        description["probabilities"] = "config.probabilities"
    elif task.head.num_outputs(hierarchy) != hierarchy.num_classes:
        description["probabilities"] = "exp(hierjax.conditional_log_softmax)"
    if isinstance(model, ClassifierConfig) and model.backbone == "vit":
        description["transformer"] = dataclasses.asdict(transformer_spec(model.weights))

    tensors = weights | _prefixed("backbone.", task.extractor.weights if task.extractor else {})
    if isinstance(task, TextTask):
        description["encoder"] = dataclasses.asdict(task.tokenizer.spec)
        return _Export(tensors, description, preprocessing, task.tokenizer.json)
    if not _is_resnet(model) or is_custom(model) or config.assemble or model.hidden:
        return _Export(tensors, description, preprocessing)

    # A ResNet with one linear layer on it is written as timm's own model.
    kernel, bias = np.asarray(weights["head.kernel"], np.float64), np.asarray(weights["head.bias"])
    if model.frozen:  # The standardisation of the features is folded into the head.
        kernel = kernel / np.asarray(weights["feature_std"])[:, None]
        bias = bias - np.asarray(weights["feature_mean"]) @ kernel
    head = {"fc.weight": kernel.T.astype(np.float32), "fc.bias": bias.astype(np.float32)}
    timm = {key: preprocessing[key] for key in _TIMM_KEYS if key in preprocessing}
    timm |= {"num_classes": len(bias), "first_conv": "conv1", "classifier": "fc"}
    description |= {"architecture": model.backbone, "num_classes": len(bias)}
    description["pretrained_cfg"] = timm
    return _Export(_timm_backbone(tensors) | head, description, preprocessing)


def _of_detector(predictor: DetectorPredictor) -> _Export:
    config = predictor.task.config
    data, model, tensors = config.data, config.model, predictor.weights
    preprocessing: Json = {
        "resize": "keep the shape",
        "short_side": data.eval_short_side,
        "max_long_side": data.max_long_side,
        "interpolation": "bilinear",
    }
    if _is_resnet(model):
        rest = {name: x for name, x in tensors.items() if not name.startswith("backbone.")}
        tensors = rest | _prefixed("backbone.", _timm_backbone(tensors))
    return _Export(tensors, {}, preprocessing | _pixel_values(model, data.white_level))


def _of_hcoc(predictor: EstimatorPredictor) -> _Export:
    """Each node's layers, with the classes of its outputs and its clusters."""
    model, data = predictor.model, predictor.task.data
    if not isinstance(model, HCOCClassifier) or predictor.trained_on.get("kinds"):
        raise InputError(
            "A run of the table config, or on categories or text, has no weights to export. Its "
            "model/ folder stands alone, and opens with the estimator's `load`. A table of numbers "
            "can be exported with --format onnx."
        )
    predictor.check_backbone()
    encoding, nodes = model._encoding.arrays, []
    if "projection" in encoding:
        raise InputError("A run on sparse rows has no export. Its model/ folder stands alone.")
    tensors = _prefixed("scaling.", encoding["scaling"])
    tensors |= {"gaps.medians": encoding["medians"], "gaps.flagged": encoding["flagged"]}
    for index, node in enumerate(model.nodes_):
        for position, (kernel, bias) in enumerate(node.layers):
            prefix = f"nodes.{index}.layers.{position}."
            tensors |= _prefixed(prefix, {"kernel": kernel, "bias": bias})
        clusters = [node.classes[members] for members in node.clusters.T]
        place = {"name": node.name, "parent": node.parent}
        nodes.append(place | {"classes": node.classes, "clusters": clusters})
    preprocessing: Json = {
        "scaling": "2 * arcsinh((x - scaling.centre) * scaling.inverse_spread / 2)",
        "gaps": "fill in gaps.medians; append 1 or 0 for each of gaps.flagged",
    }
    if data.extractor is None:
        preprocessing["columns"] = predictor.trained_on["columns"]
    else:
        images = predictor.task.config.data.images
        tensors |= _prefixed("backbone.", as_timm_tensors(data.extractor.weights))
        preprocessing |= _centre_crop(images.image_size, images.crop)
        preprocessing |= _normalisation(*images.pixel_statistics)
    return _Export(tensors, {"nodes": nodes}, preprocessing)


def _is_resnet(model: object) -> bool:
    if not isinstance(model, ClassifierConfig | DetectorConfig):
        return False
    return isinstance(model.backbone, str) and model.backbone.startswith("resnet")


def _pixel_values(model: object, white_level: float) -> Json:
    """How an image's values become the model's inputs."""
    scale: Json = {"white_level": white_level} if white_level else {}
    if not isinstance(model, ClassifierConfig | DetectorConfig) or model.backbone == "none":
        return scale | {"normalisation": "inside the model"}
    if model.backbone == "vit":
        spec = transformer_spec(model.weights)
        return scale | _normalisation(spec.mean, spec.std)
    return scale | _normalisation(*model.pixel_statistics)


def _centre_crop(size: int, share: float) -> Json:
    return {
        "input_size": [3, size, size],
        "crop_pct": share,
        "crop_mode": "center",
        "interpolation": "bicubic",
    }


def _normalisation(mean: Sequence[float], std: Sequence[float]) -> Json:
    return {"normalisation": "(RGB / 255 - mean) / std", "mean": mean, "std": std}


def _timm_backbone(tensors: Weights) -> Weights:
    prefix = "backbone."
    inner = {
        k.removeprefix(prefix): np.asarray(x) for k, x in tensors.items() if k.startswith(prefix)
    }
    return as_timm_tensors(inner)


def _prefixed(prefix: str, tensors: Weights) -> Weights:
    return {prefix + name: array for name, array in tensors.items()}
