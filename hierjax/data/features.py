"""A frozen backbone's features, computed once for each image and kept in the cache."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Iterator

import jax
import numpy as np
import PIL
from flax import nnx

from hierjax.data.batches import Batch, BatchRequest, Examples, evaluation_batches, relabel
from hierjax.data.feature_cache import ShardedRows, cached_features
from hierjax.data.frozen_encoder import FrozenEncoder
from hierjax.data.holdout import identities
from hierjax.data.images import ImageExamples
from hierjax.data.sources import SourceExamples
from hierjax.errors import InputError
from hierjax.io.digests import digest, stamp
from hierjax.io.hub import find_model_file
from hierjax.io.images.labelled_images import ArrayImages
from hierjax.io.progress import progress
from hierjax.models.backbones import create_backbone, create_transformer, transformer_spec
from hierjax.models.classifier import pooled_features
from hierjax.models.pretrained_weights import weights_source
from hierjax.models.weights import ModelDef, Weights, initial_weights
from hierjax.settings.models import IMAGENET_STATISTICS, PixelStatistics

_VERSION = 2  # Raise it when the same settings come to give other features.
_IMAGES_PER_DEVICE = 32
_IMAGES_IN_CPU_CACHE = 2
_ROWS_TO_SCALE_BY = 50_000

_log = logging.getLogger("hierjax")


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureExamples:
    """Gives float32 `inputs` and `labels`."""

    rows: np.ndarray | ShardedRows
    labels: np.ndarray
    groups = None

    @functools.cached_property
    def features(self) -> np.ndarray:
        """All the rows, read into memory."""
        return self.rows[:]

    def __len__(self) -> int:
        return len(self.rows)

    def load(self, request: BatchRequest) -> Batch:
        return {"inputs": self.rows[request.indices], "labels": self.labels[request.indices]}


class FeatureExtractor(FrozenEncoder):
    """A pretrained backbone, as a function from images to features."""

    def __init__(
        self, backbone: str, weights: str, statistics: PixelStatistics = IMAGENET_STATISTICS
    ) -> None:
        self._backbone, self._source, self._statistics = backbone, weights, statistics
        self._model_def = ModelDef(self._create)
        loaded = self._model_def.loaded
        if loaded.keys() != self._model_def.shapes.keys():
            loaded = initial_weights(self._create, 0)
        architecture: object = backbone
        if backbone == "vit":
            spec = transformer_spec(weights)
            architecture = spec.heads, spec.epsilon, spec.antialias, spec.mean, spec.std
        elif statistics != IMAGENET_STATISTICS:
            architecture = backbone, *statistics
        super().__init__(loaded, architecture)

    def _create(self, rngs: nnx.Rngs) -> nnx.Module:
        if self._backbone == "vit":
            return create_transformer(self._source, rngs=rngs)
        return create_backbone(self._backbone, weights=self._source, rngs=rngs)

    def embed(self, weights: Weights, images: jax.Array) -> jax.Array:
        # The cache outlives the hardware, so its content must not depend on it.
        with jax.default_matmul_precision("highest"):
            return pooled_features(self._model_def.merge(weights), images, self._statistics)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Features of cropped uint8 images, as many as the local devices divide."""
        return np.asarray(self._forward(images))

    def examples(self, images: ImageExamples | SourceExamples) -> FeatureExamples:
        """The features of these examples, which are cached by content where that is known."""
        if isinstance(images, ImageExamples):
            context = _preprocessing(images)
            found, labels = identities.of_images(images.source, images.config.path)
        elif (source := images.source).is_deterministic and source.labels is not None:
            context, found, labels = [source.spec], source.split.identities, source.labels
        else:
            return self._uncached(images)

        def compute(rows: np.ndarray) -> Iterator[np.ndarray]:
            some = dataclasses.replace(images, indices=images.indices[rows])
            return (features for features, _ in self._batches(some))

        encoder = digest([_VERSION, self.checksum, *context])
        keys = found[images.indices, identities.CONTENT]
        features = cached_features(encoder, keys, compute, "image")
        return FeatureExamples(features, relabel(labels[images.indices], images.node_ids))

    def _embed_on_device(self, weights: Weights, images: jax.Array) -> jax.Array:
        embed = functools.partial(self.embed, weights)
        if self._backbone != "vit" or jax.default_backend() != "cpu":
            return embed(images)
        # A few images at a time stay in the CPU's cache, which more than doubles the speed.
        count = math.gcd(len(images), _IMAGES_IN_CPU_CACHE)
        chunks = images.reshape(-1, count, *images.shape[1:])
        return jax.lax.map(embed, chunks).reshape(len(images), -1)

    def _batches(self, examples: Examples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The features and the labels of one batch after another."""
        batch_size = _IMAGES_PER_DEVICE * jax.local_device_count()
        with evaluation_batches(examples, batch_size, whole=True) as batches:
            for indices, batch in batches:
                yield self(batch["inputs"])[: len(indices)], batch["labels"][: len(indices)]

    def _uncached(self, examples: Examples) -> FeatureExamples:
        _log.info("Computing the features of %d images.", len(examples))
        batches = []
        with progress("Features", len(examples), "image", is_aside=True) as bar:
            for batch in self._batches(examples):
                batches.append(batch)
                bar.update(len(batch[0]))
        return FeatureExamples(*map(np.concatenate, zip(*batches, strict=True)))


def _preprocessing(images: ImageExamples) -> list[object]:
    """All that turns the content of a built-in image into the backbone's input."""
    if not images.has_pictures:
        raise InputError(
            "config.data holds embeddings, which need no backbone. Use the config "
            "`embeddings`, or set --config.model.backbone=none."
        )
    source, config = images.source, images.config
    crop = config.image_size, float(config.eval_crop), config.stretch
    # The digest of an array's content does not tell its shape.
    layout = isinstance(source, ArrayImages) and (source.images.shape[1:], source.images.dtype)
    return [(*crop, PIL.__version__, float(config.white_level)), layout]


def shared_extractor(backbone: str, weights: str, statistics: PixelStatistics) -> FeatureExtractor:
    """The last extractor again if its files are unchanged, as from run to run of a sweep."""
    path = find_model_file(weights_source(backbone, weights))
    files = stamp(path) if os.path.exists(path) else ""
    return _last_extractor(
        backbone, weights, statistics, (files, backbone == "vit" and transformer_spec(weights))
    )


@functools.lru_cache(maxsize=1)
def _last_extractor(
    backbone: str, weights: str, statistics: PixelStatistics, files: object
) -> FeatureExtractor:
    return FeatureExtractor(backbone, weights, statistics)


def rows_to_scale_by(count: int) -> np.ndarray:
    """The indices of a bounded, evenly spaced sample."""
    return np.linspace(0, count - 1, min(count, _ROWS_TO_SCALE_BY)).round().astype(int)


def feature_scale(rows: np.ndarray | ShardedRows) -> Weights:
    """The mean and standard deviation by which a head scales these features, from a sample."""
    features = rows[rows_to_scale_by(len(rows))]
    # The floor keeps a feature that hardly ever fires from being scaled up hugely.
    spread = np.maximum(features.std(axis=0), 0.01 * features.std() + 1e-12)
    return {
        "feature_mean": features.mean(axis=0, dtype=np.float64).astype(np.float32),
        "feature_std": spread.astype(np.float32),
    }
