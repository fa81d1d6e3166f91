"""Refuses the columns of a table that would give the label away."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from hierjax.errors import InputError, as_flag
from hierjax.io import column_key
from hierjax.io.cells import is_header_word
from hierjax.io.labelled_rows import LabelledRows

_ENOUGH_ROWS = 30
_FEW_EXCEPTIONS = 0.02  # Of the errors that guessing the commonest label makes.
_ID_HEADING = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z0-9](Id|ID)")
_DAYS = (3_650, 36_500)  # Dates are read as days since 1970, and those of a diary count up too.


def check_features(
    rows: LabelledRows,
    scored: LabelledRows,
    groups: np.ndarray,
    source: object,
    *,
    drop: Sequence[str],
    keep: Collection[str],
    knows: Callable[[str], bool] | None,
) -> None:
    """Refuses a feature that is an id, or that determines the label, unless it is in `keep`.

    Args:
      rows: The training table.
      scored: The evaluation rows. A feature that misleads on them does not raise their figures.
      groups: The group of each row of both. What related rows have in common is no evidence.
      source: Its path, for the message.
      drop: The columns that are dropped already.
      keep: The columns that the user vouches for.
      knows: Whether a name is in the taxonomy.
    """
    names = (sorted(x) if rows.separator else x for x in [*rows.labels, *scored.labels])
    labels = np.unique([str(name).casefold() for name in names], return_inverse=True)[1]
    found = {}
    for place, column in enumerate(rows.columns):
        if column_key(column) in map(column_key, keep):
            continue
        kind = rows.kinds.get(column, "number")
        cells = np.append(rows.features[:, place], scored.features[:, place])
        values = cells.astype(np.float64) if kind == "number" else _as_codes(cells)
        names_rank = is_header_word(column, wholly=True) or bool(knows and knows(column))
        if _ID_HEADING.fullmatch(column) or _is_id(kind, values[: len(rows.labels)], labels):
            found[column] = "is an id"
        elif fault := _relation_to_label(values, labels, groups, names_rank):
            found[column] = fault
    if found:
        columns = list(found)
        faults = ", and ".join(f"{column!r} {fault}" for column, fault in list(found.items())[:5])
        raise InputError(
            f"{source}: the feature {faults}. Figures from such a feature do not hold for new "
            f"rows. Leave it out with {as_flag('data.drop', [*drop, *columns])}. If it tells which "
            f"rows belong together, like a patient, pass {as_flag('data.group', columns[0])}. If "
            f"it is a real feature of new rows too, pass {as_flag('data.keep', [*keep, *columns])}."
        )


def _as_codes(cells: np.ndarray) -> np.ndarray:
    """A number for each distinct cell, and NaN for an empty one."""
    codes: dict[str, float] = {"": np.nan}
    return np.array([codes.setdefault(cell, len(codes)) for cell in cells], np.float64)


def _filled(values: np.ndarray) -> np.ndarray:
    """The rows that have a value, or none if they are too few to judge a column by."""
    filled = np.flatnonzero(~np.isnan(values))
    return filled if len(filled) >= max(_ENOUGH_ROWS, len(values) / 2) else filled[:0]


def _is_id(kind: str, values: np.ndarray, labels: np.ndarray) -> bool:
    filled = _filled(values)
    if kind == "text" or not len(filled) or len(np.unique(values[filled])) < len(filled):
        return False
    return kind == "category" or _numbers_rows(values[filled], labels[filled])


def _relation_to_label(
    values: np.ndarray, labels: np.ndarray, groups: np.ndarray, names_rank: bool
) -> str:
    filled = _filled(values)
    distinct, places = np.unique(values[filled], return_inverse=True)
    if len(distinct) == len(filled):
        return ""
    # One row for each group and value, so that a burst's rows do not vouch for one another.
    firsts = np.unique(groups[filled] * np.int64(len(distinct)) + places, return_index=True)[1]
    places, labels = places[firsts], labels[filled[firsts]]
    if _determines(places, labels):
        return "determines the label"
    return "is a coarser label" if names_rank and _determines(labels, places) else ""


def _numbers_rows(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether distinct numbers count the rows: whole, and with few gaps or sorted by label."""
    steps = np.diff(values)
    is_dense = np.ptp(values) < 1.5 * len(values)
    if not ((is_dense or (steps > 0).all() or (steps < 0).all()) and (values % 1 == 0).all()):
        return False
    in_order = labels[np.argsort(values)]
    follows_label = np.mean(in_order[1:] != in_order[:-1]) < _error_of_guess(labels) / 2
    are_dates = _DAYS[0] < values.min() and values.max() < _DAYS[1]
    return bool(follows_label or (is_dense and not are_dates))


def _determines(keys: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the other rows with a row's key tell its label, for most rows and almost always."""
    pairs, counts = np.unique(keys * (labels.max() + 1) + labels, return_counts=True)
    agreeing = np.zeros(keys.max() + 1, int)
    np.maximum.at(agreeing, pairs // (labels.max() + 1), counts)
    repeats = len(keys) - np.count_nonzero(agreeing)
    # Each repeat of a key is a test. Chance must not be able to pass them all.
    expected = repeats * _error_of_guess(labels[np.bincount(keys)[keys] > 1]) if repeats else 0
    is_tested = 3 * repeats >= len(keys) and expected >= _ENOUGH_ROWS / 3
    return bool(is_tested and len(keys) - agreeing.sum() <= _FEW_EXCEPTIONS * expected)


def _error_of_guess(labels: np.ndarray) -> float:
    return 1 - np.bincount(labels).max() / len(labels)
