"""Refuses the columns of a table that would give the label away."""

import re
from collections.abc import Callable

import numpy as np

from hierjax.errors import InputError, as_flag
from hierjax.io.data_tables.labelled_rows import LabelledRows
from hierjax.io.tabular.cells import column_key
from hierjax.settings.data import HCOCDataConfig

_ENOUGH_ROWS = 30
_FEW_EXCEPTIONS = 0.02  # Of the errors that guessing the commonest label makes.
_SOME_EXCEPTIONS = 0.25  # Likewise, for a column such as a patient's name.
_FILE_NAME = re.compile(r".*\w\.[A-Za-z][A-Za-z\d]{2,3}")
_ID_HEADING = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z0-9](Id|ID)")
_RANK_WORD = re.compile(
    "(super|sub|grand)*(parent|broader|hypernym|label|labelname|classname|synset|taxon|taxonomy|"
    "level|lvl|l|rank|tier|lineage|coarse|medium|fine|top|type|group|cat|category|categories|"
    "realm|domain|kingdom|phylum|division|class|classes|order|family|tribe|genus|species|target|y|"
    "true|truth|pred|predicted|prediction|source|node|id|idx|index|code|name)s?"
)
# Years, and dates, which are read as days since 1970. Like ids, they may count up.
_YEARS, _DAYS = (1_500, 2_100), (3_650, 36_500)


def check_features(
    rows: LabelledRows,
    scored: LabelledRows,
    groups: np.ndarray,
    config: HCOCDataConfig,
    knows: Callable[[str], bool],
) -> None:
    """Refuses a feature that is an id, or that determines the label, unless the user keeps it.

    Args:
      rows: The training table.
      scored: The evaluation rows. A feature that misleads on them does not raise their scores.
      groups: The group of each row of both. What related rows have in common is no evidence.
      config: The table's path, and the columns that the user drops and keeps.
      knows: Whether a name is in the taxonomy.
    """
    drop, keep = config.drop, config.keep
    names = (sorted(x) if rows.separator else x for x in [*rows.labels, *scored.labels])
    labels = np.unique([str(name).casefold() for name in names], return_inverse=True)[1]
    found = {}
    for position, column in enumerate(rows.columns):
        if column_key(column) in map(column_key, keep):
            continue
        kind = rows.kinds.get(column, "number")
        cells = np.append(rows.features[:, position], scored.features[:, position])
        values = cells.astype(np.float64) if kind == "number" else _as_codes(cells)
        is_rank = _is_rank_heading(column) or knows(column)
        trained = values[: len(rows.labels)]
        if _is_named_like_id(column, kind, cells, values) or _identifies_rows(
            kind, trained, labels
        ):
            found[column] = "is an id"
        elif fault := _relation_to_label(values, labels, groups, kind, is_rank):
            found[column] = fault
    if found:
        columns = list(found)
        faults = ", and ".join(f"{column!r} {fault}" for column, fault in list(found.items())[:5])
        raise InputError(
            f"{config.path}: the feature {faults}. Results from such a feature do not hold for new "
            f"rows. Leave it out with {as_flag('data.drop', [*drop, *columns])}. If it tells which "
            f"rows belong together, like a patient, pass {as_flag('data.group', columns[0])}. If "
            f"it is a real feature of new rows too, pass {as_flag('data.keep', [*keep, *columns])}."
        )


