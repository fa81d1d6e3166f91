"""A run's trained model, restored from its folder: a network, or an estimator on rows."""

import contextlib
import copy
import functools
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import BatchRequest
from hierjax.data.holdout.partition import Partition, Past
from hierjax.data.new_inputs import NewInputs, in_batches
from hierjax.errors import InputError
from hierjax.evaluation.open_world import saved_placements
from hierjax.evaluation.relabelled import Relabelled
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import TemperatureScaling
from hierjax.hierarchy import Hierarchy
from hierjax.io.documents import read_json
from hierjax.io.taxonomies.revision import Revision
from hierjax.models.weights import ModelDef, check_shapes
from hierjax.training.answers import Answers, Decision
from hierjax.training.logs import best_step, read_log
from hierjax.training.preemption import StopRequest
from hierjax.training.restore import stored_weights
from hierjax.training.run_folder import RunFolder
from hierjax.training.signature import Signature
from hierjax.training.tasks.create import create_task
from hierjax.unknown import AnyModel, GivenUnknown, UnknownModel
from hierjax.unknown.model import from_arrays

Outputs = tuple[Sequence[str], np.ndarray, Any]

_FEW_ROWS, _MANY_ROWS = 1024, 8192  # Of a batch of a table.

_log = logging.getLogger("hierjax")


class Predictor(Protocol):
    """What a `Run` asks of its model. `step` is that of the checkpoint, if it has steps."""

    model: Any
    step: int | None

    @property
    def scores(self) -> str:
        """ "softmax" or "sigmoid"."""

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]: ...

    def unknown(self, results: Results | None = None) -> AnyModel | None:
        """Its saved model of unknown classes, or else the one that its `results` hold."""

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        """[K]: the weight that each class had in training."""

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]: ...

    def probabilities(self, inputs: NewInputs) -> Iterator[Outputs]:
        """Batches of names, probabilities and any embeddings, which may have rows of padding."""


class NetworkPredictor:
    """A classifier or detector. Above a frozen backbone, `model` and `weights` are the head's."""

    def __init__(
        self,
        folder: RunFolder,
        config: GradientConfig,
        hierarchy: Hierarchy,
        past: Past,
        signature: Signature,
        checkpoint: str,
        is_edited: bool = False,
    ) -> None:
        self._config, self._folder, self._is_edited = config, folder, is_edited
        self.task: Any = create_task(config, hierarchy, past, signature)
        self._model_def = ModelDef(self.task.create_model)
        self.weights = self._model_def.zeros()
        self.step: int | None = devices.ask_main_host(lambda: self._restore(folder, checkpoint))
        self.weights = jax.device_put(devices.copy_from_main_host(self.weights))
        self.model: Any = self._model_def.merge(self.weights)
        self._jitted = functools.cache(self._jit)

    @property
    def scores(self) -> str:
        task = self.task
        if not task.signature.scores:  # An older run learns them by tracing its model.
            example = task.data.evaluation.load(BatchRequest(np.zeros(1, int)))
            jax.eval_shape(self._jitted(task.predict), self.weights, example)
            task.evaluator()
        return task.signature.scores

    def unknown(self, results: Results | None = None) -> AnyModel | None:
        if getattr(self._config, "unknown", None) is not None:
            return GivenUnknown()
        if results is not None:
            return from_arrays(results.arrays)
        model, step = self.saved_unknown
        is_current = step == self.step and not self._is_edited
        return model if model and (is_current or not self.task.learns_embeddings) else None

    @functools.cached_property
    def saved_unknown(self) -> tuple[UnknownModel | None, int | None]:
        """The model in the folder's results, and their step. Several hosts each fit their own."""
        if self.task.signature.kind == "classification" and jax.process_count() == 1:
            with contextlib.suppress(InputError):
                saved = Results.load(self._folder.path)
                return from_arrays(saved.arrays), saved.details.get("step")
        return None, None

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        is_balanced = getattr(self._config, "balance_classes", False)
        return np.ones(self.task.hierarchy.num_classes) if is_balanced else training_counts

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]:
        from hierjax.training.eval_loop import EvalLoop  # Answers alone do without.

        if hasattr(self.task.data, "placed"):
            self.task.data.placed |= devices.ask_main_host(
                lambda: saved_placements(self._folder.path)
            )
        task, scores = self.task, self.scores
        if not len((divided := task.data.partition).evaluation):
            raise InputError(" ".join(divided.notes))
        scoring, kind = copy.copy(task), task.signature.kind
        if revision is not None:
            scoring.hierarchy = revision.new
        if revision is None:
            evaluator = task.evaluator()
        elif kind == "detection":  # Its boxes are suppressed at each of the new levels.
            task, evaluator = scoring, scoring.evaluator(revision.labels)
        else:  # A classifier's head may depend on its own hierarchy, so only the scoring changes.
            evaluator = Relabelled(
                scoring.evaluator(), revision, is_multilabel=kind == "multilabel"
            )
        if temperature != 1:
            evaluator = TemperatureScaling(evaluator, temperature, scores=scores)
        evaluate = EvalLoop(task, self._model_def, self._config)
        weights, stop = devices.replicate(self.weights), StopRequest()
        unknown = self.unknown() or evaluate.fit_unknown(weights, stop)
        labels = getattr(task.data, "unseen_labels", None) if revision else None
        labels = revision.labels(labels) if revision and labels is not None else None
        results = evaluate(weights, stop, evaluator, unknown=unknown, unseen_labels=labels)
        assert results is not None
        return results, task.data.partition

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]:
        if self.task.signature.kind == "detection":
            yield Answers.of([*self.task.answers(self._apply, inputs, decision)])
            return
        for outputs in self.probabilities(inputs):
            yield decision.answers(*outputs)

    def probabilities(self, inputs: NewInputs) -> Iterator[Outputs]:
        if self.task.signature.kind == "detection":
            raise InputError("A detector has probabilities for boxes, not images. Use run.predict.")
        return self.task.batches_of_probabilities(self._apply, inputs)

    def _apply(self, function: Callable[..., Any], batch: Any) -> Any:
        return self._jitted(function)(self.weights, batch)

    def _jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @jax.jit
        def applied(weights: Any, batch: Any) -> Any:
            with devices.full_precision():
                return function(self._model_def.merge(weights), batch)

        return applied

    def _restore(self, folder: RunFolder, which: str) -> int:
        """Loads the weights, and gives their step."""
        checkpoints = folder.checkpoints
        if which == "latest":
            found = checkpoints.load_latest()
        else:
            metric = self.task.signature.primary_metric
            step = best_step(metric, read_log(folder.path), checkpoints.steps())
            found = None if step is None else (step, checkpoints.load(step))
        if found is None:
            kind = "checkpoint" if which == "latest" else "evaluated checkpoint"
            raise InputError(f"{folder.name} has no {kind} yet. Train it further first.")
        self.weights = stored_weights(found[1])
        check_shapes(self._model_def.shapes, self.weights)
        self.task.check_restored(self.weights)
        if found[0]:  # A pretrained detector has taken no steps, and may have no lasting folder.
            _log.info("Restored %s at step %d.", folder.name, found[0])
        return found[0]


