"""Lets the array functions take arrays that are sharded along a mesh's explicit axes.

There a sharding is part of an array's type, and every gather and scatter would need one as an
argument. So the compiler shards a function's body, and only the results' sharding is given.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, auto_axes

P = ParamSpec("P")
R = TypeVar("R")


def sharded_like(
    *batched: str, example_axes: int = 1
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorates a function, under `jax.jit`, whose results lead with the axes of a batch.

    Args:
        batched: The arguments that hold the batch, which broadcast together. The first that is
            sharded decides. With none, the results are replicated.
        example_axes: How many of those arguments' last axes belong to one example.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            leaves, tree = jax.tree.flatten((args, kwargs))
            arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            mesh = _mesh_of(arrays.values())
            if not mesh.explicit_axes:
                return function(*args, **kwargs)

            def call(arrays: dict[int, jax.Array]) -> R:
                merged = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
                args, kwargs = jax.tree.unflatten(tree, merged)
                return function(*args, **kwargs)

            given = signature.bind(*args, **kwargs).arguments
            sharding = NamedSharding(mesh, _batch_spec([given[n] for n in batched], example_axes))
            return auto_axes(call, axes=mesh.explicit_axes, out_sharding=sharding)(arrays)

        return wrapper

    return decorate


def compiler_shards() -> bool:
    """Whether the compiler, not `pmap` or `shard_map`, spreads what is traced over devices."""
    mesh = jax.sharding.get_abstract_mesh()
    return not mesh.manual_axes and any(mesh.shape[axis] > 1 for axis in mesh.auto_axes)


def compiler_may_shard() -> bool:
    """`compiler_shards`, or a doubt about it: `jit`'s `in_shardings` do not show while tracing."""
    is_manual = bool(jax.sharding.get_abstract_mesh().manual_axes)
    return compiler_shards() or (not is_manual and jax.device_count() > 1)


def _mesh_of(arrays: Iterable[jax.Array]) -> AbstractMesh:
    """The mesh of `jax.set_mesh`, or else one that an array was placed on."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def _batch_spec(arrays: list[jax.Array], example_axes: int) -> PartitionSpec:
    for array in arrays:
        spec = jax.typeof(array).sharding.spec[: array.ndim - example_axes]
        if any(spec):
            broadcast_axes = max(other.ndim for other in arrays) - array.ndim
            return PartitionSpec(*[None] * broadcast_axes, *spec)
    return PartitionSpec()
