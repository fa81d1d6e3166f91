import contextlib
import csv
import io
import logging
import random
import warnings

import numpy as np
import pytest

from hierjax import InputError
from hierjax.io import labelled_rows as tables
from hierjax.io import write_xlsx
from hierjax.io.column_kinds import kind_of
from hierjax.io.labelled_rows import read_features, read_labelled
from hierjax.io.table_splits import find_splits
from tests.splits import open_tables

CLEAN = "mass,width,kind\n1.5,2,NA\n-3,4e2,007\n5,6,no\n"
FEATURES, LABELS = [[1.5, 2], [-3, 400], [5, 6]], ["NA", "007", "no"]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def assert_clean(rows):
    np.testing.assert_array_equal(rows.features, FEATURES)
    assert (rows.columns, rows.labels.tolist()) == (("mass", "width"), LABELS)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Field notes\n\n" + CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace(",", " , ").replace("NA", '"NA"'),
    ],
)
def test_a_table_as_people_save_it(saved, text):
    assert_clean(read_labelled(saved(text)))


def test_a_workbook(tmp_path):
    rows = [[*row, label] for row, label in zip(FEATURES, LABELS, strict=True)]
    write_xlsx(tmp_path / "table.xlsx", ["mass", "width", "kind"], rows)
    assert_clean(read_labelled(tmp_path / "table.xlsx"))


