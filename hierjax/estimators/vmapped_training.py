"""Trains small networks side by side: one `vmap` on each local device."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.metrics import pairwise_distances_argmin_min

from hierjax import devices
from hierjax.data.holdout.draw import hold_out
from hierjax.errors import InputError
from hierjax.estimators import mlp
from hierjax.estimators.column_reader import Matrix
from hierjax.estimators.mlp import Layers, SparseRows

Loss = Callable[[jax.Array, jax.Array], jax.Array]  # Of padded logits and labels. Hashable.
State = tuple[Layers, optax.OptState]

_SEGMENT_STEPS = 100  # The most steps between two visits to the host.
_SPARSE_SEGMENT_STEPS = 5  # Sparse batches travel whole, and not as row numbers.
_MIN_SEGMENTS = 25  # Each shows a job's `watch` one batch.
_NOISE_ROWS = 4096
_WARMUP_SHARE = 0.05
_PROBES = 256


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    targets = jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits, targets)


class WeightedRows(NamedTuple):
    features: Matrix  # Encoded and scaled.
    labels: np.ndarray  # One id per row, or a row of them that is padded with -1.
    weights: np.ndarray  # All positive.
    groups: np.ndarray | None = None  # Rows of one group stay on one side of any hold-out.

    def hold_out(self, share: float, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows to train trials on and to score them on, unless there are too few groups."""
        strata = self.labels if self.labels.ndim == 1 else np.zeros(len(self.labels))
        try:
            return hold_out(strata, share, seed, self.groups)
        except InputError:
            return None


@dataclasses.dataclass(frozen=True)
class Optimization:
    """How every network of an ensemble is trained."""

    steps: int
    batch_size: int
    learning_rate: float
    loss: Loss = cross_entropy


class Regularisation(NamedTuple):
    """Regularisation hyperparameters."""

    weight_decay: float = 0.0  # AdamW's, times the rate and the steps. On sparse rows, 1 / C.
    noise: float = 0.0  # The scale of Gaussian noise on dense inputs.
    dropout: float = 0.0  # The share of hidden units that is dropped.


@dataclasses.dataclass
class Job:
    """One network to train. All its randomness is in `rng`, so other jobs do not affect it."""

    layers: Layers
    rows: np.ndarray
    labels: np.ndarray  # For each of `rows`.
    weights: np.ndarray
    regularisation: Regularisation
    rng: np.random.Generator
    watch: Callable[[np.ndarray], None] | None = None  # Gets the softmax of some batches.


class Data(NamedTuple):
    """What all jobs share. Drawing fresh noise would cost more than a step of a wide network."""

    features: np.ndarray | None = None  # [rows, inputs], unless they are sparse
    noise: np.ndarray | None = None  # [_NOISE_ROWS, inputs], normal
    dropout_draws: np.ndarray | None = None  # [_NOISE_ROWS, hidden units], uniform


class Segment(NamedTuple):
    """The batches of some steps. `length` of them are real, so one compile serves any run."""

    rows: np.ndarray  # [steps, batch] row numbers
    labels: np.ndarray  # [steps, batch, ...]
    noise_rows: np.ndarray  # [steps, batch]
    learning_rates: np.ndarray  # [steps]
    regularisation: Regularisation  # With the decay of one step, or the penalty of one row.
    entries: tuple[np.ndarray, ...] = ()  # The three [steps, entries] arrays of `SparseRows`


