"""From out-of-fold logits to the examples that deserve a look, in order.

Labels are taken to be right, apart from a share that was replaced at random. That share and a scale
of the logits are fitted by maximum likelihood. Bayes' rule then says how probably each is wrong.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from hierjax.decoding import confident_node
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets

WRONG, DOUBTFUL, COARSE, MISSING = REASONS = ("probably wrong", "doubtful", "coarse", "missing")
DOUBTFUL_BELOW = 0.1  # The probability of the label.

_SCALES = np.geomspace(0.25, 8, 21)
_WRONG_SHARES = np.append(0, np.geomspace(1e-4, 0.5, 60))
_CELLS_PER_BLOCK = 2**22
_TINY = 1e-300


class Finding(NamedTuple):
    """One example to look at.

    Attributes:
      example: Its index.
      reason: One of `REASONS`.
      suggestion: A node: the best class or, to refine a label, the most specific probable one.
      probability: The suggestion's. For a coarse label, it is given that the label is right.
      label_probability: That of the label as it stands, which is 1 for none.
      distance: The hierarchy's, from the label to the suggestion. It is 0 for a refinement.
    """

    example: int
    reason: str
    suggestion: int
    probability: float
    label_probability: float
    distance: int


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The findings, and the share of the judged labels that hold their example's best class."""

    findings: list[Finding]
    agreement: float | None


def rank_examples(
    logits_of: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    is_judged: np.ndarray,
    hierarchy: Hierarchy,
) -> Ranking:
    """Ranks by reason. Wrong labels come by distance, and refinements by the information gained.

    Args:
      logits_of: Gives the out-of-fold logits [n, K] of the examples with these indices.
      labels: Node ids, with -1 for none.
      is_judged: Whether each label may be called wrong.
      hierarchy: That of the labels.
    """
    nodes, size = np.where(labels < 0, hierarchy.root, labels), hierarchy.class_counts
    is_judged = is_judged & (size[nodes] < hierarchy.num_classes)
    step = max(_CELLS_PER_BLOCK // hierarchy.num_nodes, 256)
    sample = np.random.default_rng(0).permutation(np.flatnonzero(is_judged))[:step]
    scale, wrong_share = 1.0, 0.0
    if len(sample):
        scale, wrong_share = _fit_noise(logits_of(sample), nodes[sample], hierarchy)

    blocks = np.split(np.arange(len(nodes)), range(step, len(nodes), step))
    summaries = (_summarise(scale * logits_of(rows), nodes[rows], hierarchy) for rows in blocks)
    of_label, best, of_best, agrees, finer, of_finer = map(
        np.concatenate, zip(*summaries, strict=True)
    )
    if_right, if_wrong = _likelihoods(of_label, nodes, wrong_share, hierarchy)
    is_suspect = is_judged & ~agrees
    is_refined = size[finer] < size[nodes]
    conditions = [
        is_suspect & (if_wrong > if_right),
        is_suspect & (of_label < DOUBTFUL_BELOW),
        is_refined & (labels >= 0),
        is_refined,
    ]
    reasons = np.select(conditions, range(len(REASONS)), -1)
    is_refined = reasons >= REASONS.index(COARSE)
    suggestions = np.where(is_refined, finer, best)
    probabilities = np.where(is_refined, of_finer, of_best)
    distances = np.where(is_refined, 0, hierarchy.distance(nodes, best))
    gains = of_finer * np.log(size[nodes] / size[finer])
    order = np.lexsort(
        (np.where(is_refined, -gains, of_label), np.where(reasons == 0, -distances, 0), reasons)
    )
    columns = np.array(REASONS)[reasons], suggestions, probabilities, of_label, distances
    listed = order[reasons[order] >= 0]
    rows = zip(listed.tolist(), *(column[listed].tolist() for column in columns), strict=True)
    agreement = float(agrees[is_judged].mean()) if len(sample) else None
    return Ranking([Finding(*row) for row in rows], agreement)


def _summarise(
    logits: np.ndarray, nodes: np.ndarray, hierarchy: Hierarchy
) -> tuple[np.ndarray, ...]:
    """Each label's probability, the best class, its probability and whether the label holds it,
    and the most specific node that is more probable than not given the label, with that chance.
    """
    under = sets.classes_under(hierarchy).astype(bool)
    is_under, probs = under[nodes].toarray(), special.softmax(logits.astype(np.float64), axis=1)
    given_label = special.softmax(np.where(is_under, logits, -np.inf), axis=1)
    best, rows = probs.argmax(axis=1), np.arange(len(nodes))
    finer = np.asarray(confident_node(given_label, hierarchy, 0.5))
    return (
        probs.sum(axis=1, where=is_under),
        best,
        probs[rows, best],
        is_under[rows, best],
        finer,
        given_label.sum(axis=1, where=under[finer].toarray()),
    )


def _likelihoods(
    of_label: np.ndarray, nodes: np.ndarray, wrong_share: float, hierarchy: Hierarchy
) -> tuple[np.ndarray, np.ndarray]:
    """The probability that an example gets its label and is right, and that it does wrongly."""
    size = hierarchy.class_counts[nodes]
    of_choosing_it = size / np.maximum(hierarchy.num_classes - size, size)
    return (1 - wrong_share) * of_label, wrong_share * (1 - of_label) * of_choosing_it


def _fit_noise(logits: np.ndarray, nodes: np.ndarray, hierarchy: Hierarchy) -> tuple[float, float]:
    """The scale of the logits and the share of wrong labels that make these labels most likely.

    It searches a grid, since the likelihood has a second peak at a small scale and no wrong label.
    """
    is_under, fits = sets.classes_under(hierarchy).astype(bool)[nodes].toarray(), {}
    for scale in _SCALES.tolist():
        of_label = special.softmax(scale * logits, axis=1).sum(axis=1, where=is_under, dtype=float)
        for share in _WRONG_SHARES.tolist():
            likelihoods = np.add(*_likelihoods(of_label.clip(0, 1), nodes, share, hierarchy))
            fits[scale, share] = np.log(likelihoods + _TINY).sum()
    return max(fits, key=fits.__getitem__)
