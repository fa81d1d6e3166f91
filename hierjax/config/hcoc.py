"""The settings of an HCOC run."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from hierjax.config.common import RunConfig
from hierjax.settings.data import HCOCDataConfig, ImageFeaturesConfig
from hierjax.settings.estimators import EstimatorSection, HCOCParameters

__all__ = ["HCOCConfig", "HCOCDataConfig", "HCOCModelConfig", "ImageFeaturesConfig"]


@dataclass(slots=True, kw_only=True)
class HCOCModelConfig(EstimatorSection, HCOCParameters):
    """The parameters of `HCOCClassifier`."""


@dataclass(slots=True, kw_only=True)
class HCOCConfig(RunConfig):
    """An HCOC experiment. With `hierarchy.source`, the nodes follow that taxonomy."""

    task: ClassVar[str] = "hcoc"

    data: HCOCDataConfig = field(default_factory=HCOCDataConfig)
    model: HCOCModelConfig = field(default_factory=HCOCModelConfig)

    def estimator_parameters(self) -> dict[str, Any]:
        """The arguments of `HCOCClassifier` that do not depend on the data."""
        return asdict(self.model)
