"""A classifier's metrics over a whole data set, added up batch by batch."""

import contextlib
import hashlib
import itertools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from hierjax.aggregation import REDUCTIONS
from hierjax.calibration import check_accuracy
from hierjax.checks import as_numpy, check_hierarchy, in_class_order
from hierjax.errors import InputError, check_choice
from hierjax.evaluation import examples
from hierjax.evaluation.class_means import add_class_means
from hierjax.evaluation.confusions import PICTURES_PER_CONFUSION, costliest_confusions
from hierjax.evaluation.examples import Outcomes
from hierjax.evaluation.guarantee import DEFAULT_ACCURACY, Answers, Steps, add_guarantee
from hierjax.evaluation.registry import built_in_metrics
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.metrics import hierarchical_scores

_CHUNK_VALUES = 1 << 19  # Stays in a CPU's cache: four times as many take twice as long per row.
_MAX_CHUNK_ROWS = 1024
_ACCELERATOR_CHUNKS = 32  # On an accelerator, a call costs more than its rows do.
_THRESHOLDS = np.array([*np.arange(0, 100, 2) / 100, 0.99, 0.995, 0.999, 0.9999])
_CALIBRATION_BINS = 15
_THUMBNAIL_SIDE = 96
_FORMS = ("probs", "logits", "predicted", "ranking")
_ANSWER_FORMS = ("predicted", "ranking")
_TOLERANCE = 0.03  # bfloat16 keeps two to three digits.


