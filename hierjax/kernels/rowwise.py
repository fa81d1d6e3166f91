"""Turns a kernel that computes its gradient analytically into a differentiable loss.

Autodiff would keep several arrays of the logits' size. A kernel keeps one, the gradient, and on a
CPU it can run on a few rows at a time, so that everything else stays in the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from hierjax.checks import widen
from hierjax.sharding import compiler_shards

T = TypeVar("T")
Tree = TypeVar("Tree")

# (logits [n, K], labels [n, ...], *settings) -> (loss [n], its gradient [n, K])
Kernel = Callable[..., tuple[jax.Array, jax.Array]]


def rowwise_loss(kernel: Kernel, logits: jax.Array, labels: jax.Array, *settings: Any) -> jax.Array:
    """The kernel's loss on logits [..., K]. It is differentiable in the settings too."""
    if logits.ndim > 2 and compiler_shards():
        # Merging two sharded axes would move rows between devices.
        return jax.vmap(lambda *rows: rowwise_loss(kernel, *rows, *settings))(logits, labels)

    def value(logits: jax.Array, labels: jax.Array, *settings: Any) -> jax.Array:
        return kernel(logits, labels, *settings)[0]

    loss = jax.custom_jvp(value)

    @functools.partial(loss.defjvp, symbolic_zeros=True)
    def loss_jvp(
        primals: tuple[Any, ...], tangents: tuple[Any, ...]
    ) -> tuple[jax.Array, jax.Array]:
        result, gradient = kernel(*primals)
        result_tangent = jnp.zeros_like(result)
        if not isinstance(tangents[0], SymbolicZero):
            result_tangent = (gradient * tangents[0]).sum(-1)
        for argnum, tangent in enumerate(tangents[1:], start=1):
            if isinstance(tangent, jax.Array):
                result_tangent += _partial_jvp(value, primals, argnum, tangent)
        return result, result_tangent

    batch = logits.shape[:-1]
    rows = widen(logits).reshape(-1, logits.shape[-1])
    labels = labels.reshape(rows.shape[0], *labels.shape[len(batch) :])
    return loss(rows, labels, *settings).reshape(batch)


def _partial_jvp(
    function: Callable[..., jax.Array], args: tuple[Any, ...], argnum: int, tangent: jax.Array
) -> jax.Array:
    def partial_function(arg: jax.Array) -> jax.Array:
        return function(*args[:argnum], arg, *args[argnum + 1 :])

    return jax.jvp(partial_function, (args[argnum],), (tangent,))[1]


def map_rows(
    function: Callable[..., T], rows_per_chunk: int, *arrays: jax.Array, rows_last: bool = False
) -> T:
    """Applies a function of rows: on a CPU a chunk at a time, and elsewhere all at once.

    With `rows_last`, the function takes and gives transposed arrays.
    """

    def transposed(arrays: Tree) -> Tree:
        return jax.tree.map(jnp.transpose, arrays) if rows_last else arrays

    def at_once(*arrays: jax.Array) -> T:
        return transposed(function(*transposed(arrays)))

    num_rows = arrays[0].shape[0]
    # A power of two fills whole vector registers, and divides the usual batch sizes.
    size = 1 << (max(rows_per_chunk, 1).bit_length() - 1)
    # A symbolic batch has no known chunks, and those of a sharded one be gathered.
    if jax.export.is_symbolic_dim(num_rows) or num_rows < 2 * size or compiler_shards():
        return at_once(*arrays)
    size = next((even for even in range(size, 2 * size, 8) if num_rows % even == 0), size)
    starts = np.arange(0, num_rows, size)
    jitted = jax.jit(function)  # Traced once, for its shapes and for the loop.

    def split(array: jax.Array) -> jax.Array:
        padding = [(0, -num_rows % size)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(-1, size, *array.shape[1:])

    def step(results: T, inputs: tuple[Any, list[jax.Array]]) -> tuple[T, None]:
        start, chunk = inputs
        chunk = transposed(_materialise(jitted(*_materialise(transposed(chunk), start)), start))
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, chunk), None

    def in_chunks(*arrays: jax.Array) -> T:
        def allocate(like: jax.Array) -> jax.Array:
            return jnp.zeros_like(like, shape=(len(starts) * size, *like.shape[1:]))

        # Only the shapes are used. The results are filled in place, since allocating is slow.
        sample = transposed(jitted(*transposed([array[:size] for array in arrays])))
        buffers = jax.tree.map(allocate, sample)
        results, _ = jax.lax.scan(step, buffers, (starts, [split(array) for array in arrays]))
        return jax.tree.map(lambda result: result[:num_rows], results)

    return jax.lax.platform_dependent(*arrays, cpu=in_chunks, default=at_once)


def _materialise(arrays: T, start: jax.Array) -> T:
    """Forces XLA to store the arrays, by a branch that is always taken.

    XLA would otherwise fuse a transposition into its neighbours, which then do not vectorise. On a
    CPU it ignores `optimization_barrier`.
    """
    return jax.lax.cond(start >= 0, lambda: arrays, lambda: jax.tree.map(jnp.zeros_like, arrays))
