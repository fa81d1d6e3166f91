"""From a classifier's confusion to overlapping clusters of its classes, a boolean F [K, L]."""

import math

import chex
import numpy as np
from scipy import sparse

from hierjax.errors import InputError

MAX_CLASSES = 10_000
MIN_CLASSES_TO_SPLIT = 3
_TINY = 1e-30
# The neural gas's hyperparameters.
_BATCH = 32
_BATCHES_PER_INSERTION = 4
_WINNER_RATE = 0.05
_NEIGHBOUR_RATE = 0.001
_ERROR_DECAY = 0.8
_MAX_EDGE_AGE = 20 * _BATCH


class NeuralGas:
    """Up to `max_units` points that follow a stream of activations (Fritzke, 1995).

    The unit nearest in Hellinger distance moves towards each input, and so, a little, do its
    neighbours: the units that were recently second nearest. A new unit is inserted beside the one
    with the largest error, and a unit that loses its last neighbour is removed.
    """

    def __init__(self, max_units: int) -> None:
        self.max_units = max_units
        self._units = np.zeros((max_units, 0), np.float32)
        self._alive = np.arange(max_units) < 2
        self._errors = np.zeros(max_units)
        self._ages = np.full((max_units, max_units), np.inf)  # Infinite where there is no edge.
        self._batches = 0

    def feed(self, probs: np.ndarray) -> None:
        """Learns from activations [n, K], in order."""
        chex.assert_rank(probs, 2)
        points = np.sqrt(probs, dtype=np.float32)
        if not self._units.size:
            self._units = np.resize(points, (self.max_units, points.shape[1]))
        for start in range(0, len(points), _BATCH):
            self._learn(points[start : start + _BATCH])

    def nearest_units(self, probs: np.ndarray) -> np.ndarray:
        return self._distances(np.sqrt(probs)).argmin(axis=1)

    def _distances(self, points: np.ndarray) -> np.ndarray:
        squared = 1 - 2 * points @ self._units.T + np.square(self._units).sum(axis=1)
        return np.where(self._alive, squared, np.inf)

    def _learn(self, points: np.ndarray) -> None:
        distances = self._distances(points)
        winners, seconds = np.argsort(distances, axis=1)[:, :2].T
        won = winners[:, None] == np.arange(self.max_units)
        self._errors = _ERROR_DECAY * self._errors + distances.min(axis=1) @ won

        wins = won.sum(axis=0)
        self._ages += wins[:, None] + wins
        self._ages[winners, seconds] = self._ages[seconds, winners] = 0
        edges = self._ages <= _MAX_EDGE_AGE
        self._alive[:] = edges.any(axis=1)

        pull = _WINNER_RATE * won + _NEIGHBOUR_RATE * edges[winners]
        total = pull.sum(axis=0)[:, None]
        # This equals sequential updates if all the inputs lay at their weighted mean.
        self._units += -np.expm1(-total) * (pull.T @ points / (total + 1e-12) - self._units)

        self._batches += 1
        if self._batches % _BATCHES_PER_INSERTION == 0:
            self._grow(points, distances, winners)

    def _grow(self, points: np.ndarray, distances: np.ndarray, winners: np.ndarray) -> None:
        """Inserts a unit beside the one with the largest error, if one is free or barely used."""
        worst = winners[self._errors[winners].argmax()]
        spare = np.where(self._alive, self._errors, -1).argmin()
        if self._alive[spare] and self._errors[spare] > self._errors[worst] / 20:
            return
        # Fritzke's midpoint of two units is empty space when activations lie near the corners of
        # the simplex, so the new unit starts halfway to that unit's farthest input.
        farthest = points[np.where(winners == worst, distances[:, worst], -np.inf).argmax()]
        self._units[spare] = (self._units[worst] + farthest) / 2
        self._alive[spare] = True
        self._errors[[worst, spare]] = self._errors[worst] / 2
        self._ages[spare, :] = self._ages[:, spare] = np.inf
        self._ages[worst, spare] = self._ages[spare, worst] = 0


