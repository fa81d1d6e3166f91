"""Reading one split of labelled images as its spec says. Nothing here chooses a reading."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL, loose, respelt, whole
from hierjax.io.arrays import read_arrays
from hierjax.io.documents import fields_of, read_json
from hierjax.io.images.image_files import check_pixels, is_companion, is_image
from hierjax.io.images.image_folder import ImageFolder
from hierjax.io.images.labelled_images import ArrayImages, FileImages
from hierjax.io.specs import Caller, Spec, argument, option, split_names
from hierjax.io.tabular.grid import Grid, Header, Table
from hierjax.io.tabular.rows import Row
from hierjax.io.text_files import filled_lines
from hierjax.paths import stem_of

_FILE_THEN_CLASS = re.compile(r"(.+?\.\w+)\s+(.+)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageSpec(Spec):
    """Where one split lies, and how it gives each image's class."""

    format: str = option(setting="data.format")
    split: str = option(setting="data.train_split", default="")  # Its name within the data.
    image_column: str = option(setting="data.image_column", default="")
    label: str = option(setting="data.label", default="")  # A column, or one for each level.
    classes: str = option(setting="data.classes", default="")  # A file, "none" or "folders".
    first_number: str = option(setting="data.first_number", default="")  # Set if that is a file.
    path: str  # The file or folder to read.
    is_training: bool = True
    header: Header = None
    is_spaced: bool = False  # Whether a space stands between file and class, as in Caffe's lists.
    is_nested: bool = False  # Whether the folders above an image's own belong to its class.

    def spellings(self, field: dataclasses.Field) -> dict[Caller, str]:
        is_evaluation = field.name == "split" and not self.is_training
        return {"setting": "data.eval_split"} if is_evaluation else super().spellings(field)


class Reading(NamedTuple):
    images: FileImages | ArrayImages
    left_out: list[str]


def read_class_folders(spec: ImageSpec, data: ImageFolder) -> Reading:
    """The images in and below each subfolder, which names their class. Classes are sorted."""
    top, left_out = Path(spec.path), []
    files = [file for folder in data.folders(top) for file in data.files_under(folder)]
    paths, others = list(filter(is_image, files)), list(itertools.filterfalse(is_image, files))
    if unread := [file for file in others if not is_companion(file)]:
        raise InputError(
            f"{len(unread):,} file(s) are of a type that is not read as an image, such as "
            f"{unread[0]}. Convert them to JPEG or PNG, or move them out of the folder."
        )
    if not paths:
        raise InputError(f"{top} has no class folders with images. Expected {top}/CLASS/IMAGE.jpg.")
    parents = [path.parts[len(top.parts) : -1] for path in paths]
    named = {
        parent: class_path(parent, data) if spec.format == "nested" else parent[:1]
        for parent in dict.fromkeys(parents)
    }
    if spec.format == "nested":
        _check_nesting(named, top, data)
    top_files, filled = data.files(top), {parent[0] for parent in named}
    for kind, names in {
        "file(s) that are no images": [file.name for file in others],
        "folder(s) without images": [x.name for x in data.folders(top) if x.name not in filled],
        "image(s) in no class folder": [file.name for file in top_files if is_image(file)],
        "name(s) of folders within classes": ["/".join(x) for x in named if x != named[x]],
    }.items():
        left_out += [f"{len(names):,} {kind}, such as {names[0]}"] if names else []
    left_out += [file.name for file in top_files if not is_image(file)]
    labels = [as_label(named[parent]) for parent in parents]
    return Reading(_as_images(list(map(os.fspath, paths)), labels, spec, data), left_out)


def class_path(folders: Sequence[str], data: ImageFolder) -> tuple[str, ...]:
    """The nested folders, as far down as they are a path of the taxonomy."""
    ends = (end for end in range(len(folders), 1, -1) if data.knows(as_label(folders[:end])))
    return tuple(folders[: next(ends, 1)])


