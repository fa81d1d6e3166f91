import csv
import dataclasses
import shutil

import numpy as np
import pandas
import pytest

from hierjax import Hierarchy
from hierjax.cli.main import main
from hierjax.estimators.vmapped_training import Fitter
from hierjax.hierarchy.matching import NO_LABEL
from hierjax.training import load_config, load_run, train
from hierjax.training.review.folds import FOLDS, Folds, draw_folds
from hierjax.training.review.ranking import rank_examples
from tests.photos import TAXONOMY, tiny_classifier, write_class_folders
from tests.texts import letter_texts, write_letter_encoder, write_table, write_taxonomy
from tests.training.processes import final_state
from tests.vectors import NAMES, tiny_head, write_vectors

pytestmark = pytest.mark.usefixtures("without_pages")

TREE = Hierarchy.from_dict({"bird": ["crow", "sparrow"], "tree": ["oak", "pine"]}, classes="file")


def review(workdir, *flags, output="review.csv"):
    path = workdir.parent / output
    assert main(["review", "--workdir", str(workdir), "--output", str(path), *flags]) == 0
    with open(path, newline="") as file:
        return list(csv.DictReader(file)), path.with_suffix(".html").read_text()


def test_the_order_of_findings_and_their_suggestions():
    cases = {  # The label, and the probabilities of crow, sparrow, oak and pine.
        "near": ("crow", [1e-6, 1, 1e-6, 1e-6]),
        "far": ("crow", [1e-4, 1e-4, 1, 1e-4]),
        "wrong group": ("bird", [1e-3, 1e-3, 1e-3, 1]),
        "hard": ("oak", [0.01, 0.01, 0.38, 0.6]),
        "likely crow": ("bird", [0.7, 0.3, 1e-3, 1e-3]),
        "sure sparrow": ("bird", [0.01, 1, 0.01, 0.01]),
        "some tree": (None, [0.1, 0.1, 0.4, 0.4]),
        "sure pine": (None, [0.01, 0.01, 0.01, 1]),
        "anything": (None, [1, 1, 1, 1]),
        "alone": ("pine", [1, 1e-6, 1e-6, 1e-6]),
    }
    rng = np.random.default_rng(0)
    calibrated = rng.dirichlet([0.1] * 4, 2000) + 1e-9
    drawn = (calibrated.cumsum(axis=1) < rng.random((2000, 1))).sum(axis=1)
    drawn[:100] = (drawn[:100] + rng.integers(1, 4, 100)) % 4
    labels = np.append([-1 if x is None else TREE.index(x) for x, _ in cases.values()], drawn)
    logits = np.log(np.concatenate([[probs for _, probs in cases.values()], calibrated])) / 2
    is_judged = (labels >= 0) & (np.arange(len(labels)) != [*cases].index("alone"))
    findings = rank_examples(logits.__getitem__, labels, is_judged, TREE).findings
    assert [
        ([*cases][x.example], x.reason, TREE.names[x.suggestion], x.distance)
        for x in findings
        if x.example < len(cases)
    ] == [
        ("far", "probably wrong", "oak", 2),
        ("wrong group", "probably wrong", "pine", 2),
        ("near", "probably wrong", "sparrow", 1),
        ("sure sparrow", "coarse", "sparrow", 0),
        ("likely crow", "coarse", "crow", 0),
        ("sure pine", "missing", "pine", 0),
        ("some tree", "missing", "tree", 0),
    ]
    (crow,) = (x for x in findings if x.example == [*cases].index("likely crow"))
    assert crow.probability == pytest.approx(0.7, abs=0.03)  # The scale of 2 was found.


def test_folds_hold_whole_groups_and_share_each_class_evenly():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 300, 1000)
    labels = groups % 7 - 1
    folds = draw_folds(labels, groups, 0)
    assert pandas.Series(folds).groupby(groups).nunique().max() == 1
    counts = pandas.crosstab(labels, folds, groups, aggfunc="nunique").to_numpy()
    assert counts.shape == (7, FOLDS)
    assert np.ptp(counts, axis=1).max() <= 1


