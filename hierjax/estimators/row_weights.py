"""The weight of each training row: as the user gives it, and by its label."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hierjax.data.balance import balance_coarse
from hierjax.errors import InputError, suggest
from hierjax.estimators.labels import Targets
from hierjax.hierarchy.label_index import Label
from hierjax.settings.estimators import ClassifierParameters


def checked_weights(sample_weight: ArrayLike | None, count: int) -> np.ndarray:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (count,)):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {count:,} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("Each sample_weight must be finite and not negative.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. At least one must be non-zero.")
    return np.full(count, weights)


def class_weights(
    class_weight: str | Mapping[Label, float] | None, labels: Sequence[Label], mass: np.ndarray
) -> np.ndarray:
    """Each label's factor, given the total sample weight that each has."""
    if class_weight is None:
        return np.ones(len(labels))
    if not isinstance(class_weight, Mapping):
        return np.divide(mass[mass > 0].mean(), mass, out=np.zeros(len(mass)), where=mass > 0)
    unknown = class_weight.keys() - labels
    # A fold of a cross-validation may lack a class, so a spare key alone is no mistake.
    if unknown and not class_weight.keys() >= set(labels):
        key = min(unknown, key=str)
        hint = suggest(str(key), map(str, labels))
        raise InputError(f"class_weight names {key!r}, which is no label in y.{hint}")
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)


def label_weights(
    ids: np.ndarray, weights: np.ndarray, targets: Targets, parameters: ClassifierParameters
) -> np.ndarray:
    """Each row's factor for `class_weight` and `balance_coarse`. Several labels give their mean."""
    hierarchy, listed = targets.hierarchy, ids.reshape(len(ids), -1)
    is_label, class_weight = listed >= 0, parameters.class_weight
    mass = np.bincount(
        listed[is_label], (is_label * weights[:, None])[is_label], hierarchy.num_nodes
    )
    names = targets.classes.tolist()
    if isinstance(class_weight, Mapping):  # It may name inner nodes too.
        names += hierarchy.names[hierarchy.root :]
    factors, count = np.ones(hierarchy.num_nodes), len(names)
    if mass[:count].any():
        factors[:count] = class_weights(class_weight, names, mass[:count])
    counts = is_label.sum(1)
    of_rows = np.where(counts, (factors[listed] * is_label).sum(1) / counts.clip(1), 1)
    if parameters.balance_coarse and ids.ndim == 1:
        of_rows *= balance_coarse(np.where(weights > 0, ids, -1), hierarchy)
    return of_rows
