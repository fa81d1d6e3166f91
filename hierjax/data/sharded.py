"""Images or embeddings in shards, which are read an example at a time and never loaded whole.

The first start scans every shard once, each on one host, and caches its index: every example's
offset, label, digest and sketch. After that, a host fetches only the examples of its batches.
Parquet cannot give a single row, so a host copies such a shard's inputs to its cache at first use.
"""

import collections
import dataclasses
import functools
import io
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
from PIL import Image

from hierjax import devices
from hierjax.data import cache
from hierjax.data.batches import usable_cores
from hierjax.data.holdout import pictures
from hierjax.data.holdout.identities import hash_of
from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.digests import digest
from hierjax.io.images.image_files import load_image
from hierjax.io.images.shard_files import Record, Shard, decode_member
from hierjax.io.images.shard_layout import (
    ShardSpec,
    as_text,
    choose_fields,
    class_labels,
    shards_of,
)
from hierjax.io.progress import progress
from hierjax.io.resolve import report_reading
from hierjax.io.splits import split_column
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import cache_directory
from hierjax.settings.data import ImageDataSettings

Index = dict[str, np.ndarray]

_VERSION = 1  # Raise it when the same shard comes to give another index.
_SKETCH_WIDTH = 64  # Wider embeddings are compared through a random projection.
_copying: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
_log = logging.getLogger("hierjax")


@dataclasses.dataclass(frozen=True, eq=False)
class ShardedImages:
    """An `ImageSource`. For each example, `spans` has its shard, row, start and end."""

    shards: Sequence[Shard]
    spec: ShardSpec
    spans: np.ndarray
    labels: np.ndarray
    names: Sequence[str]
    columns: Mapping[str, Any]
    contents: np.ndarray
    sketches: np.ndarray

    @property
    def width(self) -> int:
        return self.spec.width

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "ShardedImages":
        arrays = {x: getattr(self, x)[rows] for x in ("spans", "labels", "contents", "sketches")}
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, **arrays)

    def read(
        self, index: int, at_least: int = 0, white_level: float = 0
    ) -> tuple[Image.Image, int]:
        image = load_image(self._fetch(index), at_least=at_least, white_level=white_level)
        return image, int(self.labels[index])

    def vectors(self, indices: np.ndarray) -> np.ndarray:
        return np.array([*map(self._fetch, indices)], np.float32).reshape(-1, self.width)

    def all_labels(self) -> np.ndarray:
        return self.labels

    def fingerprint(self) -> str:
        return digest([self.labels, self.contents])

    def _fetch(self, index: int) -> bytes | np.ndarray:
        number, row, start, end = self.spans[index].tolist()
        shard = self.shards[number]
        if shard.format == "array_record":
            value = shard.read_record(row)[self.spec.image_column]
        elif shard.format == "webdataset":
            value = decode_member(shard.read_span(start, end), "npy" if self.width else "")
        else:
            with _local_copy(shard, self.spec) as file:
                file.seek(start)
                value = file.read(end - start)
            value = np.frombuffer(value, np.float32) if self.width else value
        if hash_of(value.astype(np.float32) if self.width else value) != self.contents[index]:
            raise InputError(f"{shard.url} has changed since this run started. Start it again.")
        return value


def read_sharded(
    config: ImageDataSettings, taxonomy: TaxonomySource | None
) -> tuple[ShardedImages, ShardedImages | None]:
    """The examples to train on, and those to evaluate on unless some are to be held out."""
    shards = shards_of(config.train_split, config, is_training=True)
    train = _read_split(shards, config, taxonomy, ())
    name, evaluation = config.eval_split or "val", None
    if marked := split_column(train.columns, config.path):
        roles = marked[1]
        evaluation = train.take(roles == name) if name in roles else None
        train = train.take(roles == "train")
    if name == config.train_split:
        return train, train
    if name != "holdout" and (others := shards_of(name, config, is_training=False)):
        evaluation = _read_split(others, config, taxonomy, train.names)
    if evaluation is None and config.eval_split not in ("", "holdout"):
        raise InputError(f"{config.path} has no shard of the split {name!r}.")
    if evaluation is None and not config.eval_split:
        _log.info("No validation split, so %.0f%% is held out.", 100 * config.holdout)
    return train, evaluation


def _read_split(
    shards: Sequence[Shard],
    config: ImageDataSettings,
    taxonomy: TaxonomySource | None,
    spellings: Sequence[str],
) -> ShardedImages:
    spec = choose_fields(shards[0], config, taxonomy)
    indexes = [x for x in enumerate(_indexes(shards, spec, config.white_level)) if x[1]]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([index.pop(name) for _, index in indexes])

    numbers = np.concatenate([np.full(len(index["spans"]), n) for n, index in indexes])
    cells, of_cell = np.unique(joined("label"), return_inverse=True)
    if any(shard.class_names() != shards[0].class_names() for shard in shards[1:]):
        raise InputError(f"The shards beside {shards[0].url} number their classes differently.")
    texts = class_labels(cells.tolist(), shards[0], spec, config, taxonomy, spellings)
    names = sorted(set(texts) - {NO_LABEL})
    label_of = {name: label for label, name in enumerate(names)} | {NO_LABEL: -1}
    source = ShardedImages(
        shards,
        spec,
        np.c_[numbers, joined("spans")],
        np.array([label_of[text] for text in texts], np.int32)[of_cell],
        names,
        {name: joined(f"column{n}") for n, name in enumerate(spec.columns)},
        joined("contents"),
        joined("sketches"),
    )
    size = (source.spans[:, 3] - source.spans[:, 2]).sum()
    if shards[0].format == "parquet" and size > cache.size_limit():
        raise InputError(
            f"Parquet cannot be read a row at a time, so its {size / 1e9:,.1f} GB of inputs are "
            f"copied to the cache, which holds less. Raise {cache.LIMIT_VARIABLE}, or store the "
            "data as WebDataset tars or ArrayRecord, which are read in place."
        )
    report_reading(
        shards[0].url + (f" and {len(shards) - 1:,} more" if shards[1:] else ""),
        f"{shards[0].format}: {len(source):,} {'embeddings' if spec.width else 'images'} of "
        f"{len(names):,} classes, in {spec.image_column} with labels in {spec.label}",
    )
    return source


