"""What a hierarchy adds to a step, what the loop adds to it, and how fast JPEGs are loaded.

python -m benchmarks.training [steps] [loop] [jpeg]

All inputs are bundled or made up.
"""

import dataclasses
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks import made_up
from benchmarks.harness import describe_machine, side_by_side
from hierjax import devices, load_hierarchy
from hierjax.config.classification import ClassificationConfig, ImageDataConfig
from hierjax.config.common import GradientConfig
from hierjax.data.batches import Batch, training_batches
from hierjax.data.images import ImageExamples
from hierjax.io.images.labelled_images import FileImages
from hierjax.models.weights import ModelDef, initial_weights
from hierjax.training import load_config
from hierjax.training.logs import read_log
from hierjax.training.tasks.create import create_task
from hierjax.training.train_step import create_train_state, make_train_step
from hierjax.training.trainer import train


def with_optax_loss(task: Any) -> Any:
    """The same task on optax's flat loss."""

    def cross_entropy(logits: Any, labels: Any, hierarchy: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def focal(logits: Any, labels: Any, hierarchy: Any) -> Any:
        targets = jax.nn.one_hot(labels, logits.shape[-1])
        return optax.sigmoid_focal_loss(logits, targets, alpha=0.25).sum(-1)

    loss = cross_entropy if isinstance(task.config, ClassificationConfig) else focal
    return create_task(dataclasses.replace(task.config, loss=loss), task.hierarchy)


def first_batch(task: Any) -> Batch:
    with training_batches(
        task.data.train, task.config.batch_size, seed=0, steps=range(1)
    ) as batches:
        return next(batches)


def bare_step(task: Any, batch: Batch) -> Callable[[], Any]:
    """A call that takes one more step, on a batch that is already on the devices."""
    config, model_def = task.config, ModelDef(task.create_model)
    create = functools.partial(task.create_model, pretrained=True)
    weights = initial_weights(create, 0, task.starting_weights()[0])
    state = devices.replicate(create_train_state(model_def, weights, config))
    step = make_train_step(task, model_def, config)
    batch, go_on = devices.shard(batch), devices.replicate(np.float32(0))

    def take_step() -> Any:
        nonlocal state
        state, metrics = step(state, batch, go_on)
        return metrics, state.params

    return take_step


def compare_steps(name: str, task: Any, batch: Batch, rounds: int) -> None:
    calls = {"ours": bare_step(task, batch), "flat": bare_step(with_optax_loss(task), batch)}
    ours, flat = side_by_side(calls, rounds=rounds).values()
    print(f"{name}: {ours * 1e3:.1f} ms against {flat * 1e3:.1f} ms flat, ratio {ours / flat:.3f}")


def steps() -> None:
    task = create_task(load_config("quickstart"))
    compare_steps("Small CNN, 64 images of 28 px, 3 levels", task, first_batch(task), 100)

    hierarchy = made_up.tree((1010, 72, 57, 34, 9, 4, 3))  # As iNaturalist 2019's.
    rng = np.random.default_rng(0)
    batch = {
        "inputs": rng.integers(0, 256, (8, 96, 96, 3), np.uint8),
        "labels": rng.integers(0, hierarchy.num_classes, 8, np.int32),
        "position": np.arange(8, dtype=np.int32),
    }
    task = create_task(load_config("inaturalist19"), hierarchy)
    compare_steps("ResNet-18, 8 images of 96 px, 1,010 classes, 7 levels", task, batch, 10)

    task = create_task(load_config("retinanet_coco"), load_hierarchy("coco"))
    count = jax.device_count()
    batch = {
        "images": rng.integers(0, 256, (count, 192, 256, 3), np.uint8),
        "sizes": np.tile(np.float32([256, 192]), (count, 1)),
        "boxes": made_up.clustered_boxes(rng, 8 * count).reshape(count, 8, 4) / 4,
        "labels": rng.integers(0, 80, (count, 8), np.int32),
        "crowd": np.zeros((count, 8), bool),
        "position": np.arange(count, dtype=np.int32),
    }
    compare_steps("RetinaNet-50, 192 px, 80 classes, 3 levels", task, batch, 8)


def compare_loop(name: str, config: GradientConfig, *, rounds: int, length: int) -> None:
    """Bare steps and the loop take turns. The loop's speed is the one in its own log."""
    config.eval_every, config.checkpoint_every, config.log_every = 0, 10**9, length // 2
    config.optimizer.schedule = "constant"
    task = create_task(config)
    take_step = bare_step(task, first_batch(task))
    jax.block_until_ready(take_step())
    bare, looped = [], []
    with tempfile.TemporaryDirectory() as workdir:
        for done in range(rounds):
            start = time.perf_counter()
            for _ in range(length):
                last = take_step()
            jax.block_until_ready(last)
            bare.append((time.perf_counter() - start) / length)
            config.steps = (done + 1) * length
            train(config, workdir, report=False)
            speeds = [row["train/examples_per_second"] for row in read_log(Path(workdir))[-2:]]
            looped.append(statistics.mean(config.batch_size / speed for speed in speeds))
    low, ratio, high = statistics.quantiles(np.divide(looped, bare), n=4)
    ours, alone = statistics.median(looped) * 1e3, statistics.median(bare) * 1e3
    print(f"{name}: {ours:.2f} ms against {alone:.2f} ms bare, ratio {ratio:.3f}", end=" ")
    print(f"(quartiles {low:.3f} and {high:.3f})")


def loop() -> None:
    compare_loop("Loop, small CNN", load_config("quickstart"), rounds=9, length=100)
    rng, config = np.random.default_rng(0), load_config("embeddings")
    labels = rng.choice(load_hierarchy("cifar100").classes, 10_000)
    with tempfile.TemporaryDirectory() as folder:
        config.hierarchy.source, config.data.path = "cifar100", f"{folder}/features.npz"
        np.savez(config.data.path, features=rng.random((10_000, 512), np.float32), labels=labels)
        compare_loop("Loop, linear head", config, rounds=5, length=300)


def jpeg() -> None:
    """One thread, on scikit-learn's two photos at ImageNet's usual size of 500 x 375."""
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for number, photo in enumerate(load_sample_images().images):
            paths.append(f"{folder}/{number}.jpg")
            Image.fromarray(photo).resize((500, 375)).save(paths[-1], quality=90)
        source = FileImages(paths, np.zeros(len(paths), np.int32), ["any"])
        examples = ImageExamples.whole(source, ImageDataConfig())
        start = time.perf_counter()
        with training_batches(examples, 64, seed=0, steps=range(10), threads=1) as batches:
            count = sum(len(batch["inputs"]) for batch in batches)
    print(
        f"JPEG to 224 px random crop: {count / (time.perf_counter() - start):.0f} images/s per core"
    )


if __name__ == "__main__":
    print(describe_machine())
    for part in (steps, loop, jpeg):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
