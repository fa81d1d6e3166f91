"""The estimators' network: a perceptron on dense or sparse rows, padded to one of a few shapes.

A compile costs more than training a small network, so inputs, outputs and rows are padded. Padding
changes no result: spare inputs are 0, and spare classes have a bias that no softmax notices.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special

from hierjax.estimators.column_reader import Matrix

Layers = list[tuple[np.ndarray, np.ndarray]]  # A kernel and a bias for each layer.
_Entries = tuple[jax.Array, ...]  # The rows, columns and values of a sparse matrix.

_TILE_ROWS, _TILES = 256, 16  # Of a call that predicts.
_PARTS = 32
_SPARE_BIAS = -1e9
_LOG_FLOOR = -60.0  # Keeps products of probabilities above float32's underflow.


class SparseRows(NamedTuple):
    """A batch of `size` rows as its entries. Spare entries have the value 0."""

    rows: jax.Array
    columns: jax.Array
    values: jax.Array
    size: int

    def __matmul__(self, kernel: np.ndarray | jax.Array) -> jax.Array:
        return _product(kernel, (self.rows, self.columns, self.values), self.size, len(kernel))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _product(dense: jax.Array, entries: _Entries, height: int, width: int) -> jax.Array:
    """A sparse [height, width] matrix times `dense`, in parts that each take little memory."""

    def add(total: jax.Array, part: _Entries) -> tuple[jax.Array, None]:
        rows, columns, values = part
        return total.at[rows].add(values[:, None] * dense[columns]), None

    parts = tuple(array.reshape(math.gcd(len(array), _PARTS), -1) for array in entries)
    return jax.lax.scan(add, jnp.zeros((height, dense.shape[1]), dense.dtype), parts)[0]


def _transposed_product(
    height: int, width: int, entries: _Entries, cotangent: jax.Array
) -> tuple[jax.Array, None]:
    rows, columns, values = entries
    return _product(cotangent, (columns, rows, values), width, height), None


_product.defvjp(lambda *args: (_product(*args), args[1]), _transposed_product)


def forward(
    layers: Layers, inputs: jax.Array | SparseRows, kept: jax.Array | None = None
) -> jax.Array:
    """The logits. `kept` [rows, hidden units] scales the hidden units, for dropout."""
    (kernel, bias), *others = layers
    with jax.default_matmul_precision("highest"):
        x = inputs @ kernel + bias
        for kernel, bias in others:
            x = jax.nn.silu(x)
            if kept is not None:
                x, kept = x * kept[:, : len(kernel)], kept[:, len(kernel) :]
            x = x @ kernel + bias
    return x


def initial_layers(sizes: Sequence[int], rng: np.random.Generator) -> Layers:
    """LeCun's initialisation, drawn on the host so that it does not depend on the padding."""
    return [
        (rng.standard_normal((m, n), np.float32) / m**0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(sizes)
    ]


def padded_size(size: int, *, at_least: int = 1) -> int:
    """Rounds up to three significant bits, which wastes at most a quarter."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return max(at_least, -(-size // unit) * unit)


def padded_width(count: int) -> int:
    return padded_size(count, at_least=16)


def pad(array: np.ndarray, shape: Sequence[int], fill: float = 0.0) -> np.ndarray:
    """The array in the leading corner of a larger one."""
    padded = np.full(shape, fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def layer_sizes(layers: Layers) -> list[int]:
    return [layers[0][0].shape[0], *(len(bias) for _, bias in layers)]


def pad_layers(layers: Layers, outputs: int) -> Layers:
    inputs, *hidden, _ = layer_sizes(layers)
    shapes = itertools.pairwise([padded_width(inputs), *hidden, padded_width(outputs)])
    return [
        (pad(kernel, shape), pad(bias, shape[1:], _SPARE_BIAS))
        for (kernel, bias), shape in zip(layers, shapes, strict=True)
    ]


def crop_layers(layers: Layers, sizes: Sequence[int]) -> Layers:
    return [
        (kernel[:m, :n].copy(), bias[:n].copy())
        for (kernel, bias), (m, n) in zip(layers, itertools.pairwise(sizes), strict=True)
    ]


@functools.partial(jax.jit, static_argnames="normalised")
def prediction_step(layers: Layers, inputs: jax.Array, normalised: bool) -> jax.Array:
    """[tiles, rows, outputs], for a network and some rows on each tile."""
    logits = jax.vmap(forward)(layers, inputs)
    return jnp.maximum(jax.nn.log_softmax(logits), _LOG_FLOOR) if normalised else logits


def logits_of(layers: Layers, features: Matrix) -> np.ndarray:
    """One network's logits for dense or sparse rows."""
    if sparse.issparse(features):  # Their first layer takes less time here than a compile would.
        (kernel, bias), *layers = layers
        if not layers:
            return features @ kernel + bias
        features = features @ kernel + bias
        features *= special.expit(features)
    return outputs([layers], features, [np.arange(len(features))], normalised=False)[0]


def outputs(
    networks: Sequence[Layers],
    features: np.ndarray,
    rows: Sequence[np.ndarray],
    *,
    normalised: bool = True,
) -> list[np.ndarray]:
    """Each network's log-softmax, or else its logits, for its `rows` of `features`.

    Their rows are cut into tiles, and a call takes the next tiles, whichever networks they are for.
    All calls are under way before the first result is fetched.
    """
    counts = [layer_sizes(layers)[-1] for layers in networks]
    widths = [padded_width(1 << (count - 1).bit_length()) for count in counts]  # Few compiles.
    count, height = _TILES, _TILE_ROWS
    if len(networks) == 1:  # One tall tile saves copies of the weights.
        count, height = 1, _TILE_ROWS * (_TILES if len(rows[0]) > 4 * _TILE_ROWS else 1)
    calls = []
    for width in set(widths):
        padded = {k: pad_layers(x, width) for k, x in enumerate(networks) if widths[k] == width}
        tiles = [(k, start) for k in padded for start in range(0, len(rows[k]), height)]
        for first in range(0, len(tiles), count):
            some = tiles[first : first + count]
            inputs = np.zeros((count, height, padded_width(features.shape[1])), np.float32)
            for tile, (k, start) in zip(inputs, some, strict=False):
                chosen = features[rows[k][start : start + height]]
                tile[: len(chosen), : chosen.shape[1]] = chosen
            owners = np.resize([k for k, _ in some], count)
            layers = jax.tree.map(lambda *x: np.stack(x), *(padded[k] for k in owners))
            calls.append((some, prediction_step(layers, inputs, normalised)))
    found = [np.empty((len(x), size), np.float32) for x, size in zip(rows, counts, strict=True)]
    for some, result in calls:
        for tile, (k, start) in zip(np.asarray(result), some, strict=False):
            found[k][start : start + height] = tile[: len(rows[k]) - start, : counts[k]]
    return found


def blocks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def packed(networks: Iterable[Layers]) -> np.ndarray:
    """All weights as one vector, because a checkpoint costs time per array."""
    return np.concatenate([array.ravel() for array in jax.tree.leaves(list(networks))])


def unpacked(weights: np.ndarray, sizes: Iterable[Sequence[int]]) -> Iterator[Layers]:
    """The inverse of `packed`, given the `layer_sizes` of each network."""
    for widths in sizes:
        layers = []
        for m, n in itertools.pairwise(widths):
            kernel, bias, weights = np.split(weights, [m * n, m * n + n])
            layers.append((kernel.reshape(m, n), bias))
        yield layers
