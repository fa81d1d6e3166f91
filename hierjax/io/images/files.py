"""Labelled images on disk: class folders, lists of files, the iNaturalist JSON and shards."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from hierjax.errors import InputError
from hierjax.io import Row, column_key, find_header, iter_rows, read_arrays, read_json, read_names
from hierjax.io.cells import NO_LABEL, respelt
from hierjax.io.documents import fields_of
from hierjax.io.images.decoding import (
    check_pixels,
    files_under,
    grouped,
    is_hidden,
    is_image,
    keep_images,
)
from hierjax.io.images.sources import ArrayImages, FileImages
from hierjax.io.text import read_text

_CLASS_HEADERS = ("label", "class", "category", "classname")
_FILE_THEN_CLASS = re.compile(r"(.+?\.\w+) +(.+)")


@dataclasses.dataclass(frozen=True)
class Place:
    """A split's file or folder, the data's root, and what reading it has left out."""

    path: Path
    root: Path
    left_out: list[str] = dataclasses.field(default_factory=list)
    known: Sequence[str] = ()  # The training split's classes, whose spelling of numbers counts.

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower() if self.path.is_file() else ""

    @functools.cached_property
    def _children(self) -> list[os.DirEntry[str]]:
        entries = os.scandir(self.path) if self.path.is_dir() else ()
        return sorted((e for e in entries if not is_hidden(e.name)), key=lambda e: e.name)

    def folders(self) -> list[Path]:
        return [Path(entry) for entry in self._children if entry.is_dir()]

    def files(self, suffix: str = "") -> list[Path]:
        return [Path(e) for e in self._children if e.name.endswith(suffix) and not e.is_dir()]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        return grouped(files_under(self.root), lambda path: path.name)

    def find(self, entry: str, where: str) -> str:
        """A listed file, by its path from the root or by its name anywhere below it."""
        listed = PurePosixPath(entry.replace("\\", "/"))
        if os.path.isfile(self.root / listed):
            return os.fspath(self.root / listed)
        namesakes = self._by_name.get(listed.name, ())
        found = [path for path in namesakes if path.parts[-len(listed.parts) :] == listed.parts]
        if len(found) != 1:
            problem = f"could be {found[0]} or {found[1]}" if found else f"is not under {self.root}"
            raise InputError(f"{where}: the image {entry!r} {problem}.")
        return os.fspath(found[0])


class ListedPlace(Place):
    """A split whose listed images need not be at hand."""

    def find(self, entry: str, where: str) -> str:
        return entry.replace("\\", "/")


def read_class_folders(place: Place) -> FileImages:
    """The images in and below each subfolder, which names their class. Classes are sorted."""
    folder, classes, loose = place.path, place.folders(), place.files()
    paths = keep_images((path for home in classes for path in files_under(home)), place.left_out)
    if not paths:
        raise InputError(
            f"{folder} has no class folders with images. Expected {folder}/CLASS/IMAGE.jpg."
        )
    labels = [path.parts[len(folder.parts)] for path in paths]
    if empty := sorted({home.name for home in classes} - set(labels)):
        place.left_out.append(f"{len(empty):,} folder(s) without images, such as {empty[0]}")
    if images := [path.name for path in loose if is_image(path)]:
        place.left_out.append(f"{len(images):,} image(s) in no class folder, such as {images[0]}")
    place.left_out.extend(path.name for path in loose if not is_image(path))
    inner = {own[:2] for path in paths if (own := path.parts[len(folder.parts) :])[2:]}
    if len({name for _, name in inner}) > 1:  # They may have been meant as the classes.
        example = "/".join(min(inner))
        place.left_out.append(f"the names of {len(inner):,} folders within classes, as {example}")
    return FileImages(list(map(os.fspath, paths)), *_numbered(labels, place))


def read_file_list(place: Place) -> FileImages:
    """One image per row. Its class is a cell beside it, or else the folder that holds it."""
    listing = place.path
    head = find_header(map(_unspaced, iter_rows(listing)), listing, is_value=is_image)
    table = head.table(not any(map(is_image, head.first.cells)))
    header, first = table.header, table.rows[0].cells if table.rows else []
    file_column = next((i for i, cell in enumerate(first) if is_image(cell)), None)
    if file_column is None:
        raise InputError(
            f"{listing} names no image file in its first row. Give one per line, alone or with a "
            "comma and its class."
        )
    others = [i for i in range(max(len(first), len(header))) if i != file_column]
    is_headed = len(header) > len(others) > 0
    named = [i for i in others if column_key(header[i]) in _CLASS_HEADERS] if is_headed else others
    if others and len(named) != 1:
        raise InputError(f"{listing} does not say which column has the classes. Head it 'label'.")
    paths, labels = [], []
    for line, cells in table.rows:
        where = f"{listing}, line {line}"
        picked = [cells[i] if i < len(cells) else "" for i in (file_column, *named)]
        if not all(picked):
            raise InputError(f"{where} lacks its {'class' if picked[0] else 'image'}.")
        if len(cells) > len(others) + 1:
            raise InputError(f"{where} does not have the same cells as line {table.rows[0].line}.")
        paths.append(place.find(picked[0], where))
        labels.append(picked[1] if named else os.path.basename(os.path.dirname(paths[-1])))
    place.left_out.extend(head.left_out)
    columns = {table.heading(i): table.column(i) for i in others if i not in named}
    return _listed(paths, labels, place, columns)


def _unspaced(row: Row) -> Row:
    """Caffe's lists put a space between the file and its class."""
    pair = len(row.cells) == 1 and _FILE_THEN_CLASS.fullmatch(row.cells[0])
    is_pair = pair and is_image(pair[1]) and not is_image(pair[2])
    return Row(row.line, list(pair.groups())) if pair and is_pair else row


