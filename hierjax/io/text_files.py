"""Reading text, and keeping users' text inert in a terminal."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO

from hierjax.errors import InputError
from hierjax.io.compressed import Gunzipped
from hierjax.paths import PathLike, is_gzipped, open_bytes, suffix_of

_ARCHIVES = (".tar", ".tgz", ".bz2", ".xz", ".zst", ".zip")
_BINARIES = (".safetensors", ".h5", ".hdf5", ".mat", ".rds", ".feather", ".xls")
_CODE_FENCE = re.compile(r"```\w*\s*")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def not_utf8(path: PathLike) -> InputError:
    if suffix_of(path) in _ARCHIVES:
        return InputError(f"{path} is compressed. Unpack it first.")
    if suffix_of(path) in _BINARIES:
        return InputError(
            f"{path} is in a format that is not read. Save it as .csv, .parquet or .npy."
        )
    return InputError(
        f"{path} is not UTF-8 text. Save it with the encoding UTF-8 (in Excel, as 'CSV UTF-8')."
    )


@contextlib.contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """Opens UTF-8 text, without its byte-order mark and with every line ending as a newline."""
    with open_bytes(path) as stream:
        content = io.BufferedReader(Gunzipped(stream, path)) if is_gzipped(path) else stream
        with io.TextIOWrapper(content, encoding="utf-8-sig") as text:
            try:
                yield text
            except UnicodeDecodeError:
                raise not_utf8(path) from None


@contextlib.contextmanager
def open_lines(path: PathLike) -> Iterator[Iterator[str]]:
    """The lines, with blank ones for the fence that a copy from a Markdown page often keeps."""
    with open_text(path) as text:
        yield ("\n" if _CODE_FENCE.fullmatch(line) else line for line in text)


def filled_lines(path: PathLike, limit: int | None = None) -> list[tuple[int, str]]:
    """The number and text of each line that is not blank."""
    with open_lines(path) as text:
        lines = enumerate(map(str.rstrip, text), start=1)
        return list(itertools.islice((pair for pair in lines if pair[1]), limit))


def read_text(path: PathLike) -> str:
    with open_text(path) as text:
        return text.read()


def printable(text: str) -> str:
    r"""The text with its control characters escaped, so that it cannot steer a terminal.

    >>> print(printable("red\x1b[31m"))
    red\x1b[31m
    """
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)
