"""Keeps a file that a command writes from replacing an input, or a part of something stored."""

import os
from collections.abc import Iterable

from hierjax.errors import InputError
from hierjax.paths import PathLike, file_of, is_remote
from hierjax.settings.schema import settings
from hierjax.storage.formats import owner_of


def check_files(outputs: Iterable[PathLike], inputs: Iterable[object], flag: str) -> None:
    """Refuses outputs that are among `inputs`, which are files, folders or None."""
    places = {_real(x): x for x in inputs if isinstance(x, str | os.PathLike) and os.fspath(x)}
    files = {_identity(place): name for place, name in places.items() if os.path.isfile(place)}
    folders = tuple(place + os.sep for place in places if os.path.isdir(place))
    # A data set of tables may be named by the start of its files' names.
    starts = tuple(x + end for x in places if not os.path.exists(x) for end in "-_. ")
    for output in (x for x in outputs if not is_remote(x)):
        path, problem = _real(output), ""
        if owner := owner_of(path):
            problem = f"replace a part of {owner[0]}, which is {owner[1].noun}"
        elif os.path.isfile(path) and _identity(path) in files:
            problem = f"overwrite the input {files[_identity(path)]}"
        elif os.path.isfile(path) and path.startswith(folders + starts) and not _is_answers(path):
            problem = f"overwrite {output}, which lies among the data"
        if problem:
            raise InputError(f"{flag} would {problem}. Choose another name.")


def paths_in(config: object) -> list[object]:
    """The files and folders that a config names."""
    return [x.value for x in settings(config) if x.rules.path or x.path[-1] == "path"]


def _real(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(file_of(path)))


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _is_answers(path: str) -> bool:
    """Whether `hierjax predict` or `review` wrote this text file."""
    with open(path, "rb") as file:
        start = file.read(400)
    return any(word in start for word in (b"node_probability", b"label_probability", b"Best class"))
