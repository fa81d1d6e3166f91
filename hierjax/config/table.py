"""The settings of a `HierarchicalClassifier` on a table."""

from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.common import RunConfig
from hierjax.errors import InputError
from hierjax.settings.data import HCOCDataConfig
from hierjax.settings.loss import WEIGHTINGS
from hierjax.settings.schema import setting


@dataclass(slots=True, kw_only=True)
class TableDataConfig(HCOCDataConfig):
    """A table in any format, a folder of splits, or a frozen backbone's image features."""

    label_separator: str = ""  # Between several labels in a cell. Empty asks the taxonomy.
    train_on_validation: bool = True  # Whether a val table is trained on, beside a test table.


@dataclass(slots=True, kw_only=True)
class TableModelConfig:
    """The parameters of `HierarchicalClassifier`. -1 stands for None, which suits the data."""

    weighting: str = setting("leaf_focused", choices=WEIGHTINGS)  # A preset of level weights.
    level_weights: tuple[float, ...] = setting((), minimum=0)  # If given, in the preset's place.
    balance_coarse: bool = True  # Whether a branch's fine labels weigh as much as its coarse ones.
    class_weight: str = setting("", choices=("", "balanced"))  # Whether classes weigh alike.
    hidden_layer_sizes: tuple[int, ...] = setting((-1,), minimum=-1)  # () is linear.
    n_networks: int = setting(-1, minimum=-1)  # How many are averaged.
    steps: int = setting(-1, minimum=-1)  # Of each network.
    batch_size: int = setting(-1, minimum=-1)  # Rows per step.
    learning_rate: float = setting(-1.0, minimum=-1)  # Adam's peak rate.
    weight_decay: float = setting(-1.0, minimum=-1)  # On text, a logistic regression's 1 / C.
    noise: float = setting(-1.0, minimum=-1)  # Gaussian, on dense and scaled features.
    dropout: float = setting(-1.0, minimum=-1)  # The share of hidden units that is dropped.


@dataclass(slots=True, kw_only=True)
class TableConfig(RunConfig):
    """An experiment on rows. An ARFF file with a hierarchical attribute is its own taxonomy."""

    task: ClassVar[str] = "table"

    data: TableDataConfig = field(default_factory=TableDataConfig)
    model: TableModelConfig = field(default_factory=TableModelConfig)

    def validate(self) -> None:
        RunConfig.validate(self)
        if not self.data.path:
            raise InputError("Name the table, or a folder of splits, with --config.data.path=PATH.")
