"""A run's examples as a review takes them: features that no label has shaped, and labels."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hierjax.config.classification import ClassificationConfig, ClassifierConfig
from hierjax.data.batches import BatchRequest, Examples, relabel
from hierjax.data.features import FeatureExamples
from hierjax.data.holdout.partition import NEW_RUN
from hierjax.data.tables import TableData
from hierjax.errors import InputError
from hierjax.estimators.column_encoder import Encoding
from hierjax.estimators.labels import nodes_of
from hierjax.hierarchy import Hierarchy
from hierjax.io.column_kinds import as_cells
from hierjax.io.documents import read_json
from hierjax.settings.schema import copy_config
from hierjax.training.run_folder import RunFolder
from hierjax.training.signature import Signature
from hierjax.training.tasks.classification import ClassificationTask

_MAX_PIXEL_VALUES = 4096  # An image with no more than this is compared by its pixels.
_SHOWN_CELLS = 8
_DATA = "The data"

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
      picture: Gives an example's pixels, if they are pictures.
      text: Gives its text or its first cells, if it has any.
    """

    hierarchy: Hierarchy
    inputs: Sequence[str]
    features: Any
    labels: np.ndarray
    groups: np.ndarray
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
    config = copy_config(config)
    model = config.model
    is_pretrained = isinstance(model, ClassifierConfig) and model.weights
    if is_pretrained and not model.frozen and model.backbone not in ("none", "small_cnn"):
        _log.info("The trained backbone knows its labels by heart, so the pretrained one is used.")
        model.frozen = True
    data = ClassificationTask(config, hierarchy, signature=signature).data
    divided = data.partition
    parts = [("train", data.sources.train, divided.train, divided.training_groups, data.unweighted)]
    if with_evaluation or divided.is_held_out:
        name = "train" if divided.is_held_out else "evaluation"
        scored = data.sources.evaluation, divided.evaluation, divided.groups, data.evaluation
        parts.append((name, *scored))

    inputs, labels, owners = [], [], []
    for split, source, indices, _, _ in parts:
        node_ids = nodes_of(list(source.classes), hierarchy, _DATA)
        labels.append(relabel(source.labels[indices], node_ids))  # type: ignore[index]
        places = _places(source)
        inputs += [str(places[i]) if len(places) else f"{split}:{i}" for i in indices.tolist()]
        examples = source.examples(indices, node_ids, hierarchy.num_classes)
        owners += [(examples, position) for position in range(len(indices))]

    def picture(index: int) -> np.ndarray:
        examples, position = owners[index]
        return examples.picture(position)

    features = np.concatenate([_features(part[-1]) for part in parts])
    return Reviewed(
        hierarchy,
        inputs,
        _encoded(features, ["number"] * features.shape[1]),
        np.concatenate(labels),
        np.concatenate([groups for _, _, _, groups, _ in parts]),
        picture if owners[0][0].has_pictures else None,
    )


def _places(source: Any) -> Sequence[str]:
    """Where each example of a source was read, if that is known."""
    origin = getattr(source, "source", source)
    return getattr(origin, "paths", getattr(origin, "places", ()))


def _features(examples: Examples) -> np.ndarray:
    """A frozen backbone's features, or else the inputs themselves."""
    if isinstance(examples, FeatureExamples):
        return examples.features
    first = examples.load(BatchRequest(np.zeros(1, int)))["inputs"]
    if not isinstance(first, np.ndarray) or first.dtype.kind == "i":
        raise InputError(
            "A review takes one array of pixels or measurements for each example. Save features "
            "of these inputs that no label has shaped, and review a run of --config embeddings."
        )
    if first.ndim > 2 and first.size > _MAX_PIXEL_VALUES:
        raise InputError(
            "This run's network knows its labels by heart, and has no pretrained backbone to "
            "review them with. For the built-in model, name one with "
            "--config.model.backbone=resnet18 --config.model.weights=imagenet."
        )
    inputs = examples.load(BatchRequest(np.arange(len(examples))))["inputs"]
    return inputs.reshape(len(inputs), -1).astype(np.float32)


def _of_table(data: TableData, hierarchy: Hierarchy, with_evaluation: bool) -> Reviewed:
    """The rows of an estimator's run, and those of its files that have no label."""
    train, test, divided = data.splits
    parts = [(train, divided.training_groups)]
    if with_evaluation or divided.is_held_out:
        parts.append((test, divided.groups))
    unlabelled = list(dict.fromkeys(rows for part, _ in parts for rows in part.unlabelled))
    tables = [*(rows for rows, _ in parts), *unlabelled]
    cells = np.concatenate([x.features[:, [*map(x.columns.index, train.columns)]] for x in tables])
    labels = np.concatenate([nodes_of(x.labels.tolist(), hierarchy, _DATA) for x, _ in parts])
    groups = np.concatenate([groups for _, groups in parts])
    missing = np.arange(len(cells) - len(labels))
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
        np.append(labels, np.full_like(missing, -1)),
        np.append(groups, -1 - missing),
        text=text,
    )


def _encoded(table: np.ndarray, kinds: list[str]) -> Any:
    return Encoding.unfitted(table, range(len(kinds)), kinds).fit(table)
