"""The sections of a report, in order. The terminal and the page both go through `SECTIONS`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from hierjax.evaluation.results import Results
from hierjax.report import sentences
from hierjax.report.blocks import Row, Rows, Sentences, folded, nonempty_rows
from hierjax.report.named import NamedResults
from hierjax.report.sections import (
    classification,
    detection,
    differences,
    general,
    hcoc,
    taxonomy,
    vague_answers,
)


class Section(NamedTuple):
    """A heading, and the function that makes its rows of blocks.

    Attributes:
      family: The family of results that has the section, or None if all have it.
      in_terminal: Whether a verbose terminal prints its sentences and tables. Plots and folded
        rows are only ever on the page.
    """

    heading: str
    rows: Callable[[NamedResults], Rows]
    family: str | None = None
    in_terminal: bool = True


def _for_each(rows_of: Callable[[Results], Rows]) -> Callable[[NamedResults], Rows]:
    return lambda named: folded({name: rows_of(results) for name, results in named.items()})


SECTIONS = (
    Section("In short", general.in_short),
    Section("Differences", differences.differences),
    Section("Taxonomy", taxonomy.taxonomy, in_terminal=False),
    Section("Confusions", _for_each(classification.confusions), "classification"),
    Section("Accuracy and severity", classification.accuracy_and_severity, "classification"),
    Section("Vaguer answers", vague_answers.vaguer_answers, "classification"),
    Section("Unseen classes", vague_answers.unseen_classes, "classification"),
    Section("HCOC", hcoc.hcoc, "classification"),
    Section("Metrics", classification.multilabel_metrics, "multilabel"),
    Section("Metrics", classification.segmentation_metrics, "segmentation"),
    Section("Worst mistakes", _for_each(detection.worst_boxes), "detection", in_terminal=False),
    Section("Average precision", detection.average_precision, "detection"),
    Section("Custom metrics", general.custom_metrics),
    Section("Training", general.training_curves, in_terminal=False),
    Section("What was scored", _for_each(general.origin), in_terminal=False),
)


def sections_of(named: NamedResults, *, is_terminal: bool) -> Iterator[tuple[str, list[Row]]]:
    """The heading and the rows of each section that is not empty, for results of one family."""
    if not named.baseline.num_examples:
        yield "Summary", [[Sentences("", list(sentences.of_result(named.baseline)))]]
        return
    for heading, rows_of, family, in_terminal in SECTIONS:
        is_wanted = family in (None, named.baseline.family) and (in_terminal or not is_terminal)
        if is_wanted and (rows := nonempty_rows(rows_of(named))):
            yield heading, rows
