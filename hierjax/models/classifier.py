"""A classifier: a backbone's pooled features, or given ones, and a head."""

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.models.backbones import (
    Backbone,
    create_backbone,
    create_transformer,
    normalise_pixels,
    transformer_spec,
)
from hierjax.models.convnets import feature_width
from hierjax.models.text_encoder import TextEncoder
from hierjax.models.vision_transformer import VisionTransformer
from hierjax.models.weights import Frozen
from hierjax.settings.models import IMAGENET_STATISTICS, ClassifierSettings, PixelStatistics

Outputs = TypeVar("Outputs")


def pooled_features(
    backbone: Backbone | VisionTransformer,
    images: jax.Array,
    statistics: PixelStatistics = IMAGENET_STATISTICS,
) -> jax.Array:
    """One float32 vector for each uint8 image. A transformer has `statistics` of its own."""
    if isinstance(backbone, VisionTransformer):
        return backbone(normalise_pixels(images, (backbone.spec.mean, backbone.spec.std)))
    return backbone(normalise_pixels(images, statistics))[-1].astype(jnp.float32).mean(axis=(1, 2))


class Classifier(nnx.Module):
    """Logits from images, token ids or features. It standardises all but an image's features."""

    def __init__(
        self,
        backbone: Backbone | VisionTransformer | TextEncoder | None,
        width: int,
        outputs: int,
        *,
        dropout: float,
        hidden: Sequence[int] = (),
        scores: str = "softmax",
        is_last: bool = True,
        statistics: PixelStatistics = IMAGENET_STATISTICS,
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone, self.width, self.dropout = backbone, width, dropout
        self.statistics = statistics
        if backbone is None or isinstance(backbone, TextEncoder):
            self.feature_mean = Frozen(jnp.zeros(width))
            self.feature_std = Frozen(jnp.ones(width))
        if backbone is None:
            self.backbone_checksum = Frozen(jnp.zeros(32, jnp.uint8))  # Of the frozen backbone.
        widths = (width, *hidden)
        self.hidden = nnx.List(nnx.Linear(*pair, rngs=rngs) for pair in itertools.pairwise(widths))
        # A single linear layer is convex and can start at zero. In a deeper network, zeros block
        # the gradients, or make them explode under a batch norm.
        is_linear = isinstance(backbone, TextEncoder | None) and not hidden and is_last
        # Each sigmoid starts at its class's prior, as in RetinaNet.
        bias = -math.log(max(outputs - 1, 1)) if scores == "sigmoid" else 0.0
        self.head = nnx.Linear(
            widths[-1],
            outputs,
            kernel_init=nnx.initializers.zeros if is_linear else nnx.initializers.lecun_uniform(),
            bias_init=nnx.initializers.constant(bias),
            rngs=rngs,
        )

    def __call__(self, inputs: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        """Given one random key per example, it applies dropout."""
        return self.classify(self.embed(inputs), keys)

    def embed(self, inputs: jax.Array) -> jax.Array:
        """The features that the head takes."""
        if isinstance(self.backbone, TextEncoder):
            features = self._standardised(self.backbone(inputs))
        elif self.backbone is not None:
            features = pooled_features(self.backbone, inputs, self.statistics)
        elif inputs.shape[1:] == (self.width,):
            features = self._standardised(inputs)
        else:
            raise InputError(
                f"This config.model is only the head, and takes {self.width} features per "
                f"example, not {inputs.shape[1:]}. For images, use run.probabilities."
            )
        chex.assert_shape(features, (None, self.width))
        return features

    def classify(self, features: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        for layer in self.hidden:
            features = nnx.relu(layer(self._dropout(features, keys)))
            keys = _fold_in(keys, 0)
        return self.head(self._dropout(features, keys))

    def _standardised(self, features: jax.Array) -> jax.Array:
        return (features - self.feature_mean[None]) / self.feature_std[None]

    def _dropout(self, features: jax.Array, keys: jax.Array | None) -> jax.Array:
        if keys is None or not self.dropout:
            return features
        keep_rate = 1 - self.dropout
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, keep_rate, features.shape[1:]))(keys)
        return features * kept / keep_rate


class Separate(nnx.Module):
    """Models that share nothing but their inputs. It gives a tuple of their outputs."""

    def __init__(self, models: Sequence[nnx.Module]) -> None:
        self.members = nnx.List(models)

    def __call__(
        self, inputs: object, keys: jax.Array | None = None, teacher: "Separate | None" = None
    ) -> tuple[object, ...]:
        return tuple(
            call_model(member, inputs, _fold_in(keys, index), teacher and teacher.members[index])
            for index, member in enumerate(self.members)
        )


def call_model(
    model: Callable[..., Outputs],
    inputs: object,
    keys: jax.Array | None = None,
    teacher: object = None,
) -> Outputs:
    """The outputs of any classifier, which gets `keys`, `rngs` or `teacher` if it asks by name."""
    wanted = inspect.signature(model).parameters
    extras = {name: x for name, x in (("keys", keys), ("teacher", teacher)) if name in wanted}
    if "rngs" in wanted:
        extras["rngs"] = nnx.Rngs(0 if keys is None else jax.random.split(keys[0])[0])
    needs_teacher = "teacher" in wanted and keys is not None and not isinstance(model, Separate)
    if needs_teacher and teacher is None:
        raise InputError(
            "config.model takes a teacher, which is the moving average of its weights. Set "
            "config.ema_decay, as to 0.99."
        )
    return model(inputs, **extras)


def _fold_in(keys: jax.Array | None, stream: int) -> jax.Array | None:
    """New keys for the same examples, and None outside training."""
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, stream)


def create_classifier(
    config: ClassifierSettings,
    hierarchy: Hierarchy,
    outputs: int,
    scores: str,
    dtype: DTypeLike,
    pretrained: bool,
    input_shape: tuple[int, ...] | None,
    is_last: bool,
    rngs: nnx.Rngs,
) -> Classifier:
    """The model that `config` describes."""
    backbone: Backbone | VisionTransformer | None = None
    if config.backbone == "none":
        if input_shape is None or len(input_shape) != 1:
            raise InputError(
                "config.model.backbone is 'none', so each input must be one vector, as in shards "
                "with the array 'features'. For images, choose a backbone."
            )
        (width,) = input_shape
    elif config.backbone == "vit":
        width = transformer_spec(config.weights).width
        if not config.frozen:
            backbone = create_transformer(
                config.weights, pretrained=pretrained, dtype=dtype, rngs=rngs
            )
    elif config.frozen:
        width = feature_width(config.backbone)
    else:
        backbone = create_backbone(
            config.backbone,
            weights=config.weights if pretrained else "",
            widths=config.widths,
            hierarchy=hierarchy,
            dtype=dtype,
            rngs=rngs,
        )
        width = backbone.widths[-1]
    return Classifier(
        backbone,
        width,
        outputs,
        dropout=config.dropout,
        hidden=config.hidden,
        scores=scores,
        is_last=is_last,
        statistics=config.pixel_statistics,
        rngs=rngs,
    )
