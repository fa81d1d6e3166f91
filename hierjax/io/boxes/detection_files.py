"""Readers of detections in records or rows: COCO, MegaDetector, `hierjax predict` and text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from hierjax.errors import InputError
from hierjax.hierarchy.matching import whole
from hierjax.io.boxes.annotations import finite_number, finite_numbers
from hierjax.io.boxes.box_folder import BoxFolder
from hierjax.io.boxes.coco import Record, box_of, field
from hierjax.io.boxes.conventions import box_around
from hierjax.io.boxes.yolo import text_rows
from hierjax.io.images.image_folder import is_class_list
from hierjax.io.tabular.cells import as_cell, as_number, column_key, parse_numbers
from hierjax.io.tabular.grid import Grid

_COLUMNS = ("input", "label", "probability", "x0", "y0", "x1", "y1")


class DetectionTable(NamedTuple):
    """D detections as their file gives them, before anything is matched to the ground truth."""

    boxes: np.ndarray  # [D, 4] in the file's own convention
    scores: np.ndarray
    classes: Sequence[str]
    where: Callable[[int], str]  # The location of a detection in its file, for messages.
    image_ids: Sequence[str] | None = None
    file_names: Sequence[str] | None = None
    class_names: Sequence[str] | None = None  # If the file gives them beside its numbers.
    failed: Sequence[str] = ()  # The images that the detector could not read.
    left_out: Sequence[str] = ()
    num_columns: int = 0  # Of raw scores, whose detections here are only a sample.
    groups: np.ndarray | None = None  # [D, 2] the level and the group, from `multilevel_nms`

    @classmethod
    def of(
        cls, numbers: npt.ArrayLike, classes: Iterable[object], where: Callable[[int], str]
    ) -> "DetectionTable":
        """From rows of a box and its score."""
        table = np.array(numbers, float).reshape(-1, 5)
        return cls(table[:, :4], table[:, 4], list(map(whole, classes)), where)


def section(document: object, key: str) -> object:
    return document.get(key) if isinstance(document, Mapping) else None


def records_of(document: object, name: str) -> Sequence[Record]:
    """A list of results, which may be the `annotations` of a whole COCO file."""
    records = section(document, "annotations") if isinstance(document, dict) else document
    if not isinstance(records, list | tuple):
        raise InputError(
            f"{name} is not a COCO results file, which is a list of objects with 'image_id', "
            "'category_id', 'bbox' and 'score'."
        )
    return records


def read_coco(document: object, name: str) -> DetectionTable:
    records = records_of(document, name)

    def where(index: int) -> str:
        return f"{name}, record {index}"

    def names(key: str, ids: Sequence[str], entries: object, entry_key: str) -> list[str] | None:
        """Each record's `key`, or else the name of its id in `entries`, if all have one."""
        entries = entries if isinstance(entries, list) else []
        listed = {whole(x.get("id")): x.get(entry_key) for x in entries if isinstance(x, dict)}
        found = [record.get(key) or listed.get(x) for record, x in zip(records, ids, strict=True)]
        return list(map(str, found)) if found and all(found) else None

    images, classes, numbers = [], [], []
    for index, record in enumerate(records):
        at = where(index)
        images.append(whole(field(record, "image_id", at)))
        classes.append(field(record, "category_id", at))
        score = finite_number(field(record, "score", at), f"{at}: score")
        numbers.append([*box_of(record, at), score])
    table = DetectionTable.of(numbers, classes, where)
    return table._replace(
        image_ids=images,
        file_names=names("file_name", images, section(document, "images"), "file_name"),
        class_names=names("category_name", table.classes, section(document, "categories"), "name"),
    )


def read_megadetector(document: object, name: str, *, with_species: bool) -> DetectionTable:
    """With species, a box has its best class, scored by the product of both confidences."""

    def class_name(number: object, key: str, at: str) -> str:
        return str(field(section(document, key), whole(number), f"{at}: {key}"))

    files, locations, classes, numbers, failed = [], [], [], [], []
    for index, image in enumerate(_as_list(section(document, "images"), f"{name}: images")):
        file = str(field(image, "file", f"{name}, images[{index}]"))
        if image.get("failure") or image.get("detections") is None:
            failed.append(file)
            continue
        for count, found in enumerate(_as_list(image["detections"], f"{name}, {file}")):
            at = f"{name}, {file}, detection {count}"
            label = class_name(field(found, "category", at), "detection_categories", at)
            score = finite_number(field(found, "conf", at), f"{at}: conf")
            if with_species and (ranked := _as_list(found.get("classifications") or [], at)):
                pairs = [finite_numbers(pair, 2, f"{at}: a classification") for pair in ranked]
                number, confidence = max(pairs, key=lambda pair: pair[1])
                label = class_name(number, "classification_categories", at)
                score *= confidence
            numbers.append([*finite_numbers(field(found, "bbox", at), 4, f"{at}: bbox"), score])
            files.append(file)
            locations.append(at)
            classes.append(label)
    table = DetectionTable.of(numbers, classes, locations.__getitem__)
    return table._replace(file_names=files, failed=failed)


