"""Probabilities for classes that training never saw, at every depth of a hierarchy."""

from hierjax.unknown.fitting import fit_unknown
from hierjax.unknown.model import AnyModel, GivenUnknown, UnknownModel, unknown_probabilities
from hierjax.unknown.simulation import Examples, calibration_examples

__all__ = [
    "AnyModel",
    "Examples",
    "GivenUnknown",
    "UnknownModel",
    "calibration_examples",
    "fit_unknown",
    "unknown_probabilities",
]
