"""Finds tight, isolated clusters of vectors, in time that is about linear in their number.

Closeness alone is not enough. Among thousands of photos of trousers, each has a close neighbour,
and joining those would chain the whole class together. A burst is close *and* stands apart: single
linkage completes it well before anything else is attached to it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

_NEIGHBOURS = 16
_BLOCK = 1024  # Up to this many vectors are compared with one another.
_TREES = 4  # More are divided into blocks this many times, each time at random.
# A cluster may always have this many rows. A larger one must be within both of the shares below.
_SMALL_CLUSTER = 20
_SHARE_OF_ALL, _SHARE_OF_LABEL = 1 / 8, 3 / 4
_STILL, _SHARE_IF_STILL = 0.05, 0.4  # A cluster within _STILL of the radius may be this share.
_PAIRS_PER_LABEL, _SAMPLED_LABELS = 64, 256


class Space(NamedTuple):
    """Vectors [n, d] under the squared distance.

    Attributes:
      vectors: The main part of each, in float32.
      signed: A further part [n, e] of each vector, which is compared under either sign.
    """

    vectors: np.ndarray
    signed: np.ndarray

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """[len(rows), len(rows)], with infinity on the diagonal."""
        vectors, signed = self.vectors[rows], self.signed[rows]
        products = vectors @ vectors.T
        if signed.size:
            products += np.abs(signed @ signed.T)
        halves = products.diagonal() / 2
        products -= halves[:, None]
        products -= halves
        products *= -2
        np.fill_diagonal(products, np.inf)
        return products


def by_label(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label that has several."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1
    return [rows for rows in np.split(order, starts) if len(rows) > 1]


def typical_distance(space: Space, members: list[np.ndarray]) -> float:
    """The usual distance between two examples with one label.

    It is an upper quantile, so that labels with only a few bursts do not pull it down.
    """
    rng, quantiles, weights = np.random.default_rng(0), [], []
    for position in rng.permutation(len(members))[:_SAMPLED_LABELS]:
        rows = rng.permutation(members[position])[:_PAIRS_PER_LABEL]
        quantiles.append(np.quantile(space.distances(rows)[np.triu_indices(len(rows), 1)], 0.75))
        weights.append(min(len(rows), _SMALL_CLUSTER))
    return float(np.quantile(quantiles, 0.5, weights=weights, method="inverted_cdf"))


def cluster_links(
    space: Space, members: list[np.ndarray], radius: float, isolation: float
) -> np.ndarray:
    """Pairs [m, 2] of rows that connect each cluster. Only rows of one label are joined.

    Args:
      space: The vectors, of which no two are the same example.
      members: The rows of each label.
      radius: The longest link within a cluster.
      isolation: That link is at most this share of the distance to any row outside.
    """
    count = len(space.vectors)
    tree = sparse.csgraph.minimum_spanning_tree(
        _neighbour_graph(space, members, radius / isolation)
    )
    tree = tree.tocoo()
    order = np.argsort(tree.data, kind="stable")
    links, heights = np.stack([tree.row, tree.col], axis=1)[order], tree.data[order]
    parents, sizes = _merges(links, count)
    label_sizes = np.zeros(count)
    for rows in members:
        label_sizes[rows] = len(rows)
    # A larger cluster is no burst, but what a class looks like.
    of_label = label_sizes[links[:, 0]]
    largest = np.minimum(_SHARE_OF_ALL * count, _SHARE_OF_LABEL * of_label)
    largest = np.maximum(largest, _SHARE_IF_STILL * of_label * (heights <= _STILL * radius))
    is_kept = (heights <= radius) & (heights <= isolation * np.append(heights, [np.inf])[parents])
    is_kept &= sizes <= np.maximum(largest, _SMALL_CLUSTER)
    for link in np.flatnonzero(parents >= 0)[::-1].tolist():
        is_kept[link] |= is_kept[parents[link]]
    return links[is_kept]


def _merges(links: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each link of a sorted forest, the next that extends its cluster (or -1), and its size."""
    leader, size, last_link = list(range(count)), [1] * count, [-1] * count
    parents, sizes = np.full(len(links) + 1, -1), np.zeros(len(links), int)

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = row = leader[leader[row]]
        return row

    for link, pair in enumerate(links.tolist()):
        small, large = sorted(map(find, pair), key=size.__getitem__)
        parents[last_link[small]] = parents[last_link[large]] = link
        leader[small], last_link[large] = large, link
        sizes[link] = size[large] = size[large] + size[small]
    return parents[:-1], sizes


def _neighbour_graph(space: Space, members: list[np.ndarray], radius: float) -> sparse.csr_array:
    """The distances from each row to its nearest neighbours within `radius`."""
    count, rng = len(space.vectors), np.random.default_rng(0)
    keys, lengths = [np.zeros(0, np.int64)], [np.zeros(0, np.float32)]
    for rows in members:
        for _ in range(_TREES if len(rows) > _BLOCK else 1):
            for block in _blocks(space.vectors, rows, rng):
                distances = space.distances(block)
                near = np.flatnonzero(distances.min(axis=1) <= radius)
                most = min(_NEIGHBOURS, len(block) - 1)
                nearest = np.argpartition(distances[near], most, axis=1)[:, :most]
                found = distances[near[:, None], nearest]
                keys.append((block[near, None] * count + block[nearest])[found <= radius])
                lengths.append(found[found <= radius])
    pairs, firsts = np.unique(np.concatenate(keys), return_index=True)
    # A sparse graph takes a length of 0 for no edge, and float32 cannot resolve less than this.
    weights = np.maximum(np.concatenate(lengths)[firsts], 1e-4 * radius)
    ends = (pairs // count).astype(np.int32), (pairs % count).astype(np.int32)
    return sparse.csr_array((weights, ends), shape=(count, count))


def _blocks(
    vectors: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The leaves of a random projection tree (Dasgupta and Freund, 2008)."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    first, second = vectors[rng.choice(rows, 2, replace=False)]
    order = np.argsort(vectors[rows] @ (first - second), kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _blocks(vectors, half, rng)