class ClassificationEvaluator:
    """Scores a classifier without ever holding more than a chunk of its scores.

    Args:
      hierarchy: Its classes are in the order of the scores' columns.
      scores: "softmax", or "sigmoid" if each class has an independent probability.
      image_of: Gives the uint8 image of an example's index or id, for pictures of costly mistakes.
      accuracy: The accuracy that the "guarantee/" metrics are for.
      training_counts: [K], each class's training examples, for head, middle and tail accuracy.

    >>> hierarchy = Hierarchy.from_dict({"bird": ["crow", "owl"], "fish": ["cod"]}, classes="file")
    >>> evaluator = ClassificationEvaluator(hierarchy)
    >>> evaluator.add([0, 1], {"probs": [[0.7, 0.2, 0.1], [0.6, 0.3, 0.1]], "labels": [0, 1]})
    >>> metrics = evaluator.result().metrics
    >>> metrics["top1_error"], metrics["level1/accuracy"]
    (0.5, 1.0)
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        *,
        scores: str = "softmax",
        image_of: Callable[[Any], ArrayLike] | None = None,
        accuracy: float = DEFAULT_ACCURACY,
        training_counts: ArrayLike | None = None,
    ) -> None:
        check_hierarchy(hierarchy)
        check_choice(scores, REDUCTIONS, "scores")
        self._hierarchy, self._scores, self._image_of = hierarchy, scores, image_of
        self._accuracy = check_accuracy(accuracy)
        counts = self._counts = None if training_counts is None else as_numpy(training_counts)
        if counts is not None and not (
            counts.shape == (hierarchy.num_classes,)
            and counts.dtype.kind in "iuf"
            and (counts == np.abs(counts.round())).all()
        ):
            raise InputError(
                f"training_counts must hold a whole number for each of the {hierarchy.num_classes} "
                "classes."
            )
        self._form: str | None = None
        self._indices: list[np.ndarray] = []
        self._labels: list[np.ndarray] = []
        self._answers: list[np.ndarray] = []
        self._parts: list[examples.Scored] = []
        self._pending: list[tuple[dict[str, Any], np.ndarray]] = []
        # Batches of any size are copied into one chunk, so that one shape is ever compiled.
        rows = np.clip(_CHUNK_VALUES // hierarchy.num_nodes, 1, _MAX_CHUNK_ROWS)
        rows *= 1 if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNKS
        self._chunk = np.zeros((rows, hierarchy.num_classes), np.float32)
        self._chunk_labels = np.zeros(rows, np.int32)
        self._filled = 0

    def add(self, indices: ArrayLike, outputs: Mapping[str, Any]) -> None:
        """Takes a batch.

        Args:
          indices: [n], each example's index in the data set, or a text that identifies it, such as
            its file's name. Comparisons pair examples by it.
          outputs: "labels" [n], and one of "probs" [n, K], softmax "logits" [n, K], "predicted"
            [n] or a "ranking" [n, k], best first. Labels and answers are ids of nodes, names or
            paths. A label may be coarse, and one that is -1, None or NaN is left out. All may be
            arrays, lists, PyTorch tensors or data frames. The columns of a frame of scores are
            matched to the classes by name.
        """
        indices, labels, values = self._checked(indices, outputs)
        if not (kept := labels >= 0).all():
            indices, labels, values = indices[kept], labels[kept], values[kept]
        self._indices.append(indices)
        self._labels.append(labels.astype(np.int32))
        if self._form in _ANSWER_FORMS:
            self._answers.append(values.astype(np.int32))
            return
        while len(labels):
            count = min(len(labels), len(self._chunk) - self._filled)
            rows = slice(self._filled, self._filled + count)
            self._chunk[rows], self._chunk_labels[rows] = values[:count], labels[:count]
            self._check_scores(self._chunk[rows], indices)
            indices, labels, values = indices[count:], labels[count:], values[count:]
            self._filled += count
            if self._filled == len(self._chunk):
                self._score_chunk()

    def _checked(self, indices: ArrayLike, outputs: Mapping[str, Any]) -> list[np.ndarray]:
        forms = [form for form in _FORMS if form in outputs]
        if "labels" not in outputs or len(forms) != 1 or self._form not in (None, forms[0]):
            raise InputError(f"Every batch needs 'labels' and the same one of {_FORMS}.")
        if forms[0] == "logits" and self._scores == "sigmoid":
            raise InputError("'logits' are a softmax's. Give the sigmoid's output as 'probs'.")
        form = self._form = forms[0]
        given = outputs[form]
        given = given if form in _ANSWER_FORMS else in_class_order(given, self._hierarchy, form)
        _check_aligned(indices, outputs["labels"], outputs[form])
        indices, labels = self._as_indices(indices), self._as_ids(outputs["labels"], "labels")
        values = self._as_ids(given, form) if form in _ANSWER_FORMS else _as_rows(given)
        width: tuple[int, ...] = () if form == "predicted" else (self._hierarchy.num_classes,)
        if form == "ranking":
            first = self._answers[0] if self._answers else values
            width = (max(1, first.shape[1]) if first.ndim > 1 else 1,)
        if (
            labels.ndim != 1
            or indices.shape != labels.shape
            or values.shape != labels.shape + width
        ):
            raise InputError(
                f"For {indices.size} indices, 'labels' must have the shape {(indices.size,)} and "
                f"{form!r} {(indices.size, *width)}, not {labels.shape} and {values.shape}."
            )
        self._check_ids("labels", labels, lowest=-1)
        if form in _ANSWER_FORMS:
            values = values.reshape(len(labels), *width or (1,))
            self._check_ids(form, values[labels >= 0], lowest=0)
            repeats = (np.diff(np.sort(values, axis=1), axis=1) == 0).any(axis=1) & (labels >= 0)
            if repeats.any():
                raise InputError(
                    f"The ranking of example {indices[repeats.argmax()]} names a node twice. A "
                    "ranking holds ids, best first; scores go under 'logits' or 'probs'."
                )
        return [indices, labels, values]

    def _as_indices(self, given: ArrayLike) -> np.ndarray:
        """Whole numbers, or else texts."""
        indices = as_numpy(given)
        indices = np.array(indices.tolist()) if indices.dtype == object else indices
        is_text = indices.dtype.kind not in "biuf"
        if not is_text and (indices != np.round(indices)).any():
            raise InputError("The indices must be whole numbers or texts.")
        earlier = next((part for part in self._indices if part.size), None)
        if indices.size and earlier is not None and is_text != (earlier.dtype.kind == "U"):
            raise InputError("The indices must be numbers in every batch, or texts in every batch.")
        return indices.astype(str if is_text else np.int64)

    def _as_ids(self, given: Any, name: str) -> np.ndarray:
        """Ids as they are, and names or paths as ids. A path may have a column for each level."""
        values = _as_rows(given)
        if values.dtype.kind == "f" and (np.isnan(values) | (values % 1 == 0)).all():
            return np.nan_to_num(values, nan=-1).astype(int)  # As pandas holds ids with gaps.
        if values.dtype != object:
            return values
        labels = [x.decode() if isinstance(x, bytes) else x for x in values.flat]
        labels = [None if _is_missing(label) else label for label in labels]
        if all(label is None or isinstance(label, numbers.Number) for label in labels):
            given = [-1 if label is None else label for label in labels]
            return np.array(given, None if given else int).reshape(values.shape)
        shape = values.shape
        if values.ndim == 2 and name != "ranking":
            rows = np.array(labels, object).reshape(shape).tolist()
            labels, shape = [tuple(filter(None, row)) or None for row in rows], shape[:1]
        ids = np.full(len(labels), -1)
        present = [row for row, label in enumerate(labels) if label is not None]
        ids[present] = index_of(self._hierarchy).nodes(
            [labels[row] for row in present], lambda _: repr(name), quiet=True
        )
        return ids.reshape(shape)

    def _check_scores(self, values: np.ndarray, indices: np.ndarray) -> None:
        # The maximum is NaN if any score is. A masked class may have a logit of -inf.
        highs = values.max(axis=1)
        if not (is_finite := np.isfinite(highs)).all():
            raise InputError(f"Example {indices[is_finite.argmin()]} has NaN or infinite scores.")
        if self._form != "probs":
            return
        if (outside := (values.min(axis=1) < -_TOLERANCE) | (highs > 1 + _TOLERANCE)).any():
            raise InputError(
                f"The 'probs' of example {indices[outside.argmax()]} do not all lie in 0 to 1. "
                "Give a softmax's logits or log-probabilities as 'logits'."
            )
        if self._scores == "softmax":
            for row in np.flatnonzero(values.sum(axis=1) > 1 + _TOLERANCE):
                # Rounding adds at most half a unit to each, and no score is less than a unit.
                scores = values[row][values[row] > 0]
                if np.sum(scores - min(scores.min(), 0.1) / 2) > 1 + _TOLERANCE:
                    raise InputError(
                        f"The 'probs' of example {indices[row]} sum to {scores.sum():.3g}. Give "
                        "logits as 'logits', and for a sigmoid's output pass scores='sigmoid'."
                    )

    def _check_ids(self, name: str, ids: np.ndarray, *, lowest: int) -> None:
        last = self._hierarchy.num_nodes - 1
        if ids.size and (ids.dtype.kind not in "iu" or ids.min() < lowest or ids.max() > last):
            raise InputError(f"{name!r} must be integer node ids from {lowest} to {last}.")

    def _score_chunk(self) -> None:
        """Dispatches the chunk to the device, and meanwhile collects the previous one."""
        scores = "logits" if self._form == "logits" else self._scores
        # Copies, since JAX may go on reading these arrays while they are filled again.
        values, labels = self._chunk.copy(), self._chunk_labels.copy()
        decoded = examples.decode(values, labels, self._hierarchy, scores)
        self._collect()
        self._pending.append((decoded, labels[: self._filled]))
        self._filled = 0

    def _collect(self) -> None:
        if self._pending:
            self._parts.append(examples.of_scores(*self._pending.pop(), self._hierarchy))

    def result(self) -> Results:
        """The metrics over all that was added."""
        if not sum(map(len, self._labels)):
            raise InputError("There is no labelled example to evaluate.")
        hierarchy, (arrays, rules) = self._hierarchy, self._outcomes()
        is_class = arrays["labels"] < hierarchy.num_classes
        for prefix in ("", "expected_distance/"):
            if f"{prefix}predicted" in arrays:
                lca = examples.lca_distances(
                    arrays[f"{prefix}predicted"], arrays["labels"], hierarchy
                )
                arrays[f"{prefix}lca_distance"] = np.where(
                    arrays[f"{prefix}top1_error"], lca, np.nan
                )
        metrics, declared = {}, built_in_metrics("classification", len(hierarchy.levels))
        for key in [key for key in arrays if key in declared]:
            arrays[key] = np.where(is_class, arrays[key], np.nan)
            metrics[key] = _mean(arrays[key])

        correct = arrays.pop("correct")
        true_groups = examples.first_groups(arrays["labels"], hierarchy)
        # Where groups overlap, a right answer names the label's group.
        arrays["true_group"] = np.where(
            correct & (true_groups >= 0), arrays["predicted_group"], true_groups
        )
        for level in range(len(hierarchy.levels)):
            key = f"level{level}/accuracy"
            arrays[key] = np.where(true_groups[:, level] >= 0, correct[:, level], np.nan)
            metrics[key] = _mean(arrays[key])

        if "group_confidence" in arrays:
            for level, confidence in enumerate(arrays.pop("group_confidence").T):
                hits = arrays[f"level{level}/accuracy"]
                metrics[f"level{level}/calibration_error"] = _calibration_error(confidence, hits)

        results = Results("classification", hierarchy, metrics, arrays, notes=self._notes(arrays))
        add_class_means(results, self._counts)
        if "ids" in arrays:  # Only results with the same ids are compared example by example.
            listed = "\0".join(arrays["ids"].tolist()).encode("utf-8", "surrogatepass")
            results.details["examples_digest"] = hashlib.sha256(listed).hexdigest()
        if rules and is_class.any():
            results.details["scores"] = self._scores
            _add_thresholds(results, *rules)
            add_guarantee(results, self._accuracy)
        for prefix, key in [("", "predicted"), ("confident_node/", "confident_node")]:
            if key in arrays and is_class.any():
                found = hierarchical_scores(
                    arrays[key][is_class], arrays["labels"][is_class], hierarchy
                )
                metrics |= {f"{prefix}hierarchical_{name}": float(x) for name, x in found.items()}
        if self._image_of is not None:
            arrays |= _thumbnails(results, self._image_of)
        return results

    def _outcomes(self) -> tuple[Outcomes, list[Steps]]:
        """Every example's outcomes and any steps, in the order of the indices."""
        indices = np.concatenate([part for part in self._indices if part.size])
        labels = np.concatenate(self._labels)
        order = np.argsort(indices, kind="stable")
        if (repeated := indices[order][1:][indices[order][1:] == indices[order][:-1]]).size:
            raise InputError(f"Example {repeated[0]} was added twice. Give each its own index.")
        if self._form in _ANSWER_FORMS:
            found = examples.of_rankings(np.concatenate(self._answers), labels, self._hierarchy)
            rules = []
        else:
            if self._filled:
                self._score_chunk()
            self._collect()
            parts, *steps = zip(*self._parts, strict=True)
            found = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            rules = [Steps.joined(rule).renumbered(np.argsort(order)) for rule in steps]
        found |= {"indices": indices, "labels": labels}
        found = {key: value[order] for key, value in found.items()}
        if indices.dtype.kind == "U":
            found |= {"ids": found["indices"], "indices": np.arange(len(order))}
        return found, rules

    def _notes(self, arrays: Outcomes) -> list[str]:
        notes = []
        if coarse := np.sum(arrays["labels"] >= self._hierarchy.num_classes):
            notes.append(
                f"Examples with a coarse label ({coarse:,}) count only in the accuracy of levels "
                "where one group holds all of the label's classes, and in the guarantee."
            )
        if np.nansum(arrays.get("answers/vague", 0)):
            exact, vague, wrong = (
                int(np.nansum(arrays[f"answers/{kind}"])) for kind in ("exact", "vague", "wrong")
            )
            notes.append(
                f"Answers: {exact:,} exact, {vague:,} true but vague, {wrong:,} wrong. Accuracy "
                "and distance give a vague one no credit at the levels below its node."
            )
        if self._scores == "sigmoid" and self._form == "probs":
            notes.append(
                "A group's score is the union of its classes' sigmoid scores. For the expected "
                "distance they are scaled to sum to 1."
            )
        return notes


