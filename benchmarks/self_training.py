"""Self-training beside the supervised baseline, with 10 labels a class of CIFAR-100.

    python -m benchmarks.self_training PATH [--workdir DIR]

PATH is as for benchmarks.cifar100, and the inputs are its frozen ResNet-18's features. Twenty more
images a class are held out to choose the settings, and the other training images lose their labels.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.cifar100 import frozen_features
from hierjax.config.classification import ClassificationConfig
from hierjax.training import load_config, sweep

LABELLED, HELD_OUT = 10, 20
METHOD = Path(__file__).parents[1] / "configs/methods/self_training.py"


def write_splits(path: str, folder: Path) -> None:
    hierarchy, train, test = frozen_features(path)
    rng, rank = np.random.default_rng(0), np.empty(len(train.labels), int)
    for k in range(hierarchy.num_classes):
        rank[train.labels == k] = rng.permutation(np.sum(train.labels == k))
    has_label = rank < LABELLED
    is_held_out = ~has_label & (rank < LABELLED + HELD_OUT)
    known = np.where(has_label, train.labels, -1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(hierarchy.classes))
    for name, features, labels in (
        ("train", train.features[~is_held_out], known[~is_held_out]),
        ("labelled", train.features[has_label], known[has_label]),
        ("val", train.features[is_held_out], train.labels[is_held_out]),
        ("test", test.features, test.labels),
    ):
        np.savez(folder / f"{name}.npz", features=features, labels=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--workdir", type=Path, default=Path("runs/self_training"))
    args = parser.parse_args()
    write_splits(args.path, data := args.workdir / "data")

    def config_of(variant: str) -> ClassificationConfig:
        is_baseline = variant == "supervised"
        config = load_config("embeddings:flat" if is_baseline else f"embeddings:flat,{METHOD}")
        config.data.path, config.hierarchy.source = str(data), "cifar100"
        config.data.train_split = "labelled" if is_baseline else "train"
        config.data.keep_copies, config.steps = True, 1000
        config.batch_size = 64 if is_baseline else 512
        return config

    sweep(
        config_of,
        args.workdir / "sweep",
        variants=["supervised", "self_training"],
        vary={"optimizer.learning_rate": [1e-3, 4e-3], "loss.threshold": [0.5, 0.9]},
        test_split="test",
    )
    print((args.workdir / "sweep/summary.txt").read_text())


if __name__ == "__main__":
    main()