def test_a_long_table_is_read_in_blocks(saved, monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_PER_BLOCK", 3)
    assert_clean(read_labelled(saved(CLEAN)))


def test_the_label_can_be_named_and_columns_dropped(saved):
    path = saved("Kind,mass,width,note\nNA,1.5,2,a\n007,-3,400,\nno,5,6,c\n")
    assert_clean(read_labelled(path, label="kind", drop=["NOTE"]))
    path = saved("mass,width,kind,note\n1.5,2,NA,a\n-3,400,007,\n5,6,no,c\n")
    assert_clean(read_labelled(path, drop=["note"]))


def test_a_saved_index_is_left_out(saved):
    assert_clean(read_labelled(saved(",mass,width,kind\n0,1.5,2,NA\n1,-3,400,007\n2,5,6,no")))


def test_what_pandas_writes(saved):
    rows = read_labelled(saved("Unnamed: 0,wild,kind\n7,True,a\n3,False,b\n"))
    assert (rows.columns, rows.features.tolist()) == (("wild",), [[1], [0]])


@pytest.mark.parametrize("header", ["0,1,2", "400.5,410.5,kind"])
def test_numbers_may_name_columns(saved, header):
    rows = read_labelled(saved(CLEAN.replace("mass,width,kind", header)))
    assert rows.labels.tolist() == LABELS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("4e2", "wide"), {}, "line 3, column 'width': 'wide'.*data.missing=wide"),
        (CLEAN.replace("4e2", "inf"), {}, "line 3, column 'width': infinity"),
        ("day,kind\n1/2/2020,a\n3/2/2020,b\n", {}, "line 2, column 'day'.*YYYY-MM-DD"),
        (CLEAN.replace(",007", ""), {}, "line 3, column 'kind': no label"),
        (CLEAN.replace("007", "007,1"), {}, "line 3 has 4 cells"),
        (CLEAN.replace("width", "mass"), {}, "2 columns named 'mass'"),
        ("label,pixel0,pixel1\n5,0,0\n3,9,1\n", {}, "has a column 'label', but"),
        (CLEAN, {"label": "knd"}, "Did you mean 'kind'"),
        (CLEAN, {"drop": ["id"]}, "no column 'id'"),
        ("kind\na\nb\n", {}, "at least one of features"),
        ("mass,width,kind\n", {}, "no rows"),
        ("1,2,a\n3,4,b\n5,6,a\n", {}, "no header"),
        ("a,1,2\nb,3,4\na,5,6\n", {}, "no header"),
        ("1,2,0\n3,4,1\n", {}, "no header"),
        ("kind,mass\n" + "".join(f"{n % 2},{n / 7}\n" for n in range(60)), {}, "data.label"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(saved, text, options, message):
    with pytest.raises(InputError, match=message):
        read_labelled(saved(text), **options)


def test_a_folders_test_table_is_matched_by_column_name(saved, tmp_path):
    with pytest.raises(InputError, match=r"no train\.csv"):
        open_tables(tmp_path)
    saved(CLEAN, "Train.CSV")
    saved("kind\tWidth\tmass\nNA\t2\t1.5\n007\t400\t-3\nno\t6\t5\n", "test.tsv")
    for rows in open_tables(tmp_path):
        assert_clean(rows)
    saved(CLEAN, "train.tsv")
    with pytest.raises(InputError, match="Keep one"):
        open_tables(tmp_path)


def test_a_single_file_gets_a_seeded_hold_out(saved):
    path = saved("mass,kind\n" + "".join(f"{2 * n},{n % 2}\n" for n in range(40)))
    (train, test), (_, again), (_, other) = (open_tables(path, seed=seed) for seed in (0, 0, 1))
    assert sorted([*train.features[:, 0], *test.features[:, 0]]) == list(range(0, 80, 2))
    assert sorted(test.labels) == ["0"] * 4 + ["1"] * 4
    assert test.features.tolist() == again.features.tolist() != other.features.tolist()


def test_features_alone_come_with_their_lines(saved):
    features, lines = read_features(saved("note,width,mass\n\nx,2,1\ny,4,3\n"), ["mass", "width"])
    assert (features.tolist(), lines) == ([[1, 2], [3, 4]], [3, 4])


def test_a_whole_number_is_one_class_in_the_training_tables_own_spelling(saved, tmp_path):
    saved("mass,kind\n5,1\n3,1.0\n8,2.0\n", "train.csv")
    saved("mass,kind\n5,1.0\n3,2\n", "test.csv")
    train, test = open_tables(tmp_path)
    assert (train.labels.tolist(), test.labels.tolist()) == (["1", "1", "2.0"], ["1", "2.0"])


def test_the_line_names_the_rows_and_columns_that_were_left_out(saved, caplog):
    path = saved("Notes\nmass,by,width,kind\n5,me,1,-1\n3,me,2,-100\n8,me,4,1\n")
    with caplog.at_level(logging.INFO, "hierjax"):
        rows = read_labelled(path, drop=["by"])
    assert (rows.features.tolist(), rows.labels.tolist()) == ([[5, 1], [8, 4]], ["-1", "1"])
    assert caplog.messages == [
        f"{path}: table: 2 rows of 2 features, labelled by 'kind'; left out: 1 row(s) with the "
        "label -100, line 1 (Notes), by"
    ]


def test_a_random_table_reads_back_and_a_spoilt_one_gives_at_most_an_input_error(saved):
    headings = ["name", "400.5", "x;y", "a, b", "NA", "0", "1", "score", "cat"]
    names = ["name", "cat", "1", "007", "a, b", "NA", "label", "0", "0.5"]
    for seed in range(300):
        rng = random.Random(seed)
        columns = rng.sample(headings, rng.randint(2, 4))
        features = [[rng.randint(-40, 40) / 4 for _ in columns] for _ in range(rng.randint(1, 6))]
        labels = rng.choices(names, k=len(features))
        rows = [[*row, label] for row, label in zip(features, labels, strict=True)]
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter=rng.choice(",;\t"), quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([*rng.choice([[], [["My data"], []]]), [*columns, "Kind"], *rows])
        found = read_labelled(saved(text := stream.getvalue()))
        assert (found.features.tolist(), found.labels.tolist()) == (features, labels), text
        assert list(found.columns) == columns, text
        place, junk = rng.randrange(len(text)), rng.choice(["", '"', "\n", ",", "\0", "# ", "e999"])
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(InputError):
            read_labelled(saved(text[:place] + junk + text[place + rng.randrange(9) :]))


MIXED = """mass,town,note,day,kind
1.5,Oslo,the quick brown fox jumps,1970-01-03,a
,1.0,NA,,b
n/a,1,"over the dog, who sleeps",1970-02-01,a
"""


def test_a_trait_of_whole_classes_is_an_ordinary_feature(saved):
    with warnings.catch_warnings(action="error"):
        rows = read_labelled(saved("legs,kind\n" + "2,a\n2,b\n4,c\n" * 20))
    assert rows.columns == ("legs",)


def test_times_count_in_one_zone(saved):
    times = ["1970-01-02T12:00:00Z", "1970-01-02 14:00+02:00", "1970-01-02 12:00"]
    rows = read_labelled(saved("when,kind\n" + "".join(f"{time},a\n" for time in times)))
    assert rows.features.tolist() == [[1.5]] * 3


@pytest.mark.parametrize("negative", ["({})", "{}-"])
def test_an_accountants_negatives_are_no_categories(saved, negative):
    cells = [negative.format(n) if n % 2 else n for n in range(30)]
    with pytest.raises(InputError, match="line 3, column 'gain'"):
        read_labelled(saved("gain,kind\n" + "".join(f"{cell},a\n" for cell in cells)))


def test_a_vector_in_one_cell_is_no_text(saved):
    with pytest.raises(InputError, match="line 2, column 'vector'"):
        read_labelled(saved('vector,kind\n"[0.1, -2.0, 3.5, 1e-3]",a\n"[0.4, 1.0, 0.2, 0.9]",b\n'))
    with pytest.raises(InputError, match=r"Save it as \.csv"):
        read_labelled(saved('{"mass": 1, "kind": "a"}\n', "rows.jsonl"))


def test_gaps_categories_text_and_dates(saved):
    rows = read_labelled(saved(MIXED), kinds={"Town": "category"})
    assert rows.kinds == {"town": "category", "note": "text"}
    np.testing.assert_array_equal(
        rows.features[:, [0, 3]].astype(float), [[1.5, 2], [np.nan, np.nan], [np.nan, 31]]
    )
    assert rows.features[:, 1].tolist() == ["Oslo", "1", "1"]
    assert rows.features[:, 2].tolist() == [
        "the quick brown fox jumps",
        "",
        "over the dog, who sleeps",
    ]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "?", "2,5", "-"], "number"),
        (["TRUE", "false", ""], "number"),
        (["2", "4", "5more"] * 9, "category"),
        (["New York", "San Jose", "Oslo"] * 9, "category"),
        ([f"red chair {n}" for n in range(30)], "text"),
        ([f"这是第{n}个很长的句子" for n in range(30)], "text"),
        # These are then refused by name, as they would be learnt from as categories.
        ([*map(str, range(30)), "unknown"], "number"),
        ([f"{n}/1/2020" for n in range(1, 31)], "number"),
        ([f"${n},000" for n in range(30)], "number"),
    ],
)
def test_a_columns_kind(cells, kind):
    assert kind_of(cells) == kind


