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
from hierjax.data.holdout.identities import hash_of, identities
from hierjax.errors import InputError
from hierjax.io.progress import progress
from hierjax.settings.parts import running

# For each array of an input, by its path in the input, the shape and the type.
InputSpec = dict[str, dict[str, Any]]

_STEADY_SAMPLE = 20  # Enough for a random flip to show.
_COMPARED_VALUES = 256  # Of an input that is no picture.
_NO_LABEL = (-1, -100)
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
    """A checked source, whose labels become indices into `classes`.

    Attributes:
      classes: The source's own `classes`, or else the names that its labels use, sorted.
      label_form: "name", "names" for a list of them, or "number", which may be an array.
      spec: What every input is like.
      split: Its examples as a hold-out sees them.
      labels: The index into `classes` of each example's label, unless it has several.
    """

    files: Sequence[str] = ()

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
        self._scan(is_steady=twice[::2] == twice[1::2])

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

    def _scan(self, *, is_steady: bool) -> None:
        """Checks every label before training, and finds the classes."""
        used: set[Any] = set()
        contents, labels, singles, samples = [], [], [], []
        axis = _channel_axis(self.spec)
        listed = getattr(self._source, "labels", None)
        is_listed = hasattr(listed, "__len__") and len(listed) == len(self)  # type: ignore[arg-type]
        for index in progress(
            "Checking the data", len(self), "example", is_aside=True, iterable=range(len(self))
        ):
            if is_listed and not is_steady:
                label = self._label(listed[index], index)  # type: ignore[index]
            else:
                inputs, label = self._checked(index)
                contents.append(_hash(inputs))
                samples.append(_values(inputs) if axis is None else _sketch(inputs, axis))
            is_number = self.label_form == "number"
            used.update(np.unique(label[label >= 0]).tolist() if is_number else label)
            labels.append(hash_of(label if is_number else repr(sorted(label))))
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
        self.split = Split(
            identities(contents if is_steady else range(len(self)), None, labels),
            compared,
            self._group_keys(),
            kinds=np.zeros(len(self), np.uint64) if self._label_shape else None,
            is_steady=is_steady,
        )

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
        numbers = np.where(np.isin(numbers, _NO_LABEL), -1, numbers.astype(np.int64))
        count = np.inf if self.names_are_numbers else len(self.classes)
        if (outside := numbers[(numbers < -1) | (numbers >= count)]).size:
            raise InputError(
                f"{self._where} has the label {outside[0]} at [{index}], which is no index into "
                "its `classes`. They count from 0, and -1 is no label."
            )
        return numbers


def checked_sources(sources: Any) -> tuple[CheckedSource, CheckedSource]:
    """What `config.data` gave, checked."""
    if not isinstance(sources, tuple | list) or len(sources) != 2:
        raise InputError(
            "config.data must give two sources, one to train on and one to evaluate on, but "
            f"gives {sources!r:.80}."
        )
    train = CheckedSource(sources[0], "training")
    evaluation = train if sources[1] is sources[0] else CheckedSource(sources[1], "evaluation")
    if not evaluation.split.is_steady:
        raise InputError(
            "The evaluation source of config.data gives another input each time it is read, so "
            "its examples cannot be recognised again, or told from those trained on. Make it "
            "deterministic, and do what is random in config.augment."
        )
    if (train.label_form == "names") != (evaluation.label_form == "names"):
        raise InputError("One source of config.data gives lists of labels, and the other does not.")
    if (
        evaluation.names_are_numbers
        and train.label_form == "number"
        and not train.names_are_numbers
    ):
        raise InputError(
            "The evaluation source of config.data needs `classes`, as the training one has."
        )
    if train.spec.keys() != evaluation.spec.keys():
        raise InputError("The two sources of config.data give inputs of different kinds.")
    return train, evaluation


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
