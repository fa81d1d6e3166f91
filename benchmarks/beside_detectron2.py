"""A training step and inference of both detectors beside Detectron2's, on the same cores.

python -m benchmarks.beside_detectron2 ENVIRONMENT [--profile]

ENVIRONMENT holds Detectron2: `make compare` sets up .venv/peers. Both sides have the same made-up
weights and two made-up images of 512 x 384, the paper's counts of proposals and one level.
"""

import argparse
import collections
import functools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.harness import describe_machine, side_by_side
from hierjax import devices
from hierjax.data.batches import BatchRequest
from hierjax.models.weights import ModelDef
from hierjax.training.preemption import StopRequest
from hierjax.training.train_step import create_train_state, make_eval_step, make_train_step
from tests.compare.our_detectors import create_task, write_data


def our_calls(folder: Path, detector: str) -> dict[str, Callable[[], Any]]:
    task = create_task(folder, detector, "timed")
    config, model_def = task.config, ModelDef(task.create_model)
    config.optimizer.learning_rate = 0.0  # So that every round does the same work.
    weights = model_def.zeros() | task.starting_weights()[0]
    state = devices.replicate(jax.device_get(create_train_state(model_def, weights, config)))
    batch = task.data.train.load(BatchRequest(np.arange(2)))
    batch, stop = devices.shard(batch | {"position": np.arange(2)}), StopRequest().flag
    update = make_train_step(task, model_def, config)

    def train() -> Any:
        nonlocal state
        state, _ = update(state, batch, stop)
        return state

    predict = make_eval_step(task, model_def)
    return {
        "train": train,
        "predict": functools.partial(predict, devices.replicate(weights), batch, stop),
    }


def print_profile(call: Callable[[], Any], folder: Path) -> None:
    """The share of the time in each kind of XLA operation."""
    with jax.profiler.trace(folder):
        jax.block_until_ready(call())
    profile = jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb"))))
    time: collections.Counter[str] = collections.Counter()
    for line in (line for plane in profile.planes for line in plane.lines):
        for event in line.events:
            kind = event.name.partition(".")[0]
            if "hlo_op" in dict(event.stats) and kind not in ("while", "cond", "conditional"):
                time[kind] += event.duration_ns
    print("   ", *(f"{kind} {ns / time.total():.0%}," for kind, ns in time.most_common(5)))


def compare(environment: Path, folder: Path, detector: str, rounds: int, profile: bool) -> None:
    write_data(folder / "data/train")
    module = "tests.compare.detectron2_side"
    command = [environment / "bin/python", "-m", module, folder, detector, "timed"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def theirs(work: str) -> None:
            worker.stdin.write(f"{work}\n".encode())
            worker.stdin.flush()
            assert worker.stdout.readline() == b"done\n"

        assert worker.stdout.readline() == b"ready\n"
        for work, ours in our_calls(folder, detector).items():
            calls = {"ours": ours, "theirs": functools.partial(theirs, work)}
            here, there = side_by_side(calls, rounds=rounds).values()
            print(f"{detector}, {work}: {here:.2f} s against {there:.2f} s, {here / there:.2f}x")
            if profile:
                print_profile(ours, folder / work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("--detectors", nargs="+", default=["retinanet", "faster_rcnn"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="say where our time goes")
    args = parser.parse_args()
    print(describe_machine())
    for detector in args.detectors:
        with tempfile.TemporaryDirectory() as folder:
            compare(args.environment, Path(folder), detector, args.rounds, args.profile)


if __name__ == "__main__":
    main()
