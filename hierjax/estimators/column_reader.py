"""Reads `X`: checks it, finds its columns, and takes their cells as numbers, categories or text."""

import dataclasses
import functools
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.errors import InputError, check_choice, suggest
from hierjax.io.data_tables.column_kinds import KINDS, as_categories, as_cells, kind_of
from hierjax.io.data_tables.column_numbers import NOTATIONS, choose_notations, differences, readings

if TYPE_CHECKING:
    import pandas as pd

Matrix: TypeAlias = np.ndarray | sparse.csr_array
TableLike: TypeAlias = "ArrayLike | sparse.sparray | sparse.spmatrix | pd.DataFrame"


def checked_table(model: BaseEstimator, X: TableLike, *, reset: bool) -> Matrix:
    """A CSR matrix, or an array of floats or of cells. With `reset`, `model` notes its columns."""
    if isinstance(X, str):
        raise InputError("X is one string. Give a list of them, as in [text].")
    if _is_list_of_texts(X) and (reset or model.n_features_in_ == 1):
        X = np.fromiter(X, np.object_)[:, None]
    names = [] if reset else [*getattr(model, "feature_names_in_", ())]
    if hasattr(X, "columns") and not reset:
        X = _in_fitted_order(X, names)
    elif hasattr(X, "rename") and _has_custom_numbering(getattr(X, "columns", ())):
        X = X.rename(columns=str)  # scikit-learn notes only names that are text.
    cells = _cells(X)
    has_objects = getattr(cells, "dtype", None) == np.dtype(object)
    dtype = None if has_objects else [np.float64, np.float32]
    try:
        table = check_array(cells, "csr", dtype=dtype, ensure_all_finite=False, estimator=model)
        with warnings.catch_warnings():  # An array's columns are in the order of `fit`.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            given = X if hasattr(X, "columns") else table
            validate_data(model, given, reset=reset, skip_check_array=True)
    except ValueError as error:
        if "is expecting" not in str(error):
            raise InputError(str(error)) from None
        width, fitted = table.shape[1], names or range(model.n_features_in_)
        if width > len(fitted):
            hint = f"Counted from 0, column {len(fitted)} is the first one too many."
        else:
            hint = f"By position, column {fitted[width]!r} is the first one missing."
        raise InputError(f"{error} {hint}") from None
    return table


def _is_list_of_texts(X: object) -> TypeGuard[Iterable[object]]:
    """Whether `X` has one dimension and strings in it. Some may be missing."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    if not (is_flat and isinstance(X, Iterable)) or sparse.issparse(X):
        return False
    return any(isinstance(cell, str) for cell in X)


def _cells(X: TableLike) -> TableLike:
    """Numbers as they are, and anything else as an array of objects."""
    if sparse.issparse(X):
        return X
    if hasattr(X, "columns") and hasattr(X, "dtypes"):
        is_numeric = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in X.dtypes)
        return X if is_numeric else np.asarray(X, object)
    array = np.asarray(X)
    return np.asarray(X, object) if array.dtype.kind in "USM" else array


def _has_custom_numbering(columns: Iterable[Hashable]) -> bool:
    """Whether columns are numbered otherwise than 0, 1, 2, ..."""
    listed = list(columns)
    return all(isinstance(x, int | np.integer) for x in listed) and listed != [*range(len(listed))]


def _in_fitted_order(frame: "pd.DataFrame", names: list[str]) -> "pd.DataFrame":
    """The columns with these names. Without names, columns 0, 1, 2, ... are put in that order."""
    given = list(frame.columns)
    if not names and _has_custom_numbering(given) and sorted(given) == [*range(len(given))]:
        return frame[sorted(given)]
    if not (names and given) or names == given:
        return frame
    columns = {str(column): column for column in given}
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"X has no column {missing[0]!r}.{suggest(missing[0], columns)}")
    chosen = frame[[columns[name] for name in names]]
    chosen.columns = names
    return chosen


def kinds_of_columns(
    X: TableLike, table: Matrix, column_kinds: Mapping[Any, str] | None
) -> list[str]:
    """Each column's kind or notation: as the user says, as a frame's types say, or as it looks."""
    names, count = list(getattr(X, "columns", ())), table.shape[1]
    types = enumerate(getattr(X, "dtypes", ()) if names else ())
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


@dataclasses.dataclass(eq=False)
class ColumnReader:
    """How each column of a `checked_table` is read.

    Attributes:
      names: Each column's name, for messages.
      kinds: Each column's kind. Empty for a matrix that is kept sparse, which is all numbers.
      notations: How text in each column is read as numbers or dates. Empty if none had any.
    """

    names: list[Hashable]
    kinds: list[str]
    notations: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def unfitted(cls, table: Matrix, names: Sequence[Hashable], stated: list[str]) -> Self:
        """From each column's kind or notation. All rows of the table settle the other notations."""
        kinds = [kind if kind in KINDS else "number" for kind in stated]
        self = cls(list(names), kinds, notations=["" if x in KINDS else x for x in stated])
        for index in self._columns_of_kind("number") if table.dtype == object else ():
            self.notations[index] = self._floats(table[:, index], index, self.notations[index])[1]
        self.notations = self.notations if any(self.notations) else []
        return self

    def comparable(self, table: Matrix) -> Rows:
        """The table in the form in which related rows are found."""
        if table.dtype != object:
            return Rows.of(table)
        kinds = self.kinds or ["number"] * table.shape[1]
        cells, numeric = table.copy(), [x for x, kind in enumerate(kinds) if kind == "number"]
        cells[:, numeric] = self._numbers(table, numeric)
        for index in self._columns_of_kind("category", "text"):
            cells[:, index] = as_categories(as_cells(table[:, index]))
        return Rows.of(cells, kinds)

    def _columns_of_kind(self, *kinds: str) -> list[int]:
        return [index for index, kind in enumerate(self.kinds) if kind in kinds]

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

    def _name(self, index: int) -> Hashable:
        return self.names[index] if self.names else index

    def _where(self, index: int, first_row: int, row: int) -> str:
        return f"X, row {first_row + row}, column {self._name(index)!r}"
