"""Finding the parts of a detection data set: to train on, to evaluate on, or to score against."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError, InputWarning, check_choice
from hierjax.hierarchy.matching import loose
from hierjax.io import tfds
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.boxes.box_folder import BoxFolder, Parts
from hierjax.io.boxes.coco import coco_parts
from hierjax.io.boxes.conventions import centres
from hierjax.io.boxes.voc import voc_parts
from hierjax.io.boxes.yolo import yolo_parts
from hierjax.io.images.image_files import upright_size
from hierjax.io.resolve import ambiguous, report_reading, resolve
from hierjax.io.specs import Caller, Spec, called_by, option
from hierjax.io.splits import names_of_split, split_of
from hierjax.paths import PathLike, suffix_of
from hierjax.settings.data import BoxDataConfig


class TruthFormat(NamedTuple):
    signature: str
    parts: Callable[[BoxFolder], Parts]  # There are none if the folder lacks the signature.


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

    def spellings(self, field: dataclasses.Field) -> dict[Caller, str]:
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
    chosen = data.named(config.train_split)
    if config.train_split == "train":  # A part of no split will do, as will a file that was given.
        for format, parts in data.formats.items():
            is_given = format == "coco" and data.folder and data.folder.given_file
            chosen[format] = chosen[format] or [x for x in parts if is_given or not split_of(x)]
    spec, train = data.read(chosen, config.train_split, "train_split")
    train = train.clipped()
    if not len(train.labels):
        raise InputError(f"{train.source} holds no boxes to train on.")

    data.formats = {spec.format: data.formats[spec.format]}  # One format numbers classes alike.
    read, split = {spec.split: train}, config.eval_split or "val"
    names = data.named(split)[spec.format]
    if not config.eval_split:
        names = [name for name in names if name != spec.split]
    if split == "holdout" or not (config.eval_split or names):
        evaluation = None
    elif names == [spec.split]:
        evaluation = train
    else:
        spec, evaluation = data.read({spec.format: names}, split, "eval_split")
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
        data.folder.needs_images, data.folder.class_names = False, names
    return data.read_for_scoring(split or "", "")


def with_pictures_in(folder: PathLike, truth: Annotations) -> Annotations:
    """The ground truth, with the images that it only names, and their sizes, from `folder`."""
    top = Path(folder).expanduser().resolve()
    pictures = [picture if callable(picture) else top / picture for picture in truth.pictures]
    if not any(callable(picture) or picture.is_file() for picture in pictures):
        raise InputError(f"--images: {folder} holds none of the images of {truth.source}.")
    sizes = truth.sizes.copy()
    for row in np.flatnonzero(~np.isfinite(sizes).all(axis=1)):
        if isinstance(picture := pictures[row], Path) and picture.is_file():
            sizes[row] = upright_size(picture)
    return dataclasses.replace(truth, pictures=pictures, sizes=sizes)


class _DataSet:
    """The parts of a data set, in each format whose signature it has.

    `splits` may be slices of a TFDS set, such as `train[:100]`, which then are parts too.
    """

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
        self.folder, wanted = _open_folder(path, format.lower())
        found = {name: TRUTH_FORMATS[name].parts(self.folder) for name in wanted}
        self.formats = {name: parts for name, parts in found.items() if parts}
        if not self.formats:
            ways = "".join(f"\n  {name:4}  {TRUTH_FORMATS[name].signature}" for name in wanted)
            raise InputError(
                f"Found {len(self.folder.images)} images in {path}, and no boxes for them. Give "
                f"the folder that holds both the images and their boxes, as one of:{ways}"
            )

    def named(self, split: str) -> dict[str, list[str]]:
        """In each format, the parts that a split may mean."""
        return {format: names_of_split(split, parts) for format, parts in self.formats.items()}

    def read(
        self, chosen: Mapping[str, Collection[str]], split: str, setting: str
    ) -> tuple[TruthSpec, Annotations]:
        """The one part that is `chosen` in each format. All formats that have it must agree."""
        most = max(map(len, chosen.values()))
        specs = [
            TruthSpec(format=format, split=name, setting=setting)
            for format, names in (chosen if most else self.formats).items()
            for name in names
        ]
        if most != 1:
            cause = f"{'Several parts' if most else 'No part'} of {self.name} could be {split!r}"
            raise ambiguous(cause, [(spec, f"{spec.split}, as {spec.format}") for spec in specs])
        first, *others = specs
        readings = {first: self.formats[first.format][first.split]()}
        for spec in others:
            try:
                with warnings.catch_warnings(action="ignore", category=InputWarning):
                    readings[spec] = self.formats[spec.format][spec.split]()
            except InputError as error:  # Its fault may hide that it differs.
                advice = f"To read the {first.format} labels alone, add {first.arguments()}."
                raise InputError(f"{error} {advice}") from None
        place = self.name if others else readings[first].source
        return resolve(place, specs, readings.__getitem__, preview=_summary, meaning=_Objects)

    def read_for_scoring(self, split: str, setting: str) -> Annotations:
        """The part `split`. Without one, it is the validation split or else the only part."""
        chosen: Mapping[str, Collection[str]] = self.named(split or "val")
        has_one_part = all(len(parts) == 1 for parts in self.formats.values())
        if has_one_part and not split and not any(chosen.values()):
            chosen = self.formats
        spec, truth = self.read(chosen, split or "val", setting)
        self.report(spec.format, {spec.split: truth}, with_files=False)
        return truth

    def report(self, format: str, read: dict[str, Annotations], *, with_files: bool) -> None:
        """A line for each part that was read. The last names what none of them used."""
        unused = [f"the part {name}" for name in self.formats[format] if name not in read]
        if with_files and self.folder and not self.folder.given_file:
            pictures = (picture for part in read.values() for picture in part.pictures)
            self.folder.used.update(picture for picture in pictures if not callable(picture))
            unused += self.folder.unused()
        for count, part in enumerate(read.values(), 1):
            left_out = [f"the placeholder category {number}" for number in part.placeholders]
            if part.unboxed:
                left_out.append(f"{len(part.unboxed):,} image(s) with an object that has no box")
            if count == len(read):
                left_out += unused
            report_reading(part.source, _summary(part), left_out)


def _open_folder(path: str, format: str) -> tuple[BoxFolder, list[str]]:
    """The data set's folder, and the formats to look for in it."""
    place = Path(os.path.abspath(os.path.expanduser(path)))
    if not place.exists():
        raise InputError(f"{path} is no local file or folder.")
    if format:
        check_choice(format, TRUTH_FORMATS, "The format of the boxes")
    if place.is_dir():
        return BoxFolder(place), [format] if format else list(TRUTH_FORMATS)
    format = format or _BY_SUFFIX.get(suffix_of(place), "")
    if format not in _BY_SUFFIX.values():
        raise InputError(f"{path} is not COCO's JSON or YOLO's YAML. Give the data's folder.")
    is_in_annotations = format == "coco" and place.parent.name.lower() == "annotations"
    return BoxFolder(place.parent.parent if is_in_annotations else place.parent, place), [format]


def _summary(part: Annotations) -> str:
    return (
        f"{'LVIS' if part.federation else part.format.upper()}: {len(part.boxed_rows):,} images "
        f"with {len(part.labels):,} boxes of {len(part.categories):,} classes"
    )


class _Objects:
    """Equal for two parts whose images have objects of the same classes in the same places."""

    def __init__(self, part: Annotations) -> None:
        stems, names = [Path(str(x)).stem for x in part.pictures], list(map(loose, part.names))
        pairs = zip(part.images, part.labels, strict=True)
        keys = [f"{stems[image]}/{names[label]}" for image, label in pairs]
        self.keys = sorted(keys)
        self.centres = [axis[np.lexsort([axis, keys])] for axis in centres(part.xywh).T]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Objects) or self.keys != other.keys:
            return False
        return np.allclose(self.centres, other.centres, rtol=0, atol=_ROUNDING)
