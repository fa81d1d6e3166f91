"""One pass over a task's evaluation examples."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import Examples, evaluation_batches
from hierjax.evaluation.open_world import add_open_world, observed_share
from hierjax.evaluation.results import Evaluator, Results
from hierjax.io.progress import progress
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.preemption import StopRequest
from hierjax.training.provenance import add_partition
from hierjax.training.tasks.task import Task
from hierjax.training.train_step import make_eval_step
from hierjax.unknown import AnyModel, UnknownModel
from hierjax.unknown.model import as_arrays


class EvaluationStopped(Exception):
    """A host was asked to stop. Every host raises this at the same batch."""


class EvalLoop:
    """Scores replicated weights on all devices. Every host gets the same results."""

    def __init__(
        self, task: Task, model_def: ModelDef, config: GradientConfig, stop: StopRequest
    ) -> None:
        self._task, self._threads, self._stop = task, config.data_threads, stop
        self._step = make_eval_step(task, model_def)
        # A run may be evaluated on devices that do not divide the batch it was trained with.
        per_device = math.ceil(config.batch_size / (config.accumulation * jax.device_count()))
        self._batch_size = per_device * jax.device_count()

    def __call__(
        self, weights: Weights, evaluator: Evaluator | None = None, unknown: AnyModel | None = None
    ) -> Results:
        """The results of `evaluator`, by default the task's. They store the model `unknown`."""
        data, evaluator = self._task.data, evaluator or self._task.evaluator()
        for indices, outputs in self._predictions(weights, data.evaluation, "Evaluating"):
            evaluator.add(indices, outputs)
        add_partition(results := evaluator.result(), data.partition, unknown)
        if isinstance(unknown, UnknownModel):
            share = max(unknown.unseen, observed_share(results))
            results.arrays |= as_arrays(unknown._replace(unseen=np.float32(share)))
        for arrays in (results.arrays, results.probabilities):
            if "ids" in arrays and (files := data.evaluation_files):
                arrays["ids"] = np.array(files)[arrays["ids"]]
        return results

    def final(self, weights: Weights) -> Results:
        """The results of a finished run, with its model of unseen classes and their metrics."""
        unknown = self.fit_unknown(weights)
        add_open_world(results := self(weights, unknown=unknown), unknown)
        return results

    def fit_unknown(self, weights: Weights) -> AnyModel | None:
        return self._task.fit_unknown(functools.partial(self._predictions, weights))

    def _predictions(
        self, weights: Weights, examples: Examples, title: str
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yields each batch once the next one is queued, so that the devices never wait."""
        hidden, queue = not devices.is_main_host(), []
        with (
            evaluation_batches(examples, self._batch_size, threads=self._threads) as batches,
            progress(title, len(examples), "example", is_aside=True, disable=hidden) as bar,
        ):
            for indices, batch in batches:
                queue.append((indices, self._step(weights, devices.shard(batch), self._stop.flag)))
                if len(queue) > 1:
                    yield _fetch(*queue.pop(0))
                bar.update(len(indices))
        yield from (_fetch(*item) for item in queue)


def _fetch(indices: np.ndarray, pending: tuple[object, jax.Array]) -> tuple[np.ndarray, object]:
    """Waits for a step, and drops the padding from its outputs."""
    outputs, is_stopped = devices.unreplicate(pending)
    if is_stopped:
        raise EvaluationStopped
    return indices, jax.tree.map(lambda array: array[: len(indices)], outputs)
