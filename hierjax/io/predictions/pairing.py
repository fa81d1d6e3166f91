"""Finding the label that belongs to each prediction: by ids, or else by position."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.matching import as_labels
from hierjax.io.cells import column_key, counts_up
from hierjax.io.label_lists import Knows
from hierjax.io.predictions.columns import Columns, kind_of_cell
from hierjax.io.predictions.headings import is_unnamed, role_of
from hierjax.io.predictions.options import FlagSpec, Options
from hierjax.io.predictions.readers import Reading
from hierjax.io.resolve import resolve
from hierjax.io.rows import SAMPLE_ROWS

POSITION = "position"
_ADVICE = f"Give --pair-by with the column of ids, or --pair-by {POSITION}."


class Pairing(NamedTuple):
    """For each prediction the row of its label, or -1; and what to tell the user."""

    rows: np.ndarray
    notes: list[str]
    is_by_position: bool


class Ids(NamedTuple):
    """A column of ids. One that only counts the rows says no more than their position."""

    file: Columns
    heading: str
    cells: list[str]
    is_counter: bool

    @classmethod
    def of(cls, file: Columns, heading: str, cells: Sequence[object]) -> "Ids":
        texts = as_labels(cells)
        counts = (all(x == str(row) for row, x in enumerate(texts, start)) for start in (0, 1))
        return cls(file, heading, texts, any(counts))

    @property
    def are_unique(self) -> bool:
        return len(set(self.cells)) == len(self.cells)


IdFinder = Callable[[Reading, tuple[str, ...]], list[Ids]]


def id_columns(reading: Reading, named: Sequence[str], knows: Knows) -> list[Ids]:
    """The columns that the user named, or those headed as ids or with a value for each row."""
    file, cells = reading.file, reading.file.plain()

    def identifies(key: str) -> bool:
        if role_of(key):
            return role_of(key) == "id" and any(cells[key])
        kinds = {kind_of_cell(cell, knows) for cell in cells[key][:SAMPLE_ROWS]}
        return kinds <= {"integer", "text"} and len(set(cells[key]) - {""}) == len(file)

    keys = [key for name in named for key in file.find(name) if key in cells]
    keys = keys or [key for key in cells if key not in reading.used and identifies(key)]
    return [Ids.of(file, key, cells[key]) for key in keys]


def pair_rows(
    predictions: Reading, labels: Reading, ids_of: IdFinder, knows: Knows, options: Options
) -> Pairing:
    first, second, names = predictions.file, labels.file, list(options.pair_by or ())
    if first.path == second.path or names == [POSITION]:
        return _by_position(first, second, [])._replace(is_by_position=False)
    for name in set(names) - {POSITION}:
        if not first.find(name) and not second.find(name):
            raise InputError(f"Neither file has the column {name!r} that --pair-by names.")
    if names and names[0] != POSITION and not first.find(names[0]):
        names.reverse()  # Of two names, the first is for the predictions.
    ours, theirs = (
        [] if name == [POSITION] else list(ids_of(reading, tuple(name)))
        for reading, name in [(predictions, names[:1]), (labels, names[-1:])]
    )
    # hierjax predict names a table's row by its file and line.
    if second.lines and any(_tail(x.cells[0]).startswith(f"{_tail(second.path)}:") for x in ours):
        theirs.append(Ids.of(second, "line", [f"{second.path}:{line}" for line in second.lines]))
    pairs = {
        FlagSpec(pair_by=tuple(dict.fromkeys(ids.heading for ids in pair)) or (POSITION,)): pair
        for pair in _propose(first, second, ours, theirs, is_given=bool(names))
    }

    def read(spec: FlagSpec) -> Pairing:
        if pair := pairs[spec]:
            return _by_ids(pair[0], pair[1], options.subset)
        return _by_position(first, second, ours + theirs)

    _, pairing = resolve(
        f"The pairing of {first.path} with {second.path}",
        pairs,
        read,
        preview=lambda x: (
            f"The first predictions get the labels in rows {(x.rows[:5] + 1).tolist()}"
        ),
        meaning=lambda x: x.rows.tolist(),
    )
    for a, b in () if names else itertools.product(ours, theirs):
        if column_key(a.heading) == column_key(b.heading) and set(a.cells) & set(b.cells):
            _check_agreement(a, b, pairing.rows)
    if pairing.is_by_position and not names:
        for a, b in itertools.product(_texts(predictions, knows), _texts(labels, knows)):
            # Texts that repeat are no ids, but the same ones in another order still tell.
            are_ids = (a.are_unique or b.are_unique) and (set(a.cells) - {""}) & set(b.cells)
            if are_ids or sorted(a.cells) == sorted(b.cells):
                _check_agreement(a, b, pairing.rows)
    return pairing


def _texts(reading: Reading, knows: Knows) -> list[Ids]:
    """The unused columns that hold neither classes nor numbers."""
    return [
        Ids(reading.file, key, cells, is_counter=False)
        for key, cells in reading.file.plain().items()
        if key not in reading.used
        and all(kind_of_cell(cell, knows) == "text" for cell in cells[:SAMPLE_ROWS])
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
        are_own = all(
            role_of(x.heading) == "id" and x.are_unique and not x.is_counter for x in (a, b)
        )
        return is_given or are_own or column_key(a.heading) == column_key(b.heading)

    pairs = [x for x in itertools.product(ours, theirs) if is_given or not any(map(is_index, x))]
    pairs.sort(key=lambda pair: sum(ids.is_counter for ids in pair))
    for counters in (0, 1):
        if joining := [
            (a, b) for a, b in pairs if a.is_counter + b.is_counter == counters and _join(a, b)
        ]:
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
    if (found := _join(ours, theirs)) is None:
        raise _mismatch(ours, theirs)
    rows, how = found
    paired = int((rows >= 0).sum())
    if theirs.file.has_header and theirs.heading in ours.cells:
        raise InputError(f"{theirs.file.path} starts with an example whose label is unknown.")
    if (unanswered := len(theirs.cells) - paired) and not is_subset:
        first = int(np.setdiff1d(np.arange(len(theirs.cells)), rows)[0])
        raise InputError(
            f"{unanswered:,} of the {len(theirs.cells):,} examples in {theirs.file.path} have no "
            f"prediction, such as {theirs.cells[first]!r}. Figures without them are too good if "
            "the model skipped the hard ones. To score only the others, give --subset."
        )
    notes = [
        f"Rows were paired by {(ours if theirs.heading == POSITION else theirs).heading!r}{how}."
    ]
    for ids, what, partner in [(ours, "predictions", "label"), (theirs, "labels", "prediction")]:
        if left := len(ids.cells) - paired:
            notes.append(f"Left out {left:,} of {len(ids.cells):,} {what} with no {partner}.")
    return Pairing(rows, notes, is_by_position=ours.is_counter and theirs.is_counter)


def _tail(path: str, parts: int = 1) -> str:
    return "/".join(path.replace("\\", "/").split("/")[-parts:])


def _stem(path: str) -> str:
    return re.sub(r"\.[A-Za-z]\w{1,3}$", "", _tail(path)).lstrip("0").casefold()


def _spellings(a: Ids, b: Ids) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """Both columns as they are, then with ever less of their paths."""
    yield "", a.cells, b.cells
    depth = min(min(len(re.split(r"[/\\]", cell)) for cell in ids.cells) for ids in (a, b))
    for parts in range(depth, 0, -1):
        left, right = ([_tail(cell, parts) for cell in ids.cells] for ids in (a, b))
        yield ", without folders" if parts == 1 else ", by the ends of the paths", left, right
    yield (
        ", without folders, extensions and letter case",
        [*map(_stem, a.cells)],
        [*map(_stem, b.cells)],
    )


def _join(a: Ids, b: Ids) -> tuple[np.ndarray, str] | None:
    """The row in `b` of each id of `a`, if they are unique and one holds all of the other."""
    if a.cells == b.cells and (len(set(a.cells)) > 1 or a.are_unique):
        return np.arange(len(a.cells)), ""
    for how, left, right in _spellings(a, b):
        row_of = {key: row for row, key in enumerate(right)}
        rows = np.array([row_of.get(key, -1) for key in left])
        are_unique = len(row_of) == len(right) and len(set(left)) == len(left)
        if are_unique and np.sum(rows >= 0) == min(len(left), len(right)):
            return rows, how
        if rows.max() >= 0 and not how:  # A looser spelling would hide that some ids differ.
            break
    return None


def _mismatch(a: Ids, b: Ids) -> InputError:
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


def _check_agreement(a: Ids, b: Ids, rows: np.ndarray) -> None:
    """Refuses a pairing that a column which both files have contradicts."""
    for row, other in enumerate(() if a.is_counter or b.is_counter else rows.tolist()):
        if (
            other >= 0
            and a.cells[row] != b.cells[other]
            and _stem(a.cells[row]) != _stem(b.cells[other])
        ):
            raise InputError(
                f"The ids disagree: {a.file.where(row)} has the {a.heading!r} {a.cells[row]!r}, "
                f"but its partner, {b.file.where(other)}, has {b.cells[other]!r}. {_ADVICE}"
            )
