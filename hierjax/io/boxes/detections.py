"""The formats of a detector's results: their signatures, and what a file writes in each."""

import contextlib
import functools
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.arrays import read_arrays
from hierjax.io.boxes.annotations import box_around, finite_numbers
from hierjax.io.boxes.box_folder import Folder
from hierjax.io.boxes.coco import box_of, field, has_box
from hierjax.io.boxes.image_arrays import ImageOutput, image_outputs, is_levels
from hierjax.io.boxes.yolo import text_rows
from hierjax.io.cells import as_number, column_key, parse_numbers
from hierjax.io.documents import read_json
from hierjax.io.images.image_folder import is_class_list
from hierjax.io.table import TABLE_SUFFIXES, Grid
from hierjax.paths import PathLike, as_path, open_bytes, suffix_of

Where = Callable[[int], str]  # Where the detection at a place stands in its file.

_COLUMNS = ("input", "label", "probability", "x0", "y0", "x1", "y1")
_DOCUMENTS = (".json", ".jsonl", ".ndjson")
_SAMPLED = 100  # Of each image's raw boxes, the best show how all are to be read.


class Written(NamedTuple):
    """Detections as their file gives them."""

    boxes: np.ndarray  # [D, 4] in the file's own convention
    scores: np.ndarray
    classes: Sequence[str]
    where: Where
    image_ids: Sequence[str] | None = None
    file_names: Sequence[str] | None = None
    class_names: Sequence[str] | None = None  # Where the file gives them beside its numbers.
    failed: Sequence[str] = ()  # The images that the detector could not read.
    left_out: Sequence[str] = ()
    # Of raw scores the detections are a sample, and this has each image's first row and output.
    raw: Sequence[tuple[int, ImageOutput]] = ()
    num_columns: int = 0
    groups: np.ndarray | None = None  # [D, 2] the level and the group, from `multilevel_nms`


class ResultsSource:
    """A file, a folder of text files, parsed JSON or arrays, which is read at most once."""

    def __init__(self, source: Any) -> None:
        self._source = source
        is_path = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if is_path else "the results"
        self.folder = Folder(as_path(source)) if is_path and as_path(source).is_dir() else None
        suffix = suffix_of(source) if is_path and not self.folder else ""
        self.is_table = suffix in (*TABLE_SUFFIXES, ".txt") and suffix not in _DOCUMENTS

    @functools.cached_property
    def document(self) -> Any:
        if not isinstance(self._source, str | os.PathLike):
            return self._source
        return read_arrays(self.name) if suffix_of(self.name) == ".npz" else read_json(self.name)

    @functools.cached_property
    def outputs(self) -> list[ImageOutput]:
        """The arrays of each image, if it holds any."""
        return [] if self.folder or self.is_table else image_outputs(self.document, self.name)

    @property
    def class_names(self) -> list[str]:
        """The detector's classes, if stacked arrays list them."""
        is_listed = self.outputs and self.section("boxes") is not None
        names = self.section("classes") if is_listed else None
        return [] if names is None else np.ravel(names).astype(str).tolist()

    def section(self, key: str) -> Any:
        return self.document.get(key) if isinstance(self.document, Mapping) else None

    @functools.cached_property
    def records(self) -> Sequence[Any]:
        records = self.section("annotations") if isinstance(self.document, dict) else self.document
        if not isinstance(records, list | tuple):
            raise InputError(
                f"{self.name} is not a COCO results file, which is a list of objects with "
                "'image_id', 'category_id', 'bbox' and 'score'."
            )
        return records

    @functools.cached_property
    def text_files(self) -> list[Any]:
        files = self.folder.with_suffix(".txt") if self.folder else []
        if not (files := [file for file in files if not is_class_list(file)]):
            raise InputError(f"{self.name} is no folder with a .txt file for each image.")
        return files

    @functools.cached_property
    def lines(self) -> list[tuple[Any, str, list[str]]]:
        """Each text row's file, where it stands, and its fields."""
        return [(file, *row) for file in self.text_files for row in text_rows(file)]

    def formats(self) -> list[str]:
        """The formats whose signature it has. Rows of text do not tell their layout."""
        if self.folder:
            return [name for name, way in RESULT_FORMATS.items() if way.is_text]
        if self.is_table:
            return ["predict"]
        if self.outputs:
            first = self.outputs[0].output
            return ["levels" if is_levels(first) else "raw" if "probs" in first else "torchvision"]
        if suffix_of(self.name) == ".npz":
            raise InputError(
                f"{self.name} needs the arrays image_ids and boxes, with probs or with scores and "
                f"labels, and at least one image. It has {', '.join(self.document):.200}."
            )
        if self.section("detection_categories") is not None:
            has_species = bool(self.section("classification_categories"))
            return ["megadetector-species", "megadetector"] if has_species else ["megadetector"]
        is_answer = any(isinstance(x, dict) and "input" in x for x in self.records[:1])
        return ["predict" if is_answer else "coco"]


