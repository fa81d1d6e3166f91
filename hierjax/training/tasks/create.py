"""From a config to its task. Only the one that is needed is imported, for a quicker start."""

from typing import TYPE_CHECKING

from hierjax.config.classification import ClassificationConfig
from hierjax.config.common import GradientConfig
from hierjax.config.detection import DetectionConfig
from hierjax.config.text import TextConfig
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.hierarchy import Hierarchy
from hierjax.training.signature import Signature
from hierjax.training.tasks.task import Task

if TYPE_CHECKING:
    from hierjax.training.tasks.classification import ClassificationTask


def create_task(
    config: GradientConfig, hierarchy: Hierarchy | None = None, past: Past = NEW_RUN
) -> Task:
    """The task that `config` describes. `past` tells how the run has split its data before.

    Without a `hierarchy`, the configured one is fitted to the labels.
    """
    if isinstance(config, ClassificationConfig):
        return create_classification_task(config, hierarchy, past)
    from hierjax.training.tasks.detection import DetectionTask

    assert isinstance(config, DetectionConfig)
    return DetectionTask(config, hierarchy, past)


def create_classification_task(
    config: ClassificationConfig,
    hierarchy: Hierarchy | None = None,
    past: Past = NEW_RUN,
    signature: Signature | None = None,
) -> "ClassificationTask":
    """`create_task` for a classifier.

    A restored run passes its stored hierarchy and signature, and then no data are read until
    examples are asked for.
    """
    if isinstance(config, TextConfig):
        from hierjax.training.tasks.text import TextTask

        return TextTask(config, hierarchy, past, signature)
    from hierjax.training.tasks.classification import ClassificationTask

    return ClassificationTask(config, hierarchy, past, signature)
