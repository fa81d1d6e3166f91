"""Labels that scikit-learn's wrappers have renumbered.

`VotingClassifier`, `StackingClassifier` and their like hand their members 0, 1, 2, ... in place of
`y`. Only the caller tells such numbers from the numeric labels of a taxonomy.
"""

import sys
import traceback
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from hierjax.errors import InputError

_RENUMBERING_MODULES = {
    *(f"sklearn.ensemble.{name}" for name in ("_voting", "_stacking", "_bagging", "_base")),
    "sklearn.multiclass",
}
_IN_ORDER_AS_TEXT = 10  # As text, "10" sorts before "2".


def _are_numbers(y: Iterable[object]) -> bool:
    """Whether `y` is one whole number per row."""
    is_flat = len(getattr(y, "shape", (0,))) == 1 and hasattr(y, "__len__")
    return is_flat and all(isinstance(label, int | np.integer) for label in y)


def with_names(y: Iterable[object], classes: Sequence[Hashable]) -> Iterable[object]:
    """Replaces indices into `classes` by their names. Other labels stay as they are."""
    if not _are_numbers(y):
        return y
    numbers = np.asarray(y, int)
    if {*map(str, numbers)} <= {*map(str, classes)} and not _is_called_by_renumbering_wrapper():
        return numbers.astype(str)  # They are labels themselves.
    if (outside := numbers[(numbers < 0) | (numbers >= len(classes))]).size:
        raise InputError(
            f"With classes=, a number in y indexes that list, from 0 to {len(classes) - 1}, "
            f"but y has {outside[0]}."
        )
    return np.array(list(map(str, classes)))[numbers]


def check_not_renumbered(y: Iterable[object], names: Sequence[str]) -> None:
    """Refuses numbers that come from a wrapper. `names` are all those of the taxonomy."""
    if not (_are_numbers(y) and _is_called_by_renumbering_wrapper()):
        return
    numbers = {name for name in names if name.lstrip("-").isdecimal()}
    is_unchanged = numbers == {*map(str, y)} == {*map(str, range(len(numbers)))}
    if not (is_unchanged and len(numbers) <= _IN_ORDER_AS_TEXT):
        raise InputError(
            "A scikit-learn wrapper has replaced the labels by 0, 1, 2, ..., which no longer say "
            "where each class lies in the taxonomy. Give the estimator classes=numpy.unique(y)."
        )


def check_all_are_classes(labels: int, classes: int) -> None:
    """A wrapper takes a column of probabilities for each label, so none may be coarse."""
    if classes < labels and _is_called_by_renumbering_wrapper():
        raise InputError(
            "y has coarse labels, and this scikit-learn wrapper takes every label for a class. "
            "Use the estimator alone, or give it inner_labels='class'."
        )


def _is_called_by_renumbering_wrapper() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        is_fold = module.startswith("sklearn.") and frame.f_code.co_name == "_fit_and_predict"
        if module in _RENUMBERING_MODULES or (is_fold and frame.f_locals["method"] != "predict"):
            return True
    return False
