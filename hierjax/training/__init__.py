"""Training runs and opening them again."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hierjax.config.parsing import load_config
    from hierjax.training.pretrained import load_pretrained
    from hierjax.training.run import load_run
    from hierjax.training.sweeps import sweep
    from hierjax.training.trainer import train

__all__ = ["load_config", "load_pretrained", "load_run", "sweep", "train"]

# Each is imported on first use, so that prediction does not wait for the training code.
_MODULES = {
    "load_config": "config.parsing",
    "load_pretrained": "training.pretrained",
    "load_run": "training.run",
    "sweep": "training.sweeps",
    "train": "training.trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"hierjax.{_MODULES[name]}"), name)
