"""From class probabilities and embeddings to probabilities over `hierarchy.with_unknown()`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.unknown.evidence import Centres, kinds_of_nodes, node_features, similarities

FITTED_SHARE = 0.25  # Of the examples that the weights are fitted on, those of a hidden class.


class UnknownModel(NamedTuple):
    """What `fit_unknown` keeps of the training data. It is a flat tuple of arrays.

    Attributes:
      mean, axes, scale, points, offsets, counts, typical, spread: The classes' `Centres`.
      weights: [kinds, features]. The first row gives the logit of the known classes, and the
        others that of a node's unknown class. The logit of the root's is 0.
      limit: [], the probability of the root's unknown class above which an input is foreign.
      unseen: [], the share of new inputs that are expected to be of unseen classes.
    """

    mean: Any
    axes: Any
    scale: Any
    points: Any
    offsets: Any
    counts: Any
    typical: Any
    spread: Any
    weights: Any
    limit: Any
    unseen: Any

    @property
    def centres(self) -> Centres:
        return Centres(*self[: len(Centres._fields)])


def unknown_probabilities(
    model: UnknownModel,
    probs: ArrayLike,
    embeddings: ArrayLike,
    hierarchy: Hierarchy,
    unseen: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Adds a probability for "something else under this node" at every depth.

    The embeddings decide how much goes to each unknown class, and the known classes share the rest
    as `probs` says. An input that is unlike all training data is given to the root's unknown class
    whole, whatever `unseen` is.

    Args:
        model: From `fit_unknown`.
        probs: [N, K] class probabilities of any classifier.
        embeddings: [N, D], of the kind that the model was fitted on.
        hierarchy: A tree or a DAG.
        unseen: The share of inputs that come from unseen classes. None is the model's estimate.

    Returns:
        [N, K + I] probabilities of the classes of `hierarchy.with_unknown()`, and [N] novelty
        scores from 0 to 1, which do not depend on `unseen`.
    """
    probs, embeddings, unseen = checked_inputs(model, probs, embeddings, hierarchy, unseen)
    return _unknown_probabilities(model, probs, embeddings, hierarchy, unseen)


def checked_inputs(
    model: UnknownModel, probs: Any, embeddings: Any, hierarchy: Hierarchy, unseen: Any
) -> tuple[Any, Any, Any]:
    checks.check_hierarchy(hierarchy)
    probs = checks.check_probabilities(probs, hierarchy)
    embeddings = checks.as_array(embeddings, "embeddings")
    _, count, width = model.points.shape
    if count != hierarchy.num_classes:
        raise InputError(f"The model has {count} classes, and the hierarchy {probs.shape[-1]}.")
    if probs.ndim != 2 or embeddings.shape != (probs.shape[0], width):
        raise InputError(
            f"probs must be [N, {count}] and embeddings [N, {width}], not {probs.shape} and "
            f"{embeddings.shape}."
        )
    if unseen is None:
        return probs, embeddings, model.unseen
    return probs, embeddings, checks.check_number(unseen, "unseen", low=0, high=1)


@jax.jit
def _unknown_probabilities(
    model: UnknownModel, probs: jax.Array, embeddings: jax.Array, hierarchy: Hierarchy, unseen: Any
) -> tuple[jax.Array, jax.Array]:
    similar = similarities(model.centres, embeddings.astype(jnp.float32))
    shares = unknown_shares(model, similar, model.counts[:, None] > 0, hierarchy)
    return combined(model, probs, shares, unseen), jnp.minimum(shares[1:].sum(0), 1)


def unknown_shares(
    model: UnknownModel, similar: jax.Array, present: jax.Array, hierarchy: Hierarchy
) -> jax.Array:
    """[1 + I, N]: the probability of the known classes, and then of each unknown class."""
    features, is_node = node_features(model.typical[:, None], similar, present, hierarchy)
    weights = model.weights[kinds_of_nodes(hierarchy)]
    logits = sum(weights[:, index, None] * values for index, values in enumerate(features))
    logits = jnp.where(is_node, logits, -jnp.inf)
    return jax.nn.softmax(jnp.concatenate([logits[:1], jnp.zeros_like(logits[:1]), logits[1:]]), 0)


def combined(model: UnknownModel, probs: jax.Array, shares: jax.Array, unseen: Any) -> jax.Array:
    """[N, K + I], from `unknown_shares` and the share of inputs that are of unseen classes."""
    is_foreign = shares[1:2] > model.limit
    # Bayes' rule, from the prior that the weights were fitted with to the one that is asked for.
    known = (shares[:1] + 1e-20) * (1 - unseen + 1e-10) / (1 - FITTED_SHARE)
    unknown = shares[1:] * unseen / FITTED_SHARE
    total = known + unknown.sum(0, keepdims=True)
    is_root = jnp.arange(unknown.shape[0])[:, None] == 0
    known = jnp.where(is_foreign, 0, known / total).T
    unknown = jnp.where(is_foreign, is_root, unknown / total).T
    # Nothing is known of how the inputs of a class without examples look, so it keeps its share.
    is_blind = model.counts[None] == 0
    rest = jnp.maximum(1 - jnp.where(is_blind, probs, 0).sum(1, keepdims=True), 0)
    return jnp.concatenate([probs * jnp.where(is_blind, 1, known), unknown * rest], axis=1)
