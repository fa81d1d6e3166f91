"""A table's columns: none gives the label away, and groups, splits and gaps are honoured."""

import re
import shlex

import numpy as np
import pandas
import pytest

from hierjax import InputError
from hierjax.data.tables import TableData
from hierjax.training import load_config

ROWS = 240
IDS = np.arange(ROWS) % 4
RANDOM = np.random.default_rng(0)
NOISE = pandas.DataFrame(RANDOM.normal(size=(ROWS, 3)).round(3), columns=[*"abc"])
LABELS = np.array(["crow", "owl", "oak", "pine"])[IDS]
PATIENTS = np.array([f"P{number % 60}" for number in range(ROWS)])


@pytest.fixture
def splits(tmp_path):
    def read(*flags, **columns):
        NOISE.assign(**columns).assign(label=LABELS).to_csv(tmp_path / "t.csv", index=False)
        config = load_config("table", [f"--config.data.path={tmp_path}/t.csv", *flags])
        return TableData(config.data, config.hierarchy).splits

    return read


def flags_in(error):
    """The flags in a message by their setting, as a shell would pass them."""
    found = re.findall(r"--config\.data\.(\w+)=('[^']*'|\S*[^\s.])", str(error))
    return {name: f"--config.data.{name}={shlex.split(value)[0]}" for name, value in found}


LEAKS = {
    "customerId": RANDOM.integers(0, 5, ROWS),
    "row": RANDOM.permutation(ROWS),
    "sample no": np.argsort(np.argsort(IDS, kind="stable")) + 1000,
    "file": [f"img{number}.jpg" for number in range(ROWS)],
    "y": 2.5 * IDS,
    "tag": np.array([*"wxyz"])[IDS],
    "with a typo": np.where(np.arange(ROWS) == 7, 0, IDS),
    "with gaps": np.where(RANDOM.random(ROWS) < 0.2, np.nan, IDS),
    "family": IDS // 2,
    "patient": PATIENTS,
    "mostly gaps": np.where(RANDOM.random(ROWS) < 0.6, np.nan, IDS),
    "path": [f"My photos/{label}/IMG {row}.jpg" for row, label in enumerate(LABELS)],
    "accession": 10**5 * IDS + RANDOM.choice(9999, ROWS, replace=False),
    "donor": np.where(np.arange(ROWS) % 23, PATIENTS, np.roll(PATIENTS, 1)),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_gives_the_label_away_is_refused_with_flags_that_work(splits, name):
    column = {name: LEAKS[name]}
    with pytest.raises(InputError, match=f"the feature '{name}'") as refusal:
        splits(**column)
    flags = flags_in(refusal.value)
    assert flags.keys() == {"drop", "group", "keep"}
    assert splits(flags["drop"], **column)[0].columns == ("a", "b", "c")
    assert splits(flags["keep"], **column)[0].columns == ("a", "b", "c", name)


HONEST = {
    "width": IDS + RANDOM.normal(0, 0.01, ROWS),
    "humid": RANDOM.integers(0, 100, ROWS),
    "legs": 2 * (IDS < 2),
    "odour": np.where(RANDOM.random(ROWS) < 0.9, IDS, 0),
    "price": RANDOM.choice(10**6, ROWS, replace=False),
    "day": pandas.date_range("2024-01-01", periods=ROWS).strftime("%Y-%m-%d"),
    "rare": np.arange(ROWS) == 3,
    "has_id": RANDOM.integers(0, 2, ROWS),
    "pipe_ID": RANDOM.normal(size=ROWS),
    "year": 1780 + np.arange(ROWS),
    "session": RANDOM.choice(["training", "match", "test", "rest"], ROWS),
}


@pytest.mark.parametrize("name", HONEST)
def test_a_strong_or_an_odd_feature_is_no_leak(splits, name):
    assert name in splits(**{name: HONEST[name]})[0].columns


def test_a_patients_rows_stay_on_one_side_and_what_they_share_is_no_leak(splits):
    weight = RANDOM.normal(70, 9, 60).round(5)[np.arange(ROWS) % 60]
    with pytest.raises(InputError, match="'weight' determines the label"):
        splits(weight=weight)
    train, _, divided = splits("--config.data.group=Patient", patient=PATIENTS, weight=weight)
    assert train.columns == ("a", "b", "c", "weight")
    assert len(set(PATIENTS[divided.evaluation])) == 12
    assert not set(PATIENTS[divided.train]) & set(PATIENTS[divided.evaluation])


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ([], (200, 40)),
        (["eval_split=val"], (140, 60)),
        (["train_on_validation=False"], (140, 40)),
        (["eval_split=holdout"], (112, 28)),
    ],
)
def test_a_column_of_splits_is_honoured(splits, flags, sizes):
    marks = np.repeat(["Train", "validation", "TEST"], [140, 60, 40])
    train, scored, _ = splits(*(f"--config.data.{flag}" for flag in flags), part=marks)
    assert (len(train.labels), len(scored.labels), train.columns) == (*sizes, ("a", "b", "c"))
    assert not {*map(tuple, train.features)} & {*map(tuple, NOISE[200:].to_numpy())}


