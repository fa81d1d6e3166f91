"""`run_tree` as a function that JAX can trace: every node runs on every row, and masks choose."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.estimators import mlp
from hierjax.hcoc.combination import LOG_FLOOR, Inference, competence_of, evaluated_clusters
from hierjax.hcoc.tree import Node


def tree_probabilities(
    nodes: Sequence[Node], features: jax.Array, inference: Inference, top: int = 0
) -> jax.Array:
    """Probabilities [rows, K] of the `top` node's classes."""
    node, geometric = nodes[top], inference.combination == "geometric"
    tile = jax.tree.map(lambda x: x[None], (node.layers, features))
    activations = jnp.exp(mlp.prediction_step(*tile, normalised=True)[0])
    if not node.children:
        return activations
    competence = competence_of(node, activations, inference.competence)
    evaluated = evaluated_clusters(node, activations, competence, inference.rule)
    total = counts = jnp.zeros_like(activations)
    for cluster, (child, members) in enumerate(zip(node.children, node.clusters.T, strict=True)):
        term, below = competence[:, cluster, None], jnp.ones((1, 1))
        if child is not None:
            below = tree_probabilities(nodes, features, inference, child)
            below = below[:, np.maximum(members.cumsum() - 1, 0)]
        term = jnp.log(term) + jnp.log(below) if geometric else term * below
        is_counted = evaluated[:, cluster, None] & members[None]
        total, counts = total + jnp.where(is_counted, term, 0), counts + is_counted
    covered = counts > 0
    if geometric:
        total = covered * jnp.exp(jnp.maximum(total / jnp.maximum(counts, 1), LOG_FLOOR))
    total *= (activations * covered).sum(1, keepdims=True) / total.sum(1, keepdims=True)
    return jnp.maximum(jnp.where(covered, total, activations), jnp.finfo(total.dtype).tiny)
