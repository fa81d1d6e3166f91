"""Fits an `UnknownModel` on training embeddings, without any example of an unseen class."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from hierjax import checks
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.unknown.centres import fit_centres, ranks_within
from hierjax.unknown.model import UnknownModel
from hierjax.unknown.similarity import cosines
from hierjax.unknown.trials import fit_weights

_EXAMPLES_IN_ALL, _EXAMPLES_PER_CLASS = 20_000, (4, 256)
_MIN_TRIALS, _MAX_TRIALS = 4, 1500
_PRIOR_COUNT = 3  # What is typical of a class starts from so many usual examples.
_FALSE_ALARMS, _LOWEST_LIMIT = 0.03, 0.15
# A hidden class lies farther from the others than a new one would: it has one sibling fewer, and
# training may have pushed it away. So much of the gap is closed in the trials, and in calibration.
_CLOSING, _CLOSING_IF_LEARNED = (0.0, 0.08), (0.15, 0.3)
_UNIT = 0.5  # Of the spread of how far an example's own class stands out.
_MAX_SHARPNESS = 2


def fit_unknown(
    embeddings: ArrayLike,
    labels: jax.typing.ArrayLike,
    hierarchy: Hierarchy,
    groups: ArrayLike | None = None,
    *,
    is_learned: bool = False,
) -> UnknownModel | None:
    """Learns how inputs of unseen classes look, by hiding known classes in turn.

    The model keeps up to 32 centres for each class, and no example. It runs on the host.

    Args:
        embeddings: [n, D], of the training examples.
        labels: [n] node ids. Only the examples of a class are used.
        hierarchy: A tree or a DAG.
        groups: [n]. Examples with one value are related, such as the photos of a burst.
        is_learned: Whether the embeddings come from a network that was trained on these classes.
            Hiding a class is then optimistic, which a wider margin makes up for.

    Returns:
        The model, or None if the examples are too few. It takes two classes, and four examples
        whose class has another, unrelated one.

    Example:
        >>> import hierjax as hj
        >>> pets = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
        >>> labels, noise = np.arange(90) % 3, np.random.default_rng(0).normal(0, 0.1, (90, 8))
        >>> model = hj.unknown.fit_unknown(np.eye(8)[labels] + noise, labels, pets)
        >>> inputs = np.eye(8)[[0, 7]]  # A manx, and something else.
        >>> probs, _ = hj.unknown.unknown_probabilities(model, [[1.0, 0, 0]] * 2, inputs, pets)
        >>> [pets.with_unknown().classes[best] for best in probs.argmax(1)]
        ['manx', 'none of these']
    """
    checks.check_hierarchy(hierarchy)
    embeddings, count = checks.as_numpy(embeddings), hierarchy.num_classes
    if embeddings.ndim != 2 or not embeddings.shape[1]:
        raise InputError(f"embeddings must have the shape [n, D], not {embeddings.shape}.")
    labels = np.asarray(checks.check_labels(labels, embeddings.shape[:1], hierarchy.num_nodes))
    groups = np.arange(len(labels)) if groups is None else checks.as_numpy(groups)
    if groups.shape != labels.shape:
        raise InputError(f"groups must have the shape {labels.shape}, not {groups.shape}.")
    groups = np.unique(groups, return_inverse=True)[1]
    unseen = np.float32(unseen_share(np.where(labels < count, labels, -1), groups))

    random = np.random.default_rng(0)
    rows = random.permutation(examples_to_fit_on(labels, count))
    embeddings, labels = embeddings[rows].astype(np.float32), labels[rows]
    if not np.isfinite(embeddings).all():
        raise InputError("embeddings holds NaN or infinity.")
    is_trial = _trial_examples(labels, groups[rows])
    if len(np.unique(labels)) < 2 or is_trial.sum() < _MIN_TRIALS:
        return None

    # The weights are fitted on examples that the centres of this first model have not seen.
    first = fit_centres(embeddings[~is_trial], labels[~is_trial], count)
    trials, classes = embeddings[is_trial][:_MAX_TRIALS], labels[is_trial][:_MAX_TRIALS]
    present = first.counts > 0
    near, shuffled = (cosines(first, x)[0] for x in (trials, random.permuted(trials, axis=0)))
    own = near[classes, np.arange(len(classes))]
    unit = np.float32(max(_UNIT * (own - near[present].mean(0)).std(), 0.01))
    closing = np.array(_CLOSING_IF_LEARNED if is_learned else _CLOSING, np.float32)
    typical = _typical((own - own.mean()) / unit, classes, count)
    weights, foreign = fit_weights(
        near / unit, shuffled / unit, *typical, classes, present, closing[0], hierarchy
    )
    limit = max(np.quantile(foreign, 1 - _FALSE_ALARMS, method="higher"), _LOWEST_LIMIT)
    return UnknownModel(
        centres=fit_centres(embeddings, labels, count),
        unit=unit,
        typical=typical[0],
        sharpness=_sharpness((near[present] - own) / unit),
        closing=closing[1],
        weights=weights,
        limit=np.float32(limit),
        floor=_floor(near[present], shuffled[present].max(0), own, unit),
        unseen=unseen,
    )


def examples_to_fit_on(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """The indices of a bounded random sample of each class. `fit_unknown` needs no others."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[(labels[order] >= 0) & (labels[order] < num_classes)]
    most = np.clip(_EXAMPLES_IN_ALL // num_classes, *_EXAMPLES_PER_CLASS)
    return np.sort(order[ranks_within(labels[order]) < most])


def unseen_share(labels: np.ndarray, groups: np.ndarray) -> float:
    """The share of new inputs that are expected to belong to classes which the data lack.

    It is the share of examples whose group is the only one of their class (Good, 1953). Those are
    never held out, so the hold-out does not show how often a class is new.
    """
    pairs = np.unique(np.stack([labels, groups], axis=1), axis=0)
    classes, counts = np.unique(pairs[:, 0], return_counts=True)
    has_one_label = np.bincount(pairs[:, 1])[groups] == 1
    is_alone = has_one_label & np.isin(labels, classes[counts == 1])
    return float(is_alone[labels >= 0].mean()) if (labels >= 0).any() else 0.0


def _trial_examples(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Marks every fourth group of each class, from the second on, so that each keeps examples."""
    _, firsts, of_example = np.unique(groups, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    ranks = np.empty(len(firsts), int)
    ranks[order] = ranks_within(labels[firsts[order]])
    is_trial = ranks[of_example] % 4 == 1
    return is_trial & np.isin(labels, labels[~is_trial])


def _typical(gaps: np.ndarray, classes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[K], each class's shrunk mean, and [n], that of each example's class without the example."""
    sums, counts = np.bincount(classes, gaps, count), np.bincount(classes, minlength=count)
    without = (sums[classes] - gaps) / (counts[classes] - 1 + _PRIOR_COUNT)
    return (sums / (counts + _PRIOR_COUNT)).astype(np.float32), without


def _floor(
    near: np.ndarray, by_chance: np.ndarray, own: np.ndarray, unit: np.float32
) -> np.float32:
    """A cosine that shuffled coordinates reach, and that nearly all known inputs exceed.

    Within the middle half of the former, it spares nine in ten inputs of a hidden class.
    """
    hidden = np.where(near == own, -1, near).max(0)
    floor = np.clip(np.quantile(hidden, 0.1), *np.quantile(by_chance, [0.25, 0.75]))
    return np.float32(min(floor, np.quantile(near.max(0), 0.005, method="lower") - unit / 2))


def _sharpness(margins: np.ndarray) -> np.float32:
    """The likeliest factor, given each class's similarity [K, n] less that of the right one."""
    from scipy import optimize, special

    def loss(factor: float) -> float:
        return special.logsumexp(np.float32(factor) * margins[:, :256], axis=0).mean()

    bounds, options = (0, _MAX_SHARPNESS), {"xatol": 0.05}
    return np.float32(optimize.minimize_scalar(loss, bounds=bounds, options=options).x)