class Fitter:
    """Keeps features on every local device, and trains networks on them."""

    def __init__(
        self, features: Matrix, rng: np.random.Generator, *, dropout_units: int = 0
    ) -> None:
        data = Data()
        self._sparse = None if isinstance(features, np.ndarray) else features
        self._entries = 0  # The capacity of a sparse batch. It only grows, to avoid compiles.
        if isinstance(features, np.ndarray):
            count, columns = features.shape
            inputs = mlp.padded_width(columns)
            noise = rng.standard_normal((_NOISE_ROWS, columns), np.float32)
            data = Data(
                mlp.pad(features, (mlp.padded_size(count, at_least=2048), inputs)),
                mlp.pad(noise, (_NOISE_ROWS, inputs)),
            )
        if dropout_units:
            data = data._replace(dropout_draws=rng.random((_NOISE_ROWS, dropout_units), np.float32))
        self._data = devices.replicate(data)

    def train(self, jobs: Sequence[Job], optimization: Optimization) -> list[Layers]:
        """Each job's layers after a round of AdamW, on batches drawn in proportion to `weights`."""
        progress = (np.arange(optimization.steps) + 0.5) / optimization.steps
        rise_and_fall = np.minimum(progress / _WARMUP_SHARE, 1) * (1 - progress)
        length = min(_SEGMENT_STEPS, math.ceil(optimization.steps / _MIN_SEGMENTS))
        rates = optimization.learning_rate * rise_and_fall
        copies = jax.local_device_count()
        slots = copies * mlp.padded_size(math.ceil(len(jobs) / copies))

        def stack(*arrays: np.ndarray) -> np.ndarray:
            return np.stack([*arrays, *arrays[-1:] * (slots - len(arrays))])

        def unstack(array: jax.Array) -> np.ndarray:
            return np.reshape(np.asarray(array), (-1, *array.shape[2:]))

        sizes = [mlp.layer_sizes(job.layers) for job in jobs]
        outputs = max(size[-1] for size in sizes)
        state = _initial_state(
            jax.tree.map(stack, *(mlp.pad_layers(job.layers, outputs) for job in jobs)), slots
        )

        is_watched = any(job.watch for job in jobs)
        steps = _on_devices(optimization.loss, is_watched)
        capacity = _SEGMENT_STEPS
        if self._sparse is not None:
            capacity = length = _SPARSE_SEGMENT_STEPS
        for part in mlp.blocks(rates.astype(np.float32), length):
            drawn = [self._draw(job, part, optimization, capacity) for job in jobs]
            segments = jax.tree.map(stack, *map(self._with_entries, drawn))
            count = devices.replicate(np.int32(len(part)))
            state, probs = steps(state, devices.shard(segments), count, self._data)
            for index, job in enumerate(jobs):
                if job.watch is not None:
                    job.watch(unstack(probs)[index, :, : sizes[index][-1]])

        layers = jax.tree.map(unstack, state[0])
        del state  # The moments make room for a copy.
        return [
            mlp.crop_layers([(kernel[index], bias[index]) for kernel, bias in layers], size)
            for index, size in enumerate(sizes)
        ]

    def _draw(
        self, job: Job, rates: np.ndarray, optimization: Optimization, capacity: int
    ) -> Segment:
        """Systematic sampling: each row comes up as often as its weight says, give or take one."""
        shape = (len(rates), optimization.batch_size)
        cumulative = np.cumsum(job.weights)
        ends = np.floor(cumulative / cumulative[-1] * math.prod(shape) + job.rng.random())
        picks = np.repeat(np.arange(len(ends)), np.diff(ends.astype(int), prepend=0))
        picks = job.rng.permutation(picks).reshape(shape)
        batches = (job.rows[picks], job.labels[picks], job.rng.integers(_NOISE_ROWS, size=shape))
        rows, labels, noise_rows = (
            np.resize(batch.astype(np.int32), (capacity, *batch.shape[1:])) for batch in batches
        )
        divisor = optimization.learning_rate * optimization.steps
        if self._sparse is not None:
            divisor = len(job.rows)
            needed = int((self._sparse.indptr[rows + 1] - self._sparse.indptr[rows]).sum(1).max())
            if needed > self._entries:
                self._entries = mlp.padded_size(needed + needed // 8)
        decay, *others = job.regularisation
        regularisation = Regularisation(*np.array([decay / divisor, *others], np.float32))
        return Segment(rows, labels, noise_rows, mlp.pad(rates, (capacity,)), regularisation)

    def _with_entries(self, segment: Segment) -> Segment:
        if self._sparse is None:
            return segment
        steps, size = segment.rows.shape
        drawn = self._sparse[segment.rows.ravel()].tocoo()
        step, row = np.divmod(drawn.row, size)
        offset = np.arange(drawn.nnz) - np.searchsorted(step, np.arange(steps))[step]
        entries = []
        for values, spare in ((row, size - 1), (drawn.col, 0), (drawn.data, 0)):
            dtype = np.float32 if values is drawn.data else np.int32
            entries.append(np.full((steps, max(self._entries, 1)), spare, dtype))
            entries[-1][step, offset] = values
        return segment._replace(entries=tuple(entries))


def _initial_state(layers: Layers, slots: int) -> State:
    """Stacked layers and their moments, on the devices. The host keeps no copy."""
    layers = jax.block_until_ready(devices.shard(layers))
    zeros = jax.tree.map(lambda array: np.zeros((slots, *array.shape[2:]), array.dtype), layers)
    return layers, devices.shard(optax.ScaleByAdamState(np.zeros(slots, np.int32), zeros, zeros))


def training_steps(
    loss: Loss, is_watched: bool, state: State, segment: Segment, length: jax.Array, data: Data
) -> tuple[State, jax.Array | None]:
    """Trains one network for `length` steps. If watched, it shows its softmax on the last batch."""
    decay, noise, dropout = segment.regularisation

    def logits(layers: Layers, step: jax.Array) -> jax.Array:
        draws, kept = segment.noise_rows[step], None
        inputs: jax.Array | SparseRows
        if data.features is None or data.noise is None:
            inputs = SparseRows._make([*(entries[step] for entries in segment.entries), len(draws)])
        else:
            inputs = jnp.asarray(data.features[segment.rows[step]] + noise * data.noise[draws])
        if data.dropout_draws is not None:
            kept = (data.dropout_draws[draws] >= dropout) / (1 - dropout)
        return mlp.forward(layers, inputs, kept)

    def objective(layers: Layers, step: jax.Array) -> jax.Array:
        return loss(logits(layers, step), segment.labels[step]).mean()

    def update(step: jax.Array, state: State) -> State:
        (layers, moments), rate = state, segment.learning_rates[step]
        grads = jax.grad(objective)(layers, step)
        if data.features is None:  # Decay beside Adam would favour rare words. A penalty does not.
            grads = [(g + decay * w, b) for (g, b), (w, _) in zip(grads, layers, strict=True)]
        else:
            layers = _decayed(layers, rate * decay)
        updates, moments = optax.scale_by_adam(b2=0.99).update(grads, moments)
        layers = jax.tree.map(lambda old, change: old - rate * change, layers, updates)
        return layers, moments

    state = jax.lax.fori_loop(jnp.zeros_like(length), length, update, state)
    return state, jax.nn.softmax(logits(state[0], length - 1)) if is_watched else None


def _decayed(layers: Layers, share: jax.Array) -> Layers:
    """AdamW's decay, but harder on the inputs that the network makes less use of than most.

    Tables have irrelevant columns, and this switches them off as a group lasso would.
    """
    if len(layers) == 1:  # A linear model is mostly for embeddings, whose columns all count.
        return [(kernel * jnp.maximum(1 - share, 0), bias) for kernel, bias in layers]
    use = jnp.linalg.norm(layers[0][0], axis=1, keepdims=True)
    typical = use.sum() / jnp.maximum(jnp.count_nonzero(use), 1)  # Spare inputs are 0.
    shares = [share * jnp.square(typical / (use + 1e-12)), *[share] * (len(layers) - 1)]
    return [
        (kernel * jnp.maximum(1 - lost, 0), bias)
        for (kernel, bias), lost in zip(layers, shares, strict=True)
    ]


@functools.lru_cache(maxsize=16)
def _on_devices(loss: Loss, is_watched: bool) -> Callable[..., tuple[State, jax.Array]]:
    steps = functools.partial(training_steps, loss, is_watched)
    return devices.pmap(jax.vmap(steps, in_axes=(0, 0, None, None)), donate=(0,))


def typical_gap(features: np.ndarray, rng: np.random.Generator) -> float:
    """The distance, per column, between a row and the nearest other one.

    Noise on this scale smooths scarce data much, and data that cover their space hardly at all.
    """
    order = rng.permutation(len(features))
    count = min(_PROBES, max(len(order) // 4, 1))
    _, gaps = pairwise_distances_argmin_min(features[order[:count]], features[order[count:]])
    return float(np.median(gaps)) / max(int(features.any(axis=0).sum()), 1) ** 0.5
