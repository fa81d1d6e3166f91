"""The specs that fit a detector's results, and the one that is accepted.

The ground truth may settle what a format leaves open. What a format states is never overruled: if
the evidence is against it, the file is refused with the arguments of both readings.
"""

import dataclasses
from collections.abc import Iterator

from hierjax.errors import InputError
from hierjax.evaluation.detection.misreadings import refuse_if_misread
from hierjax.evaluation.detection.reading_evidence import fits_better
from hierjax.evaluation.detection.results_reader import (
    CATEGORY_IDS,
    IMAGE_IDS,
    Reading,
    ResultsReader,
    ResultsSpec,
    stem_key,
)
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.boxes.detection_files import DetectionTable
from hierjax.io.boxes.detections import RESULT_FORMATS
from hierjax.io.resolve import resolve
from hierjax.io.tabular.cells import as_number

_SHIFTED_IDS = ("ids-1", "ids+1")


def read_results(reader: ResultsReader, given: ResultsSpec) -> Reading:
    """The one reading of the results that agrees with all that the user has `given`."""
    specs = list(_candidates(reader, given))
    valid = {reading.spec: reading for reading in reader.valid_readings(specs)}

    def doubt(spec: ResultsSpec, reading: Reading) -> str:
        others = (other for key, other in valid.items() if key != spec)
        if any(fits_better(x.found, reading.found, reader.truth) for x in others):
            return "another reading fits the images or their objects better"
        is_alone = all(other.category_ids == spec.category_ids for other in valid)
        return "" if given.category_ids else _doubt_of_numbers(reading, reader, is_alone=is_alone)

    spec, reading = resolve(
        reader.source.name,
        specs,
        lambda spec: valid.get(spec) or reader.read(spec),
        preview=reader.preview,
        meaning=lambda reading: ([column.tobytes() for column in reading.found], reading.names),
        doubt=doubt,
    )
    if given.results_format.startswith("score-"):  # Its name states the format of the boxes.
        given = dataclasses.replace(given, box_format=spec.box_format)
    refuse_if_misread(reading, reader, given)
    return reading


def _candidates(reader: ResultsReader, given: ResultsSpec) -> Iterator[ResultsSpec]:
    for format in [given.results_format] if given.results_format else _formats(reader):
        defaults = RESULT_FORMATS[format]
        spec = dataclasses.replace(
            given,
            results_format=format,
            box_format=given.box_format or defaults.box_format,
            box_units=given.box_units or defaults.box_units,
        )
        try:
            table = reader.table(format)
        except InputError:
            yield spec  # The resolver reports the fault, unless another format fits.
            continue
        numberings = _category_ids(table, defaults.category_ids, reader)
        for images in [given.image_ids] if given.image_ids else _image_ids(table, reader):
            for classes in [given.category_ids] if given.category_ids else numberings:
                yield dataclasses.replace(spec, image_ids=images, category_ids=classes)


def _formats(reader: ResultsReader) -> list[str]:
    """MegaDetector's species are used if the taxonomy knows any of them."""
    formats = reader.source.formats()
    if formats != ["megadetector-species", "megadetector"]:
        return formats
    with_species, without = (set(reader.table(format).classes) for format in formats)
    return formats[:1] if any(map(reader.index.knows, with_species - without)) else formats[1:]


def _image_ids(table: DetectionTable, reader: ResultsReader) -> list[str]:
    if table.image_ids is None:
        return ["names"]
    if table.file_names is None:
        are_ids = set(table.image_ids) <= set(map(whole, reader.truth.image_ids))
        return ["ids"] if are_ids else list(IMAGE_IDS)
    # Ultralytics makes up each id from the file's name, so it may be another image's id.
    pairs = set(zip(table.image_ids, table.file_names, strict=True))
    is_made_up = all(stem_key(image_id) == stem_key(name) for image_id, name in pairs)
    has_names = all(str(picture) != "." for picture in reader.truth.pictures)
    return ["names"] if is_made_up and has_names else list(IMAGE_IDS)


def _category_ids(table: DetectionTable, default: str, reader: ResultsReader) -> list[str]:
    """The format's `default` way to give classes if it fits, or else each way that does."""
    fitting = [way for way in CATEGORY_IDS if not reader.unknown_class(table, way)]
    if reader.classes:  # The detector's numbers count through that list.
        fitting = [way for way in fitting if not way.startswith("ids")]
    elif _names_outrank_ids(table, reader, ids_fit="ids" in fitting):
        return ["names"]
    # A number is a name only if a class is called so.
    others = set(table.classes) - {*(reader.classes or reader.truth.names), NO_LABEL}
    if default != "names" and any(as_number(text) is not None for text in others):
        fitting.remove("names")
    if default in fitting:
        return [default]
    unshifted = [way for way in fitting if way not in _SHIFTED_IDS]
    has_ids = default == "ids" and reader.truth.format == "coco" and not reader.classes
    return unshifted or fitting or ["ids" if has_ids else "from0"]


def _names_outrank_ids(table: DetectionTable, reader: ResultsReader, *, ids_fit: bool) -> bool:
    """Whether the file names known classes, beside ids that contradict them or do not fit."""
    pairs = {*zip(table.classes, table.class_names or (), strict=False)}
    labels = [(key, reader.true_class(name)) for key, name in pairs]
    known = [(key, reader.truth.names[label]) for key, label in labels if label is not None]
    by_id = reader.meanings(table, "ids")
    return bool(known) and (not ids_fit or any(by_id.get(key) != name for key, name in known))


def _doubt_of_numbers(reading: Reading, reader: ResultsReader, *, is_alone: bool) -> str:
    """Why the user must confirm a numbering that fits, or ""."""
    spec, table, way = reading.spec, reading.table, reading.spec.category_ids
    if way in ("ids", "names") or reader.classes or not table.classes:
        return ""
    advice = "If the detector has a list of its own, give it as --classes FILE"
    if reader.truth.format == "voc":
        return f"VOC does not number its classes, so this is their sorted order. {advice}"
    # Where the ids start at 0 themselves, nothing shows that these numbers are indices.
    is_guess = way == "from0" and is_alone and "0" in reader.meanings(table, "ids")
    is_guess |= way in _SHIFTED_IDS
    is_default = way == RESULT_FORMATS[spec.results_format].category_ids
    problem = reader.unknown_class(table, "ids") if is_guess and not is_default else ""
    return f"{problem} {advice}" if problem else ""
