"""The feature pyramid (Lin et al. 2017), and the head that slides over it."""

import itertools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.models.backbones import Backbone
from hierjax.models.detection import targets
from hierjax.settings.models import DetectorSettings

FAN_IN_UNIFORM = nnx.initializers.variance_scaling(1.0, "fan_in", "uniform")


class FeaturePyramid(nnx.Module):
    """Maps of one width and of strides `2 ** level`, from a backbone's stages.

    Levels beyond the last stage come from strided convolutions on that stage or, with
    `pool_extra`, from subsampling the pyramid's top.
    """

    def __init__(
        self,
        backbone: Backbone,
        levels: Sequence[int],
        width: int,
        *,
        pool_extra: bool = False,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        def conv(in_width: int, size: int, stride: int = 1) -> nnx.Conv:
            return nnx.Conv(
                in_width,
                width,
                (size, size),
                strides=stride,
                padding=size // 2,
                kernel_init=FAN_IN_UNIFORM,
                dtype=dtype,
                rngs=rngs,
            )

        self.width = width
        self.strides = tuple(2**level for level in levels)
        stages = backbone.strides
        if self.strides[0] not in stages or any(b != 2 * a for a, b in itertools.pairwise(stages)):
            raise InputError(
                f"config.model.pyramid starts at the stride {self.strides[0]}, which must be that "
                f"of a stage of the backbone. Its strides are {stages}, and each must be twice "
                "the one before."
            )
        self.first_stage = backbone.strides.index(self.strides[0])
        # Stages above the last level still feed it from the top down.
        widths = backbone.widths[self.first_stage :]
        self.laterals = nnx.List(conv(in_width, 1) for in_width in widths)
        self.outputs = nnx.List(conv(width, 3) for _ in widths[: len(levels)])
        extra = 0 if pool_extra else len(levels) - len(widths)
        self.extras = nnx.List(conv(width if i else widths[-1], 3, 2) for i in range(extra))

    def __call__(self, stages: Sequence[jax.Array]) -> list[jax.Array]:
        chex.assert_rank(stages, 4)
        stages = stages[self.first_stage :]
        merged = [lateral(stage) for lateral, stage in zip(self.laterals, stages, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            _, rows, columns, _ = merged[index].shape
            doubled = merged[index + 1].repeat(2, axis=1).repeat(2, axis=2)
            merged[index] += doubled[:, :rows, :columns]
        maps = [output(x) for output, x in zip(self.outputs, merged, strict=False)]
        for index, extra in enumerate(self.extras):
            maps.append(extra(nnx.relu(maps[-1]) if index else stages[-1]))
        while len(maps) < len(self.strides):
            maps.append(maps[-1][:, ::2, ::2])
        return maps


class PyramidDetector(nnx.Module):
    """The backbone and the pyramid that RetinaNet and Faster R-CNN put their heads on.

    `padding` is `config.data.padding`.
    """

    pool_extra = False

    def __init__(
        self,
        config: DetectorSettings,
        backbone: Backbone,
        padding: str,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.config, self.backbone, self.padding = config, backbone, padding
        self.anchors_per_cell = len(config.anchors.scales) * len(config.anchors.ratios)
        self.pyramid = FeaturePyramid(
            backbone,
            config.pyramid,
            config.pyramid_width,
            pool_extra=self.pool_extra,
            dtype=dtype,
            rngs=rngs,
        )

    def features(self, images: jax.Array, sizes: jax.Array) -> list[jax.Array]:
        """The pyramid's maps for uint8 images `[batch, height, width, 3]`."""
        pixels = targets.pixels(images, sizes, self.padding, self.config.pixel_statistics)
        return self.pyramid(self.backbone(pixels))

    def anchors(self, maps: Sequence[jax.Array]) -> tuple[jax.Array, tuple[int, ...]]:
        return targets.pyramid_anchors(maps, self.pyramid.strides, self.config.anchors)


class Tower(nnx.Module):
    """3 x 3 convolutions that every map of the pyramid shares."""

    def __init__(self, width: int, depth: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(_head_conv(width, width, 3, 0.0, dtype, rngs) for _ in range(depth))

    def __call__(self, maps: Sequence[jax.Array]) -> Sequence[jax.Array]:
        for layer in self.layers:
            maps = [nnx.relu(layer(x)) for x in maps]
        return maps


class PerAnchor(nnx.Module):
    """`outputs` float32 numbers for each anchor of each map: `[batch, anchors, outputs]`."""

    def __init__(
        self,
        width: int,
        anchors_per_cell: int,
        outputs: int,
        *,
        size: int,
        bias: float = 0.0,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.outputs = outputs
        self.conv = _head_conv(width, anchors_per_cell * outputs, size, bias, dtype, rngs)

    def __call__(self, maps: Sequence[jax.Array]) -> jax.Array:
        rows = [self.conv(x).reshape(len(x), -1, self.outputs) for x in maps]
        return jnp.concatenate(rows, axis=1).astype(jnp.float32)


def _head_conv(
    in_width: int, width: int, size: int, bias: float, dtype: DTypeLike, rngs: nnx.Rngs
) -> nnx.Conv:
    return nnx.Conv(
        in_width,
        width,
        (size, size),
        kernel_init=nnx.initializers.normal(0.01),
        bias_init=nnx.initializers.constant(bias),
        dtype=dtype,
        rngs=rngs,
    )
