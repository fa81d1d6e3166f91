"""Finding a classifier's training and evaluation images from its data settings."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hierjax.config.classification import ImageDataConfig
from hierjax.errors import InputError, as_flag, check_choice
from hierjax.hierarchy.matching import loose
from hierjax.io import Format, column_key, report_reading, tfds
from hierjax.io.formats import describe
from hierjax.io.images import files
from hierjax.io.images.files import Place
from hierjax.io.images.sources import FileImages, ImageSource, TfdsImages, vector_width
from hierjax.io.paths import VALIDATION_NAMES, file_of, sheet_of
from hierjax.io.splits import ROLES, split_column

Layout = Format[Place, ImageSource]

IMAGE_LAYOUTS: Sequence[Layout] = (
    Format(
        "shards",
        "`train.npz` or `train/*.npz`, with the arrays `labels` and `images` (uint8) or `features`",
        lambda place: place.suffix == ".npz" or bool(place.files(".npz")),
        files.read_shards,
    ),
    Format(
        "folders",
        "A folder for each class, as in `train/sparrow/1.jpg`",
        lambda place: bool(place.folders()),
        files.read_class_folders,
    ),
    Format(
        "class-lists",
        "A list of files for each class, as in `train/sparrow.txt`",
        lambda place: (
            place.path != place.root and bool(place.files(".txt") and not place.folders())
        ),
        files.read_class_lists,
    ),
    Format(
        "inaturalist",
        "A challenge's JSON, such as `train2019.json`",
        lambda place: place.suffix == ".json",
        files.read_challenge_json,
    ),
    Format(
        "list",
        "A table or text file, such as `train.csv`, with an image and perhaps its class per row",
        lambda place: os.path.isfile(file_of(place.path)) and place.suffix not in (".npz", ".json"),
        files.read_file_list,
    ),
)
_BUNDLED = {"fashion_mnist_sample": Path(__file__).parents[2] / "data" / "fashion_mnist"}
_SPLIT_SUFFIXES = ("", ".npz", ".json", ".txt", ".csv", ".tsv", ".xlsx")

_log = logging.getLogger("hierjax")


def read_image_splits(config: ImageDataConfig) -> tuple[ImageSource, ImageSource | None]:
    """The images to train on, and those to evaluate on unless some are to be held out."""
    if not config.path and not config.dataset:
        raise InputError("Say where the images are, with --config.data.path=FOLDER.")
    is_tfds = tfds.is_prepared(config.path) if config.path else config.dataset not in _BUNDLED
    builder = tfds.open_builder(config.dataset, config.path) if is_tfds else None
    root = Path(config.path).expanduser() if config.path or is_tfds else _BUNDLED[config.dataset]
    is_lone = False
    if root.is_file() and root.suffix == ".npz":  # A lone shard is the training split.
        root, config = root.parent, dataclasses.replace(config, train_split=root.name)
        is_lone = True
    if not is_tfds and not root.is_dir():
        raise InputError(
            f"config.data.path must be a local folder or .npz file, not {config.path}."
        )

    def has(split: str) -> bool:
        return split in builder.info.splits if builder else bool(_locate(root, split))

    def read(split: str, known: Sequence[str] = ()) -> dict[str, ImageSource]:
        """The images under "", or by their role if a column gives each one's split."""
        if builder:
            source: ImageSource = TfdsImages(builder, split)
            where, how, left_out = f"{builder.name} ({split})", "TFDS", []
        else:
            source, layout, place = _read(root, split, config, known)
            where, how, left_out = str(place.path), layout.name, place.left_out
            if unlabelled := int((source.all_labels() < 0).sum()):
                left_out.append(f"{unlabelled:,} image(s) without a label")
        if not len(source):
            raise InputError(f"The split {split!r} holds no images.")
        noun = "embeddings" if vector_width(source) else "images"
        how += f": {len(source):,} {noun} of {len(source.names):,} classes"
        parts, used = {"": source}, {column_key(config.group)}
        if marked := split_column(source.columns, where):
            name, roles = marked
            whole: Any = source
            parts = {role: whole.take(np.flatnonzero(roles == role)) for role in sorted({*roles})}
            how += f", split by {name!r}"
            used.add(column_key(name))
        if not builder and layout.name != "inaturalist":  # Its images have many fields.
            left_out += [name for name in source.columns if column_key(name) not in used]
        report_reading(
            where if config.path or builder else config.dataset, how, dict.fromkeys(left_out)
        )
        return parts

    parts = read(config.train_split)
    train = parts.get("train") or parts[""]
    usual = "val" if "val" in parts else "holdout"
    name = config.eval_split or next(filter(has, () if is_lone else VALIDATION_NAMES), usual)
    if name == "holdout":
        if not config.eval_split:
            has_test = has("test") or "test" in parts
            test = " To use the test split, set config.data.eval_split=test." if has_test else ""
            _log.info("No validation split, so %.0f%% is held out.%s", 100 * config.holdout, test)
        return train, None
    if (role := ROLES.get(name.lower())) in parts and (role == "train" or not has(name)):
        return train, parts[role]
    if name != config.train_split:
        parts = read(name, train.names)
    return train, parts.get("val") or parts.get("test") or parts[""]


