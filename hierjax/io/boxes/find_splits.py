"""Finding the parts of a detection data set: to train on, to evaluate on, or to score against."""

import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hierjax.errors import InputError, InputWarning, check_choice
from hierjax.hierarchy.matching import loose
from hierjax.io import tfds
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.boxes.box_folder import Folder, Parts
from hierjax.io.boxes.coco import coco_parts
from hierjax.io.boxes.voc import voc_parts
from hierjax.io.boxes.yolo import yolo_parts
from hierjax.io.resolve import ambiguous, report_reading, resolve
from hierjax.io.specs import Spec, called_by, option
from hierjax.io.splits import ROLES, split_of
from hierjax.paths import PathLike, suffix_of
from hierjax.settings.data import BoxDataConfig


class TruthFormat(NamedTuple):
    signature: str
    parts: Callable[[Folder], Parts]  # None, if the folder lacks the signature.


TRUTH_FORMATS = {
    "coco": TruthFormat(
        "JSON with `images`, `annotations` and `categories`: COCO, LVIS or COCO Camera Traps",
        coco_parts,
    ),
    "voc": TruthFormat("Pascal VOC: an XML file with `<annotation>` for each image", voc_parts),
    "yolo": TruthFormat("A text file for each image, beside it or in `labels/`", yolo_parts),
}
_BY_SUFFIX = {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}
_ROUNDING = 2.0  # Pixels by which two formats may differ in the same box.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TruthSpec(Spec):
    """One part of a data set, in one format."""

    format: str = option(python="truth_format", flag="--truth-format")
    split: str = option(python="split", flag="--split")
    setting: str = ""  # In a run, the setting that names the part.

    def spellings(self, field: dataclasses.Field) -> dict[Any, str]:
        names = super().spellings(field)
        if self.setting and names:
            return {"setting": f"data.{self.setting if field.name == 'split' else field.name}"}
        return names


@called_by("setting")
def read_box_splits(config: BoxDataConfig) -> tuple[Annotations, Annotations | None]:
    """The images to train on, and those to evaluate on unless some are to be held out.

    A test split is used only when it is named.
    """
    data = _DataSet(
        config.path, config.format, config.dataset, config.train_split, config.eval_split
    )
    specs = data.specs(config.train_split, "train_split")
    if config.train_split == "train":  # A part of no split will do, as will a file that was named.
        is_named = data.folder and data.folder.named and "coco" in data.formats
        has_split = {spec.format for spec in specs}
        specs = [
            spec
            for spec in data.all_specs("train_split")
            if spec in specs
            or (spec.format not in has_split and (is_named or not split_of(spec.split)))
        ]
    spec, train = data.read(specs, config.train_split, "train_split")
    train = train.clipped()
    if not len(train.labels):
        raise InputError(f"{train.source} holds no boxes to train on.")

    read, evaluation = {spec.split: train}, None
    data.formats = {spec.format: data.formats[spec.format]}  # One format numbers classes alike.
    specs = data.specs(config.eval_split or "val", "eval_split")
    specs = [other for other in specs if config.eval_split or other.split != spec.split]
    if config.eval_split != "holdout" and (config.eval_split or specs):
        if [other.split for other in specs] == [spec.split]:
            evaluation = train
        else:
            spec, evaluation = data.read(specs, config.eval_split or "val", "eval_split")
            evaluation = read[spec.split] = evaluation.clipped()
    data.report(spec.format, read, with_files=True)
    return train, evaluation


@called_by("setting")
def read_evaluation_split(config: BoxDataConfig) -> Annotations:
    """The images to score a finished detector on. The training split need not be there."""
    data = _DataSet(config.path, config.format, config.dataset, config.eval_split)
    return data.read_for_scoring(config.eval_split, "eval_split").clipped()


def read_truth(
    path: PathLike, *, split: str | None, format: str | None, names: Sequence[str]
) -> Annotations:
    """The part to score against: `split`, or else the validation split or the only one.

    Images are needed only for YOLO's labels. `names` are for those, if they come without any.
    """
    data = _DataSet(os.fspath(path), format or "", "", split or "")
    if data.folder:
        data.folder.needs_images, data.folder.names = False, names
    return data.read_for_scoring(split or "", "")


