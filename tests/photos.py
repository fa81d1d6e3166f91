"""A tiny folder of photos with a taxonomy, and a classifier that learns it in moments."""

import numpy as np
from PIL import Image

from hierjax.config.classification import ClassificationConfig

COLOURS = {
    "crow": (200, 30, 30),
    "sparrow": (200, 140, 30),
    "oak": (30, 160, 30),
    "pine": (30, 60, 200),
}
TAXONOMY = "parent,child\nbird,crow\nbird,sparrow\ntree,oak\ntree,pine\n"


def write_class_folders(folder, count, *, seed=0, colours=COLOURS):
    """`count` noisy images in all, dealt out over the classes."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        name = list(colours)[number % len(colours)]
        pixels = rng.normal(colours[name], 40, (20, 24, 3)).clip(0, 255).astype(np.uint8)
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name / f"{name}{number}.png")


def write_photos(root):
    write_class_folders(root / "train", 40)
    write_class_folders(root / "val", 21, seed=1)
    (root / "taxonomy.csv").write_text(TAXONOMY)
    return root


def tiny_classifier(root, **changes):
    """It has every source of randomness and of state: crops, flips, dropout and batch norm."""
    config = ClassificationConfig(
        **{"steps": 12, "batch_size": 8, "log_every": 2, "checkpoint_every": 4, **changes}
    )
    config.hierarchy.source = str(root / "taxonomy.csv")
    config.data.path, config.data.image_size, config.data.min_crop_area = str(root), 8, 0.5
    config.model.backbone, config.model.widths, config.model.dropout = "small_cnn", (8,), 0.1
    config.optimizer.name, config.optimizer.schedule = "sgd", "constant"
    config.optimizer.learning_rate = 0.1
    return config


def scene(number, size=64):
    """A smooth picture with colours of its own, which stands for a photograph."""
    rng = np.random.default_rng([7, number])
    patches = rng.uniform(30, 220, (3, 3))[rng.integers(0, 3, (4, 4))] + rng.normal(
        0, 15, (4, 4, 3)
    )
    small = Image.fromarray(patches.clip(0, 255).astype(np.uint8))
    return small.resize((size, size), Image.Resampling.BICUBIC)
