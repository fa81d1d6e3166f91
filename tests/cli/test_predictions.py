import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import hierjax as hj
from hierjax.cli.main import main
from hierjax.evaluation import Results
from hierjax.io.predictions.spec import LABEL_FORMATS, PREDICTION_FORMATS
from tests.evaluation.samples import CLASSES, LINEAGES, TREE, boxes, plain_metrics, sample

FLAGS = ["--labels", "labels.npy", "--hierarchy", "tree.csv", "--classes", "classes.txt"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tree.csv").write_text("\n".join(map(",".join, LINEAGES.values())))
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    for seed, model in enumerate(["vit", "resnet"]):
        (tmp_path / model).mkdir()
        np.save(f"{model}/logits.npy", sample(seed=seed)[0])
    np.save("labels.npy", sample()[1])


def test_two_models_are_compared_and_saved(tmp_path, capsys):
    files = ["--predictions", "vit/logits.npy", "--predictions", "resnet/logits.npy"]
    assert main(["eval", *files, *FLAGS, "--output", "out"]) == 0
    printed = capsys.readouterr().out
    assert "resnet against vit: The error" in printed
    assert "taken for logits" in printed
    severity = plain_metrics(*sample(seed=1))["mistake_severity"]
    assert Results.load("out/resnet").metrics["mistake_severity"] == pytest.approx(severity)
    assert "resnet minus vit" in (tmp_path / "out/report.html").read_text("utf-8")
    assert main(["eval", *files, *FLAGS, "--verbose"]) == 0
    assert "resnet minus vit" in capsys.readouterr().out


def test_the_results_record_every_flag_that_was_given(without_pages):
    flags = ["--subset", "--trust-order", "--scores=logits", "--output=out"]
    assert main(["eval", "--predictions", "vit/logits.npy", *FLAGS, *flags]) == 0
    settings = Results.load("out").details["settings"]
    assert settings == {"--scores": "logits", "--subset": "True", "--trust-order": "True"}


def test_coco_results_are_scored_against_their_ground_truth(tmp_path, capsys):
    for name, document in zip(["truth.json", "found.json"], boxes(), strict=True):
        (tmp_path / name).write_text(json.dumps(document))
    before = set(tmp_path.iterdir())
    assert main(["eval", "--predictions", "found.json", "--labels", "truth.json"]) == 0
    assert "found: 12 images, 3 classes, 2 levels" in capsys.readouterr().out
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (FLAGS[:4], "--classes FILE"),
        (FLAGS[2:], "needs --labels"),
        ([*FLAGS, *FLAGS[4:]], "Give --classes once"),
        ([*FLAGS, "--output", "vit"], "is a run folder"),
    ],
)
def test_mistakes_end_with_a_message(tmp_path, capsys, flags, message):
    (tmp_path / "vit/run.json").write_text("{}")
    assert main(["eval", "--predictions", "vit/logits.npy", *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("formats", [PREDICTION_FORMATS, LABEL_FORMATS])
def test_the_manual_and_the_help_list_every_format(capsys, monkeypatch, formats):
    manual = Path(__file__).parents[2] / "docs/prediction-formats.md"
    assert "\n".join(
        f"| `{name}` | {text} |" for name, text in formats.items()
    ) in manual.read_text("utf-8")
    monkeypatch.setenv("COLUMNS", "2000")
    with contextlib.suppress(SystemExit):
        main(["eval", "--help"])
    printed = capsys.readouterr().out
    assert all(f"{name}: {text}" in printed for name, text in formats.items())


def test_each_file_gets_one_line(capsys):
    assert main(["eval", "--predictions", "vit/logits.npy", "resnet/logits.npy", *FLAGS]) == 0
    lines = capsys.readouterr().err.splitlines()
    files = ["classes.txt", "tree.csv", "vit/logits.npy", "resnet/logits.npy", "labels.npy"]
    assert [line.partition(":")[0] for line in lines[:-1]] == files


def test_one_file_calibrates_the_answers_for_another(tmp_path, capsys):
    (logits, labels), new = sample(), sample(seed=1)[0]
    command = ["predict", "resnet/logits.npy", "--calibrate-on", "vit/logits.npy", *FLAGS]
    assert main([*command, "--accuracy", "0.9", "--format", "json"]) == 0
    threshold = hj.calibrate_threshold(softmax(logits, axis=1), labels, TREE, 0.9)
    nodes = hj.confident_node(softmax(new, axis=1), TREE, threshold)
    printed = capsys.readouterr()
    assert [row["node"] for row in json.loads(printed.out)] == [TREE.names[n] for n in nodes]
    assert "on 60 held-out examples" in printed.err
    assert main([*command, "--accuracy", "0.99", "--temperature", "fit"]) == 0
    printed = capsys.readouterr()
    assert "takes at least 99 labelled examples" in printed.err
    assert "there are 45" in printed.err
    assert {row.split()[-1] for row in printed.out.splitlines()[-60:]} == {"root"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--accuracy", "0.9", *FLAGS[2:]], "--calibrate-on FILE"),
        (["--accuracy", "95", *FLAGS], "such as 0.95"),
        (["--accuracy", "0.9", "--threshold", "0.5", *FLAGS], "not both"),
        (["--temperature", "warm", *FLAGS[2:]], "a number above 0"),
        (FLAGS, "go with --accuracy"),
        (["--workdir", "vit", *FLAGS], "describes itself"),
    ],
)
def test_mistakes_in_calibrating_end_with_a_message(capsys, flags, message):
    assert main(["predict", "vit/logits.npy", *flags]) == 2
    assert message in capsys.readouterr().err
