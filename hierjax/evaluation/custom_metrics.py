"""What a config adds to an evaluation: custom metrics, and the probabilities themselves."""

import warnings
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from hierjax.errors import InputError, warn
from hierjax.evaluation.registry import built_in_metrics
from hierjax.evaluation.results import Evaluator, Results
from hierjax.hierarchy import Hierarchy
from hierjax.settings.parts import Part, call_part, is_from_custom_code

# Numbers of probabilities, of four bytes each.
_BATCHED_ABOVE = 2**28
_MAX_HELD = 2**30
_MAX_TRIED = 2**22


def check_custom_metrics(
    metrics: Mapping[str, Part],
    kind: str,
    labels: np.ndarray,
    hierarchy: Hierarchy,
    *,
    count: int = 0,
    save_probabilities: bool = False,
) -> None:
    """Tries each metric on made-up examples, so that a mistake shows before training.

    `kind` is that of the results, whose built-in metrics keep their names. `labels` are a batch's,
    and the other arguments are those of `WithCustomMetrics`.
    """
    _check_names(metrics, kind, hierarchy)
    batched = _batched_metrics(metrics, labels, hierarchy, count, save_probabilities)
    for name in (name for name in metrics if name not in batched):
        trial = _made_up(labels.ravel() if _is_per_pixel(labels) else labels, hierarchy)
        if isinstance(found := _tried(name, metrics[name], *trial, hierarchy), Exception):
            warn(
                f"config.metrics[{name!r}] fails on made-up examples with {found!r:.200}. "
                "Training goes on, since it may work on the real ones."
            )


