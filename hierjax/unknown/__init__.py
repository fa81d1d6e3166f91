"""Probabilities for classes that training never saw, at every depth of a hierarchy."""

from hierjax.unknown.examples import Examples, calibration_examples
from hierjax.unknown.fitting import fit_unknown
from hierjax.unknown.model import UnknownModel, unknown_probabilities

__all__ = [
    "Examples",
    "UnknownModel",
    "calibration_examples",
    "fit_unknown",
    "unknown_probabilities",
]
