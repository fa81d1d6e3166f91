"""A detector's output as arrays for each image: in Python, or in an .npz or a JSON file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.io.boxes.coco import field

_ARRAYS = ("boxes", "probs", "scores", "labels")


class ImageOutput(NamedTuple):
    """What a detector gave for one image: a mapping of arrays, or `multilevel_nms`'s levels."""

    image_id: str
    output: Any
    where: str

    def array(self, key: str, dtype: Any = None) -> np.ndarray:
        value = field(self.output, key, self.where)
        try:
            return np.asarray(value, dtype)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.where}: {key} is no array of numbers. {error}") from None

    def detections(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Finished boxes [N, 4], scores [N] and labels [N], less any that are not `valid`."""
        boxes, scores = self.array("boxes", float), self.array("scores", float)
        labels = self.array("labels")
        valid = self.array("valid", bool) if "valid" in self.output else np.ones(scores.shape, bool)
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        shapes = {scores.shape, labels.shape, valid.shape}
        if boxes.shape[1:] != (4,) or shapes != {boxes.shape[:1]}:
            raise InputError(
                f"{self.where}: boxes, scores and labels must have the shapes [N, 4], [N] and [N], "
                f"not {list(boxes.shape)}, {list(scores.shape)} and {list(labels.shape)}."
            )
        return boxes[valid], scores[valid], labels[valid]

    def raw(self) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [N, 4] or [N, K, 4], and their class probabilities [N, K]."""
        boxes, probs = self.array("boxes", float), self.array("probs", np.float32)
        if not boxes.size and not probs.size:
            return np.zeros((0, 4)), np.zeros((0, 1), np.float32)
        shapes = (*probs.shape[:1], 4), (*probs.shape, 4)
        if probs.ndim != 2 or not probs.size or boxes.shape not in shapes:
            raise InputError(
                f"{self.where}: probs must have the shape [N, K], and boxes [N, 4] or [N, K, 4], "
                f"not {list(probs.shape)} and {list(boxes.shape)}."
            )
        if not np.isfinite(boxes).all():
            raise InputError(f"{self.where} has a box that is not finite.")
        if not (in_range := (probs >= 0) & (probs <= 1)).all():
            raise InputError(
                f"{self.where}: probs holds {probs[~in_range][0]:g}, which is no probability. If "
                "these are logits, apply the detector's softmax or sigmoid, and then drop any "
                "column for background."
            )
        return boxes, probs


def image_outputs(document: Any, name: str) -> list[ImageOutput]:
    """Each image's output. It is empty if the document holds no arrays for images."""
    outputs: dict[str, ImageOutput] = {}
    for image_id, output in _pairs(document, name):
        if np.size(image_id) != 1:
            raise InputError(f"{name}: an image's id must be one value, not {image_id!r:.60}.")
        key = whole(np.asarray(image_id).item())
        if key in outputs:
            raise InputError(f"{name} has the image {key:.80} twice.")
        outputs[key] = ImageOutput(key, output, f"{name}, image {key:.80}")
    return list(outputs.values())


def is_levels(output: Any) -> bool:
    """Whether this is what `multilevel_nms` returns."""
    return isinstance(output, tuple | list) and bool(output) and hasattr(output[0], "valid")


def _is_output(output: Any) -> bool:
    return is_levels(output) or (isinstance(output, Mapping) and "boxes" in output)


def _pairs(document: Any, name: str) -> Iterator[tuple[Any, Any]]:
    if isinstance(document, Mapping):
        if "boxes" in document:
            yield from _unstacked(document, name)
        elif all(map(_is_output, document.values())):
            yield from document.items()
    elif isinstance(document, Sequence) and any(map(_is_output, document[:1])):
        for position, output in enumerate(document):
            if not isinstance(output, Mapping) or "image_id" not in output:
                raise InputError(
                    f"{name}, record {position} does not say which image it is for. Give each an "
                    "'image_id', or pass dict(zip(image_ids, outputs))."
                )
            yield output["image_id"], output


def _unstacked(document: Mapping[str, Any], name: str) -> Iterator[tuple[Any, Any]]:
    """From arrays whose first axis runs over the images, or else over the boxes of all images."""
    stacked = ImageOutput("", document, name)
    ids = stacked.array("image_ids")
    arrays = {key: stacked.array(key) for key in (*_ARRAYS, "valid") if key in document}
    for key, array in arrays.items():
        if ids.ndim != 1 or array.shape[:1] != ids.shape:
            raise InputError(
                f"{name}: {key} has the shape {list(array.shape)}, and image_ids "
                f"{list(ids.shape)}. Give one id for each row."
            )
    has_image_axis = arrays["probs"].ndim > 2 if "probs" in arrays else arrays["boxes"].ndim > 2
    ids = ids.astype(str) if ids.dtype.kind == "S" else ids
    if has_image_axis:
        parts: Any = zip(ids, range(len(ids)), strict=True)
    else:
        order = np.argsort(ids, kind="stable")
        distinct, starts = np.unique(ids[order], return_index=True)
        parts = zip(distinct, np.split(order, starts[1:]), strict=False)
    for image_id, rows in parts:
        yield image_id, {key: array[rows] for key, array in arrays.items()}
