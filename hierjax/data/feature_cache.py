"""Frozen features, computed once for each example and kept in memory-mapped shards.

Each encoder has a folder in the cache. A shard is one `.npy` record with the fields `keys` and
`rows`. It is never changed, so any number of processes may share the folder.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import pathlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import numpy.typing as npt

from hierjax import devices
from hierjax.data import cache
from hierjax.errors import InputError
from hierjax.io.digests import digest
from hierjax.io.progress import progress
from hierjax.paths import cache_directory

# Shards grow with the work that is done, so they are few, and an interruption loses little.
_SHARD_ROWS = (512, 65_536)
_SHARD_SHARE = 1 / 8
_BYTES_IN_MEMORY = 1 << 27  # Less than this is copied, since one array is faster to index.

_log = logging.getLogger("hierjax")

Shard = tuple[np.ndarray, np.ndarray]  # The keys, and a row for each.


@dataclasses.dataclass(frozen=True, eq=False)
class ShardedRows:
    """A read-only float32 matrix whose rows are read when they are indexed.

    Attributes:
      blocks: Matrices, which may be memory-mapped.
      positions: The index of each row, counted through all the blocks.
    """

    blocks: Sequence[np.ndarray]
    positions: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.blocks[0].shape[1] if self.blocks else 0

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, indices: np.ndarray | slice) -> np.ndarray:
        positions, starts = self.positions[indices], np.cumsum([0, *map(len, self.blocks)])
        block_of = np.searchsorted(starts, positions, side="right") - 1
        rows = np.empty((len(positions), self.shape[1]), np.float32)
        for block in np.unique(block_of):
            is_here = block_of == block
            rows[is_here] = self.blocks[block][positions[is_here] - starts[block]]
        return rows

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def cached_features(
    encoder: str,
    keys: np.ndarray,
    compute: Callable[[np.ndarray], Iterable[np.ndarray]],
    unit: str,
) -> ShardedRows:
    """A row of features for each example. Only those that the cache lacks are computed.

    All hosts must call it together. They share the work, whether or not they share the cache.

    Args:
      encoder: A hexadecimal digest of all that the features depend on, apart from the example.
      keys: A uint64 digest of each example's content.
      compute: Given indices into `keys`, it yields their features in that order, in blocks of
        any number of rows. It must use the local devices only.
      unit: What an example is called in messages, such as "image".
    """
    kind = f"features/{encoder}"
    shards = list(_stored_shards(kind, keys))
    is_missing = np.max(devices.gather_from_hosts(_positions(shards, keys) < 0), axis=0)
    _, first = np.unique(keys, return_index=True)
    if (missing := np.sort(first[is_missing[first]])).size:
        known = f" The other {len(keys) - is_missing.sum():,} are cached." if shards else ""
        _log.info("Computing the features of %s %s(s).%s", f"{len(missing):,}", unit, known)
        for indices, rows in _computed(missing, compute, unit):
            _check_size(len(first) * (rows[0].nbytes + keys.itemsize))
            shards.append(_store_shard(kind, keys[indices], rows))
    features = ShardedRows([rows for _, rows in shards], _positions(shards, keys))
    if 4 * math.prod(features.shape) < _BYTES_IN_MEMORY:
        return ShardedRows([features[:]], np.arange(len(keys)))
    return features


def _computed(
    missing: np.ndarray, compute: Callable[[np.ndarray], Iterable[np.ndarray]], unit: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The indices and the features of one shard after another, on every host."""
    host, hosts = devices.host_position()
    done, (fewest, most) = 0, _SHARD_ROWS
    with progress("Features", len(missing), unit, is_aside=True, disable=host > 0) as bar:
        while done < len(missing):
            count = min(fewest * max(hosts, int(done * _SHARD_SHARE / fewest)), most)
            indices = missing[done : done + count]
            shares = np.resize(indices, (hosts, math.ceil(len(indices) / hosts)))
            blocks = []
            for block in compute(shares[host]):
                blocks.append(np.asarray(block, np.float32))
                bar.update(min(hosts * len(block), len(missing) - bar.n))
            rows = np.concatenate(devices.gather_from_hosts(np.concatenate(blocks)))
            yield indices, rows[: len(indices)]
            done += len(indices)


def _positions(shards: Sequence[Shard], keys: np.ndarray) -> np.ndarray:
    """Where each key is, counted through all the shards, or -1."""
    if not shards:
        return np.full(len(keys), -1)
    stored, first = np.unique(np.concatenate([x for x, _ in shards]), return_index=True)
    found = np.minimum(np.searchsorted(stored, keys), len(stored) - 1)
    return np.where(stored[found] == keys, first[found], -1)


def _stored_shards(kind: str, keys: np.ndarray) -> Iterator[Shard]:
    """The shards that hold any of these keys. A damaged one counts as absent."""
    wanted = np.sort(keys)
    with contextlib.suppress(OSError):
        for path in sorted(pathlib.Path(cache_directory(kind)).glob("*.npy")) if len(keys) else ():
            with contextlib.suppress(OSError, ValueError, EOFError):
                stored, rows = _open_shard(path)
                if (wanted.take(np.searchsorted(wanted, stored), mode="clip") == stored).any():
                    cache.mark_used(path)
                    yield stored, rows


def _open_shard(path: pathlib.Path) -> Shard:
    # A memory map keeps its file open, so small shards, which may be many, are read whole.
    record = np.load(path, mmap_mode="r" if path.stat().st_size > 1 << 19 else None)
    return record["keys"][0], record["rows"][0]


def _store_shard(kind: str, keys: np.ndarray, rows: np.ndarray) -> Shard:
    """The shard as it is mapped from its file or, if it cannot be stored, in memory."""
    record = np.empty(1, [("keys", "<u8", keys.shape), ("rows", "<f4", rows.shape)])
    record["keys"], record["rows"] = keys, rows
    path = cache.store(kind, f"{digest([keys])}.npy", functools.partial(np.save, arr=record))
    with contextlib.suppress(OSError):  # Another process may have needed the room.
        return _open_shard(path) if path else (keys, rows)
    return keys, rows


def _check_size(size: int) -> None:
    if size > (limit := cache.size_limit()):
        raise InputError(
            f"These features take {size / 1e9:.3g} GB, and the cache is limited to "
            f"{limit / 1e9:.3g} GB. Set {cache.LIMIT_VARIABLE}={math.ceil(2 * size / 1e9)}."
        )