def test_no_network_sees_an_example_or_its_copies_and_all_train_at_once(monkeypatch):
    """The labels are random, so only learning them by heart could predict them."""
    rng, ensembles, original = np.random.default_rng(0), [], Fitter.train
    monkeypatch.setattr(
        Fitter, "train", lambda self, x, how: ensembles.append(len(x)) or original(self, x, how)
    )
    groups = np.repeat(np.arange(30), 3)
    features = rng.normal(size=(30, 128)).astype("f4")[groups]
    labels = np.append(rng.integers(0, 3, 29), 3)[groups]

    def accuracy(groups):
        folds = Folds.train(features, labels, groups, TREE, 0)
        return (folds.logits(np.arange(90)).argmax(axis=1) == labels).mean(), folds.is_judged

    kept_together, is_judged = accuracy(groups)
    assert kept_together < 0.6 < 0.9 < accuracy(np.arange(90))[0]
    assert (is_judged == (labels != 3)).all()
    assert ensembles == [FOLDS, FOLDS]


@pytest.fixture(scope="module")
def flipped(tmp_path_factory):
    """One file of embeddings, from which the run draws its hold-out."""
    root = tmp_path_factory.mktemp("flipped")
    (root / "taxonomy.csv").write_text(TAXONOMY)
    labels = np.resize(NAMES, 96)
    write_vectors(root / "data.npz", labels, noise=0.1)
    labels[:7] = ["sparrow", "pine", "crow", "oak", "bird", NO_LABEL, "bird"]
    np.savez(root / "data.npz", features=np.load(root / "data.npz")["features"], labels=labels)
    train(tiny_head(root, **{"data.path": root / "data.npz"}), root / "run", report=False)
    return root


