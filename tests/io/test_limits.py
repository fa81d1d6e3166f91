"""Small compressed files that claim to hold a great deal are refused at once."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from hierjax import InputError
from hierjax.io.arrays import read_arrays
from hierjax.io.tabular.grid import Grid
from hierjax.io.tabular.workbooks import MAX_ROWS, write_xlsx


def workbook_with(path, old, new):
    write_xlsx(path, ["parent", "child"], [["bird", "crow"], ["bird", "owl"]])
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return path


def header_of(shape, descr="<f4"):
    stream = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def test_a_workbook_with_a_huge_row_number(tmp_path):
    path = workbook_with(tmp_path / "a.xlsx", b'<row r="3"', b'<row r="2000000000"')
    with pytest.raises(InputError, match="past Excel's limit"):
        Grid.open(path).table(0)


def test_a_workbook_with_a_huge_cell_is_not_unpacked(tmp_path):
    path = workbook_with(tmp_path / "a.xlsx", b"crow", b"a" * 70_000_000)
    tracemalloc.start()
    with pytest.raises(InputError, match="unpacks to more than 100 times its size"):
        Grid.open(path).table(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize("name", ["a.csv.gz", "a.json.gz", "a.parquet"])
def test_other_tables_with_a_huge_cell(tmp_path, name):
    path, cell = tmp_path / name, "a" * 70_000_000
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(cell.encode(), 1))
    else:
        pyarrow.parquet.write_table(pyarrow.table({"name": [cell]}), path, compression="zstd")
    with pytest.raises(InputError, match="unpacks to more than 100 times its size"):
        Grid.open(path).table(0)


@pytest.mark.parametrize("header", [header_of((10**6, 10**6)), header_of((10**12, 0))])
@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_an_array_that_claims_a_huge_shape(tmp_path, header, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(header)
    if suffix == ".npz":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("scores.npy", header)
    with pytest.raises(InputError, match="claims the shape"):
        read_arrays(path)


def test_an_archive_of_zeros_is_read_however_well_it_packs(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", masks=np.zeros(80_000_000, bool), none=np.zeros((9, 0)))
    assert read_arrays(tmp_path / "a.npz")["masks"].shape == (80_000_000,)


@pytest.mark.parametrize("rows", [[["crow"]] * MAX_ROWS, [["a" * 40_000]]], ids=["rows", "cell"])
def test_output_that_excel_would_cut_short(tmp_path, rows):
    with pytest.raises(InputError, match=r"Write a \.csv file instead"):
        write_xlsx(tmp_path / "a.xlsx", ["label"], rows)
    assert not list(tmp_path.iterdir())
