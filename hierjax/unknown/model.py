"""From class probabilities and embeddings to probabilities over `hierarchy.with_unknown()`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.unknown.evidence import Centres, cosines, kinds_of_nodes, node_features

_PREFIX = "unknown_"
FITTED_SHARE = 0.25  # Of the trials that the weights are fitted on, those of no known class.
# How much the odds of the root's unknown class, and of the others, are raised. At the same rate
# of errors, that trades some exact answers for more that place a new class or reject an input.
_CAUTION = 28.0, 8.0


class UnknownModel(NamedTuple):
    """What `fit_unknown` keeps of the training data. It is a flat tuple of arrays.

    Attributes:
      mean, scale, axes, points, offsets, counts, reach: The classes' `Centres`.
      unit: [], what cosines are divided by to give similarities.
      typical: [K], how much more similar than usual each class's own examples are to it.
      sharpness: [], the factor that makes the similarities logits of the classes.
      closing: [], the share of a hidden class's gap to the others that calibration closes.
      weights: [kinds, features]. The first row gives the logit of all known classes, and the
        others that of a node's unknown class. The logit of the root's is 0.
      limit: [], the probability of the root's unknown class above which an input is foreign.
      floor: [], the cosine to the nearest class below which it is foreign too.
      unseen: [], the share of new inputs that are expected to be of unseen classes.
    """

    mean: Any
    scale: Any
    axes: Any
    points: Any
    offsets: Any
    counts: Any
    reach: Any
    unit: Any
    typical: Any
    sharpness: Any
    closing: Any
    weights: Any
    limit: Any
    floor: Any
    unseen: Any

    @property
    def centres(self) -> Centres:
        return Centres(*self[: len(Centres._fields)])


class GivenUnknown(NamedTuple):
    """Stands in for the model where a method has probabilities of its own for unknown classes.

    Those, [N, K + I], take the place of the embeddings. No class can be hidden from such a method,
    so an input of an unseen class counts as wrong unless it is answered with the root.
    """

    unseen: Any = 0.0


AnyModel = UnknownModel | GivenUnknown


def as_arrays(model: AnyModel | None) -> dict[str, np.ndarray]:
    """A fitted model as arrays that can be stored among others."""
    fields = model._asdict() if isinstance(model, UnknownModel) else {}
    return {_PREFIX + name: np.asarray(array) for name, array in fields.items()}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> UnknownModel | None:
    """The inverse of `as_arrays`."""
    keys = [_PREFIX + name for name in UnknownModel._fields]
    return UnknownModel._make(arrays[key] for key in keys) if keys[0] in arrays else None


def unknown_probabilities(
    model: AnyModel,
    probs: ArrayLike,
    embeddings: ArrayLike,
    hierarchy: Hierarchy,
    unseen: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Adds a probability for "something else under this node" at every depth.

    The embeddings decide how much goes to each unknown class. The known classes share the rest as
    `probs` says, with a say for the embeddings that grows with `unseen`. An input that is unlike
    all training data goes to the root's unknown class whole, whatever `unseen` is.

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
    if isinstance(model, GivenUnknown):
        return jnp.asarray(embeddings), jnp.sum(embeddings[:, hierarchy.num_classes :], axis=1)
    return _unknown_probabilities(model, probs, embeddings, hierarchy, unseen)


def checked_inputs(
    model: AnyModel, probs: Any, embeddings: Any, hierarchy: Hierarchy, unseen: Any
) -> tuple[Any, Any, Any]:
    checks.check_hierarchy(hierarchy)
    if not isinstance(model, AnyModel):
        raise InputError(f"model must come from fit_unknown, but is a {type(model).__name__}.")
    probs = checks.check_probabilities(probs, hierarchy)
    embeddings = checks.as_array(embeddings, "embeddings")
    if isinstance(model, UnknownModel):
        count, width = model.points.shape[1:]
    else:
        count, width = probs.shape[-1], hierarchy.num_nodes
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
    near = cosines(model.centres, embeddings.astype(jnp.float32))
    return with_classes(model, probs, near, model.counts[:, None] > 0, hierarchy, unseen)


def with_classes(
    model: UnknownModel,
    probs: jax.Array,
    near: tuple[jax.Array, jax.Array],
    present: jax.Array,
    hierarchy: Hierarchy,
    unseen: Any,
) -> tuple[jax.Array, jax.Array]:
    """`unknown_probabilities` from `cosines`, as if only the `present` classes had been seen."""
    nearest = jnp.where(present, near[0], -1).max(0, keepdims=True)
    similar, is_far = near[0] / model.unit, near[1][None] | (nearest < model.floor)
    features, is_node = node_features(similar, model.typical[:, None], present, hierarchy)
    weights = model.weights[kinds_of_nodes(hierarchy)]
    logits = sum(weights[:, index, None] * values for index, values in enumerate(features))
    logits = jnp.where(is_node, logits, -jnp.inf)
    shares = jax.nn.softmax(
        jnp.concatenate([logits[:1], jnp.zeros_like(logits[:1]), logits[1:]]), 0
    )
    novelty = jnp.where(is_far, 1, jnp.minimum(shares[1:].sum(0, keepdims=True), 1))[0]

    # Bayes' rule, from the prior that the weights were fitted with to the one that is asked for.
    is_root = np.arange(len(weights))[:, None] == 0
    known = (shares[:1] + 1e-20) * (1 - unseen + 1e-10) / (1 - FITTED_SHARE)
    is_flat = np.median(hierarchy.depths[: hierarchy.root]) == 1  # There is nothing to trade for.
    caution = np.where(is_root, 1 if is_flat else _CAUTION[0], _CAUTION[1]).astype(np.float32)
    unknown = shares[1:] * caution * unseen / FITTED_SHARE
    total = known + unknown.sum(0, keepdims=True)
    is_foreign = is_far | (shares[1:2] > model.limit)
    known = jnp.where(is_foreign, 0, known / total)
    unknown = jnp.where(is_foreign, is_root, unknown / total)

    # Nothing is known of how the inputs of a class without examples look, so it keeps its share.
    probs, is_blind = checks.widen(probs).T, model.counts[:, None] == 0
    rest = jnp.where(is_blind, 0, probs).sum(0, keepdims=True)
    of_known = _class_shares(model, probs, similar, present, unseen) * known * rest
    return jnp.concatenate([jnp.where(is_blind, probs, of_known), unknown * rest]).T, novelty


def _class_shares(
    model: UnknownModel, probs: jax.Array, similar: jax.Array, present: jax.Array, unseen: Any
) -> jax.Array:
    """[K, N]: how the present classes share the probability of being known.

    A classifier has learnt to tell a class from its neighbours, so with that class hidden it
    hesitates more than it would over a class that it never saw. The similarities do not, and the
    product of the two stays close to the truth. Their say is whole from a fifth unseen on.
    """
    logits = jnp.where(present, similar * model.sharpness * jnp.minimum(5 * unseen, 1), -1e30)
    factors = jnp.exp(jnp.maximum(logits - logits.max(0, keepdims=True), -30)) * present
    shares = (probs + 1e-30) * factors  # Where all others have underflowed, the factors decide.
    return shares / jnp.maximum(shares.sum(0, keepdims=True), 1e-35)
