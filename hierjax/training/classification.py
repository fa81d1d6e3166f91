"""Classification, from whichever parts the config holds."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import devices
from hierjax.config.classification import ClassificationConfig, ClassifierConfig, ImageDataConfig
from hierjax.config.losses import ClassificationLossConfig
from hierjax.config.parts import call_part, is_own, running, takes
from hierjax.data.balance import DrawnExamples, balance_classes, balance_coarse
from hierjax.data.batches import Batch, BatchRequest, Examples
from hierjax.data.classification import ClassificationData
from hierjax.data.features import FeatureExtractor, feature_scale, shared_extractor
from hierjax.data.holdout.identities import relative_names
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past
from hierjax.data.new_inputs import NewInputs, in_batches
from hierjax.data.sources import InputSpec
from hierjax.errors import InputError, warn
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.custom_metrics import WithCustomMetrics, check_custom_metrics
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.segmentation import SegmentationEvaluator
from hierjax.hierarchy import Hierarchy
from hierjax.io.images.layouts import challenge_file
from hierjax.io.taxonomies.loading import TaxonomySource, with_node_classes
from hierjax.models.backbones import transformer_spec
from hierjax.models.classifier import Separate, call_model
from hierjax.models.weights import ModelDef, Weights
from hierjax.training import part_checks
from hierjax.training.answers import Answer, Decision, answers_from
from hierjax.training.task import Apply, Evaluator, fit_hierarchy, open_taxonomy

_ROWS_TO_SCALE_BY = 50_000
_MIXUP_STREAM = 2**30  # Beyond any that config.augment splits off.

_log = logging.getLogger("hierjax")


class ClassificationTask:
    """A `Task` with a class, several classes, or a class per pixel for each input."""

    def __init__(
        self,
        config: ClassificationConfig,
        hierarchy: Hierarchy | None = None,
        past: Past = NEW_RUN,
        input_spec: InputSpec | None = None,
    ) -> None:
        self.config, self.input_spec = config, input_spec
        self._data = ClassificationData(_with_own_crops(config), past, lambda: self._taxonomy)
        self._stored_hierarchy = hierarchy
        # A built-in loss says what head it needs. Any other takes a softmax over the classes.
        is_built_in = isinstance(config.loss, ClassificationLossConfig)
        self.head = config.loss if is_built_in else ClassificationLossConfig(weighting="flat")
        self._output_shapes: Any = None  # Known once the model has been traced.
        self._coarse_labels = np.zeros(0, np.int32)
        if hierarchy is None:
            hierarchy, self._train_ids = self._fit_hierarchy()
            self._coarse_labels = self._train_ids[self._train_ids >= hierarchy.num_classes]
            self.input_spec = getattr(self._data.sources[0], "spec", None)
        self.hierarchy = hierarchy

    # The step

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        config = self.config
        if config.augment is None and not config.mixup:
            return batch
        # Every device sees the whole batch, so that their number does not change what is mixed.
        inputs, labels = devices.all_gather((batch["inputs"], batch["labels"]))
        if (part := config.augment) is not None:
            augmented = call_part("augment", part, inputs, labels, key, hierarchy=self.hierarchy)
            inputs, labels = part_checks.checked_batch(augmented, len(labels))
        whole = {"inputs": inputs, "labels": labels}
        if config.mixup:
            whole = _mixup(whole, config.mixup, jax.random.fold_in(key, _MIXUP_STREAM))
        return batch | devices.local_shard(whole)

    def loss(self, model: Any, batch: Batch, keys: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        outputs = self._outputs(model, batch["inputs"], keys)
        losses = self._losses(outputs, batch["labels"])
        if "share" in batch:
            share = _per_row(batch["share"], losses)
            losses = share * losses + (1 - share) * self._losses(outputs, batch["other_labels"])
        return losses.mean(), {}

    def predict(self, model: Any, batch: Batch) -> Batch:
        return {"probs": self.probabilities(model, batch["inputs"]), "labels": batch["labels"]}

    def probabilities(self, model: Any, inputs: Any) -> jax.Array:
        outputs = self._outputs(model, inputs)
        self._output_shapes = jax.eval_shape(lambda: outputs)
        return self._probabilities(outputs)

    @functools.cached_property
    def scores(self) -> str:
        """What made the probabilities: "softmax", or "sigmoid" if classes are independent."""
        if self.config.scores or self.config.probabilities is None:
            return self.config.scores or self.head.scores
        return part_checks.kind_of_scores(self._probabilities, self._output_shapes)

    def _outputs(self, model: Any, inputs: Any, keys: jax.Array | None = None) -> Any:
        with running("model", self.config.assemble or self.config.model):
            return call_model(model, inputs, keys)

    def _losses(self, outputs: Any, labels: Any) -> jax.Array:
        are_ids = isinstance(labels, jax.Array) and jnp.issubdtype(labels.dtype, jnp.integer)
        # No loss sees -1, which most would take for the last class.
        given = jnp.maximum(labels, 0) if are_ids else labels
        coarse = bool(self._coarse_labels.size)
        losses = call_part(
            "loss", self.config.loss, outputs, given, self.hierarchy, coarse_labels=coarse
        )
        part_checks.check_losses(losses, labels)
        return jnp.where(labels < 0, 0, losses) if are_ids else losses

    def _probabilities(self, outputs: Any) -> jax.Array:
        if self.config.probabilities is None:
            part_checks.check_logits(outputs, self.head.num_outputs(self.hierarchy))
            logits = self.head.class_logits(outputs.astype(jnp.float32), self.hierarchy)
            return getattr(jax.nn, self.scores)(logits)
        probs = call_part("probabilities", self.config.probabilities, outputs, self.hierarchy)
        part_checks.check_probabilities(probs, self.hierarchy)
        return probs.astype(jnp.float32)

    # The model

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> nnx.Module:
        config, hierarchy, spec = self.config, self.hierarchy, self.input_spec or {}
        usual = self.head.num_outputs(hierarchy)

        def model(num_outputs: int = usual, *, is_last: bool = True) -> nnx.Module:
            if num_outputs != usual and not takes(config.model, "num_outputs"):
                raise InputError(
                    f"config.assemble asks for {num_outputs} outputs, so config.model needs a "
                    "parameter num_outputs."
                )
            made = call_part(
                "model",
                config.model,
                hierarchy,
                rngs,
                num_outputs=num_outputs,
                is_last=is_last,
                input_shape=tuple(spec[""]["shape"]) if "" in spec else None,
                scores=config.scores or self.head.scores,
                dtype=jnp.dtype(config.compute_dtype),
                pretrained=pretrained,
            )
            return part_checks.checked_module(made, "model")

        if config.assemble is None:
            return model()
        made = call_part("assemble", config.assemble, model, hierarchy, rngs)
        if isinstance(made, tuple | list):
            return Separate([part_checks.checked_module(one, "assemble") for one in made])
        return part_checks.checked_module(made, "assemble")

    def check(self, model_def: ModelDef) -> None:
        config, hierarchy = self.config, self.hierarchy
        self.head.check(hierarchy)
        batch = self.train_examples.load(BatchRequest(np.zeros(2, int)))
        if self.extractor is not None and config.augment is not None:
            _log.info("The backbone is frozen, so config.augment is given features, not images.")
        if getattr(config.optimizer, "backbone_lr_scale", 1) != 1 and not any(
            "backbone" in name.split(".") for name in model_def.trained
        ):
            warn("No backbone is trained, so config.optimizer.backbone_lr_scale does nothing.")

        shapes = jax.eval_shape(functools.partial(_as_many, config.batch_size), batch)

        def rehearse(weights: Weights, batch: Batch) -> Any:
            keys = jax.random.split(jax.random.key(0), config.batch_size)
            batch = self.augment(batch, keys[0])
            self.loss(model_def.merge(weights, key=keys[0]), batch, keys)
            return batch["labels"]

        outputs = jax.eval_shape(
            lambda w, b: self.predict(model_def.merge(w), b), model_def.shapes, shapes
        )
        labels = outputs["labels"]
        part_checks.check_labels_fit(outputs["probs"], labels, self.scores, config)
        augmented = devices.eval_shape(rehearse, model_def.shapes, shapes)
        if self._coarse_labels.size and getattr(augmented, "dtype", None) != labels.dtype:
            part_checks.check_remade_labels(
                lambda y: self.augment(
                    _as_many(config.batch_size, batch) | {"labels": y}, jax.random.key(0)
                ),
                labels,
                self._coarse_labels,
                hierarchy,
            )
        elif self._coarse_labels.size:
            part_checks.check_coarse_labels(
                self._losses, self._output_shapes, labels, self._coarse_labels, hierarchy
            )
        check_custom_metrics(config.metrics, _result_kind(outputs), batch["labels"], hierarchy)

    def weights_from_data(self) -> Weights:
        model = self.config.model
        if self.extractor is not None:
            checksum = np.frombuffer(bytes.fromhex(self.extractor.checksum), np.uint8)
            constants = feature_scale(self._train_inputs.features) | {"backbone_checksum": checksum}
        elif isinstance(model, ClassifierConfig) and model.backbone == "none":
            examples = self._train_inputs
            rows = np.linspace(0, len(examples) - 1, min(len(examples), _ROWS_TO_SCALE_BY))
            constants = feature_scale(
                examples.load(BatchRequest(rows.round().astype(int)))["inputs"]
            )
        else:
            return {}
        # A model of the user's may hold the built-in head anywhere, and more than once.
        ends = {name: name.rpartition(".")[2] for name in ModelDef(self.create_model).shapes}
        return {name: constants[end] for name, end in ends.items() if end in constants}

    def check_restored(self, weights: Weights) -> None:
        if self.extractor is not None and not self.extractor.is_behind(weights):
            raise InputError(
                f"The backbone weights in {self.config.model.weights!r} are not the ones that the "
                "saved head was trained on. Point config.model.weights at those."
            )

    def depends_on_classes(self, name: str, shape: tuple[int, ...]) -> bool:
        if not (is_own(self.config.model) or self.config.assemble):
            return name.startswith("head.")
        count, levels = self.hierarchy.num_nodes, self.hierarchy.levels
        return bool({count, count - 1, *map(len, levels)}.intersection(shape))

    @functools.cached_property
    def extractor(self) -> FeatureExtractor | None:
        """The frozen backbone that stands between the inputs and the model, if there is one."""
        model = self.config.model
        is_frozen = (
            isinstance(model, ClassifierConfig) and model.frozen and model.backbone != "none"
        )
        return shared_extractor(model.backbone, model.weights) if is_frozen else None

    # The data

    @functools.cached_property
    def _taxonomy(self) -> TaxonomySource | None:
        """The classes that settle how images are read. A restored run has its own."""
        if self._stored_hierarchy is not None:
            return TaxonomySource(self._stored_hierarchy)
        return open_taxonomy(self.config.hierarchy) if self.config.hierarchy.source else None

    def _fit_hierarchy(self) -> tuple[Hierarchy, np.ndarray]:
        train, settings = self._data.sources[0], self.config.hierarchy
        if not self._data.is_own:
            taxonomy = self._taxonomy or open_taxonomy(settings, challenge_file(train.config))
            cut = settings.cut or None
            return taxonomy.for_labels(train.classes, cut=cut, inner_labels=settings.inner_labels)
        names = train.classes
        if train.label_form == "names":  # One label among several stands for no other.
            settings = dataclasses.replace(settings, inner_labels="class")
            names = list(dict.fromkeys(names + self._data.sources[1].classes))  # Most are rare.
        try:
            hierarchy, ids = fit_hierarchy(settings, names)
            if (
                train.label_form == "names"
                and self.head.name == "multilabel"
                and self.head.node_classes
            ):
                hierarchy = with_node_classes(hierarchy)
            return hierarchy, ids[: len(train.classes)]
        except InputError as error:
            hint = " Its labels are numbers, so name them in its `classes`."
            raise InputError(
                f"Cannot fit a hierarchy to config.data. {error}{hint * train.names_are_numbers}"
            ) from None

    @property
    def has_several_labels(self) -> bool:
        return getattr(self._data.sources[0], "label_form", "") == "names"

    @property
    def partition(self) -> Partition:
        return self._data.partition

    @functools.cached_property
    def train_examples(self) -> Examples:
        config, count = self.config, self.hierarchy.num_classes
        is_uneven = config.balance_classes or (config.balance_coarse and self._coarse_labels.size)
        labels = self._data.training_labels(self._train_ids) if is_uneven else None
        if labels is None:
            if config.balance_classes:
                raise InputError("config.balance_classes needs one label per example.")
            return self._train_inputs
        weights = np.ones(len(labels))
        if config.balance_coarse:
            weights = balance_coarse(labels, self.hierarchy)
        if np.ptp(weights):
            _log.info(
                "Where most of a branch's labels are coarse, its finer ones are drawn more often."
            )
        if config.balance_classes:
            weights = balance_classes(labels, count, weights)
        return DrawnExamples(self._train_inputs, weights) if np.ptp(weights) else self._train_inputs

    @functools.cached_property
    def _train_inputs(self) -> Any:
        return self._encoded(self._data.training(self._train_ids, self.hierarchy))

    @functools.cached_property
    def eval_examples(self) -> Examples:
        return self._encoded(self._eval_inputs)

    @functools.cached_property
    def _eval_inputs(self) -> Any:
        return self._data.evaluation(self.hierarchy)

    @property
    def eval_files(self) -> Sequence[str]:
        """The names within the data of the evaluation data's files, if each example has one."""
        if self._data.is_own:
            return ()
        images = self._data.sources[1]
        return relative_names(getattr(images.source, "paths", ()), images.config.path)

    def _encoded(self, examples: Examples) -> Examples:
        return examples if self.extractor is None else self.extractor.examples(examples)

    # The results

    def evaluator(self) -> Evaluator:
        return WithCustomMetrics(self._built_in_evaluator, self.config.metrics, self.hierarchy)

    def _built_in_evaluator(self, first: Batch) -> Any:
        part_checks.check_values(first["probs"], self.scores)
        kind, groups = _result_kind(first), self.partition.groups
        if kind == "multilabel":
            return MultilabelEvaluator(self.hierarchy, groups=groups)
        if kind == "segmentation":
            return SegmentationEvaluator(self.hierarchy, scores=self.scores, groups=groups)
        pictures = self._eval_inputs.picture if self._eval_inputs.has_pictures else None
        return ClassificationEvaluator(self.hierarchy, scores=self.scores, image_of=pictures)

    def score(self, metrics: Mapping[str, float]) -> tuple[str, float]:
        if "top1_error" in metrics and "top1_error" not in self.config.metrics:
            return "top1_error", -metrics["top1_error"]
        return "auprc", metrics["auprc"]

    def batches_of_probabilities(
        self, apply: Apply, inputs: NewInputs
    ) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        """The names of a user's inputs, and their probabilities with some rows of padding."""
        spec = self.input_spec
        named = inputs.crops(self.crops) if spec is None else inputs.like(spec)
        for names, batch in in_batches(named):
            features = batch if self.extractor is None else self.extractor(batch)
            probs = np.asarray(apply(self.probabilities, features))
            part_checks.check_values(probs, self.scores)
            yield names, probs

    @property
    def crops(self) -> ImageDataConfig:
        """How images become inputs."""
        data = _with_own_crops(self.config)
        return data if isinstance(data, ImageDataConfig) else self._data.sources[1].config

    def answers(self, apply: Apply, inputs: NewInputs, decision: Decision) -> Iterator[Answer]:
        for names, probs in self.batches_of_probabilities(apply, inputs):
            if probs.ndim > 2:
                raise InputError("This run has many answers per input. Use run.probabilities.")
            yield from answers_from(names, probs, self.hierarchy, decision, scores=self.scores)


