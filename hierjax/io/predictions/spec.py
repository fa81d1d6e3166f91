"""The flags for files of predictions and labels, and the specs of how such a file is read."""

import argparse
import dataclasses
from collections.abc import Sequence

from hierjax.io.specs import Caller, Spec, option

_SPECIESNET = "SpeciesNet's JSON, whose taxa are an id, five ranks and a common name"
_LABELS = "A label for each example: alone, in a column beside others, or a column for each level"

PREDICTION_FORMATS = {
    "scores": "A number for each example and class: logits, probabilities or percentages",
    "ranking": "Each example's top k classes: an array, a list in a cell, or columns top1, top2",
    "labels": _LABELS,
    "row-per-rank": "Several rows for each id, with a class and its score or rank, as in pybioclip",
    "speciesnet": _SPECIESNET,
    "hierjax": "The output of hierjax predict",
}
LABEL_FORMATS = {
    "labels": _LABELS,
    "one-hot": "A row of 0 and 1 for each example: an array, or columns headed by the classes",
    "lists": "Several labels in a cell, as in owl; oak, or in a JSON list, or an ARFF file",
    "multi-hot": "As one-hot, with any number of 1s",
    "paths": "Image paths whose folders name their classes",
    "images": "A folder per class, or any other layout of labelled images that training takes",
    "speciesnet": _SPECIESNET,
}
HEADERS = ("none", "predictions", "labels", "both")
NUMBER_FORMS = ("names", "columns", "columns-from-1")
RANK_ORDERS = ("best-first", "best-last")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileSpec(Spec):
    """How a file's columns are read. An empty field is one that the user left open.

    Attributes:
      is_predicted: Whether they hold predictions, or true labels.
      format: A key of `PREDICTION_FORMATS` or of `LABEL_FORMATS`.
      columns: The columns, or the array, that hold them.
      numbers: One of `NUMBER_FORMS`, if the labels are numbers.
      rank_order: One of `RANK_ORDERS`. Without it, scores order a list, or else it is best first.
      hidden: The fields that a message leaves out, because all readings share them.
    """

    is_predicted: bool
    format: str = option(flag="--{}-format", default="")
    columns: tuple[str, ...] = option(flag="--{}-column", default=())
    numbers: str = option(flag="--labels-are", default="")
    rank_order: str = ""
    hidden: tuple[str, ...] = ()

    @property
    def noun(self) -> str:
        return "prediction" if self.is_predicted else "label"

    def spellings(self, field: dataclasses.Field) -> dict[Caller, str]:
        names = {} if field.name in self.hidden else super().spellings(field)
        return {caller: name.format(self.noun) for caller, name in names.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlagSpec(Spec):
    """The other choices that a refusal may offer, each as its flag."""

    headers: str = option(flag="--headers", default="")
    scores: str = option(flag="--scores", default="")
    rank_order: str = option(flag="--rank-order", default="")
    pair_by: tuple[str, ...] = option(flag="--pair-by", default=())


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `hierjax eval --predictions` that say how to read the files."""

    labels: str
    hierarchy: str | None = None
    hierarchy_format: str | None = None
    columns: Sequence[str] | None = None
    header: str | None = None
    cut: str | None = None
    classes: Sequence[str] = ()
    headers: str | None = None
    prediction_format: str | None = None
    prediction_column: Sequence[str] | None = None
    label_format: str | None = None
    label_column: Sequence[str] | None = None
    labels_are: str | None = None
    scores: str | None = None
    rank_order: str | None = None
    no_answer: Sequence[str] = ()
    skip_columns: Sequence[str] | None = None
    pair_by: Sequence[str] | None = None
    subset: bool = False
    trust_order: bool = False
    multilabel: str | None = None
    images: str | None = None
    accuracy: float | None = None
    temperature: float | str = 1.0

    @classmethod
    def from_flags(cls, args: argparse.Namespace) -> "Options":
        """A flag that the command lacks has its default."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in vars(args).items() if name in names})

    def given(self, *, is_predicted: bool) -> FileSpec:
        """What the flags say about the predictions, or about the labels."""
        return FileSpec(
            is_predicted=is_predicted,
            format=(self.prediction_format if is_predicted else self.label_format) or "",
            columns=tuple((self.prediction_column if is_predicted else self.label_column) or ()),
            numbers=self.labels_are or "",
            rank_order=self.rank_order or "",
        )
