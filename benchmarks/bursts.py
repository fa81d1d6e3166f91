"""Bursts of similar photos: the accuracy that a run prints, beside that on fresh photos.

    python -m benchmarks.bursts FOLDER [--jitter 0.1]

FOLDER is as for benchmarks.birds. Its species are dealt into five sets. Each training photo becomes
a burst of three crops, and `image_folder` draws its hold-out from those. The fresh photos are one
such crop of each test photo.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from benchmarks.harness import describe_machine
from hierjax.training import load_config, load_run, train

SETS, FRAMES, ACCURACY = 5, 3, 0.9


def write_frames(
    photos: list[Path], folder: Path, frames: int, jitter: float, rng: np.random.Generator
) -> list[Path]:
    """Each frame loses up to `jitter` of every side, and has an exposure of its own."""
    written = []
    for photo in photos:
        image = Image.open(photo).convert("RGB")
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        for _ in range(frames):
            left, top, right, bottom = rng.uniform(0, jitter, 4) * np.tile(image.size, 2)
            box = left, top, image.width - right, image.height - bottom
            frame = ImageEnhance.Brightness(image.resize(image.size, box=box))
            written.append(folder / photo.parent.name / f"{rng.integers(2**63):x}.jpg")
            frame.enhance(rng.uniform(0.9, 1.1)).save(written[-1], quality=90)
    return written


def measure(birds: Path, species: list[str], jitter: float, rng: np.random.Generator) -> np.ndarray:
    """The printed accuracy, that on fresh photos, and their share of right answers."""
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        known, new = (
            [photo for name in species for photo in sorted((birds / split / name).iterdir())]
            for split in ("train", "test")
        )
        write_frames(known, top / "photos", FRAMES, jitter, rng)
        fresh = write_frames(new, top / "fresh", 1, jitter, rng)
        config = load_config("image_folder", [f"--config.data.path={top / 'photos'}"])
        config.hierarchy.source = str(birds / "taxonomy.csv")
        printed = 1 - train(config, top / "run", report=False).metrics["top1_error"]
        run = load_run(top / "run")
        answers = run.predict(fresh, accuracy=ACCURACY)
    index, under = run.hierarchy.index, run.hierarchy.classes_under
    pairs = [(index(Path(answer.input).parent.name), answer) for answer in answers]
    exact = np.mean([truth == index(answer.label) for truth, answer in pairs])
    right = np.mean([truth in under(index(answer.node)) for truth, answer in pairs])
    return 100 * np.array([printed, exact, right])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jitter", type=float, default=0.1)
    args = parser.parse_args()
    species = sorted(path.name for path in (args.folder / "train").iterdir())
    print(describe_machine())
    print(f"\n| Set | Printed % | Fresh % | Right at {ACCURACY:.0%} |\n|---|--:|--:|--:|")
    rows, rng = [], np.random.default_rng(0)
    for number, names in enumerate(np.array_split(species, SETS)):
        rows.append(measure(args.folder, names.tolist(), args.jitter, rng))
        print(f"| {number} |", " | ".join(f"{x:.1f}" for x in rows[-1]), "|", flush=True)
    means, errors = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1) / np.sqrt(SETS)
    print("| Mean |", " | ".join(map("{:.1f} ± {:.1f}".format, means, errors)), "|")


if __name__ == "__main__":
    main()
