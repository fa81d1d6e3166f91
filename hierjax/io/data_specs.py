"""Proposes the specs of a training table, and reads it with the one that the resolver accepts."""

import collections
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hierjax.errors import InputError, suggest
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.arff import HIERARCHICAL
from hierjax.io.cells import MISSING, as_number, column_key
from hierjax.io.column_numbers import is_numeric
from hierjax.io.data_labels import NO_CLASS_LIST, DataSpec, LabelReader, LabelReading
from hierjax.io.label_lists import separators, split_labels
from hierjax.io.labelled_rows import LabelledRows, Layout, read_rows
from hierjax.io.resolve import Ambiguous, Fault, resolve
from hierjax.io.rows import Row
from hierjax.io.specs import split_names
from hierjax.io.splits import could_be_split
from hierjax.io.table import GivenHeader, Header
from hierjax.io.table_cells import WEIGHT, Cells, Spelling, open_grid
from hierjax.io.taxonomies.headings import kind_of
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import PathLike, as_path, file_of

_CLASS_LISTS = ("labels.txt", "classes.txt")
_LABEL_HEADINGS = ("label", "labels", "class", "target")
_SAVED_INDEX = re.compile(r"|Unnamed: [\d.]+")  # What pandas calls an index that it has saved.
_NUMBERS = re.compile(r"[\[({]?(\d+(\.0)?[\s,;|@]*)*+[\])}]?|-100")  # One, or a list of them.
_SAMPLE_VALUES = 1000
_ENOUGH_ROWS_TO_TELL = 50


@dataclasses.dataclass(frozen=True, kw_only=True)
class Given:
    """What the user says of a table. The settings of `config.data` describe most fields.

    Attributes:
      kinds: "number", "category" or "text" for columns whose cells should not decide.
      ranks: The taxonomy's columns, which a table with a column per level has too.
      is_text: Whether the table is read for a text encoder, as `Layout` describes.
    """

    header: GivenHeader = "auto"
    label: str = ""
    separator: str = ""
    classes: str = ""
    first_number: str = ""
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    group: str = ""
    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    ranks: Sequence[str] = ()
    spelling: Spelling = dataclasses.field(default_factory=Spelling)
    is_text: bool = False


def read_labelled(
    path: PathLike, given: Given | None = None, taxonomy: TaxonomySource | None = None
) -> LabelledRows:
    """Reads a training table, or refuses with the settings for each of its readings."""
    given = given or Given()
    reader = LabelReader(taxonomy, allow_blank=given.is_text)
    grid, declared = open_grid(path)
    # A number may name a column by its place, so it is no sign of a header.
    named = {column_key(x) for x in (given.label, given.group, *given.drop) if not is_numeric(x)}
    named -= {""}
    headers = grid.headers(given.header, lambda row: set() < named <= set(map(column_key, row)))
    tables: dict[Header, _Candidate] = {}
    errors = []
    for header in headers:
        if header is None and any(table.first_row.is_header for table in tables.values()):
            break
        try:
            tables[header] = _Candidate(Cells(grid.table(header)), header, declared, given, reader)
        except InputError as error:
            errors.append(error)
    possible = [*tables.values()]
    if headers[1:]:
        certain = [x for x in possible if x.header is not None and x.first_row.is_header]
        possible = certain or [x for x in possible if x.first_row.fits(x.header)]
    if not possible and errors:
        raise errors[0]
    specs = [spec for table in possible or tables.values() for spec in table.specs]

    def doubt(spec: DataSpec, reading: LabelReading) -> str:
        table = tables[spec.header]
        if headers[1:] and spec.header is not None and table.first_row.doubt:
            return table.first_row.doubt
        return "" if specs[1:] else table.doubt(spec, reading)

    spec, labels = resolve(
        path,
        specs,
        lambda spec: tables[spec.header].read(spec),
        meaning=lambda reading: reading.meant(),
        preview=_preview,
        doubt=doubt,
    )
    return tables[spec.header].rows(spec, labels)


def _preview(reading: LabelReading) -> str:
    rows = reading.meant()
    shown = ", ".join(repr("; ".join(row)[:30]) for row in rows[:3])
    return f"{len(rows):,} rows with {len(set().union(*rows)):,} labels, starting {shown}"


class _FirstRow(NamedTuple):
    """What shows a row to be a header, or an example. `doubt` says why a header may be neither."""

    heads: bool
    has_label: bool
    has_numbers: bool
    doubt: str = ""

    @property
    def is_header(self) -> bool:
        return self.heads and not self.has_label

    def fits(self, header: Header) -> bool:
        """Whether the row can be what a table with this header takes it for."""
        if header is None:
            return self.has_label or (self.has_numbers and not self.heads)
        return self.heads or not self.has_label


