"""Argument checks that the array functions share.

Shapes and types are always checked. Values are checked only when concrete: under `jit` there are
none to look at.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax.errors import InputError, check_choice
from hierjax.hierarchy import Hierarchy, LabelIndex, Level, index_of
from hierjax.hierarchy.affixes import without_affixes
from hierjax.hierarchy.topology import Topology

Array = jax.Array | np.ndarray
Weights = Sequence[ArrayLike] | ArrayLike

# Sums of rounded probabilities may pass 1 by this much, even in bfloat16.
_ROUNDING = 1e-2


def widen(values: jax.Array) -> jax.Array:
    """The values in float32 or wider, so that half precision is never summed."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def as_numpy(values: object) -> np.ndarray:
    """Anything as NumPy, a PyTorch tensor too: on any device, with a gradient, or in bfloat16."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        is_half = tensor.is_floating_point() and tensor.element_size() < 4
        values = tensor.float() if is_half else tensor
    elif isinstance(values, list | tuple) and any(hasattr(item, "detach") for item in values[:1]):
        values = list(map(as_numpy, values))
    return np.asarray(values)


def as_array(values: object, name: str) -> Any:
    """A JAX array as it is, and anything else as NumPy, whose int64 is not narrowed."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        return jnp.asarray(values)
    array = values if isinstance(values, jax.Array) else as_numpy(values)
    if array.dtype != bool and not jnp.issubdtype(array.dtype, jnp.number):
        hint = " hierarchy.index(name) gives a name's id." if "label" in name else ""
        raise InputError(f"{name} must hold numbers, not values of type {array.dtype}.{hint}")
    return array


def value_range(values: Array) -> tuple[float, float] | None:
    """The least and the greatest value, or None if they cannot be known."""
    if isinstance(values, jax.core.Tracer) or values.size == 0:
        return None
    with jax.ensure_compile_time_eval():
        return values.min().item(), values.max().item()


def check_number(value: object, name: str, *, low: float = -np.inf, high: float = np.inf) -> Any:
    """One finite number within bounds, which may be traced."""
    array = as_array(value, name)
    if array.ndim:
        raise InputError(f"{name} must be one number, but has shape {array.shape}.")
    if isinstance(array, jax.core.Tracer):
        return array
    number = float(array)
    if not (np.isfinite(number) and low <= number <= high):
        raise InputError(f"{name} must be a finite number from {low:g} to {high:g}, not {number}.")
    return number


def check_implementation(implementation: str) -> None:
    """Refuses all but a loss's fast kernel and its reference formula."""
    check_choice(implementation, ("auto", "reference"), "implementation")


def check_hierarchy(hierarchy: object) -> None:
    """Refuses what is not a hierarchy, such as its path or one of its levels."""
    if not isinstance(hierarchy, Hierarchy):
        raise InputError(
            f"Expected a Hierarchy, such as load_hierarchy returns, not {type(hierarchy).__name__}."
        )
    _check_order(hierarchy._graph.is_ordered, hierarchy.classes[0])


def check_level(level: object) -> None:
    """Refuses what is not a level, such as its number or the whole hierarchy."""
    if not isinstance(level, Level):
        raise InputError(
            f"Expected a Level, such as hierarchy.levels[1], not {type(level).__name__}."
        )
    _check_order(level._is_ordered, level._node_names[0])


def _check_order(is_ordered: bool, first: str) -> None:
    if not is_ordered:
        raise InputError(
            "This taxonomy does not number its classes, so nothing says which score belongs to "
            "which class. Load it with classes=[...] in the order of your logits, with "
            f"classes='sorted', or with classes='file' for its own order, from {first!r} on."
        )


def in_class_order(scores: object, owner: Hierarchy | Level, name: str) -> object:
    """A data frame's columns in the order of the classes, if they are named after them."""
    if not hasattr(scores, "columns") or list(scores.columns) == [*range(len(scores.columns))]:
        return scores
    count = owner.num_classes
    if isinstance(owner, Level):  # It knows the names of the classes, and nothing above them.
        names, no_edges = owner._node_names[:count], np.zeros((0, 2), np.int32)
        index = LabelIndex(names, names, np.ones(count, bool), Topology(count, no_edges))
    else:
        index = index_of(owner)
    headings = list(scores.columns)
    if all(isinstance(heading, str) for heading in headings):
        headings = without_affixes(headings, index.knows)
    candidates = map(index.candidates, headings)
    found = [nodes[0] if len(nodes) == 1 and nodes[0] < count else -1 for nodes in candidates]
    if max(found) < 0:  # Such as logit_0, logit_1, ...
        return scores
    if sorted(k for k in found if k >= 0) != [*range(count)]:
        counts = np.bincount([k for k in found if k >= 0], minlength=count)
        odd = int(np.argmax(counts != 1))
        raise InputError(
            f"The columns of {name} are named after classes, so each class needs one, but "
            f"{index.names[odd]!r} has {counts[odd]}."
        )
    ordered = np.asarray(scores)[:, np.argsort(found)[-count:]]
    return ordered.astype(np.float64) if ordered.dtype == object else ordered  # Beside ids.


