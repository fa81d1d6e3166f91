"""The settings that tasks have in common."""

import inspect
from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.optimizer import OptimizerConfig
from hierjax.errors import InputError
from hierjax.settings.data import HierarchyConfig
from hierjax.settings.loss import LossConfig
from hierjax.settings.parts import check_parts, part
from hierjax.settings.schema import check_settings, is_section, setting, walk

__all__ = ["GradientConfig", "HierarchyConfig", "LossConfig", "OptimizerConfig", "RunConfig"]


@dataclass(slots=True, kw_only=True)
class RunConfig:
    """What every run has."""

    task: ClassVar[str]

    seed: int = setting(0, minimum=0, maximum=2**31 - 1)  # Of every random choice in training.
    hierarchy: HierarchyConfig = field(default_factory=HierarchyConfig)
    # Whether the results and the report hold pictures of the examples.
    pictures: bool = setting(True, on_resume="free")

    def validate(self) -> None:
        """Raises `InputError` for settings that cannot work."""
        check_settings(self)
        check_parts(self)
        for item in walk(self):
            if is_section(item.value) and callable(getattr(item.value, "validate", None)):
                item.value.validate()


@dataclass(slots=True, kw_only=True)
class GradientConfig(RunConfig):
    """What every task on the shared training loop has."""

    steps: int = setting(1000, minimum=1, on_resume="adjustable")  # Updates of the weights.
    # Passes over the data. If not 0, they decide `steps`.
    epochs: int = setting(0, minimum=0, on_resume="adjustable")
    # Stop after this many evaluations in a row without a better score. 0 never does.
    patience: int = setting(0, minimum=0, on_resume="adjustable")
    batch_size: int = setting(64, minimum=1)  # Per step, over all devices and hosts.
    accumulation: int = setting(1, minimum=1, on_resume="adjustable")  # Passes per batch.
    # What the network computes in. Weights stay float32.
    compute_dtype: str = setting("float32", choices=("float32", "bfloat16"), on_resume="adjustable")
    optimizer: OptimizerConfig = part(OptimizerConfig)
    # Evaluate and predict with a moving average of the weights, such as 0.999. 0 keeps none.
    ema_decay: float = setting(0.0, minimum=0, maximum=0.99999)
    # Names of weights, such as "teacher" or "backbone.stem", that are neither trained nor decayed.
    freeze: tuple[str, ...] = ()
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
