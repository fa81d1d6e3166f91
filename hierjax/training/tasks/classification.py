"""The classification task: a classifier's data, initial weights and evaluation."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from hierjax.config.classification import ClassificationConfig, ClassifierConfig, ImageDataConfig
from hierjax.data.batches import BatchRequest
from hierjax.data.classification import ClassificationData
from hierjax.data.features import (
    FeatureExtractor,
    feature_scale,
    rows_to_scale_by,
    shared_extractor,
)
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.data.images import ImageExamples
from hierjax.data.new_inputs import NewInputs, in_batches
from hierjax.errors import InputError, warn
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.custom_metrics import WithCustomMetrics, check_custom_metrics
from hierjax.evaluation.held_out import KeepProbabilities
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.open_world import PLACED
from hierjax.evaluation.relabelled import Relabelled
from hierjax.evaluation.results import Evaluator, Results
from hierjax.evaluation.segmentation import SegmentationEvaluator
from hierjax.evaluation.temperature import TemperatureScaling
from hierjax.hierarchy import Hierarchy
from hierjax.io.taxonomies.revision import Revision
from hierjax.models.backbones import transformer_spec
from hierjax.models.weights import ModelDef, Weights
from hierjax.settings.data import ImageDataSettings
from hierjax.settings.parts import is_custom
from hierjax.training.signature import Signature
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.classifier_parts import ClassifierParts, head_of
from hierjax.training.tasks.rehearsal import rehearse
from hierjax.training.tasks.task import Apply, Donor, NamedOutputs, Predictions
from hierjax.unknown import AnyModel, GivenUnknown, fit_unknown

_log = logging.getLogger("hierjax")


class ClassificationTask(ClassifierParts):
    """A `Task` with one class, several classes, or a class per pixel for each input."""

    def __init__(
        self,
        config: ClassificationConfig,
        hierarchy: Hierarchy | None = None,
        past: Past = NEW_RUN,
        signature: Signature | None = None,
    ) -> None:
        self.config, head = config, head_of(config.loss)
        self.data = data = self._open_data(
            settings=config.hierarchy,
            past=past,
            stored_hierarchy=hierarchy,
            extractor=lambda: self.extractor,
            node_classes=head.name == "multilabel" and head.node_classes,
            balance_classes=config.balance_classes,
            balance_coarse=config.balance_coarse,
        )
        has_coarse_labels = bool(data.coarse_labels.size)
        if hierarchy is None:
            signature = Signature(data.sources.train.kind, inputs=data.sources.train.spec)
        super().__init__(
            config, data.hierarchy, signature or Signature(), has_coarse_labels=has_coarse_labels
        )

    def _open_data(self, **arguments: Any) -> ClassificationData:
        return ClassificationData(self._data_settings(), **arguments)

    def _data_settings(self) -> ImageDataConfig:
        """`config.data`, with a transformer's own preprocessing for the settings that are 0."""
        data = self.config.data
        if not isinstance(data, ImageDataConfig) or (data.image_size and data.eval_crop):
            return data
        spec = transformer_spec(self.config.model.weights)
        return dataclasses.replace(
            data,
            image_size=data.image_size or spec.image_size,
            eval_crop=data.eval_crop or spec.eval_crop,
            stretch=data.stretch or (spec.stretch and not data.eval_crop),
        )

    @property
    def crops(self) -> ImageDataSettings:
        """How images are resized and cropped. A custom `data` part may wrap the built-in one."""
        if isinstance(settings := self._data_settings(), ImageDataConfig):
            return settings
        source = self.data.sources.evaluation
        assert isinstance(source, ImageExamples)
        return source.config

    @functools.cached_property
    def extractor(self) -> FeatureExtractor | None:
        """The frozen backbone between the inputs and the model, if there is one."""
        model = self.config.model
        if not (isinstance(model, ClassifierConfig) and model.frozen and model.backbone != "none"):
            return None
        return shared_extractor(model.backbone, model.weights, model.pixel_statistics)

    def check(self, model_def: ModelDef) -> None:
        config, train = self.config, self.data.train
        self.head.check(self.hierarchy)
        batch = views = train.load(BatchRequest(np.zeros(2, int)))
        if getattr(config.data, "views", 1) != 1:
            views = train.load(BatchRequest(np.zeros(2, int), training=True))
        if self.extractor is not None and config.augment is not None:
            _log.info("The backbone is frozen, so config.augment is given features, not images.")
        trains_backbone = any("backbone" in name.split(".") for name in model_def.trained)
        if getattr(config.optimizer, "backbone_lr_scale", 1) != 1 and not trains_backbone:
            warn("No backbone is trained, so config.optimizer.backbone_lr_scale does nothing.")
        rehearse(
            self,
            model_def,
            evaluation_batch=batch,
            training_batch=views,
            coarse_labels=self.data.coarse_labels,
        )
        check_custom_metrics(
            config.metrics,
            self.signature.kind,
            batch["labels"],
            self.hierarchy,
            count=len(self.data.partition.evaluation),
            save_probabilities=config.save_probabilities,
        )

    # Weights

    def starting_weights(self, donor: Donor | None = None) -> tuple[Weights, Weights]:
        offered = {} if donor is None else donor.weights
        if donor is not None and donor.classes != self.hierarchy.classes:
            offered = {k: x for k, x in offered.items() if not self._is_class_layer(k, x.shape)}
        return self._feature_constants(), offered

    def check_restored(self, weights: Weights) -> None:
        if self.extractor is not None and not self.extractor.is_behind(weights):
            raise InputError(
                f"The backbone weights in {self.config.model.weights!r} are not the ones that the "
                "saved head was trained on. Point config.model.weights at those."
            )

    def _feature_constants(self) -> Weights:
        """The mean and deviation of the head's features, and the frozen backbone's checksum."""
        if not (constants := self._feature_scale()):
            return {}
        if self.extractor is not None:
            checksum = bytes.fromhex(self.extractor.checksum)
            constants["backbone_checksum"] = np.frombuffer(checksum, np.uint8)
        # A custom model may hold the built-in head anywhere, and more than once.
        model_def = ModelDef(self.create_model)
        names = model_def.shapes.keys() - model_def.loaded.keys()  # A trained head keeps its own.
        ends = {name: name.rpartition(".")[2] for name in names}
        return {name: constants[end] for name, end in ends.items() if end in constants}

    def _feature_scale(self) -> Weights:
        model = self.config.model
        if self.extractor is not None:
            return feature_scale(self.data.unweighted.rows)
        if not (isinstance(model, ClassifierConfig) and model.backbone == "none"):
            return {}
        examples = self.data.unweighted
        return feature_scale(examples.load(BatchRequest(rows_to_scale_by(len(examples))))["inputs"])

    def _is_class_layer(self, name: str, shape: tuple[int, ...]) -> bool:
        if not (is_custom(self.config.model) or self.config.assemble):
            return name.startswith("head.")
        count, levels = self.hierarchy.num_nodes, self.hierarchy.levels
        return bool({count, count - 1, *map(len, levels)}.intersection(shape))

    # Evaluation

    def evaluator(
        self, revision: Revision | None = None, temperature: float | str = 1.0
    ) -> Evaluator:
        """A `revision` changes only the scoring, since the head may depend on the hierarchy."""
        data, unseen = self.data, self.data.unseen_labels
        evaluator = self._scorer(self.hierarchy if revision is None else revision.new)
        if revision is not None:
            is_multilabel = self.signature.kind == "multilabel"
            evaluator = Relabelled(evaluator, revision, is_multilabel=is_multilabel)
            unseen = None if unseen is None else revision.labels(unseen)
        if temperature != 1:
            evaluator = TemperatureScaling(evaluator, temperature, scores=self.scores)
        evaluator = KeepProbabilities(evaluator, len(data.evaluation), unseen)
        return Extended(evaluator, self._record_unseen_labels)

    def _scorer(self, hierarchy: Hierarchy) -> Evaluator:
        """The built-in metrics for this kind of label, and those of `config.metrics`."""
        data, scores = self.data, self.scores
        kind, groups = data.sources.evaluation.kind, data.partition.groups
        built_in: Evaluator
        if kind == "multilabel":
            built_in = MultilabelEvaluator(hierarchy, groups=groups)
        elif kind == "segmentation":
            built_in = SegmentationEvaluator(hierarchy, scores=scores, groups=groups)
        else:
            inputs = data.evaluation_inputs
            pictures = inputs.picture if inputs.has_pictures else None
            built_in = ClassificationEvaluator(
                hierarchy, scores=scores, image_of=pictures, training_counts=data.training_counts
            )
        return WithCustomMetrics(
            built_in,
            self.config.metrics,
            hierarchy,
            functools.partial(part_checks.check_values, scores=scores),
            count=len(data.partition.evaluation),
            save_probabilities=self.config.save_probabilities,
        )

    def _record_unseen_labels(self, results: Results) -> None:
        if self.data.placed:
            results.details[PLACED] = self.data.placed

    @property
    def learns_embeddings(self) -> bool:
        """Whether training changes the embeddings, as it does unless the backbone is frozen."""
        spec = self.signature.inputs or {}
        are_vectors = "" in spec and len(spec[""]["shape"]) == 1 and "float" in spec[""]["dtype"]
        return self.extractor is None and not are_vectors

    def fit_unknown(self, predictions: Predictions) -> AnyModel | None:
        if self.signature.kind != "classification":
            return None
        if self.config.unknown is not None:
            return GivenUnknown()
        if (sample := self.data.training_sample()) is None:
            return None
        (examples, groups, unseen_share), batches = sample, []
        for indices, outputs in predictions(examples, "Known classes"):
            if outputs["embeddings"] is None:
                return None
            batches.append((outputs["embeddings"], outputs["labels"], groups[indices]))
        embeddings, labels, groups = map(np.concatenate, zip(*batches, strict=True))
        model = fit_unknown(
            embeddings, labels, self.hierarchy, groups, is_learned=self.learns_embeddings
        )
        return model and model._replace(unseen=np.float32(unseen_share))

    def batches_of_probabilities(self, apply: Apply, inputs: NewInputs) -> Iterator[NamedOutputs]:
        """The model's outputs for a user's inputs."""
        spec = self.signature.inputs
        named = inputs.crops(self.crops) if spec is None else inputs.like(spec)
        for names, batch in in_batches(named):
            features = batch if self.extractor is None else self.extractor(batch)
            probs, embeddings = jax.device_get(apply(self.probabilities_and_embeddings, features))
            part_checks.check_values(probs, self.scores)
            yield NamedOutputs(names, probs, embeddings)


@dataclasses.dataclass(frozen=True)
class Extended:
    """An evaluator, with a function that adds to its results."""

    evaluator: Evaluator
    extend: Callable[[Results], None]

    def add(self, indices: np.ndarray, outputs: object) -> None:
        self.evaluator.add(indices, outputs)

    def result(self) -> Results:
        self.extend(results := self.evaluator.result())
        return results
