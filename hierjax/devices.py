"""`pmap`, device placement, communication between hosts, and the compilation cache."""

import contextlib
import functools
import json
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from hierjax.errors import InputError
from hierjax.paths import cache_directory

AXIS = "devices"

T = TypeVar("T")

_in_main_host_call = False


def allocate_on_demand() -> None:
    """Keeps JAX from reserving most of a GPU at its start, so that other processes fit beside it.

    It has no effect once JAX has used a device, or if the user has set the variable.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def full_precision() -> contextlib.AbstractContextManager[None]:
    """Inside it, products of float32 arrays are not rounded to TF32 (GPU) or bfloat16 (TPU)."""
    return jax.default_matmul_precision("highest")


def is_main_host() -> bool:
    """Whether this is the one host that reads and writes the run folder."""
    return jax.process_index() == 0


def describe() -> str:
    """The hardware in a few words, such as "8 x TPU v4 on 2 hosts"."""
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{hosts}"


def ask_main_host(function: Callable[[], T]) -> T:
    """Calls `function` on the main host. Every host gets its JSON answer, or its `InputError`."""
    global _in_main_host_call
    # In a nested call, the other hosts are already waiting for the outer one.
    if jax.process_count() == 1 or _in_main_host_call:
        return function()
    reply: dict[str, Any] = {}
    if is_main_host():
        try:
            _in_main_host_call = True
            reply["answer"] = function()
        except InputError as error:
            reply["error"] = str(error)
        finally:
            _in_main_host_call = False
    text = json.dumps(reply).encode()
    length = int(copy_from_main_host(np.int32(len(text))))
    received = copy_from_main_host(np.frombuffer(text.ljust(length), np.uint8))
    reply = json.loads(received.astype(np.uint8).tobytes())
    if "error" in reply:
        raise InputError(reply["error"])
    return reply["answer"]


def ask_every_host(number: int) -> list[int]:
    """Each host's number, in the order of the hosts."""
    return gather_from_hosts(np.asarray(number, np.int32)).tolist()


def host_position() -> tuple[int, int]:
    """This host's index among those that run this code together, and their number."""
    return (0, 1) if _in_main_host_call else (jax.process_index(), jax.process_count())


def gather_from_hosts(array: np.ndarray) -> np.ndarray:
    """The array of each host that runs this code, stacked in the order of the hosts."""
    if host_position()[1] == 1:
        return array[None]
    return np.asarray(multihost_utils.process_allgather(array))


def copy_from_main_host(tree: T) -> T:
    """The main host's arrays. The other hosts pass arrays of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def pmap(function: Callable[..., Any], *, donate: tuple[int, ...] = ()) -> Callable[..., Any]:
    """Runs `function` on every device of every host, on replicated or sharded arguments."""
    mapped = _pmap_weakly(function, axis_name=AXIS, donate_argnums=donate)
    if jax.device_count() == 1 or jax.default_backend() != "cpu":
        return mapped
    # CPU devices share a few threads, so collectives of overlapping steps can block each other.
    return lambda *args: jax.block_until_ready(mapped(*args))


def _pmap_weakly(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.pmap`, whose cache would otherwise keep `function` alive for good, with a run's data."""
    proxy = weakref.proxy(function)
    mapped: Any = jax.pmap(lambda *args: proxy(*args), **options)
    mapped.function = function
    return mapped


def pmean(tree: T) -> T:
    """Inside `pmap`: the mean over all devices."""
    return jax.lax.pmean(tree, AXIS)


def all_gather(tree: T) -> T:
    """Inside `pmap`: every device's examples, joined along the first axis."""
    return jax.lax.all_gather(tree, AXIS, tiled=True)


def device_index() -> jax.Array:
    """Inside `pmap`: which of all devices this is."""
    return jax.lax.axis_index(AXIS)


def local_shard(tree: T) -> T:
    """Inside `pmap`: the inverse of `all_gather`."""
    count = jax.lax.axis_size(AXIS)
    return jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:])[device_index()], tree)


def call_alone(function: Callable[..., T], *args: Any) -> T:
    """Calls a function as the one device of a `pmap` would."""
    return jax.vmap(function, None, axis_name=AXIS, axis_size=1)(*args)


def eval_shape(function: Callable[..., Any], *args: Any) -> Any:
    """Traces a function as `call_alone` would run it, so that errors are raised early."""
    return jax.eval_shape(lambda *given: call_alone(function, *given), *args)


def replicate(tree: T) -> T:
    """A copy of each array on every local device."""
    copies = jax.local_device_count()
    stacked = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], copies, axis=0), tree)
    return jax.device_put(stacked, _local_sharding())


def unreplicate(tree: T) -> T:
    """One device's copy of each array, in NumPy. It waits for the device."""
    shards = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
    # On a CPU these are views of buffers that the next step may be given to overwrite.
    return jax.tree.map(lambda shard, x: np.array(shard).reshape(x.shape[1:]), shards, tree)


def shard(batch: T) -> T:
    """Starts to copy an equal share of this host's examples to each local device."""
    return jax.device_put(jax.tree.map(_split, batch), _local_sharding())


def map_over_local_devices(function: Callable[..., Any]) -> Callable[..., Any]:
    """Splits the first axis of every argument over the local devices, and rejoins the results."""
    if jax.local_device_count() == 1:
        return jax.jit(function)
    mapped = _pmap_weakly(function, devices=jax.local_devices())

    def call(*args: Any) -> Any:
        results = jax.device_get(mapped(*jax.tree.map(_split, args)))
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)

    return call


def _split(array: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    return array.reshape(jax.local_device_count(), -1, *array.shape[1:])


@functools.cache
def _local_sharding() -> jax.sharding.NamedSharding:
    # With any axis name but pmap's own, the second step would compile again.
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(AXIS))


def keep_compiled(min_seconds: float = 1.0) -> None:
    """Caches programs that took this long to compile, unless the user has set up a cache."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # A read-only home only costs compile time.
            compilation_cache.set_cache_dir(os.fspath(cache_directory("compiled")))
            compilation_cache.reset_cache()
            jax.config.update("jax_persistent_cache_min_compile_time_secs", min_seconds)
