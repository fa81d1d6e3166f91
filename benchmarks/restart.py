"""How long a run on a large custom source takes to reach its first step, new and restarted.

python -m benchmarks.restart [--records 2700000] [--workdir DIR]

The records are made up: 8 numbers and one of 1,000 classes each. A tenth of a percent more are
evaluated on. With a workdir that holds the run already, only the restart is timed.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import describe_machine
from hierjax import Hierarchy
from hierjax.training import load_config, train
from hierjax.training.run_folder import RunFolder

CLASSES = [f"class {number}" for number in range(1000)]


class Records:
    classes, reads = CLASSES, 0

    def __init__(self, count: int, seed: int) -> None:
        self.rows = np.random.default_rng(seed).standard_normal((count, 8), np.float32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        Records.reads += 1
        return self.rows[index], index % len(CLASSES)


@dataclasses.dataclass
class Data:
    records: int

    def __call__(self) -> tuple[Records, Records]:
        return Records(self.records, 0), Records(self.records // 1000 + 1, 1)


def first_step(records: int, workdir: Path) -> str:
    """Trains one more step, and gives the time and the reads until it was logged."""
    steps = (RunFolder(workdir).progress() or 0) + 2
    config = load_config("embeddings:flat", ["--config.optimizer.schedule=constant"])
    config.data, config.steps, config.log_every = Data(records), steps, 1
    config.hierarchy.source = Hierarchy.flat(CLASSES)
    Records.reads, start, cpu, lines = 0, time.perf_counter(), time.process_time(), []

    def note(step: int, row: object) -> None:
        seconds = time.perf_counter() - start, time.process_time() - cpu
        lines.append("{:.0f} | {:.0f} | {:,}".format(*seconds, Records.reads))

    train(config, workdir, report=False, callbacks=[note])
    return lines[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2_700_000)
    parser.add_argument("--workdir", type=Path)
    args = parser.parse_args()
    print(f"{describe_machine()}\n\n| Start | Seconds | CPU seconds | Reads |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        workdir = args.workdir or Path(folder)
        for name in ("first", "restart")[RunFolder(workdir).progress() is not None :]:
            print(f"| {name} | {first_step(args.records, workdir)} |", flush=True)


if __name__ == "__main__":
    main()
