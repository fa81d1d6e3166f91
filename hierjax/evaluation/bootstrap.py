"""The bootstrap over groups of related examples, which every resampled interval comes from."""

from collections.abc import Callable

import numpy as np

Interval = tuple[float, float]
Statistic = Callable[[np.ndarray], np.ndarray]

NO_INTERVAL = (np.nan, np.nan)

_MAX_RESAMPLES, _MIN_RESAMPLES = 10_000, 1000
_DRAW_BUDGET = 500_000  # Random numbers. Past this, there are fewer resamples.
_BLOCK_VALUES = 1 << 22
_FEW_GROUPS = 50
_BINOMIAL_COST, _CALL_COST = 8, 1500  # As many uniform random integers take as long.


def resample(
    statistic: Statistic,
    groups: np.ndarray,
    *,
    values: np.ndarray | None = None,
    resamples: int = _MAX_RESAMPLES,
    width: int = 0,
    seed: int = 0,
) -> np.ndarray:
    """A statistic [resamples, ...] on resamples of the examples, drawn in whole groups.

    A few groups can agree by chance, which would make an interval too narrow. So with few groups,
    single examples are resampled too, and each entry of the statistic keeps the wider draws.

    Args:
      statistic: Takes a block of resamples as weights [block, examples], which say how often each
        example was drawn, and gives [block, ...].
      groups: [examples], the group of each example. For unrelated examples, all differ.
      values: [examples, columns]. If given, the statistic takes each resample's sums of these
        [block, columns] in place of the weights, which is much faster for few distinct rows.
      resamples: How many at most. Large data get fewer, but at least 1,000.
      width: How many numbers the statistic holds for each resample, which limits a block.
      seed: The same seed and groups give the same resamples.
    """

    def draw(groups: np.ndarray) -> np.ndarray:
        if values is None:
            copies = np.ones(groups.max() + 1, int)
        else:
            sums, copies = _distinct_sums(values, groups)
        count = min(resamples, max(_DRAW_BUDGET // len(copies), _MIN_RESAMPLES))
        block = max(_BLOCK_VALUES // max(width, len(groups if values is None else copies)), 1)
        random, blocks = np.random.default_rng(seed), []
        for start in range(0, count, block):
            drawn = _draw_counts(copies, min(block, count - start), random)
            with np.errstate(invalid="ignore", divide="ignore"):
                blocks.append(statistic(drawn[:, groups] if values is None else drawn @ sums))
        return np.concatenate(blocks)

    distinct, numbered = np.unique(groups, return_inverse=True)
    draws = draw(numbered)
    if len(distinct) < min(len(groups), _FEW_GROUPS):
        single = draw(np.arange(len(groups)))
        spread, single_spread = (np.ma.masked_invalid(x).std(axis=0) for x in (draws, single))
        count = min(len(draws), len(single))
        draws = np.where(np.ma.filled(single_spread > spread, False), single[:count], draws[:count])
    return draws


def _draw_counts(copies: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """How often [size, rows] each row is drawn, where row i stands for `copies[i]` groups.

    Both ways give the same multinomial distribution, and the faster one is taken.
    """
    total = copies.sum()
    if total + _CALL_COST > _BINOMIAL_COST * len(copies):
        return random.multinomial(total, copies / total, size)
    rows = np.repeat(np.arange(len(copies)), copies)
    draws = (rows[random.integers(total, size=total)] for _ in range(size))
    return np.array([np.bincount(drawn, minlength=len(copies)) for drawn in draws])


def _distinct_sums(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct sums [rows, columns] of a group's values, and how many groups have each.

    Groups with equal sums are interchangeable, so a resample need only say how often each row is
    drawn. That takes a time that does not grow with the data.
    """
    # Single precision merges sums that differ only by rounding.
    sums = np.array([np.bincount(groups, column) for column in values.T], np.float32).T
    sums = sums[np.lexsort(sums.T)]
    starts = np.flatnonzero(np.append(True, (sums[1:] != sums[:-1]).any(axis=1)))
    return sums[starts].astype(np.float64), np.diff(starts, append=len(sums))


def percentile_interval(draws: np.ndarray) -> Interval:
    """The central 95% of the draws that are not NaN."""
    if np.isnan(draws).all():
        return NO_INTERVAL
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


def interval_of_ratio(
    numerators: np.ndarray, denominators: np.ndarray, groups: np.ndarray, seed: int = 0
) -> Interval:
    """Of sum(numerators) / sum(denominators), where each example has one of both."""
    values = np.stack([numerators, denominators], axis=1)
    draws = resample(lambda sums: sums[:, 0] / sums[:, 1], groups, values=values, seed=seed)
    return percentile_interval(draws)


def interval_of_mean(values: np.ndarray, groups: np.ndarray, seed: int = 0) -> Interval:
    """Of the mean of `values`, where NaN marks an example that does not count."""
    if (counted := ~np.isnan(values)).sum() < 2:
        return NO_INTERVAL
    return interval_of_ratio(values[counted], np.ones(counted.sum()), groups[counted], seed)


def interval_of_difference(
    first: np.ndarray, second: np.ndarray, groups: np.ndarray, seed: int = 0
) -> Interval:
    """Of mean(second) - mean(first) on the same resamples. NaN is as in `interval_of_mean`."""
    pairs = np.stack([first, second], axis=1).astype(np.float64)
    counted = ~np.isnan(pairs)
    if np.array_equal(*counted.T):  # Differences have fewer distinct values than pairs.
        return interval_of_mean(pairs[:, 1] - pairs[:, 0], groups, seed)

    def difference(sums: np.ndarray) -> np.ndarray:
        return sums[:, 1] / sums[:, 3] - sums[:, 0] / sums[:, 2]

    values = np.hstack([np.where(counted, pairs, 0), counted])
    return percentile_interval(resample(difference, groups, values=values, seed=seed))
