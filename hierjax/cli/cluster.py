"""Joining the other processes of a run, and dividing a machine's GPUs among those on it."""

import os
import shutil
import subprocess
import threading

import jax

from hierjax.errors import InputError

_TIMEOUT_MS = 300_000  # As long as JAX waits for a process to join.


def join(coordinator: str, num_processes: int, process_id: int) -> None:
    """Joins a run of several processes. Process 0 listens on `coordinator`, and only there."""
    _initialize(
        coordinator_address=coordinator,
        num_processes=num_processes,
        process_id=process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )


def join_detected() -> None:
    """Joins the TPU pod or Slurm job that JAX finds. It may ask a cloud metadata server."""
    _initialize()


def leave(status: int) -> None:
    """Ends this process after a failure, without waiting for hosts that may be waiting for it."""
    if jax.distributed.is_initialized():
        shutdown = threading.Thread(target=jax.distributed.shutdown, daemon=True)
        shutdown.start()
        shutdown.join(timeout=20)
        os._exit(status)


def _initialize(**arguments: object) -> None:
    # JAX's preemption service would take SIGTERM before Python sees it. Where an older JAX cannot
    # turn it off, the training loop's own handler replaces it.
    if "jax_enable_preemption_service" in jax.config.values:
        jax.config.update("jax_enable_preemption_service", False)
    gpus = [] if os.environ.get("JAX_LOCAL_DEVICE_IDS") else visible_gpus()
    # Under Slurm, JAX gives task i of a node GPU i, whichever GPUs the task sees. [] stops that.
    jax.distributed.initialize(**arguments, local_device_ids=[] if gpus else None)  # type: ignore[arg-type]
    if gpus:
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, _share_of(gpus))))


def visible_gpus() -> list[str]:
    """The unique ids of the NVIDIA GPUs that this process sees, without starting CUDA."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True)
    ids = listing.stdout.split() if listing.returncode == 0 else []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return ids
    by_index = {str(index): gpu for index, gpu in enumerate(ids)}
    words = [word.strip() for word in chosen.split(",")]  # Each is an index or a unique id.
    return [by_index.get(x, x) for x in words if x in by_index or x.startswith(("GPU-", "MIG-"))]


def _share_of(gpus: list[str]) -> range:
    """This process's GPUs. The processes that see the same ones divide them evenly."""
    # JAX's public collectives would start CUDA, which fixes the devices.
    from jax._src.distributed import global_state as state

    assert state.client is not None
    state.client.key_value_set(f"hierjax/gpus/{state.process_id}", seen := ",".join(gpus))
    sharing = [
        process
        for process in range(state.num_processes)
        if state.client.blocking_key_value_get(f"hierjax/gpus/{process}", _TIMEOUT_MS) == seen
    ]
    count, rest = divmod(len(gpus), len(sharing))
    if rest:
        raise InputError(
            f"{len(sharing)} processes see the same {len(gpus)} GPU(s), and cannot divide them "
            "evenly. Start one process for each machine or for each GPU, or give each its own "
            "with CUDA_VISIBLE_DEVICES."
        )
    first = count * sharing.index(state.process_id)
    return range(first, first + count)
