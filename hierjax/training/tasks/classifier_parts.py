"""Calls a classifier's parts: the model, the augmentation, the loss and the probabilities."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from hierjax import devices
from hierjax.config.classification import ClassificationConfig
from hierjax.data.batches import Batch
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.models.classifier import Classifier, Separate, call_model
from hierjax.settings.loss import ClassificationLossConfig
from hierjax.settings.parts import call_part, running, takes
from hierjax.training.signature import Signature
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.custom_loss import Terms, gather_outputs, split_result
from hierjax.training.tasks.mixup import mix_inputs, mix_losses
from hierjax.training.tasks.task import FIRST_STEP, StepContext

_MAX_EMBEDDING_WIDTH = 4096
_MIXUP_STREAM = 2**30  # Larger than any index that config.augment splits off its key.
_LOSS_STREAM = 2**30 + 1


def head_of(loss: object) -> ClassificationLossConfig:
    """The settings that decide the head. A custom loss gets one softmax over the classes."""
    if isinstance(loss, ClassificationLossConfig):
        return loss
    return ClassificationLossConfig(weighting="flat")


class ClassifierParts:
    """The functions of a classifier that JAX traces. Nothing here reads data.

    A custom model may take and return any tree of arrays.

    Attributes:
      head: Says how many outputs the model has, and how they become probabilities.
      output_shapes: Those of the model's outputs, once `predict` has been traced.
      example_axes: The batch axis of each input of a custom loss, once `rehearse` has found it.
    """

    def __init__(
        self,
        config: ClassificationConfig,
        hierarchy: Hierarchy,
        signature: Signature,
        *,
        has_coarse_labels: bool,
    ) -> None:
        self.config, self.hierarchy, self.head = config, hierarchy, head_of(config.loss)
        self.has_custom_loss = self.head is not config.loss
        self._has_coarse_labels = has_coarse_labels
        scores = config.scores or (signature.scores if config.probabilities else self.head.scores)
        self.signature = dataclasses.replace(signature, scores=scores)
        self.output_shapes: object = None
        self.example_axes: object = None

    def create_model(self, rngs: nnx.Rngs, *, pretrained: bool = False) -> nnx.Module:
        config, hierarchy, spec = self.config, self.hierarchy, self.signature.inputs or {}
        default = self.head.num_outputs(hierarchy)

        def model(num_outputs: int = default, *, is_last: bool = True) -> nnx.Module:
            if num_outputs != default and not takes(config.model, "num_outputs"):
                raise InputError(
                    f"config.assemble asks for {num_outputs} outputs, so config.model needs a "
                    "parameter num_outputs."
                )
            module = call_part(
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
            return part_checks.checked_module(module, "model")

        if config.assemble is None:
            return model()
        assembled = call_part("assemble", config.assemble, model, hierarchy, rngs)
        if isinstance(assembled, tuple | list):
            return Separate([part_checks.checked_module(one, "assemble") for one in assembled])
        return part_checks.checked_module(assembled, "assemble")

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        part, alpha = self.config.augment, self.config.mixup
        if part is None and not alpha:
            return batch
        # Every device sees the whole batch, so that their number does not change what is mixed.
        inputs, labels = devices.all_gather((batch["inputs"], batch["labels"]))
        if part is not None:
            augmented = call_part("augment", part, inputs, labels, key, hierarchy=self.hierarchy)
            inputs, labels = part_checks.checked_batch(augmented, len(labels))
        whole = {"inputs": inputs, "labels": labels}
        if alpha:
            whole = mix_inputs(whole, alpha, jax.random.fold_in(key, _MIXUP_STREAM))
        return batch | devices.local_shard(whole)

    def outputs(
        self,
        model: nnx.Module,
        inputs: object,
        keys: jax.Array | None = None,
        teacher: nnx.Module | None = None,
    ) -> Any:
        with running("model", self.config.assemble or self.config.model):
            return call_model(model, inputs, keys, teacher)

    def loss(
        self, model: nnx.Module, batch: Batch, keys: jax.Array, context: StepContext = FIRST_STEP
    ) -> tuple[jax.Array, Terms]:
        outputs = self.outputs(model, batch["inputs"], keys, context.teacher)
        if self.has_custom_loss and jax.device_count() > 1:
            outputs = gather_outputs(outputs, self.example_axes)
            targets = {name: x for name, x in batch.items() if name != "inputs"}
            batch, keys = devices.all_gather((targets, keys))
        extras = {"step": jnp.asarray(context.step)}
        if self.has_custom_loss and takes(self.config.loss, "key"):
            extras["key"] = jax.random.fold_in(keys[0], _LOSS_STREAM)
        losses, terms = self.losses(outputs, batch["labels"], **extras)
        if "share" in batch:
            other_losses, _ = self.losses(outputs, batch["other_labels"], **extras)
            losses = mix_losses(batch["share"], losses, other_losses)
        return losses.mean(), terms

    def losses(self, outputs: object, labels: Any, **extras: object) -> tuple[jax.Array, Terms]:
        """A scalar or one loss per label, and the terms to log.

        Unlabelled examples have the label -1, and their loss is 0.
        """
        are_ids = isinstance(labels, jax.Array) and jnp.issubdtype(labels.dtype, jnp.integer)
        given = jnp.maximum(labels, 0) if are_ids and not self.has_custom_loss else labels
        extras["coarse_labels"] = self._has_coarse_labels
        result = call_part("loss", self.config.loss, outputs, given, self.hierarchy, **extras)
        losses, terms = split_result(result, labels)
        return jnp.where(labels < 0, 0, losses) if are_ids and losses.ndim else losses, terms

    def predict(self, model: nnx.Module, batch: Batch) -> Batch:
        probs, embeddings = self.probabilities_and_embeddings(model, batch["inputs"])
        return {"probs": probs, "labels": batch["labels"], "embeddings": embeddings}

    def probabilities_and_embeddings(
        self, model: nnx.Module, inputs: Any
    ) -> tuple[jax.Array, jax.Array | None]:
        """The class probabilities, and the embeddings [n, D] that unseen classes are detected in.

        The embeddings are the built-in head's features. For a custom model they are its inputs if
        those are vectors, and otherwise its outputs. With `config.unknown`, they are what that
        part returns. They are None unless each example has one label.
        """
        embeddings: jax.Array | None
        if type(model) is Classifier:
            embeddings = model.embed(inputs)
            outputs = model.classify(embeddings)
        else:
            outputs = self.outputs(model, inputs)
            embeddings = inputs if _are_vectors(inputs) else _joined_vectors(outputs)
        self.output_shapes = jax.eval_shape(lambda: outputs)
        probs = self._probabilities(outputs)
        if self.signature.kind != "classification" or probs.ndim != 2:
            return probs, None
        if self.config.unknown is not None:
            embeddings = call_part("unknown", self.config.unknown, outputs, self.hierarchy)
            part_checks.check_unknown(embeddings, self.hierarchy)
        return probs, None if embeddings is None else embeddings.astype(jnp.float32)

    @property
    def scores(self) -> str:
        """Either "softmax" or "sigmoid". With `config.probabilities`, trace `predict` first."""
        if not self.signature.scores:
            scores = part_checks.kind_of_scores(self._probabilities, self.output_shapes)
            self.signature = dataclasses.replace(self.signature, scores=scores)
        return self.signature.scores

    def _probabilities(self, outputs: Any) -> jax.Array:
        if self.config.probabilities is None:
            part_checks.check_logits(outputs, self.head.num_outputs(self.hierarchy))
            logits = self.head.class_logits(outputs.astype(jnp.float32), self.hierarchy)
            return getattr(jax.nn, self.signature.scores)(logits)
        probs = call_part("probabilities", self.config.probabilities, outputs, self.hierarchy)
        part_checks.check_probabilities(probs, self.hierarchy)
        return probs.astype(jnp.float32)


def _are_vectors(values: object) -> bool:
    is_float = hasattr(values, "dtype") and jnp.issubdtype(values.dtype, jnp.floating)
    return is_float and getattr(values, "ndim", None) == 2


def _joined_vectors(outputs: object) -> jax.Array | None:
    """The outputs that are vectors, concatenated, or None if they are too wide to keep."""
    vectors = list(filter(_are_vectors, jax.tree.leaves(outputs)))
    if not 0 < sum(x.shape[1] for x in vectors) <= _MAX_EMBEDDING_WIDTH:
        return None
    return jnp.nan_to_num(jnp.concatenate(vectors, axis=1), neginf=0)
