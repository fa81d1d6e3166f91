"""The shapes and types of a model's input, which may be one array or several."""

from collections.abc import Mapping
from typing import TypeAlias, TypedDict

import jax
import numpy as np

Arrays: TypeAlias = "np.ndarray | dict[str, Arrays] | tuple[Arrays, ...]"


class ArraySpec(TypedDict):
    shape: list[int]
    dtype: str


InputSpec = dict[str, ArraySpec]  # By each array's path in the input, which is "" for a lone one.


def as_arrays(value: object) -> Arrays:
    """An input as an array, or as dicts and tuples of arrays. A list is an array."""
    if isinstance(value, Mapping):
        return {key: as_arrays(member) for key, member in value.items()}
    if isinstance(value, tuple) and not all(map(np.isscalar, value)):
        return tuple(map(as_arrays, value))
    return np.asarray(value)


def spec_of(example: Arrays) -> InputSpec:
    return {
        jax.tree_util.keystr(path): {"shape": list(array.shape), "dtype": array.dtype.name}
        for path, array in jax.tree.leaves_with_path(example)
    }


def shapes_of(spec: InputSpec) -> str:
    """The shapes as text, to compare and to show."""
    return ", ".join(
        f"{path} {tuple(leaf['shape'])}".strip() for path, leaf in sorted(spec.items())
    )
