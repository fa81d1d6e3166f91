"""RandAugment (Cubuk et al., 2020), with torchvision's operations and ranges, on Pillow."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_MAX_MAGNITUDE = 30
_MAX_SHIFT = 150 / 331  # Of the side.


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


def _enhance(kind: str, image: Image.Image, strength: float) -> Image.Image:
    return getattr(ImageEnhance, kind)(image).enhance(1 + 0.9 * strength)


# Each takes an image and a strength from -1 to 1.
OPERATIONS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, s: image,
    lambda image, s: _affine(image, 1, 0.3 * s, 0, 0, 1, 0),
    lambda image, s: _affine(image, 1, 0, 0, 0.3 * s, 1, 0),
    lambda image, s: _affine(image, 1, 0, int(_MAX_SHIFT * s * image.width), 0, 1, 0),
    lambda image, s: _affine(image, 1, 0, 0, 0, 1, int(_MAX_SHIFT * s * image.height)),
    lambda image, s: image.rotate(30 * s),
    *(
        functools.partial(_enhance, kind)
        for kind in ("Brightness", "Color", "Contrast", "Sharpness")
    ),
    lambda image, s: ImageOps.posterize(image, 8 - round(4 * abs(s))),
    lambda image, s: ImageOps.solarize(image, round(255 * (1 - abs(s)))),
    lambda image, s: ImageOps.autocontrast(image),
    lambda image, s: ImageOps.equalize(image),
]


def rand_augment(pixels: np.ndarray, draws: np.ndarray, magnitude: float) -> np.ndarray:
    """One operation for each number in [0, 1) of `draws`, which picks it and its direction."""
    image = Image.fromarray(pixels)
    for draw in draws.tolist():
        operation, is_reversed = divmod(int(draw * 2 * len(OPERATIONS)), 2)
        image = OPERATIONS[operation](image, (-1) ** is_reversed * magnitude / _MAX_MAGNITUDE)
    return np.asarray(image)
