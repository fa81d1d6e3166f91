"""Which of the ground truth's images and categories a detector's results mean."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, check_choice, listing, suggest, warn
from hierjax.hierarchy.matching import loose
from hierjax.io import as_id, as_number
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.boxes.folder import Where, as_written, image_rows, no_image, stem_key
from hierjax.io.boxes.results import Written
from hierjax.io.cells import NO_LABEL
from hierjax.io.images.decoding import grouped

IMAGE_IDS = {"ids": "the ground truth's ids", "names": "file names"}
CATEGORY_IDS = {
    "ids": "the ground truth's ids",
    "from0": "their place in the list of classes, from 0",
    "from1": "their place in the list of classes, from 1",
    "names": "name",
}


def find_images(found: Written, truth: Annotations, chosen: str | None) -> dict[str, np.ndarray]:
    """Each detection's image, in each of the IMAGE_IDS that fits. The first is the one to take."""
    if isinstance(found.images, np.ndarray):
        return {"names": found.images}
    ways = [chosen] if chosen else ["names"] if found.images is None else list(IMAGE_IDS)
    check_choice(ways[0], IMAGE_IDS, "--image-ids")
    names = found.file_names or found.images or []
    if found.file_names and found.images and not chosen:
        pairs = set(zip(map(as_id, found.images), map(str, found.file_names), strict=True))
        # Ultralytics makes up each id from the file's name, so it may be another image's id.
        is_made_up = all(stem_key(id_) == stem_key(as_written(name).stem) for id_, name in pairs)
        ways = ways[is_made_up and all(str(picture) != "." for picture in truth.pictures) :]
    readings, errors = {}, []
    for way in ways:
        try:
            find, written = (
                (image_rows, names) if way == "names" else (_by_id, found.images or names)
            )
            readings[way] = find(written, truth, found.where)
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[-1 if found.file_names else 0]
    if (
        found.file_names
        and len(readings) > 1
        and (differ := np.not_equal(*readings.values())).any()
    ):
        raise InputError(
            f"{found.where(int(differ.argmax()))}: its image_id and its file_name are different "
            f"images in {truth.source}. Say which is right with --image-ids ids or names."
        )
    return readings


def _by_id(ids: Sequence[Any], truth: Annotations, where: Where) -> np.ndarray:
    rows = {as_id(image_id): row for row, image_id in enumerate(truth.image_ids)}
    images = np.array([rows.get(as_id(image_id), -1) for image_id in ids], int)
    if (images < 0).any():
        place = int(images.argmin())
        raise no_image(where(place), f"image_id {ids[place]!r:.80}", truth)
    return images


def find_labels(
    found: Written, truth: Annotations, chosen: str | None, classes: Sequence[str]
) -> tuple[Annotations, np.ndarray, str]:
    """The ground truth with any classes that it lacked, each label or -1, and how they were told.

    `classes` is the detector's own list, if that is not the ground truth's.
    """
    texts = list(map(as_id, found.classes))
    ids = {as_id(c["id"]): c["name"] for c in truth.categories if truth.format == "coco"}
    if found.class_names and not classes and chosen in (None, "names"):
        own, true = list(map(str, found.class_names)), set(map(loose, truth.names))
        pairs = [(text, loose(name)) for text, name in {*zip(texts, own, strict=True)}]
        # Such numbers are the detector's own, even where the ground truth has them too.
        if chosen or any(name in true and name != loose(ids.get(t, "")) for t, name in pairs):
            texts, chosen = own, "names"
    if "" in texts:
        raise InputError(f"{found.where(texts.index(''))} has no class.")
    written = [text for text in dict.fromkeys(texts) if text != NO_LABEL]
    listed = classes or truth.names
    is_by_name = (chosen or found.numbering) == "names"
    names_listed = set(listed)
    meanings: dict[str, dict[str, str]] = {
        "ids": {} if classes and not chosen else ids,
        "from0": {str(place): name for place, name in enumerate(listed)},
        "from1": {str(place): name for place, name in enumerate(listed, 1)},
        "names": {t: t for t in written if is_by_name or t in names_listed or as_number(t) is None},
    }
    usual = found.numbering if meanings["ids"] or found.numbering != "ids" else ""
    is_plain = usual != "ids" or ids.keys() >= set(written)
    if truth.placeholder is not None and meanings["ids"]:
        ids[as_id(truth.placeholder)] = ""
    fitting = [way for way, names in meanings.items() if names.keys() >= set(written)]
    way = chosen or usual
    if not chosen and not (usual and is_plain):
        results = {tuple(map(meanings[way].get, written)) for way in fitting}
        # Ids that start at 0 themselves leave no sign that these numbers count places.
        is_clear = len(results) == 1 and not (fitting == ["from0"] and "0" in meanings["ids"])
        way = fitting[0] if is_clear else ""
    check_choice(way or "ids", CATEGORY_IDS, "--category-ids")
    if way not in fitting:
        meant = meanings[way or usual or "from0"]
        known = list(meant) or ["none"]
        problem = f"{found.where(0)} and the rest give class numbers that can be read in two ways."
        if stray := next((text for text in written if text not in meant), None):
            problem = (
                f"{found.where(texts.index(stray))}: {truth.source} has no category_id "
                f"{stray:.80}. Its ids run from {known[0]} to {known[-1]}."
            )
        options = "".join(f"\n  --category-ids {way}: by {CATEGORY_IDS[way]}" for way in fitting)
        raise InputError(
            f"{problem} Say how the detector names its classes:{options}\n"
            "  --classes FILE: by their place in a list of its own"
        )
    if truth.format == "voc" and way != "names" and not (classes or chosen):
        raise InputError(
            f"VOC gives its classes no numbers. Give the detector's list of them as --classes "
            f"FILE or, if it counts them in sorted order ({listing(listed)}), --category-ids {way}."
        )
    names = {text: meanings[way][text] for text in written if meanings[way][text]}
    truth, places = _with_classes(truth, list(dict.fromkeys(names.values())))
    labels = {text: places[name] for text, name in names.items()}
    return truth, np.array([labels.get(text, -1) for text in texts], int), way


def _with_classes(truth: Annotations, names: Sequence[str]) -> tuple[Annotations, dict[str, int]]:
    """A class without objects counts in no figure at level 0, but its detections do above it."""
    known, has = truth.names, set(truth.names)
    alike = grouped([*known, *names], lambda name: loose(name.rstrip(".")))
    spelling = {name: name if name in has else same[0] for same in alike.values() for name in same}
    new = list(dict.fromkeys(spelling[name] for name in names if spelling[name] not in has))
    places = {name: place for place, name in enumerate([*known, *new])}
    labels = {name: places[spelling[name]] for name in names}
    if not new:
        return truth, labels
    problem = f"{truth.source} has no class {listing([*map(repr, new)])}.{suggest(new[0], known)}"
    if min(labels.values()) >= len(known):
        raise InputError(f"{problem} Its classes are {listing([*map(repr, known)])}.")
    warn(f"{problem} Those detections count only in the groups that hold such a class.")
    taken = {as_id(category["id"]) for category in truth.categories}
    spare = (number for number in itertools.count(1) if str(number) not in taken)
    added = [{"id": next(spare), "name": name} for name in new]
    return dataclasses.replace(truth, categories=[*truth.categories, *added]), labels
