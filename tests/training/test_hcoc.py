import csv
import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from flax import nnx
from sklearn.metrics import log_loss

from hierjax import InputError
from hierjax.cli import main
from hierjax.config.hcoc import HCOCConfig, HCOCModelConfig
from hierjax.data.features import FeatureExtractor
from hierjax.hcoc import HCOCClassifier
from hierjax.settings.estimators import HCOC_RULES
from hierjax.training import load_config, load_run, train
from tests.hcoc.problems import SMALL, planted
from tests.photos import tiny_classifier

NAMES = np.array(["NA", "007", "no", "=1+1", "[red]", "<script>"])


def small_config(path, **model):
    config = HCOCConfig(model=HCOCModelConfig(**SMALL, max_depth=2, **model))
    config.data.path = str(path)
    return config


@pytest.fixture(scope="module")
def table():
    features, labels, _, _ = planted(2, 3)
    frame = pd.DataFrame(features.round(3)).add_prefix("x").assign(kind=NAMES[labels])
    return frame.iloc[:180], frame.iloc[180:]


def write_tables(folder, train_rows, test_rows):
    train_rows.to_csv(folder / "train.csv", index=False)
    test_rows.iloc[:, ::-1].to_csv(folder / "test.csv", index=False, sep=";", decimal=",")
    return folder


@pytest.fixture(scope="module")
def trained(table, tmp_path_factory):
    folder = write_tables(tmp_path_factory.mktemp("tables"), *table)
    return folder, train(small_config(folder, evaluation="restricted"), folder / "run")


def test_each_rules_figures_are_those_of_the_saved_model(trained, table):
    folder, results = trained
    model = HCOCClassifier.load(folder / "run/model")
    features, labels = table[1].drop(columns="kind").to_numpy(), table[1]["kind"]
    stored = json.loads((folder / "run/metrics.json").read_text())
    for rule in HCOC_RULES:
        probs, nodes_run = model.set_params(evaluation=rule).run(features)
        assert stored[f"{rule}/accuracy"] == pytest.approx(model.score(features, labels))
        assert stored[f"{rule}/log_loss"] == pytest.approx(log_loss(labels, probs))
        assert stored[f"{rule}/nodes_run"] == pytest.approx(nodes_run.mean())
    assert stored["top1_error"] == pytest.approx(1 - stored["restricted/accuracy"])
    assert stored["top1_error"] < 0.4
    assert results.details["tree"][0]["classes"] == sorted(NAMES)
    assert load_run(folder / "run").evaluate().metrics == pytest.approx(results.metrics)


def test_eval_prints_the_rules_and_the_tree(trained, capsys):
    assert main(["eval", "--workdir", str(trained[0] / "run"), "--verbose"]) == 0
    printed = capsys.readouterr().out
    assert all(
        text in printed
        for text in (*HCOC_RULES, "Log-loss", "Nodes run", "Weakness", "Held out", "[red]")
    )


def test_rows_are_answered_from_files_frames_and_arrays(trained, table):
    folder, rows = trained[0], table[1]
    run, features = load_run(folder / "run"), rows.drop(columns="kind").to_numpy()
    from_file = run.predict(folder / "test.csv", threshold=0.95)
    assert [answer.label for answer in from_file] == run.model.predict(features).tolist()
    assert from_file[0].input == f"{folder / 'test.csv'}:2"
    assert all(answer.node_probability > 0.95 for answer in from_file)
    assert any(answer.node.startswith("cluster") for answer in from_file)
    for inputs, first in [(rows.iloc[:, ::-1], "180"), (features, "0"), (features.tolist(), "0")]:
        answers = run.predict(inputs, threshold=0.95)
        assert answers[0].input == first
        assert [dataclasses.astuple(a)[1:] for a in answers] == [
            dataclasses.astuple(a)[1:] for a in from_file
        ]
    for inputs in (rows.drop(columns="x15"), features[:, :15], rows.assign(x15=np.inf)):
        with pytest.raises(InputError, match="column 'x15'"):
            run.predict(inputs)


def test_the_predict_command_writes_a_line_per_row(trained, tmp_path):
    folder, output = trained[0], tmp_path / "answers.csv"
    flags = ["--workdir", str(folder / "run"), "--output", str(output)]
    assert main(["predict", *flags, str(folder / "test.csv"), str(folder / "train.csv")]) == 0
    with open(output, encoding="utf-8-sig") as stream:
        labels = [row["label"] for row in csv.DictReader(stream)]
    assert len(labels) == 240
    assert {"NA", "007"} < set(labels)


def test_a_test_label_is_matched_by_name_or_refused_before_training(
    trained, table, tmp_path, monkeypatch
):
    write_tables(tmp_path, table[0], table[1].replace({"kind": {"no": "No"}}))
    results = train(small_config(tmp_path, evaluation="restricted"), tmp_path / "run")
    assert results.metrics == trained[1].metrics
    write_tables(tmp_path, table[0], table[1].replace({"kind": {"no": "yes"}}))
    monkeypatch.setattr(HCOCClassifier, "fit", None)
    with pytest.raises(InputError, match="training had no 'yes'"):
        train(small_config(tmp_path), tmp_path / "other")
    with pytest.raises(InputError, match="not a run folder"):
        load_run(tmp_path / "other")


def test_digits_by_default_and_on_a_given_taxonomy(tmp_path):
    lines = [f"{'odd' if digit % 2 else 'even'},{digit}" for digit in range(10)]
    (tmp_path / "parity.csv").write_text("\n".join(["parent,child", *lines]))
    config = small_config("")
    config.hierarchy.source = str(tmp_path / "parity.csv")
    results = train(config, tmp_path / "run")
    assert [node["name"] for node in results.details["tree"][1:]] == ["even", "odd"]
    assert results.metrics["top1_error"] < 0.08


def test_on_a_backbones_features(photos, tmp_path, monkeypatch):
    def mean_colour(_, images):
        return images.mean(axis=(1, 2), dtype=np.float32)

    monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(FeatureExtractor, "__call__", mean_colour)
    weights = {"kernel": np.zeros(1)}
    monkeypatch.setattr(
        FeatureExtractor, "_create", lambda *_: nnx.Dict(kernel=nnx.Param(weights["kernel"].copy()))
    )
    config = small_config(photos)
    config.data.images = dataclasses.replace(load_config("hcoc:images").data.images, image_size=16)
    assert train(config, tmp_path / "run").metrics["top1_error"] == 0
    answers = load_run(tmp_path / "run").predict(photos / "val" / "pine")
    assert [answer.label for answer in answers] == ["pine"] * 5
    weights["kernel"] += 1
    with pytest.raises(InputError, match="not the one whose features"):
        load_run(tmp_path / "run").predict(photos / "val" / "pine")


def test_letters_with_narrow_nodes(shared, tmp_path):
    config = load_config("hcoc:narrow")
    config.data.path = str(shared / "data/letter")
    config.model.max_depth, config.model.steps, config.model.weight_decay = 3, 1000, 0.25
    results = train(config, tmp_path / "run")
    risks = [entry["risk"] for entry in results.details["risk"]]
    assert risks[0] > risks[1] > risks[2]
    assert results.metrics["all_subtrees/accuracy"] > 0.82


def test_a_classifier_does_not_replace_the_tree(trained, photos):
    workdir = trained[0] / "run"
    with pytest.raises(InputError, match="task: hcoc there, classification here"):
        train(tiny_classifier(photos), workdir)
    assert load_run(workdir).hierarchy == trained[1].hierarchy
