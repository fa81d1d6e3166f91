"""The specs that fit a split of images, by exact signatures and the known classes."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.images.image_files import is_companion, is_image
from hierjax.io.images.image_folder import ImageFolder, as_written, is_class_list
from hierjax.io.images.readers import ImageSpec, as_label, class_path, grid_of, table_of
from hierjax.io.resolve import ambiguous
from hierjax.io.specs import split_names
from hierjax.io.splits import ROLES, could_be_split, split_of
from hierjax.io.tabular.cells import column_key
from hierjax.io.tabular.grid import TABLE_SUFFIXES, Table, is_comment
from hierjax.paths import file_of, sheet_of, stem_of, suffix_of
from hierjax.settings.data import ImageDataSettings

_SPLIT_SUFFIXES = (".npz", ".json", ".txt", *TABLE_SUFFIXES)
_PLAIN_WORDS = ("list", "set", "split", "data", "files", "images", "labels", "annotations")
_FILE_NAME = re.compile(r"(.+\.[a-z]\w{1,4})(\s\S+)?", re.IGNORECASE)
_IMAGE_HEADINGS = ("filename", "file", "filepath", "path", "image", "imagepath", "imagename")
LABEL_HEADINGS = (
    *("label", "labels", "class", "category", "target"),
    *("labelname", "classname", "categoryname"),
    *("labelid", "classid", "categoryid", "labelindex", "classindex", "labelidx", "classidx"),
)
_RANKS_BELOW_CLASS = ("order", "family", "genus", "species")


def locate(
    data: ImageFolder, split: str, config: ImageDataSettings, *, is_training: bool
) -> list[ImageSpec]:
    """The layouts of a split: under its own name, or else under a name with its role."""
    place = data.root / Path(split).expanduser()
    folders, files = data.entries(place.parent)
    named = [file for file in files if file.name.lower() == place.name.lower()]
    files = [file for file in files if suffix_of(file) in _SPLIT_SUFFIXES]
    files.sort(key=lambda file: _SPLIT_SUFFIXES.index(suffix_of(file)))
    stems = {x: x.name.lower() for x in folders} | {x: stem_of(x).lower() for x in files}

    def layouts(is_meant: Callable[[str], bool]) -> list[ImageSpec]:
        places = [x for x, stem in stems.items() if is_meant(stem) and not _is_class(x, data)]
        return [spec for x in places for spec in layouts_at(x, data, is_training=is_training)]

    if named or (sheet_of(place) and os.path.isfile(file_of(place))):
        found = layouts_at(named[0] if named else place, data, is_training=is_training)
    else:
        found = layouts(lambda stem: stem == place.name.lower())
    if not found and (role := ROLES.get(split.lower())):
        found = layouts(lambda stem: ROLES.get(stem) == role)
        if not found:
            found = in_format(layouts(lambda stem: split_of(stem) == role), config.format)
            found = [spec for spec in found if _is_split(spec, data)]
    chosen = in_format(found, config.format)
    return chosen if chosen or is_training else found


def _is_class(place: Path, data: ImageFolder) -> bool:
    """Whether a folder with a split's name is a class folder, as `train` beside `bus` is."""
    siblings = (x for x in data.folders(place.parent) if x.name.lower() not in ROLES)
    is_among_classes = data.knows(place.name) and any(data.knows(x.name) for x in siblings)
    return is_among_classes and not any(data.knows(x.name) for x in data.folders(place))


def _is_split(spec: ImageSpec, data: ImageFolder) -> bool:
    """Whether something whose name only holds a split's word is that split.

    `train_list.txt` is, and so is a folder of known classes. `val_predictions.csv` is not.
    """
    if spec.format in ("folders", "class-lists"):
        return names_a_class(spec, data)
    words = re.findall("[a-z]+", stem_of(spec.split).lower())
    is_plain = all(word in ROLES or word in _PLAIN_WORDS for word in words)
    return is_plain and (spec.format != "list" or lists_images(spec, data))


def in_format(layouts: Sequence[ImageSpec], format: str) -> list[ImageSpec]:
    wanted = "folders" if format == "nested" else format
    return [spec for spec in layouts if wanted in ("", spec.format)]


