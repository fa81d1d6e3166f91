"""Self-training with coarse pseudo-labels from a moving average of the model.

    python train.py --config embeddings:configs/methods/self_training.py ...

An example with the label -1 gets the most specific node of which the teacher is sure. That may be
"bird" where it cannot tell a crow from an owl, or the root, which teaches nothing.
"""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

import hierjax as hj


class WithTeacher(nnx.Module):
    def __init__(self, model, hierarchy, rngs):
        self.student = model()

    def __call__(self, inputs, keys, teacher):
        logits = self.student(inputs, keys)
        return logits if teacher is None else (logits, teacher.student(inputs))


@dataclasses.dataclass
class SelfTraining:
    threshold: float = 0.9
    weight: float = 1.0
    ramp_steps: int = 500  # Over which the weight rises from 0.

    def __call__(self, outputs, labels, hierarchy, step):
        (logits, teacher_logits), is_labelled = outputs, labels >= 0
        guesses = hj.confident_node(jax.nn.softmax(teacher_logits), hierarchy, self.threshold)
        targets = jnp.where(is_labelled, labels, guesses)
        # Minus the logarithm of the target node's probability.
        under = hj.node_probabilities(jnp.eye(hierarchy.num_classes), hierarchy).T > 0
        losses = -jax.nn.logsumexp(jax.nn.log_softmax(logits), -1, where=under[targets])

        def mean(values, rows):
            return jnp.sum(values, where=rows) / jnp.maximum(rows.sum(), 1)

        terms = {"labelled": mean(losses, is_labelled), "unlabelled": mean(losses, ~is_labelled)}
        weight = self.weight * jnp.minimum(step / self.ramp_steps, 1)
        terms["exact_guesses"] = mean(1.0 * (guesses < hierarchy.num_classes), ~is_labelled)
        return terms["labelled"] + weight * terms["unlabelled"], terms


def apply(config):
    config.assemble, config.loss, config.ema_decay = WithTeacher, SelfTraining(), 0.99
