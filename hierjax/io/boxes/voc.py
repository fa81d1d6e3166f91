"""Pascal VOC: one XML file per image."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.boxes.annotations import AnnotationBuilder, Annotations, finite_numbers, numbered
from hierjax.io.boxes.box_folder import BoxFolder, Parts, all_best, common_folders
from hierjax.io.images.image_files import grouped, upright_size
from hierjax.io.images.image_folder import as_written
from hierjax.io.text_files import filled_lines
from hierjax.paths import open_bytes


def _is_annotation(file: Path) -> bool:
    with open_bytes(file) as stream:
        try:
            _, root = next(ElementTree.iterparse(stream, ["start"]))
        except (ElementTree.ParseError, ValueError, LookupError):
            return False
    return _tag(root) == "annotation"


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def voc_parts(folder: BoxFolder) -> Parts:
    """One part for each list in `ImageSets/Main`, or else for each split's folder."""
    files = folder.with_suffix(".xml")
    if not any(map(_is_annotation, files)):
        return {}
    # Lists such as cat_train.txt are for classification.
    lists = [
        file
        for file in folder.with_suffix(".txt")
        if file.parent.name.lower() in ("main", "imagesets") and "_" not in file.stem
    ]
    if lists:
        return {folder.name_of(file): functools.partial(_read_list, folder, file) for file in lists}
    return {
        split: functools.partial(_read, folder, members, f"{folder.root} ({split})")
        for split, members in folder.by_split(files).items()
    }


def _read_list(folder: BoxFolder, listing: Path) -> Annotations:
    # VOCdevkit holds a data set per year, each with ImageSets beside its Annotations.
    home = listing.parents[2 if listing.parent.name.lower() == "main" else 1]
    files = (file for file in folder.with_suffix(".xml") if file.is_relative_to(home))
    by_stem, chosen = grouped(files, lambda file: file.stem), []
    for number, line in filled_lines(folder.use(listing)):
        where, name = f"{listing}, line {number}", as_written(line)
        same_name = by_stem.get(name.name) or by_stem.get(name.stem, [])
        found = all_best(same_name, functools.partial(_closeness, name=name))
        if not found:
            raise InputError(f"{where}: there is no {name.name}.xml in {home}.")
        if len(found) > 1:
            raise InputError(f"{where} could be {found[0]} or {found[1]}. Add its folder there.")
        chosen += found
    return _read(folder, list(dict.fromkeys(chosen)), str(listing))


def _closeness(file: Path, name: PurePosixPath) -> tuple[int, bool]:
    """A list's entry means the file in the folders that it gives, or else in `Annotations`."""
    return common_folders(file, name), file.parent.name.lower() == "annotations"


def _read(folder: BoxFolder, files: Sequence[Path], source: str) -> Annotations:
    builder = AnnotationBuilder(source)
    labels: dict[str, int] = {}
    for image_id, file in zip(folder.ids_of(files), files, strict=True):
        root = _parse(folder.use(file))
        picture = _find_picture(folder, file, root)
        size = _size(root, file) or (upright_size(picture) if picture else [math.inf] * 2)
        image = builder.add_image(image_id, picture or file.with_suffix(""), size)
        for number, element in enumerate(root.findall("object"), 1):
            where, name = f"{file}, object {number}", _text(element, "name")
            if not name:
                raise InputError(f"{where} has no <name>.")
            corners = [_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
            x0, y0, x1, y1 = finite_numbers(corners, 4, f"{where}: xmin, ymin, xmax and ymax")
            label = -1 if name == NO_LABEL else labels.setdefault(name, len(labels))
            difficult = _text(element, "difficult").lower() in ("1", "true")
            builder.add_box(image, label, (x0, y0, x1 - x0, y1 - y0), crowd=difficult)
    names = sorted(labels)
    annotations = builder.build(numbered(names, start=1), format="voc")
    positions = np.argsort([labels[name] for name in names])
    return dataclasses.replace(annotations, labels=positions[annotations.labels])


def _parse(file: Path) -> ElementTree.Element:
    try:
        with open_bytes(file) as stream:
            root = ElementTree.parse(stream).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not valid XML ({error}).") from None
    for element in root.iter():
        element.tag = _tag(element)
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC, which starts with <annotation>.")
    return root


def _find_picture(folder: BoxFolder, file: Path, root: ElementTree.Element) -> Path | None:
    split = folder.split_of(file)
    # The XML's own name comes first, as <filename> goes stale when files are renamed.
    by_stem = PurePosixPath(file.parent.name, f"{file.stem}.*")
    picture = folder.find_image(by_stem, file, split)
    picture = picture or folder.find_image(as_written(_text(root, "filename")), file, split)
    if picture is None and folder.needs_images:
        raise InputError(
            f"{file} has no image under {folder.root}: none is called {file.stem} or "
            f"{_text(root, 'filename')!r}. Add the image or remove the XML file."
        )
    return picture


def _size(root: ElementTree.Element, file: Path) -> list[float] | None:
    texts = [_text(root, f"size/{tag}") or "0" for tag in ("width", "height")]
    size = finite_numbers(texts, 2, f"{file}: width and height")
    return size if min(size) > 0 else None


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
