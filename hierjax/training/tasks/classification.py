"""Classification, from whichever parts the config holds."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import devices
from hierjax.config.classification import ClassificationConfig, ClassifierConfig, ImageDataConfig
from hierjax.data.batches import Batch, BatchRequest
from hierjax.data.classification import ClassificationData
from hierjax.data.features import FeatureExtractor, feature_scale, shared_extractor
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.data.new_inputs import NewInputs, in_batches
from hierjax.errors import InputError, warn
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.custom_metrics import WithCustomMetrics, check_custom_metrics
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.results import Evaluator
from hierjax.evaluation.segmentation import SegmentationEvaluator
from hierjax.hierarchy import Hierarchy
from hierjax.models.backbones import transformer_spec
from hierjax.models.classifier import Classifier, Separate, call_model
from hierjax.models.weights import ModelDef, Weights
from hierjax.settings.data import ImageDataSettings
from hierjax.settings.loss import ClassificationLossConfig
from hierjax.settings.parts import call_part, is_custom, running, takes
from hierjax.training.signature import Signature
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.custom_loss import Terms, example_axes, gather_outputs, split_result
from hierjax.training.tasks.task import FIRST_STEP, Apply, Donor, StepContext

_ROWS_TO_SCALE_BY = 50_000
_MAX_OUTPUT_WIDTH = 4096
_MIXUP_STREAM = 2**30  # Beyond any that config.augment splits off.
_LOSS_STREAM = 2**30 + 1

_log = logging.getLogger("hierjax")


class ClassificationTask:
    """A `Task` with a class, several classes, or a class per pixel for each input."""

    def __init__(
        self,
        config: ClassificationConfig,
        hierarchy: Hierarchy | None = None,
        past: Past = NEW_RUN,
        signature: Signature | None = None,
    ) -> None:
        self.config = config
        # A built-in loss says what head it needs. Any other takes a softmax over the classes.
        is_built_in = isinstance(config.loss, ClassificationLossConfig)
        self.head = config.loss if is_built_in else ClassificationLossConfig(weighting="flat")
        self._is_custom_loss = not is_built_in
        self._example_axes: Any = None  # Of a custom loss's inputs, once `check` has found them.
        self.data = self._open_data(
            settings=config.hierarchy,
            past=past,
            stored_hierarchy=hierarchy,
            extractor=lambda: self.extractor,
            node_classes=self.head.name == "multilabel" and self.head.node_classes,
            balance_classes=config.balance_classes,
            balance_coarse=config.balance_coarse,
        )
        self.hierarchy = self.data.hierarchy
        if hierarchy is None:
            source = self.data.sources.train
            signature = Signature(source.kind, inputs=source.spec)
        signature = signature or Signature()
        scores = config.scores or (signature.scores if config.probabilities else self.head.scores)
        self.signature = dataclasses.replace(signature, scores=scores)
        self._output_shapes: Any = None  # Known once the model has been traced.

    def _open_data(self, **arguments: Any) -> ClassificationData:
        return ClassificationData(_with_backbone_crops(self.config), **arguments)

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

    def loss(
        self, model: Any, batch: Batch, keys: jax.Array, context: StepContext = FIRST_STEP
    ) -> tuple[jax.Array, Terms]:
        outputs = self._outputs(model, batch["inputs"], keys, context.teacher)
        if self._is_custom_loss and jax.device_count() > 1:
            outputs = gather_outputs(outputs, self._example_axes)
            labelled = {name: x for name, x in batch.items() if name != "inputs"}
            batch, keys = devices.all_gather((labelled, keys))
        offered = {"step": jnp.asarray(context.step)}
        if self._is_custom_loss and takes(self.config.loss, "key"):
            offered["key"] = jax.random.fold_in(keys[0], _LOSS_STREAM)
        losses, terms = self._losses(outputs, batch["labels"], **offered)
        if "share" in batch:
            if not losses.ndim:
                raise InputError("config.mixup needs one value per label from config.loss.")
            share = _per_row(batch["share"], losses)
            others, _ = self._losses(outputs, batch["other_labels"], **offered)
            losses = share * losses + (1 - share) * others
        return losses.mean(), terms

    def predict(self, model: Any, batch: Batch) -> Batch:
        probs, embeddings = self.probabilities_and_embeddings(model, batch["inputs"])
        return {"probs": probs, "labels": batch["labels"], "embeddings": embeddings}

    def probabilities(self, model: Any, inputs: Any) -> jax.Array:
        return self.probabilities_and_embeddings(model, inputs)[0]

    def probabilities_and_embeddings(self, model: Any, inputs: Any) -> tuple[jax.Array, Any]:
        """The embeddings [n, D] are what tells unseen classes. Without one label each, it is None.

        They are the built-in head's features. For another model they are its inputs if those are
        vectors, and else its outputs. With `config.unknown`, they are what that gives.
        """
        embeddings: Any
        if type(model) is Classifier:
            embeddings = model.embed(inputs)
            outputs = model.classify(embeddings)
        else:
            outputs = self._outputs(model, inputs)
            embeddings = inputs if _are_vectors(inputs) else _as_vectors(outputs)
        self._output_shapes = jax.eval_shape(lambda: outputs)
        probs = self._probabilities(outputs)
        if self.signature.kind != "classification" or probs.ndim != 2:
            return probs, None
        if self.config.unknown is not None:
            embeddings = call_part("unknown", self.config.unknown, outputs, self.hierarchy)
            part_checks.check_unknown(embeddings, self.hierarchy)
        return probs, None if embeddings is None else embeddings.astype(jnp.float32)

    @property
    def learns_embeddings(self) -> bool:
        """Whether training changes the embeddings, as it does unless the backbone is frozen."""
        spec = self.signature.inputs or {}
        are_vectors = "" in spec and len(spec[""]["shape"]) == 1 and "float" in spec[""]["dtype"]
        return self.extractor is None and not are_vectors

    def _settle_scores(self) -> str:
        """The kind of scores. Those of `config.probabilities` show once the model is traced."""
        if not self.signature.scores:
            scores = part_checks.kind_of_scores(self._probabilities, self._output_shapes)
            self.signature = dataclasses.replace(self.signature, scores=scores)
        return self.signature.scores

    def _outputs(
        self, model: Any, inputs: Any, keys: jax.Array | None = None, teacher: Any = None
    ) -> Any:
        with running("model", self.config.assemble or self.config.model):
            return call_model(model, inputs, keys, teacher)

    def _losses(self, outputs: Any, labels: Any, **offered: Any) -> tuple[jax.Array, Terms]:
        """A scalar, or one loss per label that is 0 at the label -1, and the terms to log."""
        are_ids = isinstance(labels, jax.Array) and jnp.issubdtype(labels.dtype, jnp.integer)
        given = jnp.maximum(labels, 0) if are_ids and not self._is_custom_loss else labels
        offered["coarse_labels"] = bool(self.data.coarse_labels.size)
        result = call_part("loss", self.config.loss, outputs, given, self.hierarchy, **offered)
        losses, terms = split_result(result, labels)
        return jnp.where(labels < 0, 0, losses) if are_ids and losses.ndim else losses, terms

    def _probabilities(self, outputs: Any) -> jax.Array:
        if self.config.probabilities is None:
            part_checks.check_logits(outputs, self.head.num_outputs(self.hierarchy))
            logits = self.head.class_logits(outputs.astype(jnp.float32), self.hierarchy)
            return getattr(jax.nn, self.signature.scores)(logits)
        probs = call_part("probabilities", self.config.probabilities, outputs, self.hierarchy)
        part_checks.check_probabilities(probs, self.hierarchy)
        return probs.astype(jnp.float32)

    # The model

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> nnx.Module:
        config, hierarchy, spec = self.config, self.hierarchy, self.signature.inputs or {}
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
        batch = views = self.data.train.load(BatchRequest(np.zeros(2, int)))
        if getattr(config.data, "views", 1) != 1:
            views = self.data.train.load(BatchRequest(np.zeros(2, int), training=True))
        if self.extractor is not None and config.augment is not None:
            _log.info("The backbone is frozen, so config.augment is given features, not images.")
        if getattr(config.optimizer, "backbone_lr_scale", 1) != 1 and not any(
            "backbone" in name.split(".") for name in model_def.trained
        ):
            warn("No backbone is trained, so config.optimizer.backbone_lr_scale does nothing.")

        shapes = jax.eval_shape(functools.partial(_as_many, config.batch_size), batch)

        def step_arguments(weights: Weights, batch: Batch) -> tuple[Any, Batch, Any, StepContext]:
            keys = jax.random.split(jax.random.key(0), len(batch["labels"]))
            context = StepContext(teacher=model_def.merge(weights) if config.ema_decay else None)
            batch = self.augment(batch, keys[0])
            return model_def.merge(weights, key=keys[0]), batch, keys, context

        def forward(weights: Weights, batch: Batch) -> Any:
            model, batch, keys, context = step_arguments(weights, batch)
            return self._outputs(model, batch["inputs"], keys, context.teacher)

        def rehearse(weights: Weights, batch: Batch) -> Any:
            model, batch, keys, context = step_arguments(weights, batch)
            self.loss(model, batch, keys, context)
            return batch["labels"]

        def training_outputs(count: int) -> Any:
            shapes = devices.eval_shape(forward, model_def.shapes, training_shapes(count))
            return _one_device(shapes)

        def training_shapes(count: int) -> Batch:
            return jax.eval_shape(functools.partial(_as_many, count), views)

        outputs = jax.eval_shape(
            lambda w, b: self.predict(model_def.merge(w), b), model_def.shapes, shapes
        )
        labels = outputs["labels"]
        part_checks.check_labels_fit(outputs["probs"], labels, self._settle_scores(), config)
        count, loss_inputs = config.batch_size, self._output_shapes
        if self._is_custom_loss:
            loss_inputs = training_outputs(count)
        if self._is_custom_loss and jax.device_count() > 1:
            self._example_axes = example_axes(loss_inputs, training_outputs(2 * count), count)
        augmented = devices.eval_shape(rehearse, model_def.shapes, training_shapes(count))
        if self.data.coarse_labels.size and getattr(augmented, "dtype", None) != labels.dtype:
            part_checks.check_remade_labels(
                lambda y: self.augment(_as_many(count, views) | {"labels": y}, jax.random.key(0)),
                labels,
                self.data.coarse_labels,
                hierarchy,
            )
        elif self.data.coarse_labels.size:
            offered = {"step": jnp.int32(config.steps), "key": jax.random.key(0)}
            part_checks.check_coarse_labels(
                lambda outputs, labels: self._losses(outputs, labels, **offered)[0],
                loss_inputs,
                labels,
                self.data.coarse_labels,
                hierarchy,
            )
        check_custom_metrics(
            config.metrics, self.signature.kind, batch["labels"], hierarchy, **self._holding
        )

    def starting_weights(self, donor: Donor | None = None) -> tuple[Weights, Weights]:
        offered = {} if donor is None else donor.weights
        if donor is not None and donor.classes != self.hierarchy.classes:
            offered = {k: x for k, x in offered.items() if not self._is_class_layer(k, x.shape)}
        return self._feature_constants(), offered

    def _feature_constants(self) -> Weights:
        """What a head standardises its features by, and which frozen backbone gave them."""
        if not (constants := self._feature_scale()):
            return {}
        if self.extractor is not None:
            checksum = bytes.fromhex(self.extractor.checksum)
            constants["backbone_checksum"] = np.frombuffer(checksum, np.uint8)
        # A model of the user's may hold the built-in head anywhere, and more than once.
        model_def = ModelDef(self.create_model)
        names = model_def.shapes.keys() - model_def.loaded.keys()  # A trained one keeps its own.
        ends = {name: name.rpartition(".")[2] for name in names}
        return {name: constants[end] for name, end in ends.items() if end in constants}

    def _feature_scale(self) -> Weights:
        model = self.config.model
        if self.extractor is not None:
            return feature_scale(self.data.unweighted.rows)
        if not (isinstance(model, ClassifierConfig) and model.backbone == "none"):
            return {}
        examples = self.data.unweighted
        rows = np.linspace(0, len(examples) - 1, min(len(examples), _ROWS_TO_SCALE_BY))
        return feature_scale(examples.load(BatchRequest(rows.round().astype(int)))["inputs"])

    def check_restored(self, weights: Weights) -> None:
        if self.extractor is not None and not self.extractor.is_behind(weights):
            raise InputError(
                f"The backbone weights in {self.config.model.weights!r} are not the ones that the "
                "saved head was trained on. Point config.model.weights at those."
            )

    def _is_class_layer(self, name: str, shape: tuple[int, ...]) -> bool:
        if not (is_custom(self.config.model) or self.config.assemble):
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
        if not is_frozen:
            return None
        return shared_extractor(model.backbone, model.weights, model.pixel_statistics)

    # The results

    def evaluator(self) -> Evaluator:
        data, hierarchy, scores = self.data, self.hierarchy, self._settle_scores()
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
        check = functools.partial(part_checks.check_values, scores=scores)
        return WithCustomMetrics(built_in, self.config.metrics, hierarchy, check, **self._holding)

    @property
    def _holding(self) -> dict[str, Any]:
        """What decides whether an evaluation holds all its probabilities in memory."""
        count = len(self.data.partition.evaluation)
        return {"count": count, "save_probabilities": self.config.save_probabilities}

    def batches_of_probabilities(
        self, apply: Apply, inputs: NewInputs
    ) -> Iterator[tuple[Sequence[str], np.ndarray, Any]]:
        """The names of a user's inputs, and their padded probabilities and embeddings."""
        spec = self.signature.inputs
        named = inputs.crops(self.crops) if spec is None else inputs.like(spec)
        for names, batch in in_batches(named):
            features = batch if self.extractor is None else self.extractor(batch)
            probs, embeddings = jax.device_get(apply(self.probabilities_and_embeddings, features))
            part_checks.check_values(probs, self._settle_scores())
            yield names, probs, embeddings

    @property
    def crops(self) -> ImageDataSettings:
        """How images become inputs."""
        data = _with_backbone_crops(self.config)
        return data if isinstance(data, ImageDataConfig) else self.data.sources.evaluation.config  # type: ignore[attr-defined]


