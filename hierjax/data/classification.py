"""A classifier's examples and its hierarchy, from whichever `data` part its config holds."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from hierjax.data.balance import DrawnExamples, balance_classes, balance_coarse
from hierjax.data.batches import Examples, relabel
from hierjax.data.features import FeatureExtractor
from hierjax.data.holdout.partition import Partition, Past, Rules
from hierjax.data.images import ImageExamples, partition_images, read_images
from hierjax.data.input_specs import InputSpec
from hierjax.data.source_scans import SourcePair
from hierjax.data.sources import SourceExamples
from hierjax.data.taxonomy_setting import open_taxonomy, withheld_classes
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.images.layouts import challenge_file
from hierjax.io.taxonomies.loading import TaxonomySource, with_node_classes
from hierjax.io.taxonomies.unseen import place_labels
from hierjax.settings.data import HierarchyConfig, ImageDataSettings
from hierjax.settings.parts import Part, call_part, is_custom
from hierjax.unknown.fitting import examples_to_fit_on, unseen_share

_log = logging.getLogger("hierjax")


class Source(Protocol):
    """Labelled examples: the built-in images, or a user's source once it has been checked."""

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def kind(self) -> str:
        """The kind of label: "classification", "multilabel" or "segmentation"."""

    @property
    def spec(self) -> InputSpec | None: ...

    @property
    def labels(self) -> np.ndarray | None:
        """Each example's index into `classes`, or None if each has several labels."""

    @property
    def files(self) -> Sequence[str]:
        """Each example's file, relative to the data's folder, if it has one."""

    @property
    def advice(self) -> str:
        """What to add to the error on classes that the taxonomy lacks."""

    def examples(self, indices: np.ndarray, node_ids: np.ndarray, num_classes: int) -> Any:
        """Batches of these examples. `node_ids` has the node of each of the `classes`."""


class Sources(NamedTuple):
    """The two sources, how they are divided, and a taxonomy that came with them."""

    train: Source
    evaluation: Source
    divide: Callable[[Past], Partition]
    taxonomy: Callable[[], object] = lambda: None


def open_sources(
    part: Part, taxonomy: Callable[[], TaxonomySource | None], scan: bytes = b""
) -> Sources:
    """Calls the `data` part. The `taxonomy` helps to settle how a folder of images is read."""
    if isinstance(part, ImageDataSettings) and not is_custom(part):
        # Calling the part would draw a new hold-out, whatever the run has recorded.
        train, given = read_images(part, taxonomy())
        return _image_sources(train, given or train, is_drawn=given is None)
    pair = call_part("data", part)
    pair = pair[:2] if _has_test_source(pair) else pair
    if isinstance(pair, tuple | list) and [*map(type, pair)] == [ImageExamples] * 2:
        train, evaluation = pair
        is_part = evaluation.source is train.source and len(evaluation) < len(train.source)
        return _image_sources(train, evaluation, is_drawn=is_part or evaluation is train)
    both = SourcePair(pair, scan)
    return Sources(both.train, both.evaluation, functools.partial(both.divide, Rules.of(part)))


def _has_test_source(sources: object) -> bool:
    return isinstance(sources, tuple | list) and len(sources) == 3


@dataclasses.dataclass
class TestSource:
    """A `data` part that evaluates on the third source of a custom one."""

    part: Part
    eval_split: str = "test"

    @property
    def keep_copies(self) -> bool:
        return Rules.of(self.part).keep_copies

    def __call__(self) -> tuple[object, object]:
        if not _has_test_source(sources := call_part("data", self.part)):
            raise InputError(
                "--test-split needs config.data to give three sources: to train on, to choose on "
                "and to test on. Or make it a dataclass with a field eval_split."
            )
        return sources[0], sources[2]


def _image_sources(train: ImageExamples, evaluation: ImageExamples, *, is_drawn: bool) -> Sources:
    divide = functools.partial(partition_images, train, None if is_drawn else evaluation)
    return Sources(train, evaluation, divide, functools.partial(challenge_file, train.config))


