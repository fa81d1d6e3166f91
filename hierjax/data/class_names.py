"""Extra training examples from the names of classes, and from texts that have no label.

A class's name is one more example of it, and an unlabelled text is a weaker one of its nearest
class. Since they are weighted examples, any head and any loss can train on them.
"""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy import sparse, special

from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.label_index import Label
from hierjax.hierarchy.selection import Selection
from hierjax.kernels import sets

NOISE = 0.1  # On each coordinate of an embedding in training, as a share of a typical length.

_NAME_WEIGHT = 1.5  # A class's name counts as this many labelled examples.
_MAX_GUESSED_WEIGHT = 5.0  # All the unlabelled texts of one class count as no more than this.
_SHRINKAGE = 10  # An average over n texts or classes is scaled by n / (n + _SHRINKAGE).
_ROUNDS, _SHARPNESS = 5, 30.0  # The iterations and the inverse temperature of the soft k-means.
_MIN_CLASSES_TO_JUDGE_NAMES, _MIN_RANK_OF_NAMES = 5, 0.65
_EXAMPLES_TO_HALVE_VARIANCE = 50  # With so many examples per class, the noise's variance halves.
_CELLS_PER_BLOCK = 2**22

_log = logging.getLogger("hierjax")


class Evidence(NamedTuple):
    """What a classifier of embeddings trains on.

    Attributes:
      features: The texts' embeddings, and then those of the classes' names.
      rows: Indices into `features`.
      labels: The node of each of those rows.
      weights: Their weights, which are positive.
    """

    features: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def balanced(self, num_classes: int, *, classes: bool, coarse: bool) -> "Evidence":
        """With equal weight for all `classes`, and no more for `coarse` labels than for those."""
        if self.labels.ndim > 1 or not (is_fine := self.labels < num_classes).any():
            return self
        mass = np.bincount(self.labels, self.weights, num_classes + 1)
        fine, factors = mass[:num_classes], np.ones(len(mass))
        if classes:
            np.divide(fine[fine > 0].mean(), fine, out=factors[:num_classes], where=fine > 0)
        if coarse and not is_fine.all():
            factors[num_classes:] = min(fine.sum() / mass[num_classes:].sum(), 1)
        return self._replace(weights=self.weights * factors[self.labels])

    def scale(self) -> tuple[np.ndarray, float]:
        """The features' mean, and one standard deviation for all columns, as rows may be few."""
        return self.features.mean(axis=0), float(self.features.var(axis=0).mean() ** 0.5) or 1.0

    def noise(self, share: float, num_classes: int) -> float:
        """The noise's standard deviation, relative to that of `scale`. More examples get less."""
        examples = self.weights.sum() / num_classes / _EXAMPLES_TO_HALVE_VARIANCE
        return share * float(self.features.shape[1] / (1 + examples**2)) ** 0.5


def classes_without_examples(selection: Selection, labels: Sequence[Label]) -> list[int]:
    """The taxonomy's classes that none of these labels names."""
    named = {node for label in labels for node in selection.labels.candidates(label)}
    return [node for node in selection.listed.tolist() if node not in named]


def wordings(hierarchy: Hierarchy, descriptions: Mapping[int, str]) -> list[list[str]]:
    """For each class: its name, its name with its parent's, and its name with any description.

    >>> wordings(Hierarchy.from_dict({"bank": ["lostCard"], "home": ["to_do"]}), {1: "chores"})
    [['lost Card', 'lost Card (bank)'], ['to do', 'to do (home)', 'to do: chores']]
    """
    words = [re.sub(r"_+|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", x) for x in hierarchy.display_names]
    found = []
    for node, name in enumerate(words[: hierarchy.num_classes]):
        parent = hierarchy.parents(node)[0]
        found.append([name] if parent == hierarchy.root else [name, f"{name} ({words[parent]})"])
        if node in descriptions:
            found[-1].append(f"{name}: {descriptions[node]}")
    return found


def embed_names(
    texts: Sequence[Sequence[str]], embed: Callable[[Sequence[str]], npt.ArrayLike]
) -> np.ndarray:
    """[classes, width]: the mean of each class's wordings, as long as a single embedding."""
    vectors = np.asarray(embed([text for of_class in texts for text in of_class]))
    sums = np.add.reduceat(vectors, np.cumsum([0, *map(len, texts)])[:-1])
    return _unit(sums) * np.linalg.norm(vectors, axis=1).mean()


