"""Vision transformers: ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2024)."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.io.vit import ViTSpec
from hierjax.models.transformer import Block, layer_norm


class VisionTransformer(nnx.Module):
    """From normalised images of any size to the class token after the last norm."""

    def __init__(self, spec: ViTSpec, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.spec = spec
        self.patches = nnx.Linear(3 * spec.patch**2, spec.width, dtype=dtype, rngs=rngs)
        self.tokens = nnx.Param(jnp.zeros((1 + spec.registers, spec.width)))
        self.positions = nnx.Param(jnp.zeros((spec.grid, spec.grid, spec.width)))
        self.blocks = nnx.List(
            Block(
                spec.width,
                spec.heads,
                spec.mlp_width,
                epsilon=spec.epsilon,
                qkv_bias=spec.qkv_bias,
                swiglu=spec.swiglu,
                layer_scale=spec.layer_scale,
                dtype=dtype,
                rngs=rngs,
            )
            for _ in range(spec.depth)
        )
        self.norm = layer_norm(spec.width, spec.epsilon, rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        chex.assert_shape(images, (None, None, None, 3))
        chex.assert_type(images, float)
        count, patch = images.shape[0], self.spec.patch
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


def _bicubic(size: int, new_size: int) -> np.ndarray:
    """PyTorch's resizing as a matrix. Unlike JAX's, it has a = -0.75 and repeats the edges."""
    centres = (np.arange(new_size)[:, None] + 0.5) * size / new_size - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t, a = np.abs(centres - taps), -0.75
    weights = np.where(t <= 1, (a + 2) * t**3 - (a + 3) * t**2 + 1, a * (t - 1) * (t - 2) ** 2)
    return np.einsum("nt,nts->ns", weights, np.eye(size)[taps.clip(0, size - 1)]).astype(np.float32)