def layouts_at(place: Path, data: ImageFolder, *, is_training: bool) -> list[ImageSpec]:
    """Each layout in which a file or folder holds labelled images, as an incomplete spec."""

    def spec(format: str, path: Path, split: Path = place) -> ImageSpec:
        name = os.path.relpath(split, data.root) if split.is_relative_to(data.root) else str(split)
        name = "" if name == os.curdir else name
        return ImageSpec(format=format, path=str(path), split=name, is_training=is_training)

    if os.path.isfile(file_of(place)):
        format = {".npz": "shards", ".json": "inaturalist"}.get(suffix_of(place), "list")
        return [spec("metadata" if _is_metadata(place) else format, place)]
    found = [spec("shards", place)] if data.files(place, ".npz") else []
    if data.folders(place):
        found.append(spec("folders", place))
    elif place != data.root and not all(map(is_class_list, data.files(place, ".txt"))):
        found.append(spec("class-lists", place))
    metadata = list(filter(_is_metadata, data.files(place)))
    if not (found or metadata) and place in data.folders(data.root):
        metadata = list(filter(_is_metadata, data.files(data.root)))
    tables = [x for x in data.files(place) if suffix_of(x) in TABLE_SUFFIXES and x not in metadata]
    listings = [spec("metadata", file) for file in metadata] + [spec("list", x, x) for x in tables]
    return found + [listing for listing in listings if lists_images(listing, data)]


def _is_metadata(file: Path) -> bool:
    return stem_of(file).lower() == "metadata" and suffix_of(file) in TABLE_SUFFIXES


def lists_images(spec: ImageSpec, data: ImageFolder) -> bool:
    """Whether a table names an image near its top. A file that is no table names none."""
    with contextlib.suppress(InputError):
        return bool(_with_first_row(spec, data))
    return spec.format == "metadata"  # Its name is its signature, so its faults are reported.


def names_a_class(spec: ImageSpec, data: ImageFolder) -> bool:
    """Whether a layout whose classes are the names of folders or files has a known one."""
    place = Path(spec.path)
    if spec.format == "class-lists":
        return any(data.knows(file.stem) for file in data.files(place, ".txt"))
    return spec.format != "folders" or any(data.knows(x.name) for x in data.folders(place))


def completions(spec: ImageSpec, config: ImageDataSettings, data: ImageFolder) -> list[ImageSpec]:
    """The complete specs of one layout that agree with the settings."""
    if spec.format == "folders" and config.format != "folders":
        top = Path(spec.path)
        files = (file for folder in data.folders(top) for file in data.files_under(folder))
        paths = {file.parts[len(top.parts) : -1] for file in files}
        has_paths = any(as_label(class_path(path, data)) != path[0] for path in paths)
        return [dataclasses.replace(spec, format="nested") if has_paths else spec]
    if spec.format == "shards":  # Their numbers count from 0.
        config = dataclasses.replace(config, first_number=config.first_number or "0")
        as_they_are = dataclasses.replace(spec, classes=config.classes)
        return _through_class_lists(spec, config, data) or [as_they_are]
    return list(_list_specs(spec, config, data)) if spec.format in ("list", "metadata") else [spec]


def _with_first_row(spec: ImageSpec, data: ImageFolder) -> tuple[ImageSpec, list[str]] | None:
    """The spec with its header, which stands just above the first row that names an image."""
    for way in (spec, dataclasses.replace(spec, is_spaced=True)):
        grid = grid_of(way, data)
        rows = [row.cells for row in grid.top]
        for place in range(grid.is_named, len(rows)):
            if any(map(is_image, rows[place])):
                # A row of one cell above a wider table is a title.
                is_headed = place > 0 and len(rows[place - 1]) >= min(len(rows[place]), 2)
                header = 0 if grid.is_named else place - 1 if is_headed else None
                return dataclasses.replace(way, header=header), rows[place]
    return None


def _list_specs(
    spec: ImageSpec, config: ImageDataSettings, data: ImageFolder
) -> Iterator[ImageSpec]:
    if not (found := _with_first_row(spec, data)):
        raise InputError(
            f"{spec.path} names no image file near its top. Give one per line, alone or with a "
            "comma and its class."
        )
    spec, first = found
    table = table_of(spec, data)
    places = [place for place, cell in enumerate(first) if is_image(cell)]
    for row in table.grid.top[: table.start]:
        if not (table.grid.is_named or is_comment(row)) and _is_data(row.cells, places[0], data):
            raise InputError(
                f"{spec.path}, line {row.line} names no file of a type that is read as an image."
            )
    files = list(map(table.heading, places))
    files = [name for name in files if column_key(name) in _IMAGE_HEADINGS] or files
    for image_column in [config.image_column] if config.image_column else files:
        with_images = dataclasses.replace(spec, image_column=image_column)
        for label in _label_columns(with_images, table, config, data):
            yield from _label_specs(dataclasses.replace(with_images, label=label), config, data)


def _is_data(cells: Sequence[str], image_column: int, data: ImageFolder) -> bool:
    """Whether a row above the first image is an example all the same, and no header or title."""
    cell = cells[image_column] if image_column < len(cells) else ""
    if any(column_key(text) in (*_IMAGE_HEADINGS, *LABEL_HEADINGS) for text in cells):
        return False
    file = _FILE_NAME.fullmatch(cell)
    return not is_companion(Path(file[1])) if file else not cell and any(map(data.knows, cells))


