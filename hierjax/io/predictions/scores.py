"""What kind of numbers scores are, and holding every row to that."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from hierjax.errors import InputError
from hierjax.io.predictions.columns import blocks
from hierjax.io.predictions.options import FlagSpec
from hierjax.io.predictions.readers import Reading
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
    """One of `KINDS`, the rows that hold no prediction, each row's lowest column, and notes.

    Sigmoids `may_be_cosines` unless they come near both 0 and 1.
    """

    name: str
    is_empty: np.ndarray
    lowest: np.ndarray
    notes: list[str]
    may_be_cosines: bool


def which_kind(cause: str, *kinds: str) -> Ambiguous:
    return ambiguous(cause, [(FlagSpec(scores=kind), KINDS[kind]) for kind in kinds])


class _Rows:
    """The least, the greatest and the sum of each row of scores, and what they allow.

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


def kind_of(scores: Reading, stated: str | None, *, is_several: bool = False) -> ScoreKind:
    """The kind of the scores, judged on every row. With several labels, logits are a sigmoid's."""
    path, rows, notes = scores.file.path, _Rows(scores), []
    if kind := stated:
        _check_stated(rows, kind, path)
        if kind == "softmax" and not rows.add_up_to(rows.total).all():
            notes.append(f"Rows sum to {rows.spread}, and were scaled to 1.")
    else:
        span = f"run from {rows.lows.min():.3g} to {rows.highs.max():.3g}"
        kind, *others = _fitting_kinds(rows, is_several)
        if others:
            cause = f"The scores of {path} {span}, and their rows sum to {rows.spread}"
            raise which_kind(cause, kind, *others)
        shares = {1: "softmax probabilities", 100: "percentages"}.get(rows.total, "votes")
        taken_for = {
            "softmax": f"{shares}, as each row sums to {rows.total:g}",
            "sigmoid": f"sigmoid probabilities, as they {span} and rows sum to {rows.spread}",
            "logits": f"logits of a {'sigmoid' if is_several else 'softmax'}, as they {span}",
        }
        notes.append(f"The scores were taken for {taken_for[kind]}. --scores overrides that.")
    if is_several and kind not in ("logits", "sigmoid"):
        raise InputError(
            f"{path} holds {'a softmax' if kind == 'softmax' else kind}, which cannot say several "
            "labels per example. If its scores are independent after all, give --scores sigmoid."
        )
    is_saturated = rows.lows.min() < _NEAR and rows.highs.max() > 1 - _NEAR
    may_be_cosines = kind == "sigmoid" and not is_saturated
    return ScoreKind(kind, rows.is_zero & (kind == "softmax"), rows.lowest, notes, may_be_cosines)


def _fitting_kinds(rows: _Rows, is_several: bool) -> list[str]:
    """The kinds whose signature every row has."""
    if (adds_up := rows.add_up_to(rows.total)).all():
        return ["softmax"]
    if rows.lie_within(0, 1).all():
        if rows.sums.max() <= 1 + _ROUNDING and not is_several:  # Some classes may be left out.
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


def _check_stated(rows: _Rows, kind: str, path: str) -> None:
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


def as_batch(block: np.ndarray, kind: str) -> dict[str, np.ndarray]:
    """Rows of scores, in the form that the evaluator takes. At a temperature, all are logits."""
    with np.errstate(over="ignore", invalid="ignore"):  # A mask far below float32 becomes -inf.
        values = block.astype(np.float32, copy=False)
        if kind == "softmax":
            values = values / values.sum(axis=1, keepdims=True)
    if kind in ("softmax", "sigmoid"):
        return {"probs": values}
    return {"logits": -values if kind == "distances" else values}


def as_probabilities(block: np.ndarray, kind: str, *, is_several: bool = False) -> np.ndarray:
    """Rows of scores as probabilities. A softmax that is all 0 gives NaN."""
    batch = as_batch(block, kind)
    if "probs" in batch:
        return batch["probs"]
    return (
        special.expit(batch["logits"])
        if is_several
        else np.asarray(jax.nn.softmax(batch["logits"]))
    )
