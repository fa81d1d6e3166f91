"""Finding a classifier's training and evaluation images from its data settings."""

import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from hierjax.errors import InputError, check_choice, listing
from hierjax.io import tfds
from hierjax.io.images import proposals
from hierjax.io.images.image_folder import ImageFolder
from hierjax.io.images.labelled_images import (
    ArrayImages,
    FileImages,
    ImageSource,
    TfdsImages,
    digest,
)
from hierjax.io.images.readers import LAYOUTS, ImageSpec, Reading
from hierjax.io.images.shard_files import FORMATS
from hierjax.io.images.shard_layout import is_sharded
from hierjax.io.resolve import Ambiguous, report_reading, resolve
from hierjax.io.specs import argument, called_by
from hierjax.io.splits import ROLES, names_of_split, split_column
from hierjax.io.tabular.cells import column_key
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import file_of, stem_of
from hierjax.settings.data import ImageDataSettings

_BUNDLED = {"fashion_mnist_sample": Path(__file__).parents[2] / "data" / "fashion_mnist"}
_SCORED_FIRST = ("val", "test", "train")

_log = logging.getLogger("hierjax")


@called_by("setting")
def read_image_splits(
    config: ImageDataSettings, taxonomy: TaxonomySource | None = None
) -> tuple[ImageSource, ImageSource | None]:
    """The images to train on, and those to evaluate on unless some are to be held out.

    The `taxonomy` settles which columns, folders and numbers give the classes.
    """
    if not config.path and not config.dataset:
        raise InputError("Say where the images are, with --config.data.path=FOLDER.")
    is_tfds = tfds.is_prepared(config.path) if config.path else config.dataset not in _BUNDLED
    splits = _TfdsSplits(config) if is_tfds else _FolderSplits(config, taxonomy)
    parts = splits.read(config.train_split, is_training=True)
    train = parts.get("train") or parts[""]
    name = config.eval_split or ("val" if splits.has("val") or "val" in parts else "holdout")
    if name == "holdout":
        if not config.eval_split:
            has_test = splits.has("test") or "test" in parts
            test = " To use the test split, set config.data.eval_split=test." if has_test else ""
            _log.info("No validation split, so %.0f%% is held out.%s", 100 * config.holdout, test)
        return train, None
    if (role := ROLES.get(name.lower())) in parts and (role == "train" or not splits.has(name)):
        return train, parts[role]
    if name != config.train_split:
        parts = splits.read(name, is_training=False)
    return train, parts.get("val") or parts.get("test") or parts[""]


def read_image_labels(
    path: str, taxonomy: TaxonomySource | None = None
) -> tuple[ImageSource, str, list[str]]:
    """A split for its labels alone, with its name and what was left out.

    Of a folder of splits, that is the validation split, or else the test or the training split.
    """
    given, config = Path(path).expanduser().absolute(), ImageDataSettings(path=path)
    if given.is_dir() and tfds.is_prepared(path):
        builder = tfds.open_builder("", path)
        names = list(builder.info.splits)
        name = next((x for role in _SCORED_FIRST for x in names_of_split(role, names)), names[0])
        return TfdsImages(builder, name), f"TFDS, {name}", []
    data = ImageFolder(given, taxonomy, needs_images=False)
    splits = (proposals.locate(data, role, config, is_training=False) for role in _SCORED_FIRST)
    if not (layouts := next(filter(None, splits), [])):
        data.root = given.parent
        layouts = proposals.layouts_at(given, data, is_training=False)
    if not layouts:
        raise InputError(f"{path} holds no labelled images, which are:\n{_described(LAYOUTS)}")
    try:
        spec, (images, left_out) = _read_split(layouts, config, data)
    except Ambiguous as error:  # Its arguments are a run's settings, which scoring does not take.
        paths = [spec.path for spec in error.specs if isinstance(spec, ImageSpec)]
        if not (files := listing(list(dict.fromkeys(paths)))):
            raise
        raise InputError(
            f"{path} gives its labels in ways that differ. Name one of: {files}."
        ) from None
    place = Path(spec.path)
    numbers = [[*map(int, re.findall(r"\d+", file.name))] for file in data.files(place, ".npz")]
    if numbers != sorted(numbers):
        raise InputError(
            f"The shards of {place} have one order by name and another by number, so the "
            "order of their labels is open. Pad the numbers with zeros, as in 02.npz."
        )
    return images, spec.format + ("" if place == given else f", {place.name}"), left_out


def challenge_file(config: ImageDataSettings) -> str | None:
    """The training split, if it is a JSON file, whose categories may be a taxonomy."""
    if not config.path or is_sharded(config):
        return None
    layouts = _FolderSplits(config, None).locate(config.train_split, True)
    return layouts[0].path if layouts and layouts[0].format == "inaturalist" else None


