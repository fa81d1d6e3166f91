"""A frozen text encoder's embeddings, computed once for each text and kept in the cache."""

import functools
import os
from collections.abc import Sequence

import jax
import numpy as np

from hierjax import devices
from hierjax.data.feature_cache import ShardedRows, cached_features
from hierjax.data.holdout.identities import hash_of
from hierjax.io.bert import read_encoder_spec
from hierjax.io.hub import find_model_file
from hierjax.io.images.labelled_images import digest, stamp
from hierjax.models.text_encoder import Tokenizer, create_text_encoder, in_padded_batches
from hierjax.models.weights import ModelDef, Weights

_VERSION = 1  # Raise it when the same files come to give other embeddings.


class TextExtractor:
    """A pretrained encoder, as a function from texts to embeddings.

    Attributes:
      tokenizer: With the encoder's `spec`.
      weights: Those of the `TextEncoder`.
      checksum: Of the weights, the architecture and the tokenizer.
    """

    def __init__(self, source: str) -> None:
        self.tokenizer = Tokenizer(source)
        self._model_def = ModelDef(lambda rngs: create_text_encoder(source, rngs=rngs))
        self.weights, spec = self._model_def.loaded, self.tokenizer.spec
        # What the weights do not tell. Runs store it, so it must not change.
        architecture = spec.heads, spec.epsilon, spec.pooling, spec.normalise, self.tokenizer.json
        self.checksum = digest([architecture, *(self.weights[x] for x in sorted(self.weights))])
        self._forward = devices.map_over_local_devices(self._on_one_device)

    def embed(self, weights: Weights, ids: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """The encoder as a pure function."""
        # The cache outlives the hardware, so its content must not depend on it.
        with jax.default_matmul_precision("highest"):
            return self._model_def.merge(weights)(ids, mask)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, width]`. All calls are under way before the first result is fetched."""
        batches = in_padded_batches(self.tokenizer, texts, jax.local_device_count())
        pending = [(some, self._forward(self._weights_on_devices, ids)) for some, ids in batches]
        embeddings = np.empty((len(texts), self.tokenizer.spec.width), np.float32)
        for some, result in pending:
            embeddings[some] = np.asarray(result)[: len(some)]
        return embeddings

    def cached(self, texts: Sequence[str]) -> ShardedRows:
        """The same embeddings, of which only those that the cache lacks are computed."""
        keys = np.fromiter((hash_of(x.encode(errors="replace")) for x in texts), np.uint64)
        encoder = digest([_VERSION, self.checksum])
        return cached_features(encoder, keys, lambda rows: [self([texts[x] for x in rows])], "text")

    def is_behind(self, head: Weights) -> bool:
        """Whether a head was trained on this encoder's embeddings."""
        stored = (x for name, x in head.items() if name.endswith("backbone_checksum"))
        return all(np.asarray(x).tobytes().hex() == self.checksum for x in stored)

    @functools.cached_property
    def _weights_on_devices(self) -> Weights:
        return devices.replicate(self.weights)

    def _on_one_device(self, weights: Weights, ids: jax.Array) -> jax.Array:
        return self.embed(jax.tree.map(lambda copies: copies[0], weights), ids)


def shared_text_extractor(source: str) -> TextExtractor:
    """The last extractor again if its files are unchanged, as from fold to fold."""
    spec = read_encoder_spec(source)
    paths = (find_model_file(source), find_model_file(source, "tokenizer.json"))
    return _last_extractor(source, (spec, *map(stamp, filter(os.path.exists, paths))))


@functools.lru_cache(maxsize=1)
def _last_extractor(source: str, files: object) -> TextExtractor:
    return TextExtractor(source)
