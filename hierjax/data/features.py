"""A frozen backbone's features, computed once for each set of images and kept in the cache."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import PIL

from hierjax import devices
from hierjax.data.batches import Batch, BatchRequest, Examples, evaluation_batches, relabel
from hierjax.data.cache import cached
from hierjax.data.images import ImageExamples
from hierjax.errors import InputError
from hierjax.io.hub import find_model_file
from hierjax.io.images.labelled_images import digest, stamp
from hierjax.io.progress import progress
from hierjax.models.backbones import create_backbone, create_transformer, transformer_spec
from hierjax.models.classifier import pooled_features
from hierjax.models.pretrained import weights_source
from hierjax.models.weights import ModelDef, Weights, initial_weights

_VERSION = 2  # Raise it when the same settings come to give other features.
_IMAGES_PER_DEVICE = 32
_IMAGES_IN_CPU_CACHE = 2

_log = logging.getLogger("hierjax")


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureExamples:
    """Gives float32 `inputs` and `labels`."""

    features: np.ndarray
    labels: np.ndarray
    groups = None

    def __len__(self) -> int:
        return len(self.features)

    def load(self, request: BatchRequest) -> Batch:
        return {"inputs": self.features[request.indices], "labels": self.labels[request.indices]}


class FeatureExtractor:
    """A pretrained backbone, as a function from images to features."""

    def __init__(self, backbone: str, weights: str) -> None:
        self._backbone, self._source = backbone, weights
        self._model_def = ModelDef(self._create)
        self.weights = self._model_def.loaded
        if self.weights.keys() != self._model_def.shapes.keys():
            self.weights = initial_weights(self._create, 0)
        architecture: Any = backbone
        if backbone == "vit":  # What the weights do not tell. Runs store it, so it must not change.
            spec = transformer_spec(weights)
            architecture = spec.heads, spec.epsilon, spec.antialias, spec.mean, spec.std
        self.checksum = digest([architecture, *(self.weights[x] for x in sorted(self.weights))])

    def _create(self, rngs: Any) -> Any:
        if self._backbone == "vit":
            return create_transformer(self._source, rngs=rngs)
        return create_backbone(self._backbone, weights=self._source, rngs=rngs)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Features of cropped uint8 images, as many as the local devices divide."""
        return np.asarray(self._forward(self._weights_on_devices, images))

    def is_behind(self, head: Weights) -> bool:
        """Whether a head was trained on this backbone's features."""
        stored = (x for name, x in head.items() if name.endswith("backbone_checksum"))
        return all(np.asarray(x).tobytes().hex() == self.checksum for x in stored)

    def examples(self, images: Any) -> FeatureExamples:
        """The features of these examples. For built-in data, the whole source's are cached."""
        if not isinstance(images, ImageExamples):
            return FeatureExamples(**self._compute(images))
        if not images.has_pictures:
            raise InputError(
                "config.data holds embeddings, which need no backbone. Use the config "
                "`embeddings`, or set --config.model.backbone=none."
            )
        source, config = images.source, images.config
        preprocessing = (
            config.image_size,
            float(config.eval_crop),
            config.stretch,
            PIL.__version__,
            float(config.white_level),
        )
        key = digest([_VERSION, self.checksum, preprocessing, source.fingerprint()])
        whole = cached("features", key, lambda: self._compute(ImageExamples.whole(source, config)))
        labels = relabel(whole["labels"][images.indices], images.node_ids)
        return FeatureExamples(whole["features"][images.indices], labels)

    @functools.cached_property
    def _weights_on_devices(self) -> Weights:
        return devices.replicate(self.weights)

    @functools.cached_property
    def _forward(self) -> Callable[[Weights, np.ndarray], jax.Array]:
        def forward(weights: Weights, images: jax.Array) -> jax.Array:
            # The cache outlives the hardware, so its content must not depend on it.
            with jax.default_matmul_precision("highest"):
                model = self._model_def.merge(jax.tree.map(lambda copies: copies[0], weights))
                if self._backbone != "vit" or jax.default_backend() != "cpu":
                    return pooled_features(model, images)
                # A few images at a time stay in the CPU's cache, which more than doubles the speed.
                count = math.gcd(len(images), _IMAGES_IN_CPU_CACHE)
                chunks = images.reshape(-1, count, *images.shape[1:])
                features = jax.lax.map(functools.partial(pooled_features, model), chunks)
                return features.reshape(len(images), -1)

        return devices.map_over_local_devices(forward)

    def _compute(self, examples: Examples) -> dict[str, np.ndarray]:
        _log.info("Computing the features of %d images.", len(examples))
        batch_size = _IMAGES_PER_DEVICE * jax.local_device_count()
        features, labels = [], []
        with (
            evaluation_batches(examples, batch_size, whole=True) as batches,
            progress("Features", len(examples), "image", is_aside=True) as bar,
        ):
            for indices, batch in batches:
                features.append(self(batch["inputs"])[: len(indices)])
                labels.append(batch["labels"][: len(indices)])
                bar.update(len(indices))
        return {"features": np.concatenate(features), "labels": np.concatenate(labels)}


def shared_extractor(backbone: str, weights: str) -> FeatureExtractor:
    """The last extractor again if its files are unchanged, as from run to run of a sweep."""
    path = find_model_file(weights_source(backbone, weights))
    files = stamp(path) if os.path.exists(path) else ""
    return _last_extractor(
        backbone, weights, (files, backbone == "vit" and transformer_spec(weights))
    )


@functools.lru_cache(maxsize=1)
def _last_extractor(backbone: str, weights: str, files: object) -> FeatureExtractor:
    return FeatureExtractor(backbone, weights)


def feature_scale(features: np.ndarray) -> Weights:
    """What a head standardises these features by."""
    # The floor keeps a feature that hardly ever fires from being blown up.
    spread = np.maximum(features.std(axis=0), 0.01 * features.std() + 1e-12)
    return {
        "feature_mean": features.mean(axis=0, dtype=np.float64).astype(np.float32),
        "feature_std": spread.astype(np.float32),
    }
