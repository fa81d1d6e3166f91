"""A label per pixel, from custom parts: a small U-Net on frames with masks.

    python train.py --config configs/segmentation.py[:flat] --config.data.path=FOLDER \
        --config.hierarchy.source=TAXONOMY

FOLDER has classes.txt, and train/ and val/, each with images/NAME.jpg and masks/NAME.png of one
size. A mask's value is a line of classes.txt, from 0, or 255 for no label.
"""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from PIL import Image, ImageOps

import hierjax as hj
from hierjax.config.classification import ClassificationConfig
from hierjax.config.variants import choose_variant
from hierjax.io.class_lists import read_names
from hierjax.io.images.image_files import load_image

NO_LABEL = 255


class Frames(list):
    """`(pixels, mask)` for each image of a split, all in memory."""

    def __init__(self, folder: Path, split: str, white_level: float = 0) -> None:
        self.classes = read_names(folder / "classes.txt")
        for file in sorted((folder / split / "images").glob("[!.]*")):
            mask_file = folder / split / "masks" / f"{file.stem}.png"
            if not mask_file.exists():
                raise hj.InputError(f"{file} has no mask {mask_file}.")
            pixels = np.asarray(load_image(file, white_level=white_level))
            with Image.open(mask_file) as mask:  # Its values are labels, so it is only turned.
                labels = np.asarray(ImageOps.exif_transpose(mask), np.int32)
            if labels.shape != pixels.shape[:2]:
                raise hj.InputError(f"{mask_file} must have its image's size, and one channel.")
            self.append((pixels, np.where(labels == NO_LABEL, -1, labels)))


@dataclasses.dataclass
class Data:
    path: str = ""
    eval_split: str = "val"
    keep_copies: bool = False  # Score frames that are nearly the same as a training frame too.
    white_level: float = 0.0  # The value of white, in images of more than 8 bits.

    def __call__(self) -> tuple[Frames, Frames]:
        if not self.path:
            raise hj.InputError("Name the folder of frames, with --config.data.path=FOLDER.")
        folder, white = Path(self.path), self.white_level
        return Frames(folder, "train", white), Frames(folder, self.eval_split, white)


def block(inputs: int, outputs: int, stride: int, rngs: nnx.Rngs) -> nnx.Module:
    conv = nnx.Conv(inputs, outputs, (3, 3), stride, use_bias=False, rngs=rngs)
    return nnx.Sequential(conv, nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs), nnx.relu)


def resized(maps: jax.Array, like: jax.Array) -> jax.Array:
    return jax.image.resize(maps, (*like.shape[:3], maps.shape[3]), "linear")


class UNet(nnx.Module):
    """Halves the frame four times, and comes back up to a quarter of its size."""

    def __init__(self, hierarchy: hj.Hierarchy, rngs: nnx.Rngs) -> None:
        self.quarter = nnx.Sequential(block(4, 12, 2, rngs), block(12, 24, 2, rngs))
        self.eighth = block(24, 48, 2, rngs)
        self.sixteenth = nnx.Sequential(block(48, 64, 2, rngs), block(64, 48, 1, rngs))
        self.up_to_eighth, self.up_to_quarter = block(48, 24, 1, rngs), block(24, 24, 1, rngs)
        self.head = nnx.Linear(24, hierarchy.num_classes, rngs=rngs)

    def __call__(self, pixels: jax.Array) -> jax.Array:
        # The height in the frame says much about a road scene.
        height = jnp.linspace(-1, 1, pixels.shape[1])[:, None, None] + 0 * pixels[..., :1]
        quarter = self.quarter(jnp.concatenate([pixels / 64 - 2, height], axis=-1))
        eighth = self.eighth(quarter)
        maps = self.up_to_eighth(eighth + resized(self.sixteenth(eighth), eighth))
        maps = self.up_to_quarter(quarter + resized(maps, quarter))
        return resized(self.head(maps), pixels)


def flip_and_dim(pixels: jax.Array, masks: jax.Array, key: jax.Array) -> tuple[Any, Any]:
    flips, gains = jax.random.uniform(key, (2, len(pixels), 1, 1))
    pixels = jnp.where(flips[..., None] < 0.5, pixels[:, :, ::-1], pixels)
    return pixels * (0.6 + 0.8 * gains[..., None]), jnp.where(flips < 0.5, masks[..., ::-1], masks)


def get_config(variant: str = "leaf_focused") -> ClassificationConfig:
    config: Any = ClassificationConfig(steps=800, batch_size=4)
    config.data, config.augment, config.model = Data(), flip_and_dim, UNet
    config.loss.weighting = choose_variant(variant, {x: x for x in ("leaf_focused", "flat")})
    config.optimizer.learning_rate = 0.01
    return config
