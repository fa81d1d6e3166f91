"""What a trained run says about new inputs."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hierjax import Hierarchy, confident_node, label_sets, node_probabilities
from hierjax.checks import check_number
from hierjax.decoding import RANKINGS, as_distribution, rank_classes
from hierjax.errors import InputError, check_choice
from hierjax.evaluation.temperature import rescaled


@dataclasses.dataclass(frozen=True)
class Answer:
    """The verdict on one image, one box in it, or one table row.

    Attributes:
      input: The file, or the position among the inputs.
      label: The best class.
      probability: Its probability.
      node: The most specific node whose probability exceeds the threshold.
      node_probability: Its probability.
      box: For a detector, `(x0, y0, x1, y1)` in the pixels of the upright image.
      error: Why the input could not be read. Then there is no class and no node.
    """

    input: str
    label: str
    probability: float
    node: str
    node_probability: float
    box: tuple[float, float, float, float] | None = None
    error: str = ""


@dataclasses.dataclass(frozen=True)
class Decision:
    """How probabilities become an answer: the arguments of a run's `predict`."""

    threshold: float
    rank_by: str
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_number(self.threshold, "threshold", low=0, high=1)
        check_choice(self.rank_by, RANKINGS, "rank_by")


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


def answers_from(
    names: Sequence[str],
    probs: ArrayLike,
    hierarchy: Hierarchy,
    decision: Decision,
    *,
    scores: str = "softmax",
) -> list[Answer]:
    """One answer per name, from its row of class probabilities. Further rows are padding."""
    probs = rescaled(np.asarray(probs), decision.temperature, scores)
    nodes = np.asarray(confident_node(probs, hierarchy, decision.threshold, scores=scores))
    node_probs = np.minimum(np.asarray(node_probabilities(probs, hierarchy, scores=scores)), 1)
    shares = as_distribution(jnp.asarray(probs), scores)
    labels = np.asarray(rank_classes(shares, hierarchy, 1, rank_by=decision.rank_by))[:, 0]
    return [
        Answer(
            name, hierarchy.names[label], float(row[label]), hierarchy.names[node], float(row[node])
        )
        for name, label, node, row in zip(names, labels, nodes, node_probs, strict=False)
    ]


def answers_of_sets(
    names: Sequence[str],
    probs: np.ndarray,
    hierarchy: Hierarchy,
    decision: Decision,
    *,
    are_nodes: bool = False,
) -> list[Answer]:
    """With several labels per input: an answer for each most specific node above the threshold.

    Its `label` is the likeliest class under that node. An input without such a node gets the root.
    With `are_nodes`, a class on an inner node has that node's own score.
    """
    if decision.rank_by != "score":
        raise InputError("Ranking by expected distance is for one label per example.")
    probs = rescaled(probs, decision.temperature, "sigmoid")
    from_classes = label_sets.given_scores if are_nodes else label_sets.node_scores
    node_probs, answers = from_classes(probs, hierarchy), []
    name_of, under = label_sets.name_of_node(hierarchy), functools.cache(hierarchy.classes_under)
    found = label_sets.answered_nodes(node_probs, hierarchy, decision.threshold)
    for name, nodes, of_classes, of_nodes in zip(names, found, probs, node_probs, strict=False):
        for node in nodes or [hierarchy.root]:
            best = under(node)[of_classes[under(node)].argmax()]
            label = hierarchy.names[best], float(of_classes[best])
            answers.append(Answer(name, *label, name_of[node], float(of_nodes[node])))
    return answers
