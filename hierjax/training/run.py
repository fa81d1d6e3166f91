"""`Run` and `load_run`: a trained model, ready to evaluate and to predict."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from hierjax import devices
from hierjax.answering import AnswerOptions, AnswerRule, HeldOut, classes_in
from hierjax.config.common import RunConfig
from hierjax.config.stored import as_json, stored_value
from hierjax.data.holdout.partition import Partition
from hierjax.data.new_inputs import NewInputs
from hierjax.errors import InputError, check_choice, warn
from hierjax.evaluation.guarantee import add_guarantee
from hierjax.evaluation.held_out import PROBS, held_out_of
from hierjax.evaluation.open_world import add_open_world
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import FIT, check_temperature, fitted_on
from hierjax.io.specs import called_by
from hierjax.io.taxonomies.revision import Revision, revise
from hierjax.settings.parts import is_from_custom_code
from hierjax.settings.schema import copy_config, settings
from hierjax.training.answers import (
    Answer,
    Answers,
    Decision,
    check_fit_for,
    check_ranking,
    with_failures,
)
from hierjax.training.predictors import Predictor
from hierjax.training.predictors.create import create_predictor
from hierjax.training.provenance import describe_run, settings_of
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import check_known_examples
from hierjax.unknown import AnyModel, GivenUnknown

_log = logging.getLogger("hierjax")


class Run:
    """A trained model, as `load_run` gives it.

    Attributes:
      config: Its settings.
      hierarchy: Its hierarchy, with the classes in the order of the model's outputs.
      model: The Flax NNX module in evaluation mode (above a frozen backbone, the head), or the
        fitted estimator.
      step: The step of the checkpoint that was loaded. An estimator has none.
      kind: The kind of label that it predicts, such as "classification" or "detection".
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
        self._revision: Revision | None = None
        self._held_out = functools.cache(self._held_out_results)
        self.kind = self._stored.kind
        self.predictor: Predictor = create_predictor(
            folder, config, self.hierarchy, self._past, self._stored.signature, checkpoint, changes
        )
        self.model, self.step = self.predictor.model, self.predictor.step

    def revised(
        self, hierarchy: object, renamed: Mapping[str, str] | None = None, *, cut: str | None = None
    ) -> "Run":
        """The same model under another taxonomy of its classes, for scoring and for answers.

        Args:
          hierarchy: Anything that `load_hierarchy` reads. Its groups may differ in any way.
          renamed: The new name of each class that has one, by its name in the run.
          cut: How to cut the taxonomy into levels. None is the run's own way.
        """
        run = copy.copy(self)
        run._revision = revise(self._folder.read_hierarchy(), hierarchy, renamed, cut)
        run.hierarchy = run._revision.new
        return run

    @called_by("setting")
    def evaluate(
        self,
        *,
        accuracy: float | None = None,
        temperature: float | str = 1.0,
        unseen: float | None = None,
    ) -> Results:
        """Scores the model on the configured evaluation data, less any that it was trained on.

        `accuracy`, by default 0.95, is that of the "guarantee/" and "open_world/" metrics. `unseen`
        is for the latter, and by default the share in these data. See `predict` for all three.
        """
        self._options(temperature, accuracy=accuracy, unseen=unseen)
        results, partition = self.predictor.evaluate(temperature, self._revision)
        describe_run(results, self._folder, self.config, self.step)
        if accuracy is not None:
            add_guarantee(results, accuracy)
        add_open_world(results, self._if_applicable(self.predictor.unknown(results)), unseen)
        changes = partition.training_changes.in_words
        if self._has_original_split():
            check_known_examples(self._folder.name, partition)
            changes += partition.evaluation_changes.in_words
        if self._past.is_unrecorded and (self._has_original_split() or partition.is_held_out):
            is_as_trained = temperature == 1 and self._revision is None
            changes += self._confirm_split(partition, results if is_as_trained else None)
        if changes:
            message = f"The data have changed since training: {', '.join(changes)}."
            warn(message)
            results.notes.append(message)
            self.changes.append(message)
        return results

    def predict(
        self,
        inputs: object,
        *,
        threshold: float | None = None,
        rank_by: str = "score",
        skip_unreadable: bool = False,
        accuracy: float | None = None,
        temperature: float | str = 1.0,
        unseen: float | None = None,
        balanced: bool = False,
        only: Collection[object] | None = None,
        max_nodes: int = 1,
        top_k: int = 1,
    ) -> list[Answer]:
        """For each input, or each box found, the best class and the most specific confident node.

        Args:
          inputs: For a run on images: files, folders of them, uint8 arrays or Pillow images. On
            a table: files or a data frame, whose columns are found by name, or an array. On your
            own data: one input as it gives them, a batch, or .npy files of those.
          threshold: The probability that a node must exceed. The default is 0.5.
          rank_by: What the best class is: the most probable ("score"), or the one whose mistake
            is expected to be mildest ("expected_distance").
          skip_unreadable: Whether an image that cannot be read gets an answer with only an
            `error`, rather than raising.
          accuracy: In place of a threshold, the share of nodes that must be right. The threshold
            is then calibrated on the run's evaluation data.
          temperature: What the logits are divided by, or "fit" to fit that on those data.
          unseen: The share of inputs from classes that training lacks. None estimates it.
          balanced: Whether every class counts the same, however rare it was in training.
          only: The names of the classes or groups that can occur. None is all.
          max_nodes: With `accuracy`, how many nodes an answer may have. One of them is right.
          top_k: How many of the best classes to give.
        """
        batches = self.answer_batches(
            inputs,
            rank_by=rank_by,
            skip_unreadable=skip_unreadable,
            top_k=top_k,
            threshold=threshold,
            accuracy=accuracy,
            temperature=temperature,
            unseen=unseen,
            balanced=balanced,
            only=only,
            max_nodes=max_nodes,
        )
        return list(itertools.chain.from_iterable(batches))

    def answer_batches(
        self, inputs: object, *, rank_by: str, skip_unreadable: bool, top_k: int, **options: Any
    ) -> Iterator[Answers]:
        """What `predict` gives, in batches that are read as they are asked for.

        Images come as one batch, with an error answer in the place of each unreadable one.
        """
        check_ranking(rank_by, top_k)
        check_fit_for(self.kind, AnswerOptions(), rank_by, top_k)
        is_calibrated = options.get("accuracy") is not None
        decision = Decision(self.answer_rule(**options), rank_by, top_k, is_calibrated)
        reader = NewInputs(inputs, skip_unreadable=skip_unreadable)
        batches = self._answers(reader, decision)
        batches = itertools.chain([*itertools.islice(batches, 1)], batches)
        if not reader.names:
            return batches
        answers = list(itertools.chain.from_iterable(batches))
        return iter([Answers.of(with_failures(answers, reader.names, reader.failed))])

    def answer_rule(self, *, temperature: float | str = 1.0, **options: Any) -> AnswerRule:
        """The calibrated function from probabilities to nodes, for these options of `predict`."""
        chosen, hierarchy = self._options(temperature, **options), self.hierarchy
        classes_in(chosen.only, hierarchy, quiet=True)  # Refuses a name before any evaluation.
        held_out, counts, scores = None, None, self.predictor.scores
        if self._revision is not None:
            _log.info("%s", self._revision.description)
        if chosen.accuracy is not None or chosen.balanced or temperature == FIT:
            held_out, results = self.held_out(), self._held_out()
            counts, scores = results.arrays.get("training_counts"), results.details["scores"]
            if temperature == FIT:
                fitted, held_out = fitted_on(held_out, scores)
                chosen = dataclasses.replace(chosen, temperature=fitted)
        return AnswerRule.calibrated(
            *(hierarchy, chosen, held_out),
            scores=scores,
            unknown=self._unknown(chosen.unseen),
            training_counts=counts,
            prior=self.predictor.prior(counts),
        )

    def _unknown(self, unseen: float | None) -> AnyModel | None:
        """The saved model of unseen classes, or one that is fitted now on the run's data.

        A run that was stored without such a model reads its data only if `unseen` is set.
        """
        model = self.predictor.unknown()
        if model is None and (unseen or self.predictor.has_saved_unknown):
            try:
                model = self.predictor.unknown(self._held_out())
            except InputError as error:
                if unseen or is_from_custom_code(error):
                    raise
                warn(f"These weights cannot detect unseen classes without the run's data. {error}")
        return self._if_applicable(model)

    def _if_applicable(self, model: AnyModel | None) -> AnyModel | None:
        """`config.unknown` is tied to the run's own hierarchy, so a revised one goes without."""
        return None if self._revision and isinstance(model, GivenUnknown) else model

    def held_out(self) -> HeldOut:
        """The model's outputs for the evaluation examples that answers are calibrated on."""
        found = held_out_of(self._held_out())
        if self._revision is None:
            return found
        return found._replace(labels=self._revision.labels(found.labels))

    def probabilities(self, inputs: object) -> np.ndarray:
        """A classifier's [n, K] probabilities, in the order of `hierarchy.classes`.

        `inputs` are as for `predict`. A frozen backbone is applied too.
        """
        batches = self.predictor.probabilities(NewInputs(inputs))
        rows = [probs[: len(names)] for names, probs, _ in batches]
        return np.concatenate(rows or [np.zeros((0, self.hierarchy.num_classes), np.float32)])

    def _answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]:
        if self.kind != "multilabel":
            yield from self.predictor.answers(inputs, decision)
            return
        for names, probs, _ in self.predictor.probabilities(inputs):
            yield Answers.of(decision.answers_for_label_sets(names, probs))

    def _options(self, temperature: float | str, **options: Any) -> AnswerOptions:
        """Checks the options. Until a temperature is fitted, 2 stands in for it, as it is not 1."""
        check_temperature(temperature)
        number = 2.0 if temperature == FIT else float(temperature)
        chosen = AnswerOptions(temperature=number, **options)
        check_fit_for(self.kind, chosen)
        return chosen

    def _held_out_results(self) -> Results:
        """The evaluation that answers are calibrated on, always under the run's own hierarchy.

        The saved one is used if it is of these weights and settings, so that no data are needed.
        """
        is_single_host = jax.process_count() == 1  # Other hosts may not see the folder.
        if is_single_host and not self.changes:
            with contextlib.suppress(InputError):
                saved = Results.load(self._folder.path)
                expected = {"step": self.step, "settings": settings_of(self.config)}
                is_current = all(saved.details.get(k) == x for k, x in expected.items())
                has_no_guarantee = saved.kind in ("multilabel", "segmentation")
                if is_current and (has_no_guarantee or PROBS in saved.arrays):
                    return saved
        try:
            return self.evaluate()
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
        """A run without a record of its examples must reproduce its saved metrics instead."""
        is_final = self.step is None or self.step == self.config.steps
        if results is None or partition.left_out or not is_final:
            results = self._as_first_scored().predictor.evaluate()[0]
        metrics = results.metrics
        if agrees := devices.ask_main_host(lambda: self._folder.agrees_with(metrics)):
            return []
        if not (partition.is_held_out or "data" in self._stored.parts):
            return ["the metrics are not the saved ones"] if agrees is False else []
        remedy = "Restore its data" if agrees is False else "Resume it first"
        raise InputError(
            f"{self._folder.name} keeps no record of its examples, and no saved metrics confirm "
            f"this hold-out, so it may hold examples that were trained on. {remedy}, or name "
            "other examples with --config.data.eval_split."
        )

    def _as_first_scored(self) -> "Run":
        """The run as the first release scored it: at its last step, and with duplicates kept."""
        config = copy_config(self.config)
        if hasattr(config.data, "keep_copies"):
            config.data.keep_copies = True
        return Run(self._folder, config)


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
    config, changes = folder.read_run().overridden(folder.name, config, overrides)
    run = Run(folder, config, checkpoint, changes)
    if edited := [change for change in changes if not change.startswith("config.metrics.")]:
        warn(f"Since {folder.name} was trained, {' and '.join(edited)}.")
    return run
