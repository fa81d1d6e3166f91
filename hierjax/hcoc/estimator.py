"""`HCOCClassifier`: scikit-learn's interface to the tree."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from hierjax.errors import InputError
from hierjax.estimators import labels, mlp
from hierjax.estimators.base import TableClassifier
from hierjax.estimators.column_reader import TableLike
from hierjax.estimators.related import GroupsLike
from hierjax.estimators.row_weights import checked_weights, class_weights
from hierjax.estimators.vmapped_training import WeightedRows
from hierjax.hcoc.clustering import check_class_count
from hierjax.hcoc.combination import Inference, Output, network_activations, run_tree
from hierjax.hcoc.discovery import as_hierarchy
from hierjax.hcoc.growing import grow_tree, measure
from hierjax.hcoc.splitting import DEFAULT_DEPTH, ConfusionSplitter, Splitter, TaxonomySplitter
from hierjax.hcoc.tree import Node, inequality_sides, mean_sides
from hierjax.hierarchy import Hierarchy
from hierjax.settings.estimators import HCOCParameters
from hierjax.settings.schema import Rules, check_value, setting
from hierjax.storage import formats


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class HCOCClassifier(TableClassifier, HCOCParameters):
    """A hierarchical classifier with overlapping class groups (Podolak, TFML 2015).

    A small network learns all classes. Those that it confuses form overlapping clusters, each
    cluster gets a network of its own, and so on down. `X` needs no scaling, and may hold gaps,
    categories and text.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = HCOCClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 140]]).tolist()
    [0, 1, 2]

    Args:
      max_clusters: The most clusters per node. None is the cube root of its classes, at least 4.
      overlap: The mean number of a node's clusters that a class is in. 1 is no overlap.
      max_depth: Levels of networks, the root included. "auto" splits a node only where that
        lowers the risk on held-out rows. None is 3, or all of a `hierarchy`.
      clustering: "sahn", "bayesian" or "gng" (growing neural gas).
      hierarchy: A taxonomy to follow instead of clustering: a `Hierarchy`, a file or a built-in
        name. Labels are matched to it by name.
      classes: The name of each label, if `y` holds numbers from 0. scikit-learn's wrappers, such
        as `VotingClassifier`, renumber `y` like that, so give them `classes=numpy.unique(y)`.
        Outside a wrapper, numbers that are all in this list stand for themselves.
      hidden_layer_sizes: The widths of each node's hidden layers.
      steps: Training steps per node. None is 30 times the square root of a node's rows.
      batch_size: Examples per node and step.
      learning_rate: AdamW's peak rate. None is 0.01 for layers 128 wide, and more for narrower.
      weight_decay: AdamW's decay times `learning_rate` times `steps`, so that it suits any length.
        None tries a few values on the root, with a fifth of the rows held out.
      noise: The scale of the Gaussian noise on the scaled features in training. None sets it from
        the gaps between rows.
      mistake_focus: A child weights an example by 1 + `mistake_focus` (1 - a), where a is the
        parent's activation of the true class.
      extra_rounds: How many more times a node trains while it is not at least weak.
      competence: A cluster's weight is the "sum" or the "max" of its classes' activations.
      combination: "geometric" or "sum", for a class that is in several clusters.
      evaluation: "all_subtrees", "restricted", "alpha_restricted" or "single_path". Like
        `competence` and `combination`, it can be changed after `fit`.
      class_weight: None, "balanced", or a dict from labels to weights.
      column_kinds: "number", "category" or "text" for columns whose cells do not tell.
      accuracy: If given, `fit` holds out a fifth of the rows, and `predict` answers with the most
        specific cluster that keeps this share of answers right.
      random_state: Seeds everything.

    Attributes:
      classes_: The labels, in the order of the columns of `predict_proba`.
      hierarchy_: The clusters as a `Hierarchy` whose classes are `classes_`.
      nodes_: Each `Node`, level by level, with its classes and its weakness.
    """

    _FORMAT = formats.HCOC
    _INFERENCE = ("evaluation", "competence", "combination")

    hierarchy: object = setting(None, or_else=object)

    def fit(
        self,
        X: TableLike,
        y: Iterable[object],
        sample_weight: ArrayLike | None = None,
        groups: GroupsLike = None,
    ) -> Self:
        """Grows and trains the tree. Warns of nodes that did not become at least weak.

        Rows with one value in `groups`, such as a patient, stay on one side of every hold-out.
        So do rows that are the same or nearly so.
        """
        table, seed = self._start_fit(X)
        weights = checked_weights(sample_weight, table.shape[0])
        targets = labels.read_targets(
            y, weights > 0, self.hierarchy, "names", "class", self.classes
        )
        given, self.classes_, ids = targets[:3]
        check_class_count(len(self.classes_))
        divided = self._hold_out(table, ids, weights, groups, seed)
        weights[divided.held] = 0
        mass = np.bincount(ids, weights)
        weights *= class_weights(self.class_weight, self.classes_.tolist(), mass)[ids]
        rows = np.flatnonzero(weights)
        if len(np.unique(ids[rows])) < 2:
            raise InputError("HCOC needs examples of two classes or more, but has at most 1 class.")

        splitter = self._splitter(given)
        splitter.check_size(np.unique(ids[rows]))
        examples = self._training_rows(divided, weights, dense=True)
        nodes = grow_tree(examples, splitter, self, seed)
        self.hierarchy_ = as_hierarchy(nodes, given.classes) if self.hierarchy is None else given
        self.nodes_ = nodes
        self._finish_fit(examples, divided)
        _warn_of_failures(nodes, given.classes)
        return self

    def score(
        self, X: TableLike, y: Iterable[object], sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of rows whose most probable label is right, whatever `accuracy` is."""
        best = self.predict_proba(X).argmax(axis=1)
        is_right = best == self._codec.class_ids(y, len(best))
        return float(np.average(is_right, weights=checked_weights(sample_weight, len(best))))

    def run(self, X: TableLike, *, depth: int | None = None) -> Output:
        """The probabilities, and how many networks ran for each row.

        With `depth`, the tree is cut below it: 0 asks the root alone.
        """
        check_value("depth", depth, int | None, Rules(minimum=0))
        parts = [self._run(features, depth) for features in self._encoded(X)]
        return Output(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]

    def weakness(self, X: TableLike, y: Iterable[object]) -> np.ndarray:
        """For each of `nodes_`, the lowest mean activation that a class of (X, y) gets there.

        `Node.weakness` is the same on the training rows, where it is optimistic. The result is NaN
        for a node none of whose classes has a row.
        """
        return np.array([np.fmin.reduce(means) for means in self._measured(X, y)[0]])

    def risk(self, X: TableLike, y: Iterable[object]) -> list[dict[str, float | None]]:
        """The squared-loss risk on (X, y) of the tree cut at each depth.

        Each entry has "depth", "risk", and the sides of the inequality under which that depth
        should lower the risk: "left" and "right" on the training rows, and "held_out_left" and
        "held_out_right" on (X, y). They are means over the nodes above, and None at the root.
        """
        _, sides = self._measured(X, y)
        nodes, entries = self.nodes_, []
        for depth in range(nodes[-1].depth + 1):
            probs = self.run(X, depth=depth).probs
            ids = self._codec.class_ids(y, len(probs))
            # A label that the model never saw has probability 0.
            true = np.where(ids < 0, 0, probs[np.arange(len(ids)), ids])
            risk = float(np.mean(np.square(probs).sum(1) - 2 * true + 1))
            entry: dict[str, float | None] = {"depth": depth, "risk": risk}
            for prefix, found in (("", [node.risk_sides for node in nodes]), ("held_out_", sides)):
                entry[f"{prefix}left"], entry[f"{prefix}right"] = mean_sides(nodes, found, depth)
            entries.append(entry)
        return entries

    def _measured(
        self, X: TableLike, y: Iterable[object]
    ) -> tuple[list[np.ndarray], list[tuple[float, float] | None]]:
        """On (X, y), each node's mean activation of each class, and its sides of the inequality."""
        features = np.concatenate(list(self._encoded(X)))
        ids, nodes = self._codec.class_ids(y, len(features)), self.nodes_
        if (ids < 0).all():
            raise InputError("y must have a label for each row of X, like those given to fit.")
        examples = WeightedRows(features, ids, np.ones(len(ids)))
        means = [np.full(len(node.classes), np.nan) for node in nodes]
        sides: list[tuple[float, float] | None] = [None] * len(nodes)
        for index, node in reversed([*enumerate(nodes)]):  # Children first.
            if len(rows := np.flatnonzero(np.isin(ids, node.classes))):
                joint = measure(node, examples, rows)[0].joint
                np.divide(joint.diagonal(), joint.sum(1), out=means[index], where=joint.any(1))
                sides[index] = inequality_sides(node, joint, means) if node.children else None
        return means, sides

    def _probabilities(self, features: np.ndarray) -> np.ndarray:
        return self._run(features, None).probs

    def _cells_per_row(self) -> int:
        return sum(len(node.classes) for node in self.nodes_)

    def _run(self, features: np.ndarray, depth: int | None) -> Output:
        inference = Inference(self.evaluation, self.competence, self.combination, depth)
        found = run_tree(self.nodes_, network_activations(features), len(features), inference)
        # Classes without any training weight are in no node, and keep probability 0.
        trained = self.nodes_[0].classes
        probs = np.zeros((len(features), len(self.classes_)))
        probs[:, slice(None) if len(trained) == len(self.classes_) else trained] = found.probs
        probs /= probs.sum(axis=1, keepdims=True)
        return Output(probs, found.nodes_run)

    def _splitter(self, given: Hierarchy) -> Splitter:
        depth = None if isinstance(self.max_depth, str) else self.max_depth
        if self.hierarchy is not None:
            return TaxonomySplitter(given, depth)
        depth = DEFAULT_DEPTH if self.max_depth is None else depth
        return ConfusionSplitter(self.clustering, self.max_clusters, self.overlap, depth)

    def _stored(self) -> tuple[dict[str, object], np.ndarray]:
        inputs, *hidden, _ = mlp.layer_sizes(self.nodes_[0].layers)
        document: dict[str, object] = {
            "inputs": inputs,
            "hidden": hidden,
            "nodes": [*map(_stored_node, self.nodes_)],
        }
        return document, mlp.packed(node.layers for node in self.nodes_)

    def _restore(self, document: dict[str, Any], weights: np.ndarray) -> None:
        self.nodes_ = list(map(_restored_node, document["nodes"]))
        inputs = document.get("inputs") or self._encoding.width
        sizes = ([inputs, *document["hidden"], len(node.classes)] for node in self.nodes_)
        for node, layers in zip(self.nodes_, mlp.unpacked(weights, sizes), strict=True):
            node.layers = layers


