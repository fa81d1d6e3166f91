"""Paired comparison of two results: the difference in each metric, and in each branch."""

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
"""Detections plus their matches, over both results. Levels past this budget get no interval."""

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
    families = {baseline.family, other.family}
    is_paired = families == {"classification"} and _same_examples(baseline, other)
    intervals: dict[str, Interval] = {}
    if is_paired:
        for metric in metrics:
            first, second = baseline.per_example(metric), other.per_example(metric)
            if first is not None and second is not None:
                interval = interval_of_difference(first, second, baseline.groups, seed)
                intervals[metric.name] = interval
    elif families == {"detection"}:
        intervals = _ap_differences(baseline, other, metrics, seed, notes)
    elif families == {"classification"}:
        notes.append("The examples differ, so there is no paired interval.")
    else:
        notes.append("These metrics are not means over examples, so they get no paired interval.")
    differences = {
        key: Difference(other.metrics[key] - baseline.metrics[key], *intervals.get(key, ()))
        for key in (metric.name for metric in metrics)
    }
    changes = _branch_changes(baseline, other, is_paired)
    better = [change for change in changes if change.error.value < 0]
    worse = [change for change in reversed(changes) if change.error.value > 0]
    return Comparison(
        differences, notes, *(_first_disjoint(x, baseline.hierarchy) for x in (better, worse))
    )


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


def _branch_changes(baseline: Results, other: Results, is_paired: bool) -> list[BranchChange]:
    """The branches whose error changed, from the clearest fall to the clearest rise."""
    hierarchy, before, after = baseline.hierarchy, *map(nodes.node_metrics, (baseline, other))
    if before is None or after is None:
        return []
    branches = nodes.branches(before.examples, hierarchy)
    examples = before.examples[branches]
    # In each branch, `net` is the change in the number of mistakes, and `flips` counts both ways.
    if is_paired:
        change = wrong_answers(other).astype(float) - wrong_answers(baseline)
        labels, effect = baseline.arrays["labels"], design_effect(baseline, change)
        net, flips = (
            nodes.sum_below(labels, x, hierarchy)[branches] for x in (change, abs(change))
        )
        half = Z_95 * np.sqrt(effect * np.maximum(flips - net**2 / examples, 0))
        is_clear = _discoveries(np.trunc(net / effect), np.round(flips / effect))
    elif hierarchy == other.hierarchy and np.array_equal(before.examples, after.examples):
        # Objects and pixels of one image are not independent, so their changes get no test.
        net, flips = np.nan_to_num((after.error - before.error)[branches] * examples), examples
        half, is_clear = np.nan, np.zeros(len(branches), bool)
    else:
        return []
    errors = (np.array([net, net - half, net + half]) / examples).T
    return [
        BranchChange(int(branches[i]), int(examples[i]), Difference(*errors[i]), bool(is_clear[i]))
        for i in np.argsort(net / np.sqrt(np.maximum(flips, 1)), kind="stable")
        if abs(net[i]) > 1e-6
    ]


def _first_disjoint(changes: Sequence[BranchChange], hierarchy: Hierarchy) -> list[BranchChange]:
    """The first few changes whose branches share no class."""
    chosen: list[BranchChange] = []
    is_taken = np.zeros(hierarchy.num_classes, bool)
    for change in changes:
        if len(chosen) < _BRANCHES:
            classes = hierarchy.classes_under(change.node)
            if not is_taken[classes].any():
                is_taken[classes] = True
                chosen.append(change)
    return chosen


def _discoveries(net: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """McNemar's exact test of each branch, under the procedure of Benjamini and Hochberg."""
    from scipy.special import bdtr

    p_values = 2 * bdtr((flips - abs(net)) / 2, flips.astype(int), 0.5)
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
