import csv
import dataclasses
import io
import json
import math
import ntpath
import shutil
import weakref

import numpy as np
import pytest
import scipy.stats
from matplotlib.figure import Figure
from rich.console import Console

from hierjax import InputError, load_hierarchy
from hierjax.cli import main
from hierjax.data import classification
from hierjax.evaluation import Results
from hierjax.report.plots import plot_error_severity
from hierjax.report.sweep_summary import Summary, print_summary, save_summary, sweep_tables
from hierjax.training import sweep, sweeps
from tests.training.test_own_parts import EXAMPLES, tiny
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
        (["--variants=A=flat,B=flat"], "'flat' twice"),
        (["--variants=A=flat,A=hie"], "'A' twice"),
        (["--metrics=top1_eror"], "Did you mean 'top1_error'"),
        (["--metrics=best:top1_error"], "which way is better"),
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


def made_up(**errors):
    hierarchy = load_hierarchy("fashion_mnist")

    def results(error):
        keys = ["top1_error", "mistake_severity", "distance@1", "distance@5", "level1/accuracy"]
        metrics = dict.fromkeys([*keys, "distance@20", "mine"], error)
        return Results("classification", hierarchy, metrics)

    return Summary({row: [*map(results, x)] for row, x in errors.items()}, [0, 1, 2])


@pytest.mark.usefixtures("without_pages")
def test_chosen_columns_have_the_best_in_bold_and_a_paired_test(tmp_path):
    errors = {"a": [0.30, 0.40, 0.35], "b": [0.29, 0.36, 0.32], "c": [0.4, 0.5, 0.45]}
    summary = made_up(**errors)
    wanted = ["top1_error", "level1/accuracy", "mine", "Ours=max:mine", "tail/accuracy"]
    summary.columns = [sweeps._column(summary, text) for text in wanted]
    means, differences = sweep_tables(summary)
    assert means.header == ["Variant", "Error %", "level1/accuracy %", "mine", "Ours"]
    assert set(means.bold) == {(1, 1), (2, 2), (2, 4)}
    assert means.rows[0][3] == "0.3500 ± 0.0289"
    p_value = scipy.stats.ttest_rel(errors["b"], errors["a"]).pvalue
    assert [row[1] for row in differences.rows[1::2]] == [f"{p_value:.3f}", "-"]
    save_summary(tmp_path, summary, "sweep")
    rows = csv.DictReader((tmp_path / "summary.csv").read_text("utf-8-sig").splitlines())
    assert float(next(x for x in rows if x["variant"] == "b")["p_value"]) == pytest.approx(p_value)
    assert r"b & \textbf{32.33 $\pm$ 2.03} & 32.33" in (tmp_path / "summary.tex").read_text()
    assert "No run has tail/accuracy." in (tmp_path / "summary.txt").read_text()
    assert (tmp_path / "error_severity.pdf").read_bytes().startswith(b"%PDF")

    ax = plot_error_severity(summary.results, ax=Figure().add_subplot())
    point, _, (across, _) = ax.containers[0]
    np.testing.assert_allclose(point.get_xydata(), [[35, 0.35]])
    half = 100 * scipy.stats.sem(errors["a"])
    np.testing.assert_allclose(across.get_segments()[0][:, 0], [35 - half, 35 + half])


def test_the_usual_table_fits_80_columns_in_one_piece():
    summary = made_up(flat=[0.3, 0.4, 0.35], logit_sum_hierarchy_focused=[0.29, 0.36, 0.32])
    print_summary(summary, Console(file=(text := io.StringIO()), width=80))
    lines = text.getvalue().splitlines()
    assert max(map(len, lines)) <= 80
    assert ["logit_sum_hierarchy_focused", *["0.323"] * 4, "32.33"] in map(str.split, lines)


@dataclasses.dataclass
class NamedSplits:
    eval_split: str = "val"

    def __call__(self):
        return EXAMPLES[:30], {"val": EXAMPLES[30:38], "test": EXAMPLES[38:]}[self.eval_split]


def broken(probs, labels, hierarchy):
    return 1 / (len(labels) - 8)


def three_sources():
    return EXAMPLES[:30], EXAMPLES[30:38], EXAMPLES[38:]


@pytest.mark.usefixtures("without_pages")
@pytest.mark.parametrize("data", [three_sources, NamedSplits()])
def test_custom_data_are_tested_and_rows_and_metrics_change_without_training(data, tmp_path):
    def run(name, metric):
        options = {"variants": [f"{name}=a"], "metrics": ["max:m"], "test_split": "test"}
        summary = sweep(
            lambda _: tiny(data=data, metrics={"m": metric}), tmp_path, seeds=1, **options
        )
        assert not summary.first_results.notes()
        return summary.validation.figures[name]["m"] + summary.figures[name]["m"]

    assert run("Ours", lambda p, y, h: len(y)) == [8, len(EXAMPLES) - 38]
    log = (tmp_path / "a/seed0/log.jsonl").read_text()
    with pytest.raises(InputError, match="ZeroDivisionError"):
        run("Ours", broken)
    with pytest.raises(InputError, match="ZeroDivisionError"):  # Not the earlier metric's value.
        run("Ours", broken)
    assert run("Final", lambda p, y, h: -len(y)) == [-8, 38 - len(EXAMPLES)]
    assert (tmp_path / "a/seed0/log.jsonl").read_text() == log


def test_custom_data_without_a_test_split_are_refused_before_any_run(tmp_path):
    with pytest.raises(InputError, match="give three sources"):
        sweep(lambda _: tiny(), tmp_path, test_split="test")
    assert not list(tmp_path.iterdir())


def test_a_sweep_lets_go_of_each_runs_data(vectors, tmp_path, monkeypatch):
    opened, alive, open_sources = [], [], classification.open_sources

    def noted(*args):
        alive.append(sum(source() is not None for source in opened))
        opened.append(weakref.ref((sources := open_sources(*args)).train))
        return sources

    monkeypatch.setattr(classification, "open_sources", noted)
    sweep("embeddings", tmp_path, seeds=2, overrides=tiny_flags(vectors))
    assert alive == [0, 0]


@pytest.mark.parametrize(
    ("config", "variant", "expected"),
    [
        (r"C:\mine.py", "a+b", r"C:\mine.py:a,b"),
        (r"C:\mine.py:flat", "a", r"C:\mine.py:flat,a"),
        (r"C:\mine.py", "", r"C:\mine.py"),
    ],
)
def test_a_variant_is_added_to_a_windows_path(config, variant, expected, tmp_path, monkeypatch):
    def refuse(name):
        raise InputError(name)

    monkeypatch.setattr("os.path.splitdrive", ntpath.splitdrive)
    monkeypatch.setattr("hierjax.config.parsing.find_config", refuse)
    with pytest.raises(InputError) as refusal:
        sweep(config, tmp_path, variants=[variant])
    assert str(refusal.value) == expected
