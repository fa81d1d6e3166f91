"""Finding the parts of a detection data set: to train on, to evaluate on, or to score against."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from hierjax.config.detection import BoxDataConfig
from hierjax.errors import InputError, InputWarning, as_flag, check_choice
from hierjax.hierarchy.matching import loose
from hierjax.io import Format, PathLike, report_reading, tfds
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.boxes.coco import coco_parts
from hierjax.io.boxes.folder import Folder, Parts, split_of
from hierjax.io.boxes.voc import is_voc, voc_parts
from hierjax.io.boxes.yolo import is_yolo, yolo_parts
from hierjax.io.formats import describe

BOX_FORMATS: Sequence[Format[Folder, Parts]] = (
    Format(
        "coco",
        "COCO or LVIS JSON with `images`, `annotations` and `categories`",
        lambda folder: bool(folder.with_suffix(".json")),
        coco_parts,
    ),
    Format("voc", "Pascal VOC: an XML file with `<annotation>` for each image", is_voc, voc_parts),
    Format("yolo", "A text file for each image, beside it or in `labels/`", is_yolo, yolo_parts),
)
_BY_SUFFIX = {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}
_ROUNDING = 2.0  # Pixels by which two formats may differ in the same box.
_NO_DATA = "Say where the images and boxes are, with --config.data.path=FOLDER."


def read_box_splits(config: BoxDataConfig) -> tuple[Annotations, Annotations | None]:
    """The images to train on, and those to evaluate on unless some are to be held out.

    A test split is used only when it is named.
    """
    if not config.path and not config.dataset:
        raise InputError(_NO_DATA)
    place, split = config.path or config.dataset, config.train_split
    folder, readings = _open(config.path, config.format, config.dataset, [split, config.eval_split])
    parts, names = _choose(readings, split, place, "--config.data.format={}")
    train_name = _only(names, parts, place, "config.data.train_split", split)
    train = parts[train_name]().clipped()
    if not len(train.labels):
        raise InputError(f"{train.source} holds no boxes to train on.")
    if split_of(train_name) not in ("", split_of(split) or split_of(train_name)) and not (
        folder and folder.named and train.format == "coco"
    ):
        raise InputError(
            f"{place} has no training split. To train on its {split_of(train_name)} split, "
            f"pass {as_flag('data.train_split', train_name)}."
        )
    read = {train_name: train}

    others = {name: parts[name] for name in parts if name != train_name}
    names = _matching(parts, config.eval_split) if config.eval_split else _matching(others, "val")
    evaluation = None
    if config.eval_split != "holdout" and (config.eval_split or names):
        name = _only(names, parts, place, "config.data.eval_split", config.eval_split or "val")
        evaluation = read[name] = train if name == train_name else parts[name]().clipped()
    _report(read, parts, folder)
    return train, evaluation


def read_evaluation_split(config: BoxDataConfig) -> Annotations:
    """The images to score a finished detector on. The training split need not be there."""
    if not config.path and not config.dataset:
        raise InputError(_NO_DATA)
    place, split = config.path or config.dataset, config.eval_split or "val"
    _, readings = _open(config.path, config.format, config.dataset, [split])
    parts, names = _choose(readings, split, place, "--config.data.format={}")
    name = _only(names, parts, place, "config.data.eval_split", split, not config.eval_split)
    evaluation = parts[name]().clipped()
    _report({name: evaluation}, parts, None)
    return evaluation


def read_truth(
    path: PathLike, *, split: str | None, format: str | None, names: Sequence[str]
) -> Annotations:
    """The part to score against: `split`, or else the validation split or the only one.

    Images are needed only for YOLO's labels. `names` are for those, if they come without any.
    """
    folder, readings = _open(os.fspath(path), format or "", "", [split or ""])
    if folder:
        folder.needs_images, folder.names = False, names
    parts, found = _choose(readings, split or "val", path, "--truth-format {}")
    name = _only(found, parts, path, "--split", split or "val", is_default=not split)
    truth = parts[name]()
    _report({name: truth}, parts, None)
    return truth


def _open(
    path: str, format: str, dataset: str, splits: Sequence[str]
) -> tuple[Folder | None, dict[str, Parts]]:
    """The data's folder, and its parts in each format that fits."""
    if not path or tfds.is_prepared(path):
        builder = tfds.open_builder(dataset, path)
        names = [*builder.info.splits, *(name for name in splits if re.search(r"[\[+]", name))]
        return None, {"tfds": {n: functools.partial(tfds.read_boxes, builder, n) for n in names}}
    place = Path(os.path.abspath(os.path.expanduser(path)))
    if not place.exists():
        raise InputError(f"{path} is no local file or folder.")
    format = format.lower()
    if place.is_dir():
        folder = Folder(place)
    else:
        format = format or _BY_SUFFIX.get(place.suffix.lower(), "")
        if format not in _BY_SUFFIX.values():
            raise InputError(f"{path} is not COCO's JSON or YOLO's YAML. Give the data's folder.")
        in_annotations = format == "coco" and place.parent.name.lower() == "annotations"
        folder = Folder(place.parents[in_annotations], named=place)
    if format:
        check_choice(format, [entry.name for entry in BOX_FORMATS], "The format of the boxes")
    fitting = [e for e in BOX_FORMATS if (e.name == format if format else e.fits(folder))]
    readings = {entry.name: parts for entry in fitting if (parts := entry.read(folder))}
    if not readings:
        raise InputError(
            f"Found {len(folder.images)} images in {path}, and no boxes for them. Give the folder "
            f"that holds both the images and their boxes, as one of:\n{describe(BOX_FORMATS)}"
        )
    return folder, readings


