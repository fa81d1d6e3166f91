"""`Columns`: the contents of a file with a row for each example, in any file format."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.io.predictions.cell_values import read_numbers
from hierjax.io.predictions.headings import role_of, series
from hierjax.io.tabular.cells import as_cell, column_key

UNNAMED = "array"
"""The key of a field that the file does not name."""

_MAX_NESTING = 3


@dataclasses.dataclass(eq=False)
class Columns:
    """A file with one row per example.

    Attributes:
      fields: Arrays [examples, n] by heading: text as objects, or numbers that may be mapped from
        disk. A plain column has one text in each row, and shorter lists are padded with "".
      headers: What the n columns of a field are called, if the file says.
      order: The list of classes that an archive holds.
      lines: Each row's line, in a text file.
      has_header: Whether a table's first row was taken for one. None where there is no choice.
      layout: The layout of a folder of labelled images, or "arff".
    """

    path: str
    fields: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    headers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    order: Sequence[str] = ()
    lines: Sequence[int] | None = None
    left_out: Sequence[str] = ()
    has_header: bool | None = None
    layout: str = ""

    def __len__(self) -> int:
        return max(map(len, self.fields.values()), default=0)

    def where(self, row: int) -> str:
        if self.lines is None:
            return f"{self.path}, row {row} (counting from 0)"
        return f"{self.path}, line {self.lines[row]}"

    def plain(self, *roles: str) -> dict[str, list[str]]:
        """The cells of the plain columns: all, or those with one of these roles."""
        keys = [key for key, values in self.fields.items() if values.shape[1] == 1]
        return {k: self.fields[k][:, 0].tolist() for k in keys if not roles or role_of(k) in roles}

    def find(self, name: str) -> tuple[str, ...]:
        """The columns that the user means by a heading in any case, or by `top` for top1, top2."""
        alike = [key for key in self.fields if column_key(key) == column_key(name)]
        found = [name] if name in self.fields else alike[:1]
        return tuple(found) or series(self.fields).get(column_key(name), ())

    def named(self, names: Sequence[str]) -> tuple[str, ...]:
        """Like `find` for several headings, but each must exist."""
        for name in itertools.filterfalse(self.find, names):
            hint = suggest(name, self.fields) or f" It has {[*self.fields]!r:.200}."
            raise InputError(f"{self.path} has no column {name!r}.{hint}")
        return tuple(key for name in names for key in self.find(name))

    def values(self, columns: Sequence[str]) -> np.ndarray:
        """These fields side by side."""
        fields = [self.fields[key] for key in columns]
        return np.hstack(list(map(as_texts, fields))) if fields[1:] else fields[0]

    def numbers(self, columns: Sequence[str], *, allow_booleans: bool = False) -> np.ndarray:
        if (values := self.values(columns)).dtype != object:
            return values

        def where(place: int) -> str:
            row, column = divmod(place, values.shape[1])
            return f"{self.where(row)}, column {columns[min(column, len(columns) - 1)]!r}"

        return read_numbers(values.ravel().tolist(), where, allow_booleans).reshape(values.shape)

    def failures(self) -> np.ndarray:
        """For each row, whether the file says that something went wrong with it."""
        keys = [key for key in self.fields if role_of(key) == "failure"]
        return (self.values(keys) != "").any(axis=1) if keys else np.zeros(len(self), bool)

    def add(self, key: str, values: Sequence[Any], depth: int = _MAX_NESTING) -> None:
        """Takes a column of JSON values. A field `score` within `top` becomes `top.score`."""
        filled = [value for value in values if value not in (None, "")]
        if not any(filled) or not depth or not all(isinstance(x, dict) for x in filled):
            self._add_lists(key, [x if isinstance(x, list) else [x] for x in values])
        elif not all(map(is_score_mapping, filled)):
            for name in dict.fromkeys(itertools.chain(*filled)):
                self.add(f"{key}.{name}", [(x or {}).get(name) for x in values], depth - 1)
        elif all(value and value.keys() == filled[0].keys() for value in values):
            self.headers[key] = list(filled[0])
            self.fields[key] = np.array([[x[name] for name in filled[0]] for x in values], float)
        else:
            self._add_lists(key, [list(map(list, (value or {}).items())) for value in values])

    def _add_lists(self, key: str, rows: list[list[Any]]) -> None:
        rows = [[] if row in ([None], [""]) else row for row in rows]
        items = list(itertools.chain(*rows))
        if any(items) and all(isinstance(item, dict) for item in items):
            for name in dict.fromkeys(itertools.chain(*items)):
                self.fields[f"{key}.{name}"] = padded([x.get(name) for x in row] for row in rows)
        elif items and all(map(_is_scored_name, items)):
            self.fields[key] = padded([item[0] for item in row] for row in rows)
            self.fields[f"{key}.score"] = padded([item[-1] for item in row] for row in rows)
        elif set(map(type, items)) <= {int, float} and len({*map(len, rows)}) == 1 < len(rows[0]):
            self.fields[key] = np.array(rows, float)
        else:
            self.fields[key] = padded(rows)


def is_score_mapping(value: object) -> bool:
    """Whether it maps names to scores, as {"owl": 0.9, "cod": 0.1} does."""
    return isinstance(value, dict) and {float} <= set(map(type, value.values())) <= {float, int}


def _is_scored_name(item: object) -> bool:
    """Whether it is a name and its score. Keras puts an id before them."""
    return isinstance(item, list) and len(item) in (2, 3) and isinstance(item[-1], float)


def padded(rows: Iterable[Iterable[object]]) -> np.ndarray:
    """Lists as a field of text."""
    texts = [[as_cell(item).strip() for item in row] or [""] for row in rows]
    return np.array(list(itertools.zip_longest(*texts, fillvalue="")), object).T


def as_texts(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "SU":
        values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return np.char.strip(values).astype(object)
    if values.dtype == object:
        return values
    numbers, places = np.unique(values + 0, return_inverse=True)  # Few numbers, and many rows.
    return numbers.astype(str).astype(object)[places].reshape(values.shape)


def blocks(values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows of a matrix that may not fit in memory."""
    size = max(1, (1 << 20) // values.shape[1])
    for start in range(0, len(values), size):
        yield slice(start, start + size), np.asarray(values[start : start + size])


def best_columns(scores: np.ndarray) -> list[int]:
    """The column of each row's highest score."""
    return np.concatenate([block.argmax(axis=1) for _, block in blocks(scores)]).tolist()
