"""Data tables: a corpus of small files, and two properties of random ones."""

import contextlib
import csv
import datetime
import gzip
import io
import json
import logging
import random
import shlex

import numpy as np
import pandas
import pytest

from hierjax import InputError
from hierjax.data.tables import TableData
from hierjax.io.data_tables import labelled_rows
from hierjax.io.data_tables.column_kinds import kind_of
from hierjax.io.data_tables.labelled_rows import read_like
from hierjax.io.data_tables.split_files import find_splits
from hierjax.io.resolve import Ambiguous
from hierjax.io.specs import called_by
from hierjax.io.tabular.workbooks import write_xlsx
from hierjax.training import load_config
from tests.splits import open_tables

TREE = {
    "pet": {"cat": ["tabby", "other"], "dog": ["pug", "other"]},
    "wild": {"seal": ["sea lion", "a, b"]},
}
LINEAGES = "\n".join(
    f'{top},{group},"{name}"' for top in TREE for group in TREE[top] for name in TREE[top][group]
)
TAXONOMY = "--config.hierarchy.source=tree.csv"
CLEAN = "mass,width,kind\n1.5,2,NA\n-3,4e2,007\n5,6,no\n"
FEATURES, LABELS = [[1.5, 2], [-3, 400], [5, 6]], ["NA", "007", "no"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(f"realm,family,species\n{LINEAGES}\n", "tree.csv")


def saved(text, name="t.csv"):
    with (gzip.open if name.endswith(".gz") else open)(name, "wb") as file:
        file.write(text.encode())
    return name


def as_csv(rows, **options):
    stream = io.StringIO()
    csv.writer(stream, **options).writerows(rows)
    return stream.getvalue()


def read_features(path, layout, size=100):
    features, lines = zip(*labelled_rows.read_features(path, layout, size=size), strict=True)
    return np.concatenate(features), np.concatenate(lines).tolist()


def read(path, flags=""):
    """The training rows, as a run with these flags reads them."""
    config = load_config("table", [f"--config.data.path={path}", *shlex.split(flags)])
    with called_by("setting"):
        return TableData(config.data, config.hierarchy).tables()[0]


def content(rows):
    features = [["nan" if x != x else x for x in row] for row in rows.features.tolist()]
    return features, rows.labels.tolist()


def offered(path, flags=""):
    """What each set of flags in a refusal gives, pasted as it is printed."""
    with pytest.raises(Ambiguous) as refusal:
        read(path, flags)
    lines = [line for line in str(refusal.value).splitlines() if line.startswith("    --")]
    found = []
    for line in lines:
        try:
            found.append(content(read(path, f"{flags} {line}")))
        except Ambiguous:  # Once the labels are settled, a column may be ambiguous too.
            found += offered(path, f"{flags} {line}")
        except InputError:
            continue
    return found


def column(*cells):
    return as_csv([("x", "kind"), *((cell, "a") for cell in cells)])


def tags(*cells):
    return as_csv([("tags", "mass"), *zip(cells, [3, 1, 4, 1], strict=True)])


def one(*values):
    return [[value] for value in values], ["a"] * len(values)


CLEANED = FEATURES, LABELS
LISTS = [[3], [1], [4], [1]], [("tabby", "sea lion"), ("dog",), (), ("a, b",)]
PATHS = [[3], [1], [4], [1]], ["tabby", "other (dog)", "seal", "other (cat)"]
LEVELS = "mass,A,B,C\n3,pet,cat,tabby\n1,pet,dog,other\n4,wild,seal,\n1,pet,cat,other\n"
NUMBERED = "mass,label\n1,0\n2,2\n3,1\n"
DAYS = one(19731, 19753)  # 9 and 31 January 2024
ARFF = """% A comment
@RELATION pets % and another
@attribute 'body mass %' REAL% in kg
@ATTRIBUTE\tcoat\t{short,'very long'} % sorted
@attribute note string
@attribute class hierarchical 1,1/1,1/2,2

@DATA
"""
PETS = (
    [[1.5, "very long", "it's 5%, odd"], ["nan", "short", ""], [0, "short", "don't"]],
    [("1/1", "2"), ("1",), ("2",)],
)

# Each file's name or "", its text, the flags, and the features and labels that it holds.
READ = [
    ("", CLEAN, "", CLEANED),
    ("", CLEAN.replace(",", "\t"), "", CLEANED),
    ("", CLEAN.replace(",", ";").replace(".", ","), "", CLEANED),
    ("", "\ufeff" + CLEAN.replace("\n", "\r\n"), "", CLEANED),
    ("", "Field notes\n\n" + CLEAN.replace("\n", "\n,,\n"), "", CLEANED),
    ("", "Field notes, May\n" + CLEAN, "", CLEANED),
    ("", "# " + CLEAN, "", CLEANED),
    ("", CLEAN.replace(",", " , ").replace("NA", '"NA"'), "", CLEANED),
    ("t.csv.gz", CLEAN, "", CLEANED),
    ("", CLEAN.replace("mass,width,kind", "0,1,2"), "", CLEANED),
    ("", CLEAN.replace("mass,width,kind", "400.5,410.5,Class"), "", CLEANED),
    ("", "40,41,42,kind\n1,2,3,a\n3,4,5,a", "", ([[1, 2, 3], [3, 4, 5]], ["a", "a"])),
    ("", "0,1,2,y\n0,2,3,pug\n0,1,2,pug", TAXONOMY, ([[0, 2, 3], [0, 1, 2]], ["pug", "pug"])),
    (
        "",
        "0,1,2\n5,3,1\n0,1,2",
        "--config.data.header=0",
        ([[5, 3], [0, 1]], ["1", "2"]),
    ),
    ("", ",mass,width,kind\n0,1.5,2,NA\n1,-3,400,007\n2,5,6,no", "", CLEANED),
    ("", "Unnamed: 0,wild,kind\n7,True,a\n3,False,a\n", "", one(1, 0)),
    ("", "mass,width,kind,n\n1.5,2,NA,a\n-3,400,007,\n5,6,no,c", "--config.data.drop=N", CLEANED),
    ("", "Kind,mass,width\nNA,1.5,2\n007,-3,400\nno,5,6\n", "--config.data.label=kind", CLEANED),
    ("", "class,target\n1,a\n3,a\n", "", one(1, 3)),
    ("", "x,kind\n5,1\n3,1.0\n8,-100\n", "", ([[5], [3]], ["1", "1"])),
    (
        "t.jsonl",
        '{"x": 1.5, "tags": ["pug", "tabby"]}\n{"tags": [], "x": null}\n',
        TAXONOMY,
        ([[1.5], ["nan"]], [("pug", "tabby"), ()]),
    ),
    # Numbers and dates
    ("", column("2,533.42", "7", "n/a"), "", one(2533.42, 7, "nan")),
    ("", column("2.533,42", "1.000"), "", one(2533.42, 1000)),
    ("", column("1\u202f234,5", "\u22122"), "", one(1234.5, -2)),
    ("", column("1,234,567", "12,34,567"), "", one(1234567, 1234567)),
    ("", column("1.234", "2.500"), "", one(1.234, 2.5)),
    ("", column("$1,200.50", "-$3"), "", one(1200.5, -3)),
    ("", column("50%", "12.5 %"), "", one(0.5, 0.125)),
    ("", column("12:30", "6:15:00"), "", one(12.5, 6.25)),
    ("", "x;y;kind\n1,234;2,5;a\n", "", ([[1.234, 2.5]], ["a"])),
    ("", "x;y;kind\n1.234;2,5;a\n", "", ([[1234, 2.5]], ["a"])),
    ("", "x;y;kind\n1,234;2.5;a\n", "", ([[1234, 2.5]], ["a"])),
    ("", column("2024-01-09", "2024/1/31"), "", DAYS),
    ("", column("9 Jan 2024", "31-JAN-24"), "", DAYS),
    ("", column("Jan 9, 2024", "Wednesday, January 31st, 2024"), "", DAYS),
    ("", column("09.01.2024", "31.01.2024"), "", DAYS),
    ("", column("1/9/24", "1/31/24"), "", DAYS),
    ("", column("1970-01-02T12:00:00Z", "1970-01-02 14:00+02:00"), "", one(1.5, 1.5)),
    ("", column("1/13/1970 6:00 PM", "2 Jan 1970 12:00 UTC"), "", one(12.75, 1.5)),
    ("", "x,y,kind\n9/1/2024,31/1/2024,a\n", "", ([[19731, 19753]], ["a"])),
    ("", column("Oslo", "1.0", "1"), "--config.data.categories=X", one("Oslo", "1", "1")),
    # Lists of labels
    ("", tags("tabby;sea lion", "dog", "", "a, b"), TAXONOMY, LISTS),
    ("", tags("tabby | sea lion", "dog|", "-", "a, b"), TAXONOMY, LISTS),
    ("", tags("tabby@sea lion@tabby", "dog", "", "a, b"), TAXONOMY, LISTS),
    ("", tags("tabby, sea lion", "dog", "", "a, b"), TAXONOMY, LISTS),
    ("", tags("['tabby', 'sea lion']", "['dog']", "[]", "['a, b']"), TAXONOMY, LISTS),
    ("", tags('["tabby","sea lion"]', '["dog"]', "[]", '["a, b"]'), TAXONOMY, LISTS),
    ("", tags("['tabby' 'sea lion']", "('dog',)", "[]", "{'a, b'}"), TAXONOMY, LISTS),
    (
        "",
        tags("tabby+sea lion", "dog", "", "a, b"),
        "--config.data.label=tags --config.data.label_separator=+",
        LISTS,
    ),
    # Paths
    ("", tags("pet > cat > tabby", "dog>other", "wild/seal", "cat > other"), TAXONOMY, PATHS),
    ("", tags("('cat', 'tabby')", "('dog', 'other')", "seal", "['cat','other']"), TAXONOMY, PATHS),
    ("", LEVELS, TAXONOMY, PATHS),
    ("", LEVELS.replace("seal,", "seal,NA"), f"{TAXONOMY} --config.data.label=c", PATHS),
    ("", LEVELS, f"{TAXONOMY} --config.data.label=A,B,C", PATHS),
    ("", LEVELS, "--config.hierarchy.source=t.csv --config.hierarchy.columns=A,B,C", PATHS),
    ("", LEVELS, "--config.hierarchy.columns=A,B,C", PATHS),
    ("", as_csv(line.split(",")[::-1] for line in LEVELS.split()), TAXONOMY, PATHS),
    ("", LEVELS, f"{TAXONOMY} --config.data.label=B", (PATHS[0], ["cat", "dog", "seal", "cat"])),
    ("", "x,pet\nsoft,tabby\nloud,pug\n", TAXONOMY, ([["soft"], ["loud"]], ["tabby", "pug"])),
    ("", "eats,kind\nseal,pug\nmince,tabby\n", TAXONOMY, ([["seal"], ["mince"]], ["pug", "tabby"])),
    ("", "pug,kind\nsoft,tabby\nloud,pug\n", TAXONOMY, ([["soft"], ["loud"]], ["tabby", "pug"])),
    # No header
    ("", ",2,pug\n,4,tabby\n", TAXONOMY, ([["nan", 2], ["nan", 4]], ["pug", "tabby"])),
    ("", "1.5,2,a\n2.5,4,b\n3,5,a\n", "", ([[1.5, 2], [2.5, 4], [3, 5]], ["a", "b", "a"])),
    ("", "tabby,1\npug,2\n", TAXONOMY, ([[1], [2]], ["tabby", "pug"])),
    # ARFF
    (
        "t.arff",
        ARFF + "1.5, 'very long', 'it\\'s 5%, odd', 1/1@2 % So\n?,short,?,1%\n0,short,don't,2\n",
        "",
        PETS,
    ),
    (
        "t.arff",
        ARFF + "1.5\t'very long'\t\"it's 5%, odd\"\t1/1@2\n?,\tshort\t\t?\t1\n0,short,don't,2,{3}",
        "",
        PETS,
    ),
    (
        "t.arff.gz",
        ARFF
        + "{0 1.5, 1 'very long', 2 \"it's 5%, odd\", 3 1/1@2}, {.5}\n{0 ?,3 1}\n{2 don't, 3 2}",
        "",
        PETS,
    ),
    (
        "t.arff",
        '@attribute x date "dd/MM/yyyy"\n@attribute k {a}\n@data\n09/01/2024,a\n',
        "",
        one(19731),
    ),
    ("t.arff", "@attribute x date\n@attribute k {a}\n@data\n1970-01-02T12:00:00,a", "", one(1.5)),
]


@pytest.mark.parametrize(("name", "text", "flags", "expected"), READ)
def test_a_table_is_read(name, text, flags, expected):
    assert content(read(saved(text, name or "t.csv"), flags)) == expected


@pytest.mark.parametrize(
    ("text", "flags", "readings"),
    [
        (column("1/2/1970", "3/2/1970"), "", [one(31, 33), one(1, 60)]),
        (column("13/01/09"), "", [one(14257), one(15714)]),
        (column("1.234", "17"), "", [one(1234, 17), one(1.234, 17)]),
        ("x;kind\n1.234;a\n2.500;a\n", "", [one(1234, 2500), one(1.234, 2.5)]),
        ("7,rare\n1,a\n2,a\n", "", [([[7], [1], [2]], ["rare", "a", "a"])]),
        (
            "2,20,200,rare\n1,10,100,a\n3,30,300,a\n",
            "",
            [([[2, 20, 200], [1, 10, 100], [3, 30, 300]], ["rare", "a", "a"])],
        ),
        ("7,Art\n1,pug\n2,tabby\n", TAXONOMY, [([[1], [2]], ["pug", "tabby"])]),
        (column("1,234", "17"), "", [one(1234, 17), one(1.234, 17)]),
        ("label,x\n5,0\n3,9\n", "", [([[0], [9]], ["5", "3"]), ([[5], [3]], ["0", "9"])]),
        ("a,1\nb,3\na,5\n", "", [([[1], [3], [5]], ["a", "b", "a"])]),
        ("1,2,0\n3,4,1\n", "", [([[1, 2], [3, 4]], ["0", "1"]), ([[3, 4]], ["1"])]),
        (CLEAN.replace("mass,width,kind", "400.5,410.5,kind"), "", [CLEANED]),
        ("1,dog\n2,pug\n3,pug\n", TAXONOMY, [([[1], [2], [3]], ["dog", "pug", "pug"])]),
        ("x,guess,kind\n1,pug,tabby\n", TAXONOMY, [([[1]], ["pug"]), ([[1]], ["tabby"])]),
        (as_csv([("kind", "mass"), *((n % 2, n / 7) for n in range(60))]), "", []),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_flags_of_each_reading(text, flags, readings):
    found = offered(saved(text), flags)
    assert found
    assert all(reading in found for reading in readings)


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("", CLEAN.replace("4e2", "wide"), "", "line 3, column 'width': 'wide'.*missing=wide"),
        ("", CLEAN.replace("4e2", "inf"), "", "line 3, column 'width': infinity"),
        ("", CLEAN.replace(",007", ""), "", "line 3, column 'kind': no label"),
        ("", CLEAN.replace("007", "007,1"), "", "line 3 has 4 cells"),
        ("", CLEAN.replace("width", "mass"), "", "2 columns named 'mass'"),
        ("", CLEAN, "--config.data.label=knd", "Did you mean 'kind'"),
        ("", CLEAN, "--config.data.drop=id", "no column 'id'"),
        ("", "kind\na\nb\n", "", "at least one of features"),
        ("", "mass,width,kind\n", "", "no rows"),
        ("", column("1.5", "2,5"), "", "line 3.*'2,5' is not a number in the notation"),
        ("", column("13/1/2024", "1/13/2024"), "", "line 3.*not a date in the notation"),
        ("", column("2024-01-09", "2024-02-30"), "", "line 3.*'2024-02-30' is not a date"),
        ("", column("2024/01/09", "2024/13/01"), "", "line 3.*'2024/13/01' is not a date"),
        ("", column("$5", "€6"), "", "line 3.*'€6'"),
        ("", column("5%", "6"), "", "line 2.*'5%'"),
        ("", column(*(f"({n})" if n % 2 else n for n in range(30))), "", "line 3, column 'x'"),
        ("", column("[0.1, -2.0, 3.5, 1e-3]", "[0.4, 1.0, 0.2, 0.9]"), "", "line 2, column 'x'"),
        ("", "x,kind\n1,pug\n3,sea loin\n", TAXONOMY, "line 3.*Did you mean 'sea lion'"),
        ("", "1,sea loin\n3,pug\n4,tabby\n", TAXONOMY, "'sea loin' is taken for a heading"),
        ("", "tabbie,soft\npug,loud\ntabby,shy\n", TAXONOMY, "'tabbie' is taken for a heading"),
        ("", "x,prey,kind\n1,seal,pug\n3,seal,tabbie\n", TAXONOMY, "line 3.*no 'tabbie'"),
        ("", tags("tabby;pug", "dog", "pug;tabbie", ""), TAXONOMY, "line 4.*no 'tabbie'"),
        ("", "x,kind\n1,pug\n3,other\n", TAXONOMY, "line 3.*'other' could mean several"),
        ("", LEVELS.replace("cat,tabby", "dog,tabby"), TAXONOMY, "'tabby' does not lie under"),
        ("", LEVELS.replace("tabby", "tabbie"), TAXONOMY, "line 2.*no 'tabbie'"),
        ("", LEVELS.replace("dog", "dgo"), TAXONOMY, "line 3.*no 'dgo'"),
        ("t.arff", ARFF + "1,short,2\n", "", "line 9 has 3 values for 4"),
        ("t.arff", ARFF + "{4 1}\n", "", "line 9.*from 0 to 3"),
        ("t.arff", ARFF + "heavy,short,a,2\n", "", "line 9, column 'body mass %'"),
        ("t.arff", ARFF.replace("string", "relational"), "", "line 5"),
        ("t.arff", ARFF.replace("@DATA", ""), "", "no @data"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(name, text, flags, message):
    with pytest.raises(InputError, match=message):
        read(saved(text, name or "t.csv"), flags)


def test_numbers_count_through_a_class_list_beside_the_data():
    saved("pug\ntabby\nsea lion\n", "labels.txt")
    expected = [[1], [2], [3]], ["pug", "sea lion", "tabby"]
    assert content(read(saved(NUMBERED), TAXONOMY)) == expected
    assert content(read(saved(NUMBERED), "--config.data.classes=labels.txt")) == expected
    assert content(read(saved("mass,label\n1,1\n2,3.0\n3,2\n"), TAXONOMY)) == expected
    assert content(read(saved(NUMBERED)))[1] == ["0", "2", "1"]
    either = offered(saved("mass,label\n1,1\n2,2\n"), TAXONOMY)
    assert [labels for _, labels in either] == [["tabby", "sea lion"], ["pug", "tabby"]]
    with pytest.raises(InputError, match=r"line 4.*from 0 to 2, so it has no '3'"):
        read(saved(NUMBERED.replace("3,1", "3,3")), TAXONOMY)

    rows = read(saved("it barks\t0\tid a\nall three\t0,1,2\tid b\n", "t.tsv"), TAXONOMY)
    assert rows.labels.tolist() == [("pug",), ("pug", "tabby", "sea lion")]
    later = read_like(saved("it purrs\t1,2\tid c\n", "u.tsv"), rows.layout)
    assert content(later) == ([["it purrs", "id c"]], [("tabby", "sea lion")])
    for text in ("a b\t\tc\n", "a b\tc\n"):
        assert read_features(saved(text, "u.tsv"), rows.layout)[0].tolist() == [["a b", "c"]]


def test_a_class_list_that_disagrees_with_a_numbered_taxonomy_is_ambiguous():
    saved("parent,child\na,0\na,1\nb,2\n", "numbers.csv")
    saved('["2", "1", "0"]', "classes.txt")
    found = offered(saved(NUMBERED), "--config.hierarchy.source=numbers.csv")
    assert [labels for _, labels in found] == [["2", "0", "1"], ["0", "2", "1"]]
    flags = "--config.hierarchy.source=numbers.csv --config.data.classes=none"
    assert read(saved(column() + '1,"1,0"\n2,"1,2"\n'), flags).labels.tolist() == [
        ("1", "0"),
        ("1", "2"),
    ]


@pytest.mark.parametrize("header", ["Gruppe,Art\n", "parent,child\n", ""])
def test_a_taxonomy_with_several_readings_is_settled_by_the_table(header):
    saved(f"{header}cat,tabby\ndog,pug\n", "tree.csv")
    for text in (
        "Text,Art\nsoft,tabby\nloud,pug\n",
        "Text,Gruppe,Art\nsoft,cat,tabby\nloud,dog,pug",
    ):
        expected = [["soft"], ["loud"]], ["tabby", "pug"]
        try:
            assert content(read(saved(text), TAXONOMY)) == expected
        except Ambiguous:
            assert expected in offered(saved(text), TAXONOMY)


def test_a_later_table_is_read_as_the_training_table_was():
    layout = read(saved('day,sum,rate,kind\n31/1/2024,"2,533.42",0.5,a\n')).layout
    features, lines = read_features(saved('note,rate,Sum,day\n\nx,1,"1,234",9/1/2024\n'), layout)
    assert (features.tolist(), lines) == ([[19731, 1234, 1]], [3])
    german = saved("day;sum;rate\n2024-01-09;1,234;0,5\n")
    assert read_features(german, layout)[0].tolist() == [[19731, 1.234, 0.5]]
    for cells, cause in [
        ("1/31/2024,1,1", "day"),
        ("45300,1,1", "day"),
        ("9/1/24,1-May-24,1", "sum"),
    ]:
        with pytest.raises(InputError, match=f"line 2, column '{cause}'"):
            read_features(saved(f"day,sum,rate\n{cells}\n"), layout)
    with pytest.raises(InputError, match="no column 'rate'"):
        read_features(saved("day,sum\n9/1/2024,1\n"), layout)


def test_the_index_of_a_shuffled_frame_is_left_out_of_parquet():
    frame = pandas.DataFrame(FEATURES, columns=["mass", "width"], index=[7, 2, 5])
    frame.assign(kind=LABELS).to_parquet("t.parquet")
    assert content(read("t.parquet")) == CLEANED


def test_instance_weights_are_kept():
    rows = read(saved(ARFF + "1,short,a,2,{3}\n{3 1} {.5}\n2,short,b,1\n", "t.arff"))
    assert rows.weights.tolist() == [3, 0.5, 1]


def test_a_workbook_and_a_table_in_several_blocks(monkeypatch):
    rows = [[*row, label] for row, label in zip(FEATURES, LABELS, strict=True)]
    write_xlsx("t.xlsx", ["mass", "width", "kind"], rows)
    monkeypatch.setattr("hierjax.io.data_tables.feature_columns._CELLS_PER_BLOCK", 3)
    assert content(read("t.xlsx")) == CLEANED
    assert content(read(saved(column("1/2/1970", "1/2/1970", "13/2/1970")))) == one(31, 31, 43)


def test_the_line_names_the_rows_and_columns_that_were_left_out(caplog):
    path = saved("Notes\nmass,by,width,kind\n5,me,1,-1\n3,me,2,-100\n8,me,4,1\n")
    with caplog.at_level(logging.INFO, "hierjax"):
        rows = read(path, "--config.data.drop=by")
    assert content(rows) == ([[5, 1], [8, 4]], ["-1", "1"])
    assert caplog.messages == [
        f"{path}: table: 2 rows of 2 features, labelled by 'kind'; left out: 1 row(s) with the "
        "label -100, line 1 (Notes), by"
    ]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "?", "2,5", "-"], "number"),
        (["TRUE", "false", ""], "number"),
        ([f"${n},000" for n in range(30)], "number"),
        ([*map(str, range(30)), "unknown"], "number"),  # Reading it then names the word.
        (["2", "4", "5more"] * 9, "category"),
        (["New York", "San Jose", "Oslo"] * 9, "category"),
        (["May 2024", "June 2024"] * 9, "category"),
        ([f"red chair {n}" for n in range(30)], "text"),
        ([f"这是第{n}个很长的句子" for n in range(30)], "text"),
    ],
)
def test_a_columns_kind(cells, kind):
    assert kind_of(cells) == kind