def check_scores(scores: ArrayLike, owner: Hierarchy | Level, name: str) -> Array:
    """An array with one score per class along its last axis."""
    array, num_classes = as_array(in_class_order(scores, owner, name), name), owner.num_classes
    if array.shape[-1:] != (num_classes,):
        hint = "classes= in load_hierarchy sets the classes and their order."
        if array.shape[-1:] == (num_classes + 1,):
            hint += " If the last column is background, use hierarchy.with_background()."
        elif num_classes in array.shape:
            hint = "Move the class axis to the end."
        raise InputError(
            f"{name} has shape {array.shape}, but its last axis must hold the hierarchy's "
            f"{num_classes} classes. {hint}"
        )
    return array


def check_probabilities(probs: ArrayLike, owner: Hierarchy | Level, name: str = "probs") -> Any:
    """Scores that lie between 0 and 1."""
    array = check_scores(probs, owner, name)
    bounds = value_range(array)
    if bounds and (bounds[0] < -_ROUNDING or bounds[1] > 1 + _ROUNDING):
        raise InputError(
            f"{name} must be probabilities, but runs from {bounds[0]:.3g} to {bounds[1]:.3g}. "
            "If these are logits, apply jax.nn.softmax or jax.nn.sigmoid first."
        )
    return array


def count_labels(hierarchy: Hierarchy, coarse_labels: bool) -> int:
    """How many ids a label may take, -1 aside."""
    return hierarchy.num_nodes if coarse_labels else hierarchy.num_classes


def check_labels(
    labels: ArrayLike, shape: tuple[int, ...], num_ids: int, name: str = "labels"
) -> Array:
    """Integer ids of the given shape, each -1 or below `num_ids`."""
    array = as_array(labels, name)
    if array.shape != shape:
        raise InputError(
            f"{name} has shape {array.shape}, but one id per example needs shape {shape}."
        )
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise InputError(f"{name} must be integer ids, not {array.dtype}. Use .astype(int).")
    bounds = value_range(array)
    if bounds and (bounds[0] < -1 or bounds[1] >= num_ids):
        raise InputError(
            f"{name} holds the id {bounds[0] if bounds[0] < -1 else bounds[1]}, but ids run from 0 "
            f"to {num_ids - 1}, with -1 for no class. Map a data set's own ids to positions in "
            "hierarchy.classes. An inner node needs coarse_labels=True, where that is offered."
        )
    return array.astype(np.int32)


def check_level_weights(
    weights: Weights, hierarchy: Hierarchy, name: str = "level_weights"
) -> Array:
    """One finite number per level from level 0 up, for no more levels than there are."""
    array = as_array(weights, name)
    if array.ndim != 1 or not array.size:
        raise InputError(
            f"{name} needs one number per level, such as (0.7, 0.3), but has shape {array.shape}."
        )
    if len(array) > len(hierarchy.levels):
        raise InputError(
            f"{name} has {len(array)} entries, but the hierarchy has only "
            f"{len(hierarchy.levels)} levels (the root is not one)."
        )
    bounds = value_range(array)
    if bounds and not np.isfinite(bounds).all():
        raise InputError(f"{name} must be finite, but is {array.tolist()}.")
    return array


def nan_unless(valid: jax.Array) -> jax.Array:
    """0 where valid and NaN elsewhere. Adding this costs less memory than selecting a NaN."""
    return jnp.where(valid, 0.0, jnp.nan)


def flag_bad_labels(labels: jax.Array, num_ids: int) -> jax.Array:
    """NaN for the ids that `check_labels` would have refused, had they been concrete."""
    return nan_unless((labels >= -1) & (labels < num_ids))


def check_tree_inputs(
    logits: ArrayLike,
    labels: ArrayLike,
    hierarchy: Hierarchy,
    name: str,
    *,
    coarse_labels: bool = False,
) -> tuple[Array, Array]:
    """The logits and the label ids of the loss `name`, which is defined on trees only."""
    check_hierarchy(hierarchy)
    hierarchy.require_tree(name)
    scores = check_scores(logits, hierarchy, "logits")
    return scores, check_labels(labels, scores.shape[:-1], count_labels(hierarchy, coarse_labels))
