"""The formats of a detector's results, and which of them a source may be in."""

import contextlib
import functools
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.io.arrays import read_arrays
from hierjax.io.boxes import detection_arrays as arrays
from hierjax.io.boxes import detection_files as files
from hierjax.io.boxes.box_folder import BoxFolder
from hierjax.io.boxes.coco import has_box
from hierjax.io.boxes.detection_files import DetectionTable, records_of, section
from hierjax.io.boxes.yolo import text_rows
from hierjax.io.documents import read_json
from hierjax.io.tabular.cells import as_number
from hierjax.io.tabular.grid import TABLE_SUFFIXES, Grid
from hierjax.paths import PathLike, as_path, open_bytes, suffix_of

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


class ResultsSource:
    """A file, a folder of text files, parsed JSON or arrays, which is read at most once."""

    def __init__(self, source: object) -> None:
        self._source = source
        self.name, self.folder, self.suffix = "the results", None, ""
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)
            if as_path(source).is_dir():
                self.folder = BoxFolder(as_path(source))
            else:
                self.suffix = suffix_of(source)
        self.is_table = self.suffix in {*TABLE_SUFFIXES, ".txt"} - {*_JSON_SUFFIXES}

    @functools.cached_property
    def document(self) -> object:
        if not isinstance(self._source, str | os.PathLike):
            return self._source
        return read_arrays(self.name) if self.suffix == ".npz" else read_json(self.name)

    @functools.cached_property
    def outputs(self) -> list[arrays.ImageOutput]:
        """The arrays of each image, if it holds any."""
        return [] if self.folder or self.is_table else arrays.by_image(self.document, self.name)

    @functools.cached_property
    def text_rows(self) -> files.TextRows:
        return files.TextRows(self.name, self.folder)

    @property
    def class_names(self) -> list[str]:
        """The detector's classes, if stacked arrays list them."""
        if self.outputs and isinstance(self.document, Mapping) and "boxes" in self.document:
            return np.ravel(self.document.get("classes", [])).astype(str).tolist()
        return []

    def formats(self) -> list[str]:
        """The formats whose signature it has. Rows of text do not tell their layout."""
        if self.folder:
            return list(TEXT_FORMATS)
        if self.is_table:
            return ["predict"]
        if self.outputs:
            return [self.outputs[0].format]
        if self.suffix == ".npz":
            raise InputError(
                f"{self.name} needs the arrays image_ids and boxes, with probs or with scores and "
                f"labels, and at least one image. It has {_array_names(self.name)!r:.200}."
            )
        if section(self.document, "detection_categories") is not None:
            has_species = section(self.document, "classification_categories")
            return ["megadetector-species", "megadetector"] if has_species else ["megadetector"]
        first = records_of(self.document, self.name)[:1]
        return ["predict" if any(isinstance(x, dict) and "input" in x for x in first) else "coco"]

    def has_boxes(self) -> bool:
        """Whether it holds boxes at all. It reads as little as it can."""
        if self.folder:
            paths = files.text_files(self.folder)
            if first := next((fields for path in paths for _, fields in text_rows(path)), None):
                return len(first) > 4 and None not in map(as_number, first[-4:])
            return bool(paths)
        if self.is_table:
            return any(files.has_corner_columns(row.cells) for row in Grid.open(self.name).top)
        if self.suffix == ".npz":
            return "boxes" in _array_names(self.name)
        if self.suffix not in _JSON_SUFFIXES:
            return False
        if (format := self.formats()[0]) not in ("predict", "coco") or self.document == []:
            return True
        records = records_of(self.document, self.name)
        return "box" in records[0] if format == "predict" else any(map(has_box, records))


def _array_names(path: str) -> list[str]:
    with open_bytes(path) as file:
        names = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
    return [name.removesuffix(".npy") for name in names]


def holds_boxes(results: Sequence[PathLike], truth: PathLike) -> bool:
    """Whether these are a detector's results and their ground truth, and not a classifier's."""
    for path in [*results, truth] if suffix_of(truth) == ".json" else results:
        with contextlib.suppress(InputError):  # The classifiers' reader will name the fault.
            if ResultsSource(path).has_boxes():
                return True
    return False


class ResultFormat(NamedTuple):
    """A format, and what it says of boxes and classes. Some say nothing of `category_ids`."""

    signature: str
    read: Callable[[ResultsSource], DetectionTable]
    box_format: str = "xyxy"
    box_units: str = "pixels"
    category_ids: str = ""


def _read_answers(source: ResultsSource) -> DetectionTable:
    if source.is_table:
        return files.read_answer_table(source.name)
    return files.read_answer_records(source.document, source.name)


def _text(row: str, layout: str, box_format: str, units: str, ids: str = "") -> ResultFormat:
    signature = f"A folder with a text file for each image, of rows `{row}` in {units}"
    return ResultFormat(signature, lambda x: x.text_rows.read(layout), box_format, units, ids)


TEXT_FORMATS = {
    "yolo": _text("class cx cy w h score", "box", "cxcywh", "fractions", "from0"),
    "yolo-polygon": _text("class x y x y ... score", "polygon", "xywh", "fractions", "from0"),
    "score-xyxy": _text("class score x0 y0 x1 y1", "score first", "xyxy", "pixels"),
    "score-xywh": _text("class score x y w h", "score first", "xywh", "pixels"),
    "score-cxcywh": _text("class score cx cy w h", "score first", "cxcywh", "fractions"),
}
RESULT_FORMATS = {
    "coco": ResultFormat(
        "A JSON list with `image_id`, `category_id`, `score`, and `bbox` or `segmentation`",
        lambda source: files.read_coco(source.document, source.name),
        box_format="xywh",
        category_ids="ids",
    ),
    "raw": ResultFormat(
        "For each image, `boxes` before NMS and `probs`, with a column for each class",
        lambda source: arrays.read_raw(source.outputs, source.name),
        category_ids="from0",
    ),
    "levels": ResultFormat(
        "In Python, what `multilevel_nms` returns for each image",
        lambda source: arrays.read_levels(source.outputs, source.name),
        category_ids="from0",
    ),
    "torchvision": ResultFormat(
        "For each image, `boxes`, `scores` and `labels`",
        lambda source: arrays.read_torchvision(source.outputs, source.name),
        category_ids="ids",
    ),
    "predict": ResultFormat(
        "The CSV, workbook or JSON that `hierjax predict` writes for a detector",
        _read_answers,
        category_ids="names",
    ),
    "megadetector": ResultFormat(
        "MegaDetector's JSON, with `images` and `detection_categories`",
        lambda source: files.read_megadetector(source.document, source.name, with_species=False),
        *("xywh", "fractions", "names"),
    ),
    "megadetector-species": ResultFormat(
        "The same with `classification_categories`, where a box has its best class",
        lambda source: files.read_megadetector(source.document, source.name, with_species=True),
        *("xywh", "fractions", "names"),
    ),
    **TEXT_FORMATS,
}
