"""Reading a table of features and labels, once its layout is known."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.hierarchy.matching import NO_LABEL, respelt, whole
from hierjax.io.data_tables.column_numbers import DATE_ORDERS, DECIMALS
from hierjax.io.data_tables.feature_columns import WEIGHT, Cells, Spelling, open_grid
from hierjax.io.data_tables.label_lists import Knows, split_labels
from hierjax.io.resolve import report_reading
from hierjax.io.tabular.cells import MISSING, column_key
from hierjax.io.tabular.grid import Table
from hierjax.paths import PathLike

Labels = list[str] | list[tuple[str, ...]]

_PER_ROW = ("features", "labels", "weights", "places")


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a training table was read. A run stores it, and reads later tables in the same way.

    Attributes:
      columns: The features.
      kinds: "category" or "text" for each of them that holds no numbers.
      notations: How each of the others is written, as in `column_numbers`.
      label: The labels' column.
      levels: The columns above it, from the top, which make each label a path.
      separator: What stands between several labels. Empty if there is one per row.
      names: The name for each label that is written as a path, or as a class number.
      width: The number of columns of a table without a header, and else 0.
      is_text: Whether it is read for a text encoder. Cells then stay as they are written, a label
        may be left blank, and such rows stay among the others with `NO_LABEL`.
    """

    columns: Sequence[str]
    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notations: Mapping[str, str] = dataclasses.field(default_factory=dict)
    label: str = ""
    levels: Sequence[str] = ()
    separator: str = ""
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    width: int = 0
    is_text: bool = False

    @property
    def stated(self) -> dict[str, str]:
        """Each feature's kind or, for numbers, its notation."""
        return {x: self.kinds.get(x) or self.notations.get(x) or "plain" for x in self.columns}


@dataclasses.dataclass(frozen=True, eq=False)
class LabelledRows:
    """Features [rows, columns], and each row's label.

    Attributes:
      features: Floats, with NaN for missing values. If some columns hold text, they are objects.
      labels: Text, or for several labels per row, tuples of it.
      weights: Each row's weight in training, which only an ARFF file gives.
      places: Where each row was read, as in "train.csv:12", or else its number.
      unlabelled: The rows of the same files that have no label, with the columns that were read.
    """

    features: np.ndarray
    labels: np.ndarray
    layout: Layout
    weights: np.ndarray
    places: np.ndarray
    unlabelled: tuple["LabelledRows", ...] = ()

    @classmethod
    def of(cls, features: np.ndarray, columns: Sequence[str], labels: np.ndarray) -> "LabelledRows":
        count = len(labels)
        return cls(features, labels, Layout(tuple(columns)), np.ones(count), np.arange(count))

    @property
    def columns(self) -> Sequence[str]:
        return self.layout.columns

    @property
    def kinds(self) -> Mapping[str, str]:
        return self.layout.kinds

    @property
    def separator(self) -> str:
        return self.layout.separator

    @property
    def names(self) -> list[str]:
        """The distinct labels, in order."""
        labels = self.labels.tolist()
        return sorted(set(itertools.chain(*labels) if self.separator else labels))

    def column(self, name: str) -> np.ndarray:
        return self.features[:, self.columns.index(name)]

    def without(self, names: Collection[str]) -> "LabelledRows":
        """The same rows, less these features."""
        if not (dropped := [index for index, name in enumerate(self.columns) if name in names]):
            return self
        kinds = {name: kind for name, kind in self.kinds.items() if name not in names}
        features = np.delete(self.features, dropped, axis=1).astype(object if kinds else float)
        columns = tuple(name for name in self.columns if name not in names)
        layout = dataclasses.replace(self.layout, columns=columns, kinds=kinds)
        return dataclasses.replace(self, features=features, layout=layout)

    def take(self, rows: np.ndarray) -> "LabelledRows":
        return dataclasses.replace(self, **{x: getattr(self, x)[rows] for x in _PER_ROW})

    @classmethod
    def joined(cls, parts: Sequence["LabelledRows"]) -> "LabelledRows":
        if not parts[1:]:
            return parts[0]
        arrays = {x: np.concatenate([getattr(part, x) for part in parts]) for x in _PER_ROW}
        unlabelled = dict.fromkeys(rows for part in parts for rows in part.unlabelled)
        return cls(**arrays, layout=parts[0].layout, unlabelled=tuple(unlabelled))


def read_like(
    path: PathLike,
    layout: Layout,
    spelling: Spelling | None = None,
    is_name: Knows = lambda cell: False,
    names: Sequence[str] = (),
) -> LabelledRows:
    """A later table, with the layout's columns in any order. Labels are spelt as in `names`."""
    cells = Cells(*_open_like(path, layout, [layout.label]))
    if not set(map(column_key, layout.levels)) <= set(map(column_key, cells.headings)):
        layout = dataclasses.replace(layout, levels=())  # Names that repeat are refused later.
    columns = [*layout.levels, layout.label]
    labels = written_labels(cells, columns, layout.separator, is_name, allow_blank=layout.is_text)
    return read_rows(cells, layout, layout.stated, labels, spelling or Spelling(), names=names)


