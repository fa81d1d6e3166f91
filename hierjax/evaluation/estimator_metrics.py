"""The metrics of a fitted estimator. HCOC's include those of each rule, node and depth."""

import copy
import dataclasses
import math

import numpy as np

from hierjax.estimators import HierarchicalClassifier
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.held_out import KeepProbabilities
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.registry import RULE_METRICS
from hierjax.evaluation.relabelled import Relabelled
from hierjax.evaluation.results import Evaluator, Results
from hierjax.hcoc import HCOCClassifier
from hierjax.hierarchy import Hierarchy
from hierjax.io.taxonomies.revision import Revision
from hierjax.label_sets import true_nodes
from hierjax.settings.estimators import HCOC_RULES

_CELLS_PER_BATCH = 2**24


def classifier_results(
    model: HierarchicalClassifier,
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    revision: Revision | None = None,
) -> Results:
    """Scores `model` on rows whose `labels` are nodes of its `hierarchy_`, or tuples of names.

    Rows that share one of the `groups` are related, which widens the intervals.
    """
    hierarchy = model.hierarchy_
    evaluator = _evaluator(hierarchy, len(labels), revision, groups if model.multilabel_ else None)
    for rows in _batches(len(labels), hierarchy):
        truth = true_nodes(labels[rows].tolist(), hierarchy) if model.multilabel_ else labels[rows]
        evaluator.add(rows, {"probs": model.predict_proba(features[rows]), "labels": truth})
    return evaluator.result()


def hcoc_results(
    model: HCOCClassifier,
    features: np.ndarray,
    labels: np.ndarray,
    revision: Revision | None = None,
) -> Results:
    """Scores `model` on rows whose `labels` are indices into its `classes_`."""
    evaluator = _evaluator(model.hierarchy_, len(labels), revision)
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
            if rule == model.evaluation:
                evaluator.add(rows, {"probs": probs, "labels": labels[rows]})

    results = evaluator.result()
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


def _evaluator(
    hierarchy: Hierarchy, count: int, revision: Revision | None, groups: np.ndarray | None = None
) -> Evaluator:
    """With `groups`, one for several labels per row."""
    hierarchy = hierarchy if revision is None else revision.new
    evaluator: Evaluator = (
        KeepProbabilities(ClassificationEvaluator(hierarchy), count)
        if groups is None
        else MultilabelEvaluator(hierarchy, groups=groups)
    )
    if revision is None:
        return evaluator
    return Relabelled(evaluator, revision, is_multilabel=groups is not None)


def _batches(count: int, hierarchy: Hierarchy) -> list[np.ndarray]:
    return np.array_split(np.arange(count), 1 + count * hierarchy.num_nodes // _CELLS_PER_BATCH)
