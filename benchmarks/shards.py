"""Two processes train on shards that are ten times larger than a cap on their memory.

python -m benchmarks.shards [--cap 1.2] [--formats webdataset parquet array_record]

The images are made up, and are stored uncompressed, at 3 MB each. The cap is in gigabytes of
resident memory, and a process that passes it is killed. The second start resumes the first.
"""

import argparse
import io
import math
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.harness import describe_machine
from tests.photos import COLOURS, TAXONOMY, scene, tiny_classifier
from tests.shards import WRITERS
from tests.training.processes import train_command, two_hosts

SIDE, IMAGES_PER_SHARD = 1024, 100


def write_data(folder: Path, format: str, gigabytes: float) -> None:
    noise = np.random.default_rng(0).integers(32, size=(SIDE, SIDE, 3), dtype=np.uint8)

    def encoded(number: int) -> bytes:
        pixels = np.asarray(scene(number).resize((SIDE, SIDE), Image.Resampling.NEAREST))
        Image.fromarray(pixels ^ np.roll(noise, number)).save(file := io.BytesIO(), "bmp")
        return file.getvalue()

    (folder / "taxonomy.csv").write_text(TAXONOMY)
    for shard in range(math.ceil(gigabytes * 1e9 / (3 * SIDE**2 * IMAGES_PER_SHARD))):
        numbers = shard * IMAGES_PER_SHARD + np.arange(IMAGES_PER_SHARD)
        labels = (numbers % len(COLOURS)).tolist()
        WRITERS[format](folder / f"train-{shard:04}", [*map(encoded, numbers)], labels, [*COLOURS])


def measure(folder: Path, steps: int, cap: float) -> str:
    """Cells for the seconds, and for each process's peak memory and the bytes that it read."""
    config = tiny_classifier(folder, steps=steps, checkpoint_every=steps, pictures=False)
    config.data.holdout = 0.02
    start, peaks, read = time.perf_counter(), [0.0, 0.0], [0.0, 0.0]
    os.environ["HIERJAX_CACHE"] = str(folder / ".cache")
    with two_hosts(train_command(config, folder / ".run")) as hosts:
        while running := [(n, x) for n, x in enumerate(hosts) if x.poll() is None]:
            for number, host in running:
                process = psutil.Process(host.pid)
                peaks[number] = max(peaks[number], process.memory_info().rss / 1e9)
                read[number] = max(read[number], process.io_counters().read_chars / 1e9)
                if peaks[number] > cap:
                    raise MemoryError(f"Process {number} took {peaks[number]:.2f} GB.")
            time.sleep(0.02)
        for host in hosts:
            host.finish()
    cells = (", ".join(f"{x:.2f}" for x in values) for values in (peaks, read))
    return f"{time.perf_counter() - start:.0f} | {' | '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=float, default=1.2)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    args = parser.parse_args()
    print(f"{describe_machine()}\n")
    print(
        "| Format | GB | Start | Seconds | Peak memory, GB | Read, GB |\n|---|--:|---|--:|--:|--:|"
    )
    for format in args.formats:
        with tempfile.TemporaryDirectory() as temporary:
            write_data(folder := Path(temporary), format, 10 * args.cap)
            size = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
            for start, steps in (("first", 10), ("second", 20)):
                cells = measure(folder, steps, args.cap)
                print(f"| {format} | {size:.1f} | {start} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