def _indexes(shards: Sequence[Shard], spec: ShardSpec, white_level: float) -> Iterator[Index]:
    """The index of every shard. The hosts take turns, and pass on what they found."""

    def index_of(shard: Shard) -> Index:
        key = digest([_VERSION, pictures.VERSION, shard, spec, float(white_level)])
        try:
            return cache.cached("shards", key, lambda: _scan(shard, spec, white_level))
        except InputError as error:  # The other hosts are waiting for an answer.
            return {"error": np.array(str(error))}

    host, hosts = devices.host_position()
    pool = ThreadPoolExecutor(usable_cores())
    try:
        scanned = pool.map(index_of, shards[host::hosts])
        with progress("Indexing", len(shards), "shard", is_aside=True) as bar:
            for first in range(0, len(shards), hosts):
                for index in _from_every_host(next(scanned, {}))[: len(shards) - first]:
                    if "error" in index:
                        raise InputError(str(index["error"]))
                    bar.update()
                    yield index
    finally:
        pool.shutdown(cancel_futures=True)


def _from_every_host(index: Index) -> list[Index]:
    if devices.host_position()[1] == 1:
        return [index]
    cache.write_arrays(archive := io.BytesIO(), index)
    sizes = devices.ask_every_host(archive.tell())
    padded = archive.getvalue().ljust(1 << max(sizes).bit_length(), b"\0")  # Few shapes compile.
    received = devices.gather_from_hosts(np.frombuffer(padded, np.uint8))
    return [
        dict(np.load(io.BytesIO(x[:n].tobytes()))) for x, n in zip(received, sizes, strict=True)
    ]


def _scan(shard: Shard, spec: ShardSpec, white_level: float) -> Index:
    found: dict[str, list[object]] = collections.defaultdict(list)
    end = 0
    for row, (record, value) in enumerate(_inputs(shard, spec)):
        start = end
        end += len(value) if isinstance(value, bytes) else value.nbytes
        found["spans"].append((row, *record.spans.get(spec.image_column, (start, end))))
        found["contents"].append(np.uint64(hash_of(value)))
        found["label"].append(as_text(record.fields[spec.label]))
        for number, name in enumerate(spec.columns):
            found[f"column{number}"].append(as_text(record.fields.get(name)))
        if isinstance(value, np.ndarray):
            sketch = value @ _projection(spec.width)
        else:
            try:
                image = load_image(value, at_least=pictures.DRAFT_SIDE, white_level=white_level)
            except InputError as error:
                raise InputError(f"{shard.url}, example {row}: {error}") from None
            sketch = pictures.sketches(pictures.thumbnail(image)[None])[0]
        found["sketches"].append(sketch)
    return {name: np.array(values) for name, values in found.items()}


def _inputs(shard: Shard, spec: ShardSpec) -> Iterator[tuple[Record, bytes | np.ndarray]]:
    """Each record with its image's bytes, or its embedding in float32."""
    for row, record in enumerate(shard.records()):
        value = record.fields.get(spec.image_column)
        if spec.label not in record.fields or np.ndim(record.fields[spec.label]):
            raise InputError(f"{shard.url}, example {row} has no single label in {spec.label!r}.")
        if not spec.width and isinstance(value, bytes):
            yield record, value
        elif spec.width and (vector := _as_embedding(value, spec.width)) is not None:
            yield record, vector
        else:
            noun = f"{spec.width} finite numbers" if spec.width else "an image's bytes"
            raise InputError(f"{shard.url}, example {row} lacks {noun} in {spec.image_column!r}.")


def _as_embedding(value: object, width: int) -> np.ndarray | None:
    if np.asarray(value).shape != (width,):
        return None
    with np.errstate(over="ignore"):
        vector = np.asarray(value, np.float32)
    return vector if np.isfinite(vector).all() else None


@functools.cache
def _projection(width: int) -> np.ndarray:
    if width <= _SKETCH_WIDTH:
        return np.eye(width, dtype=np.float32)
    return np.random.default_rng(0).standard_normal((width, _SKETCH_WIDTH), np.float32)


def _local_copy(shard: Shard, spec: ShardSpec) -> IO[bytes]:
    """A file with the inputs of a Parquet shard, one after another."""

    def write(file: IO[bytes]) -> None:
        for _, value in _inputs(shard, spec):
            file.write(value if isinstance(value, bytes) else value.tobytes())

    name = f"{digest([shard, spec.image_column])}.bin"
    with _copying[name]:
        try:
            cache.mark_used(path := cache_directory("shards") / name)
            return open(path, "rb")
        except OSError:
            if not (path := cache.store("shards", name, write)):
                raise InputError(f"{shard.url} needs room in the cache, to be read.") from None
            return open(path, "rb")
