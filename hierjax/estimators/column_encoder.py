"""Encodes a table's columns as a network's inputs. The fitted state is saved without pickle."""

import collections
import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_array, validate_data

from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.errors import InputError, check_choice, suggest
from hierjax.io.column_kinds import KINDS, as_categories, as_cells, kind_of
from hierjax.io.column_numbers import NOTATIONS, choose_notations, differences, readings

_NORMAL_RANGE = 3.29  # From the 5th to the 95th percentile of a standard normal.
_SAMPLE_ROWS = 100_000
_OFTEN_MISSING = 0.05  # From this share on, a gap is a feature of its own.
_WIDE, _FEW_ENTRIES = 256, 0.05  # A matrix is kept sparse if it is both.
_MAX_TERMS = 50_000
_CATEGORY = 2.0  # The value of a one-hot category, beside standardised numbers.
# A word, or one character of a script that writes no spaces.
_TOKEN = r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+"


def checked_table(model: Any, X: Any, *, reset: bool) -> Any:
    """A CSR matrix, or an array of floats or of cells. With `reset`, its columns are noted."""
    if isinstance(X, str):
        raise InputError("X is one string. Give a list of them, as in [text].")
    if _is_list_of_texts(X) and (reset or model.n_features_in_ == 1):
        X = np.fromiter(X, object)[:, None]
    if reset and _has_custom_numbering(X):  # scikit-learn notes only names that are text.
        X = X.rename(columns=str)
    cells = X = X if reset else _in_fitted_order(model, X)
    if hasattr(X, "columns"):
        is_plain = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in X.dtypes)
        cells = X if is_plain else np.asarray(X, object)
    elif not sparse.issparse(X) and (cells := np.asarray(X)).dtype.kind in "USM":
        cells = np.asarray(X, object)
    has_cells = getattr(cells, "dtype", None) == np.dtype(object)
    dtype = None if has_cells else [np.float64, np.float32]
    try:
        table = check_array(cells, "csr", dtype=dtype, ensure_all_finite=False, estimator=model)
        with warnings.catch_warnings():  # An array's columns are in the order of `fit`.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            given = X if hasattr(X, "columns") else table
            validate_data(model, given, reset=reset, skip_check_array=True)
    except ValueError as error:
        if "is expecting" not in str(error):
            raise InputError(str(error)) from None
        fitted = model._encoding.names or range(model.n_features_in_)
        raise InputError(f"{error} {_first_odd_column(table.shape[1], fitted)}") from None
    return table


def _is_list_of_texts(X: Any) -> bool:
    """Whether `X` has one dimension and strings in it. Some may be missing."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    return is_flat and not sparse.issparse(X) and any(isinstance(cell, str) for cell in X)


def _has_custom_numbering(X: Any) -> bool:
    """Whether a frame's columns are numbered otherwise than 0, 1, 2, ..."""
    columns = [*getattr(X, "columns", ())]
    return all(isinstance(x, int | np.integer) for x in columns) and columns != [
        *range(len(columns))
    ]


def _in_fitted_order(model: Any, X: Any) -> Any:
    """The columns of a data frame that the model was fitted on, found by their names."""
    names = [*getattr(model, "feature_names_in_", ())]
    columns = {str(column): column for column in getattr(X, "columns", ())}
    if not names and _has_custom_numbering(X) and sorted(X.columns) == [*range(len(columns))]:
        return X[sorted(X.columns)]
    if not (names and columns) or (names == [*X.columns]):
        return X
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"X has no column {missing[0]!r}.{suggest(missing[0], columns)}")
    chosen = X[[columns[name] for name in names]]
    chosen.columns = names
    return chosen


def _first_odd_column(given: int, fitted: Sequence[Any]) -> str:
    if given > len(fitted):
        return f"Counted from 0, column {len(fitted)} is the first one too many."
    return f"By position, column {fitted[given]!r} is the first one missing."


