"""Does a discovered hierarchy lower mistake severity on CIFAR-100's real one?

    python -m benchmarks.hcoc_cifar100 [PATH]

PATH is as for benchmarks.cifar100. Without it, TFDS fetches the data set (Krizhevsky, 2009).
Linear heads on a frozen ResNet-18's features, as in configs/cifar100.py, train with the multi-level
cross-entropy on one hierarchy or another. All are scored on the real tree.
"""

import argparse
import dataclasses
from pathlib import Path

import jax
import numpy as np

import hierjax as hj
from benchmarks.cifar100 import frozen_features
from benchmarks.harness import describe_machine
from hierjax.cli.messages import plain_messages
from hierjax.config.classification import ClassificationConfig
from hierjax.hcoc import HCOCClassifier, discover_hierarchy
from hierjax.report.sweep_summary import print_summary
from hierjax.training import load_config, load_run, sweep


@dataclasses.dataclass
class LossOn:
    """The hierarchy-focused loss on another hierarchy than the one that the run is scored on."""

    other: hj.Hierarchy

    def __call__(self, logits: jax.Array, labels: jax.Array, _: hj.Hierarchy) -> jax.Array:
        weights = hj.hierarchy_focused_weights(len(self.other.levels))
        return hj.multilevel_cross_entropy(logits, labels, self.other, weights)


def shuffled(hierarchy: hj.Hierarchy) -> hj.Hierarchy:
    """Groups of the same sizes with random members: a control for the loss's mere shape."""
    names = [*np.random.default_rng(0).permutation(hierarchy.classes).tolist()]
    names += hierarchy.names[hierarchy.num_classes :]
    edges = [(names[parent], names[child]) for parent, child in hierarchy.edges]
    return hj.Hierarchy.from_edges(edges, classes=hierarchy.classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", type=Path, default=Path("runs/hcoc_cifar100"))
    args = parser.parse_args()
    print(describe_machine())
    flags = [f"--config.data.path={args.path}"]
    sweep("cifar100", args.workdir, variants=["flat"], seeds=1, overrides=flags)

    real, train, _ = frozen_features(args.path)
    names, flat = np.array(real.classes), load_run(args.workdir / "flat" / "seed0").model
    probs = jax.nn.softmax(flat(train.features))
    tree = discover_hierarchy(probs, train.labels, classes=real.classes, overlap=1.0)
    hcoc = HCOCClassifier(max_depth=3, random_state=0).fit(train.features, names[train.labels])
    hierarchies = {
        "real": real,
        "hcoc": hj.load_hierarchy(hcoc.hierarchy_, classes=real.classes),
        "discovered": tree,
        "shuffled": shuffled(tree),
    }

    def config_of(variant: str) -> ClassificationConfig:
        config = load_config("cifar100:flat", flags)
        if variant != "flat":
            config.loss = LossOn(hierarchies[variant])
        return config

    print_summary(sweep(config_of, args.workdir, variants=["flat", *hierarchies], seeds=args.seeds))


if __name__ == "__main__":
    with plain_messages():
        main()
