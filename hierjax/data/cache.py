"""Arrays that are slow to compute, kept under a digest of all that they depend on.

The cache has a size limit. The files that were used longest ago are deleted first.
"""

import contextlib
import math
import os
import pathlib
import re
import time
import uuid
import zipfile
from collections.abc import Callable, Mapping
from typing import IO

import numpy as np

from hierjax.errors import InputError, warn
from hierjax.paths import cache_directory

LIMIT_VARIABLE = "HIERJAX_CACHE_GB"

_DEFAULT_GIGABYTES = 50
_SECONDS_UNTIL_ABANDONED = 3600
_KINDS = ("features", "groups", "identities", "shards", "sketches")
_OWN_FILE = re.compile(r"[0-9a-f]{16,}\.(bin|npy|npz|tmp)")  # Nothing else is ever deleted.


def cached(
    kind: str, key: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The arrays that `compute` gives, from the cache if they are there."""
    try:
        path = cache_directory(kind) / f"{key}.npz"
        with open(path, "rb") as file, np.load(file) as stored:
            mark_used(path)
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # Absent or damaged.
        pass
    arrays = compute()
    store(kind, f"{key}.npz", lambda file: write_arrays(file, arrays))
    return arrays


def write_arrays(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(file, **arrays)  # type: ignore[arg-type]  # NumPy's stubs expect its own options here.


def store(kind: str, name: str, write: Callable[[IO[bytes]], None]) -> pathlib.Path | None:
    """Adds a file, whole or not at all, and makes room for it. It gives None if it cannot."""
    limit = size_limit()
    try:
        path = pathlib.Path(cache_directory(kind) / name)
        temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            with open(temporary, "wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        _shrink(limit, keep=path)
    except OSError as error:
        warn(
            f"Could not cache the {kind.partition('/')[0]}: {error.strerror or error}. "
            "HIERJAX_CACHE names another folder."
        )
        return None
    return path


def mark_used(path: os.PathLike[str]) -> None:
    with contextlib.suppress(OSError):  # A read-only cache is still of use.
        os.utime(path)


def size_limit() -> float:
    """The most bytes that the cache may hold."""
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes > 0:
        raise InputError(f"{LIMIT_VARIABLE} must be a positive number of gigabytes, not {text!r}.")
    return gigabytes * 1e9


def _shrink(limit: float, keep: pathlib.Path) -> None:
    files = []
    for kind in _KINDS:
        for path in pathlib.Path(cache_directory(kind)).rglob("*.*"):
            if _OWN_FILE.fullmatch(path.name):
                with contextlib.suppress(OSError):  # Another process has deleted it.
                    status = path.stat()
                    is_recent = time.time() - status.st_mtime < _SECONDS_UNTIL_ABANDONED
                    if not (path.suffix == ".tmp" and is_recent):  # It is still being written.
                        files.append((status.st_mtime_ns, status.st_size, path))
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in sorted(files):
        if excess > 0 and path != keep:
            with contextlib.suppress(OSError):  # A process that has mapped it can still read it.
                path.unlink()
            excess -= size
