"""Which shards make up a split, and which of their fields hold the input and the label."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image

from hierjax.errors import InputError, check_choice, listing
from hierjax.hierarchy.matching import NO_LABEL, respelt, whole
from hierjax.io.class_lists import read_names
from hierjax.io.images.image_files import is_hidden, is_image
from hierjax.io.images.proposals import LABEL_HEADINGS
from hierjax.io.images.shard_files import FORMATS, Shard, find_shards, format_of
from hierjax.io.resolve import ambiguous
from hierjax.io.specs import Spec, option
from hierjax.io.splits import could_be_split, names_of_split, split_of
from hierjax.io.tabular.cells import column_key
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.tfds import is_prepared
from hierjax.paths import absolute, is_remote
from hierjax.settings.data import ImageDataSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardSpec(Spec):
    """The fields to read. `columns` are those that may give an example's group or split."""

    image_column: str = option(setting="data.image_column", default="")
    label: str = option(setting="data.label", default="")
    columns: tuple[str, ...] = ()
    width: int = 0  # Of an embedding, or 0 for images.


def is_sharded(config: ImageDataSettings) -> bool:
    """Whether the data are in a bucket, or are shards with no image or `.npz` file among them."""
    path = os.path.expanduser(config.path)
    if not path or is_prepared(path):
        return False
    if config.format or is_remote(path):
        return config.format in ("", *FORMATS)
    for _, folders, files in os.walk(path, followlinks=True):
        # A run or an evaluation that was written among the data has arrays of its own.
        is_output = "run.json" in files or "metrics.json" in files
        folders[:] = [name for name in folders if not (is_output or is_hidden(name))]
        names = (name for name in files if not (is_output or is_hidden(name)))
        if any(is_image(name) or name.endswith(".npz") for name in names):
            return False
    shards = find_shards(path)  # A Parquet file may also be a list of image files.
    return any(
        x.format != "parquet" or any(map(_is_input, _first_record(x).values())) for x in shards
    )


def shards_of(split: str, config: ImageDataSettings, *, is_training: bool) -> list[Shard]:
    """The shards of a split: a role such as "train", a word in their names, or a path of its own.

    Shards whose names have no split are all for training.
    """

    def found_at(path: str) -> list[Shard]:
        return [shard for shard in find_shards(path) if config.format in ("", shard.format)]

    if is_remote(split) or os.path.isabs(split):
        shards = found_at(split)
    else:
        everything = found_at(config.path)
        names = set(names_of_split(split, (shard.name for shard in everything)))
        shards = [shard for shard in everything if shard.name in names]
        is_whole = format_of(config.path) or not any(split_of(x.name) for x in everything)
        if is_whole and split == "train":
            shards = everything
    if len(formats := sorted({shard.format for shard in shards})) > 1:
        raise InputError(
            f"{config.path} has the split {split!r} as {listing(formats)}. Choose one, as with "
            f"--config.data.format={formats[0]}."
        )
    if is_training and not shards:
        raise InputError(
            f"{config.path} has no Parquet, tar or ArrayRecord file of the split {split!r}. Only "
            "these are read from a bucket, and config.data.train_split names another split."
        )
    return shards


def choose_fields(
    shard: Shard, config: ImageDataSettings, taxonomy: TaxonomySource | None
) -> ShardSpec:
    """From the settings, or else from the first record, which must leave no doubt."""
    fields = _first_record(shard)
    inputs = [name for name, value in fields.items() if _is_input(value)]
    others = [name for name in fields if name not in inputs]

    def one_of(names: Sequence[str], every: Sequence[str], setting: str, noun: str) -> str:
        if given := getattr(config, setting):
            check_choice(given, every, f"For {shard.url}, config.data.{setting}")
            return given
        if not every:
            raise InputError(f"{shard.url} has no field with {noun}. It has {listing([*fields])}.")
        if len(names) != 1:
            ways = [(ShardSpec(**{setting: x}), f"the field {x!r}") for x in names or every]  # type: ignore[arg-type]
            raise ambiguous(f"{shard.url} does not say which field has {noun}", ways)
        return names[0]

    image_column = one_of(inputs, inputs, "image_column", "an image's bytes or an embedding")
    named = shard.class_names()
    headings = (*LABEL_HEADINGS, "cls", "imageclasslabel")
    labels = [name for name in others if name in named or column_key(name) in headings]
    if not labels and taxonomy:
        labels = [name for name in others if taxonomy.knows(as_text(fields[name]))]
    label = one_of(labels, others, "label", "the label")
    group = column_key(config.group or "groups")
    columns = [
        name
        for name in others
        if column_key(name) == group or could_be_split(name, [as_text(fields[name])])
    ]
    width = getattr(fields[image_column], "size", 0)
    return ShardSpec(image_column=image_column, label=label, columns=(*columns,), width=width)


def as_text(value: object) -> str:
    """A label or a group, however its format stores it."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return "" if value is None else whole(value).strip()


def class_labels(
    cells: Sequence[str],
    shard: Shard,
    spec: ShardSpec,
    config: ImageDataSettings,
    taxonomy: TaxonomySource | None,
    spellings: Sequence[str],
) -> list[str]:
    """The class that each cell of the label stands for, or `NO_LABEL`, for one shard's cells."""
    cells = [NO_LABEL if cell in ("", "-1") else cell for cell in cells]
    given = [cell for cell in cells if cell != NO_LABEL]
    if config.classes == "none" or not all(map(str.isdecimal, given)):
        return respelt(cells, spellings)
    folder = absolute(config.path).parent if format_of(config.path) else absolute(config.path)
    listed = folder / (config.classes or "classes.txt")
    names = None if config.classes else shard.class_names().get(spec.label)
    if names is None and (config.classes or listed.exists()):
        names = read_names(listed, is_value=taxonomy.knows if taxonomy else None)
    if names is None:
        if not (taxonomy and all(map(taxonomy.knows, given))):
            raise InputError(
                f"The labels in {shard.url} are numbers. Name them, one per line, in {listed}."
            )
        return cells
    first = int(config.first_number or 0)
    by_number = {str(first + index): name for index, name in enumerate(names)}
    if wrong := [cell for cell in given if cell not in by_number]:
        raise InputError(
            f"{shard.url} has the label {wrong[0]}, but its classes are numbered from {first} to "
            f"{first + len(names) - 1}. If they count from 1, add --config.data.first_number=1."
        )
    return respelt([by_number.get(cell, cell) for cell in cells], spellings)


def _first_record(shard: Shard) -> dict[str, object]:
    with contextlib.closing(shard.records()) as records:
        return next((record.fields for record in records), {})


def _is_input(value: object) -> bool:
    if isinstance(value, bytes):
        with contextlib.suppress(OSError), Image.open(io.BytesIO(value)):
            return True
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "f"
