"""Converts and checks the batches that users give to `ClassificationEvaluator`."""

import contextlib
import itertools
import numbers
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hierjax.checks import as_numpy, in_class_order
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of

SCORE_KEYS = ("probs", "logits")
_OUTPUT_KEYS = (*SCORE_KEYS, "predicted", "ranking")
_BLOCK_VALUES = 1 << 18  # A batch may be mapped from disk, and larger than memory.
_TOLERANCE = 0.03  # bfloat16 keeps two to three digits.


class LabelledBatch(NamedTuple):
    """The examples of a batch that have a label.

    Attributes:
      key: The key under which the model's output was given.
      indices: [n] whole numbers or texts.
      labels: [n] node ids.
      values: [n, K] scores, or [n, k] node ids with the best first.
    """

    key: str
    indices: np.ndarray
    labels: np.ndarray
    values: np.ndarray


def labelled_batch(
    indices: object, outputs: Mapping[str, object], hierarchy: Hierarchy
) -> LabelledBatch:
    """The batch as arrays. Everything is checked but the scores, which `check_scores` takes."""
    keys = [key for key in _OUTPUT_KEYS if key in outputs]
    if "labels" not in outputs or len(keys) != 1:
        raise InputError(f"Every batch needs 'labels' and one of {_OUTPUT_KEYS}.")
    (key,) = keys
    _check_aligned(indices, outputs["labels"], outputs[key])
    indices, labels = _as_indices(indices), _as_ids(outputs["labels"], "labels", hierarchy)
    shape: tuple[int, ...] = (indices.size,)
    if key in SCORE_KEYS:
        values = _as_rows(in_class_order(outputs[key], hierarchy, key))
        shape += (hierarchy.num_classes,)
    else:
        values = _as_ids(outputs[key], key, hierarchy)
        if key == "ranking":
            shape += (max(values.shape[1], 1) if values.ndim > 1 else 1,)
    if not (indices.shape == labels.shape == shape[:1] and values.shape == shape):
        raise InputError(
            f"For {indices.size} indices, 'labels' must have the shape {shape[:1]} and "
            f"{key!r} {shape}, not {labels.shape} and {values.shape}."
        )
    _check_ids("labels", labels, -1, hierarchy)
    if not (kept := labels >= 0).all():
        indices, labels, values = indices[kept], labels[kept], values[kept]
    if key not in SCORE_KEYS:
        _check_ids(key, values, 0, hierarchy)
        values = (values[:, None] if key == "predicted" else values).astype(np.int32)
        if (has_repeats := (np.diff(np.sort(values)) == 0).any(axis=1)).any():
            raise InputError(
                f"The ranking of example {indices[has_repeats.argmax()]} names a node twice. A "
                "ranking holds ids, best first; scores go under 'logits' or 'probs'."
            )
    return LabelledBatch(key, indices, labels.astype(np.int32), values)


