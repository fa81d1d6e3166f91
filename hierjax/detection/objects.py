"""The objects that a detector finds, before any of them is given a name."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hierjax.detection.suppression import nms

# A guaranteed accuracy is for the boxes that hold some object with more than this probability.
FOUND_ABOVE = 0.5


class Objects(NamedTuple):
    """One image's boxes, with the likeliest to hold an object first. Unused slots hold zeros."""

    boxes: jax.Array  # [D, 4]
    probs: jax.Array  # [D, K]


def object_probability(probs: jax.Array, scores: str) -> jax.Array:
    """The probability [...] that a box holds an object of any class, from its `probs` [..., K]."""
    return 1 - (1 - probs).prod(axis=-1) if scores == "sigmoid" else probs.sum(axis=-1)


@functools.partial(jax.jit, static_argnames=("scores", "max_candidates", "max_detections"))
def find_objects(
    boxes: jax.Array,
    probs: jax.Array,
    *,
    scores: str,
    iou_threshold: float = 0.5,
    max_candidates: int = 1000,
    max_detections: int = 100,
) -> Objects:
    """NMS at the root, where all classes are one. The arguments are as for `multilevel_nms`.

    Example:
      >>> boxes = jnp.array([[0.0, 0, 9, 9], [0, 0, 9, 8]])
      >>> probs = jnp.array([[0.5, 0.0], [0.375, 0.375]])
      >>> find_objects(boxes, probs, scores="softmax", max_detections=2).probs.tolist()
      [[0.375, 0.375], [0.0, 0.0]]
    """
    best, rows = jax.lax.top_k(object_probability(probs, scores), min(max_candidates, len(probs)))
    boxes, probs = boxes[rows], probs[rows]
    if boxes.ndim == 3:
        boxes = boxes[jnp.arange(len(rows)), probs.argmax(axis=1)]
    kept, valid = nms(
        boxes,
        best,
        jnp.zeros_like(rows),
        iou_threshold=iou_threshold,
        max_detections=max_detections,
    )
    return Objects(*(jnp.where(valid[:, None], x[kept], 0) for x in (boxes, probs)))


def given_an_object(probs: jax.Array) -> jax.Array:
    """Class probabilities [..., K] that sum to 1, as if each box were known to hold an object."""
    total = probs.sum(axis=-1, keepdims=True)
    return probs / jnp.where(total > 0, total, 1)
