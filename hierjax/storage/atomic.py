"""Changes a folder all at once: the new content is written aside, and then renamed into place.

An error leaves the old content. So does a kill before the renaming, and after a kill during it,
the next reader or writer completes the renaming.
"""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import filelock

from hierjax.errors import InputError
from hierjax.io import PathLike, absolute, cache_directory, is_remote

# The list of what changes is renamed as the work goes on, so its name tells how far that got.
_DRAFT, _RETIRING, _INSTALLING = "draft.json", "retiring.json", "installing.json"


@contextlib.contextmanager
def replacing(
    folder: PathLike, names: Sequence[str], *, remove: Sequence[str] = ()
) -> Iterator[Any]:
    """Gives an empty folder to write in. What it holds in the end replaces that in `folder`.

    Args:
      folder: A local folder or one in a bucket. It need not exist, and its other files stay.
      names: The files and subfolders that may be written. The last marks the folder as complete:
        it is the first to go and the last to arrive, so a mixture never passes for complete.
      remove: Files and subfolders that go even if nothing is written in their place.
    """
    target = _resolved(folder)
    try:
        finish_interrupted(target)
        is_whole = _can_rename(target, remove)
        home, aside = _places(target)[is_whole]
        home.mkdir(parents=True, exist_ok=True)
        with _locked(aside):
            _finish(home, aside)
            new = aside / "new" / target.name if is_whole else aside / "new"
            try:
                new.mkdir(parents=True)
                yield new
                changed = _changed(new, names, remove)
                if is_whole and not _can_rename(target, remove):  # Others have written there since.
                    changed = [f"{target.name}/{name}" for name in changed]
                elif is_whole:
                    changed = [target.name]
                    shutil.copymode(target if target.exists() else new, new)
                (aside / _DRAFT).write_text(json.dumps(changed))
                _commit(home, aside, changed)
            finally:
                if not _is_committed(aside):
                    _remove(aside)
            _finish(home, aside)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}.") from error


def finish_interrupted(folder: PathLike) -> None:
    """Completes a change of `folder` whose writer was killed while it renamed."""
    for home, aside in _places(_resolved(folder)):
        if _is_committed(aside):
            with _locked(aside):
                _finish(home, aside)


def visible_names(folder: Any) -> set[str]:
    """The names in a folder, without hidden files such as locks."""
    paths = folder.iterdir() if folder.exists() else ()
    return {path.name for path in paths if not path.name.startswith(".")}


def has_locks(path: Any) -> bool:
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


def lock_file(path: Any) -> Any:
    """Where the lock called `path` is kept: on this machine, if its own place has no locks."""
    if not has_locks(path):
        return cache_directory("locks") / hashlib.sha256(os.fsencode(path)).hexdigest()
    return path


def _resolved(path: PathLike) -> Any:
    """The path behind any symbolic links, which therefore stay links."""
    return absolute(path if is_remote(path) else os.path.realpath(absolute(path)))


def _places(target: Any) -> list[tuple[Any, Any]]:
    """The folder whose entries change, and the place aside: for some files, and for the whole."""
    places = [(target, target / ".saving")]
    if not is_remote(target):
        places.append((target.parent, target.parent / f".{target.name}.saving"))
    return places


def _can_rename(target: Any, remove: Sequence[str]) -> bool:
    """Whether nothing in the folder is to stay, and the folder itself can be exchanged."""
    if is_remote(target) or not target.exists():
        return not is_remote(target)
    is_fixed = os.path.ismount(target) or os.path.samefile(target, os.curdir)
    entries = list(os.scandir(target))
    is_replaced = all(entry.name in remove and not entry.is_symlink() for entry in entries)
    return is_replaced and not is_fixed and os.access(target.parent, os.W_OK)


@contextlib.contextmanager
def _locked(aside: Any) -> Iterator[None]:
    path = lock_file(aside.parent / f"{aside.name}.lock")
    with filelock.FileLock(path):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _changed(new: Any, names: Sequence[str], remove: Sequence[str]) -> list[str]:
    within = tuple(f"{name}/" for name in names)
    others = [file for file in _files_in(new) if not f"{file}/".startswith(within)]
    written = [name for name in names if name in remove or (new / name).exists()]
    return [*(name for name in remove if name not in (*names, *others)), *others, *written]


def _files_in(folder: Any) -> Iterator[str]:
    for path in folder.iterdir():
        if path.is_dir():
            yield from (f"{path.name}/{file}" for file in _files_in(path))
        else:
            yield path.name


def _is_committed(aside: Any) -> bool:
    return (aside / _RETIRING).exists() or (aside / _INSTALLING).exists()


def _moves(home: Any, aside: Any, changed: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """The renamings that are still to do. Each is looked at only after those before it."""
    yield aside / _DRAFT, aside / _RETIRING
    if (aside / _RETIRING).exists():
        yield from ((_resolved(home / name), aside / "old" / name) for name in reversed(changed))
        yield aside / _RETIRING, aside / _INSTALLING
    yield from ((aside / "new" / name, _resolved(home / name)) for name in changed)


def _commit(home: Any, aside: Any, changed: Sequence[str]) -> None:
    done = []
    try:
        for source, destination in _moves(home, aside, changed):
            if source.exists():
                _move(source, destination)
                done.append((destination, source))
    except Exception:
        for move in reversed(done):
            _move(*move)
        raise


def _finish(home: Any, aside: Any) -> None:
    """Completes a change that was committed, and clears away whatever lies aside."""
    for plan in (aside / _RETIRING, aside / _INSTALLING):
        if plan.exists():
            _commit(home, aside, json.loads(plan.read_text()))
            break
    _remove(aside)


def _move(source: Any, destination: Any) -> None:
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


def _remove(folder: Any) -> None:
    if folder.exists():  # In a bucket, a folder goes with its last file.
        folder.rmtree()
