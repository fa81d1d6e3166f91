"""A run's saved probabilities, and its classes' training counts."""

import numpy as np
import pandas
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from hierjax.cli import main
from hierjax.evaluation import Results
from hierjax.training import load_config, load_run, train
from tests.vectors import NAMES, tiny_head, write_splits, write_vectors

LABELS = np.repeat(NAMES, [150, 60, 30, 10])


@pytest.mark.usefixtures("without_pages")
def test_a_run_saves_probabilities_and_counts_what_it_trained_on(tmp_path):
    write_vectors(write_splits(tmp_path) / "train.npz", LABELS, seed=5)
    config = tiny_head(tmp_path, save_probabilities=True, **{"data.eval_split": "holdout"})
    config.metrics = {"auroc": lambda p, y, h: roc_auc_score(y, p, multi_class="ovr")}
    results = train(config, tmp_path / "run")
    file, run = tmp_path / "run/evaluation/probabilities.npz", load_run(tmp_path / "run", config)
    saved, features = np.load(file), np.load(tmp_path / "train.npz")["features"]
    np.testing.assert_allclose(saved["probs"], run.probabilities(features[saved["ids"]]), atol=1e-5)
    assert saved["labels"].tolist() == LABELS[saved["ids"]].tolist()
    ids = [saved["classes"].tolist().index(name) for name in saved["labels"]]
    assert results.metrics["auroc"] == roc_auc_score(ids, saved["probs"], multi_class="ovr")
    files = [f"--predictions={file}", f"--labels={file}", f"--hierarchy={tmp_path}/taxonomy.csv"]
    assert main(["eval", *files, f"--output={tmp_path}/again"]) == 0
    assert Results.load(tmp_path / "again").metrics["macro_f1"] == results.metrics["macro_f1"]

    counts = [np.sum(np.delete(LABELS, saved["ids"]) == name) for name in saved["classes"]]
    table = pandas.read_csv(tmp_path / "run/evaluation/classes.csv")
    assert table["training_examples"].tolist() == counts
    tested = load_run(tmp_path / "run", config, overrides=["--config.data.eval_split=test"])
    assert tested.evaluate().arrays["training_counts"].tolist() == counts

    config.save_probabilities = False
    train(config, tmp_path / "run", report=False)
    assert not file.exists()


@pytest.mark.usefixtures("without_pages")
@pytest.mark.parametrize("name", ["table", pytest.param("hcoc", marks=pytest.mark.slow)])
def test_a_table_run_has_head_middle_and_tail(name, tmp_path):
    rows = np.random.default_rng(0).normal(LABELS[:, None] == NAMES, 0.6)
    pandas.DataFrame(rows, columns=[*"abcd"]).assign(label=LABELS).to_csv(
        tmp_path / "rows.csv", index=False
    )
    results = train(load_config(name, [f"--config.data.path={tmp_path}/rows.csv"]), tmp_path / "r")
    arrays, classes = results.arrays, results.hierarchy.classes
    trained = np.delete(LABELS, arrays["ids"])
    assert arrays["training_counts"].tolist() == [np.sum(trained == name) for name in classes]
    for band, names in {"head": NAMES[:1], "middle": NAMES[1:3], "tail": NAMES[3:]}.items():
        members = [classes.index(name) for name in names]
        recall = recall_score(
            arrays["labels"], arrays["predicted"], labels=members, average="macro"
        )
        assert results.metrics[f"{band}/accuracy"] == pytest.approx(recall)
