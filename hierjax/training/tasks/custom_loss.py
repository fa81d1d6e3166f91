"""A classifier's custom loss, which sees the whole global batch on every device."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hierjax import devices
from hierjax.errors import InputError
from hierjax.training.tasks.part_checks import check_losses, shape_of

Terms = dict[str, jax.Array]

_SHARED = -1  # In place of an axis, for an output that has no row per example.
_LOGGED_NAMES = ("loss", "gradient_norm", "learning_rate", "examples_per_second", "steps", "stop")


def example_axes(outputs: object, doubled: object, count: int) -> object:
    """The axis of the examples in each output, given its shapes for `count` and twice as many."""

    def axis_of(path: jax.tree_util.KeyPath, small: jax.Array, large: jax.Array) -> int:
        axes = [axis for axis, size in enumerate(small.shape) if large.shape[axis] != size]
        is_per_example = len(axes) == 1 and small.shape[axes[0]] == count
        if axes and not is_per_example:
            raise InputError(
                f"config.model gives outputs{jax.tree_util.keystr(path)} of shape {small.shape} "
                f"for {count} examples, so those of several devices cannot be joined. Give one row "
                "per example, with views on a further axis, and compare examples in config.loss."
            )
        return axes[0] if is_per_example else _SHARED

    return jax.tree.map_with_path(axis_of, outputs, doubled)


def gather_outputs(outputs: object, axes: object) -> object:
    """Inside `pmap`: the outputs of all devices. One without examples is averaged over them.

    Every device then computes the same loss, so the mean of their gradients is its gradient.
    """

    def gather(output: jax.Array, axis: int) -> jax.Array:
        if axis != _SHARED:
            return jax.lax.all_gather(output, devices.AXIS, axis=axis, tiled=True)
        return devices.pmean(output) if jnp.issubdtype(output.dtype, jnp.inexact) else output

    return jax.tree.map(lambda x, axis: gather(jnp.asarray(x), axis), outputs, axes)


def split_result(result: Any, labels: object) -> tuple[jax.Array, Terms]:
    """Splits the result of `config.loss` into the loss and the terms to log, and checks both."""
    has_terms = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
    losses, terms = result if has_terms else (result, {})
    if not (isinstance(losses, jax.Array) and losses.shape == ()):
        check_losses(losses, labels, " It may also give a scalar, or a pair (loss, {name: term}).")
    if not jnp.issubdtype(losses.dtype, jnp.floating):
        raise InputError(f"config.loss must give floats, but gives {losses.dtype}.")
    for name, term in terms.items():
        if not isinstance(name, str) or name in _LOGGED_NAMES:
            raise InputError(f"config.loss gives the term {name!r}. Choose another name, as text.")
        if not isinstance(term, jax.Array | np.ndarray | np.number | int | float):
            raise InputError(f"config.loss must give numbers for {name!r}, not {shape_of(term)}.")
    return losses, {name: jnp.mean(term, dtype=jnp.float32) for name, term in terms.items()}
