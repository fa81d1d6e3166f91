"""The boxes of a set of images, in the one form that every format is read into."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from scipy import sparse

from hierjax.errors import InputError, listing, warn
from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.matching import NO_LABEL, one_spelling, spelling_variants, whole
from hierjax.io.boxes.conventions import to_corners, to_xywh

Id = int | str
# An image's file, or a function that fetches its bytes.
Picture = Path | Callable[[], bytes]

_ROUNDING = 1.0  # Pixels by which a box may stick out of its image without a warning.


class Category(TypedDict):
    """The fields of a COCO category that are used."""

    id: Id
    name: str
    supercategory: NotRequired[str]
    frequency: NotRequired[str]  # In LVIS: "r", "c" or "f", for rare, common or frequent.


class Federation(NamedTuple):
    """What LVIS says of each category in each image, as boolean [images, categories]."""

    absent: sparse.csr_array
    incomplete: sparse.csr_array  # Some of its objects have no box.


@dataclasses.dataclass(frozen=True)
class Annotations:
    """A table of I images and a table of their N boxes.

    Boxes keep COCO's form, since a round trip through corners could move an IoU over a threshold.
    """

    source: str
    categories: Sequence[Category]
    image_ids: Sequence[Id]
    pictures: Sequence[Picture]
    sizes: np.ndarray  # [I, 2] width and height; inf if not known
    images: np.ndarray  # [N] rows of the image table
    labels: np.ndarray  # [N] positions in `categories`
    xywh: np.ndarray  # [N, 4]
    areas: np.ndarray  # [N]
    crowd: np.ndarray  # [N]
    federation: Federation | None = None
    placeholders: Sequence[Id] = ()  # The ids of listed categories that are not classes.
    unboxed: Collection[Id] = ()  # The images that are known to show an object without a box.
    format: str = "coco"  # In other formats, the ids of categories are not from the files.
    # What else the file says of each image, such as its site, by name.
    columns: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [category["name"] for category in self.categories]

    @property
    def corners(self) -> np.ndarray:
        return to_corners(self.xywh)

    @property
    def boxed_rows(self) -> np.ndarray:
        """The images whose objects all have boxes. Only those can be trained on or scored."""
        return np.flatnonzero([image_id not in self.unboxed for image_id in self.image_ids])

    def picture(self, row: int) -> Path | bytes:
        """An image's file, or its bytes."""
        picture = self.pictures[row]
        return picture() if callable(picture) else picture

    def unused_ids(self) -> Iterator[int]:
        """The numbers from 1 that no category has as its id."""
        taken = {whole(category["id"]) for category in self.categories}
        return (number for number in itertools.count(1) if str(number) not in taken)

    def of_images(self, rows: np.ndarray) -> "Annotations":
        """The part that concerns these images, whose rows are ascending."""
        part = self._of_boxes(np.isin(self.images, rows))
        return dataclasses.replace(
            part,
            image_ids=[self.image_ids[row] for row in rows],
            pictures=[self.pictures[row] for row in rows],
            sizes=self.sizes[rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            images=np.searchsorted(rows, part.images),
            federation=self.federation and Federation(*(table[rows] for table in self.federation)),
        )

    def without_empty_boxes(self) -> "Annotations":
        """Drops the boxes that have no label or cover no part of their image, and warns."""
        self._warn(f"Dropped {{}} box(es) with the label {NO_LABEL}", self.labels < 0)
        empty = to_xywh(self._corners_inside())[:, 2:].min(axis=1) <= 0
        self._warn("Dropped {} box(es) of no size or outside the image", empty)
        return self._of_boxes(~empty & (self.labels >= 0))

    def clipped(self) -> "Annotations":
        """Cuts the boxes that stick out of their image, and warns."""
        inside = self._corners_inside()
        cut = np.abs(inside - self.corners).max(axis=1)
        self._warn("Clipped {} box(es) to the image", cut > _ROUNDING)
        xywh = np.where(cut[:, None] > 0, to_xywh(inside), self.xywh)
        areas = np.where(cut > _ROUNDING, np.minimum(self.areas, xywh[:, 2:].prod(1)), self.areas)
        return dataclasses.replace(self, xywh=xywh, areas=areas)

    def _corners_inside(self) -> np.ndarray:
        return np.clip(self.corners, 0, np.tile(self.sizes[self.images], 2))

    def _of_boxes(self, keep: np.ndarray) -> "Annotations":
        return dataclasses.replace(
            self,
            images=self.images[keep],
            labels=self.labels[keep],
            xywh=self.xywh[keep],
            areas=self.areas[keep],
            crowd=self.crowd[keep],
        )

    def _warn(self, message: str, boxes: np.ndarray) -> None:
        if boxes.any():
            image = self.image_ids[self.images[boxes.argmax()]]
            warn(f"{message.format(boxes.sum())} in {self.source}, the first in image {image!r}.")


class AnnotationBuilder:
    """Collects what a reader finds, one image and one box at a time."""

    def __init__(self, source: object) -> None:
        self._source = str(source)
        self._ids: list[Id] = []
        self._pictures: list[Picture] = []
        self._sizes: list[Sequence[float]] = []
        self._boxes: list[tuple[float, ...]] = []

    def add_image(self, image_id: Id, picture: Picture, size: Sequence[float]) -> int:
        """Returns the image's row."""
        self._ids.append(image_id)
        self._pictures.append(picture)
        self._sizes.append(size)
        return len(self._ids) - 1

    def add_box(
        self,
        image: int,
        label: int,
        xywh: Sequence[float],
        *,
        area: float | None = None,
        crowd: bool = False,
    ) -> None:
        self._boxes.append(
            (image, label, *xywh, xywh[2] * xywh[3] if area is None else area, crowd)
        )

    def build(self, categories: Sequence[Category], format: str = "coco") -> Annotations:
        if not self._ids:
            raise InputError(f"{self._source} holds no images.")
        boxes = np.array(self._boxes, float).reshape(-1, 8)
        return Annotations(
            source=self._source,
            categories=categories,
            image_ids=self._ids,
            pictures=self._pictures,
            sizes=np.array(self._sizes, float),
            images=boxes[:, 0].astype(int),
            labels=boxes[:, 1].astype(int),
            xywh=boxes[:, 2:6],
            areas=boxes[:, 6],
            crowd=boxes[:, 7].astype(bool),
            format=format,
        ).without_empty_boxes()


class ScoredBoxes(NamedTuple):
    """The detections on a whole data set."""

    images: np.ndarray  # [D] rows of the ground truth's image table
    labels: np.ndarray  # [D]
    xywh: np.ndarray  # [D, 4]
    scores: np.ndarray  # [D]

    @property
    def cells(self) -> np.ndarray:
        """[D] keys that are equal for the detections of one label in one image."""
        return self.images.astype(np.int64) * (self.labels.max(initial=0) + 1) + self.labels

    def take(self, rows: np.ndarray) -> "ScoredBoxes":
        return ScoredBoxes(*(column[rows] for column in self))


def numbered(names: Sequence[str], *, start: int = 0) -> list[Category]:
    """The categories of a format that has only names."""
    return [{"id": number, "name": name} for number, name in enumerate(names, start)]


def supercategories(categories: Sequence[Category]) -> Hierarchy:
    """The hierarchy that COCO categories carry. It is flat if they name no supercategory."""
    names = [category["name"] for category in categories]
    parents = one_spelling([category.get("supercategory", "") for category in categories])
    if pairs := [f"{names[a]!r} and {names[b]!r}" for a, b in spelling_variants(names)]:
        raise InputError(
            f"These labels differ only in spelling: {listing(pairs)}. Give a taxonomy that lists "
            "one of them if they are one class, or both if they are two."
        )
    paths = [
        [parent, name] if parent else [name] for parent, name in zip(parents, names, strict=True)
    ]
    return Hierarchy.from_paths(paths, classes="file")


def finite_numbers(values: object, count: int, what: str) -> list[float]:
    """`count` numbers, perhaps written as text. `what` names the record in the error."""
    values = values.tolist() if hasattr(values, "tolist") else values
    try:
        numbers = [float(value) for value in values] if isinstance(values, list | tuple) else []
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(f"{what} must be {count} finite numbers, not {values!r:.120}.")
    return numbers


def finite_number(value: object, what: str) -> float:
    try:
        return finite_numbers([value], 1, what)[0]
    except InputError:
        raise InputError(f"{what} must be a finite number, not {value!r:.80}.") from None
