"""The metrics of a fitted estimator. HCOC's include those of each rule, node and depth."""

import copy
import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from hierjax.estimators import HierarchicalClassifier
from hierjax.estimators.base import TableClassifier
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.held_out import KeepProbabilities
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.registry import RULE_METRICS
from hierjax.evaluation.relabelled import Relabelled
from hierjax.evaluation.results import Evaluator, Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.taxonomies.revision import Revision
from hierjax.label_sets import true_nodes
from hierjax.settings.estimators import HCOC_RULES

if TYPE_CHECKING:
    from hierjax.hcoc import HCOCClassifier

_CELLS_PER_BATCH = 2**24


def classifier_results(
    model: TableClassifier,
    features: np.ndarray,
    labels: np.ndarray,
    is_unseen: np.ndarray,
    revision: Revision | None = None,
) -> Results:
    """Scores `model` on rows whose `labels` are nodes of its `hierarchy_`.

    For a row that `is_unseen`, the label is its lowest known ancestor.
    """
    evaluator: Evaluator = ClassificationEvaluator(revision.new if revision else model.hierarchy_)
    unseen, labels = np.where(is_unseen, labels, -1), np.where(is_unseen, -1, labels)
    if revision is not None:
        evaluator = Relabelled(evaluator, revision, is_multilabel=False)
        unseen = revision.labels(unseen)
    evaluator = KeepProbabilities(evaluator, len(labels), unseen)
    for rows in _batches(len(labels), model.hierarchy_):
        probs, embeddings = model.probabilities_and_embeddings(features[rows])
        evaluator.add(rows, {"probs": probs, "embeddings": embeddings, "labels": labels[rows]})
    return evaluator.result()


def multilabel_results(
    model: HierarchicalClassifier,
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    revision: Revision | None = None,
) -> Results:
    """Scores `model` on rows whose `labels` are tuples of names.

    Rows that share one of the `groups` are related, which widens the intervals.
    """
    hierarchy = model.hierarchy_
    evaluator: Evaluator = MultilabelEvaluator(
        revision.new if revision else hierarchy, groups=groups
    )
    if revision is not None:
        evaluator = Relabelled(evaluator, revision, is_multilabel=True)
    for rows in _batches(len(labels), hierarchy):
        truth = true_nodes(labels[rows].tolist(), hierarchy)
        evaluator.add(rows, {"probs": model.predict_proba(features[rows]), "labels": truth})
    return evaluator.result()


def hcoc_results(
    model: "HCOCClassifier",
    features: np.ndarray,
    labels: np.ndarray,
    is_unseen: np.ndarray,
    revision: Revision | None = None,
) -> Results:
    """`classifier_results` for labels that are classes, with HCOC's further metrics."""
    results = classifier_results(model, features, labels, is_unseen, revision)
    features, labels = features[~is_unseen], labels[~is_unseen]
    arrays = {
        f"{rule}/{metric.name}": np.zeros(len(labels))
        for rule in HCOC_RULES
        for metric in RULE_METRICS
    }
    for rule in HCOC_RULES:
        under_rule = copy.copy(model).set_params(evaluation=rule)
        for rows in _batches(len(labels), model.hierarchy_):
            probs, arrays[f"{rule}/nodes_run"][rows] = under_rule.run(features[rows])
            arrays[f"{rule}/accuracy"][rows] = probs.argmax(axis=1) == labels[rows]
            true = probs[np.arange(len(rows)), labels[rows]]  # 0 for a class that training lacks.
            arrays[f"{rule}/log_loss"][rows] = -np.log(true.clip(np.finfo(np.float32).tiny))

    weakness = model.weakness(features, model.classes_[labels]).tolist()
    tree = [
        {
            "id": index,
            "name": node.name,
            "parent": node.parent,
            "depth": node.depth,
            "classes": [model.hierarchy_.classes[member] for member in node.classes],
            "weakness": node.weakness,
            "held_out_weakness": None if math.isnan(weakness[index]) else weakness[index],
            "threshold": node.threshold,
            "is_weak": node.is_weak,
        }
        for index, node in enumerate(model.nodes_)
    ]
    risk = model.risk(features, model.classes_[labels])
    notes = []
    if model.hierarchy is None and revision is None:
        notes.append("Levels and severity refer to the groups that this run found.")
    return dataclasses.replace(
        results,
        kind="hcoc",
        metrics=results.metrics | {key: float(values.mean()) for key, values in arrays.items()},
        arrays=results.arrays | arrays,
        details=results.details | {"rule": model.evaluation, "tree": tree, "risk": risk},
        notes=results.notes + notes,
    )


def _batches(count: int, hierarchy: Hierarchy) -> list[np.ndarray]:
    return np.array_split(np.arange(count), 1 + count * hierarchy.num_nodes // _CELLS_PER_BATCH)
