"""Examples of unseen classes, made by hiding each example's own class from the model."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.unknown.model import AnyModel, GivenUnknown, checked_inputs, with_classes, with_unseen
from hierjax.unknown.similarity import as_if_unseen, cosines


class Examples(NamedTuple):
    """Weighted examples to calibrate on.

    Attributes:
      probs: [2n, K + I] probabilities of the classes of `hierarchy.with_unknown()`.
      labels: [2n] nodes of the original hierarchy. An answer is right if it holds its label.
      weights: [2n]. They sum to the number of labelled examples.
      rows: [2n], the given example that each was made from.
    """

    probs: jax.Array
    labels: jax.Array
    weights: jax.Array
    rows: jax.Array


def calibration_examples(
    model: AnyModel,
    probs: ArrayLike,
    embeddings: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    unseen: ArrayLike | None = None,
) -> Examples:
    """Held-out examples that stand for inputs of which a share `unseen` is of unseen classes.

    Each example comes as it is, with the weight 1 - `unseen`. Then each comes with its class
    hidden and the weight `unseen`, and its label is the lowest ancestor that has another class.
    An example with a coarse label has no class to hide, so it comes twice as it is.

    Args:
        model, probs, embeddings, hierarchy, unseen: As in `unknown_probabilities`.
        labels: [N] node ids. Examples with -1 get no weight.
    """
    probs, embeddings = checked_inputs(model, probs, embeddings, hierarchy)
    model = with_unseen(model, unseen)
    labels = checks.check_labels(labels, probs.shape[:-1], hierarchy.num_nodes)
    return _calibration_examples(model, probs, embeddings, labels, hierarchy)


@jax.jit
def _calibration_examples(
    model: AnyModel,
    probs: jax.Array,
    embeddings: jax.Array,
    labels: jax.Array,
    hierarchy: Hierarchy,
) -> Examples:
    if isinstance(model, GivenUnknown):
        parts, hidden = [embeddings] * 2, jnp.full_like(labels, hierarchy.root)
    else:
        near, is_far = cosines(model.centres, embeddings.astype(jnp.float32))
        present = jnp.asarray(model.centres.counts[:, None] > 0)
        is_own = present & (jnp.arange(hierarchy.num_classes)[:, None] == labels[None])
        left = present & ~is_own
        parts = [
            with_classes(model, probs, cosine, is_far, classes, hierarchy)[0]
            for cosine, classes in (
                (near, present),
                (as_if_unseen(near, left, model.closing), left),
            )
        ]
        hidden = jnp.where(is_own.any(0), jnp.asarray(known_ancestors(hierarchy))[labels], labels)
    counted = labels >= 0
    return Examples(
        jnp.concatenate(parts),
        jnp.concatenate([labels, hidden]),
        jnp.concatenate([counted * (1 - model.unseen), counted * model.unseen]),
        jnp.tile(jnp.arange(labels.shape[0]), 2),
    )


@functools.lru_cache(maxsize=16)
def known_ancestors(hierarchy: Hierarchy) -> np.ndarray:
    """[nodes]: the deepest ancestor that is left if a node's classes go, or else the root."""
    above, sizes = sets.ancestors(hierarchy), hierarchy.class_counts
    nodes, ancestors = sets.owners(above), above.indices
    is_left = (sizes[ancestors] > sizes[nodes]) | (ancestors == hierarchy.root)
    order = np.lexsort((sizes[ancestors], -hierarchy.depths[ancestors], ~is_left, nodes))
    return ancestors[order[above.indptr[:-1]]]
