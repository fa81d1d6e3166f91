"""The metrics of a model that gives each example an array of labels, such as one per pixel."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from hierjax.decoding import level_predictions
from hierjax.errors import InputError
from hierjax.evaluation.bootstrap import Interval, percentile_interval, resample
from hierjax.evaluation.per_example import first_groups
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.outcomes import level_hits

_RESAMPLES = 500


class SegmentationEvaluator:
    """Counts, for each group of each level, the labels in it, the answers, and where both are.

    `groups` has the group of each example's index. Intervals resample related examples together.
    """

    def __init__(
        self, hierarchy: Hierarchy, *, scores: str = "softmax", groups: np.ndarray | None = None
    ) -> None:
        self._hierarchy, self._scores, self._groups = hierarchy, scores, groups
        self._group_of = first_groups(np.arange(hierarchy.num_nodes), hierarchy)
        self._counts = [np.zeros((3, len(level)), np.int64) for level in hierarchy.levels]
        # At level 0 also for each example, as [3, classes] in a row, and for each pair of classes.
        self._indices: list[np.ndarray] = []
        self._of_examples: list[sets.Sets] = []
        self._pairs = sparse.csr_array((hierarchy.num_classes, hierarchy.num_classes))

    def add(self, indices: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        """Takes "probs" [n, ..., K] and "labels" [n, ...], with -1 for no label."""
        labels = outputs["labels"].ravel()
        probs = outputs["probs"].reshape(len(labels), -1)
        if not np.isfinite(probs).all():
            raise InputError("An example has NaN or infinite scores.")
        answers = np.asarray(level_predictions(probs, self._hierarchy, scores=self._scores))
        correct, scored = map(np.asarray, level_hits(answers, labels, self._hierarchy))
        # Where groups overlap, a right answer names the label's group.
        truth = np.where(correct, answers, self._group_of[labels])
        for level, counts in enumerate(self._counts):
            for row, (groups, mask) in enumerate(
                [(truth, scored), (answers, scored), (truth, correct)]
            ):
                counts[row] += np.bincount(groups[mask[:, level], level], minlength=counts.shape[1])
        kept, count = scored[:, 0], self._hierarchy.num_classes
        true, answered, is_right = (x[kept, 0] for x in (truth, answers, correct))
        rows = np.flatnonzero(kept) // (len(labels) // len(indices))
        columns = np.concatenate([true, count + answered, 2 * count + true[is_right]])
        rows = np.concatenate([rows, rows, rows[is_right]])
        self._of_examples.append(sets.from_pairs(rows, columns, (len(indices), 3 * count)))
        self._pairs += sets.from_pairs(true, answered, self._pairs.shape)
        self._indices.append(np.asarray(indices))

    def result(self) -> Results:
        metrics: dict[str, float] = {}
        for level, counts in enumerate(self._counts):
            metrics |= {
                f"level{level}/{key}": float(x) for key, x in _level_metrics(counts).items()
            }
        metrics = {"top1_error": 1 - metrics["level0/accuracy"], **metrics}
        indices, pairs = np.concatenate(self._indices), self._pairs.tocoo()
        counts, width = sets.stack(self._of_examples)[np.argsort(indices)], pairs.shape[0]
        arrays = {
            "indices": np.sort(indices),
            "example/labelled": counts[:, :width].sum(axis=1),
            "example/right": counts[:, 2 * width :].sum(axis=1),
            **{"pairs/labels": pairs.row, "pairs/predicted": pairs.col, "pairs/counts": pairs.data},
        }
        groups = arrays["indices"] if self._groups is None else self._groups[arrays["indices"]]
        details = {"intervals": _intervals(counts, groups)}
        return Results("segmentation", self._hierarchy, metrics, arrays, details)


def _level_metrics(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From the counts [3, ..., groups] of labels, of answers and of right answers."""
    true, answered, both = counts
    either = true + answered - both
    with np.errstate(invalid="ignore"):
        mean_iou = np.nansum(both / either, axis=-1) / np.sum(either > 0, axis=-1)
        return {"accuracy": both.sum(axis=-1) / true.sum(axis=-1), "mIoU": mean_iou}


def _intervals(counts: sets.Sets, groups: np.ndarray) -> dict[str, Interval]:
    """From resampled examples, since the pixels of one are not independent."""
    if len(groups) < 2 or not counts.nnz:
        return {}

    def statistic(weights: np.ndarray) -> np.ndarray:
        totals = (weights @ counts).reshape(len(weights), 3, -1).swapaxes(0, 1)
        return np.stack(list(_level_metrics(totals).values()), axis=1)

    accuracy, mean_iou = resample(statistic, groups, resamples=_RESAMPLES, width=counts.shape[1]).T
    return {
        "level0/accuracy": percentile_interval(accuracy),
        "level0/mIoU": percentile_interval(mean_iou),
    }