def as_label(path: Iterable[str]) -> str:
    """A path as text, without the empty or repeated steps that pad it."""
    return " > ".join(next(same) for _, same in itertools.groupby(filter(None, path), loose))


def _check_nesting(
    named: Mapping[tuple[str, ...], tuple[str, ...]], top: Path, data: ImageFolder
) -> None:
    """Only a class may hold folders that mean nothing. Under a group, they would be typos."""
    if not data.taxonomy:
        raise InputError(f"The folders of {top} can be read as paths only with a taxonomy.")
    index = data.taxonomy.select(list(filter(data.knows, map(as_label, named.values())))).labels
    for parent, path in named.items():
        if parent != path and not index.is_class[list(index.candidates(as_label(path)))].all():
            raise InputError(
                f"{top.joinpath(*parent)}: the taxonomy has no {parent[len(path)]!r} under "
                f"{path[-1]!r}. Correct one of them or, if only the top folders are classes, add "
                f"{argument('folders', setting='data.format')}."
            )


def table_of(spec: ImageSpec, data: ImageFolder) -> Table:
    return grid_of(spec, data).table(spec.header)


def grid_of(spec: ImageSpec, data: ImageFolder) -> Grid:
    grid = data.grid(spec.path)
    if not spec.is_spaced:
        return grid
    return Grid(grid.path, lambda: map(_split_at_file, grid.by_lines().stream()))


def _split_at_file(row: Row) -> Row:
    pair = _FILE_THEN_CLASS.fullmatch(row.cells[0])
    return Row(row.line, list(pair.groups())) if pair and is_image(pair[1]) else row


def read_list(spec: ImageSpec, data: ImageFolder) -> Reading:
    """One image per row. Its class stands in the columns `spec.label`, or else is its folder."""
    table, listing = table_of(spec, data), Path(spec.path)
    image_column, *label_columns = used = list(
        map(table.index, (spec.image_column, *split_names(spec.label)))
    )
    bases, prefix = [data.root, listing.parent, listing.parent / stem_of(listing)], ""
    if spec.format == "metadata":
        bases = [listing.parent]
        if (place := data.root / spec.split) in data.folders(listing.parent):
            bases, prefix = [listing.parent, place], f"{place}{os.sep}"  # It lists every split.
    class_of = functools.cache(functools.partial(_class_of_folder, spec=spec, data=data))
    rows, paths, labels = [], [], []
    for row in table.stream():
        where = f"{listing}, line {row.line}"
        if not row.cells[image_column]:
            raise InputError(f"{where} lacks its image.")
        path = data.find(row.cells[image_column], bases, where)
        if path.startswith(prefix):
            label = as_label(row.cells[column] for column in label_columns)
            if label_columns and not label:
                raise InputError(f"{where} lacks its class.")
            rows.append(row)
            paths.append(path)
            labels.append(label or class_of(os.path.dirname(path)))
    rest = [column for column in range(table.width) if column not in used]
    columns = {table.heading(column): table.column(column, rows) for column in rest}
    return Reading(_as_images(paths, labels, spec, data, columns), table.left_out)


def _class_of_folder(folder: str, spec: ImageSpec, data: ImageFolder) -> str:
    folders = folder.split(os.sep)
    ends = (as_label(folders[start:]) for start in range(len(folders) * spec.is_nested))
    return next(filter(data.knows, ends), folders[-1])


def read_class_lists(spec: ImageSpec, data: ImageFolder) -> Reading:
    """One `CLASS.txt` per class that lists its files, as Bertinetto et al. publish their splits."""
    top, paths, labels = Path(spec.path), [], []
    for listing in data.files(top, ".txt"):
        for line, entry in filled_lines(listing):
            paths.append(data.find(entry.strip(), [data.root], f"{listing}, line {line}"))
            labels.append(listing.stem)
    left_out = [file.name for file in data.files(top) if file.suffix != ".txt"]
    return Reading(_as_images(paths, labels, spec, data), left_out)


