"""The second layer of both estimators: calibration, and the answers that rest on it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hierjax import calibration
from hierjax.answering import AnswerOptions, AnswerRule, HeldOut, rows_to_keep
from hierjax.errors import InputError, warn
from hierjax.estimators import related
from hierjax.estimators.column_reader import Matrix, TableLike
from hierjax.estimators.embeddings import fit_on_rows
from hierjax.estimators.related import GroupsLike, TrainedRows
from hierjax.estimators.table_model import TableModel
from hierjax.estimators.vmapped_training import WeightedRows
from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.label_index import Label

_DEFAULT_ACCURACY = 0.95
_CALIBRATION_SHARE, _CALIBRATION_ROWS = 0.2, 2000
_MAX_RULES = 16


class DividedTable(NamedTuple):
    """A table with each row's label and group, and the rows that are `held` out to calibrate on.

    A row without a weight or a label has the group -1.
    """

    table: Matrix
    ids: np.ndarray
    groups: np.ndarray
    held: np.ndarray


@dataclasses.dataclass
class Calibration:
    """A model's outputs for its calibration rows, and the rules that have been made from them.

    Attributes:
      examples: Those outputs or, from an older format, only each row's safe threshold.
      inference: The values of the parameters that change probabilities after `fit`.
      groups: Beside safe thresholds, how many groups their rows form.
    """

    examples: HeldOut | np.ndarray
    inference: list[str]
    groups: int | None = None
    _rules: dict[AnswerOptions, AnswerRule] = dataclasses.field(default_factory=dict)

    def rule(
        self, hierarchy: Hierarchy, options: AnswerOptions, make: Callable[[HeldOut], AnswerRule]
    ) -> AnswerRule:
        """What `make` gives for the examples. It is made once for the same options."""
        if isinstance(self.examples, HeldOut):
            rule = self._rules.get(options) or make(self.examples)
            if rule.threshold < 1 and len(self._rules) < _MAX_RULES:  # 1 must warn every time.
                self._rules[options] = rule
            return rule
        accuracy = options.accuracy
        if accuracy is None or options != AnswerOptions(accuracy=accuracy):
            raise InputError(
                "This model was saved with what a plain accuracy needs and no more. Call "
                "calibrate(X_val, y_val) again."
            )
        threshold = calibration.conformal_quantile(self.examples, float(accuracy), self.groups)
        if threshold == 1:
            warn(calibration.why_only_the_root(self.groups or len(self.examples), accuracy))
        return AnswerRule(hierarchy, threshold)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_rules": {}}


class CalibratedModel(TableModel):
    """Holds rows out, calibrates on them, and answers through an `AnswerRule`."""

    _INFERENCE: ClassVar[tuple[str, ...]] = ()  # Parameters that change probabilities after `fit`.

    _calibration: Calibration | None = None
    _counts: np.ndarray | None = None  # [K], each class's training rows.
    _prior: np.ndarray | None = None  # [K], their weight.
    _trained_rows = related.NO_ROWS

    def predict(
        self,
        X: TableLike,
        *,
        accuracy: float | None = None,
        unseen: float | None = None,
        balanced: bool = False,
        only: Collection[Label] | None = None,
    ) -> np.ndarray | list[list[str]]:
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
        if accuracy is None and only is None and not balanced:  # There are no options to check.
            return self._best_labels(X, AnswerRule(self.hierarchy_))
        rule = self.answer_rule(accuracy=accuracy, unseen=unseen, balanced=balanced, only=only)
        if accuracy is None:
            return self._best_labels(X, rule)
        return self._codec.node_labels(self._nodes(X, rule)[:, 0])

    def predict_sets(
        self,
        X: TableLike,
        *,
        accuracy: float | None = None,
        max_nodes: int = 3,
        unseen: float | None = None,
        balanced: bool = False,
        only: Collection[Label] | None = None,
    ) -> list[list[Hashable]]:
        """For each row a list of up to `max_nodes` nodes, the likeliest first: "trout, or a shark".

        An answer is right if one of its nodes holds the label. The other arguments are as in
        `predict`, but `accuracy` is 0.95 unless the constructor has one.
        """
        accuracy = (self.accuracy or _DEFAULT_ACCURACY) if accuracy is None else accuracy
        rule = self.answer_rule(
            accuracy=accuracy, max_nodes=max_nodes, unseen=unseen, balanced=balanced, only=only
        )
        nodes = self._nodes(X, rule)
        labels = iter(self._codec.node_labels(nodes[nodes >= 0]).tolist())
        return [[*itertools.islice(labels, count)] for count in (nodes >= 0).sum(1).tolist()]

    def calibrate(self, X: TableLike, y: Iterable[object], groups: GroupsLike = None) -> Self:
        """Prepares `predict(X, accuracy=)`, from labelled rows that were not trained on.

        Rows that were, or that are related to one that was, are left out. `groups` are as in `fit`.
        Rows of classes that only the taxonomy has give the default of `unseen`. Without `unknown_`,
        they are calibrated on, and only a node above their class is right for them.
        """
        table = self._checked(X)
        self._refuse_multilabel("Calibration")
        ids, is_unseen = self._codec.node_ids(y, table.shape[0], self.hierarchy)
        rows, labels = self._encoding.comparable(table), np.where(is_unseen, -1, ids)
        split = related.split_of(rows, labels, groups, np.arange(len(ids)))
        is_new, found = self._trained_rows.unrelated(split)
        if not (is_new & ~is_unseen).any():
            raise InputError("Calibration needs rows of classes that training had, and y has none.")
        is_held = is_new if self.unknown_ is None else is_new & ~is_unseen
        self._calibrate_on(DividedTable(table, ids, found, np.flatnonzero(is_held)))
        if self.unknown_ is not None and (share := is_unseen[is_new].mean()):
            self.unknown_ = self.unknown_._replace(unseen=np.float32(share))
        return self

    def answer_rule(self, **given: Any) -> AnswerRule:
        """The calibrated function from probabilities to nodes, for options of `predict_sets`."""
        check_is_fitted(self)
        options = AnswerOptions(**given)
        if options.accuracy is not None or options.balanced:
            self._refuse_multilabel("accuracy=" if options.accuracy else "balanced=")
        if options.only is not None:  # Labels as `y` wrote them may be numbers.
            name_of = dict(zip(self.classes_.tolist(), self.hierarchy_.classes, strict=True))
            options = dataclasses.replace(options, only=[name_of.get(x, x) for x in options.only])
        make = functools.partial(
            AnswerRule.calibrated,
            self.hierarchy_,
            options,
            scores=self._scores,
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

    # Answering

    @property
    def _scores(self) -> str:
        """The kind of its probabilities, which is "sigmoid" if rows have several labels."""
        return "softmax"

    def _refuse_multilabel(self, what: str) -> None:
        if self._scores == "sigmoid":
            raise InputError(f"{what} is for one label per row, and these rows have several.")

    def _nodes(self, X: TableLike, rule: AnswerRule) -> np.ndarray:
        """[rows, max_nodes]."""
        return np.concatenate([rule(*self._outputs(part)).nodes for part in self._encoded(X)])

    def _best_labels(self, X: TableLike, rule: AnswerRule) -> np.ndarray | list[list[str]]:
        """What `predict` gives without an accuracy."""
        best = [self._best_classes(part, rule) for part in self._encoded(X)]
        return self._codec.class_labels(np.concatenate(best))

    def _best_classes(self, features: Matrix, rule: AnswerRule) -> np.ndarray:
        probs = self._probabilities(features)
        if rule.factors is None:
            return probs.argmax(axis=1)
        return np.asarray(rule.best_classes(rule.adjusted(probs)))[:, 0]

    # The steps of `fit` before and after training

    def _hold_out(
        self, table: Matrix, ids: np.ndarray, weights: np.ndarray, groups: GroupsLike, seed: int
    ) -> DividedTable:
        """Groups the rows that have a weight and, for an `accuracy`, holds some groups out."""
        self._calibration = self._counts = self._prior = self.unknown_ = None
        self._trained_rows = related.NO_ROWS
        used, found, is_held = np.flatnonzero(weights), np.full(len(ids), -1), np.zeros(0, bool)
        if len(used):
            split = related.split_of(self._encoding.comparable(table).take(used), ids, groups, used)
            found[used] = related.groups_of(split, groups, used)
            is_held = np.isin(found, _calibration_groups(found.max() + 1, self.accuracy, seed))
            self._trained_rows = TrainedRows.of(split, np.flatnonzero(~is_held[used]))
        return DividedTable(table, ids, found, np.flatnonzero(is_held))

    def _training_rows(
        self, divided: DividedTable, weights: np.ndarray, *, dense: bool
    ) -> WeightedRows:
        """The rows with a positive weight. The encoding is fitted on these alone."""
        (table, ids, groups, _), rows = divided, np.flatnonzero(weights)
        if ids.ndim == 1:
            count = len(self.classes_)
            self._counts = np.bincount(ids[rows], minlength=count)[:count]
            self._prior = np.bincount(ids[rows], weights[rows], count)[:count]
        trained = table if len(rows) == table.shape[0] else table[rows]
        features = self._encoding.fit(trained, dense=dense)
        numbered = np.unique(groups[rows], return_inverse=True)[1]
        return WeightedRows(features, ids[rows], weights[rows], numbered)

    def _finish_fit(self, examples: WeightedRows, divided: DividedTable) -> None:
        """Fits the model of unknown classes, and calibrates on the held-out rows."""
        if examples.labels.ndim == 1:
            self.unknown_ = fit_on_rows(examples, self.hierarchy_)
        held = divided.held
        if self.unknown_ is not None:  # It stands for the classes whose every row was held out.
            lacking = np.flatnonzero(self.unknown_.centres.counts == 0)
            is_unseen = np.isin(divided.ids[held], lacking)
            held = held if is_unseen.all() else held[~is_unseen]
        self._calibrate_on(divided._replace(held=held))

    def _calibrate_on(self, divided: DividedTable) -> None:
        table, ids, groups, held = divided
        width = len(self.classes_) + (len(self.unknown_.centres.mean) if self.unknown_ else 0)
        if len(held := held[rows_to_keep(len(held), width)]):
            probs, embeddings = self._outputs(self._encoding(table[held]))
            inference = [getattr(self, name) for name in self._INFERENCE]
            examples = HeldOut(probs, ids[held], groups[held], embeddings)
            self._calibration = Calibration(examples, inference)


def _calibration_groups(count: int, accuracy: float | None, seed: int) -> np.ndarray:
    """Which of `count` groups of rows are held out for calibration.

    They are drawn regardless of class: sparing the rare ones would break the guarantee.
    """
    if accuracy is None:
        return np.arange(0)
    needed = calibration.examples_needed(accuracy)
    if 2 * needed > count:
        raise InputError(
            f"accuracy={accuracy} takes {needed:,} unrelated rows to calibrate on, and as many to "
            f"train on. There are {count:,} in all."
        )
    size = min(math.ceil(_CALIBRATION_SHARE * count), max(_CALIBRATION_ROWS, 10 * needed))
    return np.random.default_rng([seed, 0]).choice(count, max(size, needed), replace=False)
