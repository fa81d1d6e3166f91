"""From class probabilities and embeddings to probabilities over `hierarchy.with_unknown()`."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import checks
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.unknown.similarity import Centres, cosines, kinds_of_nodes, node_features

FITTED_SHARE = 0.25  # Of the trials that the weights are fitted on, those of no known class.
# How much the odds of the root's unknown class, and of the others, are raised. At the same rate
# of errors, that trades some exact answers for more that place a new class or reject an input.
_ROOT_CAUTION, _NODE_CAUTION = 28.0, 8.0


class UnknownModel(NamedTuple):
    """What `fit_unknown` keeps of the training data.

    Attributes:
      centres: Where each class's embeddings lie.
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

    centres: Centres
    unit: np.float32
    typical: np.ndarray
    sharpness: np.float32
    closing: np.float32
    weights: np.ndarray
    limit: np.float32
    floor: np.float32
    unseen: float | np.float32

    def counted_as_wrong(self, labels: np.ndarray) -> tuple[float, int]:
        """The share of inputs that calibration counts as wrong, and how many classes it hides.

        The hidden classes are a sample of classes. The next may be harder than all of them.
        """
        hidden = len(np.intersect1d(labels, np.flatnonzero(self.centres.counts)))
        return float(self.unseen) / (hidden + 1), hidden


class GivenUnknown(NamedTuple):
    """Stands in for the model where a method has probabilities of its own for unknown classes.

    Those, [N, K + I], take the place of the embeddings. No class can be hidden from such a method,
    so an input of an unseen class counts as wrong unless it is answered with the root.
    """

    unseen: float = 0.0

    def counted_as_wrong(self, labels: np.ndarray) -> tuple[float, int]:
        """None, since its calibration examples already hold the whole unseen share."""
        return 0.0, 0


AnyModel = UnknownModel | GivenUnknown

_KEYS = [f"unknown_{name}" for name in (*Centres._fields, *UnknownModel._fields[1:])]


def as_arrays(model: AnyModel | None) -> dict[str, np.ndarray]:
    """A fitted model as arrays that can be stored among others."""
    if not isinstance(model, UnknownModel):
        return {}
    return dict(zip(_KEYS, map(np.asarray, (*model.centres, *model[1:])), strict=True))


def from_arrays(arrays: Mapping[str, np.ndarray]) -> UnknownModel | None:
    """The inverse of `as_arrays`."""
    if _KEYS[0] not in arrays:
        return None
    values, size = [arrays[key] for key in _KEYS], len(Centres._fields)
    return UnknownModel._make([Centres._make(values[:size]), *values[size:]])


