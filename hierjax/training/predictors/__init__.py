"""A run's trained model, restored from its folder: a `network`, or an `estimator` on rows."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from hierjax.data.holdout.partition import Partition
from hierjax.data.new_inputs import NewInputs
from hierjax.evaluation.results import Results
from hierjax.io.taxonomies.revision import Revision
from hierjax.training.answers import Answers, Decision
from hierjax.training.tasks.task import NamedOutputs
from hierjax.unknown import AnyModel


class Predictor(Protocol):
    """What a `Run` needs from its model.

    Attributes:
      model: The NNX module or the fitted estimator.
      step: The step of the checkpoint, or None for an estimator.
    """

    model: Any
    step: int | None

    @property
    def scores(self) -> str:
        """Either "softmax" or "sigmoid"."""

    @property
    def has_saved_unknown(self) -> bool:
        """Whether the saved results hold a model of unseen classes, perhaps for other weights."""

    def unknown(self, results: Results | None = None) -> AnyModel | None:
        """The model of unseen classes in these `results`, or the saved one if it is up to date."""

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]: ...

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        """The weight that each class had in training, with shape [K]."""

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]: ...

    def probabilities(self, inputs: NewInputs) -> Iterator[NamedOutputs]: ...
