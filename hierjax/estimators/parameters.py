"""What each parameter of an estimator may be."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hierjax.errors import InputError, suggest


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]
    words: Collection[str | None] = ()  # Values that are allowed besides.

    def or_else(self, *words: str | None) -> "Rule":
        named = "".join(f" or {word!r}" for word in words if word is not None)
        return Rule(self.wanted + named, self.holds, (*self.words, *words))


def one_of(words: Collection[str]) -> Rule:
    return Rule(f"one of {', '.join(map(repr, words))}", lambda _: False, words)


def whole(least: int) -> Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and real(least).holds(value)

    return Rule(f"a whole number of at least {least}", holds)


def real(least: float, below: float = math.inf) -> Rule:
    def holds(value: Any) -> bool:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return is_number and least <= value < below

    return Rule(f"a number of at least {least}" + f" and below {below}" * (below < math.inf), holds)


def tuple_of(rule: Rule, wanted: str) -> Rule:
    def holds(value: Any) -> bool:
        is_tuple = isinstance(value, Sequence) and not isinstance(value, str)
        return is_tuple and all(map(rule.holds, value))

    return Rule(wanted, holds)


SHARED = {
    "hidden_layer_sizes": tuple_of(whole(1), "a tuple of widths, such as (64,) or (128, 128)"),
    "steps": whole(1).or_else(None),
    "batch_size": whole(1),
    "learning_rate": real(1e-12).or_else(None),
    "weight_decay": real(0).or_else(None),
    "noise": real(0).or_else(None),
    "class_weight": Rule(
        "a dict from labels to weights of at least 0",
        lambda value: isinstance(value, Mapping) and all(map(real(0).holds, value.values())),
    ).or_else("balanced", None),
    "column_kinds": Rule(
        "a dict from columns to 'number', 'category' or 'text'",
        lambda value: isinstance(value, Mapping),
    ).or_else(None),
    "classes": Rule(
        "a list of names", lambda value: np.ndim(value) == 1 and len(set(value)) == len(value)
    ).or_else(None),
    "accuracy": Rule("a share above 0 and below 1, such as 0.95", real(1e-9, 1).holds).or_else(
        None
    ),
}


def check_parameters(rules: Mapping[str, Rule], **parameters: Any) -> None:
    """Raises `InputError` for the first value that cannot work."""
    for name, value in parameters.items():
        if (rule := rules.get(name)) is None:
            continue
        if not ((isinstance(value, str | None) and value in rule.words) or rule.holds(value)):
            hint = suggest(str(value), filter(None, rule.words))
            raise InputError(f"{name} must be {rule.wanted}, not {value!r}.{hint}")
