"""RoIAlign over a feature pyramid."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax.detection.geometry import as_boxes, box_areas
from hierjax.errors import InputError
from hierjax.sharding import sharded_like

# A box of 224 px reads the map of stride 16 (Lin et al. 2017, Eq. 1).
_CELLS_PER_BOX = 224 / 16
_CHUNK = 64  # Boxes pooled at once, which bounds the memory.
# With samples=0, points lie over half a cell apart, and a cell's bilinear weight spans two cells.
_POINTS_NEAR_A_CELL = 6


def roi_align(
    maps: Sequence[ArrayLike],
    boxes: ArrayLike,
    strides: Sequence[int],
    *,
    size: int = 7,
    samples: int = 2,
) -> jax.Array:
    """Pools each box to a fixed grid by bilinear sampling (He et al. 2017), with aligned pixels.

    A box reads the coarsest map on which it is at least 14 cells across, or else the finest.

    Args:
      maps: One image's feature maps, each `[rows, columns, C]`, finest first. One will do.
      boxes: `[N, 4]` in pixels.
      strides: Pixels per cell of each map.
      size: The side of the grid.
      samples: Each bin is the mean of `samples` by `samples` points. With 0 it has one for each
        cell that it spans, as in Detectron2.

    Returns:
      `[N, size, size, C]`.

    Example:
      >>> ramp = jnp.arange(4.0)[None, :, None]
      >>> roi_align([ramp], [[8, 0, 24, 8]], [8], size=1).ravel().tolist()
      [1.5]
    """
    arrays = tuple(jnp.asarray(features) for features in maps)
    shapes = [list(features.shape) for features in arrays]
    if {len(shape) for shape in shapes} != {3} or len({shape[2] for shape in shapes}) != 1:
        raise InputError(f"`maps` must be a list of [rows, columns, C] arrays, not {shapes}.")
    if len(strides) != len(arrays) or list(strides) != sorted(strides):
        raise InputError(f"{len(arrays)} maps need as many rising strides, not {list(strides)}.")
    return _roi_align(arrays, as_boxes(boxes, "boxes", ndim=2), tuple(strides), size, samples)


@functools.partial(jax.jit, static_argnames=("strides", "size", "samples"))
@sharded_like("boxes")
def _roi_align(
    maps: tuple[jax.Array, ...], boxes: jax.Array, strides: tuple[int, ...], size: int, samples: int
) -> jax.Array:
    # Sampling is linear along each axis, so two matrix products pool a box. Unlike a gather, they
    # cost the same for any number of points, and their gradient needs no scatter.
    def pool(features: jax.Array, corners: jax.Array) -> jax.Array:
        x0, y0, x1, y1 = corners.T
        down = _weights(y0, y1, features.shape[0], size, samples).astype(features.dtype)
        across = _weights(x0, x1, features.shape[1], size, samples).astype(features.dtype)
        rows = jnp.einsum("niy,yxc->nixc", down, features, precision="highest")
        across = jnp.broadcast_to(across[:, None], (len(corners), size, *across.shape[1:]))
        return jnp.einsum("nijx,nixc->nijc", across, rows, precision="highest")

    def pool_chunk(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        corners, map_ids = chunk
        pooled = jnp.zeros((len(corners), size, size, maps[0].shape[-1]), dtype)
        for map_id, (features, stride) in enumerate(zip(maps, strides, strict=True)):
            reads = map_ids == map_id
            found = jax.lax.cond(
                reads.any(),
                pool,
                lambda *_, like=pooled: jnp.zeros_like(like),
                features.astype(dtype),
                corners / stride - 0.5,
            )
            pooled = jnp.where(reads[:, None, None, None], found, pooled)
        return pooled

    dtype = jnp.result_type(*maps, float)
    coarser_strides = jnp.array(strides[1:], jnp.float32)
    sides = jnp.sqrt(box_areas(boxes))[:, None]
    map_ids = (sides >= _CELLS_PER_BOX * coarser_strides[None]).sum(axis=1)
    # In the order of their maps, most chunks of boxes read just one.
    order = jnp.argsort(map_ids)
    chunk = max(min(_CHUNK, len(boxes)), 1)
    padded = jnp.pad(order, (0, -len(boxes) % chunk), "edge").reshape(-1, chunk)
    pooled = jax.lax.map(pool_chunk, (boxes[padded], map_ids[padded]))
    return pooled.reshape(-1, *pooled.shape[2:]).at[jnp.argsort(order)].get(unique_indices=True)


def _weights(start: jax.Array, stop: jax.Array, length: int, size: int, samples: int) -> jax.Array:
    """Along one axis, the `[N, size, length]` weight of each cell in each bin of each box."""
    start, span = start.reshape(-1, 1, 1, 1), (stop - start).reshape(-1, 1, 1, 1)
    bins, cells, nearby = jnp.indices((1, size, length, samples or _POINTS_NEAR_A_CELL), float)[1:]
    count = samples or (jnp.ceil(span) + size - 1) // size
    gap = span / size / jnp.maximum(count, 1)
    origin = start + bins * (span / size) + gap / 2
    first = 0 if samples else jnp.floor((cells - 1 - origin) / jnp.maximum(gap, 0.5))
    index = jnp.maximum(first, 0) + nearby
    points = origin + index * gap
    counts = (index < count) & (points >= -1) & (points <= length)
    bilinear = jnp.maximum(1 - jnp.abs(jnp.clip(points, 0, length - 1) - cells), 0)
    return (counts * bilinear / jnp.maximum(count, 1)).sum(axis=-1)
