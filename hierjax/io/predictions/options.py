"""What the user says about files of predictions: the flags, the taxonomy and lists of classes."""

import dataclasses
from collections.abc import Sequence

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.io.predictions.columns import Request
from hierjax.io.predictions.roles import Vocabulary
from hierjax.io.taxonomies.formats import read_taxonomy
from hierjax.io.taxonomies.loading import load_hierarchy

HEADERS = ("both", "predictions", "labels", "none")


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `hierjax eval --predictions` that say how to read the files."""

    labels: str
    hierarchy: str | None = None
    classes: Sequence[str] = ()
    scores: str | None = None
    label_column: str | None = None
    labels_are: str | None = None
    images: str | None = None
    cut: str | None = None
    format: str | None = None
    columns: Sequence[str] | None = None
    prediction_column: str | None = None
    prediction_format: str | None = None
    label_format: str | None = None
    pair_by: Sequence[str] | None = None
    headers: str | None = None
    accuracy: float | None = None
    temperature: float | str = 1.0
    multilabel: str | None = None
    subset: bool = False

    def request(self, vocabulary: Vocabulary, num_classes: int, *, predicted: bool) -> Request:
        headed = ("both", "predictions" if predicted else "labels")
        return Request(
            vocabulary,
            predicted,
            num_classes,
            is_subset=self.subset,
            format=self.prediction_format if predicted else self.label_format,
            column=self.prediction_column if predicted else self.label_column,
            has_header=self.headers in headed if self.headers else None,
            has_scores=bool(self.scores),
            pair_by=self.pair_by or (),
            label_column=self.label_column,
        )


class ClassSource:
    """The taxonomy and the lists of classes that the flags name, each read once."""

    def __init__(self, options: Options) -> None:
        if options.hierarchy is None:
            raise InputError("Give the taxonomy as --hierarchy FILE, or a built-in one's name.")
        self._options = options
        self._source = source = read_taxonomy(options.hierarchy, options.format, options.columns)
        self.lists = [list(self.choose(name, name).classes) for name in options.classes] or [[]]
        aliases = {alias: source.names[node] for alias, node in source.aliases.items()}
        self.vocabulary = Vocabulary(self.choose("file", "the taxonomy"), aliases)

    def choose(self, classes: Sequence[str] | str, whose: str) -> Hierarchy:
        flags = self._options
        try:
            return load_hierarchy(self._source, classes=classes, cut=flags.cut, format=flags.format)
        except InputError as error:
            raise InputError(f"The classes of {whose}, in {flags.hierarchy}: {error}") from None
