"""A text config's examples: the rows of its tables, the classes' names, and guessed labels."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from hierjax.data import class_names
from hierjax.data.balance import DrawnExamples
from hierjax.data.batches import Batch, BatchRequest, Examples, relabel
from hierjax.data.classification import ClassificationData, Sources
from hierjax.data.features import FeatureExamples
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split
from hierjax.data.holdout.partition import Partition, Past, Rules, partition
from hierjax.data.holdout.record import HELD_OUT
from hierjax.data.input_specs import InputSpec
from hierjax.data.table_splits import as_split, as_table_config
from hierjax.data.taxonomy_setting import open_taxonomy
from hierjax.data.text_features import shared_text_extractor
from hierjax.data.text_tables import TextTables
from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.data_tables.labelled_rows import LabelledRows
from hierjax.io.data_tables.text_columns import text_columns, texts_in
from hierjax.io.descriptions import read_descriptions
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.models.text_encoder import Tokenizer, padded, padded_length

_NOISE_STREAM = 4  # Distinct from the random streams of `batches` and `balance`.
_UNSCORED = (
    "No labelled text is held out, so this model has no scores and no guarantee. To get them, name "
    "a table of labelled texts with --config.data.eval_split=FILE."
)


@dataclasses.dataclass(frozen=True, eq=False)
class TextSource:
    """A `Source` of texts.

    Attributes:
      places: Where each was read, as in "train.csv:12".
      targets: Each one's index into `classes`, or -1. For lists of labels, a row that -1 pads.
      columns: The headings of the texts.
    """

    texts: Sequence[str]
    places: np.ndarray
    classes: Sequence[str]
    targets: np.ndarray
    columns: Sequence[str]
    files = ()
    advice = ""

    @classmethod
    def of(
        cls, rows: LabelledRows, columns: Sequence[str], more: Sequence[str] = ()
    ) -> "TextSource":
        """The classes are the rows' labels and `more`."""
        classes = sorted({*rows.names, *more} - {NO_LABEL})
        index = {name: position for position, name in enumerate(classes)} | {NO_LABEL: -1}
        if rows.separator:
            lists = [np.array([index[x] for x in row], np.int32) for row in rows.labels]
            targets = padded(lists, max(map(len, lists)))
        else:
            targets = np.array([index[label] for label in rows.labels.tolist()], np.int32)
        return cls(texts_in(rows, columns), rows.places, classes, targets, columns)

    @property
    def labels(self) -> np.ndarray | None:
        return self.targets if self.targets.ndim == 1 else None

    @property
    def kind(self) -> str:
        return "multilabel" if self.labels is None else "classification"

    @property
    def spec(self) -> InputSpec:
        return {name: {"shape": [], "dtype": "str"} for name in self.columns}

    def examples(self, indices: np.ndarray, node_ids: np.ndarray, num_classes: int) -> "Texts":
        labels = relabel(self.targets[indices], np.append(node_ids, [-1]))
        if self.labels is None:
            multi_hot = np.zeros((len(labels), num_classes + 1), np.float32)
            np.put_along_axis(multi_hot, labels, 1, axis=1)
            labels = multi_hot[:, :num_classes]
        return Texts([self.texts[index] for index in indices.tolist()], labels)


@dataclasses.dataclass(frozen=True, eq=False)
class Texts:
    """Texts and their labels, before they are encoded."""

    texts: Sequence[str]
    labels: np.ndarray
    has_pictures = False


class TokenExamples:
    """Gives token ids as `inputs`. A batch is as long as its longest text needs."""

    groups = None

    def __init__(self, tokenizer: Tokenizer, examples: Texts) -> None:
        self._tokens, self._spec = tokenizer(examples.texts), tokenizer.spec
        self.labels = examples.labels

    def __len__(self) -> int:
        return len(self._tokens)

    def load(self, request: BatchRequest) -> Batch:
        # All hosts must agree on the shape. Each length compiles a step, so they are few.
        longest = max(len(self._tokens[index]) for index in request.all_indices)
        length = padded_length(max(1 << (longest - 1).bit_length(), 32), self._spec)
        ids = padded([self._tokens[index] for index in request.indices], length)
        return {"inputs": ids, "labels": self.labels[request.indices]}


@dataclasses.dataclass(frozen=True, eq=False)
class NoisyExamples:
    """Gives the evidence's embeddings, in training with Gaussian noise of this `spread`."""

    evidence: class_names.Evidence
    spread: float
    groups = None

    def __len__(self) -> int:
        return len(self.evidence.rows)

    def load(self, request: BatchRequest) -> Batch:
        features, rows, labels, _ = self.evidence
        inputs = features[rows[request.indices]]
        if request.training and self.spread:
            rng = np.random.default_rng([request.seed, _NOISE_STREAM, request.step])
            shape = len(request.all_indices), features.shape[1]
            inputs += self.spread * rng.standard_normal(shape, np.float32)[request.share]
        return {"inputs": inputs, "labels": labels[request.indices]}


class TextModelSettings(Protocol):
    """What the data need to know of `config.model`."""

    weights: str
    frozen: bool
    noise: float


