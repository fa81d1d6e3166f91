import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
from rich.cells import cell_len
from scipy.special import expit

import hierjax as hj
from hierjax.evaluation import ClassificationEvaluator, compare
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.report import print_results
from tests.evaluation.samples import TREE, evaluate, sample
from tests.report.conftest import ODD_NAMES


@pytest.fixture
def printed(capsys, monkeypatch):
    """The lines of a terminal 80 wide, with single spaces."""
    monkeypatch.setenv("COLUMNS", "80")

    def lines(named, verbose=True):
        print_results(named, verbose=verbose)
        text = capsys.readouterr().out
        assert max(map(cell_len, text.split("\n"))) <= 80
        assert not {"…", "\x1b"} & set(text)
        return [" ".join(line.split()) for line in text.split("\n")]

    return lines


def test_a_classifier_has_each_level_and_both_rankings(printed, classifiers):
    metrics = classifiers["flat"].metrics
    lines = printed({"flat": classifiers["flat"]})
    assert "flat: 300 examples, 6 classes, 3 levels" in lines
    hits = scipy.stats.binomtest(round(300 * metrics["level1/accuracy"]), 300)
    low, high = (100 * end for end in hits.proportion_ci(method="wilson"))
    gap = 100 * metrics["level1/calibration_error"]
    assert f"1 (4) {100 * hits.statistic:.2f} [{low:.2f}, {high:.2f}] {gap:.2f}" in lines
    for label, prefix in [("probability", ""), ("expected distance", "expected_distance/")]:
        rest = (
            f"{metrics[prefix + key]:.3f}"
            for key in ("mistake_severity", "distance@1", "distance@5", "lca_distance")
        )
        assert f"{label} {100 * metrics[prefix + 'top1_error']:.2f} {' '.join(rest)}" in lines


def test_it_opens_in_plain_words_with_the_names_of_levels(printed, tmp_path):
    rows = ["owl,Strigidae", "scops,Strigidae", "crow,Corvidae", "jay,Corvidae"]
    (tmp_path / "birds.csv").write_text("\n".join(["species,family", *rows]))
    birds = hj.load_hierarchy(tmp_path / "birds.csv", classes="file")

    def said(answers):
        evaluator, labels = ClassificationEvaluator(birds), np.repeat(np.arange(4), 25)
        predicted = np.repeat(list(map(birds.index, answers)), 5)
        evaluator.add(range(100), {"predicted": predicted, "labels": labels})
        return re.sub(r" \([\d.]+ to [\d.]+\)", " (..)", " ".join(printed(evaluator.result())))

    answers = ["owl"] * 5 + ["scops"] * 5 + ["jay"] * 3 + ["owl"] + ["crow"] + ["jay"] * 5
    for sentence in [
        "It gets 80.0% (..) of 100 examples right, and its mistakes are on average 1.25 (..) of 2 "
        "levels from the truth.",
        "75% are still right at the family level (2 groups), and 25% are at the greatest "
        "possible distance.",
        "“Corvidae”, with an error of 40.0% (..): it has 50.0% of the examples and 100.0% of the",
        "1 family (2) 95.00",
    ]:
        assert sentence in said(answers)
    vague = said(["Strigidae"] * 2 + answers[2:])
    assert "for 70.0% (..), a true but vague answer for 10.0% and a wrong answer for 20.0%" in vague
    assert "owl Strigidae" not in vague


