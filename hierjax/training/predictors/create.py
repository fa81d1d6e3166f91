"""From a stored run to its predictor. Only the task that is needed is imported."""

import dataclasses
from collections.abc import Sequence

from hierjax.config.classification import ClassificationConfig
from hierjax.config.common import RunConfig
from hierjax.config.detection import DetectionConfig
from hierjax.config.table import EstimatorConfig
from hierjax.data.holdout.partition import Past
from hierjax.hierarchy import Hierarchy
from hierjax.training.predictors import Predictor
from hierjax.training.predictors.network import ClassifierPredictor, DetectorPredictor
from hierjax.training.run_folder import RunFolder
from hierjax.training.signature import Signature
from hierjax.training.tasks.create import create_classification_task


def create_predictor(
    folder: RunFolder,
    config: RunConfig,
    hierarchy: Hierarchy,
    past: Past,
    signature: Signature,
    checkpoint: str,
    changes: Sequence[str],
) -> Predictor:
    """`changes` say which of the config's custom parts differ from those that were trained."""
    if isinstance(config, DetectionConfig):
        from hierjax.training.tasks.detection import DetectionTask

        return DetectorPredictor(DetectionTask(config, hierarchy, past), folder, checkpoint)
    if isinstance(config, ClassificationConfig):
        if any(change.startswith("config.probabilities ") for change in changes):
            signature = dataclasses.replace(signature, scores="")
        task = create_classification_task(config, hierarchy, past, signature)
        return ClassifierPredictor(task, folder, checkpoint, is_edited=bool(changes))
    from hierjax.training.predictors.estimator import EstimatorPredictor  # Imports scikit-learn.

    assert isinstance(config, EstimatorConfig)
    return EstimatorPredictor(folder, config, hierarchy, past)