class _Candidate:
    """A table under one of its possible headers, and the columns that may hold its labels."""

    def __init__(
        self,
        cells: Cells,
        header: Header,
        declared: Mapping[str, str],
        given: Given,
        reader: LabelReader,
    ) -> None:
        self.cells, self.header, self.declared = cells, header, declared
        self.given, self.reader = given, reader
        written = cells.table.header or cells.headings
        skipped = {*map(cells.place, given.drop)} - {*map(cells.place, filter(None, [given.group]))}
        self.columns = [
            name
            for place, name in enumerate(written)
            if place not in skipped and name != WEIGHT and not _SAVED_INDEX.fullmatch(name)
        ]
        if len(self.columns) < 2:
            raise InputError(
                f"{cells.path} needs a column of labels and at least one of features, separated by "
                "commas, semicolons or tabs."
            )
        self._values = functools.cache(self._distinct_cells)
        self._is_above = functools.cache(self._lies_above)
        self._valid: set[str] = set()  # The columns that have been read as labels.

        self.specs = [
            dataclasses.replace(spec, separator=mark)
            for *levels, label in self._label_columns()
            for spec in self._numberings(DataSpec(header=header, label=label, levels=tuple(levels)))
            for mark in ([""] if levels else self._separators(spec))
        ]

    @functools.cached_property
    def first_row(self) -> _FirstRow:
        """A word above numbers heads them. A class, or a label that comes again, is data."""
        table, start = self.cells.table, int(self.header is None)
        first, below = table.header or table.sample[0].cells, table.sample[start:]
        if first[not first[0] :] == list(map(str, range(len(first) - (not first[0])))):
            # pandas numbers the columns that have no names, which only whole numbers resemble.
            is_like = bool(first[0]) and all(x.isdecimal() for row in below for x in row.cells)
            return _FirstRow(True, is_like, False)
        above_numbers = [
            is_numeric(cell) or bool(_NUMBERS.fullmatch(cell))
            for place, cell in enumerate(first)
            if cell.lower() not in MISSING and _are_numbers(table.column(place, below))
        ]
        heads, labels, unknown = not all(above_numbers), [], ""
        has_numbers = bool(above_numbers) and not self.reader.taxonomy
        for spec in self.specs:
            label = table.column(self.cells.place(spec.label), [Row(0, first)])[0]
            counts = collections.Counter(self.cells.column(spec.label)[start:])
            # In a column of other words, a name of the taxonomy is there by chance.
            is_mixed = spec.label in self._holding and spec.label not in self._holding_only
            if label and not is_mixed and (label in counts or self._is_class(label, spec)):
                labels.append(label)
            elif label and above_numbers and self.reader.knows(label):  # A coarse label, perhaps.
                has_numbers = True
            elif label and not is_numeric(label):  # Unlike the labels, it is unknown or alone.
                is_holding = spec.label in self._holding_only
                is_scale = _is_scale(first, below)
                heads |= is_scale and (is_holding or 1 not in counts.values())
                may_be_example = above_numbers or suggest(label, counts)
                if is_holding and may_be_example and not any(map(kind_of, first)):
                    unknown = label
                else:
                    heads |= is_holding
            heads |= self._is_headed(label)
        has_label = any(not (heads and is_numeric(label)) for label in labels)
        if unknown and not heads:
            doubt = f"{unknown!r} is taken for a heading. If it is a misspelt label, correct it"
            return _FirstRow(True, has_label, has_numbers, doubt)
        return _FirstRow(heads, has_label, has_numbers)

    def read(self, spec: DataSpec) -> LabelReading:
        try:
            reading = self.reader.read(self.cells, spec)
        except Ambiguous:
            raise
        except InputError as error:
            advice = ""
            if spec.levels and not self._stated[1:]:
                advice = (
                    f" The levels above the label are in {', '.join(map(repr, spec.levels))}. A "
                    "column that is no level goes in config.data.drop or config.data.keep."
                )
            elif not self._stated and spec.label not in self._holding_only:
                advice = " If the labels are in another column, name it with config.data.label."
            # A misspelt label must not let another column pass as the labels.
            is_certain = spec.label in self._holding and spec.label in self._usual
            is_certain &= len(self._separators(spec)) == 1
            raise (Fault if is_certain else InputError)(f"{error}{advice}") from None
        self._valid.add(spec.label)
        return reading

    def doubt(self, spec: DataSpec, reading: LabelReading) -> str:
        """Without a taxonomy any column reads as labels, so its place alone may be too little."""
        if self._stated or self.reader.taxonomy or spec.separator or spec.has_class_list:
            return ""
        count = len(reading.written)
        is_many = count >= _ENOUGH_ROWS_TO_TELL and 2 * len(set(reading.written)) > count
        return f"so many values hardly make {spec.label!r} the labels" if is_many else ""

    def rows(self, spec: DataSpec, labels: LabelReading) -> LabelledRows:
        """Other columns of labels are no features, since they would give the label away."""
        taken = {spec.label, *spec.levels, *self._holding_only}
        taken |= {name for name, kind in self.declared.items() if kind == HIERARCHICAL}
        taken |= self._valid if self.reader.taxonomy else set()
        kinds = {**self.declared, **{self._heading(x): k for x, k in self.given.kinds.items()}}
        if self.given.group:
            kinds[self._heading(self.given.group)] = "category"
        stated = {name: kinds.get(name, "") for name in self.columns if name not in taken}
        layout = Layout(
            tuple(stated),
            label=spec.label,
            levels=spec.levels,
            separator=spec.separator,
            names=labels.name,
            width=len(self.cells.headings) if self.header is None else 0,
            is_text=self.given.is_text,
        )
        spelling = self.given.spelling
        return read_rows(self.cells, layout, stated, labels.written, spelling, is_new=True)

    # The columns of labels

    def _label_columns(self) -> list[list[str]]:
        """Each column that may be the label, after the columns of the levels above it."""
        if self._stated[1:]:
            return [self._stated]
        labels = self._stated or [x for x, kind in self.declared.items() if kind == HIERARCHICAL]
        if not labels:
            usual = self._usual
            if self._holding_only:
                usual = [x for x in usual if x in self._holding or self._is_headed(x)]
            labels = list(dict.fromkeys([*(self._holding_only or self._holding), *usual]))
        paths = [[*self._levels_above(label), label] for label in labels]
        return [path for path in paths if not any(path[-1] in other[:-1] for other in paths)]

    @functools.cached_property
    def _stated(self) -> list[str]:
        """The user's column, or their columns from the top level down."""
        label = self.given.label
        is_one = label in self.cells.headings or "," not in label
        return list(map(self._heading, filter(None, [label] if is_one else split_names(label))))

    @functools.cached_property
    def _eligible(self) -> list[str]:
        others = set(map(self._heading, filter(None, [self.given.group, *self.given.keep])))
        columns = [name for name in self.columns if name not in others]
        return [x for x in columns if not could_be_split(x, self._sample(x))] or self.columns

    @functools.cached_property
    def _usual(self) -> list[str]:
        """Where labels usually stand: last, or under a heading such as `label`."""
        *others, last = self._eligible
        if self.header is not None:
            return [last] if self._is_headed(last) else [*filter(self._is_headed, others), last]
        numbers = [x for x in others if all(map(_NUMBERS.fullmatch, self._sample(x)))]
        if not self._class_lists:
            numbers = [x for x in numbers if all(map(self._is_label, self._sample(x)))]
        first = [] if self.reader.taxonomy else others[:1]
        if not _are_numbers(self._sample(last)):  # Beside words, fractions are measurements.
            first = [x for x in first if not _are_fractions(self._sample(x))]
        return [*first, *numbers, last]

    @functools.cached_property
    def _class_lists(self) -> list[str]:
        """Under a header and without a taxonomy, numbers are labels as they stand."""
        if self.given.classes:
            return [self.given.classes]
        folder = as_path(file_of(self.cells.path)).parent
        names = _CLASS_LISTS if self.reader.taxonomy or self.header is None else ()
        return [str(folder / name) for name in names if (folder / name).is_file()]

    @functools.cached_property
    def _holding(self) -> list[str]:
        """The columns with some of the taxonomy's names. Numbers may be such names by chance."""
        ranks = set(map(column_key, self.given.ranks))
        return [
            name
            for name in (self._eligible if self.reader.taxonomy else ())
            if column_key(name) in ranks or not _are_numbers(self._sample(name))
            if self._has_labels(self._values(name)[:_SAMPLE_VALUES])
        ]

    def _has_labels(self, values: Sequence[str]) -> bool:
        """Among texts, a few such as "yes" may be a class's name by chance."""
        if self.given.is_text:
            return 2 * sum(map(self._is_label, values)) > len(values)
        return any(map(self._is_label, values))

    @functools.cached_property
    def _holding_only(self) -> list[str]:
        return [x for x in self._holding if all(map(self._is_label, self._values(x)))]

    def _levels_above(self, label: str) -> list[str]:
        if label not in self._holding or self._separators(DataSpec(label=label)) != [""]:
            return []
        above = [name for name in self._holding if name != label and self._is_above(name, label)]
        return sorted(above, key=lambda name: sum(self._is_above(x, name) for x in above))

    def _lies_above(self, upper: str, lower: str) -> bool:
        """Whether some rows' names run down the taxonomy from one column to the other, and none up.

        A column that also holds other words must have no name that lies elsewhere.
        """
        assert self.reader.taxonomy is not None
        pairs = set(zip(self.cells.column(upper), self.cells.column(lower), strict=True))
        pairs = {pair for pair in pairs if all(pair) and all(map(self.reader.knows, pair))}
        down = set(filter(self.reader.taxonomy.knows, pairs))
        up = {pair for pair in pairs if self.reader.taxonomy.knows(pair[::-1])}
        if down and down == up:  # Unless they are synonyms, the taxonomy's direction is open.
            self.reader.taxonomy.select(sorted(set().union(*down)))
        return down > up and (upper in self._holding_only or down == pairs)

    def _separators(self, spec: DataSpec) -> list[str]:
        if self.given.separator or self.declared.get(spec.label) == HIERARCHICAL:
            return [self.given.separator or "@"]
        knows, values = self.reader.knows_under(spec), self._values(spec.label)
        return separators(values, knows) if self.reader.taxonomy or spec.has_class_list else [""]

    def _numberings(self, spec: DataSpec) -> list[DataSpec]:
        """Labels that are numbers may count through a class list, from 0 or from 1."""
        values, given = self._values(spec.label), self.given
        if spec.levels:
            return [spec]
        files = self._class_lists if given.classes or all(map(_NUMBERS.fullmatch, values)) else []
        if files and not given.classes and any(map(self._is_label, values)):
            files = [*files, NO_CLASS_LIST]
        has_zero = any(re.search(r"(?<![\d.])0", value) for value in values)
        firsts = [given.first_number] if given.first_number else ["0"] if has_zero else ["0", "1"]
        return [
            dataclasses.replace(spec, classes=file, first_number=first)
            for file in files
            for first in ([""] if file == NO_CLASS_LIST else firsts)
        ] or [spec]

    def _is_label(self, cell: str) -> bool:
        """Whether the taxonomy has this label, or each label of this list."""
        knows = self.reader.knows
        names = split_labels(
            cell, self.given.separator or separators([cell], knows)[0] or ";", knows
        )
        return knows(cell) or (
            all(map(knows, names)) and (bool(names) or cell.startswith(("[", "(", "{")))
        )

    def _is_class(self, cell: str, spec: DataSpec) -> bool:
        """Whether a cell is a label, but for the name of a group, which may head its classes."""
        if not cell or spec.has_class_list or self.reader.taxonomy is None:
            return spec.has_class_list and bool(_NUMBERS.fullmatch(cell))
        if not self.reader.knows(cell):
            return self._is_label(cell)
        # The other labels settle the taxonomy, or else its own header might pass for a class.
        others = [x for x in self._values(spec.label) if x != cell and self.reader.knows(x)]
        index = self.reader.taxonomy.select(others).labels
        nodes = list(index.candidates(cell))
        return bool(nodes) and (not index.has_name(cell) or bool(index.is_class[nodes].any()))

    def _is_headed(self, name: str) -> bool:
        return column_key(name) in _LABEL_HEADINGS

    def _heading(self, name: str) -> str:
        return self.cells.headings[self.cells.place(name)]

    def _sample(self, name: str) -> list[str]:
        table = self.cells.table
        return table.column(self.cells.place(name), table.sample)

    def _distinct_cells(self, name: str) -> list[str]:
        """A column's distinct cells, without the gaps."""
        cells = dict.fromkeys(self.cells.column(name))
        is_gap = {x for x in cells if x.lower() in MISSING or whole(x) == NO_LABEL}
        return [cell for cell in cells if cell not in is_gap or (cell and self.reader.knows(cell))]


def _is_scale(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Whether three or more numbers only rise or only fall, as wavelengths or years do.

    Columns of unlike sizes do so in every row. So unless the numbers count the columns, the rows
    below must not do the same, or must lie apart.
    """
    first, *others = (
        [x for x in map(as_number, row) if x is not None]
        for row in (cells, *(row.cells for row in below))
    )

    def is_monotonic(numbers: list[float]) -> bool:
        return len(numbers) > 2 and sorted(set(numbers)) in (numbers, numbers[::-1])

    columns = zip(first, zip(*others, strict=False), strict=False)
    is_apart = not any(min(column) <= number <= max(column) for number, column in columns)
    is_count = first in ([*range(len(first))], [*range(1, len(first) + 1)])
    return is_monotonic(first) and (is_count or is_apart or not any(map(is_monotonic, others)))


def _are_fractions(cells: Sequence[str]) -> bool:
    return _are_numbers(cells) and any((as_number(cell) or 0) % 1 > 0 for cell in cells)


def _are_numbers(cells: Sequence[str]) -> bool:
    filled = {cell for cell in cells if cell.lower() not in MISSING}
    return bool(filled) and all(map(is_numeric, filled))
