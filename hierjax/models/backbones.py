"""Networks that turn normalised images into feature maps, one per stage, finest first."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.io.vit import ViTSpec, read_vit_spec, read_vit_tensors
from hierjax.models.convnets import ConvNorm, ResNet, SmallCNN
from hierjax.models.pretrained_weights import load_timm_weights, load_weights, weights_source
from hierjax.models.vision_transformer import VisionTransformer
from hierjax.models.weights import ModelDef, freeze, weights_of
from hierjax.settings.models import IMAGENET_STATISTICS, PixelStatistics
from hierjax.settings.parts import Part, call_part

_TRACED_IMAGE_SIZE = 256


def normalise_pixels(
    images: jax.Array, statistics: PixelStatistics = IMAGENET_STATISTICS
) -> jax.Array:
    """Grey or RGB pixels from 0 to 255, as standardised `[batch, height, width, 3]`."""
    shape = getattr(images, "shape", ())
    if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)):
        given = f"of shape {shape[1:]}" if shape else f"that are a {type(images).__name__}"
        raise InputError(
            f"The built-in config.model takes images of shape (height, width, 3), not inputs "
            f"{given}. For vectors set config.model.backbone=none, or give a model of your own."
        )
    centre, spread = (jnp.array(x).reshape(1, 1, 1, 3) for x in statistics)
    return (images.reshape(*shape[:3], -1).astype(jnp.float32) / 255 - centre) / spread


Backbone = SmallCNN | ResNet


def create_backbone(
    name: str | Part,
    *,
    weights: str = "",
    widths: Sequence[int] = (16, 32, 64),
    depth: int = 2,
    frozen_norm: bool = False,
    frozen_stages: int = 0,
    stride_first: bool = False,
    hierarchy: Hierarchy | None = None,
    dtype: DTypeLike = jnp.float32,
    rngs: nnx.Rngs,
) -> Backbone:
    """A backbone, whose `widths` and `strides` describe the maps that it returns.

    Args:
      name: "small_cnn", or "resnet18", 34, 50 or 101. Or a function that makes a custom one, to
        which only `hierarchy`, `dtype` and `rngs` apply.
      weights: Where pretrained weights are, as in `load_timm_weights`.
      widths: The small CNN's stages.
      depth: The convolutions in each of them.
      frozen_norm: Whether every batch norm keeps its statistics and weights.
      frozen_stages: How many stages are not trained. The stem goes with the first.
      stride_first: Whether a bottleneck strides in its first 1 x 1 convolution, as He et al.'s do.
      hierarchy: Passed to a custom backbone that has such a parameter.
      dtype: The type to compute in. Weights are float32.
      rngs: For the initial weights.
    """
    if callable(name):
        custom = call_part("model.backbone", name, rngs, hierarchy=hierarchy, dtype=dtype)
        return _with_map_shapes(custom)
    layer = functools.partial(ConvNorm, frozen_norm=frozen_norm, dtype=dtype, rngs=rngs)
    is_small = name == "small_cnn"
    backbone = SmallCNN(widths, depth, layer) if is_small else ResNet(name, layer, stride_first)
    if frozen_stages and isinstance(backbone, ResNet):
        freeze(backbone.stem)
    stages: list[nnx.Module] = list(backbone.stages)
    for stage in stages[:frozen_stages]:
        freeze(stage)
    if weights and (name, weights) != ("small_cnn", "imagenet"):  # The small CNN has none.
        load_timm_weights(backbone, name, weights)
    return backbone


def create_transformer(
    source: str, *, pretrained: bool = True, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
) -> VisionTransformer:
    """The transformer that a repository, a folder or a file describes."""
    spec = transformer_spec(source)
    model = VisionTransformer(spec, dtype=dtype, rngs=rngs)
    if pretrained:
        load_weights(model, read_vit_tensors(weights_source("vit", source), spec), source)
    return model


def transformer_spec(source: str) -> ViTSpec:
    return read_vit_spec(weights_source("vit", source))


def _with_map_shapes(backbone: Any) -> Any:
    """Traces a custom backbone, and sets its `widths` and `strides` from the maps that it gives."""
    images = jax.ShapeDtypeStruct((1, _TRACED_IMAGE_SIZE, _TRACED_IMAGE_SIZE, 3), jnp.float32)
    maps = backbone
    if isinstance(backbone, nnx.Module):
        model = ModelDef(lambda rngs: backbone)
        maps = jax.eval_shape(lambda w, x: model.merge(w)(x), weights_of(backbone), images)
    if not isinstance(maps, list | tuple) or {getattr(x, "ndim", 0) for x in maps} != {4}:
        raise InputError(
            "config.model.backbone must make an NNX module that returns a list of feature maps "
            f"[batch, height, width, channels], finest first. It gives {maps!r:.200}."
        )
    backbone.widths = tuple(x.shape[3] for x in maps)
    backbone.strides = tuple(round(_TRACED_IMAGE_SIZE / x.shape[1]) for x in maps)
    return backbone
