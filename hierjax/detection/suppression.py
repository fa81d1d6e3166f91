"""Greedy non-maximum suppression with static shapes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax.detection.geometry import as_boxes, box_iou
from hierjax.errors import InputError
from hierjax.sharding import sharded_like

# One iteration decides a tile of boxes, unless more than _ROUNDS of them form a chain of overlaps.
# Iterations must be few, since a GPU waits for the host after each.
_TILE = 256
_ROUNDS = 8


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    iou_threshold: float = 0.5,
    max_detections: int = 100,
) -> tuple[jax.Array, jax.Array]:
    """Keeps, best first, each box that no kept box of its label overlaps too much.

    Equal scores go in the order given. Memory is linear in the number of boxes.

    Args:
      boxes: `[N, 4]`.
      scores: `[N]`. A box whose score is -inf or NaN is never kept, so use -inf for padding.
      labels: `[N]` integers. Boxes with different labels do not suppress one another.
      iou_threshold: The largest IoU that two kept boxes of one label may have.
      max_detections: The length of the result.

    Returns:
      `indices` into the boxes and `valid`, both `[max_detections]`. Unused slots hold 0 and False.

    Example:
      >>> boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]
      >>> indices, valid = nms(boxes, [0.8, 0.9, 0.3], [0, 0, 0])
      >>> indices[valid].tolist()
      [1, 2]
    """
    boxes = as_boxes(boxes, "boxes", ndim=2)
    scores, labels = jnp.asarray(scores), jnp.asarray(labels)
    if not scores.shape == labels.shape == (len(boxes),):
        raise InputError(
            f"{len(boxes)} boxes need one score and one label each, but `scores` has shape "
            f"{list(scores.shape)} and `labels` {list(labels.shape)}."
        )
    if max_detections < 1:
        raise InputError(f"`max_detections` must be at least 1, not {max_detections}.")
    return _nms(boxes, scores, labels, iou_threshold, max_detections)


class _LoopState(NamedTuple):
    start: jax.Array  # where the next tile begins
    kept: jax.Array  # [max_detections] positions in the ranking
    filled: jax.Array  # how many of them are in use


@functools.partial(jax.jit, static_argnames="max_detections")
@sharded_like()
def _nms(
    boxes: jax.Array,
    scores: jax.Array,
    labels: jax.Array,
    iou_threshold: float,
    max_detections: int,
) -> tuple[jax.Array, jax.Array]:
    slots = jnp.arange(max_detections, dtype=jnp.int32)
    if not len(boxes):
        return jnp.zeros_like(slots), jnp.zeros(max_detections, bool)
    eligible = scores > -jnp.inf
    order = jnp.argsort(jnp.where(eligible, scores, -jnp.inf), descending=True, stable=True)
    boxes, labels, num_eligible = boxes[order], labels[order], eligible.sum()

    def overlapping(first: jax.Array, second: jax.Array) -> jax.Array:
        same_label = labels[first][:, None] == labels[second][None, :]
        return same_label & (box_iou(boxes[first], boxes[second]) > iou_threshold)

    def unfinished(state: _LoopState) -> jax.Array:
        return (state.start < num_eligible) & (state.filled < max_detections)

    def process_tile(state: _LoopState) -> _LoopState:
        start, kept, count = state
        positions = jnp.arange(min(_TILE, len(boxes)), dtype=jnp.int32)
        tile = start + positions
        suppressed = (overlapping(kept, tile) & (slots < count)[:, None]).any(axis=0)
        candidates = (tile < num_eligible) & ~suppressed
        keep, settled = _survivors(candidates, jnp.triu(overlapping(tile, tile), 1))
        # The n-th survivor comes after all positions with fewer than n survivors so far.
        counts = jnp.cumsum(keep & (positions < settled), dtype=jnp.int32)
        survivors = start + (counts[None] <= (slots - count)[:, None]).sum(1, dtype=jnp.int32)
        kept = jnp.where(slots < count, kept, survivors)
        return _LoopState(start + settled, kept, count + counts[-1])

    initial = _LoopState(jnp.int32(0), jnp.zeros_like(slots), jnp.int32(0))
    _, kept, count = jax.lax.while_loop(unfinished, process_tile, initial)
    valid = slots < count
    return jnp.where(valid, order[kept], 0), valid


def _survivors(candidates: jax.Array, suppresses: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A guess at which boxes survive, and how many of the first are certain.

    Greedy suppression is the only fixed point of a round, and a box depends only on those before
    it. So a guess is right up to, and with, the first box that the last round changed.
    """
    keep, matrix = candidates, suppresses.astype(jnp.float32)
    for _ in range(_ROUNDS):
        before, keep = keep, candidates & (keep.astype(jnp.float32) @ matrix == 0)
    changed = before != keep
    return keep, jnp.where(changed.any(), changed.argmax() + 1, len(keep)).astype(jnp.int32)
