"""A classifier's answers at every threshold, and its metrics at a guaranteed accuracy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierjax import calibration
from hierjax.errors import InputError
from hierjax.evaluation.bootstrap import percentile_interval
from hierjax.evaluation.registry import GUARANTEE_METRICS
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.kernels import sets

DEFAULT_ACCURACY = 0.95
_CURVE_THRESHOLDS = np.array([*np.arange(0, 100, 2) / 100, 0.99, 0.995, 0.999, 0.9999])
_RESAMPLES, _MIN_RESAMPLES = 4000, 200
_RESAMPLED_STEPS = 10**7  # Groups are resampled fewer times if they have many steps.


class Steps(NamedTuple):
    """The answers that each example goes through as the threshold rises, up to the root.

    Attributes:
      rows: The example of each step, ascending.
      nodes: The answer.
      limits: The threshold at which the next step becomes the answer. The root's is infinite.
    """

    rows: np.ndarray
    nodes: np.ndarray
    limits: np.ndarray

    @classmethod
    def through(cls, nodes: np.ndarray, probs: np.ndarray, root: int) -> "Steps":
        """From candidates [n, m], the most specific first."""
        probs = np.where(nodes == root, 0, np.minimum(probs, 1))
        probs = np.pad(probs, ((0, 0), (0, 1)), constant_values=np.inf)
        nodes = np.pad(nodes, ((0, 0), (0, 1)), constant_values=root)
        is_step = np.diff(np.maximum.accumulate(probs, axis=1), axis=1, prepend=0) > 0
        return cls(np.nonzero(is_step)[0].astype(np.int32), nodes[is_step], probs[is_step])

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        """The examples of all parts, one part after another."""
        firsts = np.cumsum([0, *(part.rows[-1] + 1 for part in parts[:-1])])
        shifted = (x._replace(rows=x.rows + first) for x, first in zip(parts, firsts, strict=True))
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))

    @property
    def starts(self) -> np.ndarray:
        """Each example's first step."""
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    def renumbered(self, new_rows: np.ndarray) -> "Steps":
        """With example i at `new_rows[i]`, or left out if that is -1."""
        rows = new_rows[self.rows].astype(np.int32)
        order = np.argsort(rows, kind="stable")[np.sum(rows < 0) :]
        return Steps(rows[order], self.nodes[order], self.limits[order])

    def at(self, thresholds: float | np.ndarray) -> np.ndarray:
        """Each example's step at its threshold."""
        starts = self.starts
        of_step = np.broadcast_to(np.float32(thresholds), starts.shape)[self.rows]
        return starts + np.add.reduceat(self.limits <= of_step, starts, dtype=int)

    def means(self, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """At each threshold, the examples' mean [T, ...] of a value [steps, ...] of their step."""
        starts, values = self.starts, values.astype(np.float64)
        order = np.argsort(self.limits, kind="stable")[: -len(starts)]
        changes = [values[starts].sum(axis=0, keepdims=True), values[order + 1] - values[order]]
        passed = np.searchsorted(self.limits[order], np.float32(thresholds), side="right")
        return np.concatenate(changes).cumsum(axis=0)[passed] / len(starts)


class CalibrationSet(NamedTuple):
    """The examples of an evaluation that may calibrate a threshold.

    Those are all that are unrelated to the training data. Coarse labels count too, since they are
    often the hard examples, and an answer is right for one only if it holds the whole label.

    Attributes:
      counted: Whether each example is among them.
      groups: The group of each of them, numbered from 0.
      unseen: The share of new inputs from classes that they cannot show.
    """

    counted: np.ndarray
    groups: np.ndarray
    unseen: float

    @classmethod
    def of(cls, results: Results) -> "CalibrationSet":
        counted = ~results.arrays.get("is_copy", np.zeros(results.num_examples, bool))
        examples = results.arrays.get("objects/images", slice(None))  # A detector's are images.
        counted = counted[examples]
        groups = results.groups[examples][counted]
        unseen = results.details.get("unseen_share", 0.0)
        return cls(counted, np.unique(groups, return_inverse=True)[1], unseen)

    @property
    def size(self) -> int:
        """The number of groups, which is the effective sample size."""
        return int(self.groups.max(initial=-1)) + 1


class AnswerCurve:
    """A rule's answers at every threshold, judged against the labels.

    Only the `counted` examples are kept. By default, those are the ones whose label is a class.
    """

    def __init__(
        self, steps: Steps, labels: np.ndarray, hierarchy: Hierarchy, counted: np.ndarray | None
    ) -> None:
        self.counted = labels < hierarchy.num_classes if counted is None else counted
        self.steps = steps.renumbered(np.where(self.counted, np.cumsum(self.counted) - 1, -1))
        self._hierarchy = hierarchy
        nodes, step_labels = self.steps.nodes, labels[self.counted][self.steps.rows]
        self.holds = holds_label(nodes, step_labels, hierarchy)
        sizes = hierarchy.class_counts[nodes]
        # A right answer is exact, vague, or so vague that it says nothing.
        kind = np.where(sizes == 1, 0, np.where(sizes < hierarchy.num_classes, 1, 2))
        self._kinds = np.eye(4, dtype=bool)[np.where(self.holds, kind, 3)]

    @classmethod
    def of(cls, results: Results, counted: np.ndarray | None = None) -> "AnswerCurve":
        """The confident nodes that `add_curves` stored."""
        steps = Steps(*(results.arrays[f"steps/{field}"] for field in Steps._fields))
        return cls(steps, results.arrays["labels"], results.hierarchy, counted)

    @classmethod
    def flat(cls, results: Results, counted: np.ndarray | None = None) -> "AnswerCurve":
        """The baseline without a hierarchy, which answers the best class or nothing."""
        arrays, hierarchy = results.arrays, results.hierarchy
        best, probs = (arrays[key][:, None] for key in ("predicted", "confidence"))
        return cls(Steps.through(best, probs, hierarchy.root), arrays["labels"], hierarchy, counted)

    @property
    def safe_thresholds(self) -> np.ndarray:
        """For each example, the lowest threshold above which its answer is always right."""
        return np.maximum.reduceat(np.where(self.holds, 0, self.steps.limits), self.steps.starts)

    def shares(self, thresholds: float | np.ndarray) -> dict[str, float]:
        """How many answers are exact, vague and wrong. Those at the root are among the vague."""
        shares = _by_outcome(self._kinds[self.steps.at(thresholds)].mean(axis=0))
        return {kind: float(share) for kind, share in shares.items()}

    def curve(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """The share of right answers, and their mean information in nats."""
        sizes = self._hierarchy.class_counts[self.steps.nodes]
        values = np.stack([self.holds, np.log(self._hierarchy.num_classes / sizes)], axis=1)
        correct, information = self.steps.means(values, thresholds).T
        return {"correct": correct, "information": information}

    def haurc(self) -> float:
        """The area under the share of wrong answers against mean coverage (Goren et al., 2024)."""
        if self._hierarchy.num_classes == 1:
            return np.nan
        curve = self.curve(np.unique(np.append(self.steps.limits, np.float32(0))))
        wrong = 1 - curve["correct"]
        coverage = curve["information"] / np.log(self._hierarchy.num_classes)
        return max(float(-np.diff(coverage) @ (wrong[1:] + wrong[:-1]) / 2), 0.0)

    def held_out_thresholds(self, accuracy: float, sample: CalibrationSet) -> np.ndarray:
        """For each example, the threshold that the other half of the groups calibrates."""
        safe, halves = self.safe_thresholds, random_halves(sample.size)
        half = halves[sample.groups]
        others = [
            calibration.conformal_quantile(
                safe[half != scored], accuracy, np.sum(halves != scored), sample.unseen
            )
            for scored in (0, 1)
        ]
        return np.array(others)[half]

    def resampled_shares(self, accuracy: float, sample: CalibrationSet) -> dict[str, np.ndarray]:
        """The held-out shares, on other draws of both the calibrating and the scored examples."""
        random = np.random.default_rng(0)
        draw = self._drawn_singly if sample.size == len(sample.groups) else self._drawn_in_groups
        halves = draw(accuracy, sample, random)
        return _by_outcome(halves.reshape(2, -1, halves.shape[1]).mean(axis=0).T)

    def _drawn_singly(
        self, accuracy: float, sample: CalibrationSet, random: np.random.Generator
    ) -> np.ndarray:
        """The shares [draws, kinds] in a resampled half, at another half's threshold."""
        safe, count = np.sort(self.safe_thresholds), sample.size // 2
        rank = calibration.safe_rank(count, accuracy, unseen=sample.unseen)
        thresholds = np.ones(2 * _RESAMPLES)
        if rank <= count:
            # The k-th smallest of a resample lies at a quantile with this distribution.
            quantiles = random.beta(rank, count + 1 - rank, 2 * _RESAMPLES)
            thresholds = safe[np.minimum(quantiles * len(safe), len(safe) - 1).astype(int)]
        shares = self.steps.means(self._kinds, thresholds).clip(0, 1)
        return random.multinomial(count, shares) / count

    def _drawn_in_groups(
        self, accuracy: float, sample: CalibrationSet, random: np.random.Generator
    ) -> np.ndarray:
        """The same, with each group of related examples drawn as a whole."""
        safe, count, shares = self.safe_thresholds, sample.size // 2, []
        resamples = np.clip(_RESAMPLED_STEPS // len(self.holds), _MIN_RESAMPLES, _RESAMPLES // 4)
        for _ in range(2 * resamples):
            calibrating, scored = (
                np.bincount(drawn, minlength=sample.size)[sample.groups]
                for drawn in random.integers(sample.size, size=(2, count))
            )
            threshold = calibration.conformal_quantile(
                safe.repeat(calibrating), accuracy, count, sample.unseen
            )
            shares.append(scored @ self._kinds[self.steps.at(threshold)] / scored.sum())
        return np.array(shares)


def _by_outcome(shares: np.ndarray) -> dict[str, np.ndarray]:
    exact, group, root, wrong = shares
    return {"exact": exact, "vague": group + root, "wrong": wrong, "root": root}


def random_halves(num_groups: int) -> np.ndarray:
    """Assigns each group to half 0 or 1. Each half is scored at the other's threshold."""
    return np.random.default_rng(0).permutation(num_groups) % 2


def holds_label(nodes: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy) -> np.ndarray:
    """Whether each node [n] is its label or lies above it."""
    return np.asarray(sets.ancestors(hierarchy)[labels, nodes]).ravel() > 0


def add_curves(results: Results, confident: Steps, climbing: Steps) -> None:
    """Adds the steps, their operating curves and areas, and the answers at the threshold 0.5."""
    arrays, metrics = results.arrays, results.metrics
    arrays |= {f"steps/{field}": array for field, array in confident._asdict().items()}
    arrays["confident_node"] = confident.nodes[confident.at(0.5)]
    answers, flat = AnswerCurve.of(results), AnswerCurve.flat(results)
    arrays["curve/thresholds"] = _CURVE_THRESHOLDS
    for prefix, rule in [("curve/", answers), ("flat/curve/", flat)]:
        arrays |= {prefix + key: values for key, values in rule.curve(_CURVE_THRESHOLDS).items()}
    metrics["haurc"] = AnswerCurve(climbing, arrays["labels"], results.hierarchy, None).haurc()
    metrics["flat/haurc"], metrics["confident_node/haurc"] = flat.haurc(), answers.haurc()
    metrics |= {f"confident_node/{kind}": share for kind, share in answers.shares(0.5).items()}


def add_guarantee(results: Results, accuracy: float) -> None:
    """Adds the "guarantee/" metrics. No example is scored at a threshold that it helped to set."""
    accuracy = calibration.check_accuracy(accuracy)
    check_scores(results)
    sample, intervals = CalibrationSet.of(results), results.details.setdefault("intervals", {})
    results.arrays.pop("guarantee/node", None)
    for metric in GUARANTEE_METRICS:
        results.metrics.pop(metric.name, None)
        intervals.pop(metric.name, None)
    results.details["accuracy"] = accuracy
    if sample.size < 2 * calibration.examples_needed(accuracy):
        return
    answers, flat = (
        AnswerCurve.of(results, sample.counted),
        AnswerCurve.flat(results, sample.counted),
    )
    results.metrics["guarantee/accuracy"] = accuracy
    for prefix, rule in [("guarantee/flat/", flat), ("guarantee/", answers)]:
        thresholds = rule.held_out_thresholds(accuracy, sample)
        threshold = calibration.conformal_quantile(
            rule.safe_thresholds, accuracy, sample.size, sample.unseen
        )
        values = {"threshold": threshold, **rule.shares(thresholds)}
        results.metrics |= {prefix + kind: value for kind, value in values.items()}
        for kind, draws in rule.resampled_shares(accuracy, sample).items():
            intervals[prefix + kind] = percentile_interval(draws)
    nodes = np.full(len(answers.counted), -1, np.int32)
    nodes[answers.counted] = answers.steps.nodes[answers.steps.at(thresholds)]
    results.arrays["guarantee/node"] = nodes


def check_scores(results: Results) -> None:
    """Refuses results that no accuracy can be calibrated on."""
    if "steps/rows" not in results.arrays:
        lack = {
            "detection": "these boxes have one class each. Give the detector's raw scores",
            "multilabel": "these examples have several labels",
            "segmentation": "these examples have a label per pixel",
        }.get(results.kind, "every label is coarse" if "confidence" in results.arrays else "")
        raise InputError(
            "A guaranteed accuracy is calibrated on a model's scores for all classes and one "
            f"true label per example, but {lack or 'these predictions have no such scores'}."
        )