def _stored_node(node: Node) -> dict[str, object]:
    stored = {name: value for name, value in vars(node).items() if name != "layers"}
    return stored | {"clusters": [np.flatnonzero(members) for members in node.clusters.T]}


def _restored_node(stored: dict[str, Any]) -> Node:
    clusters = np.zeros((len(stored["classes"]), len(stored["clusters"])), bool)
    for cluster, members in enumerate(stored["clusters"]):
        clusters[members, cluster] = True
    arrays = {name: np.array(stored[name]) for name in ("classes", "priors", "own_activations")}
    pairs = {key: tuple(stored[key]) for key in ("risk_sides", "held_out_risks") if stored.get(key)}
    return Node(**{**stored, **arrays, **pairs, "clusters": clusters})


def _warn_of_failures(nodes: Sequence[Node], names: Sequence[str]) -> None:
    failed = [node for node in nodes if not node.is_weak]
    if failed:
        node = min(failed, key=lambda node: node.weakness / node.threshold)
        worst = names[node.classes[node.own_activations.argmin()]]
        warnings.warn(
            f"{len(failed)} of {len(nodes)} nodes did not become at least weak. In {node.name!r}, "
            f"class {worst!r} has a mean activation of {node.weakness:.3g} on its own examples, "
            f"and needs over {node.threshold:.3g}. Try class_weight='balanced', more steps or "
            "wider layers.",
            ConvergenceWarning,
            stacklevel=3,
        )
