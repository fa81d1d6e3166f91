"""The base class of the estimators: input checks, calibration, saving and loading."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from hierjax import label_sets
from hierjax.answering import AnswerOptions, AnswerRule, HeldOut, rows_to_keep
from hierjax.calibration import examples_needed
from hierjax.errors import InputError
from hierjax.estimators import related, wrappers
from hierjax.estimators.calibrated import Calibration
from hierjax.estimators.column_encoder import Encoding, checked_table, kinds_of_columns
from hierjax.estimators.embeddings import embeddings_of, fit_on_rows
from hierjax.estimators.fitting import WeightedRows
from hierjax.estimators.labels import distinct_labels
from hierjax.estimators.stored import restored_parameters, stored_labels, stored_parameters
from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.label_index import Label
from hierjax.io import PathLike, as_path, write_json
from hierjax.io.taxonomies.loading import TaxonomySource, load_hierarchy
from hierjax.io.taxonomies.unseen import place_labels
from hierjax.settings.schema import check_arguments, setting
from hierjax.storage.formats import FolderFormat
from hierjax.unknown import UnknownModel, unknown_probabilities
from hierjax.unknown.model import as_arrays, from_arrays

_STORED_ENCODING = ("names", "kinds", "words", "notations")
_DEFAULT_ACCURACY = 0.95
_CELLS_PER_PASS = 2**25
_CALIBRATION_SHARE, _CALIBRATION_ROWS = 0.2, 2000


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class _CommonParameters:
    """The parameters of both estimators that a config does not set under `model`."""

    classes: Sequence[Any] | None = setting(None, or_else=object)  # See `_check_parameters`.
    column_kinds: Mapping[Any, str] | None = None
    accuracy: float | None = setting(None, above=0, below=1, example=0.95)
    random_state: int | np.random.RandomState | None = None


class TableClassifier(ClassifierMixin, BaseEstimator, _CommonParameters, metaclass=abc.ABCMeta):
    """A classifier of rows, with a hierarchy over its classes."""

    _FORMAT: ClassVar[FolderFormat]
    _INFERENCE: ClassVar[tuple[str, ...]] = ()  # Parameters that change probabilities after `fit`.

    hierarchy: Any
    classes_: np.ndarray
    hierarchy_: Hierarchy
    unknown_: UnknownModel | None = None
    _encoding: Encoding
    _calibration: Calibration | None
    _counts: np.ndarray | None = None  # [K], each class's training rows.
    _prior: np.ndarray | None = None  # [K], their weight.
    _trained_rows: related.TrainedRows

    @abc.abstractmethod
    def _probabilities(self, features: Any) -> np.ndarray:
        """[rows, classes] for encoded rows."""

    def _cells_per_row(self) -> int:
        """The memory that predicting one row needs, in numbers."""
        return self.hierarchy_.num_nodes

    @abc.abstractmethod
    def _stored(self) -> tuple[dict[str, Any], np.ndarray]:
        """The subclass's entries of model.json, and its weights."""

    @abc.abstractmethod
    def _restore(self, document: dict[str, Any], weights: np.ndarray) -> None: ...

    def _plain_predictions(self, X: Any) -> Any:
        """What `predict` gives without any option."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _refuse_several(self, what: str) -> None:
        """Refuses `what` if rows have several labels."""

    def predict(
        self,
        X: Any,
        *,
        accuracy: float | None = None,
        unseen: float | None = None,
        balanced: bool = False,
        only: Collection[Any] | None = None,
    ) -> Any:
        """A label for each row, in the form that `y` had.

        For several labels, that is a list of the most specific nodes with a probability above a
        half.

        Args:
          X: The rows.
          accuracy: The share of answers that must be right, if not the constructor's. An answer
            is then the most specific node that keeps this promise. The root is "none of these".
          unseen: With an accuracy, the share of rows from classes that training lacks. None
            estimates it.
          balanced: Whether every class counts the same, however rare it was in training.
          only: The labels or groups that can occur. None is all.
        """
        check_is_fitted(self)
        accuracy = self.accuracy if accuracy is None else accuracy
        if accuracy is None and unseen is not None:
            raise InputError("unseen= goes with accuracy=. Without that, every answer is a class.")
        if accuracy is None and only is None and not balanced:
            return self._plain_predictions(X)
        rule = self.answer_rule(accuracy=accuracy, unseen=unseen, balanced=balanced, only=only)
        if accuracy is not None:
            return self._labels_of(self._nodes(X, rule)[:, 0])
        rank_by = getattr(self, "rank_by", "score")
        parts = (rule.adjusted(self._probabilities(part)) for part in self._encoded(X))
        if rule.scores == "sigmoid":
            nodes = (label_sets.node_scores(np.asarray(x), rule.hierarchy) for x in parts)
            return [row for x in nodes for row in label_sets.label_sets(x, rule.hierarchy, 0.5)]
        best = np.concatenate([rule.best_classes(probs, 1, rank_by)[:, 0] for probs in parts])
        labels = self._labels_of(best)
        return labels.astype(self.classes_.dtype) if labels.ndim == 1 else labels

    def predict_sets(
        self,
        X: Any,
        *,
        accuracy: float | None = None,
        max_nodes: int = 3,
        unseen: float | None = None,
        balanced: bool = False,
        only: Collection[Any] | None = None,
    ) -> list[list[Any]]:
        """For each row a list of up to `max_nodes` nodes, the likeliest first: "trout, or a shark".

        An answer is right if one of its nodes holds the label. The other arguments are as in
        `predict`, but `accuracy` is 0.95 unless the constructor has one.
        """
        accuracy = (self.accuracy or _DEFAULT_ACCURACY) if accuracy is None else accuracy
        rule = self.answer_rule(
            accuracy=accuracy, max_nodes=max_nodes, unseen=unseen, balanced=balanced, only=only
        )
        nodes = self._nodes(X, rule)
        labels = iter(self._labels_of(nodes[nodes >= 0]).tolist())
        return [[*itertools.islice(labels, count)] for count in (nodes >= 0).sum(1).tolist()]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities [rows, classes], in the order of `classes_`."""
        return np.concatenate([self._probabilities(part) for part in self._encoded(X)])

    def probabilities_and_embeddings(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """What an `answer_rule` takes. Without `unknown_`, the embeddings are None."""
        probs, embeddings = zip(*map(self._outputs, self._encoded(X)), strict=True)
        return np.concatenate(probs), self.unknown_ and np.concatenate(embeddings)

    def novelty(self, X: Any) -> np.ndarray:
        """For each row, from 0 to 1, how likely it is to be of a class that training lacks."""
        check_is_fitted(self)
        if (model := self.unknown_) is None:
            raise InputError(
                "This model cannot tell what is new. That takes one label per row, several "
                "unrelated rows of a class, and a fit by this version of hierjax."
            )
        parts = (self._outputs(part) for part in self._encoded(X))
        return np.concatenate([unknown_probabilities(model, *x, self.hierarchy_)[1] for x in parts])

    def _outputs(self, features: Any) -> tuple[np.ndarray, Any]:
        probs = self._probabilities(features).astype(np.float32)
        return probs, self.unknown_ and embeddings_of(features)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def name_columns(self, names: Sequence[str]) -> None:
        """Names the columns of the array that it was fitted on, so that frames are read by name."""
        self.feature_names_in_ = np.array(names, object)
        if self._encoding.kinds:
            self._encoding.names = list(names)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "nodes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    # Inputs

    def _check_parameters(self) -> None:
        check_arguments(type(self), **vars(self))
        names = self.classes
        if names is not None and (np.ndim(names) != 1 or len(set(names)) != len(names)):
            raise InputError(f"classes is {names!r}, but must be a list of distinct names.")

    def _start_fit(self, X: Any) -> tuple[Any, int]:
        """Checks the parameters and `X`, and returns the table and the seed."""
        self._check_parameters()
        self.__dict__.pop("nodes_", None)  # A fit that fails must not leave half of an older one.
        self._calibration = self._counts = self._prior = self.unknown_ = None
        table = checked_table(self, X, reset=True)
        return table, int(check_random_state(self.random_state).randint(2**31 - 1))

    def _divide(
        self, X: Any, table: Any, ids: np.ndarray, weights: np.ndarray, groups: Any, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The group of each weighted row, and the rows that are held out for calibration."""
        names = getattr(self, "feature_names_in_", np.arange(table.shape[1])).tolist()
        self._encoding = Encoding.unfitted(
            table, names, kinds_of_columns(X, table, self.column_kinds)
        )
        used = np.flatnonzero(weights)
        rows = self._encoding.comparable(table).take(used)
        split = related.split_of(rows, ids, groups, used, len(ids))
        of_rows = np.full(len(ids), -1)
        of_rows[used] = related.groups_of(split, groups, used)
        is_held = np.isin(of_rows, self._calibration_groups(of_rows.max() + 1, seed))
        self._trained_rows = related.TrainedRows.of(split, np.flatnonzero(~is_held[used]))
        return of_rows, np.flatnonzero(is_held)

    def _training_rows(
        self, table: Any, ids: np.ndarray, weights: np.ndarray, groups: np.ndarray, *, dense: bool
    ) -> WeightedRows:
        """The rows with a positive weight. The encoding is fitted on these alone."""
        rows = np.flatnonzero(weights)
        if ids.ndim == 1:
            count = len(self.classes_)
            self._counts = np.bincount(ids[rows], minlength=count)[:count]
            self._prior = np.bincount(ids[rows], weights[rows], count)[:count]
        trained = table if len(rows) == table.shape[0] else table[rows]
        features = self._encoding.fit(trained, dense=dense)
        numbered = np.unique(groups[rows], return_inverse=True)[1]
        return WeightedRows(features, ids[rows], weights[rows], numbered)

    def _encoded(self, X: Any) -> Iterator[Any]:
        check_is_fitted(self)
        self._check_parameters()
        table = checked_table(self, X, reset=False)
        step = max(_CELLS_PER_PASS // max(self._cells_per_row(), len(self._encoding.kinds)), 1)
        for start in range(0, table.shape[0], step):
            yield self._encoding(table[start : start + step], start)

    # Calibration

    def calibrate(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Prepares `predict(X, accuracy=)`, from labelled rows that were not trained on.

        Rows that were, or that are related to one that was, are left out. `groups` are as in `fit`.
        Rows of classes that only the taxonomy has give the default of `unseen`.
        """
        check_is_fitted(self)
        self._check_parameters()
        self._refuse_several("Calibration")
        table = checked_table(self, X, reset=False)
        ids, everything = self._node_ids(y, table.shape[0]), np.arange(table.shape[0])
        split = related.split_of(
            self._encoding.comparable(table), ids, groups, everything, len(ids)
        )
        is_new, found = self._trained_rows.unrelated(split)
        if not (is_new & (ids >= 0)).any():
            raise InputError("Calibration needs rows of classes that training had, and y has none.")
        self._calibrate_on(table, ids, found, np.flatnonzero(is_new & (ids >= 0)))
        if self.unknown_ is not None and (ids < 0).any():
            self.unknown_ = self.unknown_._replace(unseen=np.float32(np.mean(ids < 0)))
        return self

    def answer_rule(self, **given: Any) -> AnswerRule:
        """The calibrated function from probabilities to nodes, for options of `predict_sets`."""
        check_is_fitted(self)
        options = AnswerOptions(**given)
        if options.accuracy is not None or options.balanced:
            self._refuse_several("accuracy=" if options.accuracy else "balanced=")
        if options.only is not None:  # Labels as `y` wrote them may be numbers.
            name_of = dict(zip(self.classes_.tolist(), self.hierarchy_.classes, strict=True))
            options = dataclasses.replace(options, only=[name_of.get(x, x) for x in options.only])

        def make(held_out: HeldOut | None = None) -> AnswerRule:
            return AnswerRule.calibrated(
                *(self.hierarchy_, options, held_out),
                scores="sigmoid" if getattr(self, "multilabel_", False) else "softmax",
                unknown=self.unknown_,
                training_counts=self._counts,
                prior=self._prior,
            )

        if options.accuracy is None:
            return make()
        if self._calibration is None:
            raise InputError(
                "An accuracy needs labelled rows that were not trained on. Set accuracy= before "
                "fit, which then holds some out, or call calibrate(X_val, y_val)."
            )
        if self._calibration.inference != [getattr(self, name) for name in self._INFERENCE]:
            before = dict(zip(self._INFERENCE, self._calibration.inference, strict=True))
            raise InputError(
                f"The model was calibrated with {before}. Set those again, or call "
                "calibrate(X_val, y_val)."
            )
        return self._calibration.rule(self.hierarchy_, options, make)

    def _node_ids(self, y: Any, count: int) -> np.ndarray:
        """Each row's node, or -1 for a class that the taxonomy has and training lacks."""
        labels, inverse = self._distinct(y, count)
        return self._known_nodes(labels)[inverse]

    def _known_nodes(self, labels: Sequence[Label]) -> np.ndarray:
        def taxonomy() -> TaxonomySource | None:
            return None if self.hierarchy is None else TaxonomySource(self.hierarchy)

        nodes, is_unseen = place_labels(labels, self.hierarchy_, taxonomy)
        return np.where(is_unseen, -1, nodes)

    def _distinct(self, y: Any, count: int) -> tuple[list[str], np.ndarray]:
        """The distinct labels, by name if `fit` saw them, and each row's index among them."""
        labels, inverse = distinct_labels(y, count, self.hierarchy_.names)
        written = map(str, self.classes_.tolist())
        name_of = dict(zip(written, self.hierarchy_.classes, strict=True))
        if self.classes is not None:
            labels, name_of = np.asarray(self._named(labels)), {}
        return [name_of.get(label, label) for label in map(str, labels.tolist())], inverse

    def _named(self, y: Any) -> Any:
        """`y`, with each number replaced by its name if `classes` gives those."""
        return y if self.classes is None else wrappers.named(y, self.classes)

    def _calibration_groups(self, count: int, seed: int) -> np.ndarray:
        """Which of `count` groups of rows are held out for calibration.

        They are drawn regardless of class: sparing the rare ones would break the guarantee.
        """
        if self.accuracy is None:
            return np.arange(0)
        needed = examples_needed(self.accuracy)
        if 2 * needed > count:
            raise InputError(
                f"accuracy={self.accuracy} takes {needed:,} unrelated rows to calibrate on, and "
                f"as many to train on. There are {count:,} in all."
            )
        size = min(math.ceil(_CALIBRATION_SHARE * count), max(_CALIBRATION_ROWS, 10 * needed))
        return np.random.default_rng([seed, 0]).choice(count, max(size, needed), replace=False)

    def _calibrate_on(
        self, table: Any, ids: np.ndarray, groups: np.ndarray, held: np.ndarray
    ) -> None:
        width = len(self.classes_)
        if self.unknown_ is not None:
            width += len(self.unknown_.mean)
        if len(held := held[rows_to_keep(len(held), width)]):
            probs, embeddings = self._outputs(self._encoding(table[held]))
            inference = [getattr(self, name) for name in self._INFERENCE]
            examples = HeldOut(probs, ids[held], groups[held], embeddings)
            self._calibration = Calibration(examples, inference)

    def _finish_fit(
        self, examples: WeightedRows, table: Any, ids: np.ndarray, groups: np.ndarray, held: Any
    ) -> None:
        """Fits the model of unknown classes, and calibrates on the rows that were `held` out."""
        if ids.ndim == 1:
            self.unknown_ = fit_on_rows(examples, self.hierarchy_)
        if self.unknown_ is not None:  # It stands for the classes whose every row was held out.
            is_unseen = np.isin(ids[held], np.flatnonzero(self.unknown_.counts == 0))
            held = held if is_unseen.all() else held[~is_unseen]
        self._calibrate_on(table, ids, groups, held)

    def _nodes(self, X: Any, rule: AnswerRule) -> np.ndarray:
        """[rows, max_nodes]."""
        return np.concatenate([rule(*self._outputs(part)).nodes for part in self._encoded(X)])

    def _labels_of(self, nodes: np.ndarray) -> np.ndarray:
        """Classes as `y` wrote them, and inner nodes by name."""
        inner = self.hierarchy_.names[len(self.classes_) :]
        dtype = str if self.classes_.dtype.kind == "U" else object
        return np.array([*self.classes_.tolist(), *inner], dtype)[nodes]

    # Saving and loading

    def save(self, path: PathLike) -> None:
        """Writes the fitted model to a folder, as JSON and an Orbax checkpoint."""
        from hierjax.storage.checkpoints import save_tree  # Orbax takes seconds to import.

        check_is_fitted(self)
        model_fields, weights = self._stored()
        calibrated, held_out = self._calibration.stored() if self._calibration else ({}, {})
        document = {
            **self._FORMAT.header,
            "parameters": stored_parameters(self.get_params(deep=False)),
            "classes": stored_labels(self.classes_),
            "label_type": self.classes_.dtype.str,
            "columns": getattr(self, "feature_names_in_", None),
            "encoding": {name: getattr(self._encoding, name) for name in _STORED_ENCODING},
            "class_counts": self._counts,
            "class_weights": self._prior,
            **calibrated,
            **model_fields,
        }
        arrays = {"weights": weights, **self._encoding.arrays}
        arrays |= {"rows": self._trained_rows.identities, "groups": self._trained_rows.keys}
        with self._FORMAT.writing(path) as folder:
            self.hierarchy_.save(folder / "hierarchy.json")
            save_tree(folder / "arrays", arrays | held_out | as_arrays(self.unknown_))
            write_json(folder / "model.json", document, indent=None)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads what `save` wrote. Nothing is unpickled."""
        from hierjax.storage.checkpoints import load_tree

        folder, document = as_path(path), cls._FORMAT.read(path)
        arrays = load_tree(folder / "arrays")
        none = np.zeros((1, 3), np.uint64)
        trained_rows = related.TrainedRows(arrays.pop("rows", none), arrays.pop("groups", none[0]))
        weights, calibration = arrays.pop("weights"), Calibration.restored(document, arrays)
        hierarchy = load_hierarchy(folder / "hierarchy.json")
        classes = np.array(document["classes"], document["label_type"])

        model = cls(**restored_parameters(document["parameters"], hierarchy, classes))
        model.classes_, model.hierarchy_ = classes, hierarchy
        model._trained_rows, model._calibration = trained_rows, calibration
        model.unknown_ = from_arrays(arrays)
        arrays = {name: arrays[name] for name in arrays.keys() - as_arrays(model.unknown_).keys()}
        if document.get("class_counts") is not None:
            model._counts = np.array(document["class_counts"])
            model._prior = np.array(document["class_weights"])
        if document["encoding"]:
            model._encoding = Encoding(**document["encoding"], arrays=arrays)
        else:
            model._encoding = Encoding.of_numbers(document["columns"], arrays["scaling"])
        model.n_features_in_ = model._encoding.width
        if document["columns"] is not None:
            model.name_columns(document["columns"])
        model._restore(document, weights)
        return model
