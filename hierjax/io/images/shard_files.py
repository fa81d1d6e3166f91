"""Files with many examples each: Parquet, WebDataset's tars and ArrayRecord, wherever they lie.

Each is read as a stream of records. A record's fields are bytes, vectors, numbers or texts.
"""

import contextlib
import dataclasses
import functools
import io
import json
import os
import re
import tarfile
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.io.digests import stamp
from hierjax.io.images.image_files import is_hidden, is_image
from hierjax.paths import is_remote

if TYPE_CHECKING:
    import fsspec
    import pyarrow.parquet
    from array_record.python.array_record_data_source import ArrayRecordDataSource

FORMATS = {
    "parquet": re.compile(r".*\.parquet", re.IGNORECASE),
    "webdataset": re.compile(r".*\.tar", re.IGNORECASE),
    "array_record": re.compile(r".*\.array_?record(-\d+-of-\d+)?", re.IGNORECASE),
}

_ROWS_PER_READ = 16
_BUFFER_BYTES = 1 << 20


class Record(NamedTuple):
    """One example. `spans` has the start and the end of each field that is a part of the file."""

    fields: dict[str, Any]
    spans: dict[str, tuple[int, int]]


@dataclasses.dataclass(frozen=True)
class Shard:
    """One file. `name` is its path within the data, and `version` changes whenever it does."""

    url: str
    name: str
    format: str
    version: str

    def records(self) -> Generator[Record, None, None]:
        with self._reading():
            yield from getattr(self, f"_{self.format}_records")()

    def read_span(self, start: int, end: int) -> bytes:
        with self._reading():
            return _file_system(self.url).cat_file(self.url, start, end)

    def read_record(self, row: int) -> dict[str, Any]:
        """Of an ArrayRecord file, the one format that has an index of its own."""
        from tensorflow_datasets.proto import tf_example_pb2  # It needs no TensorFlow.

        with self._reading():
            features = tf_example_pb2.Example.FromString(self._array_record[row]).features.feature
        kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
        lists = {x: getattr(features[x], kinds[x]).value for x in sorted(kinds) if kinds[x]}
        return {name: x[0] if len(x) == 1 else np.array(x) for name, x in lists.items()}

    def class_names(self) -> dict[str, list[str]]:
        """The names behind each column of class numbers, which Hugging Face stores in Parquet."""
        if self.format != "parquet":
            return {}
        with self._reading(), self._parquet() as file:
            stored = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features", {})
        return {
            name: list(map(str, feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }

    def _parquet_records(self) -> Iterator[Record]:
        with self._parquet() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups) / (file.metadata.num_rows or 1)
            rows = int(np.clip(_BUFFER_BYTES / (size or 1), 1, _ROWS_PER_READ))
            for batch in file.iter_batches(rows, use_threads=False):
                for row in batch.to_pylist():
                    yield Record({name: _of_cell(cell) for name, cell in row.items()}, {})

    def _webdataset_records(self) -> Iterator[Record]:
        """Neighbouring files whose names agree up to the first dot are one example."""
        key, record = None, Record({}, {})
        with (
            _file_system(self.url).open(self.url) as file,
            tarfile.open(fileobj=file, mode="r:") as archive,
        ):
            for member in archive:
                folder, name = os.path.split(member.name)
                if not member.isfile() or is_hidden(name):
                    continue
                stem, _, ending = name.partition(".")
                if key not in (None, (folder, stem)):
                    yield record
                    record = Record({}, {})
                key, content = (folder, stem), archive.extractfile(member).read()  # type: ignore[union-attr]
                field = (ending.rpartition(".")[0] or "image") if is_image(name) else ending.lower()
                value = decode_member(content, ending)
                if isinstance(value, dict):
                    record.fields.update({x: y for x, y in value.items() if np.isscalar(y)})
                else:
                    record.fields[field] = value
                    record.spans[field] = member.offset_data, member.offset_data + member.size
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it lacks the end of a tar file, so it was cut short")
        if key:
            yield record

    def _array_record_records(self) -> Iterator[Record]:
        return (Record(self.read_record(row), {}) for row in range(len(self._array_record)))

    @functools.cached_property
    def _array_record(self) -> "ArrayRecordDataSource":
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        return ArrayRecordDataSource([self.url])

    @contextlib.contextmanager
    def _parquet(self) -> Iterator["pyarrow.parquet.ParquetFile"]:
        import pyarrow.parquet

        with _file_system(self.url).open(self.url) as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The three libraries and the buckets share no kind of error.
            raise InputError(f"{self.url} cannot be read as {self.format}: {error}") from error


def decode_member(content: bytes, ending: str) -> Any:
    """The value of a file in a tar, by its ending."""
    if ending.lower().endswith("npy"):
        return np.load(io.BytesIO(content), allow_pickle=False)
    return json.loads(content) if ending.lower().endswith("json") else content


def format_of(name: str) -> str:
    """The format that a file's name stands for, or ""."""
    return next((format for format, names in FORMATS.items() if names.fullmatch(name)), "")


def find_shards(path: str) -> list[Shard]:
    """The file `path`, or those in and below it, in the order of their names."""
    system = _file_system(path)
    top = system._strip_protocol(path if is_remote(path) else os.path.expanduser(path))
    try:
        files = system.find(top)
    except Exception as error:  # Each kind of bucket has errors of its own.
        raise InputError(f"{path} cannot be listed: {error}") from error
    shards = []
    for file in sorted(files):
        name = file.removeprefix(top).lstrip("/") or os.path.basename(file)
        if (format := format_of(name)) and not any(map(is_hidden, name.split("/"))):
            url = f"{path.partition('://')[0]}://{file.lstrip('/')}" if is_remote(path) else file
            version = system.ukey(file) if is_remote(path) else stamp(file)
            shards.append(Shard(url, name, format, version))
    return shards


def _file_system(url: str) -> "fsspec.AbstractFileSystem":
    import fsspec

    try:
        return fsspec.filesystem(url.partition("://")[0] if is_remote(url) else "file")
    except (ImportError, ValueError) as error:
        raise InputError(f"{url} cannot be opened: {error}") from None


def _of_cell(cell: object) -> object:
    if isinstance(cell, dict):  # Hugging Face's image, with its `bytes` and its `path`.
        return cell.get("bytes")
    is_vector = isinstance(cell, list) and cell and isinstance(cell[0], float)
    return np.array(cell, float) if is_vector else cell