def unknown_probabilities(
    model: AnyModel,
    probs: ArrayLike,
    embeddings: ArrayLike,
    hierarchy: Hierarchy,
    unseen: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Adds a probability for "something else under this node" at every depth.

    The embeddings decide how much goes to each unknown class. The known classes share the rest as
    `probs` says, adjusted by the embeddings the more, the larger `unseen` is. An input that is
    unlike all training data goes to the root's unknown class entirely, whatever `unseen` is.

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
    probs, embeddings = checked_inputs(model, probs, embeddings, hierarchy)
    model = with_unseen(model, unseen)
    if isinstance(model, GivenUnknown):
        return jnp.asarray(embeddings), jnp.sum(embeddings[:, hierarchy.num_classes :], axis=1)
    return _unknown_probabilities(model, probs, embeddings, hierarchy)


def with_unseen(model: AnyModel, unseen: ArrayLike | None) -> AnyModel:
    """The model with this share of unseen inputs. None keeps its own estimate."""
    if unseen is None:
        return model
    return model._replace(unseen=checks.check_number(unseen, "unseen", low=0, high=1))


def checked_inputs(
    model: AnyModel, probs: ArrayLike, embeddings: ArrayLike, hierarchy: Hierarchy
) -> tuple[jax.Array, jax.Array]:
    """The probabilities and the embeddings as arrays, if their shapes fit the model."""
    checks.check_hierarchy(hierarchy)
    if not isinstance(model, AnyModel):
        raise InputError(f"model must come from fit_unknown, but is a {type(model).__name__}.")
    probs = checks.check_probabilities(probs, hierarchy)
    embeddings = checks.as_array(embeddings, "embeddings")
    if isinstance(model, UnknownModel):
        count, width = model.centres.points.shape[1:]
    else:
        count, width = probs.shape[-1], hierarchy.num_nodes
    if count != hierarchy.num_classes:
        raise InputError(f"The model has {count} classes, and the hierarchy {probs.shape[-1]}.")
    if probs.ndim != 2 or embeddings.shape != (probs.shape[0], width):
        raise InputError(
            f"probs must be [N, {count}] and embeddings [N, {width}], not {probs.shape} and "
            f"{embeddings.shape}."
        )
    return probs, embeddings


@jax.jit
def _unknown_probabilities(
    model: UnknownModel, probs: jax.Array, embeddings: jax.Array, hierarchy: Hierarchy
) -> tuple[jax.Array, jax.Array]:
    near, is_far = cosines(model.centres, embeddings.astype(jnp.float32))
    present = jnp.asarray(model.centres.counts[:, None] > 0)
    return with_classes(model, probs, near, is_far, present, hierarchy)


def with_classes(
    model: UnknownModel,
    probs: jax.Array,
    near: jax.Array,
    is_far: jax.Array,
    present: jax.Array,
    hierarchy: Hierarchy,
) -> tuple[jax.Array, jax.Array]:
    """`unknown_probabilities` from `cosines`, as if only the `present` classes had been seen."""
    nearest = jnp.where(present, near, -1).max(0, keepdims=True)
    similar, is_far = near / model.unit, is_far[None] | (nearest < model.floor)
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
    known = (shares[:1] + 1e-20) * (1 - model.unseen + 1e-10) / (1 - FITTED_SHARE)
    is_flat = np.median(hierarchy.depths[: hierarchy.root]) == 1  # There is nothing to trade for.
    caution = np.where(is_root, 1 if is_flat else _ROOT_CAUTION, _NODE_CAUTION).astype(np.float32)
    unknown = shares[1:] * caution * model.unseen / FITTED_SHARE
    total = known + unknown.sum(0, keepdims=True)
    is_foreign = is_far | (shares[1:2] > model.limit)
    known = jnp.where(is_foreign, 0, known / total)
    unknown = jnp.where(is_foreign, is_root, unknown / total)

    # Nothing is known of how the inputs of a class without examples look, so it keeps its share.
    probs, is_untrained = checks.widen(probs).T, model.centres.counts[:, None] == 0
    rest = jnp.where(is_untrained, 0, probs).sum(0, keepdims=True)
    of_known = _class_shares(model, probs, similar, present) * known * rest
    return jnp.concatenate([jnp.where(is_untrained, probs, of_known), unknown * rest]).T, novelty


def _class_shares(
    model: UnknownModel, probs: jax.Array, similar: jax.Array, present: jax.Array
) -> jax.Array:
    """[K, N]: how the present classes share the probability of being known.

    A classifier has learnt to tell a class from its neighbours, so with that class hidden it
    hesitates more than it would over a class that it never saw. The similarities do not, and the
    product of the two stays close to the truth. They count fully once a fifth is unseen.
    """
    influence = jnp.minimum(5 * model.unseen, 1)
    logits = jnp.where(present, similar * model.sharpness * influence, -1e30)
    factors = jnp.exp(jnp.maximum(logits - logits.max(0, keepdims=True), -30)) * present
    shares = (probs + 1e-30) * factors  # Where all others have underflowed, the factors decide.
    return shares / jnp.maximum(shares.sum(0, keepdims=True), 1e-35)
