"""The settings of a `HierarchicalClassifier` on a table."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from hierjax.config.common import RunConfig
from hierjax.config.hcoc import HCOCConfig
from hierjax.errors import InputError
from hierjax.settings.data import TableDataConfig
from hierjax.settings.estimators import ClassifierParameters, EstimatorSection
from hierjax.settings.loss import WEIGHTINGS
from hierjax.settings.schema import setting


@dataclass(slots=True, kw_only=True)
class TableModelConfig(EstimatorSection, ClassifierParameters):
    """The parameters of `HierarchicalClassifier`."""

    weighting: str = setting("leaf_focused", choices=WEIGHTINGS)  # A preset of level weights.
    level_weights: tuple[float, ...] = setting((), minimum=0)  # If given, they replace the preset.


@dataclass(slots=True, kw_only=True)
class TableConfig(RunConfig):
    """An experiment on rows. An ARFF file with a hierarchical attribute is its own taxonomy."""

    task: ClassVar[str] = "table"

    data: TableDataConfig = field(default_factory=TableDataConfig)
    model: TableModelConfig = field(default_factory=TableModelConfig)

    def estimator_parameters(self) -> dict[str, Any]:
        """The arguments of `HierarchicalClassifier` that do not depend on the data."""
        parameters = asdict(self.model) | {"inner_labels": self.hierarchy.inner_labels}
        preset = parameters.pop("weighting")
        return parameters | {"level_weights": self.model.level_weights or preset}

    def validate(self) -> None:
        RunConfig.validate(self)
        if not self.data.path:
            raise InputError("Name the table, or a folder of splits, with --config.data.path=PATH.")


EstimatorConfig = HCOCConfig | TableConfig
