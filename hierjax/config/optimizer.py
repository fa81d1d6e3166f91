"""The built-in optimiser."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from hierjax.errors import InputError
from hierjax.settings.schema import setting

if TYPE_CHECKING:
    import optax


@dataclass(slots=True, kw_only=True)
class OptimizerConfig:
    """The update rule and its schedule."""

    # PyTorch's AMSGrad takes its running maximum before the bias correction, and optax's after.
    name: str = setting("adamw", choices=("adamw", "amsgrad", "torch_amsgrad", "sgd"))
    learning_rate: float = setting(1e-3, minimum=0, on_resume="on purpose")  # At its peak.
    # The backbone's learning rate, as a multiple of `learning_rate`.
    backbone_lr_scale: float = setting(1.0, minimum=0, on_resume="on purpose")
    # Likewise for a detector's class layer, `logits`, which may be new in a pretrained network.
    logits_lr_scale: float = setting(1.0, minimum=0, on_resume="on purpose")
    # How the learning rate falls.
    schedule: str = setting("cosine", choices=("cosine", "constant", "piecewise"))
    warmup_steps: int = setting(0, minimum=0)  # Over which the learning rate rises from 0.
    drop_steps: tuple[int, ...] = setting((), minimum=1)  # Where "piecewise" divides by 10.
    momentum: float = setting(0.9, minimum=0, maximum=1)  # For Adam, beta 1.
    weight_decay: float = setting(0.0, minimum=0)  # Decoupled in AdamW, and otherwise L2.
    clip_norm: float = setting(0.0, minimum=0, on_resume="on purpose")  # 0 clips nothing.

    def __call__(self, steps: int) -> "optax.GradientTransformation":
        """The optax transformation for a run of `steps`."""
        import optax  # Slow to import, and reading a config does not need it.

        if self.schedule == "cosine":
            schedule = optax.cosine_decay_schedule(self.learning_rate, steps)
        else:
            drops = dict.fromkeys(self.drop_steps, 0.1)
            schedule = optax.piecewise_constant_schedule(self.learning_rate, drops)

        def warmed_up(step: jax.Array) -> jax.Array:
            return schedule(step) * jnp.minimum(1, (step + 1) / max(self.warmup_steps, 1))

        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        decay = ("decay", optax.add_decayed_weights(self.weight_decay))
        direction = {
            "adamw": [("moments", optax.scale_by_adam(b1=self.momentum)), decay],
            "amsgrad": [decay, ("moments", optax.scale_by_amsgrad(b1=self.momentum))],
            "torch_amsgrad": [decay, ("moments", _scale_by_torch_amsgrad(self.momentum))],
            "sgd": [decay, ("moments", optax.trace(self.momentum))],
        }[self.name]
        rate = optax.inject_hyperparams(optax.scale_by_learning_rate, "flip_sign")(warmed_up)
        scales = {"backbone": self.backbone_lr_scale, "logits": self.logits_lr_scale}
        scaled = [
            (module, optax.masked(optax.scale(scale), functools.partial(_is_in, module)))
            for module, scale in scales.items()
        ]
        # The stages are named so that a checkpoint does not depend on which of them are in use.
        return optax.named_chain(("clip", clip), *direction, ("rate", rate), *scaled)

    def validate(self) -> None:
        if self.drop_steps and self.schedule != "piecewise":
            raise InputError("config.optimizer.drop_steps needs optimizer.schedule=piecewise.")


def _is_in(module: str, params: "optax.Params") -> "optax.Params":
    """For each weight, whether it lies in a module of this name."""

    def is_in(path: jax.tree_util.KeyPath, _: jax.Array) -> bool:
        return module in jax.tree_util.keystr(path, simple=True, separator=".").split(".")

    return jax.tree.map_with_path(is_in, params)


def _scale_by_torch_amsgrad(
    b1: float, b2: float = 0.999, eps: float = 1e-8
) -> "optax.GradientTransformation":
    import optax

    def update(
        grads: optax.Updates, state: optax.ScaleByAmsgradState, params: object = None
    ) -> tuple[optax.Updates, optax.ScaleByAmsgradState]:
        count = state.count + 1
        mu = optax.tree.update_moment(grads, state.mu, b1, 1)
        nu = optax.tree.update_moment(grads, state.nu, b2, 2)
        nu_max = jax.tree.map(jnp.maximum, state.nu_max, nu)
        updates = jax.tree.map(
            lambda mean, square: mean / (jnp.sqrt(square) + eps),
            optax.tree.bias_correction(mu, b1, count),
            optax.tree.bias_correction(nu_max, b2, count),
        )
        return updates, optax.ScaleByAmsgradState(count, mu, nu, nu_max)

    return optax.GradientTransformation(optax.scale_by_amsgrad().init, update)
