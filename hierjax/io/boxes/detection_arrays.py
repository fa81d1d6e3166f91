"""Readers of a detector's arrays for each image: in Python, or in an .npz or a JSON file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.boxes.coco import field
from hierjax.io.boxes.detection_files import DetectionTable

_ARRAYS = ("boxes", "probs", "scores", "labels", "valid")
_SAMPLED = 100  # Of each image's raw boxes, the best show how all are to be read.


class ImageOutput(NamedTuple):
    """What a detector gave for one image. `multilevel_nms` gives `levels` in place of `arrays`."""

    image_id: str
    where: str
    arrays: Mapping[str, object]
    levels: Sequence[Mapping[str, object]] = ()

    @property
    def format(self) -> str:
        return "levels" if self.levels else "raw" if "probs" in self.arrays else "torchvision"

    def array(self, key: str, dtype: npt.DTypeLike | None = None) -> np.ndarray:
        value = field(self.arrays, key, self.where)
        try:
            return np.asarray(value, dtype)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.where}: {key} is no array of numbers. {error}") from None

    def detections(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Finished boxes [N, 4], scores [N] and labels [N], less any that are not `valid`."""
        boxes, scores = self.array("boxes", float), self.array("scores", float)
        labels = self.array("labels")
        valid = self.array("valid", bool) if "valid" in self.arrays else np.ones(scores.shape, bool)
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


def by_image(document: object, name: str) -> list[ImageOutput]:
    """Each image's output. It is empty if the document holds no arrays for images."""
    outputs: dict[str, ImageOutput] = {}
    for image_id, output in _ids_and_outputs(document, name):
        if np.size(image_id) != 1:
            raise InputError(f"{name}: an image's id must be one value, not {image_id!r:.60}.")
        key = whole(np.asarray(image_id).item())
        if key in outputs:
            raise InputError(f"{name} has the image {key:.80} twice.")
        arrays = output if isinstance(output, Mapping) else {}
        outputs[key] = ImageOutput(key, f"{name}, image {key:.80}", arrays, _levels(output))
    return list(outputs.values())


def _levels(output: object) -> list[Mapping[str, object]]:
    """The arrays of each level, if this is what `multilevel_nms` returns."""
    if isinstance(output, tuple | list) and all(hasattr(level, "valid") for level in output):
        return [level._asdict() for level in output]
    return []


def _is_output(output: object) -> bool:
    return "boxes" in output if isinstance(output, Mapping) else bool(_levels(output))


def _ids_and_outputs(document: object, name: str) -> Iterator[tuple[npt.ArrayLike, object]]:
    if isinstance(document, Mapping):
        if "boxes" in document:
            yield from _unstacked(ImageOutput("", name, document))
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


def _unstacked(stacked: ImageOutput) -> Iterator[tuple[npt.ArrayLike, object]]:
    """From arrays whose first axis runs over the images, or else over the boxes of all images."""
    ids = stacked.array("image_ids")
    arrays = {key: stacked.array(key) for key in _ARRAYS if key in stacked.arrays}
    for key, array in arrays.items():
        if ids.ndim != 1 or array.shape[:1] != ids.shape:
            raise InputError(
                f"{stacked.where}: {key} has the shape {list(array.shape)}, and image_ids "
                f"{list(ids.shape)}. Give one id for each row."
            )
    ids = ids.astype(str) if ids.dtype.kind == "S" else ids
    parts: Sequence[int | np.ndarray] = range(len(ids))
    if arrays.get("probs", arrays["boxes"]).ndim <= 2:
        order = np.argsort(ids, kind="stable")
        ids, starts = np.unique(ids[order], return_index=True)
        parts = np.split(order, starts[1:])
    for image_id, rows in zip(ids, parts, strict=False):
        yield image_id, {key: array[rows] for key, array in arrays.items()}


def read_torchvision(outputs: Sequence[ImageOutput], name: str) -> DetectionTable:
    return _joined([(image, *image.detections()) for image in outputs], name)


def read_raw(outputs: Sequence[ImageOutput], name: str) -> DetectionTable:
    """A sample of each image's best boxes, each with its best class."""
    parts, columns = [], 0
    for image in outputs:
        boxes, probs = image.raw()
        if len(probs) and (columns := columns or probs.shape[1]) != probs.shape[1]:
            raise InputError(f"{image.where}: probs has {probs.shape[1]} columns, not {columns}.")
        rows = np.argsort(-probs.max(axis=1), kind="stable")[:_SAMPLED]
        best = probs[rows].argmax(axis=1)
        sample = boxes[rows, best] if boxes.ndim == 3 else boxes[rows]
        parts.append((image, sample, probs[rows, best], best))
    return _joined(parts, name)._replace(num_columns=columns)


def read_levels(outputs: Sequence[ImageOutput], name: str) -> DetectionTable:
    """Only the detections of level 0 have a class."""
    parts, groups = [], []
    for image in outputs:
        if not image.levels or len(image.levels) != len(outputs[0].levels):
            raise InputError(f"{image.where}: every image needs the same levels of multilevel_nms.")
        for index, level in enumerate(image.levels):
            boxes, scores, labels = image._replace(arrays=level).detections()
            parts.append((image, boxes, scores, np.where(index, int(NO_LABEL), labels)))
            groups.append(np.c_[np.full_like(labels, index), labels])
    return _joined(parts, name)._replace(groups=np.concatenate(groups))


def _joined(
    parts: Sequence[tuple[ImageOutput, np.ndarray, np.ndarray, np.ndarray]], name: str
) -> DetectionTable:
    """From images with their boxes, scores and classes."""
    if not parts:
        raise InputError(f"{name} holds no array of boxes for any image.")
    images = [image for image, _, scores, _ in parts for _ in range(len(scores))]
    table = DetectionTable.of(
        np.concatenate([np.c_[boxes, scores] for _, boxes, scores, _ in parts]),
        [label for *_, labels in parts for label in labels.tolist()],
        lambda row: images[row].where,
    )
    return table._replace(image_ids=[image.image_id for image in images])


def check_columns(name: str, count: int, classes: int, source: str) -> None:
    if count != classes:
        raise InputError(
            f"The probs of {name} have {count:,} columns, but {source} has {classes:,} "
            "classes. Drop any column for background, or name every column with --classes FILE."
        )