class _DataSet:
    """The parts of a data set, in each format whose signature it has."""

    def __init__(self, path: str, format: str, dataset: str, *splits: str) -> None:
        if not path and not dataset:
            raise InputError("Say where the images and boxes are, with --config.data.path=FOLDER.")
        self.name, self.folder = path or dataset, None
        if not path or tfds.is_prepared(path):
            builder = tfds.open_builder(dataset, path)
            names = [*builder.info.splits, *(name for name in splits if set(name) & set("[+"))]
            parts: Parts = {x: functools.partial(tfds.read_boxes, builder, x) for x in names}
            self.formats = {"tfds": parts}
            return
        place = Path(os.path.abspath(os.path.expanduser(path)))
        if not place.exists():
            raise InputError(f"{path} is no local file or folder.")
        if format := format.lower():
            check_choice(format, TRUTH_FORMATS, "The format of the boxes")
        if place.is_dir():
            self.folder = Folder(place)
        elif (format := format or _BY_SUFFIX.get(suffix_of(place), "")) in _BY_SUFFIX.values():
            in_annotations = format == "coco" and place.parent.name.lower() == "annotations"
            self.folder = Folder(place.parents[in_annotations], named=place)
        else:
            raise InputError(f"{path} is not COCO's JSON or YOLO's YAML. Give the data's folder.")
        wanted = {name: way for name, way in TRUTH_FORMATS.items() if format in ("", name)}
        self.formats = {name: x for name, way in wanted.items() if (x := way.parts(self.folder))}
        if not self.formats:
            ways = "".join(f"\n  {name:4}  {way.signature}" for name, way in wanted.items())
            raise InputError(
                f"Found {len(self.folder.images)} images in {path}, and no boxes for them. Give "
                f"the folder that holds both the images and their boxes, as one of:{ways}"
            )

    def all_specs(self, setting: str) -> list[TruthSpec]:
        return [
            TruthSpec(format=format, split=name, setting=setting)
            for format, parts in self.formats.items()
            for name in parts
        ]

    def specs(self, split: str, setting: str) -> list[TruthSpec]:
        """In each format, the parts that a split may mean."""
        meant = {format: _parts_named(split, list(parts)) for format, parts in self.formats.items()}
        return [spec for spec in self.all_specs(setting) if spec.split in meant[spec.format]]

    def read(
        self, specs: Sequence[TruthSpec], split: str, setting: str
    ) -> tuple[TruthSpec, Annotations]:
        """The one part that these specs mean. All formats that have it must agree."""
        if not specs or len({spec.format for spec in specs}) < len(specs):
            cause = f"{'Several parts' if specs else 'No part'} of {self.name} could be {split!r}"
            specs = specs or self.all_specs(setting)
            raise ambiguous(cause, [(spec, f"{spec.split}, as {spec.format}") for spec in specs])
        readings = {specs[0]: self.formats[specs[0].format][specs[0].split]()}
        for spec in specs[1:]:
            try:
                with warnings.catch_warnings(action="ignore", category=InputWarning):
                    readings[spec] = self.formats[spec.format][spec.split]()
            except InputError as error:  # Its fault may hide that it differs.
                advice = f"To read the {specs[0].format} labels alone, add {specs[0].arguments()}."
                raise InputError(f"{error} {advice}") from None
        place = readings[specs[0]].source if len(specs) == 1 else self.name
        return resolve(place, specs, readings.__getitem__, preview=_counted, meaning=_Objects)

    def read_for_scoring(self, split: str, setting: str) -> Annotations:
        specs = self.specs(split or "val", setting)
        if not specs and not split and all(len(parts) == 1 for parts in self.formats.values()):
            specs = self.all_specs(setting)
        spec, truth = self.read(specs, split or "val", setting)
        self.report(spec.format, {spec.split: truth}, with_files=False)
        return truth

    def report(self, format: str, read: dict[str, Annotations], *, with_files: bool) -> None:
        """A line for each part that was read. The last names what none of them used."""
        unused = [f"the part {name}" for name in self.formats[format] if name not in read]
        if with_files and self.folder and not self.folder.named:
            pictures = (picture for part in read.values() for picture in part.pictures)
            self.folder.used.update(picture for picture in pictures if not callable(picture))
            unused += self.folder.unused()
        for count, part in enumerate(read.values(), 1):
            own = [f"the placeholder category {number}" for number in part.placeholders]
            if part.unboxed:
                own.append(f"{len(part.unboxed):,} image(s) with an object that has no box")
            report_reading(
                part.source, _counted(part), own + (unused if count == len(read) else [])
            )


def _parts_named(split: str, names: Sequence[str]) -> list[str]:
    """The parts that `split` names: in full, by a word such as train2017, or by its role."""
    if split in names:
        return [split]
    role = ROLES.get(split.lower())
    edge = "[a-z]" if role else "[a-z0-9]"
    word = re.compile(f"(?<!{edge}){re.escape(split)}(?!{edge})", re.IGNORECASE)
    with_role = [name for name in names if split_of(name) == role]
    return list(filter(word.search, with_role if role else names)) or with_role


def _counted(part: Annotations) -> str:
    return (
        f"{'LVIS' if part.federation else part.format.upper()}: {len(part.boxed_rows):,} images "
        f"with {len(part.labels):,} boxes of {len(part.categories):,} classes"
    )


class _Objects:
    """Equal for two parts whose images have objects of the same classes in the same places."""

    def __init__(self, part: Annotations) -> None:
        stems, names = [Path(str(x)).stem for x in part.pictures], list(map(loose, part.names))
        self._centres: dict[tuple[str, str], list[np.ndarray]] = {}
        centres = part.xywh[:, :2] + part.xywh[:, 2:] / 2
        for image, label, centre in zip(part.images, part.labels, centres, strict=True):
            self._centres.setdefault((stems[image], names[label]), []).append(centre)

    def __eq__(self, other: Any) -> bool:
        ours, theirs = self._centres, other._centres
        return ours.keys() == theirs.keys() and all(
            len(ours[key]) == len(theirs[key])
            and np.allclose(np.sort(ours[key], axis=0), np.sort(theirs[key], axis=0), 0, _ROUNDING)
            for key in ours
        )