def kinds_of_columns(X: Any, table: Any, column_kinds: Mapping[Any, str] | None) -> list[str]:
    """Each column's kind or notation: as the user says, as a frame's types say, or as it looks."""
    names, count = list(getattr(X, "columns", ())), table.shape[1]
    types = enumerate(X.dtypes if names else ())
    kinds = {index: "category" for index, kind in types if str(kind).lower().startswith("categor")}
    kinds |= {0: "text"} if _is_list_of_texts(X) else {}
    for key, kind in (column_kinds or {}).items():
        check_choice(kind, dict.fromkeys((*KINDS, *NOTATIONS)), f"column_kinds[{key!r}]")
        if key not in names and key not in range(count):
            hint = suggest(str(key), map(str, names))
            raise InputError(f"column_kinds names {key!r}, which is no column of X.{hint}")
        kinds[names.index(key) if key in names else key] = kind
    for index in range(count if table.dtype == object else 0):
        if index not in kinds and any(isinstance(cell, str) for cell in table[:, index]):
            kinds[index] = kind_of(as_cells(table[:, index]))
    return [kinds.get(index, "number") for index in range(count)]


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """Robust scaling: centres on the median, scales by a quantile range, compresses the tails."""

    centre: np.ndarray
    inverse_spread: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> "Scaling":
        sample = features[:: -(-len(features) // _SAMPLE_ROWS)]
        low, centre, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0).astype(np.float64)
        # A column that is nearly always the same, such as a rare flag, has no quantile range.
        extent = features.max(axis=0).astype(np.float64) - features.min(axis=0)
        spread = np.where(high - low > 1e-6 * extent, high - low, extent) / _NORMAL_RANGE
        # A constant column carries no information, so it must not affect predictions.
        return cls(centre, np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = np.empty(features.shape, np.float32)
        for start in range(0, len(features), 4096):
            block = slice(start, start + 4096)
            half = (features[block] - self.centre) * (self.inverse_spread / 2)
            scaled[block] = 2 * np.arcsinh(half.clip(-1e30, 1e30).astype(np.float32))
        return scaled


@dataclasses.dataclass(eq=False)
class Encoding:
    """Numbers, then indicators of missing ones, then each other column's categories or terms.

    Attributes:
      names: Each column's name, for messages.
      kinds: Each column's kind. Empty for a matrix that is kept sparse, which is all numbers.
      words: The categories, or the terms, of each column that has some, in order.
      arrays: "medians" and "flagged" for gaps, "scaling", each text's "idf", the "used" columns
        of a sparse matrix with their "factors", and a "projection" of sparse rows to dense ones.
      notations: How text in each column is read as numbers or dates. Empty if none had any.
    """

    names: list[Any]
    kinds: list[str]
    words: list[list[str]] = dataclasses.field(default_factory=list)
    arrays: dict[str, Any] = dataclasses.field(default_factory=dict)
    notations: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def unfitted(cls, table: Any, names: Sequence[Any], stated: list[str]) -> "Encoding":
        """From each column's kind or notation. All rows of the table settle the other notations."""
        kinds = [kind if kind in KINDS else "number" for kind in stated]
        self = cls(list(names), kinds, notations=["" if x in KINDS else x for x in stated])
        for index in self._columns_of_kind("number") if table.dtype == object else ():
            self.notations[index] = self._floats(table[:, index], index, self.notations[index])[1]
        self.notations = self.notations if any(self.notations) else []
        return self

    def fit(self, table: Any, *, dense: bool = False) -> Any:
        """Fits a `checked_table`, and gives its rows. With `dense`, they are never sparse."""
        rows, width = table.shape
        is_wide = width > _WIDE and table.dtype != object and {*self.kinds} == {"number"}
        is_wide &= sparse.issparse(table) or not dense
        if is_wide and (table != 0).sum() < _FEW_ENTRIES * rows * width:
            self._fit_sparse(table)
        else:
            self._fit_columns(table.toarray() if sparse.issparse(table) else table)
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

    @classmethod
    def of_numbers(cls, names: list[str] | None, scaling: dict[str, np.ndarray]) -> "Encoding":
        medians = scaling["centre"]
        arrays = {"medians": medians, "flagged": np.zeros(len(medians), bool), "scaling": scaling}
        return cls(names or [*range(len(medians))], ["number"] * len(medians), [], arrays)

    @property
    def width(self) -> int:
        """The columns of a table."""
        return len(self.kinds or self.arrays["used"])

    def comparable(self, table: Any) -> Rows:
        """A `checked_table` in the form in which related rows are found. It needs no fitting."""
        if table.dtype != object:
            return Rows.of(table)
        kinds = self.kinds or ["number"] * table.shape[1]
        cells, numeric = table.copy(), [x for x, kind in enumerate(kinds) if kind == "number"]
        cells[:, numeric] = self._numbers(table, numeric)
        for index in self._columns_of_kind("category", "text"):
            cells[:, index] = as_categories(as_cells(table[:, index]))
        return Rows.of(cells, kinds)

    def __call__(self, table: Any, first_row: int = 0) -> Any:
        if self.kinds:
            encoded = self._columns(table.toarray() if sparse.issparse(table) else table, first_row)
        else:
            encoded = self._matrix(table)[:, np.flatnonzero(self.arrays["used"])]
            encoded.data *= self.arrays["factors"][encoded.indices]
        return encoded @ self.arrays["projection"] if "projection" in self.arrays else encoded

    # A matrix that is kept sparse, such as one of TF-IDF

    def _fit_sparse(self, table: Any) -> None:
        """Columns keep their zeros and, up to 1, their proportions. A typical row is 1 long."""
        matrix = self._matrix(table)
        used = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
        factors = 1 / np.maximum(abs(matrix).max(axis=0).toarray().ravel(), 1)
        length = np.sqrt(np.square(matrix.data * factors[matrix.indices]).sum() / matrix.shape[0])
        self.kinds, self.names = [], []
        self.arrays = {"used": used, "factors": (factors[used] / length).astype(np.float32)}

    def _matrix(self, table: Any) -> sparse.csr_array:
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
            self.arrays["scaling"] = vars(Scaling.fit(self._filled(numbers)))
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

    def _columns(self, table: np.ndarray, first_row: int) -> Any:
        is_sparse = "text" in self.kinds or sum(map(len, self.words)) > 4 * _WIDE
        blocks: list[Any] = [np.zeros((len(table), 0), np.float32)]
        if (numbers := self._numbers(table, self._columns_of_kind("number"), first_row)).size:
            blocks = [Scaling(**self.arrays["scaling"])(self._filled(numbers))]
            blocks.append(np.isnan(numbers[:, self.arrays["flagged"]]).astype(np.float32))
        for index, encode in self._encoders.items():
            block = _CATEGORY * encode(as_cells(table[:, index]))
            blocks.append(block if is_sparse else block.toarray())
        if is_sparse:
            joined = sparse.hstack(list(map(sparse.csr_array, blocks)), "csr", np.float32)
            return joined / np.float32(_CATEGORY)
        return np.concatenate(blocks, axis=1)

    @functools.cached_property
    def _encoders(self) -> dict[int, Callable[[list[str]], Any]]:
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

    def _columns_of_kind(self, *kinds: str) -> list[int]:
        return [index for index, kind in enumerate(self.kinds) if kind in kinds]

    def _filled(self, numbers: np.ndarray) -> np.ndarray:
        gaps = np.isnan(numbers)
        return np.where(gaps, self.arrays["medians"], numbers) if gaps.any() else numbers

    def _numbers(self, table: np.ndarray, indices: Sequence[int], first_row: int = 0) -> np.ndarray:
        """Those columns as floats, with NaN for gaps."""
        numbers = table if len(indices) == table.shape[1] else table[:, indices]
        if table.dtype == object:
            numbers = np.empty(numbers.shape)
            for column, index in enumerate(indices):
                known = (self.notations and self.notations[index]) or "plain"
                numbers[:, column] = self._floats(table[:, index], index, known, first_row)[0]
        if np.isinf(numbers).any():
            row, column = np.argwhere(np.isinf(numbers))[0].tolist()
            where = self._where(indices[column], first_row, row)
            raise InputError(f"{where} is infinite. Replace it by NaN.")
        return numbers

    def _floats(
        self, values: np.ndarray, index: int, known: str, first_row: int = 0
    ) -> tuple[np.ndarray, str]:
        """One column of objects as floats, and its notation."""
        where = functools.partial(self._where, index, first_row)
        if any(isinstance(value, dict | list | set | tuple | np.ndarray) for value in values):
            raise TypeError(
                f"{where(0)}: each argument must be a string or a number, not a container."
            )
        if all(isinstance(value, float | int) for value in values):
            return values.astype(np.float64), known
        try:
            found = readings(cells := as_cells(values), where, known)
        except InputError as error:
            raise InputError(f"{error} If it holds no numbers, say so in column_kinds.") from None
        if (notation := choose_notations({"": found}, {"": known}).get("")) is None:
            ways = (
                f"\n  {text}\n    column_kinds={ {self._name(index): notation}!r}"
                for notation, text in differences(found, cells).items()
            )
            cause = f"X, column {self._name(index)!r} can be read in {len(found)} ways"
            raise InputError(f"{cause}. Fit with the argument of the right one:{''.join(ways)}")
        return found[notation], known or notation

    def _name(self, index: int) -> Any:
        return self.names[index] if self.names else index

    def _where(self, index: int, first_row: int, row: int) -> str:
        return f"X, row {first_row + row}, column {self._name(index)!r}"


def _one_hot(column_of: Mapping[str, int], cells: list[str]) -> sparse.csr_array:
    """A category that training did not keep gives a row of zeros."""
    columns = np.array([column_of.get(cell, -1) for cell in as_categories(cells)])
    known, starts = columns[columns >= 0], np.append(0, np.cumsum(columns >= 0))
    entries = np.ones(len(known), np.float32), known, starts
    return sparse.csr_array(entries, (len(cells), len(column_of)))


def _vectorizer(**options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(token_pattern=_TOKEN, sublinear_tf=True, dtype=np.float32, **options)
