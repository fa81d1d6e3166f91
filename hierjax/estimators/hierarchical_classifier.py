"""`HierarchicalClassifier`: hierjax's losses behind scikit-learn's interface."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from hierjax import checks, label_sets
from hierjax.data.balance import balance_coarse
from hierjax.data.class_names import NOISE, Evidence, embed_names, gather_evidence, wordings
from hierjax.decoding import RANKINGS, rank_classes
from hierjax.errors import InputError
from hierjax.estimators import labels, network, texts
from hierjax.estimators.base import TableClassifier
from hierjax.estimators.column_encoder import Encoding, kinds_of_columns
from hierjax.estimators.embeddings import fit_on_rows
from hierjax.estimators.fitting import WeightedRows
from hierjax.estimators.objectives import Objective, OneLabel, SeveralLabels
from hierjax.estimators.related import TrainedRows
from hierjax.estimators.scoring import default_score
from hierjax.estimators.tuning import train_networks
from hierjax.io.descriptions import read_descriptions
from hierjax.io.taxonomies.loading import TaxonomySource, load_hierarchy
from hierjax.settings.estimators import ClassifierParameters
from hierjax.settings.loss import WEIGHTINGS, LossConfig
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

    hierarchy: Any = None
    _: dataclasses.KW_ONLY
    y_format: str | None = setting(None, choices=labels.Y_FORMATS)
    level_weights: str | Sequence[float] = setting("leaf_focused", choices=WEIGHTINGS, minimum=0)
    rank_by: str = setting("score", choices=RANKINGS)
    inner_labels: str = setting("coarse", choices=("coarse", "class"))
    encoder: str | None = setting(None, or_else=os.PathLike)
    use_names: bool = True
    descriptions: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Chooses the settings that are None on some of the rows, then trains on all of them.

        Rows with one value in `groups`, such as a patient, stay on one side of every hold-out.
        So do rows that are the same or nearly so. With an `encoder`, `y` may hold None or be
        None, and `X` may be empty.
        """
        fit = self._fit_table if self.encoder is None else self._fit_texts
        fit(X, y, sample_weight, groups)
        self.nodes_ = np.array(label_sets.named_nodes(self.hierarchy_)[0])
        return self

    def _plain_predictions(self, X: Any) -> Any:
        if self.multilabel_:
            parts = map(self._node_probabilities, self._encoded(X))
            return [
                row for part in parts for row in label_sets.label_sets(part, self.hierarchy_, 0.5)
            ]
        best = self._best_classes(X)
        return self.classes_[best] if self._paths is None else self._paths[best]

    def predict_node_proba(self, X: Any) -> np.ndarray:
        """[rows, nodes]: the probability of each of `nodes_`, or of anything under it."""
        check_is_fitted(self)
        _, nodes = label_sets.named_nodes(self.hierarchy_)
        return np.concatenate([self._node_probabilities(x)[:, nodes] for x in self._encoded(X)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of best classes that are the label or lie under it; for lists, AU(PRC)."""
        return default_score(self, X, y, sample_weight)

    # Training

    def _fit_table(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        table, seed = self._start_fit(X)
        if self.descriptions is not None:
            raise InputError("descriptions are read by a text encoder. Name one in encoder=.")
        form, source = self._form_and_taxonomy(y, table.shape[0])
        weights = labels.checked_weights(sample_weight, table.shape[0]).copy()
        ids, shares = self._read_targets(y, weights > 0, source, form)

        groups, held = self._divide(X, table, ids, weights, groups, seed)
        weights[held] = 0
        weights *= self._label_weights(ids, weights)
        self._check_classes(ids[weights > 0])

        ids, bias, loss = self._objective(ids, shares)
        examples = self._training_rows(table, ids, weights, groups, dense=False)
        self._networks, self.settings_ = train_networks(examples, bias, loss, self, seed)
        self._finish_fit(examples, table, ids, groups, held)

    def _fit_texts(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        is_empty = X is None or (hasattr(X, "__len__") and not np.shape(X[:1])[0])
        X = [""] if is_empty else X
        table, seed = self._start_fit(X)
        weights = labels.checked_weights(sample_weight, table.shape[0]) * (not is_empty)
        y = None if is_empty and (y is None or not len(y)) else y
        form, source = self._form_and_taxonomy([None] if y is None else y, table.shape[0])
        given, labelled = texts.given_labels(y, form, table.shape[0])
        uses_names = self.use_names and not self.multilabel_
        if not given and not (source and uses_names):
            raise InputError("y has no label, so it takes a hierarchy and use_names=True.")
        if not given and self.accuracy is not None:
            raise InputError(
                "accuracy= is a promise that only labelled texts can back. y has none."
            )
        if source and uses_names and self.classes is None:
            given += texts.other_classes(source, given, form)
        is_used = np.arange(len(given)) < len(labelled)
        found, shares = self._read_targets(given, is_used, source, form)
        ids = np.full((len(weights), *found.shape[1:]), -1, np.int32)
        ids[labelled] = found[is_used]

        of_labelled = weights * np.isin(np.arange(len(weights)), labelled)
        if of_labelled.any():
            groups, held = self._divide(X, table, ids, of_labelled, groups, seed)
        else:
            kinds = kinds_of_columns(X, table, self.column_kinds)
            self._encoding = Encoding([*map(str, getattr(X, "columns", range(len(kinds))))], kinds)
            self._trained_rows, held = (
                TrainedRows(np.zeros((1, 3), np.uint64), np.zeros(1, np.uint64)),
                np.arange(0),
            )
        self._encoding = encoding = texts.TextEncoding.of(self._encoding, self.encoder)
        strings = texts.texts_of(table)
        withheld = {strings[row] for row in held.tolist()}
        # A calibration text is not trained on, even where it comes again without its label.
        weights[[x in withheld and not w for x, w in zip(strings, of_labelled, strict=True)]] = 0
        weights[held] = 0
        rows = np.flatnonzero(weights)

        ids, bias, loss = self._objective(ids, shares)
        evidence = self._evidence([strings[x] for x in rows], ids[rows], weights[rows], encoding)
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
        if not len(seen := np.flatnonzero(of_labelled[rows])):
            return
        features, rows = encoding.scaled(evidence.features[seen]), rows[seen]
        examples = WeightedRows(features, ids[rows], weights[rows], groups[rows])
        if not uses_names:
            self._finish_fit(examples, table, ids, groups, held)
            return
        # A class with one example, or none, is still known by its name, so it is not unseen.
        unknown = fit_on_rows(examples, self.hierarchy_)
        self.unknown_ = unknown and unknown._replace(unseen=np.float32(0))
        self._calibrate_on(table, ids, groups, held)

    def _evidence(
        self, strings: list[str], ids: np.ndarray, weights: np.ndarray, encoding: texts.TextEncoding
    ) -> Evidence:
        """The weighted examples that these texts and the classes' names give."""
        hierarchy, embed, names = self.hierarchy_, encoding.extractor.cached, None
        if self.use_names and not self.multilabel_:
            described = read_descriptions(self.descriptions, self.hierarchy, hierarchy)
            names = embed_names(wordings(hierarchy, described), embed)
        found = gather_evidence(embed(strings), ids, weights, names, hierarchy)
        is_weighted = isinstance(self.class_weight, Mapping)
        if is_weighted or (self.multilabel_ and self.class_weight):
            factors = self._label_weights(found.labels, found.weights)
            return found._replace(weights=found.weights * factors)
        return found.balanced(hierarchy.num_classes, classes=True, coarse=self.balance_coarse)

    def _form_and_taxonomy(self, y: Any, count: int) -> tuple[str, TaxonomySource | None]:
        form = labels.form_of(y, self.y_format)
        self.multilabel_ = form == "lists"
        if self.multilabel_ and self.hierarchy is None and self.y_format is None:
            raise InputError(
                "y has lists of names, and there is no hierarchy. Give one, or set y_format to "
                "'paths' if each list runs from the top to one label, or else to 'lists'."
            )
        if self.accuracy is not None:
            self._refuse_several("accuracy=")
        source = None if self.hierarchy is None else TaxonomySource(self.hierarchy)
        if source and self.multilabel_ and self.y_format is None:
            labels.check_not_paths(labels.rows_of_names(y, count), source)
        return form, source

    def _read_targets(
        self, y: Any, is_used: np.ndarray, source: TaxonomySource | None, form: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Settles the classes, and gives the `ids` and `shares` of `Targets`."""
        targets = labels.read_targets(y, is_used, source, form, self.inner_labels, self.classes)
        # Scoring needs the whole taxonomy, for labels that these rows lack.
        self.hierarchy_, self.classes_, ids, self._paths, shares, self._source = targets
        return ids, shares

    def _check_classes(self, ids: np.ndarray) -> None:
        if not len(ids) or (not self.multilabel_ and len(np.unique(ids)) < 2):
            raise InputError("It takes examples of two classes or more, and y has at most 1 class.")

    def _label_weights(self, ids: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each row's factor. With several labels, it is the mean of theirs."""
        hierarchy, listed = self.hierarchy_, ids.reshape(len(ids), -1)
        is_label = listed >= 0
        mass = np.bincount(
            listed[is_label], (is_label * weights[:, None])[is_label], hierarchy.num_nodes
        )
        names = [*self.classes_.tolist(), *hierarchy.names[hierarchy.root :]]
        factors = np.ones(hierarchy.num_nodes)
        reach = len(names) if isinstance(self.class_weight, Mapping) else hierarchy.root
        if mass[:reach].any():
            factors[:reach] = labels.class_weights(self.class_weight, names[:reach], mass[:reach])
        counts = is_label.sum(1)
        of_rows = np.where(counts, (factors[listed] * is_label).sum(1) / counts.clip(1), 1)
        if self.balance_coarse and not self.multilabel_:
            of_rows *= balance_coarse(np.where(weights > 0, ids, -1), hierarchy)
        return of_rows

    def _objective(
        self, ids: np.ndarray, shares: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, Objective]:
        """The labels as the loss takes them, the logits to start from, and the loss."""
        hierarchy = self.hierarchy_
        if shares is not None:
            # A taxonomy may be far larger than its part that the labels reach.
            self._trained = np.flatnonzero(shares)
            reached = load_hierarchy(hierarchy, classes=self.classes_[self._trained].tolist())
            indices = np.where(ids < 0, -1, np.searchsorted(self._trained, ids))
            return indices, special.logit(shares[self._trained]), SeveralLabels(reached)

        self._trained = np.arange(hierarchy.num_classes)
        level_weights = self.level_weights
        if isinstance(level_weights, str):
            level_weights = LossConfig(weighting=level_weights).weights(hierarchy)
        checks.check_level_weights(level_weights, hierarchy)
        if not any(level_weights):
            raise InputError("level_weights are all 0, so nothing would be learned.")
        is_coarse = bool((ids >= hierarchy.num_classes).any())
        loss = OneLabel(hierarchy, tuple(map(float, level_weights)), is_coarse)
        return ids, np.zeros(hierarchy.num_classes), loss

    # Predicting

    def _check_parameters(self) -> None:
        super()._check_parameters()
        # An encoder's folder may move. Its checksum tells whether it is still the same.
        encoding = getattr(self, "_encoding", None)
        is_named_anew = self.encoder is not None and self.encoder != getattr(
            encoding, "named", None
        )
        if isinstance(encoding, texts.TextEncoding) and is_named_anew:
            self._encoding = texts.TextEncoding.of(encoding, self.encoder, encoding.checksum)

    def _probabilities(self, features: Any) -> np.ndarray:
        probs = np.zeros((features.shape[0], len(self.classes_)))
        for layers in self._networks:
            logits = network.logits_of(layers, features).astype(np.float64)
            member = special.expit(logits) if self.multilabel_ else special.softmax(logits, axis=1)
            probs[:, self._trained] += member / len(self._networks)
        return probs

    def _node_probabilities(self, features: Any) -> np.ndarray:
        scores = "sigmoid" if self.multilabel_ else "softmax"
        return label_sets.node_scores(self._probabilities(features), self.hierarchy_, scores)

    def _best_classes(self, X: Any) -> np.ndarray:
        def best(features: Any) -> np.ndarray:
            if self.rank_by == "score" and len(self._networks) == 1:
                return network.logits_of(self._networks[0], features).argmax(1)
            probs = self._probabilities(features)
            if self.rank_by == "score":
                return probs.argmax(1)
            ranking = rank_classes(probs, self.hierarchy_, 1, rank_by=self.rank_by)
            return np.asarray(ranking)[:, 0]

        return np.concatenate(list(map(best, self._encoded(X))))

    def _labels_of(self, nodes: np.ndarray) -> np.ndarray:
        """An inner node's path is the common prefix of its classes' paths."""
        if self._paths is None:
            return super()._labels_of(nodes)
        distinct, inverse = np.unique(nodes, return_inverse=True)
        below = (self._paths[self.hierarchy_.classes_under(node)] for node in distinct)
        shared = [np.where((paths == paths[0]).all(0).cumprod(), paths[0], "") for paths in below]
        return np.array(shared)[inverse]

    def _node_ids(self, y: Any, count: int) -> np.ndarray:
        if self._paths is None:
            return super()._node_ids(y, count)
        paths = [tuple(filter(None, path)) for path in self._paths.tolist()]
        # What all paths start with lies at or above the root, so the hierarchy may lack its name.
        starts = (paths[0][:end] for end in range(1, len(paths[0]) + 1))
        shared = itertools.takewhile(lambda x: all(p[: len(x)] == x for p in paths), starts)
        node_of = dict.fromkeys(shared, self.hierarchy_.root)
        node_of |= {path: node for node, path in enumerate(paths)}
        rows = labels.rows_of_names(y, count)
        others = sorted(set(rows) - node_of.keys())
        node_of |= zip(others, self._known_nodes(others).tolist(), strict=True)
        return np.array([node_of[row] for row in rows])

    def _refuse_several(self, what: str) -> None:
        if self.multilabel_:
            raise InputError(f"{what} is for one label per row, and these rows have several.")

    # Saving and loading

    def _stored(self) -> tuple[dict[str, Any], np.ndarray]:
        document = {
            "multilabel": self.multilabel_,
            "settings": self.settings_,
            "trained_classes": self._trained,
            "paths": self._paths,
            "sizes": list(map(network.layer_sizes, self._networks)),
        }
        if isinstance(encoding := self._encoding, texts.TextEncoding):
            document["encoder"] = {"source": encoding.source, "checksum": encoding.checksum}
        return document, network.packed(self._networks)

    def _restore(self, document: dict[str, Any], weights: np.ndarray) -> None:
        self.multilabel_, self.settings_ = document["multilabel"], document["settings"]
        for used in self.settings_:
            used["hidden_layer_sizes"] = tuple(used["hidden_layer_sizes"])
        self._source = self.hierarchy
        if encoder := document.get("encoder"):
            self.encoder = encoder["source"]
            self._encoding = texts.TextEncoding.of(self._encoding, **encoder)
        self._trained = np.array(document["trained_classes"])
        self._paths = document["paths"] and np.array(document["paths"])
        self._networks = list(network.unpacked(weights, document["sizes"]))
        self.nodes_ = np.array(label_sets.named_nodes(self.hierarchy_)[0])
