"""Reading a detector's results as a spec says: its boxes, and the images and classes they mean."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy import LabelIndex
from hierjax.hierarchy.matching import NO_LABEL, loose, whole
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes
from hierjax.io.boxes.box_folder import all_best, common_folders, is_part
from hierjax.io.boxes.conventions import MAX_FRACTION, as_xywh, in_pixels
from hierjax.io.boxes.detection_arrays import check_columns
from hierjax.io.boxes.detection_files import DetectionTable
from hierjax.io.boxes.detections import RESULT_FORMATS, ResultsSource
from hierjax.io.images.image_files import grouped, is_image
from hierjax.io.images.image_folder import as_written
from hierjax.io.specs import Spec, option
from hierjax.io.splits import split_of

IMAGE_IDS = {"ids": "the ground truth's ids", "names": "file names"}
CATEGORY_IDS = {
    "ids": "the ground truth's ids",
    "from0": "their position in the list of classes, from 0",
    "from1": "their position in the list of classes, from 1",
    "names": "name",
    "ids-1": "the ground truth's ids minus 1",
    "ids+1": "the ground truth's ids plus 1",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResultsSpec(Spec):
    """How to read a detector's results. In what the user has said, "" is left open."""

    results_format: str = option(python="results_format", flag="--results-format", default="")
    image_ids: str = option(python="image_ids", flag="--image-ids", default="")
    category_ids: str = option(python="category_ids", flag="--category-ids", default="")
    box_format: str = option(python="box_format", flag="--box-format", default="")
    box_units: str = option(python="box_units", flag="--box-units", default="")


class Reading(NamedTuple):
    """Every detection of a file, in its order. A label is an index into `names`, or -1 for none."""

    spec: ResultsSpec
    table: DetectionTable
    found: ScoredBoxes
    names: list[str]  # The ground truth's classes, and then the detector's others.
    columns: np.ndarray  # For raw scores, the label of each column.


class ResultsReader:
    """Reads one detector's results for one ground truth, with any number of specs.

    Args:
      source: The results.
      truth: Their ground truth.
      index: The taxonomy's, which tells when two names are one class.
      classes: The detector's list of classes, if that is not the ground truth's.
      skipped: The detector's classes that the user wants left out.
    """

    def __init__(
        self,
        source: ResultsSource,
        truth: Annotations,
        index: LabelIndex,
        classes: Sequence[str],
        skipped: Collection[str],
    ) -> None:
        self.skipped = skipped
        self.source, self.truth, self.index, self.classes = source, truth, index, classes
        self.table = functools.cache(lambda format: RESULT_FORMATS[format].read(source))
        self._images = functools.cache(self._find_images)
        self._labels = functools.cache(self._find_labels)
        nodes = index.nodes(truth.names, quiet=True).tolist()
        self._class_of = {node: label for label, node in reversed(list(enumerate(nodes)))}

    def read(self, spec: ResultsSpec) -> Reading:
        table = self.table(spec.results_format)
        images = self._images(spec.results_format, spec.image_ids)
        if spec.box_units == "fractions":
            _require(table, np.abs(table.boxes) < MAX_FRACTION, "is in pixels, not fractions")
        _require(table, np.isfinite(np.c_[table.boxes, table.scores]), "or its score is not finite")
        xywh = as_xywh(table.boxes, spec.box_format)
        _require(table, xywh[:, 2:] >= 0, f"has a negative size as {spec.box_format}")
        xywh = in_pixels(xywh, spec.box_units, self.truth.sizes[images])
        labels, names = self._labels(spec.results_format, spec.category_ids)
        labels, columns = np.split(labels, [len(images)])
        return Reading(spec, table, ScoredBoxes(images, labels, xywh, table.scores), names, columns)

    def valid_readings(self, specs: Iterable[ResultsSpec]) -> Iterator[Reading]:
        for spec in dict.fromkeys(specs):
            with contextlib.suppress(InputError):
                yield self.read(spec)

    def preview(self, reading: Reading) -> str:
        """The first detection. Without any, all readings agree."""
        image, label, xywh, score = (column[0] for column in reading.found)
        name = repr(reading.names[label]) if label >= 0 else "of no class"
        position = ", ".join(f"{key} {value:.4g}" for key, value in zip("xywh", xywh, strict=True))
        image_id = self.truth.image_ids[image]
        return f"the first box is {name} ({score:.2g}) in image {image_id}, at {position}"

    def true_class(self, name: str) -> int | None:
        """The ground truth's class that a name means, if it has one."""
        nodes = self.index.candidates(name) or self.index.candidates(name.rstrip("."))
        if len(nodes) > 1:
            nodes = [self.index.node(name)]  # This refuses the name, and lists its meanings.
        return self._class_of.get(nodes[0]) if nodes else None

    def meanings(self, table: DetectionTable, way: str) -> dict[str, str]:
        """The name that each written class stands for in that way, or "" for no class."""
        listed = self.classes or self.truth.names
        if way == "names":
            return {text: text for text in _classes(table, way)}
        if way.startswith("from"):
            return {str(index): name for index, name in enumerate(listed, int(way[-1]))}
        if self.truth.format != "coco":  # The ids of the other formats are not in their files.
            return {}
        ids = dict.fromkeys(map(whole, self.truth.placeholders), "")
        ids |= {whole(category["id"]): category["name"] for category in self.truth.categories}
        if way == "ids":
            return ids
        return {str(int(x) + int(way[-2:])): name for x, name in ids.items() if x.isdecimal()}

    def unknown_class(self, table: DetectionTable, way: str) -> str:
        """Says which written class has no meaning in this way, or is "" if each has one."""
        meanings = self.meanings(table, way)
        for text in dict.fromkeys(_classes(table, way)):
            if text not in meanings and text != NO_LABEL:
                where, known = table.where(table.classes.index(text)), list(meanings)
                span = f" Those run from {known[0]} to {known[-1]}." if known else ""
                return (
                    f"{where}: {self.truth.source} has no category_id {text:.80}, if classes go by "
                    f"{CATEGORY_IDS[way]}.{span}"
                )
        return ""

    def _find_labels(self, format: str, way: str) -> tuple[np.ndarray, list[str]]:
        """The label of each detection and then of any columns, and the names of the labels."""
        table = self.table(format)
        if table.num_columns:
            listed = "the list of classes" if self.classes else self.truth.source
            count = len(self.classes or self.truth.names)
            check_columns(self.source.name, table.num_columns, count, listed)
        if (table.num_columns or table.groups is not None) and way != "from0":
            raise InputError(f"The classes of {format} results go by their position, from 0.")
        if "" in table.classes:
            raise InputError(f"{table.where(table.classes.index(''))} has no class.")
        if problem := self.unknown_class(table, way):
            raise InputError(
                f"{problem} Give the detector's own list of classes as --classes FILE."
            )
        by_name = {name: index for index, name in enumerate(self.truth.names)}
        meanings, label_of = self.meanings(table, way), {}
        texts = [*_classes(table, way), *map(str, range(table.num_columns))]
        for text in dict.fromkeys(texts):
            if text == NO_LABEL or not (name := meanings[text]) or name in self.skipped:
                label_of[text] = -1
            elif name not in by_name and (label := self.true_class(name)) is not None:
                label_of[text] = label
            else:
                label_of[text] = by_name.setdefault(name, len(by_name))
        return np.array([label_of[text] for text in texts], int), list(by_name)

    def _find_images(self, format: str, way: str) -> np.ndarray:
        table, truth = self.table(format), self.truth
        ids, names = table.image_ids, table.file_names
        if way == "names":
            return _rows_by_name(names or ids or [], table, truth)
        rows = {whole(image_id): row for row, image_id in enumerate(truth.image_ids)}
        ids = ids or names or []
        images = np.array([rows.get(image_id, -1) for image_id in ids], int)
        if (images < 0).any():
            index = int(images.argmin())
            raise _no_image(table.where(index), ids[index], truth)
        return images


