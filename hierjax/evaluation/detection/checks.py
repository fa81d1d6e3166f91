"""Signs that a detector's results are valid, but do not say what their author meant."""

from collections.abc import Iterator, Mapping

import numpy as np
from hotcoco import mask

from hierjax.errors import InputError, warn
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes, to_corners

_IOU = 0.5
_OBJECTS = 200  # About as many are looked at, which is enough to tell.
_ENOUGH = 20
_BY_LUCK = 0.05  # Of the objects, which misplaced boxes may cover.


def check_boxes(found: ScoredBoxes, name: str, truth: Annotations, cap: int) -> None:
    """Refuses boxes in another convention, and warns of more than count."""
    if not len(found.scores):
        return
    corners, sizes = to_corners(found.xywh), truth.sizes[found.images]
    is_ordered = (found.xywh[:, 2:] >= found.xywh[:, :2]).all()
    if is_ordered and (corners[:, 2:] > 1.1 * sizes).any(axis=1).mean() > 0.2:
        raise InputError(f"The boxes in {name} look like [x0, y0, x1, y1]. Write [x, y, w, h].")
    if found.xywh.max() <= 1 < truth.xywh.max(initial=0):
        raise InputError(f"The boxes in {name} look like fractions of the image. Write pixels.")
    _, counts = np.unique(found.images * len(truth.names) + found.labels, return_counts=True)
    if counts.max() > cap and not truth.federation:
        warn(
            f"{name} has up to {counts.max()} detections of one class in one image. As in COCO, "
            f"only the best {cap} count; evaluate_detections(max_detections=) allows more."
        )


def check_images(
    found: ScoredBoxes, readings: Mapping[str, np.ndarray], name: str, truth: Annotations
) -> None:
    """Refuses ids that are valid, if the boxes show that they stand for file names."""
    if len(readings) > 1 and (readings["ids"] != readings["names"]).any():
        by_id, by_name = (
            _covered(found._replace(images=images), truth)[0] for images in readings.values()
        )
        if len(by_name) > 2 * len(by_id):
            raise InputError(
                f"The image ids in {name} are also the numbers in other images' file names, and "
                "read so its boxes find far more objects. Say which they "
                "are with --image-ids names (as Ultralytics writes them) or --image-ids ids."
            )


def doubts(found: ScoredBoxes, name: str, truth: Annotations, *, is_stated: bool) -> Iterator[str]:
    """Notes on results that find the objects but not their classes, or that find nothing.

    Classes that look shifted are refused, unless it `is_stated` how they are numbered.
    """
    true, predicted, objects = _covered(found, truth)
    if min(len(found.scores), len(truth.labels)) >= _ENOUGH and len(true) <= _BY_LUCK * objects:
        yield (
            f"Hardly a box of {name} lies on an object. Check its images, their sizes, and how "
            "both files give their boxes."
        )
    if len(set(true.tolist())) < 2:
        return
    right = np.mean(true == predicted)
    advice = "Say how they count with --category-ids, or give the detector's list as --classes."
    for shift, word in ((1, "next"), (-1, "previous")):
        if (share := np.mean(true + shift == predicted)) > max(0.5, 2 * right):
            doubt = (
                f"The category ids of {name} look shifted by one: {share:.0%} of the objects that "
                f"it finds get the {word} class, and {right:.0%} their own. {advice}"
            )
            if not is_stated:
                raise InputError(doubt)
            yield doubt
            return
    classes = len(truth.names)
    chance = np.bincount(true, minlength=classes) @ np.bincount(predicted, minlength=classes)
    if len(true) >= _ENOUGH and right < min(1.5 * chance / len(true) ** 2, 0.5):
        yield (
            f"{name} gives only {right:.0%} of the objects that it finds their own class, which "
            f"is near chance. {advice}"
        )


def _covered(found: ScoredBoxes, truth: Annotations) -> tuple[np.ndarray, np.ndarray, int]:
    """In some images: the labels of covered objects and of their surest boxes, out of how many."""
    found = found.take(np.lexsort([-found.scores, found.images]))
    shown = truth.images[np.isin(truth.images, found.images)]
    pairs, count = [np.empty((2, 0), int)], 0
    for image in np.unique(shown)[:: max(1, len(shown) // _OBJECTS)]:
        rows = slice(*np.searchsorted(found.images, [image, image + 1]))
        objects = np.flatnonzero(truth.images == image)[:_OBJECTS]
        count += len(objects)
        covers = (
            mask.bbox_iou(found.xywh[rows], truth.xywh[objects], [False] * len(objects)) >= _IOU
        )
        both = [truth.labels[objects], found.labels[rows][covers.argmax(axis=0)]]
        pairs.append(np.stack(both)[:, covers.any(axis=0)])
    true, predicted = np.concatenate(pairs, axis=1)
    return true, predicted, count
