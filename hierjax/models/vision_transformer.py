"""Vision transformers: ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2024)."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.io.vit import ViTSpec


class Block(nnx.Module):
    """Attention and an MLP, each after a layer norm and around a shortcut."""

    def __init__(self, spec: ViTSpec, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        linear, width = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs), spec.width
        self.heads, self.swiglu = spec.heads, spec.swiglu
        self.norm1, self.norm2 = _layer_norm(spec, rngs), _layer_norm(spec, rngs)
        self.qkv, self.mix = linear(width, 3 * width, use_bias=spec.qkv_bias), linear(width, width)
        self.widen = linear(width, spec.mlp_width * (2 if spec.swiglu else 1))
        self.narrow = linear(spec.mlp_width, width)
        self.gain1, self.gain2 = (
            nnx.Param(jnp.ones(width)) if spec.layer_scale else 1.0 for _ in range(2)
        )

    def __call__(self, x: jax.Array, queries: slice = slice(None)) -> jax.Array:
        """Takes `[batch, tokens, width]`. Only the `queries` attend, and only they are returned."""
        chex.assert_rank(x, 3)
        qkv = self.qkv(self.norm1(x)).reshape(*x.shape[:2], 3, self.heads, -1)
        query, key, value = qkv.transpose(2, 0, 3, 1, 4)
        x, query = x[:, queries], query[:, :, queries] * query.shape[-1] ** -0.5
        weights = jax.nn.softmax((query @ key.mT).astype(jnp.float32)).astype(value.dtype)
        x += self.gain1 * self.mix((weights @ value).swapaxes(1, 2).reshape(x.shape))
        hidden = self.widen(self.norm2(x))
        if self.swiglu:
            gate, hidden = jnp.split(hidden, 2, -1)
            return x + self.gain2 * self.narrow(nnx.silu(gate) * hidden)
        return x + self.gain2 * self.narrow(nnx.gelu(hidden, approximate=False))


class VisionTransformer(nnx.Module):
    """From normalised images of any size to the class token after the last norm."""

    def __init__(self, spec: ViTSpec, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.spec = spec
        self.patches = nnx.Linear(3 * spec.patch**2, spec.width, dtype=dtype, rngs=rngs)
        self.tokens = nnx.Param(jnp.zeros((1 + spec.registers, spec.width)))
        self.positions = nnx.Param(jnp.zeros((spec.grid, spec.grid, spec.width)))
        self.blocks = nnx.List(Block(spec, dtype, rngs) for _ in range(spec.depth))
        self.norm = _layer_norm(spec, rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        chex.assert_shape(images, (None, None, None, 3))
        chex.assert_type(images, float)
        count, patch = len(images), self.spec.patch
        rows, columns = (side // patch for side in images.shape[1:3])
        if not rows * columns:
            raise InputError(f"Images must be at least {patch} pixels wide, the size of a patch.")
        # What does not fill a patch is dropped, as by a convolution.
        x = images[:, : rows * patch, : columns * patch].reshape(count, rows, patch, columns, -1)
        x = self.patches(x.swapaxes(2, 3).reshape(count, rows * columns, -1))
        x += self._positions(rows, columns).reshape(1, rows * columns, -1)
        x = jnp.concatenate([jnp.tile(self.tokens[...], (count, 1, 1)), x], 1)
        *blocks, last = self.blocks
        for block in blocks:
            x = block(x)
        return self.norm(last(x, slice(1))[:, 0])

    def _positions(self, rows: int, columns: int) -> jax.Array:
        learned, grid = self.positions[...], self.spec.grid
        if self.spec.antialias:
            return jax.image.resize(learned, (rows, columns, self.spec.width), "cubic")
        return jnp.einsum("ri,cj,ijw->rcw", _bicubic(grid, rows), _bicubic(grid, columns), learned)


def _layer_norm(spec: ViTSpec, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(spec.width, epsilon=spec.epsilon, use_fast_variance=False, rngs=rngs)


def _bicubic(size: int, new_size: int) -> np.ndarray:
    """PyTorch's resizing as a matrix. Unlike JAX's, it has a = -0.75 and repeats the edges."""
    centres = (np.arange(new_size)[:, None] + 0.5) * size / new_size - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t, a = np.abs(centres - taps), -0.75
    weights = np.where(t <= 1, (a + 2) * t**3 - (a + 3) * t**2 + 1, a * (t - 1) * (t - 2) ** 2)
    return np.einsum("nt,nts->ns", weights, np.eye(size)[taps.clip(0, size - 1)]).astype(np.float32)
