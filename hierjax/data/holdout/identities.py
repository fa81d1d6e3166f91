"""What tells an example from all others, however the data are sorted, extended or moved.

An identity is three 64-bit digests: of the content, of the name (a file's within the data, an
embedding's rough digest, or else 0), and of the label.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from hierjax.data.cache import cached
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.data_tables.labelled_rows import LabelledRows
from hierjax.io.images.labelled_images import (
    ArrayImages,
    FileImages,
    ImageSource,
    TfdsImages,
    digest,
    stamp,
)
from hierjax.io.progress import in_threads
from hierjax.paths import PathLike, open_bytes

T = TypeVar("T")

CONTENT, NAME, LABEL = 0, 1, 2  # The columns of an identity.

_CELLS_PER_BLOCK = 1 << 16
_EXTREMES = 4


def hash_of(*parts: bytes | str | np.ndarray) -> int:
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            part = part.encode(errors="surrogateescape")
        state.update(np.ascontiguousarray(part).tobytes() if isinstance(part, np.ndarray) else part)
    return int.from_bytes(state.digest()[:8], "little")


def identities(
    contents: Iterable[int], names: Iterable[int] | None, labels: Iterable[int]
) -> np.ndarray:
    """[n, 3] from each example's digests."""
    content = np.fromiter(contents, np.uint64)
    name = np.zeros_like(content) if names is None else np.fromiter(names, np.uint64)
    return np.stack([content, name, np.fromiter(labels, np.uint64)], axis=1)


def of_images(source: ImageSource, root: str) -> tuple[np.ndarray, np.ndarray]:
    """The identities and the labels of images, whose files are named from the folder `root`."""
    names: Iterable[int] | None = None
    contents: Iterable[int]
    if isinstance(source, TfdsImages):  # Even its labels are slow to read.

        def read_all() -> dict[str, np.ndarray]:
            hashes = _hash_each(source.encoded, range(len(source)))
            return {"contents": hashes, "labels": source.all_labels()}

        found = cached("identities", source.fingerprint(), read_all)
        contents, labels = found["contents"], found["labels"]
    elif isinstance(source, FileImages):
        (contents, names), labels = _of_files(source.paths, root), source.labels
    elif isinstance(source, ArrayImages):
        contents, labels = map(hash_of, source.images), source.labels
        names = rough_digests(source.images) if source.width else None
    else:  # Shards are digested when they are indexed.
        assert hasattr(source, "contents")
        contents, labels = source.contents, source.all_labels()
    of_label = np.array([*map(hash_of, source.names), 0], np.uint64)
    return identities(contents, names, of_label[labels]), labels


def of_boxes(annotations: Annotations, root: str) -> np.ndarray:
    """Images whose label is all their boxes, in any order."""
    of_name = np.array([*map(hash_of, annotations.names)], np.uint64)
    of_box = np.fromiter(map(hash_of, annotations.xywh.round(1) + 0.0), np.uint64)
    labels = np.zeros(len(annotations.pictures), np.uint64)
    np.add.at(labels, annotations.images, of_box * (of_name[annotations.labels] | np.uint64(1)))
    if fetchers := [picture for picture in annotations.pictures if callable(picture)]:
        return identities(_hash_each(lambda fetch: fetch(), fetchers), None, labels)
    files = [picture for picture in annotations.pictures if not callable(picture)]
    return identities(*_of_files(files, root), labels)


def of_rows(rows: LabelledRows) -> np.ndarray:
    """The rows of a table, whatever the order of its columns."""
    order = np.argsort(rows.columns)
    is_text = np.isin(np.array(rows.columns)[order], list(rows.kinds))
    # Single precision, as a spreadsheet that saves a table rounds its last digits.
    numbers = rows.features[:, order[~is_text]].astype(np.float32) + 0.0
    texts = ["\0".join(cells) for cells in rows.features[:, order[is_text]].tolist()]
    labels = ("\0".join(sorted(x)) if rows.separator else x for x in rows.labels.tolist())
    return identities(map(hash_of, numbers, texts), None, map(hash_of, labels))


def contents_of(rows: Rows) -> np.ndarray:
    """[n] digests of rows with fixed columns. A sparse row has that of the same dense row."""
    count, width = rows.numbers.shape
    digests, terms = np.zeros(count, np.uint64), rows.terms.tocoo()
    step = 1 + _CELLS_PER_BLOCK // max(width, 1)
    for start in range(0, count, step):
        block = slice(start, start + step)
        digests[block] = _of_cells(rows.numbers[block], np.arange(width)).sum(axis=1)
    np.add.at(digests, terms.row, _of_cells(terms.data, width + terms.col))
    return digests


def rough_digests(vectors: np.ndarray) -> np.ndarray | None:
    """Digests of where each embedding's extreme values lie, which rounding seldom changes.

    They stand in for names. The result is None unless they tell nearly all rows apart.
    """
    if vectors.shape[1] < 8 * _EXTREMES:
        return None
    digests = []
    for block in np.array_split(vectors, 1 + vectors.size // _CELLS_PER_BLOCK):
        order = np.argpartition(block, [_EXTREMES - 1, -_EXTREMES], axis=1)
        ends = np.c_[order[:, :_EXTREMES], order[:, -_EXTREMES:]]
        digests.append(_of_cells(np.repeat(np.array([-1, 1], "f4"), _EXTREMES), ends).sum(axis=1))
    found = np.concatenate(digests)
    return found if len(np.unique(found)) >= 0.98 * len(found) else None


def _of_cells(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The SplitMix64 hash of each float32 with its column, and 0 for a zero."""
    bits = np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)
    mixed = bits + (columns.astype(np.uint64) << np.uint64(32))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed * (values != 0)


def relative_names(paths: Iterable[PathLike], root: str) -> list[str]:
    """Each file's name within the data."""
    top = os.path.abspath(os.path.expanduser(root or os.curdir)) + os.sep
    full = map(os.path.abspath, paths)
    names = (x[len(top) :] if x.startswith(top) else os.path.relpath(x, top) for x in full)
    return [name.replace(os.sep, "/") for name in names]


def _of_files(paths: Sequence[PathLike], root: str) -> tuple[np.ndarray, Iterable[int]]:
    def read(path: PathLike) -> bytes:
        with open_bytes(path) as file:
            return file.read()

    found = cached(
        "identities", digest(map(stamp, paths)), lambda: {"contents": _hash_each(read, paths)}
    )
    return found["contents"], map(hash_of, relative_names(paths, root))


def _hash_each(read: Callable[[T], bytes], items: Sequence[T]) -> np.ndarray:
    def hash_some(indices: range) -> np.ndarray:
        return np.array([hash_of(read(items[index])) for index in indices], np.uint64)

    return in_threads(hash_some, len(items), "Checking the data")
