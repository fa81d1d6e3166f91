"""Encodes a table's columns as a network's inputs. The fitted state is saved without pickle."""

import collections
import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd

from hierjax.errors import InputError
from hierjax.estimators.column_reader import ColumnReader, Matrix
from hierjax.io.data_tables.column_kinds import as_categories, as_cells

_NORMAL_RANGE = 3.29  # From the 5th to the 95th percentile of a standard normal.
_SAMPLE_ROWS = 100_000
_OFTEN_MISSING = 0.05  # From this share on, a gap is a feature of its own.
_WIDE, _FEW_ENTRIES = 256, 0.05  # A matrix is kept sparse if it is both.
_MAX_TERMS = 50_000
_CATEGORY = 2.0  # The value of a one-hot category, beside standardised numbers.
# A word, or one character of a script that writes no spaces.
_TOKEN = r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+"


@dataclasses.dataclass(eq=False)
class Encoding(ColumnReader):
    """Numbers, then indicators of missing ones, then each other column's categories or terms.

    Attributes:
      words: The categories, or the terms, of each column that has some, in order.
      arrays: "medians" and "flagged" for gaps, "scaling", each text's "idf", the "used" columns
        of a sparse matrix with their "factors", and a "projection" of sparse rows to dense ones.
    """

    words: list[list[str]] = dataclasses.field(default_factory=list)
    arrays: dict[str, Any] = dataclasses.field(default_factory=dict)

    def fit(self, table: Matrix, *, dense: bool = False) -> Matrix:
        """Fits a `checked_table`, and gives its rows. With `dense`, they are never sparse."""
        rows, width = table.shape
        is_wide = width > _WIDE and table.dtype != object and {*self.kinds} == {"number"}
        is_wide &= sparse.issparse(table) or not dense
        if is_wide and (table != 0).sum() < _FEW_ENTRIES * rows * width:
            self._fit_sparse(table)
        else:
            self._fit_columns(_as_dense(table))
        encoded = self(table)
        if not encoded.shape[1]:
            raise InputError("X has no number, category or word to learn from.")
        if dense and sparse.issparse(encoded):
            # Latent semantic analysis. Its rows are then scaled as numbers are.
            axes = randomized_svd(encoded, min(_WIDE, *encoded.shape), n_iter=3, random_state=0)[2]
            spread = (encoded @ axes.T).std(axis=0).mean()
            self.arrays["projection"] = (axes.T / spread).astype(np.float32)
            encoded = encoded @ self.arrays["projection"]
        return encoded

    @property
    def width(self) -> int:
        """The columns of a table."""
        return len(self.kinds or self.arrays["used"])

    def __call__(self, table: Matrix, first_row: int = 0) -> Matrix:
        if self.kinds:
            encoded = self._columns(_as_dense(table), first_row)
        else:
            encoded = self._matrix(table)[:, np.flatnonzero(self.arrays["used"])]
            encoded.data *= self.arrays["factors"][encoded.indices]
        return encoded @ self.arrays["projection"] if "projection" in self.arrays else encoded

    # A matrix that is kept sparse, such as one of TF-IDF

    def _fit_sparse(self, table: Matrix) -> None:
        """Columns keep their zeros and, up to 1, their proportions. A typical row is 1 long."""
        matrix = self._matrix(table)
        used = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
        factors = 1 / np.maximum(abs(matrix).max(axis=0).toarray().ravel(), 1)
        length = np.sqrt(np.square(matrix.data * factors[matrix.indices]).sum() / matrix.shape[0])
        self.kinds, self.names = [], []
        self.arrays = {"used": used, "factors": (factors[used] / length).astype(np.float32)}

    def _matrix(self, table: Matrix) -> sparse.csr_array:
        if table.dtype == object:
            table = self._numbers(table, range(table.shape[1]))
        matrix = sparse.csr_array(table, dtype=np.float32, copy=True)
        if np.isinf(matrix.data).any():
            raise InputError("X holds infinity. Replace it by a number or NaN.")
        matrix.data[np.isnan(matrix.data)] = 0  # The median of such a column.
        matrix.eliminate_zeros()
        return matrix

    # A table

    def _fit_columns(self, table: np.ndarray) -> None:
        if (numbers := self._numbers(table, self._columns_of_kind("number"))).size:
            sample = numbers[:: -(-len(numbers) // _SAMPLE_ROWS)]
            gaps = np.isnan(numbers).mean(axis=0)
            with warnings.catch_warnings(action="ignore"):  # An empty column is filled with 0.
                self.arrays["medians"] = np.nan_to_num(np.nanmedian(sample, axis=0))
            self.arrays["flagged"] = gaps >= _OFTEN_MISSING
            self.arrays["scaling"] = _fit_scaling(self._filled(numbers))
        for index in self._columns_of_kind("category", "text"):
            cells = as_cells(table[:, index])
            if self.kinds[index] == "category":
                counts = collections.Counter(as_categories(cells))
                # Among many values, one that comes once, such as an id, could only be memorised.
                least = 2 if len(counts) > _WIDE // 8 else 1
                self.words.append(sorted(word for word in counts if counts[word] >= least))
            elif any(re.search(_TOKEN, cell) for cell in cells):
                fitted = _vectorizer(max_features=_MAX_TERMS).fit(cells)
                self.words.append(fitted.get_feature_names_out().tolist())
                self.arrays[f"idf{index}"] = fitted.idf_
            else:
                self.words.append([])

    def _columns(self, table: np.ndarray, first_row: int) -> Matrix:
        is_sparse = "text" in self.kinds or sum(map(len, self.words)) > 4 * _WIDE
        blocks: list[Matrix] = [np.zeros((len(table), 0), np.float32)]
        if (numbers := self._numbers(table, self._columns_of_kind("number"), first_row)).size:
            blocks = [_scaled(self._filled(numbers), **self.arrays["scaling"])]
            blocks.append(np.isnan(numbers[:, self.arrays["flagged"]]).astype(np.float32))
        for index, encode in self._encoders.items():
            block = _CATEGORY * encode(as_cells(table[:, index]))
            blocks.append(block if is_sparse else block.toarray())
        if is_sparse:
            joined = sparse.hstack(list(map(sparse.csr_array, blocks)), "csr", np.float32)
            return joined / np.float32(_CATEGORY)
        return np.concatenate(blocks, axis=1)

    @functools.cached_property
    def _encoders(self) -> dict[int, Callable[[list[str]], sparse.csr_array]]:
        """For each column that has words, a function from its cells to sparse rows."""
        encoders = {}
        for index, words in zip(self._columns_of_kind("category", "text"), self.words, strict=True):
            if words and self.kinds[index] == "text":
                vectorizer = _vectorizer(vocabulary=words)
                vectorizer.idf_ = self.arrays[f"idf{index}"]
                encoders[index] = vectorizer.transform
            elif words:
                encoders[index] = functools.partial(_one_hot, {x: i for i, x in enumerate(words)})
        return encoders

    def _filled(self, numbers: np.ndarray) -> np.ndarray:
        gaps = np.isnan(numbers)
        return np.where(gaps, self.arrays["medians"], numbers) if gaps.any() else numbers


def _as_dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _fit_scaling(features: np.ndarray) -> dict[str, np.ndarray]:
    """The arguments of `_scaled`: each column's median, and 1 over a range of its quantiles."""
    sample = features[:: -(-len(features) // _SAMPLE_ROWS)]
    low, centre, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0).astype(np.float64)
    # A column that is nearly always the same, such as a rare flag, has no quantile range.
    extent = features.max(axis=0).astype(np.float64) - features.min(axis=0)
    spread = np.where(high - low > 1e-6 * extent, high - low, extent) / _NORMAL_RANGE
    # A constant column carries no information, so it must not affect predictions.
    inverse_spread = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return {"centre": centre, "inverse_spread": inverse_spread}


def _scaled(features: np.ndarray, centre: np.ndarray, inverse_spread: np.ndarray) -> np.ndarray:
    """Robust scaling, which also compresses the tails."""
    scaled = np.empty(features.shape, np.float32)
    for start in range(0, len(features), 4096):
        block = slice(start, start + 4096)
        half = (features[block] - centre) * (inverse_spread / 2)
        scaled[block] = 2 * np.arcsinh(half.clip(-1e30, 1e30).astype(np.float32))
    return scaled


def _one_hot(column_of: Mapping[str, int], cells: list[str]) -> sparse.csr_array:
    """A category that training did not keep gives a row of zeros."""
    columns = np.array([column_of.get(cell, -1) for cell in as_categories(cells)])
    known, starts = columns[columns >= 0], np.append(0, np.cumsum(columns >= 0))
    entries = np.ones(len(known), np.float32), known, starts
    return sparse.csr_array(entries, (len(cells), len(column_of)))


def _vectorizer(**options: object) -> TfidfVectorizer:
    return TfidfVectorizer(token_pattern=_TOKEN, sublinear_tf=True, dtype=np.float32, **options)
