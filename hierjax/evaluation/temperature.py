"""Temperature scaling (Guo et al., 2017), for an overconfident or underconfident model."""

import functools
import logging
import math
import numbers
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from hierjax.answering import HeldOut
from hierjax.errors import InputError, warn
from hierjax.evaluation.results import Evaluator, Results

FIT = "fit"
_MAX_FITTED = 1000  # Enough to fit a single parameter.
_MIN_FITTED = 10
_RANGE = (0.02, 50.0)

_log = logging.getLogger("hierjax")


def check_temperature(temperature: object, name: str = "temperature") -> None:
    is_number = isinstance(temperature, numbers.Real) and 0 < float(temperature) < math.inf
    if not is_number and temperature != FIT:
        raise InputError(f"{name} is a number above 0, or {FIT!r}, not {temperature!r}.")


def fitted_on(held_out: HeldOut, scores: str) -> tuple[float, HeldOut]:
    """Fits a temperature on some of the examples, and returns it with the other examples."""
    aside = _set_aside(np.flatnonzero(held_out.labels < held_out.probs.shape[1]))
    logits = _logits(held_out.probs[aside], "probs", scores)
    temperature = _fit_temperature(logits, held_out.labels[aside], scores)
    _log.info("The logits are divided by a temperature of %.4g.", temperature)
    return temperature, held_out.take(np.setdiff1d(np.arange(len(held_out.labels)), aside))


def _set_aside(usable: np.ndarray) -> np.ndarray:
    if (count := min(len(usable) // 4, _MAX_FITTED)) < _MIN_FITTED:
        raise InputError(
            f"Fitting a temperature takes at least {4 * _MIN_FITTED} labelled examples, and "
            f"there are {len(usable)}."
        )
    return np.random.default_rng(0).choice(usable, count, replace=False)


def rescaled(values: np.ndarray, form: str, temperature: float, scores: str) -> np.ndarray:
    """The probabilities at a temperature, from the `form` "logits" or "probs"."""
    from scipy import special

    logits = _logits(values, form, scores) / temperature
    with np.errstate(invalid="ignore"):  # The caller names the example that has a NaN.
        probs = special.expit(logits) if scores == "sigmoid" else special.softmax(logits, axis=-1)
    return probs.astype(np.float32)


def _logits(values: np.ndarray, form: str, scores: str) -> np.ndarray:
    if form == "logits":
        return values.astype(np.float64)
    probs = np.clip(np.asarray(values, np.float64), 0, 1)
    with np.errstate(divide="ignore"):
        return np.log(probs) - (np.log1p(-probs) if scores == "sigmoid" else 0)


def _fit_temperature(logits: np.ndarray, labels: np.ndarray, scores: str) -> float:
    """The temperature that maximises the likelihood of the labels [n]."""
    from scipy import optimize, special

    is_label = np.arange(logits.shape[1]) == labels[:, None]
    if scores == "sigmoid":
        logits = np.where(is_label, logits, -logits)
    # No temperature moves a probability that was rounded to 0 or 1.
    is_used = np.isfinite(logits if scores == "sigmoid" else logits[is_label])

    def loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        if scores == "sigmoid":
            return -special.log_expit(scaled[is_used]).sum()
        return -special.log_softmax(scaled, axis=1)[is_label][is_used].sum()

    if scores == "softmax" and not is_used.all():
        warn(
            f"The labels of {np.sum(~is_used):,} of {len(labels):,} examples have a probability of "
            "0, which no temperature can raise. Give logits, or probabilities with more digits."
        )
    found = optimize.minimize_scalar(loss, bounds=np.log(_RANGE), method="bounded")
    return math.exp(found.x) if is_used.any() else 1.0


class TemperatureScaling:
    """Hands an evaluator a classifier's scores at a temperature.

    Args:
      evaluator: Such as a `ClassificationEvaluator`.
      temperature: A number, or "fit". That sets a random quarter of the examples aside, at most
        1,000, which then count in no metric. Until then the scores wait in a temporary file.
      scores: "softmax" or "sigmoid", as for the evaluator.
    """

    def __init__(
        self, evaluator: Evaluator, temperature: float | str = FIT, *, scores: str = "softmax"
    ) -> None:
        check_temperature(temperature)
        self._evaluator, self._temperature, self._scores = evaluator, temperature, scores
        self._waiting: list[tuple[np.ndarray, np.ndarray, str]] = []
        self._fittable: list[np.ndarray] = []

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def add(self, indices: ArrayLike, outputs: Mapping[str, ArrayLike]) -> None:
        """Takes a batch of "labels" [n], and "probs" or "logits" [n, K]."""
        form = "logits" if "logits" in outputs else "probs"
        if np.ndim(outputs.get(form, ())) != 2 or np.ndim(outputs["labels"]) != 1:
            raise InputError("A temperature needs scores for all classes, and one label each.")
        indices, labels, values = map(np.asarray, (indices, outputs["labels"], outputs[form]))
        if isinstance(self._temperature, str):
            np.save(self._file, values.astype(np.float32))
            self._waiting.append((indices, labels, form))
            self._fittable.append(indices[(labels >= 0) & (labels < values.shape[1])])
        else:
            probs = rescaled(values, form, self._temperature, self._scores)
            self._evaluator.add(indices, {"probs": probs, "labels": labels})

    def result(self) -> Results:
        temperature, how = self._fit() if self._waiting else (self._temperature, "")
        results = self._evaluator.result()
        results.metrics["temperature"] = float(temperature)
        results.notes.append(f"The logits were divided by a temperature of {temperature:.4g}{how}.")
        return results

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        self._file.seek(0)
        for indices, labels, form in self._waiting:
            yield indices, labels, _logits(np.load(self._file), form, self._scores)

    def _fit(self) -> tuple[float, str]:
        """Fits the temperature on some examples, and hands the evaluator the others."""
        with self._file:
            aside, parts = _set_aside(np.sort(np.concatenate(self._fittable))), []
            for indices, labels, logits in self._batches():
                rows = np.isin(indices, aside) & (labels >= 0)
                parts.append((logits[rows], labels[rows]))
            logits, labels = map(np.concatenate, zip(*parts, strict=True))
            temperature = _fit_temperature(logits, labels, self._scores)
            for indices, labels, logits in self._batches():
                probs = rescaled(logits, "logits", temperature, self._scores)
                scored = np.where(np.isin(indices, aside), -1, labels)
                self._evaluator.add(indices, {"probs": probs, "labels": scored})
        return temperature, f", fitted on {len(aside):,} examples that count in no metric"
