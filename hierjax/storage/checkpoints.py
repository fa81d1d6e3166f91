"""Trees of arrays on disk, and a folder of numbered checkpoints. Only this imports Orbax."""

import functools
import logging
import re
import sys
import zlib
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from hierjax.errors import InputError, warn
from hierjax.paths import PathLike, absolute, is_remote

Tree = dict[str, Any]


def save_tree(path: PathLike, tree: Mapping[str, object]) -> None:
    """Saves nested dicts of arrays in a folder that appears whole or not at all."""
    arrays = jax.tree.map(np.asarray, dict(tree))
    stored = {"tree": arrays, "checksum": np.asarray(_checksum(arrays), np.uint32)}
    try:
        _checkpointer().save(absolute(path), stored, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise InputError(
            f"Could not write {path}: {_first_line(error)}. If the disk is full, make room and "
            "run the same command again."
        ) from error


def load_tree(path: PathLike) -> Tree:
    """Reads what `save_tree` wrote, into NumPy, and checks that no byte has changed."""
    try:
        stored = _checkpointer().restore(absolute(path))
        intact = int(stored["checksum"]) == _checksum(stored["tree"])
    except Exception as error:  # What Orbax raises depends on which file is broken.
        raise InputError(f"{path} is missing or damaged: {_first_line(error)}.") from error
    if not intact:
        raise InputError(f"{path} is damaged: its arrays do not match their checksum.")
    return stored["tree"]


class Checkpoints:
    """One saved tree per step, written in the background."""

    def __init__(self, directory: epath.Path) -> None:
        self.directory = directory
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writing: Future[None] | None = None

    def steps(self) -> list[int]:
        """The steps whose checkpoint was written to the end, oldest first."""
        if not self.directory.exists():
            return []
        return sorted(
            int(path.name)
            for path in self.directory.iterdir()
            # A local checkpoint gets its name last. A bucket cannot rename, so Orbax marks it.
            if path.name.isdecimal()
            and (not is_remote(path) or (path / "commit_success.txt").exists())
        )

    def load(self, step: int) -> Tree:
        """The checkpoint of `step`."""
        return load_tree(self.directory / str(step))

    def load_latest(self) -> tuple[int, Tree] | None:
        """The newest checkpoint that is intact, with its step. None if there never was one."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return step, self.load(step)
            except InputError as error:
                if step == steps[0]:
                    raise InputError(f"{error} There is no earlier checkpoint.") from error
                warn(f"{error} Falling back to the checkpoint before it.")
        return None

    def latest_checksum(self) -> str:
        """What tells the newest checkpoint from any other, or "" if there is none."""
        latest = self.load_latest()
        return "" if latest is None else f"{_checksum(latest[1]):08x}"

    def save(self, step: int, tree: Tree, *, keep_latest: int, keep: Collection[int]) -> None:
        """Starts to write `tree`. Only once it is whole are the surplus checkpoints removed."""

        def write() -> None:
            save_tree(self.directory / str(step), tree)
            for old in self.steps()[:-keep_latest]:
                if old not in keep:
                    (self.directory / str(old)).rmtree()

        self.wait()
        self._writing = self._writer.submit(write)

    def wait(self) -> None:
        """Waits for the checkpoint being written, and raises what went wrong with it."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def check(self) -> None:
        """Raises what went wrong with the last write, if that is known without waiting."""
        if self._writing is not None and self._writing.done():
            self.wait()

    def tidy(self, resumed_step: int) -> None:
        """Removes half-written checkpoints, and sets aside damaged ones past `resumed_step`."""
        for unfinished in self.directory.glob("*.orbax-checkpoint-tmp*"):
            unfinished.rmtree()
        for step in self.steps():
            if step > resumed_step:
                aside = self.directory / f"{step}.damaged"
                aside.rmtree(missing_ok=True)
                (self.directory / str(step)).rename(aside)


def _checkpointer() -> ocp.Checkpointer:
    _suppress_duplicate_tracebacks()
    # Each host acts alone, so that saving never waits for another host.
    host = jax.process_index()
    options = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


@functools.cache
def _suppress_duplicate_tracebacks() -> None:
    """Besides raising a failure, Orbax prints a traceback for each thread and task it hit."""
    report = sys.unraisablehook

    def report_others(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.object is not None or str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others
    logging.getLogger("absl").addFilter(lambda record: "run() raised" not in str(record.msg))
    # After the first write fails, nobody awaits the others, and asyncio reports each of them.
    logging.getLogger("asyncio").addFilter(
        lambda record: not re.search(r"(?s)never retrieved.*(orbax|OCDBT)", str(record.msg))
    )


def _checksum(tree: Tree) -> int:
    checksum = 0
    for array in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.asarray(array).tobytes(), checksum)
    return checksum


def _first_line(error: Exception) -> str:
    """TensorStore chains every layer's message. The last one names the cause."""
    line = str(error).partition("\n")[0].partition(" [")[0].rstrip(".") or type(error).__name__
    return line if len(line) < 200 else line.rpartition(": ")[2]
