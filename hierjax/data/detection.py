"""A detector's examples and its hierarchy."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hierjax.data.batches import Batch
from hierjax.data.boxes import BoxExamples, partition_boxes
from hierjax.data.frozen_features import FrozenFeatures
from hierjax.data.holdout.partition import Partition, Past
from hierjax.data.taxonomy_setting import open_taxonomy
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.boxes.annotations import Annotations, Category, supercategories
from hierjax.io.boxes.find_splits import read_box_splits, read_evaluation_split
from hierjax.settings.data import BoxDataConfig, HierarchyConfig


@dataclasses.dataclass
class DetectionData:
    """Reads the labels when they are first needed, and divides the images as `past` asks.

    Attributes:
      config: `config.data`.
      settings: `config.hierarchy`.
      past: What the run has seen before. None is for scoring alone, which needs no training split
        and holds nothing out.
      stored_hierarchy: A restored run's hierarchy. Without it, one is fitted to the categories.
        A pretrained detector that has no data takes the whole taxonomy.
      features: Once it is set, training batches have these `features` too.
    """

    config: BoxDataConfig
    settings: HierarchyConfig
    past: Past | None
    stored_hierarchy: Hierarchy | None = None
    features: FrozenFeatures | None = None
    evaluation_files: Sequence[str] = ()

    @cached_property
    def _splits(self) -> tuple[Annotations, Annotations | None]:
        if self.past is None:
            return read_evaluation_split(self.config), None
        return read_box_splits(self.config)

    @cached_property
    def partition(self) -> Partition:
        if self.past is None:
            return Partition.for_scoring(len(self._splits[0].image_ids))
        return partition_boxes(*self._splits, self.config, self.past)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        if self.stored_hierarchy is not None:
            return self.stored_hierarchy
        settings = self.settings
        if self.past is None and not (self.config.path or self.config.dataset):
            return open_taxonomy(settings, "coco").load("file", cut=settings.cut or None)
        categories: dict[str, Category] = {}
        for split in filter(None, self._splits):
            for category in split.categories:
                categories.setdefault(category["name"], category)
        bundled = None if settings.source else supercategories(list(categories.values()))
        return open_taxonomy(settings, bundled).for_labels(
            list(categories), cut=settings.cut or None, inner_labels=settings.inner_labels
        )[0]

    @cached_property
    def train(self) -> BoxExamples:
        source, rows = self._splits[0], self.partition.train
        if not self.config.keep_empty:
            rows = np.intersect1d(rows, source.images[~source.crowd])
        if not len(rows):
            raise InputError(f"No training image of {source.source} has an object.")
        return self._examples(source, rows, training=True)

    @cached_property
    def evaluation(self) -> BoxExamples:
        source = self._splits[1] or self._splits[0]
        return self._examples(source, self.partition.evaluation, training=False)

    def _examples(self, source: Annotations, rows: np.ndarray, *, training: bool) -> BoxExamples:
        split = source.of_images(np.sort(rows))
        nodes = index_of(self.hierarchy).nodes(split.names)
        return BoxExamples(split, nodes, self.config, training=training, extras=self._extras)

    def _extras(self, batch: Batch) -> Batch:
        return {} if self.features is None else {"features": self.features(batch)}
