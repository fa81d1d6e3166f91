"""The interface between the training loop and a task, such as classification or detection."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import nnx

from hierjax.data.batches import Batch, Examples
from hierjax.data.holdout.partition import Partition
from hierjax.evaluation.results import Evaluator
from hierjax.hierarchy import Hierarchy
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.signature import Signature
from hierjax.unknown import AnyModel

# `apply(function, batch)` returns `function(model, batch)` for the trained model. Each function is
# compiled once, so pass a method rather than a new lambda.
Apply = Callable[[Callable[..., Any], object], Any]
# `predictions(examples, title)` yields the indices of each batch, and `Task.predict` for them.
Predictions = Callable[[Examples, str], Iterator[tuple[np.ndarray, Any]]]


class NamedOutputs(NamedTuple):
    """A classifier's outputs for a batch of new inputs. Rows beyond the names are padding."""

    names: Sequence[str]
    probabilities: np.ndarray
    embeddings: np.ndarray | None


class TaskData(Protocol):
    """A task's examples. No file is read until one of these properties is used."""

    @property
    def partition(self) -> Partition: ...

    @property
    def train(self) -> Examples: ...

    @property
    def evaluation(self) -> Examples: ...

    @property
    def evaluation_files(self) -> Sequence[str]:
        """The file of each example in the evaluation source, if results are to name them."""


class Donor(NamedTuple):
    """The run that `init_from` names: its weights, its classes and its model's settings."""

    weights: Weights
    classes: Sequence[str]
    model: dict[str, Any]


class StepContext(NamedTuple):
    """What a loss may use beside its batch.

    Attributes:
      step: The number of steps that are done.
      teacher: The model with the moving average of its weights, if the run keeps one.
    """

    step: jax.Array | np.int32 = np.int32(0)
    teacher: nnx.Module | None = None


FIRST_STEP = StepContext()


class Task(Protocol):
    """Ties data, a model, a loss and an evaluator together."""

    @property
    def hierarchy(self) -> Hierarchy: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def data(self) -> TaskData: ...

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> nnx.Module:
        """The network. All its variables are saved, and `nnx.Param`s are trained."""

    def check(self, model_def: ModelDef) -> None:
        """Refuses, before training, parts that do not fit one another."""

    def starting_weights(self, donor: Donor | None = None) -> tuple[Weights, Weights]:
        """The initial weights that come from the data or a file, and the donor's usable ones.

        The donor's class layers are usable only if it has the same classes.
        """

    def check_restored(self, weights: Weights) -> None:
        """Refuses saved weights if something that they depend on, such as a backbone, changed."""

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        """Augments one device's share of a batch. It runs inside `devices.pmap`."""

    def loss(
        self, model: nnx.Module, batch: Batch, keys: jax.Array, context: StepContext = FIRST_STEP
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The loss of one device's examples, and scalars to log, given a key per example."""

    def predict(self, model: nnx.Module, batch: Batch) -> object:
        """A tree of arrays with one row per example, for the evaluator."""

    def evaluator(self) -> Evaluator: ...

    def fit_unknown(self, predictions: Predictions) -> AnyModel | None:
        """Fits the model of unseen classes on the training data, if the task can have one."""
