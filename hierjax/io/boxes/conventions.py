"""The ways in which four numbers give a box: their order, and their units."""

import re

import numpy as np

from hierjax.errors import InputError
from hierjax.io.boxes.annotations import to_xywh

MAX_FRACTION = 2.0  # A box may stick out of its image, but a larger number is in pixels.
BOX_FORMATS = {
    "xywh": "[x, y, width, height]",
    "xyxy": "[x0, y0, x1, y1]",
    "cxcywh": "[centre x, centre y, width, height]",
    "yxyx": "[y0, x0, y1, x1]",
}
# The pixels of a resized image, by the template of their name.
RESIZINGS = {
    "{}x{}": "stretched to this width and height",
    "long:{}": "resized to this long side",
    "letterbox:{}": "resized to fit a square of this side, in its centre",
    "short:{}": "resized to this short side",
    "scale:{}": "resized by this factor",
}

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def as_xywh(numbers: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "cxcywh":
        return np.concatenate([numbers[:, :2] - numbers[:, 2:] / 2, numbers[:, 2:]], axis=1)
    if box_format == "xywh":
        return numbers
    return to_xywh(numbers[:, [1, 0, 3, 2]] if box_format == "yxyx" else numbers)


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


def parse_units(units: str) -> tuple[str, np.ndarray]:
    """One of the `RESIZINGS`, and its numbers."""
    text = {"pixels": "scale:1", "fractions": "1x1"}.get(units, units)
    resizing, values = _NUMBER.sub("{}", text), np.array(_NUMBER.findall(text), float)
    if resizing not in RESIZINGS or not values.all():
        examples = ", ".join(name.format(640, 480) for name in RESIZINGS if name != "scale:{}")
        raise InputError(
            f"The units of boxes are pixels, fractions, or those of a resized image ({examples}, "
            f"scale:0.5), but not {units!r}."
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
