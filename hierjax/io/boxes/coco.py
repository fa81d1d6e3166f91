"""COCO JSON as ground truth, with the additions of LVIS and of COCO Camera Traps."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.boxes.annotations import (
    AnnotationBuilder,
    Annotations,
    Category,
    Federation,
    Id,
    finite_number,
    finite_numbers,
)
from hierjax.io.boxes.box_folder import BoxFolder, Parts
from hierjax.io.boxes.conventions import box_around, centres
from hierjax.io.documents import fields_of, read_json
from hierjax.io.images.image_files import upright_size
from hierjax.io.images.image_folder import as_written
from hierjax.io.splits import split_of

Record = Mapping[str, Any]  # An object of a JSON file.

_SECTIONS = ("images", "annotations", "categories")
_OTHER_TASKS = ("captions", "person_keypoints", "stuff", "panoptic", "image_info")
LVIS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
_FLAGS = {"": False, "0": False, "none": False, "false": False, "1": True, "true": True}


def coco_parts(folder: BoxFolder) -> Parts:
    """One part for the annotation file that was given, or for each in the folder."""
    files = [folder.given_file] if folder.given_file else _annotation_files(folder)
    return {folder.name_of(file): functools.partial(_read_part, folder, file) for file in files}


def _annotation_files(folder: BoxFolder) -> list[Path]:
    files = folder.with_suffix(".json")
    # The official names spare us parsing captions and keypoints only to discard them.
    official = [file for file in files if file.name.lower().startswith("instances")]
    if official:
        covered = {"", *(split_of(folder.name_of(file)) for file in official)}
        others = (file for file in files if not file.name.lower().startswith(_OTHER_TASKS))
        files = [file for file in others if split_of(folder.name_of(file)) not in covered]
    return official + [file for file in files if _is_ground_truth(read_json(file))]


def _read_part(folder: BoxFolder, file: Path) -> Annotations:
    truth = read_ground_truth(read_json(folder.use(file)), str(file))
    if not folder.needs_images:
        return truth
    truth, split = truth.of_images(truth.boxed_rows), split_of(folder.name_of(file))
    pictures, sizes = [], truth.sizes.copy()
    name_of: dict[Path, object] = {}
    for row, (image_id, name) in enumerate(zip(truth.image_ids, truth.pictures, strict=True)):
        picture = folder.find_image(as_written(str(name)), file, split)
        if picture is None:
            raise InputError(
                f"{file}: image {image_id!r} has the file_name {str(name)!r}, and there is no such "
                f"file for it under {folder.root}. Add the file or remove the record."
            )
        if (other := name_of.setdefault(picture, name)) != name:
            raise InputError(f"{file}: {other} and {name} would both be {picture}. Add the other.")
        pictures.append(picture)
        if not np.isfinite(sizes[row]).all():
            sizes[row] = upright_size(picture)
    truth = dataclasses.replace(truth, pictures=pictures, sizes=sizes)
    _check_convention(truth.xywh, sizes[truth.images], str(file))
    return truth.without_empty_boxes()


def read_ground_truth(document: object, source: str) -> Annotations:
    """A parsed annotation file. Its pictures are the file names as written."""
    if not _is_ground_truth(document):
        raise InputError(
            f"{source} is not COCO ground truth, which is an object with the lists 'images', "
            "'annotations' and 'categories'."
        )
    records = document["annotations"]
    listed = _sorted_by_id(document["categories"], f"{source}, categories")
    placeholders = _placeholders(listed, [x for x in records if isinstance(x, Mapping)])
    categories = _categories([x for x in listed if x["id"] not in placeholders], source)
    labels = dict.fromkeys([NO_LABEL, *map(whole, placeholders)], -1)
    labels |= {whole(category["id"]): label for label, category in enumerate(categories)}

    images = _sorted_by_id(document["images"], f"{source}, images")
    sizes = np.array([_size(image, source) for image in images])
    builder, rows = AnnotationBuilder(source), {}
    for image, size in zip(images, sizes, strict=True):
        name = as_written(str(image.get("file_name") or image.get("coco_url") or ""))
        rows[whole(image["id"])] = builder.add_image(image["id"], Path(name), size)

    boxes, without_box = [], set()
    for position, record in enumerate(records):
        where = f"{source}, annotations[{position}]"
        if isinstance(record, dict) and "id" in record:
            where += f" (id {record['id']!r})"
        row = _look_up(record, "image_id", rows, where)
        label = _look_up(record, "category_id", labels, where)
        if not has_box(record):  # COCO Camera Traps labels whole images too.
            without_box.add((row, label))
            continue
        xywh = box_of(record, where)
        crowd = _FLAGS.get(whole(record.get("iscrowd")).lower())
        if crowd is None:
            raise InputError(f"{where}: iscrowd must be 0 or 1, not {record['iscrowd']!r}.")
        area = finite_number(record["area"], f"{where}: area") if record.get("area") else None
        builder.add_box(row, label, xywh, area=area, crowd=crowd)
        boxes.append((row, label, *xywh))
    without_box -= {box[:2] for box in boxes}
    unboxed = {images[row]["id"] for row, label in without_box if label >= 0}
    if unboxed and (not boxes or len(unboxed) == len(images)):
        raise InputError(
            f"{source} has no image whose annotations all have a 'bbox'. If it labels whole "
            "images, it is data for a classifier."
        )
    table = np.array(boxes).reshape(-1, 6)
    _check_convention(table[:, 2:], sizes[table[:, 0].astype(int)], source)
    federation = None
    if any(LVIS_LISTS[0] in image for image in images):
        shape = len(images), len(categories)
        federation = Federation(*(_lvis_table(images, key, labels, shape) for key in LVIS_LISTS))
    return dataclasses.replace(
        builder.build(categories),
        federation=federation,
        placeholders=placeholders,
        unboxed=unboxed,
        columns=fields_of(images),
    )


def _check_convention(boxes: np.ndarray, sizes: np.ndarray, source: str) -> None:
    """Refuses boxes that make sense only in another convention than COCO's."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    if boxes.any() and boxes.max() <= 1 < sizes.min():
        raise InputError(f"Every bbox in {source} is in fractions of its image. Write pixels.")
    are_corners = ((starts < ends) & (ends <= sizes)).all()
    if are_corners and (centres(boxes) > sizes).any():
        raise InputError(
            f"The boxes of {source} fit their images only as [x0, y0, x1, y1]. Write each bbox as "
            "[x, y, width, height]."
        )


