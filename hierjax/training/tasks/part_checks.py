"""Checks of what custom parts return. Each message names the part at fault."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hierjax import devices
from hierjax.data.batches import Batch
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy

_ROUNDING = 0.02  # Of bfloat16.


def shape_of(value: object) -> str:
    """Describes an array, or any other value, for a message."""
    if isinstance(value, jax.Array | np.ndarray):
        return f"an array of shape {value.shape}"
    return f"a {type(value).__name__}"


def checked_module(made: object, part: str) -> nnx.Module:
    if not (isinstance(made, nnx.Module) and callable(made)):
        raise InputError(f"config.{part} must give a Flax NNX module, not a {type(made).__name__}.")
    return made


def checked_batch(augmented: Any, count: int) -> Any:
    """Returns the result of `config.augment`, with any scalar label repeated for each example."""
    is_pair = isinstance(augmented, tuple | list) and len(augmented) == 2
    if is_pair and isinstance(augmented[1], tuple | list | dict):
        rows = jax.tree.map(lambda x: x if jnp.ndim(x) else jnp.full(count, x), augmented[1])
        augmented = augmented[0], rows
    if not is_pair or any(np.shape(x)[:1] != (count,) for x in jax.tree.leaves(augmented)):
        found = " and ".join(map(shape_of, augmented if is_pair else [augmented]))
        raise InputError(
            f"config.augment must give (inputs, labels), each with a row for each of the {count} "
            f"examples that it was given. It gives {found}."
        )
    return augmented


def check_losses(losses: object, labels: object, hint: str = "") -> None:
    """A label may be an id, a row of weights for the classes, or a tree of those."""
    allowed = [
        leaf.shape if jnp.issubdtype(leaf.dtype, jnp.integer) or leaf.ndim == 1 else leaf.shape[:-1]
        for leaf in jax.tree.leaves(labels)
    ]
    if not isinstance(losses, jax.Array) or losses.shape not in allowed:
        raise InputError(
            f"config.loss must give one loss per label, of shape {allowed[0]}, but gives "
            f"{shape_of(losses)}.{hint}"
        )


def check_logits(outputs: object, width: int) -> None:
    """Without `config.probabilities`, the outputs are logits."""
    if not isinstance(outputs, jax.Array) or outputs.shape[-1:] != (width,):
        raise InputError(
            f"config.model must give {width} logits per label, but gives {shape_of(outputs)}. "
            "A parameter num_outputs gets that number. For other outputs, "
            "config.probabilities must say how they become probabilities."
        )


def check_probabilities(probs: object, hierarchy: Hierarchy) -> None:
    if not isinstance(probs, jax.Array) or probs.shape[-1:] != (hierarchy.num_classes,):
        raise InputError(
            f"config.probabilities must give one for each of the {hierarchy.num_classes} classes "
            f"on its last axis, but gives {shape_of(probs)}."
        )


def check_unknown(probs: object, hierarchy: Hierarchy) -> None:
    if not isinstance(probs, jax.Array) or probs.shape[1:] != (hierarchy.num_nodes,):
        raise InputError(
            f"config.unknown must give a probability for each of the {hierarchy.num_nodes} classes "
            f"of hierarchy.with_unknown(), but gives {shape_of(probs)}."
        )


def check_labels_fit(probs: jax.Array, labels: jax.Array, scores: str, part: str) -> None:
    """`part` names the part that the probabilities come from."""
    is_multi_hot = not jnp.issubdtype(labels.dtype, jnp.integer)
    wanted = labels.shape if is_multi_hot else (*labels.shape, probs.shape[-1])
    if probs.shape != wanted:
        raise InputError(
            f"config.{part} gives an array of shape {probs.shape} for {len(labels)} examples, but "
            f"the labels of config.data need {wanted}."
        )
    if is_multi_hot and scores != "sigmoid":
        raise InputError(
            "config.data gives several labels per example, which a softmax cannot express. Set "
            "config.loss.name=multilabel or, for a loss of your own, config.scores=sigmoid."
        )


def check_values(probs: np.ndarray, scores: str) -> None:
    """Metrics above the classes would be wrong for anything but probabilities."""
    low, high, sums = probs.min(), probs.max(), probs.sum(-1)
    if low < 0 or high > 1 + _ROUNDING:
        raise InputError(
            f"config.probabilities must give 0 to 1, and gives {low:.3g} to {high:.3g}."
        )
    if scores == "softmax" and np.abs(sums - 1).max() > _ROUNDING:
        raise InputError(
            f"config.probabilities gives rows that sum to {sums.min():.3g} to {sums.max():.3g}. "
            "Divide each by its sum or, if classes are independent, set config.scores=sigmoid."
        )


def kind_of_scores(probabilities: Callable[[object], jax.Array], outputs: object) -> str:
    """Tries random outputs. They are a sigmoid's if they lie in 0 to 1 but do not sum to 1."""
    probs = np.asarray(probabilities(_random_like(outputs)))
    is_in_range = probs.min() >= 0 and probs.max() <= 1
    sums_to_one = np.abs(probs.sum(-1) - 1).max() <= _ROUNDING
    return "sigmoid" if is_in_range and not sums_to_one else "softmax"


def check_loss_takes_coarse_labels(
    losses: Callable[[jax.Array, jax.Array], jax.Array],
    outputs: object,
    shape: tuple[int, ...],
    coarse: np.ndarray,
    hierarchy: Hierarchy,
) -> None:
    """A loss that knows only classes gives NaN for an inner node, or takes the last class."""
    node = coarse[hierarchy.class_counts[coarse].argmax()]
    outputs = _random_like(outputs)
    as_first, as_last, as_node = (
        np.asarray(jax.jit(losses)(outputs, jnp.full(shape, label)))
        for label in (0, hierarchy.num_classes - 1, node)
    )
    is_clamped = hierarchy.class_counts[node] > 1 and np.array_equal(as_node, as_last)
    is_clamped &= not np.array_equal(as_first, as_last)  # Or the loss does not look at classes.
    if np.isfinite(as_last).all() and (is_clamped or not np.isfinite(as_node).all()):
        raise InputError(
            f"config.loss cannot use the coarse label {hierarchy.names[node]!r}, an inner node. "
            "Choose a loss that can, or set config.hierarchy.inner_labels=class."
        )


def check_augment_keeps_coarse_labels(
    augment: Callable[[jax.Array], Batch],
    shape: tuple[int, ...],
    coarse: np.ndarray,
    hierarchy: Hierarchy,
) -> None:
    """One-hot rows over the classes turn a coarse label into zeros, or into the last class."""
    node = coarse[hierarchy.class_counts[coarse].argmax()]
    as_last, as_node = (
        jax.tree.leaves(devices.call_alone(augment, jnp.full(shape, label))["labels"])
        for label in (hierarchy.num_classes - 1, node)
    )
    is_clamped = all(map(np.array_equal, as_node, as_last)) and hierarchy.class_counts[node] > 1
    if is_clamped or not all(np.isfinite(x).all() and np.any(x) for x in as_node):
        raise InputError(
            f"config.augment remakes the labels, and loses the coarse label "
            f"{hierarchy.names[node]!r}, an inner node. Keep the ids, as config.mixup does, or set "
            "config.hierarchy.inner_labels=class."
        )


def _random_like(outputs: object) -> Any:
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: jnp.asarray(rng.normal(size=x.shape), x.dtype), outputs)
