"""What a detector is: the one interface of RetinaNet, Faster R-CNN, DETR and a user's own."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax

from hierjax.data.batches import Batch

# From logits `[..., outputs]` and labels `[...]` to one loss per label, as `config.loss` defines
# it. A label is the id of a class or an inner node, or -1 for background.
ClassLoss = Callable[[jax.Array, jax.Array], jax.Array]


class Candidates(NamedTuple):
    """A detector's boxes and class logits, before any threshold. A plain pair will do as well.

    Attributes:
      boxes: `[batch, N, 4]`, or `[batch, N, K, 4]` with a box per class, in the images' pixels.
      logits: `[batch, N, K]` for sigmoids, or `[batch, N, K + 1]` for a softmax, with background
        last. A box that is not to count has -inf for every class.
      sections: As in `multilevel_nms`.
    """

    boxes: jax.Array
    logits: jax.Array
    sections: tuple[int, ...] | None = None


class Detector(Protocol):
    """An NNX module from images to boxes and class logits, with its loss.

    Attributes:
      scores: "softmax" or "sigmoid", whichever turns its logits into probabilities.
    """

    scores: str

    def __call__(self, images: jax.Array, sizes: jax.Array) -> Candidates:
        """Takes uint8 `[batch, height, width, 3]`, and each one's width and height unpadded."""

    def losses(self, batch: Batch, class_loss: ClassLoss, keys: jax.Array) -> dict[str, jax.Array]:
        """The terms of the loss by name, for a batch of `BoxExamples` and a key per image."""