def _as_rows(given: Any) -> np.ndarray:
    """An array with a row for each example. Texts, gaps and ragged lists stay objects."""
    if getattr(given, "dtype", None) == np.dtype(object) and given.ndim == 1:
        given = list(given)  # Such as a frame's column with a list in each cell.
    with contextlib.suppress(ValueError):
        if (values := as_numpy(given)).dtype.kind not in "SU":
            return values
    return np.array(given, object)


def _is_missing(label: object) -> bool:
    """Whether it is None, empty, -1, or what NumPy and pandas have for no value."""
    return not isinstance(label, list | tuple | np.ndarray) and (
        str(label) in ("", "<NA>") or label is None or label != label or label == -1
    )


def _check_aligned(*columns: Any) -> None:
    """Refuses frames or series that have the same rows in different orders."""
    indexes = [list(column.index) for column in columns if hasattr(column, "iloc")]
    for first, second in itertools.pairwise(indexes):
        if first != second and set(first) == set(second):
            raise InputError(
                "The frames of this batch have the same index in different orders. Align them, as "
                "in labels.loc[scores.index], or pass .to_numpy() to pair their rows by position."
            )


def _mean(values: np.ndarray) -> float:
    counted = values[~np.isnan(values)]
    return float(counted.mean()) if counted.size else float("nan")


