"""A classifier's metrics over a whole data set, added up batch by batch."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hierjax.aggregation import REDUCTIONS
from hierjax.calibration import check_accuracy
from hierjax.checks import as_numpy, check_hierarchy
from hierjax.errors import InputError, check_choice
from hierjax.evaluation import per_example
from hierjax.evaluation.batch_checks import SCORE_KEYS, check_scores, labelled_batch
from hierjax.evaluation.class_means import add_class_means
from hierjax.evaluation.confusions import add_pictures
from hierjax.evaluation.guarantee import DEFAULT_ACCURACY, Steps, add_curves, add_guarantee
from hierjax.evaluation.per_example import ChunkDecoder, Outcomes
from hierjax.evaluation.registry import built_in_metrics
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.metrics import hierarchical_scores

_CALIBRATION_BINS = 15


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
        self._layout: tuple[str, int, bool] | None = None
        self._decoder: ChunkDecoder | None = None
        self._indices: list[np.ndarray] = []
        self._labels: list[np.ndarray] = []
        self._rankings: list[np.ndarray] = []

    def add(self, indices: ArrayLike, outputs: Mapping[str, object]) -> None:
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
        key, indices, labels, values = labelled_batch(indices, outputs, self._hierarchy)
        if key == "logits" and self._scores == "sigmoid":
            raise InputError("'logits' are a softmax's. Give the sigmoid's output as 'probs'.")
        if not len(labels):
            return
        layout = key, values.shape[1], indices.dtype.kind == "U"
        if self._layout not in (None, layout):
            raise InputError(
                f"Every batch needs {self._layout[0]!r} with {self._layout[1]} column(s), and "
                f"indices that are {'texts' if self._layout[2] else 'numbers'}, as the first had."
            )
        if key in SCORE_KEYS:
            kind = "logits" if key == "logits" else self._scores
            check_scores(values, indices, kind)
            self._decoder = self._decoder or ChunkDecoder(self._hierarchy, kind)
            self._decoder.add(values, labels)
        else:
            self._rankings.append(values)
        self._layout = layout
        self._indices.append(indices)
        self._labels.append(labels)

    def result(self) -> Results:
        """The metrics over all that was added."""
        if not self._labels:
            raise InputError("There is no labelled example to evaluate.")
        arrays, steps = self._outcomes()
        results = Results("classification", self._hierarchy, {}, arrays)
        _add_example_means(results)
        _add_level_metrics(results)
        add_class_means(results, self._counts)
        results.notes = _notes(results)
        if self._decoder and self._scores == "sigmoid":
            results.notes.append(
                "A group's score is the union of its classes' sigmoid scores. For the expected "
                "distance they are scaled to sum to 1."
            )
        if "ids" in arrays:  # Only results with the same ids are compared example by example.
            listed = "\0".join(arrays["ids"].tolist()).encode("utf-8", "surrogatepass")
            results.details["examples_digest"] = hashlib.sha256(listed).hexdigest()
        if (arrays["labels"] < self._hierarchy.num_classes).any():
            if steps:
                results.details["scores"] = self._scores
                add_curves(results, *steps)
                add_guarantee(results, self._accuracy)
            _add_hierarchical_scores(results)
        if self._image_of is not None:
            add_pictures(results, self._image_of)
        return results

    def _outcomes(self) -> tuple[Outcomes, list[Steps]]:
        """Every example's outcomes and any steps, in the order of the indices."""
        indices, labels = np.concatenate(self._indices), np.concatenate(self._labels)
        distinct, order, counts = np.unique(indices, return_index=True, return_counts=True)
        if (repeated := distinct[counts > 1]).size:
            raise InputError(f"Example {repeated[0]} was added twice. Give each its own index.")
        if self._decoder:
            outcomes, *steps = self._decoder.result()
        else:
            rankings = np.concatenate(self._rankings)
            outcomes, steps = per_example.of_rankings(rankings, labels, self._hierarchy), []
        outcomes |= {"indices": indices, "labels": labels}
        outcomes = {key: values[order] for key, values in outcomes.items()}
        if indices.dtype.kind == "U":
            outcomes |= {"ids": distinct, "indices": np.arange(len(order))}
        return outcomes, [x.renumbered(np.argsort(order)) for x in steps]


