"""HCOC or a `HierarchicalClassifier`, restored from its run folder."""

import operator
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np

from hierjax.config.table import EstimatorConfig
from hierjax.data.holdout.partition import Partition, Past
from hierjax.data.new_inputs import NewInputs, in_batches
from hierjax.errors import InputError
from hierjax.evaluation.open_world import saved_placements
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.documents import read_json
from hierjax.io.taxonomies.revision import Revision
from hierjax.training.answers import Answers, Decision
from hierjax.training.run_folder import RunFolder
from hierjax.training.tasks.tables import TableTask
from hierjax.training.tasks.task import NamedOutputs
from hierjax.unknown import AnyModel

_SMALL_BATCH, _LARGE_BATCH = 1024, 8192  # In rows.


class EstimatorPredictor:
    """A fitted estimator as a `Predictor`. `trained_on` describes its columns or its backbone."""

    step: int | None = None
    has_saved_unknown = False  # It is saved with the estimator, so it is never out of date.

    def __init__(
        self, folder: RunFolder, config: EstimatorConfig, hierarchy: Hierarchy, past: Past
    ) -> None:
        self.trained_on = read_json(folder.path / "model_inputs.json")
        self.task = TableTask(config, past, self.trained_on, hierarchy)
        self.task.placed |= saved_placements(folder.path)
        self.model = self.task.estimator.load(folder.path / "model")
        self.model.set_params(
            **{name: self.task.parameters[name] for name in self.model._INFERENCE}
        )

    @property
    def scores(self) -> str:
        return "sigmoid" if getattr(self.model, "multilabel_", False) else "softmax"

    def unknown(self, results: Results | None = None) -> AnyModel | None:
        return self.model.unknown_

    def prior(self, training_counts: np.ndarray | None) -> np.ndarray | None:
        return training_counts if self.model._prior is None else self.model._prior

    def evaluate(
        self, temperature: float | str = 1.0, revision: Revision | None = None
    ) -> tuple[Results, Partition]:
        if temperature != 1:
            raise InputError(
                "This kind of run cannot be evaluated at a temperature. Save its "
                "run.probabilities, and give them to `hierjax eval --predictions` with "
                "--temperature."
            )
        self.check_backbone()
        return self.task.evaluate(self.model, revision), self.task.data.splits[2]

    def answers(self, inputs: NewInputs, decision: Decision) -> Iterator[Answers]:
        for names, *arrays in self.probabilities(inputs):
            size = _SMALL_BATCH if len(names) <= _SMALL_BATCH else max(self._batch_rows, len(names))
            rows = np.resize(np.arange(len(names)), size)
            # Padding to a fixed size avoids compiling again for each batch.
            yield decision.answers(names, *jax.tree.map(operator.itemgetter(rows), arrays))

    def probabilities(self, inputs: NewInputs) -> Iterator[NamedOutputs]:
        self.check_backbone()
        data = self.task.data
        batches: Iterable[tuple[Sequence[str], np.ndarray]]
        if data.extractor is None:
            batches = inputs.row_batches(data.trained_layout, data.spelling, self._batch_rows)
        else:
            crops = in_batches(inputs.crops(data.image_settings))
            batches = ((names, data.extractor(images)[: len(names)]) for names, images in crops)
        for names, features in batches:
            yield NamedOutputs(names, *self.model.probabilities_and_embeddings(features))

    @property
    def _batch_rows(self) -> int:
        """Large batches are faster, but take too much memory if there are many nodes."""
        return _LARGE_BATCH if self.model.hierarchy_.num_nodes <= _SMALL_BATCH else _SMALL_BATCH

    def check_backbone(self) -> None:
        extractor = self.task.data.extractor
        if self.trained_on["backbone"] != (extractor and extractor.checksum):
            raise InputError(
                "The backbone in config.data.images is not the one whose features the model was "
                "trained on. Point config.data.images.weights at those weights."
            )
