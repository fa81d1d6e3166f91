"""Per-example outcomes. Metrics are means of these, and evaluators stream them.

Nothing here checks its arguments. A label of -1 matches nothing.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.level_sums import score_levels
from hierjax.kernels.reductions import best_of_each_size, contains, look_up, per_example


@jax.jit
def level_hits(
    groups: jax.Array, labels: jax.Array, hierarchy: Hierarchy
) -> tuple[jax.Array, jax.Array]:
    """Whether each of `groups` [..., levels] holds the label, and whether any group there does.

    Labels [...] may be inner nodes, and a group must then hold all their classes.
    """
    correct, scored = [], []
    for index, level in enumerate(hierarchy.levels):
        holders, _ = look_up(sets.holders(hierarchy, level), labels)
        correct.append((holders == groups[..., index, None]).any(-1))
        scored.append(holders[..., 0] >= 0)
    return jnp.stack(correct, -1), jnp.stack(scored, -1)


@functools.partial(per_example, static_argnames="scores")
def level_confidences(probs: jax.Array, hierarchy: Hierarchy, scores: str) -> jax.Array:
    """The probability [..., levels] of each level's most probable group."""
    best = jnp.stack([groups.max(0) for groups in score_levels(probs, hierarchy, scores)])
    return -jnp.expm1(-best) if scores == "sigmoid" else best


@jax.jit
def node_holds(nodes: jax.Array, labels: jax.Array, hierarchy: Hierarchy) -> jax.Array:
    """Whether each node is its label or lies above it. The two are broadcast."""
    nodes, labels = jnp.broadcast_arrays(nodes, labels)
    return contains(sets.ancestors(hierarchy), labels, nodes)


def possible_answers(node_probs: jax.Array, hierarchy: Hierarchy) -> tuple[jax.Array, jax.Array]:
    """The nodes [..., sizes] that `confident_node` goes through as its threshold rises.

    The second result holds the threshold up to which each is the answer: its probability, or 0
    for a node that is never the answer, because a smaller one is as probable.
    """
    probs, nodes = best_of_each_size(node_probs, hierarchy)
    highest = jax.lax.cummax(probs, probs.ndim - 1)
    before = jnp.concatenate([jnp.zeros_like(probs[..., :1]), highest[..., :-1]], -1)
    return nodes, jnp.where(probs > before, probs, 0)


def classes_under(labels: jax.Array, hierarchy: Hierarchy) -> jax.Array:
    """[..., K]: whether each class is the label or lies below it."""
    classes = jnp.arange(hierarchy.num_classes).reshape(*[1] * labels.ndim, -1)
    return contains(sets.ancestors(hierarchy), classes, labels[..., None])


@jax.jit
def ancestor_overlap(
    nodes: jax.Array, labels: jax.Array, hierarchy: Hierarchy
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """How many ancestors a node shares with its label, and how many each has.

    A node counts as its own ancestor, and the root does not count.
    """
    ancestors = sets.ancestors(hierarchy)
    predicted, true = (look_up(ancestors, ids)[0] for ids in (nodes, labels))
    predicted, true = (jnp.where(ids == hierarchy.root, -1, ids) for ids in (predicted, true))
    shared = contains(ancestors, labels[..., None], predicted)
    return shared.sum(-1), (predicted >= 0).sum(-1), (true >= 0).sum(-1)


def node_information(hierarchy: Hierarchy) -> np.ndarray:
    """How specific each node is: log(K / the classes under it), in nats."""
    return np.log(hierarchy.num_classes / hierarchy.class_counts).astype(np.float32)
