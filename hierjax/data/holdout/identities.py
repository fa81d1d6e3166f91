"""What tells an example from all others, however the data are sorted, extended or moved.

An identity is three 64-bit digests: of the content, of the name (a file's within the data, an
embedding's rough digest, or else 0), and of the label.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hierjax.data.cache import cached
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.io import open_bytes
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.images.labelled_images import ArrayImages, FileImages, ImageSource, digest, stamp
from hierjax.io.labelled_rows import LabelledRows
from hierjax.io.progress import in_threads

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
    of_label = np.array([*map(hash_of, source.names), 0], np.uint64)
    if isinstance(source, FileImages):
        return identities(*_of_files(source.paths, root), of_label[source.labels]), source.labels
    if isinstance(source, ArrayImages):
        names = rough_digests(source.images) if source.images.ndim == 2 else None
        return identities(
            map(hash_of, source.images), names, of_label[source.labels]
        ), source.labels
    records: Any = source
    if hasattr(source, "contents"):  # Shards are digested when they are indexed.
        return identities(records.contents, None, of_label[records.labels]), records.labels

    def read_all() -> dict[str, np.ndarray]:
        contents = _hash_each(lambda index: records.encoded(index), range(len(source)))
        return {"contents": contents, "labels": source.all_labels()}

    found = cached("identities", source.fingerprint(), read_all)
    return identities(found["contents"], None, of_label[found["labels"]]), found["labels"]


def of_boxes(annotations: Annotations, root: str) -> np.ndarray:
    """Images whose label is all their boxes, in any order."""
    of_name = np.array([*map(hash_of, annotations.names)], np.uint64)
    of_box = np.fromiter(map(hash_of, annotations.xywh.round(1) + 0.0), np.uint64)
    labels = np.zeros(len(annotations.pictures), np.uint64)
    np.add.at(labels, annotations.images, of_box * (of_name[annotations.labels] | np.uint64(1)))
    if callable(annotations.pictures[0]):
        return identities(_hash_each(lambda fetch: fetch(), annotations.pictures), None, labels)
    return identities(*_of_files(annotations.pictures, root), labels)


def of_rows(rows: LabelledRows) -> np.ndarray:
    """The rows of a table, whatever the order of its columns."""
    order = np.argsort(rows.columns)
    is_worded = np.isin(np.array(rows.columns)[order], list(rows.kinds))
    # Single precision, as a spreadsheet that saves a table rounds its last digits.
    numbers = rows.features[:, order[~is_worded]].astype(np.float32) + 0.0
    texts = ["\0".join(cells) for cells in rows.features[:, order[is_worded]].tolist()]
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
    """Names for embeddings, by where their extremes lie, which rounding seldom changes.

    None unless they tell nearly all rows apart.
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


def relative_names(paths: Iterable[Any], root: str) -> list[str]:
    """Each file's name within the data."""
    top = os.path.abspath(os.path.expanduser(root or os.curdir)) + os.sep
    return [
        (path[len(top) :] if path.startswith(top) else os.path.relpath(path, top)).replace(
            os.sep, "/"
        )
        for path in map(os.path.abspath, paths)
    ]


def _of_files(paths: Sequence[Any], root: str) -> tuple[np.ndarray, Iterable[int]]:
    def read(path: Any) -> bytes:
        with open_bytes(path) as file:
            return file.read()

    found = cached(
        "identities", digest(map(stamp, paths)), lambda: {"contents": _hash_each(read, paths)}
    )
    return found["contents"], map(hash_of, relative_names(paths, root))


def _hash_each(read: Callable[[Any], bytes], items: Sequence[Any]) -> np.ndarray:
    def hash_some(indices: range) -> np.ndarray:
        return np.array([hash_of(read(items[index])) for index in indices], np.uint64)

    return in_threads(hash_some, len(items), "Checking the data")
