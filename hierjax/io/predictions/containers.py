"""Opening arrays, JSON, ARFF and folders as `Columns`. Tables have a module of their own."""

import dataclasses
import itertools
import os
import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.io.arrays import read_arrays
from hierjax.io.documents import json_lines, read_json
from hierjax.io.images.image_files import files_under
from hierjax.io.images.labelled_images import FileImages
from hierjax.io.images.layouts import read_image_labels
from hierjax.io.predictions.columns import UNNAMED, Columns, as_texts, is_score_mapping, padded
from hierjax.io.predictions.headings import role_of
from hierjax.io.predictions.sniffing import Sniffer
from hierjax.io.predictions.table_columns import from_grid, from_parquet, from_text
from hierjax.io.tabular.arff import HIERARCHICAL, read_arff
from hierjax.io.tabular.cells import as_cell, column_key
from hierjax.io.tabular.grid import Grid
from hierjax.io.tabular.rows import SAMPLE_ROWS, Row
from hierjax.io.text_files import read_text
from hierjax.paths import as_path, suffix_of

_CLASS_LISTS = re.compile("classes|columns|vocab|(class|label|target|category)names")
_SCORE_THEN_NAME = re.compile(r"([01]\.\d+) (.+)")


def open_columns(path: str, sniffer: Sniffer) -> list[Columns]:
    """The file's columns. A table whose first row may be a header or an example has both."""
    suffix, given = suffix_of(path), sniffer.given
    _refuse_pickle(path)
    if given.format == "images" or as_path(path).is_dir():
        return [_from_text_files(path) if given.is_predicted else _from_images(path, sniffer)]
    if suffix in (".npy", ".npz"):
        return [_from_arrays(read_arrays(path), path, sniffer)]
    if suffix == ".parquet":
        return [from_parquet(path, sniffer)]
    if suffix in (".jsonl", ".ndjson"):
        top = [value for _, value in itertools.islice(json_lines(path), SAMPLE_ROWS)]
        if _are_records(top):  # A table is streamed.
            return [from_grid(Grid.open(path), 0, sniffer)]
    if suffix in (".json", ".jsonl", ".ndjson"):
        return [_from_json(path, sniffer)]
    if suffix == ".arff":
        return [_from_arff(path)]
    return from_text(path, sniffer)


def _refuse_pickle(path: str) -> None:
    if suffix_of(path) in (".pt", ".pth"):
        target = os.path.splitext(path)[0] + ".npy"
        code = (
            "import sys, numpy, torch; numpy.save(sys.argv[2], "
            'torch.load(sys.argv[1], "cpu", weights_only=True).detach().float().numpy())'
        )
        raise InputError(
            f"{path} is a PyTorch pickle, and those are never opened. Convert it where PyTorch is "
            f"installed:\n  {shlex.join(['python', '-c', code, path, target])}"
        )
    if suffix_of(path) in (".pkl", ".pickle", ".joblib"):
        raise InputError(f"{path} is a pickle, and those are never opened. Use numpy.save instead.")


def _from_arrays(arrays: Mapping[str, np.ndarray], path: str, sniffer: Sniffer) -> Columns:
    file, usable, listing = Columns(path), {}, ""
    for key, array in arrays.items():
        if array.shape[1:2] == (1,):  # A column, or batches of one.
            array = array[:, 0]
        if array.dtype.kind not in "biufSU" or array.ndim not in (1, 2) or not array.size:
            continue
        # Keras calls the labels "classes", but they repeat.
        is_list = array.ndim == 1 and _CLASS_LISTS.fullmatch(column_key(key))
        if is_list and not file.order and len(np.unique(array)) == len(array):
            file.order, listing = as_texts(array).tolist(), key
        else:
            usable[key] = array
    if not usable:
        key, array = next(iter(arrays.items()))
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}, and not a label or a row of "
            "numbers for each example."
        )
    # The main array decides the number of examples. Arrays of another length are left out.
    roles = ("score", "output", "predicted") if sniffer.given.is_predicted else ("true", "label")
    main = max(
        usable, key=lambda k: (k in sniffer.given.columns, role_of(k) in roles, usable[k].size)
    )
    for key, array in usable.items():
        if len(array) == len(usable[main]):
            is_text = array.ndim == 1 or array.dtype.kind in "SU"
            file.fields[key] = as_texts(array).reshape(len(array), -1) if is_text else array
    file.left_out = [key for key in arrays if key not in file.fields and key != listing]
    return file


