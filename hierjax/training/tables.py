"""The run of an estimator, HCOC or `HierarchicalClassifier`, on rows.

It has no steps to resume, so its folder holds one saved model.
"""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hierjax import devices
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past
from hierjax.data.new_inputs import ROWS_PER_BATCH, NewInputs, in_batches
from hierjax.data.tables import TableData
from hierjax.errors import InputError, InputWarning, listing
from hierjax.estimators import HierarchicalClassifier
from hierjax.estimators.labels import read_targets
from hierjax.estimators.parameters import check_parameters
from hierjax.estimators.related import KnownGroups
from hierjax.evaluation.estimators import classifier_results, hcoc_results
from hierjax.evaluation.results import Results
from hierjax.hcoc import HCOCClassifier
from hierjax.hierarchy import Hierarchy, match_names
from hierjax.hierarchy.matching import loose
from hierjax.io import read_json, write_json
from hierjax.io.labelled_rows import LabelledRows
from hierjax.label_sets import spelt_as
from hierjax.training.answers import Answer, Decision, answers_from, answers_of_sets
from hierjax.training.eval_loop import with_partition
from hierjax.training.run import BaseRun
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import DifferentRunError, StoredRun, hierarchy_differences, refuse

_ESTIMATORS: dict[str, Any] = {"hcoc": HCOCClassifier, "table": HierarchicalClassifier}


def train_table(config: Any, folder: RunFolder) -> Results:
    """Fits the model, saves it and evaluates it. One that is already there is only evaluated."""
    if devices.host_count() > 1:
        raise InputError("An estimator trains on the devices of one host. Start it on one.")
    if (folder.path / "hierarchy.json").exists():
        return score_finished(config, folder)
    stored, task = StoredRun.of(config), TableTask(config)
    model, layout = task.fit(), task.data.layout
    stored = dataclasses.replace(stored, several_labels=bool(layout["separator"]))
    with folder.describing(stored, model.hierarchy_, task.data.splits[2].record) as aside:
        model.save(aside / "model")
        write_json(aside / "model_inputs.json", layout)
    return task.evaluate(model)


def score_finished(config: Any, folder: RunFolder) -> Results:
    """The results of the model in `folder`, if that is what `config` would train."""
    folder.read_run().check_resumable(folder.name, config, steps_left=False)
    run = TableRun(folder, config)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        results = run.evaluate()
    if run.changes:
        raise DifferentRunError(
            f"{folder.name} is finished, and its figures stay as they are. {' '.join(run.changes)} "
            "Score it on those with `hierjax eval`, or choose another --workdir."
        )
    if (hierarchy := run.task.hierarchy()) is not None:
        refuse(folder.name, list(hierarchy_differences(run.hierarchy, hierarchy)))
    return results


