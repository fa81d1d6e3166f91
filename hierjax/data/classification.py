"""A classifier's examples, from whichever `data` part its config holds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hierjax.config.classification import ImageDataConfig
from hierjax.config.parts import Part, call_part
from hierjax.data.batches import relabel
from hierjax.data.holdout.partition import Partition, Past, Rules, partition
from hierjax.data.images import ImageExamples, partition_images, read_images
from hierjax.data.sources import SourceExamples, own_sources
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.taxonomies.loading import TaxonomySource


class ClassificationData:
    """Calls the part when its examples are first needed, and divides them as `past` asks."""

    def __init__(
        self, part: Part, past: Past, taxonomy: Callable[[], TaxonomySource | None] = lambda: None
    ) -> None:
        self._part, self._past, self._taxonomy = part, past, taxonomy

    @functools.cached_property
    def sources(self) -> tuple[Any, Any]:
        """The built-in images, which load a batch at a time, or else checked `OwnSource`s."""
        if type(self._part) is ImageDataConfig:  # Called, it would draw as for a new run.
            train, evaluation = read_images(self._part, self._taxonomy())
            return train, evaluation or train
        sources = call_part("data", self._part)
        is_pair = isinstance(sources, tuple | list) and len(sources) == 2
        if is_pair and all(isinstance(source, ImageExamples) for source in sources):
            return sources
        return own_sources(sources)

    @property
    def is_own(self) -> bool:
        return not isinstance(self.sources[0], ImageExamples)

    @functools.cached_property
    def partition(self) -> Partition:
        train, evaluation = self.sources
        if self.is_own:
            return partition(train.split, evaluation.split, Rules.of(self._part), self._past)
        is_drawn = evaluation is train or (
            evaluation.source is train.source and len(evaluation) < len(train.source)
        )
        return partition_images(train, None if is_drawn else evaluation, self._past)

    def training(self, node_ids: np.ndarray, hierarchy: Hierarchy) -> Any:
        """The examples to train on. `node_ids` has the node of each of their source's classes."""
        return self._examples(self.sources[0], self.partition.train, node_ids, hierarchy)

    def training_labels(self, node_ids: np.ndarray) -> np.ndarray | None:
        """The node of each example to train on, or None if each has several."""
        source = self.sources[0]
        labels = source.labels if self.is_own else source.source.all_labels()
        return None if labels is None else relabel(labels[self.partition.train], node_ids)

    def evaluation(self, hierarchy: Hierarchy) -> Any:
        """The examples to score, with their classes matched by name."""
        source, indices = self.sources[1], self.partition.evaluation
        used = np.arange(len(source.classes))
        if self.partition.is_held_out:  # Its source may have gained classes since.
            used = np.intersect1d(used, source.source.all_labels()[indices])
        node_ids = np.full(len(source.classes), -1)
        try:
            node_ids[used] = index_of(hierarchy).nodes([source.classes[place] for place in used])
        except InputError as error:
            raise InputError(
                f"The evaluation data of config.data have a class that training lacks. {error}"
            ) from None
        return self._examples(source, indices, node_ids, hierarchy)

    def _examples(
        self, source: Any, indices: np.ndarray, node_ids: np.ndarray, hierarchy: Hierarchy
    ) -> Any:
        if self.is_own:
            return SourceExamples(source, indices, node_ids, hierarchy.num_classes)
        return dataclasses.replace(source, indices=indices, node_ids=node_ids)
