"""The options of answers and a revised taxonomy, through the commands."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import hierjax as hj
from hierjax.cli.main import main
from hierjax.evaluation import Results
from hierjax.io.taxonomies.revision import revise
from hierjax.training import load_config, load_run, train
from tests.vectors import NAMES, tiny_head, write_vectors

TAXONOMY = {"bird": ["crow", "sparrow"], "tree": ["oak", "pine"]}
REVISED = {"dark": ["crow", "pine"], "light": ["sparrow", "Quercus", "birch"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("options")
    write_vectors(root / "train.npz", np.repeat(NAMES, [120, 12, 120, 12]))
    write_vectors(root / "val.npz", np.resize([*np.tile(NAMES, 12), "bird"], 450), seed=1)
    write_vectors(root / "new.npz", np.resize(NAMES, 400), seed=2)
    np.save(root / "new.npy", np.load(root / "new.npz")["features"])
    for name, taxonomy in {"taxonomy.json": TAXONOMY, "revised.json": REVISED}.items():
        (root / name).write_text(json.dumps(taxonomy))
    config = tiny_head(root, steps=60, **{"hierarchy.source": root / "taxonomy.json"})
    train(config, root / "run", report=False)
    return root


@pytest.fixture
def predict(trained, monkeypatch, capsys):
    monkeypatch.chdir(trained)

    def rows(*flags, given=("--workdir", "run", "new.npy")):
        assert main(["predict", *given, "--format", "csv", *flags]) == 0
        printed = capsys.readouterr()
        rows.log = printed.err
        return list(csv.DictReader(printed.out.splitlines()))

    return rows


def share_right(rows, taxonomy, labels=None):
    def holds(node, label):
        return node in (label, "root") or label in taxonomy.get(node, ())

    labels = np.resize(NAMES, len(rows)) if labels is None else labels
    pairs = zip(rows, labels, strict=True)
    return np.mean([holds(row["node"], y) or holds(row.get("node_2"), y) for row, y in pairs])


def test_sets_of_listed_nodes_and_the_top_classes_reach_the_file(predict):
    Path("list.txt").write_text("Bird\noak\n")
    flags = "--accuracy 0.9 --balanced --max-nodes 2 --only list.txt --top-k 9"
    rows = [row for index, row in enumerate(predict(*flags.split())) if index % 4 < 3]
    assert [*rows[0]][3:] == [
        *("node", "node_probability", "node_2", "node_2_probability"),
        *("label_2", "label_2_probability", "label_3", "label_3_probability", "unknown", "novelty"),
    ]
    assert NAMES[3] not in {cell for row in rows for cell in row.values()}
    assert 0.87 < share_right(rows, TAXONOMY, np.resize(NAMES[:3], 300)) < 0.995
    assert any(row["node_2"] for row in rows)
    probs = [[float(row[f"{x}probability"]) for x in ("", "label_2_", "label_3_")] for row in rows]
    assert (np.diff(probs) <= 0).all()
    np.testing.assert_allclose(np.sum(probs, axis=1), 1, atol=1e-5)


def test_an_input_unlike_all_others_is_none_of_these(predict, capsys):
    np.save("far.npy", np.full((1, 6), -40.0))
    assert main(["predict", "--workdir", "run", "far.npy"]) == 0
    assert "none of these" in capsys.readouterr().out
    (row,) = predict(given=["--workdir", "run", "far.npy"])
    assert (row["node"], row["unknown"].lower(), row["novelty"]) == ("root", "true", "1.0")


def test_a_revised_taxonomy_is_recalibrated_and_described(predict, capsys):
    command = ["predict", "--workdir", "run", "new.npy", "--hierarchy", "revised.json"]
    assert main(command) == 2
    assert "lacks 1 of the model's classes: 'oak'" in capsys.readouterr().err
    rows = predict(*command[4:], "--rename", "oak=Quercus", "--accuracy", "0.8")
    assert "Renamed: 'oak' to 'Quercus'." in predict.log
    assert "New groups: 'dark', 'light'. Dissolved: 'bird', 'tree'." in predict.log
    labels = np.resize([name.replace("oak", "Quercus") for name in NAMES], 400)
    assert share_right(rows, REVISED, labels) > 0.77
    assert {row["node"] for row in rows} <= {"root", *REVISED, *labels}


@pytest.mark.slow
def test_a_run_is_scored_under_a_revised_taxonomy_beside_its_own_results(predict, without_pages):
    before = Path("run/metrics.json").read_text()
    flags = ["--workdir", "run", "--hierarchy", "revised.json", "--rename", "oak=Quercus"]
    assert main(["eval", *flags]) == 0
    assert Path("run/metrics.json").read_text() == before
    results, data = Results.load("run/other-evaluation"), np.load("val.npz")
    run, is_class = load_run("run"), data["labels"] != "bird"
    probs = run.probabilities(data["features"][is_class])
    is_dark = probs @ np.isin(run.hierarchy.classes, REVISED["dark"]) > 0.5
    expected = np.mean(is_dark == np.isin(data["labels"][is_class], REVISED["dark"]))
    assert results.metrics["level1/accuracy"] == pytest.approx(expected)
    assert "Moved: " in results.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("config", ["table", "hcoc"])
def test_so_is_an_estimator(trained, tmp_path, config):
    data = np.load(trained / "new.npz")
    rows = np.column_stack([data["features"], data["labels"]])
    np.savetxt(tmp_path / "rows.csv", rows, "%s", ",", header="a,b,c,d,e,f,label", comments="")
    flags = {"data.path": tmp_path / "rows.csv", "hierarchy.source": trained / "taxonomy.json"}
    flags |= {"model.steps": 20, "model.weight_decay": 0.1, "model.noise": 0.1}
    flags |= {"model.hidden_layer_sizes": "()" if config == "table" else 4}
    own = load_config(config, [f"--config.{key}={value}" for key, value in flags.items()])
    before = train(own, tmp_path / "run", report=False)
    after = load_run(tmp_path / "run").revised({"all": TAXONOMY["bird"], "oak": [], "pine": []})
    results = after.evaluate()
    assert results.hierarchy == after.hierarchy != before.hierarchy
    assert results.metrics["top1_error"] == before.metrics["top1_error"]


def test_a_revision_follows_groups_by_their_classes():
    old = hj.Hierarchy.from_dict({"a": ["x", "y"], "b": ["z", "w"], "c": ["v"]}, classes="file")
    revision = revise(old, {"top": {"A": ["y", "x"], "b": ["z"]}, "c": ["v", "w", "u"]})
    assert revision.new.classes == old.classes
    assert [revision.new.names[revision.nodes[old.index(x)]] for x in "abcv"] == [
        *("A", "root", "c", "v")
    ]
    assert revision.description == (
        "Renamed: 'a' to 'A'. Moved: 'w' from 'b' to 'c', 'b' from 'root' to 'top', 'A' from "
        "'root' to 'top'. New groups: 'top'. The model has no score for 1 of its classes, such as "
        "'u'."
    )
    marks = np.isin(old.names, ["w", "b", "a", "root"])[None]
    found = np.array(revision.new.names)[revision.label_sets(marks)[0]]
    assert sorted(found) == ["A", "c", "root", "top", "w"]
    with pytest.raises(hj.InputError, match="--rename v=V2"):
        revise(old, {"a": ["x", "y"], "b": ["z", "w", "V2"]})


@pytest.mark.slow
def test_another_models_scores_take_the_options_and_its_embeddings(predict, capsys):
    run, known = load_run("run"), np.load("val.npz")
    for name, features in {"known": known["features"], "asked": np.load("new.npy")}.items():
        np.save(f"{name}.npy", 30 * np.log(run.probabilities(features)))
        np.save(f"{name}-embeddings.npy", features)
    Path("classes.txt").write_text("\n".join(run.hierarchy.classes))
    Path("labels.txt").write_text("\n".join(known["labels"]))
    given = "asked.npy --hierarchy taxonomy.json --classes classes.txt --calibrate-on known.npy"
    given = [*given.split(), "--labels", "labels.txt", "--accuracy", "0.9", "--temperature", "30"]
    rows = predict("--balanced", "--max-nodes", "2", given=given)
    assert 0.88 < share_right(rows, TAXONOMY) < 0.99
    assert main(["predict", *given, "--unseen", "0.2"]) == 2
    assert "only an accuracy below 0.8 can be promised" in capsys.readouterr().err
    flags = "--embeddings asked-embeddings.npy --calibration-embeddings known-embeddings.npy"
    rows = predict("--unseen", "0.2", *flags.split(), given=given)
    # The promise is for the mixture, so the known four fifths may have all of its mistakes.
    assert share_right(rows, TAXONOMY) > 1 - 0.1 / 0.8
    assert all(0 <= float(row["novelty"]) <= 1 for row in rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--only typo.txt", "'crwo'. A misspelt name would rule its class out"),
        ("--only nowhere.txt", "nowhere.txt does not exist"),
        ("--max-nodes 2", "goes with --accuracy"),
        ("--unseen 20", "share from 0 to below 1"),
        ("--top-k 0", "1 or more"),
        ("--rename oak=Quercus", "goes with a revised taxonomy"),
        ("--hierarchy revised.json --rename elm=Ulmus", "OLD=NEW"),
        ("--only typo.txt --output typo.txt", "typo.txt"),
    ],
)
def test_mistakes_are_named(predict, capsys, flags, message):
    Path("typo.txt").write_text("crwo\noak\n")
    assert main(["predict", "--workdir", "run", "new.npy", *flags.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_names_that_the_model_lacks_may_be_skipped(predict):
    Path("wide.csv").write_text("species\nelm\noak\n")
    assert {row["label"] for row in predict("--only", "wide.csv", "--skip-unknown-names")} == {
        "oak"
    }