class Confusion:
    """A classifier's soft confusion matrix, accumulated block by block.

    Attributes:
      joint: [K, K] P(true = i, predicted = k): the prior p_i times the mean activation m_ik.
      votes: [K, units] P(true = i, nearest unit of the neural gas = l).
    """

    def __init__(self, num_classes: int, gas: NeuralGas | None = None) -> None:
        self._gas = gas
        self.joint = np.zeros((num_classes, num_classes))
        self.votes = np.zeros((num_classes, gas.max_units if gas else 0))

    def add(self, probs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Takes activations [n, K]. The weights of all blocks together must sum to 1."""
        chex.assert_shape(probs, (len(labels), len(self.joint)))
        chex.assert_equal_shape([labels, weights])
        present, rows = np.unique(labels, return_inverse=True)
        self.joint[present] += sparse.csr_array((weights, (rows, np.arange(len(labels))))) @ probs
        if self._gas:
            np.add.at(self.votes, (labels, self._gas.nearest_units(probs)), weights)


def check_class_count(num_classes: int) -> None:
    if num_classes > MAX_CLASSES:
        raise InputError(
            f"There are {num_classes:,} classes, and HCOC takes at most {MAX_CLASSES:,}. "
            "Are the labels perhaps ids?"
        )


def count_clusters(num_classes: int, requested: int | None) -> int:
    """How many clusters a node may have. Unless requested, more classes get more."""
    wanted = requested or max(4, round(num_classes ** (1 / 3)))
    return min(wanted, max(2, math.ceil(num_classes / 2)))


def find_clusters(confusion: Confusion, count: int, overlap: float, method: str) -> np.ndarray:
    """F [K, at most `count`]: disjoint cores first, then the memberships that score highest."""
    joint, votes = confusion.joint, confusion.votes
    size = len(joint)
    priors = np.maximum(joint.sum(axis=1), _TINY)
    largest_core = min(size - 1, math.ceil(1.5 * size / count))
    if method == "sahn":
        roots = np.sqrt(joint / priors[:, None])
        hellinger = np.sqrt(np.maximum(1 - roots @ roots.T, 0))
        cores = _agglomerate(-hellinger, np.ones(size), np.ones(size), count, largest_core)
        scores = joint @ cores
    elif method == "bayesian":
        predicted = np.maximum(joint.sum(axis=0), _TINY)
        cores = _agglomerate(joint, priors, predicted, count, largest_core)
        scores = joint @ cores / (predicted @ cores)
    else:
        cores = _assign(votes / np.maximum(votes.sum(axis=1, keepdims=True), _TINY), largest_core)
        # Most classes never reach most units; their confusion breaks those ties.
        scores = votes + 1e-9 * joint @ cores
    used = cores.any(axis=0)
    clusters = _add_overlap(cores[:, used], scores[:, used], overlap)
    clusters = clusters[:, outermost(clusters)]
    chex.assert_axis_dimension_lteq(clusters, 1, count)
    return clusters[:, np.lexsort(~clusters[::-1])]


def outermost(clusters: np.ndarray) -> np.ndarray:
    """The indices of the clusters that lie inside no other; of equal ones, the first."""
    chex.assert_type(clusters, bool)
    members = clusters.astype(np.float32)
    inside = members.T @ members == members.sum(axis=0)[:, None]
    earlier = np.tri(len(inside), k=-1, dtype=bool)
    return np.flatnonzero(~(inside & (~inside.T | earlier)).any(axis=1))


def _agglomerate(
    links: np.ndarray, row_mass: np.ndarray, column_mass: np.ndarray, count: int, largest: int
) -> np.ndarray:
    """Merges the closest two groups, within the size limit, until `count` cores are left.

    Closeness is the symmetrised links(A, B) / (row_mass(A) column_mass(B)), and all three add up
    in a merge. Unit masses make it average linkage, and probabilities make it the Bayesian lift.
    """
    size = len(links)
    chex.assert_shape([links, row_mass, column_mass], [(size, size), (size,), (size,)])
    sums, rows, columns = links.copy(), row_mass.copy(), column_mass.copy()
    owner, sizes = np.arange(size), np.ones(size, int)

    def closeness(a: int) -> np.ndarray:
        values = sums[a] / (rows[a] * columns) + sums[:, a] / (rows * columns[a])
        values[(sizes == 0) | (sizes + sizes[a] > largest)] = values[a] = -np.inf
        return values

    # `best` bounds each group's closeness to any other from above, so only the largest entry
    # is recomputed before a merge. That makes this O(K^2).
    best = np.full(size, np.inf)
    remaining = size
    while remaining > count and best.max() > -np.inf:
        a = int(best.argmax())
        values = closeness(a)
        b = int(values.argmax())
        if values[b] < best[a]:
            best[a] = values[b]
            continue
        sums[a] += sums[b]
        sums[:, a] += sums[:, b]
        for total in (rows, columns, sizes):
            total[a] += total[b]
        owner[owner == b], sizes[b], best[b] = a, 0, -np.inf
        best = np.where(sizes > 0, np.maximum(best, closeness(a)), -np.inf)
        best[a] = np.inf
        remaining -= 1

    # The size limit can leave too many groups. The classes of the smallest then move one by one.
    cores = owner[:, None] == np.argsort(-sizes, kind="stable")[:count]
    outward = links @ cores / np.outer(row_mass, column_mass @ cores)
    inward = links.T @ cores / np.outer(column_mass, row_mass @ cores)
    return _assign(np.where(cores, np.inf, outward + inward), largest)


def _assign(affinity: np.ndarray, largest: int) -> np.ndarray:
    """Gives each class its best core that still has room, in order of falling affinity."""
    cores = np.zeros(affinity.shape, bool)
    room = np.full(affinity.shape[1], largest)
    for member in np.argsort(-affinity.max(axis=1), kind="stable"):
        core = np.where(room > 0, affinity[member], -np.inf).argmax()
        cores[member, core] = True
        room[core] -= 1
    return cores


def _add_overlap(cores: np.ndarray, scores: np.ndarray, overlap: float) -> np.ndarray:
    """Adds the best memberships until F holds `overlap` x K, keeping the clusters diverse."""
    chex.assert_equal_shape([cores, scores])
    size, count = cores.shape
    largest = min(size - 1, math.ceil(0.75 * size), math.ceil(1.2 * overlap * size / count))
    clusters = cores.copy()
    room = largest - cores.sum(axis=0)
    missing = round(overlap * size) - size
    for flat in np.argsort(-scores, axis=None, kind="stable"):
        if missing <= 0:
            break
        member, cluster = divmod(flat, count)
        if room[cluster] > 0 and not clusters[member, cluster]:
            clusters[member, cluster] = True
            room[cluster] -= 1
            missing -= 1
    return clusters
