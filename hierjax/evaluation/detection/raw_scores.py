"""Decoding another detector's raw boxes and class probabilities, as a run decodes its own."""

import dataclasses
import functools
import logging
from collections.abc import Iterable

import jax
import numpy as np

from hierjax.aggregation import aggregate_sum, aggregate_union
from hierjax.detection import Detections, multilevel_nms
from hierjax.detection.objects import Objects, find_objects
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.io.resolve import ambiguous
from hierjax.io.specs import Spec, option
from hierjax.kernels import sets

AGGREGATES = {"softmax": aggregate_sum, "sigmoid": aggregate_union}

_ROUNDING = 0.01  # Of a sum of probabilities, which may have been stored in 16 bits.
_MIN_CLOSE_BOXES = 30

_log = logging.getLogger("hierjax")


@dataclasses.dataclass(frozen=True)
class RawDetector:
    """What turns one image's boxes and probabilities into detections.

    Attributes:
      hierarchy: The hierarchy to decode on.
      columns: The class of each column of probabilities, or -1 for one that is skipped.
      scores: "softmax" or "sigmoid".
      max_detections: As in `multilevel_nms`, like the two thresholds.
    """

    hierarchy: Hierarchy
    columns: np.ndarray
    scores: str
    max_detections: int
    score_threshold: float = 0.05
    iou_threshold: float = 0.5

    def __post_init__(self) -> None:
        nodes, counts = np.unique(self.columns[self.columns >= 0], return_counts=True)
        for node, count in zip(nodes, counts, strict=True):
            name = self.hierarchy.display_names[node]
            if count > 1:
                raise InputError(f"{count} columns of probs are for {name!r}. Merge them.")
            if node >= self.hierarchy.num_classes:
                raise InputError(
                    f"A column of probs is for {name!r}, which is a group of other classes. Give a "
                    "taxonomy in which it is a class beside them."
                )

    @property
    def method(self) -> str:
        """A note for the results."""
        return (
            f"Every level is exact: each box's {self.scores} scores were aggregated before the "
            f"threshold of {self.score_threshold:g} and NMS at IoU {self.iou_threshold:g}."
        )

    def levels(self, boxes: np.ndarray, probs: np.ndarray) -> tuple[Detections, ...]:
        """Every pair of a box and a group above the threshold enters NMS, however many they are."""
        boxes, probs = self._by_class(boxes, probs, self.score_threshold)
        sums = (members @ probs.T for members in self._members)  # No union is larger.
        pairs = max(np.count_nonzero(x > self.score_threshold * (1 - _ROUNDING)) for x in sums)
        return _multilevel_nms(
            boxes,
            probs,
            self.hierarchy,
            aggregate=AGGREGATES[self.scores],
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            max_candidates=_padded_length(int(pairs)),
            max_detections=self.max_detections,
        )

    def objects(self, boxes: np.ndarray, probs: np.ndarray, threshold: float) -> Objects:
        """Among them are all that hold an object with a probability above the threshold."""
        boxes, probs = self._by_class(boxes, probs, threshold)
        return find_objects(
            boxes,
            probs,
            scores=self.scores,
            iou_threshold=self.iou_threshold,
            max_candidates=len(probs),
            max_detections=self.max_detections,
        )

    @functools.cached_property
    def _members(self) -> list[sets.Sets]:
        return [sets.members(level) for level in self.hierarchy.levels]

    def _by_class(
        self, boxes: np.ndarray, probs: np.ndarray, threshold: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that may pass the threshold, with columns in class order and padded."""
        used = np.flatnonzero(self.columns >= 0)
        rows = np.flatnonzero(probs[:, used].sum(axis=1) > threshold * (1 - _ROUNDING))
        shape = _padded_length(len(rows)), self.hierarchy.num_classes
        new_probs = np.zeros(shape, np.float32)
        new_boxes = np.zeros((*shape[: boxes.ndim - 1], 4), np.float32)
        new_probs[: len(rows), self.columns[used]] = probs[rows][:, used]
        if boxes.ndim == 3:
            new_boxes[: len(rows), self.columns[used]] = boxes[rows][:, used]
        else:
            new_boxes[: len(rows)] = boxes[rows]
        return new_boxes, new_probs


_multilevel_nms = jax.jit(
    multilevel_nms, static_argnames=("aggregate", "max_candidates", "max_detections")
)


def _padded_length(length: int) -> int:
    """A power of four, so that few shapes are compiled."""
    return max(4 ** ((length.bit_length() + 1) // 2), 256)


def kind_of_scores(name: str, images: Iterable[np.ndarray], stated: str | None) -> str:
    """Whether the images' probabilities are a softmax's, without its background, or sigmoids.

    A sum above 1 proves sigmoids. A box is *close* if one class has more than a half, and doubling
    the others would take the sum above 1. Sigmoids would sometimes exceed it, so many close boxes
    and none above show a softmax.
    """
    highest, close = 0.0, 0
    for probs in images:
        sums, best = probs.sum(axis=1), probs.max(axis=1)
        highest = max(highest, sums.max())
        close += int(np.sum((best > 0.5) & (2 * sums - best > 1 + _ROUNDING)))
    is_above = highest > 1 + _ROUNDING
    softmax, sigmoid = _ScoresSpec(scores="softmax"), _ScoresSpec(scores="sigmoid")
    if is_above and stated == "softmax":
        raise InputError(
            f"The probs of {name} are no softmax, as those of one box sum to {highest:.3g}. If "
            f"each class is scored on its own, give {sigmoid.arguments()}."
        )
    if stated:
        return stated
    if not is_above and close < _MIN_CLOSE_BOXES:
        ways = [
            (softmax, "A softmax without its background, as in DETR"),
            (sigmoid, "A sigmoid for each class, as in RetinaNet or YOLO"),
        ]
        raise ambiguous(f"The probs of {name} do not show how they add up", ways)
    kind = "sigmoid" if is_above else "softmax"
    _log.info(
        "%s: read as %s scores, since a box's scores sum to at most %.3g.", name, kind, highest
    )
    return kind


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ScoresSpec(Spec):
    scores: str = option(python="scores", flag="--scores", default="")
