"""Proposes where a table's labels may be, and how they may be written."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.data_tables.column_numbers import is_numeric
from hierjax.io.data_tables.feature_columns import WEIGHT, Cells
from hierjax.io.data_tables.label_lists import separators, split_labels
from hierjax.io.data_tables.labels import NO_CLASS_LIST, DataSpec, LabelReader
from hierjax.io.specs import split_names
from hierjax.io.splits import could_be_split
from hierjax.io.tabular.arff import HIERARCHICAL
from hierjax.io.tabular.cells import MISSING, as_number, column_key
from hierjax.io.tabular.grid import Header
from hierjax.paths import as_path, file_of
from hierjax.settings.data import TableDataConfig

# One class number, or a list of them.
CLASS_NUMBERS = re.compile(r"[\[({]?(\d+(\.0)?[\s,;|@]*)*+[\])}]?|-100")

_CLASS_LISTS = ("labels.txt", "classes.txt")
_LABEL_HEADINGS = ("label", "labels", "class", "target")
_SAVED_INDEX = re.compile(r"|Unnamed: [\d.]+")  # What pandas calls an index that it has saved.
_SAMPLE_VALUES = 1000


class LabelColumns:
    """The candidates for the labels of a table, under one of its possible headers.

    Attributes:
      declared: The kind of each column, if the file declares them as ARFF does.
      columns: The headings of all columns that may be features or labels.
      stated: The user's column of labels, or their columns from the top level down.
      with_names: The columns that hold some of the taxonomy's names.
      with_names_only: Those among them that hold nothing else.
      specs: Every way in which the labels may be read.
    """

    def __init__(
        self,
        cells: Cells,
        header: Header,
        declared: Mapping[str, str],
        config: TableDataConfig,
        reader: LabelReader,
    ) -> None:
        self.cells, self.header, self.declared = cells, header, declared
        self.config, self.reader = config, reader
        self.values = functools.cache(self._distinct_values)
        self._is_above = functools.cache(self._lies_above)

        dropped = {*map(cells.index, config.drop)}
        if config.group:
            dropped.discard(cells.index(config.group))
        self.columns = [
            name
            for index, name in enumerate(cells.table.header or cells.headings)
            if index not in dropped and name != WEIGHT and not _SAVED_INDEX.fullmatch(name)
        ]
        if len(self.columns) < 2:
            raise InputError(
                f"{cells.path} needs a column of labels and at least one of features, separated by "
                "commas, semicolons or tabs."
            )
        is_one = config.label in cells.headings or "," not in config.label
        stated = [config.label] if is_one else split_names(config.label)
        self.stated = [cells.heading(name) for name in stated if name]

        others = {cells.heading(name) for name in (config.group, *config.keep) if name}
        self._eligible = [
            name
            for name in self.columns
            if name not in others and not could_be_split(name, cells.sample(name))
        ] or self.columns
        self.with_names = [*filter(self._has_names, self._eligible)] if reader.taxonomy else []
        self.with_names_only = [
            name for name in self.with_names if all(map(self.is_label, self.values(name)))
        ]
        self.specs = [
            dataclasses.replace(spec, separator=separator)
            for *levels, label in self._label_paths()
            for spec in self._numberings(DataSpec(header=header, label=label, levels=tuple(levels)))
            for separator in ([""] if levels else self.separators(spec))
        ]

    @functools.cached_property
    def usual(self) -> list[str]:
        """The columns where labels usually are: last, or under a heading such as `label`.

        Without a header, they may also come first, or be a column of class numbers.
        """
        sample, (*others, last) = self.cells.sample, self._eligible
        if self.header is not None:
            return [last] if is_label_heading(last) else [*filter(is_label_heading, others), last]
        numbers = [x for x in others if all(map(CLASS_NUMBERS.fullmatch, sample(x)))]
        if not self._class_lists:
            numbers = [x for x in numbers if all(map(self.is_label, sample(x)))]
        first = [] if self.reader.taxonomy else others[:1]
        if not are_numbers(sample(last)):  # Beside words, fractions are measurements.
            first = [x for x in first if not _are_fractions(sample(x))]
        return [*first, *numbers, last]

    def separators(self, spec: DataSpec) -> list[str]:
        """What may stand between the labels in a cell, or [""] for one label in each."""
        if self.config.label_separator or self.declared.get(spec.label) == HIERARCHICAL:
            return [self.config.label_separator or "@"]
        if spec.has_class_list:
            return separators(self.values(spec.label), lambda label: whole(label).isdecimal())
        return (
            separators(self.values(spec.label), self.reader.knows) if self.reader.taxonomy else [""]
        )

    def is_label(self, cell: str) -> bool:
        """Whether the taxonomy has this label, or each label of this list."""
        knows = self.reader.knows
        if knows(cell):
            return True
        separator = self.config.label_separator or separators([cell], knows)[0] or ";"
        names = split_labels(cell, separator, knows)
        return all(map(knows, names)) if names else cell.startswith(("[", "(", "{"))

    def _label_paths(self) -> list[list[str]]:
        """Each column that may be the label, after the columns of the levels above it."""
        if self.stated[1:]:
            return [self.stated]
        labels = self.stated or [x for x, kind in self.declared.items() if kind == HIERARCHICAL]
        if not labels:
            usual = self.usual
            if self.with_names_only:
                usual = [x for x in usual if x in self.with_names or is_label_heading(x)]
            labels = list(dict.fromkeys([*(self.with_names_only or self.with_names), *usual]))
        paths = [[*self._levels_above(label), label] for label in labels]
        return [path for path in paths if not any(path[-1] in other[:-1] for other in paths)]

    def _has_names(self, column: str) -> bool:
        """Numbers may be names of the taxonomy by chance, and so may a few texts such as "yes"."""
        is_rank = column_key(column) in map(column_key, self.reader.ranks)
        if not is_rank and are_numbers(self.cells.sample(column)):
            return False
        values = self.values(column)[:_SAMPLE_VALUES]
        if self.reader.is_text:
            return 2 * sum(map(self.is_label, values)) > len(values)
        return any(map(self.is_label, values))

    def _levels_above(self, label: str) -> list[str]:
        if label not in self.with_names or self.separators(DataSpec(label=label)) != [""]:
            return []
        above = [name for name in self.with_names if name != label and self._is_above(name, label)]
        return sorted(above, key=lambda name: sum(self._is_above(x, name) for x in above))

    def _lies_above(self, upper: str, lower: str) -> bool:
        """Whether some rows' names run down the taxonomy from one column to the other, and none up.

        If the upper column also holds other words, all its names must run down.
        """
        taxonomy = self.reader.taxonomy
        assert taxonomy is not None
        pairs = set(zip(self.cells.column(upper), self.cells.column(lower), strict=True))
        pairs = {pair for pair in pairs if all(pair) and all(map(self.reader.knows, pair))}
        down = set(filter(taxonomy.knows, pairs))
        up = {pair for pair in pairs if taxonomy.knows(pair[::-1])}
        if down and down == up:  # This refuses a taxonomy whose direction is ambiguous.
            taxonomy.select(sorted(set().union(*down)))
        return down > up and (upper in self.with_names_only or down == pairs)

    @functools.cached_property
    def _class_lists(self) -> list[str]:
        """The files that may name numeric labels. With a header and no taxonomy, none is sought."""
        if self.config.classes:
            return [self.config.classes]
        folder = as_path(file_of(self.cells.path)).parent
        names = _CLASS_LISTS if self.reader.taxonomy or self.header is None else ()
        return [str(folder / name) for name in names if (folder / name).is_file()]

    def _numberings(self, spec: DataSpec) -> list[DataSpec]:
        """Labels that are numbers may be indices into a class list, from 0 or from 1."""
        values, config = self.values(spec.label), self.config
        if spec.levels or not (config.classes or all(map(CLASS_NUMBERS.fullmatch, values))):
            return [spec]
        files = self._class_lists
        if files and not config.classes and any(map(self.is_label, values)):
            files = [*files, NO_CLASS_LIST]
        firsts = ["0"] if any(re.search(r"(?<![\d.])0", value) for value in values) else ["0", "1"]
        firsts = [config.first_number] if config.first_number else firsts
        return [
            dataclasses.replace(spec, classes=file, first_number=first)
            for file in files
            for first in ([""] if file == NO_CLASS_LIST else firsts)
        ] or [spec]

    def _distinct_values(self, column: str) -> list[str]:
        """A column's distinct cells, without the missing values."""
        cells = dict.fromkeys(self.cells.column(column))
        missing = {x for x in cells if x.lower() in MISSING or whole(x) == NO_LABEL}
        return [cell for cell in cells if cell not in missing or (cell and self.reader.knows(cell))]


def is_label_heading(name: str) -> bool:
    return column_key(name) in _LABEL_HEADINGS


def are_numbers(cells: Sequence[str]) -> bool:
    """Whether a column has numbers or dates, and nothing else but missing values."""
    filled = {cell for cell in cells if cell.lower() not in MISSING}
    return bool(filled) and all(map(is_numeric, filled))


def _are_fractions(cells: Sequence[str]) -> bool:
    return are_numbers(cells) and any((as_number(cell) or 0) % 1 > 0 for cell in cells)