def _is_rank_heading(heading: str) -> bool:
    """Whether a heading consists of words for labels, as `Family` and `coarse_label_id` do."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    return bool(words) and all(map(_RANK_WORD.fullmatch, words))


def _as_codes(cells: np.ndarray) -> np.ndarray:
    """A number for each distinct cell, and NaN for an empty one."""
    codes: dict[str, float] = {"": np.nan}
    return np.array([codes.setdefault(cell, len(codes)) for cell in cells], np.float64)


def _filled(values: np.ndarray) -> np.ndarray:
    """The rows that have a value, or none if they are too few to judge a column by."""
    filled = np.flatnonzero(~np.isnan(values))
    return filled if len(filled) >= max(_ENOUGH_ROWS, len(values) / 5) else filled[:0]


def _is_named_like_id(heading: str, kind: str, cells: np.ndarray, values: np.ndarray) -> bool:
    """File names are ids. So is a column that is called one, unless it holds flags or amounts."""
    distinct = np.unique(values[~np.isnan(values)])
    if _ID_HEADING.fullmatch(heading):
        return len(distinct) > 2 and not (distinct % 1).any()
    return kind == "text" and all(map(_FILE_NAME.fullmatch, cells))


def _identifies_rows(kind: str, values: np.ndarray, labels: np.ndarray) -> bool:
    filled = _filled(values)
    if kind == "text" or not len(filled) or len(np.unique(values[filled])) < len(filled):
        return False
    return kind == "category" or _are_row_numbers(values[filled], labels[filled])


def _relation_to_label(
    values: np.ndarray, labels: np.ndarray, groups: np.ndarray, kind: str, is_rank: bool
) -> str:
    filled = _filled(values)
    distinct, positions = np.unique(values[filled], return_inverse=True)
    if len(distinct) == len(filled):
        return ""
    # One row for each group and value, so that related rows count only once.
    firsts = np.unique(groups[filled] * np.int64(len(distinct)) + positions, return_index=True)[1]
    positions, labels = positions[firsts], labels[filled[firsts]]
    if _determines(positions, labels):
        return "determines the label"
    has_many = kind == "category" and len(distinct) >= _ENOUGH_ROWS
    if (
        has_many
        and len(distinct) > 3 * len(np.unique(labels))
        and _determines(positions, labels, _SOME_EXCEPTIONS)
    ):
        return "has many values, and nearly determines the label"
    return "is a coarser label" if is_rank and _determines(labels, positions) else ""


def _are_row_numbers(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether distinct numbers count the rows, or tell the order in which classes were taken."""
    steps, in_order = np.diff(values), labels[np.argsort(values)]
    are_whole, is_sorted = not (values % 1).any(), (steps > 0).all() or (steps < 0).all()
    are_times = any(low < values.min() and values.max() < high for low, high in (_YEARS, _DAYS))
    is_dense = are_whole and np.ptp(values) < 1.5 * len(values)
    changes = np.sum(in_order[1:] != in_order[:-1])
    if is_dense or (is_sorted and (are_whole or are_times)):
        follows_label = changes < len(values) * _majority_error(labels) / 2
        return bool(follows_label or (is_dense and not are_times))
    return are_whole and 0 < changes < len(np.unique(in_order)) <= len(values) / 10


def _determines(keys: np.ndarray, labels: np.ndarray, exceptions: float = _FEW_EXCEPTIONS) -> bool:
    """Whether the other rows with a row's key tell its label, for most rows and almost always."""
    pairs, counts = np.unique(keys * (labels.max() + 1) + labels, return_counts=True)
    agreeing = np.zeros(keys.max() + 1, int)
    np.maximum.at(agreeing, pairs // (labels.max() + 1), counts)
    repeats = len(keys) - np.count_nonzero(agreeing)
    # Each repeat of a key is a test. Chance must not be able to pass them all.
    expected = repeats * _majority_error(labels[np.bincount(keys)[keys] > 1]) if repeats else 0
    is_copy = len(pairs) == np.count_nonzero(agreeing) == len(np.unique(labels))
    is_tested = 3 * repeats >= len(keys) and expected >= _ENOUGH_ROWS / (10 if is_copy else 3)
    return bool(is_tested and len(keys) - agreeing.sum() <= exceptions * expected)


def _majority_error(labels: np.ndarray) -> float:
    """The error rate of always guessing the commonest label."""
    return 1 - np.bincount(labels).max() / len(labels)
