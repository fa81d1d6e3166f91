"""The training and evaluation rows of a data set in tables, whatever they are then used for."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.data.holdout import identities
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, group_keys
from hierjax.errors import InputError, as_flag
from hierjax.io.data_tables.labelled_rows import LabelledRows
from hierjax.io.data_tables.split_files import SplitFiles
from hierjax.io.resolve import report_reading
from hierjax.io.splits import ROLES, split_column
from hierjax.io.tabular.cells import column_key
from hierjax.paths import PathLike
from hierjax.settings.data import HCOCDataConfig, TableDataConfig, TextDataSettings

# Reads files as one table. The second argument is the training table, once that has been read.
ReadFiles = Callable[[Sequence[PathLike], LabelledRows | None], LabelledRows]


class Tables(NamedTuple):
    """`evaluation` is None for a hold-out. `split_column` is the column that told them apart."""

    train: LabelledRows
    evaluation: LabelledRows | None = None
    split_column: str = ""


def as_table_config(config: HCOCDataConfig | TextDataSettings) -> TableDataConfig:
    """The same settings, and defaults for the rest. Only the table config trains on a val table."""
    names = [x.name for x in dataclasses.fields(TableDataConfig) if hasattr(config, x.name)]
    shared = {name: getattr(config, name) for name in names}
    return dataclasses.replace(TableDataConfig(train_on_validation=False), **shared)


def read_tables(
    files: SplitFiles,
    read: ReadFiles,
    config: TableDataConfig,
    preferred: tuple[str, str],
    features: Collection[str] = (),
    former_split_column: str = "",
) -> Tables:
    """Reads the splits from their own files, or else from a column of the training table.

    `preferred` are the splits to score by default. A restored run passes its `features`, which
    never mark splits, and the column that did, which is never a feature.
    """
    whole = read(files.train, None)
    column, marked = _by_split_column(whole, files.train[0], config.keep, features)
    train = marked.pop("train") if column else whole.without([former_split_column])
    role, evaluation = ROLES.get(config.eval_split.lower()), None
    if role == "train" or files.evaluation[:1] == files.train[:1]:
        return Tables(train, train, column)
    if files.evaluation:
        evaluation = read(files.evaluation, train)
    elif role and role not in marked:
        raise InputError(
            f"{config.path} has no {config.eval_split} table. Name one in config.data.eval_split."
        )
    elif marked and config.eval_split != "holdout":
        evaluation = marked.pop(role or next(x for x in preferred if x in marked))
    parts = [train, read(files.also_train, train)] if files.also_train else [train]
    if evaluation and config.train_on_validation and "val" in marked:
        parts.append(marked["val"])
    return Tables(LabelledRows.joined(parts), evaluation, column)


def _by_split_column(
    rows: LabelledRows, path: PathLike, keep: Sequence[str], features: Collection[str]
) -> tuple[str, dict[str, LabelledRows]]:
    """The column that marks the splits, if there is one, and each split's rows without it."""
    names = [name for name in rows.columns if name not in keep and name not in features]
    columns = {x: rows.column(x) for x in names if x in rows.kinds or column_key(x)[:2] == "is"}

    def advice(name: str) -> str:
        return f" If {name!r} is a feature, pass {as_flag('data.keep', [*keep, name])}."

    if not (found := split_column(columns, path, advice)):
        return "", {}
    column, roles = found
    rest = rows.without([column])
    parts = {role: rest.take(np.flatnonzero(roles == role)) for role in sorted({*roles})}
    sizes = ", ".join(f"{len(part.labels):,} {role}" for role, part in parts.items())
    report_reading(path, f"the column {column!r} gives the splits: {sizes}")
    return column, parts


def as_split(
    rows: LabelledRows, config: TableDataConfig, features: Collection[str] = ()
) -> tuple[LabelledRows, Split]:
    """The rows without their column of groups, and what a hold-out needs to know of them.

    That column stays if it is among the `features` of a restored run.
    """
    keys = None
    if config.group:
        group = next((x for x in rows.columns if column_key(x) == column_key(config.group)), "")
        if not group:
            raise InputError("config.data.group must name a column of the table but the label.")
        keys = group_keys(rows.column(group))
        rows = rows if group in features else rows.without([group])
    if not rows.columns:
        raise InputError(f"{config.path} has no column left to learn from.")
    order = np.argsort(rows.columns)  # Groups must not depend on the order of the columns.
    kinds = [rows.kinds.get(rows.columns[index], "number") for index in order]
    classes = None if rows.separator else np.unique(rows.labels, return_inverse=True)[1]
    inputs = Rows.of(rows.features[:, order], kinds)
    return rows, Split(identities.of_rows(rows), inputs, keys, classes)