def _with_backbone_crops(config: ClassificationConfig) -> Any:
    """`config.data`, with a transformer's own preprocessing where the settings leave it open."""
    data = config.data
    if not isinstance(data, ImageDataConfig) or (data.image_size and data.eval_crop):
        return data
    spec = transformer_spec(config.model.weights)
    return dataclasses.replace(
        data,
        image_size=data.image_size or spec.image_size,
        eval_crop=data.eval_crop or spec.eval_crop,
        stretch=data.stretch or (spec.stretch and not data.eval_crop),
    )


def _are_vectors(values: Any) -> bool:
    is_float = hasattr(values, "dtype") and jnp.issubdtype(values.dtype, jnp.floating)
    return is_float and values.ndim == 2


def _as_vectors(outputs: Any) -> jax.Array | None:
    """The outputs that are vectors, side by side, unless they are too wide to keep."""
    vectors = list(filter(_are_vectors, jax.tree.leaves(outputs)))
    if not 0 < sum(x.shape[1] for x in vectors) <= _MAX_OUTPUT_WIDTH:
        return None
    return jnp.nan_to_num(jnp.concatenate(vectors, axis=1), neginf=0)


def _mixup(batch: Batch, alpha: float, key: jax.Array) -> Batch:
    """Each example blended with the next. It keeps both labels, so that any loss can take it."""
    share = jax.random.beta(key, alpha, alpha, (len(jax.tree.leaves(batch)[0]),))
    other = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), batch)

    def blend(first: jax.Array, second: jax.Array) -> jax.Array:
        if not (jnp.issubdtype(first.dtype, jnp.floating) or first.dtype == jnp.uint8):
            raise InputError(f"config.mixup blends pixels or floats, not inputs of {first.dtype}.")
        weight = _per_row(share, first)
        return weight * first.astype(weight.dtype) + (1 - weight) * second.astype(weight.dtype)

    inputs = jax.tree.map(blend, batch["inputs"], other["inputs"])
    return batch | {"inputs": inputs, "other_labels": other["labels"], "share": share}


def _per_row(values: jax.Array, like: jax.Array) -> jax.Array:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _one_device(shapes: Any) -> Any:
    """The shapes that `devices.eval_shape` gave, without the axis of the devices."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)


def _as_many(count: int, batch: Batch) -> Batch:
    return jax.tree.map(lambda x: jnp.repeat(x[:1], count, axis=0), batch)
