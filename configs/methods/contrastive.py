"""A hierarchical contrastive loss: at each level, examples of one group attract one another.

    python train.py --config embeddings:mlp,configs/methods/contrastive.py ...

It is the supervised contrastive loss (Khosla et al., 2020), averaged over the levels of a tree and
added to the cross-entropy. The network has one output for each class, and further ones that embed.
"""

import dataclasses

import jax
import jax.numpy as jnp

import hierjax as hj

EMBEDDING_WIDTH = 32


def with_embedding(model, hierarchy, rngs):
    return model(hierarchy.num_classes + EMBEDDING_WIDTH, is_last=False)


@dataclasses.dataclass
class Contrastive:
    weight: float = 0.5
    temperature: float = 0.1

    def __call__(self, outputs, labels, hierarchy):
        logits, points = jnp.split(outputs, [hierarchy.num_classes], axis=-1)
        points = points * jax.lax.rsqrt(jnp.sum(points**2, -1, keepdims=True) + 1e-12)
        has_class = (labels >= 0) & (labels < hierarchy.num_classes)
        others = has_class[:, None] & has_class & ~jnp.eye(len(labels), dtype=bool)
        log_shares = jax.nn.log_softmax(
            jnp.where(others, points @ points.T / self.temperature, -1e9)
        )
        terms = []
        for level in hierarchy.levels:
            groups = jnp.asarray(level.group_of)[jnp.where(has_class, labels, 0)]
            positives = others & (groups[:, None] == groups)
            counts = positives.sum(-1)
            of_anchors = -jnp.sum(log_shares, -1, where=positives) / jnp.maximum(counts, 1)
            terms.append(of_anchors.sum() / jnp.maximum(jnp.sum(counts > 0), 1))
        contrastive = jnp.mean(jnp.stack(terms))
        losses = hj.multilevel_cross_entropy(logits, labels, hierarchy, [1.0], coarse_labels=True)
        return losses.mean() + self.weight * contrastive, {"contrastive": contrastive}


def class_probabilities(outputs, hierarchy):
    return jax.nn.softmax(outputs[..., : hierarchy.num_classes])


def apply(config):
    config.assemble, config.loss = with_embedding, Contrastive()
    config.probabilities = class_probabilities