def _add_example_means(results: Results) -> None:
    """Adds the metrics that are means over the examples whose label is a class."""
    arrays, hierarchy, labels = results.arrays, results.hierarchy, results.arrays["labels"]
    for prefix in ("", "expected_distance/"):
        if f"{prefix}predicted" in arrays:
            lca = per_example.lca_distances(arrays[f"{prefix}predicted"], labels, hierarchy)
            arrays[f"{prefix}lca_distance"] = np.where(arrays[f"{prefix}top1_error"], lca, np.nan)
    for key in arrays:
        if key in built_in_metrics(results.kind, results.num_levels):
            arrays[key] = np.where(labels < hierarchy.num_classes, arrays[key], np.nan)
            results.metrics[key] = _mean(arrays[key])


def _add_level_metrics(results: Results) -> None:
    """Adds each level's accuracy and, if there are scores, its calibration error."""
    arrays, metrics = results.arrays, results.metrics
    correct = arrays.pop("correct")
    true_groups = per_example.first_groups(arrays["labels"], results.hierarchy)
    # Where groups overlap, a right answer names the label's group.
    arrays["true_group"] = np.where(
        correct & (true_groups >= 0), arrays["predicted_group"], true_groups
    )
    for level in range(results.num_levels):
        key = f"level{level}/accuracy"
        arrays[key] = np.where(true_groups[:, level] >= 0, correct[:, level], np.nan)
        metrics[key] = _mean(arrays[key])
    if "group_confidence" in arrays:
        for level, confidence in enumerate(arrays.pop("group_confidence").T):
            hits = arrays[f"level{level}/accuracy"]
            metrics[f"level{level}/calibration_error"] = _calibration_error(confidence, hits)


def _add_hierarchical_scores(results: Results) -> None:
    arrays, hierarchy = results.arrays, results.hierarchy
    rows = arrays["labels"] < hierarchy.num_classes
    for prefix, key in [("", "predicted"), ("confident_node/", "confident_node")]:
        if key in arrays:
            scores = hierarchical_scores(arrays[key][rows], arrays["labels"][rows], hierarchy)
            results.metrics |= {f"{prefix}hierarchical_{k}": float(x) for k, x in scores.items()}


def _notes(results: Results) -> list[str]:
    """How coarse labels and vague answers were counted, if there are any."""
    arrays, notes = results.arrays, []
    if coarse := np.sum(arrays["labels"] >= results.hierarchy.num_classes):
        notes.append(
            f"Examples with a coarse label ({coarse:,}) count only in the accuracy of levels "
            "where one group holds all of the label's classes, and in the guarantee."
        )
    exact, vague, wrong = (
        int(np.nansum(arrays.get(f"answers/{kind}", 0))) for kind in ("exact", "vague", "wrong")
    )
    if vague:
        notes.append(
            f"Answers: {exact:,} exact, {vague:,} true but vague, {wrong:,} wrong. Accuracy "
            "and distance give a vague one no credit at the levels below its node."
        )
    return notes


def _mean(values: np.ndarray) -> float:
    counted = values[~np.isnan(values)]
    return float(counted.mean()) if counted.size else float("nan")


def _calibration_error(confidence: np.ndarray, hits: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, within bins of confidence of equal width."""
    confidence, hits = confidence[~np.isnan(hits)], hits[~np.isnan(hits)]
    bins = np.clip(np.ceil(confidence * _CALIBRATION_BINS), 1, _CALIBRATION_BINS).astype(int)
    gaps = np.abs(np.bincount(bins, hits - confidence))
    return float(gaps.sum() / len(hits)) if len(hits) else np.nan
