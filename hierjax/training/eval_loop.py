"""A pass over a task's evaluation examples."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import evaluation_batches
from hierjax.data.holdout.partition import Partition
from hierjax.evaluation.guarantee import add_guarantee
from hierjax.evaluation.held_out import KeepProbabilities
from hierjax.evaluation.results import Evaluator, Results
from hierjax.io.progress import progress
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.preemption import StopRequest
from hierjax.training.tasks.task import Task
from hierjax.training.train_step import make_eval_step

_NOTABLE_SHARE = 0.001


class EvalLoop:
    """Scores weights on all devices. Every example counts once, and every host gets the result."""

    def __init__(self, task: Task, model_def: ModelDef, config: GradientConfig) -> None:
        self._task, self._threads = task, config.data_threads
        self._step = make_eval_step(task, model_def)
        # A run may be evaluated on devices that do not divide the batch it was trained with.
        per_device = -(-config.batch_size // (config.accumulation * jax.device_count()))
        self._batch_size = per_device * jax.device_count()

    def __call__(
        self, replicated: Weights, stop: StopRequest, evaluator: Evaluator | None = None
    ) -> Results | None:
        """The results, or None if a host was asked to stop."""
        count = len(self._task.data.evaluation)
        evaluator = KeepProbabilities(evaluator or self._task.evaluator(), count)
        for indices, pending in self._predictions(replicated, stop):
            outputs, stopped = devices.unreplicate(pending)
            if stopped:
                return None
            evaluator.add(indices, _first_rows(outputs, len(indices)))
        results = with_partition(evaluator.result(), self._task.data.partition)
        for arrays in (results.arrays, results.probabilities):
            if "ids" in arrays and (files := self._task.data.evaluation_files):
                arrays["ids"] = np.array(files)[arrays["ids"]]
        return results

    def _predictions(self, weights: Weights, stop: StopRequest) -> Iterator[tuple[np.ndarray, Any]]:
        """Yields each batch once the next is under way, so that the devices never wait."""
        examples = self._task.data.evaluation
        hidden = not devices.is_main_host()
        under_way = []
        with (
            evaluation_batches(examples, self._batch_size, threads=self._threads) as batches,
            progress("Evaluating", len(examples), "example", is_aside=True, disable=hidden) as bar,
        ):
            for indices, batch in batches:
                under_way.append((indices, self._step(weights, devices.shard(batch), stop.flag)))
                if len(under_way) > 1:
                    yield under_way.pop(0)
                bar.update(len(indices))
        yield from under_way


def with_partition(results: Results, partition: Partition) -> Results:
    """Adds what the results' reader, and a comparison with others, must know of the examples."""
    arrays = results.arrays
    results.notes += partition.notes
    results.details |= {
        "examples_digest": partition.digest or None,
        "unseen_share": partition.unseen_share,
    }
    rows = np.argsort(partition.evaluation)  # A detector's images are scored in the data's order.
    if "indices" in arrays:  # A hold-out's examples are known by their position in the data.
        rows = arrays["indices"]
        arrays["ids"] = partition.evaluation[rows]
    if results.probabilities:
        results.probabilities["ids"] = partition.evaluation[results.probabilities["ids"]]
    distinct, groups = np.unique(partition.groups[rows], return_inverse=True)
    if len(distinct) < len(rows):
        arrays["groups"] = groups.astype(np.int32)
    if partition.is_copy.any():
        arrays["is_copy"] = partition.is_copy[rows]
    if "steps/rows" in arrays and ({"groups", "is_copy"} & arrays.keys() or partition.unseen_share):
        add_guarantee(results, results.details["accuracy"])
    if partition.unseen_share >= _NOTABLE_SHARE and "level0/accuracy" in results.metrics:
        overall = (1 - partition.unseen_share) * results.metrics["level0/accuracy"]
        results.metrics |= {"unseen_share": partition.unseen_share, "accuracy_with_unseen": overall}
        results.notes.append(
            f"{partition.unseen_share:.1%} of the examples are alone in their class, so about as "
            "many new inputs will be of classes that training lacks. The guarantee counts those as "
            f"wrong. The other metrics are for known classes; over all inputs, expect an accuracy "
            f"of {overall:.1%}."
        )
    return results


def _first_rows(outputs: Any, count: int) -> Any:
    return jax.tree.map(lambda array: array[:count], outputs)