class TableTask:
    """Ties a config's data to its estimator. See `TableData` for the other arguments."""

    def __init__(
        self,
        config: Any,
        past: Past = NEW_RUN,
        trained_on: Mapping[str, Any] | None = None,
    ) -> None:
        self.config, self.estimator = config, _ESTIMATORS[config.task]
        self.data = TableData(config.data, config.hierarchy, past, trained_on or {})
        self.parameters: dict[str, Any] = {
            name: None if value in (-1, (-1,), "") else value
            for name, value in dataclasses.asdict(config.model).items()
        }
        if weighting := self.parameters.pop("weighting", None):
            self.parameters["level_weights"] = config.model.level_weights or weighting
            self.parameters["inner_labels"] = config.hierarchy.inner_labels
        check_parameters(self.estimator._RULES, **self.parameters)

    def fit(self) -> Any:
        train, test, divided = self.data.splits
        model = self.estimator(
            **self.parameters,
            hierarchy=self.data.taxonomy,
            column_kinds={
                k: train.kinds.get(name, "number") for k, name in enumerate(train.columns)
            },
            random_state=self.config.seed,
        )
        if self.estimator is HCOCClassifier:
            if train.separator:
                raise InputError("HCOC takes one label per row. For several, use --config table.")
            if not divided.is_held_out:  # Refuse now, and not after training.
                _label_ids(test, Hierarchy.flat(train.names))
        else:
            model.set_params(y_format="lists" if train.separator else "names")
        rows, labels, is_used = self._examples()
        groups = KnownGroups(divided.training_groups[rows], divided.training_keys[rows])
        # HCOC's results list the nodes that are not weak.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(train.features[rows], labels, is_used, groups)
        model.name_columns(train.columns)
        return model

    def hierarchy(self) -> Hierarchy | None:
        """What the taxonomy, as it is now, would give a new model. None without one."""
        if self.data.taxonomy is None:
            return None
        _, labels, is_used = self._examples()
        form = "lists" if self.data.splits[0].separator else "names"
        inner_labels = self.parameters.get("inner_labels", "class")
        return read_targets(labels, is_used, self.data.taxonomy, form, inner_labels).hierarchy

    def _examples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Places in the training rows, their labels, and whether each is trained on.

        A row that is not makes a class of a label that only the evaluation data have.
        """
        train, test, _ = self.data.splits
        count, known = len(train.labels), set(map(loose, train.names))
        unseen = [name for name in test.names if loose(name) not in known]
        spare = np.fromiter(zip(unseen, strict=True), object) if train.separator else unseen
        rows = np.append(np.arange(count), np.zeros(len(unseen), int))
        labels = np.concatenate([train.labels, spare]) if unseen else train.labels
        return rows, labels, np.arange(len(rows)) < count

    def evaluate(self, model: Any) -> Results:
        train, test, divided = self.data.splits
        if isinstance(model, HCOCClassifier):
            classes = Hierarchy.flat(model.hierarchy_.classes)
            results = hcoc_results(model, test.features, _label_ids(test, classes))
        elif test.separator:
            results = classifier_results(model, test.features, test.labels)
        else:
            results = classifier_results(model, test.features, _label_ids(test, model.hierarchy_))
            if unseen := sorted({*test.names} & {*model.hierarchy_.classes} - {*train.names}):
                results.notes.append(f"No training row has the label {listing(unseen)}.")
        if self.config.task == "table" and model.hierarchy is None:
            results.notes.append(
                "The classes are flat. --config.hierarchy.source names a taxonomy."
            )
        return with_partition(results, divided)


class TableRun(BaseRun):
    """A trained estimator, which is its `model`."""

    def __init__(self, folder: RunFolder, config: Any) -> None:
        if not (folder.path / "hierarchy.json").exists():
            raise InputError(f"{folder.name} has no trained model yet. Train it first.")
        super().__init__(folder, config)
        self.trained_on = read_json(folder.path / "model_inputs.json")
        self.task = TableTask(config, self._past, self.trained_on)
        self.model = self.task.estimator.load(folder.path / "model")
        self.model.set_params(
            **{name: self.task.parameters[name] for name in self.model._INFERENCE}
        )

    def _evaluate(self) -> tuple[Results, Partition]:
        self.check_backbone()
        return self.task.evaluate(self.model), self.task.data.splits[2]

    def _answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        for names, probs in self._probabilities(inputs):
            if self.trained_on.get("separator"):
                yield from answers_of_sets(names, probs, self.hierarchy, decision)
                continue
            # One shape compiles once.
            padded = np.resize(probs, (max(ROWS_PER_BATCH, len(probs)), probs.shape[1]))
            yield from answers_from(names, padded, self.hierarchy, decision)

    def _probabilities(self, inputs: NewInputs) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        self.check_backbone()
        data, columns = self.task.data, self.trained_on["columns"]
        if data.extractor is None:
            batches = inputs.row_batches(
                columns, self.trained_on.get("kinds", {}), self.config.data.missing
            )
        else:
            crops = in_batches(inputs.crops(data.image_settings))
            batches = ((names, data.extractor(images)[: len(names)]) for names, images in crops)
        for names, features in batches:
            yield names, self.model.predict_proba(features).astype(np.float32)

    def check_backbone(self) -> None:
        extractor = self.task.data.extractor
        if self.trained_on["backbone"] != (extractor and extractor.checksum):
            raise InputError(
                "The backbone in config.data.images is not the one whose features the model was "
                "trained on. Point config.data.images.weights at those weights."
            )


def _label_ids(rows: LabelledRows, hierarchy: Hierarchy) -> np.ndarray:
    names, places = np.unique(rows.labels, return_inverse=True)
    try:
        return match_names(spelt_as(names.tolist(), hierarchy.names), hierarchy)[places]
    except InputError as error:
        raise InputError(f"The evaluation data have a class that training lacks. {error}") from None