def gather_evidence(
    embeddings: npt.ArrayLike,
    labels: np.ndarray,
    weights: np.ndarray,
    names: np.ndarray | None,
    hierarchy: Hierarchy,
) -> Evidence:
    """The labelled texts, the classes' `names`, and the other texts under guessed classes.

    Args:
      embeddings: The texts' embeddings, as a matrix or as the cache gives them.
      labels: Each text's node, or -1. A text with a coarse label also gets a class below it.
        Without `names`, each text may have a row of labels.
      weights: Each text's weight, which is positive.
      names: Each class's embedding. Without them, only the labelled texts count.
      hierarchy: The hierarchy of the labels.
    """
    count, features = hierarchy.num_classes, np.asarray(embeddings)
    labelled = np.flatnonzero(labels >= 0) if labels.ndim == 1 else np.arange(len(labels))
    weights = weights / weights.mean() if len(weights) else weights
    if names is None:
        return Evidence(features, labelled, labels[labelled], weights[labelled])
    features = features.reshape(-1, names.shape[1])  # There may be no text.
    is_fine = (labels >= 0) & (labels < count)
    members = sparse.csr_array(
        (weights[is_fine], (labels[is_fine], np.flatnonzero(is_fine))), (count, len(labels))
    )
    sums, mass = members @ features, members.sum(axis=1)
    is_seen = mass > 0
    means, name_weights = sums[is_seen] / mass[is_seen, None], np.full(count, _NAME_WEIGHT)
    if not _are_informative(names[is_seen], means):
        _log.info("The class names fit their texts poorly, so only classes without texts use them.")
        name_weights[is_seen] = 0
    # Names are worded unlike texts, so they are shifted by their mean offset from the examples.
    names = names + (means - names[is_seen]).sum(axis=0) / (len(means) + _SHRINKAGE)
    if not is_seen.all():
        _log.info("%d of %d classes are known by their names alone.", sum(~is_seen), count)

    anchors = (sums + name_weights[:, None] * names) / (mass + name_weights)[:, None]
    others = np.flatnonzero(~is_fine)
    above = np.where(labels[others] < 0, hierarchy.root, labels[others])
    guesses = _nearest_classes(features[others], above, anchors, mass, hierarchy)
    shares = _MAX_GUESSED_WEIGHT / (np.bincount(guesses, minlength=count) + _SHRINKAGE)
    named = np.flatnonzero(name_weights)
    return Evidence(
        np.concatenate([features, names], dtype=np.float32),
        np.concatenate([labelled, others, len(features) + named]),
        np.concatenate([labels[labelled], guesses, named]).astype(np.int32),
        np.concatenate([weights[labelled], weights[others] * shares[guesses], name_weights[named]]),
    )


def _are_informative(names: np.ndarray, means: np.ndarray) -> bool:
    """Whether classes' examples lie nearer to their own name than to others, unlike with codes."""
    if len(names) < _MIN_CLASSES_TO_JUDGE_NAMES:
        return True
    some = slice(None, None, 1 + len(names) ** 2 // _CELLS_PER_BLOCK)
    names, means = (_unit(x - x.mean(axis=0)) for x in (names, means))
    is_farther = means[some] @ names.T < (means * names).sum(axis=1, keepdims=True)[some] - 1e-6
    return bool(is_farther.sum(axis=1).mean() / (len(names) - 1) > _MIN_RANK_OF_NAMES)


def _nearest_classes(
    features: np.ndarray,
    nodes: np.ndarray,
    anchors: np.ndarray,
    mass: np.ndarray,
    hierarchy: Hierarchy,
) -> np.ndarray:
    """Each text's class under its node, by soft spherical k-means that is tied to the `anchors`.

    An anchor holds its centre the more firmly, the more labelled `mass` is behind it.
    """
    guesses = np.zeros(len(features), int)
    if not len(features):
        return guesses
    # Some encoders put all texts in a narrow cone. Centring makes one sharpness suit them all.
    features, anchors = (_unit(x - anchors.mean(axis=0)) for x in (features, anchors))
    centres, step = anchors, 1 + _CELLS_PER_BLOCK // len(anchors)
    for _ in range(_ROUNDS + 1):
        sums, sizes = np.zeros_like(anchors), np.zeros((len(anchors), 1))
        for start in range(0, len(features), step):
            block = slice(start, start + step)
            distinct, inverse = np.unique(nodes[block], return_inverse=True)
            is_allowed = sets.classes_under(hierarchy)[distinct].toarray().astype(bool)[inverse]
            logits = np.where(is_allowed, _SHARPNESS * features[block] @ centres.T, -np.inf)
            probs = special.softmax(logits, axis=1)
            guesses[block] = probs.argmax(axis=1)
            sums += probs.T @ features[block]
            sizes += probs.sum(axis=0)[:, None]
        pull = _unit(sums) * sizes / (sizes + 3)
        centres = _unit(pull + 0.5 * np.sqrt(mass + 1)[:, None] * anchors)
    return guesses


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
