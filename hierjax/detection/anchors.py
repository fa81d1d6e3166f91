"""Anchors, and which object each of them must find."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax.detection.geometry import as_boxes, box_iou
from hierjax.errors import InputError
from hierjax.sharding import sharded_like


class Matches(NamedTuple):
    """What each anchor is trained on. One that is neither positive nor negative is ignored."""

    objects: jax.Array  # [A] the object that it overlaps most
    positive: jax.Array  # [A] it must find that object
    negative: jax.Array  # [A] it is background


def grid_anchors(
    grid: tuple[int, int],
    stride: int,
    sizes: Sequence[float],
    *,
    ratios: Sequence[float] = (0.5, 1.0, 2.0),
) -> jax.Array:
    """The anchors of one feature map, centred on `(column, row) * stride`.

    Args:
      grid: The map's rows and columns.
      stride: Pixels between its cells.
      sizes: Square roots of the anchors' areas.
      ratios: Their heights over their widths.

    Returns:
      `[rows * columns * len(sizes) * len(ratios), 4]`, nested in that order.

    Example:
      >>> grid_anchors((1, 2), 8, [4], ratios=[1]).tolist()
      [[-2.0, -2.0, 2.0, 2.0], [6.0, -2.0, 10.0, 2.0]]
    """
    if not len(sizes) or not len(ratios) or min(*sizes, *ratios) <= 0:
        raise InputError(f"Anchors need positive sizes and ratios, not {sizes} and {ratios}.")
    shapes = [(size / ratio**0.5, size * ratio**0.5) for size in sizes for ratio in ratios]
    return _grid_anchors(tuple(grid), stride, jnp.asarray(shapes, jnp.float32))


def match_anchors(
    anchors: ArrayLike,
    boxes: ArrayLike,
    *,
    valid: ArrayLike | None = None,
    negative_below: float = 0.4,
    positive_from: float = 0.5,
    keep_best: bool = True,
    tie_tolerance: float = 1e-5,
) -> Matches:
    """Matches each anchor to the object that it overlaps most.

    Args:
      anchors: `[A, 4]`.
      boxes: `[N, 4]`, the objects of one image.
      valid: `[N]`, False for rows of `boxes` that are padding.
      negative_below: An anchor whose IoU with every object is below this is background.
      positive_from: An anchor with this IoU or more is positive.
      keep_best: Whether each object's best anchors are positive, however low their IoU.
      tie_tolerance: The best are those within this share of the highest IoU, since anchors that
        tie in exact arithmetic differ by rounding. Detectron2 has 0.

    Example:
      >>> matches = match_anchors([[0, 0, 4, 4], [8, 8, 9, 9]], [[0, 0, 4, 3]])
      >>> matches.positive.tolist(), matches.negative.tolist()
      ([True, False], [False, True])
    """
    anchors, boxes = as_boxes(anchors, "anchors", ndim=2), as_boxes(boxes, "boxes", ndim=2)
    valid = jnp.ones(len(boxes), bool) if valid is None else jnp.asarray(valid, bool)
    if valid.shape != (len(boxes),):
        raise InputError(f"`valid` must have shape [{len(boxes)}], not {list(valid.shape)}.")
    return _match(anchors, boxes, valid, negative_below, positive_from, keep_best, tie_tolerance)


@functools.partial(jax.jit, static_argnames=("count", "positive_fraction"))
def sample_matches(
    key: jax.Array, matches: Matches, count: int, positive_fraction: float
) -> tuple[jax.Array, Matches]:
    """Draws up to `count` anchors: positives up to their fraction, and negatives for the rest.

    Returns:
      The anchors' indices, and their matches. Slots that are left over are ignored.
    """
    most_positives = int(count * positive_fraction)
    count = min(count, len(matches.objects))
    priority = jax.random.uniform(key, matches.objects.shape, jnp.float32)
    _, positives = jax.lax.top_k(jnp.where(matches.positive, priority, -1), count)
    _, negatives = jax.lax.top_k(jnp.where(matches.negative, priority, -1), count)
    num_positives = jnp.minimum(matches.positive.sum(), most_positives)
    slots = jnp.arange(count)
    positive = slots < num_positives
    negative = ~positive & (slots < num_positives + matches.negative.sum())
    indices = jnp.where(positive, positives, negatives[slots - num_positives])
    return indices, Matches(matches.objects[indices], positive, negative)


@functools.partial(jax.jit, static_argnames="grid")
@sharded_like()
def _grid_anchors(grid: tuple[int, int], stride: int, shapes: jax.Array) -> jax.Array:
    rows, columns = jnp.indices(grid, jnp.float32) * stride
    centres = jnp.stack([columns, rows], axis=-1).reshape(-1, 1, 2)
    corners = [centres - shapes[None] / 2, centres + shapes[None] / 2]
    return jnp.concatenate(corners, axis=-1).reshape(-1, 4)


@functools.partial(jax.jit, static_argnames="keep_best")
@sharded_like("anchors")
def _match(
    anchors: jax.Array,
    boxes: jax.Array,
    valid: jax.Array,
    negative_below: float,
    positive_from: float,
    keep_best: bool,
    tie_tolerance: float,
) -> Matches:
    if not len(boxes):
        boxes, valid = jnp.zeros((1, 4)), jnp.zeros(1, bool)
    iou = jnp.where(valid[:, None], box_iou(boxes, anchors), -1)
    best_iou = iou.max(axis=0)
    positive = best_iou >= positive_from
    if keep_best:
        is_best = iou >= iou.max(axis=1, keepdims=True) * (1 - tie_tolerance)
        positive |= (is_best & (iou > 0)).any(axis=0)
    return Matches(iou.argmax(axis=0), positive, ~positive & (best_iou < negative_below))
