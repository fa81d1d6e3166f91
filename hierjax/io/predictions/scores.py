"""Infers the kind of a file's scores, such as logits or probabilities, and checks every row."""

from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.io.predictions.columns import blocks
from hierjax.io.predictions.readers import Reading
from hierjax.io.predictions.spec import FlagSpec
from hierjax.io.resolve import Ambiguous, ambiguous

KINDS = {
    "logits": "Logits or log-probabilities",
    "softmax": "Probabilities of a softmax, which are scaled to sum to 1",
    "sigmoid": "A probability for each class on its own",
    "similarities": "Similarities such as cosines, of which only the order counts",
    "distances": "Distances, of which the smallest is the best",
}
ORDERS_ONLY = ("similarities", "distances")

_ROUNDING = 0.03
_SLACK = 1e-3
_NEAR = 0.1


class ScoreKind(NamedTuple):
    """What a file's scores are.

    Attributes:
      name: A key of `KINDS`.
      activation: "softmax" or "sigmoid", which turns the scores' logits into probabilities.
      is_empty: Whether each row holds no prediction.
      lowest: The column of each row's lowest score.
      notes: What to tell the user.
      may_be_cosines: Whether they were read as sigmoids, but do not come near both 0 and 1.
    """

    name: str
    activation: str
    is_empty: np.ndarray
    lowest: np.ndarray
    notes: list[str]
    may_be_cosines: bool

    def convert(self, block: np.ndarray) -> tuple[str, np.ndarray]:
        """Rows of scores as "probs" or as "logits". A softmax that is all 0 gives NaN."""
        with np.errstate(over="ignore", invalid="ignore"):  # A mask far below float32 becomes -inf.
            values = block.astype(np.float32, copy=False)
            if self.name == "softmax":
                return "probs", values / values.sum(axis=1, keepdims=True)
        if self.name == "sigmoid":
            return "probs", values
        return "logits", -values if self.name == "distances" else values


def which_kind(cause: str, *kinds: str) -> Ambiguous:
    return ambiguous(cause, [(FlagSpec(scores=kind), KINDS[kind]) for kind in kinds])


class _RowStatistics:
    """The minimum, the maximum and the sum of each row of scores.

    Attributes:
      total: What a row should add up to: 100 for percentages, the number of voters, or else 1.
    """

    def __init__(self, scores: Reading) -> None:
        self.where = scores.file.where
        self.lows, self.highs, self.sums = lows, highs, sums = np.empty((3, len(scores.values)))
        self.lowest = np.empty(len(lows), int)
        for rows, block in blocks(scores.values):
            self.lowest[rows], highs[rows] = block.argmin(axis=1), block.max(axis=1)
            lows[rows] = block[np.arange(len(block)), self.lowest[rows]]
            with np.errstate(invalid="ignore", over="ignore"):
                sums[rows] = block.sum(axis=1, dtype=np.float64)
        # A logit of -inf masks its class, which is fine as long as another is left.
        if (broken := ~(np.abs(highs) <= np.finfo(np.float32).max)).any():
            raise InputError(f"{self.where(int(broken.argmax()))} has a NaN or infinite score.")
        self.is_zero = (lows == 0) & (highs == 0)
        filled = sums[~self.is_zero]
        are_votes = len(filled) > 2 and lows.min() >= 0 and np.ptp(filled) == 0 == filled[0] % 1
        totals = [1, 100, *(filled[:1] if are_votes else ())]
        self.total = max(totals, key=lambda total: self.add_up_to(total).sum())
        self.total = self.total if highs.max() > 1 + _SLACK else 1
        self.spread = f"between {filled.min(initial=sums.max()):.2f} and {sums.max():.2f}"

    def lie_within(self, low: float, high: float) -> np.ndarray:
        return (self.lows >= low * (1 + _SLACK)) & (self.highs <= high * (1 + _SLACK))

    def add_up_to(self, total: float) -> np.ndarray:
        is_near = np.abs(self.sums / total - 1) <= _ROUNDING
        return self.is_zero | (self.lie_within(0, total) & is_near)


