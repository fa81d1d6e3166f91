"""mixup (Zhang et al., 2018), with both labels kept so that any loss can train on it."""

import jax
import jax.numpy as jnp

from hierjax.data.batches import Batch
from hierjax.errors import InputError


def mix_inputs(batch: Batch, alpha: float, key: jax.Array) -> Batch:
    """Blends each example with its neighbour, and adds its `share` and the `other_labels`."""
    share = jax.random.beta(key, alpha, alpha, (len(jax.tree.leaves(batch)[0]),))
    other = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), batch)

    def blend(first: jax.Array, second: jax.Array) -> jax.Array:
        if not (jnp.issubdtype(first.dtype, jnp.floating) or first.dtype == jnp.uint8):
            raise InputError(f"config.mixup blends pixels or floats, not inputs of {first.dtype}.")
        return _weighted_mean(share, first.astype(share.dtype), second.astype(share.dtype))

    inputs = jax.tree.map(blend, batch["inputs"], other["inputs"])
    return batch | {"inputs": inputs, "other_labels": other["labels"], "share": share}


def mix_losses(share: jax.Array, losses: jax.Array, other_losses: jax.Array) -> jax.Array:
    """Weights the losses of the two labels as their inputs were weighted."""
    if not losses.ndim:
        raise InputError("config.mixup needs one value per label from config.loss.")
    return _weighted_mean(share, losses, other_losses)


def _weighted_mean(share: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    weight = share.reshape(-1, *[1] * (first.ndim - 1))
    return weight * first + (1 - weight) * second
