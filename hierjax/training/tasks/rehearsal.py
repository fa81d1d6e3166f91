"""Traces a classifier's parts before training, so that a mistake shows before the first step."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import devices
from hierjax.data.batches import Batch
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.classifier_parts import ClassifierParts
from hierjax.training.tasks.custom_loss import example_axes
from hierjax.training.tasks.task import StepContext


def rehearse(
    parts: ClassifierParts,
    model_def: ModelDef,
    *,
    evaluation_batch: Batch,
    training_batch: Batch,
    coarse_labels: np.ndarray,
) -> None:
    """Raises `InputError` unless the parts fit one another and the data.

    It also records in `parts` what only tracing can tell: the kind of scores, and the batch axis
    of a custom loss's inputs.

    Args:
      parts: The classifier.
      model_def: Its model.
      evaluation_batch: One or more examples, as evaluation loads them.
      training_batch: The same, as training loads them.
      coarse_labels: The inner nodes that occur as training labels.
    """
    config, hierarchy, size = parts.config, parts.hierarchy, parts.config.batch_size

    def step_arguments(
        weights: Weights, batch: Batch
    ) -> tuple[nnx.Module, Batch, jax.Array, StepContext]:
        keys = jax.random.split(jax.random.key(0), len(batch["labels"]))
        context = StepContext(teacher=model_def.merge(weights) if config.ema_decay else None)
        return model_def.merge(weights, key=keys[0]), parts.augment(batch, keys[0]), keys, context

    def forward(weights: Weights, batch: Batch) -> object:
        model, batch, keys, context = step_arguments(weights, batch)
        return parts.outputs(model, batch["inputs"], keys, context.teacher)

    def labels_after_loss(weights: Weights, batch: Batch) -> object:
        model, batch, keys, context = step_arguments(weights, batch)
        parts.loss(model, batch, keys, context)
        return batch["labels"]

    def training_outputs(count: int) -> object:
        shapes = devices.eval_shape(forward, model_def.shapes, _shapes(count, training_batch))
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)

    predictions = jax.eval_shape(
        lambda weights, batch: parts.predict(model_def.merge(weights), batch),
        model_def.shapes,
        _shapes(size, evaluation_batch),
    )
    labels, source = predictions["labels"], "probabilities" if config.probabilities else "model"
    part_checks.check_labels_fit(predictions["probs"], labels, parts.scores, source)

    outputs = training_outputs(size) if parts.has_custom_loss else parts.output_shapes
    if parts.has_custom_loss and jax.device_count() > 1:
        parts.example_axes = example_axes(outputs, training_outputs(2 * size), size)
    augmented = devices.eval_shape(
        labels_after_loss, model_def.shapes, _shapes(size, training_batch)
    )
    if not coarse_labels.size:
        return
    key = jax.random.key(0)
    if getattr(augmented, "dtype", None) != labels.dtype:
        part_checks.check_augment_keeps_coarse_labels(
            lambda ids: parts.augment(_repeated(size, training_batch) | {"labels": ids}, key),
            labels.shape,
            coarse_labels,
            hierarchy,
        )
    else:
        part_checks.check_loss_takes_coarse_labels(
            lambda values, ids: parts.losses(values, ids, step=jnp.int32(config.steps), key=key)[0],
            outputs,
            labels.shape,
            coarse_labels,
            hierarchy,
        )


def _repeated(count: int, batch: Batch) -> Batch:
    return jax.tree.map(lambda x: jnp.repeat(x[:1], count, axis=0), batch)


def _shapes(count: int, batch: Batch) -> Batch:
    return jax.eval_shape(functools.partial(_repeated, count), batch)
