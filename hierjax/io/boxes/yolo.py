"""YOLO: one text file per image, with boxes as fractions of its size."""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError, warn
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.boxes.annotations import (
    AnnotationBuilder,
    Annotations,
    Category,
    finite_numbers,
    numbered,
)
from hierjax.io.boxes.box_folder import BoxFolder, Parts
from hierjax.io.boxes.coco import coco_parts
from hierjax.io.boxes.conventions import MAX_FRACTION, box_around
from hierjax.io.class_lists import read_names
from hierjax.io.documents import read_yaml
from hierjax.io.images.image_files import files_under, is_image, upright_size
from hierjax.io.images.image_folder import as_written, is_class_list
from hierjax.io.splits import split_of
from hierjax.io.text_files import read_text

_YAML = (".yaml", ".yml")


class _Row(NamedTuple):
    """A row of a label file. One with more than five values may be read in two ways."""

    label: int
    box: list[float]  # From the first four coordinates.
    polygon_box: list[float] | None  # From all coordinates, if they can be a polygon.
    keypoint_values: int | None  # How many follow the box, if they can be keypoints.


def yolo_parts(folder: BoxFolder) -> Parts:
    """One part for each split of the YAML file, or else for each split's folder."""
    if not (folder.given_file or _has_labels(folder)):
        return {}
    file, settings = _find_yaml(folder)
    splits = {key: entry for key, entry in settings.items() if split_of(key) and entry}

    def read(images: Sequence[Path], source: str) -> Annotations:
        if not file:
            return _read(folder, images, _categories_without_yaml(folder), source, None)
        categories = numbered(_names_in(settings, folder.use(file)))
        return _read(folder, images, categories, source, _keypoint_values(settings, source))

    def read_listed(split: str, file: Path) -> Annotations:
        images = _images_of(folder, file, splits[split], str(settings.get("path") or ""))
        return read(images, f"{file} ({split})")

    # If the YAML file lies above the folder, the user has named one of its splits.
    if file and splits and file.is_relative_to(folder.root):
        return {split: functools.partial(read_listed, split, file) for split in splits}
    return {
        split: functools.partial(read, images, f"{folder.root} ({split})")
        for split, images in folder.by_split(folder.images).items()
    }


def _has_labels(folder: BoxFolder) -> bool:
    """Whether an image has a label file, or a YAML file says where the images are."""
    if not folder.images:
        return bool(folder.with_suffix(*_YAML)) and _find_yaml(folder)[0] is not None
    stems = {file.stem for file in folder.with_suffix(".txt")}
    return any(_label_file(image, folder) for image in folder.images if image.stem in stems)


def text_rows(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Where each row stands, and its fields, which spaces, commas or semicolons separate."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if "," in line or ";" in line:
            has_decimal_commas = "." not in line and re.search(r"\d[\s;]+\d", line)
            line = line.replace(",", "." if has_decimal_commas else " ").replace(";", " ")
        if fields := line.split():
            yield f"{file}, line {number}", fields


def _find_yaml(folder: BoxFolder) -> tuple[Path | None, Mapping[str, object]]:
    """The YAML file that describes the data set, if there is one, and its settings."""
    files = [folder.given_file] if folder.given_file else folder.with_suffix(*_YAML)
    if not files and not any(map(is_class_list, folder.files)):
        files = [file for file in folder.files_above if file.suffix.lower() in _YAML]
    documents = {file: read_yaml(file) for file in files}
    found = [file for file, data in documents.items() if isinstance(data, dict) and "names" in data]
    if folder.given_file and not found:
        raise InputError(f"{folder.given_file} does not describe YOLO data: it has no `names`.")
    found = [file for file in found if file.stem == "data"] or found
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} describe the data. Give one as the path.")
    return (found[0], documents[found[0]]) if found else (None, {})


def _names_in(settings: Mapping[str, object], file: Path) -> list[str]:
    names = settings["names"]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
        raise InputError(f"{file}: `names` must be a list of names, or number them from 0.")
    if str(settings.get("nc") or len(names)) != str(len(names)):
        raise InputError(f"{file}: `nc` is {settings['nc']}, but there are {len(names)} `names`.")
    return [name.strip() for name in names]


def _keypoint_values(settings: Mapping[str, object], source: str) -> int | None:
    shape = settings.get("kpt_shape")
    return int(np.prod(finite_numbers(shape, 2, f"{source}: kpt_shape"))) if shape else None


def _categories_without_yaml(folder: BoxFolder) -> Sequence[Category]:
    """From a list of names or, as in Ultralytics' copy of COCO, from the JSON of one split."""
    files = list(filter(is_class_list, folder.files)) or filter(is_class_list, folder.files_above)
    lists = {file: read_names(folder.use(file)) for file in files}
    if lists:
        (first, names), *others = lists.items()
        for file, other_names in others:
            if other_names != names:
                raise InputError(f"{first} and {file} list different classes. Keep one.")
        return numbered(names)
    for read in coco_parts(folder).values():
        truth = read()
        pictures = [Path(str(picture)) for picture in truth.pictures]
        labels = [_label_file(image, folder) if image.name else None for image in pictures]
        if _numbers_agree(truth, labels):
            return truth.categories
    if not folder.class_names:
        raise InputError(
            f"{folder.root} has YOLO labels but no class names. Add classes.txt with one name "
            "per line, or data.yaml with `names`."
        )
    return numbered(folder.class_names)