def test_embeddings(flipped, capsys):
    rows, page = review(flipped / "run")
    found = [(x["input"].rpartition("data.npz:")[2], x["label"], x["suggestion"]) for x in rows]
    assert {*found[:3]} == {("1", "pine", "sparrow"), ("2", "crow", "oak"), ("6", "bird", "oak")}
    assert {*found[3:5]} == {("0", "sparrow", "crow"), ("3", "oak", "pine")}
    assert found[5:] == [("4", "bird", "crow"), ("5", "", "sparrow")]
    assert "Of 96 examples, the label is probably wrong for 5," in capsys.readouterr().out
    assert "Probably wrong (5)" in page


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("review.html", "must name a .csv or .xlsx file"),
        ("taxonomy.csv", "would overwrite the input"),
        ("mine.csv", "mine.html is not the page of an earlier review"),
        ("run/report.csv", "would replace a part of"),
    ],
)
def test_nothing_else_is_overwritten(flipped, capsys, output, message):
    (flipped / "mine.html").write_text("Mine")
    assert main(["review", f"--workdir={flipped}/run", f"--output={flipped / output}"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_photos_and_their_evaluation_split(tmp_path, capsys):
    write_class_folders(tmp_path / "data/train", 60)
    write_class_folders(tmp_path / "data/val", 12, seed=1)
    (tmp_path / "data/taxonomy.csv").write_text(TAXONOMY)
    moved = [
        shutil.move(tmp_path / f"data/{split}/crow/crow0.png", tmp_path / f"data/{split}/oak")
        for split in ("train", "val")
    ]
    train(tiny_classifier(tmp_path / "data", steps=1), tmp_path / "run", report=False)
    rows, page = review(tmp_path / "run")
    assert [(x["input"], x["label"], x["suggestion"]) for x in rows] == [(moved[0], "oak", "crow")]
    assert page.count("data:image/jpeg") == 1
    assert str(tmp_path) not in page
    rows, _ = review(tmp_path / "run", "--with-evaluation")
    assert sorted(x["input"] for x in rows) == moved
    assert main(["review", f"--workdir={tmp_path}/run", "--config.data.image_size=64"]) == 2
    assert "--config.model.weights=imagenet" in capsys.readouterr().err


@pytest.mark.slow
def test_a_table_with_text(tmp_path):
    rng, labels = np.random.default_rng(0), np.resize(NAMES, 90).tolist()
    words = [f"word{number}" for number in range(400)]
    texts = [" ".join([f"{x} {x}s {x}y", *rng.choice(words, 4)]) for x in labels]
    texts[0], labels[0], labels[1] = f"=<b> {texts[0]}", "pine", NO_LABEL
    pandas.DataFrame({"note": texts, "label": labels}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "taxonomy.csv").write_text(TAXONOMY)
    flags = [f"--config.data.path={tmp_path}/t.csv", "--config.model.steps=5"]
    flags += [f"--config.hierarchy.source={tmp_path}/taxonomy.csv"]
    train(load_config("table", flags), tmp_path / "run", report=False)
    rows, page = review(tmp_path / "run")
    assert [(x["input"], x["suggestion"], x["text"]) for x in rows] == [
        (f"{tmp_path}/t.csv:2", "crow", f"'{texts[0]}"),
        (f"{tmp_path}/t.csv:3", "sparrow", texts[1]),
    ]
    assert "=&lt;b&gt; crow" in page


@pytest.mark.slow
def test_texts_of_a_fine_tuned_run_with_a_class_that_only_its_name_tells(tmp_path):
    texts, labels = letter_texts(80)
    labels = ["" if label == "xxx" else label for label in labels]
    labels[0], labels[2] = "ooo", "back"
    flags = {
        "data.path": write_table(tmp_path / "t.csv", text=texts, label=labels),
        "hierarchy.source": write_taxonomy(tmp_path),
        "model.weights": write_letter_encoder(tmp_path / "encoder"),
        "steps": 1,
    }
    config = load_config("text:finetune", [f"--config.{k}={x}" for k, x in flags.items()])
    train(config, tmp_path / "run", report=False)
    rows, page = review(tmp_path / "run")
    assert [(x["input"], x["reason"], x["suggestion"], x["text"]) for x in rows[:2]] == [
        (f"{tmp_path}/t.csv:2", "probably wrong", "aaa", texts[0]),
        (f"{tmp_path}/t.csv:4", "coarse", "ooo", texts[2]),
    ]
    assert [(x["reason"], x["suggestion"]) for x in rows[2:]] == [("missing", "xxx")] * 20
    assert texts[0] in page


@pytest.mark.parametrize("loss", ["flat", pytest.param("conditional", marks=pytest.mark.slow)])
def test_a_new_class_leaves_the_others_their_weights(tmp_path, loss):
    """The new class sorts into the middle, and the rate of 0 keeps what the run starts from."""
    for name, classes in ("old", ["crow", "pine", "sparrow"]), ("new", NAMES):
        (tmp_path / name).mkdir()
        (tmp_path / name / "taxonomy.csv").write_text(TAXONOMY)
        for seed, split in enumerate(["train", "val"]):
            write_vectors(tmp_path / name / f"{split}.npz", np.resize(classes, 40), seed=seed)
    train(tiny_head(tmp_path / "old", loss), tmp_path / "first", report=False)
    config = tiny_head(tmp_path / "new", loss, steps=1, init_from=tmp_path / "first")
    config.optimizer = dataclasses.replace(config.optimizer, learning_rate=0.0)
    train(config, tmp_path / "second", report=False)

    def by_name(run):
        hierarchy, state = load_run(tmp_path / run).hierarchy, final_state(tmp_path / run)
        columns = np.vstack([state["params.head.kernel"], state["params.head.bias"]]).T
        names = np.delete(hierarchy.names, hierarchy.root)[: len(columns)]
        return dict(zip(names, columns.tolist(), strict=True))

    before, after = by_name("first"), by_name("second")
    assert not any(after.pop("oak"))
    assert after == before
    assert any(after["crow"])
