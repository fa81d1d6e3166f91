"""From a config to its task."""

from hierjax.config.classification import ClassificationConfig
from hierjax.config.common import GradientConfig
from hierjax.config.detection import DetectionConfig
from hierjax.config.text import TextConfig
from hierjax.data.holdout.partition import NEW_RUN, Past
from hierjax.hierarchy import Hierarchy
from hierjax.training.signature import Signature
from hierjax.training.tasks.task import Task


def create_task(
    config: GradientConfig,
    hierarchy: Hierarchy | None = None,
    past: Past = NEW_RUN,
    signature: Signature | None = None,
) -> Task:
    """The task that `config` describes, with its data divided as its `past` asks.

    Without a hierarchy it fits the configured one to its data. A restored run passes its own and
    its signature, and then the task touches the data only when asked for examples.
    """
    # Each is imported only if it is needed, which shortens the start of a command.
    if isinstance(config, DetectionConfig):
        from hierjax.training.tasks.detection import DetectionTask

        return DetectionTask(config, hierarchy, past)
    if isinstance(config, TextConfig):
        from hierjax.training.tasks.text import TextTask

        return TextTask(config, hierarchy, past, signature)
    from hierjax.training.tasks.classification import ClassificationTask

    assert isinstance(config, ClassificationConfig)
    return ClassificationTask(config, hierarchy, past, signature)