def test_every_kind_of_result_has_a_summary_with_one_table(printed, classifiers, detectors, hcoc):
    deep = hj.Hierarchy.from_paths(
        [[f"{level}-{i >> level}" for level in range(7, -1, -1)] for i in range(256)],
        classes="file",
    )
    labels = np.arange(512) % 256
    logits = np.random.default_rng(0).normal(size=(512, 256)) + 3 * np.eye(256)[labels]
    noted = evaluate(logits, labels, deep)
    noted.notes += [f"Note {number} on the data." for number in range(6)]
    several, (logits, labels) = MultilabelEvaluator(TREE), sample()
    several.add(np.arange(60), {"probs": expit(logits - 1), "labels": np.eye(6)[labels]})
    for named in (hcoc, detectors["rough"], detectors, classifiers, several.result(), noted):
        lines = printed(named, verbose=False)[:-1]
        assert len(lines) <= 24  # A command adds the report's path.
        assert sum(set(line) == {"─"} for line in lines) == 1
    assert set(noted.notes) <= set(lines)
    levels = [line.split()[0] for line in lines if re.match(r"\d.*\]$", line)]
    assert (levels[0], levels[-1]) == ("0", "7")


def test_a_comparison_carries_intervals(printed, classifiers):
    value, low, high = (100 * x for x in compare(*classifiers.values()).differences["top1_error"])
    lines = printed(classifiers)
    assert "focused minus flat" in lines
    assert "It got better in “" in " ".join(lines)
    assert f"Error % {value:+.2f} [{low:+.2f}, {high:+.2f}] *" in lines


def test_many_runs_with_long_names_lose_no_value(printed, classifiers):
    flat = classifiers["flat"]
    lines = printed({f"a_rather_long_name_for_run_number_{i}": flat for i in range(6)})
    accuracy = f"{100 * flat.metrics['level2/accuracy']:.2f}"
    assert sum(line.count(accuracy) for line in lines if line.startswith("2 (2)")) == 6


def test_a_detector_has_one_row_per_level(printed, detectors):
    metrics = detectors["rough"].metrics
    lines = printed({"rough": detectors["rough"]})
    for level, groups in enumerate([3, 2]):
        values = [f"{100 * metrics[f'level{level}/{key}']:.2f}" for key in ("AP", "AP50", "AP75")]
        assert any(line.startswith(f"{level} ({groups}) {' '.join(values)} - ") for line in lines)
    assert "approximate" in " ".join(lines)


def test_detectors_and_classifiers_are_not_compared(printed, classifiers, detectors):
    lines = printed({"flat": classifiers["flat"], **detectors})
    assert [line for line in lines if " minus " in line] == ["fine minus rough"]


def test_hcoc_has_its_rules_tree_and_risk(printed, hcoc):
    lines = printed({"tree": hcoc})
    assert "single_path 90.00 0.250 2.0" in lines
    assert "└─ right: [red], NA, 007, no 4 0.250 - 0.333 fails" in lines
    assert "1 0.4321 - - - -" in lines


def test_names_stay_text(printed, odd):
    noted = dataclasses.replace(odd, notes=[f"About {name}" for name in ODD_NAMES])
    lines = printed({"[bold]\x1b[31m:smile:": noted})
    assert lines[0].startswith("[bold]\\x1b[31m:smile::")
    assert {f"About {name}" for name in ODD_NAMES} <= set(lines)
    assert {"=1+1 <script> 1 2", "[red] $a_b$ 1 2", "007 NA 1 2"} <= set(lines)


@pytest.mark.slow
def test_flags_and_tables_need_no_heavy_package():
    code = "import hierjax.report, hierjax.cli.evaluate, hierjax.cli.predict, sys"
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "hotcoco", "flax", "orbax", "sklearn", "jinja2"} & set(loaded)


def test_results_saved_without_the_lca_distance_still_compare(printed, classifiers):
    new = classifiers["flat"]
    metrics, arrays = (
        {key: value for key, value in part.items() if "lca" not in key}
        for part in (new.metrics, new.arrays)
    )
    lines = printed({"old": dataclasses.replace(new, metrics=metrics, arrays=arrays), "new": new})
    assert any(line.startswith("probability old") and line.endswith(" -") for line in lines)
    assert "Severity +0.000 [+0.000, +0.000]" in lines
    assert not any(line.startswith("LCA distance") for line in lines)
    assert any(line.startswith("LCA distance") for line in printed(classifiers))
