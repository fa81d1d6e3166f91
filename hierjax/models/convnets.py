"""A small CNN and the ResNets."""

import functools
from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hierjax.models.weights import freeze

_BLOCKS_PER_STAGE = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
}
_BOTTLENECKED = ("resnet50", "resnet101")


class ConvNorm(nnx.Module):
    """A convolution and its batch norm. A `frozen_norm` keeps its statistics and weights."""

    def __init__(
        self,
        in_width: int,
        width: int,
        size: int,
        stride: int = 1,
        *,
        frozen_norm: bool = False,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = nnx.Conv(
            in_width,
            width,
            (size, size),
            strides=stride,
            padding=size // 2,  # "SAME" pads unevenly under a stride, unlike PyTorch.
            use_bias=False,
            kernel_init=nnx.initializers.variance_scaling(2.0, "fan_in", "uniform"),
            dtype=dtype,
            rngs=rngs,
        )
        self.norm = nnx.BatchNorm(width, momentum=0.9, rngs=rngs)
        self.frozen_norm = frozen_norm
        if frozen_norm:
            freeze(self.norm)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.conv(x)
        # The norm works in float32, as bfloat16 is too coarse for its statistics.
        return self.norm(x, use_running_average=self.frozen_norm or None).astype(x.dtype)


MakeLayer = Callable[..., ConvNorm]


class SmallCNN(nnx.Module):
    """One stage per width. Each halves the image, then refines it `depth - 1` times."""

    def __init__(self, widths: Sequence[int], depth: int, layer: MakeLayer) -> None:
        self.widths = tuple(widths)
        self.strides = tuple(2 ** (stage + 1) for stage in range(len(widths)))
        self.stages = nnx.List(
            nnx.List(
                [layer(in_width, width, 3, 2), *(layer(width, width, 3) for _ in range(depth - 1))]
            )
            for in_width, width in zip((3, *widths), widths, strict=False)
        )

    def __call__(self, x: jax.Array) -> list[jax.Array]:
        chex.assert_shape(x, (None, None, None, 3))
        maps = []
        for stage in self.stages:
            for layer in stage:
                x = nnx.relu(layer(x))
            maps.append(x)
        return maps


class ResidualBlock(nnx.Module):
    """Two 3 x 3 convolutions, or a bottleneck, around a shortcut."""

    def __init__(
        self,
        in_width: int,
        width: int,
        stride: int,
        *,
        bottleneck: bool,
        stride_first: bool,
        layer: MakeLayer,
    ) -> None:
        if bottleneck:
            narrow, (first, second) = width // 4, (stride, 1) if stride_first else (1, stride)
            shapes = [(in_width, narrow, 1, first), (narrow, narrow, 3, second), (narrow, width, 1)]
        else:
            shapes = [(in_width, width, 3, stride), (width, width, 3, 1)]
        self.layers = nnx.List(layer(*shape) for shape in shapes)
        reshapes = stride > 1 or in_width != width
        self.shortcut = layer(in_width, width, 1, stride) if reshapes else None

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.layers[0](x)
        for layer in list(self.layers)[1:]:
            y = layer(nnx.relu(y))
        return nnx.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(nnx.Module):
    """The ResNets of He et al. (2016), laid out as in timm. The stages are C2 to C5."""

    def __init__(self, name: str, layer: MakeLayer, stride_first: bool = False) -> None:
        block = functools.partial(
            ResidualBlock, bottleneck=name in _BOTTLENECKED, stride_first=stride_first, layer=layer
        )
        self.widths = tuple(feature_width(name) // shrink for shrink in (8, 4, 2, 1))
        self.strides = (4, 8, 16, 32)
        self.stem = layer(3, 64, 7, 2)
        self.stages: nnx.List[nnx.List[ResidualBlock]] = nnx.List()
        in_width = 64
        for stage, (width, count) in enumerate(
            zip(self.widths, _BLOCKS_PER_STAGE[name], strict=True)
        ):
            first = block(in_width, width, 2 if stage else 1)
            rest = [block(width, width, 1) for _ in range(count - 1)]
            self.stages.append(nnx.List([first, *rest]))
            in_width = width

    def __call__(self, x: jax.Array) -> list[jax.Array]:
        chex.assert_shape(x, (None, None, None, 3))
        x = nnx.max_pool(nnx.relu(self.stem(x)), (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        maps = []
        for stage in self.stages:
            for block in stage:
                x = block(x)
            maps.append(x)
        return maps


def feature_width(resnet: str) -> int:
    """The channels of a ResNet's last stage."""
    return 2048 if resnet in _BOTTLENECKED else 512
