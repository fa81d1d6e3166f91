"""A custom data source: anything with `len` whose `[i]` is `(input, label)`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from hierjax.data.batches import Batch, BatchRequest, relabel
from hierjax.data.holdout import pictures
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, group_keys
from hierjax.data.holdout.identities import CONTENT, LABEL, hash_of, identities
from hierjax.errors import InputError
from hierjax.io.images.labelled_images import digest
from hierjax.io.progress import progress
from hierjax.settings.parts import running

# For each array of an input, by its path in the input, the shape and the type.
InputSpec = dict[str, dict[str, Any]]

SAMPLE = 500  # The examples of each source that a restart reads.

_STEADY_SAMPLE = 20  # Enough for a random flip to show.
_COMPARED_VALUES = 256  # Of an input that is no picture.
_ALSO_NO_LABEL = -100  # Beside -1, as in PyTorch.
_FORMS = {"name": "a name", "names": "a list of names", "number": "a number"}


def as_arrays(value: Any) -> Any:
    """An input as an array, or as dicts and tuples of arrays. A list is an array."""
    if isinstance(value, Mapping):
        return {key: as_arrays(member) for key, member in value.items()}
    if isinstance(value, tuple) and not all(map(np.isscalar, value)):
        return tuple(map(as_arrays, value))
    return np.asarray(value)


def spec_of(example: Any) -> InputSpec:
    return {
        jax.tree_util.keystr(path): {"shape": list(array.shape), "dtype": array.dtype.name}
        for path, array in jax.tree.leaves_with_path(example)
    }


def shapes_of(spec: InputSpec) -> str:
    return ", ".join(
        f"{path} {tuple(leaf['shape'])}".strip() for path, leaf in sorted(spec.items())
    )


class CheckedSource:
    """A checked source, whose labels become indices into `classes`. Call `scan` or `recall` first.

    Attributes:
      classes: The source's own `classes`, or else the names that its labels use, sorted.
      label_form: "name", "names" for a list of them, or "number", which may be an array.
      spec: What every input is like.
      is_steady: Whether an input is the same each time it is read.
      split: Its examples as a hold-out sees them.
      labels: The index into `classes` of each example's label, unless it has several.
    """

    files: Sequence[str] = ()
    labels: np.ndarray | None

    def __init__(self, source: Any, purpose: str) -> None:
        self._source, self._where = source, f"The {purpose} source of config.data"
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise InputError(
                f"{self._where} is a {type(source).__name__}, which has no len or [i]."
            )
        if not len(source):
            raise InputError(f"{self._where} is empty.")
        first, label = self._pair(0)
        self.spec, self.label_form = spec_of(first), _form_of(label)
        self._label_shape = np.shape(label) if self.label_form == "number" else ()
        if any(array.dtype.kind not in "biufV" for array in jax.tree.leaves(first)):
            raise InputError(f"{self._where} must give inputs of numbers, not {first!r:.80}.")
        listed = getattr(source, "classes", None)
        self.classes = [] if listed is None else [str(name) for name in listed]
        self.names_are_numbers = listed is None and self.label_form == "number"
        twice = [_hash(self._pair(i // 2 % len(source))[0]) for i in range(2 * _STEADY_SAMPLE)]
        self.is_steady, self._is_recalled = twice[::2] == twice[1::2], False
        labels: Any = self._listed_labels if self.kind == "classification" else None
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
        # A digest of what the source tells without being read.
        told = len(self), self.spec, self.label_form, self.classes, self.is_steady
        self._outline = digest(
            [told, self._group_keys, isinstance(labels, list | tuple) and labels]
        )

    def __len__(self) -> int:
        return len(self._source)

    @property
    def kind(self) -> str:
        if self.label_form == "names":
            return "multilabel"
        return "segmentation" if self._label_shape else "classification"

    @property
    def advice(self) -> str:
        if not self.names_are_numbers:
            return " These are the labels of config.data."
        return " The labels of config.data are numbers, so name them in its `classes`."

    def examples(
        self, indices: np.ndarray, node_ids: np.ndarray, num_classes: int
    ) -> "SourceExamples":
        return SourceExamples(self, indices, node_ids, num_classes)

    def read(self, index: int) -> tuple[Any, np.ndarray]:
        """An input, and the positions of its label in `classes`, with -1 for no label."""
        inputs, label = self._checked(index)
        if self._is_recalled and not self._is_as(self.split.identities[index], inputs, label):
            raise InputError(
                f"{self._where} has changed at [{index}] since the run began. Restore it, or add "
                "--accept-changes, which reads all the examples again and goes on with them."
            )
        return inputs, self._class_indices(label)

    def _class_indices(self, label: Any) -> np.ndarray:
        if self.label_form == "number" and not self.names_are_numbers:
            return label
        if self.label_form == "number":
            return np.where(label < 0, -1, np.searchsorted(self._numbers, label))
        positions = np.array([self._index_of[name] for name in label], np.int32)
        return positions if self.label_form == "names" else positions[0]

    @functools.cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.classes)}

    @functools.cached_property
    def _numbers(self) -> np.ndarray:
        return np.array(self.classes, np.int64)

    def scan(self) -> None:
        """Checks every label before training, and finds the classes."""
        used: set[Any] = set()
        contents, labels, singles, samples = [], [], [], []
        axis, listed = _channel_axis(self.spec), self._listed_labels
        for index in progress(
            "Checking the data", len(self), "example", is_aside=True, iterable=range(len(self))
        ):
            if listed is not None and not self.is_steady:
                label = self._label(listed[index], index)
            else:
                inputs, label = self._checked(index)
                contents.append(_hash(inputs))
                samples.append(_values(inputs) if axis is None else _sketch(inputs, axis))
            is_number = self.label_form == "number"
            used.update(np.unique(label[label >= 0]).tolist() if is_number else label)
            labels.append(_label_hash(label))
            if self.label_form != "names" and not self._label_shape:
                singles.append(label)
        if not used:
            raise InputError(f"{self._where} has no labelled example.")
        self.classes = self.classes or [str(name) for name in sorted(used)]
        self.labels = np.array([*map(self._class_indices, singles)]) if singles else None
        compared: Any = None
        if samples:
            stacked = np.stack(samples)
            compared = Rows.of(stacked) if axis is None else pictures.Pictures(lambda: stacked)
        found = identities(contents if self.is_steady else range(len(self)), None, labels)
        self.split = self._split(found, compared)

    def found(self) -> dict[str, np.ndarray]:
        """What `scan` found, for a later start to `recall`."""
        return {
            "outline": np.array(self._outline),
            "identities": self.split.identities,
            "classes": np.array(self.classes),
        } | ({} if self.labels is None else {"labels": self.labels})

    def agrees_with(self, found: Mapping[str, np.ndarray]) -> bool:
        """Whether a sample of the examples, and all that is known without reading, is the same."""
        if found["outline"] != self._outline:
            return False
        sample = np.unique(np.linspace(0, len(self) - 1, SAMPLE).astype(int)).tolist()
        return all(self._is_as(found["identities"][i], *self._checked(i)) for i in sample)

    def recall(self, found: Mapping[str, np.ndarray]) -> None:
        """Takes the place of `scan`."""
        self.classes, self.labels = found["classes"].tolist(), found.get("labels")
        self.split, self._is_recalled = self._split(found["identities"], None), True

    def _is_as(self, identity: np.ndarray, inputs: Any, label: Any) -> bool:
        is_same_input = not self.is_steady or _hash(inputs) == int(identity[CONTENT])
        return is_same_input and _label_hash(label) == int(identity[LABEL])

    def _split(self, found: np.ndarray, compared: Any) -> Split:
        kinds = np.zeros(len(self), np.uint64) if self._label_shape else None
        return Split(found, compared, self._group_keys, kinds=kinds, is_steady=self.is_steady)

    @property
    def _listed_labels(self) -> Any:
        listed: Any = getattr(self._source, "labels", None)
        return listed if hasattr(listed, "__len__") and len(listed) == len(self) else None

    @functools.cached_property
    def _group_keys(self) -> np.ndarray | None:
        if (groups := getattr(self._source, "groups", None)) is None:
            return None
        if not hasattr(groups, "__len__") or len(groups) != len(self):
            raise InputError(f"{self._where} has `groups`, which must hold one for each example.")
        return group_keys(np.asarray(groups).tolist())

    def _pair(self, index: int) -> tuple[Any, Any]:
        with running("data", type(self._source)):
            item = self._source[int(index)]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(
                f"{self._where} must give (input, label), and [{index}] is {item!r:.80}."
            )
        return as_arrays(item[0]), item[1]

    def _checked(self, index: int) -> tuple[Any, Any]:
        inputs, label = self._pair(index)
        if (shapes := shapes_of(spec_of(inputs))) != shapes_of(self.spec):
            raise InputError(
                f"{self._where} must give inputs of one shape, but [0] has "
                f"{shapes_of(self.spec)} and [{index}] has {shapes}. Resize or pad them."
            )
        return inputs, self._label(label, index)

    def _label(self, label: Any, index: int) -> Any:
        """A list of names, or an array of numbers."""
        has = f"{self._where} has the label {label!r:.60} at [{index}]"
        if _form_of(label) != self.label_form:
            raise InputError(f"{has}, where [0] has {_FORMS[self.label_form]}.")
        if self.label_form != "number":
            names = [str(label)] if self.label_form == "name" else [str(name) for name in label]
            if self.classes and not self._index_of.keys() >= set(names):
                raise InputError(f"{has}, which its `classes` do not list.")
            return names
        numbers = np.asarray(label)
        if numbers.dtype.kind not in "biuf" or (numbers != numbers.round()).any():
            raise InputError(f"{has}. A label is a name, a list of names, or whole numbers.")
        if numbers.shape != self._label_shape:
            raise InputError(f"{has}, where [0] has one of shape {self._label_shape}.")
        numbers = np.where(numbers == _ALSO_NO_LABEL, -1, numbers.astype(np.int64))
        count = np.inf if self.names_are_numbers else len(self.classes)
        if (outside := numbers[(numbers < -1) | (numbers >= count)]).size:
            raise InputError(
                f"{self._where} has the label {outside[0]} at [{index}], which is no index into "
                "its `classes`. They count from 0, and -1 is no label."
            )
        return numbers


def _form_of(label: Any) -> str:
    if isinstance(label, str):
        return "name"
    is_text = isinstance(label, np.ndarray) and label.ndim == 1 and label.dtype.kind in "UO"
    is_list = is_text or isinstance(label, list | tuple | set | frozenset)
    return "names" if is_list and all(isinstance(name, str) for name in label) else "number"


def _channel_axis(spec: InputSpec) -> int | None:
    """Where the channels are, if an input has the shape of a picture. A grey one gets them last."""
    shape = spec[""]["shape"] if "" in spec else []
    if len(shape) == 2 and min(shape) >= pictures.SIDE:
        return -1
    for axis, sides in ((-1, shape[:-1]), (0, shape[1:])) if len(shape) == 3 else ():
        if shape[axis] in (1, 3, 4) and min(sides) >= pictures.SIDE:
            return axis
    return None


def _sketch(picture: np.ndarray, channel_axis: int) -> np.ndarray:
    pixels = np.moveaxis(np.atleast_3d(picture), channel_axis, -1)[..., :3]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32))
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    return pictures.sketches(pictures.thumbnail(image)[None])[0]


def _values(inputs: Any) -> np.ndarray:
    """Evenly spaced values of an input, as a row."""
    row = np.concatenate([np.ravel(leaf).astype(np.float32) for leaf in jax.tree.leaves(inputs)])
    return row[:: -(-len(row) // _COMPARED_VALUES)].copy()


def _label_hash(label: Any) -> int:
    return hash_of(repr(sorted(label)) if isinstance(label, list) else label)


def _hash(inputs: Any) -> int:
    return hash_of(*jax.tree.leaves(inputs))


@dataclasses.dataclass(frozen=True, eq=False)
class SourceExamples:
    """Batches of `source` at `indices`. `node_ids` has the node of each of its classes."""

    source: CheckedSource
    indices: np.ndarray
    node_ids: np.ndarray
    num_classes: int
    groups = None

    def __len__(self) -> int:
        return len(self.indices)

    def load(self, request: BatchRequest) -> Batch:
        inputs, labels = zip(*map(self.source.read, self.indices[request.indices]), strict=True)
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *inputs)
        return {"inputs": stacked, "labels": self._labels(labels)}

    @property
    def has_pictures(self) -> bool:
        spec = self.source.spec.get("", {})
        is_image = len(spec.get("shape", ())) > 1 and spec["shape"][2:] in ([], [1], [3])
        return is_image and spec["dtype"] == "uint8"

    def picture(self, index: int) -> np.ndarray:
        return self.source.read(self.indices[index])[0]

    def _labels(self, labels: Sequence[np.ndarray]) -> np.ndarray:
        if self.source.label_form != "names":
            return relabel(np.stack(labels), self.node_ids)
        multi_hot = np.zeros((len(labels), self.num_classes), np.float32)
        for row, positions in zip(multi_hot, labels, strict=True):
            row[self.node_ids[positions]] = 1
        return multi_hot
