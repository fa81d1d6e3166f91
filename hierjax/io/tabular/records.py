"""The rows of files that name their columns themselves: Parquet, JSON lines and JSON records."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hierjax.errors import InputError
from hierjax.io.compressed import check_unpacked, size_of
from hierjax.io.documents import json_lines, read_json
from hierjax.io.tabular.cells import as_cell
from hierjax.io.tabular.rows import Row
from hierjax.paths import PathLike, open_bytes, suffix_of

if TYPE_CHECKING:  # It is slow to import, and most files do without.
    import pyarrow.parquet

RECORD_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json")

_CELLS_AT_ONCE = 1_000_000


def record_rows(path: PathLike) -> Iterator[Row]:
    """The header, and then each record that is not empty, with its values as text."""
    rows = _parquet_rows(path) if suffix_of(path) == ".parquet" else _json_rows(path)
    line, header = next(rows)
    if header:  # It keeps an empty name at its end, which is where pandas stores an index.
        yield Row(line, [name.strip() for name in header])
    yield from (row for row in itertools.starmap(Row.of, rows) if row.cells)


@contextlib.contextmanager
def open_parquet(path: PathLike) -> Iterator["pyarrow.parquet.ParquetFile"]:
    """Opens a Parquet file, for a reader that wants its numbers without a detour through text."""
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as stream:
        try:
            size, file = size_of(stream), pyarrow.parquet.ParquetFile(stream)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(max(x.total_byte_size, x.num_rows * x.num_columns) for x in groups)
            check_unpacked(path, size, unpacked, "Save it as .csv or .npy.")
            yield file
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a readable Parquet file ({error}).") from None


def parquet_header(file: "pyarrow.parquet.ParquetFile") -> list[str]:
    """The columns' names. An index that pandas stored without a name has an empty one."""
    names = file.schema_arrow.names
    return ["" if name.startswith("__index_level_") else name for name in names]


def _parquet_rows(path: PathLike) -> Iterator[tuple[int, Sequence[str]]]:
    with open_parquet(path) as file:
        header = parquet_header(file)
        yield 1, header
        batches = file.iter_batches(batch_size=max(_CELLS_AT_ONCE // max(len(header), 1), 1))
        rows = (zip(*map(_as_cells, batch.columns), strict=True) for batch in batches)
        yield from enumerate(itertools.chain.from_iterable(rows), start=2)


def _as_cells(column: "pyarrow.Array") -> list[str]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # Or else 0.1 would become 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    return list(map(as_cell, column.to_pylist()))


def _json_rows(path: PathLike) -> Iterator[tuple[int, Sequence[str]]]:
    """Two passes, since a field may first appear in the last record."""
    document = read_json(path) if suffix_of(path) == ".json" else None
    if suffix_of(path) == ".json" and not isinstance(document, list):
        raise InputError(f"{path} is not a table. A table in JSON is a list of records.")

    def records() -> Iterator[tuple[int, dict[str, object]]]:
        for line, record in json_lines(path) if document is None else enumerate(document, start=1):
            if not isinstance(record, dict):
                raise InputError(f"{path}, record {line} has no named fields: {record!r:.60}.")
            yield line, record

    fields = list(dict.fromkeys(key for _, record in records() for key in record))
    yield 0, fields
    for line, record in records():
        yield line, [as_cell(record.get(field)) for field in fields]
