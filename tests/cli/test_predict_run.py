"""From a folder of photos, through training, to the command's answers."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import hierjax as hj
from hierjax.cli.main import main
from hierjax.training import load_run, train
from hierjax.training.tasks.classification import ClassificationTask
from tests.photos import tiny_classifier, write_photos

PARENTS = {"crow": "g1", "sparrow": "g1", "oak": "g2", "pine": "g2"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = write_photos(tmp_path_factory.mktemp("photos"))
    rows = ["id,parent_id,name", "g0,,life", "g1,g0,bird", "g2,g0,tree"]
    rows += [f"{name},{parent},{name}" for name, parent in PARENTS.items()]
    (root / "taxonomy.csv").write_text("\n".join(rows))
    results = train(tiny_classifier(root, steps=40, checkpoint_every=40), root / "run")
    return root, results


def test_the_answers_are_those_that_the_run_was_scored_on(photos, capsys):
    root, results = photos
    command = ["predict", "--workdir", str(root / "run"), str(root / "val")]
    assert main([*command, "--format", "json", "--threshold", "0.6"]) == 0
    records = json.loads(capsys.readouterr().out)
    files = sorted(map(str, root.glob("val/*/*.png")))
    assert sorted(record["input"] for record in records) == files

    wrong = sum(record["input"].split("/")[-2] != record["label"] for record in records)
    assert wrong / len(files) == pytest.approx(results.metrics["top1_error"])
    assert wrong < len(files) / 2
    for record in records:
        assert record["node_probability"] > 0.6
        assert (record["node"] == record["label"]) == (record["probability"] > 0.6)

    assert main([*command, "--threshold", "1"]) == 0
    rows = capsys.readouterr().out.splitlines()[-len(files) :]
    assert {row.split()[-2] for row in rows} == {"life"}  # The novelty comes last.


def test_the_ranking_and_the_settings_reach_the_run(photos, capsys, monkeypatch):
    # Crow is the most probable class, but the trees together are likelier than the birds.
    probs = jnp.array([[0.4, 0.35, 0.25, 0.0]])
    monkeypatch.setattr(ClassificationTask, "_probabilities", lambda *_: probs)
    image = next((photos[0] / "val").rglob("*.png"))
    command = ["predict", "--workdir", str(photos[0] / "run"), str(image), "--format", "json"]
    for rank_by, label in [("score", "crow"), ("expected_distance", "oak")]:
        assert main([*command, "--rank-by", rank_by]) == 0
        assert json.loads(capsys.readouterr().out)[0]["label"] == label
    assert main([*command, "--config.model.widths=4"]) == 2
    assert "of another model" in capsys.readouterr().err


def test_an_accuracy_is_calibrated_on_the_runs_saved_evaluation(photos, monkeypatch):
    root, results = photos
    run, files = load_run(root / "run"), results.arrays["ids"].tolist()
    assert [file.split("/")[-2] for file in files] == [
        run.hierarchy.names[label] for label in results.arrays["labels"]
    ]
    probs, labels = run.probabilities([root / file for file in files]), results.arrays["labels"]
    threshold = hj.calibrate_threshold(probs, labels, run.hierarchy, 0.9)
    softer = run.evaluate(temperature=2).arrays["confidence"]
    np.testing.assert_allclose(softer, probs.max(1) ** 0.5 / np.sqrt(probs).sum(1), rtol=1e-4)

    monkeypatch.setattr(type(run.predictor), "evaluate", None)
    new = sorted(root.glob("train/*/*.png"))
    assert run.predict(new, accuracy=0.9) == run.predict(new, threshold=threshold)


def test_an_unreadable_image_is_named(photos, tmp_path, capsys):
    (tmp_path / "broken.jpg").write_text("not a picture")
    assert main(["predict", "--workdir", str(photos[0] / "run"), str(tmp_path / "broken.jpg")]) == 2
    assert "broken.jpg" in capsys.readouterr().err
