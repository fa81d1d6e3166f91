"""Faults in the files, and evidence of a wrong reading. Each ends the run and names its cause."""

import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hierjax as hj
from tests.evaluation.predictions.files import (
    ARGSORT,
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
    csv,
    lines,
    offered,
    score,
)
from tests.evaluation.samples import CLASSES, GROUPS, sample

HEADED, NAMED = {"p.csv": csv(FRAME)}, {"y.npy": NAMES}
WITH_IDS = {"p.csv": csv(FRAME.assign(id=IDS))}


def spoilt(values, value):
    values = values.copy()
    values[41, 2] = value
    return values


REFUSALS = {
    "does not say which class each column is": ({"p.npy": LOGITS, **NAMED}, ""),
    "p.csv does not say which class": ({"p.csv": csv(pd.DataFrame(PROBS)), **NAMED}, ""),
    "holds numbers, and nothing says which class": ({"p.npy": LABELS, **NAMED}, ""),
    "has 5 columns for 6 classes": ({"p.npy": LOGITS[:, :5], **NAMED}, LISTED),
    "p.csv is given as both": ({"p.csv": csv(pd.get_dummies(BEST, dtype=int))}, ""),
    "transposed": ({"p.npy": LOGITS.T, **NAMED}, LISTED),
    "only one has 'fern'": ({"p.csv": csv(FRAME[CLASSES[:5]]), **NAMED}, LISTED),
    "no 'crwo'. Did you mean 'crow'": ({"p.csv": csv(FRAME).replace("crow", "crwo"), **NAMED}, ""),
    "'owl' is listed twice": ({"p.csv": csv(FRAME).replace("crow", "owl"), **NAMED}, ""),
    "y.txt, line 60: .*no 'owls'": ({**HEADED, "y.txt": lines([*NAMES[:59], "owls"])}, ""),
    "line 60: .*no 'NA'": ({**HEADED, "y.txt": lines([*NAMES[:59], "NA"])}, ""),
    "count from 1": ({**HEADED, "y.npy": LABELS + 1}, ""),
    "0 to 5, so it has no 255": ({**HEADED, "y.npy": np.append(LABELS[1:], 255)}, ""),
    "row 59 .* no '0.5'": ({**HEADED, "y.npy": np.append(LABELS[1:], 0.5)}, ""),
    "different orders of columns": ({"p.csv": csv(FRAME[CLASSES[::-1]]), "y.npy": LABELS}, LISTED),
    "row 0 .* is not one-hot": ({**HEADED, "y.npy": PROBS}, ""),
    "60 predictions, but y.csv has 61 .* --headers": ({**HEADED, "y.csv": lines([1, *LABELS])}, ""),
    "59 labels.* write -1": ({**HEADED, "y.csv": lines([*NAMES[:9], "", *NAMES[10:]])}, ""),
    "Neither file has the column 'ID2'": ({**WITH_IDS, "y.csv": csv(TRUTH)}, "--pair-by ID2"),
    "'img0.jpg' is not in y.csv": (
        {
            "p.csv": csv(FRAME.assign(index=range(60), file=IDS)),
            "y.csv": csv(TRUTH.assign(index=range(60), id=[f"x{name}" for name in IDS])),
        },
        "",
    ),
    "given as both": ({"p.txt": lines(NAMES)}, ""),
    "line 3 has no prediction.*--no-answer ''": (
        {"p.csv": csv(TRUTH.assign(pred=["owl", "", *BEST[2:]]))},
        "",
    ),
    "'img1.jpg' occurs 2 times": ({**WITH_IDS, "y.csv": csv(pd.concat([TRUTH, TRUTH[1:2]]))}, ""),
    "'clip0' occurs 30 times": (
        {
            "p.csv": csv(FRAME.assign(video_id=["clip0"] * 30 + ["clip1"] * 30)),
            "y.csv": csv(pd.DataFrame({"video_id": ["clip1", "clip0"] * 30, "label": NAMES})),
        },
        "",
    ),
    "'img7.jpg' is not in y.csv": ({**WITH_IDS, "y.csv": csv(TRUTH).replace("img7.", "x.")}, ""),
    "row 41 .* NaN or infinite": ({"p.npy": spoilt(LOGITS, np.nan), **NAMED}, LISTED),
    "line 43, column 'cod': a number is missing": (
        {"p.csv": csv(pd.DataFrame(spoilt(PROBS, np.nan), columns=CLASSES)), **NAMED},
        "",
    ),
    "row 41 .* though most rows": ({"p.npy": spoilt(PROBS, -1), **NAMED}, LISTED),
    "row 4 .* though most rows": (
        {"p.npy": np.vstack([PROBS[:4], 2 * PROBS[:4].sum(0)]), "y.txt": lines(NAMES[:5])},
        LISTED,
    ),
    "no softmax probabilities": ({"p.npy": LOGITS, **NAMED}, f"--scores softmax {LISTED}"),
    "give --scores sigmoid": ({"p.npy": PROBS**0.1, **NAMED}, f"--scores softmax {LISTED}"),
    "shape .2, 30, 6.": ({"p.npy": LOGITS.reshape(2, 30, 6), **NAMED}, LISTED),
    "never unpickled": ({**HEADED, "y.npy": NAMES.astype(object)}, ""),
    "p.pkl is a pickle": ({"p.pkl": "", **NAMED}, ""),
    "p.csv is empty": ({"p.csv": "\n", **NAMED}, ""),
    "p.csv has only one row": ({"p.csv": csv(TRUTH[:0]), **NAMED}, ""),
    "--images needs a column": ({**HEADED, **NAMED}, "--images photos"),
    "no 'Unassigned'.* --no-answer Unassigned$": (
        {"p.txt": "owl\nUnassigned", "y.txt": "owl\nowl"},
        "",
    ),
    "'crow' does not lie under 'fish'": ({"p.txt": "owl\nfish > crow", "y.txt": "owl\nowl"}, ""),
    "no 'width'.* --skip-columns width$": ({"p.csv": csv(FRAME.assign(width=640)), **NAMED}, ""),
    "no 'crwo'": ({"p.csv": csv(FRAME.add_prefix("p_")).replace("crow", "crwo"), **NAMED}, ""),
    "line 2: .* no 'emu'": (
        {"p.csv": "top1,top2,top3\nemu,owl,cod\nkiwi,cod,oak", "y.txt": "owl\ncod"},
        "",
    ),
    "line 4, column 'column 3'": (
        {"p.csv": csv(FRAME.assign(cod=[0.1, 0.1, 0.1, "?"] * 15), header=False), **NAMED},
        LISTED,
    ),
    "sums to 1, so these are no logits": ({"p.npy": PROBS, **NAMED}, f"--scores logits {LISTED}"),
    "Cannot tell which column": (
        {"p.csv": csv(pd.DataFrame({"id": IDS, "loss": 0.5})), **NAMED},
        "",
    ),
    "starts with an example whose label is unknown": (
        {"p.csv": "id,pred\na,owl\nb,owl\nc,cod", "y.csv": "a,owls\nb,owl\nc,cod"},
        "",
    ),
    "The ids disagree": (
        {
            "p.csv": csv(FRAME.assign(id=IDS, video_id=[1, 2] * 30)),
            "y.csv": csv(TRUTH.assign(video_id=[2, 1] * 30)),
        },
        "",
    ),
    "The ids disagree: p.csv, line 2 has the 'specimen'": (
        {"p.csv": csv(FRAME.assign(specimen=["other.jpg", *IDS[1:]])), "y.csv": csv(SHUFFLED)},
        "",
    ),
    "The ids disagree: p.csv, line 2 has the 'text'": (
        {
            "p.csv": "text,pred\nhoo,owl\nhoo,owl\ncaw,crow",
            "y.csv": "text,label\ncaw,crow\nhoo,owl\nhoo,owl",
        },
        "",
    ),
    "no 'NA', in 'bird > NA'.* --no-answer NA$": (
        {"p.csv": "group,species\nbird,owl\nbird,NA", "y.txt": "owl\nowl"},
        "",
    ),
    "carries the label 'fern'": (
        {"p.csv": csv(FRAME.assign(label=NAMES)), "y.npy": NAMES[::-1]},
        "",
    ),
    "carries the label '": ({"p.csv": csv(FRAME.assign(y_true=LABELS)), "y.npy": NAMES[::-1]}, ""),
    "p.csv, line 2 carries the label": (
        {"p.csv": csv(FRAME.assign(y_true=NAMES)), "y.csv": lines(["finding", *NAMES[::-1]])},
        "--label-column finding",
    ),
    "line 4 has no prediction": (
        {"p.csv": "id,pred\na,owl\nb,cod\nc,", "y.txt": "owl\ncod\ncrow", "few.txt": "owl\ncod"},
        "--classes few.txt",
    ),
    "line 2 carries": (
        {
            "p.csv": csv(FRAME.assign(file=[f"{x}/{i}" for x, i in zip(NAMES, IDS, strict=True)])),
            "y.npy": NAMES[::-1],
        },
        "",
    ),
    "may hold the true labels": (
        {
            "p.csv": csv(TRUTH.assign(response=[f"It is a {name}." for name in BEST])),
            "y.csv": csv(SHUFFLED),
        },
        "",
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(hj.InputError, match=message):
        score(*REFUSALS[message])


def test_a_torch_file_is_refused_with_the_line_that_converts_it():
    with pytest.raises(hj.InputError) as refusal:
        score({"p $(x).pt": "", **NAMED})
    python, _, code, source, target = shlex.split(str(refusal.value).split("\n")[-1])
    assert (python, source, target) == ("python", "p $(x).pt", "p $(x).npy")
    assert "weights_only=True" in code
    compile(code, "conversion", "exec")


def test_lists_that_end_with_the_best_class():
    files = {"p.npy": ARGSORT[:, 2::-1], **NAMED}
    with pytest.raises(hj.InputError, match="last class of a list is right") as refusal:
        score(files, LISTED)
    flag = offered(refusal.value)[0]
    assert score(files, f"{LISTED} {flag}").metrics["top1_error"] == EXPECTED["top1_error"]


def test_distances_are_not_taken_for_logits():
    files = {"p.npy": 9 - LOGITS, **NAMED}
    with pytest.raises(hj.InputError, match="lowest score") as refusal:
        score(files, LISTED)
    metrics = score(files, f"{LISTED} {offered(refusal.value)[0]}").metrics
    assert metrics["distance@5"] == pytest.approx(EXPECTED["distance@5"])


def test_cosines_that_span_a_half_are_not_taken_for_sigmoids():
    logits, labels = sample(300, skill=4)
    files = {"p.npy": 0.4 + logits / 25, "y.npy": labels}
    with pytest.raises(hj.InputError, match="As sigmoids") as refusal:
        score(files, LISTED)
    groups = np.array(GROUPS[2])
    metrics = score(files, f"{LISTED} {offered(refusal.value)[0]}").metrics
    assert metrics["level2/accuracy"] == np.mean(groups[logits.argmax(1)] == groups[labels])
    assert "for sigmoid" in score(files | {"p.npy": expit(2 * logits - 4)}, LISTED).notes[0]


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 5, 0], [1, 0, 2, 3, 4, 5]], ids=["all", "two"])
@pytest.mark.parametrize("has_scores", [True, False])
def test_a_wrong_order_of_classes(order, has_scores):
    logits, labels = sample(300, skill=3)
    files = {
        "p.npy": logits[:, order] if has_scores else logits[:, order].argmax(1),
        "y.npy": labels,
    }
    with pytest.raises(hj.InputError, match=r"classes in another order.*--trust-order"):
        score(files, LISTED)
    trusted = score(files, f"{LISTED} --trust-order")
    assert trusted.metrics["top1_error"] == np.mean(logits[:, order].argmax(1) != labels)


