"""Ties box data, a detector and mAP together."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import devices
from hierjax.config.common import RunConfig
from hierjax.config.detection import DetectionConfig
from hierjax.data.batches import Batch
from hierjax.data.boxes import single_image_batch
from hierjax.data.detection import DetectionData
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.data.new_inputs import NewInputs
from hierjax.detection import Detections, multilevel_nms, nms
from hierjax.detection.geometry import box_areas, clip_boxes
from hierjax.errors import InputError
from hierjax.evaluation.detection.evaluator import DetectionEvaluator
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.models.backbones import create_backbone
from hierjax.models.detection.detectron2 import PICKLES, read_detectron2_weights
from hierjax.models.detection.faster_rcnn import TwoStage
from hierjax.models.detection.retinanet import OneStage
from hierjax.models.weights import ModelDef, Weights
from hierjax.settings.loss import LossConfig
from hierjax.settings.parts import Part, call_part, is_custom
from hierjax.training.answers import Answer, Decision, answers_from
from hierjax.training.eval_loop import EvalLoop
from hierjax.training.preemption import StopRequest
from hierjax.training.signature import Signature
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.task import FIRST_STEP, Apply, Donor, StepContext

_DETECTORS: dict[str, Any] = {"retinanet": OneStage, "faster_rcnn": TwoStage}


class DetectionTask:
    """RetinaNet or Faster R-CNN as a `Task`."""

    def __init__(
        self,
        config: DetectionConfig,
        hierarchy: Hierarchy | None = None,
        past: Past | None = NEW_RUN,
    ) -> None:
        self.config = config
        self.data = DetectionData(config.data, config.hierarchy, past, hierarchy)
        self.hierarchy = self.data.hierarchy
        if config.inference.levels > len(self.hierarchy.levels):
            raise InputError(
                f"config.inference.levels is {config.inference.levels}, but the hierarchy has "
                f"{len(self.hierarchy.levels)}. Set it to 0 to evaluate them all."
            )
        kind = _DETECTORS[config.model.detector]
        self.signature = Signature("detection", kind.scores)
        self._class_loss = _ClassLoss(config.loss, self.hierarchy, kind.scores)
        self.detector = kind(
            config.model,
            self.hierarchy.num_classes,
            self._class_loss,
            padding=config.data.padding,
            clip_first=config.inference.clip_first,
        )

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> Any:
        config, dtype = self.config.model, jnp.dtype(self.config.compute_dtype)
        backbone = create_backbone(
            config.backbone,
            weights=config.weights if pretrained and not self._is_detectron2 else "",
            widths=config.widths,
            depth=config.depth,
            frozen_norm=config.frozen_norm,
            frozen_stages=config.frozen_stages,
            stride_first=config.weights_format == "detectron2",
            hierarchy=self.hierarchy,
            dtype=dtype,
            rngs=rngs,
        )
        return self.detector.create_model(backbone, dtype, rngs)

    def check(self, model_def: ModelDef) -> None:
        if isinstance(self.config.loss, LossConfig):
            self.config.loss.check(self.hierarchy)
        self._class_loss.check(self.data.train.nodes)

    @property
    def _is_detectron2(self) -> bool:
        model = self.config.model
        return model.weights_format != "timm" or model.weights.endswith(PICKLES)

    def starting_weights(self, donor: Donor | None = None) -> tuple[Weights, Weights]:
        """The first are Detectron2's weights, whose class layers depend on the data's classes."""
        model, offered = self.config.model, {}
        if donor is not None:
            theirs = donor.model.get("weights_format", "timm")
            if (theirs == "detectron2") != (model.weights_format == "detectron2"):
                raise InputError(
                    "The ResNet of config.init_from strides in another layer. Set "
                    f"--config.model.weights_format={theirs} and that run's config.model.weights."
                )
            tied = () if donor.classes == self.hierarchy.classes else self.detector.class_layers
            offered = {name: x for name, x in donor.weights.items() if not name.startswith(tied)}
        if not (self._is_detectron2 and model.weights):
            return {}, offered
        shapes = ModelDef(self.create_model).shapes
        return read_detectron2_weights(model, shapes, self.hierarchy.classes), offered

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        return batch

    def check_restored(self, weights: Weights) -> None:
        """Nothing here depends on weights that a run does not store."""

    def loss(
        self, model: Any, batch: Batch, keys: jax.Array, context: StepContext = FIRST_STEP
    ) -> tuple[jax.Array, dict[str, Any]]:
        terms = self.detector.losses(model, batch, keys)
        return jnp.stack(list(terms.values())).sum(), terms

    def predict(self, model: Any, batch: Batch) -> tuple[Detections, ...]:
        """Each level's detections, in the pixels of the original images."""
        config = self.config.inference
        boxes, probs, sections = self.detector.candidates(model, batch)
        decode = functools.partial(
            multilevel_nms,
            hierarchy=self.hierarchy,
            aggregate=self.detector.aggregator(self.config.loss),
            score_threshold=config.score_threshold,
            iou_threshold=config.iou_threshold,
            max_candidates=config.max_candidates,
            max_detections=config.max_detections,
            num_levels=config.levels or None,
            sections=sections,
        )
        levels = []
        for level in jax.vmap(decode)(boxes, probs):
            found = _in_original_pixels(level.boxes, batch)
            levels.append(level._replace(boxes=found, valid=level.valid & (box_areas(found) > 0)))
        return tuple(levels)

    def evaluator(self) -> DetectionEvaluator:
        examples = self.data.evaluation
        cap = self.config.inference.max_detections
        return DetectionEvaluator(examples.annotations, examples.nodes, self.hierarchy, cap)

    def answers(self, apply: Apply, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        """One answer for each box that holds some object with a probability above the threshold."""
        scores = self.detector.scores
        for name, image in inputs.images(self.config.data.white_level):
            batch = single_image_batch(image, self.config.data)
            boxes, probs = (np.asarray(rows)[0] for rows in apply(self._find_objects, batch))
            found = answers_from(
                [name] * len(boxes), probs, self.hierarchy, decision, scores=scores
            )
            # The root means "some object" here, so it too must pass the threshold.
            yield from [
                dataclasses.replace(answer, box=tuple(box))
                for answer, box in zip(found, boxes.tolist(), strict=True)
                if answer.node_probability > decision.threshold
            ]

    def _find_objects(self, model: Any, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Boxes and their class probabilities after NMS at the root, where all classes are one."""
        config, is_sigmoid = self.config.inference, self.detector.scores == "sigmoid"

        def select(boxes: jax.Array, probs: jax.Array) -> tuple[jax.Array, jax.Array]:
            anything = 1 - jnp.prod(1 - probs, axis=1) if is_sigmoid else probs.sum(axis=1)
            scores, rows = jax.lax.top_k(anything, min(config.max_candidates, len(probs)))
            boxes, probs = boxes[rows], probs[rows]
            if boxes.ndim == 3:
                boxes = boxes[jnp.arange(len(rows)), probs.argmax(axis=1)]
            kept, valid = nms(
                boxes,
                scores,
                jnp.zeros_like(rows),
                iou_threshold=config.iou_threshold,
                max_detections=config.max_detections,
            )
            return boxes[kept], probs[kept] * valid[:, None]

        boxes, probs = jax.vmap(select)(*self.detector.candidates(model, batch)[:2])
        boxes = _in_original_pixels(boxes, batch)
        return boxes, probs * (box_areas(boxes) > 0)[..., None]


def _in_original_pixels(boxes: jax.Array, batch: Batch) -> jax.Array:
    return jax.vmap(clip_boxes)(boxes, batch["sizes"]) / jnp.tile(batch["scales"], 2)[:, None]


class _ClassLoss:
    """One loss per anchor or region, from `config.loss`.

    To sigmoids, label -1 is background. A softmax has background as its last class, and there -1
    is padding, which the part never sees.
    """

    def __init__(self, part: Part, hierarchy: Hierarchy, scores: str) -> None:
        self._part, self._scores, self._classes = part, scores, hierarchy.num_classes
        self._hierarchy = hierarchy.with_background() if scores == "softmax" else hierarchy

    def __call__(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        given = jnp.maximum(labels, 0) if self._scores == "softmax" else labels
        losses = call_part(
            "loss",
            self._part,
            logits,
            given,
            self._hierarchy,
            coarse_labels=True,
            scores=self._scores,
        )
        part_checks.check_losses(losses, labels)
        return jnp.where(labels == given, losses, 0)

    def check(self, nodes: np.ndarray) -> None:
        """Refuses a loss of the wrong shape, or one that cannot train on these nodes."""
        count = self._hierarchy.num_classes
        logits, labels = jnp.zeros((2, count)), jnp.zeros(2, jnp.int32)
        jax.eval_shape(self, logits, labels)
        coarse = nodes[nodes >= self._classes] + (count - self._classes)
        if coarse.size and is_custom(self._part):
            part_checks.check_coarse_labels(self, logits, labels, coarse, self._hierarchy)


def evaluate_weights(config: RunConfig) -> Results:
    """Scores a detector that Detectron2 trained, named by `config.model.weights`, with no run."""
    config.validate()
    weights: Weights = {}
    if isinstance(config, DetectionConfig):
        task = DetectionTask(config, past=None)
        weights, _ = task.starting_weights()
    if not any(name.startswith("logits.") for name in weights):
        raise InputError(
            "Without --workdir, the config must name a whole detector that Detectron2 trained: "
            "--config.model.weights=FILE --config.model.weights_format=detectron2."
        )
    model_def = ModelDef(task.create_model)
    evaluate = EvalLoop(task, model_def, task.config)
    results = evaluate(devices.replicate(model_def.zeros() | weights), StopRequest())
    assert results is not None
    return results