# Folders of splits


def test_a_folders_tables_are_matched_by_column_name_in_any_format(tmp_path):
    with pytest.raises(InputError, match=r"no train\.csv"):
        open_tables(tmp_path)
    frame = pandas.DataFrame(FEATURES, columns=["mass", "width"]).assign(kind=LABELS)
    frame[:2].to_parquet("train-00000-of-00002.parquet")
    frame[2:].to_parquet("train-00001-of-00002.parquet")
    frame.iloc[:, ::-1].to_json("Test.jsonl.gz", orient="records", lines=True)
    assert [content(rows) for rows in open_tables(tmp_path)] == [CLEANED, CLEANED]
    saved(CLEAN, "train.tsv")
    with pytest.raises(InputError, match="Keep one"):
        open_tables(tmp_path)


def test_a_whole_number_is_one_class_in_the_training_tables_own_spelling(tmp_path):
    saved("mass,kind\n5,1\n3,1.0\n8,2.0\n", "train.csv")
    saved("mass,kind\n5,1.0\n3,2\n", "test.csv")
    train, test = open_tables(tmp_path)
    assert (train.labels.tolist(), test.labels.tolist()) == (["1", "1", "2.0"], ["1", "2.0"])


def test_a_single_file_gets_a_seeded_hold_out():
    path = saved("mass,kind\n" + "".join(f"{2 * n},{n % 2}\n" for n in range(40)))
    (train, test), (_, again), (_, other) = (open_tables(path, seed=seed) for seed in (0, 0, 1))
    assert sorted([*train.features[:, 0], *test.features[:, 0]]) == list(range(0, 80, 2))
    assert sorted(test.labels) == ["0"] * 4 + ["1"] * 4
    assert test.features.tolist() == again.features.tolist() != other.features.tolist()


