"""Which examples make up each batch, and the Grain pipeline that loads them ahead of time.

A batch depends on the seed and the step alone. So a run resumes by starting at its step, and the
number of devices, hosts or threads changes nothing.
"""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import jax
import numpy as np

T = TypeVar("T")

Batch = dict[str, Any]  # Arrays by name. The inputs of a custom source may be a tree of them.

_ORDER, _PER_EXAMPLE = 0, 2  # Independent random streams. Other numbers would change every run.
_MAX_THREADS = 64  # Each holds a batch, and more would only queue for the interpreter lock.


@dataclasses.dataclass(frozen=True)
class BatchRequest:
    """The examples of one global batch, and the share of them that this host loads."""

    all_indices: np.ndarray
    share: slice = dataclasses.field(default_factory=lambda: slice(None))
    training: bool = False
    seed: int = 0
    step: int = 0

    @property
    def indices(self) -> np.ndarray:
        """The examples to load."""
        return self.all_indices[self.share]

    def uniform(self, count: int) -> np.ndarray:
        """`count` draws in [0, 1) for each example to load, by its index into the global batch."""
        rng = np.random.default_rng([self.seed, _PER_EXAMPLE, self.step])
        return rng.random((len(self.all_indices), count))[self.share]


class Examples(Protocol):
    """A data set that loads a batch at a time. Several threads call it at once."""

    @property
    def groups(self) -> np.ndarray | None:
        """An integer per example, such as its orientation, that a batch should have in common."""

    def __len__(self) -> int: ...

    def load(self, request: BatchRequest) -> Batch:
        """NumPy arrays with one row for each of `request.indices`."""


def training_batches(
    examples: Examples, batch_size: int, *, seed: int, steps: range, threads: int = 0
) -> contextlib.AbstractContextManager[Iterator[Batch]]:
    """This host's share of the batch of each step, with each example's `position` in the whole."""
    share = _host_share(batch_size)
    steps_per_epoch = math.ceil(len(examples) / batch_size)

    @functools.lru_cache(maxsize=2)
    def epoch_batches(epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed, _ORDER, epoch])
        # The last batch is filled up from the first, so every epoch shows every example.
        order = np.resize(rng.permutation(len(examples)), steps_per_epoch * batch_size)
        return rng.permutation(_grouped(order, examples).reshape(-1, batch_size))

    def load(step: int) -> Batch:
        epoch, position = divmod(step, steps_per_epoch)
        request = BatchRequest(epoch_batches(epoch)[position], share, True, seed, step)
        return examples.load(request) | {"position": np.arange(batch_size, dtype=np.int32)[share]}

    return _prefetch(load, steps, threads)


def evaluation_batches(
    examples: Examples, batch_size: int, *, threads: int = 0, whole: bool = False
) -> contextlib.AbstractContextManager[Iterator[tuple[np.ndarray, Batch]]]:
    """Every example once, as the indices of a global batch and this host's share (or the `whole`).

    The last batch is padded to full size, so it has more rows than indices.
    """
    share = slice(None) if whole else _host_share(batch_size)
    order = _grouped(np.arange(len(examples)), examples)

    def load(start: int) -> tuple[np.ndarray, Batch]:
        indices = order[start : start + batch_size]
        return indices, examples.load(BatchRequest(np.resize(indices, batch_size), share))

    return _prefetch(load, range(0, len(order), batch_size), threads)


def relabel(labels: np.ndarray, node_ids: np.ndarray) -> np.ndarray:
    """A source's labels as node ids, with -1 left as it is."""
    return np.where(labels < 0, -1, node_ids[labels]).astype(np.int32)


def _grouped(order: np.ndarray, examples: Examples) -> np.ndarray:
    groups = examples.groups
    return order if groups is None else order[np.argsort(groups[order], kind="stable")]


def _host_share(batch_size: int) -> slice:
    size = batch_size // jax.process_count()
    return slice(jax.process_index() * size, (jax.process_index() + 1) * size)


def usable_cores() -> int:
    """Slurm and containers may grant a process few of the machine's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _prefetch(load: Callable[[int], T], keys: range, threads: int) -> Iterator[Iterator[T]]:
    import grain  # Answering one image does without it.

    # Threads suffice: Pillow and NumPy release the interpreter lock, and start at once.
    threads = threads or min(usable_cores(), _MAX_THREADS)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
    dataset = grain.MapDataset.range(keys.start, keys.stop, keys.step).map(load)
    with contextlib.closing(iter(dataset.to_iter_dataset(options))) as batches:
        yield batches
