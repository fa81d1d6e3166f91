"""Sentences on what would help a classifier. Each needs clear evidence of its cause."""

from collections.abc import Iterator

import numpy as np

from hierjax.evaluation.intervals import design_effect
from hierjax.evaluation.registry import TEMPERATURE
from hierjax.evaluation.results import Results
from hierjax.report import guaranteed

_STANDARD_ERRORS = 3
_NOTABLE_GAP = 0.05
_RARER_BY = 3


def sentences(results: Results) -> Iterator[str]:
    yield from _balanced_answers(results)
    yield from _class_weights(results)
    if results.details.get("scores") == "softmax" and results.value(TEMPERATURE) is None:
        yield from _temperature(results)


def _is_clear(results: Results, gap: float, standard_error: float) -> bool:
    return bool(gap > _STANDARD_ERRORS * standard_error * np.sqrt(design_effect(results)))


def _balanced_answers(results: Results) -> Iterator[str]:
    labels, outcomes = results.arrays["labels"], guaranteed.outcomes(results)
    is_counted = outcomes.is_scored & (labels < results.hierarchy.num_classes)
    if not is_counted.any():
        return
    labels, is_wrong = labels[is_counted], outcomes.is_wrong[is_counted]
    weights = 1 / np.bincount(labels)[labels]
    weights /= weights.sum()
    by_class, overall = weights @ is_wrong, is_wrong.mean()
    spread = np.sqrt(overall * (1 - overall) * np.square(weights - 1 / len(weights)).sum())
    if by_class > 1.25 * overall and _is_clear(results, by_class - overall, spread):
        yield (
            f"Rare classes fare worse: on average over classes, {by_class:.1%} of those answers "
            "are wrong. `predict --balanced` keeps the promise on that average."
        )


def _class_weights(results: Results) -> Iterator[str]:
    """Class weights help if rare classes are missed more often, and are predicted too seldom."""
    count, arrays = results.hierarchy.num_classes, results.arrays
    is_class = arrays["labels"] < count
    labels, answers = arrays["labels"][is_class], arrays["predicted"][is_class]
    sizes = arrays.get("training_counts", np.bincount(labels, minlength=count))
    is_rare = (sizes > 0) & (_RARER_BY * sizes <= sizes @ sizes / max(sizes.sum(), 1))
    rare, others = ((answers == labels)[is_rare[labels] == wanted] for wanted in (True, False))
    if not (len(rare) and len(others)):
        return
    gap, overall = others.mean() - rare.mean(), np.mean(answers == labels)
    spread = np.sqrt(overall * (1 - overall) * (1 / len(rare) + 1 / len(others)))
    is_neglected = np.isin(answers, np.flatnonzero(is_rare)).sum() < (1 - _NOTABLE_GAP) * len(rare)
    if gap > _NOTABLE_GAP and is_neglected and _is_clear(results, gap, spread):
        setting = "config.balance_classes in a network, or class_weight='balanced' in an estimator"
        yield (
            f"It neglects the rare classes ({is_rare.sum():,} of {count:,}): it gets "
            f"{rare.mean():.0%} of their examples right, and {others.mean():.0%} of the others. "
            f"Class weights should help them: {setting}."
        )


def _temperature(results: Results) -> Iterator[str]:
    is_class = results.arrays["labels"] < results.hierarchy.num_classes
    confidence = results.arrays["confidence"][is_class]
    is_right = 1 - results.arrays["top1_error"][is_class]
    gaps = confidence - is_right
    gap, spread = abs(gaps.mean()), np.sqrt(np.mean(confidence * (1 - confidence)) / len(gaps))
    if gap > _NOTABLE_GAP and _is_clear(results, gap, max(spread, 1 / len(gaps))):
        yield (
            f"It is {'over' if gaps.mean() > 0 else 'under'}confident: its best class has a mean "
            f"probability of {confidence.mean():.0%}, and is right for {is_right.mean():.0%}. "
            "Temperature scaling should help: `predict --temperature fit`."
        )
