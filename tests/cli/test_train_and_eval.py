import json

import jax
import pytest

from hierjax.cli import main
from hierjax.paths import cache_directory


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_quickstart_trains_and_two_runs_are_compared(tmp_path, capsys):
    short = ["--config.steps=60", "--config.model.widths=8,16", "--config.optimizer.warmup_steps=0"]
    jax.config.update("jax_compilation_cache_dir", None)  # One that is set up stays.
    assert main(["train", "--config", "quickstart:flat", *short]) == 0
    assert main(["train", "--config", "quickstart", *short]) == 0
    assert jax.config.jax_compilation_cache_dir == str(cache_directory("compiled"))
    metrics = (tmp_path / "runs/quickstart/metrics.json").read_text()
    assert json.loads(metrics)["top1_error"] < 0.75
    capsys.readouterr()
    assert main(["eval", "--workdir", "runs/quickstart", "--accuracy", "0.8"]) == 0
    printed = "".join(capsys.readouterr())
    assert "Asked to be right 80% of the time" in printed
    assert len(printed.splitlines()) <= 25

    runs = ["--workdir", "runs/quickstart-flat", "--workdir", "runs/quickstart"]
    assert main(["eval", *runs, "--verbose"]) == 0
    table = capsys.readouterr().out
    assert all(
        text in table.lower() for text in ("quickstart-flat", "severity", "expected distance")
    )
    assert (tmp_path / "runs/quickstart-flat/comparison/report.html").exists()

    assert main(["eval", "--workdir", "runs/quickstart", "--config.data.eval_split=holdout"]) == 2
    assert "a new hold-out might hold what it trained on" in capsys.readouterr().err
    assert main(["eval", "--workdir", "runs/quickstart", "--config.data.eval_split=train"]) == 0
    assert "These are the training examples" in capsys.readouterr().out
    for flags in ("quickstart-flat", "quickstart --checkpoint best"):
        assert main(f"eval --output runs/quickstart --workdir runs/{flags}".split()) == 2
        assert "is a run folder" in capsys.readouterr().err
    assert (tmp_path / "runs/quickstart/metrics.json").read_text() == metrics
    assert (tmp_path / "runs/quickstart/other-evaluation/metrics.json").read_text() != metrics


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config quickstart --wrokdir x", "Did you mean '--workdir'"),
        ("train --config quickstart --steps=3", "--config.steps"),
        ("train --config quickstart --config.sed=3", "Did you mean 'seed'"),
        ("train --config image_folder", "--config.data.path"),
        ("train --config quickstart --num-processes 2", "together"),
        (
            "train --config quickstart --coordinator 127.0.0.1:1 --num-processes 2 --process-id 2",
            "0 to 1",
        ),
        ("eval", "either --workdir"),
        ("eval --workdir nowhere", "nowhere is not a run folder"),
        ("eval --workdir nowhere --labels labels.txt", "goes with --predictions"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, capsys, command, message):
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())
