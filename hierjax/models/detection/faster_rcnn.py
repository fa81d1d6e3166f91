"""Faster R-CNN (Ren et al. 2015) on a feature pyramid: the network, its losses and its boxes."""

import functools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike

from hierjax.data.batches import Batch
from hierjax.detection import decode_boxes, nms, roi_align
from hierjax.detection.anchors import Matches, sample_matches
from hierjax.detection.geometry import box_areas, clip_boxes
from hierjax.detection.multilevel import top_of_sections
from hierjax.models.backbones import Backbone
from hierjax.models.detection import targets
from hierjax.models.detection.interface import Candidates, ClassLoss
from hierjax.models.detection.pyramid import FAN_IN_UNIFORM, PerAnchor, PyramidDetector, Tower
from hierjax.models.detection.targets import Objects
from hierjax.settings.models import DetectorSettings

_BOX_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class FasterRCNN(PyramidDetector):
    """A network that scores anchors as proposals, and a head that classifies pooled regions."""

    scores = "softmax"
    class_layers = ("logits", "deltas")
    pool_extra = True

    def __init__(
        self,
        config: DetectorSettings,
        backbone: Backbone,
        num_classes: int,
        *,
        padding: str = "ignored",
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(config, backbone, padding, dtype, rngs)
        channels, width = config.pyramid_width, config.regions.width
        output = functools.partial(
            PerAnchor, channels, self.anchors_per_cell, size=1, dtype=dtype, rngs=rngs
        )
        self.proposal_tower = Tower(channels, 1, dtype=dtype, rngs=rngs)
        self.objectness, self.proposal_deltas = output(1), output(4)
        linear = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.hidden = nnx.List(
            linear(in_width, width, kernel_init=FAN_IN_UNIFORM)
            for in_width in (config.regions.pool_size**2 * channels, width)
        )
        self.logits = linear(width, num_classes + 1, kernel_init=nnx.initializers.normal(0.01))
        self.deltas = linear(width, num_classes * 4, kernel_init=nnx.initializers.normal(0.001))

    def __call__(self, images: jax.Array, sizes: jax.Array) -> Candidates:
        maps = self.features(images, sizes)
        per_map = self.config.regions.eval_candidates
        propose = functools.partial(self._propose, *self.anchors(maps), per_map)
        regions, valid = jax.vmap(propose)(*self.score_anchors(maps), sizes)
        logits, deltas = self.score_regions(maps, regions)
        boxes = decode_boxes(deltas, regions[:, :, None], weights=_BOX_WEIGHTS)
        background = jnp.full_like(logits, -jnp.inf).at[..., -1].set(0)
        return Candidates(boxes, jnp.where(valid[..., None], logits, background))

    def score_anchors(self, maps: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Objectness logits `[batch, anchors]` and box deltas `[batch, anchors, 4]`."""
        hidden = self.proposal_tower(maps)
        return self.objectness(hidden)[..., 0], self.proposal_deltas(hidden)

    def score_regions(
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
            size=self.config.regions.pool_size,
            samples=self.config.regions.pool_samples,
        )
        # Under vmap, each box would be pooled from every map.
        x = jax.lax.map(lambda image: pool(*image), (maps[:count], regions))
        x = x.reshape(*regions.shape[:2], -1)
        for layer in self.hidden:
            x = nnx.relu(layer(x))
        deltas = self.deltas(x).reshape(*regions.shape[:2], -1, 4)
        return self.logits(x).astype(jnp.float32), deltas.astype(jnp.float32)

    def losses(self, batch: Batch, class_loss: ClassLoss, keys: jax.Array) -> dict[str, jax.Array]:
        """The terms of the loss, each a mean over an image's samples and then over images."""
        maps = self.features(batch["images"], batch["sizes"])
        objectness, deltas = self.score_anchors(maps)
        anchors, sections = self.anchors(maps)
        objects = Objects.of(batch)

        def first_stage(
            key: jax.Array, scores: jax.Array, deltas: jax.Array, size: jax.Array, objects: Objects
        ) -> tuple[dict[str, jax.Array], jax.Array, Matches]:
            anchor_key, region_key = jax.random.split(key)
            losses = self._anchor_losses(anchor_key, anchors, scores, deltas, size, objects)
            scores, deltas = jax.lax.stop_gradient((scores, deltas))
            proposals, valid = self._propose(
                anchors, sections, self.config.regions.train_candidates, scores, deltas, size
            )
            return losses, *self._sample_regions(region_key, proposals, valid, objects)

        losses, regions, matches = jax.vmap(first_stage)(
            keys, objectness, deltas, batch["sizes"], objects
        )
        logits, refinements = self.score_regions(maps, regions)
        region_losses = functools.partial(self._region_losses, class_loss)
        losses |= jax.vmap(region_losses)(logits, refinements, regions, matches, objects)
        return jax.tree.map(jnp.mean, losses)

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
        count = self.config.regions.anchor_samples
        usable = targets.usable_anchors(anchors, size, self.padding)
        matches = targets.match_objects(anchors, usable, objects, self.config.anchors)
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
        scores = jnp.where(targets.usable_anchors(anchors, size, self.padding), scores, -jnp.inf)
        best = [start + top for start, _, top in top_of_sections(scores, sections, per_map)]
        rows = jnp.concatenate(best)
        boxes = clip_boxes(decode_boxes(deltas[rows], anchors[rows]), size)
        kept, valid = nms(
            boxes,
            jnp.where(box_areas(boxes) > 0, scores[rows], -jnp.inf),
            jnp.concatenate([jnp.full(len(part), index) for index, part in enumerate(best)]),
            iou_threshold=self.config.regions.iou_threshold,
            max_detections=self.config.regions.proposals,
        )
        return jnp.where(valid[:, None], boxes[kept], 0), valid

    def _sample_regions(
        self, key: jax.Array, proposals: jax.Array, valid: jax.Array, objects: Objects
    ) -> tuple[jax.Array, Matches]:
        # The objects themselves are regions too, so that there are positives from the first step.
        regions = jnp.concatenate([proposals, objects.boxes])
        usable = jnp.concatenate([valid, objects.is_target])
        matches = targets.match_objects(regions, usable, objects, None)
        rows, matches = sample_matches(key, matches, self.config.regions.samples, 0.25)
        return regions[rows], matches

    def _region_losses(
        self,
        class_loss: ClassLoss,
        logits: jax.Array,
        deltas: jax.Array,
        regions: jax.Array,
        matches: Matches,
        objects: Objects,
    ) -> dict[str, jax.Array]:
        num_classes = deltas.shape[1]
        chex.assert_shape(logits, (len(regions), num_classes + 1))
        nodes, boxes = objects.labels[matches.objects], objects.boxes[matches.objects]
        counted = matches.positive | matches.negative
        count = jnp.maximum(counted.sum(), 1)
        errors = class_loss(logits, jnp.where(matches.positive, nodes, -1))
        # A coarse label names no class whose box could be refined.
        class_deltas = deltas[jnp.arange(len(nodes)), jnp.clip(nodes, 0, num_classes - 1)]
        refined = matches.positive & (nodes < num_classes)
        box_loss = targets.box_loss(class_deltas, regions, boxes, refined, _BOX_WEIGHTS) / count
        return {"class_loss": jnp.where(counted, errors, 0).sum() / count, "box_loss": box_loss}
