"""Faster R-CNN (Ren et al. 2015) on a feature pyramid: the network, its losses and its boxes."""

import functools
from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike

from hierjax import aggregate_sum
from hierjax.data.batches import Batch
from hierjax.detection import decode_boxes, nms, roi_align
from hierjax.detection.anchors import Matches, sample_matches
from hierjax.detection.geometry import box_areas, clip_boxes
from hierjax.detection.multilevel import top_of_sections
from hierjax.hierarchy import Level
from hierjax.models.backbones import Backbone
from hierjax.models.detection import targets
from hierjax.models.detection.pyramid import (
    FAN_IN_UNIFORM,
    Detector,
    FeaturePyramid,
    PerAnchor,
    Tower,
)
from hierjax.models.detection.targets import Candidates, ClassLoss, Objects
from hierjax.settings.models import DetectorConfig

_BOX_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class FasterRCNN(Detector):
    """A network that scores anchors as proposals, and a head that classifies pooled regions."""

    def __init__(
        self,
        backbone: Backbone,
        pyramid: FeaturePyramid,
        num_classes: int,
        anchors_per_cell: int,
        *,
        pool_size: int = 7,
        pool_samples: int = 2,
        width: int = 1024,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone, self.pyramid = backbone, pyramid
        self.pool_size, self.pool_samples = pool_size, pool_samples
        output = functools.partial(
            PerAnchor, pyramid.width, anchors_per_cell, size=1, dtype=dtype, rngs=rngs
        )
        self.proposal_tower = Tower(pyramid.width, 1, dtype=dtype, rngs=rngs)
        self.objectness, self.proposal_deltas = output(1), output(4)
        linear = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.hidden = nnx.List(
            linear(in_width, width, kernel_init=FAN_IN_UNIFORM)
            for in_width in (pool_size**2 * pyramid.width, width)
        )
        self.logits = linear(width, num_classes + 1, kernel_init=nnx.initializers.normal(0.01))
        self.deltas = linear(width, num_classes * 4, kernel_init=nnx.initializers.normal(0.001))

    def score_anchors(self, maps: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Objectness logits `[batch, anchors]` and box deltas `[batch, anchors, 4]`."""
        hidden = self.proposal_tower(maps)
        return self.objectness(hidden)[..., 0], self.proposal_deltas(hidden)

    def __call__(
        self, maps: Sequence[jax.Array], regions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Classifies the boxes `regions`, `[batch, R, 4]`.

        Returns:
          Logits `[batch, R, classes + 1]`, background last, and deltas `[batch, R, classes, 4]`.
        """
        chex.assert_shape(regions, (len(maps[0]), None, 4))
        count = len(self.pyramid.outputs)  # The subsampled maps serve the proposals only.
        pool = functools.partial(
            roi_align,
            strides=self.pyramid.strides[:count],
            size=self.pool_size,
            samples=self.pool_samples,
        )
        # Under vmap, each box would be pooled from every map.
        x = jax.lax.map(lambda image: pool(*image), (maps[:count], regions))
        x = x.reshape(*regions.shape[:2], -1)
        for layer in self.hidden:
            x = nnx.relu(layer(x))
        deltas = self.deltas(x).reshape(*regions.shape[:2], -1, 4)
        return self.logits(x).astype(jnp.float32), deltas.astype(jnp.float32)


class TwoStage:
    """Builds a Faster R-CNN, and computes its losses and candidate boxes."""

    scores = "softmax"
    class_layers: tuple[str, ...] = ("logits.", "deltas.")

    def __init__(
        self,
        config: DetectorConfig,
        num_classes: int,
        class_loss: ClassLoss,
        *,
        padding: str,
        clip_first: bool,
    ) -> None:
        self._config, self._num_classes, self._class_loss = config, num_classes, class_loss
        self._anchors, self._regions = config.anchors, config.regions
        self._padding, self._clip_first = padding, clip_first

    def aggregator(self, loss: object) -> Callable[[jax.Array, Level], jax.Array]:
        """Group probabilities from class probabilities. A softmax's are sums, whatever the loss."""
        return aggregate_sum

    def create_model(self, backbone: Backbone, dtype: DTypeLike, rngs: nnx.Rngs) -> FasterRCNN:
        config = self._config
        pyramid = FeaturePyramid(
            backbone, config.pyramid, config.pyramid_width, pool_extra=True, dtype=dtype, rngs=rngs
        )
        return FasterRCNN(
            backbone,
            pyramid,
            self._num_classes,
            len(config.anchors.scales) * len(config.anchors.ratios),
            pool_size=self._regions.pool_size,
            pool_samples=self._regions.pool_samples,
            width=self._regions.width,
            dtype=dtype,
            rngs=rngs,
        )

    def losses(self, model: FasterRCNN, batch: Batch, keys: jax.Array) -> dict[str, jax.Array]:
        """The terms of the loss, each a mean over an image's samples and then over images."""
        maps = model.features(targets.pixels(batch, self._padding))
        objectness, deltas = model.score_anchors(maps)
        anchors, sections = targets.pyramid_anchors(maps, model.pyramid.strides, self._anchors)
        objects = Objects.of(batch)

        def first_stage(
            key: jax.Array, scores: jax.Array, deltas: jax.Array, size: jax.Array, objects: Objects
        ) -> tuple[dict[str, jax.Array], jax.Array, Matches]:
            anchor_key, region_key = jax.random.split(key)
            losses = self._anchor_losses(anchor_key, anchors, scores, deltas, size, objects)
            scores, deltas = jax.lax.stop_gradient((scores, deltas))
            proposals, valid = self._propose(
                anchors, sections, self._regions.train_candidates, scores, deltas, size
            )
            return losses, *self._sample_regions(region_key, proposals, valid, objects)

        losses, regions, matches = jax.vmap(first_stage)(
            keys, objectness, deltas, batch["sizes"], objects
        )
        logits, refinements = model(maps, regions)
        losses |= jax.vmap(self._region_losses)(logits, refinements, regions, matches, objects)
        return jax.tree.map(jnp.mean, losses)

    def candidates(self, model: FasterRCNN, batch: Batch) -> Candidates:
        maps = model.features(targets.pixels(batch, self._padding))
        anchors, sections = targets.pyramid_anchors(maps, model.pyramid.strides, self._anchors)
        propose = functools.partial(self._propose, anchors, sections, self._regions.eval_candidates)
        objectness, anchor_deltas = model.score_anchors(maps)
        regions, valid = jax.vmap(propose)(objectness, anchor_deltas, batch["sizes"])
        logits, deltas = model(maps, regions)
        boxes = decode_boxes(deltas, regions[:, :, None], weights=_BOX_WEIGHTS)
        probs = jax.nn.softmax(logits)[..., :-1] * valid[..., None]
        if self._clip_first:
            boxes = targets.clip_to_images(boxes, batch)
        return Candidates(boxes, probs, None)

    def _anchor_losses(
        self,
        key: jax.Array,
        anchors: jax.Array,
        scores: jax.Array,
        deltas: jax.Array,
        size: jax.Array,
        objects: Objects,
    ) -> dict[str, jax.Array]:
        chex.assert_shape([scores, deltas], [(len(anchors),), (len(anchors), 4)])
        count = self._regions.anchor_samples
        usable = targets.usable_anchors(anchors, size, self._padding)
        matches = targets.match_objects(anchors, usable, objects, self._anchors)
        rows, (matched, positive, negative) = sample_matches(key, matches, count, 0.5)
        errors = optax.sigmoid_binary_cross_entropy(scores[rows], positive)
        regression = targets.box_loss(deltas[rows], anchors[rows], objects.boxes[matched], positive)
        return {
            "objectness_loss": jnp.sum(errors * (positive | negative)) / count,
            "proposal_loss": regression / count,
        }

    def _propose(
        self,
        anchors: jax.Array,
        sections: tuple[int, ...],
        per_map: int,
        scores: jax.Array,
        deltas: jax.Array,
        size: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """One image's proposals and which of them are not padding. Each map has its own NMS."""
        scores = jnp.where(targets.usable_anchors(anchors, size, self._padding), scores, -jnp.inf)
        best = [start + top for start, _, top in top_of_sections(scores, sections, per_map)]
        rows = jnp.concatenate(best)
        boxes = clip_boxes(decode_boxes(deltas[rows], anchors[rows]), size)
        kept, valid = nms(
            boxes,
            jnp.where(box_areas(boxes) > 0, scores[rows], -jnp.inf),
            jnp.concatenate([jnp.full(len(part), index) for index, part in enumerate(best)]),
            iou_threshold=self._regions.iou_threshold,
            max_detections=self._regions.proposals,
        )
        return jnp.where(valid[:, None], boxes[kept], 0), valid

    def _sample_regions(
        self, key: jax.Array, proposals: jax.Array, valid: jax.Array, objects: Objects
    ) -> tuple[jax.Array, Matches]:
        # The objects themselves are regions too, so that there are positives from the first step.
        regions = jnp.concatenate([proposals, objects.boxes])
        usable = jnp.concatenate([valid, objects.is_target])
        matches = targets.match_objects(regions, usable, objects, None)
        rows, matches = sample_matches(key, matches, self._regions.samples, 0.25)
        return regions[rows], matches

    def _region_losses(
        self,
        logits: jax.Array,
        deltas: jax.Array,
        regions: jax.Array,
        matches: Matches,
        objects: Objects,
    ) -> dict[str, jax.Array]:
        chex.assert_shape(logits, (len(regions), self._num_classes + 1))
        chex.assert_shape(deltas, (len(regions), self._num_classes, 4))
        background = self._num_classes
        nodes, boxes = objects.labels[matches.objects], objects.boxes[matches.objects]
        is_class = nodes < background  # Inner nodes' ids shift by one, past the background's.
        labels = jnp.where(matches.negative, background, -1)
        labels = jnp.where(matches.positive, nodes + ~is_class, labels)
        # A coarse label names no class whose box could be refined.
        class_deltas = deltas[jnp.arange(len(nodes)), jnp.clip(nodes, 0, background - 1)]
        refined = matches.positive & is_class
        count = jnp.maximum((labels >= 0).sum(), 1)
        class_loss = self._class_loss(logits, labels).sum() / count
        box_loss = targets.box_loss(class_deltas, regions, boxes, refined, _BOX_WEIGHTS) / count
        return {"class_loss": class_loss, "box_loss": box_loss}
