"""Reading files of predictions, with their labels or without, and saying how each was read."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy
from hierjax.io import read_format, report_reading, suffix_of
from hierjax.io.predictions import naming
from hierjax.io.predictions.columns import Columns, Labels, Request, Scores, blocks
from hierjax.io.predictions.containers import open_columns, refuse_pickle
from hierjax.io.predictions.formats import LABEL_FORMATS, PREDICTION_FORMATS
from hierjax.io.predictions.label_columns import id_columns
from hierjax.io.predictions.options import ClassSource, Options
from hierjax.io.predictions.roles import role_of
from hierjax.io.predictions.scores import as_probabilities, kind_of

_BALANCED_CLASS = 5  # Smaller classes may be equally large by chance.

_log = logging.getLogger("hierjax")


class UnlabelledScores(NamedTuple):
    """A file's rows by name, and their probabilities in blocks. An empty row has NaN."""

    hierarchy: Hierarchy
    scores: str
    blocks: Iterator[tuple[Sequence[str], np.ndarray]]


def read_files(
    predictions: Sequence[tuple[str, Request]], labels_path: str, wanted: Request
) -> tuple[list[Scores | Labels], Labels]:
    """Each file of predictions, and the labels, which may lie in one of them."""
    files = [open_columns(*item) for item in predictions]
    is_shared = any(file.path == labels_path for file in files)
    files = _settle_headers(files if is_shared else [*files, open_columns(labels_path, wanted)])
    found = list(map(_read_predictions, files[: len(predictions)]))
    shared = next((entry for entry in found if entry.file.path == labels_path), None)
    labels = _read_labels(_rest_of(shared, wanted) if shared else files[-1])
    for entry in found:
        _report([entry, labels] if entry is shared else [entry], labels.file)
    if not shared:
        _report([labels], found[0].file)
    return found, labels


def read_scores(path: str, options: Options, source: ClassSource) -> UnlabelledScores:
    """Any model's scores for examples that have no labels."""
    refuse_pickle(path)
    listed = source.lists[0]
    count = len(listed or source.vocabulary.taxonomy.classes)
    request = options.request(source.vocabulary, count, predicted=True)
    (file,) = _settle_headers([open_columns(path, request)])
    found = _read_predictions(file)
    _report([found], file)
    if not isinstance(found, Scores):
        raise InputError(f"{path} holds {found.how}. Answers need a score for every class.")
    hierarchy = source.choose(naming.class_order(found, listed), path)
    kind = kind_of(found, options.scores, is_several=bool(options.multilabel))
    for note in kind.notes:
        _log.info("%s", note)
    names = example_ids(found) or [str(row) for row in range(len(found.values))]
    probs = (
        (names[part], as_probabilities(block, kind.name, is_several=bool(options.multilabel)))
        for part, block in blocks(found.values)
    )
    return UnlabelledScores(hierarchy, "sigmoid" if kind.name == "sigmoid" else "softmax", probs)


def example_ids(found: Scores | Labels) -> Sequence[str]:
    """The column that names the examples, if there is one. A name says more than a number."""
    columns = id_columns(found.file, found.used).values()
    return min(columns, key=lambda ids: (-len(set(ids)), ids[0].isdecimal()), default=[])


def _settle_headers(files: Sequence[Columns]) -> list[Columns]:
    """Whether a first line 0 is pandas' header or a label, the number of examples may tell."""
    lengths = {len(file) for file in files if not file.doubt} or _balanced_lengths(files[-1])
    settled = []
    for file in files:
        if (doubt := file.doubt) and len(file) not in lengths:
            if len(file) - 1 in lengths:
                report_reading(file.path, f"{file.where(0)} is the header that pandas writes")
                file = open_columns(file.path, dataclasses.replace(file.request, has_header=True))
            elif suffix_of(file.path) == ".txt":  # Where numpy.savetxt writes, and pandas hardly.
                warn(f"{doubt} Until then it is taken for an example.")
            else:
                raise doubt
        settled.append(file)
    return settled


def _balanced_lengths(labels: Columns) -> set[int]:
    """The number of labels, with or without the first, at which all classes are equally many."""
    cells = [*labels.texts.values()][-1] if labels.texts else []
    sizes = (list(collections.Counter(rows).values()) for rows in (cells, cells[1:]))
    return {sum(n) for n in sizes if len(n) > 1 and min(n) == max(n) >= _BALANCED_CLASS}


def _read_predictions(file: Columns) -> Scores | Labels:
    def same(a: Scores | Labels, b: Scores | Labels) -> bool:
        return isinstance(a, Labels) and isinstance(b, Labels) and a.ranks[0] == b.ranks[0]

    chosen, flag = file.request.format, "--prediction-format {}"
    _, found = read_format(
        PREDICTION_FORMATS, file, file.path, chosen=chosen, argument=flag, same=same
    )
    return found


def _read_labels(file: Columns) -> Labels:
    chosen, flag = file.request.format, "--label-format {}"
    return read_format(LABEL_FORMATS, file, file.path, chosen=chosen, argument=flag)[1]


def _rest_of(predictions: Scores | Labels, request: Request) -> Columns:
    """What a file holds beside its predictions."""
    file, used = predictions.file, predictions.used
    if isinstance(predictions, Labels) and predictions.again and role_of(used[0]) == "predicted":
        used = file.with_role("predicted")  # What agrees with a perfect model is still the truth.
    rest = dataclasses.replace(
        file,
        request=request,
        texts={key: cells for key, cells in file.texts.items() if key not in used},
        matrices={key: values for key, values in file.matrices.items() if key not in used},
    )
    if not (rest.matrices or rest.with_role("true", "label", "")):
        raise InputError(
            f"{file.path} is given as both predictions and labels, so it needs a column or an "
            "array for each. Call them 'prediction' and 'label'."
        )
    return rest


def _report(readings: Sequence[Scores | Labels], other: Columns) -> None:
    file, how = readings[0].file, [reading.how for reading in readings]
    used = [key for reading in readings for key in reading.used]
    ids = list(id_columns(file, used))
    ids = [key for key in ids if role_of(key) or key in other.texts] or ids
    how += ["ids in " + ", ".join(map(repr, ids))] * bool(ids)
    unused = [key for key in file.texts if key not in used + ids]
    unused += [name for key in file.matrices if key not in used for name in file.header or [key]]
    # A JSON list became a column for each item.
    names = (key if file.lines else re.sub(r"(_\d+)?(\..*)?$", "", key) for key in unused)
    report_reading(file.path, "; ".join(how), [*dict.fromkeys(names), *file.left_out])
