"""Balanced answers, the sizes of sets of nodes, and what answering costs.

    python -m benchmarks.answers rare PATH     CLINC150, as for benchmarks/clinc150.py
    python -m benchmarks.answers sets PATH     CIFAR-100, as configs/cifar100.py reads it
    python -m benchmarks.answers cost          made-up embeddings

The first two fit a linear `HierarchicalClassifier(accuracy=0.95)`, which holds out some of its
training rows to calibrate on, and score its answers on the test set.
"""

import argparse
import functools
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import hierjax as hj
from benchmarks.harness import describe_machine, side_by_side
from hierjax.estimators import HierarchicalClassifier
from hierjax.io.tabular.grid import Grid
from hierjax.kernels import sets

ACCURACY, DRAWS, RAREST = 0.95, 10, 5
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ROWS, WIDTH = 10_000, 384
SHAPES = ((150, (256, 256)), (150, ()), (2500, ()), (5000, ()), (10_000, ()))

Split = tuple[np.ndarray, np.ndarray]


def fitted(taxonomy: Any, train: Split, seed: int = 0) -> HierarchicalClassifier:
    parameters = {"hidden_layer_sizes": (), "accuracy": ACCURACY, "random_state": seed}
    return HierarchicalClassifier(taxonomy, **parameters).fit(*train)


def covered(answers: Any, hierarchy: hj.Hierarchy) -> np.ndarray:
    """[n, K]: the classes under each row's list of names."""
    under, index = sets.classes_under(hierarchy).toarray() > 0, functools.cache(hierarchy.index)
    return np.array([under[list(map(index, names))].any(0) for names in answers])


def holds(classes: np.ndarray, labels: np.ndarray, hierarchy: hj.Hierarchy) -> np.ndarray:
    return classes[np.arange(len(labels)), list(map(hierarchy.index, labels))]


def embedded(path: Path) -> Split:
    from hierjax.data.text_features import shared_text_extractor

    table = Grid.open(path).table(0)
    return shared_text_extractor(ENCODER).cached(table.column(0)), np.array(table.column(1))


def rare_classes(taxonomy: Path, train: Split, test: Split) -> None:
    found: dict[bool, list[list[float]]] = {False: [], True: []}
    for seed in range(DRAWS):
        random, names = np.random.default_rng(seed), np.unique(train[1])
        counts = random.permutation(np.geomspace(100, RAREST, len(names)).round().astype(int))
        of_classes = (random.permutation(np.flatnonzero(train[1] == name)) for name in names)
        rows = np.concatenate([x[:count] for x, count in zip(of_classes, counts, strict=True)])
        model = fitted(taxonomy, (train[0][rows], train[1][rows]), seed)
        for balanced, shares in found.items():
            answers = model.predict(test[0], balanced=balanced)
            classes = covered(answers[:, None], model.hierarchy_)
            is_wrong = ~holds(classes, test[1], model.hierarchy_)
            shares.append([np.mean(x) for x in (answers == test[1], classes.all(1), is_wrong)])
    print("| Answers, % | Exact | Root | Wrong | Wrong in the worst draw |")
    print("|---|--:|--:|--:|--:|")
    for balanced, shares in found.items():
        cells = [*np.mean(shares, axis=0), np.max(shares, axis=0)[2]]
        figures = " | ".join(f"{100 * share:.1f}" for share in cells)
        print(f"| balanced={balanced} | {figures} |", flush=True)


def set_sizes(taxonomy: Any, train: Split, test: Split) -> None:
    model = fitted(taxonomy, train)
    hierarchy, rows = model.hierarchy_, {}
    for count in (1, 2, 3):
        rows[f"{count} node(s)"] = covered(model.predict_sets(test[0], max_nodes=count), hierarchy)
    probs, labels = model._calibration.examples[:2]  # type: ignore[union-attr]
    doubts = np.sort(1 - probs[np.arange(len(labels)), labels])
    limit = doubts[int(np.ceil((len(labels) + 1) * ACCURACY)) - 1]
    rows["Flat conformal sets"] = 1 - model.predict_proba(test[0]) <= limit
    print(f"Accuracy {model.score(*test):.1%}, calibrated on {len(labels):,} examples.\n")
    print("| Answer | Classes, mean | Median | Wrong, % |\n|---|--:|--:|--:|")
    for name, classes in rows.items():
        sizes, wrong = classes.sum(1), 100 * np.mean(~holds(classes, test[1], hierarchy))
        print(f"| {name} | {sizes.mean():.1f} | {np.median(sizes):.0f} | {wrong:.1f} |")


def cost_of(count: int, hidden: tuple[int, ...]) -> None:
    """One row of the table. Ten classes form a genus, and ten genera a family."""
    random, names = np.random.default_rng(0), np.arange(count).astype(str)
    taxonomy = hj.Hierarchy.from_paths([f"f{k // 100}", f"g{k // 10}", k] for k in range(count))
    parts = (random.normal(size=(count, WIDTH))[np.arange(count) // x] for x in (1, 10))
    centres = sum(parts).astype(np.float32)

    def draw(rows: int) -> Split:
        labels = np.resize(random.permutation(count), rows)
        return centres[labels] + 3 * random.standard_normal((rows, WIDTH), "f"), names[labels]

    settings: Any = {"weight_decay": 0.5, "noise": 0.1, "dropout": 0.0, "n_networks": 1}
    model = HierarchicalClassifier(taxonomy, hidden_layer_sizes=hidden, steps=50, **settings)
    model.fit(*draw(max(3 * count, 3000))).calibrate(*draw(2000))
    X, _ = draw(ROWS)
    answer = functools.partial(model.predict, X, accuracy=ACCURACY)
    answer(unseen=0.2, balanced=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    calls = {
        "proba": lambda: model.predict_proba(X),
        "node": answer,
        "options": functools.partial(answer, unseen=0.2, balanced=True),
        "sets": lambda: model.predict_sets(X),
    }
    base, *others = side_by_side(calls, rounds=3 if count > 1000 else 15).values()
    ratios = " | ".join(f"{seconds / base:.1f}" for seconds in others)
    print(f"| {count:,} | {hidden or 'none'} | {1000 * base:,.0f} | {ratios} | {peak:.2f} |")


def cost() -> None:
    print(f"{describe_machine()}; {ROWS:,} rows. Times are multiples of predict_proba's.\n")
    print("| Classes | Hidden layers | predict_proba, ms | accuracy= | With unseen=, balanced= |",
          "predict_sets | Peak with fit, GB |")  # fmt: skip
    print("|--:|---" + "|--:" * 5 + "|", flush=True)
    for shape in SHAPES:  # Each has its own process, and so its own peak of memory.
        program = f"from benchmarks.answers import cost_of; cost_of(*{shape})"
        subprocess.run([sys.executable, "-c", program], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("rare", "sets", "cost"))
    parser.add_argument("path", type=Path, nargs="?")
    args = parser.parse_args()
    if args.what == "rare":
        splits = (embedded(args.path / f"{split}.csv") for split in ("train", "test"))
        rare_classes(args.path / "domains.json", *splits)
    elif args.what == "sets":
        from benchmarks.where_it_pays import image_features

        data = image_features("cifar100", args.path, "cifar100")
        set_sizes(data.taxonomy, data.train, data.test)
    else:
        cost()


if __name__ == "__main__":
    main()