def _with_own_crops(config: ClassificationConfig) -> Any:
    """`config.data`, with a transformer's own preprocessing where the settings leave it open."""
    data = config.data
    if not isinstance(data, ImageDataConfig) or (data.image_size and data.eval_crop):
        return data
    own = transformer_spec(config.model.weights)
    return dataclasses.replace(
        data,
        image_size=data.image_size or own.image_size,
        eval_crop=data.eval_crop or own.eval_crop,
        stretch=data.stretch or (own.stretch and not data.eval_crop),
    )


def _mixup(batch: Batch, alpha: float, key: jax.Array) -> Batch:
    """Each example blended with the next. It keeps both labels, so that any loss can take it."""
    share = jax.random.beta(key, alpha, alpha, (len(jax.tree.leaves(batch)[0]),))
    other = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), batch)

    def blend(first: jax.Array, second: jax.Array) -> jax.Array:
        if not (jnp.issubdtype(first.dtype, jnp.floating) or first.dtype == jnp.uint8):
            raise InputError(f"config.mixup blends pixels or floats, not inputs of {first.dtype}.")
        own = _per_row(share, first)
        return own * first.astype(own.dtype) + (1 - own) * second.astype(own.dtype)

    inputs = jax.tree.map(blend, batch["inputs"], other["inputs"])
    return batch | {"inputs": inputs, "other_labels": other["labels"], "share": share}


def _per_row(values: jax.Array, like: jax.Array) -> jax.Array:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _as_many(count: int, batch: Batch) -> Batch:
    return jax.tree.map(lambda x: jnp.repeat(x[:1], count, axis=0), batch)


def _result_kind(outputs: Batch) -> str:
    if outputs["labels"].shape == outputs["probs"].shape:
        return "multilabel"
    return "segmentation" if outputs["labels"].ndim > 1 else "classification"