def read_image_labels(path: str) -> tuple[ImageSource, str, list[str]]:
    """A split for its labels alone, with its name and what was left out.

    Of a folder of splits, that is the validation split, or else the test or the training split.
    """
    splits, given = (*VALIDATION_NAMES, "test", "train"), Path(path).expanduser().absolute()
    if given.is_dir() and tfds.is_prepared(path):
        builder = tfds.open_builder("", path)
        split = next(
            name for name in (*splits, *builder.info.splits) if name in builder.info.splits
        )
        return TfdsImages(builder, split), f"TFDS, {split}", []
    found = [one for split in splits if given.is_dir() for one in _locate(given, split)]
    found = found or _fitting([given], given if (given / "classes.txt").exists() else given.parent)
    if not found:
        raise InputError(f"{path} holds no labelled images, which are:\n{describe(IMAGE_LAYOUTS)}")
    layout, place = found[0]
    numbers = [[*map(int, re.findall(r"\d+", file.name))] for file in place.files(".npz")]
    if numbers != sorted(numbers):
        raise InputError(
            f"The shards of {place.path} have one order by name and another by number, so the "
            "order of their labels is open. Pad the numbers with zeros, as in 02.npz."
        )
    source = layout.read(files.ListedPlace(place.path, place.root, place.left_out))
    return source, layout.name + f", {place.path.name}" * (place.path != given), place.left_out


def challenge_file(config: ImageDataConfig) -> Path | None:
    """The training split, if it is a JSON file, whose categories may be a taxonomy."""
    found = _locate(Path(config.path).expanduser(), config.train_split) if config.path else []
    found = [(layout, place) for layout, place in found if config.format in ("", layout.name)]
    return found[0][1].path if found and found[0][0].name == "inaturalist" else None


def _read(
    root: Path, split: str, config: ImageDataConfig, known: Sequence[str]
) -> tuple[ImageSource, Layout, Place]:
    """A split that is there in several layouts must be the same in each."""
    (layout, place), *others = _layouts_of(root, split, config)
    source = layout.read(dataclasses.replace(place, known=known))
    rivals = [
        (way, other, way.read(dataclasses.replace(other, known=known))) for way, other in others
    ]
    if layout.name == "folders" and not config.format:
        rivals += _lists_beside(place, known)
    for way, other, rival in rivals:
        if difference := _difference(source, rival, is_partial=(way, other) not in others):
            name = os.path.relpath(other.path, root)
            setting = "train_split" if split == config.train_split else "eval_split"
            raise InputError(
                f"{place.path} as {layout.name} and {other.path} as {way.name} differ: "
                f"{difference}. Choose with --config.data.format={layout.name}, or with "
                f"--config.data.format={way.name} {as_flag(f'data.{setting}', name)}."
            )
        if isinstance(source, FileImages) and isinstance(rival, FileImages) and rival.columns:
            source = _with_columns(source, rival)
    return source, layout, place


