"""Changes a folder all at once: the new content is written aside, and then renamed into place.

An error leaves the old content. So does a kill before the renaming, and after a kill during it,
the next reader or writer completes the renaming.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import filelock

from hierjax.errors import InputError
from hierjax.paths import PathLike, absolute, cache_directory, is_remote

if TYPE_CHECKING:
    from etils.epath import Path

_ASIDE = ".saving"
# The list of what changes is renamed as the work goes on, so its name tells how far that got.
_DRAFT, _RETIRING, _INSTALLING = "draft.json", "retiring.json", "installing.json"


@contextlib.contextmanager
def replacing(
    folder: PathLike, names: Sequence[str], *, remove: Sequence[str] = ()
) -> Iterator[Path]:
    """Gives an empty folder to write in. What it holds in the end replaces that in `folder`.

    Args:
      folder: A local folder or one in a bucket. It need not exist, and its other files stay.
      names: The files and subfolders that may be written. The last marks the folder as complete:
        it is the first to go and the last to arrive, so a mixture never passes for complete.
      remove: Files and subfolders that go even if nothing is written in their place.
    """
    target = _resolved(folder)
    aside = target / _ASIDE
    try:
        with _created(target), _locked(aside):
            _finish(aside)
            try:
                (new := aside / "new").mkdir(parents=True)
                yield new
                changed = _changed(new, names, remove)
                (aside / _DRAFT).write_text(json.dumps(changed))
                _commit(aside, changed)
            finally:
                if not _is_committed(aside):
                    _remove(aside)
            _finish(aside)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}.") from error


def finish_interrupted(folder: PathLike) -> None:
    """Completes a change of `folder` whose writer was killed while it renamed."""
    if _is_committed(aside := _resolved(folder) / _ASIDE):
        with _locked(aside):
            _finish(aside)


def has_locks(path: PathLike) -> bool:
    """Whether the system holds locks at `path`. A bucket has none, nor has Lustre without flock.

    A file that stands in for a lock would outlive a killed job, and block it from resuming.
    """
    if is_remote(path) or sys.platform == "win32":
        return not is_remote(path)
    import fcntl

    try:
        folder = os.open(next(filter(os.path.isdir, absolute(path).parents)), os.O_RDONLY)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)
    return True


def lock_file(path: Path) -> Path:
    """Where the lock called `path` is kept: on this machine, if its own place has no locks."""
    if not has_locks(path):
        return cache_directory("locks") / hashlib.sha256(os.fsencode(path)).hexdigest()
    return path


def _resolved(path: PathLike) -> Path:
    """The path behind any symbolic links, which therefore stay links."""
    return absolute(path if is_remote(path) else os.path.realpath(absolute(path)))


@contextlib.contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Makes the folder if need be, and then removes it again if nothing was put in it."""
    is_new = not is_remote(folder) and not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


@contextlib.contextmanager
def _locked(aside: Path) -> Iterator[None]:
    path = lock_file(aside.parent / f"{aside.name}.lock")
    with filelock.FileLock(path):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _changed(new: Path, names: Sequence[str], remove: Sequence[str]) -> list[str]:
    """The entries that go or are replaced, in the order of their arrival."""
    within = tuple(f"{name}/" for name in names)
    others = [file for file in _files_in(new) if not f"{file}/".startswith(within)]
    written = [name for name in names if name in remove or (new / name).exists()]
    return [*(name for name in remove if name not in (*names, *others)), *others, *written]


def _files_in(folder: Path) -> Iterator[str]:
    for path in folder.iterdir():
        if path.is_dir():
            yield from (f"{path.name}/{file}" for file in _files_in(path))
        else:
            yield path.name


def _is_committed(aside: Path) -> bool:
    return (aside / _RETIRING).exists() or (aside / _INSTALLING).exists()


def _moves(aside: Path, changed: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """The renamings that are still to do. Each is looked at only after those before it."""
    yield aside / _DRAFT, aside / _RETIRING
    if (aside / _RETIRING).exists():
        yield from (
            (_resolved(aside.parent / name), aside / "old" / name) for name in reversed(changed)
        )
        yield aside / _RETIRING, aside / _INSTALLING
    yield from ((aside / "new" / name, _resolved(aside.parent / name)) for name in changed)


def _commit(aside: Path, changed: Sequence[str]) -> None:
    """Does the renamings, and undoes them if one fails."""
    done = []
    try:
        for source, destination in _moves(aside, changed):
            if source.exists():
                _move(source, destination)
                done.append((destination, source))
    except Exception:
        for move in reversed(done):
            _move(*move)
        raise


def _finish(aside: Path) -> None:
    """Completes a change that was committed, and clears away whatever lies aside."""
    for plan in (aside / _RETIRING, aside / _INSTALLING):
        if plan.exists():
            _commit(aside, json.loads(plan.read_text()))
            break
    _remove(aside)


def _move(source: Path, destination: Path) -> None:
    if not is_remote(source):
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    elif source.is_dir():  # A bucket moves one object at a time.
        for file in list(_files_in(source)):
            _move(source / file, destination / file)
        _remove(source)
    else:  # `replace` wants the destination's folder, which a bucket lacks until it has a file.
        source.copy(destination, overwrite=True)
        source.unlink()


def _remove(folder: Path) -> None:
    if folder.exists():  # In a bucket, a folder goes with its last file.
        folder.rmtree()