@dataclasses.dataclass
class ClassificationData:
    """Opens the sources when they are first needed, and divides them as `past` asks.

    Attributes:
      part: `config.data`.
      settings: `config.hierarchy`.
      past: What the run has seen before.
      stored_hierarchy: A restored run's hierarchy. Without it, one is fitted to the labels.
      extractor: Gives the frozen backbone that turns images into features, if there is one.
      node_classes: Whether lists of labels get a class for each inner node.
      balance_classes: Whether every class is drawn equally often.
      balance_coarse: Whether a branch's fine labels are drawn as often as its coarse ones.
      placed: The node of each evaluation label that training lacks. Results keep it for later.
    """

    part: Part
    settings: HierarchyConfig
    past: Past
    stored_hierarchy: Hierarchy | None
    extractor: Callable[[], FeatureExtractor | None]
    node_classes: bool
    balance_classes: bool
    balance_coarse: bool
    placed: dict[str, int] = dataclasses.field(default_factory=dict, kw_only=True)

    @functools.cached_property
    def sources(self) -> Sources:
        return open_sources(self.part, lambda: self._taxonomy, self.past.scan)

    @functools.cached_property
    def partition(self) -> Partition:
        divided, labels = self.sources.divide(self.past), self.sources.train.labels
        if labels is None or not self._is_withheld.any():
            return divided
        is_kept = ~np.append(self._is_withheld, False)[labels[divided.train]]
        return divided.narrowed(np.flatnonzero(is_kept), np.arange(len(divided.evaluation)))

    @property
    def hierarchy(self) -> Hierarchy:
        return self._fitted[0] if self.stored_hierarchy is None else self.stored_hierarchy

    @property
    def coarse_labels(self) -> np.ndarray:
        """The inner nodes that training labels name. A restored run does not look for them."""
        if self.stored_hierarchy is not None:
            return np.zeros(0, np.int32)
        hierarchy, node_ids = self._fitted
        return node_ids[node_ids >= hierarchy.num_classes]

    @functools.cached_property
    def train(self) -> Examples:
        """The examples to train on, some of which may be drawn more often than others."""
        is_uneven = self.balance_classes or (self.balance_coarse and self.coarse_labels.size)
        labels = self.sources.train.labels if is_uneven else None
        if labels is None:
            if self.balance_classes:
                raise InputError("config.balance_classes needs one label per example.")
            return self.unweighted
        labels = relabel(labels[self.partition.train], self._fitted[1])
        weights = np.ones(len(labels))
        if self.balance_coarse:
            weights = balance_coarse(labels, self.hierarchy)
        if np.ptp(weights):
            _log.info(
                "Where most of a branch's labels are coarse, its finer ones are drawn more often."
            )
        if self.balance_classes:
            weights = balance_classes(labels, self.hierarchy.num_classes, weights)
        return DrawnExamples(self.unweighted, weights) if np.ptp(weights) else self.unweighted

    @functools.cached_property
    def unweighted(self) -> Any:
        """Each training example once."""
        hierarchy, node_ids = self._fitted
        source, indices = self.sources.train, self.partition.train
        return self._encoded(source.examples(indices, node_ids, hierarchy.num_classes))

    @functools.cached_property
    def evaluation(self) -> Examples:
        return self._encoded(self.evaluation_inputs)

    @functools.cached_property
    def evaluation_inputs(self) -> Any:
        """The examples to score, before any frozen backbone. Their classes are matched by name."""
        nodes, is_unseen = self._evaluation_nodes
        source, indices = self.sources.evaluation, self.partition.evaluation
        return source.examples(indices, np.where(is_unseen, -1, nodes), self.hierarchy.num_classes)

    @property
    def unseen_labels(self) -> np.ndarray | None:
        """For each example to score, its lowest known ancestor if its class is unseen, or -1."""
        (nodes, is_unseen), labels = self._evaluation_nodes, self.sources.evaluation.labels
        if labels is None or not is_unseen.any():
            return None
        return relabel(labels[self.partition.evaluation], np.where(is_unseen, nodes, -1))

    @functools.cached_property
    def _evaluation_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """`place_labels` for the classes of the evaluation source."""
        source, indices = self.sources.evaluation, self.partition.evaluation
        used = np.arange(len(source.classes))
        if self.partition.is_held_out and source.labels is not None:
            used = np.intersect1d(used, source.labels[indices])  # It may have gained classes.
        names = [source.classes[i] for i in used.tolist()]
        nodes, is_unseen = np.full(len(source.classes), -1), np.zeros(len(source.classes), bool)
        try:
            if source.labels is None:
                nodes[used] = index_of(self.hierarchy).nodes(names)
            else:
                found = place_labels(
                    names, self.hierarchy, lambda: self._whole_taxonomy, self.placed
                )
                nodes[used], is_unseen[used] = found
        except InputError as error:
            raise InputError(
                f"The evaluation data of config.data have a class that training lacks. {error}"
            ) from None
        return nodes, is_unseen

    def training_sample(self) -> tuple[Examples, np.ndarray, float] | None:
        """What a model of unknown classes is fitted on. It is None if `training_counts` is.

        That is a bounded number of each class's training examples, their groups, and the share of
        new inputs that are expected to be of unseen classes.
        """
        source, divided, hierarchy = self.sources.train, self.partition, self.hierarchy
        if self.training_counts is None or source.labels is None:
            return None
        found = map(index_of(hierarchy).candidates, source.classes)
        nodes = np.array([x[0] if len(x) == 1 and x[0] < hierarchy.root else -1 for x in found])
        indices, groups = (x[divided.was_trained] for x in (divided.train, divided.training_groups))
        labels = relabel(source.labels[indices], nodes)
        if not len(chosen := examples_to_fit_on(labels, hierarchy.num_classes)):
            return None
        examples = self._encoded(source.examples(indices[chosen], nodes, hierarchy.num_classes))
        if divided.unseen_share or getattr(self.part, "use_names", False):
            return examples, groups[chosen], divided.unseen_share
        return examples, groups[chosen], unseen_share(labels, groups)

    @functools.cached_property
    def training_counts(self) -> np.ndarray | None:
        """How many training examples each class has. None for several labels or changed data."""
        source, divided, classes = self.sources.train, self.partition, self.hierarchy.num_classes
        is_restored = self.stored_hierarchy is not None
        if source.labels is None or (is_restored and divided.training_changes.in_words):
            return None
        labels = source.labels[divided.train[divided.was_trained]]
        used, counts = np.unique(labels[labels >= 0], return_counts=True)
        try:
            names = [source.classes[i] for i in used.tolist()]
            nodes = index_of(self.hierarchy).nodes(names, quiet=True)
        except InputError:  # The data of a run without a record have gained a class.
            return None
        return np.bincount(nodes, counts, classes)[:classes].astype(int)

    @property
    def evaluation_files(self) -> Sequence[str]:
        return self.sources.evaluation.files

    @functools.cached_property
    def _taxonomy(self) -> TaxonomySource | None:
        if self.stored_hierarchy is not None:
            return TaxonomySource(self.stored_hierarchy)
        return open_taxonomy(self.settings) if self.settings.source else None

    @functools.cached_property
    def _fitted(self) -> tuple[Hierarchy, np.ndarray]:
        """The hierarchy over the labels, and the node of each class of the training source."""
        train, evaluation = self.sources[:2]
        taxonomy, kept = self._taxonomy or self._whole_taxonomy, np.flatnonzero(~self._is_withheld)
        names, inner_labels = [train.classes[i] for i in kept.tolist()], self.settings.inner_labels
        if train.kind == "multilabel":
            # Each label is then a class of its own, and many are too rare to be in training.
            names, inner_labels = list(dict.fromkeys([*names, *evaluation.classes])), "class"
        try:
            hierarchy, node_ids = taxonomy.for_labels(
                names, cut=self.settings.cut or None, inner_labels=inner_labels
            )
        except InputError as error:
            raise InputError(f"{error}{train.advice}") from None
        if train.kind == "multilabel" and self.node_classes:
            hierarchy = with_node_classes(hierarchy)
        of_classes = np.full(len(train.classes), -1, np.int32)
        of_classes[kept] = node_ids[: len(kept)]
        return hierarchy, of_classes

    @functools.cached_property
    def _whole_taxonomy(self) -> TaxonomySource:
        """The taxonomy with the classes that training lacks."""
        if self.stored_hierarchy is None and self._taxonomy:
            return self._taxonomy
        return open_taxonomy(self.settings, self.sources.taxonomy())

    @functools.cached_property
    def _is_withheld(self) -> np.ndarray:
        """Whether each class of the training source is kept from training."""
        return withheld_classes(
            self.settings,
            self.sources.train.classes,
            lambda: self._whole_taxonomy,
            self.stored_hierarchy,
            Rules.of(self.part).seed,
            is_single_label=self.sources.train.kind == "classification",
        )

    def _encoded(self, examples: ImageExamples | SourceExamples) -> Examples:
        extractor = self.extractor()
        return examples if extractor is None else extractor.examples(examples)
