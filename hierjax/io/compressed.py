"""Compressed input, which may unpack to far more than its size suggests."""

import gzip
import io
import zlib
from typing import IO, TYPE_CHECKING

from hierjax.errors import InputError
from hierjax.paths import PathLike

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_RATIO = 100
ALWAYS_UNPACKED = 64 * 2**20


def check_unpacked(path: PathLike, packed: int, unpacked: int, advice: str) -> None:
    """Refuses a small file that would take the time and memory of a very large one."""
    if unpacked > max(ALWAYS_UNPACKED, MAX_RATIO * packed):
        raise InputError(
            f"{path} unpacks to more than {MAX_RATIO} times its size, which is the limit above "
            f"{ALWAYS_UNPACKED >> 20} MB. {advice}"
        )


def size_of(stream: IO[bytes]) -> int:
    """The length of a file that was just opened."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return size


class Gunzipped(io.RawIOBase):
    """The content of a gzip file, up to the limit."""

    def __init__(self, stream: IO[bytes], path: PathLike) -> None:
        self._path, self._size = path, size_of(stream)
        self._content = gzip.GzipFile(fileobj=stream)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        try:
            count = self._content.readinto(buffer)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self._path} is not a readable gzip file ({error}).") from None
        check_unpacked(self._path, self._size, self._content.tell(), "Unpack it first.")
        return count
