"""Every way of saving the same predictions gives the same figures."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax, softmax

import hierjax as hj
from hierjax.evaluation.predictions import evaluate_predictions
from hierjax.io.predictions.options import Options
from tests.evaluation.samples import CLASSES, DISTANCES, GROUPS, plain_figures, sample

LOGITS, LABELS = sample()
PROBS = softmax(LOGITS.astype(np.float64), axis=1)
EXPECTED = plain_figures(LOGITS, LABELS)
NAMES = np.array(CLASSES)[LABELS]
BEST = np.array(CLASSES)[LOGITS.argmax(axis=1)]
IDS = [f"img{row}.jpg" for row in range(len(LABELS))]
FRAME = pd.DataFrame(PROBS, columns=CLASSES)
# Each order of the classes compiles anew, so the forms share this one.
SORTED, SORTED_LOGITS = sorted(CLASSES), LOGITS[:, np.argsort(CLASSES)]
TRUTH = pd.DataFrame({"id": IDS, "label": NAMES})
SHUFFLED = TRUTH.sample(frac=1, random_state=0)
LISTED = {"classes": ["classes.txt"]}


def lines(values):
    return "".join(f"{value}\n" for value in values)


def csv(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def assert_right(results):
    assert {key: results.metrics[key] for key in EXPECTED} == pytest.approx(EXPECTED)


SCORES = {
    "logits": ("p.npy", LOGITS, LISTED),
    "log-probabilities": ("p.npy", log_softmax(LOGITS, axis=1), LISTED),
    "percentages": ("p.npy", 100 * PROBS, LISTED),
    "Fortran order": ("p.npy", np.asfortranarray(PROBS), LISTED),
    "batches of one": ("p.npy", LOGITS[:, None], LISTED),
    "archive": (
        "p.npz",
        {"logits": SORTED_LOGITS, "features": LOGITS, "classes": SORTED},
        {},
    ),
    "header": ("p.csv", csv(FRAME[SORTED]), {}),
    "header against a list": ("p.csv", csv(FRAME[SORTED]), LISTED),
    "sorted": ("p.npy", FRAME[SORTED].to_numpy(), {"classes": ["sorted"]}),
    "index": ("p.csv", csv(FRAME, index=True), {}),
    "no header": ("p.csv", csv(FRAME, header=False), LISTED),
    "counting header": ("p.csv", csv(pd.DataFrame(PROBS), index=True), LISTED),
    "header counting from 1": ("p.csv", csv(FRAME, header=list("123456")), LISTED),
    "R's header": ("p.csv", csv(FRAME, header=[f"V{i}" for i in range(1, 7)]), LISTED),
    "prefixes": ("p.csv", csv(FRAME[SORTED].add_prefix("prob_")), {}),
    "brackets": ("p.csv", csv(FRAME.add_prefix("P(").add_suffix(")")), {}),
    "decimal commas": ("p.csv", "Results\n\n" + csv(FRAME, sep=";", decimal=","), {}),
    "savetxt": ("p.txt", csv(FRAME, sep=" ", header=False, float_format="%.18e"), LISTED),
    "savetxt's header": ("p.csv", "# " + csv(FRAME), {}),
    "tidymodels": ("p.csv", csv(FRAME.add_prefix(".pred_").assign(**{".pred_class": BEST})), {}),
    "target names": ("p.npz", {"logits": SORTED_LOGITS, "target_names": SORTED}, LISTED),
    "Keras' classes": ("p.npz", {"probs": PROBS, "classes": LABELS}, LISTED),
    "percent signs": ("p.csv", csv(FRAME.map("{:.9%}".format)), {}),
    "three decimals after commas": (
        "p.csv",
        csv(pd.DataFrame(LOGITS, columns=CLASSES), sep=";", decimal=",", float_format="%.3f"),
        {},
    ),
    "savetxt's header with spaces": (
        "p.txt",
        "# " + csv(FRAME[SORTED].rename(columns={"sea bass": "seabass"}), sep=" "),
        {},
    ),
    "row numbers": ("p.csv", FRAME.to_csv(header=False), LISTED),
    "JSON rows": ("p.json", LOGITS, LISTED),
    "JSON records": ("p.json", FRAME.to_json(orient="records"), {}),
    "JSON lines": ("p.jsonl", FRAME.to_json(orient="records", lines=True), {}),
    "JSON by column": ("p.json", {"logits": LOGITS, "classes": CLASSES, "model": "vit"}, {}),
    "JSON lists in records": ("p.json", [{"probs": row} for row in PROBS], LISTED),
    "with labels": ("p.csv", csv(FRAME.assign(label=NAMES, prediction=LOGITS.argmax(1))), {}),
}


@pytest.mark.filterwarnings("ignore:Matched names")
@pytest.mark.parametrize(("name", "content", "options"), SCORES.values(), ids=SCORES)
def test_forms_of_scores(score, name, content, options):
    assert_right(score({name: content, "y.txt": lines(NAMES)}, **options))


LABEL_FILES = {
    "numbers": ("y.npy", LABELS),
    "a column of floats": ("y.npy", LABELS[:, None].astype(float)),
    "names": ("y.npy", NAMES),
    "bytes": ("y.npy", NAMES.astype("S")),
    "one-hot": ("y.npy", np.eye(6)[LABELS]),
    "dummies": ("y.csv", csv(pd.get_dummies(NAMES))),
    "one-hot table": ("y.csv", csv(pd.get_dummies(NAMES, dtype=float).assign(image=IDS))),
    "archive": ("y.npz", {"images": np.zeros((60, 2, 2)), "labels": LABELS}),
    "an order of its own": ("y.npz", {"labels": 5 - LABELS, "classes": CLASSES[::-1]}),
    "savetxt": ("y.txt", lines(f"{label:.18e}" for label in LABELS)),
    "header": ("y.csv", lines(["Label", *NAMES])),
    "title": ("y.csv", lines(["The test set", "", "y_true", *LABELS])),
    "series": ("y.csv", pd.Series(LABELS).to_csv()),
    "file and number": ("y.txt", lines(f"{i} {n}" for i, n in zip(IDS, LABELS, strict=True))),
    "no header": ("y.csv", csv(TRUTH, header=False)),
    "a lineage": (
        "y.csv",
        csv(pd.DataFrame({"class": np.array(GROUPS[2])[LABELS], "species": NAMES})),
    ),
    "paths": ("y.txt", lines(f"val/{name}/{i}" for i, name in zip(IDS, NAMES, strict=True))),
    "JSON names": ("y.json", NAMES),
    "JSON numbers": ("y.json", LABELS),
    "JSON by id": ("y.json", dict(zip(IDS, NAMES.tolist(), strict=True))),
    "JSON records": ("y.json", TRUTH.to_json(orient="records")),
    "JSON by column": ("y.json", {"labels": LABELS}),
    "pandas' JSON": ("y.json", TRUTH.to_json()),
    "numbers spelt in two ways": ("y.csv", lines(["label", *LABELS[:9], *LABELS[9:] * 1.0])),
    "name beside number": ("y.csv", csv(TRUTH.assign(class_id=LABELS + 50, fold=1))),
}


@pytest.mark.parametrize(("name", "content"), LABEL_FILES.values(), ids=LABEL_FILES)
def test_forms_of_labels(score, name, content):
    assert_right(score({"p.npy": LOGITS, name: content}, **LISTED))


def test_columns_may_count_from_one(score):
    assert_right(
        score({"p.npy": LOGITS, "y.npy": LABELS + 1}, labels_are="columns-from-1", **LISTED)
    )


@pytest.mark.parametrize(
    ("heading", "ids"), [("specimen", IDS), ("observation_id", range(500, 560))]
)
def test_ids_are_found_under_any_heading(score, heading, ids):
    truth = pd.DataFrame({"label": NAMES, heading: ids})[::-1]
    assert_right(score({"p.csv": csv(FRAME.assign(**{heading: ids})), "y.csv": csv(truth)}))


def test_one_file_may_hold_scores_and_labels(score):
    assert_right(score({"p.csv": csv(FRAME.assign(id=IDS, label=LABELS))}))
    assert_right(score({"p.npz": {"logits": LOGITS, "labels": LABELS, "classes": CLASSES}}))


def test_a_perfect_models_numbers_do_not_use_up_the_names_beside_them(score):
    frame = pd.DataFrame({"label": NAMES, "prediction": LABELS})
    assert score({"p.csv": csv(frame)}, **LISTED).metrics["top1_error"] == 0


def test_a_workbook(score):
    FRAME.assign(id=IDS).to_excel("scores.xlsx", index=False)
    SHUFFLED.to_excel("truth.xlsx", index=False)
    assert_right(*evaluate_predictions(["scores.xlsx"], Options("truth.xlsx", "tree.csv")))


@pytest.mark.parametrize(
    "ids",
    [IDS, [f"val\\{name}" for name in IDS], [name[:-4] for name in IDS]],
    ids=["same", "folder", "stem"],
)
def test_rows_pair_by_id(score, ids):
    results = score({"p.csv": csv(FRAME.assign(filename=ids), index=True), "y.csv": csv(SHUFFLED)})
    assert_right(results)
    assert any("paired by 'id'" in note for note in results.notes)


def test_file_names_pair_rows_before_numbers_that_each_file_made_up(score):
    truth = SHUFFLED.rename(columns={"id": "file"}).assign(id=range(60))
    assert_right(score({"p.csv": csv(FRAME.assign(id=range(60), file=IDS)), "y.csv": csv(truth)}))


@pytest.mark.parametrize("heading", ["id", "image_id"])
def test_a_row_counter_yields_to_ids(score, heading):
    predictions = FRAME.assign(index=range(60), **{heading: range(500, 560)})
    truth = pd.DataFrame({"id": range(500, 560), "label": NAMES})[::-1].assign(index=range(60))
    assert_right(score({"p.csv": csv(predictions.iloc[:, ::-1]), "y.csv": csv(truth)}))


def test_a_stem_pairs_rows_even_where_both_columns_have_one_heading(score):
    assert_right(
        score({"p.csv": csv(FRAME.assign(id=[n[:-4] for n in IDS])), "y.csv": csv(SHUFFLED)})
    )


def test_examples_without_a_partner_or_a_label_are_counted(score):
    truth = TRUTH.assign(label=["", "-1", "-100", *NAMES[3:]])
    files = {"p.csv": csv(FRAME.assign(id=IDS)[:50]), "y.csv": csv(truth)}
    with pytest.raises(hj.InputError, match=r"10 of the 60 .* no prediction.*--subset"):
        score(files)
    results = score(files, subset=True)
    assert results.metrics["top1_error"] == plain_figures(LOGITS[3:50], LABELS[3:50])["top1_error"]
    assert "Left out 10 of 60 labels" in " ".join(results.notes)
    assert "Left out 3 of the examples" in " ".join(results.notes)


ANSWERS = {
    "lines": ({"p.txt": lines(BEST), "y.txt": lines(NAMES)}, {}),
    "numbers": ({"p.npy": LOGITS.argmax(axis=1), "y.npy": LABELS}, LISTED),
    "one table": ({"p.csv": csv(TRUTH.assign(prediction=BEST, confidence=PROBS.max(1)))}, {}),
    "a submission": ({"p.csv": csv(TRUTH.assign(label=BEST)), "y.csv": csv(SHUFFLED)}, {}),
    "remarks": ({"p.csv": csv(TRUTH.assign(pred=BEST, conf=0.5, loss=0.1, entropy=0.2))}, {}),
    "timm": (
        {"p.csv": csv(pd.DataFrame({"index": LOGITS.argmax(1), "prob": 0.5})), "y.npy": LABELS},
        LISTED,
    ),
    "row numbers": (
        {"p.csv": lines(f"{i},{n}" for i, n in enumerate(LOGITS.argmax(1))), "y.npy": LABELS},
        LISTED,
    ),
    "a column for each level": (
        {
            "p.csv": csv(TRUTH.assign(label=BEST, group=np.array(GROUPS[1])[LOGITS.argmax(1)])),
            "y.npy": NAMES,
        },
        {},
    ),
    "named columns": (
        {"p.csv": csv(pd.DataFrame({"a": LOGITS.argmax(1), "b": LABELS}))},
        {"prediction_column": "a", "label_column": "b", **LISTED},
    ),
    "one archive": ({"p.npz": {"y_true": NAMES, "y_pred": BEST}}, {}),
}


@pytest.mark.parametrize(("files", "options"), ANSWERS.values(), ids=ANSWERS)
def test_forms_of_predicted_labels(score, files, options):
    metrics = score(files, **options).metrics
    assert metrics["distance@1"] == pytest.approx(DISTANCES[LABELS, LOGITS.argmax(axis=1)].mean())
    assert metrics["mistake_severity"] == pytest.approx(EXPECTED["mistake_severity"])
    assert "distance@5" not in metrics


ORDER = np.argsort(-PROBS, axis=1)[:, :5]
TOP, TOP_PROBS = np.array(CLASSES)[ORDER], np.take_along_axis(PROBS, ORDER, axis=1)
SCORED = list(zip(TOP.tolist(), TOP_PROBS.tolist(), strict=True))
LONG = pd.DataFrame({"file_name": np.repeat(IDS, 5), "species": TOP.ravel()})


def beside_probs(ranks, prefix):
    parts = pd.DataFrame(ranks).add_prefix(prefix), pd.DataFrame(TOP_PROBS).add_prefix("prob_")
    return csv(pd.concat(parts, axis=1))


def headed(*header):
    return csv(pd.DataFrame(TOP, columns=header))


RANKINGS = {
    "numbers": ("p.npy", ORDER.astype(np.int16)),
    "numbers as floats": ("p.npy", ORDER.astype(np.float32)),
    "names": ("p.npy", TOP),
    "torch.topk": ("p.npz", {"values": TOP_PROBS, "indices": ORDER}),
    "numpy.argsort": ("p.npz", {"probs": TOP_PROBS[:, ::-1], "top5": ORDER[:, ::-1]}),
    "ordered by their scores alone": (
        "p.csv",
        csv(
            pd.DataFrame(
                {
                    f"{key}{5 - n}": values[:, n]
                    for n in range(5)
                    for key, values in [("class", TOP), ("score", TOP_PROBS)]
                }
            )
        ),
    ),
    "beside scores": ("p.npz", {"scores": TOP_PROBS, "classes": ORDER}),
    "savetxt": ("p.txt", csv(pd.DataFrame(ORDER), header=False, sep=" ")),
    "no header": ("p.csv", csv(pd.DataFrame(TOP), header=False)),
    "counting header": ("p.csv", csv(pd.DataFrame(TOP))),
    "counting header and index": ("p.csv", pd.DataFrame(ORDER).to_csv()),
    "files and numbers": ("p.csv", pd.DataFrame(ORDER, IDS).to_csv(header=False)),
    "names beside probabilities": ("p.csv", beside_probs(TOP, "label_")),
    "timm": ("p.csv", beside_probs(ORDER, "index_")),
    "a plain first": ("p.csv", headed("pred", *(f"pred_{rank}" for rank in range(2, 6)))),
    "pandas' repeats": ("p.csv", headed("pred", *(f"pred.{rank}" for rank in range(1, 5)))),
    "ordinals": ("p.csv", headed(*(f"{n} label" for n in ["First", "2nd", "3rd", "4th", "5th"]))),
    "backwards": ("p.csv", csv(pd.DataFrame({f"top{n + 1}": ORDER[:, n] for n in range(5)[::-1]}))),
    "beside the best": ("p.csv", csv(pd.DataFrame(TOP).add_prefix("top_").assign(prediction=BEST))),
    "JSON pairs": ("p.json", [[*zip(*row, strict=True)][::-1] for row in SCORED]),
    "JSON mappings": ("p.json", [dict(sorted(zip(*row, strict=True))) for row in SCORED]),
    "Kaggle": ("p.csv", csv(TRUTH.assign(label=[" ".join(map(str, row)) for row in ORDER]))),
    "lists in cells": ("p.csv", csv(TRUTH.assign(label=TOP.tolist()))),
    "pybioclip": (
        "p.csv",
        csv(LONG.assign(score=TOP_PROBS.ravel()).sample(frac=1, random_state=0)),
    ),
    "a row for each rank": ("p.csv", csv(LONG.assign(rank=[1, 2, 3, 4, 5] * 60)[::-1])),
    "JSON rows": ("p.json", ORDER),
    "JSON by id": ("p.json", dict(zip(IDS, TOP, strict=True))),
    "JSON records": ("p.json", [{"id": i, "top5": row} for i, row in zip(IDS, TOP, strict=True)]),
    "a pipeline's": ("p.json", [[{"label": name, "score": 0.1} for name in row] for row in TOP]),
}


@pytest.mark.parametrize(("name", "content"), RANKINGS.values(), ids=RANKINGS)
def test_forms_of_rankings(score, name, content):
    metrics = score({name: content, "y.csv": csv(TRUTH)}, **LISTED).metrics
    for key in ("top1_error", "mistake_severity", "distance@5", "lca_distance"):
        assert metrics[key] == pytest.approx(EXPECTED[key])


def test_the_user_may_name_the_ranked_columns(score):
    files = {"p.csv": headed("e", "d", "c", "b", "a"), "y.npy": NAMES}
    metrics = score(files, prediction_column="e, d, c, b, a").metrics
    assert metrics["distance@5"] == pytest.approx(EXPECTED["distance@5"])


@pytest.mark.parametrize(
    ("last", "why"), [("", "no further class"), ("emu", "not in the taxonomy"), ("cod", "before")]
)
def test_lists_are_scored_as_far_as_all_go(score, last, why):
    results = score({"p.csv": f"top1,top2,top3\nowl,crow,oak\ncod,owl,{last}", "y.txt": "owl\nowl"})
    assert results.metrics["distance@2"] == (0 + 1 + 2 + 0) / 4
    assert "top 2 could be scored: p.csv, line 3" in results.notes[0]
    assert why in results.notes[0]


def test_whole_numbers_that_repeat_in_a_row_are_scores(score):
    votes = np.round(100 * PROBS).astype(int)
    for name, content in [("p.npy", votes), ("p.csv", csv(pd.DataFrame(votes), header=False))]:
        results = score({name: content, "y.npy": NAMES}, **LISTED)
        assert results.arrays["predicted"].tolist() == votes.argmax(axis=1).tolist()
        assert "taken for percentages" in results.notes[0]


def test_the_reading_names_what_was_left_out(score, caplog):
    frame = FRAME.assign(id=IDS, label=NAMES, fold=1, confidence=PROBS.max(1), top1=BEST)
    with caplog.at_level(logging.INFO, "hierjax"):
        assert_right(score({"p.csv": "Run 7\n" + csv(frame)}))
    assert [line for line in caplog.messages if line.startswith("p.csv")] == [
        "p.csv: scores for 6 classes; true labels in 'label'; ids in 'id'; "
        "left out: fold, confidence, top1, line 1 (Run 7)"
    ]


def test_an_empty_row_of_probabilities_is_counted_and_not_scored(score):
    percent = 100 * PROBS * (np.arange(60) > 0)[:, None]
    results = score({"p.csv": csv(pd.DataFrame(percent, columns=CLASSES)), "y.npy": NAMES})
    expected = plain_figures(LOGITS[1:], LABELS[1:])
    assert {key: results.metrics[key] for key in expected} == pytest.approx(expected)
    assert "Left out 1 of 60 examples, whose row of scores is empty" in results.notes[1]


def test_a_few_predicted_labels_are_scored_on_the_whole_taxonomy(score):
    results = score({"p.txt": "owl\ncrow\nowl\n", "y.txt": "owl\nowl\nbird\n"})
    assert results.hierarchy.num_classes == 6
    assert [results.metrics[f"level{n}/accuracy"] for n in range(3)] == [0.5, 1, 1]


def test_labels_that_stop_at_a_rank_make_it_the_classes(score):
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
def test_the_output_says_what_the_numbers_were_taken_for(score, values, taken):
    assert taken in score({"p.npy": values, "y.npy": NAMES}, **LISTED).notes[0]


def test_stated_scores_are_believed_or_doubted_aloud(score):
    assert score({"p.npy": LOGITS, "y.npy": NAMES}, scores="logits", **LISTED).notes == []
    results = score({"p.npy": PROBS / 2, "y.npy": NAMES}, scores="softmax", **LISTED)
    assert_right(results)
    assert "scaled to 1" in results.notes[0]
    with pytest.warns(hj.InputWarning, match="sums to 1"):
        score({"p.npy": PROBS, "y.npy": NAMES}, scores="logits", **LISTED)


@pytest.mark.parametrize("spelling", ["Sea_Bass", "sea.bass"])
def test_loose_spellings_match_aloud(score, spelling, caplog):
    caplog.set_level("INFO", "hierjax")
    assert_right(score({"p.csv": csv(FRAME), "y.txt": lines(NAMES).replace("sea bass", spelling)}))
    assert f"'{spelling}' to 'sea bass'" in caplog.text


ODD = ["file", "label", "target", "id", "NA", "nan", "no", "007", "=1+1", "a, b"]


@pytest.mark.parametrize("first", range(len(ODD)), ids=ODD)
def test_a_class_stays_a_class_whatever_its_name(score, first):
    labels = np.roll(np.arange(len(ODD)), -first)
    files = {
        "p.csv": csv(pd.DataFrame(np.eye(len(ODD))[labels], columns=ODD)),
        "y.txt": lines(np.array(ODD)[labels]),
        "odd.csv": csv(pd.DataFrame({"parent": ["x", "y"] * 5, "child": ODD})),
    }
    results = score(files, hierarchy="odd.csv")
    assert results.hierarchy.classes == tuple(ODD)
    assert results.arrays["labels"].tolist() == results.arrays["predicted"].tolist() == list(labels)


def test_columns_by_display_name_meet_labels_by_id(score):
    nodes = [{"id": f"/m/{i}", "name": name, "child_ids": []} for i, name in enumerate(CLASSES)]
    top = {"id": "/m/all", "name": "all", "child_ids": [node["id"] for node in nodes]}
    files = {
        "p.csv": csv(FRAME),
        "y.txt": lines(f"/m/{label}" for label in LABELS),
        "ontology.json": pd.DataFrame([top, *nodes]).to_json(orient="records"),
    }
    assert score(files, hierarchy="ontology.json").metrics["top1_error"] == EXPECTED["top1_error"]


def test_files_in_different_orders_are_scored_on_the_same_examples(score):
    backwards = FRAME.assign(id=IDS).iloc[::-1, ::-1]
    first, second = score(
        {"p1.csv": csv(FRAME.assign(id=IDS)), "p2.csv": csv(backwards), "y.csv": csv(TRUTH)}
    )
    np.testing.assert_array_equal(first.arrays["distance@1"], second.arrays["distance@1"])