def _as_list(value: object, what: str) -> list[Record]:
    if not isinstance(value, list):
        raise InputError(f"{what} must hold a list, not {value!r:.60}.")
    return value


def has_corner_columns(header: Sequence[str]) -> bool:
    return set(_COLUMNS[3:]) <= set(map(column_key, header))


def read_answer_table(path: str) -> DetectionTable:
    """The CSV file or workbook of `hierjax predict`."""
    grid = Grid.open(path)
    table = grid.table(grid.headers(is_header=has_corner_columns)[0])
    if not set(_COLUMNS) <= set(map(column_key, table.header)):
        raise InputError(
            f"{path} has the columns {table.header!r:.200}. A table of boxes needs "
            f"{', '.join(_COLUMNS)}, where input names the image."
        )
    columns = list(map(table.index, _COLUMNS))
    rows = {f"{path}, line {line}": [cells[i] for i in columns] for line, cells in table.stream()}
    unused = [heading for i, heading in enumerate(table.header) if i not in columns]
    return _from_answers(rows)._replace(left_out=table.left_out + unused)


def read_answer_records(document: object, name: str) -> DetectionTable:
    """The JSON of `hierjax predict`."""
    rows = {}
    for index, record in enumerate(records_of(document, name)):
        at = f"{name}, record {index}"
        image, label, score, box = (field(record, key, at) for key in (*_COLUMNS[:3], "box"))
        corners = finite_numbers(box, 4, f"{at}: box") if box or label else [None] * 4
        rows[at] = list(map(as_cell, (image, label, score, *corners)))
    return _from_answers(rows)


def _from_answers(rows: Mapping[str, list[str]]) -> DetectionTable:
    """From the `_COLUMNS` by location. A row with only its input is an image that was not read."""
    locations = [at for at, cells in rows.items() if any(cells[1:])]
    found = [rows[at] for at in locations]
    cells = [cell for _, _, score, *corners in found for cell in (*corners, score)]
    numbers = parse_numbers(cells, lambda index: locations[index // 5])
    return DetectionTable.of(numbers, [row[1] for row in found], locations.__getitem__)._replace(
        file_names=[row[0] for row in found],
        failed=[row[0] for row in rows.values() if not any(row[1:])],
    )


def text_files(folder: BoxFolder) -> list[Path]:
    return [file for file in folder.with_suffix(".txt") if not is_class_list(file)]


class TextRows:
    """The rows in a folder with a text file for each image, to be read in any layout."""

    def __init__(self, path: str, folder: BoxFolder | None) -> None:
        if not folder or not (files := text_files(folder)):
            raise InputError(f"{path} is no folder with a .txt file for each image.")
        self._rows: list[tuple[str, list[str]]] = []
        self._images: list[str] = []
        for file in files:
            rows = list(text_rows(folder.use(file)))
            self._rows += rows
            self._images += [folder.name_of(file)[: -len(".txt")]] * len(rows)
        self._left_out = folder.unused()

    def read(self, layout: str) -> DetectionTable:
        """The `layout` is "score first", or "box" or "polygon" with the score last."""
        classes, numbers = [], []
        for where, fields in self._rows:
            if len(fields) < 6:
                raise InputError(
                    f"{where} has {len(fields)} values, and a detection needs a class, a score and "
                    "a box. Ultralytics writes the score with save_conf=True."
                )
            words = len(fields) - 5 if layout == "score first" else 1  # A name may hold spaces.
            values = finite_numbers(fields[words:], len(fields) - words, f"{where}: its values")
            score = values.pop(0 if layout == "score first" else -1)
            if layout == "score first":
                fits = words == 1 or None in map(as_number, fields[:words])
            elif layout == "box":  # Any keypoints follow the box, and every row has as many.
                fits = len(values) != 5 and len(fields) == len(self._rows[0][1])
            else:
                fits = len(values) > 4 and len(values) % 2 == 0
            if not fits:
                raise InputError(f"{where} cannot have {len(fields)} values.")
            if not 0 <= score <= 1:
                raise InputError(f"{where} has the score {score:g}, which is not from 0 to 1.")
            classes.append(" ".join(fields[:words]))
            numbers.append([*(box_around(values) if layout == "polygon" else values[:4]), score])
        table = DetectionTable.of(numbers, classes, lambda index: self._rows[index][0])
        return table._replace(file_names=self._images, left_out=self._left_out)
