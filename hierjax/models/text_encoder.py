"""Sentence encoders (Reimers and Gurevych, 2019): BERT-like models whose tokens are pooled."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.io.bert import EncoderSpec, read_encoder_spec, read_encoder_tensors, read_tokenizer
from hierjax.models.pretrained_weights import load_weights
from hierjax.models.transformer import Block, layer_norm

_TEXTS_PER_CALL = 4096
_TOKENS_IN_CPU_CACHE, _TOKENS_PER_ACCELERATOR = 768, 8192
_FARTHEST_OFFSET = 128  # MPNet tells no greater distances apart.


class TextEncoder(nnx.Module):
    """From token ids to one float32 vector for each text."""

    def __init__(
        self, spec: EncoderSpec, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.spec = spec
        self.words = nnx.Param(jnp.zeros((spec.vocabulary, spec.width)))
        self.positions = nnx.Param(jnp.zeros((spec.max_length, spec.width)))
        if spec.offset_buckets:
            self.offsets = nnx.Param(jnp.zeros((spec.offset_buckets, spec.heads)))
        self.norm = layer_norm(spec.width, spec.epsilon, rngs)
        block = functools.partial(Block, epsilon=spec.epsilon, post_norm=True, dtype=dtype)
        self.blocks = nnx.List(
            block(spec.width, spec.heads, spec.mlp_width, rngs=rngs) for _ in range(spec.depth)
        )

    def __call__(self, ids: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Takes `[batch, tokens]`. Padding follows a text, and is -1 or else False in `mask`."""
        chex.assert_rank(ids, 2)
        chex.assert_type(ids, int)
        spec, length = self.spec, ids.shape[1]
        mask = ids >= 0 if mask is None else mask.astype(bool)
        x = jnp.take(self.words[...], ids, axis=0, mode="clip") + self.positions[...][None, :length]
        bias = None
        if spec.offset_buckets:
            buckets = jnp.asarray(_offset_buckets(spec))[:length, :length]
            bias = jnp.take(self.offsets[...].T, buckets, axis=1)
        x = self.norm(x)
        for block in self.blocks:
            x = block(x, mask=mask, bias=bias)
        x, mask = x.astype(jnp.float32), mask[..., None]
        if spec.pooling == "cls":
            pooled = x[:, 0]
        elif spec.pooling == "max":
            pooled = jnp.where(mask, x, -1e9).max(axis=1)
        else:
            pooled = jnp.where(mask, x, 0).sum(axis=1) / jnp.maximum(mask.sum(axis=1), 1)
        if not spec.normalise:
            return pooled
        return pooled / jnp.sqrt(jnp.maximum(jnp.square(pooled).sum(-1, keepdims=True), 1e-24))


def create_text_encoder(
    source: str, *, pretrained: bool = True, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
) -> TextEncoder:
    """The encoder that a repository or a folder describes."""
    model = TextEncoder(read_encoder_spec(source), dtype=dtype, rngs=rngs)
    if pretrained:
        load_weights(model, read_encoder_tensors(source, model.spec), source)
    return model


class Tokenizer:
    """An encoder's tokenizer. `json` is its `tokenizer.json`, with all that is done to a text."""

    def __init__(self, source: str) -> None:
        import tokenizers  # Images and tables do without it.

        self.spec = read_encoder_spec(source)
        self.json = read_tokenizer(source, self.spec)
        try:
            read: Any = tokenizers.Tokenizer.from_str(self.json)
            self._tokenizer = read.compile() if hasattr(read, "compile") else read  # From 1.0 on.
        except Exception as error:  # Before 1.0, it raises this very class.
            raise InputError(f"Cannot read the tokenizer.json of {source}: {error}") from None
        self._source = source

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Each text's ids."""
        found = []
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            end = start + _TEXTS_PER_CALL
            # Half of a surrogate pair, as in a text that was cut short, is no valid string there.
            some = [x.encode(errors="replace").decode() for x in texts[start:end]]
            found += [np.array(x.ids, np.int32) for x in self._tokenizer.encode_batch(some)]
        if any(ids.max(initial=0) >= self.spec.vocabulary for ids in found):
            raise InputError(f"The tokenizer of {self._source} has tokens that its weights lack.")
        return found


def in_padded_batches(
    tokenizer: Tokenizer, texts: Sequence[str], devices: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices into the texts, and their ids. Texts of similar length share a batch.

    Batches have few shapes, so the last one of each length has more rows than indices.
    """
    tokens = tokenizer(texts)
    lengths = np.array([padded_length(len(ids), tokenizer.spec) for ids in tokens], int)
    budget = _TOKENS_IN_CPU_CACHE if jax.default_backend() == "cpu" else _TOKENS_PER_ACCELERATOR
    if len(texts) == 1:
        budget = 0  # A single text should not wait for a batch of its own copies.
    for length in np.unique(lengths).tolist():
        rows, size = np.flatnonzero(lengths == length), max(budget // length, 1) * devices
        for some in np.split(rows, range(size, len(rows), size)):
            yield some, padded([tokens[row] for row in np.resize(some, size)], length)


def padded(tokens: Sequence[np.ndarray], length: int) -> np.ndarray:
    """`[texts, length]`, with -1 after each text."""
    ids = np.full((len(tokens), length), -1, np.int32)
    for row, text in zip(ids, tokens, strict=True):
        row[: len(text)] = text
    return ids


def padded_length(length: int, spec: EncoderSpec) -> int:
    """Rounds up to 8, 12, 16, 24, 32, 48 and so on, so that few shapes compile."""
    unit = 1 << max(length.bit_length() - 2, 2)
    return min(max(-(-length // unit) * unit, 8), spec.max_length)


def _offset_buckets(spec: EncoderSpec) -> np.ndarray:
    """`[queries, keys]`: T5's buckets, exact for near tokens and logarithmic for far ones."""
    offsets = np.arange(spec.max_length)[None] - np.arange(spec.max_length)[:, None]
    half, exact = spec.offset_buckets // 2, spec.offset_buckets // 4
    distances = np.abs(offsets)
    far = np.log2(distances.clip(exact) / exact) / np.log2(_FARTHEST_OFFSET / exact)
    far = np.minimum(exact + (far * (half - exact)).astype(int), half - 1)
    return (half * (offsets > 0) + np.where(distances < exact, distances, far)).astype(np.int32)
