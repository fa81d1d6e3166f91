"""Nearly identical pictures: bursts, video frames, and copies that were resized or mirrored.

A picture's *sketch* has two parts: a blurred grey thumbnail, and the distribution of its colours,
which hardly changes when the camera moves. Neither depends on the exposure.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from PIL import Image

from hierjax.data.cache import cached
from hierjax.data.holdout.clusters import Space, by_label, cluster_links, typical_distance
from hierjax.io.digests import digest
from hierjax.io.progress import in_threads

VERSION = 1  # Raise it when the same pictures come to give other sketches or groups.
SIDE = 16
DRAFT_SIDE = 24  # A JPEG need not be decoded any larger.
_GRID = 8
_SHAPE_WEIGHT = 0.3
_SHARE_WITHIN_LABELS, _SHARE_OVERALL = 0.25, 0.03
_ISOLATION = 0.5

# [_GRID, SIDE]: Gaussian weights that blur and halve a thumbnail along one axis.
_BLUR = np.exp(-np.square(np.arange(SIDE) - np.arange(0.5, SIDE, 2)[:, None]) / 2).astype("f4")
_BLUR /= _BLUR.sum(axis=1, keepdims=True)
# From RGB to brightness and two opponent colours, each in units of a noticeable difference.
_OPPONENTS = np.array([[4 / 3, 10, -10], [4 / 3, 0, 20], [4 / 3, -10, -10]], np.float32)
# A sum of random Fourier features (Rahimi and Recht, 2007) is a smooth histogram.
_WAVES = (np.cos, np.sin)
_COLOUR_WAVES = _OPPONENTS @ np.random.default_rng(0).standard_normal((3, 48), np.float32)
_POSITION_WAVES = 15 * np.random.default_rng(1).standard_normal((2, 32), np.float32)


def thumbnail(image: Image.Image) -> np.ndarray:
    """[SIDE, SIDE, 3] from an RGB image."""
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3))


def sketch_each(read: Callable[[int], Image.Image], count: int) -> np.ndarray:
    """The sketches of `count` pictures, which are decoded on all cores."""

    def of_some(indices: range) -> np.ndarray:
        return sketches(np.stack([thumbnail(read(index)) for index in indices]))

    return in_threads(of_some, count, "Comparing the images")


def cached_sketches(
    read: Callable[[int], Image.Image], count: int, *depends_on: object
) -> np.ndarray:
    """`sketch_each`, kept in the cache. `depends_on` is all that decides what `read` gives."""
    key = digest([VERSION, *depends_on])
    return cached("sketches", key, lambda: {"x": sketch_each(read, count)})["x"]


def sketches(thumbnails: np.ndarray) -> np.ndarray:
    """[n, d] in float16. The thumbnail's part comes first, and is 0 for a blank picture."""
    pixels = thumbnails.astype(np.float32)
    means = pixels.mean(axis=(1, 2, 3), keepdims=True)
    shape = _BLUR @ (pixels - means).mean(axis=-1) @ _BLUR.T
    shape = shape.reshape(len(pixels), -1) * (np.ptp(shape, axis=(1, 2)) > 0.01)[:, None]
    normalised = (pixels / (means + 8)).reshape(-1, 3)
    phases = (normalised @ _COLOUR_WAVES).reshape(len(pixels), SIDE**2, -1)
    colours = np.concatenate([np.einsum("ijk->ik", wave(phases)) for wave in _WAVES], axis=1)
    parts = _unit(shape) * _SHAPE_WEIGHT**0.5, _unit(colours) * (1 - _SHAPE_WEIGHT) ** 0.5
    return np.concatenate(parts, axis=1, dtype=np.float16)


def with_objects(sketches: np.ndarray, images: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Adds where the objects are, so that a fixed camera does not make its pictures alike.

    `centres` [N, 2] are fractions of the size of the picture that `images` [N] names.
    """
    positions = np.zeros((len(sketches), 2 * _POSITION_WAVES.shape[1]), np.float32)
    from_middle = np.stack([abs(centres[:, 0] - 0.5), centres[:, 1]], axis=1, dtype=np.float32)
    phases = from_middle @ _POSITION_WAVES
    np.add.at(positions, images, np.concatenate([wave(phases) for wave in _WAVES], axis=1))
    return np.concatenate([sketches, _unit(positions)], axis=1, dtype=np.float16)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


@dataclasses.dataclass(frozen=True, eq=False)
class Pictures:
    """Examples that are compared by their sketches, which are made only when needed.

    `context` is a digest of anything but the pictures that the sketches depend on.
    """

    sketches: Callable[[], np.ndarray]
    context: str = ""

    def joined(self, other: "Pictures") -> "Pictures":
        def both() -> np.ndarray:
            return np.concatenate([self.sketches(), other.sketches()])

        return Pictures(both, self.context + other.context)

    def repeat_by_chance(self, distinct: np.ndarray, copies: np.ndarray) -> np.ndarray:
        return np.zeros(len(distinct), bool)

    def near_pairs(self, distinct: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Pairs [m, 2] that connect the nearly identical ones among the examples `distinct`."""
        found = self.sketches()[distinct]
        shown = np.flatnonzero(found[:, : _GRID**2].any(axis=1))
        if not (members := by_label(labels[shown])):
            return np.zeros((0, 2), int)
        shape, rest = np.split(found[shown].astype(np.float32), [_GRID**2], axis=1)
        # Mirroring keeps the sum of the two halves, and negates their difference.
        shape = shape.reshape(-1, _GRID, _GRID) * np.float32(0.5**0.5)
        left, right = shape[..., : _GRID // 2], shape[..., : _GRID // 2 - 1 : -1]
        even, odd = (x.reshape(len(shown), -1) for x in (left + right, left - right))
        space = Space(np.concatenate([even, rest], axis=1), odd)
        radius = max(
            _SHARE_WITHIN_LABELS * typical_distance(space, members),
            _SHARE_OVERALL * typical_distance(space, [np.arange(len(shown))]),
        )
        return distinct[shown][cluster_links(space, members, radius, _ISOLATION)]
