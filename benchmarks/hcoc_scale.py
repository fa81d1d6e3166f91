"""HCOC on 1,000 classes and 50,000 rows: time and memory to fit, and each rule's time to predict.

python -m benchmarks.hcoc_scale [--max-depth 3]

The rows are drawn from nested Gaussians, so it needs no data.
"""

import argparse
import copy
import functools
import logging
import resource
import time

import numpy as np

from benchmarks.harness import describe_machine, side_by_side
from hierjax.hcoc import HCOCClassifier
from hierjax.settings.estimators import HCOC_RULES

TRAIN_ROWS, TEST_ROWS, COLUMNS = 50_000, 10_000, 64


def nested_gaussians(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, labels and centres of 10 x 10 x 10 classes, each a step away from its group."""
    rng = np.random.default_rng(0)
    steps = [np.repeat(rng.normal(size=(n, COLUMNS)), 1000 // n, axis=0) for n in (10, 100, 1000)]
    centres = 0.4 * np.sum(steps, axis=0)
    labels = rng.integers(1000, size=rows)
    return centres[labels] + rng.normal(size=(rows, COLUMNS)), labels, centres


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-depth", type=int, help="in place of 'auto'")
    model = HCOCClassifier(max_depth=parser.parse_args().max_depth or "auto", random_state=0)
    print(describe_machine())
    features, labels, centres = nested_gaussians(TRAIN_ROWS + TEST_ROWS)
    rows, truth = features[TRAIN_ROWS:], labels[TRAIN_ROWS:]
    start, cpu = time.perf_counter(), time.process_time()
    model.fit(features[:TRAIN_ROWS], labels[:TRAIN_ROWS])
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(f"Fitted {len(model.nodes_)} nodes in {seconds:.0f} s, or {cpu:.0f} CPU seconds.")

    models = {rule: copy.copy(model).set_params(evaluation=rule) for rule in HCOC_RULES}
    calls = {rule: functools.partial(each.predict, rows) for rule, each in models.items()}
    times = side_by_side(calls, rounds=2)
    print("\n| Rule | Accuracy % | Nodes run | Predict, s | Speed-up |\n|---|---|---|---|---|")
    for rule, each in models.items():
        probs, nodes_run = each.run(rows)
        print(
            f"| {rule} | {100 * np.mean(probs.argmax(axis=1) == truth):.1f} | "
            f"{nodes_run.mean():.1f} | {times[rule]:.2f} | "
            f"{times['all_subtrees'] / times[rule]:.1f} |"
        )
    root = model.run(rows, depth=0).probs.argmax(axis=1)
    ideal = (rows @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
    print(f"\nThe root alone: {np.mean(root == truth):.1%}. Bayes: {np.mean(ideal == truth):.1%}.")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB.")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("hierjax").setLevel(logging.INFO)
    main()
