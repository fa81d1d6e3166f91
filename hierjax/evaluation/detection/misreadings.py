"""Refusing a detector's results if another reading of their images, boxes or classes is better."""

from dataclasses import replace

import numpy as np

from hierjax.errors import InputError, listing, suggest
from hierjax.evaluation.detection import reading_evidence
from hierjax.evaluation.detection.reading_evidence import TopDetections
from hierjax.evaluation.detection.results_reader import (
    CATEGORY_IDS,
    Reading,
    ResultsReader,
    ResultsSpec,
)
from hierjax.io.boxes.conventions import BOX_FORMATS
from hierjax.io.resolve import ambiguous
from hierjax.io.specs import argument

_SIMPLICITY_BONUS = 0.02  # In mean IoU, for a round size and again for boxes that were not resized.

Improvement = tuple[Reading, str]  # A better reading, and how it differs in words.


def refuse_if_misread(reading: Reading, reader: ResultsReader, given: ResultsSpec) -> None:
    """Tries other readings of whatever the user has left open: images, then boxes, then classes."""
    name, better, causes = reader.source.name, reading, []
    for improve in (_other_images, _other_boxes, _other_classes):
        if improvement := improve(better, reader, given):
            better, cause = improvement
            causes.append(cause)
    if causes:
        ways = [
            (better.spec, f"Read so, {reader.preview(better)}"),
            (reading.spec, f"Read as the format says, {reader.preview(reading)}"),
        ]
        raise ambiguous(f"The ground truth fits {name} only if {' and '.join(causes)}", ways)
    if reading_evidence.are_fractions(reading.found, reader.truth) and not given.box_units:
        raise InputError(
            f"The boxes of {name} are fractions of images of unknown size. Write pixels."
        )
    _refuse_unknown_classes(reading, reader)
    if not given.category_ids:
        _refuse_permuted_classes(reading, reader)


def _other_images(best: Reading, reader: ResultsReader, given: ResultsSpec) -> Improvement | None:
    if given.image_ids or best.spec.image_ids != "ids":
        return None
    for rival in reader.valid_readings([replace(best.spec, image_ids="names")]):
        if TopDetections(rival.found, reader.truth).refute_boxes(best.found, rival.found):
            return rival, "the image ids are the numbers in file names"
    return None


def _other_boxes(best: Reading, reader: ResultsReader, given: ResultsSpec) -> Improvement | None:
    spec, found, truth = best.spec, best.found, reader.truth
    top = TopDetections(found, truth)
    if top.coincide(found):
        return None
    formats = [given.box_format] if given.box_format else [spec.box_format, *BOX_FORMATS]
    units = [given.box_units] if given.box_units else ["pixels", "fractions"]
    unresized = [replace(spec, box_format=x, box_units=y) for x in formats for y in units]
    simplicity = dict.fromkeys(unresized, 2)
    in_pixels = (x for x in unresized if x.box_units == "pixels" and not given.box_units)
    for rival in reader.valid_readings(in_pixels):
        for size, is_round in top.likely_resizings(rival.found):
            simplicity.setdefault(replace(rival.spec, box_units=size), int(is_round))

    is_implausible, hits = reading_evidence.is_implausible(found, truth), len(top.hits(found)[0])
    fits = {}
    for rival in reader.valid_readings(simplicity):
        boxes, is_fitted = rival.found, rival.spec not in unresized
        is_inside = is_implausible and not is_fitted and reading_evidence.lies_inside(boxes, truth)
        is_sensible = is_inside and len(top.hits(boxes)[0]) >= hits
        if is_sensible or top.refute_boxes(found, boxes, is_fitted=is_fitted):
            mean_iou = top.overlaps(boxes)[0].sum() / max(len(top.rows), 1)
            score = round(mean_iou + _SIMPLICITY_BONUS * simplicity[rival.spec], 6)
            fits[rival.spec] = top.coincide(boxes), score
    if not fits:
        return None
    spec = max(fits, key=fits.__getitem__)
    size = spec.box_units
    if spec not in unresized:
        size = f"the pixels of a resized image ({size})"
    return reader.read(spec), f"the boxes are {BOX_FORMATS[spec.box_format]} in {size}"


def _other_classes(best: Reading, reader: ResultsReader, given: ResultsSpec) -> Improvement | None:
    if given.category_ids:
        return None
    top = TopDetections(best.found, reader.truth)
    rivals = reader.valid_readings(replace(best.spec, category_ids=way) for way in CATEGORY_IDS)
    if not (better := [x for x in rivals if top.refute_labels(best.found, x.found.labels)]):
        return None
    rows, true = top.hits(best.found)
    best = max(better, key=lambda rival: np.sum(rival.found.labels[rows] == true))
    return best, f"the classes are shifted, and go by {CATEGORY_IDS[best.spec.category_ids]}"


def _refuse_unknown_classes(reading: Reading, reader: ResultsReader) -> None:
    """A class that even the taxonomy lacks may be another name for one of the objects."""
    truth, names = reader.truth, reading.names
    unknown = [name for name in names[len(truth.names) :] if not reader.index.knows(name)]
    if not unknown:
        return
    renaming = TopDetections(reading.found, truth).renaming(reading.found)
    synonyms = _described({a: b for a, b in renaming.items() if names[a] in unknown}, names)
    hint = f" It gives {synonyms}." if synonyms else suggest(unknown[0], truth.names)
    raise InputError(
        f"{truth.source} has no class {listing([*map(repr, unknown)])}, which {reader.source.name} "
        f"gives.{hint} The classes are {listing([*map(repr, truth.names)])}. Correct the names, or "
        "give a taxonomy that has them. If they are other kinds of object, leave them out with:\n"
        "    " + argument((*reader.skipped, *unknown), python="skip_classes", flag="--skip-classes")
    )


def _refuse_permuted_classes(reading: Reading, reader: ResultsReader) -> None:
    # A class that only the taxonomy has may rightly be coarser or finer than an object's.
    count = len(reader.truth.names)
    labels = np.where(reading.found.labels < count, reading.found.labels, -1)
    found = reading.found._replace(labels=labels)
    top = TopDetections(found, reader.truth)
    renaming = top.renaming(found)
    renamed = np.array([renaming.get(label, label) for label in range(count)] + [-1])
    is_shift = {b - a for a, b in renaming.items()} in ({1}, {-1})
    if top.refute_labels(found, renamed[labels], is_fitted=not is_shift):
        raise InputError(
            f"The classes of {reader.source.name} are not the ground truth's: the detector gives "
            f"{_described(renaming, reading.names)}. If it numbers them in an order of its own, "
            "list them in --classes FILE. If it names them differently, correct the names. To "
            f"score the detections as they are, add:\n    {reading.spec.arguments()}"
        )


def _described(renaming: dict[int, int], names: list[str]) -> str:
    return listing([f"{names[true]!r} as {names[given]!r}" for given, true in renaming.items()])
