"""`HierarchicalClassifier` at its defaults on hierarchical multi-label sets, beside C-HMCNN.

    python -m benchmarks.multilabel PATH [--sets cellcycle_GO ...]

PATH holds the ARFF files of HMC_data/ in github.com/EGiunchiglia/C-HMCNN, whose README has the
published figures (Giunchiglia and Lukasiewicz, 2020). As there, training takes train and valid,
and test rows that repeat a training row are scored.
"""

import argparse
import resource
import time
from pathlib import Path

from benchmarks.harness import describe_machine
from hierjax.evaluation.intervals import interval_of
from hierjax.training import load_config
from hierjax.training.tasks.tables import TableTask

# The largest is last, so that the peak of memory is each one's own.
PUBLISHED = {"Enron_corr": 0.756, "ImCLEF07A": 0.956, "cellcycle_FUN": 0.255, "cellcycle_GO": 0.413}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--sets", nargs="+", default=PUBLISHED)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(describe_machine())
    print("\n| Set | AU(PRC) | 95% interval | C-HMCNN | Incoherent | Fit, s | CPU, s | Peak GiB |")
    print("|---" * 8 + "|")
    for name in args.sets:
        flags = [f"--config.data.path={args.path / name}", f"--config.seed={args.seed}"]
        task = TableTask(load_config("table", [*flags, "--config.data.keep_copies=True"]))
        start, cpu = time.perf_counter(), time.process_time()
        model = task.fit()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        results = task.evaluate(model)
        low, high = interval_of(results, "auprc")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"| {name} | {results.metrics['auprc']:.3f} | {low:.3f} to {high:.3f} | "
            f"{PUBLISHED.get(name, '')} | {results.metrics['incoherent']:g} | {seconds:.0f} | "
            f"{cpu:.0f} | {peak:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