def kind_of(scores: Reading, stated: str | None, *, is_multilabel: bool = False) -> ScoreKind:
    """The kind of the scores, judged on every row. With several labels, logits are a sigmoid's."""
    path, rows, notes = scores.file.path, _RowStatistics(scores), []
    if kind := stated:
        _check_stated(rows, kind, path)
        if kind == "softmax" and not rows.add_up_to(rows.total).all():
            notes.append(f"Rows sum to {rows.spread}, and were scaled to 1.")
    else:
        span = f"run from {rows.lows.min():.3g} to {rows.highs.max():.3g}"
        kind, *others = _fitting_kinds(rows, is_multilabel)
        if others:
            cause = f"The scores of {path} {span}, and their rows sum to {rows.spread}"
            raise which_kind(cause, kind, *others)
        shares = {1: "softmax probabilities", 100: "percentages"}.get(rows.total, "votes")
        taken_for = {
            "softmax": f"{shares}, as each row sums to {rows.total:g}",
            "sigmoid": f"sigmoid probabilities, as they {span} and rows sum to {rows.spread}",
            "logits": f"logits of a {'sigmoid' if is_multilabel else 'softmax'}, as they {span}",
        }
        notes.append(f"The scores were taken for {taken_for[kind]}. --scores overrides that.")
    if is_multilabel and kind not in ("logits", "sigmoid"):
        raise InputError(
            f"{path} holds {'a softmax' if kind == 'softmax' else kind}, which cannot express "
            "several labels per example. If its scores are independent, give --scores sigmoid."
        )
    is_saturated = rows.lows.min() < _NEAR and rows.highs.max() > 1 - _NEAR
    may_be_cosines = kind == "sigmoid" and not is_saturated
    activation = "sigmoid" if kind == "sigmoid" or is_multilabel else "softmax"
    is_empty = rows.is_zero & (kind == "softmax")
    return ScoreKind(kind, activation, is_empty, rows.lowest, notes, may_be_cosines)


def _fitting_kinds(rows: _RowStatistics, is_multilabel: bool) -> list[str]:
    """The kinds whose signature every row has."""
    if (adds_up := rows.add_up_to(rows.total)).all():
        return ["softmax"]
    if rows.lie_within(0, 1).all():
        if rows.sums.max() <= 1 + _ROUNDING and not is_multilabel:  # Some classes may be left out.
            return ["softmax", "sigmoid", "similarities"]
        # A sigmoid accepts some classes and rejects others.
        is_decisive = rows.lows.min() < 0.5 < rows.highs.max()
        return ["sigmoid"] if is_decisive else ["similarities", "sigmoid"]
    if adds_up[~rows.is_zero].mean() > 0.5:  # Faulty rows must not turn probabilities into logits.
        raise InputError(
            f"{rows.where(int(adds_up.argmin()))} does not hold probabilities that sum to "
            f"{rows.total:g}, though most rows do. Correct it, or give --scores softmax or "
            "--scores logits."
        )
    return ["similarities", "logits"] if rows.lie_within(-1, 1).all() else ["logits"]


def _check_stated(rows: _RowStatistics, kind: str, path: str) -> None:
    """Refuses a kind that the numbers cannot be."""
    total = 1 if kind == "sigmoid" else rows.total
    if kind == "logits" and rows.add_up_to(1).all():
        raise InputError(
            f"Each row of {path} sums to 1, so these are no logits. Give --scores softmax."
        )
    if kind in ("softmax", "sigmoid") and not (in_range := rows.lie_within(0, total)).all():
        raise InputError(
            f"{rows.where(int(in_range.argmin()))} has a score outside 0 to {total:g}, so these "
            f"are no {kind} probabilities. For logits or log-probabilities, give --scores logits; "
            "logits of a sigmoid need the sigmoid applied first."
        )
    if kind == "softmax" and rows.sums.max() > total * (1 + 5 * _ROUNDING):
        raise InputError(
            f"{rows.where(int(rows.sums.argmax()))} sums to {rows.sums.max():.3g}, so it is no "
            "softmax. For scores that are independent of one another, give --scores sigmoid."
        )
