"""The output of a detector's frozen layers for each training image, kept in memory."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from flax import nnx

from hierjax.data.batches import Batch
from hierjax.io.digests import digest
from hierjax.models.weights import ModelDef, Weights

_MAX_BYTES = 2**31  # The images beyond this are computed each time.


class FrozenFeatures:
    """The model's `features` for a batch. An image is known by its pixels, padding included."""

    def __init__(self, create: Callable[[nnx.Rngs], nnx.Module], weights: Weights) -> None:
        self._create, self._weights = create, weights
        self._kept: dict[str, np.ndarray] = {}

    def __call__(self, batch: Batch) -> np.ndarray:
        return np.stack(list(map(self._of_image, batch["images"], batch["sizes"])))

    @functools.cached_property
    def _compute(self) -> Callable[..., jax.Array]:
        model_def = ModelDef(self._create)
        compute = jax.jit(lambda weights, *inputs: model_def.merge(weights).features(*inputs))
        return functools.partial(compute, jax.device_put(self._weights))

    def _of_image(self, image: np.ndarray, size: np.ndarray) -> np.ndarray:
        key = digest([image, size])
        if (features := self._kept.get(key)) is None:
            features = np.asarray(self._compute(image[None], size[None]))[0]
            if len(self._kept) * features.nbytes < _MAX_BYTES:
                self._kept[key] = features
        return features
