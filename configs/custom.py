"""An experiment in which every part is custom. Copy it, and keep the parts that you need.

python train.py --config configs/custom.py --config.loss.strength=0.2
python eval.py --workdir runs/custom --config configs/custom.py
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import hierjax as hj
from hierjax.config.classification import ClassificationConfig

SHAPES = {"round": ["0", "6", "8", "9"], "straight": ["1", "4", "7"], "open": ["2", "3", "5"]}


def digits() -> tuple[Any, Any]:
    """Anything with `len` whose `[i]` is `(input, label)`."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    examples = [(row / 16, str(label)) for row, label in zip(pixels, labels, strict=True)]
    return examples[:1400], examples[1400:]


class MLP(nnx.Module):
    def __init__(self, hierarchy: hj.Hierarchy, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(64, 128, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(128, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(128, hierarchy.num_classes, rngs=rngs)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.head(self.dropout(nnx.relu(self.norm(self.hidden(inputs)))))


@dataclasses.dataclass
class CostSensitive:
    """The cross-entropy, plus the distance that the prediction is expected to lie off."""

    strength: float = 0.5  # A field is a setting.

    def __call__(self, logits: jax.Array, labels: jax.Array, hierarchy: hj.Hierarchy) -> jax.Array:
        risk = hj.expected_distance(jax.nn.softmax(logits), hierarchy)
        flat = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return flat + self.strength * jnp.take_along_axis(risk, labels[:, None], 1)[:, 0]


def add_noise(inputs: jax.Array, labels: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    return inputs + 0.1 * jax.random.normal(key, inputs.shape), labels


def get_config() -> ClassificationConfig:
    config: Any = ClassificationConfig(steps=600, eval_every=200)
    config.hierarchy.source = hj.Hierarchy.from_dict(SHAPES)  # Or a file.
    config.data = digits
    config.augment = add_noise
    config.model = MLP
    config.loss = CostSensitive()
    config.optimizer = lambda steps: optax.lion(optax.cosine_decay_schedule(3e-3, steps))
    config.probabilities = lambda logits, hierarchy: jax.nn.softmax(logits)  # As by default.
    config.metrics = {"confidence": lambda probs, labels, hierarchy: probs.max(-1)}
    return config