def stem_key(name: str) -> str:
    """What the path, the file name, the stem and the number of one image have in common."""
    stem = _stem(as_written(name))
    return loose(stem) if stem.isdecimal() else stem


def _classes(table: DetectionTable, way: str) -> Sequence[str]:
    return table.class_names if way == "names" and table.class_names else table.classes


def _require(table: DetectionTable, is_valid: np.ndarray, problem: str) -> None:
    if not is_valid.all():
        index = int(is_valid.all(axis=1).argmin())
        raise InputError(f"{table.where(index)}: the box {table.boxes[index].tolist()} {problem}.")


def _rows_by_name(names: Sequence[str], table: DetectionTable, truth: Annotations) -> np.ndarray:
    """The images that these paths, file names, stems or numbers that replace stems mean."""
    paths = [
        as_written(str(picture if isinstance(picture, os.PathLike) and picture.name else image_id))
        for image_id, picture in zip(truth.image_ids, truth.pictures, strict=True)
    ]
    by_stem = grouped(range(len(paths)), lambda row: stem_key(str(paths[row])))
    rows: dict[str, int] = {}
    named: dict[int, PurePosixPath] = {}
    for index, name in enumerate(names):
        if name in rows:
            continue
        path, where = as_written(name), table.where(index)
        fits = {
            row: _likeness(path, paths[row])
            for row in by_stem.get(stem_key(name), ())
            if not _are_in_different_splits(path, paths[row])
        }
        best = all_best(list(fits), fits.__getitem__)
        if not best:
            raise _no_image(where, name, truth)
        if len(best) > 1:
            raise InputError(f"{where}: {name} may be {paths[best[0]]} or {paths[best[1]]}.")
        if (other := named.setdefault(best[0], path)) != path:
            raise InputError(
                f"{where}: {other} and {path} would both be the image {paths[best[0]]}. "
                f"Keep only the results for {truth.source}."
            )
        rows[name] = best[0]
    return np.array([rows[name] for name in names], int)


def _stem(path: PurePosixPath) -> str:
    return path.stem if is_image(path) else path.name


def _are_in_different_splits(*paths: PurePosixPath) -> bool:
    first, second = (
        {split_of(folder.name) for folder in path.parents[:2] if is_part(folder)} - {""}
        for path in paths
    )
    return bool(first and second) and first.isdisjoint(second)


def _likeness(path: PurePosixPath, true: PurePosixPath) -> tuple[int, bool, bool]:
    return common_folders(path, true), _stem(path) == _stem(true), path.name == true.name


def _no_image(where: str, name: str, truth: Annotations) -> InputError:
    return InputError(
        f"{where}: {truth.source} has no image {name:.200}. Its {len(truth.image_ids):,} images "
        f"have ids such as {truth.image_ids[0]!r}. If the results are for another split, name it "
        "with --split."
    )
