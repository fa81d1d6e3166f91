"""Per-object and per-detection outcomes, with pictures of the worst mistakes."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from hierjax.errors import InputError
from hierjax.evaluation.detection.overlaps import match_boxes
from hierjax.hierarchy import Hierarchy
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes
from hierjax.io.boxes.conventions import to_corners
from hierjax.io.images.image_files import BRIGHTEST, load_image

_NEAR = 0.1  # Below this IoU with every object, TIDE calls a detection background.
_PICTURES = 12
_SIDE = 176
_DETECTED, _MISSED = "#FF3B30", "#FFD23F"

Arrays = dict[str, np.ndarray]


def box_outcomes(truth: Annotations, found: ScoredBoxes, hierarchy: Hierarchy) -> Arrays:
    """A row for each object, and for each detection that found none. Their labels are classes.

    It takes as many of the most confident detections as there are objects, which needs no
    threshold and makes precision and recall about equal.
    """
    objects = np.flatnonzero(~truth.crowd)
    found = found.take(np.argsort(-found.scores, kind="stable")[: len(objects)])
    partner, nearest, is_ignored = match_boxes(truth, found)
    extra = np.setdiff1d(np.flatnonzero(~is_ignored), partner)
    if truth.federation and len(extra):  # LVIS may just not have labelled the object.
        extra = extra[np.ravel(truth.federation.absent[found.images[extra], found.labels[extra]])]
    detections = np.append(partner[objects], extra)
    arrays = {
        "images": np.append(truth.images[objects], found.images[extra]),
        "labels": np.append(truth.labels[objects], np.full(len(extra), -1)),
        "predicted": np.append(found.labels, [-1])[detections],
        "scores": np.append(found.scores, [np.nan])[detections].astype(np.float32),
        "xywh": np.concatenate([truth.xywh[objects], found.xywh[extra]]).astype(np.float32),
    }
    is_background = np.append(np.zeros(len(objects), bool), nearest[extra] < _NEAR)
    worst = _worst(arrays, is_background, hierarchy)
    outcomes = {f"boxes/{key}": value for key, value in (arrays | {"worst": worst}).items()}
    pictures = {row: picture for row in worst if (picture := _picture(truth, arrays, row))}
    if pictures:
        outcomes["thumbnail_rows"] = np.array(list(pictures))
        outcomes["thumbnails"] = np.array(list(pictures.values()))
    return outcomes


def _worst(arrays: Arrays, is_background: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """Far and confident confusions, confident boxes around nothing, and large missed objects."""
    labels, answers, scores = (arrays[key] for key in ("labels", "predicted", "scores"))
    distances = hierarchy.distance(np.maximum(labels, 0), np.maximum(answers, 0))
    kinds = [
        ((labels >= 0) & (answers >= 0) & (labels != answers), distances + scores),
        (is_background, scores),
        (answers < 0, arrays["xywh"][:, 2:].prod(axis=1)),
    ]
    lists = []
    for is_kind, severity in kinds:
        rows = np.flatnonzero(is_kind)[np.argsort(-severity[is_kind], kind="stable")]
        # One of each pair of classes, so that the pictures differ.
        _, first = np.unique(np.c_[labels[rows], answers[rows]], axis=0, return_index=True)
        lists.append(rows[np.sort(first)][:_PICTURES].tolist())
    in_turns = [row for turn in itertools.zip_longest(*lists) for row in turn if row is not None]
    return np.array([row for rows in lists for row in rows if row in in_turns[:_PICTURES]], int)


def _picture(truth: Annotations, arrays: Arrays, row: int) -> Image.Image | None:
    """The box in its surroundings, if its image can be found."""
    index = arrays["images"][row]
    for source in _sources(truth, index):
        with contextlib.suppress(InputError, OSError):  # A missing picture must not fail the run.
            image = load_image(source, white_level=BRIGHTEST)
            size = truth.sizes[index]
            scale = np.array(image.size) / size if np.isfinite(size).all() else np.ones(2)
            colour = _MISSED if arrays["predicted"][row] < 0 else _DETECTED
            return _close_up(image, to_corners(arrays["xywh"][[row]]).reshape(2, 2) * scale, colour)
    return None


def _sources(truth: Annotations, index: int) -> Iterator[Path | bytes]:
    picture, file = truth.pictures[index], Path(truth.source)
    if callable(picture):
        yield picture()
    elif picture.is_absolute() or file.is_file():
        # A COCO file alone has bare names. Its images lie beside it, or beside its folder.
        split = file.stem.rpartition("_")[2]
        folders = [x / y for x in file.resolve().parents[:2] for y in ("", "images", split)]
        yield from (folder / picture for folder in folders if (folder / picture).is_file())


def _close_up(image: Image.Image, corners: np.ndarray, colour: str) -> Image.Image:
    size = np.array(image.size)
    extent = np.minimum(max(1.6 * np.ptp(corners, axis=0).max(), 48), size)
    start = np.clip(corners.mean(axis=0) - extent / 2, 0, size - extent)
    zoom = _SIDE / extent.max()
    width, height = np.maximum(np.round(extent * zoom), 1).astype(int).tolist()
    left, top, right, bottom = np.append(start, np.minimum(start + extent, size)).tolist()
    view = image.resize((width, height), box=(left, top, right, bottom))
    ImageDraw.Draw(view).rectangle(((corners - start) * zoom).ravel().tolist(), None, colour, 2)
    return ImageOps.pad(view, (_SIDE, _SIDE), color="#F0F0F0")
