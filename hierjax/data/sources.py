"""A custom data source: anything with `len` whose `[i]` is `(input, label)`."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Protocol, runtime_checkable

import jax
import numpy as np
from PIL import Image

from hierjax.data.batches import Batch, BatchRequest, relabel
from hierjax.data.holdout import pictures
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, group_keys
from hierjax.data.holdout.identities import CONTENT, LABEL, hash_of, identities
from hierjax.data.input_specs import Arrays, InputSpec, as_arrays, shapes_of, spec_of
from hierjax.errors import InputError
from hierjax.io.digests import digest
from hierjax.io.progress import progress
from hierjax.settings.parts import running

Label = list[str] | np.ndarray  # Names, or class numbers of any shape.

SAMPLE = 500  # The examples of each source that a restart reads.

_READ_TWICE = 20  # So many examples are read twice, which is enough for a random flip to show.
_COMPARED_VALUES = 256  # Inputs other than pictures are compared by so many values.
_ALSO_NO_LABEL = -100  # Beside -1, as in PyTorch.
_FORMS = {"name": "a name", "names": "a list of names", "number": "a number"}


@runtime_checkable
class UserSource(Protocol):
    """It may also have `classes`, `labels` and `groups`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


class CheckedSource:
    """A checked source, whose labels become indices into `classes`. Call `scan` or `restore` first.

    Attributes:
      classes: The source's own `classes`, or else the names that its labels use, sorted.
      label_form: "name", "names" for a list of them, or "number", which may be an array.
      spec: The shapes and types of every input.
      is_deterministic: Whether an input is the same each time it is read.
      split: What a hold-out needs to know of its examples.
      labels: The index into `classes` of each example's label, unless it has several.
    """

    files: Sequence[str] = ()
    labels: np.ndarray | None

    def __init__(self, source: object, purpose: str) -> None:
        self._where = f"The {purpose} source of config.data"
        if not isinstance(source, UserSource):
            raise InputError(
                f"{self._where} is a {type(source).__name__}, which has no len or [i]."
            )
        self._source = source
        if not len(source):
            raise InputError(f"{self._where} is empty.")
        first, label = self._pair(0)
        self.spec, self.label_form = spec_of(first), _form_of(label)
        self._label_shape = np.asarray(label).shape if self.label_form == "number" else ()
        if any(array.dtype.kind not in "biufV" for array in jax.tree.leaves(first)):
            raise InputError(f"{self._where} must give inputs of numbers, not {first!r:.80}.")
        listed = getattr(source, "classes", None)
        self.classes = [] if listed is None else [str(name) for name in listed]
        self.names_are_numbers = listed is None and self.label_form == "number"
        twice = [_hash(self._pair(i // 2 % len(source))[0]) for i in range(2 * _READ_TWICE)]
        self.is_deterministic, self._is_restored = twice[::2] == twice[1::2], False
        labels = self._listed_labels if self.kind == "classification" else None
        plain = labels.tolist() if labels is not None and hasattr(labels, "tolist") else labels
        # A digest of all that is known of the source without reading its examples.
        known = len(self), self.spec, self.label_form, self.classes, self.is_deterministic
        self._summary = digest([known, self._group_keys, isinstance(plain, list | tuple) and plain])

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

    def read(self, index: int) -> tuple[Arrays, np.ndarray]:
        """An input, and the positions of its label in `classes`, with -1 for no label."""
        inputs, label = self._checked(index)
        if self._is_restored and not self._matches(self.split.identities[index], inputs, label):
            raise InputError(
                f"{self._where} has changed at [{index}] since the run began. Restore it, or add "
                "--accept-changes, which reads all the examples again and goes on with them."
            )
        return inputs, self._class_indices(label)

    def _class_indices(self, label: Label) -> np.ndarray:
        if isinstance(label, list):
            indices = np.array([self._index_of[name] for name in label], np.int32)
            return indices if self.label_form == "names" else indices[0]
        if not self.names_are_numbers:
            return label
        return np.where(label < 0, -1, np.searchsorted(self._numbers, label))

    @functools.cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.classes)}

    @functools.cached_property
    def _numbers(self) -> np.ndarray:
        return np.array(self.classes, np.int64)

    def scan(self) -> None:
        """Checks every label before training, and finds the classes."""
        used: set[str | int] = set()
        contents, labels, singles, samples = [], [], [], []
        axis, listed = _channel_axis(self.spec), self._listed_labels
        for index in progress(
            "Checking the data", len(self), "example", is_aside=True, iterable=range(len(self))
        ):
            if listed is not None and not self.is_deterministic:
                label = self._label(listed[index], index)
            else:
                inputs, label = self._checked(index)
                contents.append(_hash(inputs))
                samples.append(_values(inputs) if axis is None else _sketch(inputs, axis))
            used.update(label if isinstance(label, list) else np.unique(label[label >= 0]).tolist())
            labels.append(_label_hash(label))
            if self.label_form != "names" and not self._label_shape:
                singles.append(label)
        if not used:
            raise InputError(f"{self._where} has no labelled example.")
        self.classes = self.classes or [str(name) for name in sorted(used)]
        self.labels = np.array([*map(self._class_indices, singles)]) if singles else None
        compared: Rows | pictures.Pictures | None = None
        if samples:
            stacked = np.stack(samples)
            compared = Rows.of(stacked) if axis is None else pictures.Pictures(lambda: stacked)
        found = identities(contents if self.is_deterministic else range(len(self)), None, labels)
        self.split = self._split(found, compared)

    def scan_results(self) -> dict[str, np.ndarray]:
        """What `scan` found, for a later start to `restore`."""
        return {
            "outline": np.array(self._summary),
            "identities": self.split.identities,
            "classes": np.array(self.classes),
        } | ({} if self.labels is None else {"labels": self.labels})

    def matches_scan(self, found: Mapping[str, np.ndarray]) -> bool:
        """Whether a sample of the examples, and all that is known without reading, is the same."""
        if found["outline"] != self._summary:
            return False
        sample = np.unique(np.linspace(0, len(self) - 1, SAMPLE).astype(int)).tolist()
        return all(self._matches(found["identities"][i], *self._checked(i)) for i in sample)

    def restore(self, found: Mapping[str, np.ndarray]) -> None:
        """Takes over the results of an earlier `scan`."""
        self.classes, self.labels = found["classes"].tolist(), found.get("labels")
        self.split, self._is_restored = self._split(found["identities"], None), True

    def _matches(self, identity: np.ndarray, inputs: Arrays, label: Label) -> bool:
        is_same_input = not self.is_deterministic or _hash(inputs) == int(identity[CONTENT])
        return is_same_input and _label_hash(label) == int(identity[LABEL])

    def _split(self, found: np.ndarray, compared: Rows | pictures.Pictures | None) -> Split:
        kinds = np.zeros(len(self), np.uint64) if self._label_shape else None
        return Split(
            found, compared, self._group_keys, kinds=kinds, is_deterministic=self.is_deterministic
        )

    @property
    def _listed_labels(self) -> UserSource | None:
        listed = getattr(self._source, "labels", None)
        return listed if isinstance(listed, UserSource) and len(listed) == len(self) else None

    @functools.cached_property
    def _group_keys(self) -> np.ndarray | None:
        if (groups := getattr(self._source, "groups", None)) is None:
            return None
        if not isinstance(groups, Sized) or len(groups) != len(self):
            raise InputError(f"{self._where} has `groups`, which must hold one for each example.")
        return group_keys(np.asarray(groups).tolist())

    def _pair(self, index: int) -> tuple[Arrays, object]:
        with running("data", type(self._source)):
            item = self._source[int(index)]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(
                f"{self._where} must give (input, label), and [{index}] is {item!r:.80}."
            )
        return as_arrays(item[0]), item[1]

    def _checked(self, index: int) -> tuple[Arrays, Label]:
        inputs, label = self._pair(index)
        if (shapes := shapes_of(spec_of(inputs))) != shapes_of(self.spec):
            raise InputError(
                f"{self._where} must give inputs of one shape, but [0] has "
                f"{shapes_of(self.spec)} and [{index}] has {shapes}. Resize or pad them."
            )
        return inputs, self._label(label, index)

    def _label(self, label: object, index: int) -> Label:
        has = f"{self._where} has the label {label!r:.60} at [{index}]"
        if _form_of(label) != self.label_form:
            raise InputError(f"{has}, where [0] has {_FORMS[self.label_form]}.")
        if self.label_form != "number":
            several = (
                label if isinstance(label, Iterable) and not isinstance(label, str) else [label]
            )
            names = [str(name) for name in several]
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


def _form_of(label: object) -> str:
    if isinstance(label, str):
        return "name"
    if isinstance(label, np.ndarray) and label.ndim == 1 and label.dtype.kind in "UO":
        label = list(label)
    if isinstance(label, list | tuple | set | frozenset) and all(isinstance(x, str) for x in label):
        return "names"
    return "number"


def _channel_axis(spec: InputSpec) -> int | None:
    """Where the channels are, if an input has the shape of a picture. A grey one gets them last."""
    shape = spec[""]["shape"] if "" in spec else []
    if len(shape) == 2 and min(shape) >= pictures.SIDE:
        return -1
    for axis, sides in ((-1, shape[:-1]), (0, shape[1:])) if len(shape) == 3 else ():
        if shape[axis] in (1, 3, 4) and min(sides) >= pictures.SIDE:
            return axis
    return None


def _sketch(picture: Arrays, channel_axis: int) -> np.ndarray:
    pixels = np.moveaxis(np.atleast_3d(np.asarray(picture)), channel_axis, -1)[..., :3]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32))
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    return pictures.sketches(pictures.thumbnail(image)[None])[0]


def _values(inputs: Arrays) -> np.ndarray:
    """Evenly spaced values of an input, as a row."""
    row = np.concatenate([np.ravel(leaf).astype(np.float32) for leaf in jax.tree.leaves(inputs)])
    return row[:: -(-len(row) // _COMPARED_VALUES)].copy()


def _label_hash(label: Label) -> int:
    return hash_of(repr(sorted(label)) if isinstance(label, list) else label)


def _hash(inputs: Arrays) -> int:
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
        if not (spec := self.source.spec.get("")) or spec["dtype"] != "uint8":
            return False
        return len(spec["shape"]) > 1 and spec["shape"][2:] in ([], [1], [3])

    def picture(self, index: int) -> np.ndarray:
        return np.asarray(self.source.read(self.indices[index])[0])

    def _labels(self, labels: Sequence[np.ndarray]) -> np.ndarray:
        if self.source.label_form != "names":
            return relabel(np.stack(labels), self.node_ids)
        multi_hot = np.zeros((len(labels), self.num_classes), np.float32)
        for row, positions in zip(multi_hot, labels, strict=True):
            row[self.node_ids[positions]] = 1
        return multi_hot