class EstimatorPredictor:
    """A fitted estimator. `trained_on` describes the columns or the backbone behind its rows."""

    step: int | None = None

    def __init__(self, folder: RunFolder, config: Any, hierarchy: Hierarchy, past: Past) -> None:
        from hierjax.training.tasks.tables import TableTask  # A network does without scikit-learn.

        self.trained_on = read_json(folder.path / "model_inputs.json")
        self.task = TableTask(config, past, self.trained_on, hierarchy)
        self.task.placed |= saved_placements(folder.path)
        self.model = self.task.estimator.load(folder.path / "model")
        self.model.set_params(
            **{name: self.task.parameters[name] for name in self.model._INFERENCE}
        )

    @property
    def scores(self) -> str:
        return "sigmoid" if getattr(self.model, "multilabel_", False) else "softmax"

    def unknown(self, results: Results | None = None) -> AnyModel | None:
        return self.model.unknown_

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        return training_counts if self.model._prior is None else self.model._prior

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]:
        if temperature != 1:
            raise InputError(
                "This kind of run cannot be evaluated at a temperature. Save its "
                "run.probabilities, and give them to `hierjax eval --predictions` with "
                "--temperature."
            )
        self.check_backbone()
        return self.task.evaluate(self.model, revision), self.task.data.splits[2]

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]:
        for names, *arrays in self.probabilities(inputs):
            size = _FEW_ROWS if len(names) <= _FEW_ROWS else max(self._batch_rows, len(names))
            rows = np.resize(np.arange(len(names)), size)
            # Batches of one shape compile once.
            yield decision.answers(names, *jax.tree.map(operator.itemgetter(rows), arrays))

    def probabilities(self, inputs: NewInputs) -> Iterator[Outputs]:
        self.check_backbone()
        data = self.task.data
        batches: Iterable[tuple[Sequence[str], np.ndarray]]
        if data.extractor is None:
            batches = inputs.row_batches(data.trained_layout, data.spelling, self._batch_rows)
        else:
            crops = in_batches(inputs.crops(data.image_settings))
            batches = ((names, data.extractor(images)[: len(names)]) for names, images in crops)
        for names, features in batches:
            probs, embeddings = self.model.probabilities_and_embeddings(features)
            yield names, probs, embeddings

    @property
    def _batch_rows(self) -> int:
        """Large batches save calls, where their probabilities take little memory."""
        return _MANY_ROWS if self.model.hierarchy_.num_nodes <= _FEW_ROWS else _FEW_ROWS

    def check_backbone(self) -> None:
        extractor = self.task.data.extractor
        if self.trained_on["backbone"] != (extractor and extractor.checksum):
            raise InputError(
                "The backbone in config.data.images is not the one whose features the model was "
                "trained on. Point config.data.images.weights at those weights."
            )
