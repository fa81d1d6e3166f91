"""Reading and writing users' files: tables, JSON, YAML and arrays."""

from hierjax.io.arrays import read_arrays
from hierjax.io.cells import as_id, as_labels, as_number, column_key, counts_up, parse_numbers
from hierjax.io.class_lists import read_names
from hierjax.io.documents import read_json, read_yaml, write_json
from hierjax.io.formats import Format, read_format
from hierjax.io.paths import (
    PathLike,
    absolute,
    as_path,
    cache_directory,
    is_remote,
    open_bytes,
    suffix_of,
    write_bytes,
    write_text,
)
from hierjax.io.resolve import report_reading
from hierjax.io.rows import SAMPLE_ROWS, SPREADSHEET_SUFFIXES, Row, iter_rows, write_csv
from hierjax.io.tables import Table, TableHead, find_header, read_table
from hierjax.io.text import open_text, printable, read_text
from hierjax.io.workbooks import WORKBOOK_SUFFIXES, write_xlsx

__all__ = [
    "SAMPLE_ROWS",
    "SPREADSHEET_SUFFIXES",
    "WORKBOOK_SUFFIXES",
    "Format",
    "PathLike",
    "Row",
    "Table",
    "TableHead",
    "absolute",
    "as_id",
    "as_labels",
    "as_number",
    "as_path",
    "cache_directory",
    "column_key",
    "counts_up",
    "find_header",
    "is_remote",
    "iter_rows",
    "open_bytes",
    "open_text",
    "parse_numbers",
    "printable",
    "read_arrays",
    "read_format",
    "read_json",
    "read_names",
    "read_table",
    "read_text",
    "read_yaml",
    "report_reading",
    "suffix_of",
    "write_bytes",
    "write_csv",
    "write_json",
    "write_text",
    "write_xlsx",
]
