"""An estimator's parameters and labels as JSON, and back."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy


def stored_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    parameters["hierarchy"] = parameters["hierarchy"] is not None
    if parameters["classes"] is not None:
        parameters["classes"] = list(map(str, parameters["classes"]))
    if not isinstance(parameters["random_state"], numbers.Integral):
        parameters["random_state"] = None
    for name, value in parameters.items():
        if isinstance(value, Mapping):  # JSON would turn its keys into text.
            keys = stored_labels(np.array([_as_key(key) for key in value], object))
            parameters[name] = {"keys": keys, "values": list(value.values())}
    return parameters


def _as_key(label: Any) -> Any:
    if isinstance(label, bytes):
        return label.decode()
    return str(label) if hasattr(label, "isoformat") else label


def restored_parameters(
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


def stored_labels(classes: np.ndarray) -> list[Any]:
    labels = (classes.astype(str) if classes.dtype.kind in "SM" else classes).tolist()
    for label in labels:
        if not isinstance(label, str | numbers.Real | np.bool_):
            raise InputError(
                f"Labels of type {type(label).__name__} cannot be saved without pickle. "
                "Fit on their names instead."
            )
    return labels
