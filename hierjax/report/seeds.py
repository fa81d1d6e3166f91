"""Statistics over the seeds of an experiment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-9


class Mean(NamedTuple):
    """How many values there are, their mean, and its standard error."""

    count: int  # type: ignore[assignment]
    mean: float
    error: float

    @property
    def p_value(self) -> float:
        """Of the two-sided t-test against 0. On differences, that is the paired test.

        It is NaN for values that are all the same, which say nothing about their spread.
        """
        from scipy.special import stdtr

        if not self.error > _ROUNDING * abs(self.mean):
            return math.nan
        return float(2 * stdtr(self.count - 1, -abs(self.mean) / self.error))


def mean_and_error(values: Sequence[float] | np.ndarray) -> Mean:
    """Of the values that are not NaN."""
    known = np.asarray(values, float)
    count = len(known := known[~np.isnan(known)])
    error = known.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    return Mean(count, float(known.mean()) if count else math.nan, float(error))
