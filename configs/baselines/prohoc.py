"""ProHOC (Wallin et al., 2025): a classifier for each depth, whose doubt marks unseen classes.

python train.py --config cifar100:prohoc --config.hierarchy.withhold=0.2

Under a node, let q be its children's probabilities at their depth, s their sum, and H the entropy
of q / s. A child then has q / (s + H) of the node's probability, and its unknown class H / (s + H).
The node above 0.5 is the one nearest to the truth in expectation, which is the method's answer.
It promises no accuracy for unseen classes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from optax import softmax_cross_entropy_with_integer_labels as cross_entropy


def nodes_by_depth(hierarchy):
    """[depths, K]: each class's node at each depth from 1 on. A shallow class stands for itself."""
    hierarchy.require_tree("ProHOC")
    classes = np.arange(hierarchy.num_classes)
    steps_up = hierarchy.depths[classes] - np.arange(1, hierarchy.depths.max() + 1)[:, None]
    return hierarchy.lineages(classes)[classes, np.maximum(steps_up, 0)]


def one_for_each_depth(model, hierarchy, rngs):
    return [model(len(np.unique(nodes))) for nodes in nodes_by_depth(hierarchy)]


def all_losses(outputs, labels, hierarchy):
    targets = (np.unique(nodes, return_inverse=True)[1] for nodes in nodes_by_depth(hierarchy))
    pairs = zip(outputs, targets, strict=True)
    return sum(cross_entropy(z, jnp.asarray(y).at[labels].get(mode="fill")) for z, y in pairs)


def deepest_softmax(outputs, hierarchy):
    return jax.nn.softmax(outputs[-1])


def with_unknown(outputs, hierarchy):
    """[N, K + I]. While going down, an inner node's row holds all that lies under it."""
    count = hierarchy.num_nodes
    probs = jnp.zeros((count, outputs[0].shape[0])).at[hierarchy.root].set(1)
    for depth, nodes in enumerate(map(np.unique, nodes_by_depth(hierarchy))):
        is_child = hierarchy.depths[nodes] == depth + 1
        children, parents = nodes[is_child], hierarchy.lineages(nodes[is_child])[:, 1]
        q = jnp.maximum(jax.nn.softmax(outputs[depth]).T[is_child], 1e-30)
        s = jax.ops.segment_sum(q, parents, count)[parents]
        h = jax.ops.segment_sum(-q / s * jnp.log(q / s), parents, count)[parents]
        share = probs[parents] / (s + h)
        probs = probs.at[children].set(q * share).at[parents].set(h * share)
    return probs.T


def apply(config):
    config.assemble, config.loss = one_for_each_depth, all_losses
    config.probabilities, config.unknown = deepest_softmax, with_unknown
