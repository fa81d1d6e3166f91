"""A chain of ever larger sets of a few nodes, from which `confident_set` takes one.

The chain does not depend on the threshold, so a higher threshold never drops a class. That is what
calibration needs, and what the best set for each threshold on its own would not give.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets
from hierjax.kernels.reductions import look_up, per_example, reduce_nodes, sum_over

_MAX_MERGES = 48


def possible_sets(
    probs: jax.Array, hierarchy: Hierarchy, max_nodes: int, is_possible: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The sets [..., steps, max_nodes], padded with -1, and the threshold up to which each holds.

    Only the classes that `is_possible` [K] marks add to the size of a set.
    """
    nodes, limits = _chain(probs, hierarchy, max_nodes, is_possible)
    return nodes.reshape(*limits.shape, max_nodes), limits


@functools.partial(per_example, static_argnums=2)
def _chain(
    probs: jax.Array, hierarchy: Hierarchy, max_nodes: int, is_possible: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each step adds the node with the most new probability for each new class.

    That node replaces those below it. Once the set is full, it must replace at least one.
    """
    shape, probs = probs.shape[1:], probs.reshape(probs.shape[0], -1)
    ancestors, examples = sets.ancestors(hierarchy), jnp.arange(probs.shape[1])
    costs = is_possible[:, None].astype(probs.dtype)
    deepest_first = np.argsort(-hierarchy.depths, kind="stable").astype(np.int32)
    with jax.ensure_compile_time_eval():
        above_classes = look_up(ancestors, jnp.arange(hierarchy.num_classes))[0].T

    def step(state: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, tuple]:
        chosen, is_left = state
        gains, sizes = (reduce_nodes(x * is_left, hierarchy, sum_over) for x in (probs, costs))
        above = look_up(ancestors, chosen)[0]  # [max_nodes, examples, ancestors]
        replaces = jnp.zeros((hierarchy.num_nodes + 1, probs.shape[1]), bool)  # -1 is the last.
        replaces = replaces.at[above, examples[None, :, None]].set(True)[:-1]
        is_allowed = (replaces | (chosen < 0).any(0)) & (sizes > 0)
        rates = jnp.where(is_allowed, gains / jnp.maximum(sizes, 1), -1)
        best = jnp.asarray(deepest_first)[rates[deepest_first].argmax(0)]
        node = jnp.where(is_allowed.any(0), best, hierarchy.root)
        chosen = jnp.where((above == node[None, :, None]).any(-1), -1, chosen)
        chosen = jnp.where(np.arange(max_nodes)[:, None] == chosen.argmin(0), node, chosen)
        is_left &= ~functools.reduce(jnp.logical_or, (x[:, None] == node for x in above_classes))
        left = [(x * is_left).sum(0) for x in (probs, costs)]
        return (chosen, is_left), (chosen, *left)

    start = jnp.full((max_nodes, probs.shape[1]), -1, jnp.int32), jnp.ones(probs.shape, bool)
    steps = max_nodes + min(max_nodes * len(hierarchy.levels), _MAX_MERGES)
    chain, mass_left, size_left = jax.lax.scan(step, start, length=steps)[1]

    # A set is kept until a later one, or the root, gains more than 1 - threshold for each class.
    later_mass, later_size = (jnp.pad(x, [(0, 1), (0, 0)]) for x in (mass_left, size_left))
    added = size_left[:, None] - later_size
    rates = jnp.where(added > 0, (mass_left[:, None] - later_mass) / jnp.maximum(added, 1), 0)
    return chain.reshape(-1, *shape), (1 - rates.max(1)).reshape(steps, *shape)
