"""Opening a run that was trained."""

import abc
import contextlib
import functools
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from hierjax import devices
from hierjax.calibration import check_accuracy
from hierjax.config.common import RunConfig
from hierjax.config.fields import copy_config, settings
from hierjax.config.parsing import load_config, override, with_absolute_paths
from hierjax.config.parts import is_from_own_code
from hierjax.config.stored import as_json, stored_value, to_dict
from hierjax.data.batches import BatchRequest
from hierjax.data.holdout.partition import Partition
from hierjax.data.new_inputs import NewInputs
from hierjax.errors import InputError, check_choice, warn
from hierjax.evaluation.guarantee import add_guarantee, calibrate
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import FIT, TemperatureScaling, check_temperature
from hierjax.io.specs import called_by
from hierjax.models.weights import ModelDef, check_shapes
from hierjax.training.answers import Answer, Decision, answers_of_sets, with_failures
from hierjax.training.checkpoints import stored_weights
from hierjax.training.logs import best_step, read_log
from hierjax.training.preemption import StopRequest
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import check_known_examples
from hierjax.training.task import Evaluator, create_task

_log = logging.getLogger("hierjax")


class BaseRun(abc.ABC):
    """A trained model, as `load_run` gives it.

    Attributes:
      config: Its settings.
      hierarchy: Its hierarchy, with the classes in the order of the model's outputs.
      changes: How its code and, once evaluated, its data differ from those it was trained with.
    """

    step: int | None = None

    def __init__(self, folder: RunFolder, config: Any) -> None:
        self._folder, self.config, self.hierarchy = folder, config, folder.read_hierarchy()
        self._stored, self._past = folder.read_run(), folder.read_past()
        self.changes: list[str] = []
        self._held_out = functools.cache(self._held_out_results)

    @called_by("setting")
    def evaluate(self, *, accuracy: float | None = None, temperature: float | str = 1.0) -> Results:
        """Scores the model on the configured evaluation data, less any that it was trained on.

        `accuracy`, by default 0.95, is that of the "guarantee/" figures. See `predict` for both.
        """
        self._check_calibration(accuracy, temperature)
        results, partition = (
            self._evaluate() if temperature == 1 else self._evaluate_at(temperature)
        )
        describe_run(results, self._folder, self.config, self.step)
        if accuracy is not None:
            add_guarantee(results, accuracy)
        changes = partition.training_changes.in_words
        if self._has_own_split():
            check_known_examples(self._folder.name, partition)
            changes += partition.evaluation_changes.in_words
        if self._past.is_unrecorded and (self._has_own_split() or partition.is_held_out):
            changes += self._confirm_split(partition, results if temperature == 1 else None)
        if changes:
            message = f"The data have changed since training: {', '.join(changes)}."
            warn(message)
            results.notes.append(message)
            self.changes.append(message)
        return results

    def predict(
        self,
        inputs: Any,
        *,
        threshold: float = 0.5,
        rank_by: str = "score",
        skip_unreadable: bool = False,
        accuracy: float | None = None,
        temperature: float | str = 1.0,
    ) -> list[Answer]:
        """For each input, or each box found, the best class and the most specific confident node.

        Args:
          inputs: For a run on images: files, folders of them, uint8 arrays or Pillow images. On
            a table: files or a data frame, whose columns are found by name, or an array. On your
            own data: one input as it gives them, a batch, or .npy files of those.
          threshold: The probability that a node must exceed.
          rank_by: What the best class is: the most probable ("score"), or the one whose mistake
            is expected to be mildest ("expected_distance").
          skip_unreadable: Whether an image that cannot be read gets an answer with only an
            `error`, rather than raising.
          accuracy: In place of a threshold, the share of nodes that must be right. The threshold
            is then calibrated on the run's evaluation data.
          temperature: What the logits are divided by, or "fit" to fit that on those data.
        """
        if accuracy is not None and threshold != 0.5:
            raise InputError("Give a threshold or an accuracy, not both.")
        self._check_calibration(accuracy, temperature)
        if accuracy is not None or temperature == FIT:
            threshold, temperature = calibrate(self._held_out(temperature), accuracy, threshold)
        reader = NewInputs(inputs, skip_unreadable=skip_unreadable)
        answers = list(self._answers(reader, Decision(threshold, rank_by, float(temperature))))
        return with_failures(answers, reader.names, reader.failed)

    def probabilities(self, inputs: Any) -> np.ndarray:
        """A classifier's [n, K] probabilities, in the order of `hierarchy.classes`.

        `inputs` are as for `predict`. A frozen backbone is applied too.
        """
        rows = [probs[: len(names)] for names, probs in self._probabilities(NewInputs(inputs))]
        return np.concatenate(rows or [np.zeros((0, self.hierarchy.num_classes), np.float32)])

    @abc.abstractmethod
    def _evaluate(self) -> tuple[Results, Partition]: ...

    @abc.abstractmethod
    def _answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answer]: ...

    @abc.abstractmethod
    def _probabilities(self, inputs: NewInputs) -> Iterator[tuple[Sequence[str], np.ndarray]]: ...

    def _evaluate_at(self, temperature: float | str) -> tuple[Results, Partition]:
        raise InputError(
            "This kind of run cannot be evaluated at a temperature. Save its run.probabilities, "
            "and give them to `hierjax eval --predictions` with --temperature."
        )

    def _check_calibration(self, accuracy: float | None, temperature: float | str) -> None:
        check_temperature(temperature)
        if accuracy is not None:
            check_accuracy(accuracy)
        if self.config.task == "detection" and (accuracy is not None or temperature != 1):
            raise InputError("An accuracy or a temperature is for classifiers, not detectors.")

    def _held_out_results(self, temperature: float | str) -> Results:
        """The folder's own evaluation if it is of this very model, so that no data are needed."""
        is_alone = jax.process_count() == 1  # Other hosts may not see the folder.
        if temperature == 1 and is_alone and not self.changes:
            with contextlib.suppress(InputError):
                saved = Results.load(self._folder.path)
                own = {"step": self.step, "settings": _settings_of(self.config)}
                if saved.knows_relatives and all(saved.details.get(k) == x for k, x in own.items()):
                    return saved
        try:
            return self.evaluate(temperature=temperature)
        except InputError as error:
            if is_from_own_code(error):
                raise
            raise InputError(f"Calibrating takes the run's evaluation data. {error}") from None

    def _has_own_split(self) -> bool:
        splits = (item for item in settings(self.config) if item.path[-1] == "eval_split")
        return all(
            stored_value(self._stored.config, item) == as_json(item.value) for item in splits
        )

    def _confirm_split(self, partition: Partition, results: Results | None) -> list[str]:
        """Without a record, only the run's saved figures can show that its data are unchanged."""
        if results is None or partition.left_out or not self._is_final():
            results = self._as_first_scored()._evaluate()[0]
        metrics = results.metrics
        if agrees := devices.ask_main_host(lambda: self._folder.agrees_with(metrics)):
            return []
        if not (partition.is_held_out or "data" in self._stored.parts):
            return ["the figures are not the saved ones"] if agrees is False else []
        way_out = "Restore its data" if agrees is False else "Resume it first"
        raise InputError(
            f"{self._folder.name} keeps no record of its examples, and no saved figures confirm "
            f"this hold-out, so it may hold examples that were trained on. {way_out}, or name "
            "other examples with --config.data.eval_split."
        )

    def _as_first_scored(self) -> "BaseRun":
        """The run at its last step, with any copies in its hold-out."""
        config = copy_config(self.config)
        if hasattr(config.data, "keep_copies"):
            config.data.keep_copies = True
        return type(self)(self._folder, config)

    def _is_final(self) -> bool:
        return True


