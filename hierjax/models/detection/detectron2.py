"""Detectron2's ImageNet backbones and trained detectors, in hierjax's names and layout."""

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from hierjax.errors import InputError, listing, warn
from hierjax.hierarchy.matching import loose
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.io.torch_weights import renamed
from hierjax.models.detection.retinanet import PRIOR_LOGIT
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import Weights
from hierjax.settings.models import IMAGENET_STATISTICS, PICKLES, DetectorSettings

_CONVERSION = """\
python - {source} {target} <<'END'
import pickle, sys, torch, safetensors.torch
source, target = sys.argv[1:]
if source.endswith(".pkl"):
    saved = pickle.load(open(source, "rb"), encoding="latin1")
else:
    saved = torch.load(source, map_location="cpu", weights_only=False)
saved = saved.get("model", saved.get("blobs", saved))
tensors = {{name: torch.as_tensor(x).contiguous() for name, x in saved.items()}}
safetensors.torch.save_file(tensors, target)
END"""

# The ImageNet backbones from MSRA keep Caffe2's names.
_FROM_CAFFE2 = {
    r"^(res_)?conv1_": "stem.conv1_",
    r"^res(\d)_(\d+)_branch1_": r"res\1.\2.shortcut_",
    **{rf"^res(\d)_(\d+)_branch2{x}_": rf"res\1.\2.conv{i}_" for i, x in enumerate("abc", 1)},
    r"_bn_s$": ".norm.weight",
    r"_bn_b$": ".norm.bias",
    r"_w$": ".weight",
    r"^backbone\.bottom_up\.": "",
}
_MODULES = {
    "proposal_tower.layers.0": "proposal_generator.rpn_head.conv",
    "objectness.conv": "proposal_generator.rpn_head.objectness_logits",
    "proposal_deltas.conv": "proposal_generator.rpn_head.anchor_deltas",
    "hidden.0": "roi_heads.box_head.fc1",
    "hidden.1": "roi_heads.box_head.fc2",
    "logits": "roi_heads.box_predictor.cls_score",
    "deltas": "roi_heads.box_predictor.bbox_pred",
    "logits.conv": "head.cls_score",
    "deltas.conv": "head.bbox_pred",
    "backbone.stem": "stem.conv1",
}
_ARRAYS = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_UNUSED = re.compile(
    r"fc1000|stem\.fc|linear\.|pixel_|roi_heads\.(mask|keypoint)_head|stem\.conv1_b$"
    r"|.*(cell_anchors|num_batches_tracked|_momentum$)"
)

_log = logging.getLogger("hierjax")


def read_detectron2_weights(
    config: DetectorSettings, shapes: Mapping[str, jax.ShapeDtypeStruct], classes: Sequence[str]
) -> Weights:
    """The weights in `config.weights`, for a model of these shapes and classes.

    A backbone gives only the backbone's. A detector gives all, with COCO's classes matched by name.
    """
    source = config.weights
    if source.endswith(PICKLES):
        target = shlex.quote(str(Path(source).with_suffix(".safetensors")))
        raise InputError(
            f"{source} is a pickle, which hierjax never opens. If you trust it, convert it where "
            f"you have PyTorch:\n\n{_CONVERSION.format(source=shlex.quote(source), target=target)}"
            f"\n\nThen use --config.model.weights={target} and, if Detectron2 saved it, "
            "--config.model.weights_format=detectron2."
        )
    tensors = read_timm_file(config.backbone, source)
    tensors = {renamed(name, _FROM_CAFFE2): tensor for name, tensor in tensors.items()}
    has_heads = any(name.startswith("backbone.fpn_") for name in tensors)
    _check_origin(config, tensors)
    weights = {}
    for name, like in shapes.items():
        if name == "mean_positives" or not (has_heads or name.startswith("backbone.")):
            continue
        their_name = _detectron2_name(name, config)
        tensor = tensors.pop(their_name, None)
        if tensor is None and name.endswith((".mean", ".var")):  # Caffe2 folded them in.
            tensor = np.full(like.shape, float(name.endswith(".var")))
        if tensor is not None:
            tensor = _in_our_layout(name, np.asarray(tensor, np.float32), config)
        if tensor is None or not _fits(name, tensor.shape, like.shape, config):
            raise InputError(_mismatch(config, f"{their_name} is missing or has another shape"))
        weights[name] = tensor
    if surplus := [name for name in tensors if not _UNUSED.match(name)]:
        raise InputError(_mismatch(config, f"it also has {min(surplus)}"))
    if has_heads:
        weights |= _class_layers(weights, config, classes)
    _log.info("Read Detectron2's %s from %s.", "detector" if has_heads else "backbone", source)
    return {name: np.ascontiguousarray(array) for name, array in weights.items()}


