"""Weights for training examples, for data in which some labels far outnumber the others."""

import dataclasses

import numpy as np

from hierjax.data.batches import Batch, BatchRequest, Examples
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets

_DRAWS = 3  # A random stream that is distinct from those of `batches`.


def balance_coarse(labels: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """A weight per label, so that in each branch the finer labels weigh as much as the coarse one.

    A coarse label hands weight only to the labels below it, so each branch keeps its total, and
    with it its prior probability. Where coarse labels are the fewer, and for -1, weights are 1.
    """
    counts = np.bincount(labels[labels >= 0], minlength=hierarchy.num_nodes)
    totals, descendants = counts.astype(np.float64), sets.ancestors(hierarchy).T.tocsr()
    coarse = hierarchy.root + np.flatnonzero(counts[hierarchy.root :])
    for node in coarse[np.argsort(hierarchy.depths[coarse], kind="stable")].tolist():
        below = descendants.indices[descendants.indptr[node] : descendants.indptr[node + 1]]
        below = below[below != node]
        if 0 < (finer := totals[below].sum()) < totals[node]:
            totals[node] = half = (finer + totals[node]) / 2
            totals[below] *= half / finer
    return np.append(totals / counts.clip(1), [1])[labels].astype(np.float32)


def balance_classes(labels: np.ndarray, num_classes: int, weights: np.ndarray) -> np.ndarray:
    """Shares the weight of the fine labels equally among their classes, and likewise the coarse."""
    balanced = weights.astype(np.float64)
    for kind in (labels >= num_classes, (labels >= 0) & (labels < num_classes)):
        _, positions, counts = np.unique(labels[kind], return_inverse=True, return_counts=True)
        balanced[kind] = balanced[kind].sum() / (len(counts) * counts[positions])
    return balanced


class DrawnExamples:
    """Examples whose training batches are drawn by weight, with replacement.

    That gives a weighted loss's expected gradient, with less noise and for any loss.
    """

    groups = None

    def __init__(self, examples: Examples, weights: np.ndarray) -> None:
        self._examples, self._bounds = examples, np.cumsum(weights, dtype=np.float64)

    def __len__(self) -> int:
        return len(self._examples)

    def load(self, request: BatchRequest) -> Batch:
        if request.training:
            rng = np.random.default_rng([request.seed, _DRAWS, request.step])
            draws = self._bounds[-1] * rng.random(len(request.all_indices))
            request = dataclasses.replace(request, all_indices=self._bounds.searchsorted(draws))
        return self._examples.load(request)
