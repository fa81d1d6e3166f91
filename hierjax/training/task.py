"""What the training loop asks of a task. It never asks which task it has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from flax import nnx

from hierjax.config.common import GradientConfig, HierarchyConfig
from hierjax.data.batches import Batch, Examples
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past
from hierjax.data.new_inputs import NewInputs
from hierjax.data.sources import InputSpec
from hierjax.errors import InputError
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.answers import Answer, Decision

# `apply(function, batch)` is `function(model, batch)` on the trained model, jitted once per
# function, so it takes a method rather than a new lambda.
Apply = Callable[[Callable[..., Any], Any], Any]


class Evaluator(Protocol):
    """Adds up predictions on the host."""

    def add(self, indices: np.ndarray, outputs: Any) -> None:
        """Takes what `predict` gave for these evaluation examples, in NumPy and without padding."""

    def result(self) -> Results:
        """The figures over all that was added."""


class Task(Protocol):
    """Ties data, a model, a loss and an evaluator together. See `create_task`."""

    @property
    def hierarchy(self) -> Hierarchy: ...

    @property
    def partition(self) -> Partition: ...

    @property
    def train_examples(self) -> Examples: ...

    @property
    def eval_examples(self) -> Examples: ...

    @property
    def input_spec(self) -> InputSpec | None:
        """What an input is like, where the settings do not tell."""

    @property
    def has_several_labels(self) -> bool:
        """Whether an example has a list of labels. It reads the data."""

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> Any:
        """The network. All its variables are saved, and `nnx.Param`s are trained."""

    def check(self, model_def: ModelDef) -> None:
        """Refuses, before training, parts that do not fit one another."""

    def weights_from_data(self) -> Weights:
        """The weights of a new model that depend on the data, by name."""

    def check_restored(self, weights: Weights) -> None:
        """Refuses saved weights that rest on something which has changed since."""

    def depends_on_classes(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether a weight is tied to the classes and their order."""

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        """One device's share of a batch, as it is trained on. It runs inside `devices.pmap`."""

    def loss(self, model: Any, batch: Batch, keys: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        """The loss of one device's examples, and scalars to log, given a key per example."""

    def predict(self, model: Any, batch: Batch) -> Any:
        """A tree of arrays with one row per example, for the evaluator."""

    def evaluator(self) -> Evaluator: ...

    def score(self, metrics: Mapping[str, float]) -> tuple[str, float]:
        """The name of the metric that picks the best checkpoint, and a score: higher is better."""

    def answers(self, apply: Apply, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        """Answers for a user's own inputs."""


def create_task(
    config: GradientConfig,
    hierarchy: Hierarchy | None = None,
    past: Past = NEW_RUN,
    input_spec: InputSpec | None = None,
) -> Task:
    """The task that `config` describes, with its data divided as its `past` asks.

    Without a hierarchy it fits the configured one to its data. A restored run passes its own, and
    then the task touches the data only when asked for examples.
    """
    options: Any = config
    if config.task == "detection":
        from hierjax.training.detection import DetectionTask

        return DetectionTask(options, hierarchy, past)
    from hierjax.training.classification import ClassificationTask

    return ClassificationTask(options, hierarchy, past, input_spec)


def open_taxonomy(config: HierarchyConfig, fallback: Any = None) -> TaxonomySource:
    """The taxonomy that the settings name, or else the `fallback` that came with the data."""
    if not config.source and fallback is None:
        raise InputError("Name the taxonomy, with --config.hierarchy.source=FILE.")
    return TaxonomySource(
        config.source or fallback,
        format=config.format,
        columns=config.columns,
        header=config.header,
    )


def fit_hierarchy(
    config: HierarchyConfig, names: Sequence[str], fallback: Any = None
) -> tuple[Hierarchy, np.ndarray]:
    """The hierarchy over the labels `names`, and the node of each."""
    taxonomy = open_taxonomy(config, fallback)
    return taxonomy.for_labels(names, cut=config.cut or None, inner_labels=config.inner_labels)
