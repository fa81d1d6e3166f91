"""Classification of texts, on a frozen or a fine-tuned encoder."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from hierjax.config.text import TextConfig
from hierjax.data.classification import ClassificationData
from hierjax.data.new_inputs import NewInputs
from hierjax.data.text_features import TextExtractor, shared_text_extractor
from hierjax.data.texts import TextData
from hierjax.errors import InputError
from hierjax.evaluation.confusions import add_texts
from hierjax.evaluation.results import Evaluator, Results
from hierjax.hierarchy import Hierarchy
from hierjax.models.text_encoder import Tokenizer, in_padded_batches
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.tasks import part_checks
from hierjax.training.tasks.classification import ClassificationTask, Extended
from hierjax.training.tasks.task import Apply, NamedOutputs

_TEXTS_PER_PASS = 2048
_ROWS_PER_HEAD_CALL = 256


class TextTask(ClassificationTask):
    """A classification task on texts. `signature.inputs` names the columns that held them."""

    config: TextConfig
    data: TextData

    def _open_data(self, **arguments: Any) -> ClassificationData:
        return TextData(self.config.data, **arguments, model=self.config.model)

    @functools.cached_property
    def extractor(self) -> TextExtractor | None:  # type: ignore[override]
        model = self.config.model
        return shared_text_extractor(model.weights) if model.frozen else None

    @property
    def tokenizer(self) -> Tokenizer:
        return self.data.tokenizer

    def check(self, model_def: ModelDef) -> None:
        config, divided = self.config, self.data.partition
        if not len(divided.evaluation) and (config.patience or config.eval_every):
            raise InputError(f"config.patience and eval_every need scores. {divided.notes[0]}")
        super().check(model_def)

    def _feature_scale(self) -> Weights:
        mean, spread = self.data.evidence.scale()
        return {"feature_mean": mean, "feature_std": np.full_like(mean, spread)}

    def _scorer(self, hierarchy: Hierarchy) -> Evaluator:
        if not len(self.data.partition.evaluation):
            return _NoMetrics(hierarchy)
        if self.signature.kind != "classification":
            return super()._scorer(hierarchy)
        texts = self.data.evaluation_inputs.texts  # Quoted beside the costliest confusions.
        return Extended(super()._scorer(hierarchy), lambda results: add_texts(results, texts))

    def batches_of_probabilities(self, apply: Apply, inputs: NewInputs) -> Iterator[NamedOutputs]:
        names, texts = inputs.texts(self.config.data.text or [*(self.signature.inputs or ())])
        for start in range(0, len(texts), _TEXTS_PER_PASS):
            block = slice(start, start + _TEXTS_PER_PASS)
            probs, embeddings = self._outputs_for(apply, texts[block])
            part_checks.check_values(probs, self.scores)
            yield NamedOutputs(names[block], probs, embeddings)

    def _outputs_for(
        self, apply: Apply, texts: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The probabilities and embeddings in the texts' order, padded to one of a few sizes."""
        indices, batches = zip(*self._batches(texts), strict=True)
        outputs = [apply(self.probabilities_and_embeddings, batch) for batch in batches]
        order = np.argsort(np.concatenate(indices))
        order = np.resize(order, min(1 << (len(order) - 1).bit_length(), _TEXTS_PER_PASS))

        def joined(*parts: jax.Array) -> np.ndarray:
            real = [np.asarray(x)[: len(rows)] for x, rows in zip(parts, indices, strict=True)]
            return np.concatenate(real)[order]

        return jax.tree.map(joined, *outputs)

    def _batches(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Indices into the texts, and the model's inputs for them with some rows of padding."""
        if self.extractor is None:
            yield from in_padded_batches(self.tokenizer, texts)
            return
        embeddings, size = self.extractor(texts), _ROWS_PER_HEAD_CALL
        for rows in np.split(np.arange(len(texts)), range(size, len(texts), size)):
            yield rows, embeddings[np.resize(rows, size)]


class _NoMetrics:
    """The evaluator of a run that has no labelled text to be scored on."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy = hierarchy

    def add(self, indices: np.ndarray, outputs: object) -> None:
        """It is never called."""

    def result(self) -> Results:
        return Results("classification", self._hierarchy, {}, {"indices": np.arange(0)})
