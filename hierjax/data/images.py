"""A classifier's images: random crops to train on, and the centre to evaluate on."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from hierjax.data.batches import Batch, BatchRequest, relabel
from hierjax.data.holdout import identities, pictures
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, configured_groups
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past, Rules, partition
from hierjax.data.input_specs import InputSpec, spec_of
from hierjax.data.rand_augment import rand_augment
from hierjax.data.sharded import ShardedImages, read_sharded
from hierjax.errors import InputError
from hierjax.io.images.labelled_images import ArrayImages, ImageSource
from hierjax.io.images.layouts import read_image_splits
from hierjax.io.images.shard_layout import is_sharded
from hierjax.io.specs import called_by
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.settings.data import ImageDataSettings

DRAWS_PER_IMAGE = 5
_MAX_ASPECT = 4 / 3


@dataclasses.dataclass(frozen=True, eq=False)
class ImageExamples:
    """The images of `source` at `indices`. `node_ids` has the label for each of its names.

    As a data source, `[i]` is the centre crop and its index into `classes`.
    """

    source: ImageSource
    indices: np.ndarray
    node_ids: np.ndarray
    config: ImageDataSettings
    groups = None
    kind, advice = "classification", ""

    @classmethod
    def whole(cls, source: ImageSource, config: ImageDataSettings) -> "ImageExamples":
        return cls(source, np.arange(len(source)), np.arange(len(source.names)), config)

    @property
    def classes(self) -> Sequence[str]:
        return self.source.names

    @property
    def labels(self) -> np.ndarray:
        """The labels of the whole `source`, whatever the `indices`. So it is with `files`."""
        return self.source.all_labels()

    @property
    def files(self) -> Sequence[str]:
        return identities.relative_names(getattr(self.source, "paths", ()), self.config.path)

    def examples(self, indices: np.ndarray, node_ids: np.ndarray, _: int) -> "ImageExamples":
        return dataclasses.replace(self, indices=indices, node_ids=node_ids)

    @property
    def has_pictures(self) -> bool:
        return not self.source.width

    @property
    def spec(self) -> InputSpec | None:
        """The shape and type of an embedding. For images it is None, as the settings give them."""
        return None if self.has_pictures else spec_of(self[0][0])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        batch = self.load(BatchRequest(np.array([index])))
        return batch["inputs"][0], int(batch["labels"][0])

    def picture(self, index: int) -> np.ndarray:
        return np.asarray(self.source.read(self.indices[index], 128, self.config.white_level)[0])

    def load(self, request: BatchRequest) -> Batch:
        """`inputs`, which are uint8 crops or float32 embeddings, and `labels`.

        With several views, the inputs to train on are a tuple of arrays.
        """
        if not request.training or self.config.views == 1:
            return self._load_view(request)
        seeds = (request.seed + view * 2**33 for view in range(self.config.views))
        views = [self._load_view(dataclasses.replace(request, seed=seed)) for seed in seeds]
        return views[0] | {"inputs": tuple(view["inputs"] for view in views)}

    def _load_view(self, request: BatchRequest) -> Batch:
        source, indices = self.source, self.indices[request.indices]
        if isinstance(source, ArrayImages | ShardedImages) and source.width:
            images, labels = source.vectors(indices), source.labels[indices]
        elif isinstance(source, ArrayImages) and self._needs_no_crop(source, request.training):
            images, labels = source.images[indices], source.labels[indices]
            if images.ndim == 3:
                images = np.repeat(images[..., None], 3, axis=-1)
            if request.training and self.config.flip:
                flipped = request.uniform(DRAWS_PER_IMAGE)[:, -1] < 0.5
                images[flipped] = images[flipped, :, ::-1]
        else:
            images, labels = self._crop_each(indices, request)
        if request.training and (count := self.config.rand_augment):
            # Another seed, so that these draws do not repeat those of the crops.
            draws = dataclasses.replace(request, seed=request.seed + 2**32).uniform(count)
            for row, numbers in enumerate(draws):
                images[row] = rand_augment(images[row], numbers, self.config.rand_magnitude)
        return {"inputs": images, "labels": relabel(labels, self.node_ids)}

    def _needs_no_crop(self, source: ArrayImages, training: bool) -> bool:
        size = self.config.image_size
        is_whole = self.config.eval_crop == 1 and (self.config.min_crop_area == 1 or not training)
        return is_whole and source.images.shape[1:] in ((size, size), (size, size, 3))

    def _crop_each(
        self, indices: np.ndarray, request: BatchRequest
    ) -> tuple[np.ndarray, np.ndarray]:
        size = self.config.image_size
        images = np.empty((len(indices), size, size, 3), np.uint8)
        labels = np.empty(len(indices), np.int32)
        at_least = needed_size(self.config, training=request.training)
        draws = request.uniform(DRAWS_PER_IMAGE)
        for row, index in enumerate(indices):
            image, labels[row] = self.source.read(index, at_least, self.config.white_level)
            if request.training:
                images[row] = random_crop(image, draws[row], self.config)
            else:
                images[row] = centre_crop(image, self.config)
        return images, labels


def read_images(
    config: ImageDataSettings, taxonomy: TaxonomySource | None = None
) -> tuple[ImageExamples, ImageExamples | None]:
    """All images of the training data, and those of the evaluation data if there are any."""
    read = read_sharded if is_sharded(config) else read_image_splits
    with called_by("setting"):
        train, evaluation = read(config, taxonomy)
    if evaluation is not None and len(widths := {train.width, evaluation.width}) > 1:
        kinds = (f"embeddings of {n} numbers" if n else "images" for n in sorted(widths))
        raise InputError(f"The splits of config.data differ: {' and '.join(kinds)}.")
    whole = ImageExamples.whole(train, config)
    return whole, None if evaluation is None else ImageExamples.whole(evaluation, config)


def open_images(config: ImageDataSettings) -> tuple[ImageExamples, ImageExamples]:
    """The images that a new run would train on, and those that it would be scored on."""
    train, evaluation = read_images(config)
    divided = partition_images(train, evaluation, NEW_RUN)
    scored = dataclasses.replace(evaluation or train, indices=divided.evaluation)
    return dataclasses.replace(train, indices=divided.train), scored


def partition_images(
    train: ImageExamples, evaluation: ImageExamples | None, past: Past
) -> Partition:
    """Indices into the sources of what `read_images` gave."""
    split = other = _split_of(train.source, train.config)
    if evaluation is not None and evaluation.source is not train.source:
        other = _split_of(evaluation.source, evaluation.config)
    return partition(split, None if evaluation is None else other, Rules.of(train.config), past)


def _split_of(source: ImageSource, config: ImageDataSettings) -> Split:
    def read(index: int) -> Image.Image:
        return source.read(index, pictures.DRAFT_SIDE, config.white_level)[0]

    def sketches() -> np.ndarray:
        if isinstance(source, ShardedImages):
            return source.sketches
        return pictures.cached_sketches(read, len(source), config.white_level, source.fingerprint())

    files = getattr(source, "paths", ()) if config.group else ()
    names = identities.relative_names(files, config.path)
    keys = configured_groups(config.group, source.columns, names)
    inputs: Rows | pictures.Pictures = pictures.Pictures(sketches, str(config.white_level))
    if source.width:
        inputs = Rows.of(source.images if isinstance(source, ArrayImages) else sketches())
    found, labels = identities.of_images(source, config.path)
    return Split(found, inputs, keys, labels)


def random_crop(image: Image.Image, draws: np.ndarray, config: ImageDataSettings) -> np.ndarray:
    """A random resized crop and flip, decided by `DRAWS_PER_IMAGE` numbers in [0, 1)."""
    area_draw, aspect_draw, x_draw, y_draw, flip_draw = draws.tolist()
    if config.min_crop_area == 1:
        pixels = centre_crop(image, config)
    else:
        image = _stretched(image, config)
        share = config.min_crop_area + area_draw * (1 - config.min_crop_area)
        area, aspect = share * image.width * image.height, _MAX_ASPECT ** (2 * aspect_draw - 1)
        width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        fit = min(1, image.width / width, image.height / height)
        pixels = _crop(image, width * fit, height * fit, x_draw, y_draw, config.image_size)
    return pixels[:, ::-1] if config.flip and flip_draw < 0.5 else pixels


def centre_crop(image: Image.Image, config: ImageDataSettings) -> np.ndarray:
    """The central square that covers `eval_crop` of the short side."""
    image = _stretched(image, config)
    side = min(image.size) * config.eval_crop
    return _crop(image, side, side, 0.5, 0.5, config.image_size)


def needed_size(config: ImageDataSettings, *, training: bool) -> int:
    """The short side at which even the smallest crop keeps its detail."""
    is_random = training and config.min_crop_area < 1
    share = math.sqrt(config.min_crop_area) if is_random else config.eval_crop
    return math.ceil(config.image_size / share)


def _stretched(image: Image.Image, config: ImageDataSettings) -> Image.Image:
    size = config.image_size
    return image.resize((size, size), Image.Resampling.BILINEAR) if config.stretch else image


def _crop(
    image: Image.Image, width: float, height: float, x: float, y: float, size: int
) -> np.ndarray:
    left, top = max(0, x * (image.width - width)), max(0, y * (image.height - height))
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box))