@dataclasses.dataclass
class TextData(ClassificationData):
    """Texts to train on and to score. Only `train` includes class names and guessed labels."""

    part: Any
    model: TextModelSettings

    @functools.cached_property
    def sources(self) -> Sources:
        # A restored run's own hierarchy lacks the classes that were withheld from it.
        usable = None if self.stored_hierarchy and self.settings.withhold else self._taxonomy
        taxonomy = usable or open_taxonomy(self.settings)
        tables = TextTables(as_table_config(self.part), taxonomy, self.settings.columns)
        first, second, _ = tables.read()
        train = TextSource.of(first, tables.columns, self._named_classes(first, second, taxonomy))
        split = self._split_of(first, train)
        if second is None or second is first:
            scored = None if second is None else split
            return Sources(train, train, functools.partial(self._divide, split, scored))
        rest = second.without([self.part.group])
        evaluation = TextSource.of(second, text_columns(rest, tables.columns, "The table to score"))
        if not evaluation.classes:
            raise InputError(
                "The table to score has no labels. Name another in config.data.eval_split, or "
                "set that to holdout."
            )
        divide = functools.partial(self._divide, split, self._split_of(second, evaluation))
        return Sources(train, evaluation, divide)

    def _split_of(self, rows: LabelledRows, source: TextSource) -> Split:
        if not len(rows.labels):
            no_rows = Rows.of(np.array([[""]]), ["text"]).take(np.arange(0))
            return Split(np.zeros((0, 3), np.uint64), no_rows)
        return dataclasses.replace(
            as_split(rows, as_table_config(self.part))[1], classes=source.labels
        )

    def _named_classes(
        self, first: LabelledRows, second: LabelledRows | None, taxonomy: TaxonomySource
    ) -> list[str]:
        """The classes that are known by their names alone."""
        labels = [name for name in first.names if name != NO_LABEL]
        if not self.part.use_names or first.separator:
            if not labels:
                raise InputError("No text has a label, so config.data.use_names must be True.")
            return []
        selection = taxonomy.select(
            sorted({*labels, *(second.names if second else ())} - {NO_LABEL})
        )
        return [selection.names[x] for x in class_names.classes_without_examples(selection, labels)]

    def _divide(self, train: Split, evaluation: Split | None, past: Past) -> Partition:
        """With class names a model can be trained even if the labels are too few to hold out."""
        rules = Rules.of(self.part)._replace(trains_unlabelled=self._uses_names)
        if not len(train) and evaluation is None:
            return dataclasses.replace(Partition.for_scoring(0), notes=(_UNSCORED,))
        try:
            divided = partition(train, evaluation, rules, past)
        except InputError:
            was_scored = past.record is not None and (past.record.roles == HELD_OUT).any()
            may_go_unscored = evaluation is None and not self.part.group and not was_scored
            if not (self._uses_names and may_go_unscored):
                raise
            whole = partition(train, train, rules, past)
            divided = dataclasses.replace(
                whole.narrowed(np.arange(len(train)), np.arange(0)),
                record=whole.record.take(whole.record.roles != HELD_OUT),
                notes=(_UNSCORED,),
            )
        # A class with one example, or none, is still known by its name.
        return dataclasses.replace(divided, unseen_share=0.0) if self._uses_names else divided

    @property
    def _uses_names(self) -> bool:
        return self.part.use_names and self.sources.train.labels is not None

    @functools.cached_property
    def evidence(self) -> class_names.Evidence:
        """It comes from the encoder as it was pretrained, even if that is then fine-tuned."""
        examples, hierarchy = self._training_texts, self.hierarchy
        extractor, names = shared_text_extractor(self.model.weights), None
        if self._uses_names:
            names = class_names.embed_names(self._wordings, extractor.cached)
        features, weights = extractor.cached(examples.texts), np.ones(len(examples.labels))
        found = class_names.gather_evidence(features, examples.labels, weights, names, hierarchy)
        return found.balanced(
            hierarchy.num_classes, classes=self.balance_classes, coarse=self.balance_coarse
        )

    @functools.cached_property
    def train(self) -> Examples:
        evidence = self.evidence
        examples: Examples
        if self.model.frozen:
            noise = evidence.noise(self.model.noise, self.hierarchy.num_classes)
            examples = NoisyExamples(evidence, noise * evidence.scale()[1])
        else:
            texts = [*self._training_texts.texts]
            texts += [wordings[-1] for wordings in self._wordings] if self._uses_names else []
            examples = self._encoded(Texts([texts[x] for x in evidence.rows], evidence.labels))
        return DrawnExamples(examples, evidence.weights) if np.ptp(evidence.weights) else examples

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model.weights)

    @functools.cached_property
    def _training_texts(self) -> Texts:
        hierarchy, node_ids = self._fitted
        return self.sources.train.examples(self.partition.train, node_ids, hierarchy.num_classes)

    @functools.cached_property
    def _wordings(self) -> list[list[str]]:
        described = read_descriptions(self.part.descriptions, self.settings.source, self.hierarchy)
        return class_names.wordings(self.hierarchy, described)

    def _encoded(self, examples: Any) -> Examples:
        if not self.model.frozen:
            return TokenExamples(self.tokenizer, examples)
        rows = shared_text_extractor(self.model.weights).cached(examples.texts)
        return FeatureExamples(rows, examples.labels)
