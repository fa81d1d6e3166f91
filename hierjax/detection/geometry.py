"""Geometry of boxes, which are `(x0, y0, x1, y1)` in pixels."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax.checks import widen
from hierjax.errors import InputError
from hierjax.sharding import sharded_like

BoxWeights = tuple[float, float, float, float]

# An untrained head can ask for any scale; this keeps the exponential finite.
_MAX_LOG_SCALE = math.log(1000 / 16)


def box_iou(first: ArrayLike, second: ArrayLike) -> jax.Array:
    """Intersection over union of every pair of boxes; 0 where both are empty.

    Args:
      first: `[N, 4]`.
      second: `[M, 4]`.

    Returns:
      `[N, M]`.

    Example:
      >>> box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]]).tolist()
      [[0.5, 0.0]]
    """
    return _iou(as_boxes(first, "first", ndim=2), as_boxes(second, "second", ndim=2))


def encode_boxes(
    boxes: ArrayLike, anchors: ArrayLike, *, weights: BoxWeights = (1.0, 1.0, 1.0, 1.0)
) -> jax.Array:
    """The deltas `(dx, dy, dw, dh)` that take `anchors` to `boxes` (Girshick et al. 2014).

    The centre moves by `(dx, dy)` times the anchor's size, and the size grows by `exp(dw, dh)`.

    Args:
      boxes: `[..., 4]`, of positive size.
      anchors: `[..., 4]`, of positive size, broadcast against `boxes`.
      weights: Factors on the four deltas.

    Example:
      >>> encode_boxes([5, 0, 15, 10], [0, 0, 10, 10]).tolist()
      [0.5, 0.0, 0.0, 0.0]
    """
    return _encode(as_boxes(boxes, "boxes"), as_boxes(anchors, "anchors"), jnp.asarray(weights))


def decode_boxes(
    deltas: ArrayLike, anchors: ArrayLike, *, weights: BoxWeights = (1.0, 1.0, 1.0, 1.0)
) -> jax.Array:
    """The inverse of `encode_boxes`, except that no box grows more than 62.5 times.

    Example:
      >>> decode_boxes([0.5, 0, 0, 0], [0, 0, 10, 10]).tolist()
      [5.0, 0.0, 15.0, 10.0]
    """
    return _decode(as_boxes(deltas, "deltas"), as_boxes(anchors, "anchors"), jnp.asarray(weights))


def as_boxes(boxes: ArrayLike, name: str, *, ndim: int | None = None) -> jax.Array:
    """Checks the shape and widens to float32, since an area overflows float16 at 256 px."""
    boxes = jnp.asarray(boxes)
    if boxes.shape[-1:] != (4,) or ndim not in (None, boxes.ndim):
        wanted = "[..., 4]" if ndim is None else "[N, 4] (one image; batch with jax.vmap)"
        raise InputError(f"`{name}` must have shape {wanted}, not {list(boxes.shape)}.")
    return widen(boxes)


def box_sizes(boxes: jax.Array) -> jax.Array:
    """`[..., 2]` widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def box_centres(boxes: jax.Array) -> jax.Array:
    """`[..., 2]` points `(x, y)`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_areas(boxes: jax.Array) -> jax.Array:
    """`[...]` areas; 0 for a box with a negative width or height."""
    sizes = jnp.maximum(box_sizes(boxes), 0)
    return sizes[..., 0] * sizes[..., 1]


def clip_boxes(boxes: jax.Array, image_size: jax.Array) -> jax.Array:
    """The parts of `[..., 4]` boxes that lie inside an image of `(width, height)`."""
    return jnp.clip(boxes, 0, jnp.broadcast_to(jnp.tile(image_size, 2), boxes.shape))


def intersections(first: jax.Array, second: jax.Array) -> jax.Array:
    """`[N, M]` areas that pairs of boxes share."""

    def overlap(low: int, high: int) -> jax.Array:
        start = jnp.maximum(first[:, None, low], second[None, :, low])
        end = jnp.minimum(first[:, None, high], second[None, :, high])
        return jnp.maximum(end - start, 0)

    return overlap(0, 2) * overlap(1, 3)


@jax.jit
@sharded_like("first")
def _iou(first: jax.Array, second: jax.Array) -> jax.Array:
    # The maxima change no value. They keep XLA from fusing a product into the sum, which would
    # round it one way here and another there, and so break ties between anchors.
    shared = jnp.maximum(intersections(first, second), 0)
    areas = [jnp.maximum(box_areas(boxes), 0) for boxes in (first, second)]
    union = areas[0][:, None] + areas[1][None, :] - shared
    return shared / jnp.where(union > 0, union, 1)


@jax.jit
@sharded_like("boxes", "anchors")
def _encode(boxes: jax.Array, anchors: jax.Array, weights: jax.Array) -> jax.Array:
    boxes, anchors = jnp.broadcast_arrays(boxes, anchors)
    shift = (box_centres(boxes) - box_centres(anchors)) / box_sizes(anchors)
    log_scale = jnp.log(box_sizes(boxes) / box_sizes(anchors))
    return jnp.concatenate([shift, log_scale], axis=-1) * jnp.broadcast_to(weights, boxes.shape)


@jax.jit
@sharded_like("deltas", "anchors")
def _decode(deltas: jax.Array, anchors: jax.Array, weights: jax.Array) -> jax.Array:
    deltas, anchors, weights = jnp.broadcast_arrays(deltas, anchors, weights)
    shift, log_scale = jnp.split(deltas / weights, 2, axis=-1)
    centres = box_centres(anchors) + shift * box_sizes(anchors)
    sizes = box_sizes(anchors) * jnp.exp(jnp.minimum(log_scale, _MAX_LOG_SCALE))
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
