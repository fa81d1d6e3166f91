"""The detection task: box data, a detector with its class loss, and mAP at every level."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import aggregate_sum, aggregate_union
from hierjax.config.detection import DetectionConfig
from hierjax.data.batches import Batch, BatchRequest
from hierjax.data.boxes import single_image_batch
from hierjax.data.detection import DetectionData
from hierjax.data.frozen_features import FrozenFeatures
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.data.new_inputs import NewInputs
from hierjax.detection import Detections, multilevel_nms
from hierjax.detection.geometry import box_areas, clip_boxes
from hierjax.detection.objects import Objects, find_objects
from hierjax.errors import InputError, listing
from hierjax.evaluation.detection.evaluator import DetectionEvaluator
from hierjax.hierarchy import Hierarchy
from hierjax.io.taxonomies.revision import Revision
from hierjax.models.detection.detectron2 import read_detectron2_weights
from hierjax.models.detection.detr import RESNET_STAGES
from hierjax.models.detection.interface import Candidates, Detector
from hierjax.models.weights import ModelDef, Weights
from hierjax.settings.loss import LossConfig
from hierjax.settings.parts import Part, call_part, is_custom, running
from hierjax.training.answers import Answer, Decision
from hierjax.training.signature import Signature
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.task import FIRST_STEP, Apply, Donor, Predictions, StepContext


class DetectionTask:
    """A `Detector` as a `Task`. With `config.steps` at 0, it is one that was trained elsewhere."""

    def __init__(
        self,
        config: DetectionConfig,
        hierarchy: Hierarchy | None = None,
        past: Past = NEW_RUN,
    ) -> None:
        self.config = config
        self._built_in = None if is_custom(config.model) else config.model
        self.data = DetectionData(
            config.data, config.hierarchy, past if config.steps else None, hierarchy
        )
        self.hierarchy = self.data.hierarchy
        if config.inference.levels > len(self.hierarchy.levels):
            raise InputError(
                f"config.inference.levels is {config.inference.levels}, but the hierarchy has "
                f"{len(self.hierarchy.levels)}. Set it to 0 to evaluate them all."
            )
        detector = self._built_in.module_class if self._built_in else self._traced_detector()
        self._scores = detector.scores
        self._class_layers = getattr(detector, "class_layers", ("logits",))
        self._relabel: Callable[[np.ndarray], np.ndarray] = np.asarray
        self.signature = Signature("detection", self._scores)
        self._class_loss = _ClassLoss(config.loss, self.hierarchy, self._scores)

    def revised(self, revision: Revision) -> "DetectionTask":
        """The same detector, with its boxes suppressed and scored at the revised levels."""
        task = copy.copy(self)
        task.hierarchy, task._relabel = revision.new, revision.labels
        return task

    def _traced_detector(self) -> Detector:
        model_def = ModelDef(self.create_model)
        detector = model_def.merge(model_def.shapes)
        has_scores = getattr(detector, "scores", None) in ("softmax", "sigmoid")
        if not (has_scores and callable(getattr(detector, "losses", None))):
            raise InputError(
                'The detector of config.model needs an attribute `scores`, which is "softmax" or '
                '"sigmoid", and a method `losses(batch, class_loss, keys)`.'
            )
        return detector

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> nnx.Module:
        config = self.config
        offered = {"dtype": jnp.dtype(config.compute_dtype), "padding": config.data.padding}
        made = call_part(
            "model", config.model, self.hierarchy, rngs, pretrained=pretrained, **offered
        )
        return part_checks.checked_module(made, "model")

    def check(self, model_def: ModelDef) -> None:
        if not self.config.steps:
            raise InputError(
                "config.steps must be at least 1. `hierjax eval --config` scores a pretrained "
                "detector without training."
            )
        if isinstance(self.config.loss, LossConfig):
            self.config.loss.check(self.hierarchy)
        self._class_loss.check(self.data.train.nodes)
        if not self._built_in:  # Or a fault in its outputs would show only after the last step.
            batch = self.data.evaluation.load(BatchRequest(np.zeros(1, int)))
            jax.eval_shape(lambda x: self._candidates(model_def.merge(x), batch), model_def.shapes)

    def starting_weights(self, donor: Donor | None = None) -> tuple[Weights, Weights]:
        """Detectron2's weights are read here, since their class layers depend on the classes."""
        model, offered = self._built_in, {}
        if donor is not None:
            theirs = donor.model.get("weights_format", "timm")
            if model and (theirs == "detectron2") != (model.weights_format == "detectron2"):
                raise InputError(
                    "The ResNet of config.init_from strides in another layer. Set "
                    f"--config.model.weights_format={theirs} and that run's config.model.weights."
                )
            tied = () if donor.classes == self.hierarchy.classes else self._class_layers
            prefixes = tuple(f"{layer}." for layer in tied)
            offered = {k: x for k, x in donor.weights.items() if not k.startswith(prefixes)}
        if not (model and model.is_from_detectron2 and model.weights):
            return {}, offered
        shapes = ModelDef(self.create_model).shapes
        return read_detectron2_weights(model, shapes, self.hierarchy.classes), offered

    def pretrained_weights(self) -> Weights:
        """All weights of a detector that needs no training."""
        model_def = ModelDef(functools.partial(self.create_model, pretrained=True))
        weights = model_def.loaded | self.starting_weights()[0]
        if missing := sorted({x.partition(".")[0] for x in model_def.trained - weights.keys()}):
            raise InputError(
                f"This detector has no pretrained weights for {listing(missing)}, with the classes "
                f"{listing(self.hierarchy.classes)}. Run `hierjax train` first, and give its "
                "--workdir. DETR needs no training for COCO's classes (--config detr), and nor "
                "does a whole detector that Detectron2 trained (--config.model.weights=FILE "
                "--config.model.weights_format=detectron2)."
            )
        return model_def.zeros() | weights

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        return batch

    def check_restored(self, weights: Weights) -> None:
        """Accepts any weights, and caches the features of a DETR's frozen layers under them."""
        model = self._built_in
        is_frozen = model and model.frozen_norm and model.frozen_stages >= RESNET_STAGES
        if model and model.detector == "detr" and is_frozen and jax.process_count() == 1:
            self.data.features = FrozenFeatures(self.create_model, weights)

    def loss(
        self, model: Any, batch: Batch, keys: jax.Array, context: StepContext = FIRST_STEP
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        with running("model", self.config.model):
            terms = model.losses(batch, self._class_loss, keys)
        if not isinstance(terms, dict) or {jnp.ndim(x) for x in terms.values()} != {0}:
            raise InputError("The `losses` of config.model must give a dict of scalars, by name.")
        return jnp.stack(list(terms.values())).sum(), terms

    def _candidates(
        self, model: Detector, batch: Batch
    ) -> tuple[jax.Array, jax.Array, tuple[int, ...] | None]:
        """The detector's boxes, their class probabilities without background, and its sections."""
        with running("model", self.config.model):
            outputs = model(batch["images"], batch["sizes"])
        boxes, logits, sections = self._checked(outputs)
        if self.config.inference.clip_first:
            boxes = jax.vmap(clip_boxes)(boxes, batch["sizes"])
        logits, is_softmax = logits.astype(jnp.float32), self._scores == "softmax"
        probs = jax.nn.softmax(logits)[..., :-1] if is_softmax else jax.nn.sigmoid(logits)
        return boxes, probs, sections

    def _checked(self, outputs: object) -> Candidates:
        classes = self.hierarchy.num_classes
        width = classes + (self._scores == "softmax")
        given = outputs if isinstance(outputs, tuple | list) else [outputs]
        match [getattr(x, "shape", None) for x in given[:2]]:
            case [(*rows, 4), (count, boxes, found)] if found == width and len(given) <= 3:
                if rows in ([count, boxes], [count, boxes, classes]):
                    return Candidates(*given)
        raise InputError(
            f"config.model must give boxes [batch, N, 4] and {self._scores} logits [batch, N, "
            f"{width}], but gives {' and '.join(map(part_checks.shape_of, given))}."
        )

    def predict(self, model: Any, batch: Batch) -> tuple[tuple[Detections, ...], Objects]:
        """Each level's detections and the found objects, in the pixels of the original images."""
        config = self.config.inference
        boxes, probs, sections = self._candidates(model, batch)
        loss = self.config.loss if isinstance(self.config.loss, LossConfig) else LossConfig()
        union = functools.partial(aggregate_union, method=loss.union)
        decode = functools.partial(
            multilevel_nms,
            hierarchy=self.hierarchy,
            aggregate=aggregate_sum if self._scores == "softmax" else union,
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
        return tuple(levels), self._objects(boxes, probs, batch)

    def evaluator(self) -> DetectionEvaluator:
        examples, cap = self.data.evaluation, self.config.inference.max_detections
        nodes = self._relabel(examples.nodes)
        return DetectionEvaluator(
            examples.annotations, nodes, self.hierarchy, cap, scores=self._scores
        )

    def fit_unknown(self, predictions: Predictions) -> None:
        """A detector has no model of unseen classes."""

    def answers(self, apply: Apply, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        """One answer for each box that probably holds an object."""
        for name, image in inputs.images(self.config.data.white_level):
            batch = single_image_batch(image, self.config.data)
            boxes, probs = (np.asarray(rows)[0] for rows in apply(self._find_objects, batch))
            yield from decision.answers_for_boxes(name, boxes, probs, self._scores)

    def _find_objects(self, model: Detector, batch: Batch) -> Objects:
        boxes, probs, _ = self._candidates(model, batch)
        return self._objects(boxes, probs, batch)

    def _objects(self, boxes: jax.Array, probs: jax.Array, batch: Batch) -> Objects:
        """The candidates after NMS at the root, in the pixels of the original images."""
        config = self.config.inference
        select = functools.partial(
            find_objects,
            scores=self._scores,
            iou_threshold=config.iou_threshold,
            max_candidates=config.max_candidates,
            max_detections=config.max_detections,
        )
        boxes, probs = jax.vmap(select)(boxes, probs)
        boxes = _in_original_pixels(boxes, batch)
        return Objects(boxes, probs * (box_areas(boxes) > 0)[..., None])


def _in_original_pixels(boxes: jax.Array, batch: Batch) -> jax.Array:
    return jax.vmap(clip_boxes)(boxes, batch["sizes"]) / jnp.tile(batch["scales"], 2)[:, None]


class _ClassLoss:
    """`config.loss` as a `ClassLoss`. For a softmax, the part sees background as the last class."""

    def __init__(self, part: Part, hierarchy: Hierarchy, scores: str) -> None:
        self._part, self._scores, self._classes = part, scores, hierarchy.num_classes
        self._hierarchy = hierarchy.with_background() if scores == "softmax" else hierarchy

    def __call__(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        if self._scores == "softmax":  # Inner nodes' ids shift by one, past the background's.
            labels = jnp.where(labels < 0, self._classes, labels + (labels >= self._classes))
        return self._of_part(logits, labels)

    def _of_part(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        losses = call_part(
            "loss",
            self._part,
            logits,
            labels,
            self._hierarchy,
            coarse_labels=True,
            scores=self._scores,
        )
        part_checks.check_losses(losses, labels)
        return losses

    def check(self, nodes: np.ndarray) -> None:
        """Refuses a loss of the wrong shape, or one that cannot train on these nodes."""
        count = self._hierarchy.num_classes
        logits, labels = jnp.zeros((2, count)), jnp.zeros(2, jnp.int32)
        jax.eval_shape(self, logits, labels)
        coarse = nodes[nodes >= self._classes] + (count - self._classes)
        if coarse.size and is_custom(self._part):
            part_checks.check_loss_takes_coarse_labels(
                self._of_part, logits, labels.shape, coarse, self._hierarchy
            )
