"""Calibrates the threshold of an `AnswerRule` on held-out examples."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from hierjax import calibration, checks
from hierjax.answering.options import AnswerOptions
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.unknown import AnyModel
from hierjax.unknown.model import with_unseen

_MAX_HELD_CELLS, _MIN_HELD_ROWS = 2**24, 2000
_CELLS_PER_PASS = 2**22
_MARGIN = 1e-5

_log = logging.getLogger("hierjax")


class HeldOut(NamedTuple):
    """A model's outputs for labelled examples that it was not trained on.

    Attributes:
      probs: [n, K].
      labels: [n] node ids. An answer is right for a coarse label if it holds all of it.
      groups: [n]. Related examples share a value. None if no two are related.
      embeddings: [n, D], for a model of unknown classes.
      unseen: The estimated share of new inputs from classes that these examples cannot show.
    """

    probs: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    embeddings: np.ndarray | None = None
    unseen: float = 0.0

    def take(self, rows: np.ndarray) -> "HeldOut":
        """Some of the examples."""
        arrays = (None if x is None else np.asarray(x)[rows] for x in self[:-1])
        return HeldOut._make([*arrays, self.unseen])

    @property
    def num_groups(self) -> int:
        """How many independent examples they are worth."""
        return len(self.labels if self.groups is None else np.unique(self.groups))


def rows_to_keep(count: int, num_classes: int) -> np.ndarray:
    """Which of `count` held-out examples to store: all, or a random sample of a bounded size."""
    size = min(count, max(_MAX_HELD_CELLS // num_classes, _MIN_HELD_ROWS))
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def check_unseen_as_wrong(unseen: float, accuracy: float | None) -> None:
    """Without a model of unknown classes, refuses an accuracy that is out of reach."""
    if accuracy is None or unseen >= 1 - accuracy:
        raise InputError(
            "Unseen classes can only be told from known ones by a model's embeddings, and there "
            f"are none here. Every input from them may be named wrongly, so with a share of "
            f"{unseen:g} unseen, only an accuracy below {1 - unseen:g} can be promised."
        )
    _log.info("Without embeddings, all inputs from unseen classes count as wrong.")


def calibrated_threshold(
    score: Callable[[HeldOut], tuple[ArrayLike, ArrayLike, ArrayLike]],
    held_out: HeldOut,
    hierarchy: Hierarchy,
    options: AnswerOptions,
    unknown: AnyModel | None,
    is_possible: np.ndarray,
    training_counts: ArrayLike | None,
) -> float:
    """The weighted conformal quantile of the safe thresholds of `score`, an `AnswerRule._scored`.

    `is_possible` [K] marks the classes of `options.only`. Examples of the others are left out.
    """
    assert options.accuracy is not None
    accuracy = float(options.accuracy)
    labels = checks.check_labels(held_out.labels, (len(held_out.probs),), hierarchy.num_nodes)
    if np.isnan(held_out.probs).any():
        raise InputError("The held-out probabilities hold NaN, so nothing can be calibrated.")
    can_occur = sets.classes_under(hierarchy) @ is_possible > 0
    held_out = held_out.take(np.flatnonzero(can_occur[labels] & (labels >= 0)))
    count, groups = len(held_out.labels), held_out.num_groups
    if not count:
        warn(calibration.why_only_the_root(0, accuracy))
        return 1.0

    # `reserve` is the weight of a new group of examples, which counts as wrong.
    weights, reserve = np.ones(count), count / groups
    if options.balanced:
        balanced = calibration.balanced_weights(
            held_out.labels, hierarchy, training_counts=training_counts, is_possible=is_possible
        )
        weights = np.asarray(balanced, np.float64)
        # A few rare examples decide the quantile, so it varies widely. Allow one standard error.
        error = np.sqrt(np.square(weights).sum() * count / groups * (1 / accuracy - 1))
        reserve = weights.max() * count / groups + error

    parts, size = [], max(_CELLS_PER_PASS // hierarchy.num_nodes, 1)
    for rows in np.split(np.arange(count), range(size, count, size)):
        safe, factors, sources = map(np.asarray, score(held_out.take(rows)))
        parts.append((safe, factors * weights[rows[sources]]))
    safe, masses = map(np.concatenate, zip(*parts, strict=True))

    if unknown is None:
        wrong, hidden = held_out.unseen if options.unseen is None else options.unseen, 0
    else:
        wrong, hidden = with_unseen(unknown, options.unseen).counted_as_wrong(held_out.labels)
    quantile = calibration.weighted_quantile(safe, masses, accuracy / (1 - wrong or 1e-9), reserve)
    # One example lies exactly on the quantile, and rounding must not change its answer.
    above = safe[safe > quantile].min(initial=1)
    raised = np.float32(quantile + min((above - quantile) / 2, _MARGIN))
    threshold = float(raised if quantile > 0 and raised < above else quantile)
    if options.balanced and accuracy * (weights.sum() + reserve) > weights.sum():
        warn(
            f"Only the root is safe at {100 * accuracy:g}% on average over classes, as the rare "
            "classes have too few held-out examples. Hold out more, or ask for a lower accuracy."
        )
    elif threshold == 1:
        warn(calibration.why_only_the_root(groups, accuracy, wrong, hidden))
    _log.info(
        "Calibrated on %s held-out examples: to be right %g%% of the time, the threshold is %.9g.",
        *(f"{count:,}", 100 * accuracy, threshold),
    )
    return threshold
