"""The rows of an estimator's run: from tables, scikit-learn's digits, or a backbone's features."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hierjax.data.holdout.partition import NEW_RUN, Partition, Past, Rules, partition
from hierjax.data.images import ImageExamples, partition_images, read_images
from hierjax.data.leaks import check_features
from hierjax.data.table_splits import Tables, as_split, as_table_config, read_tables
from hierjax.data.taxonomy_setting import open_taxonomy, withheld_classes
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.data_tables.feature_columns import Spelling, open_grid
from hierjax.io.data_tables.labelled_rows import LabelledRows, Layout, read_like
from hierjax.io.data_tables.split_files import TABLE_FILES, SplitFiles, find_splits
from hierjax.io.data_tables.training_table import read_labelled
from hierjax.io.tabular.arff import HIERARCHICAL
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.paths import PathLike, suffix_of
from hierjax.settings.data import (
    HCOCDataConfig,
    HierarchyConfig,
    ImageDataSettings,
    TableDataConfig,
)

if TYPE_CHECKING:
    from hierjax.data.features import FeatureExtractor

Splits = tuple[LabelledRows, LabelledRows, Partition]

_PREFERRED_SPLITS = ("test", "val")
_OLD_RUN_SUFFIXES = (".csv", ".tsv", ".xlsx", ".arff")  # All that a run without notations found.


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

    @functools.cached_property
    def splits(self) -> Splits:
        """The rows to train on and to evaluate on, and how they were divided."""
        extractor = self.extractor
        train, test, divided = self._image_splits(extractor) if extractor else self._table_splits()
        if not self.hierarchy.withhold:
            return train, test, divided
        is_withheld = withheld_classes(
            self.hierarchy,
            train.names,
            lambda: self.taxonomy,
            self.trained_hierarchy,
            self.config.holdout_seed,
            is_single_label=not train.separator,
        )
        kept = np.flatnonzero(~np.isin(train.labels, np.array(train.names)[is_withheld]))
        return train.take(kept), test, divided.narrowed(kept, np.arange(len(test.labels)))

    @property
    def description(self) -> dict[str, Any]:
        """What later inputs must agree with. A run stores it as JSON."""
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
        return Spelling.of(self.config)

    @functools.cached_property
    def taxonomy(self) -> TaxonomySource | None:
        """The one that the config names, or else the table's own: its levels, or ARFF's."""
        if self.hierarchy.source:
            return open_taxonomy(self.hierarchy)
        if not self.config.path or self.extractor:
            return None
        first = self._files.train[0]
        is_arff = suffix_of(first) == ".arff" and HIERARCHICAL in open_grid(first)[1].values()
        return open_taxonomy(self.hierarchy, first) if is_arff or self.hierarchy.columns else None

    # Tables

    def tables(self) -> Tables:
        """The rows as they are read, before any hold-out is drawn."""
        if not self.config.path:
            return Tables(_digits())
        stored = self.trained_on.get("columns", ()), self.trained_on.get("split", "")
        return read_tables(self._files, self._read, self._settings, _PREFERRED_SPLITS, *stored)

    @functools.cached_property
    def _settings(self) -> TableDataConfig:
        return as_table_config(self.config)

    def _table_splits(self) -> Splits:
        data, features = self._settings, self.trained_on.get("columns", ())
        first, second, self._split_column = self.tables()
        train, split = as_split(first, data, features)
        test, other = (
            (train, split) if second in (first, None) else as_split(second, data, features)
        )
        divided = partition(split, None if second is None else other, Rules.of(data), self.past)
        train, test = train.take(divided.train), test.take(divided.evaluation)
        if data.path and not self.trained_on:
            groups = np.append(divided.training_groups, divided.groups)
            check_features(train, test, groups, data, self._is_name)
        return train, test, divided

    @functools.cached_property
    def _files(self) -> SplitFiles:
        is_old = self.trained_on and "notations" not in self.trained_on
        return find_splits(
            self.config.path,
            self.config.eval_split,
            train_on_validation=self._settings.train_on_validation,
            preferred=_PREFERRED_SPLITS,
            suffixes=_OLD_RUN_SUFFIXES if is_old else TABLE_FILES,
        )

    def _is_name(self, text: str) -> bool:
        if self.trained_hierarchy is not None:
            return index_of(self.trained_hierarchy).has_name(text)
        return self.taxonomy is not None and self.taxonomy.knows((text,))

    def _read(self, files: Sequence[PathLike], train: LabelledRows | None) -> LabelledRows:
        """All files are read with the layout of the first training file."""
        parts = []
        if train is None:
            train, files = self._read_first(files[0]), files[1:]
            parts.append(train)
        parts += [
            read_like(x, train.layout, self.spelling, self._is_name, train.names) for x in files
        ]
        return LabelledRows.joined(parts)

    def _read_first(self, path: PathLike) -> LabelledRows:
        data = self._settings
        if self.trained_on.get("label"):
            layout = self.trained_layout
            more = [self.trained_on.get("split"), data.group]
            kinds = {name: "category" for name in more if name and name not in layout.columns}
            columns = (*layout.columns, *kinds)
            layout = dataclasses.replace(layout, columns=columns, kinds={**layout.kinds, **kinds})
            return read_like(path, layout, self.spelling, self._is_name)
        if not self.trained_on:
            return read_labelled(path, data, self.taxonomy, ranks=self.hierarchy.columns)
        label = read_labelled(path, data).layout.label  # Version 1 stored the columns alone.
        return read_like(path, dataclasses.replace(self.trained_layout, label=label))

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
    def extractor(self) -> "FeatureExtractor | None":
        if not (images := self.config.images).backbone:
            return None
        from hierjax.data.features import FeatureExtractor  # Tables do without Flax.

        return FeatureExtractor(images.backbone, images.weights, images.pixel_statistics)

    def _image_splits(self, extractor: "FeatureExtractor") -> Splits:
        def rows_of(images: ImageExamples, indices: np.ndarray) -> tuple[LabelledRows, np.ndarray]:
            """The labelled ones among these images, and their positions in `indices`."""
            found = extractor.examples(dataclasses.replace(images, indices=indices))
            columns = tuple(map(str, range(found.features.shape[1])))
            labels = np.array(images.classes, str)[found.labels]
            labelled = np.flatnonzero(found.labels >= 0)
            return LabelledRows.of(found.features, columns, labels).take(labelled), labelled

        is_restored = self.trained_hierarchy is not None and self.hierarchy.source
        taxonomy = TaxonomySource(self.trained_hierarchy) if is_restored else self.taxonomy
        train, test = read_images(self.image_settings, taxonomy)
        divided = partition_images(train, test, self.past)
        trained, kept = rows_of(train, divided.train)
        scored, held = rows_of(test or train, divided.evaluation)
        return trained, scored, divided.narrowed(kept, held)


def _digits() -> LabelledRows:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return LabelledRows.of(digits.data, digits.feature_names, digits.target.astype(str))
