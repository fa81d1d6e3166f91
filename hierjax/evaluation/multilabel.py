"""The metrics of a classifier that gives each example several labels."""

from collections.abc import Mapping

import numpy as np

from hierjax import label_sets
from hierjax.errors import InputError
from hierjax.evaluation.bootstrap import percentile_interval, resample
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets

THRESHOLD = 0.5
# Every gene has a function, a component and a process, so the literature leaves these out.
_GENE_ONTOLOGY_TOP = ("GO0003674", "GO0005575", "GO0008150")
_RESAMPLES, _CURVE_POINTS, _BINS = 200, 200, 1000
_ROUNDING = 1e-6


class MultilabelEvaluator:
    """Scores every (example, node) pair but the root's, with labels closed upward.

    `groups` has the group of each example's index. Intervals resample related examples together.
    """

    def __init__(self, hierarchy: Hierarchy, *, groups: np.ndarray | None = None) -> None:
        self._hierarchy, self._groups = hierarchy, groups
        self._batches: list[tuple[np.ndarray, ...]] = []

    def add(self, indices: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        """Takes "labels", multi-hot over the classes or the nodes, and one of two kinds of score.

        "probs" [n, K] are sigmoids, whose unions are the nodes' scores. "node_probs" [n, K] give
        a class that stands on an inner node the score of that node itself, as other models do.
        """
        hierarchy, are_given = self._hierarchy, "node_probs" in outputs
        probs = np.asarray(outputs["node_probs" if are_given else "probs"])
        if not np.isfinite(probs).all():
            raise InputError("An example has NaN or infinite scores.")
        labels = np.asarray(outputs["labels"])
        named = label_sets.as_sets(labels)
        named.resize(len(labels), hierarchy.num_nodes)
        truth = label_sets.closed_upward(named, hierarchy).astype(bool).toarray()
        of_nodes = label_sets.given_scores if are_given else label_sets.node_scores
        scores = of_nodes(probs, hierarchy)
        self._batches.append((indices, scores.astype(np.float32), truth))

    def result(self) -> Results:
        hierarchy, nodes = self._hierarchy, scored_nodes(self._hierarchy)
        indices, scores, truth = map(np.concatenate, zip(*self._batches, strict=True))
        if (order := np.argsort(indices, kind="stable")).tolist() != [*range(len(order))]:
            indices, scores, truth = indices[order], scores[order], truth[order]
        incoherent = _is_incoherent(scores, hierarchy)
        arrays = {
            "indices": indices,
            "incoherent": incoherent.astype(np.float32),
            "example/labels": _as_text(truth, hierarchy),
            "example/answers": _as_text(scores, hierarchy),
        }
        metrics = multilabel_metrics(scores, truth, hierarchy) | {
            "incoherent": float(incoherent.mean())
        }
        scores, truth = scores[:, nodes], truth[:, nodes]
        answered = scores > THRESHOLD
        both, positives = truth & answered, truth.sum(0)
        precision, recall = _precision_and_recall(scores.ravel(), truth.ravel())
        points = np.unique(np.searchsorted(recall, np.linspace(0, 1, _CURVE_POINTS)))
        arrays |= {"curve/precision": precision[points], "curve/recall": recall[points]}
        with np.errstate(invalid="ignore"):
            of_nodes = {
                "positives": positives,
                "precision": both.sum(0) / answered.sum(0),
                "recall": both.sum(0) / positives,
                "average_precision": list(map(_average_precision, scores.T, truth.T)),
            }
        for name, values in of_nodes.items():
            of_all = np.full(hierarchy.num_nodes, np.nan)
            of_all[nodes] = values
            arrays[f"node/{name}"] = of_all[label_sets.meant_nodes(hierarchy)]
        groups = indices if self._groups is None else self._groups[indices]
        details = {"intervals": _intervals(scores, truth, groups, metrics)}
        notes = ["The Gene Ontology's three top terms are left out, as in the literature."]
        is_plain = len(nodes) == len(label_sets.counted_nodes(hierarchy))
        return Results("multilabel", hierarchy, metrics, arrays, details, [] if is_plain else notes)


def scored_nodes(hierarchy: Hierarchy) -> np.ndarray:
    names, nodes = label_sets.named_nodes(hierarchy)
    plain = [name.replace(":", "").replace("_", "") for name in names]
    return np.setdiff1d(nodes[~np.isin(plain, _GENE_ONTOLOGY_TOP)], [hierarchy.root])


def multilabel_metrics(
    scores: np.ndarray, truth: np.ndarray, hierarchy: Hierarchy
) -> dict[str, float]:
    """AU(PRC) and F1, from [n, nodes] scores and labels that are closed upward.

    Macro F1 is the mean over the nodes that are true, or answered, at least once.
    """
    nodes = scored_nodes(hierarchy)
    scores, truth = scores[:, nodes], truth[:, nodes]
    if not truth.any():
        raise InputError("No example has a label below the root, so there is nothing to score.")
    answered = scores > THRESHOLD
    micro, macro = _f1((truth & answered).sum(0), truth.sum(0) + answered.sum(0))
    auprc = _average_precision(scores.ravel(), truth.ravel())
    return {"auprc": auprc, "micro_f1": float(micro), "macro_f1": float(macro)}


def _f1(both: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Micro and macro, from the counts [..., nodes] of hits, and of labels plus answers."""
    each = 2 * both / np.maximum(sizes, 1)
    micro = 2 * both.sum(-1) / np.maximum(sizes.sum(-1), 1)
    return micro, each.sum(-1) / np.maximum((sizes > 0).sum(-1), 1)


def _precision_and_recall(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At the score of each true pair, from the highest down. Tied pairs pass together."""
    everything, true = np.sort(scores), np.sort(scores[truth])
    hits = len(true) - np.searchsorted(true, true)
    passed = len(everything) - np.searchsorted(everything, true)
    return (hits / passed)[::-1], hits[::-1] / len(true)


def _average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    return float(_precision_and_recall(scores, truth)[0].mean()) if truth.any() else np.nan


def _is_incoherent(scores: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """Whether a row has a node whose score is above that of a parent."""
    is_node = label_sets.meant_nodes(hierarchy) == np.arange(hierarchy.num_nodes)
    parents, children = hierarchy.edges[is_node[hierarchy.edges[:, 1]]].T
    return np.array([(row[children] > row[parents] + _ROUNDING).any() for row in scores])


def _as_text(scores: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    rows = label_sets.label_sets(scores.astype(np.float32, copy=False), hierarchy, THRESHOLD)
    return np.array(["; ".join(row) for row in rows])


def _intervals(
    scores: np.ndarray, truth: np.ndarray, groups: np.ndarray, metrics: Mapping[str, float]
) -> dict[str, list[float]]:
    """95% intervals from resampled examples, shifted to lie around the metrics themselves.

    Resampling loses rare nodes, and AU(PRC) is taken on bins of scores, so both shift a little.
    """
    edges = np.unique(np.quantile(scores[truth], np.linspace(0, 1, _BINS), method="lower"))
    bins = np.stack([np.searchsorted(edges, row, "right").astype(np.int16) for row in scores])
    passed = np.stack([np.bincount(row, minlength=len(edges) + 1) for row in bins]).astype("f")
    hits = sets.from_pairs(truth.nonzero()[0], bins[truth], passed.shape)
    answered = scores > THRESHOLD
    both, true, given = map(label_sets.as_sets, (truth & answered, truth, answered))

    def statistic(weights: np.ndarray) -> np.ndarray:
        weights = weights.astype(np.float32)
        new_hits, all_passed = (weights @ hits)[:, ::-1], (weights @ passed)[:, ::-1].cumsum(axis=1)
        precision = new_hits.cumsum(axis=1) / np.maximum(all_passed, 1)
        auprc = (new_hits * precision).sum(axis=1) / np.maximum(new_hits.sum(axis=1), 1)
        return np.stack([auprc, *_f1(weights @ both, weights @ true + weights @ given)], axis=1)

    draws = resample(statistic, groups, resamples=_RESAMPLES, width=max(_BINS, scores.shape[1]))
    return {
        key: np.clip(percentile_interval(column - np.median(column) + metrics[key]), 0, 1).tolist()
        for key, column in zip(("auprc", "micro_f1", "macro_f1"), draws.T, strict=True)
    }
