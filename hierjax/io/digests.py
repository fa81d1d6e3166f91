"""Hashes of values and files, which are the keys of caches."""

import hashlib
import os
from collections.abc import Iterable

import numpy as np

from hierjax.paths import absolute, is_remote


def digest(parts: Iterable[object]) -> str:
    """A hash of arrays by content and shape, and of anything else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(np.ascontiguousarray(part).data)
            part = (part.shape, part.dtype.str)
        state.update(repr(part).encode())
    return state.hexdigest()


def stamp(path: str | os.PathLike[str]) -> str:
    """Changes whenever the file does."""
    if is_remote(path):
        return f"{path} {absolute(path).stat()}"
    # A copy can keep a file's size and modification time, but not its change time.
    status = os.stat(path)
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
