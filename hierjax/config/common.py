"""The settings that tasks have in common."""

import inspect
from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.fields import check_settings, is_section, setting, walk
from hierjax.config.losses import LossConfig
from hierjax.config.optimizer import OptimizerConfig
from hierjax.config.parts import check_parts, part
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy

__all__ = ["GradientConfig", "HierarchyConfig", "LossConfig", "OptimizerConfig", "RunConfig"]

BACKBONES = ("small_cnn", "resnet18", "resnet34", "resnet50", "resnet101")


@dataclass(slots=True)
class HierarchyConfig:
    """The taxonomy: a file, a built-in name or a `Hierarchy`. An empty `cut` is its own."""

    # A file or a built-in name. A run that resumes compares the hierarchy itself, so it may move.
    source: str = setting("", path=True, on_resume="free", or_else=Hierarchy)
    # How a ragged tree is cut into levels.
    cut: str = setting("", choices=("", "depth", "height", "steps"), on_resume="free")
    format: str = setting("", on_resume="free")  # The file's format, if it is not to be recognised.
    columns: tuple[str, ...] = setting((), on_resume="free")  # For a table that needs them named.
    # The row of a table's header, counted from 0, or "none". Empty if it is to be recognised.
    header: int | str = setting("", on_resume="free", or_else=(int, str), kw_only=True)
    # What a label on an inner node is, when other labels in the data lie below it.
    inner_labels: str = setting("coarse", choices=("coarse", "class"), on_resume="free")


@dataclass(slots=True)
class RunConfig:
    """What every run has."""

    task: ClassVar[str]

    seed: int = setting(0, minimum=0, maximum=2**31 - 1)  # Of every random choice in training.
    hierarchy: HierarchyConfig = field(default_factory=HierarchyConfig)
    # Whether the results and the report hold pictures of the examples.
    pictures: bool = setting(True, on_resume="free", kw_only=True)

    def validate(self) -> None:
        """Raises `InputError` for settings that cannot work."""
        check_settings(self)
        check_parts(self)
        for item in walk(self):
            if is_section(item.value) and callable(getattr(item.value, "validate", None)):
                item.value.validate()


@dataclass(slots=True)
class GradientConfig(RunConfig):
    """What every task on the shared training loop has."""

    steps: int = setting(1000, minimum=1, on_resume="adjustable")  # Updates of the weights.
    # Passes over the data. If not 0, they decide `steps`.
    epochs: int = setting(0, minimum=0, on_resume="adjustable", kw_only=True)
    # Stop after this many evaluations in a row without a better score. 0 never does.
    patience: int = setting(0, minimum=0, on_resume="adjustable", kw_only=True)
    batch_size: int = setting(64, minimum=1)  # Per step, over all devices and hosts.
    accumulation: int = setting(1, minimum=1, on_resume="adjustable")  # Passes per batch.
    # What the network computes in. Weights stay float32.
    compute_dtype: str = setting("float32", choices=("float32", "bfloat16"), on_resume="adjustable")
    optimizer: OptimizerConfig = part(OptimizerConfig)
    # Evaluate and predict with a moving average of the weights, such as 0.999. 0 keeps none.
    ema_decay: float = setting(0.0, minimum=0, maximum=0.99999, kw_only=True)
    init_from: str = setting("", path=True)  # A run whose weights to start from.
    log_every: int = setting(50, minimum=1, on_resume="free")  # Steps between rows of the log.
    # Steps between evaluations. 0 evaluates at the end only or, with `patience`, after each epoch.
    eval_every: int = setting(0, minimum=0, on_resume="free")
    checkpoint_every: int = setting(1000, minimum=1, on_resume="free")  # Steps between saves.
    keep_checkpoints: int = setting(3, minimum=1, on_resume="free")  # The latest, beside the best.
    data_threads: int = setting(0, minimum=0, on_resume="free")  # 0 is one per core, up to 64.

    def validate(self) -> None:
        RunConfig.validate(self)  # `super()` does not work in a dataclass with slots.
        if next(iter(inspect.signature(self.optimizer).parameters), "") == "learning_rate":
            raise InputError(
                "config.optimizer is called with the number of steps, not with a learning rate. "
                "Write it as in `lambda steps: optax.lion(1e-4)`."
            )
