"""Any model's scores, against several labels per example."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, f1_score

import hierjax as hj
from hierjax.cli import main
from tests.evaluation.predictions.files import IDS, LISTED, csv, score
from tests.evaluation.samples import CLASSES, LINEAGES

RNG = np.random.default_rng(0)
MARKS = RNG.random((60, 6)) < 0.25
MARKS[np.arange(60), RNG.integers(6, size=60)] = True
LOGITS = (3 * MARKS - 2 + RNG.normal(size=(60, 6))).round(2)
LISTS = [np.array(CLASSES)[row].tolist() for row in MARKS]
NODES = [*CLASSES, "animal", "bird", "fish", "plant"]
UNDER = np.array([[node in LINEAGES[name] for node in NODES] for name in CLASSES])
TRUTH, UNIONS = MARKS @ UNDER, 1 - np.exp(np.log(expit(-LOGITS)) @ UNDER)
SCORES = {"p.csv": csv(pd.DataFrame(expit(LOGITS), columns=CLASSES).assign(id=IDS))}
TABLE = pd.DataFrame({"id": IDS, "labels": ["; ".join(row) for row in LISTS]})


def figures(scores, truth=TRUTH, incoherent=0):
    found = {f"{x}_f1": f1_score(truth, scores > 0.5, average=x) for x in ("micro", "macro")}
    auprc = average_precision_score(truth.ravel(), scores.ravel())
    return pytest.approx({"auprc": auprc, **found, "incoherent": incoherent}, abs=1e-5)


def test_the_figures_equal_scikit_learns():
    closed = pd.DataFrame(TRUTH * 1, columns=NODES).assign(id=IDS)
    for labels in (TABLE.sample(frac=1, random_state=0), closed):
        assert score({**SCORES, "y.csv": csv(labels)}).metrics == figures(UNIONS)


def test_logits_are_a_sigmoids_and_a_softmax_is_refused():
    results = score({"p.npy": LOGITS, "y.npy": MARKS}, LISTED)
    assert results.metrics == figures(UNIONS)
    low, high = results.details["intervals"]["auprc"]
    assert low < results.metrics["auprc"] < high < low + 0.1
    with pytest.raises(hj.InputError, match="holds a softmax"):
        score({"p.npy": softmax(LOGITS, axis=1), "y.npy": MARKS}, LISTED)
    with pytest.raises(hj.InputError, match="5 columns for 6 classes"):
        score({"p.npy": LOGITS, "y.npy": MARKS[:, :5]}, LISTED)


def test_a_spoilt_cell_does_not_drop_its_class():
    marks = pd.DataFrame(MARKS * 1, columns=CLASSES).astype(str)
    marks.loc[3, "cod"] = "#N/A"
    with pytest.raises(hj.InputError, match="line 5, column 'cod'"):
        score({**SCORES, "y.csv": csv(marks)})


def test_scores_of_inner_nodes_are_taken_as_given_and_may_be_incoherent():
    scores = pd.DataFrame(UNIONS, columns=NODES)
    scores.loc[:14, "bird"] = 0
    files = {"p.csv": csv(scores), "y.json": LISTS}
    assert score(files).metrics == figures(scores.to_numpy(), incoherent=0.25)
    ends_here = pd.DataFrame(expit(LOGITS), columns=CLASSES).assign(bird=0.0)
    results = score({"p.csv": csv(ends_here), "y.json": LISTS}, "--multilabel classes")
    assert results.metrics == figures(UNIONS)


def test_a_label_without_a_column_counts_as_missed():
    frame = pd.DataFrame(expit(LOGITS), columns=CLASSES).drop(columns="fern")
    results = score({"p.csv": csv(frame), "y.json": LISTS})
    logits = np.where(np.equal(CLASSES, "fern"), -1e3, LOGITS)
    assert results.metrics == figures(1 - np.exp(np.log(expit(-logits)) @ UNDER))
    assert any("no score for fern" in note for note in results.notes)


def test_predict_answers_with_each_most_specific_node(tmp_path):
    rows = [[0.9, 0.8, 0, 0, 0, 0], [0.3, 0, 0, 0.4, 0, 0], [0.1, 0, 0, 0, 0, 0]]
    (tmp_path / "new.csv").write_text(csv(pd.DataFrame(rows, columns=CLASSES)))
    flags = ["--hierarchy=tree.csv", "--multilabel=nodes", "--output=answers.json"]
    assert main(["predict", "new.csv", *flags]) == 0
    answers = json.loads((tmp_path / "answers.json").read_text())
    found = [(x["input"], x["label"], x["node"]) for x in answers]
    assert found[:3] == [("0", "owl", "owl"), ("0", "oak", "oak"), ("1", "crow", "bird")]
    assert [x["node_probability"] for x in answers] == pytest.approx(
        [0.9, 0.8, 0.58, 0.1], abs=1e-4
    )
