"""`AnswerRule`: the one way from a model's probabilities to calibrated answers.

Runs, estimators, another model's scores and exports all answer through it. Calibration puts the
held-out examples through the very function that answers, so the guarantee covers every option.
"""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import calibration, checks, decoding
from hierjax.aggregation import node_probabilities
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.kernels import sets
from hierjax.kernels.node_sets import possible_sets
from hierjax.kernels.reductions import best_of_each_size
from hierjax.kernels.rowwise import map_rows
from hierjax.outcomes import node_holds
from hierjax.unknown import AnyModel, GivenUnknown, calibration_examples, unknown_probabilities
from hierjax.unknown.model import checked_inputs

DEFAULT_THRESHOLD = 0.5
_MAX_HELD_CELLS, _MIN_HELD_ROWS = 2**24, 2000
_CELLS_PER_PASS = 2**22
_CELLS_PER_CHUNK, _MIN_CHUNK_ROWS = 2**16, 64
_MARGIN = 1e-5
_STATIC = {"static": True}

_log = logging.getLogger("hierjax")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """What the answers should be like.

    Attributes:
      threshold: The probability that a node must exceed. The default is 0.5.
      accuracy: In place of a threshold, the share of answers that must be right.
      unseen: The share of inputs from classes that training lacks. None estimates it.
      balanced: Whether every class counts the same, however rare it was in training.
      only: The nodes, by name or path, whose classes can occur. None is all.
      max_nodes: How many nodes an answer may have. It is right if one of them holds the label.
      temperature: What the logits are divided by.
    """

    threshold: float | None = None
    accuracy: float | None = None
    unseen: float | None = None
    balanced: bool = False
    only: Collection[Any] | None = None
    max_nodes: int = 1
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if self.threshold is not None:
            checks.check_number(self.threshold, "threshold", low=0, high=1)
        if self.accuracy is not None:
            calibration.check_accuracy(self.accuracy)
            if self.threshold is not None:
                raise InputError("Give a threshold or an accuracy, not both.")
        if self.unseen is not None and not 0 <= checks.check_number(self.unseen, "unseen") < 1:
            raise InputError(
                f"unseen is a share from 0 to below 1, such as 0.2, not {self.unseen}."
            )
        if not isinstance(self.balanced, bool | np.bool_):
            raise InputError(f"balanced is True or False, not {self.balanced!r}.")
        if self.only is not None:
            if isinstance(self.only, str) or not isinstance(self.only, Collection):
                raise InputError(f"only is a list of names, not {self.only!r}.")
            if not len(self.only):
                raise InputError("only names no node, so nothing could be answered.")
            names = (tuple(name) if isinstance(name, list) else name for name in self.only)
            object.__setattr__(self, "only", tuple(names))
        decoding.check_max_nodes(self.max_nodes)
        if self.max_nodes > 1 and self.accuracy is None:
            raise InputError("An answer of several nodes needs an accuracy, such as 0.95.")
        checks.check_number(self.temperature, "temperature", low=1e-30)


class HeldOut(NamedTuple):
    """A model's outputs for labelled examples that it was not trained on.

    Attributes:
      probs: [n, K].
      labels: [n] node ids. An answer is right for a coarse label if it holds all of it.
      groups: [n]. Related examples share a value. None if no two are related.
      embeddings: [n, D], for a model of unknown classes.
      unseen: The estimated share of new inputs from classes that these examples cannot show.
    """

    probs: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    embeddings: np.ndarray | None = None
    unseen: float = 0.0

    def take(self, rows: np.ndarray) -> "HeldOut":
        """Some of the examples."""
        arrays: list[Any] = [None if x is None else np.asarray(x)[rows] for x in self[:-1]]
        return HeldOut._make([*arrays, self.unseen])

    @property
    def num_groups(self) -> int:
        """How many independent examples they are worth."""
        return len(self.labels if self.groups is None else np.unique(self.groups))


