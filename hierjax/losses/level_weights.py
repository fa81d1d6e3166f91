"""The level weights of Shkodrani et al. (2021)."""

import math
import numbers

from hierjax.checks import check_number
from hierjax.errors import InputError


def leaf_focused_weights(n: int) -> tuple[float, ...]:
    """Weights for `n` levels: 0.7 for the classes, and the rest shared equally.

    Example:
        >>> [round(weight, 2) for weight in leaf_focused_weights(4)]
        [0.7, 0.1, 0.1, 0.1]
    """
    return _share_the_rest(n, 0.7, 0.3)


def hierarchy_focused_weights(n: int) -> tuple[float, ...]:
    """Weights for `n` levels: 0.1 for the classes, and the rest shared equally.

    Example:
        >>> hierarchy_focused_weights(3)
        (0.1, 0.45, 0.45)
    """
    return _share_the_rest(n, 0.1, 0.9)


def exponential_weights(n: int, alpha: float) -> tuple[float, ...]:
    """Weights for `n` levels: exp(-alpha l) for level l. They are not normalised.

    Example:
        >>> [round(weight, 2) for weight in exponential_weights(3, 0.5)]
        [1.0, 0.61, 0.37]
    """
    _check_count(n)
    alpha = check_number(alpha, "alpha")
    return tuple(math.exp(-alpha * level) for level in range(n))


def _share_the_rest(n: int, first: float, rest: float) -> tuple[float, ...]:
    _check_count(n)
    return (1.0,) if n == 1 else (first, *[rest / int(n - 1)] * (n - 1))


def _check_count(n: object) -> None:
    if not isinstance(n, numbers.Integral) or int(n) < 1:
        raise InputError(f"n must be a number of levels, such as len(hierarchy.levels), not {n!r}.")