class WithCustomMetrics:
    """An evaluator whose results also hold each custom metric.

    A metric is called once, with all the labels that are classes. Only one that gives a value per
    label is called batch by batch, where the labels are pixels or the probabilities exceed 1 GiB.

    Args:
      evaluator: It gives the built-in metrics.
      metrics: `config.metrics`.
      hierarchy: What the metrics are given.
      check: Checks the probabilities of the first batch.
      count: How many examples will come, which decides whether they fit in memory.
      save_probabilities: Whether the results keep the probabilities.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        metrics: Mapping[str, Part],
        hierarchy: Hierarchy,
        check: Callable[[np.ndarray], None],
        *,
        count: int = 0,
        save_probabilities: bool = False,
    ) -> None:
        self._evaluator, self._metrics, self._hierarchy = evaluator, metrics, hierarchy
        self._check, self._count, self._save = check, count, save_probabilities
        self._indices: list[np.ndarray] = []
        self._held: list[tuple[np.ndarray, np.ndarray]] = []
        self._batched: dict[str, list[np.ndarray]] = {}

    def add(self, indices: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        probs, labels, hierarchy = outputs["probs"], outputs["labels"], self._hierarchy
        if not self._indices:
            self._check(probs)
            names = _batched_metrics(self._metrics, labels, hierarchy, self._count, self._save)
            self._batched = {name: [] for name in names}
        self._evaluator.add(indices, outputs)
        self._indices.append(indices)
        if self._save or len(self._batched) < len(self._metrics):
            self._held.append((probs, labels))
        for name, totals in self._batched.items():
            counted = _counted(labels, hierarchy)
            classes = labels if _is_multi_hot(labels) else np.where(counted, labels, 0)
            values = _call(name, self._metrics[name], probs, classes, hierarchy)
            totals.append(_totals(np.broadcast_to(values, counted.shape)[counted], counted))

    def result(self) -> Results:
        results, hierarchy = self._evaluator.result(), self._hierarchy
        _check_names(self._metrics, results.kind, hierarchy)
        indices = np.concatenate(self._indices)
        if self._held:
            probs, labels = map(np.concatenate, zip(*self._held, strict=True))
            self._held, counted = [(probs, labels)], _counted(labels, hierarchy)
        for name, metric in self._metrics.items():
            key = f"custom/{name}"  # The bare name may be another array's, as "confidence" is.
            results.details.setdefault("custom_metrics", {})[name] = key
            if name in self._batched:
                totals = np.concatenate(self._batched[name])
            elif not counted.any():
                totals = _totals(np.zeros(0), counted)
            elif (values := _call(name, metric, probs[counted], labels[counted], hierarchy)).ndim:
                totals = _totals(values, counted)
            else:
                results.metrics[name] = float(values)
                continue
            sums, counts, undefined = totals[np.argsort(indices)].T
            with np.errstate(invalid="ignore"):
                results.metrics[name] = float(sums.sum() / counts.sum())
                results.arrays[key] = (sums / counts)[results.arrays["indices"]]
            if undefined.any():
                results.notes.append(f"{name} leaves out {undefined.sum():,.0f} value(s) of NaN.")
        if self._save:
            results.probabilities = {
                "ids": indices,
                "probs": probs,
                "labels": np.array([*hierarchy.names, ""])[labels] if labels.ndim == 1 else labels,
                "classes": np.array(hierarchy.classes),
            }
        return results


def _check_names(metrics: Mapping[str, Part], kind: str, hierarchy: Hierarchy) -> None:
    for name in metrics:
        if not isinstance(name, str) or name in built_in_metrics(kind, len(hierarchy.levels)):
            raise InputError(f"config.metrics has {name!r}, which is taken. Choose another name.")


def _batched_metrics(
    metrics: Mapping[str, Part], labels: np.ndarray, hierarchy: Hierarchy, count: int, save: bool
) -> list[str]:
    """The metrics to call batch by batch. It refuses to hold too much in memory for the others."""
    size, batched = count * _counted(labels, hierarchy)[0].size * hierarchy.num_classes, []
    if metrics and (_is_per_pixel(labels) or size > _BATCHED_ABOVE):
        trial = _made_up(labels, hierarchy)
        tried = {name: _tried(name, metric, *trial, hierarchy) for name, metric in metrics.items()}
        batched = [name for name, x in tried.items() if isinstance(x, np.ndarray) and x.ndim]
    needing_all = [f"config.metrics[{name!r}]" for name in metrics if name not in batched]
    needing_all += ["config.save_probabilities"] if save else []
    if needing_all and size > _MAX_HELD:
        raise InputError(
            f"{needing_all[0]} needs all {size / 2**28:,.1f} GiB of probabilities in memory, and "
            f"the limit is {_MAX_HELD >> 28} GiB. Evaluate on fewer examples. A metric that gives "
            "one value per label has no limit."
        )
    return batched


def _is_multi_hot(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "f"


def _is_per_pixel(labels: np.ndarray) -> bool:
    return labels.ndim > 1 and not _is_multi_hot(labels)


def _counted(labels: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """Which labels a metric sees: neither -1 nor inner nodes."""
    if _is_multi_hot(labels):
        return np.ones(labels.shape[:-1], bool)
    return (labels >= 0) & (labels < hierarchy.num_classes)


def _made_up(like: np.ndarray, hierarchy: Hierarchy) -> tuple[np.ndarray, np.ndarray]:
    """Random probabilities, and labels of the form of `like` with every class, if that is cheap."""
    classes, one = hierarchy.num_classes, _counted(like, hierarchy)[0]
    rows = max(min(max(4 * classes, 64) // one.size, _MAX_TRIED // (one.size * classes)), 2)
    labels = np.resize(np.arange(classes), (rows, *one.shape))
    one_hot = labels[..., None] == np.arange(classes)
    scores = np.exp(2 * np.random.default_rng(0).standard_normal(one_hot.shape, np.float32))
    labels = one_hot if _is_multi_hot(like) else labels
    return scores / scores.sum(-1, keepdims=True), labels.astype(like.dtype)


def _tried(
    name: str, metric: Part, probs: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy
) -> np.ndarray | Exception:
    """The metric's values, or its error if that may be the fault of made-up examples."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _call(name, metric, probs, labels, hierarchy)
    except (ValueError, TypeError, IndexError, ArithmeticError, AssertionError) as error:
        if not is_from_custom_code(error):
            raise
        return error


def _call(
    name: str, metric: Part, probs: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy
) -> np.ndarray:
    """One number, or one for each label."""
    found = call_part(f"metrics.{name}", metric, jnp.asarray(probs), jnp.asarray(labels), hierarchy)
    try:  # A tuple is several results, however many labels there are.
        values = np.asarray(None if isinstance(found, tuple) else found)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "biufV" or values.shape not in ((), probs.shape[:-1]):
        is_array = isinstance(found, np.ndarray | jax.Array)
        given = f"the shape {found.shape}" if is_array else f"a {type(found).__name__}"
        raise InputError(
            f"config.metrics[{name!r}] must give one number, or one value per label, of shape "
            f"{probs.shape[:-1]}, but gives {given}."
        )
    return values.astype(np.float64)


def _totals(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each example, the sum of its values, their number, and how many more are NaN.

    `values` has one for each label that is `counted`.
    """
    rows, undefined = np.nonzero(counted)[0], np.isnan(values)
    columns = np.where(undefined, 0, values), ~undefined, undefined
    return np.stack([np.bincount(rows, column, len(counted)) for column in columns], axis=1)