def _detectron2_name(name: str, config: DetectorSettings) -> str:
    """What Detectron2 calls one of our weights, without the prefix of its ResNet."""
    module, _, array = name.rpartition(".")
    suffix = _ARRAYS.get(array, array)
    if name.startswith("backbone."):
        module, _, layer = module.rpartition(".")
        suffix = f"norm.{suffix}" if layer == "norm" else suffix
    match module.split("."):
        case ["backbone", "stages", stage, block, "layers", index]:
            module = f"res{int(stage) + 2}.{block}.conv{int(index) + 1}"
        case ["backbone", "stages", stage, block, "shortcut"]:
            module = f"res{int(stage) + 2}.{block}.shortcut"
        case ["pyramid", "extras", index]:
            module = f"backbone.top_block.p{int(index) + 6}"
        case ["pyramid", kind, index]:
            module = f"backbone.fpn_{kind.removesuffix('s')}{int(index) + config.pyramid[0]}"
        case ["class_tower" | "box_tower" as tower, "layers", index]:
            module = f"head.{'cls' if tower == 'class_tower' else 'bbox'}_subnet.{2 * int(index)}"
        case _:
            module = _MODULES[module]
    return f"{module}.{suffix}"


def _in_our_layout(name: str, tensor: np.ndarray, config: DetectorSettings) -> np.ndarray:
    """A tensor of Detectron2's as our weight `name`."""
    if name == "backbone.stem.conv.kernel" and config.weights_format == "detectron2":
        # Its pixels are BGR and only centred, so the first kernel is rescaled to match.
        _, std = np.array(IMAGENET_STATISTICS, np.float32)
        tensor = tensor[:, ::-1] * (255 * std).reshape(3, 1, 1)
    side = config.regions.pool_size
    if name == "hidden.0.kernel" and tensor.shape[1] % side**2 == 0:  # Channels come first there.
        return tensor.reshape(len(tensor), -1, side**2).T.reshape(-1, len(tensor))
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T


def _check_origin(config: DetectorSettings, tensors: Mapping[str, np.ndarray]) -> None:
    """Both kinds of ResNet have the same names and shapes, but only torchvision's has means."""
    has_means = np.any(tensors.get("stem.conv1.norm.running_mean", 0))
    if "stem.conv1.weight" in tensors and has_means != (config.weights_format != "detectron2"):
        other = "detectron2_torchvision" if has_means else "detectron2"
        warn(
            f"By its batch norms, {config.weights} looks like --config.model.weights_format="
            f"{other}. The wrong format loads, and gives a poor mAP. It is detectron2 if "
            "Detectron2's config has STRIDE_IN_1X1 and BGR, as it does by default."
        )


def _fits(name: str, found: Sequence[int], wanted: Sequence[int], config: DetectorSettings) -> bool:
    by_class = name.startswith("logits.") or (
        name.startswith("deltas.") and config.detector == "faster_rcnn"
    )
    return found[:-1] == wanted[:-1] if by_class else found == wanted


def _mismatch(config: DetectorSettings, how: str) -> str:
    return (
        f"{config.weights} is neither Detectron2's {config.backbone} nor its {config.detector} on "
        f"one, as this config describes them: {how}."
    )


def _class_layers(weights: Weights, config: DetectorSettings, classes: Sequence[str]) -> Weights:
    """The layers with outputs for each class, in the order of `classes`."""
    coco = load_hierarchy("coco").classes
    is_retinanet = config.detector == "retinanet"
    anchors = len(config.anchors.scales) * len(config.anchors.ratios) if is_retinanet else 1
    count = len(weights["logits.conv.bias" if is_retinanet else "logits.bias"]) // anchors
    if count - (not is_retinanet) != len(coco):
        raise InputError(_mismatch(config, f"its classes are not COCO's {len(coco)}"))
    coco_ids = {loose(name): index for index, name in enumerate(coco)}
    rows = np.array([coco_ids.get(loose(name), -1) for name in classes])
    if new := [repr(name) for name, row in zip(classes, rows, strict=True) if row < 0]:
        warn(f"{len(new)} class(es) are not COCO's, and start untrained: {listing(new)}.")

    def select(
        array: np.ndarray, rows: np.ndarray, outer: int, inner: int, start: float
    ) -> np.ndarray:
        by_class = array.reshape(*array.shape[:-1], outer, -1, inner)[..., rows, :]
        by_class[..., rows < 0, :] = start
        return by_class.reshape(*array.shape[:-1], -1)

    if is_retinanet:
        starts = {"logits.conv.kernel": 0.0, "logits.conv.bias": PRIOR_LOGIT}
        return {name: select(weights[name], rows, anchors, 1, x) for name, x in starts.items()}
    layers = {"logits": (np.append(rows, [len(coco)]), 1), "deltas": (rows, 4)}  # Background last.
    return {
        f"{layer}.{array}": select(weights[f"{layer}.{array}"], kept, 1, inner, 0.0)
        for layer, (kept, inner) in layers.items()
        for array in ("kernel", "bias")
    }
