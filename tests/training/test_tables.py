"""The table config, and the example of segmentation."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hierjax import InputError
from hierjax.cli import main
from hierjax.training import load_config, load_run, train
from hierjax.training.tasks.tables import TableTask
from tests.estimators.problems import GROUP_OF, SETTLED, TAXONOMY, animals, tagged


def config_for(path, *flags, source=""):
    settled = [f"--config.model.{name}={value}" for name, value in SETTLED.items()]
    paths = [f"--config.data.path={path}", f"--config.hierarchy.source={source}"]
    return load_config("table", [*paths, *settled, *flags])


def test_a_folder_of_tables_as_they_come(tmp_path):
    features, labels = animals(400)
    frame = pd.DataFrame(features[:, 3:].round(2)).add_prefix("x").mask(lambda x: x > 1.9)
    frame.insert(0, "kind", labels)
    frame["home"] = [{"bird": "sky", "fish": "sea"}.get(GROUP_OF[name]) for name in labels]
    rows = frame[:200].query("kind != 'oak'")
    rows.replace({"kind": {"crow": "bird"}}).head(20).to_csv(tmp_path / "val.csv", index=False)
    rows[20:].to_excel(tmp_path / "train.xlsx", index=False)
    frame[200:].iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False, sep=";", decimal=",")
    (source := tmp_path / "tree.json").write_text(json.dumps(TAXONOMY))
    results = train(config_for(tmp_path, source=source), tmp_path / "run", report=False)
    assert results.metrics["level1/accuracy"] > 0.97
    assert "No training row has the label oak." in results.notes

    source.unlink()  # The run stands without it.
    run = load_run(tmp_path / "run")
    assert run.evaluate().metrics == pytest.approx(results.metrics, nan_ok=True)
    for inputs in (tmp_path / "test.csv", frame[200:]):
        predicted = [answer.label for answer in run.predict(inputs)]
        errors = (predicted != labels[200:])[labels[200:] != "oak"]
        assert errors.mean() == pytest.approx(results.metrics["top1_error"])
    with pytest.raises(InputError, match="different run"):
        train(config_for(tmp_path, "--config.model.noise=1", source=source), tmp_path / "run")


def test_an_arff_file_with_several_labels_all_the_way(tmp_path, capsys):
    features, lists = tagged()
    edges = [f"root/{x}" for x in TAXONOMY] + [f"{group}/{x}" for x, group in GROUP_OF.items()]
    lines = ["@relation pets", *(f"@attribute x{k} numeric" for k in range(7))]
    lines += [f"@attribute class hierarchical {','.join(edges)}", "@data"]
    lines += [",".join([*map(str, x), "@".join(y)]) for x, y in zip(features, lists, strict=True)]
    (path := tmp_path / "pets.arff").write_text("\n".join(lines))
    results = train(config_for(path, "--config.model.learning_rate=0.1"), tmp_path / "run")
    assert (results.kind, results.metrics["incoherent"]) == ("multilabel", 0)
    assert results.metrics["auprc"] > 0.95
    assert "Incoherent" in (tmp_path / "run/report.html").read_text()
    answers = load_run(tmp_path / "run").predict([[3, -1, -1, -1, -1, -1, 2]])
    assert sorted(answer.node for answer in answers) == ["cod", "plant"]
    flags = [f"--config.data.path={path}", f"--workdir={tmp_path / 'other'}"]
    assert main(["train", "--config=hcoc", *flags]) == 2
    assert "--config table" in capsys.readouterr().err


def test_a_table_with_a_column_per_level_is_its_own_taxonomy(tmp_path):
    features, labels = animals(300)
    frame = pd.DataFrame(features.round(2)).add_prefix("x")
    frame["day"] = pd.date_range("2024-01-01", periods=30).strftime("%d.%m.%Y").tolist() * 10
    frame["group"] = [GROUP_OF[name] for name in labels]
    frame["kind"] = np.where(np.isin(labels, ["crow", "cod"]), "other", labels)
    frame.to_parquet(path := tmp_path / "animals.parquet")
    config = config_for(path, "--config.hierarchy.columns=group,kind", source=path)
    results = train(config, tmp_path / "run", report=False)
    run = load_run(tmp_path / "run")
    assert {"other (bird)", "other (fish)", "owl"} < set(run.hierarchy.classes)
    assert run.model.classes_.tolist() == list(run.hierarchy.classes)
    assert not {"group", "kind"} & set(run.model.feature_names_in_)
    assert results.metrics["level0/accuracy"] > 0.8
    assert run.evaluate().metrics == pytest.approx(results.metrics, nan_ok=True)
    assert train(config, tmp_path / "run", report=False).metrics == run.evaluate().metrics

    frame[:5].to_csv(tmp_path / "new.csv", index=False)  # Alone, its dates are ambiguous.
    for inputs in (tmp_path / "new.csv", frame[:5]):
        np.testing.assert_allclose(run.probabilities(inputs), run.probabilities(path)[:5], 1e-5)


def test_the_weights_of_an_arff_file_count_in_training(tmp_path):
    lines = ["@attribute x numeric", "@attribute kind {owl,cod}", "@data"]
    (path := tmp_path / "t.arff").write_text("\n".join([*lines, *["0,owl,{3}", "0,cod"] * 20]))
    config = config_for(path, "--config.data.eval_split=train", "--config.model.learning_rate=0.05")
    assert TableTask(config).fit().predict_proba([[0]])[0, 1] == pytest.approx(0.75, abs=0.03)


@pytest.mark.slow
def test_the_segmentation_example_learns_colours(tmp_path):
    rng, colours = np.random.default_rng(0), 255 * np.eye(3, dtype=np.uint8)
    for split, count in (("train", 8), ("val", 4)):
        for folder in ("images", "masks"):
            (tmp_path / split / folder).mkdir(parents=True)
        for number in range(count):
            mask = np.roll([[0, 1], [2, rng.integers(3)]], number).repeat(8, 0).repeat(8, 1)
            Image.fromarray(colours[mask]).save(tmp_path / split / f"images/{number}.png")
            mask[0] = 255
            Image.fromarray(mask.astype(np.uint8)).save(tmp_path / split / f"masks/{number}.png")
    (tmp_path / "classes.txt").write_text("red\ngreen\nblue\n")
    (tmp_path / "tree.csv").write_text("parent,child\nwarm,red\ncold,green\ncold,blue\n")
    flags = [f"--config.data.path={tmp_path}", f"--config.hierarchy.source={tmp_path / 'tree.csv'}"]
    config = load_config("segmentation", [*flags, "--config.steps=40"])
    metrics = train(config, tmp_path / "run", report=False).metrics
    assert min(metrics["level0/mIoU"], metrics["level1/mIoU"]) > 0.7
