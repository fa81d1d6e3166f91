"""Every classification method on CIFAR-100, and how much milder its mistakes can be made.

python -m benchmarks.cifar100 [PATH] [--parts table mlp cnn] [--seeds 3]

PATH holds train/*.npz and test/*.npz, with `images` and `labels`, and classes.txt. Without it,
TFDS fetches the data set (Krizhevsky, 2009). Each part is one sweep, so a second call only prints.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import hierjax as hj
from benchmarks.harness import describe_machine
from hierjax.cli.messages import plain_messages
from hierjax.config.variants import classification_methods
from hierjax.data.features import FeatureExtractor
from hierjax.report.seeds import mean_and_error
from hierjax.report.sweep_summary import Summary, print_summary
from hierjax.training import load_config, sweep

MODELS = ("mlp", "cnn")
CANDIDATES = ("equal_weights", "bilt", "hie", "soft_max_margin", "hierarchy_focused", "ensemble")
RANKINGS = {"": "probability", "expected_distance/": "expected distance"}
ALLOWED_EXTRA_ERROR = 0.003

Changes = Mapping[tuple[str, str], tuple[np.ndarray, np.ndarray]]


def frozen_features(path: str) -> tuple[hj.Hierarchy, Any, Any]:
    """The hierarchy, and the training and test examples as ResNet-18's features."""
    splits = load_config("cifar100", [f"--config.data.path={path}"]).data()
    train, test = map(FeatureExtractor("resnet18", "imagenet").examples, splits)
    return hj.load_hierarchy("cifar100", classes=list(splits[0].classes)), train, test


def changes(summary: Summary) -> Changes:
    """Each seed's extra error and relative severity, against the flat model by probability."""
    flat = summary.figures["flat"]
    return {
        (variant, ranking): (
            np.subtract(found[f"{prefix}top1_error"], flat["top1_error"]),
            np.divide(found[f"{prefix}mistake_severity"], flat["mistake_severity"]) - 1,
        )
        for variant, found in summary.figures.items()
        for prefix, ranking in RANKINGS.items()
    }


def percent(values: np.ndarray) -> str:
    _, mean, error = mean_and_error(100 * values)
    return f"{mean:+.1f}" + f" ± {error:.1f}" * (len(values) > 1)


def print_milder_mistakes(model: str, summary: Summary) -> None:
    """The choice is made on the hold-out alone: the mildest mistakes at the flat model's error."""
    held_out, tested = changes(summary.validation), changes(summary)
    allowed = [key for key, (error, _) in held_out.items() if error.mean() <= ALLOWED_EXTRA_ERROR]
    chosen = min(allowed, key=lambda key: held_out[key][1].mean())
    error, severity = (
        np.mean(summary.figures["flat"][x]) for x in ("top1_error", "mistake_severity")
    )
    print(f"\nThe flat {model} has an error of {error:.1%} and a severity of {severity:.3f}.\n")
    print("| Method | Ranked by | Hold-out: error, points | Severity, % | Test: error | Severity |")
    print("|---|---|--:|--:|--:|--:|")
    for key in tested:
        cells = [key[0] + " (chosen)" * (key == chosen), key[1]]
        print("|", " | ".join([*cells, *map(percent, held_out[key] + tested[key])]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="")
    parser.add_argument("--parts", nargs="+", choices=["table", *MODELS])
    parser.add_argument("--candidates", nargs="+", default=CANDIDATES, help="for mlp and cnn")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", type=Path, default=Path("runs/cifar100"))
    args = parser.parse_args()
    print(describe_machine())
    for part in args.parts or ["table", *MODELS]:
        flags, folder = [f"--config.data.path={args.path}"], args.workdir / part
        if part == "table":
            variants = list(dict.fromkeys(["flat", *classification_methods()]))
            print_summary(
                sweep("cifar100", folder, variants=variants, seeds=args.seeds, overrides=flags)
            )
        else:
            summary = sweep(
                f"cifar100:{part}",
                folder,
                variants=["flat", *args.candidates],
                seeds=args.seeds,
                overrides=[*flags, "--config.data.eval_split=holdout"],
                test_split="test",
            )
            print_milder_mistakes(part, summary)


if __name__ == "__main__":
    with plain_messages():
        main()
