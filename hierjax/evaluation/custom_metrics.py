"""The metrics that a config adds to an evaluation."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np

from hierjax.errors import InputError
from hierjax.evaluation.registry import built_in_metrics
from hierjax.evaluation.results import Evaluator, Results
from hierjax.hierarchy import Hierarchy
from hierjax.settings.parts import Part, call_part

Outputs = Mapping[str, np.ndarray]


def check_custom_metrics(
    metrics: Mapping[str, Part], kind: str, labels: np.ndarray, hierarchy: Hierarchy
) -> None:
    """Tries each metric on a batch's labels, so that a mistake shows before training.

    `kind` is that of the results, whose built-in metrics keep their names.
    """
    _check_names(metrics, kind, hierarchy)
    shape = (*(labels.shape[:-1] if _is_multi_hot(labels) else labels.shape), hierarchy.num_classes)
    for name, metric in metrics.items():
        _totals(name, metric, np.full(shape, 1 / shape[-1], np.float32), labels, hierarchy)


class WithCustomMetrics:
    """An evaluator whose results also hold the mean of each metric.

    `check` is given the probabilities of the first batch.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        metrics: Mapping[str, Part],
        hierarchy: Hierarchy,
        check: Callable[[np.ndarray], None],
    ) -> None:
        self._evaluator, self._metrics, self._hierarchy = evaluator, metrics, hierarchy
        self._check = check
        self._indices: list[np.ndarray] = []
        self._totals: dict[str, list[np.ndarray]] = {name: [] for name in metrics}

    def add(self, indices: np.ndarray, outputs: Outputs) -> None:
        if not self._indices:
            self._check(outputs["probs"])
        self._evaluator.add(indices, outputs)
        self._indices.append(indices)
        for name, metric in self._metrics.items():
            found = _totals(name, metric, outputs["probs"], outputs["labels"], self._hierarchy)
            self._totals[name].append(found)

    def result(self) -> Results:
        results = self._evaluator.result()
        _check_names(self._metrics, results.kind, self._hierarchy)
        row_of = np.argsort(np.concatenate(self._indices))
        for name, parts in self._totals.items():
            sums, counts, undefined = np.concatenate(parts)[row_of].T
            key = f"custom/{name}"  # The bare name may be another array's, as "confidence" is.
            results.details.setdefault("custom_metrics", {})[name] = key
            with np.errstate(invalid="ignore"):
                results.metrics[name] = float(sums.sum() / counts.sum())
                results.arrays[key] = (sums / counts)[results.arrays["indices"]]
            if undefined.any():
                results.notes.append(f"{name} leaves out {undefined.sum():,.0f} value(s) of NaN.")
        return results


def _check_names(metrics: Mapping[str, Part], kind: str, hierarchy: Hierarchy) -> None:
    for name in metrics:
        if not isinstance(name, str) or name in built_in_metrics(kind, len(hierarchy.levels)):
            raise InputError(f"config.metrics has {name!r}, which is taken. Choose another name.")


def _is_multi_hot(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "f"


def _totals(
    name: str, metric: Part, probs: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy
) -> np.ndarray:
    """For each example, the sum of its values, their number, and how many more are NaN."""
    counted = np.ones(probs.shape[:-1], bool)
    if not _is_multi_hot(labels):  # A metric sees classes only: no -1, and no inner node.
        counted = (labels >= 0) & (labels < hierarchy.num_classes)
        labels = np.where(counted, labels, 0)
    values = call_part(
        f"metrics.{name}", metric, jnp.asarray(probs), jnp.asarray(labels), hierarchy
    )
    if (
        not hasattr(values, "__len__")
        or isinstance(values, dict)
        or np.shape(values) != counted.shape
    ):
        found = f"the shape {values.shape}" if hasattr(values, "shape") else repr(values)[:80]
        raise InputError(
            f"config.metrics[{name!r}] must give one value per label, of shape {counted.shape}, "
            f"but gives {found}."
        )
    values = np.asarray(values, np.float64)
    undefined = counted & np.isnan(values)
    columns = np.where(counted & ~undefined, values, 0), counted & ~undefined, undefined
    return np.stack([column.reshape(len(probs), -1).sum(1) for column in columns], axis=1)
