"""Arithmetic that keeps values and gradients finite where a probability is 0."""

import jax
import jax.numpy as jnp

# 1 + TINY rounds to 1 even in float64, yet its inverse square still fits in float32.
TINY = 1e-16
# The largest gap between logits that may share one peak. Second derivatives divide by the square of
# a mass, so exp(2 * SAFE_GAP) must fit in float32.
SAFE_GAP = 40

Pair = tuple[jax.Array, jax.Array]


def safe_peak(values: jax.Array) -> jax.Array:
    """A maximum to subtract before `exp`: never -inf, and without a gradient."""
    return jax.lax.stop_gradient(jnp.maximum(values, jnp.finfo(values.dtype).min))


def safe_log(mass: jax.Array) -> jax.Array:
    """The logarithm, with a zero gradient instead of NaN where the mass is zero."""
    return jnp.where(mass == 0, -jnp.inf, jnp.log(jnp.where(mass == 0, 1, mass)))


def safe_divide(values: jax.Array, mass: jax.Array) -> jax.Array:
    """values / mass, where a mass of zero counts as 1."""
    return values / jnp.where(mass == 0, 1, mass)


def log_sum_exp(values: jax.Array) -> jax.Array:
    """logsumexp over the last axis, with a zero gradient instead of NaN where all are -inf."""
    peak = safe_peak(values.max(-1))
    return peak + safe_log(jnp.exp(values - peak[..., None]).sum(-1))


def log1mexp(x: jax.Array) -> jax.Array:
    """log(1 - exp(-x)) for x > 0. Unlike JAX's version, it has a second derivative at large x."""
    is_large = x > 1
    large, small = jnp.where(is_large, x, 1), jnp.where(is_large, 1, x)
    return jnp.where(is_large, jnp.log1p(-jnp.exp(-large)), jnp.log(-jnp.expm1(-small)))


def weighted_nll(weights: jax.Array, log_probs: jax.Array) -> jax.Array:
    """The negative log-likelihood -weights * log_probs, where 0 times -inf or NaN is 0."""
    return weights * jnp.where((weights == 0) & ~jnp.isfinite(log_probs), 0, -log_probs)


def detach_padding(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Stops the gradient of rows without a label, where 0 times a NaN logit would be NaN."""
    if labels.shape == logits.shape:
        # An empty mixture with finite logits is kept, as the loss has a derivative in its targets.
        is_padding = (labels == 0).all(-1) & ~jnp.isfinite(logits.max(-1))
    else:
        is_padding = labels < 0
    return jnp.where(is_padding[..., None], jax.lax.stop_gradient(logits), logits)
