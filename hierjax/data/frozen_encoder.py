"""What a frozen image backbone and a frozen text encoder have in common."""

import abc
import functools
from collections.abc import Callable

import jax
import numpy as np

from hierjax import devices
from hierjax.io.digests import digest
from hierjax.models.weights import Weights


class FrozenEncoder(abc.ABC):
    """A pretrained network that turns inputs into features, and is never trained.

    Its `checksum` covers the `weights` and the `architecture`, which is all else that the features
    depend on. Runs store it, so it must not change.
    """

    def __init__(self, weights: Weights, architecture: object) -> None:
        self.weights = weights
        self.checksum = digest([architecture, *(weights[name] for name in sorted(weights))])

    @abc.abstractmethod
    def embed(self, weights: Weights, inputs: jax.Array, /) -> jax.Array:
        """The encoder as a pure function."""

    def is_behind(self, head: Weights) -> bool:
        """Whether a head was trained on this encoder's features."""
        stored = (x for name, x in head.items() if name.endswith("backbone_checksum"))
        return all(np.asarray(x).tobytes().hex() == self.checksum for x in stored)

    def _embed_on_device(self, weights: Weights, inputs: jax.Array) -> jax.Array:
        return self.embed(weights, inputs)

    @functools.cached_property
    def _forward(self) -> Callable[[np.ndarray], jax.Array]:
        """Embeds a batch whose size the number of local devices divides."""

        def forward(replicated: Weights, inputs: jax.Array) -> jax.Array:
            return self._embed_on_device(jax.tree.map(lambda x: x[0], replicated), inputs)

        mapped = devices.map_over_local_devices(forward)
        return functools.partial(mapped, devices.replicate(self.weights))
