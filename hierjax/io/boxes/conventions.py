"""The ways in which four numbers give a box: their order, and their units."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError

MAX_FRACTION = 2.0  # A box may stick out of its image, but a larger number is in pixels.
BOX_FORMATS = {
    "xywh": "[x, y, width, height]",
    "xyxy": "[x0, y0, x1, y1]",
    "cxcywh": "[centre x, centre y, width, height]",
    "yxyx": "[y0, x0, y1, x1]",
    "yxhw": "[y, x, height, width]",
}
# The ways to resize an image, each with the spelling of its units: to a long or a short side, into
# the centre of a square, by a factor, or to a width and a height.
RESIZINGS = {
    "long": "long:{}",
    "short": "short:{}",
    "letterbox": "letterbox:{}",
    "scale": "scale:{}",
    "stretch": "{}x{}",
}

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


class Resizing(NamedTuple):
    """How images were resized before their boxes were measured. `sizes` are the originals'."""

    kind: str
    target: np.ndarray  # A side or a factor. For "stretch", a width and a height.

    @classmethod
    def parse(cls, units: str) -> "Resizing":
        text = {"pixels": "scale:1", "fractions": "1x1"}.get(units, units)
        target = np.array(_NUMBER.findall(text), float)
        for kind, spelling in RESIZINGS.items():
            if _NUMBER.sub("{}", text) == spelling and target.all():
                return cls(kind, target)
        raise InputError(
            "The units of boxes are pixels, fractions, or those of a resized image (long:640, "
            f"short:800, letterbox:640, scale:0.5 or 640x480), but not {units!r}."
        )

    def __str__(self) -> str:
        return RESIZINGS[self.kind].format(*(f"{number:.6g}" for number in self.target))

    def factors(self, sizes: np.ndarray) -> np.ndarray:
        """[N, 2] factors by which the widths and the heights were multiplied."""
        if self.kind == "stretch":
            return self.target / sizes
        if self.kind == "scale":
            return self.target * np.ones_like(sizes)
        sides = sizes.min(axis=1) if self.kind == "short" else sizes.max(axis=1)
        return self.target * np.ones_like(sizes) / sides[:, None]

    def undo(self, xywh: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        factors = self.factors(sizes)
        margins = (self.target - sizes * factors) / 2 if self.kind == "letterbox" else 0
        return np.concatenate([(xywh[:, :2] - margins) / factors, xywh[:, 2:] / factors], axis=1)


def in_pixels(xywh: np.ndarray, units: str, sizes: np.ndarray) -> np.ndarray:
    """The boxes in the pixels of their images, whose `sizes` are [N, 2]."""
    if units == "pixels":
        return xywh
    resizing = Resizing.parse(units)
    if resizing.kind != "scale" and not np.isfinite(sizes).all():
        raise InputError(
            f"Boxes in the units {units} need the sizes of their images, which the ground truth "
            "lacks. Give the folder of the images with --images."
        )
    return resizing.undo(xywh, sizes)


def as_corners(
    boxes: np.ndarray, box_format: str, units: str, size: np.ndarray, where: str
) -> np.ndarray:
    """One image's boxes [..., 4] as corners in its pixels. `size` is its width and height."""
    xywh = as_xywh(boxes.reshape(-1, 4), box_format)
    if (xywh[:, 2:] < 0).any():
        raise InputError(f"{where} has a box with a negative size as {box_format}.")
    return to_corners(in_pixels(xywh, units, size[None])).reshape(boxes.shape)


def as_xywh(numbers: np.ndarray, box_format: str) -> np.ndarray:
    if box_format.startswith("y"):
        numbers = numbers[:, [1, 0, 3, 2]]
    if box_format == "cxcywh":
        return np.concatenate([numbers[:, :2] - numbers[:, 2:] / 2, numbers[:, 2:]], axis=1)
    return to_xywh(numbers) if box_format in ("xyxy", "yxyx") else numbers


def to_corners(xywh: np.ndarray) -> np.ndarray:
    return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)


def to_xywh(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], axis=1)


def centres(xywh: np.ndarray) -> np.ndarray:
    return xywh[:, :2] + xywh[:, 2:] / 2


def box_around(points: Sequence[float]) -> list[float]:
    """`[x, y, w, h]` around the points x0, y0, x1, y1, ..."""
    xs, ys = points[::2], points[1::2]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
