"""DETR (Carion et al. 2020): a transformer whose queries each find one object, or none."""

import functools
import logging
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hierjax.data.batches import Batch
from hierjax.errors import listing, warn
from hierjax.hierarchy import Hierarchy
from hierjax.hierarchy.matching import loose
from hierjax.io.detr import DetrSpec, read_detr_spec, read_detr_tensors
from hierjax.models.backbones import create_backbone
from hierjax.models.detection import targets
from hierjax.models.detection.interface import Candidates, ClassLoss
from hierjax.models.detection.set_loss import set_losses
from hierjax.models.pretrained_weights import timm_name
from hierjax.models.transformer import attend, layer_norm
from hierjax.models.weights import check_shapes, freeze, set_weights, weights_of
from hierjax.settings.models import DetectorSettings

RESNET_STAGES = 4  # The encoder counts as the stage after these.
_EPSILON = 1e-5
_HEAD = ("logits.kernel", "logits.bias")

_log = logging.getLogger("hierjax")


class Attention(nnx.Module):
    """Attention around a shortcut, then a layer norm. Positions go into queries and keys only."""

    def __init__(self, width: int, heads: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.heads, self.norm = heads, layer_norm(width, _EPSILON, rngs)
        self.query, self.key, self.value, self.mix = (
            nnx.Linear(width, width, dtype=dtype, rngs=rngs) for _ in range(4)
        )

    def __call__(
        self,
        x: jax.Array,
        positions: jax.Array,
        source: jax.Array,
        source_positions: jax.Array,
        mask: jax.Array | None,
    ) -> jax.Array:
        query, key = self.query(x + positions), self.key(source + source_positions)
        mixed = attend(query, key, self.value(source), self.heads, mask=mask)
        return self.norm(x + self.mix(mixed))


class Layer(nnx.Module):
    """Self-attention, in the decoder also attention to the image, and an MLP."""

    def __init__(
        self,
        width: int,
        heads: int,
        mlp_width: int,
        *,
        is_decoder: bool,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.self_attention = Attention(width, heads, dtype, rngs)
        if is_decoder:
            self.cross_attention = Attention(width, heads, dtype, rngs)
        self.widen = nnx.Linear(width, mlp_width, dtype=dtype, rngs=rngs)
        self.narrow = nnx.Linear(mlp_width, width, dtype=dtype, rngs=rngs)
        self.norm = layer_norm(width, _EPSILON, rngs)

    def __call__(
        self,
        x: jax.Array,
        positions: jax.Array,
        mask: jax.Array | None = None,
        image: tuple[jax.Array, jax.Array, jax.Array] | None = None,
    ) -> jax.Array:
        """`image` is the encoder's output, with its positions and its mask."""
        x = self.self_attention(x, positions, x, positions, mask)
        if image is not None:
            x = self.cross_attention(x, positions, *image)
        return self.norm(x + self.narrow(nnx.relu(self.widen(x))))


class Detr(nnx.Module):
    """The DETR that `config.weights` names, for the classes of a hierarchy.

    A class that the weights know by name keeps what it has learned. Their other classes become
    background, so that the probabilities of the known ones stay as they are.
    """

    scores = "softmax"

    def __init__(
        self,
        config: DetectorSettings,
        hierarchy: Hierarchy,
        *,
        pretrained: bool = True,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        spec = read_detr_spec(config.weights)
        self.hierarchy = nnx.static(hierarchy)
        self.statistics = config.pixel_statistics
        self.is_encoder_frozen = config.frozen_stages > RESNET_STAGES
        self.backbone = create_backbone(
            spec.backbone,
            frozen_norm=config.frozen_norm,
            frozen_stages=config.frozen_stages,
            dtype=dtype,
            rngs=rngs,
        )
        width, linear = spec.width, functools.partial(nnx.Linear, rngs=rngs)
        self.projection = nnx.Conv(self.backbone.widths[-1], width, (1, 1), dtype=dtype, rngs=rngs)
        self.encoder, self.decoder = (
            nnx.List(
                Layer(width, heads, mlp_width, is_decoder=is_decoder, dtype=dtype, rngs=rngs)
                for _ in range(depth)
            )
            for is_decoder, (depth, heads, mlp_width) in (
                (False, spec.encoder),
                (True, spec.decoder),
            )
        )
        self.queries = nnx.Param(jax.random.normal(rngs.params(), (spec.queries, width)))
        self.norm = layer_norm(width, _EPSILON, rngs)
        self.box_layers = nnx.List([linear(width, width), linear(width, width), linear(width, 4)])
        outputs = _pretrained_outputs(spec, hierarchy.classes)
        self.logits = linear(width, len(outputs))
        if self.is_encoder_frozen:
            freeze(self.projection)
            freeze(self.encoder)
        if pretrained:
            self._load(config.weights, spec, outputs)

    def __call__(self, images: jax.Array, sizes: jax.Array) -> Candidates:
        boxes, logits = self._decode(self.features(images, sizes), images, sizes)
        return Candidates(boxes[-1] * jnp.tile(sizes, 2)[:, None], logits[-1])

    def losses(self, batch: Batch, class_loss: ClassLoss, keys: jax.Array) -> dict[str, jax.Array]:
        """The terms of the last decoder layer, and the sum of those of the layers before it."""
        del keys  # Nothing is sampled.
        images, sizes, objects = batch["images"], batch["sizes"], targets.Objects.of(batch)
        features = batch["features"] if "features" in batch else self.features(images, sizes)
        objects = objects._replace(boxes=objects.boxes / jnp.tile(sizes, 2)[:, None])
        losses = functools.partial(
            set_losses, objects=objects, hierarchy=self.hierarchy, class_loss=class_loss
        )
        terms = jax.vmap(losses)(*self._decode(features, images, sizes))
        auxiliary = jnp.stack(list(terms.values()))[:, :-1].sum()
        return {name: x[-1] for name, x in terms.items()} | {"auxiliary_loss": auxiliary}

    def features(self, images: jax.Array, sizes: jax.Array) -> jax.Array:
        """The ResNet's last map or, if the encoder is frozen too, the encoder's."""
        x = self.backbone(targets.pixels(images, sizes, "background", self.statistics))[-1]
        return self._encode(x, images, sizes) if self.is_encoder_frozen else x

    def _encode(self, x: jax.Array, images: jax.Array, sizes: jax.Array) -> jax.Array:
        x = self.projection(x)
        tokens, positions, mask = _as_tokens(x, images, sizes)
        for layer in self.encoder:
            tokens = layer(tokens, positions, mask)
        return tokens.reshape(x.shape)

    def _decode(
        self, features: jax.Array, images: jax.Array, sizes: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Each decoder layer's corners, as fractions of the image, and logits."""
        encoded = features if self.is_encoder_frozen else self._encode(features, images, sizes)
        image = _as_tokens(encoded, images, sizes)
        queries = jnp.tile(self.queries[...], (len(images), 1, 1))
        x, layers = jnp.zeros_like(queries), []
        for layer in self.decoder:
            layers.append(x := layer(x, queries, image=image))
        x = self.norm(jnp.stack(layers))
        classes, others = jnp.split(self.logits(x), [self.hierarchy.num_classes], axis=-1)
        background = jax.nn.logsumexp(others, axis=-1, keepdims=True)
        *hidden, last = self.box_layers
        for linear in hidden:
            x = nnx.relu(linear(x))
        centres, extents = jnp.split(nnx.sigmoid(last(x)), 2, axis=-1)
        boxes = jnp.concatenate([centres - extents / 2, centres + extents / 2], axis=-1)
        return boxes, jnp.concatenate([classes, background], axis=-1)

    def _load(self, source: str, spec: DetrSpec, outputs: np.ndarray) -> None:
        tensors, expected = read_detr_tensors(source), weights_of(self)
        for name in _HEAD:  # The stored one has an output for each of its own classes.
            expected[name] = np.empty((*expected[name].shape[:-1], len(spec.classes) + 1))
        problem = f"The weights of {source} do not fit its config.json"
        check_shapes({_stored_name(name): x for name, x in expected.items()}, tensors, problem)
        weights = {name: tensors[_stored_name(name)] for name in expected}
        whole_head = {name: weights.pop(name) for name in _HEAD}
        if (outputs < 0).all():
            _log.info("%s knows none of these classes, so its class layer is new.", source)
        else:
            classes = self.hierarchy.classes
            if new := [repr(classes[index]) for index in np.flatnonzero(outputs < 0)]:
                warn(f"{len(new)} class(es) are new to {source}, and untrained: {listing(new)}.")
            for name, array in whole_head.items():  # A new class starts as the average one.
                average = array[..., :-1].mean(axis=-1, keepdims=True)
                weights[name] = np.where(outputs < 0, average, array[..., outputs])
        set_weights(self, weights)


def _stored_name(name: str) -> str:
    module, _, rest = name.partition(".")
    return f"backbone.{timm_name(rest)}" if module == "backbone" else name


def _pretrained_outputs(spec: DetrSpec, classes: Sequence[str]) -> np.ndarray:
    """The pretrained output behind each class and then each part of the background, or -1."""
    known = {loose(name): index for index, name in enumerate(spec.classes)}
    kept = np.array([known.get(loose(name), -1) for name in classes])
    others = np.setdiff1d(np.arange(len(spec.classes) + 1), kept)
    return np.append(kept, others if (kept >= 0).any() else [-1])


def _as_tokens(
    maps: jax.Array, images: jax.Array, sizes: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A map's cells as tokens, the sines and cosines of their positions, and which are no padding.

    Positions run up to 2 pi along each side of the image itself, whatever its padding.
    """
    count, rows, columns, width = maps.shape
    cells = jnp.indices((rows, columns)).reshape(2, 1, -1)
    grid, canvas = (np.reshape(x.shape[1:3], (2, 1, 1)) for x in (maps, images))
    extent = -(-sizes.T[::-1, :, None].astype(int) * grid // canvas)  # The image's cells.
    wavelengths = 10_000 ** (np.arange(0, width, 4) / width)
    angles = (2 * jnp.pi * (cells + 1) / extent)[..., None] / wavelengths.reshape(1, 1, 1, -1)
    along_y, along_x = jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1)
    positions = jnp.concatenate([along_y, along_x], axis=-2).reshape(count, -1, width)
    return maps.reshape(count, -1, width), positions, (cells < extent).all(axis=0)
