"""Ties a config's rows to its estimator, HCOC or `HierarchicalClassifier`."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.data.tables import TableData
from hierjax.errors import InputError, listing
from hierjax.estimators import HierarchicalClassifier
from hierjax.estimators.labels import nodes_of, read_targets, select
from hierjax.estimators.related import KnownGroups
from hierjax.evaluation.class_means import add_class_means
from hierjax.evaluation.estimator_metrics import classifier_results, hcoc_results
from hierjax.evaluation.results import Results
from hierjax.hcoc import HCOCClassifier
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.taxonomies.revision import Revision
from hierjax.training.eval_loop import with_partition

_SCORED = "The evaluation data"
_ESTIMATORS: dict[str, Any] = {"hcoc": HCOCClassifier, "table": HierarchicalClassifier}


class TableTask:
    """Ties a config's data to its estimator. See `TableData` for the other arguments."""

    def __init__(
        self,
        config: Any,
        past: Past = NEW_RUN,
        trained_on: Mapping[str, Any] | None = None,
        hierarchy: Hierarchy | None = None,
    ) -> None:
        self.config, self.estimator = config, _ESTIMATORS[config.task]
        self.data = TableData(config.data, config.hierarchy, past, trained_on or {}, hierarchy)
        self.parameters = config.estimator_parameters()

    def fit(self) -> Any:
        train, test, divided = self.data.splits
        model = self.estimator(
            **self.parameters,
            hierarchy=self._taxonomy(),
            column_kinds={
                k: train.kinds.get(name) or train.layout.notations.get(name) or "number"
                for k, name in enumerate(train.columns)
            },
            random_state=self.config.seed,
        )
        if self.estimator is HCOCClassifier:
            if train.separator:
                raise InputError("HCOC takes one label per row. For several, use --config table.")
            if not divided.is_held_out:  # Refuse now, and not after training.
                nodes_of(test.names, Hierarchy.flat(train.names), _SCORED)
        else:
            model.set_params(y_format="lists" if train.separator else "names")
        rows, labels, weights = self._examples()
        groups = KnownGroups(divided.training_groups[rows], divided.training_keys[rows])
        # HCOC's results list the nodes that are not weak.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(train.features[rows], labels, weights, groups)
        model.name_columns(train.columns)
        return model

    def hierarchy(self) -> Hierarchy | None:
        """What the taxonomy, as it is now, would give a new model. None without one."""
        if self.data.taxonomy is None:
            return None
        _, labels, weights = self._examples()
        form = "lists" if self.data.splits[0].separator else "names"
        inner_labels = self.parameters.get("inner_labels", "class")
        return read_targets(labels, weights > 0, self._taxonomy(), form, inner_labels).hierarchy

    def _taxonomy(self) -> Taxonomy | None:
        """The reading of the taxonomy that the labels settle, with the config's cut."""
        if self.data.taxonomy is None:
            return None
        train, test, _ = self.data.splits
        taxonomy = select(self.data.taxonomy, sorted({*train.names, *test.names})).taxonomy
        cut = self.config.hierarchy.cut or taxonomy.cut
        return dataclasses.replace(taxonomy, cut=cut)

    def _examples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Indices into the training rows, their labels, and their weights.

        A row without weight makes a class of a label that only the evaluation data have.
        """
        train, test, _ = self.data.splits
        count, known = len(train.labels), index_of(Hierarchy.flat(train.names))
        unseen = [name for name in test.names if not known.has_name(name)]
        spare = np.fromiter(zip(unseen, strict=True), object) if train.separator else unseen
        rows = np.append(np.arange(count), np.zeros(len(unseen), int))
        labels = np.concatenate([train.labels, spare]) if unseen else train.labels
        return rows, labels, np.append(train.weights, np.zeros(len(unseen)))

    def evaluate(self, model: Any, revision: Revision | None = None) -> Results:
        train, test, divided = self.data.splits
        if isinstance(model, HCOCClassifier):
            ids = nodes_of(test.labels.tolist(), model.hierarchy_, _SCORED, only_classes=True)
            results = hcoc_results(model, test.features, ids, revision)
        elif test.separator:
            labels = test.labels
            results = classifier_results(model, test.features, labels, divided.groups, revision)
        else:
            ids = nodes_of(test.labels.tolist(), model.hierarchy_, _SCORED)
            results = classifier_results(model, test.features, ids, divided.groups, revision)
            index, classes = index_of(model.hierarchy_), model.hierarchy_.classes
            trained = {node for name in train.names for node in index.candidates(name)}
            if unseen := sorted(classes[x] for x in {*ids.tolist()} - trained if x < len(classes)):
                results.notes.append(f"No training row has the label {listing(unseen)}.")
        if not (test.separator or divided.training_changes.in_words):
            labels = train.labels[divided.was_trained & (train.weights > 0)]
            with contextlib.suppress(InputError):  # Without a record, the data may have new labels.
                nodes, count = (
                    nodes_of(labels.tolist(), model.hierarchy_, ""),
                    len(results.hierarchy.classes),
                )
                add_class_means(results, np.bincount(nodes[nodes >= 0], minlength=count)[:count])
        if self.config.task == "table" and model.hierarchy is None and revision is None:
            results.notes.append(
                "The classes are flat. --config.hierarchy.source names a taxonomy."
            )
        return with_partition(results, divided)
