"""One training step of each full-size config: its memory per device, and its program for a TPU.

python -m benchmarks.models [CONFIG ...] [--dtype bfloat16] [--run]

It needs no data and no weights. Each device gets an eighth of the config's batch. The memory is
what the default device's compiler reserves. The last columns describe the program that `jax.export`
lowers for a TPU and for CUDA, before their compilers fuse anything.
"""

import argparse
import math
import re
import statistics
import time
from typing import Any

import jax
import jax.export
import numpy as np
from flax import nnx

import hierjax as hj
from benchmarks import made_up
from benchmarks.harness import describe_machine
from hierjax import devices
from hierjax.config.parsing import load_config
from hierjax.models.weights import ModelDef, weights_of
from hierjax.training.tasks.create import create_task
from hierjax.training.train_step import create_train_state, make_train_step

CONFIGS = ("inaturalist19", "retinanet_coco", "faster_rcnn_coco")
INAT19 = (1010, 72, 57, 34, 9, 4, 3)
CANVAS, OBJECTS = (800, 1344), 100  # COCO's largest.


def made_up_batch(config: Any, hierarchy: hj.Hierarchy) -> dict[str, np.ndarray]:
    rng, count = np.random.default_rng(0), config.batch_size
    batch = {"position": np.arange(count, dtype=np.int32)}
    if config.task != "detection":
        side = config.data.image_size
        return batch | {
            "inputs": rng.integers(256, size=(count, side, side, 3), dtype=np.uint8),
            "labels": rng.integers(hierarchy.num_classes, size=count, dtype=np.int32),
        }
    return batch | {
        "images": rng.integers(256, size=(count, *CANVAS, 3), dtype=np.uint8),
        "sizes": np.tile(np.float32(CANVAS[::-1]), (count, 1)),
        "scales": np.ones((count, 2), np.float32),
        "boxes": made_up.clustered_boxes(rng, count * OBJECTS).reshape(count, -1, 4).clip(0, 800),
        "labels": rng.integers(hierarchy.num_classes, size=(count, OBJECTS), dtype=np.int32),
        "crowd": np.zeros((count, OBJECTS), bool),
    }


def describe_program(module: str) -> str:
    """Cells for a StableHLO module's scatters, loops and largest array."""

    def megabytes(tensor: str) -> float:
        *shape, kind = tensor.split("x")
        return math.prod(map(int, shape)) * max(int(re.sub(r"\D", "", kind)), 8) / 8e6

    tensor = r"tensor<((?:\d+x)*[a-z]+\d+)>"
    updates = re.findall(rf'(?s)"stablehlo\.scatter".*?{tensor}\) ->', module)
    scattered = max(map(megabytes, updates), default=0)
    largest = max(map(megabytes, set(re.findall(tensor, module))))
    return f"{len(updates)} | {scattered:.1f} | {module.count('stablehlo.while')} | {largest:.0f}"


def measure(name: str, dtype: str, run: bool) -> str:
    config: Any = load_config(name, [f"--config.compute_dtype={dtype}"])
    per_device = config.batch_size // 8
    config.batch_size = per_device * jax.device_count()
    hierarchy = hj.load_hierarchy("coco") if config.task == "detection" else made_up.tree(INAT19)
    task = create_task(config, hierarchy)
    model_def = ModelDef(task.create_model)
    create = jax.jit(lambda: weights_of(task.create_model(nnx.Rngs(0))))
    state = create_train_state(model_def, create() if run else model_def.zeros(), config)
    state, stop = devices.replicate((state, np.float32(0)))
    batch = devices.shard(made_up_batch(config, hierarchy))

    step = make_train_step(task, model_def, config)
    program = jax.export.export(jax.jit(step), platforms=["tpu", "cuda"])(state, batch, stop)
    compiled = step.lower(state, batch, stop).compile()
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    gigabytes, seconds = (held + memory.temp_size_in_bytes) / 1e9, []
    for _ in range(4 * run):
        start = time.perf_counter()
        state, _ = jax.block_until_ready(compiled(state, batch, stop))
        seconds.append(time.perf_counter() - start)
    timed = f"{1e3 * statistics.median(seconds[1:]):,.0f}" if run else ""
    described = describe_program(program.mlir_module())
    return f"| `{name}` | {per_device} | {gigabytes:.1f} | {timed} | {described} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS, metavar="CONFIG")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--run", action="store_true", help="also time the step")
    args = parser.parse_args()
    print(f"{describe_machine()}, {args.dtype}\n")
    print("| Config | Images | GB | ms | Scatters | Largest, MB | Loops | Largest array, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in args.configs:
        print(measure(name, args.dtype, args.run), flush=True)


if __name__ == "__main__":
    main()
