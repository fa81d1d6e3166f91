"""The settings of an HCOC run."""

from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.common import RunConfig
from hierjax.settings.data import HCOCDataConfig, ImageFeaturesConfig
from hierjax.settings.schema import setting

__all__ = ["HCOCConfig", "HCOCDataConfig", "HCOCModelConfig", "ImageFeaturesConfig"]


@dataclass(slots=True, kw_only=True)
class HCOCModelConfig:
    """The parameters of `HCOCClassifier`. -1 stands for its None: chosen to suit the data."""

    max_clusters: int = setting(-1, minimum=-1)  # The most clusters per node.
    overlap: float = setting(2.0, minimum=1)  # The mean number of clusters that a class is in.
    max_depth: int | str = setting("auto")  # Levels; "auto" keeps what helps.
    clustering: str = setting("sahn", choices=("sahn", "bayesian", "gng"))  # How clusters form.
    hidden_layer_sizes: tuple[int, ...] = setting((128, 128), minimum=1)  # Of each node.
    steps: int = setting(-1, minimum=-1)  # Per node.
    batch_size: int = setting(128, minimum=1)  # Rows per node and step.
    learning_rate: float = setting(-1.0, minimum=-1)  # AdamW's peak rate.
    weight_decay: float = setting(-1.0, minimum=-1)  # Times the rate and the steps.
    noise: float = setting(-1.0, minimum=-1)  # Gaussian, on the scaled features.
    mistake_focus: float = setting(0.0, minimum=0)  # The extra weight of a parent's mistakes.
    extra_rounds: int = setting(2, minimum=0)  # For a node that is not yet at least weak.
    competence: str = setting("sum", choices=("sum", "max"))  # What a cluster's weight is.
    combination: str = setting("geometric", choices=("geometric", "sum"))  # Where they overlap.
    evaluation: str = setting(  # Which clusters are asked.
        "all_subtrees", choices=("all_subtrees", "restricted", "alpha_restricted", "single_path")
    )
    class_weight: str = setting("", choices=("", "balanced"))  # Whether classes weigh alike.


@dataclass(slots=True, kw_only=True)
class HCOCConfig(RunConfig):
    """An HCOC experiment. With `hierarchy.source`, the nodes follow that taxonomy."""

    task: ClassVar[str] = "hcoc"

    data: HCOCDataConfig = field(default_factory=HCOCDataConfig)
    model: HCOCModelConfig = field(default_factory=HCOCModelConfig)
