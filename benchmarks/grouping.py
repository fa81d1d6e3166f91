"""What finding related images adds to the start of a run, and how that grows with their number.

    python -m benchmarks.grouping PHOTOS [--counts 20000 200000]

The images are random crops of the JPEGs below PHOTOS, at 224 pixels, in 100 classes. A start lasts
until a small CNN has taken its first step, and runs in a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import describe_machine

CLASSES, SIDE = 100, 224
START = """
import os, sys
from hierjax.data.holdout.pictures import Pictures
from hierjax.training import load_config, train
import hierjax, jax, numpy as np

if sys.argv[3] == "without":
    Pictures.near_pairs = lambda *args: np.zeros((0, 2), int)

def stop(inputs, labels, key):
    jax.debug.callback(lambda: os._exit(0))
    return inputs, labels

config = load_config("image_folder:finetune,flat", [f"--config.data.path={sys.argv[1]}"])
config.model.backbone, config.model.weights, config.augment = "small_cnn", "", stop
config.hierarchy.source = hierjax.Hierarchy.flat(os.listdir(sys.argv[1]))
train(config, sys.argv[2])
"""


def write_crops(photos: list[Path], folder: Path, numbers: range) -> None:
    for number in numbers:
        rng, image = np.random.default_rng(number), Image.open(photos[number % len(photos)])
        size = rng.uniform(0.3, 0.7, 2) * image.size
        corner = rng.uniform(0, 1, 2) * (image.size - size)
        path = folder / f"class{rng.integers(CLASSES)}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        image.convert("RGB").resize((SIDE, SIDE), box=(*corner, *corner + size)).save(path)


def start(images: Path, cache: Path, grouping: str) -> float:
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-c", START, images, workdir, grouping]
        began = time.perf_counter()
        done = subprocess.run(
            command, env=os.environ | {"HIERJAX_CACHE": str(cache)}, capture_output=True
        )
        if done.returncode:
            sys.exit(done.stderr.decode())
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    args = parser.parse_args()
    photos, written = sorted(args.photos.rglob("*.jpg")), 0
    print(describe_machine())
    print("\n| Images | First start, s | Without grouping | Later start | Without |")
    print("|--:" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for count in sorted(args.counts):
            write_crops(photos, images, range(written, count))
            written = count
            seconds = [
                start(images, Path(scratch, f"{grouping}{count}"), grouping)
                for _ in ("first", "later")
                for grouping in ("with", "without")
            ]
            print(f"| {count:,} |", " | ".join(f"{x:.1f}" for x in seconds), "|", flush=True)


if __name__ == "__main__":
    main()
