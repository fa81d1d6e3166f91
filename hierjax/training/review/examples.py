"""Reads a run's examples for a review: their labels, and features that were not trained on them."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hierjax.config.classification import ClassificationConfig, ClassifierConfig
from hierjax.config.text import TextConfig
from hierjax.data.batches import BatchRequest, Examples
from hierjax.data.class_names import Evidence
from hierjax.data.holdout.partition import NEW_RUN
from hierjax.data.sharded import ShardedImages
from hierjax.data.tables import TableData
from hierjax.errors import InputError
from hierjax.estimators.column_encoder import Encoding
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.data_tables.column_kinds import as_cells
from hierjax.io.data_tables.labelled_rows import LabelledRows
from hierjax.io.documents import read_json
from hierjax.settings.schema import copy_config
from hierjax.training.review.folds import NO_HINTS, Hints
from hierjax.training.run_folder import RunFolder
from hierjax.training.signature import Signature
from hierjax.training.tasks.create import create_classification_task
from hierjax.training.tasks.text import TextTask

_MAX_PIXEL_VALUES = 4096  # An image with no more than this is compared by its pixels.
_SHOWN_CELLS = 8
_UNKNOWN = -2

_log = logging.getLogger("hierjax")


@dataclasses.dataclass(frozen=True, eq=False)
class Reviewed:
    """The examples to review.

    Attributes:
      hierarchy: The run's.
      inputs: Each one's file, with its line or row if the file has several.
      features: A row for each, encoded and scaled.
      labels: Node ids, with -1 for none.
      groups: Related examples have the same number.
      hints: Further training rows, such as the classes' names. They come last in `features`.
      picture: Gives an example's pixels, if they are pictures.
      text: Gives its text or its first cells, if it has any.
    """

    hierarchy: Hierarchy
    inputs: Sequence[str]
    features: Any
    labels: np.ndarray
    groups: np.ndarray
    hints: Hints = NO_HINTS
    picture: Callable[[int], np.ndarray] | None = None
    text: Callable[[int], str] | None = None


def read_examples(folder: RunFolder, config: Any, *, with_evaluation: bool) -> Reviewed:
    """A run's training data as they are now, with any hold-out that is drawn from them.

    `with_evaluation` adds a separate evaluation split.
    """
    hierarchy, signature = folder.read_hierarchy(), folder.read_run().signature
    if signature.kind not in ("classification", "hcoc"):
        raise InputError(
            f"A review takes one label for each example, and this is a {signature.kind} run."
        )
    if isinstance(config, ClassificationConfig):
        return _of_network(config, hierarchy, signature, with_evaluation)
    if config.data.images.backbone:
        raise InputError("To review these photos, train on them with --config image_folder.")
    trained_on = read_json(folder.path / "model_inputs.json")
    data = TableData(config.data, config.hierarchy, NEW_RUN, trained_on, hierarchy)
    return _of_table(data, hierarchy, with_evaluation)


def _of_network(
    config: ClassificationConfig, hierarchy: Hierarchy, signature: Signature, with_evaluation: bool
) -> Reviewed:
    task = create_classification_task(_frozen(config), hierarchy, signature=signature)
    sources, partition = task.data.sources, task.data.partition
    if not len(partition.train):
        raise InputError("This run has no training data. Name some with --config.data.path=PATH.")
    sides = [("train", sources.train, partition.train, partition.training_groups)]
    if (with_evaluation or partition.is_held_out) and len(partition.evaluation):
        split = "train" if partition.is_held_out else "evaluation"
        sides.append((split, sources.evaluation, partition.evaluation, partition.groups))

    parts, inputs, labels, groups = [], [], [], []
    for split, source, indices, group_of in sides:
        assert source.labels is not None  # Each example has one, by the run's signature.
        node_ids = _nodes(source.classes, hierarchy)
        nodes = np.append(node_ids, [-1])[source.labels[indices]]
        kept = _known(nodes)
        parts.append(source.examples(indices[kept], node_ids, hierarchy.num_classes))
        inputs += _origins(source, indices[kept], split)
        labels.append(nodes[kept])
        groups.append(group_of[kept])

    def picture(index: int) -> np.ndarray:
        part, position = (0, index) if index < len(parts[0]) else (1, index - len(parts[0]))
        return parts[part].picture(position)

    text, hints = None, NO_HINTS
    if isinstance(task, TextTask) and task.extractor is not None:
        texts = [text for part in parts for text in part.texts]
        evidence, count = task.data.evidence, len(partition.train)
        text, hints = texts.__getitem__, _hints(evidence, labels[0], len(texts))
        blocks = [task.extractor.cached(texts)[:], evidence.features[count:]]
    elif task.extractor is not None:
        blocks = [task.extractor.examples(part).features for part in parts]
    else:
        blocks = [*map(_values, parts)]
    features = np.concatenate([block for block in blocks if len(block)])
    return Reviewed(
        hierarchy,
        inputs,
        _encoded(features, ["number"] * features.shape[1]),
        np.concatenate(labels),
        np.concatenate(groups),
        hints,
        picture if parts[0].has_pictures else None,
        text,
    )


def _frozen(config: ClassificationConfig) -> ClassificationConfig:
    """The config, with its backbone as it was pretrained if it has one."""
    model: Any = (config := copy_config(config)).model
    is_pretrained = isinstance(model, ClassifierConfig) and bool(model.weights)
    is_pretrained = is_pretrained and str(model.backbone).startswith(("resnet", "vit"))
    if (is_pretrained or isinstance(config, TextConfig)) and not model.frozen:
        _log.info(
            "The fine-tuned backbone has memorised its labels, so the pretrained one is used."
        )
        model.frozen = True
    return config


def _hints(evidence: Evidence, labels: np.ndarray, count: int) -> Hints:
    """What a text run trains on besides `labels`. Its names' rows follow the `count` examples."""
    rows, nodes, weights = (x[np.sum(labels >= 0) :] for x in evidence[1:])
    return Hints(np.where(rows < len(labels), rows, rows - len(labels) + count), nodes, weights)


