"""Paired comparison of two results: the difference in each metric, and in each branch."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hierjax.evaluation import nodes
from hierjax.evaluation.bootstrap import Interval, interval_of_difference
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.detection.average_precision import ap_intervals, resampling_cost
from hierjax.evaluation.intervals import Z_95, design_effect
from hierjax.evaluation.registry import TOP1_ERROR, Metric
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy

MAX_MATCHES = 1_000_000
"""Detections plus their matches, over both results. Levels get an interval while this lasts."""

_AP_RESAMPLES = 1000
_BRANCHES = 3


class Difference(NamedTuple):
    """A metric of one result minus that of the baseline, with its 95% percentile interval."""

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


def compare(baseline: Results, other: Results, *, seed: int = 0) -> Comparison:
    """Every metric of `other` minus that of `baseline`, with a 95% interval where there is one.

    Both results are scored on the same resamples of the examples (for AP, of the images), so the
    interval covers the sampling of the test set. It does not cover the randomness of training.
    """
    metrics = [x for x in map(baseline.metric, baseline.metrics) if other.value(x) is not None]
    notes = []
    if not same_levels(baseline.hierarchy, other.hierarchy):
        metrics = [x for x in metrics if x == TOP1_ERROR or x.level == 0]
        notes.append("The hierarchies differ, so only metrics on the classes are compared.")
    families, is_paired = {baseline.family, other.family}, False
    intervals: dict[str, Interval] = {}
    if families == {"detection"}:
        intervals = _ap_differences(baseline, other, metrics, seed, notes)
    elif families != {"classification"}:
        notes.append("These metrics are not means over examples, so they get no paired interval.")
    elif is_paired := _same_examples(baseline, other):
        for metric in metrics:
            first, second = baseline.per_example(metric), other.per_example(metric)
            if first is not None and second is not None:
                intervals[metric.name] = interval_of_difference(
                    first, second, baseline.groups, seed
                )
    else:
        notes.append("The examples differ, so there is no paired interval.")
    differences = {
        key: Difference(other.metrics[key] - baseline.metrics[key], *intervals.get(key, ()))
        for key in (metric.name for metric in metrics)
    }
    return Comparison(differences, notes, *_branch_changes(baseline, other, is_paired))


def _ap_differences(
    baseline: Results, other: Results, metrics: Sequence[Metric], seed: int, notes: list[str]
) -> dict[str, Interval]:
    """The intervals of as many levels as are affordable. `notes` gains why any are absent."""
    if not np.array_equal(baseline.arrays["images"], other.arrays["images"]):
        notes.append("The images differ, so there is no paired interval.")
        return {}
    levels = sorted({metric.level for metric in metrics if metric.level is not None})
    costs = np.cumsum([resampling_cost(baseline, x) + resampling_cost(other, x) for x in levels])
    if (count := int(np.sum(costs <= MAX_MATCHES))) < len(levels):
        notes.append(f"From level {count} up, there are too many detections to resample.")
    return ap_intervals(other, levels[:count], _AP_RESAMPLES, baseline=baseline, seed=seed)


def _branch_changes(baseline: Results, other: Results, is_paired: bool) -> list[list[BranchChange]]:
    """The disjoint branches whose error fell most significantly, and those where it rose."""
    hierarchy, before, after = baseline.hierarchy, *map(nodes.node_metrics, (baseline, other))
    if before is None or after is None:
        return []
    if is_paired:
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
    half = Z_95 * np.sqrt(effect * np.maximum(moved - total**2 / examples, 0))
    errors = (np.array([total, total - half, total + half]) / examples).T
    is_clear = np.zeros(len(total), bool)
    if is_paired:
        is_clear = _discoveries(np.trunc(total / effect), np.round(moved / effect))
    order = np.argsort(total / np.sqrt(np.maximum(moved, 1)), kind="stable")
    lists = []
    for indices in (order[total[order] < -1e-6], order[total[order] > 1e-6][::-1]):
        index_of = dict(zip(candidates[indices].tolist(), indices.tolist(), strict=True))
        chosen = map(index_of.__getitem__, nodes.apart(index_of, hierarchy))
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

    p_values = 2 * bdtr((moved - abs(total)) / 2, moved.astype(int), 0.5)
    ascending = np.sort(p_values)
    passing = ascending[ascending <= 0.05 * np.arange(1, len(p_values) + 1) / len(p_values)]
    return p_values <= passing.max(initial=-1)


def same_levels(first: Hierarchy, second: Hierarchy) -> bool:
    """Whether every level groups the classes alike, whatever their order."""

    def groups(hierarchy: Hierarchy) -> Iterator[set[frozenset[str]]]:
        classes = np.array(hierarchy.classes, object)
        for level in hierarchy.levels:
            starts = np.flatnonzero(np.diff(level.group_ids)) + 1
            yield set(map(frozenset, np.split(classes[level.class_ids], starts)))

    return first == second or list(groups(first)) == list(groups(second))


def _same_examples(first: Results, second: Results) -> bool:
    first_labels, second_labels = (
        np.array(results.hierarchy.names, object)[results.arrays["labels"]]
        for results in (first, second)
    )
    if len({r.details.get("examples_digest") for r in (first, second)} - {None}) > 1:
        return False  # Hold-outs of other seeds can have the same labels at the same indices.
    same_indices = np.array_equal(first.arrays["indices"], second.arrays["indices"])
    return same_indices and np.array_equal(first_labels, second_labels)