def _are_records(entries: Sequence[object]) -> bool:
    """Whether all are mappings, and not each example's own top k names with their scores."""
    records = [entry for entry in entries if isinstance(entry, dict)]
    if not records or len(records) < len(entries):
        return False
    are_scores = all(is_score_mapping(x) and not any(map(role_of, x)) for x in records)
    return not are_scores or all(record.keys() == records[0].keys() for record in records)


def _from_json(path: str, sniffer: Sniffer) -> Columns:
    """From a list of entries, alone or in a field; from a mapping of ids to those; or by column."""
    document, ids, left_out = read_json(path, unique_keys=True), None, []
    if isinstance(document, dict):
        if {"annotations", "images"} <= document.keys():
            return _from_images(path, sniffer)
        lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
        records = [key for key in lists if isinstance(lists[key][0], dict)]
        is_by_column = any(map(role_of, document))
        are_classes = all(sniffer.vocabulary.kind(key) == "name" for key in document)
        if len(records) == 1 and (len(lists) == 1 or is_by_column):
            document, left_out = lists[records[0]], [key for key in document if key != records[0]]
        elif is_by_column and lists:
            return _from_arrays({k: _as_array(v) for k, v in document.items()}, path, sniffer)
        elif (is_by_column or are_classes) and all(isinstance(x, dict) for x in document.values()):
            rows = dict.fromkeys(row for column in document.values() for row in column)  # pandas
            document = [{"": i} | {k: v.get(i) for k, v in document.items()} for i in rows]
        else:
            ids, document = list(document), list(document.values())
    if not isinstance(document, list) or not document:
        raise InputError(f"{path} holds no list or mapping with an entry for each example.")
    file = Columns(path)
    if _are_records(document):
        file = _from_records(document, path, sniffer)
    else:
        file.add(UNNAMED, document)
    if ids:
        file.add("key_id" if "id" in file.fields else "id", ids)
    return dataclasses.replace(file, lines=None, left_out=left_out)


def _from_records(records: list[dict[str, object]], path: str, sniffer: Sniffer) -> Columns:
    header = list(dict.fromkeys(key for record in records for key in record))
    if not header or len(header) * len(records) > 100 * sum(map(len, records)) + 10_000:
        raise InputError(f"The entries of {path} have hardly a key in common.")
    rows = [Row(0, header)]
    rows += [Row(i, [as_cell(x.get(key)) for key in header]) for i, x in enumerate(records, 1)]
    return from_grid(Grid(path, lambda: rows, is_named=True), 0, sniffer)


def _as_array(value: object) -> np.ndarray:
    """What is ragged or nested becomes an array of objects, which is never used."""
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        value = ["" if item is None else item for item in value]
    try:
        return np.array(value)
    except ValueError:
        return np.array(None)


def _from_arff(path: str) -> Columns:
    header, kinds, rows = read_arff(path)
    place = kinds.index(HIERARCHICAL) if HIERARCHICAL in kinds else len(header) - 1
    labels = {line: row[place].split("@") for line, row in rows}
    left_out = [name for name in header if name != header[place]]
    fields = {"label": padded(labels.values())}
    return Columns(path, fields, lines=list(labels), left_out=left_out, layout="arff")


def _from_text_files(folder: str) -> Columns:
    """Ultralytics' file for each image, with a score and a name on each line."""
    answers = {}
    for file in (file for file in files_under(as_path(folder)) if file.suffix == ".txt"):
        lines = filter(None, map(str.strip, read_text(file).splitlines()))
        if not all(rows := list(map(_SCORE_THEN_NAME.fullmatch, lines))):
            raise InputError(f"{file} has a line that is not a score and a name, as in '0.93 owl'.")
        answers[str(file)] = [[row[2], float(row[1])] for row in rows if row]
    if not answers:
        raise InputError(f"{folder} holds no .txt file with the predictions for an image.")
    found = Columns(folder)
    found.add("file", list(answers))
    found.add("predictions", list(answers.values()))
    return found


def _from_images(path: str, sniffer: Sniffer) -> Columns:
    source, layout, left_out = read_image_labels(path, sniffer.vocabulary.source)
    names = [*source.names, ""]
    file = Columns(path, left_out=left_out, layout=layout)
    file.add("label", [names[label] for label in source.all_labels().tolist()])
    if isinstance(source, FileImages):
        file.add("file", source.paths)
    return file
