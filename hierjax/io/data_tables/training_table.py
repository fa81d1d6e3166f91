"""Reads a training table with the one header and column of labels that the resolver accepts."""

import functools
from collections.abc import Sequence

from hierjax.errors import InputError
from hierjax.io.data_tables.column_numbers import is_numeric
from hierjax.io.data_tables.feature_columns import Cells, Spelling, open_grid
from hierjax.io.data_tables.first_row import inspect_first_row
from hierjax.io.data_tables.label_columns import LabelColumns
from hierjax.io.data_tables.labelled_rows import LabelledRows, Layout, read_rows
from hierjax.io.data_tables.labels import DataSpec, LabelReader, LabelReading
from hierjax.io.resolve import Ambiguous, Fault, resolve
from hierjax.io.tabular.arff import HIERARCHICAL
from hierjax.io.tabular.cells import column_key
from hierjax.io.tabular.grid import Header, as_header
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import PathLike
from hierjax.settings.data import TableDataConfig

_MIN_ROWS_TO_DOUBT_LABELS = 50


def read_labelled(
    path: PathLike,
    config: TableDataConfig | None = None,
    taxonomy: TaxonomySource | None = None,
    *,
    ranks: Sequence[str] = (),
    is_text: bool = False,
) -> LabelledRows:
    """Reads a training table, or refuses with the settings for each of its readings.

    `ranks` are the taxonomy's columns, which the table may have too. `Layout` describes `is_text`.
    """
    reader = LabelReader(taxonomy, ranks, is_text)
    candidates, header_doubts = _candidates(path, config or TableDataConfig(), reader)
    specs = [spec for candidate in candidates.values() for spec in candidate.specs]
    valid: list[DataSpec] = []

    def read(spec: DataSpec) -> LabelReading:
        reading = _read_labels(candidates[spec.header], spec)
        valid.append(spec)
        return reading

    def doubt(spec: DataSpec, reading: LabelReading) -> str:
        if reason := header_doubts.get(spec.header):
            return reason
        # Without a taxonomy any column reads as labels, so its position alone may be too little.
        is_confirmed = candidates[spec.header].stated or taxonomy
        if specs[1:] or is_confirmed or spec.separator or spec.has_class_list:
            return ""
        count = len(reading.written)
        is_many = count >= _MIN_ROWS_TO_DOUBT_LABELS and 2 * len(set(reading.written)) > count
        return f"so many values hardly make {spec.label!r} the labels" if is_many else ""

    spec, labels = resolve(
        path, specs, read, meaning=LabelReading.meant, preview=_preview, doubt=doubt
    )
    other_labels = {x.label for x in valid if taxonomy and x.header == spec.header}
    return _read_examples(candidates[spec.header], spec, labels, other_labels)


def _candidates(
    path: PathLike, config: TableDataConfig, reader: LabelReader
) -> tuple[dict[Header, LabelColumns], dict[Header, str]]:
    """The table under each header that its first row allows, and any doubt about that header."""
    grid, declared = open_grid(path)
    # A number may name a column by its position, so it is no sign of a header.
    named = (config.label, config.group, *config.drop)
    keys = {column_key(name) for name in named if not is_numeric(name)} - {""}
    given = as_header(config.header)
    headers = grid.headers(given, lambda row: set() < keys <= set(map(column_key, row)))
    first_row = functools.cache(inspect_first_row)
    found: dict[Header, LabelColumns] = {}
    errors = []
    for header in headers:
        if header is None and any(first_row(x).is_header for x in found.values()):
            break
        try:
            cells = Cells(grid.table(header))
            found[header] = LabelColumns(cells, header, declared, config, reader)
        except InputError as error:
            errors.append(error)
    possible, doubts = found, dict[Header, str]()
    if headers[1:]:
        headed = {header: first_row(x) for header, x in found.items() if header is not None}
        possible = {header: found[header] for header, row in headed.items() if row.is_header}
        possible = possible or {h: x for h, x in found.items() if first_row(x).fits(h)}
        doubts = {header: row.doubt for header, row in headed.items()}
    if errors and not possible:
        raise errors[0]
    return possible or found, doubts


def _read_labels(candidate: LabelColumns, spec: DataSpec) -> LabelReading:
    """Adds advice to an error, and makes it final if the column is certainly that of the labels."""
    try:
        return candidate.reader.read(candidate.cells, spec)
    except Ambiguous:
        raise
    except InputError as error:
        advice = ""
        if spec.levels and not candidate.stated[1:]:
            advice = (
                f" The levels above the label are in {', '.join(map(repr, spec.levels))}. A "
                "column that is no level goes in config.data.drop or config.data.keep."
            )
        elif not candidate.stated and spec.label not in candidate.with_names_only:
            advice = " If the labels are in another column, name it with config.data.label."
        # A misspelt label must not let another column pass as the labels.
        is_certain = spec.label in candidate.with_names and spec.label in candidate.usual
        is_certain &= len(candidate.separators(spec)) == 1
        raise (Fault if is_certain else InputError)(f"{error}{advice}") from None


def _read_examples(
    candidate: LabelColumns, spec: DataSpec, labels: LabelReading, other_labels: set[str]
) -> LabelledRows:
    """Other columns of labels are not features, since they would give the label away."""
    cells, config = candidate.cells, candidate.config
    taken = {spec.label, *spec.levels, *candidate.with_names_only, *other_labels}
    taken |= {name for name, kind in candidate.declared.items() if kind == HIERARCHICAL}
    kinds = {**candidate.declared}
    kinds |= {cells.heading(name): "category" for name in config.categories}
    kinds |= {cells.heading(name): "text" for name in config.text}
    if config.group:
        kinds[cells.heading(config.group)] = "category"
    stated = {name: kinds.get(name, "") for name in candidate.columns if name not in taken}
    layout = Layout(
        tuple(stated),
        label=spec.label,
        levels=spec.levels,
        separator=spec.separator,
        names=labels.name,
        width=len(cells.headings) if spec.header is None else 0,
        is_text=candidate.reader.is_text,
    )
    return read_rows(cells, layout, stated, labels.written, Spelling.of(config), is_new=True)


def _preview(reading: LabelReading) -> str:
    rows = reading.meant()
    shown = ", ".join(repr("; ".join(row)[:30]) for row in rows[:3])
    return f"{len(rows):,} rows with {len(set().union(*rows)):,} labels, starting {shown}"
