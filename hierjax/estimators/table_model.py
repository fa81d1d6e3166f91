"""The first layer of both estimators: from the rows of a table to probabilities."""

import abc
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from hierjax.errors import InputError
from hierjax.estimators.column_encoder import Encoding
from hierjax.estimators.column_reader import Matrix, TableLike, checked_table, kinds_of_columns
from hierjax.estimators.embeddings import embeddings_of
from hierjax.estimators.label_codec import LabelCodec
from hierjax.hierarchy import Hierarchy
from hierjax.settings.schema import check_arguments, setting
from hierjax.unknown import UnknownModel, unknown_probabilities

_CELLS_PER_PASS = 2**25


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class _CommonParameters:
    """The parameters of both estimators that a config does not set under `model`."""

    classes: Sequence[Hashable] | None = setting(None, or_else=object)  # See `_check_parameters`.
    column_kinds: Mapping[Any, str] | None = None
    accuracy: float | None = setting(None, above=0, below=1, example=0.95)
    random_state: int | np.random.RandomState | None = None


class TableModel(ClassifierMixin, BaseEstimator, _CommonParameters, metaclass=abc.ABCMeta):
    """Checks and encodes rows, and gives the probabilities of the classes of a hierarchy."""

    hierarchy: object
    classes_: np.ndarray
    hierarchy_: Hierarchy
    unknown_: UnknownModel | None = None
    _paths: np.ndarray | None = None  # As in `Targets`.
    _taxonomy: object = None  # The whole of it, for scoring labels that training lacks.
    _encoding: Encoding

    @abc.abstractmethod
    def _probabilities(self, features: Matrix) -> np.ndarray:
        """[rows, classes] for encoded rows."""

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Probabilities [rows, classes], in the order of `classes_`."""
        return np.concatenate([self._probabilities(part) for part in self._encoded(X)])

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """The log of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def probabilities_and_embeddings(self, X: TableLike) -> tuple[np.ndarray, np.ndarray | None]:
        """What an `answer_rule` takes. Without `unknown_`, the embeddings are None."""
        probs, embeddings = zip(*map(self._outputs, self._encoded(X)), strict=True)
        return np.concatenate(probs), None if self.unknown_ is None else np.concatenate(embeddings)

    def novelty(self, X: TableLike) -> np.ndarray:
        """For each row, from 0 to 1, how likely it is to be of a class that training lacks."""
        check_is_fitted(self)
        if (model := self.unknown_) is None:
            raise InputError(
                "This model cannot tell what is new. That takes one label per row, several "
                "unrelated rows of a class, and a fit by this version of hierjax."
            )
        parts = ((self._outputs(part)[0], embeddings_of(part)) for part in self._encoded(X))
        return np.concatenate([unknown_probabilities(model, *x, self.hierarchy_)[1] for x in parts])

    def name_columns(self, names: Sequence[str]) -> None:
        """Names the columns of the array that it was fitted on, so that frames are read by name."""
        self.feature_names_in_ = np.array(names, object)
        if self._encoding.kinds:
            self._encoding.names = list(names)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "nodes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def _codec(self) -> LabelCodec:
        return LabelCodec(self.hierarchy_, self.classes_, self._paths, self.classes)

    def _check_parameters(self) -> None:
        check_arguments(type(self), **vars(self))
        names = self.classes
        if names is not None and (
            np.asarray(names, object).ndim != 1 or len(set(names)) != len(names)
        ):
            raise InputError(f"classes is {names!r}, but must be a list of distinct names.")

    def _start_fit(self, X: TableLike) -> tuple[Matrix, int]:
        """Checks the parameters and `X`, and returns the table and the seed."""
        self._check_parameters()
        self.__dict__.pop("nodes_", None)  # A fit that fails must not leave half of an older one.
        table = checked_table(self, X, reset=True)
        names = getattr(self, "feature_names_in_", np.arange(table.shape[1])).tolist()
        kinds = kinds_of_columns(X, table, self.column_kinds)
        self._encoding = Encoding.unfitted(table, names, kinds)
        return table, int(check_random_state(self.random_state).randint(2**31 - 1))

    def _checked(self, X: TableLike) -> Matrix:
        """`X` as a table with the columns of `fit`."""
        check_is_fitted(self)
        self._check_parameters()
        return checked_table(self, X, reset=False)

    def _encoded(self, X: TableLike) -> Iterator[Matrix]:
        """The encoded rows, in parts of a bounded size."""
        table = self._checked(X)
        step = max(_CELLS_PER_PASS // max(self._cells_per_row(), len(self._encoding.kinds)), 1)
        for start in range(0, table.shape[0], step):
            yield self._encoding(table[start : start + step], start)

    def _cells_per_row(self) -> int:
        """The memory that predicting one row needs, in numbers."""
        return self.hierarchy_.num_nodes

    def _outputs(self, features: Matrix) -> tuple[np.ndarray, np.ndarray | None]:
        probs = self._probabilities(features).astype(np.float32)
        return probs, None if self.unknown_ is None else embeddings_of(features)