def read_challenge(spec: ImageSpec, data: ImageFolder) -> Reading:
    """The JSON of an iNaturalist challenge or of COCO Camera Traps. Ids order the classes."""
    path, document = spec.path, read_json(spec.path)
    try:
        categories = sorted(document["categories"], key=lambda category: category["id"])
        label_of = {NO_LABEL: -1} | {whole(x["id"]): label for label, x in enumerate(categories)}
        record_of = {whole(image["id"]): image for image in document["images"]}
        file_of = {key: str(image["file_name"]) for key, image in record_of.items()}
        pairs = [(whole(x["image_id"]), whole(x["category_id"])) for x in document["annotations"]]
        names = ["" if x["name"] is None else str(x["name"]).strip() for x in categories]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is no iNaturalist challenge file: it lacks {error}.") from None
    if len(file_of) < len(document["images"]) or len(label_of) <= len(categories):
        raise InputError(f"{path} gives one id to several images, or to several categories.")
    if not all(names):
        raise InputError(f"{path} has a category without a name.")
    labels: dict[str, int] = {}
    for number, (image, category) in enumerate(pairs):
        where = f"{path}, annotation {number}"
        if image not in file_of or category not in label_of:
            unknown = f"image {image}" if image not in file_of else f"category {category}"
            raise InputError(f"{where} names the {unknown}, which the file does not list.")
        if labels.setdefault(image, label_of[category]) != label_of[category]:
            raise InputError(f"{where} gives image {image} a second class. Keep one for each.")
    paths = [data.find(file_of[image], [data.root], f"{path}, image {image}") for image in labels]
    columns = fields_of([record_of[image] for image in labels])
    images = FileImages(paths, np.array([*labels.values()], np.int32), names, columns)
    unlabelled = len(file_of) - len(labels)
    return Reading(images, [f"{unlabelled:,} image(s) without an annotation"] if unlabelled else [])


def read_shards(spec: ImageSpec, data: ImageFolder) -> Reading:
    """Joins the shards of a folder, in the order of their names."""
    paths = data.files(Path(spec.path), ".npz") or [Path(spec.path)]
    left_out = [file.name for file in data.files(Path(spec.path)) if file not in paths]
    inputs, labels, extras = zip(*(_read_shard(path, left_out) for path in paths), strict=True)
    kinds = [(x.shape[1:], y.dtype.kind in "US") for x, y in zip(inputs, labels, strict=True)]
    if odd := [path for path, kind in zip(paths, kinds, strict=True) if kind != kinds[0]]:
        raise InputError(f"{odd[0]} and {paths[0]} differ in the shape of inputs or kind of label.")
    columns: dict[str, list[object]] = {name: [] for more in extras for name in more}
    for name, cells in columns.items():
        for more, shard in zip(extras, labels, strict=True):
            cells += more[name].tolist() if name in more else [""] * len(shard)
    texts = [text for shard in labels for text in shard.astype(str).tolist()]
    if kinds[0][1]:
        spec = dataclasses.replace(spec, classes="", first_number="")  # Text is always a name.
    elif not spec.first_number:
        texts = [NO_LABEL if text == "-1" else text for text in texts]
        if spec.classes != "none" and not all(map(data.knows, set(texts) - {NO_LABEL})):
            raise InputError(
                f"The labels in {paths[0]} are numbers. Name them, one per line, in "
                f"{data.root / 'classes.txt'}."
            )
    places = [f"{path}:{i}" for path, x in zip(paths, inputs, strict=True) for i in range(len(x))]
    images = ArrayImages(np.concatenate(inputs), *_numbered(texts, spec, data), columns, places)
    return Reading(images, left_out)