class _TfdsSplits:
    """The splits of a TFDS set. Like `_FolderSplits`, it gives a whole split under ""."""

    def __init__(self, config: ImageDataSettings) -> None:
        self._builder = tfds.open_builder(config.dataset, config.path)
        self._names = list(self._builder.info.splits)

    def has(self, split: str) -> bool:
        return len(names_of_split(split, self._names)) == 1

    def read(self, split: str, *, is_training: bool) -> dict[str, ImageSource]:
        is_word = split in ROLES and self.has(split)
        split = names_of_split(split, self._names)[0] if is_word else split
        images = TfdsImages(self._builder, split)
        report_reading(f"{self._builder.name} ({split})", f"TFDS: {_counted(images, split)}")
        return {"": images}


class _FolderSplits:
    """The splits in a folder. A lone file, or a folder without splits, is the training split."""

    def __init__(self, config: ImageDataSettings, taxonomy: TaxonomySource | None) -> None:
        self._config = config
        self._place = Path(config.path).expanduser() if config.path else _BUNDLED[config.dataset]
        if not os.path.exists(file_of(self._place)):
            raise InputError(f"config.data.path must be a local folder or file, not {config.path}.")
        if config.format:
            check_choice(config.format, (*LAYOUTS, *FORMATS), "config.data.format")
        self._data = ImageFolder(
            self._place if self._place.is_dir() else self._place.parent, taxonomy
        )
        self._is_whole = not self._place.is_dir()

    def has(self, split: str) -> bool:
        return not self._is_whole and bool(self.locate(split, False))

    def locate(self, split: str, is_training: bool) -> list[ImageSpec]:
        if is_training and self._is_whole:
            return proposals.layouts_at(self._place, self._data, is_training=True)
        return proposals.locate(self._data, split, self._config, is_training=is_training)

    def read(self, split: str, *, is_training: bool) -> dict[str, ImageSource]:
        """The images under "", or by their role if a column gives each one's split."""
        config, data = self._config, self._data
        layouts = self.locate(split, is_training)
        if not layouts and is_training and split == "train":
            layouts = self._without_splits()
        if not layouts:
            names = [name for name in LAYOUTS if config.format in ("", name)]
            raise InputError(
                f"{data.root} has no split {split!r}, which would be:\n{_described(names)}"
            )
        spec, (images, left_out) = _read_split(layouts, config, data)
        data.spellings = images.names
        if spec.first_number:  # Numbers mean the same in every split.
            self._config = dataclasses.replace(config, first_number=spec.first_number)

        how, used = f"{spec.format}: {_counted(images, split)}", {column_key(config.group)}
        how += f", labels in {spec.label}" if spec.label else ""
        if spec.format == "nested" and not config.format:
            how += f" (for the top folders alone, add {argument('folders', setting='data.format')})"
        if spec.first_number:
            how += f", numbered from {spec.first_number} in {Path(spec.classes).name}"
        parts: dict[str, ImageSource] = {"": images}
        if marked := split_column(images.columns, spec.path):
            name, roles = marked
            parts = {role: images.take(np.flatnonzero(roles == role)) for role in sorted({*roles})}
            how += f", split by {name!r}"
            used.add(column_key(name))
        if unlabelled := int((images.labels < 0).sum()):
            left_out.append(f"{unlabelled:,} image(s) without a label")
        if spec.format != "inaturalist":  # Its images have many fields.
            left_out += [name for name in images.columns if column_key(name) not in used]
        report_reading(spec.path if config.path else config.dataset, how, dict.fromkeys(left_out))
        return parts

    def _without_splits(self) -> list[ImageSpec]:
        """The layouts of the data's folder itself."""
        data, format = self._data, self._config.format
        for spec in (*self.locate("val", False), *self.locate("test", False)):
            if stem_of(spec.split).lower() in ROLES:
                raise InputError(
                    f"{data.root} has {spec.split} but no train. Set config.data.train_split."
                )
        self._is_whole = True
        layouts = proposals.layouts_at(data.root, data, is_training=True)
        return proposals.in_format(
            layouts or [ImageSpec(format="folders", path=str(data.root))], format
        )


