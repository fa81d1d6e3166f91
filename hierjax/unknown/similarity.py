"""How similar an embedding is to each class, and what that says about each inner node.

Examples lie along the last axis. Fitting runs these functions on NumPy's arrays, so that it
compiles nothing, and answering runs them on JAX's.
"""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.reductions import sum_over

NUM_FEATURES = 5
NUM_KINDS = 4
_FLOOR = 1e-30

Array = TypeVar("Array", np.ndarray, jax.Array)


class Centres(NamedTuple):
    """A few points for each class, in a space where the variation within classes is damped.

    An embedding x becomes z = (x - `mean`) / `scale`, is shrunk along `axes`, gains a last
    coordinate of 1 and is put on the unit sphere. That coordinate keeps the length of z in play.

    Attributes:
      mean: [D].
      scale: [].
      axes: [R, D], such that the squared length after shrinking is |z|^2 - |axes z|^2.
      points: [M, K, D], the centres, with the shrinking folded in.
      offsets: [M, K], their last coordinate.
      counts: [K], the examples behind each class's centres. Without any, it takes no part.
      reach: [], a length that no training example comes near.
    """

    mean: np.ndarray
    scale: np.float32
    axes: np.ndarray
    points: np.ndarray
    offsets: np.ndarray
    counts: np.ndarray
    reach: np.float32


def cosines(centres: Centres, embeddings: Array) -> tuple[Array, Array]:
    """[K, N], the cosine to each class's nearest centre, and [N], whether it is out of reach."""
    xp = jnp if isinstance(embeddings, jax.Array) else np
    centred = ((embeddings - centres.mean[None]) / centres.scale).T
    slots, count, width = centres.points.shape
    with jax.default_matmul_precision("highest"):
        along_axes = centres.axes @ centred
        products = centres.points.reshape(slots * count, width) @ centred
    length = xp.sqrt(xp.square(centred).sum(0) - xp.square(along_axes).sum(0) + 1)
    products = products.reshape(slots, count, embeddings.shape[0]) + centres.offsets[..., None]
    return products.max(0) / length[None], length > centres.reach


def as_if_unseen(similar: Array, present: Array, closing: np.float32) -> Array:
    """The similarities [K, N] of a hidden class, moved towards those of a class never seen.

    It closes a share of the gap between the nearest class and the nearest `present` one.
    """
    xp = jnp if isinstance(similar, jax.Array) else np
    nearest = xp.where(present, similar, similar.min(0, keepdims=True)).max(0, keepdims=True)
    return similar + closing * (similar.max(0, keepdims=True) - nearest)


def node_features(
    similar: Array, typical: np.ndarray, present: Array, hierarchy: Hierarchy
) -> tuple[list[Array], Array]:
    """Summaries of the similarities under each inner node.

    None may give away that a class is hidden, or the weights would learn what no new input shows.
    So none counts classes, and the root has no mean: centring fixes the mean over all classes.

    Args:
      similar: [K, N] similarities.
      typical: [K, N] or [K, 1], how similar each class's own examples are to it.
      present: [K, N] or [K, 1], whether each class takes part. Leaving one out gives what a model
        without that class would compute.
      hierarchy: A tree or a DAG.

    Returns:
      `NUM_FEATURES` arrays that broadcast to [I, N], and whether each node has a class left.
    """
    xp = jnp if isinstance(similar, jax.Array) else np
    weights = present.astype(similar.dtype)
    best = xp.where(present, similar, -np.inf).max(0, keepdims=True)
    soft = xp.exp(xp.clip(similar - best, -15, 0)) * weights
    sharp = xp.square(xp.square(soft))
    counts, total = _sum_under(weights, hierarchy), _sum_under(sharp, hierarchy) + _FLOOR
    sizes, is_below_root = xp.maximum(counts, 1), np.arange(counts.shape[0])[:, None] > 0
    features = [
        xp.ones_like(counts),
        best + xp.log(total) / 4,  # Nearly the greatest.
        best + xp.log(_sum_under(soft, hierarchy) / sizes + _FLOOR),  # Of the nearer classes.
        _sum_under(similar * weights, hierarchy) / sizes * is_below_root,
        _sum_under(sharp * typical, hierarchy) / total,  # What is typical of the nearest class.
    ]
    return features, counts > 0


def kinds_of_nodes(hierarchy: Hierarchy) -> np.ndarray:
    """[I]: which weights each inner node uses. The root has kind 0, and the others their height."""
    kinds = np.minimum(hierarchy.heights[hierarchy.root :], NUM_KINDS - 1)
    kinds[0] = 0
    return kinds


def _sum_under(values: Array, hierarchy: Hierarchy) -> Array:
    under = _classes_under(hierarchy)
    return sum_over(values, under) if isinstance(values, jax.Array) else under @ values


@functools.lru_cache(maxsize=16)
def _classes_under(hierarchy: Hierarchy) -> sets.Sets:
    return sets.classes_under(hierarchy)[hierarchy.root :].astype(np.float32)
