"""Finding the label that belongs to each prediction: by ids, or else by position."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.io.predictions.columns import Columns
from hierjax.io.predictions.headings import is_unnamed, role_of
from hierjax.io.predictions.ids import Ids, file_stem, join, named_ids, path_tail
from hierjax.io.predictions.readers import Reading
from hierjax.io.predictions.spec import FlagSpec
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.resolve import resolve
from hierjax.io.tabular.cells import column_key, counts_up
from hierjax.io.tabular.rows import SAMPLE_ROWS

POSITION = "position"
_ADVICE = f"Give --pair-by with the column of ids, or --pair-by {POSITION}."


class Pairing(NamedTuple):
    """For each prediction the row of its label, or -1; and what to tell the user."""

    rows: np.ndarray
    notes: list[str]
    is_by_position: bool


def pair_rows(predictions: Reading, labels: Reading, vocabulary: Vocabulary) -> Pairing:
    first, second, options = predictions.file, labels.file, vocabulary.options
    names = list(options.pair_by or ())
    if first.path == second.path or names == [POSITION]:
        return _by_position(first, second, [])._replace(is_by_position=False)
    for name in set(names) - {POSITION}:
        if not first.find(name) and not second.find(name):
            raise InputError(f"Neither file has the column {name!r} that --pair-by names.")
    if names and names[0] != POSITION and not first.find(names[0]):
        names.reverse()  # Of two names, the first is for the predictions.
    ours, theirs = (
        [] if name == [POSITION] else named_ids(reading.file, name) or list(reading.ids)
        for reading, name in [(predictions, names[:1]), (labels, names[-1:])]
    )
    # hierjax predict names a table's row by its file and line.
    prefix = f"{path_tail(second.path)}:"
    if second.lines and any(path_tail(ids.cells[0]).startswith(prefix) for ids in ours):
        theirs.append(Ids.of(second, "line", [f"{second.path}:{line}" for line in second.lines]))
    pairs = {
        FlagSpec(pair_by=tuple(dict.fromkeys(ids.heading for ids in pair)) or (POSITION,)): pair
        for pair in _propose(first, second, ours, theirs, is_given=bool(names))
    }

    def read(spec: FlagSpec) -> Pairing:
        if pair := pairs[spec]:
            return _by_ids(pair[0], pair[1], options.subset)
        return _by_position(first, second, ours + theirs)

    def preview(pairing: Pairing) -> str:
        return f"The first predictions get the labels in rows {(pairing.rows[:5] + 1).tolist()}"

    what = f"The pairing of {first.path} with {second.path}"
    _, pairing = resolve(what, pairs, read, preview=preview, meaning=lambda x: x.rows.tolist())
    if names:
        return pairing
    for a, b in itertools.product(ours, theirs):
        if column_key(a.heading) == column_key(b.heading) and set(a.cells) & set(b.cells):
            _check_agreement(a, b, pairing.rows)
    if pairing.is_by_position:
        for a, b in itertools.product(*(_texts(x, vocabulary) for x in (predictions, labels))):
            # Texts that repeat are not ids, but they still show that the order differs.
            are_ids = (a.are_unique or b.are_unique) and (set(a.cells) - {""}) & set(b.cells)
            if are_ids or sorted(a.cells) == sorted(b.cells):
                _check_agreement(a, b, pairing.rows)
    return pairing


def _texts(reading: Reading, vocabulary: Vocabulary) -> list[Ids]:
    """The unused columns that hold neither classes nor numbers."""
    return [
        Ids(reading.file, key, cells, is_counter=False)
        for key, cells in reading.file.plain().items()
        if key not in reading.used and set(map(vocabulary.kind, cells[:SAMPLE_ROWS])) == {"text"}
    ]


def _propose(
    first: Columns, second: Columns, ours: list[Ids], theirs: list[Ids], *, is_given: bool
) -> list[tuple[Ids, ...]]:
    """The pairs of columns that may join the files. An empty one stands for their position.

    Counters matter only where other ids do not join. Columns that are meant to join are proposed
    even if they do not, so that this is an error.
    """

    def is_index(ids: Ids) -> bool:  # pandas and R write a counter without a heading.
        return ids.is_counter and is_unnamed(ids.heading) and ids.file.has_header is not False

    def are_meant(a: Ids, b: Ids) -> bool:
        are_ids = all(
            role_of(x.heading) == "id" and x.are_unique and not x.is_counter for x in (a, b)
        )
        return is_given or are_ids or column_key(a.heading) == column_key(b.heading)

    pairs = [x for x in itertools.product(ours, theirs) if is_given or not any(map(is_index, x))]
    pairs.sort(key=lambda pair: sum(ids.is_counter for ids in pair))
    for counters in (0, 1):
        alike = [(a, b) for a, b in pairs if a.is_counter + b.is_counter == counters]
        if joining := [pair for pair in alike if join(*pair)]:
            return [*joining]
    if meant := [pair for pair in pairs if are_meant(*pair)]:
        return [meant[0]]
    # Shuffled row numbers may point into the other file.
    found: list[tuple[Ids, ...]] = []
    for ids in (ids for ids in ours + theirs if counts_up(ids.cells) and not ids.is_counter):
        other, start = second if ids.file is first else first, int("0" not in ids.cells)
        rows = Ids.of(other, POSITION, range(start, start + len(other)))
        found.append((ids, rows) if ids.file is first else (rows, ids))
    return found if found and is_given else [(), *found]


def _by_position(first: Columns, second: Columns, unused: Sequence[Ids]) -> Pairing:
    if len(first) != len(second):
        is_one_off = abs(len(first) - len(second)) == 1
        hint = " If a first line is a header, give --headers." if is_one_off else ""
        if second.lines and second.lines[-1] - second.lines[0] >= len(second) < len(first):
            hint = " Empty lines are skipped, so write -1 where an example has no label."
        raise InputError(
            f"{first.path} has {len(first):,} predictions, but {second.path} has {len(second):,} "
            "labels. Without an 'id' column in both, they must have the same rows in the same "
            f"order.{hint}"
        )
    has_ids = not all(ids.is_counter for ids in unused)
    notes = ["The files share no ids, so rows were paired by position."] if has_ids else []
    return Pairing(np.arange(len(first)), notes, is_by_position=True)


def _by_ids(ours: Ids, theirs: Ids, is_subset: bool) -> Pairing:
    if (found := join(ours, theirs)) is None:
        raise _mismatch(ours, theirs)
    rows, how = found
    paired = int((rows >= 0).sum())
    if theirs.file.has_header and theirs.heading in ours.cells:
        raise InputError(f"{theirs.file.path} starts with an example whose label is unknown.")
    if (unanswered := len(theirs.cells) - paired) and not is_subset:
        first = int(np.setdiff1d(np.arange(len(theirs.cells)), rows)[0])
        raise InputError(
            f"{unanswered:,} of the {len(theirs.cells):,} examples in {theirs.file.path} have no "
            f"prediction, such as {theirs.cells[first]!r}. Metrics without them are too good if "
            "the model skipped the hard ones. To score only the others, give --subset."
        )
    heading = ours.heading if theirs.heading == POSITION else theirs.heading
    notes = [f"Rows were paired by {heading!r}{how}."]
    for ids, what, partner in [(ours, "predictions", "label"), (theirs, "labels", "prediction")]:
        if left := len(ids.cells) - paired:
            notes.append(f"Left out {left:,} of {len(ids.cells):,} {what} with no {partner}.")
    return Pairing(rows, notes, is_by_position=ours.is_counter and theirs.is_counter)


def _mismatch(a: Ids, b: Ids) -> InputError:
    for ids in (a, b):
        key, count = collections.Counter(ids.cells).most_common(1)[0]
        if count > 1:
            return InputError(
                f"{ids.file.where(ids.cells.index(key))}: the id {key!r} occurs {count} times. "
                f"Each example needs one row, or a column 'score' that ranks its rows. {_ADVICE}"
            )
    ours, theirs = set(a.cells), set(b.cells)
    stray = next((row for row, key in enumerate(a.cells) if key not in theirs), 0)
    unused = next((key for key in b.cells if key not in ours), b.cells[0])
    return InputError(
        f"{a.file.where(stray)}: the id {a.cells[stray]!r} is not in {b.file.path}, whose "
        f"{unused!r} has no prediction. Make the ids agree. {_ADVICE}"
    )


def _check_agreement(a: Ids, b: Ids, rows: np.ndarray) -> None:
    """Refuses a pairing that a column which both files have contradicts."""
    if a.is_counter or b.is_counter:
        return
    for row, other in enumerate(rows.tolist()):
        ours, theirs = a.cells[row], b.cells[other]
        if other >= 0 and ours != theirs and file_stem(ours) != file_stem(theirs):
            raise InputError(
                f"The ids disagree: {a.file.where(row)} has the {a.heading!r} {ours!r}, "
                f"but its partner, {b.file.where(other)}, has {theirs!r}. {_ADVICE}"
            )
