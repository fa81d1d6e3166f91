"""Batches of resized images with their boxes, padded to a few fixed shapes."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from hierjax.data.batches import Batch, BatchRequest
from hierjax.data.holdout import identities, pictures
from hierjax.data.holdout.groups import Split, configured_groups
from hierjax.data.holdout.partition import Partition, Past, Rules, partition
from hierjax.errors import InputError
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.boxes.conventions import centres
from hierjax.io.digests import digest
from hierjax.io.images.image_files import load_image
from hierjax.settings.data import BoxDataConfig

_SHAPE_STEPS = {"ignored": 16, "background": 32}  # By `config.padding`.
_PADDING = (124, 116, 104)  # ImageNet's mean colour, which the network sees as zero.
_SHAPE_TOLERANCE = 0.02

_log = logging.getLogger("hierjax")


class BoxExamples:
    """Images are resized, and padded at the right and the bottom.

    Images of like shape are batched together, and a batch is padded to the largest of its groups.
    It has `images`, their `sizes` (width, height) before padding and the `scales` that led to them.
    In training it also has `boxes`, `labels` (node ids, with -1 for padding) and `crowd`,
    and whatever `extras` makes of its images.
    """

    def __init__(
        self,
        annotations: Annotations,
        nodes: np.ndarray,
        config: BoxDataConfig,
        *,
        training: bool,
        extras: Callable[[Batch], Batch] = lambda batch: {},
    ) -> None:
        self.annotations, self.nodes = annotations, nodes
        self._config, self._training, self._extras = config, training, extras
        self._short_sides = np.array(config.short_sides if training else [config.eval_short_side])
        largest = resized(annotations.sizes, self._short_sides.max(), config.max_long_side)
        largest = _rounded_up(largest, config)
        is_portrait = annotations.sizes[:, 1] > annotations.sizes[:, 0]
        self.groups = _shape_groups(largest, is_portrait, config.shapes or len(self))
        self._canvases = np.zeros((self.groups.max(initial=0) + 1, 2), int)
        np.maximum.at(self._canvases, self.groups, largest)
        # Crowd boxes come last in each image, so they are the first to go at the cap.
        order = np.lexsort([annotations.crowd, annotations.images])
        if config.crowds == "background":
            order = order[~annotations.crowd[order]]
        self._corners = annotations.corners[order]
        self._labels, self._crowd = nodes[annotations.labels[order]], annotations.crowd[order]
        counts = np.bincount(annotations.images[order], minlength=len(self))
        self._starts = np.cumsum(counts) - counts
        self._counts = np.minimum(counts, config.max_objects) if config.max_objects else counts
        if training and (excess := int((counts - self._counts).sum())):
            _log.info("%d object(s) beyond config.data.max_objects count as background.", excess)

    def __len__(self) -> int:
        return len(self.annotations.image_ids)

    def load(self, request: BatchRequest) -> Batch:
        indices, draws = request.indices, request.uniform(2)
        short_sides = self._short_sides[(draws[:, 0] * len(self._short_sides)).astype(int)]
        flips = (draws[:, 1] < 0.5) & (self._training and self._config.flip)
        originals = self.annotations.sizes[indices]
        sizes = resized(originals, short_sides, self._config.max_long_side)
        images = [self._image(*example) for example in zip(indices, sizes, flips, strict=True)]
        canvas = self._canvases[self.groups[request.all_indices]].max(axis=0)
        batch = _padded(images, originals, canvas)
        if not self._training:
            return batch
        return batch | self._extras(batch) | self._targets(indices, batch, flips)

    def _image(self, index: int, size: np.ndarray, flip: bool) -> Image.Image:
        # Decoding a JPEG at a fraction rounds its size up, so leave room for that not to show.
        picture, at_least = self.annotations.picture(index), 2 * int(size.min())
        image = load_image(picture, at_least=at_least, white_level=self._config.white_level)
        # A copy at another resolution is fine, as boxes scale with it. Another shape is not.
        width, height = self.annotations.sizes[index]
        stretch = image.width * height / (image.height * width)
        if abs(stretch - 1) > _SHAPE_TOLERANCE + 1 / min(image.size):
            raise InputError(
                f"{self.annotations.source} gives image {self.annotations.image_ids[index]!r} as "
                f"{width:g} x {height:g}, but {self.annotations.pictures[index]} has another shape "
                "when it is upright. Its boxes may have been drawn before it was cropped or turned "
                "(EXIF). Correct them."
            )
        image = _resize(image, size)
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image

    def _targets(self, indices: np.ndarray, batch: Batch, flips: np.ndarray) -> Batch:
        slots = np.arange(max(self._counts.max(), 1))
        filled = slots < self._counts[indices, None]
        rows = (self._starts[indices, None] + slots)[filled]
        boxes, labels = np.zeros((*filled.shape, 4)), np.full(filled.shape, -1, np.int32)
        crowd = np.zeros_like(filled)
        boxes[filled], labels[filled] = self._corners[rows], self._labels[rows]
        crowd[filled] = self._crowd[rows]
        boxes *= np.tile(batch["sizes"] / self.annotations.sizes[indices].astype(float), 2)[:, None]
        boxes[flips, :, ::2] = batch["sizes"][flips, None, :1] - boxes[flips, :, 2::-2]
        return {"boxes": boxes.astype(np.float32), "labels": labels, "crowd": crowd}


def partition_boxes(
    train: Annotations, evaluation: Annotations | None, config: BoxDataConfig, past: Past
) -> Partition:
    """The rows of the images to train and to evaluate on."""
    # A detector gives no guarantee, so a split that is scored as it is needs no search for bursts.
    compares = evaluation is None or not config.keep_copies
    split = other = _split_of(train, config, compares)
    if evaluation is not None and evaluation is not train:
        other = _split_of(evaluation, config, compares)
    return partition(split, None if evaluation is None else other, Rules.of(config), past)


def _split_of(boxes: Annotations, config: BoxDataConfig, compares: bool) -> Split:
    found = identities.of_boxes(boxes, config.path)

    def read(index: int) -> Image.Image:
        source = boxes.picture(index)
        return load_image(source, at_least=pictures.DRAFT_SIDE, white_level=config.white_level)

    def sketches() -> np.ndarray:
        contents = found[:, identities.CONTENT]
        plain = pictures.cached_sketches(read, len(found), config.white_level, contents)
        positions = centres(boxes.xywh) / boxes.sizes[boxes.images]
        return pictures.with_objects(plain, boxes.images, positions)

    # Images can be nearly identical if they show the same classes.
    kinds = np.zeros(len(found), np.uint64)
    images, labels = np.unique(np.stack([boxes.images, boxes.labels]), axis=1)
    np.add.at(kinds, images, np.array([*map(identities.hash_of, boxes.names)], np.uint64)[labels])
    files = [x for x in boxes.pictures if not callable(x)] if config.group else []
    names = identities.relative_names(files, config.path)
    context = digest([config.white_level, np.sort(found[:, identities.LABEL])])
    inputs = pictures.Pictures(sketches, context) if compares else None
    return Split(found, inputs, configured_groups(config.group, boxes.columns, names), kinds=kinds)


def single_image_batch(image: Image.Image, config: BoxDataConfig) -> Batch:
    """A new image as evaluation would see it, in one of two shapes."""
    original = np.array([image.size])
    (size,) = resized(original, config.eval_short_side, config.max_long_side)
    canvas = np.array([config.max_long_side, min(config.eval_short_side, config.max_long_side)])
    canvas = canvas[::-1] if image.height > image.width else canvas
    return _padded([_resize(image, size)], original, _rounded_up(canvas, config))


def resized(sizes: np.ndarray, short_side: np.ndarray | int, max_long_side: int) -> np.ndarray:
    """The `[N, 2]` sizes with this short side, or smaller where the long side would be too long."""
    factors = np.minimum(short_side / sizes.min(axis=1), max_long_side / sizes.max(axis=1))
    return np.maximum(np.round(sizes * factors[:, None]), 1).astype(int)


def _rounded_up(sizes: np.ndarray, config: BoxDataConfig) -> np.ndarray:
    step = _SHAPE_STEPS[config.padding]
    return -(-sizes // step) * step


def _shape_groups(sizes: np.ndarray, is_portrait: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` groups for each orientation, of about equal number, from wide to tall."""
    tallness, groups = sizes[:, 1] - sizes[:, 0], np.zeros(len(sizes), int)
    for chosen, sign in ((~is_portrait, -1), (is_portrait, 1)):
        if chosen.any():
            length = sign * tallness[chosen]
            ends = np.quantile(length, np.arange(1, count + 1) / count, method="inverted_cdf")
            groups[chosen] = sign * (1 + np.searchsorted(ends, length))
    return np.unique(groups, return_inverse=True)[1]


def _resize(image: Image.Image, size: np.ndarray) -> Image.Image:
    return image.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR)


def _padded(images: Sequence[Image.Image], originals: np.ndarray, canvas: np.ndarray) -> Batch:
    width, height = canvas
    pixels = np.empty((len(images), height, width, 3), np.uint8)
    pixels[:] = np.tile(np.array(_PADDING, np.uint8), (width, 1))
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.height, : image.width] = np.asarray(image)
    sizes = np.array([image.size for image in images], np.float32)
    return {"images": pixels, "sizes": sizes, "scales": (sizes / originals).astype(np.float32)}
