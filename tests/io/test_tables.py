import csv
import io

import numpy as np
import openpyxl
import pandas
import pytest

from hierjax import InputError, InputWarning
from hierjax.io.tabular.cells import parse_numbers
from hierjax.io.tabular.grid import Grid
from hierjax.io.tabular.rows import write_csv
from hierjax.io.tabular.workbooks import write_xlsx

ODD = ["<script>", "=1+1", "$a_b$", "[red]", "NA", "007", "no", "-x", "@a", "'tis"]


def read(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    grid = Grid.open(tmp_path / "table.csv")
    table = grid.table(grid.headers()[0])
    list(table.stream())
    return table


def numbers_of(table, columns):
    places = [(row.line, table.heading(column)) for column in columns for row in table.rows]
    cells = [cell for column in columns for cell in table.column(column)]
    return parse_numbers(
        cells, lambda i: "table.csv, line {}, column {!r}".format(*places[i])
    ).tolist()


@pytest.mark.parametrize(
    "content",
    [
        'x,y,label\n1.5,-2,"a, b"\n0.25,1e3,c\n',
        "x;y;label\r\n1,5;\u22122;a, b\r\n0,25;1000;c",
        "\ufeffMeasurements, May\n\nX\tY\tLabel\t\n1.5\t-2\ta, b\t\n\t\t\n0.25\t1000\tc\t\n",
        'sep=,\nx , y , label\n"1,5" , -2 , "a, b" \n"0,25", 1000, c\n',
        'x,y,label\n1.5,-2,"a, b"\n# then\n0.25,1000,c\n',
        "x|y|label\r1.5|-2|a, b\r0.25|1000|c\r",
        '```csv\nx,y,label\n1.5,-2,"a, b"\n0.25,1e3,c\n```\n',
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    table = read(tmp_path, content)
    assert numbers_of(table, [table.index("x"), table.index("y")]) == [1.5, 0.25, -2, 1000]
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
        return numbers_of(table, [table.index("x"), 1])

    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        numbers()


def test_rows_are_streamed(tmp_path):
    (tmp_path / "long.csv").write_text("Title\nx,y\n" + "1,2\n" * 1000 + '"never closed')
    table = Grid.open(tmp_path / "long.csv").table(1)
    assert (table.header, next(table.stream())) == (["x", "y"], (3, ["1", "2"]))


@pytest.mark.parametrize(
    ("text", "headers"),
    [
        ("x,y / 1,2", [0, None]),
        ("Run 3 /  / ``` / x,y / 1,2 / ```", [1, None]),
        ("Birds, May / x,y,z / 1,2,3 / 4,5,6", [0, 1, None]),
        ("# a note / x,y / 1,2", [1, None]),
        ("# made by hand / # x,y / 1,2 / 3,4", [2, 1, None]),
        ("Title / Parent,Child / a,b", [1]),
        ("cat / dog", [0, None]),
    ],
)
def test_the_candidates_for_the_header(tmp_path, text, headers):
    (tmp_path / "t.csv").write_text(text.replace(" / ", "\n"))
    grid = Grid.open(tmp_path / "t.csv")
    assert grid.headers(is_header=["Parent", "Child"].__eq__) == headers
    assert grid.headers(None) == [None]


def test_titles_comments_and_repeated_headers_are_no_rows(tmp_path):
    (tmp_path / "t.csv").write_text("Plot 7\nx,y\n1,2\n# the next day\nx,y\n3\n")
    table = Grid.open(tmp_path / "t.csv").table(1)
    assert table.left_out == ["line 1 (Plot 7)"]
    assert list(table.stream()) == [(3, ["1", "2"]), (6, ["3", ""])]


def test_a_short_first_row_is_a_title_unless_rows_may_be_short(tmp_path):
    (tmp_path / "t.csv").write_text("a\nb,c\nb,d\n")
    grid = Grid.open(tmp_path / "t.csv")
    assert [len(grid.table(None, ragged=ragged).rows) for ragged in (False, True)] == [2, 3]


SAVERS = {
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.TSV.GZ": lambda frame, path: frame.to_csv(path, index=False, sep="\t", compression="gzip"),
    "t.parquet": lambda frame, path: frame.astype({"x": "float32"}).to_parquet(path),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.json": lambda frame, path: frame.to_json(path, orient="records"),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_container_gives_the_same_cells(tmp_path, name):
    frame = pandas.DataFrame({"x": [0.1, None], "n": [3, -1], "label": ["007", "NA"]})
    SAVERS[name](frame, tmp_path / name)
    table = Grid.open(tmp_path / name).table(0)
    assert table.header == ["x", "n", "label"]
    assert [row.cells for row in table.stream()] == [["0.1", "3", "007"], ["", "-1", "NA"]]


def test_a_sheet_reads_as_it_shows(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Data")
    sheet.append([7, 3.0, 0.5, True, "=1+1", None, "NA"])
    sheet["A1"].number_format = "000"
    workbook.save(tmp_path / "book.xlsx")
    with pytest.warns(InputWarning, match="sheet 'Data' was read"):
        (row,) = Grid.open(tmp_path / "book.xlsx").rows
    assert row.cells == ["007", "3", "0.5", "TRUE", "=1+1", "", "NA"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("none.csv", "does not exist"), ("", "is a folder"), ("text.xlsx", "not a readable"),
     ("old.xls", "Save it as"), ("text.parquet", "not a readable"),
     ("text.csv.gz", "not a readable")],
)  # fmt: skip
def test_what_is_no_table(tmp_path, name, message):
    for text in ("text.xlsx", "text.parquet", "text.csv.gz"):
        (tmp_path / text).write_text("a,b")
    with pytest.raises(InputError, match=message):
        Grid.open(tmp_path / name).table(0)


def test_written_csv_runs_no_formula_and_reads_back(tmp_path):
    stream = io.StringIO()
    write_csv(stream, ["name", "score"], [[name, -0.5] for name in ODD])
    rows = list(csv.reader(stream.getvalue().splitlines(), quoting=csv.QUOTE_NONNUMERIC))[1:]
    assert [name for name, _ in rows if name[0] in "=+-@"] == []
    assert {score for _, score in rows} == {-0.5}
    assert read(tmp_path, stream.getvalue()).column(0) == ODD


def test_a_written_sheet_holds_text_as_text(tmp_path):
    write_xlsx(tmp_path / "out.xlsx", ["name", "score"], [[n, np.float32(0.5)] for n in ODD])
    names, scores = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_cols(min_row=2)
    assert [(cell.value, cell.data_type) for cell in names] == [(name, "s") for name in ODD]
    assert {cell.value for cell in scores} == {0.5}


def test_of_two_separators_in_every_line_the_even_one_splits(tmp_path):
    (tmp_path / "t.csv").write_text("a.jpg,cat;dog\nb.jpg,cat;dog;owl\n")
    assert Grid.open(tmp_path / "t.csv").table(None).column(0) == ["a.jpg", "b.jpg"]
