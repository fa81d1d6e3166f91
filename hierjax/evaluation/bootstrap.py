"""95% intervals: of one result's figures, and of the differences between two."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hierjax.evaluation import nodes
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.results import OWN, Results
from hierjax.hierarchy import Hierarchy

RESAMPLES = 10_000
COSTLY_RESAMPLES = 1000
MAX_MATCHES = 1_000_000
"""Detections plus their matches, over both results. Levels get an interval while this lasts."""

_RECALLS = np.linspace(0.0, 1.0, 101)  # COCO's.
_BLOCK = 1 << 22
_Z = 1.959964
_AP_RESAMPLES = 200
_MAX_OWN_MATCHES = 300_000
_MATCHES_PER_GROUP = 300  # What a group costs to resample, however few detections it has.
_BRANCHES = 3
_SHARES = re.compile(r".*(top1_error|/accuracy)|answers/.*")
_AP_DRAWS: WeakKeyDictionary[Results, dict[str, np.ndarray]] = WeakKeyDictionary()


class Difference(NamedTuple):
    """A figure of one result minus that of the baseline, with its 95% percentile interval."""

    value: float
    low: float = np.nan
    high: float = np.nan


class BranchChange(NamedTuple):
    """How the error in a node of the baseline's hierarchy has changed.

    It `is_clear` if it stands out at a false discovery rate of 5% among all branches.
    """

    node: int
    examples: int
    error: Difference
    is_clear: bool


@dataclass(frozen=True)
class Comparison:
    """The differences by metric key, why some are absent, and the branches that changed most."""

    differences: dict[str, Difference]
    notes: list[str] = field(default_factory=list)
    better: list[BranchChange] = field(default_factory=list)
    worse: list[BranchChange] = field(default_factory=list)


def interval_of(results: Results, key: str) -> tuple[float, float]:
    """The 95% interval of a metric over other draws of the examples, or NaN if it has none."""
    if stored := results.details.get("intervals", {}).get(key):
        low, high = (np.nan if end is None else end for end in stored)
        if key.startswith("guarantee/") or (effect := design_effect(results)) == 1:
            return low, high
        low, high = np.clip(_widened(np.array([low, high]), effect), 0, 1).tolist()
        return low, high
    if results.kind == "detection":
        return _interval(_own_average_precision(results, key.partition("/")[0]).get(key))
    values = results.arrays.get(OWN + key, results.arrays.get(key))
    if values is None or np.isnan(values).all():
        return np.nan, np.nan
    effect = design_effect(results, values)
    if _SHARES.fullmatch(key):
        return interval_of_share(np.nanmean(values), np.sum(~np.isnan(values)) / effect)
    return interval_of_mean(values, effect)


def design_effect(results: Results, values: np.ndarray | None = None) -> float:
    """By what factor related examples raise the variance of a mean (Kish, 1965).

    Without each example's `values`, those of one group are taken to be the same.
    """
    if (groups := results.arrays.get("groups")) is None:
        return 1.0
    if values is not None and len(values) == len(groups) and not np.isnan(values).all():
        residuals = np.nan_to_num(values - np.nanmean(values))
        if residuals.any():
            return max(np.square(np.bincount(groups, residuals)).sum() / (residuals @ residuals), 1)
    return float(np.square(np.bincount(groups)).sum() / len(groups))


def _widened(draws: np.ndarray, effect: float) -> np.ndarray:
    if effect == 1 or np.isnan(draws).all():
        return draws
    return np.nanmean(draws) + (draws - np.nanmean(draws)) * effect**0.5


def interval_of_mean(values: np.ndarray, effect: float = 1.0) -> tuple[float, float]:
    """By the bootstrap, with this design effect. NaN marks an example that does not count."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) < 2:
        return np.nan, np.nan
    return _interval(_widened(_resample_means(0 * values, values, 0), effect))


def interval_of_share(share: float, count: float) -> tuple[float, float]:
    """By Wilson's formula, which holds near 0 and 1 too."""
    spread = _Z**2 / count
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (share + spread / 2 + np.array([-half, half])) / (1 + spread)
    return max(float(low), 0.0), min(float(high), 1.0)


def interval_of_ratio(
    parts: np.ndarray, wholes: np.ndarray, groups: np.ndarray | None = None
) -> tuple[float, float]:
    """Of sum(parts) / sum(wholes), where each image has one of both and groups stay together."""
    if groups is not None:
        parts, wholes = np.bincount(groups, parts), np.bincount(groups, wholes)
    sums = _resampled_sums(np.stack([parts, wholes], axis=1), 0)
    with np.errstate(invalid="ignore"):
        return _interval(sums[:, 0] / sums[:, 1])


def _own_average_precision(results: Results, level: str) -> dict[str, np.ndarray]:
    draws = _AP_DRAWS.setdefault(results, {})
    work = _matches(results, level) + _MATCHES_PER_GROUP * results.hierarchy.num_classes
    if f"{level}/AP" not in draws and work <= _MAX_OWN_MATCHES:
        draws |= _resample_average_precision(None, results, [level], 0, _AP_RESAMPLES)
    return draws


