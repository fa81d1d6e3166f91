"""BiLT (Lu et al., 2025): each level's logits from those below, and learned costs of mistakes.

python train.py --config cifar100:bilt

It predicts by u, which already weighs the distances. The softmax of u ranks the classes, but is no
calibrated probability, so expected distance and confident nodes mean little on top of it.

This follows the paper's formulas, with T = beta A - D and u = T softmax(z). The authors' model for
CIFAR-100 (github.com/ZhiguangLuu/BiLT at 73c6f92, util/arch/custom_wideresnet.py) differs:

- It adds the identity to A in u, though not in the smoothed target. Here the diagonal is 0 in both.
- It detaches A in that target. Here the target passes a gradient to A.
- It starts A constant. Here A starts random.
- Its step to a coarser level has a leaky ReLU and the coarser level's width. Here it has an ELU
  and the finer level's width.

Their main.py defaults to alpha 0.1, beta 1 and epsilon 0.1, where this has 1, 0.5 and 0.5.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from hierjax.models.classifier import call_model


class LogitTree(nnx.Module):
    """Gives each level's logits z, and its matrix T."""

    def __init__(self, model, hierarchy, rngs, beta):
        hierarchy.require_tree("BiLT")
        self.hierarchy, self.beta = hierarchy, beta
        sizes = [len(level) for level in hierarchy.levels]
        self.classifier = model(sizes[0], is_last=False)
        self.upward = nnx.List(
            nnx.Sequential(
                nnx.BatchNorm(below, momentum=0.9, rngs=rngs),
                nnx.Linear(below, below, rngs=rngs),
                nnx.BatchNorm(below, momentum=0.9, rngs=rngs),
                nnx.elu,
                nnx.Linear(below, above, rngs=rngs),
            )
            for below, above in itertools.pairwise(sizes)
        )
        self.learned = nnx.List(nnx.Param(jax.random.normal(rngs(), (n, n))) for n in sizes)

    def __call__(self, inputs, keys=None):
        logits = [call_model(self.classifier, inputs, keys)]
        for layer in self.upward:
            logits.append(layer(logits[-1]))
        return [(z, self.affinities(level)) for level, z in enumerate(logits)]

    def affinities(self, level):
        """T = beta A - D, where A has a zero diagonal and unit rows."""
        members = np.unique(self.hierarchy.levels[level].group_of, return_index=True)[1]
        distances = np.maximum(self.hierarchy.distance(members[:, None], members) - level, 0)
        a = self.learned[level][...] * (1 - np.eye(len(members)))
        return self.beta * a / optax.safe_norm(a, 1e-12, axis=1, keepdims=True) - distances


@dataclasses.dataclass
class WithLogitTree:
    beta: float = 0.5  # The weight of the learned matrix beside the distances.

    def __call__(self, model, hierarchy, rngs):
        return LogitTree(model, hierarchy, rngs, self.beta)


@dataclasses.dataclass
class BiLT:
    alpha: float = 1.0  # Level l weighs exp(-alpha l).
    epsilon: float = 0.5  # The share of u's target that is smoothed.
    gamma: float = 1.0  # The sharpness of that share.

    def __call__(self, outputs, labels, hierarchy):
        loss = 0
        for level, (z, t) in enumerate(outputs):
            groups = jnp.asarray(hierarchy.levels[level].group_of).at[labels].get(mode="fill")
            target = (1 - self.epsilon) * jax.nn.one_hot(groups, len(t))
            target += self.epsilon * jax.nn.softmax(self.gamma * t[groups])
            loss += np.exp(-self.alpha * level) * (
                optax.softmax_cross_entropy_with_integer_labels(z, groups)
                + optax.softmax_cross_entropy(jax.nn.softmax(z) @ t.T, target)
            )
        return loss


def softmax_of_u(outputs, hierarchy):
    z, t = outputs[0]
    return jax.nn.softmax(jax.nn.softmax(z) @ t.T)


def apply(config):
    config.assemble, config.loss, config.probabilities = WithLogitTree(), BiLT(), softmax_of_u
