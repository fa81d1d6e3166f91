"""Fits and evaluates an estimator, HCOC or `HierarchicalClassifier`, on a config's rows."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hierjax.config.table import EstimatorConfig
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.data.tables import TableData
from hierjax.errors import InputError, listing
from hierjax.estimators import HierarchicalClassifier
from hierjax.estimators.labels import nodes_of, read_targets, select
from hierjax.estimators.related import KnownGroups
from hierjax.evaluation.class_means import add_class_means
from hierjax.evaluation.confusions import add_texts
from hierjax.evaluation.estimator_metrics import (
    classifier_results,
    hcoc_results,
    multilabel_results,
)
from hierjax.evaluation.open_world import PLACED
from hierjax.evaluation.results import Results
from hierjax.hcoc import HCOCClassifier
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.data_tables.text_columns import joined_texts
from hierjax.io.taxonomies.revision import Revision
from hierjax.io.taxonomies.unseen import FOREIGN, is_foreign, place_labels
from hierjax.training.provenance import add_partition

_SCORED = "The evaluation data"
_ESTIMATORS: dict[str, Any] = {"hcoc": HCOCClassifier, "table": HierarchicalClassifier}


class TableTask:
    """Ties a config's data to its estimator. See `TableData` for the other arguments."""

    def __init__(
        self,
        config: EstimatorConfig,
        past: Past = NEW_RUN,
        trained_on: Mapping[str, Any] | None = None,
        hierarchy: Hierarchy | None = None,
    ) -> None:
        self.config, self.estimator = config, _ESTIMATORS[config.task]
        self.data = TableData(config.data, config.hierarchy, past, trained_on or {}, hierarchy)
        self.parameters = config.estimator_parameters()
        self.placed: dict[str, int] = {}  # The node of each evaluation label that training lacks.

    def fit(self) -> Any:
        train, test, partition = self.data.splits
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
            if not (partition.is_held_out or self.data.taxonomy or self.config.hierarchy.withhold):
                nodes_of(test.names, Hierarchy.flat(train.names), _SCORED)  # Before training.
        else:
            model.set_params(y_format="lists" if train.separator else "names")
        if not train.separator and (taxonomy := self.data.taxonomy):  # Refuse before training.
            taxonomy.for_labels(
                [x for x in sorted({*train.names, *test.names}) if not is_foreign(x)]
            )
        rows, labels, weights = self._examples()
        groups = KnownGroups(partition.training_groups[rows], partition.training_keys[rows])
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

        Among several labels per row, one that only the evaluation data have becomes a class, by a
        row without weight.
        """
        train, test, _ = self.data.splits
        count, known = len(train.labels), index_of(Hierarchy.flat(train.names))
        unseen = [name for name in test.names if train.separator and not known.has_name(name)]
        spare = np.fromiter(zip(unseen, strict=True), object)
        rows = np.append(np.arange(count), np.zeros(len(unseen), int))
        labels = np.concatenate([train.labels, spare]) if unseen else train.labels
        return rows, labels, np.append(train.weights, np.zeros(len(unseen)))

    def evaluate(self, model: Any, revision: Revision | None = None) -> Results:
        train, test, partition = self.data.splits
        if test.separator:
            labels = test.labels
            results = multilabel_results(model, test.features, labels, partition.groups, revision)
        else:
            ids, is_unseen = self._evaluation_labels(model.hierarchy_)
            score = classifier_results
            if isinstance(model, HCOCClassifier):
                score, known = hcoc_results, test.labels[~is_unseen].tolist()
                nodes_of(known, model.hierarchy_, _SCORED, only_classes=True)
            results = score(model, test.features, ids, is_unseen, revision)
            if places := [k for k, x in enumerate(test.columns) if test.kinds.get(x) == "text"]:
                add_texts(results, joined_texts(test.features[:, places]))
            if unseen := np.unique(test.labels[is_unseen]).tolist():
                results.notes.append(f"No training row has the label {listing(unseen)}.")
        if not (test.separator or partition.training_changes.in_words):
            labels = train.labels[partition.was_trained & (train.weights > 0)]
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
        if self.placed:
            results.details[PLACED] = self.placed
        add_partition(results, partition, model.unknown_)
        return results

    def _evaluation_labels(self, hierarchy: Hierarchy) -> tuple[np.ndarray, np.ndarray]:
        """Each row's node, and whether its class is unseen. Without a taxonomy, that is foreign."""
        names, rows = np.unique(self.data.splits[1].labels, return_inverse=True)
        labels, settings = names.tolist(), self.config.hierarchy
        if not (settings.source or settings.columns) and self.data.taxonomy is None:
            labels = [name if index_of(hierarchy).knows(name) else FOREIGN for name in labels]
        try:
            nodes, is_unseen = place_labels(
                labels, hierarchy, lambda: self.data.taxonomy, self.placed
            )
        except InputError as error:
            raise InputError(f"{_SCORED}: {error}") from None
        return nodes[rows], is_unseen[rows]
