import csv
import json
import math
import shutil

import numpy as np
import pytest
import scipy.stats

from hierjax import InputError, load_hierarchy
from hierjax.cli import main
from hierjax.evaluation import Results
from hierjax.report.sweep_summary import Summary, save_summary
from hierjax.training import sweep, sweeps
from tests.vectors import tiny_flags


@pytest.fixture
def trained(monkeypatch):
    """The folders that a sweep trains in."""
    folders, train = [], sweeps.train

    def noted(config, folder, **options):
        folders.append(f"{folder.parent.name}/{folder.name}")
        return train(config, folder, **options)

    monkeypatch.setattr(sweeps, "train", noted)
    return folders


def error_in(folder):
    return json.loads((folder / "metrics.json").read_text())["top1_error"]


def test_two_jobs_share_a_sweep_which_then_has_nothing_left(vectors, tmp_path, trained, capsys):
    command = ["sweep", "--config=embeddings", "--variants=flat,linear+hie", "--seeds=2"]
    command += [f"--workdir={tmp_path}", *tiny_flags(vectors)]
    assert main([*command, "--share=1/2"]) == 0
    assert trained == ["linear+hie/seed0", "linear+hie/seed1"]
    assert not (tmp_path / "summary.json").exists()
    assert main([*command, "--share=0/2"]) == 0
    assert trained[2:] == ["flat/seed0", "flat/seed1"]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert list(summary) == ["flat", "linear+hie"]
    for variant, figures in summary.items():
        assert figures["top1_error"] == [error_in(tmp_path / variant / f"seed{n}") for n in (0, 1)]
    assert "minus flat" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "minus flat" in page
    assert "” has the lowest error: " in page

    assert sweep("embeddings", tmp_path, variants=["flat"], overrides=tiny_flags(vectors), seeds=2)
    assert len(trained) == 4
    assert main([*command, "--config.batch_size=8"]) == 2
    assert "batch_size: 16 there, 8 here" in capsys.readouterr().err


@pytest.mark.usefixtures("without_pages")
def test_it_chooses_on_validation_tests_the_choice_and_survives_a_failure(vectors, tmp_path):
    rates = {"optimizer.learning_rate": [0.0, 1e38, 0.1]}
    options = {"overrides": tiny_flags(vectors), "vary": rates, "seeds": 1, "test_split": "test"}
    summary = sweep("embeddings", tmp_path, variants=["flat"], **options)
    assert summary.chosen == {"flat": "flat optimizer.learning_rate=0.1"}
    (tested,) = tmp_path.glob("*/*/test")
    assert tested.parent.parent.name == "flat,optimizer.learning_rate=0.1"
    assert summary.figures["flat"]["top1_error"] == [error_in(tested)] != [error_in(tested.parent)]
    assert list(summary.failed) == ["flat optimizer.learning_rate=1e+38, seed 0"]
    assert "failed and is left out" in (tmp_path / "summary.txt").read_text()

    with pytest.raises(InputError, match="holds the examples that the choice was made on"):
        sweep("embeddings", tmp_path, variants=["flat"], **options | {"test_split": "val"})


@pytest.mark.usefixtures("without_pages")
def test_the_tables_have_means_errors_and_paired_differences(tmp_path):
    errors = {"flat": [0.30, 0.40, 0.35], "a_&_b": [0.29, math.nan, 0.32]}
    hierarchy = load_hierarchy("fashion_mnist")

    def results(error):
        metrics = {"top1_error": error}
        return None if math.isnan(error) else Results("classification", hierarchy, metrics)

    rows = {row: [*map(results, values)] for row, values in errors.items()}
    save_summary(tmp_path, Summary(rows, [0, 1, 2]), "sweep")
    first, second = csv.DictReader((tmp_path / "summary.csv").read_text("utf-8-sig").splitlines())
    assert float(first["standard_error"]) == pytest.approx(scipy.stats.sem(errors["flat"]))
    found = [float(second[key]) for key in ("mean", "difference", "difference_standard_error")]
    np.testing.assert_allclose(found, [0.305, -0.02, 0.01])
    assert "35.00 ± 2.89" in (tmp_path / "summary.txt").read_text()
    assert r"a\_\&\_b & -2.00 $\pm$ 1.00 (2 seeds) \\" in (tmp_path / "summary.tex").read_text()
    assert json.loads((tmp_path / "summary.json").read_text())["a_&_b"]["top1_error"][1] is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--variants=flat,flta"], "no variant 'flta'"),
        (["--variants=flat,flat"], "twice"),
        (["--variants=flat+hie"], "do not combine"),
        (["--vary=optimizer.lerning_rate=1,2"], "optimizer.learning_rate"),
        (["--vary=steps=1,x"], "whole number"),
        (["--vary=seed=1,2"], "--seeds"),
        (["--share=2/2"], "from 0 to N - 1"),
        (["--test-split=test", "--config.data.eval_split=test"], "then tested on it"),
    ],
)
def test_a_bad_plan_is_refused_before_any_run(vectors, tmp_path, capsys, flags, message):
    command = ["sweep", "--config=embeddings", f"--workdir={tmp_path}", *tiny_flags(vectors)]
    assert main(command + flags) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_another_folders_files_are_not_replaced(vectors, tmp_path):
    shutil.copy(vectors / "taxonomy.csv", tmp_path / "summary.csv")
    with pytest.raises(InputError, match="sweep's"):
        sweep("embeddings", tmp_path, overrides=tiny_flags(vectors))


@pytest.mark.parametrize(
    ("choose_by", "expected"),
    [
        ("", ("top1_error", -1)),
        ("guarantee/wrong", ("guarantee/wrong", -1)),
        ("level1/accuracy", ("level1/accuracy", 1)),
        ("max:x_error", ("x_error", 1)),
        ("x_error", "Say which way is better"),
        ("guarantee/threshold", "Say which way is better"),
        ("least:top1_error", "Say which way is better"),
        ("top1_eror", "Did you mean 'top1_error'"),
    ],
)
def test_the_direction_of_a_choice_is_declared_or_asked_for(choose_by, expected):
    keys = ["x_error", "top1_error", "level1/accuracy", "guarantee/wrong", "guarantee/threshold"]
    results = Results("classification", load_hierarchy("fashion_mnist"), dict.fromkeys(keys, 0.5))
    summary = Summary({"flat": [results]}, [0])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            sweeps._criterion(summary, choose_by)
    else:
        metric, sign = sweeps._criterion(summary, choose_by)
        assert (metric.name, sign) == expected
