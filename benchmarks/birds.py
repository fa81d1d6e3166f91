"""Bird species from photos: a head on DINOv2, coarse labels, and the rate for fine-tuning.

python -m benchmarks.birds FOLDER [--parts dinov2 coarse finetune] [--seeds 3]

FOLDER holds train/ and test/, with a folder per species of CUB-200-2011 (Wah et al., 2011), and
taxonomy.csv, with each one's order and family (github.com/PRIS-CV/Fine-Grained-or-Not). The
manual's figures are for 100 of the species, resized to 227 x 227.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import describe_machine
from hierjax.cli.messages import plain_messages
from hierjax.report.sweep_summary import Summary, print_summary
from hierjax.training import load_config, sweep
from hierjax.training.tasks.classification import ClassificationTask


def dinov2(workdir: Path, **options: Any) -> Summary:
    variants = ["flat", "leaf_focused"]
    return sweep("image_folder:dinov2", workdir, variants=variants, test_split="test", **options)


def coarse(workdir: Path, overrides: list[str], seeds: int) -> Summary:
    """The first photo of each species keeps its label. The others get only their family's."""
    config = load_config("image_folder:dinov2", [*overrides, "--config.data.eval_split=test"])
    task = ClassificationTask(config)
    train, test, names = task.data.train, task.data.evaluation, np.array(task.hierarchy.names)
    first = np.unique(train.labels, return_index=True)[1]
    families = np.array([task.hierarchy.parents(label)[0] for label in train.labels])
    families[first] = train.labels[first]
    workdir.mkdir(parents=True, exist_ok=True)
    np.savez(workdir / "test.npz", features=test.features, labels=names[test.labels])
    np.savez(workdir / "fine.npz", features=train.features[first], labels=names[families[first]])
    np.savez(workdir / "train.npz", features=train.features, labels=names[families])

    def experiment(variant: str) -> Any:
        config.data.path, config.data.image_size, config.data.eval_crop = str(workdir), 224, 1.0
        config.data.train_split = "fine" if variant == "fine_only" else "train"
        config.model.backbone, config.balance_coarse = "none", variant == "balanced"
        return config

    variants = ["fine_only", "unbalanced", "balanced"]
    return sweep(experiment, workdir, variants=variants, seeds=seeds)


def finetune(workdir: Path, overrides: list[str], seeds: int) -> Summary:
    """A short run on small images, scored on a hold-out. The config's own rate comes first."""
    small = {"data.image_size": 64, "batch_size": 32, "steps": 150, "optimizer.warmup_steps": 10}
    flags = [*overrides, *(f"--config.{name}={value}" for name, value in small.items())]
    own = load_config("image_folder:finetune").optimizer.learning_rate
    rates = {"optimizer.learning_rate": [own, own / 4, own * 4]}
    return sweep("image_folder:finetune", workdir, vary=rates, overrides=flags, seeds=seeds)


PARTS = {part.__name__: part for part in (dinov2, coarse, finetune)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", type=Path, default=Path("runs/birds"))
    args = parser.parse_args()
    print(describe_machine())
    taxonomy = args.folder / "taxonomy.csv"
    flags = [f"--config.data.path={args.folder}", f"--config.hierarchy.source={taxonomy}"]
    flags.append("--config.data.keep_copies=True")  # A published split is scored as it is.
    for name in args.parts:
        print_summary(PARTS[name](args.workdir / name, overrides=flags, seeds=args.seeds))


if __name__ == "__main__":
    with plain_messages():
        main()
