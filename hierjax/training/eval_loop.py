"""A pass over a task's evaluation examples."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import Examples, evaluation_batches
from hierjax.data.holdout.partition import Partition
from hierjax.evaluation.guarantee import add_guarantee
from hierjax.evaluation.held_out import KeepProbabilities
from hierjax.evaluation.open_world import NOTABLE_SHARE, PLACED, add_open_world, observed_share
from hierjax.evaluation.results import Evaluator, Results
from hierjax.io.progress import progress
from hierjax.models.weights import ModelDef, Weights
from hierjax.training.preemption import StopRequest
from hierjax.training.tasks.task import Task
from hierjax.training.train_step import make_eval_step
from hierjax.unknown import AnyModel, GivenUnknown, UnknownModel, fit_unknown
from hierjax.unknown.model import as_arrays


class EvalLoop:
    """Scores weights on all devices. Every example counts once, and every host gets the result."""

    def __init__(self, task: Task, model_def: ModelDef, config: GradientConfig) -> None:
        self._task, self._threads = task, config.data_threads
        self._step = make_eval_step(task, model_def)
        # A run may be evaluated on devices that do not divide the batch it was trained with.
        per_device = -(-config.batch_size // (config.accumulation * jax.device_count()))
        self._batch_size = per_device * jax.device_count()

    def __call__(
        self,
        replicated: Weights,
        stop: StopRequest,
        evaluator: Evaluator | None = None,
        *,
        unknown: AnyModel | None = None,
        unseen_labels: np.ndarray | None = None,
    ) -> Results | None:
        """The results, or None if a host was asked to stop.

        They keep the model of `unknown` classes. `unseen_labels` replace those of the task's data.
        """
        data = self._task.data
        if unseen_labels is None:
            unseen_labels = getattr(data, "unseen_labels", None)
        evaluator = evaluator or self._task.evaluator()
        evaluator = KeepProbabilities(evaluator, len(data.evaluation), unseen_labels)
        for indices, pending in self._predictions(data.evaluation, replicated, stop, "Evaluating"):
            outputs, stopped = devices.unreplicate(pending)
            if stopped:
                return None
            evaluator.add(indices, _first_rows(outputs, len(indices)))
        results = with_partition(evaluator.result(), data.partition, unknown)
        if placed := getattr(data, "placed", None):
            results.details[PLACED] = placed
        if isinstance(unknown, UnknownModel):
            share = max(unknown.unseen, observed_share(results))
            results.arrays |= as_arrays(unknown._replace(unseen=np.float32(share)))
        for arrays in (results.arrays, results.probabilities):
            if "ids" in arrays and (files := data.evaluation_files):
                arrays["ids"] = np.array(files)[arrays["ids"]]
        return results

    def in_full(self, replicated: Weights, stop: StopRequest) -> Results | None:
        """The results of a finished run, with its model of unknown classes and their metrics."""
        unknown = self.fit_unknown(replicated, stop)
        if (results := self(replicated, stop, unknown=unknown)) is not None:
            add_open_world(results, unknown)
        return results

    def fit_unknown(self, replicated: Weights, stop: StopRequest) -> AnyModel | None:
        """The model of unknown classes for these weights, if the task can have one.

        After a request to stop it is None, and the evaluation that follows meets that request too.
        """
        task: Any = self._task
        if task.signature.kind != "classification":
            return None
        if task.config.unknown is not None:
            return GivenUnknown()
        if (sample := task.data.training_sample()) is None:
            return None
        (examples, groups, share), parts = sample, []
        for indices, pending in self._predictions(examples, replicated, stop, "Known classes"):
            outputs, stopped = devices.unreplicate(pending)
            if stopped or outputs["embeddings"] is None:
                return None
            found = _first_rows((outputs["embeddings"], outputs["labels"]), len(indices))
            parts.append((*found, groups[indices]))
        embeddings, labels, groups = map(np.concatenate, zip(*parts, strict=True))
        model = fit_unknown(
            embeddings, labels, task.hierarchy, groups, is_learned=task.learns_embeddings
        )
        return model and model._replace(unseen=np.float32(share))

    def _predictions(
        self, examples: Examples, weights: Weights, stop: StopRequest, title: str
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yields each batch once the next is under way, so that the devices never wait."""
        hidden = not devices.is_main_host()
        under_way = []
        with (
            evaluation_batches(examples, self._batch_size, threads=self._threads) as batches,
            progress(title, len(examples), "example", is_aside=True, disable=hidden) as bar,
        ):
            for indices, batch in batches:
                under_way.append((indices, self._step(weights, devices.shard(batch), stop.flag)))
                if len(under_way) > 1:
                    yield under_way.pop(0)
                bar.update(len(indices))
        yield from under_way


def with_partition(
    results: Results, partition: Partition, unknown: AnyModel | None = None
) -> Results:
    """Adds what the results' reader, and a comparison with others, must know of the examples.

    Without a fitted model of `unknown` classes, the guarantee counts unseen inputs as wrong.
    """
    arrays, is_modelled = results.arrays, isinstance(unknown, UnknownModel)
    results.notes += partition.notes
    results.details |= {
        "examples_digest": partition.digest or None,
        "unseen_share": 0.0 if is_modelled else partition.unseen_share,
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
    if partition.unseen_share >= NOTABLE_SHARE and "level0/accuracy" in results.metrics:
        overall = (1 - partition.unseen_share) * results.metrics["level0/accuracy"]
        results.metrics |= {"unseen_share": partition.unseen_share, "accuracy_with_unseen": overall}
        how = "Answers allow for those" if is_modelled else "The guarantee counts those as wrong"
        results.notes.append(
            f"{partition.unseen_share:.1%} of the examples are alone in their class, so about as "
            f"many new inputs will be of unseen classes. {how}. With them, expect an accuracy of "
            f"{overall:.1%}; the other metrics are for known classes."
        )
    return results


def _first_rows(outputs: Any, count: int) -> Any:
    return jax.tree.map(lambda array: array[:count], outputs)
