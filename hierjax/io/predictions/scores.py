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


class ScoreKind(NamedTuple):
    """One of `KINDS`, the rows that hold no prediction, each row's lowest column, and notes."""

    name: str
    is_empty: np.ndarray
    lowest: np.ndarray
    notes: list[str]


def which_kind(cause: str, *kinds: str) -> Ambiguous:
    return ambiguous(cause, [(FlagSpec(scores=kind), KINDS[kind]) for kind in kinds])


def kind_of(scores: Reading, stated: str | None, *, is_several: bool = False) -> ScoreKind:
    """The kind of the scores, judged on every row. With several labels, logits are a sigmoid's."""
    path, where = scores.file.path, scores.file.where
    lows, highs, sums = np.empty((3, len(scores.values)))
    lowest = np.empty(len(lows), int)
    for rows, block in blocks(scores.values):
        lowest[rows], highs[rows] = block.argmin(axis=1), block.max(axis=1)
        lows[rows] = block[np.arange(len(block)), lowest[rows]]
        with np.errstate(invalid="ignore", over="ignore"):
            sums[rows] = block.sum(axis=1, dtype=np.float64)
    # A logit of -inf masks its class, which is fine as long as another is left.
    if (broken := ~(np.abs(highs) <= np.finfo(np.float32).max)).any():
        raise InputError(f"{where(int(broken.argmax()))} has a NaN or infinite score.")

    is_zero = (lows == 0) & (highs == 0)
    total = 1 if stated == "sigmoid" else _total(lows[~is_zero], sums[~is_zero])
    in_range = (lows >= 0) & (highs <= total * (1 + _SLACK))
    adds_up = is_zero | (in_range & (np.abs(sums / total - 1) <= _ROUNDING))
    spread = f"between {sums[~is_zero].min(initial=sums.max()):.2f} and {sums.max():.2f}"
    span = f"run from {lows.min():.3g} to {highs.max():.3g}"
    kind, notes = stated, []
    if kind is None:
        if adds_up.all():
            kind, reason = "softmax", f"each row sums to {total:g}"
        elif not in_range.all() and np.median(adds_up[~is_zero]) == 1:
            raise InputError(
                f"{where(int(adds_up.argmin()))} does not hold probabilities that sum to "
                f"{total:g}, though most rows do. Correct it, or give --scores logits."
            )
        elif total == 1 and not (lows.min() >= -1 - _SLACK and highs.max() <= 1 + _SLACK):
            kind, reason = "logits", f"they {span}"
        elif not in_range.all():
            raise which_kind(
                f"The scores of {path} {span}, as cosines do", "similarities", "logits"
            )
        elif total != 1 or (sums.max() <= 1 + _ROUNDING and not is_several):
            others = ("logits",) if total != 1 else ("sigmoid", "similarities")
            raise which_kind(f"The rows of {path} sum to {spread}", "softmax", *others)
        elif not lows.min() < 0.5 < highs.max():
            # A sigmoid accepts some classes and rejects others.
            raise which_kind(f"The scores of {path} only {span}", "similarities", "sigmoid")
        else:
            kind, reason = "sigmoid", f"they lie in 0 to 1, and rows sum to {spread}"
        head = "sigmoid" if is_several else "softmax"
        what = f"logits of a {head}" if kind == "logits" else f"{kind} probabilities"
        what = what if total == 1 else "percentages" if total == 100 else "votes"
        notes.append(f"The scores were taken for {what}, as {reason}. --scores overrides that.")
    elif kind == "logits" and adds_up.all() and total == 1:
        raise InputError(
            f"Each row of {path} sums to 1, so these are no logits. Give --scores softmax."
        )
    elif kind in ("softmax", "sigmoid") and not in_range.all():
        raise InputError(
            f"{where(int(in_range.argmin()))} has a score outside 0 to {total:g}, so these are no "
            f"{kind} probabilities. For logits or log-probabilities, give --scores logits; "
            "logits of a sigmoid need the sigmoid applied first."
        )
    elif kind == "softmax" and not adds_up.all():
        if sums.max() > total * (1 + 5 * _ROUNDING):
            raise InputError(
                f"{where(int(sums.argmax()))} sums to {sums.max():.3g}, so it is no softmax. For "
                "scores that are independent of one another, give --scores sigmoid."
            )
        notes.append(f"Rows sum to {spread}, and were scaled to 1.")
    if is_several and kind not in ("logits", "sigmoid"):
        raise InputError(
            f"{path} holds {'a softmax' if kind == 'softmax' else kind}, which cannot say several "
            "labels per example. If its scores are independent after all, give --scores sigmoid."
        )
    return ScoreKind(kind, is_zero & (kind == "softmax"), lowest, notes)


def _total(lows: np.ndarray, sums: np.ndarray) -> float:
    """What a row adds up to: 100 for percentages, the number of voters for votes, or else 1."""
    if not len(sums) or np.median(lows) < 0:
        return 1
    if abs(np.median(sums) / 100 - 1) <= _ROUNDING:
        return 100
    return float(sums[0]) if len(sums) > 2 and np.ptp(sums) == 0 and sums[0].is_integer() else 1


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
