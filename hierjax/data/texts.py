"""A text config's examples: the rows of its tables, the classes' names, and guessed labels."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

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
from hierjax.data.tables import TableData
from hierjax.data.taxonomy_setting import open_taxonomy
from hierjax.data.text_features import shared_text_extractor
from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.cells import column_key
from hierjax.io.descriptions import read_descriptions
from hierjax.io.labelled_rows import LabelledRows
from hierjax.io.resolve import report_reading
from hierjax.io.splits import could_be_split
from hierjax.io.table import as_header
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.texts import has_one_column, read_unlabelled, text_columns, texts_in
from hierjax.models.text_encoder import Tokenizer, padded, padded_length
from hierjax.settings.data import TableDataConfig, TextDataSettings

_NOISE_STREAM = 4  # Apart from those of `batches` and `balance`.
_NO_COLUMN = "none"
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
    def of(cls, rows: LabelledRows, columns: Sequence[str], more: Sequence[str]) -> "TextSource":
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
    def spec(self) -> dict[str, Any]:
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


@dataclasses.dataclass(eq=False)
class _TextTables(TableData):
    """Finds and reads tables as an estimator's run does, but for their texts alone."""

    known: TaxonomySource | None = None
    columns: Sequence[str] = ("text",)  # Of the texts, once the first table is read.
    _SCORED = ("val", "test")  # A run may be tuned on what it is scored on.
    _IS_TEXT = True

    @property
    def taxonomy(self) -> TaxonomySource | None:
        return self.known

    def tables(self) -> tuple[LabelledRows, LabelledRows | None]:
        if self.config.path:
            return super().tables()
        if not (path := self.config.eval_split):
            return LabelledRows.of(np.empty((0, 1), object), self.columns, np.empty(0, str)), None
        scored = self._first_table(path)
        return scored.take(np.arange(0)), scored

    def split_of(self, rows: LabelledRows, source: TextSource) -> Split:
        """The rows as a hold-out sees them."""
        if not len(rows.labels):
            none = np.arange(0)
            return Split(
                np.zeros((0, 3), np.uint64), Rows.of(np.array([[""]]), ["text"]).take(none)
            )
        return dataclasses.replace(self.without_group(rows)[1], classes=source.labels)

    def _first_table(self, path: Any) -> LabelledRows:
        if self.config.label == _NO_COLUMN or has_one_column(path, self.config.text):
            rows = read_unlabelled(path, self.config.text, as_header(self.config.header))
        else:
            rows = self._labelled(path)
        group, sample = column_key(self.config.group), rows.take(np.arange(len(rows.labels))[:1000])
        others = [x for x in rows.columns if column_key(x) == group]
        others += [x for x in rows.columns if could_be_split(x, sample.column(x))]
        self.columns = text_columns(rows.without(others), self.config.text, path)
        if not any(texts := set(texts_in(rows, self.columns))):
            raise InputError(f"{path} has no text in {self.columns[0]!r}. Check config.data.text.")
        if not rows.layout.label and len(texts) > 1 and all(map(self._is_name, texts)):
            raise InputError(
                f"{path} holds only names of the taxonomy. It needs a column of texts."
            )
        return self._reported(rows, path, [*self.columns, *others])

    def _labelled(self, path: Any) -> LabelledRows:
        try:
            return super()._first_table(path)
        except InputError as error:
            if not self.config.label:
                error.args = (
                    f"{error}\nFor a table without labels, pass --config.data.label=none.",
                )
            raise

    def _joined(
        self, tables: list[LabelledRows], files: list[Any], like: LabelledRows
    ) -> LabelledRows:
        if files and not like.layout.label and not tables:  # Only the texts to score have labels.
            data = dataclasses.replace(self.config, label="", text=tuple(self.columns))
            other = dataclasses.replace(self, config=data)
            first = other._first_table(files[0])
            return super()._joined([first], files[1:], first)
        if not like.layout.label:
            return LabelledRows.joined([*tables, *map(self._first_table, files)])
        return super()._joined(tables, files, like)

    def _reported(self, rows: LabelledRows, path: Any, kept: Sequence[str]) -> LabelledRows:
        how = f"{len(rows.labels):,} texts in {' and '.join(map(repr, self.columns))}"
        if count := 0 if rows.separator else np.sum(rows.labels == NO_LABEL):
            how += f", {count:,} of them without a label"
        if rows.layout.label:
            how += f", labelled by {rows.layout.label!r}"
        report_reading(path, how, unused := [x for x in rows.columns if x not in kept])
        return rows.without(unused)


@dataclasses.dataclass
class TextData(ClassificationData):
    """`model` is `config.model`. Only `train` holds names and guessed labels."""

    part: Any
    model: Any

    @functools.cached_property
    def sources(self) -> Sources:
        settings: TextDataSettings = self.part
        # A restored run's own hierarchy lacks the classes that were withheld from it.
        own = None if self.stored_hierarchy and self.settings.withhold else self._taxonomy
        taxonomy = own or open_taxonomy(self.settings)
        shared = {x.name for x in dataclasses.fields(TableDataConfig)} & {*dir(settings)}
        config = TableDataConfig(**{name: getattr(settings, name) for name in shared})
        config.train_on_validation = False
        tables = _TextTables(config, self.settings, known=taxonomy)
        first, second = tables.tables()
        train = TextSource.of(first, tables.columns, self._more_classes(first, second, taxonomy))
        split = tables.split_of(first, train)
        if second is None or second is first:
            scored = None if second is None else split
            return Sources(train, train, functools.partial(self._divide, split, scored))
        columns = text_columns(second.without([config.group]), tables.columns, "The table to score")
        evaluation = TextSource.of(second, columns, ())
        if not evaluation.classes:
            raise InputError(
                "The table to score has no labels. Name another in config.data.eval_split, or "
                "set that to holdout."
            )
        divide = functools.partial(self._divide, split, tables.split_of(second, evaluation))
        return Sources(train, evaluation, divide)

    def _more_classes(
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
        """With names, labels that are too few to hold some out still give a model."""
        rules = Rules.of(self.part)._replace(trains_unlabelled=self._uses_names)
        if not len(train) and evaluation is None:
            return dataclasses.replace(Partition.for_scoring(0), notes=(_UNSCORED,))
        try:
            divided = partition(train, evaluation, rules, past)
        except InputError:
            was_scored = past.record is not None and (past.record.roles == HELD_OUT).any()
            is_plain = evaluation is None and not self.part.group and not was_scored
            if not (self._uses_names and is_plain):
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
        balance = {"classes": self.balance_classes, "coarse": self.balance_coarse}
        return found.balanced(hierarchy.num_classes, **balance)

    @functools.cached_property
    def train(self) -> Examples:
        evidence = self.evidence
        examples: Examples
        if self.model.frozen:
            noise = evidence.noise(self.model.noise, self.hierarchy.num_classes)
            examples = NoisyExamples(evidence, noise * evidence.scale()[1])
        else:
            texts = [*self._training_texts.texts]
            texts += [own[-1] for own in self._wordings] if self._uses_names else []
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
