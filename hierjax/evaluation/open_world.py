"""Separate metrics for inputs of known classes, inputs of unseen classes, and foreign inputs.

An unseen class is in the taxonomy but not in training. Its label is its lowest ancestor that
training knows, and where that is the root, the input is foreign.
"""

import dataclasses
import functools
import warnings
from collections.abc import Iterator

import numpy as np

from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.calibration import examples_needed
from hierjax.errors import InputWarning
from hierjax.evaluation import registry
from hierjax.evaluation.guarantee import CalibrationSet, holds_label, random_halves
from hierjax.evaluation.held_out import PROBS, held_out_of, unseen_of
from hierjax.evaluation.registry import AT_ONE_HALF, GUARANTEED, TEMPERATURE
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.resolve import quietly
from hierjax.paths import PathLike, as_path
from hierjax.storage.formats import EVALUATION
from hierjax.unknown import AnyModel, UnknownModel

NOTABLE_SHARE = 0.001
PLACED = "unseen_labels"  # Among the details: the node of each label that training lacks.
_MAX_SHARE = 0.5
_CELLS_PER_PASS = 2**22


def saved_placements(folder: PathLike) -> dict[str, int]:
    """The node of each unseen label in a run's saved results, so that no taxonomy is needed."""
    is_evaluated = EVALUATION.is_in(as_path(folder))
    return EVALUATION.read(folder)["details"].get(PLACED, {}) if is_evaluated else {}


def add_open_world(results: Results, model: AnyModel | None, unseen: float | None = None) -> None:
    """Adds the "open_world/" metrics, if some inputs are of unseen classes or are expected to be.

    The answers are those of `predict`, at the default threshold and at the results' accuracy.
    `unseen` is by default the share of such inputs among the examples, or the model's estimate.
    """
    if PROBS not in results.arrays or not CalibrationSet.of(results).size:
        return
    new, expected = unseen_of(results), float(model.unseen) if model else 0.0
    if new is None and not (unseen or expected >= NOTABLE_SHARE):
        return
    if unseen is None and isinstance(model, UnknownModel):
        unseen = expected if new is None else observed_share(results)
    options = AnswerOptions(unseen=unseen or 0, temperature=results.value(TEMPERATURE) or 1)
    score_answers(results, held_out_of(results), new, model, options)


def score_answers(
    results: Results,
    known: HeldOut,
    new: HeldOut | None,
    model: AnyModel | None,
    options: AnswerOptions,
) -> None:
    """Adds the "open_world/" metrics for examples of `known` classes and of `new` ones."""
    hierarchy = results.hierarchy
    calibrate = functools.partial(
        AnswerRule.calibrated, hierarchy, scores=results.details["scores"], unknown=model
    )
    parts = [known] if new is None else [known, new]
    labels = np.concatenate([part.labels for part in parts])
    is_new = np.arange(len(labels)) >= len(known.labels)

    accuracy, count = results.details["accuracy"], known.num_groups
    answers = {}
    if count >= 2 * examples_needed(accuracy):
        # Each half of the examples is answered at the threshold that the other half calibrates.
        groups = np.arange(count) if known.groups is None else known.groups
        halves = random_halves(count)[np.unique(groups, return_inverse=True)[1]]
        # These thresholds are not the one that `predict` reports, so they are not logged.
        with quietly(), warnings.catch_warnings(action="ignore", category=InputWarning):
            wanted = dataclasses.replace(options, accuracy=accuracy)
            rules = [calibrate(wanted, known.take(np.flatnonzero(halves != x))) for x in (0, 1)]
        halves = np.append(halves, np.arange(is_new.sum()) % 2)
        answers[GUARANTEED] = np.choose(halves, [_answers(rule, parts)[0] for rule in rules])
    default_rule = calibrate(options if model else dataclasses.replace(options, unseen=None))
    answers[AT_ONE_HALF], novelty = _answers(default_rule, parts)

    results.metrics[registry.ALLOWED_UNSEEN.name] = options.unseen or 0.0
    for prefix, nodes in answers.items():
        found = outcomes(nodes, labels, is_new, hierarchy)
        results.metrics |= {prefix + name: value for name, value in found.items()}
    for kind, rows in _kinds(labels, is_new, hierarchy):
        if kind != "known":
            found = detection_metrics(novelty[~is_new], novelty[rows])
            results.metrics |= {f"open_world/{kind}/{name}": x for name, x in found.items()}


def observed_share(results: Results) -> float:
    """The share of the evaluation examples that are of unseen classes, up to a half."""
    count = results.details.get("unseen_examples", 0)
    return min(count / (count + results.num_examples), _MAX_SHARE)


def outcomes(
    nodes: np.ndarray, labels: np.ndarray, is_new: np.ndarray, hierarchy: Hierarchy
) -> dict[str, float]:
    """Shares such as "unseen/placed", each kind's "distance", and the share of all that is "wrong".

    The distance is in edges, and is first averaged over the inputs of each true node.
    """
    holds, depths = holds_label(nodes, labels, hierarchy), hierarchy.depths
    common = hierarchy.lowest_common_ancestor(nodes, labels)
    edges = depths[nodes] + depths[labels] - 2 * depths[common]
    found = {"wrong": 1 - holds.mean()}
    for kind, rows in _kinds(labels, is_new, hierarchy):
        is_hit, truth = (nodes == labels)[rows], np.unique(labels[rows], return_inverse=True)[1]
        found |= {
            f"{kind}/{'exact' if kind == 'known' else 'placed'}": is_hit.mean(),
            f"{kind}/vague": (holds[rows] & ~is_hit).mean(),
            f"{kind}/wrong": 1 - holds[rows].mean(),
            f"{kind}/distance": np.mean(np.bincount(truth, edges[rows]) / np.bincount(truth)),
        }
    return {name: float(value) for name, value in found.items()}


def detection_metrics(known: np.ndarray, new: np.ndarray) -> dict[str, float]:
    """How well novelty scores tell new inputs from known ones.

    "fpr95" is the share of new inputs that pass for known where 95% of the known ones do.
    """
    known = np.sort(known)
    below = np.searchsorted(known, new, "left") + np.searchsorted(known, new, "right")
    passing = np.quantile(known, 0.95, method="inverted_cdf")
    return {"auroc": float(below.mean() / 2 / len(known)), "fpr95": float(np.mean(new <= passing))}


def _kinds(
    labels: np.ndarray, is_new: np.ndarray, hierarchy: Hierarchy
) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind of input that occurs, and its mask. A coarse label is of no kind."""
    is_root = labels == hierarchy.root
    masks = labels < hierarchy.num_classes, is_new & ~is_root, is_new & is_root
    return (pair for pair in zip(registry.INPUT_KINDS, masks, strict=True) if pair[1].any())


def _answers(rule: AnswerRule, parts: list[HeldOut]) -> tuple[np.ndarray, np.ndarray]:
    """Each example's node and novelty. Without a model, novelty is minus the top probability."""
    probs = np.concatenate([part.probs for part in parts])
    embeddings = np.concatenate([part.embeddings for part in parts]) if rule.unknown else None
    size, nodes, novelty = max(_CELLS_PER_PASS // rule.hierarchy.num_nodes, 1), [], []
    for start in range(0, len(probs), size):
        rows = slice(start, start + size)
        found = rule(probs[rows], None if embeddings is None else embeddings[rows])
        nodes.append(np.asarray(found.nodes)[:, 0])
        novelty.append(-np.max(found.probabilities, 1) if found.novelty is None else found.novelty)
    return np.concatenate(nodes), np.concatenate(novelty)
