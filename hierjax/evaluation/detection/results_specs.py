"""The specs that fit a detector's results, and the one that is accepted.

The ground truth may settle what a format leaves open. What a format states is never overruled: if
the evidence is against it, the file is refused with the arguments of both readings.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from hierjax.errors import InputError, listing
from hierjax.evaluation.detection import evidence
from hierjax.evaluation.detection.evidence import TopDetections
from hierjax.evaluation.detection.results_reader import (
    CATEGORY_IDS,
    IMAGE_IDS,
    Reading,
    ResultsReader,
    ResultsSpec,
    is_name,
    stem_key,
)
from hierjax.hierarchy.matching import whole
from hierjax.io.boxes.conventions import BOX_FORMATS
from hierjax.io.boxes.detections import RESULT_FORMATS, Written
from hierjax.io.resolve import ambiguous, resolve

_PLAIN_BONUS = 0.02  # In mean IoU, for a plainer reading to be the one that a refusal offers.

Readings = dict[ResultsSpec, Reading]


def read_results(reader: ResultsReader, given: ResultsSpec) -> tuple[ResultsSpec, Reading]:
    """The one reading of the results that agrees with all that the user has `given`."""
    specs = list(_candidates(reader, given))
    valid = _valid(reader, specs)

    def doubt(spec: ResultsSpec, reading: Reading) -> str:
        others = (other for key, other in valid.items() if key != spec)
        if any(_fits_better(other, reading, reader) for other in others):
            return "another reading fits the images or their objects better"
        is_alone = all(other.category_ids == spec.category_ids for other in valid)
        return "" if given.category_ids else _doubt_of_numbers(spec, reader, is_alone=is_alone)

    spec, reading = resolve(
        reader.source.name,
        specs,
        lambda spec: valid.get(spec) or reader.read(spec),
        preview=functools.partial(_preview, reader=reader),
        meaning=lambda reading: ([column.tobytes() for column in reading.found], reading.names),
        doubt=doubt,
    )
    if RESULT_FORMATS[spec.results_format].is_text and given.results_format.startswith("score-"):
        given = dataclasses.replace(given, box_format=spec.box_format)  # Its name says so.
    _refuse_if_refuted(spec, reading, reader, given)
    return spec, reading


def _candidates(reader: ResultsReader, given: ResultsSpec) -> Iterator[ResultsSpec]:
    formats = [given.results_format] if given.results_format else reader.source.formats()
    if formats[0] == "megadetector-species" and not given.results_format:
        species = set(reader.written(formats[0]).classes) - set(reader.written(formats[1]).classes)
        formats = formats[:1] if any(map(reader.index.knows, species)) else formats[1:]
    for format in formats:
        defaults = RESULT_FORMATS[format]
        spec = dataclasses.replace(
            given,
            results_format=format,
            box_format=given.box_format or defaults.box_format,
            box_units=given.box_units or defaults.box_units,
        )
        try:
            written = reader.written(format)
        except InputError:
            yield spec  # The resolver reports the fault, unless another format fits.
            continue
        numberings = _category_ids(written, defaults.category_ids, reader)
        for images in [given.image_ids] if given.image_ids else _image_ids(written, reader):
            for classes in [given.category_ids] if given.category_ids else numberings:
                yield dataclasses.replace(spec, image_ids=images, category_ids=classes)


def _image_ids(written: Written, reader: ResultsReader) -> list[str]:
    if written.image_ids is None:
        return ["names"]
    if written.file_names is None:
        are_ids = set(written.image_ids) <= set(map(whole, reader.truth.image_ids))
        return ["ids"] if are_ids else list(IMAGE_IDS)
    # Ultralytics makes up each id from the file's name, so it may be another image's id.
    pairs = set(zip(written.image_ids, written.file_names, strict=True))
    is_made_up = all(stem_key(image_id) == stem_key(name) for image_id, name in pairs)
    has_names = all(str(picture) != "." for picture in reader.truth.pictures)
    return ["names"] if is_made_up and has_names else list(IMAGE_IDS)


def _category_ids(written: Written, usual: str, reader: ResultsReader) -> list[str]:
    """The format's default way to give classes if it fits, or else each way that does."""
    fitting = [way for way in CATEGORY_IDS if not reader.unknown_class(written, way)]
    if reader.classes:  # The detector's numbers count through that list.
        fitting = [way for way in fitting if not way.startswith("ids")]
    elif written.class_names:
        ids, pairs = (
            reader.meanings(written, "ids"),
            {*zip(written.classes, written.class_names, strict=True)},
        )
        known = [(text, at) for text, name in pairs if (at := reader.true_class(name)) is not None]
        differ = any(ids.get(text) != reader.truth.names[label] for text, label in known)
        if known and (differ or "ids" not in fitting):
            return ["names"]
    listed = set(reader.classes or reader.truth.names)
    if usual != "names" and not all(is_name(text, listed) for text in set(written.classes)):
        fitting.remove("names")
    if usual in fitting:
        return [usual]
    plain = [way for way in fitting if way not in ("ids-1", "ids+1")]
    has_ids = usual == "ids" and reader.truth.format == "coco" and not reader.classes
    return plain or fitting or ["ids" if has_ids else "from0"]


