"""Ties box data, a detector and mAP together."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import devices
from hierjax.config.common import RunConfig
from hierjax.config.detection import DetectionConfig
from hierjax.config.losses import LossConfig
from hierjax.config.parts import Part, call_part, is_own
from hierjax.data.batches import Batch
from hierjax.data.boxes import BoxExamples, partition_boxes, single_image_batch
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past
from hierjax.data.new_inputs import NewInputs
from hierjax.detection import Detections, multilevel_nms, nms
from hierjax.detection.geometry import box_areas, clip_boxes
from hierjax.errors import InputError
from hierjax.evaluation.detection.evaluator import DetectionEvaluator
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.boxes.annotations import Annotations, supercategories
from hierjax.io.boxes.sources import read_box_splits, read_evaluation_split
from hierjax.models.backbones import create_backbone
from hierjax.models.detection.detectron2 import PICKLES, read_detectron2_weights
from hierjax.models.detection.faster_rcnn import TwoStage
from hierjax.models.detection.retinanet import OneStage
from hierjax.models.weights import ModelDef, Weights
from hierjax.training import part_checks
from hierjax.training.answers import Answer, Decision, answers_from
from hierjax.training.eval_loop import EvalLoop
from hierjax.training.preemption import StopRequest
from hierjax.training.run_folder import RunFolder
from hierjax.training.task import Apply, fit_hierarchy

_DETECTORS: dict[str, Any] = {"retinanet": OneStage, "faster_rcnn": TwoStage}


class DetectionTask:
    """RetinaNet or Faster R-CNN as a `Task`."""

    input_spec, has_several_labels = None, False

    def __init__(
        self,
        config: DetectionConfig,
        hierarchy: Hierarchy | None = None,
        past: Past = NEW_RUN,
    ) -> None:
        self.config, self._past = config, past
        self.hierarchy = self._fit_hierarchy() if hierarchy is None else hierarchy
        if config.inference.levels > len(self.hierarchy.levels):
            raise InputError(
                f"config.inference.levels is {config.inference.levels}, but the hierarchy has "
                f"{len(self.hierarchy.levels)}. Set it to 0 to evaluate them all."
            )
        kind = _DETECTORS[config.model.detector]
        self._class_loss = _ClassLoss(config.loss, self.hierarchy, kind.scores)
        self.detector = kind(config, self.hierarchy.num_classes, self._class_loss)

    @cached_property
    def _sources(self) -> tuple[Annotations, Annotations | None]:
        return read_box_splits(self.config.data)

    @cached_property
    def partition(self) -> Partition:
        return partition_boxes(*self._sources, self.config.data, self._past)

    def _fit_hierarchy(self) -> Hierarchy:
        categories: dict[str, dict[str, Any]] = {}
        for split in filter(None, self._sources):
            for category in split.categories:
                categories.setdefault(category["name"], category)
        own = None if self.config.hierarchy.source else supercategories(list(categories.values()))
        return fit_hierarchy(self.config.hierarchy, list(categories), own)[0]

    @cached_property
    def train_examples(self) -> BoxExamples:
        source, rows = self._sources[0], self.partition.train
        if not self.config.data.keep_empty:
            rows = np.intersect1d(rows, source.images[~source.crowd])
        if not len(rows):
            raise InputError(f"No training image of {source.source} has an object.")
        return self._examples(source, rows, training=True)

    @cached_property
    def eval_examples(self) -> BoxExamples:
        source = self._sources[1] or self._sources[0]
        return self._examples(source, self.partition.evaluation, training=False)

    def _examples(self, source: Annotations, rows: np.ndarray, *, training: bool) -> BoxExamples:
        split = source.of_images(np.sort(rows))
        nodes = index_of(self.hierarchy).nodes(split.names)
        return BoxExamples(split, nodes, self.config.data, training=training)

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
        self._class_loss.check(self.train_examples.nodes)

    @property
    def _is_detectron2(self) -> bool:
        model = self.config.model
        return model.weights_format != "timm" or model.weights.endswith(PICKLES)

    def weights_from_data(self) -> Weights:
        """Detectron2's weights, whose class layers depend on the data's classes."""
        model, own_format = self.config.model, self.config.model.weights_format
        if self.config.init_from:
            donor = RunFolder(self.config.init_from).read_run().config.get("model", {})
            theirs = donor.get("weights_format", "timm")
            if (theirs == "detectron2") != (own_format == "detectron2"):
                raise InputError(
                    "The ResNet of config.init_from strides in another layer. Set "
                    f"--config.model.weights_format={theirs} and that run's config.model.weights."
                )
        if not (self._is_detectron2 and model.weights):
            return {}
        shapes = ModelDef(self.create_model).shapes
        return read_detectron2_weights(model, shapes, self.hierarchy.classes)

    def depends_on_classes(self, name: str, shape: tuple[int, ...]) -> bool:
        return name.startswith(self.detector.class_layers)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        return batch

    def check_restored(self, weights: Weights) -> None:
        """Nothing here depends on weights that a run does not store."""

    def loss(self, model: Any, batch: Batch, keys: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        terms = self.detector.losses(model, batch, keys)
        return jnp.stack(list(terms.values())).sum(), terms

    def predict(self, model: Any, batch: Batch) -> tuple[Detections, ...]:
        """Each level's detections, in the pixels of the original images."""
        config = self.config.inference
        boxes, probs, sections = self.detector.candidates(model, batch)
        decode = functools.partial(
            multilevel_nms,
            hierarchy=self.hierarchy,
            aggregate=self.detector.aggregate,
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
        examples = self.eval_examples
        cap = self.config.inference.max_detections
        return DetectionEvaluator(examples.annotations, examples.nodes, self.hierarchy, cap)

    def score(self, metrics: Mapping[str, float]) -> tuple[str, float]:
        return "level0/AP", metrics["level0/AP"]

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
        if coarse.size and is_own(self._part):
            part_checks.check_coarse_labels(self, logits, labels, coarse, self._hierarchy)


class _ScoringTask(DetectionTask):
    """A task that trains on nothing, so it needs no training split and holds nothing out."""

    @cached_property
    def _sources(self) -> tuple[Annotations, Annotations | None]:
        return read_evaluation_split(self.config.data), None

    @cached_property
    def partition(self) -> Partition:
        return Partition.for_scoring(len(self._sources[0].image_ids))


def evaluate_weights(config: RunConfig) -> Results:
    """Scores a detector that Detectron2 trained, named by `config.model.weights`, with no run."""
    config.validate()
    weights: Weights = {}
    if isinstance(config, DetectionConfig):
        task = _ScoringTask(config)
        weights = task.weights_from_data()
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
