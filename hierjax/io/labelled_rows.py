"""Tables of features, with a label or a list of labels in one column."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError, as_flag
from hierjax.io import PathLike, Row, Table, TableHead, find_header, iter_rows, report_reading
from hierjax.io.arff import HIERARCHICAL, read_arff
from hierjax.io.cells import NO_LABEL, as_number, column_key, respelt
from hierjax.io.column_kinds import as_categories, as_cells, as_numbers, kind_of
from hierjax.io.label_lists import Knows, find_separator, split_labels
from hierjax.io.paths import suffix_of
from hierjax.io.splits import could_be_split

_CELLS_PER_BLOCK = 2_000_000  # Text takes ten times the memory of the numbers that it holds.
_ENOUGH_ROWS_TO_TELL = 50
_LABEL_WORDS = ("label", "class", "target")
_MOST_WORDS_FOR_GAPS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class LabelledRows:
    """Features [rows, columns], the columns' names, and each row's label.

    Attributes:
      features: Floats, with NaN for gaps. If some columns hold text, they are objects.
      labels: Text, or for several labels per row, tuples of it.
      kinds: "category" or "text" for each column that holds no numbers.
      label: The name of the labels' column.
      separator: What stands between several labels. Empty if there is one per row.
      missing: Further words that stand for a gap among numbers.
    """

    features: np.ndarray
    columns: tuple[str, ...]
    labels: np.ndarray
    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    label: str = ""
    separator: str = ""
    missing: Sequence[str] = ()

    def column(self, name: str) -> np.ndarray:
        return self.features[:, self.columns.index(name)]

    def without(self, names: Collection[str]) -> "LabelledRows":
        """The same rows, less these features."""
        if not (dropped := [place for place, name in enumerate(self.columns) if name in names]):
            return self
        kinds = {name: kind for name, kind in self.kinds.items() if name not in names}
        features = np.delete(self.features, dropped, axis=1).astype(object if kinds else float)
        columns = tuple(name for name in self.columns if name not in names)
        return dataclasses.replace(self, features=features, columns=columns, kinds=kinds)

    def take(self, rows: np.ndarray) -> "LabelledRows":
        return dataclasses.replace(self, features=self.features[rows], labels=self.labels[rows])

    @property
    def names(self) -> list[str]:
        """The distinct labels, in order."""
        labels = self.labels.tolist()
        return sorted(set(itertools.chain.from_iterable(labels) if self.separator else labels))


class _Opened(NamedTuple):
    """A file whose header and first block of rows have been read."""

    top: Table
    rest: Iterator[Row]
    declared: dict[str, str]  # The kinds of an ARFF file's columns.
    left_out: list[str]


def read_labelled(
    path: PathLike,
    *,
    label: str = "",
    drop: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    separator: str = "",
    missing: Sequence[str] = (),
    group: str = "",
    knows: Knows | None = None,
) -> LabelledRows:
    """Reads a CSV, TSV, .xlsx or ARFF file.

    Args:
      path: The file.
      label: The labels' column. Empty is the one with names that `knows`, or else the last.
      drop: Columns to leave out.
      kinds: "number", "category" or "text" for columns whose cells should not decide.
      separator: What stands between several labels in a cell. Empty leaves that to `knows`.
      missing: Further words that stand for a gap among numbers.
      group: A column that is read as categories, and cannot be the label.
      knows: Whether a name is in the taxonomy.
    """
    file = _open(path)
    top = file.top
    dropped = {top.index(name) for name in drop}
    kept = [name for place, name in enumerate(top.header) if place not in dropped]
    # pandas gives that name to an index that it saved and read again.
    kept = ["" if re.fullmatch(r"Unnamed: [\d.]+", name) else name for name in kept]
    kept = [name for name in kept if name]
    if len(kept) < 2:
        raise InputError(
            f"{path} needs a column of labels and at least one of features, separated by commas, "
            "semicolons or tabs."
        )
    stated = file.declared | {top.header[top.index(k)]: kind for k, kind in (kinds or {}).items()}
    if group:
        group = top.header[top.index(group)]
        stated[group], kept = "category", list(dict.fromkeys([*kept, group]))
    found = {
        name: stated.get(name) or kind_of(_without(top.column(place), missing))
        for name, place in zip(kept, _places(top, kept), strict=True)
    }
    eligible = {
        name: kind
        for name, kind in found.items()
        if name != group and not could_be_split(name, top.column(top.index(name)))
    }
    name, others = _label_column(top, eligible or found, label, knows)
    if found[name] == HIERARCHICAL:
        separator = separator or "@"
    columns = tuple(column for column in kept if column != name and column not in others)
    worded = {column: found[column] for column in columns if found[column] != "number"}
    if knows and not separator:
        separator = find_separator(top.column(top.index(name)), knows)
    empty = LabelledRows(np.zeros(0), columns, np.zeros(0), worded, name, separator, missing)
    rows, _ = _read(file, empty, knows, is_new=True)
    _check_labels(rows, path, is_guessed=not label and name not in file.declared)
    return rows


def read_like(path: PathLike, other: LabelledRows, knows: Knows | None = None) -> LabelledRows:
    """A table with the columns of another, in any order, and with its spelling of labels."""
    return _read(_open(path, other.columns), other, knows)[0]


def read_features(
    path: PathLike,
    columns: Sequence[str],
    kinds: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
) -> tuple[np.ndarray, list[int]]:
    """The named columns, wherever they stand among others, and each row's line number."""
    empty = LabelledRows(np.zeros(0), tuple(columns), np.zeros(0), kinds or {}, missing=missing)
    rows, lines = _read(_open(path, columns), empty, None)
    return rows.features, lines