def test_a_column_that_is_named_as_the_predictions_is_no_carried_label():
    files = {"p.csv": csv(pd.DataFrame({"id": IDS, "target": BEST})), "y.csv": csv(SHUFFLED)}
    results = score(files, "--prediction-column target")
    assert results.metrics["top1_error"] == pytest.approx(EXPECTED["top1_error"])


def test_a_perfect_label_is_doubted_only_beside_another_candidate():
    files = {"p.csv": csv(TRUTH.assign(score=0.9)), "y.csv": csv(SHUFFLED)}
    assert score(files).metrics["top1_error"] == 0
    files = {"p.csv": "label,resnet\n0,0\n1,2\n2,2\n3,0", "y.npy": np.arange(4)}
    with pytest.raises(hj.InputError, match="may hold the true labels") as refusal:
        score(files, LISTED)
    errors = [score(files, f"{LISTED} {x}").metrics["top1_error"] for x in offered(refusal.value)]
    assert errors == [0.5, 0]


@pytest.mark.parametrize("form", [lambda x: x, expit, lambda x: np.argsort(-x)[:, :5]])
def test_an_untrained_model_that_ranks_frequent_classes_last_is_scored(form):
    random = np.random.default_rng(0)
    labels = random.choice(6, 300, p=[0.02, 0.02, 0.02, 0.04, 0.45, 0.45])
    logits = np.linspace(2, -2, 6) + 0.3 * random.normal(size=(300, 6))
    results = score({"p.npy": form(logits), "y.npy": labels}, LISTED)
    assert results.metrics["top1_error"] == pytest.approx(np.mean(logits.argmax(1) != labels))


def test_a_model_at_chance_is_scored_with_a_note():
    logits, labels = sample(300)
    files = {"p.npy": logits, "y.npy": np.sort(labels)}
    assert "little better than chance" in " ".join(score(files, LISTED).notes)
    assert "chance" not in " ".join(score(files | {"y.npy": labels}, LISTED).notes)


def test_weak_and_biased_models_are_no_evidence():
    """With ids the rows are certain, and a model may favour a rare class or know nothing."""
    random = np.random.default_rng(0)
    for _ in range(20):
        labels = random.choice(6, 300, p=random.dirichlet(np.ones(6)))
        answers = random.choice(6, 300, p=random.dirichlet(np.ones(6)))
        results = score({"p.npz": {"y_true": labels, "y_pred": answers}}, LISTED)
        assert results.metrics["top1_error"] == np.mean(labels != answers)
