import errno
import shutil

import pytest

from hierjax import InputError
from hierjax.training.run_folder import FolderInUseError, RunFolder


@pytest.fixture
def without_flock(tmp_path, monkeypatch):
    """A folder on a file system that answers flock as Lustre does when mounted without it."""
    import fcntl
    import os

    folder, flock = tmp_path / "lustre", fcntl.flock
    folder.mkdir()

    def refuse_there(descriptor, operation):
        here = os.fstat(descriptor)
        if any(os.path.samestat(here, path.stat()) for path in [folder, *folder.rglob("*")]):
            raise OSError(errno.ENOSYS, "Function not implemented")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", refuse_there)
    return folder


def test_what_a_killed_job_leaves_does_not_block_the_next(without_flock):
    with RunFolder(without_flock / "run").claimed():
        shutil.copytree(without_flock / "run", without_flock / "killed")
    (without_flock / "killed/.lock").write_text("4242\nanother-node\n")
    with (resumed := RunFolder(without_flock / "killed")).claimed():
        resumed.check_claim()


def test_two_runs_still_never_share_a_folder(without_flock, tmp_path, monkeypatch):
    (without_flock / "run").mkdir()
    first, second = RunFolder(without_flock / "run"), RunFolder(without_flock / "run")
    with first.claimed():
        with pytest.raises(FolderInUseError), second.claimed():
            pass
        monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path / "another-machine"))
        with second.claimed(), pytest.raises(InputError, match="taken over"):
            first.check_claim()
