"""A row for every class and for every example, as CSV."""

import io
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hierjax.evaluation import nodes
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.guarantee import holds_label
from hierjax.evaluation.results import Results
from hierjax.io import write_csv

Columns = dict[str, Any]


def sheets_of(results: Results) -> dict[str, Columns]:
    """The columns of each file that these results can fill."""
    sheets = {"classes.csv": class_columns(results), "examples.csv": example_columns(results)}
    return {name: columns for name, columns in sheets.items() if columns}


def as_csv(columns: Mapping[str, Any]) -> str:
    def cells(column: Any) -> list[Any]:
        values = np.asarray(column)
        if values.dtype.kind != "f":
            return values.tolist()
        return [None if math.isnan(x) else x for x in values.astype(float).round(6).tolist()]

    write_csv(text := io.StringIO(), list(columns), zip(*map(cells, columns.values()), strict=True))
    return text.getvalue()


def class_columns(results: Results) -> Columns:
    hierarchy, figures = results.hierarchy, nodes.node_figures(results)
    if figures is None:
        return {}
    names, classes = _names(results), np.arange(hierarchy.num_classes)
    columns: Columns = {"class": names[classes]}
    if hierarchy.display_names[: len(classes)] != hierarchy.classes:
        columns["name"] = np.array(hierarchy.display_names, object)[classes]
    columns |= {
        "parents": ["; ".join(names[hierarchy.parents(k)]) for k in classes.tolist()],
        "examples": figures.examples[classes].astype(int),
        "precision": figures.precision[classes],
        "recall": figures.recall[classes],
    }
    if figures.average_precision is not None:
        columns["average_precision"] = figures.average_precision[classes]
    if (usual := nodes.usual_mistakes(results)) is not None:
        columns |= {"mostly_taken_for": names[usual[0]], "times": usual[1]}
    return columns


def example_columns(results: Results) -> Columns:
    arrays, names = results.arrays, _names(results)
    if "boxes/labels" in arrays:
        return _box_columns(results)
    if "indices" not in arrays:
        return {}
    columns: Columns = {"example": _relative(arrays.get("ids", arrays["indices"]))}
    if "predicted" not in arrays:
        own = {key.removeprefix("example/"): x for key, x in arrays.items() if "example/" in key}
        return columns | own
    labels, answers = arrays["labels"], arrays["predicted"]
    is_class = labels < results.hierarchy.num_classes

    def outcome(is_exact: np.ndarray, holds: np.ndarray) -> np.ndarray:
        return np.select([~is_class, is_exact, holds], ["", "exact", "vague"], "wrong")

    columns |= {
        "label": names[labels],
        "answer": names[answers],
        "outcome": outcome(arrays["top1_error"] == 0, ~wrong_answers(results)),
        "distance": arrays["distance@1"],
    }
    if "confidence" in arrays:
        columns["probability"] = arrays["confidence"]
    if (safe := arrays.get("guarantee/node")) is not None:
        hierarchy = results.hierarchy
        holds = holds_label(np.maximum(safe, 0), labels, hierarchy)
        columns["guaranteed_answer"] = names[safe]
        is_exact = holds & (hierarchy.class_counts[safe] == 1)
        columns["guaranteed_outcome"] = np.where(safe < 0, "", outcome(is_exact, holds))
    return columns


def _box_columns(results: Results) -> Columns:
    arrays, names = results.arrays, _names(results)
    labels, answers = arrays["boxes/labels"], arrays["boxes/predicted"]
    kinds = {"found": labels == answers, "missed": answers < 0, "no object": labels < 0}
    return {
        "image": _relative(arrays["images"])[arrays["boxes/images"]],
        "label": names[labels],
        "answer": names[answers],
        "outcome": np.select(list(kinds.values()), list(kinds), "wrong class"),
        "score": arrays["boxes/scores"],
        **dict(zip("xywh", arrays["boxes/xywh"].astype(float).round(2).T, strict=True)),
    }


def _relative(ids: np.ndarray) -> np.ndarray:
    """Ids that are absolute paths, from the folder that holds them all."""
    if ids.dtype.kind != "U" or not len(ids) or not np.char.startswith(ids, os.sep).all():
        return ids
    top = os.path.commonpath([os.path.dirname(path) for path in ids.tolist()])
    return np.array([path[len(top) :].lstrip(os.sep) for path in ids.tolist()])


def _names(results: Results) -> np.ndarray:
    """By node id, and -1 is none."""
    return np.array([*results.hierarchy.names, ""], object)