def compare(baseline: Results, other: Results, *, seed: int = 0) -> Comparison:
    """Every figure of `other` minus that of `baseline`, with a 95% interval where there is one.

    Both results are scored on the same resamples of the examples (for AP, of the images), so the
    interval covers the luck of the test set. It says nothing about the luck of training.
    """
    keys = [key for key in baseline.metrics if key in other.metrics]
    notes = []
    if not same_levels(baseline.hierarchy, other.hierarchy):
        keys = [key for key in keys if key == "top1_error" or key.startswith("level0/")]
        notes.append("The hierarchies differ, so only figures on the classes are compared.")
    draws: dict[str, np.ndarray] = {}
    is_paired = False
    if not all({"labels", "images"} & results.arrays.keys() for results in (baseline, other)):
        notes.append("These figures are not means over examples, so they get no paired interval.")
    elif baseline.kind != "detection" and (is_paired := _same_examples(baseline, other)):
        for key in keys:
            name = OWN + key if OWN + key in baseline.arrays else key
            if name in baseline.arrays and name in other.arrays:
                first, second = (x.arrays[name].astype(np.float64) for x in (baseline, other))
                effect = design_effect(baseline, second - first)
                draws[key] = _widened(_resample_means(first, second, seed), effect)
    elif baseline.kind != "detection":
        notes.append("The examples differ, so there is no paired interval.")
    elif not np.array_equal(baseline.arrays["images"], other.arrays["images"]):
        notes.append("The images differ, so there is no paired interval.")
    else:
        levels = [key.removesuffix("/AP") for key in keys if key.endswith("/AP")]
        work = np.cumsum([_matches(baseline, level) + _matches(other, level) for level in levels])
        affordable = levels[: int(np.sum(work <= MAX_MATCHES))]
        draws = _resample_average_precision(baseline, other, affordable, seed, COSTLY_RESAMPLES)
        if len(affordable) < len(levels):
            notes.append(
                f"From level {len(affordable)} up, there are too many detections to resample."
            )
    differences = {
        key: Difference(other.metrics[key] - baseline.metrics[key], *_interval(draws.get(key)))
        for key in keys
    }
    return Comparison(differences, notes, *_branch_changes(baseline, other, is_paired))


def _branch_changes(baseline: Results, other: Results, is_paired: bool) -> list[list[BranchChange]]:
    """The branches whose error fell most surely, and those where it rose. None holds another."""
    hierarchy, before, after = baseline.hierarchy, *map(nodes.node_figures, (baseline, other))
    if before is None or after is None:
        return []
    if is_paired and "predicted" in baseline.arrays:
        change = wrong_answers(other).astype(float) - wrong_answers(baseline)
        labels = baseline.arrays["labels"]
        total, moved = (nodes.sum_below(labels, x, hierarchy) for x in (change, abs(change)))
    elif hierarchy == other.hierarchy and np.array_equal(before.examples, after.examples):
        # Objects and pixels of one image are not independent, so their changes get no test.
        is_paired, moved = False, before.examples
        total = np.nan_to_num((after.error - before.error) * before.examples)
    else:
        return []
    candidates = nodes.branches(before.examples, hierarchy)
    examples, total, moved = (x[candidates] for x in (before.examples, total, moved))
    effect = design_effect(baseline, change) if is_paired else np.nan
    half = _Z * np.sqrt(effect * np.maximum(moved - total**2 / examples, 0))
    errors = (np.array([total, total - half, total + half]) / examples).T
    is_clear = np.zeros(len(total), bool)
    if is_paired:
        is_clear = _discoveries(np.trunc(total / effect), np.round(moved / effect))
    order = np.argsort(total / np.sqrt(np.maximum(moved, 1)), kind="stable")
    lists = []
    for places in (order[total[order] < -1e-6], order[total[order] > 1e-6][::-1]):
        place_of = dict(zip(candidates[places].tolist(), places.tolist(), strict=True))
        chosen = map(place_of.__getitem__, nodes.apart(place_of, hierarchy))
        lists.append(
            [
                BranchChange(
                    int(candidates[i]), int(examples[i]), Difference(*errors[i]), bool(is_clear[i])
                )
                for i in itertools.islice(chosen, _BRANCHES)
            ]
        )
    return lists


