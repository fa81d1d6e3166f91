"""DETR's loss: each object is matched with one query, and the other queries are background."""

import chex
import jax
import jax.numpy as jnp
import optax

from hierjax import devices, node_probabilities
from hierjax.detection.geometry import box_areas, box_centres, box_sizes, intersections
from hierjax.hierarchy import Hierarchy
from hierjax.models.detection.interface import ClassLoss
from hierjax.models.detection.targets import Objects, in_crowd

# The weights of Carion et al. (2020), in the matching and in the loss.
_L1_WEIGHT, _GIOU_WEIGHT, _BACKGROUND_WEIGHT = 5.0, 2.0, 0.1


def set_losses(
    boxes: jax.Array,
    logits: jax.Array,
    objects: Objects,
    hierarchy: Hierarchy,
    class_loss: ClassLoss,
) -> dict[str, jax.Array]:
    """The weighted terms of the loss, each normalised over the batch on all devices.

    Args:
      boxes: `[batch, queries, 4]` corners, as fractions of the image.
      logits: `[batch, queries, classes + 1]`, with background last.
      objects: The batch's ground truth, with boxes as fractions too.
      hierarchy: The hierarchy over the classes.
      class_loss: The loss of each query's label.
    """
    chex.assert_shape(logits, (*boxes.shape[:2], hierarchy.num_classes + 1))
    # A coarse label is matched by the probability of all the classes under it.
    probs = node_probabilities(jax.nn.softmax(logits)[..., :-1], hierarchy)
    labels, weights, l1, giou = jax.vmap(_assign)(boxes, probs, objects)
    count = jnp.maximum(devices.pmean(objects.is_target.sum()), 1 / jax.lax.axis_size(devices.AXIS))
    total_weight = jnp.maximum(devices.pmean(weights.sum()), 1e-6)
    return {
        "class_loss": jnp.sum(weights * class_loss(logits, labels)) / total_weight,
        "box_loss": l1.sum() / count,
        "giou_loss": giou.sum() / count,
    }


def _assign(boxes: jax.Array, probs: jax.Array, objects: Objects) -> tuple[jax.Array, ...]:
    """One image's label and weight for each query, and the two box losses of its matches."""
    differences = _centre_and_size(boxes)[:, None] - _centre_and_size(objects.boxes)[None]
    l1 = _L1_WEIGHT * jnp.abs(differences).sum(-1)
    giou = _GIOU_WEIGHT * (1 - _generalised_iou(boxes, objects.boxes))
    costs = jax.lax.stop_gradient(l1 + giou - probs[:, objects.labels])
    # Padding costs the same for every query, and more than any object, so it changes no match.
    costs = jnp.nan_to_num(jnp.where(objects.is_target[None], costs, costs.max() + 1))
    queries, matched = optax.assignment.hungarian_algorithm(costs)
    is_match = objects.is_target[matched]
    labels = (
        jnp.full(len(boxes), -1).at[queries].set(jnp.where(is_match, objects.labels[matched], -1))
    )
    weights = jnp.where(labels >= 0, 1, _BACKGROUND_WEIGHT * ~in_crowd(boxes, objects))
    return labels, weights, l1[queries, matched] * is_match, giou[queries, matched] * is_match


def _centre_and_size(boxes: jax.Array) -> jax.Array:
    return jnp.concatenate([box_centres(boxes), box_sizes(boxes)], axis=-1)


def _generalised_iou(first: jax.Array, second: jax.Array) -> jax.Array:
    """`[N, M]`: the IoU, less the empty share of the box around both (Rezatofighi et al. 2019)."""
    shared = intersections(first, second)
    union = box_areas(first)[:, None] + box_areas(second)[None] - shared
    low = jnp.minimum(first[:, None, :2], second[None, :, :2])
    high = jnp.maximum(first[:, None, 2:], second[None, :, 2:])
    union, hull = (jnp.maximum(x, 1e-12) for x in (union, (high - low).prod(axis=-1)))
    return shared / union - (hull - union) / hull
