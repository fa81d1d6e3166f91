"""A row for every class and for every example, as CSV."""

import io
import math
import os
import zipfile

import numpy as np
from numpy.typing import ArrayLike

from hierjax.evaluation import nodes
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.results import Results
from hierjax.io.tabular.rows import write_csv
from hierjax.report import guaranteed
from hierjax.report.blocks import Downloads

Columns = dict[str, ArrayLike]

# What a page holds of each file, for all its results together.
_MAX_UNZIPPED_BYTES, _MAX_BYTES, _MAX_ROWS = 100_000, 600_000, 200_000


def csv_columns(results: Results) -> dict[str, Columns]:
    """The columns of each file that these results can fill."""
    if not results.num_examples:
        return {}
    files = {"classes.csv": _class_columns(results), "examples.csv": _example_columns(results)}
    return {name: columns for name, columns in files.items() if columns}


def as_csv(columns: Columns) -> str:
    def cells(column: ArrayLike) -> list[object]:
        values = np.asarray(column)
        if values.dtype.kind != "f":
            return values.tolist()
        return [None if math.isnan(x) else x for x in values.astype(float).round(6).tolist()]

    write_csv(text := io.StringIO(), list(columns), zip(*map(cells, columns.values()), strict=True))
    return text.getvalue()


def downloads(results: Results, num_results: int) -> Downloads:
    """The files to embed in a page whose room is shared by `num_results` results."""
    files = []
    for name, columns in csv_columns(results).items():
        rows = np.size(next(iter(columns.values())))
        content = as_csv(columns).encode() if rows * num_results <= _MAX_ROWS else None
        shown = name
        if content and len(content) * num_results > _MAX_UNZIPPED_BYTES:
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            fits = packed.tell() * num_results <= _MAX_BYTES
            shown, content = (f"{name}.zip", packed.getvalue()) if fits else (name, None)
        files.append((shown, f"{rows:,} rows", content))
    return Downloads(files)


def _class_columns(results: Results) -> Columns:
    hierarchy, metrics = results.hierarchy, nodes.node_metrics(results)
    if metrics is None:
        return {}
    names, classes = _names(results), np.arange(hierarchy.num_classes)
    columns: Columns = {"class": names[classes]}
    if hierarchy.display_names[: len(classes)] != hierarchy.classes:
        columns["name"] = np.array(hierarchy.display_names, object)[classes]
    columns |= {
        "parents": ["; ".join(names[hierarchy.parents(k)]) for k in classes.tolist()],
        "examples": metrics.examples[classes].astype(int),
        "precision": metrics.precision[classes],
        "recall": metrics.recall[classes],
    }
    if metrics.average_precision is not None:
        columns["average_precision"] = metrics.average_precision[classes]
    if (usual := nodes.usual_mistakes(results)) is not None:
        columns |= {"mostly_taken_for": names[usual[0]], "times": usual[1]}
    if "training_counts" in results.arrays:
        columns["training_examples"] = results.arrays["training_counts"].astype(int)
    return columns


def _example_columns(results: Results) -> Columns:
    arrays, names = results.arrays, _names(results)
    if "boxes/labels" in arrays:
        return _box_columns(results)
    if "indices" not in arrays:
        return {}
    columns: Columns = {"example": _relative(arrays.get("ids", arrays["indices"]))}
    if results.family != "classification":
        keys = [key for key in arrays if key.startswith("example/")]
        return columns | {key.removeprefix("example/"): arrays[key] for key in keys}
    labels, answers = arrays["labels"], arrays["predicted"]
    is_class = labels < results.hierarchy.num_classes
    kinds = ["", "exact", "vague"]
    is_exact, is_right = arrays["top1_error"] == 0, ~wrong_answers(results)
    columns |= {
        "label": names[labels],
        "answer": names[answers],
        "outcome": np.select([~is_class, is_exact, is_right], kinds, "wrong"),
        "distance": arrays["distance@1"],
    }
    if "confidence" in arrays:
        columns["probability"] = arrays["confidence"]
    if "guarantee/node" in arrays:
        is_scored, is_exact, is_vague, _ = guaranteed.outcomes(results)
        masks = [~(is_class & is_scored), is_exact, is_vague]
        columns["guaranteed_answer"] = names[arrays["guarantee/node"]]
        columns["guaranteed_outcome"] = np.select(masks, kinds, "wrong")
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
    """If the ids are absolute paths, makes them relative to their common folder."""
    if ids.dtype.kind != "U" or not len(ids) or not np.char.startswith(ids, os.sep).all():
        return ids
    top = os.path.commonpath([os.path.dirname(path) for path in ids.tolist()])
    return np.array([path[len(top) :].lstrip(os.sep) for path in ids.tolist()])


def _names(results: Results) -> np.ndarray:
    """The name of each node id, and "" for -1."""
    return np.array([*results.hierarchy.names, ""], object)