def test_splits_are_found_by_the_ends_of_their_names(tmp_path):
    def names(path, *args, **options):
        return [file.name for files in find_splits(path, *args, **options) for file in files]

    yeast = [saved("", f"yeast.{split}.arff") for split in ("train", "valid", "test")]
    assert names(tmp_path) == yeast[::2]
    assert names(tmp_path, train_on_validation=True) == yeast
    assert names(tmp_path, "val", train_on_validation=True) == yeast[:2]
    mail = [saved("", f"Mail_{split}.csv") for split in ("trainvalid", "Test")]
    with pytest.raises(InputError, match="several data sets: Mail, yeast"):
        names(tmp_path)
    assert names(tmp_path / "Mail") == mail
    with pytest.raises(InputError, match="no val table"):
        open_tables(saved(CLEAN), eval_split="val")
    with pytest.raises(InputError, match="does not exist"):
        names(tmp_path / "Mai")


# Random tables

CLASSES = {
    "tabby": ("pet", "cat", "tabby"),
    "other (cat)": ("pet", "cat", "other"),
    "other (dog)": ("pet", "dog", "other"),
    "pug": ("pet", "dog", "pug"),
    "sea lion": ("wild", "seal", "sea lion"),
}
DATES = {"%Y-%m-%d": "", "%Y/%m/%d": "", "%d %b %Y": "", "%d.%m.%Y": "dmy", "%m/%d/%y": "mdy"}
SEEDS = range(150)


