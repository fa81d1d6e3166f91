"""RetinaNet (Lin et al. 2017): the network, its losses and its candidate boxes."""

import functools
import math
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hierjax import devices
from hierjax.data.batches import Batch
from hierjax.detection import decode_boxes
from hierjax.models.backbones import Backbone
from hierjax.models.detection import targets
from hierjax.models.detection.interface import Candidates, ClassLoss
from hierjax.models.detection.pyramid import PerAnchor, PyramidDetector, Tower
from hierjax.models.detection.targets import Objects
from hierjax.settings.models import DetectorSettings

# Every class starts at a probability of 0.01, or the background would dominate the first steps.
PRIOR_LOGIT = math.log(0.01 / 0.99)
_MOMENTUM = 0.9


class RetinaNet(PyramidDetector):
    """A sigmoid logit per class and a box for every anchor of a feature pyramid."""

    scores = "sigmoid"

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
        width = config.pyramid_width
        output = functools.partial(
            PerAnchor, width, self.anchors_per_cell, size=3, dtype=dtype, rngs=rngs
        )
        self.class_tower = Tower(width, config.head_depth, dtype=dtype, rngs=rngs)
        self.box_tower = Tower(width, config.head_depth, dtype=dtype, rngs=rngs)
        self.logits = output(num_classes, bias=PRIOR_LOGIT)
        self.deltas = output(4)
        # The running mean of positive anchors per image. It is 0 until the first step.
        self.mean_positives = nnx.BatchStat(jnp.zeros((), jnp.float32))

    def __call__(self, images: jax.Array, sizes: jax.Array) -> Candidates:
        maps = self.features(images, sizes)
        logits, deltas = self.score_anchors(maps)
        anchors, sections = self.anchors(maps)
        usable = jax.vmap(lambda size: targets.usable_anchors(anchors, size, self.padding))(sizes)
        logits = jnp.where(usable[..., None], logits, -jnp.inf)
        return Candidates(decode_boxes(deltas, anchors), logits, sections)

    def score_anchors(self, maps: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Logits `[batch, anchors, classes]` and box deltas `[batch, anchors, 4]`."""
        return self.logits(self.class_tower(maps)), self.deltas(self.box_tower(maps))

    def losses(self, batch: Batch, class_loss: ClassLoss, keys: jax.Array) -> dict[str, jax.Array]:
        """The terms of the loss, each divided by the running mean number of positive anchors."""
        del keys  # Nothing is sampled.
        maps = self.features(batch["images"], batch["sizes"])
        logits, deltas = self.score_anchors(maps)
        anchors, _ = self.anchors(maps)
        chex.assert_shape(logits, (None, len(anchors), None))
        chex.assert_type([logits, deltas], jnp.float32)

        def assign(deltas: jax.Array, size: jax.Array, objects: Objects) -> tuple[jax.Array, ...]:
            usable = targets.usable_anchors(anchors, size, self.padding)
            matched, positive, negative = targets.match_objects(
                anchors, usable, objects, self.config.anchors
            )
            labels = jnp.where(positive, objects.labels[matched], -1)
            regression = targets.box_loss(deltas, anchors, objects.boxes[matched], positive)
            return labels, positive | negative, regression

        labels, counted, regression = jax.vmap(assign)(deltas, batch["sizes"], Objects.of(batch))
        classification = (class_loss(logits, labels) * counted).sum(axis=1)
        positives = self._running_mean((labels >= 0).sum(axis=1).mean())
        return {
            "class_loss": classification.mean() / positives,
            "box_loss": regression.mean() / positives,
        }

    def _running_mean(self, count: jax.Array) -> jax.Array:
        """Updates the mean with the whole batch's `count`, on any number of devices."""
        state, count = self.mean_positives, jnp.maximum(devices.pmean(count), 1)
        start = self.config.initial_positives or count
        previous = jnp.where(state[...] > 0, state[...], start)
        state[...] = _MOMENTUM * previous + (1 - _MOMENTUM) * count
        return state[...]
