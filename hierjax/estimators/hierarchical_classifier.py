"""`HierarchicalClassifier`: hierjax's losses behind scikit-learn's interface."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils.validation import check_is_fitted

from hierjax import label_sets
from hierjax.answering import DEFAULT_THRESHOLD, AnswerRule
from hierjax.data.class_names import NOISE, Evidence, embed_names, gather_evidence, wordings
from hierjax.decoding import RANKINGS
from hierjax.errors import InputError
from hierjax.estimators import labels, mlp, scorers, texts
from hierjax.estimators.base import TableClassifier
from hierjax.estimators.calibrated import DividedTable
from hierjax.estimators.column_reader import Matrix, TableLike
from hierjax.estimators.embeddings import fit_on_rows
from hierjax.estimators.labels import Targets
from hierjax.estimators.objectives import objective_for
from hierjax.estimators.related import GroupsLike
from hierjax.estimators.row_weights import checked_weights, label_weights
from hierjax.estimators.texts import TextEncoding
from hierjax.estimators.tuning import train_networks
from hierjax.estimators.vmapped_training import WeightedRows
from hierjax.io.descriptions import read_descriptions
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.settings.estimators import ClassifierParameters
from hierjax.settings.loss import WEIGHTINGS
from hierjax.settings.schema import setting
from hierjax.storage import formats


@dataclasses.dataclass(eq=False, repr=False)
class HierarchicalClassifier(TableClassifier, ClassifierParameters):
    """A linear model or a small network, trained with a loss that knows the taxonomy.

    `X` is an array, a sparse matrix, a list of strings or a data frame, which may hold gaps,
    categories and text. `y` has a label per row, or a list of labels. A label is the name of a
    class or of an inner node, or a path such as "bird > crow".

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> taxonomy = {"small": ["0"], "large": ["1", "2"]}
    >>> model = HierarchicalClassifier(taxonomy, hidden_layer_sizes=(), random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 140]]).tolist()
    [0, 1, 2]
    >>> dict(zip(model.nodes_.tolist(), model.predict_node_proba(X)[60].round(1).tolist()))["large"]
    1.0

    Args:
      hierarchy: Anything that `load_hierarchy` reads. None is flat, or what the paths in `y` say.
      classes: The name of each label, if `y` holds numbers from 0. scikit-learn's wrappers, such
        as `VotingClassifier`, renumber `y` like that, so give them `classes=numpy.unique(y)`.
        Outside a wrapper, numbers that are all in this list stand for themselves.
      y_format: "names", "lists" for several labels per row, or "paths" for rows that run from the
        top of the hierarchy to one label, as HiClass takes them. None tells names from lists.
      level_weights: Those of `multilevel_cross_entropy`, or the name of a preset. "flat" trains
        the classes alone. With several labels per row, every node counts once instead.
      rank_by: `predict` gives the most probable class ("score"), or the one whose mistake is
        expected to be mildest ("expected_distance"). It can be changed after `fit`.
      accuracy: If given, `fit` holds out a fifth of the rows, and `predict` answers with the most
        specific node that keeps this share of answers right.
      balance_coarse: Whether, in a branch where most labels are coarse, the finer ones weigh as
        much as those. The weight of each branch stays as it is.
      inner_labels: Whether a label above other labels is "coarse", or a "class" of its own.
      encoder: The Hugging Face repository or the folder of a text encoder, in place of TF-IDF.
        Settings that are None then take fixed values, and none is tried.
      use_names: With an encoder, whether the classes' names and unlabelled texts are trained on.
        Every class of the taxonomy can then be answered, even without examples.
      descriptions: A dict from classes to texts, or a file of them. None takes the taxonomy's.
      class_weight: None, "balanced", or a dict from labels to weights. With an encoder, None is
        "balanced", and {} weighs all texts alike.
      column_kinds: "number", "category" or "text" for columns whose cells do not tell. For numbers
        as text there are also "point" and "comma", and for dates "dmy", "mdy" and "ymd".
      hidden_layer_sizes: () is linear. None is that for sparse rows and text, and else (256, 256).
        From 128 dense columns on, both are tried, and their mean.
      n_networks: How many are trained and averaged. None is 3 under 5,000 dense rows, and else 1.
      steps: Training steps. Like `batch_size` and `learning_rate`, None suits the data.
      batch_size: Rows per step.
      learning_rate: Adam's peak rate.
      weight_decay: AdamW's decay times `learning_rate` times `steps`. On sparse rows it is the
        1 / C of a logistic regression. None tries some values, with a fifth of the rows held out.
      noise: The scale of Gaussian noise on dense, scaled features. None tries some values.
      dropout: The share of hidden units that is dropped. None tries some values.
      random_state: Seeds everything.

    Attributes:
      classes_: The labels, in the order of the columns of `predict_proba`.
      hierarchy_: The taxonomy as a `Hierarchy` whose classes are `classes_`.
      nodes_: Every node's name, in the order of the columns of `predict_node_proba`.
      multilabel_: Whether it was fitted on lists of labels.
      unknown_: The model of unknown classes, or None if the rows gave none.
      settings_: For each shape of network, the values that it was trained with.
    """

    _FORMAT = formats.CLASSIFIER

    hierarchy: object = setting(None, or_else=object)
    _: dataclasses.KW_ONLY
    y_format: str | None = setting(None, choices=labels.Y_FORMATS)
    level_weights: str | Sequence[float] = setting("leaf_focused", choices=WEIGHTINGS, minimum=0)
    rank_by: str = setting("score", choices=RANKINGS)
    inner_labels: str = setting("coarse", choices=("coarse", "class"))
    encoder: str | None = setting(None, or_else=os.PathLike)
    use_names: bool = True
    descriptions: object = setting(None, or_else=object)

    def fit(
        self,
        X: "TableLike | None",
        y: Iterable[object] | None = None,
        sample_weight: ArrayLike | None = None,
        groups: GroupsLike = None,
    ) -> Self:
        """Chooses the settings that are None on some of the rows, then trains on all of them.

        Rows with one value in `groups`, such as a patient, stay on one side of every hold-out.
        So do rows that are the same or nearly so. With an `encoder`, `y` may hold None or be
        None, and `X` may be empty.
        """
        if is_empty := self.encoder is not None and texts.is_empty(X):
            X, y = [""], None if texts.is_empty(y) else y  # One text without weight stands in.
        table, seed = self._start_fit(X)
        if self.encoder is None and self.descriptions is not None:
            raise InputError("descriptions are read by a text encoder. Name one in encoder=.")
        weights = checked_weights(sample_weight, table.shape[0]) * (not is_empty)
        targets, is_labelled = self._read_targets(y, weights)
        self.hierarchy_, self.classes_ = targets.hierarchy, targets.classes
        self._paths, self._taxonomy = targets.paths, targets.taxonomy
        divided = self._hold_out(table, targets.ids, weights * is_labelled, groups, seed)
        weights[divided.held] = 0
        train = self._train_on_table if self.encoder is None else self._train_on_texts
        train(divided, targets, weights, seed)
        self.nodes_ = np.array(label_sets.named_nodes(self.hierarchy_)[0])
        return self

    def predict_node_proba(self, X: TableLike) -> np.ndarray:
        """[rows, nodes]: the probability of each of `nodes_`, or of anything under it."""
        check_is_fitted(self)
        _, nodes = label_sets.named_nodes(self.hierarchy_)
        return np.concatenate([self._node_probabilities(x)[:, nodes] for x in self._encoded(X)])

    def score(
        self, X: TableLike, y: Iterable[object], sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of best classes that are the label or lie under it; for lists, AU(PRC)."""
        check_is_fitted(self)
        return self._metrics(X, y, sample_weight)["auprc" if self.multilabel_ else "accuracy"]

    # Training

    @property
    def _uses_names(self) -> bool:
        return self.use_names and not self.multilabel_

    def _read_targets(
        self, y: Iterable[object] | None, weights: np.ndarray
    ) -> tuple[Targets, np.ndarray]:
        """The contents of `y`, and whether each row has a label. Only a text may lack one."""
        count, reading = len(weights), (self.inner_labels, self.classes)
        y = [None] * count if y is None and self.encoder is not None else labels.required(y)
        source = None if self.hierarchy is None else TaxonomySource(self.hierarchy)
        form = labels.form_of(y, self.y_format, source, count)
        self.multilabel_ = form == "lists"
        if self.accuracy is not None:
            self._refuse_multilabel("accuracy=")
        if self.encoder is None:
            return labels.read_targets(y, weights > 0, source, form, *reading), np.ones(count, bool)

        given, rows = texts.given_labels(y, form, count)
        if not given and not (source and self._uses_names):
            raise InputError("y has no label, so it takes a hierarchy and use_names=True.")
        if not given and self.accuracy is not None:
            raise InputError("y has no label, and only labelled texts can back accuracy=.")
        if source and self._uses_names and self.classes is None:
            given += texts.other_classes(source, given, form)
        is_given = np.arange(len(given)) < len(rows)
        targets = labels.read_targets(given, is_given, source, form, *reading)
        ids = np.full((count, *targets.ids.shape[1:]), -1, np.int32)
        ids[rows] = targets.ids[is_given]
        return targets._replace(ids=ids), np.isin(np.arange(count), rows)

    def _train_on_table(
        self, divided: DividedTable, targets: Targets, weights: np.ndarray, seed: int
    ) -> None:
        weights = weights * label_weights(targets.ids, weights, targets, self)
        self._check_classes(targets.ids[weights > 0])
        loss, ids, self._trained_classes, bias = objective_for(targets, self.level_weights)
        examples = self._training_rows(divided._replace(ids=ids), weights, dense=False)
        self._networks, self.settings_ = train_networks(examples, bias, loss, self, seed)
        self._finish_fit(examples, divided)

    def _train_on_texts(
        self, divided: DividedTable, targets: Targets, weights: np.ndarray, seed: int
    ) -> None:
        assert self.encoder is not None
        self._encoding = encoding = TextEncoding.of(self._encoding, self.encoder)
        strings = texts.texts_of(divided.table)
        rows = texts.training_rows(strings, weights, divided)
        loss, ids, self._trained_classes, bias = objective_for(targets, self.level_weights)
        trained = targets._replace(ids=ids[rows])
        evidence = self._evidence([strings[row] for row in rows], trained, weights[rows], encoding)
        self._check_classes(evidence.labels)
        mean, spread = evidence.scale()
        encoding.arrays = {"mean": mean, "spread": np.array([spread], np.float32)}
        features, count = encoding.scaled(evidence.features[evidence.rows]), len(self.classes_)
        if not self.multilabel_:
            self._counts = np.bincount(ids[rows] + 1, minlength=count + 1)[1 : count + 1]
            self._prior = np.bincount(evidence.labels, evidence.weights, count)[:count]
        parameters = texts.with_defaults(self, len(features), evidence.noise(NOISE, count))
        examples = WeightedRows(features, evidence.labels, evidence.weights)
        self._networks, self.settings_ = train_networks(examples, bias, loss, parameters, seed)

        if not len(labelled := np.flatnonzero(divided.groups[rows] >= 0)):
            return
        features, rows = encoding.scaled(evidence.features[labelled]), rows[labelled]
        examples = WeightedRows(features, ids[rows], weights[rows], divided.groups[rows])
        if self._uses_names:  # A class with one example, or none, is still known by its name.
            unknown = fit_on_rows(examples, self.hierarchy_)
            self.unknown_ = unknown and unknown._replace(unseen=np.float32(0))
            self._calibrate_on(divided)
        else:
            self._finish_fit(examples, divided)

    def _evidence(
        self, strings: list[str], targets: Targets, weights: np.ndarray, encoding: TextEncoding
    ) -> Evidence:
        """The weighted examples that these texts and the classes' names give."""
        hierarchy, embed, names = self.hierarchy_, encoding.extractor.cached, None
        if self._uses_names:
            described = read_descriptions(self.descriptions, self.hierarchy, hierarchy)
            names = embed_names(wordings(hierarchy, described), embed)
        found = gather_evidence(embed(strings), targets.ids, weights, names, hierarchy)
        if isinstance(self.class_weight, Mapping) or (self.multilabel_ and self.class_weight):
            factors = label_weights(found.labels, found.weights, targets, self)
            return found._replace(weights=found.weights * factors)
        return found.balanced(hierarchy.num_classes, classes=True, coarse=self.balance_coarse)

    def _check_classes(self, ids: np.ndarray) -> None:
        if not len(ids) or (not self.multilabel_ and len(np.unique(ids)) < 2):
            raise InputError("It takes examples of two classes or more, and y has at most 1 class.")

    # Predicting

    def _check_parameters(self) -> None:
        super()._check_parameters()
        # An encoder's folder may move. Its checksum tells whether it is still the same.
        encoding = getattr(self, "_encoding", None)
        if isinstance(encoding, TextEncoding) and self.encoder and self.encoder != encoding.given:
            self._encoding = TextEncoding.of(encoding, self.encoder, encoding.checksum)

    @property
    def _scores(self) -> str:
        return "sigmoid" if self.multilabel_ else "softmax"

    def _probabilities(self, features: Matrix) -> np.ndarray:
        probs = np.zeros((features.shape[0], len(self.classes_)))
        for layers in self._networks:
            logits = mlp.logits_of(layers, features).astype(np.float64)
            member = special.expit(logits) if self.multilabel_ else special.softmax(logits, axis=1)
            probs[:, self._trained_classes] += member / len(self._networks)
        return probs

    def _node_probabilities(self, features: Matrix) -> np.ndarray:
        return label_sets.node_scores(self._probabilities(features), self.hierarchy_, self._scores)

    def _best_labels(self, X: TableLike, rule: AnswerRule) -> np.ndarray | list[list[str]]:
        if not self.multilabel_:
            return super()._best_labels(X, rule)
        answers = []
        for features in self._encoded(X):
            probs = np.asarray(rule.adjusted(self._probabilities(features)))
            node_probs = label_sets.node_scores(probs, self.hierarchy_)
            answers += label_sets.label_sets(node_probs, self.hierarchy_, DEFAULT_THRESHOLD)
        return answers

    def _best_classes(self, features: Matrix, rule: AnswerRule) -> np.ndarray:
        if self.rank_by != "score":
            probs = rule.adjusted(self._probabilities(features))
            return np.asarray(rule.best_classes(probs, 1, self.rank_by))[:, 0]
        if rule.factors is None and len(self._networks) == 1:  # This saves the softmax.
            return mlp.logits_of(self._networks[0], features).argmax(1)
        return super()._best_classes(features, rule)

    def _metrics(
        self, X: TableLike, y: Iterable[object], sample_weight: ArrayLike | None
    ) -> dict[str, float]:
        """All that a `hierarchical_scorer` can ask for."""
        if self.multilabel_:
            if sample_weight is not None:
                raise InputError("The metrics for several labels per row take no sample_weight.")
            probs = np.concatenate([self._node_probabilities(part) for part in self._encoded(X)])
            has_taxonomy = self.hierarchy is not None
            return scorers.multilabel_scores(probs, y, self.hierarchy_, has_taxonomy=has_taxonomy)
        rule = AnswerRule(self.hierarchy_)
        best = np.concatenate([self._best_classes(part, rule) for part in self._encoded(X)])
        nodes = self._codec.in_taxonomy(best, y, self._taxonomy, self.inner_labels)
        return scorers.one_label_scores(*nodes, checked_weights(sample_weight, len(best)))

    # Saving and loading

    def _stored(self) -> tuple[dict[str, object], np.ndarray]:
        document: dict[str, object] = {
            "multilabel": self.multilabel_,
            "settings": self.settings_,
            "trained_classes": self._trained_classes,
            "paths": self._paths,
            "sizes": list(map(mlp.layer_sizes, self._networks)),
        }
        if isinstance(encoding := self._encoding, TextEncoding):
            document["encoder"] = {"source": encoding.source, "checksum": encoding.checksum}
        return document, mlp.packed(self._networks)

    def _restore(self, document: dict[str, Any], weights: np.ndarray) -> None:
        self.multilabel_, self.settings_ = document["multilabel"], document["settings"]
        for used in self.settings_:
            used["hidden_layer_sizes"] = tuple(used["hidden_layer_sizes"])
        self._taxonomy = self.hierarchy
        if encoder := document.get("encoder"):
            self.encoder = encoder["source"]
            self._encoding = TextEncoding.of(self._encoding, **encoder)
        self._trained_classes = np.array(document["trained_classes"])
        self._paths = document["paths"] and np.array(document["paths"])
        self._networks = list(mlp.unpacked(weights, document["sizes"]))
        self.nodes_ = np.array(label_sets.named_nodes(self.hierarchy_)[0])
