"""Labelled images by index, wherever they are kept: in files, in arrays or in TFDS."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from hierjax.errors import InputError
from hierjax.io.digests import digest, stamp
from hierjax.io.images.image_files import load_image
from hierjax.io.tfds import open_split
from hierjax.paths import absolute


class ImageSource(Protocol):
    """A label is an index into `names`, or -1 for none."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def columns(self) -> Mapping[str, Sequence[object]]:
        """What else the data say of each image, such as its site, by name."""

    @property
    def width(self) -> int:
        """How many numbers each embedding has, or 0 if these are images."""

    def __len__(self) -> int: ...

    def read(
        self, index: int, at_least: int = 0, white_level: float = 0
    ) -> tuple[Image.Image, int]:
        """An image, no smaller than `at_least` if it was not already, and its label."""

    def all_labels(self) -> np.ndarray: ...

    def fingerprint(self) -> str:
        """A digest that changes whenever an image or a label does."""


@dataclasses.dataclass(frozen=True, eq=False)
class FileImages:
    """One file per image."""

    paths: Sequence[str]
    labels: np.ndarray
    names: Sequence[str]
    columns: Mapping[str, Sequence[object]] = dataclasses.field(default_factory=dict)
    width = 0

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: np.ndarray) -> "FileImages":
        paths = [self.paths[row] for row in rows]
        return FileImages(paths, self.labels[rows], self.names, _rows_of(self.columns, rows))

    def read(
        self, index: int, at_least: int = 0, white_level: float = 0
    ) -> tuple[Image.Image, int]:
        image = load_image(self.paths[index], at_least=at_least, white_level=white_level)
        return image, int(self.labels[index])

    def all_labels(self) -> np.ndarray:
        return self.labels

    def fingerprint(self) -> str:
        return digest([self.labels, *map(stamp, self.paths)])


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayImages:
    """Images of one size, or the rows of embeddings that stand for them, in memory.

    `places` says where each was read, as in "train.npz:12", if they come from files.
    """

    images: np.ndarray
    labels: np.ndarray
    names: Sequence[str]
    columns: Mapping[str, Sequence[object]] = dataclasses.field(default_factory=dict)
    places: Sequence[str] = ()

    @property
    def width(self) -> int:
        return self.images.shape[1] if self.images.ndim == 2 else 0

    def __len__(self) -> int:
        return len(self.images)

    def vectors(self, indices: np.ndarray) -> np.ndarray:
        return self.images[indices]

    def take(self, rows: np.ndarray) -> "ArrayImages":
        columns = _rows_of(self.columns, rows)
        places = [self.places[row] for row in rows] if self.places else ()
        return ArrayImages(self.images[rows], self.labels[rows], self.names, columns, places)

    def read(
        self, index: int, at_least: int = 0, white_level: float = 0
    ) -> tuple[Image.Image, int]:
        return load_image(self.images[index]), int(self.labels[index])

    def all_labels(self) -> np.ndarray:
        return self.labels

    def fingerprint(self) -> str:
        return digest([self.labels, self.images])


class TfdsImages:
    """A split of a TFDS classification set."""

    width = 0

    def __init__(self, builder: Any, split: str) -> None:
        keys: Sequence[str] = builder.info.supervised_keys or ("image", "label")
        features = builder.info.features
        is_pair = len(keys) == 2 and all(isinstance(key, str) and key in features for key in keys)
        if not is_pair or not hasattr(features[keys[1]], "names") or features[keys[1]].shape:
            raise InputError(f"{builder.name} does not give one image and one class per example.")
        self._image_key, self._label_key = keys
        self._records = open_split(builder, split, image_key=self._image_key)
        self._directory, self._split = absolute(builder.data_dir), split
        self.names: Sequence[str] = features[self._label_key].names
        self.columns: Mapping[str, Sequence[object]] = {}

    def __len__(self) -> int:
        return len(self._records)

    def read(
        self, index: int, at_least: int = 0, white_level: float = 0
    ) -> tuple[Image.Image, int]:
        record = self._records[int(index)]
        image = load_image(record[self._image_key], at_least=at_least, white_level=white_level)
        return image, int(record[self._label_key])

    def encoded(self, index: int) -> bytes:
        return self._records[int(index)][self._image_key]

    def all_labels(self) -> np.ndarray:
        return self._labels

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        return np.array([self._records[index][self._label_key] for index in range(len(self))])

    def fingerprint(self) -> str:
        return digest([self._split, *sorted(map(stamp, self._directory.iterdir()))])


def _rows_of(columns: Mapping[str, Sequence[object]], rows: np.ndarray) -> dict[str, list[object]]:
    return {name: [cells[row] for row in rows] for name, cells in columns.items()}