def _doubt_of_numbers(spec: ResultsSpec, reader: ResultsReader, *, is_alone: bool) -> str:
    """Why the user must confirm a numbering that fits, or ""."""
    written, way = reader.written(spec.results_format), spec.category_ids
    if way in ("ids", "names") or reader.classes or not written.classes:
        return ""
    advice = "If the detector has a list of its own, give it as --classes FILE"
    if reader.truth.format == "voc":
        return f"VOC does not number its classes, so this is their sorted order. {advice}"
    # Where the ids start at 0 themselves, nothing shows that these numbers are indices.
    is_guess = way == "from0" and is_alone and "0" in reader.meanings(written, "ids")
    is_guess |= way in ("ids-1", "ids+1")
    is_usual = way == RESULT_FORMATS[spec.results_format].category_ids
    problem = reader.unknown_class(written, "ids") if is_guess and not is_usual else ""
    return f"{problem} {advice}" if problem else ""


def _valid(reader: ResultsReader, specs: Iterable[ResultsSpec]) -> Readings:
    readings = {}
    for spec in dict.fromkeys(specs):
        with contextlib.suppress(InputError):
            readings[spec] = reader.read(spec)
    return readings


def _fits_better(rival: Reading, reading: Reading, reader: ResultsReader) -> bool:
    """Whether the objects, or else the edges of the images, favour the rival reading."""
    ours, theirs, truth = reading.found, rival.found, reader.truth
    top = TopDetections(theirs, truth)
    if np.array_equal(ours.xywh, theirs.xywh) and np.array_equal(ours.images, theirs.images):
        return top.refute_labels(ours, theirs.labels)
    if TopDetections(ours, truth).refute_boxes(theirs, ours):
        return False
    is_more_inside = evidence.lies_inside(theirs, truth) and not evidence.lies_inside(ours, truth)
    is_more_inside &= np.array_equal(ours.images, theirs.images)
    return is_more_inside or top.refute_boxes(ours, theirs)


def _refuse_if_refuted(
    spec: ResultsSpec, reading: Reading, reader: ResultsReader, given: ResultsSpec
) -> None:
    """Tries other readings of whatever the user has left open: images, then boxes, then classes."""
    better, causes = spec, []
    for improve in (_other_images, _other_boxes, _other_classes):
        if found := improve(better, reader, given):
            better, cause = found
            causes.append(cause)
    name = reader.source.name
    if causes:
        ways = [
            (better, f"Read so, {_preview(reader.read(better), reader)}"),
            (spec, f"Read as the format says, {_preview(reading, reader)}"),
        ]
        raise ambiguous(f"The ground truth fits {name} only if {' and '.join(causes)}", ways)
    if evidence.are_fractions(reading.found, reader.truth) and not given.box_units:
        raise InputError(
            f"The boxes of {name} are fractions of images of unknown size. Write pixels."
        )
    if not given.category_ids and (renamed := _renamed(reading, reader)):
        raise InputError(
            f"The classes of {name} are not the ground truth's: the detector gives {renamed}. If "
            "it numbers them in an order of its own, list them in --classes FILE. If it names them "
            "differently, correct the names or give a taxonomy that relates them. To score the "
            f"detections as they are, add:\n    {spec.arguments()}"
        )


def _other_images(
    spec: ResultsSpec, reader: ResultsReader, given: ResultsSpec
) -> tuple[ResultsSpec, str] | None:
    if given.image_ids or spec.image_ids != "ids":
        return None
    found = reader.read(spec).found
    for rival, reading in _valid(reader, [dataclasses.replace(spec, image_ids="names")]).items():
        if TopDetections(reading.found, reader.truth).refute_boxes(found, reading.found):
            return rival, "the image ids are the numbers in file names"
    return None


