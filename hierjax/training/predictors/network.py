"""A classifier or a detector, restored from a checkpoint."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import jax
import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import BatchRequest
from hierjax.data.holdout.partition import Partition
from hierjax.data.new_inputs import NewInputs
from hierjax.errors import InputError
from hierjax.evaluation.open_world import saved_placements
from hierjax.evaluation.results import Results
from hierjax.io.taxonomies.revision import Revision
from hierjax.models.weights import ModelDef, Weights, check_shapes
from hierjax.training.answers import Answers, Decision
from hierjax.training.logs import best_step, read_log
from hierjax.training.preemption import StopRequest
from hierjax.training.restore import stored_weights
from hierjax.training.run_folder import RunFolder
from hierjax.training.tasks.task import NamedOutputs, Task
from hierjax.unknown import AnyModel, GivenUnknown, UnknownModel
from hierjax.unknown.model import from_arrays

if TYPE_CHECKING:  # A command imports only the task that it needs, which shortens its start.
    from hierjax.training.eval_loop import EvalLoop
    from hierjax.training.tasks.classification import ClassificationTask
    from hierjax.training.tasks.detection import DetectionTask  # noqa: F401

T = TypeVar("T", bound=Task)

_log = logging.getLogger("hierjax")


class _RestoredNetwork(Generic[T]):
    """A task's model with a checkpoint's weights. Above a frozen backbone, that is the head."""

    def __init__(self, task: T, folder: RunFolder, checkpoint: str) -> None:
        self.task, self._folder = task, folder
        self._model_def = ModelDef(task.create_model)
        self.weights = self._model_def.zeros()
        self.step: int | None = devices.ask_main_host(lambda: self._restore(checkpoint))
        self.weights = jax.device_put(devices.copy_from_main_host(self.weights))
        self.model = self._model_def.merge(self.weights)
        self._jitted = functools.cache(self._jit)

    def _apply(self, function: Callable[..., Any], batch: object) -> Any:
        return self._jitted(function)(self.weights, batch)

    def _jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @jax.jit
        def applied(weights: Weights, batch: object) -> object:
            with devices.full_precision():
                return function(self._model_def.merge(weights), batch)

        return applied

    def _eval_loop(self, task: Task, config: GradientConfig) -> "EvalLoop":
        from hierjax.training.eval_loop import EvalLoop  # Prediction starts faster without it.

        if not len((partition := task.data.partition).evaluation):
            raise InputError(" ".join(partition.notes))
        return EvalLoop(task, self._model_def, config, StopRequest())

    def _restore(self, which: str) -> int:
        """Loads the weights, and returns their step."""
        folder, checkpoints = self._folder, self._folder.checkpoints
        if which == "latest":
            found = checkpoints.load_latest()
        else:
            metric = self.task.signature.primary_metric
            step = best_step(metric, read_log(folder.path), checkpoints.steps())
            found = None if step is None else (step, checkpoints.load(step))
        if found is None:
            kind = "checkpoint" if which == "latest" else "evaluated checkpoint"
            raise InputError(f"{folder.name} has no {kind} yet. Train it further first.")
        step, self.weights = found[0], stored_weights(found[1])
        check_shapes(self._model_def.shapes, self.weights)
        self.task.check_restored(self.weights)
        if step:  # A pretrained detector has taken no steps, and its folder may be temporary.
            _log.info("Restored %s at step %d.", folder.name, step)
        return step


class ClassifierPredictor(_RestoredNetwork["ClassificationTask"]):
    """A classifier as a `Predictor`. `is_edited` says that its code has changed since training."""

    def __init__(
        self, task: "ClassificationTask", folder: RunFolder, checkpoint: str, *, is_edited: bool
    ) -> None:
        super().__init__(task, folder, checkpoint)
        self._is_edited = is_edited

    @property
    def scores(self) -> str:
        self._trace()
        return self.task.scores

    def _trace(self) -> None:
        """Older runs did not store their kind of scores, which the task finds once it is traced."""
        if not self.task.signature.scores:
            example = self.task.data.evaluation.load(BatchRequest(np.zeros(1, int)))
            jax.eval_shape(self._jitted(self.task.predict), self.weights, example)

    @property
    def has_saved_unknown(self) -> bool:
        return self._saved_unknown[0] is not None

    def unknown(self, results: Results | None = None) -> AnyModel | None:
        if self.task.config.unknown is not None:
            return GivenUnknown()
        if results is not None:
            return from_arrays(results.arrays)
        model, step = self._saved_unknown
        is_current = step == self.step and not self._is_edited
        return model if model and (is_current or not self.task.learns_embeddings) else None

    @functools.cached_property
    def _saved_unknown(self) -> tuple[UnknownModel | None, int | None]:
        """The model in the folder's results, and their step. Several hosts fit it again instead."""
        if self.task.signature.kind == "classification" and jax.process_count() == 1:
            with contextlib.suppress(InputError):
                saved = Results.load(self._folder.path)
                return from_arrays(saved.arrays), saved.details.get("step")
        return None, None

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        is_balanced = self.task.config.balance_classes
        return np.ones(self.task.hierarchy.num_classes) if is_balanced else training_counts

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]:
        task = self.task
        task.data.placed |= devices.ask_main_host(lambda: saved_placements(self._folder.path))
        evaluate = self._eval_loop(task, task.config)
        self._trace()
        evaluator, weights = task.evaluator(revision, temperature), devices.replicate(self.weights)
        unknown = self.unknown() or evaluate.fit_unknown(weights)
        return evaluate(weights, evaluator, unknown), task.data.partition

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]:
        return (decision.answers(*outputs) for outputs in self.probabilities(inputs))

    def probabilities(self, inputs: NewInputs) -> Iterator[NamedOutputs]:
        return self.task.batches_of_probabilities(self._apply, inputs)


class DetectorPredictor(_RestoredNetwork["DetectionTask"]):
    """A detector as a `Predictor`. `Run` refuses a temperature for it."""

    has_saved_unknown = False

    @property
    def scores(self) -> str:
        return self.task.signature.scores

    def unknown(self, results: Results | None = None) -> None:
        """A detector has no model of unseen classes."""

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        return training_counts

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]:
        task = self.task if revision is None else self.task.revised(revision)
        evaluate = self._eval_loop(task, task.config)
        return evaluate(devices.replicate(self.weights)), task.data.partition

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]:
        yield Answers.of([*self.task.answers(self._apply, inputs, decision)])

    def probabilities(self, inputs: NewInputs) -> Iterator[NamedOutputs]:
        raise InputError("A detector has probabilities for boxes, not images. Use run.predict.")