def _open(path: PathLike, headings: Sequence[str] = ()) -> _Opened:
    """`headings` are the columns of the training table, if this is another."""
    if suffix_of(path) == ".arff":
        header, kinds, rows = read_arff(path)
        declared, left_out = dict(zip(header, kinds, strict=True)), []
    else:
        head = find_header(iter_rows(path), path, headings=headings)
        if not headings and head.has_header is False and _is_example(head):
            raise InputError(
                f"{path} seems to have no header. Add a first row that names the columns."
            )
        (header, rows), declared, left_out = head.stream(True), {}, head.left_out
    return _Opened(Table(str(path), _block(rows, header), header), rows, declared, left_out)


def _block(rows: Iterator[Row], header: Sequence[str]) -> list[Row]:
    return list(itertools.islice(rows, 1 + _CELLS_PER_BLOCK // len(header)))


def _label_column(
    top: Table, kinds: Mapping[str, str], label: str, knows: Knows | None
) -> tuple[str, list[str]]:
    """The labels' column, and any others that hold labels too and would give them away."""

    def holds_labels(column: str) -> bool:
        cells = [cell for cell in top.column(top.index(column))[:1000] if cell]
        assert knows is not None
        return 2 * sum(map(knows, cells)) > len(cells) or bool(find_separator(cells, knows))

    named = [column for column, kind in kinds.items() if kind == HIERARCHICAL]
    if knows and not named:
        named = [x for x, kind in kinds.items() if kind != "number" and holds_labels(x)]
    if label:
        name = top.header[top.index(label)]
        return name, [column for column in named if column != name]
    if named[1:]:
        raise InputError(
            f"{top.path}: both {named[0]!r} and {named[1]!r} hold names of the taxonomy. Name the "
            "label's column with config.data.label."
        )
    *columns, name = kinds
    headed = [column for column in columns if column_key(column) in _LABEL_WORDS]
    if headed and not named and not _is_label_heading(name):
        raise InputError(
            f"{top.path} has a column {headed[0]!r}, but the label is by default the last one, "
            f"{name!r}. Name the label's column with config.data.label."
        )
    return named[0] if named else name, []


def _read(
    file: _Opened, like: LabelledRows, knows: Knows | None, *, is_new: bool = False
) -> tuple[LabelledRows, list[int]]:
    block, path, header = file.top, file.top.path, file.top.header
    places = _places(block, [*like.columns, *filter(None, [like.label])])
    kinds = [like.kinds.get(column, "number") for column in like.columns]
    features, written, lines = [], [], []
    while block.rows:
        features.append(_features(block, places[: len(kinds)], kinds, like.missing, is_new))
        lines += [row.line for row in block.rows]
        written += block.column(places[-1]) if like.label else []
        block = Table(path, _block(file.rest, header), header)

    separator = like.separator
    if "" in written and not separator:
        where = f"{path}, line {lines[written.index('')]}, column {like.label!r}"
        raise InputError(f"{where}: no label.")
    spelt = _as_lists(written, separator, knows) if separator else respelt(written, like.names)
    labels = np.fromiter(spelt, object) if separator else np.array(spelt, str)
    labelled = np.flatnonzero([label not in (NO_LABEL, (NO_LABEL,)) for label in spelt])
    if not lines or (like.label and not len(labelled)):
        raise InputError(f"{path} has no rows below its header, or none with a label.")
    table = dataclasses.replace(like, features=np.concatenate(features), labels=labels)
    unused = sorted({*range(len(header))} - {*places})
    left_out = file.left_out + [header[place] or "index" for place in unused]
    if unlabelled := len(labels) - len(labelled):
        table = table.take(labelled)
        left_out.insert(0, f"{unlabelled:,} row(s) with the label {NO_LABEL}")
    report_reading(path, _description(table), left_out)
    return table, lines


def _as_lists(cells: Sequence[str], separator: str, knows: Knows | None) -> list[tuple[str, ...]]:
    split = functools.cache(lambda cell: split_labels(cell, separator, knows or (lambda _: False)))
    return list(map(split, cells))


def _description(table: LabelledRows) -> str:
    how = f"table: {len(table.features):,} rows of {len(table.columns):,} features"
    for kind, words in (("category", "categories"), ("text", "text")):
        if names := [repr(name) for name, own in table.kinds.items() if own == kind]:
            how += f", {words} in {', '.join(names) if len(names) < 6 else f'{len(names):,}'}"
    several = f" (lists, split at {table.separator!r})" * bool(table.separator)
    return how + f", labelled by {table.label!r}{several}" * bool(table.label)


def _features(
    table: Table, places: Sequence[int], kinds: Sequence[str], missing: Sequence[str], is_new: bool
) -> np.ndarray:
    numeric = [place for place, kind in zip(places, kinds, strict=True) if kind == "number"]
    numbers = _numbers(table, numeric, missing, is_new)
    if np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        raise InputError(f"{_where(table, numeric[column], row)}: infinity cannot be learnt from.")
    if len(numeric) == len(places):
        return numbers
    cells = np.empty((len(table.rows), len(places)), object)
    cells[:, np.equal(kinds, "number")] = numbers
    for column, (place, kind) in enumerate(zip(places, kinds, strict=True)):
        if kind != "number":
            texts = as_cells(table.column(place))
            cells[:, column] = texts if kind == "text" else as_categories(texts)
    return cells


def _numbers(
    table: Table, places: Sequence[int], missing: Sequence[str], is_new: bool
) -> np.ndarray:
    """`is_new` says that the columns' kinds are not settled yet, and flags could change them."""
    if not (missing and places):
        with contextlib.suppress(InputError):  # Together, columns show best what a comma means.
            return table.numbers(places)
    columns = []
    for place in places:
        cells = as_cells(table.column(place), missing)
        try:
            columns.append(as_numbers(cells, functools.partial(_where, table, place)))
        except InputError as error:
            ways = _ways_out(table.header[place], cells, missing, is_new)
            raise InputError(f"{error} {ways}") from None
    return np.stack(columns, axis=1)


def _ways_out(column: str, cells: Sequence[str], missing: Sequence[str], is_new: bool) -> str:
    words = sorted({cell for cell in cells if cell and as_number(cell) is None})
    ways = "Write the column as plain numbers, without units."
    if 0 < len(words) <= _MOST_WORDS_FOR_GAPS:
        flag = as_flag("data.missing", [*missing, *words])
        ways = f"Correct it or, if it stands for a missing value, pass {flag}."
    if is_new:
        ways += " A column without numbers goes in config.data.categories, .text or .drop."
    return ways


def _without(cells: Sequence[str], missing: Sequence[str]) -> Sequence[str]:
    return as_cells(cells, missing) if missing else cells


def _where(table: Table, place: int, row: int) -> str:
    return f"{table.path}, line {table.rows[row].line}, column {table.header[place]!r}"


def _check_labels(rows: LabelledRows, path: PathLike, *, is_guessed: bool) -> None:
    names, is_long = rows.names, len(rows.labels) >= _ENOUGH_ROWS_TO_TELL
    if is_guessed and is_long and not rows.separator and 2 * len(names) > len(rows.labels):
        raise InputError(
            f"{path}: the column {rows.label!r} has {len(names):,} values in "
            f"{len(rows.labels):,} rows, so it hardly holds classes. Name the label's column with "
            "config.data.label."
        )


def _is_label_heading(heading: str) -> bool:
    return any(word in column_key(heading) for word in _LABEL_WORDS)


def _places(table: Table, columns: Sequence[str]) -> list[int]:
    counts = collections.Counter(table.header)
    exact = {name: place for place, name in enumerate(table.header) if counts[name] == 1}
    return [exact[name] if name in exact else table.index(name) for name in columns]


def _is_example(head: TableHead) -> bool:
    """Wavelengths head columns too, but then a word among them does not come again below.

    A sentence does not come again either, so one label that does is enough beside it.
    """
    cells = enumerate(head.first.cells)
    words = {(i, cell) for i, cell in cells if as_number(cell) is None and len(cell.split()) < 4}
    for line, cells_below in iter_rows(head.path) if words else ():
        if line > head.first.line:
            words.difference_update(enumerate(cells_below))
    return not words