def holds_boxes(results: Sequence[PathLike], truth: PathLike) -> bool:
    """Whether these are a detector's results and their ground truth, and not a classifier's."""
    return any(map(_has_boxes, results)) or (suffix_of(truth) == ".json" and _has_boxes(truth))


def _has_boxes(path: PathLike) -> bool:
    source = ResultsSource(path)
    with contextlib.suppress(InputError):  # The reader of classifiers' files will name the fault.
        if source.folder:
            rows = (fields for file in source.text_files for _, fields in text_rows(file))
            first = next(rows, None)
            return first is None or (len(first) > 4 and None not in map(as_number, first[-4:]))
        if source.is_table:
            return any(_has_corners(row.cells) for row in Grid.open(path).top)
        if suffix_of(path) == ".npz":
            with open_bytes(path) as file:  # Its list of arrays is quicker to read than they are.
                return zipfile.is_zipfile(file) and "boxes.npy" in zipfile.ZipFile(file).namelist()
        if suffix_of(path) in _DOCUMENTS:
            formats = source.formats()
            if formats == ["predict"]:
                return "box" in source.records[0]
            return formats != ["coco"] or source.document == [] or any(map(has_box, source.records))
    return False


def _has_corners(header: Sequence[str]) -> bool:
    return set(_COLUMNS[3:]) <= set(map(column_key, header))


def _written(numbers: Any, classes: Sequence[Any], where: Where, **fields: Any) -> Written:
    """From rows of a box and its score."""
    table = np.array(numbers, float).reshape(-1, 5)
    return Written(table[:, :4], table[:, 4], list(map(whole, classes)), where, **fields)


def _read_coco(source: ResultsSource) -> Written:
    def where(place: int) -> str:
        return f"{source.name}, record {place}"

    def names(key: str, ids: Sequence[Any], section: str, name: str) -> list[str] | None:
        """Each record's `key`, or else its id's `name` in the file's own list, if all have one."""
        entries = entries if isinstance(entries := source.section(section), list) else []
        own = {whole(x.get("id")): x.get(name) for x in entries if isinstance(x, dict)}
        pairs = zip(source.records, ids, strict=True)
        found = [record.get(key) or (own and own.get(whole(id_))) for record, id_ in pairs]
        return list(map(str, found)) if found and all(found) else None

    images, classes, numbers = [], [], []
    for place, record in enumerate(source.records):
        at = where(place)
        images.append(whole(field(record, "image_id", at)))
        classes.append(field(record, "category_id", at))
        score = finite_numbers([field(record, "score", at)], 1, f"{at}: score")
        numbers.append(box_of(record, at) + score)
    return _written(
        numbers,
        classes,
        where,
        image_ids=images,
        file_names=names("file_name", images, "images", "file_name"),
        class_names=names("category_name", classes, "categories", "name"),
    )


def _read_megadetector(source: ResultsSource, *, with_species: bool) -> Written:
    """With species, a box has its best class, scored by the product of both confidences."""

    def name_of(number: Any, section: str, at: str) -> str:
        return str(field(source.section(section), whole(number), f"{at}: {section}"))

    files, wheres, classes, numbers, failed = [], [], [], [], []
    for place, image in enumerate(_as_list(source.section("images"), f"{source.name}: images")):
        file = str(field(image, "file", f"{source.name}, images[{place}]"))
        if image.get("failure") or image.get("detections") is None:
            failed.append(file)
            continue
        for count, found in enumerate(_as_list(image["detections"], f"{source.name}, {file}")):
            at = f"{source.name}, {file}, detection {count}"
            name = name_of(field(found, "category", at), "detection_categories", at)
            (score,) = finite_numbers([field(found, "conf", at)], 1, f"{at}: conf")
            if with_species and (ranked := _as_list(found.get("classifications") or [], at)):
                pairs = [finite_numbers(pair, 2, f"{at}: a classification") for pair in ranked]
                number, confidence = max(pairs, key=lambda pair: pair[1])
                name, score = name_of(number, "classification_categories", at), score * confidence
            numbers.append([*finite_numbers(field(found, "bbox", at), 4, f"{at}: bbox"), score])
            files.append(file)
            wheres.append(at)
            classes.append(name)
    return _written(numbers, classes, wheres.__getitem__, file_names=files, failed=failed)