def _other_boxes(
    spec: ResultsSpec, reader: ResultsReader, given: ResultsSpec
) -> tuple[ResultsSpec, str] | None:
    found, truth = reader.read(spec).found, reader.truth
    top = TopDetections(found, truth)
    if top.coincide(found):
        return None
    formats = [given.box_format] if given.box_format else [spec.box_format, *BOX_FORMATS]
    units = [given.box_units] if given.box_units else ["pixels", "fractions"]
    specs = [dataclasses.replace(spec, box_format=x, box_units=y) for x in formats for y in units]
    plain = _valid(reader, specs)
    is_round = dict.fromkeys(plain, True)
    for rival, reading in plain.items():
        if rival.box_units == "pixels" and not given.box_units:
            for size, flag in top.image_sizes(reading.found):
                is_round.setdefault(dataclasses.replace(rival, box_units=size), flag)
    is_implausible, hits, fits = evidence.is_implausible(found, truth), len(top.hits(found)[0]), {}
    for rival in is_round:
        for boxes, *_ in _valid(reader, [rival]).values():
            is_sensible = is_implausible and rival in plain and evidence.lies_inside(boxes, truth)
            is_sensible = is_sensible and len(top.hits(boxes)[0]) >= hits
            if is_sensible or top.refute_boxes(found, boxes, is_fitted=rival not in plain):
                mean_iou = top.overlaps(boxes)[0].sum() / max(len(top.rows), 1)
                bonus = _PLAIN_BONUS * (is_round[rival] + (rival in plain))
                fits[rival] = (top.coincide(boxes), round(mean_iou + bonus, 6))
    if not fits:
        return None
    best = max(fits, key=fits.__getitem__)
    size = best.box_units if best in plain else f"the pixels of a resized image ({best.box_units})"
    return best, f"the boxes are {BOX_FORMATS[best.box_format]} in {size}"


def _other_classes(
    spec: ResultsSpec, reader: ResultsReader, given: ResultsSpec
) -> tuple[ResultsSpec, str] | None:
    found = reader.read(spec).found
    top = TopDetections(found, reader.truth)
    rows, true = top.hits(found)
    specs = [dataclasses.replace(spec, category_ids=way) for way in CATEGORY_IDS]
    fits = {
        rival: np.sum(reading.found.labels[rows] == true)
        for rival, reading in _valid(reader, [] if given.category_ids else specs).items()
        if top.refute_labels(found, reading.found.labels)
    }
    if not fits:
        return None
    best = max(fits, key=fits.__getitem__)
    return best, f"the classes are shifted, and go by {CATEGORY_IDS[best.category_ids]}"


def _renamed(reading: Reading, reader: ResultsReader) -> str:
    """The classes that the detector gives to other classes' objects throughout, or ""."""
    names, count = reading.names, len(reader.truth.names)
    # A class that only the taxonomy has may rightly be coarser or finer than an object's.
    is_known = np.array([*map(reader.index.knows, names), True])
    is_related = is_known & (np.arange(len(is_known)) >= count)
    labels = np.where(is_related[reading.found.labels], -1, reading.found.labels)
    found = reading.found._replace(labels=labels)
    top = TopDetections(found, reader.truth)
    renaming = top.renaming(found)
    renamed = np.array([renaming.get(label, label) for label in range(len(names))] + [-1])
    is_shift = {b - a for a, b in renaming.items()} in ({1}, {-1})
    if not top.refute_labels(found, renamed[labels], is_fitted=not is_shift):
        # A name that nothing knows is a synonym, if its objects' true name is never used.
        renaming = {a: b for a, b in renaming.items() if not is_known[a] and b not in labels}
    return listing([f"{names[b]!r} as {names[a]!r}" for a, b in renaming.items()])


def _preview(reading: Reading, reader: ResultsReader) -> str:
    """The first detection. Without any, all readings agree."""
    image, label, xywh, score = (column[0] for column in reading.found)
    name = repr(reading.names[label]) if label >= 0 else "of no class"
    position = ", ".join(f"{key} {value:.4g}" for key, value in zip("xywh", xywh, strict=True))
    image_id = reader.truth.image_ids[image]
    return f"the first box is {name} ({score:.2g}) in image {image_id}, at {position}"