def _choose(
    readings: Mapping[str, Parts], split: str, place: PathLike, argument: str
) -> tuple[Parts, list[str]]:
    """The first format that has the split, and the parts of it that could be meant."""
    found = {name: _matching(parts, split) for name, parts in readings.items()}
    if split == "train":
        for name, parts in readings.items():
            found[name] = found[name] or [part for part in parts if not split_of(part)]
    first = next((name for name in found if found[name]), next(iter(found)))
    parts = readings[first]
    for other in [name for name in found if found[name] and name != first]:  # As in many exports.
        ours, theirs = ([readings[x][part] for part in found[x]] for x in (first, other))
        if not _are_same(ours, theirs):
            raise InputError(
                f"{place} holds boxes as {first} and as {other}, and they differ. Choose with "
                f"{argument.format(first)} or {argument.format(other)}."
            )
    return parts, found[first] or list(parts) * (split == "train" and len(parts) == 1)


def _are_same(*readings: Sequence[Callable[[], Annotations]]) -> bool:
    """Whether each image has objects of the same classes in the same places, in both formats."""
    summaries = []
    for parts in readings:
        centres: dict[tuple[str, str], list[np.ndarray]] = {}
        try:
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                read = [part() for part in parts]
        except InputError:
            return False
        for boxes in read:
            stems, names = [Path(str(x)).stem for x in boxes.pictures], [*map(loose, boxes.names)]
            middles = boxes.xywh[:, :2] + boxes.xywh[:, 2:] / 2
            for image, label, middle in zip(boxes.images, boxes.labels, middles, strict=True):
                centres.setdefault((stems[image], names[label]), []).append(middle)
        summaries.append(centres)
    ours, theirs = summaries
    return ours.keys() == theirs.keys() and all(
        len(ours[key]) == len(theirs[key])
        and np.allclose(np.sort(ours[key], axis=0), np.sort(theirs[key], axis=0), 0, _ROUNDING)
        for key in ours
    )


def _matching(parts: Parts, split: str) -> list[str]:
    """The parts that `split` names: in full, by a word such as train2017, or as valid means val."""
    if split in parts:
        return [split]
    word = re.compile(rf"(?<![a-z0-9]){re.escape(split)}(?![a-z0-9])", re.IGNORECASE)
    if split.isalpha() and split_of(split):
        return [name for name in parts if split_of(name) == split_of(split)]
    return [name for name in parts if word.search(name)]


def _only(
    names: list[str],
    parts: Parts,
    place: PathLike,
    setting: str,
    split: str,
    is_default: bool = False,
) -> str:
    if is_default and len(parts) == 1:
        return next(iter(parts))
    if len(names) != 1:
        raise InputError(
            f"{'Several parts' if names else 'No part'} of {place} could be the split {split!r}. "
            f"Set {setting} to one of: {', '.join(names or parts)}."
        )
    return names[0]


def _report(read: Mapping[str, Annotations], parts: Parts, folder: Folder | None) -> None:
    """A line for each part that was read. The last names what none of them used."""
    unused = [f"the part {name}" for name in parts if name not in read]
    if folder and not folder.named:
        folder.used.update(p for part in read.values() for p in part.pictures if not callable(p))
        unused += folder.unused()
    for count, part in enumerate(read.values(), 1):
        how = (
            f"{'LVIS' if part.federation else part.format.upper()}: {len(part.image_ids):,} images "
            f"with {len(part.labels):,} boxes of {len(part.categories):,} classes"
        )
        own = [f"the placeholder category {part.placeholder}"] * (part.placeholder is not None)
        report_reading(part.source, how, own + unused * (count == len(read)))
