"""NumPy files, never unpickled."""

import math
import sys
import tokenize
import zipfile
import zlib
from typing import IO

import numpy as np

from hierjax.errors import InputError
from hierjax.io.compressed import size_of
from hierjax.paths import PathLike, as_path, is_remote, open_bytes

MAX_UNPACKED = 16 * 2**30

_DEFLATE_RATIO = 1_032  # The most that the format allows.
_EMPTY_ROWS = 2**20
_DAMAGE = (
    *(ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError),
    *(SyntaxError, TypeError, tokenize.TokenError),  # NumPy parses a header as Python.
)


def read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name. An .npy file gives one, "array", mapped from disk."""
    with open_bytes(path) as stream:
        if not (start := stream.read(6)).startswith((b"\x93NUMPY", b"PK")):
            raise InputError(f"{path} is not an .npy or .npz file. Write one with numpy.save.")
        stream.seek(0)
        try:
            _check_sizes(stream, path, is_archive=start.startswith(b"PK"))
            stream.seek(0)
            if is_remote(path) or start.startswith(b"PK"):
                loaded = np.load(stream, allow_pickle=False)
            else:
                loaded = np.load(as_path(path), mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                arrays = {"array": loaded}
            else:
                with loaded:
                    arrays = dict(loaded)
            if not all(map(_has_valid_text, arrays.values())):
                raise ValueError("its text is not Unicode")
        except InputError:
            raise
        except _DAMAGE as error:
            if "object" in str(error).lower():
                raise InputError(
                    f"{path} holds Python objects, which are never unpickled. Save arrays of "
                    "numbers or of text, such as numpy.array(names, dtype=str)."
                ) from None
            raise InputError(f"{path} is damaged or cut short ({error}).") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is an archive, but not one of NumPy arrays. Use numpy.savez.")
    return arrays


def _check_sizes(stream: IO[bytes], path: PathLike, *, is_archive: bool) -> None:
    """NumPy sets memory aside for the shape that a header claims, before it reads any data."""
    size = size_of(stream)
    if not is_archive:
        _check_header(stream, size)
        return
    archive = zipfile.ZipFile(stream)
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if (unpacked := sum(member.file_size for member in members)) > _DEFLATE_RATIO * size:
        raise ValueError(f"it claims to hold {unpacked:,} bytes")
    if unpacked > max(MAX_UNPACKED, size):
        raise InputError(
            f"{path} unpacks to {unpacked / 2**30:,.0f} GB, and the limit is {MAX_UNPACKED >> 30}. "
            "Save it in several files, or as .npy, which is read in blocks."
        )
    for member in members:
        with archive.open(member) as content:
            _check_header(content, member.file_size)


def _check_header(stream: IO[bytes], size: int) -> None:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = getattr(np.lib.format, f"read_array_header_{1 if is_first_version else 2}_0")
    shape, _, dtype = read(stream)
    claimed = math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and (claimed > size or max(shape, default=0) > size + _EMPTY_ROWS):
        raise ValueError(f"it claims the shape {shape}, and holds {size:,} bytes")


def _has_valid_text(array: object) -> bool:
    if not isinstance(array, np.ndarray) or array.dtype.kind != "U" or not array.nbytes:
        return True
    return bool(array.ravel().view(array.dtype.byteorder + "u4").max() <= sys.maxunicode)
