"""The attention and the block that all transformers here share (Vaswani et al., 2017)."""

import functools

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

_MASKED = -1e30  # Finite, so that a row without any real token gives no NaN.


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    heads: int,
    *,
    mask: jax.Array | None = None,
    bias: jax.Array | None = None,
) -> jax.Array:
    """Multi-head attention on projected inputs, giving `[batch, queries, width]`.

    Args:
      query: `[batch, queries, width]`.
      key: `[batch, keys, width]`.
      value: `[batch, keys, width]`.
      heads: How many heads share the width.
      mask: `[batch, keys]`, which is False at padding.
      bias: `[heads, queries, keys]`, which is added to the logits.
    """
    chex.assert_rank([query, key, value], 3)
    shape, size = query.shape, query.shape[2] // heads
    query, key, value = (
        x.reshape(*x.shape[:2], heads, size).swapaxes(1, 2) for x in (query, key, value)
    )
    logits = ((query * size**-0.5) @ key.mT).astype(jnp.float32)
    if bias is not None:
        logits += bias[None]
    if mask is not None:
        logits += jnp.where(mask, 0, _MASKED)[:, None, None]
    return (jax.nn.softmax(logits).astype(value.dtype) @ value).swapaxes(1, 2).reshape(shape)


def layer_norm(width: int, epsilon: float, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


class Block(nnx.Module):
    """Self-attention and an MLP, each around a shortcut.

    The layer norms come before each of them, as in ViT, or with `post_norm` after each sum, as in
    BERT.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        mlp_width: int,
        *,
        epsilon: float,
        post_norm: bool = False,
        qkv_bias: bool = True,
        swiglu: bool = False,
        layer_scale: bool = False,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        linear = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.heads, self.swiglu, self.post_norm = heads, swiglu, post_norm
        self.norm1, self.norm2 = (layer_norm(width, epsilon, rngs) for _ in range(2))
        self.qkv, self.mix = linear(width, 3 * width, use_bias=qkv_bias), linear(width, width)
        self.widen = linear(width, mlp_width * (2 if swiglu else 1))
        self.narrow = linear(mlp_width, width)
        self.gain1, self.gain2 = (
            nnx.Param(jnp.ones(width)) if layer_scale else 1.0 for _ in range(2)
        )

    def __call__(
        self,
        x: jax.Array,
        queries: slice = slice(None),
        *,
        mask: jax.Array | None = None,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        """Takes `[batch, tokens, width]`. Only the `queries` attend, and only they are returned."""

        def attention(x: jax.Array) -> jax.Array:
            query, key, value = jnp.split(self.qkv(x), 3, -1)
            mixed = attend(query[:, queries], key, value, self.heads, mask=mask, bias=bias)
            return self.gain1 * self.mix(mixed)

        if self.post_norm:
            x = self.norm1(x[:, queries] + attention(x))
            return self.norm2(x + self._mlp(x))
        x = x[:, queries] + attention(self.norm1(x))
        return x + self._mlp(self.norm2(x))

    def _mlp(self, x: jax.Array) -> jax.Array:
        hidden = self.widen(x)
        if self.swiglu:
            gate, hidden = jnp.split(hidden, 2, -1)
            return self.gain2 * self.narrow(nnx.silu(gate) * hidden)
        return self.gain2 * self.narrow(nnx.gelu(hidden, approximate=False))