def test_splits_may_be_named_in_other_words(splits):
    marks = np.repeat(["Training set", "PublicTest", "PrivateTest"], [140, 60, 40])
    assert [len(part.labels) for part in splits(usage=marks)[:2]] == [200, 40]


def test_times_of_day_are_numbers_and_a_word_on_a_long_scale_is_refused(splits):
    train = splits(at=[f"{row % 24}:{row // 4:02}" for row in range(ROWS)])[0]
    assert {*train.column("at")} <= {row % 24 + row // 4 / 60 for row in range(ROWS)}
    with pytest.raises(InputError, match="ND"):
        splits(grade=np.where(np.arange(ROWS) % 10, RANDOM.integers(0, 13, ROWS).astype(str), "ND"))


def test_a_column_that_says_yes_or_no_to_training_is_honoured(splits):
    train, scored, _ = splits(is_train=np.arange(ROWS) < 150)
    assert (len(train.labels), len(scored.labels), train.columns) == (150, 90, ("a", "b", "c"))


@pytest.mark.parametrize(("word", "share"), [("ND", 0.15), ("<0.5", 0.3), ("not done", 0.6)])
def test_a_word_among_numbers_is_refused_with_the_flag_that_makes_it_a_gap(splits, word, share):
    values, is_gap = RANDOM.uniform(1, 40, ROWS).round(3), RANDOM.random(ROWS) < share
    column = np.where(is_gap, word, values.astype(str))
    with pytest.raises(InputError, match="not a plain number") as refusal:
        splits(level=column)
    train, _, divided = splits(flags_in(refusal.value)["missing"], level=column)
    expected = np.where(is_gap, np.nan, values)[divided.train]
    np.testing.assert_array_equal(train.column("level"), expected)


@pytest.mark.parametrize("unit", ["kg", "°C", " mg/L", "GB"])
def test_numbers_with_a_unit_are_not_taken_for_categories(splits, unit):
    with pytest.raises(InputError, match="without units"):
        splits(level=[f"{x:.1f}{unit}" for x in RANDOM.uniform(1, 9, ROWS)])


def test_codes_with_letters_are_categories(splits):
    seats = [f"{row}{RANDOM.choice([*'ABCDEF'])}" for row in RANDOM.integers(1, 12, ROWS)]
    assert splits(seat=seats)[0].kinds == {"seat": "category"}


def test_a_second_sheet_is_refused_and_each_can_be_named(tmp_path):
    book, table = tmp_path / "book.xlsx", NOISE.assign(label=LABELS)
    with pandas.ExcelWriter(book) as writer:
        table[:200].to_excel(writer, sheet_name="day shift", index=False)
        table[200:].to_excel(writer, sheet_name="night", index=False)
    config = load_config("table", [f"--config.data.path={book}"])
    with pytest.raises(InputError, match="2 sheets with data") as refusal:
        _ = TableData(config.data, config.hierarchy).splits
    config.data.path, config.data.eval_split = re.findall(r"'(.*?)'", str(refusal.value))
    train, scored, _ = TableData(config.data, config.hierarchy).splits
    assert (len(train.labels), len(scored.labels)) == (200, 40)
