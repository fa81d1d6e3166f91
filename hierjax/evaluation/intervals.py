"""The 95% interval of each metric of one result."""

from weakref import WeakKeyDictionary

import numpy as np

from hierjax.evaluation.bootstrap import NO_INTERVAL, Interval, interval_of_mean
from hierjax.evaluation.detection.average_precision import ap_intervals, resampling_cost
from hierjax.evaluation.registry import PROPORTION
from hierjax.evaluation.results import Results

Z_95 = 1.959964

_AP_RESAMPLES = 200
_MAX_MATCHES = 300_000
_MATCHES_PER_CLASS = 300  # What a class costs to resample, however few detections it has.
# A report asks several times for a level's intervals, which may take seconds.
_AP_INTERVALS: WeakKeyDictionary[Results, dict[int, dict[str, Interval]]] = WeakKeyDictionary()


def interval_of(results: Results, key: str) -> Interval:
    """The 95% interval of a metric over other samples of the examples, or NaN if it has none."""
    if stored := results.details.get("intervals", {}).get(key):
        low, high = (np.nan if end is None else end for end in stored)
        return low, high
    metric = results.metric(key)
    if results.kind == "detection" and metric.level is not None:
        return _level_ap_intervals(results, metric.level).get(key, NO_INTERVAL)
    values = results.per_example(metric)
    if values is None or np.isnan(values).all():
        return NO_INTERVAL
    if metric.unit == PROPORTION:
        count = np.sum(~np.isnan(values)) / design_effect(results, values)
        return wilson_interval(np.nanmean(values), count)
    return interval_of_mean(values, results.groups)


def wilson_interval(proportion: float, count: float) -> Interval:
    """The interval of a proportion of `count` independent examples. It holds near 0 and 1 too."""
    spread = Z_95**2 / count
    half = np.sqrt(spread * proportion * (1 - proportion) + spread**2 / 4)
    low, high = (proportion + spread / 2 + np.array([-half, half])) / (1 + spread)
    return max(float(low), 0.0), min(float(high), 1.0)


def design_effect(results: Results, values: np.ndarray | None = None) -> float:
    """By what factor related examples raise the variance of a mean (Kish, 1965).

    Without each example's `values`, those of one group are taken to be the same.
    """
    groups = results.groups
    if values is not None and not np.isnan(values).all():
        residuals = np.nan_to_num(values - np.nanmean(values))
        if residuals.any():
            return max(np.square(np.bincount(groups, residuals)).sum() / (residuals @ residuals), 1)
    return float(np.square(np.bincount(groups)).sum() / len(groups))


def _level_ap_intervals(results: Results, level: int) -> dict[str, Interval]:
    by_level = _AP_INTERVALS.setdefault(results, {})
    if level not in by_level:
        cost = resampling_cost(results, level) + _MATCHES_PER_CLASS * results.hierarchy.num_classes
        is_affordable = cost <= _MAX_MATCHES
        by_level[level] = ap_intervals(results, [level], _AP_RESAMPLES) if is_affordable else {}
    return by_level[level]
