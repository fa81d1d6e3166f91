"""Anchors, their matching to objects and the box loss, which the detectors share."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from hierjax.data.batches import Batch
from hierjax.detection import encode_boxes, grid_anchors, match_anchors
from hierjax.detection.anchors import Matches
from hierjax.detection.geometry import BoxWeights, box_areas, box_centres, intersections
from hierjax.models.backbones import normalise_pixels
from hierjax.settings.models import AnchorConfig, PixelStatistics

_CROWD_COVER = 0.5  # A box with more than this share of its area in a crowd is not background.


class Objects(NamedTuple):
    """The ground truth of one image, padded."""

    boxes: jax.Array  # [M, 4]
    labels: jax.Array  # [M] node ids, and -1 for padding
    crowd: jax.Array  # [M]

    @classmethod
    def of(cls, batch: Batch) -> "Objects":
        return cls(batch["boxes"], batch["labels"], batch["crowd"])

    @property
    def is_target(self) -> jax.Array:
        """Which rows the detector must find."""
        return (self.labels >= 0) & ~self.crowd


def pyramid_anchors(
    maps: Sequence[jax.Array], strides: Sequence[int], config: AnchorConfig
) -> tuple[jax.Array, tuple[int, ...]]:
    """The `[A, 4]` anchors of all maps, and how many each map has."""
    anchors = [
        grid_anchors(
            (features.shape[1], features.shape[2]),
            stride,
            [config.size * scale * stride / strides[0] for scale in config.scales],
            ratios=config.ratios,
        )
        for features, stride in zip(maps, strides, strict=True)
    ]
    return jnp.concatenate(anchors), tuple(map(len, anchors))


def pixels(
    images: jax.Array, sizes: jax.Array, padding: str, statistics: PixelStatistics
) -> jax.Array:
    """The standardised images. Padding that counts as background is zero to the network."""
    if padding == "ignored":
        return normalise_pixels(images, statistics)
    _, rows, columns, _ = jnp.indices((1, *images.shape[1:3], 1))
    width, height = sizes.T.reshape(2, -1, 1, 1, 1)
    mean = 255 * jnp.array(statistics[0]).reshape(1, 1, 1, 3)
    padded = jnp.where((rows < height) & (columns < width), images, mean)
    return normalise_pixels(padded, statistics)


def usable_anchors(anchors: jax.Array, size: jax.Array, padding: str) -> jax.Array:
    """Which anchors count: those centred on the image of `(width, height)`, or on padding too."""
    # Centres are whole numbers up to rounding, so the half pixel decides the border.
    on_image = (box_centres(anchors) < size[None] - 0.5).all(axis=1)
    return on_image | (padding == "background")


def match_objects(
    boxes: jax.Array, usable: jax.Array, objects: Objects, anchors: AnchorConfig | None
) -> Matches:
    """Matches anchors or, without their config, regions. Those not `usable` are ignored."""
    chex.assert_shape(boxes, (len(usable), 4))
    chex.assert_type([usable, objects.crowd, objects.labels], [bool, bool, int])
    rules = anchors or AnchorConfig(negative_below=0.5, positive_from=0.5)
    matches = match_anchors(
        jnp.where(usable[:, None], boxes, 0),
        objects.boxes,
        valid=objects.is_target,
        negative_below=rules.negative_below,
        positive_from=rules.positive_from,
        keep_best=anchors is not None,
        tie_tolerance=rules.tie_tolerance,
    )
    return matches._replace(negative=matches.negative & usable & ~in_crowd(boxes, objects))


def in_crowd(boxes: jax.Array, objects: Objects) -> jax.Array:
    """Which boxes lie mostly within a crowd."""
    covered = jnp.where(objects.crowd[:, None], intersections(objects.boxes, boxes), 0).max(axis=0)
    return covered > _CROWD_COVER * box_areas(boxes)


def box_loss(
    deltas: jax.Array,
    anchors: jax.Array,
    targets: jax.Array,
    positive: jax.Array,
    weights: BoxWeights = (1.0, 1.0, 1.0, 1.0),
) -> jax.Array:
    """The L1 distance, summed over the positives, from `deltas` to those that reach `targets`."""
    chex.assert_shape([deltas, anchors, targets], (len(positive), 4))
    chex.assert_type(positive, bool)
    # Padding has no size and encodes to NaN, which a product with 0 would keep.
    encoded = jnp.where(positive[:, None], encode_boxes(targets, anchors, weights=weights), 0)
    return jnp.sum(jnp.abs(deltas - encoded) * positive[:, None])
