"""A frozen text encoder's embeddings, computed once for each text and kept in the cache."""

import functools
import os
from collections.abc import Sequence

import jax
import numpy as np

from hierjax.data.feature_cache import ShardedRows, cached_features
from hierjax.data.frozen_encoder import FrozenEncoder
from hierjax.data.holdout.identities import hash_of
from hierjax.io.bert import read_encoder_spec
from hierjax.io.digests import digest, stamp
from hierjax.io.hub import find_model_file
from hierjax.models.text_encoder import Tokenizer, create_text_encoder, in_padded_batches
from hierjax.models.weights import ModelDef, Weights

_VERSION = 1  # Raise it when the same files come to give other embeddings.


class TextExtractor(FrozenEncoder):
    """A pretrained `TextEncoder` and its `tokenizer`, as a function from texts to embeddings."""

    def __init__(self, source: str) -> None:
        self.tokenizer = Tokenizer(source)
        self._model_def = ModelDef(lambda rngs: create_text_encoder(source, rngs=rngs))
        spec = self.tokenizer.spec
        architecture = spec.heads, spec.epsilon, spec.pooling, spec.normalise, self.tokenizer.json
        super().__init__(self._model_def.loaded, architecture)

    def embed(self, weights: Weights, ids: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        # The cache outlives the hardware, so its content must not depend on it.
        with jax.default_matmul_precision("highest"):
            return self._model_def.merge(weights)(ids, mask)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, width]`. All calls are under way before the first result is fetched."""
        batches = in_padded_batches(self.tokenizer, texts, jax.local_device_count())
        pending = [(rows, self._forward(ids)) for rows, ids in batches]
        embeddings = np.empty((len(texts), self.tokenizer.spec.width), np.float32)
        for rows, result in pending:
            embeddings[rows] = np.asarray(result)[: len(rows)]
        return embeddings

    def cached(self, texts: Sequence[str]) -> ShardedRows:
        """The same embeddings, of which only those that the cache lacks are computed."""
        keys = np.fromiter((hash_of(x.encode(errors="replace")) for x in texts), np.uint64)
        encoder = digest([_VERSION, self.checksum])
        return cached_features(encoder, keys, lambda rows: [self([texts[x] for x in rows])], "text")


def shared_text_extractor(source: str) -> TextExtractor:
    """The last extractor again if its files are unchanged, as from fold to fold."""
    spec = read_encoder_spec(source)
    paths = (find_model_file(source), find_model_file(source, "tokenizer.json"))
    return _last_extractor(source, (spec, *map(stamp, filter(os.path.exists, paths))))


@functools.lru_cache(maxsize=1)
def _last_extractor(source: str, files: object) -> TextExtractor:
    return TextExtractor(source)
