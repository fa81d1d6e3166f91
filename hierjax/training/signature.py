"""What a model takes and gives, which a run stores so that nothing is inferred later."""

import dataclasses

from hierjax.data.sources import InputSpec
from hierjax.evaluation.registry import KINDS, Metric


@dataclasses.dataclass(frozen=True)
class Signature:
    """The kinds of a model's labels, scores and inputs.

    Attributes:
      kind: "classification" for one label per example, "multilabel" for a list, "segmentation" for
        one per pixel, "detection" for boxes, or "hcoc". It is also the kind of the results.
      scores: "softmax" or "sigmoid". It is empty until the model has been traced.
      inputs: The shape and type of an input, where the settings do not give them.
    """

    kind: str = "classification"
    scores: str = ""
    inputs: InputSpec | None = None

    @property
    def primary_metric(self) -> Metric:
        """The metric that picks the best checkpoint."""
        return KINDS[self.kind].primary
