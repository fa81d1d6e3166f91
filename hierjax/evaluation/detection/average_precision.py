"""COCO's average precision on resamples of the images, from the matches that results keep."""

from collections.abc import Sequence

import numpy as np

from hierjax.evaluation.bootstrap import Interval, percentile_interval, resample
from hierjax.evaluation.registry import AP, AP50, AP75
from hierjax.evaluation.results import Results

_RECALLS = np.linspace(0.0, 1.0, 101)  # COCO's.
_IOU_ROWS = {AP: slice(None), AP50: slice(0, 1), AP75: slice(5, 6)}  # Of COCO's ten thresholds.


def resampling_cost(results: Results, level: int) -> float:
    """A level's detections plus their matches. The largest results keep none, at infinite cost."""
    matches = results.arrays.get(f"level{level}/matches")
    return np.inf if matches is None else len(matches) + int(np.count_nonzero(matches))


def ap_intervals(
    results: Results,
    levels: Sequence[int],
    resamples: int,
    *,
    baseline: Results | None = None,
    seed: int = 0,
) -> dict[str, Interval]:
    """By key, the intervals of AP, AP50 and AP75, or of their differences from a baseline's."""
    if not levels:
        return {}

    def statistic(weights: np.ndarray) -> np.ndarray:
        copies = np.ascontiguousarray(weights.T, np.int32)
        by_level = np.array([average_precision(results, level, copies) for level in levels])
        if baseline is not None:
            by_level -= [average_precision(baseline, level, copies) for level in levels]
        means = [by_level[:, rows].mean(axis=1) for rows in _IOU_ROWS.values()]
        return np.transpose(means)  # [block, level, metric]

    width = max(len(results.arrays[f"level{level}/scores"]) for level in levels)
    draws = resample(statistic, results.groups, resamples=resamples, width=width, seed=seed)
    return {
        metric.at(level).name: percentile_interval(draws[:, row, column])
        for row, level in enumerate(levels)
        for column, metric in enumerate(_IOU_ROWS)
    }


def average_precision(results: Results, level: int, copies: np.ndarray) -> np.ndarray:
    """COCO's AP [IoU thresholds, resamples], if resample r has image i `copies[i, r]` times."""
    image, group = results.arrays[f"level{level}/detections"].T
    order = np.lexsort((image, -results.arrays[f"level{level}/scores"], group))
    image, group, matches = (
        image[order],
        group[order],
        results.arrays[f"level{level}/matches"][order],
    )
    true = results.arrays[f"level{level}/objects"]
    object_image, object_group = true[np.argsort(true[:, 1], kind="stable")].T.copy()
    total = np.zeros((matches.shape[1], copies.shape[1]))
    groups_present = np.zeros(copies.shape[1])
    for g in np.unique(object_group):
        rows, true_rows = (
            slice(*np.searchsorted(ids, [g, g + 1])) for ids in (group, object_group)
        )
        objects = copies[object_image[true_rows]].sum(axis=0)
        groups_present += objects > 0
        weights = copies[image[rows]].astype(np.float32)
        ranks = weights.cumsum(axis=0)
        for iou, match in enumerate(matches[rows].T):
            # Precision peaks at true positives, so the curve is needed only there.
            hits, ignored = np.flatnonzero(match == 1), np.flatnonzero(match == -1)
            found, answered = weights[hits].cumsum(axis=0), ranks[hits]
            if ignored.size:
                skipped = np.pad(weights[ignored].cumsum(axis=0), ((1, 0), (0, 0)))
                answered -= skipped[np.searchsorted(ignored, hits)]
            envelope = np.maximum.accumulate((found / np.maximum(answered, 1))[::-1], axis=0)[::-1]
            recall = found / np.maximum(objects, 1)
            # How many of COCO's recall thresholds are reached: a search, but by arithmetic.
            nearest = (100 * recall + 0.5).astype(np.int16)
            reached = nearest + (_RECALLS[nearest] <= recall)
            reached[1:] -= reached[:-1].copy()
            total[iou] += (envelope * reached).sum(axis=0)
    with np.errstate(invalid="ignore"):
        return total / (len(_RECALLS) * groups_present)
