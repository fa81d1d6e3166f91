"""What real tools write, and labels laid out as for training."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hierjax import InputError
from hierjax.cli.answer_output import write_answers
from hierjax.cli.main import main
from hierjax.evaluation.predictions import evaluate_predictions
from hierjax.io.predictions.spec import Options
from hierjax.training.answers import Answer, Answers, Named
from tests.evaluation.predictions.files import (
    BEST,
    EXPECTED,
    IDS,
    NAMES,
    SHUFFLED,
    csv,
    score,
)

CORVID = "u1;aves;passeriformes;corvidae"
TAXA = {
    "crow": f"{CORVID};corvus;corone;crow",
    "jay": "u2;aves;passeriformes;corvidae;garrulus;glandarius;jay",
    "fox": "u3;mammalia;carnivora;canidae;vulpes;vulpes;fox",
    "bird": "u4;aves;;;;;bird",
    "blank": "u5;;;;;;blank",
}
UNKNOWN = "u9" + ";no cv result" * 6


def outcomes(results):
    kinds = np.array(["exact", "vague", "wrong"])
    return kinds[np.argmax([results.arrays[f"answers/{kind}"] for kind in kinds], axis=0)].tolist()


@pytest.mark.parametrize("taxonomy", ["its own", "common names"])
def test_speciesnet(taxonomy):
    cases = [
        (TAXA["crow"], "crow", "exact"),
        (TAXA["jay"], "crow", "wrong"),
        (TAXA["bird"], "jay", "vague"),
        (TAXA["bird"], "fox", "wrong"),
        (TAXA["bird"], "bird", "exact"),
        (f"{CORVID.replace('u1', 'u7')};;;corvidae family", "jay", "vague"),
        (TAXA["blank"], "fox", "wrong"),
        ("u8;;;;;;animal", "fox", "vague"),
        (UNKNOWN, "fox", "vague"),
    ]
    boxes = {"detections": [{"label": "animal", "conf": 0.9, "bbox": [0, 0, 1, 1]}]}
    entries = [{"prediction": taxon, "prediction_score": 0.7, **boxes} for taxon, *_ in cases]
    entries[0]["failures"] = ["GEOLOCATION"]
    entries += [{"failures": ["CLASSIFIER"]}, {"failures": ["CLASSIFIER"], "prediction": UNKNOWN}]
    truth = [label for _, label, _ in cases] + ["fox", "fox"]
    files = {
        "p.json": {
            "predictions": [{"filepath": f"/x/{i}.jpg", **e} for i, e in enumerate(entries)]
        },
        "y.json": {f"{i}.jpg": label for i, label in enumerate(truth)},
        "its own": "\n".join(TAXA.values()),
        "common names": "parent,child\naves,corvidae\ncorvidae,crow\ncorvidae,jay\nmammalia,fox",
    }
    if taxonomy == "common names":
        files[taxonomy] += "\naves,bird\nnothing,blank"
    files["taxa.txt"] = files[taxonomy]
    results = score(files, "--hierarchy taxa.txt")
    assert outcomes(results) == [outcome for *_, outcome in cases]
    assert "Left out 2 of 11 examples, on which the model failed" in " ".join(results.notes)


@pytest.mark.parametrize("is_asked", [False, True])
def test_speciesnets_classifier_alone_is_a_ranking(is_asked):
    entry = {"classifications": {"classes": [TAXA["jay"], TAXA["crow"]], "scores": [0.6, 0.3]}}
    entry |= {"prediction": TAXA["fox"]} if is_asked else {}
    files = {
        "p.json": {"predictions": [{"filepath": "a.jpg", **entry}]},
        "y.json": {"instances": [{"filepath": "a.jpg", "label": TAXA["crow"]}]},
        "taxa.txt": "\n".join(TAXA.values()),
    }
    column = "--prediction-column classifications.classes" if is_asked else ""
    metrics = score(files, f"--hierarchy taxa.txt {column}").metrics
    assert metrics["distance@2"] == metrics["distance@1"] / 2 > 0


def test_speciesnets_taxa_that_the_taxonomy_lacks(caplog):
    caplog.set_level("INFO", "hierjax")
    files = {
        "p.json": {"predictions": [{"filepath": "a.jpg", "prediction": TAXA["crow"]}]},
        "y.json": {"a.jpg": "corvidae"},
        "families.csv": "class,family\naves,corvidae\naves,paridae\nmammalia,canidae",
        "few.txt": "\n".join(taxon for name, taxon in TAXA.items() if name != "crow"),
    }
    assert outcomes(score(files, "--hierarchy families.csv")) == ["exact"]
    assert "'crow' as 'corvidae'" in caplog.text
    # To take the crow for "some corvid" would make a mistake true.
    files["y.json"] = {"a.jpg": "jay"}
    with pytest.raises(InputError, match="add these to yours") as refusal:
        score(files, "--hierarchy few.txt")
    files["few.txt"] += "\n" + str(refusal.value).splitlines()[-1].strip()
    assert outcomes(score(files, "--hierarchy few.txt")) == ["wrong"]


def test_ultralytics_text_file_for_each_image(tmp_path, without_pages):
    (tmp_path / "run/labels").mkdir(parents=True)
    for image, best in zip(IDS, BEST, strict=True):
        other = "oak" if best == "owl" else "owl"
        (tmp_path / "run/labels" / image).with_suffix(".txt").write_text(
            f"0.50 {best}\n0.50 {other}\n"
        )
    SHUFFLED.to_csv("y.csv", index=False)
    flags = ["--predictions=run", "--labels=y.csv", "--hierarchy=tree.csv", "--output=out"]
    assert main(["eval", *flags]) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["top1_error"] == pytest.approx(EXPECTED["top1_error"])
    assert "distance@2" in metrics


def test_shards_whose_names_sort_unlike_their_numbers(tmp_path):
    (tmp_path / "val").mkdir()
    for number, name in [(2, "owl"), (10, "cod")]:
        np.savez(f"val/{number}.npz", images=np.zeros((1, 2, 2), np.uint8), labels=[name])
    (tmp_path / "p.txt").write_text("owl\ncod")
    with pytest.raises(InputError, match="Pad the numbers"):
        evaluate_predictions(["p.txt"], Options("val", "tree.csv"))
    (tmp_path / "val/2.npz").rename("val/02.npz")
    (results,) = evaluate_predictions(["p.txt"], Options("val", "tree.csv"))
    assert results.metrics["top1_error"] == 0


def test_pybioclips_lowest_rank_is_scored():
    header = "file_name,kingdom,class,genus,species_epithet,species,common_name,score"
    rows = ["a.jpg,animal,bird,Strix,aluco,owl,,0.2", "a.jpg,animal,bird,Corvus,corone,crow,,0.7"]
    rows += ["b.jpg,animal,fish,Gadus,morhua,cod,,0.9", "b.jpg,animal,bird,Strix,aluco,owl,,0.1"]
    files = {"p.csv": "\n".join([header, *rows]), "y.csv": "file,label\nb.jpg,cod\na.jpg,owl"}
    assert score(files).arrays["distance@1"].tolist() == [0, 1]


@pytest.mark.parametrize("form", ["csv", "xlsx", "json"])
def test_the_output_of_predict(form):
    more = {"novelty": 0.25, "other_labels": (Named(BEST[0], 0.3),) * 2}
    answers = [
        Answer(f"new/{i}", x, 0.4, "root", 1.0, **more) for i, x in zip(IDS, BEST, strict=True)
    ]
    batches = map(Answers.of, (answers[:2], answers[2:]))
    write_answers(batches, form, f"out.{form}", has_boxes=False)
    SHUFFLED.to_csv("y.csv", index=False)
    for column, key, value in [
        (None, "top1_error", EXPECTED["top1_error"]),
        ("node", "answers/vague", 1),
    ]:
        options = Options("y.csv", "tree.csv", prediction_column=column and [column])
        assert evaluate_predictions([f"out.{form}"], options)[0].metrics[key] == value


@pytest.mark.parametrize("name", ["p.csv", "p.xlsx", "p.json"])
def test_an_input_that_predict_could_not_read_is_counted(name):
    frame = pd.DataFrame(
        [
            ["a.jpg", None, None, None, None, "not an image"],
            ["b.jpg", "owl", 0.9, "owl", 0.9, None],
        ],
        columns=["input", "label", "probability", "node", "node_probability", "error"],
    )
    content = {"p.csv": csv(frame), "p.xlsx": frame, "p.json": frame.to_json(orient="records")}
    results = score({name: content[name], "y.csv": "file,label\na.jpg,cod\nb.jpg,owl"})
    assert results.metrics["top1_error"] == 0
    assert "Left out 1 of 2 examples, on which the model failed" in results.notes[1]


def test_predicts_answers_for_a_table_pair_by_line():
    answers = (
        "input,label,probability,node,node_probability\ny.csv:4,oak,1,oak,1\ny.csv:2,owl,1,owl,1"
    )
    results = score({"p.csv": answers, "y.csv": "size,label\n7,owl\n9,cod\n8,oak"}, "--subset")
    assert results.arrays["indices"].tolist() == [0, 2]
    assert results.metrics["top1_error"] == 0


@pytest.mark.parametrize("labels", ["data", "data/val", "lists/val", "val.json", "val.txt"])
def test_labels_may_be_laid_out_as_for_training(tmp_path, labels):
    # Each class numbers its images anew, so only the folder tells them apart.
    paths = [f"{name}/{list(NAMES[:row]).count(name)}.png" for row, name in enumerate(NAMES)]
    for path in [*(f"val/{path}" for path in paths), "train/owl/0.png"]:
        (tmp_path / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / "data" / path)
    (tmp_path / "lists/val").mkdir(parents=True)
    for name in set(NAMES):
        own = [path for path in paths if path.startswith(name)]
        (tmp_path / f"lists/val/{name}.txt").write_text("\n".join(own))
    (tmp_path / "val.txt").write_text("\n".join(sorted(paths)))
    challenge = {
        "images": [{"id": row, "file_name": path} for row, path in enumerate(paths)],
        "annotations": [{"image_id": row, "category_id": name} for row, name in enumerate(NAMES)],
        "categories": [{"id": name, "name": name} for name in set(NAMES)],
    }
    (tmp_path / "val.json").write_text(json.dumps(challenge))
    files = [f"C:\\photos\\{path}".replace("/", "\\") for path in paths]
    pd.DataFrame({"path": files, "pred": BEST}).to_csv("p.csv", index=False)
    (results,) = evaluate_predictions(["p.csv"], Options(labels, "tree.csv"))
    assert results.metrics["mistake_severity"] == pytest.approx(EXPECTED["mistake_severity"])
    assert ("thumbnails" in results.arrays) == labels.startswith("data")


def test_imagenets_classes_may_go_by_all_their_words():
    names = ["tench, Tinca tinca", "goldfish, Carassius auratus"]
    files = {"p.npy": np.array([[2.0, 1], [3, 1]]), "y.txt": "\n".join(names)}
    results = score(
        files | {"words.txt": files["y.txt"]}, "--hierarchy imagenet --classes words.txt"
    )
    assert results.arrays["top1_error"].tolist() == [0, 1]


PUBLISHED = {
    "alexnet": ["0.43482", "9.9319", "8.1727", "7.0084"],
    "resnet18": ["0.30242", "9.7486", "7.7297", "6.6446"],
    "resnet50": ["0.23870", "9.6496", "7.5995", "6.4419"],
}


def test_three_models_top_five_on_imagenet(shared, tmp_path, monkeypatch, without_pages):
    monkeypatch.chdir(shared / "data/imagenet-top5")
    # The printed differences take longer to resample than the files to score.
    monkeypatch.setattr("hierjax.report.print_results", lambda named, verbose: None)
    flags = ["--labels=labels.npy", "--classes=classes.txt", "--hierarchy=tree.csv"]
    files = [f"{model}.npy" for model in PUBLISHED]
    assert main(["eval", "--predictions", *files, *flags, f"--output={tmp_path}"]) == 0
    for model, figures in PUBLISHED.items():
        metrics = json.loads((tmp_path / model / "metrics.json").read_text())
        rest = (metrics[key] for key in ("mistake_severity", "distance@5", "lca_distance"))
        assert [f"{metrics['top1_error']:.5f}", *(f"{value:.4f}" for value in rest)] == figures


CASES = {
    "../files/topk_cells.csv": ("../files/labels.csv", "../files/taxonomy.csv", [1, 1]),
    "two_ids.csv": ("two_ids_labels.csv", "taxonomy.csv", [1, 1]),
    "ranked.csv": ("labels.txt", "taxonomy.csv", [1, 1]),
    "scores.csv": ("scores_labels.csv", "taxonomy.csv", [1, 1]),
    "percent_zero_row.csv": ("labels.txt", "taxonomy.csv", [1, 0]),
    "percent_signs.csv": ("labels.txt", "taxonomy.csv", [1, 1]),
    "decimal_commas.csv": ("labels.txt", "taxonomy.csv", [1, 1]),
    "rows_per_rank.csv": (
        "rows_per_rank_labels.csv",
        "rows_per_rank_taxonomy.csv",
        [2 / 3, 2 / 3, 1],
    ),
    "camera_trap.json": ("camera_trap_labels.csv", "camera_trap_taxonomy.txt", [0.5] * 4),
}


@pytest.mark.parametrize("name", CASES)
def test_files_that_were_once_misread(shared, monkeypatch, name):
    monkeypatch.chdir(shared / "cases/predictions")
    labels, taxonomy, accuracies = CASES[name]
    (results,) = evaluate_predictions([name], Options(labels, taxonomy))
    levels = range(len(results.hierarchy.levels))
    assert [results.metrics[f"level{level}/accuracy"] for level in levels] == accuracies
