"""What a user asks a trained run about: images, table rows, or inputs like a custom source's."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from PIL import Image

from hierjax.data.images import centre_crop, needed_size
from hierjax.data.input_specs import Arrays, InputSpec, as_arrays, shapes_of, spec_of
from hierjax.errors import InputError, suggest
from hierjax.io.arrays import read_arrays
from hierjax.io.data_tables.column_kinds import as_cells
from hierjax.io.data_tables.feature_columns import Spelling
from hierjax.io.data_tables.labelled_rows import LabelledRows, Layout, read_features
from hierjax.io.data_tables.text_columns import (
    TEXT_SUFFIXES,
    read_unlabelled,
    text_columns,
    texts_in,
)
from hierjax.io.images.image_files import ImageLike, files_under, is_companion, load_image
from hierjax.io.resolve import report_reading
from hierjax.paths import suffix_of
from hierjax.settings.data import ImageDataSettings

if TYPE_CHECKING:
    import pandas as pd

_INPUTS_PER_DEVICE = 8

Named = Iterator[tuple[str, Arrays]]
Rows = Iterable[tuple[list[str], np.ndarray]]


class NewInputs:
    """Reads the inputs of `predict` in the way that a run asks for.

    With `skip_unreadable`, an image that cannot be read goes into `failed`, with the reason.
    """

    def __init__(self, inputs: Any, *, skip_unreadable: bool = False) -> None:
        self._inputs, self._skip_unreadable = inputs, skip_unreadable
        self.names: list[str] = []  # Of the images so far, read or not.
        self.failed: dict[str, str] = {}

    def images(self, white_level: float, at_least: int = 0) -> Iterator[tuple[str, Image.Image]]:
        for name, source in named_images(self._inputs):
            self.names.append(name)
            try:
                yield name, load_image(source, at_least=at_least, white_level=white_level)
            except InputError as error:
                if not self._skip_unreadable:
                    raise
                self.failed[name] = str(error)

    def crops(self, config: ImageDataSettings) -> Named:
        """The images as evaluation crops them."""
        for name, image in self.images(config.white_level, needed_size(config, training=False)):
            yield name, centre_crop(image, config)

    def like(self, spec: InputSpec) -> Named:
        """Inputs as a custom source gave them: one, a batch or a list, or files of them."""
        inputs = self._inputs
        items = inputs if isinstance(inputs, list) else [inputs]
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            for path in items:
                yield from _examples_in_file(os.fspath(path), spec)
        elif items and isinstance(items[0], dict | tuple) and isinstance(inputs, list):
            for position, item in enumerate(items):
                yield from _examples_in(as_arrays(item), spec, str(position))
        else:
            yield from _examples_in(as_arrays(inputs), spec, "")

    def texts(self, columns: Sequence[str]) -> tuple[list[str], list[str]]:
        """The names and the texts of files, of a data frame or of strings.

        A string in a list is always a text. Alone, it is a file if it ends like one.
        """
        inputs = self._inputs
        if hasattr(inputs, "columns"):
            rows = LabelledRows.of(np.asarray(inputs, object), [*map(str, inputs)], inputs.index)
            chosen = text_columns(rows, columns, "The frame")
            return [*map(str, inputs.index)], texts_in(rows, chosen)
        if isinstance(inputs, str | os.PathLike):
            inputs = [Path(inputs) if suffix_of(inputs) in TEXT_SUFFIXES else inputs]
        names, texts = [], []
        for position, item in enumerate(inputs):
            if isinstance(item, os.PathLike):
                rows = read_unlabelled(item, columns)
                chosen = text_columns(rows, columns, item)
                report_reading(
                    item, f"{len(rows.places):,} texts in {' and '.join(map(repr, chosen))}"
                )
                names += rows.places.tolist()
                texts += texts_in(rows, chosen)
            elif isinstance(item, str):
                names.append(str(position))
                texts.append(item)
            else:
                raise InputError(f"This run takes texts, and input {position} is {item!r:.60}.")
        return names, texts

    def row_batches(self, layout: Layout, spelling: Spelling, size: int) -> Rows:
        """Names and features of the rows of table files, of a data frame or of an array."""
        inputs = self._inputs
        if isinstance(inputs, str | os.PathLike):
            inputs = [inputs]
        tables: Rows
        if hasattr(inputs, "columns"):
            tables = [_frame_rows(inputs, layout, spelling)]
        elif all(isinstance(item, str | os.PathLike) for item in inputs):
            tables = (
                ([f"{path}:{line}" for line in lines], features)
                for path in map(os.fspath, inputs)
                for features, lines in read_features(path, layout, spelling, size)
            )
        else:
            features = np.atleast_2d(np.asarray(inputs, object if layout.kinds else None))
            tables = [(list(map(str, range(len(features)))), features)]
        for names, features in tables:
            for start in range(0, len(names), size):
                batch = slice(start, start + size)
                yield names[batch], features[batch]


def in_batches(named: Named) -> Iterator[tuple[Sequence[str], Any]]:
    """Names and their inputs, stacked. Batches are padded, so that one shape compiles."""
    size = _INPUTS_PER_DEVICE * jax.local_device_count()
    first = list(itertools.islice(named, 2))
    if len(first) == 1:  # A lone input should not wait for a batch of its own copies.
        size = jax.local_device_count()
    named = itertools.chain(first, named)
    while batch := list(itertools.islice(named, size)):
        names, inputs = zip(*batch, strict=True)
        yield names, jax.tree.map(lambda *x: np.resize(np.stack(x), (size, *x[0].shape)), *inputs)


def _examples_in_file(path: str, spec: InputSpec) -> Named:
    if suffix_of(path) not in (".npy", ".npz"):
        raise InputError(
            f"hierjax cannot know how config.data would prepare {path}. Save inputs as it "
            f"gives them, each of shape {shapes_of(spec)}, in an .npy or .npz file."
        )
    arrays: dict[str, Arrays] = {**read_arrays(path)}
    has_labels = "" in spec and len(arrays) == 2 and arrays.pop("labels", None) is not None
    left_out = ["the array labels"] if has_labels else []
    report_reading(path, f"inputs: {shapes_of(spec_of(arrays))}", left_out)
    is_lone = len(arrays) == 1 and "" in spec
    return _examples_in(arrays.popitem()[1] if is_lone else arrays, spec, path)


def _examples_in(inputs: Arrays, spec: InputSpec, name: str) -> Named:
    """One input or each of a batch, in the types that the model was trained on."""

    def cast(path: jax.tree_util.KeyPath, array: np.ndarray) -> np.ndarray:
        dtype = np.dtype(spec[jax.tree_util.keystr(path)]["dtype"])
        is_number = array.dtype.kind in "biufV" and np.isfinite(array).all()
        if not is_number or (dtype.kind in "biu" and (array.astype(dtype) != array).any()):
            raise InputError(f"{name or 'An input'} must hold finite numbers that fit {dtype}.")
        return array.astype(dtype)

    found, wanted = spec_of(inputs), shapes_of(spec)
    each: InputSpec = {path: leaf | {"shape": leaf["shape"][1:]} for path, leaf in found.items()}
    if shapes_of(found) == wanted:
        yield name or "0", jax.tree.map_with_path(cast, inputs)
    elif shapes_of(each) == wanted and len({len(x) for x in jax.tree.leaves(inputs)}) == 1:
        leaves, structure = jax.tree.flatten(inputs)
        for row, arrays in enumerate(zip(*leaves, strict=True)):
            example = jax.tree.map_with_path(cast, jax.tree.unflatten(structure, arrays))
            yield f"{name}:{row}" if name else str(row), example
    else:
        raise InputError(
            f"The run takes inputs of shape {wanted}, as config.data gave them, or a batch of "
            f"those. {name or 'This'} has the shape {shapes_of(found)}."
        )


def named_images(inputs: ImageLike | Iterable[ImageLike]) -> list[tuple[str, ImageLike]]:
    """Each image in `inputs` with a name. A folder stands for the images in and below it."""
    named: list[tuple[str, ImageLike]] = []
    for position, item in enumerate(_each_image(inputs)):
        if not isinstance(item, str | os.PathLike):
            image = item if isinstance(item, bytes | Image.Image) else np.asarray(item)
            named.append((str(position), image))
        elif os.path.isdir(item):
            # Any file that may be a picture is kept, so that a bad one gets a row with the reason.
            if not (found := [x for x in files_under(Path(item)) if not is_companion(x)]):
                raise InputError(f"There are no images in {item}.")
            named += [(str(path), path) for path in found]
        else:
            named.append((os.fspath(item), item))
    return named


def _each_image(inputs: ImageLike | Iterable[ImageLike]) -> Iterable[ImageLike]:
    if isinstance(inputs, np.ndarray):
        is_one = inputs.ndim == 2 or (inputs.ndim == 3 and inputs.shape[-1] in (1, 3, 4))
        return [inputs] if is_one else inputs
    return [inputs] if isinstance(inputs, str | os.PathLike | bytes | Image.Image) else inputs


def _frame_rows(
    frame: "pd.DataFrame", layout: Layout, spelling: Spelling
) -> tuple[list[str], np.ndarray]:
    """The names of a data frame's rows, and the layout's columns of it."""
    index_of = {str(name): index for index, name in enumerate(frame.columns)}
    for name in layout.columns:
        if name not in index_of:
            raise InputError(f"The data have no column {name!r}.{suggest(name, index_of)}")
    features = np.asarray(frame, object)[:, [index_of[name] for name in layout.columns]]
    for index, name in enumerate(layout.columns):
        if spelling.missing and name not in layout.kinds:
            features[:, index] = as_cells(features[:, index], spelling.missing)
    return list(map(str, getattr(frame, "index", range(len(features))))), features