def _lists_beside(place: Place, known: Sequence[str]) -> list[tuple[Layout, Place, ImageSource]]:
    """The tables that lie among class folders and list their images."""
    found: list[tuple[Layout, Place, ImageSource]] = []
    for file in place.files():
        if file.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            with contextlib.suppress(InputError):  # Any other table, such as the taxonomy.
                other = Place(file, place.root, known=known)
                found.append((IMAGE_LAYOUTS[-1], other, files.read_file_list(other)))
    return found


def _difference(source: ImageSource, rival: ImageSource, *, is_partial: bool) -> str:
    """How two readings disagree. One that `is_partial` need not list every image."""
    if not (isinstance(source, FileImages) and isinstance(rival, FileImages)):
        return "they are different files"
    ours, theirs = (
        {path: (*x.names, "")[label] for path, label in zip(x.paths, x.labels, strict=True)}
        for x in (source, rival)
    )
    if odd := [path for path in ours if loose(theirs.get(path, ours[path])) != loose(ours[path])]:
        labels = f"{ours[odd[0]]!r} and {theirs[odd[0]]!r}"
        return f"{len(odd):,} label(s) do, such as those of {odd[0]}, which are {labels}"
    if not is_partial and (only := ours.keys() ^ theirs.keys()):
        return f"{len(only):,} image(s) are in only one of them, such as {min(only)}"
    return ""


def _with_columns(source: FileImages, listed: FileImages) -> FileImages:
    """The images with what a list of them says besides, such as their splits."""
    row_of = {path: row for row, path in enumerate(listed.paths)}
    columns = {
        name: [cells[row_of[path]] if path in row_of else "" for path in source.paths]
        for name, cells in listed.columns.items()
    }
    return dataclasses.replace(source, columns={**columns, **source.columns})


def _layouts_of(root: Path, split: str, config: ImageDataConfig) -> list[tuple[Layout, Place]]:
    found = _locate(root, split)
    if not found and split == config.train_split == "train":
        if others := [one for name in (*VALIDATION_NAMES, "test") for one in _locate(root, name)]:
            name = others[0][1].path.name
            raise InputError(f"{root} has {name} but no train. Set config.data.train_split.")
        found = _fitting([root], root) or [(IMAGE_LAYOUTS[1], Place(root, root))]
    if config.format:
        check_choice(config.format, [one.name for one in IMAGE_LAYOUTS], "config.data.format")
        chosen = [(layout, place) for layout, place in found if layout.name == config.format]
        found = chosen if chosen or split == config.train_split else found
    if not found:
        layouts = [one for one in IMAGE_LAYOUTS if config.format in ("", one.name)]
        raise InputError(f"{root} has no split {split!r}, which would be:\n{describe(layouts)}")
    return found


def _locate(root: Path, split: str) -> list[tuple[Layout, Place]]:
    """The ways to read a split. A folder of images is a class that happens to be so named."""
    place = root / Path(split).expanduser()
    if sheet_of(place):
        return _fitting([place], root)
    siblings = {path.name.lower(): path for path in sorted(place.parent.glob("*"))}
    names = (place.name.lower() + suffix for suffix in _SPLIT_SUFFIXES)
    return _fitting([siblings[name] for name in names if name in siblings], root)


def _fitting(paths: Sequence[Path], root: Path) -> list[tuple[Layout, Place]]:
    places = [Place(path, root) for path in paths]
    return [(layout, place) for place in places for layout in IMAGE_LAYOUTS if layout.fits(place)]
