"""The answers that `predict` returns, and how they are made from probabilities."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hierjax import label_sets, node_probabilities
from hierjax.answering import AnswerOptions, AnswerRule, Decoded
from hierjax.decoding import RANKINGS, as_distribution
from hierjax.detection.objects import FOUND_ABOVE, given_an_object, object_probability
from hierjax.errors import InputError, check_choice

Array = jax.Array | np.ndarray
Box = tuple[float, float, float, float]


class Named(NamedTuple):
    """A class or a node, and its probability. `is_unknown` is as in `Answer`."""

    name: str
    probability: float
    is_unknown: bool = False


@dataclasses.dataclass(frozen=True)
class Answer:
    """The prediction for one image, one box in it, or one table row.

    Attributes:
      input: The file, or the position among the inputs.
      label: The best class.
      probability: Its probability.
      node: The most specific node whose probability exceeds the threshold.
      node_probability: Its probability.
      box: For a detector, `(x0, y0, x1, y1)` in the pixels of the upright image.
      error: Why the input could not be read. Then there is no class and no node.
      is_unknown: Whether the input is probably of a class under `node` that training lacks, as in
        "some other gull". At the root it means "none of these".
      novelty: From 0 to 1, how unlike the training examples the input is, if the model can tell.
      other_labels: With `top_k`, the next best classes.
      other_nodes: With `max_nodes`, the rest of the answer, which is `node` or one of these.
    """

    input: str
    label: str
    probability: float
    node: str
    node_probability: float
    box: Box | None = None
    error: str = ""
    is_unknown: bool = False
    novelty: float | None = None
    other_labels: tuple[Named, ...] = ()
    other_nodes: tuple[Named, ...] = ()

    @property
    def labels(self) -> tuple[Named, ...]:
        """The best classes, best first."""
        return Named(self.label, self.probability), *self.other_labels

    @property
    def nodes(self) -> tuple[Named, ...]:
        """All nodes of the answer, the likeliest first."""
        return Named(self.node, self.node_probability, self.is_unknown), *self.other_nodes


class Ranked(NamedTuple):
    """`Named` for a batch: arrays [n, rank]. A row with fewer entries ends in the name None."""

    names: np.ndarray
    probabilities: np.ndarray
    is_unknown: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[Named]]) -> "Ranked":
        width = max(map(len, rows), default=1)
        padded = [[*row, *[(None, 0.0, False)] * (width - len(row))] for row in rows]
        cells = np.array(padded, object).reshape(len(rows), width, 3)
        return cls(cells[..., 0], cells[..., 1].astype(float), cells[..., 2].astype(bool))

    def rows(self) -> Iterator[list[Named]]:
        for row in zip(*(array.tolist() for array in self), strict=True):
            yield [Named(*entry) for entry in zip(*row, strict=True) if entry[0] is not None]


@dataclasses.dataclass(frozen=True)
class Answers:
    """A batch of answers by column, so that a large table needs no object for each row.

    Iterating gives each `Answer`. The last three columns are empty if no answer has that field.
    """

    inputs: Sequence[str]
    labels: Ranked
    nodes: Ranked
    novelty: Sequence[float | None] = ()
    boxes: Sequence[Box | None] = ()
    errors: Sequence[str] = ()

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> "Answers":
        novelty, errors = [x.novelty for x in answers], [x.error for x in answers]
        boxes = [x.box for x in answers]
        return cls(
            [answer.input for answer in answers],
            Ranked.of([answer.labels for answer in answers]),
            Ranked.of([answer.nodes for answer in answers]),
            novelty if any(score is not None for score in novelty) else (),
            boxes if any(boxes) else (),
            errors if any(errors) else (),
        )

    def __iter__(self) -> Iterator[Answer]:
        rows = zip(self.inputs, self.labels.rows(), self.nodes.rows(), strict=True)
        for row, (name, (label, *labels), (node, *nodes)) in enumerate(rows):
            yield Answer(
                *(name, label.name, label.probability, node.name, node.probability),
                box=self.boxes[row] if self.boxes else None,
                error=self.errors[row] if self.errors else "",
                is_unknown=node.is_unknown,
                novelty=self.novelty[row] if self.novelty else None,
                other_labels=tuple(labels),
                other_nodes=tuple(nodes),
            )


@dataclasses.dataclass(frozen=True)
class Decision:
    """Applies an `AnswerRule` and names its nodes. The other fields are as in `Run.predict`."""

    rule: AnswerRule
    rank_by: str = "score"
    top_k: int = 1
    is_calibrated: bool = False

    def __post_init__(self) -> None:
        check_ranking(self.rank_by, self.top_k)

    def answers(
        self, names: Sequence[str], probs: Array, embeddings: Array | None = None
    ) -> Answers:
        """One answer per name, from its row of class probabilities. Further rows are padding."""
        if np.ndim(probs) > 2:
            raise InputError("This run has many answers per input. Use run.probabilities.")
        return self._named(names, self.rule(probs, embeddings))

    def answers_for_boxes(self, name: str, boxes: Array, probs: Array, scores: str) -> list[Answer]:
        """One answer for each of an image's boxes [N, 4] that probably holds an object.

        A guarantee covers only the name, so the name is chosen given that the box holds an object.
        """
        rule, probs = self.rule, jnp.asarray(probs)
        if self.is_calibrated:
            is_found = object_probability(probs, scores) > FOUND_ABOVE
            decoded = rule(given_an_object(probs))
            absolute = node_probabilities(probs, rule.hierarchy, scores=scores)
            absolute = jnp.minimum(jnp.take_along_axis(absolute, decoded.nodes, -1), 1)
            decoded = decoded._replace(probabilities=probs, node_probabilities=absolute)
        else:  # The root means "some object" here, so it too must pass the threshold.
            probs = probs if rule.factors is None else probs * rule.factors[None]
            decoded = dataclasses.replace(rule, factors=None, scores=scores)(probs)
            is_found = decoded.node_probabilities[:, 0] > rule.threshold
        answers = self._named([name] * len(boxes), decoded, "sigmoid")
        found = zip(answers, np.asarray(boxes).tolist(), is_found.tolist(), strict=True)
        return [dataclasses.replace(answer, box=tuple(box)) for answer, box, keep in found if keep]

    def answers_for_label_sets(
        self, names: Sequence[str], probs: np.ndarray, *, are_nodes: bool = False
    ) -> list[Answer]:
        """With several labels per input: an answer for each most specific node above the threshold.

        Its `label` is the likeliest class under that node. An input without such a node gets the
        root. With `are_nodes`, a class on an inner node has that node's own score.
        """
        hierarchy, probs = self.rule.hierarchy, np.asarray(self.rule.adjusted(probs))
        from_classes = label_sets.given_scores if are_nodes else label_sets.node_scores
        node_probs, answers = from_classes(probs, hierarchy), []
        name_of = label_sets.name_of_node(hierarchy)
        under = functools.cache(hierarchy.classes_under)
        found = label_sets.answered_nodes(node_probs, hierarchy, self.rule.threshold)
        for name, nodes, of_classes, of_nodes in zip(names, found, probs, node_probs, strict=False):
            for node in nodes or [hierarchy.root]:
                best = under(node)[of_classes[under(node)].argmax()]
                label = hierarchy.names[best], float(of_classes[best])
                answers.append(Answer(name, *label, name_of[node], float(of_nodes[node])))
        return answers

    def _named(self, inputs: Sequence[str], decoded: Decoded, scores: str = "") -> Answers:
        shares = as_distribution(decoded.probabilities, scores or self.rule.scores)
        ranking = self.rule.best_classes(shares, self.top_k, self.rank_by)
        decoded, ranking = jax.tree.map(lambda x: np.asarray(x)[: len(inputs)], (decoded, ranking))
        best = np.minimum(np.take_along_axis(decoded.probabilities, ranking, -1), 1)
        return Answers(
            inputs,
            Ranked(self._names[ranking], np.asarray(best), np.zeros(ranking.shape, bool)),
            Ranked(self._names[decoded.nodes], *map(np.asarray, decoded[1:3])),
            () if decoded.novelty is None else decoded.novelty.tolist(),
        )

    @functools.cached_property
    def _names(self) -> np.ndarray:
        """By node id, and None for -1."""
        return np.array([*self.rule.hierarchy.names, None], object)


def check_ranking(rank_by: str, top_k: int) -> None:
    check_choice(rank_by, RANKINGS, "rank_by")
    if not (isinstance(top_k, numbers.Integral) and top_k >= 1):
        raise InputError(f"top_k is a whole number from 1 up, not {top_k!r}.")


def check_fit_for(
    kind: str, options: AnswerOptions, rank_by: str = "score", top_k: int = 1
) -> None:
    """Refuses options that mean nothing for this kind of label, or whose promise would not hold."""
    is_reweighted = options.balanced or options.unseen is not None
    if kind == "detection" and (is_reweighted or options.temperature != 1):
        raise InputError(
            "A temperature, balanced answers and unseen classes are for classifiers, not detectors."
        )
    if kind == "detection" and options.only is not None and options.accuracy is not None:
        raise InputError(
            "Keeping only some classes changes which boxes are found, so no accuracy is promised "
            "for them. Give a threshold instead."
        )
    if kind == "multilabel" and rank_by != "score":
        raise InputError("Ranking by expected distance is for one label per example.")
    if kind == "multilabel" and (is_reweighted or top_k != 1):
        raise InputError(
            "Balanced answers, unseen classes and the top classes are for one label per example."
        )


def failure(name: str, why: str) -> Answer:
    """The answer for an input that could not be read."""
    return Answer(name, "", math.nan, "", math.nan, error=why)


def with_failures(
    answers: list[Answer], names: Sequence[str], failed: Mapping[str, str]
) -> list[Answer]:
    """The answers, with one for each input that could not be read at its position among `names`."""
    if not failed:
        return answers
    flagged = [failure(name, why) for name, why in failed.items()]
    position = {name: index for index, name in enumerate(names)}
    return sorted(answers + flagged, key=lambda answer: position.get(answer.input, 0))