def read_features(
    path: PathLike, layout: Layout, spelling: Spelling | None = None, size: int = 8192
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """The features of a later table, which needs no labels, with each row's line number.

    They come in blocks of `size` rows. A column keeps the notation that it first shows.
    """
    table, headings = _open_like(path, layout, [])
    rows, count, settled = table.stream(), 0, dict[str, str]()
    while (block := list(itertools.islice(rows, size))) or not count:
        cells = Cells(table, headings, block)
        stated = layout.stated | settled
        features, _, notations = cells.features(stated, spelling or Spelling(), is_new=False)
        for name, notation in notations.items():
            is_decisive = notation in (*DECIMALS, *DATE_ORDERS)
            if is_decisive and settled.setdefault(name, notation) != notation:
                raise InputError(
                    f"{cells.where(name, 0)}: up to here the column reads as {settled[name]!r}, "
                    f"and the rows that follow as {notation!r}. Write it in one notation, without "
                    "thousands separators."
                )
        count += len(block)
        yield features, cells.lines
    _report(cells, Layout(layout.columns, layout.kinds), count)


def written_labels(
    cells: Cells, columns: Sequence[str], separator: str, is_name: Knows, *, allow_blank: bool
) -> Labels:
    """Each row's labels as text. Several columns give a path, which may end early."""
    written = cells.column(columns[-1])
    if separator:
        return list(map(functools.cache(lambda x: split_labels(x, separator, is_name)), written))
    if columns[1:]:
        as_path = functools.cache(lambda steps: _as_path(steps, is_name))
        written = list(map(as_path, zip(*map(cells.column, columns), strict=True)))
    if allow_blank:
        is_blank = functools.cache(lambda x: x.lower() in MISSING and not (x and is_name(x)))
        return [NO_LABEL if is_blank(label) else label for label in written]
    if "" in written:
        raise InputError(f"{cells.where(columns[-1], written.index(''))}: no label.")
    return written


def read_rows(
    cells: Cells,
    layout: Layout,
    stated: Mapping[str, str],
    labels: Labels,
    spelling: Spelling,
    *,
    names: Sequence[str] = (),
    is_new: bool = False,
) -> LabelledRows:
    """The rows that have a label. A new table's layout gains its kinds and notations here."""
    if layout.is_text:
        features = np.array([cells.column(name) for name in stated], object).T
        kinds, notations = dict.fromkeys(stated, "text"), dict[str, str]()
    else:
        features, kinds, notations = cells.features(stated, spelling, is_new=is_new)
    if is_new:
        layout = dataclasses.replace(layout, kinds=kinds, notations=notations)

    def named(label: str) -> str:
        return layout.names.get(label) or layout.names.get(whole(label), label)

    if layout.separator:
        found = np.fromiter((tuple(map(named, row)) for row in labels), object)
    else:
        found = np.array(respelt([named(str(label)) for label in labels], names), str)
    weights = cells.column(WEIGHT) if WEIGHT in cells.headings else np.ones(len(found))
    places = np.fromiter((f"{cells.path}:{line}" for line in cells.lines), object)
    rows = LabelledRows(features, found, layout, np.array(weights, float), places)
    if layout.is_text:
        return rows
    labelled = np.flatnonzero([label not in (NO_LABEL, (NO_LABEL,)) for label in found.tolist()])
    if not len(labelled):
        raise InputError(f"{cells.path} has no row with a label.")
    _report(cells, layout, len(labelled), is_weighted=bool((rows.weights != 1).any()))
    if len(labelled) == len(found):
        return rows
    others = rows.take(np.setdiff1d(np.arange(len(found)), labelled))
    return dataclasses.replace(rows.take(labelled), unlabelled=(others,))


def _as_path(steps: tuple[str, ...], is_name: Knows) -> str:
    """The cells of a row's levels as one label, without the missing ones."""
    names = [step for step in steps if step.lower() not in MISSING or (step and is_name(step))]
    if whole(steps[-1]) == NO_LABEL:
        return NO_LABEL
    return str(tuple(names)) if ">" in "".join(names) else " > ".join(names)


def _open_like(
    path: PathLike, layout: Layout, labels: Sequence[str]
) -> tuple[Table, Sequence[str]]:
    """A table with the layout's features and these columns of labels, and its headings."""
    grid, wanted = open_grid(path)[0], [*layout.columns, *labels]
    if not layout.width:
        keys = set(map(column_key, wanted))
        headers = grid.headers(is_header=lambda cells: keys <= set(map(column_key, cells)))
        table = grid.table(headers[0])
        present = set(map(column_key, table.header))
        if lacking := [name for name in wanted if column_key(name) not in present]:
            hint = suggest(lacking[0], table.header) or f" Its columns are {table.header!r:.200}."
            raise InputError(f"{path} has no column {lacking[0]!r}.{hint}")
        return table, table.headings
    table = grid.table(0 if grid.is_named else None)
    if not labels and table.width == len(layout.columns) < layout.width:
        return table, layout.columns
    if table.width != layout.width or grid.is_named:
        raise InputError(
            f"The training table had no header and {layout.width} columns. {path} needs the "
            f"same or, for predictions, only the features: {', '.join(layout.columns):.200}."
        )
    return table, table.headings


def _report(cells: Cells, layout: Layout, count: int, *, is_weighted: bool = False) -> None:
    how = f"table: {count:,} rows of {len(layout.columns):,} features"
    for kind, words in (("category", "categories"), ("text", "text")):
        if names := [repr(name) for name, x in layout.kinds.items() if x == kind]:
            how += f", {words} in {', '.join(names) if len(names) < 6 else f'{len(names):,}'}"
    labels = [*layout.levels, layout.label] if layout.label else []
    if labels:
        how += f", labelled by {' > '.join(map(repr, labels))}"
    if layout.separator:
        how += f" (lists, split at {layout.separator!r})"
    if is_weighted:
        how += ", with weights for training"
    used = set(map(cells.index, [*layout.columns, *labels]))
    unused = [x for i, x in enumerate(cells.headings) if i not in used and x != WEIGHT]
    left_out = cells.table.left_out + unused
    if (unlabelled := len(cells.lines) - count) > 0:
        left_out.insert(0, f"{unlabelled:,} row(s) with the label {NO_LABEL}")
    report_reading(cells.path, how, left_out)