def _nodes(names: Sequence[str], hierarchy: Hierarchy) -> np.ndarray:
    """The node of each name, or `_UNKNOWN` if the run's hierarchy lacks it."""
    index, nodes = index_of(hierarchy), np.full(len(names), _UNKNOWN)
    known = [position for position, name in enumerate(names) if index.candidates(name)]
    nodes[known] = index.nodes([names[position] for position in known], quiet=True)
    return nodes


def _known(nodes: np.ndarray) -> np.ndarray:
    if count := np.sum(nodes == _UNKNOWN):
        _log.info("Left out %d example(s) of classes that the run was not trained on.", count)
    return np.flatnonzero(nodes != _UNKNOWN)


def _origins(source: object, indices: np.ndarray, split: str) -> list[str]:
    """Where these examples of a source were read, or else their positions in the split."""
    origin = getattr(source, "source", source)
    if isinstance(origin, ShardedImages):
        return [f"{origin.shards[shard].url}:{row}" for shard, row in origin.spans[indices, :2]]
    places = getattr(origin, "paths", getattr(origin, "places", ()))
    return [str(places[index]) if len(places) else f"{split}:{index}" for index in indices]


def _values(examples: Examples) -> np.ndarray:
    """The inputs themselves, as rows."""
    first = examples.load(BatchRequest(np.zeros(1, int)))["inputs"]
    if not isinstance(first, np.ndarray) or first.dtype.kind == "i":
        raise InputError(
            "A review takes one array of pixels or measurements for each example. Save features "
            "of these inputs from a model that was not trained on them, and review a run of "
            "--config embeddings."
        )
    if first.ndim > 2 and first.size > _MAX_PIXEL_VALUES:
        raise InputError(
            "This run's network has memorised its labels, and has no pretrained backbone to "
            "review them with. For the built-in model, name one with "
            "--config.model.backbone=resnet18 --config.model.weights=imagenet."
        )
    inputs = examples.load(BatchRequest(np.arange(len(examples))))["inputs"]
    return inputs.reshape(len(inputs), -1).astype(np.float32)


def _of_table(data: TableData, hierarchy: Hierarchy, with_evaluation: bool) -> Reviewed:
    """The rows of an estimator's run, and those of its files that have no label."""
    train, test, partition = data.splits
    whole, groups = train, partition.training_groups
    if with_evaluation or partition.is_held_out:
        whole, groups = LabelledRows.joined([train, test]), np.append(groups, partition.groups)
    names, name_of = np.unique(whole.labels, return_inverse=True)
    kept = _known(labels := _nodes(names.tolist(), hierarchy)[name_of])
    tables = [whole.take(kept), *whole.unlabelled]
    cells = np.concatenate([x.features[:, [*map(x.columns.index, train.columns)]] for x in tables])
    missing = np.arange(len(cells) - len(kept))
    is_text = [train.kinds.get(name) == "text" for name in train.columns]
    shown = np.flatnonzero(is_text) if any(is_text) else np.arange(len(is_text))[:_SHOWN_CELLS]

    def text(index: int) -> str:
        values = as_cells(cells[index, shown])
        if len(shown) == 1:
            return values[0]
        return "; ".join(f"{train.columns[k]}: {x}" for k, x in zip(shown, values, strict=True))

    return Reviewed(
        hierarchy,
        [str(place) for rows in tables for place in rows.places],
        _encoded(cells, list(train.layout.stated.values())),
        np.append(labels[kept], np.full_like(missing, -1)),
        np.append(groups[kept], -1 - missing),
        text=text,
    )


def _encoded(table: np.ndarray, kinds: list[str]) -> Any:
    return Encoding.unfitted(table, range(len(kinds)), kinds).fit(table)
