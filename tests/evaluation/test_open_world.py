"""The metrics of known, unseen and foreign inputs, and where unseen labels belong."""

import json

import networkx as nx
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import hierjax as hj
from hierjax.cli.main import main
from hierjax.evaluation.open_world import detection_metrics, outcomes
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.taxonomies.unseen import place_labels, withheld_labels
from tests import plain
from tests.clusters import NAMES, TAXONOMY, WHOLE


def test_outcomes_follow_their_definitions():
    tree, random = plain.random_hierarchy(0), np.random.default_rng(0)
    nodes, labels = random.integers(tree.num_nodes, size=(2, 2000))
    graph, found = nx.Graph(tree.edges.tolist()), outcomes(nodes, labels, labels >= 24, tree)
    for kind, truths in {"known": range(24), "unseen": range(25, tree.num_nodes)}.items():
        pairs = [(a, b) for a, b in zip(nodes, labels, strict=True) if b in truths]
        hits = np.mean([a == b for a, b in pairs])
        holding = np.mean([a in plain.ancestors(tree, b) for a, b in pairs])
        edges = [[nx.shortest_path_length(graph, a, b) for a, b in pairs if b == x] for x in truths]
        names = ("exact" if kind == "known" else "placed", "vague", "wrong", "distance")
        expected = [hits, holding - hits, 1 - holding, np.mean([*map(np.mean, edges)])]
        assert [found[f"{kind}/{name}"] for name in names] == pytest.approx(expected)
    assert found["foreign/wrong"] == pytest.approx(np.mean(nodes[labels == 24] != 24))


def test_auroc_and_fpr_equal_those_of_scikit_learn():
    random = np.random.default_rng(0)
    known, new = random.normal(0, 1, 333).round(1), random.normal(1, 1, 200).round(1)
    is_known, scores = np.arange(533) < 333, -np.append(known, new)
    fpr, tpr, _ = roc_curve(is_known, scores, drop_intermediate=False)
    expected = {"auroc": roc_auc_score(is_known, scores), "fpr95": fpr[np.argmax(tpr >= 0.95)]}
    assert detection_metrics(known, new) == pytest.approx(expected)


def test_an_unseen_label_belongs_at_its_lowest_known_ancestor():
    forest = {
        "bird": {"gull": ["mew", "ivory", "ross"], "owl": ["barn"], "crow": ["rook", "raven"]}
    }
    source = TaxonomySource(forest | {"fish": ["cod"]})
    hierarchy = source.load(["mew", "ivory", "crow"])
    labels = ["mew", "ross", "barn", "cod", "None of these", "gull", "rook"]
    nodes, is_unseen = place_labels(labels, hierarchy, lambda: source)
    expected = ["mew", "gull", "bird", "bird", "bird", "gull", "crow"]
    assert [hierarchy.names[node] for node in nodes] == expected
    assert is_unseen.tolist() == [False, True, True, True, True, False, False]
    with pytest.raises(hj.InputError, match=r"Neither training nor the taxonomy has 'meww'.*'mew'"):
        place_labels(["meww"], hierarchy, lambda: source)
    moved = TaxonomySource({"gull": ["mew", "ross"], "other": ["ivory", "crow"]})
    with pytest.raises(hj.InputError, match="no longer groups"):
        place_labels(["ross"], hierarchy, lambda: moved)


def test_withholding_takes_a_share_or_names():
    source, names = TaxonomySource(WHOLE), [*NAMES.tolist(), "family0", "order0"]
    first, again, other = (withheld_labels(0.25, names[:24], source, seed) for seed in (0, 0, 1))
    assert first.sum() == other.sum() == 6
    assert (first == again).all()
    assert (first != other).any()
    assert (withheld_labels(0.25, names[23::-1], source, 0)[::-1] == first).all()
    named = withheld_labels("family0, class23", names, source, 0)
    assert np.flatnonzero(named).tolist() == [0, 1, 2, 3, 23, 24]
    with pytest.raises(hj.InputError, match="two classes or more"):
        withheld_labels(0.99, names, source, 0)


@pytest.mark.parametrize("has_scores", [False, True])
def test_another_model_is_scored_on_classes_that_it_lacks(has_scores, tmp_path, capsys):
    classes = NAMES[1:]
    (tmp_path / "taxonomy.csv").write_text(TAXONOMY)
    (tmp_path / "classes.txt").write_text("\n".join(classes))
    labels = [*classes, *classes, *["class00"] * 4]
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    answers = [*classes, *classes, "class01", "family0", "family0", "order0"]
    file = tmp_path / ("scores.npy" if has_scores else "answers.txt")
    if has_scores:
        probs = np.array([plain.under(WHOLE, WHOLE.index(name))[1:] for name in answers]) + 1e-4
        np.save(file, probs / probs.sum(1, keepdims=True))
    else:
        file.write_text("\n".join(answers))
    files = {"labels": "labels.txt", "classes": "classes.txt", "hierarchy": "taxonomy.csv"}
    flags = [f"--{flag}={tmp_path / name}" for flag, name in (files | {"output": "out"}).items()]
    assert main(["eval", f"--predictions={file}", *flags]) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    way = "open_world/confident_node/" if has_scores else "open_world/answers/"
    found = [metrics[f"{way}unseen/{name}"] for name in ("placed", "vague", "wrong")]
    assert (found, metrics["top1_error"]) == ([0.5, 0.25, 0.25], 0)
    placed = metrics["open_world/unseen/placed"] if has_scores else 0.5
    assert f"closest known group for {placed:.1%}" in " ".join(capsys.readouterr().out.split())
    assert main(["eval", f"--predictions={file}", *flags[:-1], "--verbose"]) == 0
    assert "Known, unseen and foreign inputs" in capsys.readouterr().out
