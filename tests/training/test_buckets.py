"""The parts of a run folder that differ in a bucket, on a file system in memory."""

import contextlib
from types import SimpleNamespace

import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

from hierjax import Hierarchy, InputError
from hierjax.paths import write_text
from hierjax.storage.atomic import replacing
from hierjax.training import load_config
from hierjax.training.logs import Log, read_log
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import StoredRun


class Bucket(MemoryFileSystem):
    cachable = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def makedirs(self, path, exist_ok=False):
        """A bucket has no empty folders."""


@pytest.fixture
def folder(monkeypatch):
    bucket = Bucket()
    bucket.store, bucket.pseudo_dirs = {}, [""]
    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: bucket)
    return RunFolder("gs://bucket/run")


def describe(folder, config, hierarchy):
    with folder.describing(StoredRun.of(config), hierarchy, None):
        pass


def test_a_subfolder_is_replaced_whole_and_other_files_stay(folder):
    for names in (["a", "b/c"], ["d"]):
        with replacing(folder.path, ["model", "marker"]) as aside:
            for name in names:
                write_text(aside / "model" / name, name)
        write_text(folder.path / "notes.txt", "mine")
    assert sorted(path.name for path in folder.path.iterdir()) == ["model", "notes.txt"]
    assert [path.read_text() for path in (folder.path / "model").iterdir()] == ["d"]


def test_the_description_and_the_log_are_stored(folder):
    config, hierarchy = load_config("quickstart"), Hierarchy.flat(["a", "b"])
    describe(folder, load_config("quickstart:flat"), Hierarchy.flat(["x"]))
    describe(folder, config, hierarchy)
    assert (folder.read_run().restore("", None)[0], folder.read_hierarchy()) == (config, hierarchy)
    for start in (0, 1):
        log = Log(folder.path, start)
        for step in (start + 1, start + 2):
            log.write(step, {"train/loss": start})
        log.flush()
        log.close()
    (events,) = (folder.path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"train/loss") == 3
    assert [(row["step"], row["train/loss"]) for row in read_log(folder.path)] == [
        (1, 0),
        (2, 1),
        (3, 1),
    ]


def test_files_are_read_as_tensorflow_opens_them(folder, monkeypatch):
    describe(folder, load_config("quickstart"), Hierarchy.flat(["a"]))
    usual = backend.fsspec_backend.open

    @contextlib.contextmanager
    def as_gfile(path, mode):
        with usual(path, mode) as file:
            yield SimpleNamespace(read=file.read)

    monkeypatch.setattr(backend.fsspec_backend, "open", as_gfile)
    assert folder.read_run().task == "classification"


def test_a_checkpoint_counts_once_it_is_marked_whole(folder):
    for name in ("4/_METADATA", "4/commit_success.txt", "8/_METADATA"):
        (folder.checkpoints.directory / name).write_text("")
    assert folder.checkpoints.steps() == [4]


def test_a_second_run_is_refused_here_and_takes_over_from_elsewhere(folder, tmp_path, monkeypatch):
    with folder.claimed():
        folder.check_claim()
        with (
            pytest.raises(InputError, match="Another run is using"),
            RunFolder(folder.name).claimed(),
        ):
            pass
        monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path))  # Another machine has other locks.
        with RunFolder(folder.name).claimed(), pytest.raises(InputError, match="taken over"):
            folder.check_claim()
