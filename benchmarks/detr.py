"""DETR's inference beside that of `transformers` on PyTorch, in seconds an image.

python -m benchmarks.detr PYTHON [--profile]

PYTHON is an interpreter that has torch, timm and transformers. It needs no data.
"""

import argparse
import functools
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from flax import nnx

import hierjax as hj
from benchmarks.beside_detectron2 import print_profile
from benchmarks.harness import describe_machine, side_by_side
from hierjax.models.weights import ModelDef
from hierjax.training import load_config

SIZES = ((640, 480), (1066, 800))

# For each line of its input, it runs one image of that width and height.
PYTORCH = """
import sys, torch, transformers
transformers.logging.set_verbosity_error()
load = transformers.DetrForObjectDetection.from_pretrained
model = load(sys.argv[1], use_pretrained_backbone=False).eval()
print("torch", torch.__version__, flush=True)
for line in sys.stdin:
    width, height = map(int, line.split())
    with torch.inference_mode():
        model(torch.ones(1, 3, height, width))
    print(flush=True)
"""


def main(python: str, profile: bool) -> None:
    part = load_config("detr").model

    def create(rngs: nnx.Rngs) -> nnx.Module:
        return part(hj.load_hierarchy("coco"), rngs)

    model_def = ModelDef(create)
    forward = jax.jit(lambda weights, *inputs: model_def.merge(weights)(*inputs))
    weights = jax.device_put(model_def.loaded)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-c", PYTORCH, part.weights], **pipes) as pytorch:
        print(f"{describe_machine()}, {pytorch.stdout.readline()}")

        def theirs(width: int, height: int) -> None:
            print(width, height, file=pytorch.stdin, flush=True)
            if not pytorch.stdout.readline():
                raise SystemExit("PyTorch has stopped.")

        for width, height in SIZES:
            image = np.random.default_rng(0).integers(0, 256, (1, height, width, 3), np.uint8)
            ours = functools.partial(forward, weights, image, np.float32([[width, height]]))
            calls = {"ours": ours, "theirs": functools.partial(theirs, width, height)}
            here, there = side_by_side(calls, rounds=5).values()
            print(f"{width} x {height}: {here:.2f} s against {there:.2f} s, {here / there:.2f}x")
            if profile:
                with tempfile.TemporaryDirectory() as folder:
                    print_profile(ours, Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--profile", action="store_true", help="say where our time goes")
    main(**vars(parser.parse_args()))
