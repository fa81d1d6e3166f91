"""Finding the label that belongs to each prediction."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.io import column_key, counts_up
from hierjax.io.predictions.columns import Columns, Labels, Scores
from hierjax.io.predictions.label_columns import id_columns
from hierjax.io.predictions.roles import role_of, whole_number

BY_POSITION = "position"
_TOO_MANY_TO_BE_PERFECT = 30
_ADVICE = f"Give --pair-by with the column of ids, or --pair-by {BY_POSITION}."


class _Ids(NamedTuple):
    file: Columns
    heading: str
    cells: Sequence[str]

    @property
    def key(self) -> str:
        return column_key(self.heading)

    @property
    def repeats(self) -> bool:
        return len(set(self.cells)) < len(self.cells)

    @property
    def counts_rows(self) -> bool:
        numbers = (enumerate(self.cells, start) for start in (0, 1))
        return any(all(cell == str(row) for row, cell in rows) for rows in numbers)

    @property
    def is_index(self) -> bool:
        """Whether this is only the row count that pandas and R write without a heading."""
        return self.key in ("", "unnamed0") and self.counts_rows


def pair_rows(predictions: Scores | Labels, labels: Labels) -> tuple[np.ndarray, list[str]]:
    """For each prediction the row of its label, or -1; and notes on the pairing.

    Rows pair by id when both files have ids, and otherwise by position.
    """
    first, second, notes = predictions.file, labels.file, []
    if first.path != second.path and [*first.request.pair_by] != [BY_POSITION]:
        ours, theirs = (
            [_Ids(found.file, *item) for item in id_columns(found.file, found.used).items()]
            for found in (predictions, labels)
        )
        for name in first.request.pair_by:
            if all(ids.key != column_key(name) for ids in ours + theirs):
                raise InputError(f"Neither file has the column {name!r} that --pair-by names.")
        # hierjax predict names a table's row by its file and line.
        prefix = f"{_tail(second.path)}:"
        if second.lines and any(_tail(ids.cells[0]).startswith(prefix) for ids in ours):
            theirs.append(_Ids(second, "line", [f"{second.path}:{line}" for line in second.lines]))
        if pairs := [pair for pair in itertools.product(ours, theirs) if _may_pair(*pair)]:
            return _pair_by_id(pairs)
        for a, b in itertools.product(ours, theirs):
            if a.is_index != b.is_index and a.cells != b.cells and set(a.cells) == set(b.cells):
                raise InputError(
                    f"{(a if a.is_index else b).file.path} numbers its rows, and the other file "
                    "has those numbers in another order. To pair rows by them, head both columns "
                    f"'id'. Or else give --pair-by {BY_POSITION}."
                )
        if not all(ids.is_index for ids in ours + theirs):
            notes.append("Only one file has ids, so rows were paired by position.")
        for ids in () if ours and theirs else ours + theirs:
            if counts_up(ids.cells) and not ids.counts_rows:
                raise InputError(
                    f"{ids.file.path} has its rows' numbers out of order, and the other file has "
                    "none. If the other file is in the order of those numbers, sort this one "
                    f"by them. If both are shuffled alike, give --pair-by {BY_POSITION}."
                )
    if len(first) != len(second):
        hint = " If a first line is a header, give --headers." * (
            abs(len(first) - len(second)) == 1
        )
        if second.lines and second.lines[-1] - second.lines[0] >= len(second) < len(first):
            hint = " Empty lines are skipped, so write -1 where an example has no label."
        raise InputError(
            f"{first.path} has {len(first):,} predictions, but {second.path} has {len(second):,} "
            "labels. Without an 'id' column in both, they must have the same rows in the same "
            f"order.{hint}"
        )
    return np.arange(len(first)), notes


def _may_pair(a: _Ids, b: _Ids) -> bool:
    """An id of something larger, such as `video_id`, repeats. It counts if both files have it."""
    is_own = all(role_of(ids.heading) == "id" or not ids.repeats for ids in (a, b))
    return not a.is_index and not b.is_index and (is_own or a.key == b.key)


def _trust(pair: tuple[_Ids, _Ids]) -> int:
    """The lower, the more a match says. Two files may share numbers by chance."""
    a, b = pair
    if a.repeats or b.repeats:
        return 4
    if not (a.cells[0].isdecimal() and b.cells[0].isdecimal()):
        return 0
    if a.key == b.key and not (a.counts_rows and b.counts_rows):
        return 1
    return 3 if a.counts_rows or b.counts_rows else 2


def _tail(path: str, parts: int = 1) -> str:
    return "/".join(path.replace("\\", "/").split("/")[-parts:])


def _stem(path: str) -> str:
    return re.sub(r"\.[A-Za-z]\w{1,3}$", "", _tail(path)).lstrip("0")


def _spellings(a: _Ids, b: _Ids) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """Both columns as they are, then with ever less of their paths."""
    yield "", a.cells, b.cells
    depth = min(min(len(re.split(r"[/\\]", cell)) for cell in ids.cells) for ids in (a, b))
    for parts in range(depth, 0, -1):
        left, right = ([_tail(cell, parts) for cell in ids.cells] for ids in (a, b))
        yield ", without folders" if parts == 1 else ", by the ends of the paths", left, right
    yield ", without folders and extensions", [*map(_stem, a.cells)], [*map(_stem, b.cells)]


def _match(a: _Ids, b: _Ids) -> tuple[np.ndarray, str] | None:
    """The row in `b` of each id of `a`, if one of them holds all of the other."""
    if a.cells == b.cells and (len(set(a.cells)) > 1 or not a.repeats):
        return np.arange(len(a.cells)), ""
    for how, left, right in _spellings(a, b):
        row_of = {key: row for row, key in enumerate(right)}
        rows = np.array([row_of.get(key, -1) for key in left])
        paired = int((rows >= 0).sum())
        is_distinct = len(row_of) == len(right) and len(set(left)) == len(left)
        if is_distinct and paired == min(len(left), len(right)):
            return rows, how
        if paired and not how and a.key == b.key:
            # These columns are meant to match, so no other pair may cover up that they do not.
            raise _mismatch(a, b)
    return None


def _pair_by_id(pairs: list[tuple[_Ids, _Ids]]) -> tuple[np.ndarray, list[str]]:
    pairs.sort(key=lambda pair: (_trust(pair), pair[0].key != pair[1].key))
    for _, peers in itertools.groupby(pairs, _trust):
        if matches := [(a, b, *found) for a, b in peers if (found := _match(a, b))]:
            break
    else:
        raise _mismatch(*pairs[0])
    ours, theirs, rows, how = matches[0]
    rivals = [(a, b) for a, b, other, _ in matches if not np.array_equal(other, rows)]
    for a, b in pairs:
        if a is ours or b is theirs or a.counts_rows or b.counts_rows:
            continue
        is_named = all(role_of(ids.heading) == "id" and not ids.repeats for ids in (a, b))
        if is_named and ours.counts_rows and theirs.counts_rows:
            raise _mismatch(a, b)  # Numbers that only count rows settle nothing.
        if a.key == b.key and not set(a.cells).isdisjoint(b.cells):
            paired = (row for row in enumerate(rows.tolist()) if row[1] >= 0)
            rivals += [(a, b)] * any(_stem(a.cells[i]) != _stem(b.cells[j]) for i, j in paired)
    if rivals:
        raise InputError(
            f"The ids of {ours.file.path} and {theirs.file.path} disagree: {theirs.heading!r} "
            f"pairs the rows in one way, and {rivals[0][1].heading!r} in another. {_ADVICE}"
        )
    notes = [f"Rows were paired by {theirs.heading or 'their index'!r}{how}."]
    paired_rows = int((rows >= 0).sum())
    if (unanswered := len(theirs.cells) - paired_rows) and not ours.file.request.is_subset:
        first = int(np.setdiff1d(np.arange(len(theirs.cells)), rows)[0])
        raise InputError(
            f"{unanswered:,} of the {len(theirs.cells):,} examples in {theirs.file.path} have no "
            f"prediction, such as {theirs.cells[first]!r}. Figures without them are too good if "
            "the model skipped the hard ones. To score only the others, give --subset."
        )
    for ids, what, partner in [(ours, "predictions", "label"), (theirs, "labels", "prediction")]:
        if left := len(ids.cells) - paired_rows:
            notes.append(f"Left out {left:,} of {len(ids.cells):,} {what} with no {partner}.")
    return rows, notes


def _mismatch(a: _Ids, b: _Ids) -> InputError:
    for ids in (a, b):
        key, count = collections.Counter(ids.cells).most_common(1)[0]
        if count > 1:
            return InputError(
                f"{ids.file.where(ids.cells.index(key))}: the id {key!r} stands {count} times. "
                f"Each example needs one row, or a column 'score' that ranks its rows. {_ADVICE}"
            )
    ours, theirs = set(a.cells), set(b.cells)
    stray = next((row for row, key in enumerate(a.cells) if key not in theirs), 0)
    unused = next((key for key in b.cells if key not in ours), b.cells[0])
    return InputError(
        f"{a.file.where(stray)}: the id {a.cells[stray]!r} is not in {b.file.path}, whose "
        f"{unused!r} has no prediction. Make the ids agree. {_ADVICE}"
    )


def compare_own_labels(predictions: Scores | Labels, rows: np.ndarray, labels: Labels) -> None:
    """Refuses predictions whose own labels are not those that they were paired with.

    And if the "labels" that were taken for predictions are those in every row.
    """
    file, used = predictions.file, predictions.used
    if isinstance(predictions, Labels) and used and not file.request.column:
        paired = np.flatnonzero(rows >= 0).tolist()
        is_same = all(predictions.ranks[0][row] == labels.ranks[0][rows[row]] for row in paired)
        if is_same and len(paired) >= _TOO_MANY_TO_BE_PERFECT and role_of(used[0]) == "label":
            raise InputError(
                f"{file.path}: {used[0]!r} is right in every row, so it may hold the true labels. "
                "Name the predictions with --prediction-column."
            )
    # Beside predicted labels, a "class" may be one more thing that was predicted.
    roles = ("true", "label") if isinstance(predictions, Scores) else ("true",)
    found = file.with_role("true") or file.with_role(*roles)
    is_settled = labels.file.request.column or file.request.pair_by
    if len(found) != 1 or file.path == labels.file.path or is_settled:
        return
    node = file.request.vocabulary.node
    for row in np.flatnonzero(rows >= 0).tolist():
        own, given = file.texts[found[0]][row], labels.ranks[0][rows[row]]
        if own == given:
            continue
        a, b = whole_number(own), whole_number(given)
        # A name and a number may well mean the same class.
        if (a is None) == (b is None) and (node(own) != node(given) if a is None else a != b):
            raise InputError(
                f"{file.where(row)} carries the label {own!r}, but the one used is {given!r}, "
                f"from {labels.file.where(rows[row])}. Check that the files list the same "
                "examples. If they do, and the file of labels is the right one, name its column "
                "with --label-column, or give --pair-by."
            )