def random_table(seed):
    """Saves a table. Gives its name, the flags that it needs at least and at most, and its rows."""
    rng = random.Random(seed)
    count, decimal, pattern = rng.randint(4, 12), rng.choice(".,"), rng.choice([*DATES])
    columns, values, delimiter = [], [], rng.choice(",;\t")
    name = f"t{seed}{rng.choice(['.csv', '.csv', '.tsv', '.csv.gz', '.jsonl', '.parquet'])}"
    # A bare 12.345 is a whole number only between semicolons.
    zeros = ".00" if decimal == "." or (delimiter == ";" and "sv" in name) else ""
    for kind in rng.choices(["whole", "amount", "date", "words"], k=rng.randint(1, 3)):
        numbers = [rng.randint(11_000, 20_000) for _ in range(count)]
        if kind == "amount":
            scale = rng.choice([1, 4])
            numbers = [x / scale for x in numbers]
            marks = str.maketrans(".,", decimal + {".": ",", ",": "."}[decimal])
            cells = [f"{x:,.2f}".removesuffix(zeros).translate(marks) for x in numbers]
        elif kind == "date":
            first = datetime.date(1970, 1, 1)
            cells = [f"{first + datetime.timedelta(x):{pattern}}" for x in numbers]
        elif kind == "words":
            cells = numbers = [f"seen at {x}; {rng.choice(['wet', 'dry, cold'])}" for x in numbers]
        else:
            cells = list(map(str, numbers))
        columns.append([rng.choice(["x", "Size", "400."]) + str(len(columns)), *cells])
        values.append(numbers)

    labels = rng.choices([*CLASSES], k=count)
    form = rng.choice(["flat", "names", "paths", "tuples", "levels", "numbers", "lists"])
    written = {
        "paths": [" > ".join(CLASSES[x]) for x in labels],
        "tuples": [str(CLASSES[x]) for x in labels],
        "levels": [CLASSES[x][2] for x in labels],
        "numbers": [str([*CLASSES].index(x)) for x in labels],
    }.get(form, labels)
    separator = rng.choice(";|,") if form == "lists" else ""
    if separator:
        labels = [tuple(rng.sample([*CLASSES], 1 + row % 2)) for row in range(count)]
        written = list(map(separator.join, labels))
    above = [[f"L{k}", *(CLASSES[x][k] for x in labels)] for k in range(2 * (form == "levels"))]
    place = len(columns) if form in ("flat", "numbers") else rng.randint(0, len(columns))
    columns[place:place] = [*above, [rng.choice(["label", "Kind"]), *written]]

    header, *rows = zip(*columns, strict=True)
    first_row = "0"
    if name.endswith(".parquet"):
        pandas.DataFrame(rows, columns=header).to_parquet(name)
    elif name.endswith(".jsonl"):
        saved("".join(json.dumps(dict(zip(header, x, strict=True))) + "\n" for x in rows), name)
    else:
        top, first_row = rng.choice(
            [([header], "0"), ([["My data"], [], header], "1"), ([], "none")]
        )
        saved(as_csv([*top, *rows], delimiter=delimiter, quoting=csv.QUOTE_ALL), name)
    settings = {
        "header": first_row,
        "label": ",".join(f"column {place + k + 1}" for k in range(len(above) + 1)),
        "label_separator": separator,
        "decimal": {".": "point", ",": "comma"}[decimal],
        "date_order": DATES[pattern],
        "classes": "classes.txt" * (form == "numbers"),
        "first_number": "0",
    }
    least = "" if form == "flat" else TAXONOMY
    stated = " ".join(shlex.quote(f"--config.data.{key}={x}") for key, x in settings.items())
    features = [list(row) for row in zip(*values, strict=True)]
    return name, least, f"{least} {stated}", (features, labels)


