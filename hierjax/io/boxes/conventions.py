"""The ways in which four numbers give a box: their order, and their units."""

import re

import numpy as np

from hierjax.errors import InputError
from hierjax.io.boxes.annotations import to_corners, to_xywh

MAX_FRACTION = 2.0  # A box may stick out of its image, but a larger number is in pixels.
BOX_FORMATS = {
    "xywh": "[x, y, width, height]",
    "xyxy": "[x0, y0, x1, y1]",
    "cxcywh": "[centre x, centre y, width, height]",
    "yxyx": "[y0, x0, y1, x1]",
    "yxhw": "[y, x, height, width]",
}
# How images are resized: to a long or a short side, into the centre of a square, by a factor, or
# stretched to a width and a height.
RESIZINGS = ("long:{}", "short:{}", "letterbox:{}", "scale:{}", "{}x{}")

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def as_xywh(numbers: np.ndarray, box_format: str) -> np.ndarray:
    if box_format.startswith("y"):
        numbers = numbers[:, [1, 0, 3, 2]]
    if box_format == "cxcywh":
        return np.concatenate([numbers[:, :2] - numbers[:, 2:] / 2, numbers[:, 2:]], axis=1)
    return to_xywh(numbers) if box_format in ("xyxy", "yxyx") else numbers


def in_pixels(xywh: np.ndarray, units: str, sizes: np.ndarray) -> np.ndarray:
    """The boxes in the pixels of their images, whose `sizes` are [N, 2]."""
    if units == "pixels":
        return xywh
    resizing, values = parse_units(units)
    if resizing != "scale:{}" and not np.isfinite(sizes).all():
        raise InputError(
            f"Boxes in the units {units} need the sizes of their images, which the ground truth "
            "lacks. Give the folder of the images with --images."
        )
    return undo_resizing(xywh, resizing, values, sizes)


def as_corners(
    boxes: np.ndarray, box_format: str, units: str, size: np.ndarray, where: str
) -> np.ndarray:
    """One image's boxes [..., 4] as corners in its pixels. `size` is its width and height."""
    xywh = as_xywh(boxes.reshape(-1, 4), box_format)
    if (xywh[:, 2:] < 0).any():
        raise InputError(f"{where} has a box with a negative size as {box_format}.")
    return to_corners(in_pixels(xywh, units, size[None])).reshape(boxes.shape)


def parse_units(units: str) -> tuple[str, np.ndarray]:
    """One of the `RESIZINGS`, and its numbers."""
    text = {"pixels": "scale:1", "fractions": "1x1"}.get(units, units)
    resizing, values = _NUMBER.sub("{}", text), np.array(_NUMBER.findall(text), float)
    if resizing not in RESIZINGS or not values.all():
        raise InputError(
            "The units of boxes are pixels, fractions, or those of a resized image (long:640, "
            f"short:800, letterbox:640, scale:0.5 or 640x480), but not {units!r}."
        )
    return resizing, values


def stretch(resizing: str, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[N, 2] factors by which the images were resized."""
    if resizing == "{}x{}":
        return values / sizes
    side = {"scale:{}": 1, "short:{}": sizes.min(axis=1, keepdims=True)}
    return np.ones_like(sizes) * values / side.get(resizing, sizes.max(axis=1, keepdims=True))


def undo_resizing(
    xywh: np.ndarray, resizing: str, values: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    factors = stretch(resizing, values, sizes)
    margins = (values - sizes * factors) / 2 if resizing == "letterbox:{}" else 0
    return np.concatenate([(xywh[:, :2] - margins) / factors, xywh[:, 2:] / factors], axis=1)