def _discoveries(total: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """McNemar's exact test of each branch, under the procedure of Benjamini and Hochberg."""
    from scipy.special import bdtr

    chances = 2 * bdtr((moved - abs(total)) / 2, moved.astype(int), 0.5)
    ascending = np.sort(chances)
    passing = ascending[ascending <= 0.05 * np.arange(1, len(chances) + 1) / len(chances)]
    return chances <= passing.max(initial=-1)


def same_levels(first: Hierarchy, second: Hierarchy) -> bool:
    """Whether every level groups the classes alike, whatever their order."""

    def groups(hierarchy: Hierarchy) -> Iterator[set[frozenset[str]]]:
        classes = np.array(hierarchy.classes, object)
        for level in hierarchy.levels:
            starts = np.flatnonzero(np.diff(level.group_ids)) + 1
            yield set(map(frozenset, np.split(classes[level.class_ids], starts)))

    return first == second or list(groups(first)) == list(groups(second))


def _interval(draws: np.ndarray | None) -> tuple[float, float]:
    if draws is None or np.isnan(draws).all():
        return np.nan, np.nan
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


def _same_examples(first: Results, second: Results) -> bool:
    first_labels, second_labels = (
        np.array(results.hierarchy.names, object)[results.arrays["labels"]]
        for results in (first, second)
    )
    if len({r.details.get("examples_digest") for r in (first, second)} - {None}) > 1:
        return False  # Hold-outs of other seeds can have the same labels at the same places.
    same_indices = np.array_equal(first.arrays["indices"], second.arrays["indices"])
    return same_indices and np.array_equal(first_labels, second_labels)


def _resample_means(first: np.ndarray, second: np.ndarray, seed: int) -> np.ndarray:
    """Draws of mean(second) - mean(first), where NaN marks an example that does not count."""
    values = np.stack([first, second], axis=1).astype(np.float64)
    counted = ~np.isnan(values)
    if np.array_equal(counted[:, 0], counted[:, 1]):
        values = (values - values[:, :1]).round(6)
    sums = _resampled_sums(np.hstack([np.where(counted, values, 0.0), counted]), seed)
    with np.errstate(invalid="ignore"):
        return sums[:, 1] / sums[:, 3] - sums[:, 0] / sums[:, 2]


def _resampled_sums(outcomes: np.ndarray, seed: int) -> np.ndarray:
    """The sums [resamples, columns] of outcomes [examples, columns]."""
    # Examples with equal outcomes are interchangeable, and there are few kinds of outcome. So a
    # resample is a multinomial draw over the kinds, at a cost that does not grow with the data.
    kinds, counts = np.unique(outcomes, axis=0, return_counts=True)
    resamples = RESAMPLES if len(kinds) <= 500 else COSTLY_RESAMPLES
    random = np.random.default_rng(seed)
    return np.concatenate(
        [
            random.multinomial(len(outcomes), counts / len(outcomes), size) @ kinds
            for size in _block_sizes(resamples, len(kinds))
        ]
    )


def _block_sizes(resamples: int, width: int) -> list[int]:
    size = max(1, _BLOCK // max(width, 1))
    return [min(size, resamples - start) for start in range(0, resamples, size)]


def _matches(results: Results, level: str) -> float:
    """What resampling a level costs. The largest results do not keep their matches."""
    matches = results.arrays.get(f"{level}/matches")
    return np.inf if matches is None else len(matches) + int(np.count_nonzero(matches))


def _resample_average_precision(
    first: Results | None, second: Results, levels: list[str], seed: int, resamples: int
) -> dict[str, np.ndarray]:
    """Draws of the second's AP, less that of any first."""
    images = len(second.arrays["images"])
    widest = max([images, *(len(second.arrays[f"{level}/scores"]) for level in levels)])
    groups = second.arrays.get("groups", np.arange(images))
    random, count = np.random.default_rng(seed), groups.max() + 1
    blocks: dict[str, list[np.ndarray]] = {level: [] for level in levels}
    for size in _block_sizes(resamples * bool(levels), widest):
        copies = random.multinomial(count, np.full(count, 1 / count), size).T.astype(np.int32)[
            groups
        ]
        for level in levels:
            before = 0 if first is None else average_precision(first, level, copies)
            blocks[level].append(average_precision(second, level, copies) - before)
    draws = {}
    for level in levels:
        by_iou = np.concatenate(blocks[level], axis=1)
        draws[f"{level}/AP"] = by_iou.mean(axis=0)
        draws[f"{level}/AP50"], draws[f"{level}/AP75"] = by_iou[0], by_iou[5]
    return draws


def average_precision(results: Results, level: str, copies: np.ndarray) -> np.ndarray:
    """COCO's AP [IoU thresholds, resamples], if image i stood `copies[i, r]` times in the data."""
    image, group = results.arrays[f"{level}/detections"].T
    order = np.lexsort((image, -results.arrays[f"{level}/scores"], group))
    image, group, matches = image[order], group[order], results.arrays[f"{level}/matches"][order]
    true = results.arrays[f"{level}/objects"]
    object_image, object_group = true[np.argsort(true[:, 1], kind="stable")].T.copy()
    total = np.zeros((matches.shape[1], copies.shape[1]))
    groups_present = np.zeros(copies.shape[1])
    for g in np.unique(object_group):
        rows, own = (slice(*np.searchsorted(ids, [g, g + 1])) for ids in (group, object_group))
        objects = copies[object_image[own]].sum(axis=0)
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
