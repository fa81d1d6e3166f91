"""Reads the tables of a text config, for their texts, labels and groups alone."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hierjax.data.table_splits import Tables, read_tables
from hierjax.errors import InputError
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.io.data_tables.labelled_rows import LabelledRows, read_like
from hierjax.io.data_tables.split_files import find_splits
from hierjax.io.data_tables.text_columns import (
    has_one_column,
    read_unlabelled,
    text_columns,
    texts_in,
)
from hierjax.io.data_tables.training_table import read_labelled
from hierjax.io.resolve import report_reading
from hierjax.io.splits import could_be_split
from hierjax.io.tabular.cells import column_key
from hierjax.io.tabular.grid import as_header
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import PathLike
from hierjax.settings.data import TableDataConfig

_NO_COLUMN = "none"
_PREFERRED_SPLITS = ("val", "test")  # A run may be tuned on what it is scored on.
_SAMPLE_ROWS = 1000


@dataclasses.dataclass(eq=False)
class TextTables:
    """`ranks` are the taxonomy's columns. `columns` are those of the texts, once they are read."""

    config: TableDataConfig
    taxonomy: TaxonomySource
    ranks: Sequence[str]
    columns: Sequence[str] = ("text",)

    def read(self) -> Tables:
        """Without a path, there is no training row."""
        config = self.config
        if config.path:
            files = find_splits(config.path, config.eval_split, preferred=_PREFERRED_SPLITS)
            return read_tables(files, self._read_files, config, _PREFERRED_SPLITS)
        if not config.eval_split:
            return Tables(LabelledRows.of(np.empty((0, 1), object), self.columns, np.empty(0, str)))
        scored = self._read_first(config.eval_split)
        return Tables(scored.take(np.arange(0)), scored)

    def _read_files(self, files: Sequence[PathLike], train: LabelledRows | None) -> LabelledRows:
        if train is not None and train.layout.label:
            return LabelledRows.joined([self._read_like(path, train) for path in files])
        reader = self
        if train is not None:  # Only the texts to score have labels.
            config = dataclasses.replace(self.config, label="", text=tuple(self.columns))
            reader = dataclasses.replace(self, config=config)
        first = reader._read_first(files[0])
        return LabelledRows.joined([first, *(reader._read_like(x, first) for x in files[1:])])

    def _read_like(self, path: PathLike, first: LabelledRows) -> LabelledRows:
        if first.layout.label:
            return read_like(path, first.layout, is_name=self._is_name, names=first.names)
        rows = self._read_first(path)
        if rows.columns != first.columns or rows.layout.label:
            raise InputError(
                f"{path} must have the same columns as the table's first part, in the same order. "
                "If the parts have no header, pass --config.data.header=none."
            )
        return rows

    def _is_name(self, text: str) -> bool:
        return self.taxonomy.knows((text,))

    def _read_first(self, path: PathLike) -> LabelledRows:
        """Finds the `columns`, and keeps them with any column of groups or of splits."""
        config = self.config
        if config.label == _NO_COLUMN or has_one_column(path, config.text):
            rows = read_unlabelled(path, config.text, as_header(config.header))
        else:
            rows = self._read_labelled(path)
        others = [
            name
            for name in rows.columns
            if column_key(name) == column_key(config.group)
            or could_be_split(name, rows.column(name)[:_SAMPLE_ROWS])
        ]
        self.columns = text_columns(rows.without(others), config.text, path)
        if not any(texts := set(texts_in(rows, self.columns))):
            raise InputError(f"{path} has no text in {self.columns[0]!r}. Check config.data.text.")
        if not rows.layout.label and len(texts) > 1 and all(map(self._is_name, texts)):
            raise InputError(
                f"{path} holds only names of the taxonomy. It needs a column of texts."
            )
        how = f"{len(rows.labels):,} texts in {' and '.join(map(repr, self.columns))}"
        if count := 0 if rows.separator else np.sum(rows.labels == NO_LABEL):
            how += f", {count:,} of them without a label"
        if rows.layout.label:
            how += f", labelled by {rows.layout.label!r}"
        unused = [name for name in rows.columns if name not in (*self.columns, *others)]
        report_reading(path, how, unused)
        return rows.without(unused)

    def _read_labelled(self, path: PathLike) -> LabelledRows:
        try:
            return read_labelled(path, self.config, self.taxonomy, ranks=self.ranks, is_text=True)
        except InputError as error:
            if not self.config.label:
                advice = "For a table without labels, pass --config.data.label=none."
                error.args = (f"{error}\n{advice}",)
            raise
