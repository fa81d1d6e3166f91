"""The small detector on chess-pieces: flat against hierarchical, per level, with TIDE.

python -m benchmarks.chess FOLDER [--workdir runs/chess] [--seeds 3]

FOLDER is public.roboflow.ai/object-detection/chess-full (v23, raw), exported as COCO. The manual's
figures are without the one training image that has a "bishop" of no colour, and at 512 pixels.
Runs that the folder already holds are reused, and interrupted ones go on.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import hierjax as hj
from benchmarks.harness import describe_machine
from hierjax.training import load_config, sweep

PIECES = ("bishop", "king", "knight", "pawn", "queen", "rook")
FIGURES = ("AP", "AP50", "AP75", "tide/Cls")


def experiment(variant: str) -> Any:
    config = load_config(f"small_detector:{variant}")
    config.data.keep_copies = True  # A published split is scored as it is.
    pieces = {piece: [f"black-{piece}", f"white-{piece}"] for piece in PIECES}
    config.hierarchy.source = hj.Hierarchy.from_dict(pieces, classes="file")
    return config


def print_row(level: int, name: str, seeds: np.ndarray) -> None:
    means, errors = seeds.mean(axis=0), seeds.std(axis=0, ddof=1) / np.sqrt(len(seeds))
    cells = [f"{mean:.1f} ± {error:.1f}" for mean, error in zip(means, errors, strict=True)]
    print(f"| {level} | {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("runs/chess"))
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 11))
    args = parser.parse_args()
    variants, flags = ("flat", "hierarchical"), [f"--config.data.path={args.folder}"]
    summary = sweep(experiment, args.workdir, variants=variants, seeds=args.seeds, overrides=flags)
    print(f"Percent on val, mean ± standard error of {args.seeds} seeds; {describe_machine()}\n")
    print(f"| Level | Loss | {' | '.join(key.removeprefix('tide/') for key in FIGURES)} |")
    print("|---" * (len(FIGURES) + 2) + "|")
    for level in range(2):
        table = [
            [row[f"level{level}/{key}"] for key in FIGURES] for row in summary.figures.values()
        ]
        flat, hierarchical = 100 * np.swapaxes(table, 1, 2)
        print_row(level, "Flat", flat)
        print_row(level, "Hierarchical", hierarchical)
        # A seed fixes the initial weights and the batches, so its two runs are a pair.
        print_row(level, "Difference", hierarchical - flat)


if __name__ == "__main__":
    main()