def _as_list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{what} must hold a list, not {value!r:.60}.")
    return value


def _read_answers(source: ResultsSource) -> Written:
    """A row with nothing but its input stands for an image that could not be read."""
    rows, left_out = {}, []
    if source.is_table:
        grid = Grid.open(source.name)
        table = grid.table(grid.headers(is_header=_has_corners)[0])
        if not set(_COLUMNS) <= set(map(column_key, table.header)):
            raise InputError(
                f"{source.name} has the columns {table.header!r:.200}. A table of boxes needs "
                f"{', '.join(_COLUMNS)}, where input names the image."
            )
        places = list(map(table.index, _COLUMNS))
        left_out = table.left_out + [x for at, x in enumerate(table.header) if at not in places]
        rows = {f"line {line}": [cells[at] for at in places] for line, cells in table.stream()}
    for place, record in enumerate(() if source.is_table else source.records):
        at = f"{source.name}, record {place}"
        *cells, box = (field(record, key, at) for key in (*_COLUMNS[:3], "box"))
        corners = finite_numbers(box, 4, f"{at}: box") if box or cells[1] else [None] * 4
        rows[f"record {place}"] = ["" if x is None else str(x) for x in (*cells, *corners)]
    failed = [cells[0] for cells in rows.values() if not any(cells[1:])]
    wheres = [f"{source.name}, {at}" for at, cells in rows.items() if any(cells[1:])]
    kept = [cells for cells in rows.values() if any(cells[1:])]
    texts = [text for cells in kept for text in (*cells[3:], cells[2])]
    return _written(
        parse_numbers(texts, lambda place: wheres[place // 5]),
        [cells[1] for cells in kept],
        wheres.__getitem__,
        file_names=[cells[0] for cells in kept],
        failed=failed,
        left_out=left_out,
    )


def _read_lines(source: ResultsSource, *, shape: str) -> Written:
    """Rows whose `shape` is "score first", or "box" or "polygon" with the score last."""
    classes, numbers = [], []
    for _, where, fields in source.lines:
        if len(fields) < 6:
            raise InputError(
                f"{where} has {len(fields)} values, and a detection needs a class, a score and a "
                "box. Ultralytics writes the score with save_conf=True."
            )
        start = len(fields) - 5 if shape == "score first" else 1  # A name may hold spaces.
        values = finite_numbers(fields[start:], len(fields) - start, f"{where}: its values")
        score = values.pop(0 if shape == "score first" else -1)
        fits = {
            "score first": start == 1 or None in map(as_number, fields[:start]),
            "box": len(values) != 5 and len(fields) == len(source.lines[0][2]),
            "polygon": len(values) > 4 and len(values) % 2 == 0,
        }
        if not fits[shape]:
            raise InputError(f"{where} cannot have {len(fields)} values.")
        if not 0 <= score <= 1:
            raise InputError(f"{where} has the score {score:g}, which is not from 0 to 1.")
        classes.append(" ".join(fields[:start]))
        numbers.append([*(box_around(values) if shape == "polygon" else values[:4]), score])
    assert source.folder
    source.folder.used.update(source.text_files)
    names = {file: source.folder.name_of(file)[: -len(".txt")] for file in source.text_files}
    return _written(
        numbers,
        classes,
        lambda place: source.lines[place][1],
        file_names=[names[file] for file, _, _ in source.lines],
        left_out=source.folder.unused(),
    )


def _of_images(parts: Sequence[tuple[ImageOutput, Any, Any, Any]], **fields: Any) -> Written:
    """From images with their boxes, scores and classes."""
    images = [image for image, _, scores, _ in parts for _ in range(len(scores))]
    return _written(
        np.concatenate([np.empty((0, 5)), *(np.c_[boxes, x] for _, boxes, x, _ in parts)]),
        [label for *_, labels in parts for label in labels.tolist()],
        lambda row: images[row].where,
        image_ids=[image.image_id for image in images],
        **fields,
    )


def _outputs(source: ResultsSource) -> list[ImageOutput]:
    if not source.outputs:
        raise InputError(f"{source.name} holds no array of boxes for any image.")
    return source.outputs


def _read_torchvision(source: ResultsSource) -> Written:
    return _of_images([(image, *image.detections()) for image in _outputs(source)])


def _read_raw(source: ResultsSource) -> Written:
    parts, raw, count, columns = [], [], 0, 0
    for image in _outputs(source):
        boxes, probs = image.raw()
        if not len(probs):
            continue
        if (columns := columns or probs.shape[1]) != probs.shape[1]:
            raise InputError(f"{image.where}: probs has {probs.shape[1]} columns, not {columns}.")
        rows = np.argsort(-probs.max(axis=1), kind="stable")[:_SAMPLED]
        best = probs[rows].argmax(axis=1)
        sample = boxes[rows, best] if boxes.ndim == 3 else boxes[rows]
        parts.append((image, sample, probs[rows, best], best))
        raw.append((count, image))
        count += len(rows)
    return _of_images(parts, raw=raw, num_columns=columns)


def _read_levels(source: ResultsSource) -> Written:
    """Only the detections of level 0 have a class."""
    parts, groups = [], []
    for image in _outputs(source):
        if not is_levels(image.output) or len(image.output) != len(source.outputs[0].output):
            raise InputError(f"{image.where}: every image needs the same levels of multilevel_nms.")
        for index, level in enumerate(image.output):
            boxes, scores, labels = image._replace(output=level._asdict()).detections()
            parts.append((image, boxes, scores, np.where(index, int(NO_LABEL), labels)))
            groups.append(np.c_[np.full_like(labels, index), labels])
    return _of_images(parts, groups=np.concatenate(groups))


class ResultFormat(NamedTuple):
    """A format, and what it says of boxes and classes. Some say nothing of `category_ids`."""

    signature: str
    read: Callable[[ResultsSource], Written]
    box_format: str
    box_units: str
    category_ids: str
    is_text: bool = False


def _text(rows: str, shape: str, box_format: str, units: str, ids: str = "") -> ResultFormat:
    signature = f"A folder with a text file for each image, of rows `{rows}` in {units}"
    read = functools.partial(_read_lines, shape=shape)
    return ResultFormat(signature, read, box_format, units, ids, is_text=True)


RESULT_FORMATS = {
    "coco": ResultFormat(
        "A JSON list with `image_id`, `category_id`, `score`, and `bbox` or `segmentation`",
        _read_coco,
        *("xywh", "pixels", "ids"),
    ),
    "raw": ResultFormat(
        "For each image, `boxes` before NMS and `probs`, with a column for each class",
        _read_raw,
        *("xyxy", "pixels", "from0"),
    ),
    "levels": ResultFormat(
        "In Python, what `multilevel_nms` returns for each image",
        _read_levels,
        *("xyxy", "pixels", "from0"),
    ),
    "torchvision": ResultFormat(
        "For each image, `boxes`, `scores` and `labels`",
        _read_torchvision,
        *("xyxy", "pixels", "ids"),
    ),
    "predict": ResultFormat(
        "The CSV, workbook or JSON that `hierjax predict` writes for a detector",
        _read_answers,
        *("xyxy", "pixels", "names"),
    ),
    "megadetector": ResultFormat(
        "MegaDetector's JSON, with `images` and `detection_categories`",
        functools.partial(_read_megadetector, with_species=False),
        *("xywh", "fractions", "names"),
    ),
    "megadetector-species": ResultFormat(
        "The same with `classification_categories`, where a box has its best class",
        functools.partial(_read_megadetector, with_species=True),
        *("xywh", "fractions", "names"),
    ),
    "yolo": _text("class cx cy w h score", "box", "cxcywh", "fractions", "from0"),
    "yolo-polygon": _text("class x y x y ... score", "polygon", "xywh", "fractions", "from0"),
    "score-xyxy": _text("class score x0 y0 x1 y1", "score first", "xyxy", "pixels"),
    "score-xywh": _text("class score x y w h", "score first", "xywh", "pixels"),
    "score-cxcywh": _text("class score cx cy w h", "score first", "cxcywh", "fractions"),
}