class Run(BaseRun):
    """A trained classifier or detector.

    Attributes:
      step: The step of the checkpoint that was loaded.
      model: The Flax NNX module, in evaluation mode. With a frozen backbone, it is the head.
      weights: Its arrays, by name.
    """

    def __init__(self, folder: RunFolder, config: Any, checkpoint: str = "latest") -> None:
        super().__init__(folder, config)
        self.task = create_task(config, self.hierarchy, self._past, self._stored.inputs)
        self._model_def = ModelDef(self.task.create_model)
        self.weights = self._model_def.zeros()
        self.step: int = devices.ask_main_host(lambda: self._restore(checkpoint))
        self.weights = jax.device_put(devices.copy_from_main_host(self.weights))
        self.model = self._model_def.merge(self.weights)
        self._jitted = functools.cache(self._jit)

    def _evaluate(self, evaluator: Evaluator | None = None) -> tuple[Results, Partition]:
        from hierjax.training.eval_loop import EvalLoop  # Answers alone do without.

        evaluate = EvalLoop(self.task, self._model_def, self.config)
        results = evaluate(devices.replicate(self.weights), StopRequest(), evaluator)
        assert results is not None
        return results, self.task.partition

    def _evaluate_at(self, temperature: float | str) -> tuple[Results, Partition]:
        task: Any = self.task
        example = task.eval_examples.load(BatchRequest(np.zeros(1, int)))
        jax.eval_shape(self._jitted(task.predict), self.weights, example)  # Settles task.scores.
        return self._evaluate(TemperatureScaling(task.evaluator(), temperature, scores=task.scores))

    def _answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        if not self._stored.several_labels:
            yield from self.task.answers(self._apply, inputs, decision)
            return
        for names, probs in self._probabilities(inputs):
            yield from answers_of_sets(names, probs, self.hierarchy, decision)

    def _probabilities(self, inputs: NewInputs) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        if not hasattr(self.task, "batches_of_probabilities"):
            raise InputError("A detector has probabilities for boxes, not images. Use run.predict.")
        return self.task.batches_of_probabilities(self._apply, inputs)

    def _is_final(self) -> bool:
        return self.step == self.config.steps

    def _apply(self, function: Callable[..., Any], batch: Any) -> Any:
        return self._jitted(function)(self.weights, batch)

    def _jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(lambda weights, batch: function(self._model_def.merge(weights), batch))

    def _restore(self, which: str) -> int:
        """Loads the weights, and gives their step."""
        folder, checkpoints = self._folder, self._folder.checkpoints
        if which == "latest":
            found = checkpoints.load_latest()
        else:
            step = best_step(self.task, read_log(folder.path), checkpoints.steps())
            found = None if step is None else (step, checkpoints.load(step))
        if found is None:
            kind = "checkpoint" if which == "latest" else "evaluated checkpoint"
            raise InputError(f"{folder.name} has no {kind} yet. Train it further first.")
        self.weights = stored_weights(found[1])
        check_shapes(self._model_def.shapes, self.weights)
        self.task.check_restored(self.weights)
        _log.info("Restored %s at step %d.", folder.name, found[0])
        return found[0]


