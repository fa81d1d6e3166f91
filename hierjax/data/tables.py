"""The rows of an estimator's run: from tables, scikit-learn's digits, or a backbone's features."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from hierjax.config.classification import ImageDataConfig
from hierjax.config.common import HierarchyConfig
from hierjax.config.hcoc import HCOCDataConfig
from hierjax.data.holdout import identities
from hierjax.data.holdout.groups import Split, group_keys
from hierjax.data.holdout.partition import NEW_RUN, Partition, Past, Rules, partition
from hierjax.data.holdout.rows import Rows
from hierjax.data.leaks import check_features
from hierjax.errors import InputError
from hierjax.hierarchy.selection import Selection
from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io import column_key, report_reading, suffix_of
from hierjax.io.arff import HIERARCHICAL, read_arff
from hierjax.io.label_lists import Knows
from hierjax.io.labelled_rows import LabelledRows, read_labelled, read_like
from hierjax.io.splits import ROLES, split_column
from hierjax.io.table_splits import find_splits
from hierjax.io.taxonomies.formats import read_taxonomy

Splits = tuple[LabelledRows, LabelledRows, Partition]


@dataclasses.dataclass(eq=False)
class TableData:
    """Reads a config's data when they are first asked for.

    A restored run passes its `past`, and the `layout` of the table that it was `trained_on`.
    """

    config: HCOCDataConfig
    hierarchy: HierarchyConfig
    past: Past = NEW_RUN
    trained_on: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _split_column: str = ""

    @functools.cached_property
    def splits(self) -> Splits:
        """The rows to train on and to evaluate on, and how they were divided."""
        if self.extractor is not None:
            return self._image_splits()
        first, second = self._tables() if self.config.path else (_digits(), None)
        train, split = self._without_group(first)
        test, other = (train, split) if second in (first, None) else self._without_group(second)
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
            options: Any = {"drop": data.drop, "keep": data.keep, "knows": self._knows}
            check_features(trained, scored, groups, data.path, **options)
        return trained, scored, divided

    @property
    def layout(self) -> dict[str, Any]:
        """What later inputs must agree with."""
        rows, backbone = self.splits[0], self.extractor and self.extractor.checksum
        described = {"kinds": rows.kinds, "label": rows.label, "separator": rows.separator}
        described["split"] = self._split_column
        return {"columns": list(rows.columns), "backbone": backbone, **described}

    def _without_group(self, rows: Any) -> tuple[LabelledRows, Split]:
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
        kinds = [rows.kinds.get(rows.columns[place], "number") for place in order]
        classes = None if rows.separator else np.unique(rows.labels, return_inverse=True)[1]
        return rows, Split(
            identities.of_rows(rows), Rows.of(rows.features[:, order], kinds), keys, classes
        )

    @functools.cached_property
    def taxonomy(self) -> Taxonomy | None:
        """The one that the config names, or else an ARFF file's own."""
        source, settings = self.hierarchy.source, self.hierarchy
        if not source and self.config.path and self.extractor is None:
            first = self._files[0][0]
            if suffix_of(first) == ".arff" and HIERARCHICAL in read_arff(first).kinds:
                source = first
        if not source:
            return None
        taxonomy = read_taxonomy(source, settings.format or None, settings.columns or None)
        return dataclasses.replace(taxonomy, cut=settings.cut or taxonomy.cut)

    @functools.cached_property
    def _files(self) -> tuple[list[Any], Any]:
        joins = getattr(self.config, "train_on_validation", False)
        return find_splits(self.config.path, self.config.eval_split, train_on_validation=joins)

    @functools.cached_property
    def _knows(self) -> Knows | None:
        is_needed = not self.trained_on or self.trained_on.get("separator")  # It may have moved.
        return Selection(self.taxonomy).knows if is_needed and self.taxonomy is not None else None

    def _tables(self) -> tuple[LabelledRows, LabelledRows | None]:
        """The training rows, and the evaluation rows unless they are to be held out."""
        (first, *others), test_file = self._files
        train, marked = self._by_split_column(self._first_table(first), first)
        role = ROLES.get(self.config.eval_split.lower())
        test = None
        if role == "train" or test_file == first:
            test = train
        elif test_file:
            test = read_like(test_file, train, self._knows)
        elif role and role not in marked:
            raise InputError(
                f"{self.config.path} has no {self.config.eval_split} table. Name one in "
                "config.data.eval_split."
            )
        elif marked and self.config.eval_split != "holdout":
            test = marked.pop(role or ("test" if "test" in marked else "val"))
        parts = [train, *(read_like(file, train, self._knows) for file in others)]
        if test and "val" in marked and getattr(self.config, "train_on_validation", False):
            parts.append(marked["val"])
        if parts[1:] and test is not train:
            features = np.concatenate([part.features for part in parts])
            labels = np.concatenate([part.labels for part in parts])
            train = dataclasses.replace(train, features=features, labels=labels)
        return train, test

    def _first_table(self, path: Any) -> LabelledRows:
        data, before = self.config, self.trained_on
        if before.get("label"):
            more = [
                x for x in (before.get("split"), data.group) if x and x not in before["columns"]
            ]
            kinds = before["kinds"] | dict.fromkeys(more, "category")
            fields = kinds, before["label"], before["separator"], data.missing
            like = LabelledRows(np.zeros(0), (*before["columns"], *more), np.zeros(0), *fields)
            return read_like(path, like, self._knows)
        rows = read_labelled(
            path,
            label=data.label,
            drop=data.drop,
            kinds=dict.fromkeys(data.categories, "category") | dict.fromkeys(data.text, "text"),
            separator=getattr(data, "label_separator", ""),
            missing=data.missing,
            group=data.group,
            knows=self._knows,
        )
        if before and tuple(before["columns"]) != rows.columns:  # Version 1 noted these alone.
            return read_like(path, dataclasses.replace(rows, columns=tuple(before["columns"])))
        return rows

    def _by_split_column(
        self, rows: LabelledRows, path: Any
    ) -> tuple[LabelledRows, dict[str, LabelledRows]]:
        """The rows to train on, and the others by the role that a column of splits gives them."""
        features = [*self.config.keep, *self.trained_on.get("columns", ())]
        names = [name for name in rows.columns if name not in features]
        columns = {x: rows.column(x) for x in names if x in rows.kinds or column_key(x)[:2] == "is"}
        if not (found := split_column(columns, path)):
            return rows.without([self.trained_on.get("split", "")]), {}
        self._split_column, roles = found
        rest = rows.without([self._split_column])
        parts = {role: rest.take(np.flatnonzero(roles == role)) for role in sorted({*roles})}
        sizes = ", ".join(f"{len(part.labels):,} {role}" for role, part in parts.items())
        report_reading(path, f"the column {self._split_column!r} gives the splits: {sizes}")
        return parts.pop("train"), parts

    # Images

    @functools.cached_property
    def image_settings(self) -> ImageDataConfig:
        data = self.config
        return ImageDataConfig(
            path=data.path,
            train_split=data.images.train_split,
            eval_split=data.images.eval_split,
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

        return FeatureExtractor(images.backbone, images.weights)

    def _image_splits(self) -> Splits:
        from hierjax.data.images import partition_images, read_images

        def rows_of(images: Any, indices: np.ndarray) -> tuple[LabelledRows, np.ndarray]:
            """The labelled ones among these images, and their places in `indices`."""
            found = self.extractor.examples(dataclasses.replace(images, indices=indices))
            columns = tuple(map(str, range(found.features.shape[1])))
            labels = np.array(images.classes, str)[found.labels]
            rows = LabelledRows(found.features, columns, labels)
            return rows.take(labelled := np.flatnonzero(found.labels >= 0)), labelled

        train, test = read_images(self.image_settings)
        divided = partition_images(train, test, self.past)
        (trained, kept), (scored, held) = (
            rows_of(train, divided.train),
            rows_of(test or train, divided.evaluation),
        )
        return trained, scored, divided.narrowed(kept, held)


def _digits() -> LabelledRows:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return LabelledRows(digits.data, tuple(digits.feature_names), digits.target.astype(str))