def _calibration_error(confidence: np.ndarray, hits: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, within bins of confidence of equal width."""
    confidence, hits = confidence[~np.isnan(hits)], hits[~np.isnan(hits)]
    bins = np.clip(np.ceil(confidence * _CALIBRATION_BINS), 1, _CALIBRATION_BINS).astype(int)
    gaps = np.abs(np.bincount(bins, hits - confidence))
    return float(gaps.sum() / len(hits)) if len(hits) else np.nan


def _add_thresholds(results: Results, confident: Steps, climbing: Steps) -> None:
    """Adds the metrics of answers that grow vaguer as a threshold rises."""
    arrays, metrics = results.arrays, results.metrics
    arrays |= {f"steps/{field}": array for field, array in confident._asdict().items()}
    arrays["confident_node"] = confident.nodes[confident.at(0.5)]
    answers, flat = Answers.of(results), Answers.flat(results)
    arrays["curve/thresholds"] = _THRESHOLDS
    for prefix, rule in [("curve/", answers), ("flat/curve/", flat)]:
        arrays |= {prefix + key: values for key, values in rule.curve(_THRESHOLDS).items()}
    metrics["haurc"] = Answers(climbing, arrays["labels"], results.hierarchy, None).haurc()
    metrics["flat/haurc"], metrics["confident_node/haurc"] = flat.haurc(), answers.haurc()
    metrics |= {f"confident_node/{kind}": share for kind, share in answers.shares(0.5).items()}


def _thumbnails(results: Results, image_of: Callable[[Any], ArrayLike]) -> Outcomes:
    """Small square pictures of the most confident examples of the costliest confusions."""
    rows = [row for c in costliest_confusions(results) for row in c.rows[:PICTURES_PER_CONFUSION]]
    pictures = []
    for index in results.arrays.get("ids", results.arrays["indices"])[rows].tolist():
        pixels = as_numpy(image_of(index))
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        pictures.append(ImageOps.fit(picture.convert("RGB"), (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)))
    return {"thumbnail_rows": np.array(rows), "thumbnails": np.array(pictures)} if rows else {}