def read_class_lists(place: Place) -> FileImages:
    """One `CLASS.txt` per class that lists its files, as Bertinetto et al. publish their splits."""
    paths, labels = [], []
    for listing in place.files(".txt"):
        for line, entry in enumerate(read_text(listing).splitlines(), 1):
            if entry.strip():
                paths.append(place.find(entry.strip(), f"{listing}, line {line}"))
                labels.append(listing.stem)
    place.left_out.extend(path.name for path in place.files() if path.suffix != ".txt")
    return _listed(paths, labels, place)


def read_challenge_json(place: Place) -> FileImages:
    """The `images`, `annotations` and `categories` of an iNaturalist challenge, classes by id."""
    path, data = place.path, read_json(place.path)
    try:
        categories = sorted(data["categories"], key=lambda category: category["id"])
        label_of = {NO_LABEL: -1} | {str(c["id"]): label for label, c in enumerate(categories)}
        record_of = {str(image["id"]): image for image in data["images"]}
        file_of = {key: str(image["file_name"]) for key, image in record_of.items()}
        pairs = [(str(a["image_id"]), str(a["category_id"])) for a in data["annotations"]]
        names = [str(category["name"]).strip() for category in categories]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is no iNaturalist challenge file: it lacks {error}.") from None
    if len(file_of) < len(data["images"]) or len(label_of) <= len(categories):
        raise InputError(f"{path} gives one id to several images, or to several categories.")
    if not all(names) or any(category["name"] is None for category in categories):
        raise InputError(f"{path} has a category without a name.")
    paths = {}
    for number, (image, category) in enumerate(pairs):
        where = f"{path}, annotation {number}"
        if image not in file_of or category not in label_of:
            unknown = f"image {image}" if image not in file_of else f"category {category}"
            raise InputError(f"{where} names the {unknown}, which the file does not list.")
        if image in paths:
            raise InputError(f"{where} labels image {image} again. For boxes, train a detector.")
        paths[image] = place.find(file_of[image], where)
    if len(paths) < len(file_of):
        place.left_out.append(f"{len(file_of) - len(paths):,} image(s) without an annotation")
    labels = np.array([label_of[category] for _, category in pairs], np.int32)
    return FileImages(list(paths.values()), labels, names, fields_of([*map(record_of.get, paths)]))


def read_shards(place: Place) -> ArrayImages:
    """Joins shards whose labels are names, or line numbers from 0 in `root/classes.txt`."""
    paths = place.files(".npz") or [place.path]
    place.left_out.extend(path.name for path in place.files() if path not in paths)
    read = [_read_shard(path, place.left_out) for path in paths]
    shards = [(images, labels) for images, labels, _ in read]
    shared = [name for name in read[0][2] if all(name in more for _, _, more in read)]
    columns = {name: [x for _, _, more in read for x in more[name].tolist()] for name in shared}
    is_text = [labels.dtype.kind in "US" for _, labels in shards]
    for path, (images, _), text in zip(paths, shards, is_text, strict=True):
        if images.shape[1:] != shards[0][0].shape[1:] or text != is_text[0]:
            raise InputError(
                f"{path} and {paths[0]} differ in the shape of inputs or in kind of label."
            )
    images, labels = (np.concatenate(arrays) for arrays in zip(*shards, strict=True))
    if is_text[0]:
        return ArrayImages(images, *_numbered(labels.astype(str).tolist(), place), columns)
    listing = place.root / "classes.txt"
    if not listing.exists():
        raise InputError(
            f"The labels in {paths[0]} are numbers. Name them, one per line, in {listing}."
        )
    names = read_names(listing)
    for path, (_, own) in zip(paths, shards, strict=True):
        if (wrong := own[~np.isin(own, [int(NO_LABEL), *range(-1, len(names))])]).size:
            raise InputError(
                f"{path} has the label {wrong[0]}, "
                f"but {listing} names the labels 0 to {len(names) - 1}."
            )
    return ArrayImages(images, np.maximum(labels.astype(np.int32), -1), names, columns)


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
    columns = {name: array for name, array in arrays.items() if array.shape == (len(images),)}
    left_out.extend(f"the array {name}" for name in arrays if name not in columns)
    return (
        images,
        labels.ravel(),
        {
            name: array.astype(str) if array.dtype.kind == "S" else array
            for name, array in columns.items()
        },
    )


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


def _numbered(labels: Sequence[str], place: Place) -> tuple[np.ndarray, list[str]]:
    """Each label's place among the sorted classes, or -1, and those classes."""
    labels = respelt(labels, place.known)
    names = sorted(set(labels) - {NO_LABEL})
    places = {name: number for number, name in enumerate(names)}
    return np.array([places.get(label, -1) for label in labels], np.int32), names


def _listed(
    paths: Sequence[str],
    labels: Sequence[str],
    place: Place,
    columns: Mapping[str, Sequence[str]] | None = None,
) -> FileImages:
    """An image that is listed again stays, as a copy. With another class, it is refused."""
    images = FileImages(paths, *_numbered(labels, place), columns or {})
    first: dict[str, int] = {}
    for row, path in enumerate(paths):
        if images.labels[other := first.setdefault(path, row)] != images.labels[row]:
            raise InputError(
                f"{place.path} lists {path} as {labels[other]!r} and as {labels[row]!r}. Keep one."
            )
    return images
