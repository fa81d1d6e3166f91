import csv
import io

import numpy as np
import openpyxl
import pytest

from hierjax import InputError, InputWarning
from hierjax import io as files

ODD = ["<script>", "=1+1", "$a_b$", "[red]", "NA", "007", "no", "-x", "@a", "'tis"]


def read(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    header, rows = files.find_header(files.iter_rows(tmp_path / "table.csv"), "table.csv").stream(
        True
    )
    return files.Table("table.csv", list(rows), header)


@pytest.mark.parametrize(
    "content",
    [
        'x,y,label\n1.5,-2,"a, b"\n0.25,1e3,c\n',
        "x;y;label\r\n1,5;\u22122;a, b\r\n0,25;1000;c",
        "\ufeffMeasurements, May\n\nX\tY\tLabel\t\n1.5\t-2\ta, b\t\n\t\t\n0.25\t1000\tc\t\n",
        'sep=,\nx , y , label\n"1,5" , -2 , "a, b" \n"0,25", 1000, c\n',
        "x|y|label\r1.5|-2|a, b\r0.25|1000|c\r",
        '```csv\nx,y,label\n1.5,-2,"a, b"\n0.25,1e3,c\n```\n',
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    table = read(tmp_path, content)
    numbers = table.numbers([table.index("x"), table.index("y")])
    assert numbers.tolist() == [[1.5, -2], [0.25, 1000]]
    assert table.column(table.index("label")) == ["a, b", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n3,n/a\n", "line 4, column 'y': 'n/a' is not"),
        ("x,y\n2020_01,2\n", "line 2, column 'x': '2020_01' is not"),
        ("x;y\n1,5;1_0\n", "line 2, column 'y': '1_0' is not"),
        ("x,y\n1,2\n3\n", "line 3, column 'y': a number is missing"),
        ("x;y\n1,234;2\n", "line 2, column 'x': .* decimals or thousands"),
        ("x;y\n1,5;2.000\n", "decimals or thousands"),
        ("x,y\n1,2\n1,5,2\n3,4\n", "line 3 has 3 cells"),
        ('x,y\n1,"2\n3,4\n', "line 2: a quote"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("x,é\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("x,y\n1,2\n".encode("utf-16-le"), "not UTF-8"),
        ("\n\n", "empty"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, content, message):
    def numbers():
        table = read(tmp_path, content)
        return table.numbers([table.index("x"), 1])

    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        numbers()


def test_rows_are_streamed(tmp_path):
    (tmp_path / "long.csv").write_text("Title\nx,y\n" + "1,2\n" * 1000 + '"never closed')
    header, rows = files.find_header(files.iter_rows(tmp_path / "long.csv"), "long.csv").stream(
        True
    )
    assert (header, next(rows)) == (["x", "y"], (3, ["1", "2"]))


def test_a_sheet_reads_as_it_shows(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Data")
    sheet.append([7, 3.0, 0.5, True, "=1+1", None, "NA"])
    sheet["A1"].number_format = "000"
    workbook.save(tmp_path / "book.xlsx")
    with pytest.warns(InputWarning, match="sheet 'Data' was read"):
        (row,) = files.read_table(tmp_path / "book.xlsx").rows
    assert row.cells == ["007", "3", "0.5", "TRUE", "=1+1", "", "NA"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("none.csv", "does not exist"), ("", "is a folder"), ("text.xlsx", "not a readable"),
     ("old.xls", "Save it as")],
)  # fmt: skip
def test_what_is_no_table(tmp_path, name, message):
    (tmp_path / "text.xlsx").write_text("a,b")
    with pytest.raises(InputError, match=message):
        files.read_table(tmp_path / name)


def test_written_csv_runs_no_formula_and_reads_back(tmp_path):
    stream = io.StringIO()
    files.write_csv(stream, ["name", "score"], [[name, -0.5] for name in ODD])
    rows = list(csv.reader(stream.getvalue().splitlines(), quoting=csv.QUOTE_NONNUMERIC))[1:]
    assert [name for name, _ in rows if name[0] in "=+-@"] == []
    assert {score for _, score in rows} == {-0.5}
    assert read(tmp_path, stream.getvalue()).column(0) == ODD


def test_a_written_sheet_holds_text_as_text(tmp_path):
    files.write_xlsx(tmp_path / "out.xlsx", ["name", "score"], [[n, np.float32(0.5)] for n in ODD])
    names, scores = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_cols(min_row=2)
    assert [(cell.value, cell.data_type) for cell in names] == [(name, "s") for name in ODD]
    assert {cell.value for cell in scores} == {0.5}
