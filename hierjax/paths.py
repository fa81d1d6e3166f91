"""Local and remote paths: finding, opening and writing them, with errors that name the file."""

import contextlib
import io
import os
import pathlib
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from hierjax.errors import InputError

if TYPE_CHECKING:
    from etils import epath

PathLike = str | os.PathLike[str]

_SHEET = re.compile(r"(.*?\.xls[xm])#([^/]+)", re.IGNORECASE)


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def file_of(path: PathLike) -> str:
    """The file that a path names, which is `book.xlsx` for the sheet `book.xlsx#Sheet2`."""
    return match[1] if (match := _SHEET.fullmatch(os.fspath(path))) else os.fspath(path)


def sheet_of(path: PathLike) -> str:
    return match[2] if (match := _SHEET.fullmatch(os.fspath(path))) else ""


def suffix_of(path: PathLike) -> str:
    """The ending in lower case, which is `.csv` for `data.csv.gz` too."""
    return os.path.splitext(file_of(path).lower().removesuffix(".gz"))[1]


def stem_of(path: PathLike) -> str:
    """The file's name without its ending: `train` for `data/train.csv.gz`."""
    return os.path.splitext(re.sub(r"(?i)\.gz$", "", os.path.basename(file_of(path))))[0]


def is_gzipped(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def as_path(path: PathLike) -> Any:
    """A `pathlib.Path`, or its look-alike for a bucket such as gs://."""
    if is_remote(path):
        from etils import epath

        return epath.Path(path)
    return pathlib.Path(path).expanduser()


def absolute(path: PathLike) -> "epath.Path":
    """An `epath.Path`, which treats a local folder and a bucket alike. A local one is absolute."""
    from etils import epath

    return epath.Path(path if is_remote(path) else os.path.abspath(as_path(path)))


def relative_path(text: str) -> str:
    """An absolute path from the working directory or, if it lies elsewhere, its last part alone."""
    if not os.path.isabs(text):
        return text
    path = os.path.relpath(text)
    return f"…/{os.path.basename(text.rstrip(os.sep))}" if path.startswith(os.pardir) else path


def cache_directory(kind: str) -> "epath.Path":
    """Where things that can be computed again are kept: under `HIERJAX_CACHE`, if that is set."""
    directory = absolute(os.environ.get("HIERJAX_CACHE") or "~/.cache/hierjax") / kind
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextlib.contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a user's file for reading."""
    try:
        # With TensorFlow installed, what etils opens in a bucket is no file object.
        stream = (
            io.BytesIO(as_path(path).read_bytes()) if is_remote(path) else as_path(path).open("rb")
        )
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, and a file is needed.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    with stream:
        yield stream


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: PathLike, data: bytes) -> None:
    with writing(path) as stream:
        stream.write(data)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """Writes so that a reader finds the old file or the new one, never a part.

    A symbolic link stays a link, and a file keeps its permissions.
    """
    target = as_path(path)
    try:
        # An object in a bucket appears whole, and a pipe or a device cannot be replaced.
        if is_remote(path) or (target.exists() and not target.is_file()):
            yield (buffer := io.BytesIO())
            target.write_bytes(buffer.getvalue())
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with temporary.open("wb") as stream:
                yield stream
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None
