"""What a user can ask of the answers."""

import dataclasses
from collections.abc import Collection

import numpy as np

from hierjax import calibration, checks, decoding
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.label_index import Label
from hierjax.kernels import sets

DEFAULT_THRESHOLD = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """What the answers should be like.

    Attributes:
      threshold: The probability that a node must exceed. The default is 0.5.
      accuracy: In place of a threshold, the share of answers that must be right.
      unseen: The share of inputs from classes that training lacks. None estimates it.
      balanced: Whether every class counts the same, however rare it was in training.
      only: The nodes, by name or path, whose classes can occur. None is all.
      max_nodes: How many nodes an answer may have. It is right if one of them holds the label.
      temperature: What the logits are divided by.
    """

    threshold: float | None = None
    accuracy: float | None = None
    unseen: float | None = None
    balanced: bool = False
    only: Collection[Label] | None = None
    max_nodes: int = 1
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if self.threshold is not None:
            checks.check_number(self.threshold, "threshold", low=0, high=1)
        if self.accuracy is not None:
            calibration.check_accuracy(self.accuracy)
            if self.threshold is not None:
                raise InputError("Give a threshold or an accuracy, not both.")
        if self.unseen is not None and not 0 <= checks.check_number(self.unseen, "unseen") < 1:
            raise InputError(
                f"unseen is a share from 0 to below 1, such as 0.2, not {self.unseen}."
            )
        if not isinstance(self.balanced, bool | np.bool_):
            raise InputError(f"balanced is True or False, not {self.balanced!r}.")
        if self.only is not None:
            if isinstance(self.only, str) or not isinstance(self.only, Collection):
                raise InputError(f"only is a list of names, not {self.only!r}.")
            if not len(self.only):
                raise InputError("only names no node, so nothing could be answered.")
            names = (tuple(name) if isinstance(name, list) else name for name in self.only)
            object.__setattr__(self, "only", tuple(names))
        decoding.check_max_nodes(self.max_nodes)
        if self.max_nodes > 1 and self.accuracy is None:
            raise InputError("An answer of several nodes needs an accuracy, such as 0.95.")
        checks.check_number(self.temperature, "temperature", low=1e-30)


def classes_in(
    only: Collection[Label] | None, hierarchy: Hierarchy, *, quiet: bool = False
) -> np.ndarray:
    """[K]: whether each class is at or below one of these names or paths. None marks all."""
    if only is None:
        return np.ones(hierarchy.num_classes, bool)
    is_listed = np.zeros(hierarchy.num_nodes)
    is_listed[index_of(hierarchy).nodes(only, lambda _: "only", quiet=quiet)] = 1
    return (sets.ancestors(hierarchy) @ is_listed)[: hierarchy.num_classes] > 0