def rows_to_keep(count: int, num_classes: int) -> np.ndarray:
    """Which of `count` held-out examples to store: all, or a random sample of a bounded size."""
    size = min(count, max(_MAX_HELD_CELLS // num_classes, _MIN_HELD_ROWS))
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


class Decoded(NamedTuple):
    """The answers for n inputs.

    Attributes:
      nodes: [n, max_nodes] ids, padded with -1.
      node_probabilities: [n, max_nodes], with that of unknown classes below each node.
      is_unknown: [n, max_nodes], whether most of that is for a new kind of the node itself, as in
        "some other gull". For the root, it means "none of these".
      probabilities: [n, K], of the known classes, at the temperature and with the options.
      novelty: [n], from 0 to 1, if there is a model of unknown classes.
    """

    nodes: jax.Array
    node_probabilities: jax.Array
    is_unknown: jax.Array
    probabilities: jax.Array
    novelty: jax.Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class AnswerRule:
    """A pure function from probabilities to nodes, and a pytree. `calibrated` makes one.

    >>> pets = Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
    >>> held_out = HeldOut(np.array([[0.6, 0.3, 0.1], [0.1, 0.0, 0.9]]), labels=np.array([1, 2]))
    >>> rule = AnswerRule.calibrated(pets, AnswerOptions(accuracy=0.6), held_out)
    >>> pets.names[rule(np.array([[0.5, 0.4, 0.1]])).nodes[0, 0]]
    'cat'

    Attributes:
      hierarchy: What the answers' ids refer to.
      threshold: That of `confident_node` or, for several nodes, of `confident_set`.
      factors: [K], those of `adjust_probabilities`. None leaves the probabilities as they are.
      unknown: A model of unknown classes. The rule then needs the inputs' embeddings too.
      scores: "softmax" or "sigmoid". The other attributes are as in `AnswerOptions`.
    """

    hierarchy: Hierarchy = dataclasses.field(metadata=_STATIC)
    threshold: float = DEFAULT_THRESHOLD
    factors: np.ndarray | None = None
    temperature: float = 1.0
    unknown: AnyModel | None = None
    unseen: float | None = dataclasses.field(default=None, metadata=_STATIC)
    max_nodes: int = dataclasses.field(default=1, metadata=_STATIC)
    scores: str = dataclasses.field(default="softmax", metadata=_STATIC)

    @classmethod
    def calibrated(
        cls,
        hierarchy: Hierarchy,
        options: AnswerOptions,
        held_out: HeldOut | None = None,
        *,
        scores: str = "softmax",
        unknown: AnyModel | None = None,
        training_counts: ArrayLike | None = None,
        prior: ArrayLike | None = None,
    ) -> "AnswerRule":
        """The rule that does what the options ask, or else an `InputError`.

        Args:
          hierarchy: A tree or a DAG over the model's classes.
          options: What the answers should be like.
          held_out: What an accuracy is calibrated on.
          scores: "softmax" or "sigmoid".
          unknown: Without this model, inputs from unseen classes count as wrong.
          training_counts: [K], which tell `balanced` how rare each class is.
          prior: [K], the weight that each class had in training, if not `training_counts`.
            Without either, it is taken to be the class's mean probability on `held_out`.
        """
        checks.check_hierarchy(hierarchy)
        is_possible, factors = classes_in(options.only, hierarchy), None
        if options.balanced:
            prior = training_counts if prior is None else prior
            factors = is_possible * _inverse_prior(prior, held_out)
        elif options.only is not None or options.temperature != 1:
            factors = is_possible.astype(np.float32)
        if options.unseen and unknown is None:
            _check_without_unknown(options)
        threshold = DEFAULT_THRESHOLD if options.threshold is None else options.threshold
        rule = cls(
            *(hierarchy, float(threshold), factors, float(options.temperature), unknown),
            unseen=None if options.unseen is None else float(options.unseen),
            max_nodes=int(options.max_nodes),
            scores=scores,
        )
        if options.accuracy is None:
            return rule
        if held_out is None:
            raise InputError("An accuracy needs labelled examples that were not trained on.")
        threshold = _calibrate(rule, options, held_out, is_possible, training_counts)
        return dataclasses.replace(rule, threshold=threshold)

    def __call__(self, probs: ArrayLike, embeddings: ArrayLike | None = None) -> Decoded:
        """The answers for a model's probabilities [n, K] and its embeddings [n, D]."""
        probs = checks.check_probabilities(probs, self.hierarchy)
        if probs.ndim != 2:
            raise InputError(f"probs must have a row for each input, not the shape {probs.shape}.")
        if self.unknown is None:
            return self._decode(probs, None)
        if embeddings is None:
            raise InputError("This rule has a model of unknown classes, so it needs embeddings.")
        return self._decode(*checked_inputs(self.unknown, probs, embeddings, self.hierarchy, 0)[:2])

    def adjusted(self, probs: Any) -> Any:
        """The probabilities at the temperature, and with `balanced` and `only`."""
        if self.factors is None:
            return probs
        return decoding.adjust_probabilities(
            probs, self.factors, temperature=self.temperature, scores=self.scores
        )

    def best_classes(self, probs: Any, k: int = 1, rank_by: str = "score") -> jax.Array:
        """`rank_classes` of probabilities that are `adjusted`, among the classes that can occur."""
        if self.factors is None:
            k = min(k, self.hierarchy.num_classes)
            return decoding.rank_classes(probs, self.hierarchy, k, rank_by=rank_by)
        merits = probs if rank_by == "score" else -decoding.expected_distance(probs, self.hierarchy)
        merits = jnp.where(self.factors[None] > 0, merits, -jnp.inf)
        k = min(k, int(np.count_nonzero(self.factors)))
        return decoding.rank_classes(merits, self.hierarchy, k)

    @jax.jit
    def _decode(self, probs: jax.Array, embeddings: jax.Array | None) -> Decoded:
        """A few rows at a time stay in a CPU's cache, which halves the time."""
        probs, rows = self.adjusted(checks.widen(probs)), _CELLS_PER_CHUNK // probs.shape[1]
        inputs = (probs,) if embeddings is None else (probs, embeddings)
        *of_nodes, novelty = map_rows(self._decode_rows, max(rows, _MIN_CHUNK_ROWS), *inputs)
        return Decoded._make([*of_nodes, probs, novelty])

    def _decode_rows(self, probs: jax.Array, embeddings: Any = None) -> tuple[Any, ...]:
        with_unknown, novelty = probs, None
        if self.unknown is not None:
            with_unknown, novelty = unknown_probabilities(
                self.unknown, self._shares(probs), embeddings, self.hierarchy, self.unseen
            )
        steps, limits, node_probs = self._steps(with_unknown)
        nodes = decoding.first_confident(steps, limits, self.hierarchy.root, self.threshold)
        if self.max_nodes > 1:
            nodes = _tidied(nodes, self._totals(node_probs, nodes), self.hierarchy)
        totals, is_unknown = self._totals(node_probs, nodes), jnp.zeros(nodes.shape, bool)
        if self.unknown is not None:  # A node's unknown class has taken over that node's id.
            own = jnp.take_along_axis(node_probs, jnp.maximum(nodes, 0), -1)
            is_unknown = (nodes >= self.hierarchy.root) & (2 * own > totals)
        return nodes, jnp.minimum(totals, 1), is_unknown, novelty

    @jax.jit
    def _safe_thresholds(self, probs: jax.Array, labels: jax.Array) -> jax.Array:
        """For each example, the lowest threshold from which on its answer is right."""
        steps, limits, _ = self._steps(probs)
        is_right = node_holds(steps, labels[:, None, None], self.hierarchy).any(-1)
        is_reached = jnp.diff(jax.lax.cummax(limits, 1), prepend=0) > 0
        return jnp.where(is_reached & ~is_right, limits, 0).max(-1)

    def _steps(self, probs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The answers [n, steps, max_nodes] as the threshold rises, and each one's limit.

        `probs` and the third result, each node's probability, include any unknown classes.
        """
        hierarchy, scores = self.hierarchy, self.scores
        is_possible: Any = jnp.ones(hierarchy.num_classes, bool)
        if self.factors is not None:
            is_possible = self.factors > 0
        if self.unknown is not None:
            is_possible = node_probabilities(is_possible.astype(probs.dtype), hierarchy) > 0
            hierarchy, scores = hierarchy.with_unknown(), "softmax"
        if self.unknown is not None and self.factors is not None:  # Ruled out is "none of these".
            kept = jnp.where(is_possible[None], probs, 0)
            is_root = np.arange(hierarchy.num_classes)[None] == self.hierarchy.root
            probs = kept + is_root * (probs - kept).sum(-1, keepdims=True)
        node_probs = node_probabilities(probs, hierarchy, scores=scores)
        if self.max_nodes == 1:
            limits, nodes = best_of_each_size(node_probs, hierarchy)
            steps = nodes[..., None]
        else:
            shares = decoding.as_distribution(probs, scores)
            steps, limits = possible_sets(shares, hierarchy, self.max_nodes, is_possible)
            limits = jnp.where(probs.max(-1, keepdims=True) > 0, limits, 0)
        count = self.hierarchy.num_nodes
        return jnp.where(steps >= count, steps - self._num_unknown, steps), limits, node_probs

    @property
    def _num_unknown(self) -> int:
        return 0 if self.unknown is None else self.hierarchy.num_nodes - self.hierarchy.root

    def _shares(self, probs: Any) -> Any:
        return decoding.as_distribution(probs, self.scores)

    def _totals(self, node_probs: jax.Array, nodes: jax.Array) -> jax.Array:
        columns = jnp.where(nodes >= self.hierarchy.root, nodes + self._num_unknown, nodes)
        return jnp.where(nodes < 0, 0, jnp.take_along_axis(node_probs, jnp.maximum(columns, 0), -1))


def _tidied(nodes: jax.Array, probs: jax.Array, hierarchy: Hierarchy) -> jax.Array:
    """Sets [n, max_nodes] without the nodes that another holds, and the likeliest first."""
    holders, held = nodes[:, :, None], nodes[:, None, :]
    is_earlier = np.triu(np.ones([nodes.shape[1]] * 2, bool), 1)[None]
    is_spare = (node_holds(holders, held, hierarchy) & ((holders != held) | is_earlier)).any(1)
    nodes = jnp.where(is_spare, -1, nodes)
    return jnp.take_along_axis(nodes, jnp.argsort(jnp.where(nodes < 0, 1, -probs), -1), -1)


def classes_in(
    only: Collection[Any] | None, hierarchy: Hierarchy, *, quiet: bool = False
) -> np.ndarray:
    """[K]: whether each class is at or below one of these names or paths. None marks all."""
    if only is None:
        return np.ones(hierarchy.num_classes, bool)
    is_listed = np.zeros(hierarchy.num_nodes)
    is_listed[index_of(hierarchy).nodes(only, lambda _: "only", quiet=quiet)] = 1
    return (sets.ancestors(hierarchy) @ is_listed)[: hierarchy.num_classes] > 0


def _inverse_prior(prior: ArrayLike | None, held_out: HeldOut | None) -> np.ndarray:
    """A class without examples is taken to be as rare as the rarest that has some."""
    if prior is None and held_out is None:
        raise InputError(
            "Balanced answers need the classes' training counts, or held-out examples."
        )
    weights = np.mean(held_out.probs, axis=0) if held_out and prior is None else np.asarray(prior)
    weights = np.maximum(weights, weights[weights > 0].min() if weights.any() else 1)
    return (weights.mean() / weights).astype(np.float32)


def _check_without_unknown(options: AnswerOptions) -> None:
    assert options.unseen is not None
    if options.accuracy is None or options.unseen >= 1 - options.accuracy:
        raise InputError(
            "Unseen classes can only be told from known ones by a model's embeddings, and there "
            f"are none here. Every input from them may be named wrongly, so with a share of "
            f"{options.unseen:g} unseen, only an accuracy below {1 - options.unseen:g} can be "
            "promised."
        )
    _log.info("Without embeddings, all inputs from unseen classes count as wrong.")


def _calibrate(
    rule: AnswerRule,
    options: AnswerOptions,
    held_out: HeldOut,
    is_possible: np.ndarray,
    training_counts: ArrayLike | None,
) -> float:
    """The weighted conformal quantile of the held-out examples' safe thresholds."""
    hierarchy, accuracy = rule.hierarchy, float(options.accuracy or 0)
    labels = checks.check_labels(held_out.labels, (len(held_out.probs),), hierarchy.num_nodes)
    if np.isnan(held_out.probs).any():
        raise InputError("The held-out probabilities hold NaN, so nothing can be calibrated.")
    can_occur = sets.classes_under(hierarchy) @ is_possible > 0
    held_out = held_out.take(np.flatnonzero(can_occur[labels] & (labels >= 0)))
    count, groups = len(held_out.labels), held_out.num_groups
    if not count:
        warn(calibration.why_only_the_root(0, accuracy))
        return 1.0
    of_examples = np.ones(count)
    if options.balanced:
        balanced = calibration.balanced_weights(
            held_out.labels, hierarchy, training_counts=training_counts, is_possible=is_possible
        )
        of_examples = np.asarray(balanced, np.float64)
    safe, weights, rows = _scored(rule, held_out)
    # The hidden classes are a sample of classes. The next may be harder, so it counts as wrong.
    unseen, hidden = _unseen_and_hidden(rule, options, held_out)
    wrong = unseen / (hidden + 1)
    share = accuracy / (1 - wrong or 1e-9)
    spare = of_examples.max() * count / groups  # A new group, which counts as wrong.
    if options.balanced:
        # A few rare examples decide the quantile, so it varies widely. Allow one standard error.
        spare += np.sqrt(np.square(of_examples).sum() * count / groups * (1 / accuracy - 1))
    threshold = calibration.weighted_quantile(safe, weights * of_examples[rows], share, spare)
    # One example lies exactly on the quantile, and rounding must not change its answer.
    above = safe[safe > threshold].min(initial=1)
    raised = np.float32(threshold + min((above - threshold) / 2, _MARGIN))
    threshold = float(raised if threshold > 0 and raised < above else threshold)
    if options.balanced and accuracy * (of_examples.sum() + spare) > of_examples.sum():
        warn(
            f"Only the root is safe at {100 * accuracy:g}% on average over classes, as the rare "
            "classes have too few held-out examples. Hold out more, or ask for a lower accuracy."
        )
    elif threshold == 1:
        warn(calibration.why_only_the_root(groups, accuracy, wrong, hidden))
    _log.info(
        "To be right %g%% of the time, the threshold is %.9g, by %s held-out examples.",
        *(100 * accuracy, threshold, f"{count:,}"),
    )
    return threshold


def _unseen_and_hidden(
    rule: AnswerRule, options: AnswerOptions, held_out: HeldOut
) -> tuple[float, int]:
    """The share of inputs from unseen classes, and how many classes are hidden to simulate them."""
    if rule.unknown is None:
        return held_out.unseen if options.unseen is None else options.unseen, 0
    if isinstance(rule.unknown, GivenUnknown):  # Its calibration examples already hold that share.
        return 0.0, 0
    hidden = np.intersect1d(held_out.labels, np.flatnonzero(rule.unknown.counts))
    return float(rule.unknown.unseen if rule.unseen is None else rule.unseen), len(hidden)


def _scored(rule: AnswerRule, held_out: HeldOut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The safe threshold, the weight and the row in `held_out` of each calibration example."""
    count, parts = len(held_out.labels), []
    size = max(_CELLS_PER_PASS // rule.hierarchy.num_nodes, 1)
    for rows in np.split(np.arange(count), range(size, count, size)):
        part = held_out.take(rows)
        probs = rule.adjusted(checks.check_probabilities(part.probs, rule.hierarchy))
        labels: Any = part.labels
        weights: Any = np.ones(len(rows))
        if rule.unknown is not None:
            if part.embeddings is None:
                raise InputError("A model of unknown classes needs the held-out embeddings too.")
            probs, labels, weights, sources = calibration_examples(
                *(rule.unknown, rule._shares(probs), part.embeddings, labels, rule.hierarchy),
                rule.unseen,
            )
            rows = rows[np.asarray(sources)]
        parts.append((rule._safe_thresholds(probs, labels), weights, rows))
    safe, weights, rows = map(np.concatenate, zip(*parts, strict=True))
    return safe, weights, rows