KNOWS = {"cat", "dog", "sea lion", "a, b", "pet", "7"}.__contains__
LISTS = [("cat", "sea lion"), ("dog",), (), ("a, b",)]


@pytest.mark.parametrize(
    "cells",
    [
        ["cat;sea lion", "dog", "", "a, b"],
        ["cat | sea lion", "dog|", "-", "a, b"],
        ["cat@sea lion@cat", "dog", "", "a, b"],
        ["cat, sea lion", "dog", "", "a, b"],
        ["['cat', 'sea lion']", "['dog']", "[]", "['a, b']"],
        ['["cat","sea lion"]', '["dog"]', "[]", '["a, b"]'],
        ["['cat' 'sea lion']", "('dog',)", "[]", "{'a, b'}"],
    ],
)
def test_lists_of_labels_as_people_write_them(saved, cells):
    stream = io.StringIO()
    csv.writer(stream).writerows([("tags", "mass"), *zip(cells, [3, 1, 4, 1], strict=True)])
    rows = read_labelled(saved(stream.getvalue()), knows=KNOWS)
    assert (rows.label, rows.labels.tolist()) == ("tags", LISTS)


def test_a_name_with_a_separator_is_one_label_and_a_misspelt_one_makes_no_list(saved):
    rows = read_labelled(saved('mass,kind\n1,"a, b"\n5,sea lion\n3,sea loin\n'), knows=KNOWS)
    assert rows.labels.tolist() == ["a, b", "sea lion", "sea loin"]


def test_another_rank_of_the_label_is_never_a_feature(saved):
    path = saved("mass,group,kind\n1,pet,cat\n5,pet,dog\n")
    with pytest.raises(InputError, match="both 'group' and 'kind'"):
        read_labelled(path, knows=KNOWS)
    assert read_labelled(path, label="kind", knows=KNOWS).columns == ("mass",)


ARFF = """% A comment
@RELATION pets
@attribute 'body mass' REAL
@ATTRIBUTE coat {short,'very long'}
@attribute note string
@attribute class hierarchical 1,1/1,1/2,2

@DATA
"""


@pytest.mark.parametrize(
    "data",
    [
        "1.5, 'very long', 'it\\'s, odd', 1/1@2\n% More\n?,short,?,1\n0,short,don't,2\n",
        "{0 1.5, 1 'very long', 2 \"it's, odd\", 3 1/1@2}\n{0 ?,3 1}\n{2 don't, 3 2}\n",
    ],
)
def test_dense_and_sparse_arff(saved, data):
    rows = read_labelled(saved(ARFF + data, "pets.arff"))
    assert rows.columns == ("body mass", "coat", "note")
    np.testing.assert_array_equal(rows.features[:, 0].astype(float), [1.5, np.nan, 0])
    expected = [["very long", "it's, odd"], ["short", ""], ["short", "don't"]]
    assert rows.features[:, 1:].tolist() == expected
    assert rows.labels.tolist() == [("1/1", "2"), ("1",), ("2",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF + "1,short,2\n", "line 9 has 3 values for 4"),
        (ARFF + "{4 1}\n", "line 9.*from 0 to 3"),
        (ARFF + "heavy,short,a,2\n", "line 9, column 'body mass'"),
        (ARFF.replace("string", "relational"), "line 5"),
        (ARFF.replace("@DATA", ""), "no @data"),
    ],
)
def test_a_bad_arff_is_refused_with_the_place(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_labelled(saved(text, "pets.arff"))


def test_splits_are_found_by_the_ends_of_their_names(saved, tmp_path):
    def names(path, *args, **options):
        training, evaluation = find_splits(path, *args, **options)
        return [file.name for file in (*training, evaluation)]

    yeast = [saved("", f"yeast.{split}.arff").name for split in ("train", "valid", "test")]
    assert names(tmp_path) == yeast[::2]
    assert names(tmp_path, train_on_validation=True) == yeast
    assert names(tmp_path, "val", train_on_validation=True) == yeast[:2]
    mail = [saved("", f"Mail_{split}.csv").name for split in ("trainvalid", "Test")]
    with pytest.raises(InputError, match="several data sets: Mail, yeast"):
        names(tmp_path)
    assert names(tmp_path / "Mail") == mail
    with pytest.raises(InputError, match="no val table"):
        open_tables(saved(CLEAN), eval_split="val")
    with pytest.raises(InputError, match="does not exist"):
        names(tmp_path / "Mai")
