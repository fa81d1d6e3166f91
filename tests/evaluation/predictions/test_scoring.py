"""From what was read to the figures, and what the user is told on the way."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

import hierjax as hj
from hierjax.cli.main import main
from hierjax.io.predictions.loading import Loader
from tests.evaluation.predictions.files import (
    BEST,
    EXPECTED,
    FRAME,
    IDS,
    LABELS,
    LISTED,
    LOGITS,
    NAMES,
    PROBS,
    SHUFFLED,
    TRUTH,
    assert_right,
    csv,
    lines,
    score,
    write,
)
from tests.evaluation.samples import CLASSES, plain_metrics


@pytest.mark.parametrize("values", [LOGITS, PROBS, 100 * PROBS])
def test_the_figures_equal_their_plain_definitions(values):
    frame = pd.DataFrame(values, columns=CLASSES).assign(id=IDS)
    results = score({"p.csv": csv(frame), "y.csv": csv(SHUFFLED)})
    assert_right(results)
    assert results.arrays["ids"].tolist() == SHUFFLED["id"].tolist()


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.jsonl", "p.parquet"])
@pytest.mark.parametrize("is_listed", [False, True])
def test_wide_scores_go_to_disk(name, is_listed):
    names = [f"class {n}" for n in range(30)]
    logits = np.random.default_rng(0).normal(size=(70, 30)).round(5)
    frame = (
        pd.DataFrame({"logits": logits.tolist()})
        if is_listed
        else pd.DataFrame(logits, columns=names)
    )
    content = {"p.jsonl": frame.to_json(orient="records", lines=True), "p.parquet": frame}
    files = {name: content.get(name, csv(frame)), "wide.json": {"a": names[:9], "b": names[9:]}}
    paths, options = write(files, "--hierarchy wide.json --classes file")
    values = Loader(options).unlabelled(*paths).values
    assert isinstance(values, np.memmap)
    np.testing.assert_array_equal(values, logits)


def test_a_label_beside_scores_may_be_their_best_class():
    assert_right(score({"p.csv": csv(FRAME.assign(label=BEST)), "y.npy": NAMES}))


def test_votes_are_shares():
    votes = np.random.default_rng(0).multinomial(500, PROBS)
    found, shares = (score({"p.npy": x, "y.npy": NAMES}, LISTED) for x in (votes, votes / 500))
    assert "taken for votes" in found.notes[0]
    for key in ("level0/calibration_error", "level1/calibration_error", "level1/accuracy"):
        assert found.metrics[key] == pytest.approx(shares.metrics[key])


def test_an_answer_that_abstains_is_true_but_vague():
    files = {"p.csv": "id,pred\na,owl\nb,Unassigned\nc,\nd,oak", "y.txt": "owl\nowl\ncod\ncod"}
    metrics = score(files, "--no-answer Unassigned --no-answer ''").metrics
    assert [metrics[f"answers/{kind}"] for kind in ("exact", "vague", "wrong")] == [0.25, 0.5, 0.25]


def test_similarities_at_a_temperature_are_logits(capsys):
    files = {"p.npy": LOGITS / 10, "y.npy": NAMES}
    assert_right(score(files, f"{LISTED} --scores similarities --temperature 0.1"))
    command = f"predict p.npy --hierarchy tree.csv {LISTED} --scores similarities --format json"
    assert main(command.split()) == 2
    assert "--temperature 0.01" in capsys.readouterr().err
    assert main([*command.split(), "--temperature=0.1"]) == 0
    found = [answer["probability"] for answer in json.loads(capsys.readouterr().out)]
    np.testing.assert_allclose(found, PROBS.max(axis=1), atol=1e-3)


def test_examples_without_a_partner_or_a_label_are_counted():
    truth = TRUTH.assign(label=["", "-1", "-100", *NAMES[3:]])
    files = {"p.csv": csv(FRAME.assign(id=IDS)[:50]), "y.csv": csv(truth)}
    with pytest.raises(hj.InputError, match=r"10 of the 60 .* no prediction.*--subset"):
        score(files)
    results = score(files, "--subset")
    assert results.metrics["top1_error"] == plain_metrics(LOGITS[3:50], LABELS[3:50])["top1_error"]
    assert "Left out 10 of 60 labels" in " ".join(results.notes)
    assert "Left out 3 of the examples" in " ".join(results.notes)


@pytest.mark.parametrize(
    ("last", "why"), [("", "no further class"), ("emu", "no further class"), ("cod", "twice")]
)
def test_lists_are_scored_as_far_as_all_go(last, why):
    results = score({"p.csv": f"top1,top2,top3\nowl,crow,oak\ncod,owl,{last}", "y.txt": "owl\nowl"})
    assert results.metrics["distance@2"] == (0 + 1 + 2 + 0) / 4
    assert "top 2 could be scored: p.csv, line 3" in results.notes[0]
    assert why in results.notes[0]


def test_whole_numbers_that_repeat_in_a_row_are_scores():
    votes = np.round(100 * PROBS).astype(int)
    for name, content in [("p.npy", votes), ("p.csv", csv(pd.DataFrame(votes), header=False))]:
        results = score({name: content, "y.npy": NAMES}, LISTED)
        assert results.arrays["predicted"].tolist() == votes.argmax(axis=1).tolist()
        assert "taken for percentages" in results.notes[0]


def test_the_reading_names_what_was_left_out(caplog):
    frame = FRAME.assign(id=IDS, label=NAMES, fold=1, confidence=PROBS.max(1), top1=BEST)
    with caplog.at_level(logging.INFO, "hierjax"):
        assert_right(score({"p.csv": "Run 7\n" + csv(frame)}))
    assert [line for line in caplog.messages if line.startswith("p.csv")] == [
        "p.csv: scores for 6 classes; true labels in 'label'; ids in 'id'; "
        "left out: fold, confidence, top1, line 1 (Run 7)"
    ]


def test_an_empty_row_of_probabilities_is_counted_and_not_scored():
    percent = 100 * PROBS * (np.arange(60) > 0)[:, None]
    results = score({"p.csv": csv(pd.DataFrame(percent, columns=CLASSES)), "y.npy": NAMES})
    expected = plain_metrics(LOGITS[1:], LABELS[1:])
    assert {key: results.metrics[key] for key in expected} == pytest.approx(expected)
    assert "Left out 1 of 60 examples, whose row of scores is empty" in results.notes[1]


def test_a_failed_row_is_left_out_even_if_its_class_is_unseen():
    files = {
        "p.csv": "id,pred,error\na,owl,\nb,cod,\nc,bird,\nd,,not an image",
        "y.txt": "owl\ncod\nfern\nfern",
        "few.txt": "owl\ncod\ncrow",
    }
    results = score(files, "--classes few.txt")
    assert results.details["unseen_examples"] == 1
    assert results.metrics["open_world/answers/foreign/wrong"] == 1


def test_a_few_predicted_labels_are_scored_on_the_whole_taxonomy():
    results = score({"p.txt": "owl\ncrow\nowl\n", "y.txt": "owl\nowl\nbird\n"})
    assert results.hierarchy.num_classes == 6
    assert [results.metrics[f"level{n}/accuracy"] for n in range(3)] == [0.5, 1, 1]


def test_labels_that_stop_at_a_rank_make_it_the_classes():
    results = score({"p.txt": "bird\nfish\n", "y.txt": "bird\nbird\n"})
    assert results.metrics["top1_error"] == 0.5
    assert results.metrics["mistake_severity"] == 1


@pytest.mark.parametrize(
    ("values", "taken"),
    [
        (LOGITS, "for logits"),
        (PROBS, "for softmax"),
        (PROBS.round(2), "for softmax"),
        (expit(LOGITS), "for sigmoid"),
    ],
)
def test_the_output_says_what_the_numbers_were_taken_for(values, taken):
    assert taken in score({"p.npy": values, "y.npy": NAMES}, LISTED).notes[0]


def test_stated_scores_are_believed():
    assert score({"p.npy": LOGITS, "y.npy": NAMES}, f"--scores logits {LISTED}").notes == []
    results = score({"p.npy": PROBS / 2, "y.npy": NAMES}, f"--scores softmax {LISTED}")
    assert_right(results)
    assert "scaled to 1" in results.notes[0]


@pytest.mark.parametrize("spelling", ["Sea_Bass", "sea.bass"])
def test_loose_spellings_match_aloud(spelling, caplog):
    caplog.set_level("INFO", "hierjax")
    assert_right(score({"p.csv": csv(FRAME), "y.txt": lines(NAMES).replace("sea bass", spelling)}))
    assert f"'{spelling}' to 'sea bass'" in caplog.text


def test_columns_by_display_name_meet_labels_by_id():
    nodes = [{"id": f"/m/{i}", "name": name, "child_ids": []} for i, name in enumerate(CLASSES)]
    top = {"id": "/m/all", "name": "all", "child_ids": [node["id"] for node in nodes]}
    files = {
        "p.csv": csv(FRAME),
        "y.txt": lines(f"/m/{label}" for label in LABELS),
        "ontology.json": pd.DataFrame([top, *nodes]).to_json(orient="records"),
    }
    assert score(files, "--hierarchy ontology.json").metrics["top1_error"] == EXPECTED["top1_error"]


def test_files_in_different_orders_are_scored_on_the_same_examples():
    backwards = FRAME.assign(id=IDS).iloc[::-1, ::-1]
    first, second = score(
        {"p1.csv": csv(FRAME.assign(id=IDS)), "p2.csv": csv(backwards), "y.csv": csv(TRUTH)}
    )
    np.testing.assert_array_equal(first.arrays["distance@1"], second.arrays["distance@1"])


def test_the_kind_of_scores_says_nothing_of_a_file_without_any():
    files = {
        "p1.npy": LOGITS,
        "p2.npy": np.argsort(-LOGITS)[:, :5],
        "p3.txt": lines(BEST),
        "y.npy": NAMES,
    }
    for results in score(files, f"--scores logits {LISTED}"):
        assert results.metrics["top1_error"] == EXPECTED["top1_error"]


def test_images_named_in_the_labels_are_shown(tmp_path):
    (tmp_path / "photos").mkdir()
    for row, name in enumerate(IDS):
        Image.new("L", (8, 8), 4 * row).save(tmp_path / "photos" / name)
    arrays = score(
        {"p.csv": csv(FRAME.assign(id=IDS)), "y.csv": csv(SHUFFLED)}, "--images photos"
    ).arrays
    rows = SHUFFLED.index[arrays["indices"][arrays["thumbnail_rows"]]]
    np.testing.assert_allclose(arrays["thumbnails"][:, 0, 0, 0], 4 * rows, atol=1)
