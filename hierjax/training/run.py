"""Opening a run that was trained."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from hierjax import devices
from hierjax.calibration import check_accuracy
from hierjax.config.common import GradientConfig, RunConfig
from hierjax.config.parsing import load_config, override, with_absolute_paths
from hierjax.config.stored import as_json, stored_value, to_dict
from hierjax.data.holdout.partition import Partition
from hierjax.data.new_inputs import NewInputs
from hierjax.errors import InputError, check_choice, warn
from hierjax.evaluation.guarantee import add_guarantee, calibrate
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import FIT, check_temperature
from hierjax.io.specs import called_by
from hierjax.settings.parts import is_from_custom_code
from hierjax.settings.schema import copy_config, settings
from hierjax.training.answers import Answer, Decision, answers_of_sets, with_failures
from hierjax.training.predictors import EstimatorPredictor, NetworkPredictor, Predictor
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import check_known_examples


class Run:
    """A trained model, as `load_run` gives it.

    Attributes:
      config: Its settings.
      hierarchy: Its hierarchy, with the classes in the order of the model's outputs.
      model: The Flax NNX module in evaluation mode (above a frozen backbone, the head), or the
        fitted estimator.
      step: The step of the checkpoint that was loaded. An estimator has none.
      changes: How its code and, once evaluated, its data differ from those it was trained with.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: Any,
        checkpoint: str = "latest",
        changes: Sequence[str] = (),
    ) -> None:
        if not devices.ask_main_host((folder.path / "hierarchy.json").exists):
            raise InputError(f"{folder.name} has no trained model yet. Train it first.")
        self._folder, self.config, self.hierarchy = folder, config, folder.read_hierarchy()
        self._stored, self._past = folder.read_run(), folder.read_past()
        self.changes = list(changes)
        self._held_out = functools.cache(self._held_out_results)
        self.predictor: Predictor
        if isinstance(config, GradientConfig):
            signature = self._stored.signature
            if any(change.startswith("config.probabilities ") for change in changes):
                signature = dataclasses.replace(signature, scores="")
            self.predictor = NetworkPredictor(
                folder, config, self.hierarchy, self._past, signature, checkpoint
            )
        else:
            self.predictor = EstimatorPredictor(folder, config, self.hierarchy, self._past)
        self.model, self.step = self.predictor.model, self.predictor.step

    @called_by("setting")
    def evaluate(self, *, accuracy: float | None = None, temperature: float | str = 1.0) -> Results:
        """Scores the model on the configured evaluation data, less any that it was trained on.

        `accuracy`, by default 0.95, is that of the "guarantee/" metrics. See `predict` for both.
        """
        self._check_calibration(accuracy, temperature)
        results, partition = self.predictor.evaluate(temperature)
        describe_run(results, self._folder, self.config, self.step)
        if accuracy is not None:
            add_guarantee(results, accuracy)
        changes = partition.training_changes.in_words
        if self._has_original_split():
            check_known_examples(self._folder.name, partition)
            changes += partition.evaluation_changes.in_words
        if self._past.is_unrecorded and (self._has_original_split() or partition.is_held_out):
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
        batches = self.predictor.probabilities(NewInputs(inputs))
        rows = [probs[: len(names)] for names, probs in batches]
        return np.concatenate(rows or [np.zeros((0, self.hierarchy.num_classes), np.float32)])

    def _answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        if self._stored.kind != "multilabel":
            yield from self.predictor.answers(inputs, decision)
            return
        for names, probs in self.predictor.probabilities(inputs):
            yield from answers_of_sets(names, probs, self.hierarchy, decision)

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
                expected = {"step": self.step, "settings": _settings_of(self.config)}
                if saved.is_group_aware and all(
                    saved.details.get(k) == x for k, x in expected.items()
                ):
                    return saved
        try:
            return self.evaluate(temperature=temperature)
        except InputError as error:
            if is_from_custom_code(error):
                raise
            raise InputError(f"Calibrating takes the run's evaluation data. {error}") from None

    def _has_original_split(self) -> bool:
        splits = (item for item in settings(self.config) if item.path[-1] == "eval_split")
        return all(
            stored_value(self._stored.config, item) == as_json(item.value) for item in splits
        )

    def _confirm_split(self, partition: Partition, results: Results | None) -> list[str]:
        """Without a record, only the run's saved metrics can show that its data are unchanged."""
        is_final = self.step is None or self.step == self.config.steps
        if results is None or partition.left_out or not is_final:
            results = self._as_first_scored().predictor.evaluate()[0]
        metrics = results.metrics
        if agrees := devices.ask_main_host(lambda: self._folder.agrees_with(metrics)):
            return []
        if not (partition.is_held_out or "data" in self._stored.parts):
            return ["the metrics are not the saved ones"] if agrees is False else []
        way_out = "Restore its data" if agrees is False else "Resume it first"
        raise InputError(
            f"{self._folder.name} keeps no record of its examples, and no saved metrics confirm "
            f"this hold-out, so it may hold examples that were trained on. {way_out}, or name "
            "other examples with --config.data.eval_split."
        )

    def _as_first_scored(self) -> "Run":
        """The run at its last step, with any copies in its hold-out."""
        config = copy_config(self.config)
        if hasattr(config.data, "keep_copies"):
            config.data.keep_copies = True
        return Run(self._folder, config)


def describe_run(results: Results, folder: RunFolder, config: Any, step: int | None) -> None:
    """Records in the results what was scored."""
    sources = ("dataset", "eval_split")
    named = (x for x in settings(config) if x.rules.path or x.path[-1] in sources)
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
) -> Run:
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
    run = Run(folder, config, checkpoint, changes)
    if edited := [change for change in changes if not change.startswith("config.metrics.")]:
        warn(f"Since {folder.name} was trained, {' and '.join(edited)}.")
    return run
