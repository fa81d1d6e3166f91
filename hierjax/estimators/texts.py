"""What a `HierarchicalClassifier` does differently with a text encoder."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Sequence, Sized
from typing import TYPE_CHECKING

import numpy as np

from hierjax.data import class_names
from hierjax.errors import InputError
from hierjax.estimators import labels
from hierjax.estimators.calibrated import DividedTable
from hierjax.estimators.column_encoder import Encoding
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.matching import whole
from hierjax.hierarchy.selection import Selection
from hierjax.io.data_tables.text_columns import joined_texts
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import PathLike
from hierjax.settings.estimators import ClassifierParameters

if TYPE_CHECKING:
    from hierjax.data.text_features import TextExtractor

_STEPS, _BATCH_SIZE, _EPOCHS = 1000, 512, 5


@dataclasses.dataclass(eq=False)
class TextEncoding(Encoding):
    """All columns as one text, and that as its scaled embedding. The encoder itself is not kept.

    Attributes:
      given: The encoder's repository or folder, as the user gave it.
      source: The same, from any working directory.
      checksum: Of the encoder that the model was fitted on.
    """

    given: PathLike = ""
    source: str = ""
    checksum: str = ""

    @classmethod
    def of(cls, columns: Encoding, source: PathLike, checksum: str = "") -> "TextEncoding":
        if "number" in columns.kinds:
            name = columns.names[columns.kinds.index("number")]
            raise InputError(
                f"With an encoder, X is a list of strings or a table of them, but column {name!r} "
                "holds numbers."
            )
        self = cls(**{x.name: getattr(columns, x.name) for x in dataclasses.fields(Encoding)})
        self.given = source
        self.source = os.path.abspath(source) if os.path.exists(source) else os.fspath(source)
        self.checksum = checksum or self.extractor.checksum
        return self

    @property
    def extractor(self) -> "TextExtractor":
        from hierjax.data.text_features import shared_text_extractor  # Tables do without Flax.

        extractor = shared_text_extractor(self.source)
        if self.checksum not in ("", extractor.checksum):
            raise InputError(
                f"{self.source} is not the encoder that the model was fitted on. Name that one, "
                "with set_params(encoder=...), or fit again."
            )
        return extractor

    def __call__(self, table: np.ndarray, first_row: int = 0) -> np.ndarray:
        return self.scaled(self.extractor(texts_of(table)))

    def scaled(self, embeddings: np.ndarray) -> np.ndarray:
        return ((embeddings - self.arrays["mean"]) / self.arrays["spread"]).astype(np.float32)


def is_empty(rows: object) -> bool:
    """Whether there is no row. A sparse matrix has a shape, but refuses to give its length."""
    if shape := getattr(rows, "shape", ()):
        return not shape[0]
    return rows is None or (isinstance(rows, Sized) and not len(rows))


def texts_of(table: np.ndarray) -> list[str]:
    """Each row of a `checked_table` as one text."""
    cells = ["" if labels.is_missing(cell) else str(cell) for cell in table.ravel().tolist()]
    return joined_texts(np.array(cells, object).reshape(table.shape))


def training_rows(strings: list[str], weights: np.ndarray, divided: DividedTable) -> np.ndarray:
    """The rows with a weight, but for a held-out text that comes again without its label."""
    held = {strings[row] for row in divided.held.tolist()}
    is_allowed = (divided.groups >= 0) | [text not in held for text in strings]
    return np.flatnonzero(is_allowed & (weights > 0))


def given_labels(y: Iterable[object], form: str, count: int) -> tuple[list[Label], np.ndarray]:
    """The labels that are there, and the rows that have them."""
    if form == "names":
        cells = np.asarray(y, object).ravel().tolist()
        labels.check_length(len(cells), count)
        rows = [row for row, label in enumerate(cells) if not labels.is_missing(label)]
    else:
        listed = np.asarray(y, object) if hasattr(y, "shape") else y
        cells = labels.rows_of_names([() if x is None else x for x in listed], count)
        rows = [row for row, names in enumerate(cells) if names or form == "lists"]
    return [cells[row] for row in rows], np.array(rows, int)


def other_classes(taxonomy: TaxonomySource, given: Sequence[Label], form: str) -> list[Label]:
    """The classes that no label names, written as the labels are."""
    distinct = sorted(set(given) if form == "paths" else set(map(str, given)))
    selection = labels.select(taxonomy, distinct)
    nodes = class_names.classes_without_examples(selection, distinct)
    if form == "paths":
        return [_path(selection, node, {path[0] for path in given}) for node in nodes]
    names = [selection.names[node] for node in nodes]
    if not names or not given or isinstance(given[0], str):
        return names
    if other := [name for name in names if not whole(name).lstrip("-").isdecimal()]:
        raise InputError(
            f"y holds numbers, and the taxonomy also has the class {other[0]!r}. Give y as "
            "strings, or set use_names=False to leave out the classes without examples."
        )
    return [int(whole(name)) for name in names]


def _path(selection: Selection, node: int, tops: set[str]) -> tuple[str, ...]:
    """A class's lineage. A root above all others is left out, unless the labels start with it."""
    parents, path = selection.topology.first_parent, list[str]()
    while node >= 0:
        path.insert(0, selection.taxonomy.names[node])
        node = int(parents[node])
    has_root = np.count_nonzero(parents < 0) == 1 and path[1:] and path[0] not in tops
    return tuple(path[1:] if has_root else path)


def with_defaults(
    parameters: ClassifierParameters, rows: int, noise: float
) -> ClassifierParameters:
    """The parameters, with those of the `text` config for each None, so that none is searched."""
    defaults = {
        "hidden_layer_sizes": (),
        "n_networks": 1,
        "steps": max(_STEPS, _EPOCHS * rows // _BATCH_SIZE),
        "batch_size": _BATCH_SIZE,
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "noise": round(noise, 3),
        "dropout": 0.0,
    }
    filled = copy.copy(parameters)
    vars(filled).update({k: x for k, x in defaults.items() if getattr(parameters, k) is None})
    return filled
