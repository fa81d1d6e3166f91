"""The command's own work: formats, files and drawing. test_predict_run.py has a real run."""

import csv
import io
import json
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from PIL import Image

from hierjax import Hierarchy
from hierjax.cli.main import main
from hierjax.config.classification import ClassificationConfig
from hierjax.config.detection import DetectionConfig
from hierjax.data.new_inputs import named_images
from hierjax.io.tabular.grid import Grid
from hierjax.training.answers import Answer, Answers
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import StoredRun

NAMES = ["<script>", "=1+1", "$a_b$", "[red]", "NA", "007", "no"]


@pytest.fixture(autouse=True)
def _runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, config in {
        "classifier": ClassificationConfig(),
        "detector": DetectionConfig(),
    }.items():
        with RunFolder(name).describing(StoredRun.of(config), Hierarchy.flat(NAMES), None):
            pass
    for name in ("photos/a/1.png", "photos/b/1.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (120, 80)).save(name)

    def load_run(workdir, config, checkpoint, overrides):
        def answers(files, threshold, **choices):
            first, box = named_images(files)[0][0], (10.0, 30.0, 60.0, 70.0)
            box = box if workdir == "detector" else None
            probability = (threshold or 0.5) + 0.125
            yield Answers.of([Answer(first, name, 0.25, name, probability, box) for name in NAMES])

        return SimpleNamespace(
            answer_batches=answers, hierarchy=Hierarchy.flat(NAMES), config=ClassificationConfig()
        )

    monkeypatch.setattr("hierjax.training.run.load_run", load_run)


def test_a_table(capsys):
    assert main(["predict", "--workdir", "classifier", "photos", "--threshold", "0.75"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-len(NAMES) :]]
    assert rows == [["photos/a/1.png", "0.25", name, "0.88", name] for name in NAMES]


def test_json(capsys):
    assert main(["predict", "--workdir", "detector", "photos", "--format", "json"]) == 0
    records = json.loads(capsys.readouterr().out)
    assert [record["label"] for record in records] == NAMES
    assert (records[0]["node_probability"], records[0]["box"]) == (0.625, [10, 30, 60, 70])


def test_csv_runs_no_formula_and_reads_back(tmp_path):
    assert main(["predict", "--workdir", "detector", "photos", "--output", "a.csv"]) == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text())))
    assert (rows[1]["label"], rows[1]["y1"]) == ("'=1+1", "70.0")
    assert Grid.open("a.csv").table(None).column(1) == ["label", *NAMES]


def test_a_workbook_holds_names_as_text():
    assert main(["predict", "--workdir", "classifier", "photos", "--output", "a.xlsx"]) == 0
    cells = openpyxl.load_workbook("a.xlsx").active["B"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(name, "s") for name in NAMES]


def test_boxes_are_drawn_where_they_are_and_equal_file_names_do_not_collide():
    assert main(["predict", "--workdir", "detector", "photos", "--draw", "drawn"]) == 0
    drawn = np.asarray(Image.open("drawn/a/1.png")).any(axis=-1)
    assert np.flatnonzero(drawn[50]).tolist() == [10, 11, 59, 60]
    assert np.flatnonzero(drawn[70]).tolist() == list(range(10, 61))
    assert not np.asarray(Image.open("drawn/b/1.png")).any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("detector photos --draw photos", "among the inputs"),
        ("classifier photos --draw drawn", "no detector"),
        ("classifier photos --threshold 50", "from 0 to 1"),
        ("classifier photos --format xlsx", "needs a file"),
        ("classifier photos --output a.doc", "End --output in"),
        ("classifier photos/a/1.png --format csv --output photos/a/1.png", "would overwrite"),
        ("classifier missing.jpg", "does not exist"),
        ("photos photos", "not a run folder"),
    ],
)
def test_mistakes_end_with_a_message(capsys, flags, message):
    assert main(["predict", "--workdir", *flags.split()]) == 2
    assert message in capsys.readouterr().err