def _read_split(
    layouts: Sequence[ImageSpec], config: ImageDataSettings, data: ImageFolder
) -> tuple[ImageSpec, Reading]:
    """Reads a split in each of its layouts, which must agree. A fault in any of them ends it."""
    if data.taxonomy:
        layouts = [spec for spec in layouts if proposals.names_a_class(spec, data)] or layouts
    readings: dict[ImageSpec, Reading] = {}
    for layout in layouts:
        # A table among the class folders may be about anything, and about any of the images.
        is_optional = layout.format == "list" and Path(layout.path).parent == Path(layouts[0].path)
        try:
            spec, reading = _read_layout(layout, config, data)
        except InputError as error:
            if is_optional:
                continue
            if readings and not isinstance(error, Ambiguous):
                other = next(iter(readings))
                advice = f"To read {other.path} alone, add {other.arguments()}."
                raise InputError(f"{error} {advice}") from None
            raise
        first = next(iter(readings), spec)
        if readings and (joined := _joined(readings[first], reading, data, is_optional)):
            readings[first] = joined
        else:
            readings[spec] = reading
    return _agreed_reading(list(readings), readings.__getitem__, data)


def _read_layout(
    layout: ImageSpec, config: ImageDataSettings, data: ImageFolder
) -> tuple[ImageSpec, Reading]:
    """Of several ways to read one layout, those with an unknown class are invalid."""
    specs = proposals.completions(layout, config, data)

    def read(spec: ImageSpec) -> Reading:
        images, left_out = LAYOUTS[spec.format].read(spec, data)
        if data.taxonomy:
            images = _without_unused_classes(images, data)
            if len(specs) > 1:
                data.taxonomy.select(images.names).labels.nodes(images.names, quiet=True)
        return Reading(images, left_out)

    return _agreed_reading(specs, read, data)


def _agreed_reading(
    specs: Sequence[ImageSpec], read: Callable[[ImageSpec], Reading], data: ImageFolder
) -> tuple[ImageSpec, Reading]:
    """Readings agree if they give every image the same class."""
    compared: list[dict[str, str]] = []

    def meaning(reading: Reading) -> tuple[str, dict[str, str]]:
        images = reading.images
        compared.append(classes := _classes_by_image(images, data))
        return "" if isinstance(images, FileImages) else digest([images.images]), classes

    def preview(reading: Reading) -> str:
        classes = _classes_by_image(reading.images, data)
        disputed = (x for x in classes if any(other.get(x) != classes[x] for other in compared))
        image = next(disputed, next(iter(classes), ""))
        example = os.path.relpath(image, data.root) if os.sep in image else image
        return f"{_counted(reading.images, '')}, where {example} is {classes[image]!r}"

    place = specs[0].path if len({spec.path for spec in specs}) == 1 else data.root
    return resolve(place, specs, read, preview=preview, meaning=meaning)


def _classes_by_image(images: FileImages | ArrayImages, data: ImageFolder) -> dict[str, str]:
    names = [*data.meanings(images.names), ""]
    keys = getattr(images, "paths", None) or (f"row {row}" for row in range(len(images)))
    return {key: names[label] for key, label in zip(keys, images.labels.tolist(), strict=True)}


def _without_unused_classes(
    images: FileImages | ArrayImages, data: ImageFolder
) -> FileImages | ArrayImages:
    """Drops the listed classes, such as `background`, that no image has and the taxonomy lacks."""
    is_kept = np.isin(np.arange(len(images.names)), images.labels)
    is_kept |= np.array(list(map(data.knows, images.names)), bool)
    new_labels = np.append(np.cumsum(is_kept) - 1, -1).astype(np.int32)
    names = [name for name, keep in zip(images.names, is_kept, strict=True) if keep]
    return dataclasses.replace(images, labels=new_labels[images.labels], names=names)


def _joined(first: Reading, other: Reading, data: ImageFolder, is_partial: bool) -> Reading | None:
    """The first reading with the other's columns, such as its splits, if their labels agree.

    One that `is_partial` need not list every image.
    """
    ours, theirs = first.images, other.images
    if not (isinstance(ours, FileImages) and isinstance(theirs, FileImages)):
        return None
    classes, others = _classes_by_image(ours, data), _classes_by_image(theirs, data)
    if is_partial or not data.needs_images:
        others = {path: others.get(path, name) for path, name in classes.items()}
    if classes != others:
        return None
    row_of = {path: row for row, path in enumerate(theirs.paths)}
    columns = {
        name: [cells[row_of[path]] if path in row_of else "" for path in ours.paths]
        for name, cells in theirs.columns.items()
    }
    return first._replace(images=dataclasses.replace(ours, columns={**columns, **ours.columns}))


def _counted(images: ImageSource, split: str) -> str:
    if not len(images):
        raise InputError(f"The split {split!r} holds no images.")
    noun = "embeddings" if images.width else "images"
    return f"{len(images):,} {noun} of {len(images.names):,} classes"


def _described(formats: Iterable[str]) -> str:
    return "\n".join(f"  {name:11}  {LAYOUTS[name].signature}" for name in formats)
