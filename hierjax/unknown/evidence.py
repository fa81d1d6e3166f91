"""How similar an embedding is to each class, and what that says about each inner node.

Examples lie along the last axis. Fitting runs these functions on NumPy's arrays, so that it
compiles nothing, and answering runs them on JAX's.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.reductions import sum_over

NUM_FEATURES = 7
NUM_KINDS = 4
_SHARPNESS = 4
_FLOOR = 1e-30
_NEAREST = 1e-4
LOG = True


class Centres(NamedTuple):
    """A few points for each class, in a space where the classes' own variation is damped.

    An embedding x becomes z = x - `mean`, less its parts along `axes`, and lies on a unit sphere
    once a last coordinate of 1 is added. That coordinate keeps the length of z in play.

    Attributes:
      mean: [D].
      axes: [R, D], such that the squared length of z is |x - mean|^2 - |axes (x - mean)|^2.
      scale: [], what lengths are divided by.
      points: [M, K, D], the centres, with the damping folded in.
      offsets: [M, K], their last coordinate.
      counts: [K], the examples behind each class's centres. Without any, a class has none.
      typical: [K], the similarity of a class's own examples.
      spread: [], the unit of similarities.
    """

    mean: Any
    axes: Any
    scale: Any
    points: Any
    offsets: Any
    counts: Any
    typical: Any
    spread: Any


def namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def similarities(centres: Centres, embeddings: Any) -> Any:
    """[K, N]: minus the log of the cosine distance to the nearest centre of each class."""
    xp = namespace(embeddings)
    centred = ((embeddings - centres.mean[None]) / centres.scale).T
    slots, count, width = centres.points.shape
    with jax.default_matmul_precision("highest"):
        damped = centres.axes @ centred
        products = centres.points.reshape(slots * count, width) @ centred
    length = xp.sqrt(xp.square(centred).sum(0) - xp.square(damped).sum(0) + 1)
    products = products.reshape(slots, count, embeddings.shape[0]) + centres.offsets[..., None]
    cosines = products.max(0) / length[None]
    if not LOG:
        return cosines / centres.spread
    return -xp.log(xp.maximum(1 - cosines, 0) + _NEAREST) / centres.spread


def node_features(
    typical: Any, similar: Any, present: Any, hierarchy: Hierarchy
) -> tuple[list[Any], Any]:
    """What each inner node's classes say of an example.

    Args:
      typical: [K, N] or [K, 1], as in `Centres`.
      similar: [K, N] similarities.
      present: [K, N] or [K, 1], whether each class takes part. Leaving one out gives what a model
        without that class would compute.
      hierarchy: A tree or a DAG.

    Returns:
      `NUM_FEATURES` arrays that broadcast to [I, N], and whether each node has a class left.
    """
    xp, (under, children) = namespace(similar), _tables(hierarchy)
    weights = present.astype(similar.dtype)
    counts = _sum_over(weights, under)
    branches = _sum_over(xp.concatenate([weights, xp.minimum(counts, 1)]), children)
    best = xp.where(present, similar, -np.inf).max(0, keepdims=True)
    soft = xp.exp(xp.clip(similar - best, -15, 0)) * weights
    sharp = xp.square(xp.square(soft))
    total = _sum_over(sharp, under) + _FLOOR
    features = [
        xp.ones_like(counts),
        best + xp.log(total) / _SHARPNESS,
        best + xp.log(_sum_over(soft, under) + _FLOOR),
        _sum_over(similar * weights, under) / xp.maximum(counts, 1),
        _sum_over(sharp * typical, under) / total,
        xp.log(xp.maximum(counts, 1)),
        xp.log(xp.maximum(branches, 1)),
    ]
    return features, counts > 0


def kinds_of_nodes(hierarchy: Hierarchy) -> np.ndarray:
    """[I]: which weights each inner node uses. The root has kind 0, and the others their height."""
    kinds = np.minimum(hierarchy.heights[hierarchy.root :], NUM_KINDS - 1)
    kinds[0] = 0
    return kinds


@functools.lru_cache(maxsize=16)
def _tables(hierarchy: Hierarchy) -> tuple[sets.Sets, sets.Sets]:
    inner = slice(hierarchy.root, None)
    return sets.classes_under(hierarchy)[inner], sets.children(hierarchy)[inner]


def _sum_over(values: Any, groups: sets.Sets) -> Any:
    if isinstance(values, jax.Array):
        return sum_over(values, groups)
    return groups.astype(values.dtype) @ values
