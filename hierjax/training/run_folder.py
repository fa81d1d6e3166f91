"""The run folder: what it holds, which version of the format, and who may write in it."""

import contextlib
import copy
import dataclasses
import io
import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import filelock
import numpy as np
from etils import epath

from hierjax import devices
from hierjax.config.common import RunConfig
from hierjax.data.holdout.partition import Past
from hierjax.data.holdout.record import SplitRecord
from hierjax.data.taxonomy_setting import open_taxonomy
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.io.arrays import read_arrays
from hierjax.io.documents import read_json, write_json
from hierjax.io.resolve import quietly
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.paths import absolute, file_of, is_remote, write_bytes
from hierjax.storage.atomic import has_locks, lock_file
from hierjax.storage.checkpoints import Checkpoints
from hierjax.storage.formats import RUN
from hierjax.training.stored_run import CONFIGS, StoredRun

C = TypeVar("C", bound=RunConfig)

_log = logging.getLogger("hierjax")


class FolderInUseError(InputError):
    """Another process is training in the folder."""


class RunFolder:
    """A local or `gs://` folder that describes one run. Creating this object reads nothing.

    Only the main host needs to see it: the `read_` methods give every host its answer.
    """

    def __init__(self, workdir: str | os.PathLike[str]) -> None:
        self.name = os.fspath(workdir)
        self.path = absolute(workdir)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._token = uuid.uuid4().hex

    def check_main_host_is_ahead(self) -> None:
        """Refuses a folder that the hosts do not share, if the run does not lie with host 0."""
        steps = devices.ask_every_host(max(self.checkpoints.steps(), default=-1))
        if max(steps) > steps[0]:
            raise InputError(
                f"Process {steps.index(max(steps))} finds {self.name} at step {max(steps)}, and "
                "process 0, which keeps the run, does not. On a pod it can be another machine at "
                "each start. Move the run to a folder that all hosts share, such as a gs:// bucket."
            )

    def progress(self) -> int | None:
        """The last saved step, or None if nothing was saved, so that another run may start here."""
        has_results = any((self.path / name).exists() for name in ("metrics.json", "model"))
        return max(self.checkpoints.steps(), default=0 if has_results else None)

    @contextlib.contextmanager
    def describing(
        self, stored: StoredRun, hierarchy: Hierarchy, record: SplitRecord | None
    ) -> Iterator[epath.Path]:
        """Writes the run's description, atomically with whatever is put in the yielded folder.

        Without a `record`, the one that is there stays.
        """
        with RUN.writing(self.path, "--workdir") as aside:
            yield aside
            if record is not None:
                np.savez(archive := io.BytesIO(), **vars(record))
                write_bytes(aside / "examples.npz", archive.getvalue())
            hierarchy.save(aside / "hierarchy.json")
            write_json(aside / "run.json", dataclasses.asdict(stored))

    def read_run(self) -> StoredRun:
        """What the run was last trained with."""
        return StoredRun(**devices.ask_main_host(self._run_json))

    def _run_json(self) -> dict[str, Any]:
        stored = RUN.read(self.name)
        fields = {field.name for field in dataclasses.fields(StoredRun)}
        if str(stored.get("task")) not in CONFIGS or stored.keys() != fields:
            raise InputError(f"{self.path / 'run.json'} does not describe a hierjax run.")
        return stored

    def holds_record(self) -> bool:
        """Whether the run's examples are known. The first release kept only their number."""
        return (self.path / "examples.npz").exists()

    def read_record(self) -> SplitRecord | None:
        def read() -> dict[str, str]:
            arrays = read_arrays(self.path / "examples.npz") if self.holds_record() else {}
            return {name: array.tobytes().hex() for name, array in arrays.items()}

        if not (
            stored := {name: bytes.fromhex(x) for name, x in devices.ask_main_host(read).items()}
        ):
            return None
        roles = np.frombuffer(stored["roles"], np.int8)
        return SplitRecord(
            np.frombuffer(stored["identities"], "<u8").reshape(-1, 3),
            roles,
            np.frombuffer(stored.get("group_keys", bytes(8 * len(roles))), "<u8"),
            stored.get("is_complete") != b"\0",
        )

    def read_past(self) -> Past:
        """Which examples this run has trained on and held out."""
        record = self.read_record()
        return Past(record, is_unrecorded=record is None)

    def agrees_with(self, metrics: Mapping[str, float]) -> bool | None:
        """Whether these are the run's saved metrics, which shows that its data are unchanged."""
        if not (self.path / "metrics.json").exists():
            return None
        saved = read_json(self.path / "metrics.json")
        keys = [key for key in metrics if saved.get(key) is not None]
        return all(abs(metrics[key] - saved[key]) <= 1e-4 for key in keys)

    def read_hierarchy(self) -> Hierarchy:
        """The hierarchy that the run was trained with."""
        return load_hierarchy(
            devices.ask_main_host(lambda: read_json(self.path / "hierarchy.json"))
        )

    def with_readable_taxonomy(self, config: C) -> C:
        """The config, with the run's own hierarchy in place of a file that is refused today.

        That is for a run from before specs were recorded, whose file was read by guessing.
        """
        stored, settings = self.read_run(), config.hierarchy
        source = settings.source
        is_same_file = isinstance(source, str) and source == stored.config["hierarchy"]["source"]
        if not (is_same_file and os.path.isfile(file_of(source))) or source in stored.readings:
            return config
        hierarchy = self.read_hierarchy()
        for labels in (hierarchy.classes, ()):
            with contextlib.suppress(InputError), quietly():
                open_taxonomy(settings).select(labels)
                return config
        _log.info("%s now needs a stated format, so the run uses its stored hierarchy.", source)
        config = copy.copy(config)
        config.hierarchy = dataclasses.replace(
            settings,
            source=hierarchy,  # type: ignore[arg-type]  # The setting also takes a `Hierarchy`.
            format="",
            columns=(),
            header="",
        )
        return config

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder against other runs. The lock is released even if the process dies."""
        with contextlib.ExitStack() as stack:
            devices.ask_main_host(lambda: self._claim(stack))
            yield

    def is_claimed(self) -> bool:
        """Whether a process is training here now."""
        try:
            with filelock.FileLock(lock_file(self.path / ".lock"), timeout=0):
                return False
        except filelock.Timeout:
            return True

    def check_claim(self) -> None:
        """Stops a run if, in a folder without locks, one on another machine has taken over."""
        if not has_locks(self.path / ".lock") and (self.path / ".owner").read_text() != self._token:
            raise InputError(f"Another run has taken over {self.name}, so this one stops.")

    def _claim(self, stack: contextlib.ExitStack) -> None:
        RUN.check_writable(self.name, "--workdir")
        lock = lock_file(self.path / ".lock")
        if not is_remote(self.path) and not self.path.exists():
            stack.callback(self._remove_if_unused, [p for p in self.path.parents if not p.exists()])
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(lock, timeout=0))
        except filelock.Timeout:
            raise FolderInUseError(
                f"Another run is using {self.name}. Wait for it, or choose another --workdir."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot use {self.name} as a run folder: {error}.") from error
        if not has_locks(self.path / ".lock"):
            (self.path / ".owner").write_text(self._token)

    def _remove_if_unused(self, new_parents: list[epath.Path]) -> None:
        """A command that was refused leaves no folder behind."""
        lock = lock_file(self.path / ".lock")
        with contextlib.suppress(OSError), filelock.FileLock(lock, timeout=0):
            if set(os.listdir(self.path)) <= {".lock", ".owner"}:
                shutil.rmtree(self.path)
                for parent in new_parents:
                    os.rmdir(parent)
