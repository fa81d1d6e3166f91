"""What answers with unknown classes cost: time beside `predict_proba`, and memory.

python -m benchmarks.open_world_cost [--classes 150 2500 5000 10000] [--rows 4000]

The classes are made-up clusters of 384 numbers, in groups of ten on every level. The estimator is
linear, which is the cheapest `predict_proba` to stand beside.
"""

import argparse
import functools
import tracemalloc

import jax
import numpy as np

import hierjax as hj
from benchmarks.harness import describe_machine, side_by_side
from hierjax.estimators import HierarchicalClassifier

WIDTH, BATCH = 384, 256
LINEAR = {"hidden_layer_sizes": (), "n_networks": 1, "weight_decay": 1.0, "noise": 0.0, "steps": 5}


def measure(count: int, rows: int, rounds: int) -> list[str]:
    random, names = np.random.default_rng(0), np.array([f"{k:05}" for k in range(count)])
    hierarchy = hj.Hierarchy.from_paths([(x[:2], x[:3], x[:4], x) for x in names], classes="file")
    means = sum(random.normal(size=(len(x), WIDTH))[x.group_of] for x in hierarchy.levels)

    def examples(size: int) -> tuple[np.ndarray, np.ndarray]:
        labels = np.arange(size) % count
        return (means[labels] + random.normal(0, 2, (size, WIDTH))).astype(np.float32), labels

    (X, y), (held, held_labels), (new, _) = map(examples, (max(3 * count, 6000), 1000, rows))
    tracemalloc.start()
    unknown = hj.unknown.fit_unknown(X, y, hierarchy)
    fitting = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    model = HierarchicalClassifier(hierarchy, **LINEAR, random_state=0).fit(X, names[y])
    model.calibrate(held, names[held_labels])
    rule = model.answer_rule(accuracy=0.95, unseen=0.2)
    batch = model.probabilities_and_embeddings(new[:BATCH])
    memory = jax.jit(type(rule).__call__).lower(rule, *batch).compile().memory_analysis()
    calls = {
        "probabilities": functools.partial(model.predict_proba, new),
        "answers": functools.partial(model.predict, new, accuracy=0.95, unseen=0.2),
    }
    seconds = side_by_side(calls, rounds=rounds)
    sizes = sum(x.nbytes for x in jax.tree.leaves(unknown)), fitting, memory.temp_size_in_bytes
    ratio = seconds["answers"] / seconds["probabilities"]
    return [f"{count:,}", f"{ratio:.2f}", *(f"{size / 1e6:.1f}" for size in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[150, 2500, 5000, 10_000])
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(describe_machine())
    print(f"\n| Classes | Time / predict_proba | Model, MB | Fitting, MB | {BATCH} answers, MB |")
    print("|---" * 5 + "|")
    for count in args.classes:
        print("|", " | ".join(measure(count, args.rows, args.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
