"""What an estimator keeps of its calibration rows, and the rules that it has made from them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.calibration import threshold_for
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy

_PREFIX = "held_out_"
_ARRAYS = ("probs", "labels", "groups", "embeddings")
_MAX_RULES = 16


@dataclasses.dataclass
class Calibration:
    """The model's outputs for its calibration rows.

    Attributes:
      examples: Those outputs or, from an older format, only each row's safe threshold.
      inference: The values of the parameters that change probabilities after `fit`.
      groups: Beside safe thresholds, how many groups their rows form.
    """

    examples: HeldOut | np.ndarray
    inference: list[Any]
    groups: int | None = None
    _rules: dict[AnswerOptions, AnswerRule] = dataclasses.field(default_factory=dict)

    def rule(
        self, hierarchy: Hierarchy, options: AnswerOptions, make: Callable[[HeldOut], AnswerRule]
    ) -> AnswerRule:
        """What `make` gives for the examples. It is made once for the same options."""
        assert options.accuracy is not None
        if not isinstance(self.examples, HeldOut):
            if options != AnswerOptions(accuracy=options.accuracy):
                raise InputError(
                    "This model was saved with what a plain accuracy needs and no more. Call "
                    "calibrate(X_val, y_val) again."
                )
            return AnswerRule(
                hierarchy, threshold_for(self.examples, options.accuracy, self.groups)
            )
        rule = self._rules.get(options) or make(self.examples)
        if rule.threshold < 1 and len(self._rules) < _MAX_RULES:  # One of 1 must warn every time.
            self._rules[options] = rule
        return rule

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rules": {}}

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entries of model.json, and its arrays."""
        document = {"calibrated_with": self.inference, "calibration_groups": self.groups}
        if not isinstance(self.examples, HeldOut):
            return document, {"safe": self.examples}
        arrays = {_PREFIX + name: getattr(self.examples, name) for name in _ARRAYS}
        return document, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def restored(
        cls, document: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> "Calibration | None":
        """Takes its own arrays out of `arrays`. None for a model that was not calibrated."""
        examples: Any = arrays.pop("safe", None)
        if f"{_PREFIX}probs" in arrays:
            examples = HeldOut._make([*(arrays.pop(_PREFIX + x, None) for x in _ARRAYS), 0.0])
        if examples is None:
            return None
        return cls(examples, document["calibrated_with"], document.get("calibration_groups"))
