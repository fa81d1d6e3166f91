"""`AnswerRule`: a pure function from a model's probabilities to nodes.

Calibration puts the held-out examples through the steps that answer, so the guarantee covers
every option.
"""

import dataclasses
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks, decoding
from hierjax.aggregation import node_probabilities
from hierjax.answering.options import DEFAULT_THRESHOLD, AnswerOptions, classes_in
from hierjax.answering.threshold import HeldOut, calibrated_threshold, check_unseen_as_wrong
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.kernels.node_sets import possible_sets
from hierjax.kernels.reductions import best_of_each_size
from hierjax.kernels.rowwise import map_rows
from hierjax.outcomes import node_holds
from hierjax.unknown import AnyModel, calibration_examples, unknown_probabilities
from hierjax.unknown.model import checked_inputs

_CELLS_PER_CHUNK, _MIN_CHUNK_ROWS = 2**16, 64
_STATIC = {"static": True}

_Probs = TypeVar("_Probs", np.ndarray, jax.Array)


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
            check_unseen_as_wrong(options.unseen, options.accuracy)
        rule = cls(
            hierarchy,
            threshold=float(DEFAULT_THRESHOLD if options.threshold is None else options.threshold),
            factors=factors,
            temperature=float(options.temperature),
            unknown=unknown,
            unseen=None if options.unseen is None else float(options.unseen),
            max_nodes=int(options.max_nodes),
            scores=scores,
        )
        if options.accuracy is None:
            return rule
        if held_out is None:
            raise InputError("An accuracy needs labelled examples that were not trained on.")
        threshold = calibrated_threshold(
            rule._scored, held_out, hierarchy, options, unknown, is_possible, training_counts
        )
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
        return self._decode(*checked_inputs(self.unknown, probs, embeddings, self.hierarchy))

    def adjusted(self, probs: _Probs) -> _Probs | jax.Array:
        """The probabilities at the temperature, and with `balanced` and `only`."""
        if self.factors is None:
            return probs
        return decoding.adjust_probabilities(
            probs, self.factors, temperature=self.temperature, scores=self.scores
        )

    def best_classes(self, probs: ArrayLike, k: int = 1, rank_by: str = "score") -> jax.Array:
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
        adjusted = self.adjusted(checks.widen(probs))
        rows = max(_CELLS_PER_CHUNK // probs.shape[1], _MIN_CHUNK_ROWS)
        inputs = (adjusted,) if embeddings is None else (adjusted, embeddings)
        nodes, node_probs, is_unknown, novelty = map_rows(self._decode_rows, rows, *inputs)
        return Decoded(nodes, node_probs, is_unknown, adjusted, novelty)

    def _decode_rows(
        self, probs: jax.Array, embeddings: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array | None]:
        novelty = None
        if self.unknown is not None and embeddings is not None:
            shares = decoding.as_distribution(probs, self.scores)
            probs, novelty = unknown_probabilities(
                self.unknown, shares, embeddings, self.hierarchy, self.unseen
            )
        steps, limits, node_probs = self._steps(probs)
        nodes = decoding.first_confident(steps, limits, self.hierarchy.root, self.threshold)
        if self.max_nodes > 1:
            nodes = _outermost(nodes, self._totals(node_probs, nodes), self.hierarchy)
        totals, is_unknown = self._totals(node_probs, nodes), jnp.zeros(nodes.shape, bool)
        if self.unknown is not None:  # A node's unknown class has taken over that node's id.
            of_unknown = jnp.take_along_axis(node_probs, jnp.maximum(nodes, 0), -1)
            is_unknown = (nodes >= self.hierarchy.root) & (2 * of_unknown > totals)
        return nodes, jnp.minimum(totals, 1), is_unknown, novelty

    def _scored(self, examples: HeldOut) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
        """The safe threshold, the weight and the row of each example to calibrate on.

        With a model of unknown classes, each of `examples` also counts with its class hidden.
        """
        probs = self.adjusted(checks.check_probabilities(examples.probs, self.hierarchy))
        if self.unknown is None:
            safe, count = self._safe_thresholds(probs, examples.labels), len(examples.labels)
            return safe, np.ones(count), np.arange(count)
        if examples.embeddings is None:
            raise InputError("A model of unknown classes needs the held-out embeddings too.")
        shares = decoding.as_distribution(probs, self.scores)
        probs, labels, weights, rows = calibration_examples(
            self.unknown, shares, examples.embeddings, examples.labels, self.hierarchy, self.unseen
        )
        return self._safe_thresholds(probs, labels), weights, rows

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
        is_possible = jnp.ones(hierarchy.num_classes, bool)
        if self.factors is not None:
            is_possible = jnp.asarray(self.factors > 0)
        if self.unknown is not None:
            is_possible = node_probabilities(is_possible.astype(probs.dtype), hierarchy) > 0
            hierarchy, scores = hierarchy.with_unknown(), "softmax"
            if self.factors is not None:  # What is ruled out counts as "none of these".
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

    def _totals(self, node_probs: jax.Array, nodes: jax.Array) -> jax.Array:
        """The probability of each of `nodes`, with that of the unknown classes below it."""
        columns = jnp.where(nodes >= self.hierarchy.root, nodes + self._num_unknown, nodes)
        return jnp.where(nodes < 0, 0, jnp.take_along_axis(node_probs, jnp.maximum(columns, 0), -1))


def _outermost(nodes: jax.Array, probs: jax.Array, hierarchy: Hierarchy) -> jax.Array:
    """Sets [n, max_nodes] without the nodes that another holds, and the likeliest first."""
    holders, held = nodes[:, :, None], nodes[:, None, :]
    is_earlier = np.triu(np.ones([nodes.shape[1]] * 2, bool), 1)[None]
    is_redundant = (node_holds(holders, held, hierarchy) & ((holders != held) | is_earlier)).any(1)
    nodes = jnp.where(is_redundant, -1, nodes)
    return jnp.take_along_axis(nodes, jnp.argsort(jnp.where(nodes < 0, 1, -probs), -1), -1)


def _inverse_prior(prior: ArrayLike | None, held_out: HeldOut | None) -> np.ndarray:
    """A class without examples is taken to be as rare as the rarest that has some."""
    if prior is None and held_out is None:
        raise InputError(
            "Balanced answers need the classes' training counts, or held-out examples."
        )
    weights = np.mean(held_out.probs, axis=0) if held_out and prior is None else np.asarray(prior)
    weights = np.maximum(weights, weights[weights > 0].min() if weights.any() else 1)
    return (weights.mean() / weights).astype(np.float32)
