"""The rows of an estimator's run: from tables, scikit-learn's digits, or a backbone's features."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hierjax.data.holdout import identities
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, group_keys
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past, Rules, partition
from hierjax.data.leaks import check_features
from hierjax.errors import InputError, as_flag
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.arff import HIERARCHICAL
from hierjax.io.cells import column_key
from hierjax.io.data_specs import Given, read_labelled
from hierjax.io.labelled_rows import LabelledRows, Layout, read_like
from hierjax.io.resolve import report_reading
from hierjax.io.splits import ROLES, split_column
from hierjax.io.table import as_header
from hierjax.io.table_cells import Spelling, open_grid
from hierjax.io.table_splits import TABLE_FILES, find_splits
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.taxonomies.unseen import withheld_labels
from hierjax.paths import suffix_of
from hierjax.settings.data import HCOCDataConfig, HierarchyConfig, ImageDataSettings

Splits = tuple[LabelledRows, LabelledRows, Partition]

_TABLES_BEFORE_NOTATIONS = (".csv", ".tsv", ".xlsx", ".arff")  # All that such a run could find.


@dataclasses.dataclass(eq=False)
class TableData:
    """Reads a config's data when they are first asked for.

    A restored run passes its `past`, the `description` of the table that it was `trained_on`, and
    its own hierarchy, in which the labels are then looked up.
    """

    config: HCOCDataConfig
    hierarchy: HierarchyConfig
    past: Past = NEW_RUN
    trained_on: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    trained_hierarchy: Hierarchy | None = None
    _split_column: str = ""

    _SCORED: ClassVar[tuple[str, str]] = ("test", "val")  # The first of these that is there.
    _IS_TEXT: ClassVar[bool] = False

    @functools.cached_property
    def splits(self) -> Splits:
        """The rows to train on and to evaluate on, and how they were divided."""
        train, test, divided = self._image_splits() if self.extractor else self._table_splits()
        if not (withhold := self.hierarchy.withhold):
            return train, test, divided
        if train.separator:
            raise InputError("config.hierarchy.withhold needs one label per example.")
        if self.trained_hierarchy is None:
            is_gone = withheld_labels(
                withhold, train.names, self.taxonomy, self.config.holdout_seed
            )
        else:
            is_gone = ~np.array([*map(index_of(self.trained_hierarchy).knows, train.names)])
        kept = np.flatnonzero(~np.isin(train.labels, np.array(train.names)[is_gone]))
        return train.take(kept), test, divided.narrowed(kept, np.arange(len(test.labels)))

    def _table_splits(self) -> Splits:
        first, second = self.tables() if self.config.path else (_digits(), None)
        train, split = self.without_group(first)
        test, other = (train, split) if second in (first, None) else self.without_group(second)
        divided = partition(
            split, None if second is None else other, Rules.of(self.config), self.past
        )
        trained, scored, data = (
            train.take(divided.train),
            test.take(divided.evaluation),
            self.config,
        )
        if data.path and not self.trained_on:
            groups = np.append(divided.training_groups, divided.groups)
            options: Any = {"drop": data.drop, "keep": data.keep, "knows": self._is_name}
            check_features(trained, scored, groups, data.path, **options)
        return trained, scored, divided

    @property
    def description(self) -> dict[str, Any]:
        """What later inputs must agree with."""
        backbone = self.extractor and self.extractor.checksum
        layout = dataclasses.asdict(self.splits[0].layout)
        return layout | {"backbone": backbone, "split": self._split_column}

    @property
    def trained_layout(self) -> Layout:
        """The layout in `trained_on`. Runs of earlier releases stored fewer of its fields."""
        fields = {field.name for field in dataclasses.fields(Layout)} & self.trained_on.keys()
        return Layout(**{name: self.trained_on[name] for name in fields})

    @property
    def spelling(self) -> Spelling:
        data = self.config
        return Spelling(decimal=data.decimal, date_order=data.date_order, missing=data.missing)

    def without_group(self, rows: Any) -> tuple[LabelledRows, Split]:
        """The rows without their column of groups, and the same as a hold-out sees them."""
        keys = None
        if group := self.config.group:
            group = next((x for x in rows.columns if column_key(x) == column_key(group)), "")
            if not group:
                raise InputError("config.data.group must name a column of the table but the label.")
            keys = group_keys(rows.column(group))
            rows = rows if group in self.trained_on.get("columns", ()) else rows.without([group])
        if not rows.columns:
            raise InputError(f"{self.config.path} has no column left to learn from.")
        order = np.argsort(rows.columns)  # Groups must not depend on the order of the columns.
        kinds = [rows.kinds.get(rows.columns[position], "number") for position in order]
        classes = None if rows.separator else np.unique(rows.labels, return_inverse=True)[1]
        return rows, Split(
            identities.of_rows(rows), Rows.of(rows.features[:, order], kinds), keys, classes
        )

    @functools.cached_property
    def taxonomy(self) -> TaxonomySource | None:
        """The one that the config names, or else the table's own: its levels, or ARFF's."""
        source, settings = self.hierarchy.source, self.hierarchy
        if not source and self.config.path and self.extractor is None:
            first = self._files[0][0]
            is_arff = suffix_of(first) == ".arff" and HIERARCHICAL in open_grid(first)[1].values()
            source = first if is_arff or settings.columns else ""
        if not source:
            return None
        return TaxonomySource(
            source, format=settings.format, columns=settings.columns, header=settings.header
        )

    @functools.cached_property
    def _files(self) -> tuple[list[Any], list[Any], list[Any]]:
        is_old = self.trained_on and "notations" not in self.trained_on
        return find_splits(
            self.config.path,
            self.config.eval_split,
            train_on_validation=getattr(self.config, "train_on_validation", False),
            usual=self._SCORED,
            suffixes=_TABLES_BEFORE_NOTATIONS if is_old else TABLE_FILES,
        )

    def _is_name(self, text: str) -> bool:
        if self.trained_hierarchy is not None:
            return index_of(self.trained_hierarchy).has_name(text)
        return self.taxonomy is not None and self.taxonomy.knows((text,))

    def tables(self) -> tuple[LabelledRows, LabelledRows | None]:
        """The training rows, and the evaluation rows unless they are to be held out."""
        (first, *parts), val_files, test_files = self._files
        whole = self._first_table(first)
        train, marked = self._by_split_column(self._joined([whole], parts, whole), first)
        role = ROLES.get(self.config.eval_split.lower())
        test = None
        if role == "train" or test_files[:1] == [first]:
            return train, train
        if test_files:
            test = self._joined([], test_files, train)
        elif role and role not in marked:
            raise InputError(
                f"{self.config.path} has no {self.config.eval_split} table. Name one in "
                "config.data.eval_split."
            )
        elif marked and self.config.eval_split != "holdout":
            test = marked.pop(role or next(x for x in self._SCORED if x in marked))
        train = self._joined([train], val_files, train)
        if test and "val" in marked and getattr(self.config, "train_on_validation", False):
            train = LabelledRows.joined([train, marked["val"]])
        return train, test

    def _joined(
        self, tables: list[LabelledRows], files: list[Any], like: LabelledRows
    ) -> LabelledRows:
        """These tables, and then the files, which are read as `like` was."""
        read = (read_like(x, like.layout, self.spelling, self._is_name, like.names) for x in files)
        return LabelledRows.joined([*tables, *read])

    def _first_table(self, path: Any) -> LabelledRows:
        data = self.config
        if self.trained_on.get("label"):
            layout = self.trained_layout
            more = [self.trained_on.get("split"), data.group]
            kinds = {name: "category" for name in more if name and name not in layout.columns}
            columns = (*layout.columns, *kinds)
            layout = dataclasses.replace(layout, columns=columns, kinds={**layout.kinds, **kinds})
            return read_like(path, layout, self.spelling, self._is_name)
        given = Given(
            header=as_header(data.header),
            label=data.label,
            separator=getattr(data, "label_separator", ""),
            classes=data.classes,
            first_number=data.first_number,
            drop=data.drop,
            keep=data.keep,
            group=data.group,
            kinds=dict.fromkeys(data.categories, "category") | dict.fromkeys(data.text, "text"),
            ranks=self.hierarchy.columns,
            spelling=self.spelling,
            is_text=self._IS_TEXT,
        )
        if not self.trained_on:
            return read_labelled(path, given, self.taxonomy)
        label = read_labelled(path, given).layout.label  # Version 1 noted the columns alone.
        return read_like(path, dataclasses.replace(self.trained_layout, label=label))

    def _by_split_column(
        self, rows: LabelledRows, path: Any
    ) -> tuple[LabelledRows, dict[str, LabelledRows]]:
        """The rows to train on, and the others by the role that a column of splits gives them."""
        features = [*self.config.keep, *self.trained_on.get("columns", ())]
        names = [name for name in rows.columns if name not in features]
        columns = {x: rows.column(x) for x in names if x in rows.kinds or column_key(x)[:2] == "is"}

        def advice(name: str) -> str:
            flag = as_flag("data.keep", [*self.config.keep, name])
            return f" If {name!r} is a feature, pass {flag}."

        if not (found := split_column(columns, path, advice)):
            return rows.without([self.trained_on.get("split", "")]), {}
        self._split_column, roles = found
        rest = rows.without([self._split_column])
        parts = {role: rest.take(np.flatnonzero(roles == role)) for role in sorted({*roles})}
        sizes = ", ".join(f"{len(part.labels):,} {role}" for role, part in parts.items())
        report_reading(path, f"the column {self._split_column!r} gives the splits: {sizes}")
        return parts.pop("train"), parts

    # Images

    @functools.cached_property
    def image_settings(self) -> ImageDataSettings:
        data = self.config
        return ImageDataSettings(
            path=data.path,
            train_split=data.images.train_split,
            eval_split=data.images.eval_split,
            label=data.label,
            classes=data.classes,
            first_number=data.first_number,
            holdout=data.holdout,
            holdout_seed=data.holdout_seed,
            image_size=data.images.image_size,
            eval_crop=data.images.crop,
            group=data.group,
            keep_copies=data.keep_copies,
            white_level=data.white_level,
        )

    @functools.cached_property
    def extractor(self) -> Any:
        if not (images := self.config.images).backbone:
            return None
        from hierjax.data.features import FeatureExtractor  # Tables do without Flax.

        return FeatureExtractor(images.backbone, images.weights, images.pixel_statistics)

    def _image_splits(self) -> Splits:
        from hierjax.data.images import partition_images, read_images

        def rows_of(images: Any, indices: np.ndarray) -> tuple[LabelledRows, np.ndarray]:
            """The labelled ones among these images, and their positions in `indices`."""
            found = self.extractor.examples(dataclasses.replace(images, indices=indices))
            columns = tuple(map(str, range(found.features.shape[1])))
            labels = np.array(images.classes, str)[found.labels]
            rows = LabelledRows.of(found.features, columns, labels)
            return rows.take(labelled := np.flatnonzero(found.labels >= 0)), labelled

        is_restored = self.trained_hierarchy is not None and self.hierarchy.source
        taxonomy = TaxonomySource(self.trained_hierarchy) if is_restored else self.taxonomy
        train, test = read_images(self.image_settings, taxonomy)
        divided = partition_images(train, test, self.past)
        (trained, kept), (scored, held) = (
            rows_of(train, divided.train),
            rows_of(test or train, divided.evaluation),
        )
        return trained, scored, divided.narrowed(kept, held)


def _digits() -> LabelledRows:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return LabelledRows.of(digits.data, digits.feature_names, digits.target.astype(str))
