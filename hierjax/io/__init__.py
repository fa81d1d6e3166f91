"""Reading and writing users' files. docs/architecture.md explains specs and the resolver."""

from hierjax.io.arrays import read_arrays
from hierjax.io.class_lists import read_names
from hierjax.io.documents import read_json, read_yaml, write_json
from hierjax.io.rows import write_csv
from hierjax.io.text import printable, read_text
from hierjax.io.workbooks import write_xlsx
from hierjax.paths import (
    PathLike,
    absolute,
    as_path,
    cache_directory,
    is_remote,
    open_bytes,
    write_bytes,
    write_text,
)

__all__ = [
    "PathLike",
    "absolute",
    "as_path",
    "cache_directory",
    "is_remote",
    "open_bytes",
    "printable",
    "read_arrays",
    "read_json",
    "read_names",
    "read_text",
    "read_yaml",
    "write_bytes",
    "write_csv",
    "write_json",
    "write_text",
    "write_xlsx",
]