def test_a_fully_specified_read_returns_what_was_written():
    saved("\n".join(CLASSES), "classes.txt")
    for seed in SEEDS:
        name, _, flags, expected = random_table(seed)
        assert content(read(name, flags)) == expected, seed


def test_an_unaided_read_is_right_or_is_refused_with_flags_that_work():
    saved("\n".join(CLASSES), "classes.txt")
    refused = 0
    for seed in SEEDS:
        name, flags, _, expected = random_table(seed)
        try:
            found = [content(read(name, flags))]
        except Ambiguous:
            found, refused = offered(name, flags), refused + 1
        assert expected in found, seed
    assert refused < len(SEEDS) / 4


def test_a_spoilt_table_gives_at_most_an_input_error():
    for seed in range(100):
        rng, text = (
            random.Random(seed),
            random.Random(seed).choice([CLEAN, LEVELS, ARFF + "1,a,b,2"]),
        )
        place, junk = rng.randrange(len(text)), rng.choice(["", '"', "\n", ",", "\0", "# ", "e999"])
        text = text[:place] + junk + text[place + rng.randrange(9) :]
        with contextlib.suppress(InputError):
            rows = read(
                saved(text, "t.arff" if "@" in text else "t.csv"), rng.choice(["", TAXONOMY])
            )
            assert np.shape(rows.features) == (len(rows.labels), len(rows.columns))


def test_a_column_keeps_its_notation_from_block_to_block():
    layout = read(saved("mass,width,kind\n0.5,2,a\n")).layout
    features, lines = read_features(saved("mass;width\n0,5;1\n7;2\n1,234;3\n"), layout, size=1)
    assert (features.tolist(), lines) == ([[0.5, 1], [7, 2], [1.234, 3]], [2, 3, 4])
    with pytest.raises(InputError, match=r"line 3, column 'mass': up to here .* 'point'"):
        read_features(saved("mass;width\n1,234;1\n0,5;2\n"), layout, size=1)
    with pytest.raises(InputError, match="no rows"):
        read_features(saved("mass;width\n"), layout)
