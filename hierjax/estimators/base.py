"""The base class of both estimators. It adds saving and loading to `CalibratedModel`."""

import abc
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hierjax.answering import HeldOut
from hierjax.errors import InputError
from hierjax.estimators.calibrated import CalibratedModel, Calibration
from hierjax.estimators.column_encoder import Encoding
from hierjax.estimators.related import TrainedRows
from hierjax.hierarchy import Hierarchy
from hierjax.io.documents import write_json
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.paths import PathLike, as_path
from hierjax.storage.formats import FolderFormat
from hierjax.unknown.model import as_arrays, from_arrays

_ENCODING = ("names", "kinds", "words", "notations")
_HELD_OUT = ("held_out_probs", "held_out_labels", "held_out_groups", "held_out_embeddings")
_OTHER_ARRAYS = (
    "weights",
    "rows",
    "groups",
    "safe",
    "held_out_",
    "unknown_",
)  # Not the encoding's.


class TableClassifier(CalibratedModel):
    """A classifier of rows, with a hierarchy over its classes."""

    _FORMAT: ClassVar[FolderFormat]

    @abc.abstractmethod
    def _stored(self) -> tuple[dict[str, object], np.ndarray]:
        """The subclass's entries of model.json, and its weights."""

    @abc.abstractmethod
    def _restore(self, document: dict[str, Any], weights: np.ndarray) -> None:
        """The inverse of `_stored`."""

    def save(self, path: PathLike) -> None:
        """Writes the fitted model to a folder, as JSON and an Orbax checkpoint."""
        from hierjax.storage.checkpoints import save_tree  # Orbax takes seconds to import.

        check_is_fitted(self)
        model_fields, weights = self._stored()
        document = {
            **self._FORMAT.header,
            "parameters": _stored_parameters(self.get_params(deep=False)),
            "classes": _stored_labels(self.classes_),
            "label_type": self.classes_.dtype.str,
            "columns": getattr(self, "feature_names_in_", None),
            "encoding": {name: getattr(self._encoding, name) for name in _ENCODING},
            "class_counts": self._counts,
            "class_weights": self._prior,
            **model_fields,
        }
        arrays = {"weights": weights, **self._encoding.arrays}
        arrays |= {"rows": self._trained_rows.identities, "groups": self._trained_rows.keys}
        if calibration := self._calibration:
            document["calibrated_with"] = calibration.inference
            document["calibration_groups"] = calibration.groups
            if isinstance(calibration.examples, HeldOut):
                pairs = zip(_HELD_OUT, calibration.examples, strict=False)
                arrays |= {name: array for name, array in pairs if array is not None}
            else:
                arrays["safe"] = calibration.examples
        with self._FORMAT.writing(path) as folder:
            self.hierarchy_.save(folder / "hierarchy.json")
            save_tree(folder / "arrays", arrays | as_arrays(self.unknown_))
            write_json(folder / "model.json", document, indent=None)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads what `save` wrote. Nothing is unpickled."""
        from hierjax.storage.checkpoints import load_tree

        folder, document = as_path(path), cls._FORMAT.read(path)
        arrays = load_tree(folder / "arrays")
        hierarchy = load_hierarchy(folder / "hierarchy.json")
        classes = np.array(document["classes"], document["label_type"])

        model = cls(**_restored_parameters(document["parameters"], hierarchy, classes))
        model.classes_, model.hierarchy_, model.unknown_ = classes, hierarchy, from_arrays(arrays)
        model._encoding = _restored_encoding(document, arrays)
        examples = arrays.get("safe")
        if "held_out_probs" in arrays:
            examples = HeldOut._make([*map(arrays.get, _HELD_OUT), 0.0])
        if examples is not None:
            inference, groups = document["calibrated_with"], document.get("calibration_groups")
            model._calibration = Calibration(examples, inference, groups)
        if "rows" in arrays:
            model._trained_rows = TrainedRows(arrays["rows"], arrays["groups"])
        if document.get("class_counts") is not None:
            model._counts = np.array(document["class_counts"])
            model._prior = np.array(document["class_weights"])
        model.n_features_in_ = model._encoding.width
        if document["columns"] is not None:
            model.name_columns(document["columns"])
        model._restore(document, arrays["weights"])
        return model


def _stored_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    parameters["hierarchy"] = parameters["hierarchy"] is not None
    if parameters["classes"] is not None:
        parameters["classes"] = list(map(str, parameters["classes"]))
    if not isinstance(parameters["random_state"], numbers.Integral):
        parameters["random_state"] = None
    for name, value in parameters.items():
        if isinstance(value, Mapping):  # JSON would turn its keys into text.
            keys = _stored_labels(np.array([_as_key(key) for key in value], object))
            parameters[name] = {"keys": keys, "values": list(value.values())}
    return parameters


def _as_key(label: object) -> object:
    if isinstance(label, bytes):
        return label.decode()
    return str(label) if hasattr(label, "isoformat") else label


def _restored_parameters(
    stored: dict[str, Any], hierarchy: Hierarchy, classes: np.ndarray
) -> dict[str, Any]:
    label_of = {_as_key(label): label for label in classes.tolist()}
    parameters = stored | {"hierarchy": hierarchy if stored["hierarchy"] else None}
    for name, value in stored.items():
        if isinstance(value, dict):
            keys = (
                label_of.get(key, key) if name == "class_weight" else key for key in value["keys"]
            )
            parameters[name] = dict(zip(keys, value["values"], strict=True))
        elif isinstance(value, list):
            parameters[name] = tuple(value)
    return parameters


def _stored_labels(classes: np.ndarray) -> list[str | float]:
    labels = (classes.astype(str) if classes.dtype.kind in "SM" else classes).tolist()
    for label in labels:
        if not isinstance(label, str | numbers.Real | np.bool_):
            raise InputError(
                f"Labels of type {type(label).__name__} cannot be saved without pickle. "
                "Fit on their names instead."
            )
    return labels


def _restored_encoding(document: dict[str, Any], arrays: dict[str, Any]) -> Encoding:
    if document["encoding"]:
        own = {name: x for name, x in arrays.items() if not name.startswith(_OTHER_ARRAYS)}
        return Encoding(**document["encoding"], arrays=own)
    # HCOC's version 1 took numbers alone, and stored only their scaling.
    scaling, count = arrays["scaling"], len(arrays["scaling"]["centre"])
    own = {"medians": scaling["centre"], "flagged": np.zeros(count, bool), "scaling": scaling}
    return Encoding([*range(count)], ["number"] * count, arrays=own)