def _numbers_agree(truth: Annotations, label_files: Sequence[Path | None]) -> bool:
    """Whether the label files of these images number the classes by their place in `truth`."""
    known = set(zip(truth.images.tolist(), map(str, truth.labels), strict=True))
    rows = ((image, text_rows(file)) for image, file in enumerate(label_files) if file)
    written = {(image, fields[0]) for image, lines in rows for _, fields in lines}
    return bool(written) and written <= known


def _images_of(folder: BoxFolder, yaml_file: Path, entries: object, base: str) -> list[Path]:
    """The images of a split, which names folders or text files that list images."""
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        path = _locate(str(entry), yaml_file, base)
        if path.is_dir():
            images += [file for file in files_under(path) if is_image(file)]
        else:
            lines = read_text(folder.use(path)).splitlines()
            images += [_locate(line, path) for line in lines if line.strip()]
    return list(dict.fromkeys(images))


def _locate(entry: str, file: Path, base: str = "") -> Path:
    """A path as `file` gives it or, if that is another machine's, its longest end beside `file`."""
    written = as_written(base) / as_written(entry)
    parts = [part for part in written.parts if part.strip("/.")]
    places = [file.parent.joinpath(*parts[start:]) for start in range(len(parts))]
    # Roboflow writes ../train/images for a folder that lies beside the file, so that comes first.
    position = 0 if base or written.is_absolute() else 1
    places.insert(position, file.parent / os.path.expanduser(written))
    if found := next(filter(os.path.exists, places), None):
        return Path(os.path.normpath(found))
    raise InputError(f"{file} names {str(written)!r}, which is not there, nor in {file.parent}.")


def _label_file(image: Path, folder: BoxFolder) -> Path | None:
    """Beside the image, or in `labels` in place of one of its folders."""
    *folders, name = image.with_suffix(".txt").parts
    top = len(folder.root.parts) if image.is_relative_to(folder.root) else len(folders)
    swapped = (
        [*folders[:index], word, *folders[index + 1 :]]
        for index in reversed(range(len(folders)))
        if index >= top or folders[index].lower() == "images"
        for word in ("labels", "Labels")
    )
    places = (os.path.join(*parts, name) for parts in (folders, *swapped))
    return next(map(Path, filter(os.path.isfile, places)), None)


def _read(
    folder: BoxFolder,
    images: Sequence[Path],
    categories: Sequence[Category],
    source: str,
    keypoint_values: int | None,
) -> Annotations:
    label_files = {image: _label_file(image, folder) for image in images}
    _check_pairs(folder, label_files)
    rows = [
        (image, _parse(fields, where, len(categories), keypoint_values))
        for image, file in enumerate(label_files.values())
        if file
        for where, fields in text_rows(folder.use(file))
    ]
    # A polygon may look like a box with keypoints, but only keypoints are as many in every row.
    counts = {row.keypoint_values for _, row in rows} - {0}
    has_keypoints = len(counts) == 1 and None not in counts
    builder = AnnotationBuilder(source)
    sizes = list(map(upright_size, images))
    for image_id, picture, size in zip(folder.ids_of(images), images, sizes, strict=True):
        builder.add_image(image_id, picture, size)
    for image, row in rows:
        x, y, w, h = row.box if has_keypoints else row.polygon_box or row.box
        width, height = sizes[image]
        builder.add_box(image, row.label, (x * width, y * height, w * width, h * height))
    return builder.build(categories, format="yolo")


def _check_pairs(folder: BoxFolder, label_files: Mapping[Path, Path | None]) -> None:
    homes = {file.parent for file in label_files.values() if file}
    others = {file for home in homes for file in home.glob("[!.]*.txt")} - {*label_files.values()}
    if others := {file for file in others if not is_class_list(file)}:
        # They may be the labels of another split's images, or no labels at all.
        beside = {file for home in {i.parent for i in label_files} for file in home.iterdir()}
        images = (file for file in {*beside, *folder.images} if is_image(file))
        for file in sorted(others - {_label_file(image, folder) for image in images}):
            if re.match(r"\s*\d+\s+[\d.]", read_text(file)):
                raise InputError(f"{file} has no image. Add the image or remove the label file.")
    if unlabelled := [image for image, file in label_files.items() if file is None]:
        warn(
            f"{len(unlabelled)} image(s) have no label file and count as empty, such as "
            f"{unlabelled[0]}."
        )


def _parse(fields: list[str], where: str, num_classes: int, keypoint_values: int | None) -> _Row:
    label, *values = finite_numbers(fields, len(fields), where)
    extra = len(values) - 4
    if keypoint_values is None:  # A keypoint is x, y and a visibility of 0, 1 or 2.
        has_keypoints = extra % 3 == 0 and set(values[6::3]) <= {0, 1, 2}
        is_polygon = extra > 0 and extra % 2 == 0
    else:
        has_keypoints, is_polygon = extra in (0, keypoint_values), False
    if extra < 0 or not (has_keypoints or is_polygon):
        raise InputError(
            f"{where} has {len(fields)} values. A YOLO label has a class and then x, y, w and h, "
            "with as many keypoints as `kpt_shape` says, or else the points of a polygon."
        )
    if label == int(NO_LABEL):
        label = -1
    elif label % 1 or not 0 <= label < num_classes:
        raise InputError(f"{where}: the class is {fields[0]}, not one of 0 to {num_classes - 1}.")
    if max(map(abs, values[:4] if has_keypoints else values)) >= MAX_FRACTION:
        raise InputError(f"{where}: coordinates must be fractions of the image's size, 0 to 1.")
    x, y, w, h = values[:4]
    outline = box_around(values) if is_polygon and max(values) < MAX_FRACTION else None
    return _Row(int(label), [x - w / 2, y - h / 2, w, h], outline, extra if has_keypoints else None)
