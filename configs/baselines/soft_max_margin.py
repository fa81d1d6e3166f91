"""Soft-max-margin (Valmadre, 2022): a logit for every node, and a margin against wrong ones.

python train.py --config cifar100:soft_max_margin --config.loss.margin=5

Its softmax leaves some probability on inner nodes. Here that of the classes is scaled to sum to 1,
which ranks them as the paper does.
"""

import dataclasses

import jax
import jax.numpy as jnp

import hierjax as hj


@dataclasses.dataclass
class SoftMaxMargin:
    margin: float = 5.0  # Tau, by which the label must beat each node that does not hold it.

    def __call__(self, logits, labels, hierarchy):
        count = hierarchy.num_classes
        is_wrong = 1 - hj.node_probabilities(jax.nn.one_hot(labels, count), hierarchy)
        true = jnp.take_along_axis(logits[..., :count], labels[..., None], -1)[..., 0]
        return jax.nn.logsumexp(logits + self.margin * is_wrong, -1) - true


def logit_per_node(model, hierarchy, rngs):
    return model(hierarchy.num_nodes)


def among_classes(logits, hierarchy):
    return jax.nn.softmax(logits[..., : hierarchy.num_classes])


def apply(config):
    config.assemble, config.probabilities = logit_per_node, among_classes
    config.loss = SoftMaxMargin(1.0 if getattr(config.model, "frozen", False) else 5.0)
