"""RetinaNet (Lin et al. 2017): the network, its losses and its candidate boxes."""

import functools
import math
from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hierjax import aggregate_union, devices
from hierjax.data.batches import Batch
from hierjax.detection import decode_boxes
from hierjax.hierarchy import Level
from hierjax.models.backbones import Backbone
from hierjax.models.detection import targets
from hierjax.models.detection.pyramid import Detector, FeaturePyramid, PerAnchor, Tower
from hierjax.models.detection.targets import Candidates, ClassLoss, Objects
from hierjax.settings.loss import LossConfig
from hierjax.settings.models import DetectorConfig

# Every class starts at a probability of 0.01, or the background would dominate the first steps.
PRIOR_LOGIT = math.log(0.01 / 0.99)
_MOMENTUM = 0.9


class RetinaNet(Detector):
    """A sigmoid logit per class and a box for every anchor of a feature pyramid."""

    def __init__(
        self,
        backbone: Backbone,
        pyramid: FeaturePyramid,
        num_classes: int,
        anchors_per_cell: int,
        *,
        head_depth: int = 4,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone, self.pyramid = backbone, pyramid
        output = functools.partial(
            PerAnchor, pyramid.width, anchors_per_cell, size=3, dtype=dtype, rngs=rngs
        )
        self.class_tower = Tower(pyramid.width, head_depth, dtype=dtype, rngs=rngs)
        self.box_tower = Tower(pyramid.width, head_depth, dtype=dtype, rngs=rngs)
        self.logits = output(num_classes, bias=PRIOR_LOGIT)
        self.deltas = output(4)
        # The running mean of positive anchors per image. It is 0 until the first step.
        self.mean_positives = nnx.BatchStat(jnp.zeros((), jnp.float32))

    def __call__(self, maps: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Logits `[batch, anchors, classes]` and box deltas `[batch, anchors, 4]`."""
        return self.logits(self.class_tower(maps)), self.deltas(self.box_tower(maps))


class OneStage:
    """Builds a RetinaNet, and computes its losses and candidate boxes."""

    scores = "sigmoid"
    class_layers: tuple[str, ...] = ("logits.",)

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
        self._padding, self._clip_first = padding, clip_first

    def aggregator(self, loss: object) -> Callable[[jax.Array, Level], jax.Array]:
        """Group probabilities from class probabilities, computed as the built-in `loss` does."""
        union = (loss if isinstance(loss, LossConfig) else LossConfig()).union
        return functools.partial(aggregate_union, method=union)

    def create_model(self, backbone: Backbone, dtype: DTypeLike, rngs: nnx.Rngs) -> RetinaNet:
        config = self._config
        return RetinaNet(
            backbone,
            FeaturePyramid(backbone, config.pyramid, config.pyramid_width, dtype=dtype, rngs=rngs),
            self._num_classes,
            len(config.anchors.scales) * len(config.anchors.ratios),
            head_depth=config.head_depth,
            dtype=dtype,
            rngs=rngs,
        )

    def losses(self, model: RetinaNet, batch: Batch, keys: jax.Array) -> dict[str, jax.Array]:
        """The terms of the loss, each divided by the running mean number of positive anchors."""
        del keys  # Nothing is sampled.
        config = self._config
        maps = model.features(targets.pixels(batch, self._padding))
        logits, deltas = model(maps)
        anchors, _ = targets.pyramid_anchors(maps, model.pyramid.strides, config.anchors)
        chex.assert_shape(logits, (None, len(anchors), self._num_classes))
        chex.assert_type([logits, deltas], jnp.float32)

        def assign(deltas: jax.Array, size: jax.Array, objects: Objects) -> tuple[jax.Array, ...]:
            usable = targets.usable_anchors(anchors, size, self._padding)
            matched, positive, negative = targets.match_objects(
                anchors, usable, objects, config.anchors
            )
            labels = jnp.where(positive, objects.labels[matched], -1)
            regression = targets.box_loss(deltas, anchors, objects.boxes[matched], positive)
            return labels, positive | negative, regression

        labels, counted, regression = jax.vmap(assign)(deltas, batch["sizes"], Objects.of(batch))
        classification = (self._class_loss(logits, labels) * counted).sum(axis=1)
        positives = self._running_mean(model.mean_positives, (labels >= 0).sum(axis=1).mean())
        return {
            "class_loss": classification.mean() / positives,
            "box_loss": regression.mean() / positives,
        }

    def candidates(self, model: RetinaNet, batch: Batch) -> Candidates:
        config = self._config
        maps = model.features(targets.pixels(batch, self._padding))
        logits, deltas = model(maps)
        anchors, sections = targets.pyramid_anchors(maps, model.pyramid.strides, config.anchors)
        boxes = decode_boxes(deltas, anchors)
        if self._clip_first:
            boxes = targets.clip_to_images(boxes, batch)
        usable = jax.vmap(lambda size: targets.usable_anchors(anchors, size, self._padding))
        probs = jax.nn.sigmoid(logits) * usable(batch["sizes"])[..., None]
        return Candidates(boxes, probs, sections)

    def _running_mean(self, state: nnx.Variable, count: jax.Array) -> jax.Array:
        """Updates the mean with the whole batch's `count`, on any number of devices."""
        count = jnp.maximum(devices.pmean(count), 1)
        start = self._config.initial_positives or count
        previous = jnp.where(state[...] > 0, state[...], start)
        state[...] = _MOMENTUM * previous + (1 - _MOMENTUM) * count
        return state[...]