def check_scores(values: np.ndarray, indices: np.ndarray, kind: str) -> None:
    """Refuses scores [n, K] that cannot be of this kind: "logits", "softmax" or "sigmoid"."""
    size = max(_BLOCK_VALUES // values.shape[1], 1)
    for start in range(0, len(values), size):
        rows = slice(start, start + size)
        _check_block(np.asarray(values[rows], np.float32), indices[rows], kind)


def _check_block(values: np.ndarray, indices: np.ndarray, kind: str) -> None:
    # The maximum is NaN if any score is. A masked class may have a logit of -inf.
    highs = values.max(axis=1)
    if not (is_finite := np.isfinite(highs)).all():
        raise InputError(f"Example {indices[is_finite.argmin()]} has NaN or infinite scores.")
    if kind == "logits":
        return
    if (outside := (values.min(axis=1) < -_TOLERANCE) | (highs > 1 + _TOLERANCE)).any():
        raise InputError(
            f"The 'probs' of example {indices[outside.argmax()]} do not all lie in 0 to 1. "
            "Give a softmax's logits or log-probabilities as 'logits'."
        )
    if kind == "softmax":
        for row in np.flatnonzero(values.sum(axis=1) > 1 + _TOLERANCE):
            # Rounding adds at most half a unit to each, and no score is less than a unit.
            scores = values[row][values[row] > 0]
            if np.sum(scores - min(scores.min(), 0.1) / 2) > 1 + _TOLERANCE:
                raise InputError(
                    f"The 'probs' of example {indices[row]} sum to {scores.sum():.3g}. Give "
                    "logits as 'logits', and for a sigmoid's output pass scores='sigmoid'."
                )


def _as_indices(given: object) -> np.ndarray:
    indices = as_numpy(given)
    indices = np.array(indices.tolist()) if indices.dtype == object else indices
    if indices.dtype.kind not in "biuf":
        return indices.astype(str)
    if (indices != np.round(indices)).any():
        raise InputError("The indices must be whole numbers or texts.")
    return indices.astype(np.int64)


def _as_ids(given: object, key: str, hierarchy: Hierarchy) -> np.ndarray:
    """Ids as they are, and names or paths as ids. A path may have a column for each level."""
    values = _as_rows(given)
    if values.dtype.kind == "f" and (np.isnan(values) | (values % 1 == 0)).all():
        return np.nan_to_num(values, nan=-1).astype(int)  # pandas holds ids with gaps as floats.
    if values.dtype != object:
        return values
    labels = [x.decode() if isinstance(x, bytes) else x for x in values.flat]
    labels = [None if _is_missing(label) else label for label in labels]
    shape = values.shape
    if all(label is None or isinstance(label, numbers.Number) for label in labels):
        numeric = [-1 if label is None else label for label in labels]
        return np.array(numeric, None if numeric else int).reshape(shape)
    if values.ndim == 2 and key != "ranking":
        rows = np.array(labels, object).reshape(shape).tolist()
        labels, shape = [tuple(filter(None, row)) or None for row in rows], shape[:1]
    ids = np.full(len(labels), -1)
    present = [row for row, label in enumerate(labels) if label is not None]
    ids[present] = index_of(hierarchy).nodes(
        [labels[row] for row in present], lambda _: repr(key), quiet=True
    )
    return ids.reshape(shape)


def _as_rows(given: object) -> np.ndarray:
    """An array with a row for each example. Texts, gaps and ragged lists stay objects."""
    if getattr(given, "dtype", None) == np.dtype(object) and np.asarray(given).ndim == 1:
        given = np.asarray(given).tolist()  # Such as a frame's column with a list in each cell.
    with contextlib.suppress(ValueError):
        if (values := as_numpy(given)).dtype.kind not in "SU":
            return values
    return np.array(given, object)


def _is_missing(label: object) -> bool:
    """Whether it is None, empty, -1, or what NumPy and pandas have for no value."""
    return not isinstance(label, list | tuple | np.ndarray) and (
        str(label) in ("", "<NA>") or label is None or label != label or label == -1
    )


def _check_ids(key: str, ids: np.ndarray, lowest: int, hierarchy: Hierarchy) -> None:
    last = hierarchy.num_nodes - 1
    if ids.size and (ids.dtype.kind not in "iu" or ids.min() < lowest or ids.max() > last):
        raise InputError(f"{key!r} must be integer node ids from {lowest} to {last}.")


def _check_aligned(*columns: object) -> None:
    """Refuses frames or series that have the same rows in different orders."""
    indexes = [list(x.index) for x in columns if hasattr(x, "iloc") and hasattr(x, "index")]
    for first, second in itertools.pairwise(indexes):
        if first != second and set(first) == set(second):
            raise InputError(
                "The frames of this batch have the same index in different orders. Align them, as "
                "in labels.loc[scores.index], or pass .to_numpy() to pair their rows by position."
            )