def describe_run(results: Results, folder: RunFolder, config: Any, step: int | None) -> None:
    """Records in the results what was scored."""
    sources = ("dataset", "eval_split")
    named = (x for x in settings(config) if x.rule("path") or x.path[-1] in sources)
    scored = {
        "Run": os.fspath(folder.path),
        **({} if step is None else {"Checkpoint": f"step {step:,}"}),
        **{item.name: item.value for item in named if item.value and isinstance(item.value, str)},
    }
    results.record_origin(scored, _settings_of(config))
    results.details["step"] = step
    if accepted := folder.read_run().accepted_changes:
        results.notes.append(f"The run was changed under way: {'; '.join(accepted)}.")
    if not config.pictures:
        results.arrays = results.without_pictures().arrays


def _settings_of(config: Any) -> dict[str, str]:
    values = {item.name: as_json(item.value) for item in settings(config)}
    return {name: x if isinstance(x, str) else json.dumps(x) for name, x in values.items()}


@called_by("setting")
def load_run(
    workdir: str | os.PathLike[str],
    config: RunConfig | str | os.PathLike[str] | None = None,
    *,
    checkpoint: str = "latest",
    overrides: Sequence[str] = (),
) -> Any:
    """Opens a run folder. The run has `hierarchy`, `predict`, `probabilities` and `evaluate`.

    Args:
      workdir: The folder.
      config: For a run with parts of its own, its config or the path of its file. The parts come
        from there, and every setting from the run. The folder itself never brings any code.
      checkpoint: "latest", or "best" for the one that was evaluated best during training.
      overrides: Flags such as "--config.data.path=DIR", for data that have moved.
    """
    check_choice(checkpoint, ("latest", "best"), "checkpoint")
    folder = RunFolder(workdir)
    folder.check_main_host_is_ahead()
    stored = folder.read_run()
    if config is not None:
        config = copy_config(config) if isinstance(config, RunConfig) else load_config(config)
    config, changes = stored.restore(folder.name, config)
    hierarchy = to_dict(config.hierarchy)
    override(config, overrides)
    if config.task != "hcoc" and to_dict(config.hierarchy) != hierarchy:
        raise InputError("A run keeps the hierarchy that it was trained with. Drop that flag.")
    config = with_absolute_paths(config)
    config.validate()
    run: BaseRun
    if config.task in ("hcoc", "table"):
        from hierjax.training.tables import TableRun

        run = TableRun(folder, config)
    else:
        run = Run(folder, config, checkpoint)
    run.changes += changes
    if edited := [change for change in changes if not change.startswith("config.metrics.")]:
        warn(f"Since {folder.name} was trained, {' and '.join(edited)}.")
    return run