def _read_shard(
    path: Path, left_out: list[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    arrays = read_arrays(path)
    name = next((name for name in ("images", "features", "embeddings") if name in arrays), None)
    if name is None or "labels" not in arrays:
        raise InputError(
            f"{path} needs the arrays 'images' and 'labels', or 'features' and 'labels'. "
            f"It has {list(arrays)}."
        )
    check = check_pixels if name == "images" else _check_vectors
    images, labels = check(arrays.pop(name), f"{name!r} in {path}"), arrays.pop("labels")
    if labels.shape not in ((len(images),), (len(images), 1)) or labels.dtype.kind not in "iuUS":
        raise InputError(
            f"{path} needs one whole number or name in 'labels' for each of its {len(images)} "
            f"examples, not {labels.dtype} of shape {labels.shape}."
        )
    columns = {
        name: array.astype(str) if array.dtype.kind == "S" else array
        for name, array in arrays.items()
        if array.shape == (len(images),)
    }
    left_out.extend(f"the array {name}" for name in arrays if name not in columns)
    return images, labels.ravel(), columns


def _check_vectors(array: np.ndarray, what: str) -> np.ndarray:
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "biuf":
        raise InputError(
            f"{what} must have a row of numbers for each example, but is {array.dtype} of shape "
            f"{array.shape}."
        )
    with np.errstate(over="ignore"):
        vectors = array.astype(np.float32)
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        raise InputError(f"Row {is_finite.argmin()} of {what} holds NaN or an infinite number.")
    return vectors


def _numbered(
    labels: Sequence[str], spec: ImageSpec, data: ImageFolder
) -> tuple[np.ndarray, list[str]]:
    """Each label's index among the classes or -1, and the classes: as listed, or else sorted."""
    labels = respelt(labels, data.spellings)
    if not spec.first_number:
        names = sorted(set(labels) - {NO_LABEL})
        index_of = {name: index for index, name in enumerate(names)} | {NO_LABEL: -1}
        return np.array([index_of[label] for label in labels], np.int32), names
    listing, first = Path(spec.classes), int(spec.first_number)
    names = data.class_list(listing)
    by_number = {first + index: index for index in range(len(names))} | {int(NO_LABEL): -1, -1: -1}
    index_of = {label: by_number.get(int(whole(label)), -2) for label in dict.fromkeys(labels)}
    if wrong := [label for label, index in index_of.items() if index < -1]:
        raise InputError(
            f"{spec.path} has the label {wrong[0]}, but {listing} names the labels {first} to "
            f"{first + len(names) - 1}."
        )
    return np.array([index_of[label] for label in labels], np.int32), names


def _as_images(
    paths: Sequence[str],
    labels: Sequence[str],
    spec: ImageSpec,
    data: ImageFolder,
    columns: Mapping[str, Sequence[str]] | None = None,
) -> FileImages:
    """An image that is listed again stays, as a copy. With another class, it is refused."""
    images = FileImages(paths, *_numbered(labels, spec, data), columns or {})
    first: dict[str, int] = {}
    for row, path in enumerate(paths):
        if (other := first.setdefault(path, row)) != row and np.ptp(images.labels[[other, row]]):
            raise InputError(
                f"{spec.path} lists {path} as {labels[other]!r} and as {labels[row]!r}. Keep one."
            )
    return images


class Layout(NamedTuple):
    signature: str
    read: Callable[[ImageSpec, ImageFolder], Reading]


LAYOUTS = {
    "shards": Layout(
        "`train.npz` or `train/*.npz`, with the arrays `labels` and `images` (uint8) or `features`",
        read_shards,
    ),
    "folders": Layout("A folder for each class, as in `train/sparrow/1.jpg`", read_class_folders),
    "nested": Layout(
        "Folders that follow the taxonomy, as in `train/bird/sparrow/1.jpg`", read_class_folders
    ),
    "class-lists": Layout(
        "A list of files for each class, as in `train/sparrow.txt`", read_class_lists
    ),
    "inaturalist": Layout(
        "The JSON of a challenge, such as `train2019.json`, or of COCO Camera Traps", read_challenge
    ),
    "metadata": Layout(
        "Hugging Face's `metadata.csv`, `.jsonl` or `.parquet` beside the images", read_list
    ),
    "list": Layout(
        "A table or text file, such as `train.csv`, with an image and perhaps its class per row",
        read_list,
    ),
}