def has_box(record: object) -> bool:
    return isinstance(record, Mapping) and (
        record.get("bbox") is not None or bool(record.get("segmentation"))
    )


def box_of(record: Record, where: str) -> list[float]:
    """A record's `bbox`, or else the box around its mask, which is run lengths or polygons."""
    box, mask = record.get("bbox"), record.get("segmentation")
    is_missing = box is None or (isinstance(box, list) and not box)
    if not (mask and is_missing):
        return finite_numbers(field(record, "bbox", where), 4, f"{where}: bbox")
    try:
        if isinstance(mask, dict):
            import hotcoco  # Every `hierjax eval` imports this module, and few need that.

            return hotcoco.mask.to_bbox(mask).tolist()
        polygons = mask if isinstance(mask[0], list | tuple) else [mask]
        points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons]).ravel()
        return box_around(finite_numbers(points, len(points), "its points"))
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{where} has no bbox, and a bad segmentation: {error}") from None


def field(record: Any, name: str, where: str) -> Any:
    """A required field of what should be a JSON object."""
    try:
        return record[name]
    except (KeyError, TypeError, IndexError):
        raise InputError(f"{where} has no {name!r}.") from None


def _look_up(record: object, name: str, known: Mapping[str, int], where: str) -> int:
    """The position of the image or the category whose id is in the field `name`."""
    value = field(record, name, where)
    if (position := known.get(whole(value))) is None:
        raise InputError(f"{where}: the file lists no {name} {value!r:.80}.")
    return position


def _lvis_table(
    images: Sequence[Record], key: str, labels: Mapping[str, int], shape: tuple[int, int]
) -> sparse.csr_array:
    pairs = []
    for row, image in enumerate(images):
        ids = image.get(key) or []
        if not isinstance(ids, list):
            raise InputError(f"Image {image['id']!r}: {key} must be a list, not {ids!r:.80}.")
        # A subset of LVIS still lists the categories that it left out.
        pairs += [(row, label) for i in ids if (label := labels.get(whole(i), -1)) >= 0]
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs), bool), (rows, columns)), shape)


def _placeholders(categories: Sequence[Record], records: Sequence[Record]) -> list[Id]:
    """The categories without boxes that are no classes.

    Roboflow lists the project's name first, above all others. COCO Camera Traps has `empty`, as
    category 0 or as the label of whole images.
    """
    first, *others = categories
    is_above = bool(others) and all(x.get("supercategory") == first.get("name") for x in others)
    found = [first["id"]] if is_above and first.get("supercategory") == "none" else []
    boxed = {whole(record.get("category_id")) for record in records if has_box(record)}
    used = {"0", *(whole(record.get("category_id")) for record in records)}
    empty = [x["id"] for x in categories if str(x.get("name")).strip().lower() == "empty"]
    found += [key for key in empty if whole(key) in used and others]
    return [key for key in found if whole(key) not in boxed]


def _is_ground_truth(document: object) -> TypeGuard[Record]:
    return isinstance(document, Mapping) and all(
        isinstance(document.get(section), list) for section in _SECTIONS
    )


def _sorted_by_id(records: Sequence[Record], where: str) -> list[Record]:
    """The records in the order of their ids, which is how COCO breaks ties between scores."""
    unique: dict[str, Record] = {}
    for position, record in enumerate(records):
        key = whole(field(record, "id", f"{where}[{position}]"))
        if unique.setdefault(key, record) != record:
            raise InputError(f"{where}[{position}]: another record has the id {key} too.")
    if not unique:
        raise InputError(f"{where} is empty.")
    order = sorted(unique, key=lambda key: (0, len(key), key) if key.isdecimal() else (1, 0, key))
    return [unique[key] for key in order]


def _categories(records: Sequence[Record], source: str) -> list[Category]:
    by_name: dict[str, Category] = {}
    for record in records:
        name = "" if record.get("name") is None else str(record["name"]).strip()
        if not name:
            raise InputError(f"{source}: category {record['id']!r} has no name.")
        if name in by_name:
            raise InputError(
                f"{source}: categories {by_name[name]['id']!r} and {record['id']!r} are both named "
                f"{name!r}. Rename one, or give their boxes one id."
            )
        parent = str(record.get("supercategory") or "").strip()
        by_name[name] = Category(id=record["id"], name=name, supercategory=parent)
        if "frequency" in record:
            by_name[name]["frequency"] = str(record["frequency"])
    return list(by_name.values())


def _size(image: Record, source: str) -> Sequence[float]:
    size = [image.get("width"), image.get("height")]
    if all(size):
        numbers = finite_numbers(size, 2, f"{source}, image {image['id']!r}: width and height")
        if min(numbers) > 0:
            return numbers
    return math.inf, math.inf
