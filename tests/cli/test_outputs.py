"""`--output` replaces earlier output, and nothing else. A report can be passed on."""

import base64
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

from hierjax.cli import main
from hierjax.training import train
from tests.photos import COLOURS, TAXONOMY, tiny_classifier, write_class_folders

PREDICT = ["predict", "--workdir=run", "new.csv"]
SCORE = ["eval", "--predictions=said.txt", "--labels=true.txt", "--hierarchy=taxonomy.csv"]


@pytest.fixture(scope="module")
def table_run(vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "data").mkdir()
    for name, file in [("train", "data/train"), ("val", "data/val"), ("test", "new")]:
        arrays = np.load(vectors / f"{name}.npz")
        frame = pandas.DataFrame(arrays["features"], columns=[*"abcdef"])
        frame.assign(label=arrays["labels"]).to_csv(folder / f"{file}.csv", index=False)
    (folder / "taxonomy.csv").write_text(TAXONOMY)
    (folder / "said.txt").write_text("crow\noak\noak\npine")
    (folder / "true.txt").write_text("\n".join(COLOURS))
    flags = [f"data.path={folder}/data", f"hierarchy.source={folder}/taxonomy.csv", "model.steps=9"]
    command = ["train", "--config=table:linear", f"--workdir={folder}/run"]
    assert main([*command, *(f"--config.{flag}" for flag in flags)]) == 0
    return folder


@pytest.fixture
def here(table_run, monkeypatch):
    monkeypatch.chdir(table_run)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    "name",
    ["data/train.csv", "data/val.csv", "taxonomy.csv", "run/run.json", "run/model/model.json"],
)
def test_predict_spares_what_the_run_is_made_of(name, tmp_path, capsys):
    before, link = Path(name).read_bytes(), tmp_path / f"link{Path(name).suffix}"
    link.symlink_to(Path(name).absolute())
    for output in (name, link):
        assert main([*PREDICT, f"--output={output}"]) == 2
        assert "--output would" in capsys.readouterr().err
    assert Path(name).read_bytes() == before


@pytest.mark.usefixtures("here")
def test_predict_replaces_its_own_answers_and_writes_through_a_link(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "answers.csv")
    for output in (tmp_path / "link.csv", "run/answers.csv", "data/answers.csv") * 2:
        assert main([*PREDICT, f"--output={output}"]) == 0
    assert (tmp_path / "link.csv").is_symlink()
    assert (tmp_path / "answers.csv").read_text().startswith('"input","label"')


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("command", [SCORE, ["eval", "--workdir=run"]], ids=["scores", "run"])
@pytest.mark.parametrize("name", ["report.html", "metrics.json"])
def test_eval_spares_a_users_own_files(command, name, tmp_path, capsys):
    (tmp_path / name).write_text("{}")
    assert main([*command, f"--output={tmp_path}"]) == 2
    assert "Choose another --output" in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.usefixtures("here")
def test_eval_replaces_its_own_report_but_a_comparison_not_that_of_a_run(tmp_path, capsys):
    for _ in range(2):
        assert main([*SCORE, f"--output={tmp_path}/scores"]) == 0
    runs = [f"--workdir={shutil.copytree('run', tmp_path / 'runs' / name)}" for name in "ab"]
    assert main(["eval", *runs, f"--output={tmp_path}/runs"]) == 2
    assert "is a run folder" in capsys.readouterr().err


def test_a_report_names_no_folder_of_its_maker_and_can_do_without_pictures(tmp_path):
    root = tmp_path / "private" / "photos"
    write_class_folders(root, 40, colours=dict.fromkeys(COLOURS, (128, 128, 128)))
    (root / "taxonomy.csv").write_text(TAXONOMY)
    config = tiny_classifier(root, steps=2)
    train(config, tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    files = re.findall(r"data:application/[\w-]+;base64,([\w+/=]+)", page)
    tables = "".join(base64.b64decode(text).decode() for text in files)
    assert re.search(r'(?m)^"oak/oak\d+\.png",', tables)
    assert "image/jpeg" in page
    assert not re.search(f"private|{re.escape(os.fspath(tmp_path))}", page + tables)

    assert main(["eval", f"--workdir={tmp_path}/run", "--no-pictures"]) == 0
    assert "image/jpeg" not in (tmp_path / "run/report.html").read_text()
    config.pictures = False
    assert "thumbnails" not in train(config, tmp_path / "run").arrays
    assert "image/jpeg" not in (tmp_path / "run/report.html").read_text()