def _label_columns(
    spec: ImageSpec, table: Table, config: ImageDataSettings, data: ImageFolder
) -> list[str]:
    """The columns that may hold the label, alone or as a path. "" means the image's folder."""
    if config.label or config.classes == "folders":
        return [config.label]
    cells = {
        table.heading(place): set(table.column(place)) - {""}
        for place in range(table.width)
        if place != table.index(spec.image_column)
    }

    def undecided(cause: str, names: Sequence[str]) -> InputError:
        specs = (dataclasses.replace(spec, label=_as_setting([name])) for name in names)
        previews = (f"{name}, such as {min(cells[name], default='')!r:.60}" for name in names)
        return ambiguous(f"{spec.path} {cause}", list(zip(specs, previews, strict=True)))

    has_ranks = data.taxonomy and any(column_key(name) in _RANKS_BELOW_CLASS for name in cells)
    named = [name for name in cells if column_key(name) in LABEL_HEADINGS]
    named = [name for name in named if not (has_ranks and column_key(name) == "class")]
    known = [name for name in cells if any(map(data.knows, cells[name]))]
    paths = [known, known[::-1]] if len(known) > 1 else []
    if named:
        paths = [path for path in paths if set(named) & set(path)]
        return [_as_setting([name]) for name in named] + list(map(_as_setting, paths))
    if known:
        invalid = [_invalid_paths(table, path, data) for path in paths]
        if paths and all(invalid):
            example = min(invalid, key=len)[0]
            raise undecided(f"has classes in several columns, but {example!r} is no path", known)
        return list(map(_as_setting, paths or [known]))
    others = [name for name in cells if not could_be_split(name, cells[name])]
    if not others or (table.header and all(map(data.knows, _folders(table, spec)))):
        return [""]
    if sum(map(data.knows, others)) > 1:
        raise InputError(
            f"{spec.path} has a column for each class. Give one column of class names instead."
        )
    if len(others) > 1 or (table.header and not _are_numbers(cells[others[0]])):
        raise undecided("does not say which column has the classes", others)
    return [_as_setting(others)]


def _label_specs(spec: ImageSpec, config: ImageDataSettings, data: ImageFolder) -> list[ImageSpec]:
    """What the cells of the label may mean: classes, or numbers that stand for them."""
    by_folder = dataclasses.replace(spec, label="", classes="folders")
    by_folders = [by_folder, dataclasses.replace(by_folder, is_nested=True)]
    if not spec.label or config.classes == "folders":
        return by_folders
    table, (column, *levels) = table_of(spec, data), split_names(spec.label)
    cells = table.column(table.index(column))
    if levels or not _are_numbers(set(cells) - {""}):
        return [spec]
    as_they_are = [dataclasses.replace(spec, classes="none")]
    listed = _through_class_lists(spec, config, data)
    if config.classes or config.first_number:
        return listed or as_they_are
    # If each class folder has a number of its own, the folders tell what the numbers mean.
    folders = _folders(table, spec)
    is_paired = len({*zip(cells, folders, strict=True)}) == len({*cells}) == len({*folders})
    may_be_ids = not listed or any(map(data.knows, set(cells)))
    return [
        *(as_they_are if may_be_ids else []),
        *listed,
        *(by_folders if is_paired and all(map(data.knows, folders)) else []),
    ]


def _through_class_lists(
    spec: ImageSpec, config: ImageDataSettings, data: ImageFolder
) -> list[ImageSpec]:
    """A spec for each list of classes beside the data, and each number that it may start at."""
    place = Path(file_of(spec.path))
    folders = dict.fromkeys([data.root, place.parent, place])
    lists = [file for folder in folders for file in data.files(folder) if is_class_list(file)]
    if config.classes:  # Like a split, it is a name within the data or a path of its own.
        given = Path(config.classes).expanduser()
        lists = [data.root / given if (data.root / given).exists() else given]
    return [
        dataclasses.replace(spec, classes=str(file), first_number=first)
        for file in lists
        if file != place and config.classes not in ("none", "folders")
        for first in config.first_number or ("0", "1")
    ]


def _as_setting(columns: Sequence[str]) -> str:
    """The value of `data.label` that names these columns."""
    return ",".join(f'"{name}"' if "," in name else name for name in columns)


def _folders(table: Table, spec: ImageSpec) -> list[str]:
    return [as_written(cell).parent.name for cell in table.column(table.index(spec.image_column))]


def _invalid_paths(table: Table, columns: Sequence[str], data: ImageFolder) -> list[str]:
    """The rows of these columns that are no path of the taxonomy."""
    rows = zip(*(table.column(table.index(name)) for name in columns), strict=True)
    return [path for path in map(as_label, dict.fromkeys(rows)) if path and not data.knows(path)]


def _are_numbers(cells: set[str]) -> bool:
    return all(whole(cell).isdecimal() or whole(cell) in ("-1", NO_LABEL) for cell in cells)
