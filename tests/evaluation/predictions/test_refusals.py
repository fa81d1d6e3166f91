"""What could be misread is refused, or at least said."""

import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import hierjax as hj
from tests.evaluation.predictions.test_forms import (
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
)
from tests.evaluation.samples import CLASSES, sample

HEADED, NAMED = {"p.csv": csv(FRAME)}, {"y.npy": NAMES}
WITH_IDS = {"p.csv": csv(FRAME.assign(id=IDS))}


def spoilt(values, value):
    values = values.copy()
    values[41, 2] = value
    return values


REFUSALS = {
    "does not say which class each column is": ({"p.npy": LOGITS, **NAMED}, {}),
    "p.csv does not say which class": ({"p.csv": csv(pd.DataFrame(PROBS)), **NAMED}, {}),
    "holds numbers, and nothing says which class": ({"p.npy": LABELS, **NAMED}, {}),
    "has 5 columns of scores, but --classes names 6": ({"p.npy": LOGITS[:, :5], **NAMED}, LISTED),
    "--prediction-format scores.*\n.*--prediction-format ranking": (
        {"p.npy": np.argsort(-LOGITS, axis=1), **NAMED},
        LISTED,
    ),
    "the 'name' 'fern' disagrees with the 'category' 'bird'": (
        {**HEADED, "y.csv": csv(pd.DataFrame({"category": "bird", "name": NAMES}))},
        {},
    ),
    "line 4 is not one-hot": ({**HEADED, "y.csv": "owl,cod\n1,0\n0,1\n1,1\n"}, {}),
    "p.csv is given as both": ({"p.csv": csv(pd.get_dummies(BEST, dtype=int))}, {}),
    "p.csv.gz is compressed": ({"p.csv.gz": "\x1f\x08\0", **NAMED}, {}),
    "transposed": ({"p.npy": LOGITS.T, **NAMED}, LISTED),
    "only one has 'fern'": ({"p.csv": csv(FRAME[CLASSES[:5]]), **NAMED}, LISTED),
    "no 'crwo'. Did you mean 'crow'": ({"p.csv": csv(FRAME).replace("crow", "crwo"), **NAMED}, {}),
    "'owl' is listed twice": ({"p.csv": csv(FRAME).replace("crow", "owl"), **NAMED}, {}),
    "'fern' is in the taxonomy, but is none": ({"p.csv": csv(FRAME[CLASSES[:5]]), **NAMED}, {}),
    "y.txt, line 60: .*no 'owls'": ({**HEADED, "y.txt": lines([*NAMES[:59], "owls"])}, {}),
    "line 60: .*no 'NA'": ({**HEADED, "y.txt": lines([*NAMES[:59], "NA"])}, {}),
    "count from 1": ({**HEADED, "y.npy": LABELS + 1}, {}),
    "'255' is no column number": ({**HEADED, "y.npy": np.append(LABELS[1:], 255)}, {}),
    "'0.5' is no column number": ({**HEADED, "y.npy": np.append(LABELS[1:], 0.5)}, {}),
    "different orders of columns": ({"p.csv": csv(FRAME[CLASSES[::-1]]), "y.npy": LABELS}, LISTED),
    "row 0 .* is not one-hot": ({**HEADED, "y.npy": PROBS}, {}),
    "60 predictions, but y.csv has 61 .* --headers": ({**HEADED, "y.csv": lines([1, *LABELS])}, {}),
    "59 labels.* write -1": ({**HEADED, "y.csv": lines([*NAMES[:9], "", *NAMES[10:]])}, {}),
    "Cannot tell which column": ({**HEADED, "y.csv": csv(pd.DataFrame({"a": LABELS, "b": 1}))}, {}),
    "line 4: the 'label_name' 'owl' disagrees with the 'target' '2'": (
        {**HEADED, "y.csv": "target,label_name\n0,owl\n1,oak\n2,owl"},
        {},
    ),
    "It has ..class_id., .class_name..": ({**HEADED, "y.csv": "class_id,class_name\n0,emu"}, {}),
    "p.csv can be read in 2 ways": (
        {"p.csv": "1,0\n0,1\n1,0", "y.txt": "owl\nowl\noak", "two.txt": "owl\noak"},
        {"classes": ["two.txt"]},
    ),
    "p.npy can be read in 2 ways": (
        {"p.npy": np.array([[17, 11, 12]]), "y.txt": "17", "codes.txt": "a,11\na,12\nb,17"},
        {"hierarchy": "codes.txt", "classes": ["file"]},
    ),
    "the 'best' 'owl' disagrees": ({"p.csv": "id,best,second,third\na,owl,cod,oak", **NAMED}, {}),
    "Neither file has the column 'ID2'": ({**WITH_IDS, "y.csv": csv(TRUTH)}, {"pair_by": ["ID2"]}),
    "'img0.jpg' is not in y.csv": (
        {
            "p.csv": csv(FRAME.assign(index=range(60), file=IDS)),
            "y.csv": csv(TRUTH.assign(index=range(60), id=[f"x{name}" for name in IDS])),
        },
        {},
    ),
    "disagrees .* --label-column": (
        {**HEADED, "y.csv": csv(pd.DataFrame({"id": IDS, "fine": NAMES, "coarse": BEST}))},
        {},
    ),
    "p.csv, line 3: .* --prediction-column": (
        {"p.csv": csv(TRUTH.assign(model=BEST)), **NAMED},
        {},
    ),
    "p.npz, row 1 .* --prediction-column": (
        {"p.npz": {"labels": NAMES, "model": BEST}, **NAMED},
        {},
    ),
    "given as both": ({"p.txt": lines(NAMES)}, {}),
    "line 3 has no prediction": ({"p.csv": csv(TRUTH.assign(pred=["owl", "", *BEST[2:]]))}, {}),
    "'img1.jpg' stands 2 times": ({**WITH_IDS, "y.csv": csv(pd.concat([TRUTH, TRUTH[1:2]]))}, {}),
    "'clip0' stands 30 times": (
        {
            "p.csv": csv(FRAME.assign(video_id=["clip0"] * 30 + ["clip1"] * 30)),
            "y.csv": csv(pd.DataFrame({"video_id": ["clip1", "clip0"] * 30, "label": NAMES})),
        },
        {},
    ),
    "'img7.jpg' is not in y.csv": ({**WITH_IDS, "y.csv": csv(TRUTH).replace("img7.", "x.")}, {}),
    "numbers its rows": ({"p.csv": FRAME.to_csv(), "y.csv": SHUFFLED["label"].to_csv()}, {}),
    "row 41 .* NaN or infinite": ({"p.npy": spoilt(LOGITS, np.nan), **NAMED}, LISTED),
    "line 43, column 'cod': a number is missing": (
        {"p.csv": csv(pd.DataFrame(spoilt(PROBS, np.nan), columns=CLASSES)), **NAMED},
        {},
    ),
    "row 41 .* though most rows": ({"p.npy": spoilt(PROBS, -1), **NAMED}, LISTED),
    "row 4 .* though most rows": (
        {"p.npy": np.vstack([PROBS[:4], 2 * PROBS[:4].sum(0)]), "y.txt": lines(NAMES[:5])},
        LISTED,
    ),
    "no softmax probabilities": ({"p.npy": LOGITS, **NAMED}, {"scores": "softmax", **LISTED}),
    "give --scores sigmoid": ({"p.npy": PROBS**0.1, **NAMED}, {"scores": "softmax", **LISTED}),
    "Which of .* holds the scores": ({"p.npz": {"a": LOGITS, "b": PROBS}, **NAMED}, LISTED),
    "shape .2, 30, 6.": ({"p.npy": LOGITS.reshape(2, 30, 6), **NAMED}, LISTED),
    "never unpickled": ({**HEADED, "y.npy": NAMES.astype(object)}, {}),
    "p.pkl is a pickle": ({"p.pkl": "", **NAMED}, {}),
    "p.csv is empty": ({"p.csv": "\n", **NAMED}, {}),
    "p.csv has only one row": ({"p.csv": csv(TRUTH[:0]), **NAMED}, {}),
    "Give the taxonomy": ({**HEADED, **NAMED}, {"hierarchy": None}),
    "--images needs a column": ({**HEADED, **NAMED}, {"images": "photos"}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(score, message):
    files, options = REFUSALS[message]
    with pytest.raises(hj.InputError, match=message):
        score(files, **options)


def test_a_torch_file_is_refused_with_the_line_that_converts_it(score):
    with pytest.raises(hj.InputError) as refusal:
        score({"p $(x).pt": "", **NAMED})
    python, _, code, source, target = shlex.split(str(refusal.value).split("\n")[-1])
    assert (python, source, target) == ("python", "p $(x).pt", "p $(x).npy")
    assert "weights_only=True" in code
    compile(code, "conversion", "exec")


def test_numbers_that_may_be_names_or_columns_need_the_user_to_say(score):
    names = ["0", "1", "10", "2", "3", "4"]
    digits = {"digits.txt": lines(f"n{i % 2} {name}" for i, name in enumerate(names))}
    files = {"p.npy": LOGITS, "order.txt": lines(names), **digits}
    options = {"hierarchy": "digits.txt", "classes": ["order.txt"]}
    with pytest.raises(hj.InputError, match="--labels-are"):
        score({**files, "y.npy": LABELS}, **options)
    for labels, form in [(LABELS, "columns"), (np.array(names, float)[LABELS], None)]:
        results = score({**files, "y.npy": labels}, labels_are=form, **options)
        assert results.metrics["top1_error"] == EXPECTED["top1_error"]


ARGSORT = np.argsort(-LOGITS, axis=1)
TWO_IDS = {
    "p.csv": csv(FRAME.assign(id=IDS, file=[f"f{row}.png" for row in range(60)])),
    "y.csv": csv(TRUTH.assign(file=[f"f{row}.png" for row in range(60)][::-1])),
}
SERIES = {
    "p.csv": csv(pd.Series(LOGITS.argmax(axis=1))),
    "y.csv": csv(pd.Series(LABELS)),
}
ADVICE = {
    "--prediction-format ranking": ({"p.npy": ARGSORT, **NAMED}, {"prediction_format": "ranking"}),
    "--prediction-format scores": (
        {"p.npy": np.argsort(np.argsort(LOGITS, axis=1), axis=1), **NAMED},
        {"prediction_format": "scores"},
    ),
    "disagree.* --pair-by": (TWO_IDS, {"pair_by": ["id"]}),
    "--pair-by position": (
        {**WITH_IDS, "y.csv": csv(TRUTH.assign(id=range(100, 160)))},
        {"pair_by": ["position"]},
    ),
    "--prediction-column 'label_name'": (
        {"p.csv": csv(pd.DataFrame({"pred": 5 - ARGSORT[:, 0], "label_name": BEST})), **NAMED},
        {"prediction_column": "label_name"},
    ),
    "--headers both": (SERIES, {"headers": "both"}),
    "--prediction-column": (
        {"p.npz": {"a": -LOGITS, "b": PROBS}, **NAMED},
        {"prediction_column": "b"},
    ),
    "--label-column": (
        {**HEADED, "y.npz": {"a": NAMES, "b": BEST}},
        {"label_column": "a"},
    ),
}


@pytest.mark.parametrize("message", ADVICE)
def test_advice_leads_to_the_right_result(score, message):
    files, options = ADVICE[message]
    with pytest.raises(hj.InputError, match=message):
        score(files, **LISTED)
    results = score(files, **options, **LISTED)
    assert results.arrays["labels"].tolist() == LABELS.tolist()
    assert results.arrays["predicted"].tolist() == LOGITS.argmax(axis=1).tolist()


def test_a_first_column_that_may_be_ids_or_the_best_class(score):
    files = {"p.csv": "2,3\n1,2\n0,4\n", "y.csv": "id,label\n0,4\n1,2\n2,3\n"}
    with pytest.raises(hj.InputError, match="--pair-by 'column 1'"):
        score(files, **LISTED)
    assert score(files, pair_by=["column 1"], **LISTED).metrics["top1_error"] == 0
    with pytest.raises(hj.InputError, match="out of order"):
        score(files | {"y.csv": "3\n2\n4"}, pair_by=["column 1"], **LISTED)
    ranked = score(files, prediction_format="ranking", **LISTED)
    assert ranked.arrays["predicted"].tolist() == [2, 1, 0]


def test_another_files_length_tells_whether_a_first_zero_is_a_header(score):
    results = score({**HEADED, "y.csv": SERIES["y.csv"]})
    assert results.arrays["labels"].tolist() == LABELS.tolist()
    results = score({**HEADED, "y.csv": lines([0, *LABELS[1:]])})
    assert results.arrays["labels"].tolist() == [0, *LABELS[1:]]
    with pytest.warns(hj.InputWarning, match="for an example"):
        assert score({"p.txt": "0\n1", "y.txt": "0\n2"}, **LISTED).metrics["top1_error"] == 0.5


@pytest.mark.filterwarnings("ignore:Took .* for the header")
@pytest.mark.parametrize("suffix", ["csv", "txt"])
@pytest.mark.parametrize("header", [[], [0]])
def test_classes_of_equal_size_tell_whether_a_first_zero_is_a_header(score, suffix, header):
    labels = np.repeat(range(6), 10)
    files = {
        f"p.{suffix}": lines([*header, *labels // 2]),
        f"y.{suffix}": lines([*header, *labels]),
    }
    assert score(files, **LISTED).arrays["labels"].tolist() == labels.tolist()


@pytest.mark.filterwarnings("ignore:Names and numbers disagree")
@pytest.mark.parametrize("predictions", [LOGITS, LOGITS.argmax(axis=1)])
def test_a_class_list_that_the_labels_numbers_prove_wrong_is_refused(score, predictions):
    files = {
        "p.npy": predictions,
        "y.csv": csv(pd.DataFrame({"label": LABELS, "label_name": NAMES})),
    }
    with pytest.raises(hj.InputError, match="order of those numbers"):
        score(files, classes=["sorted"])
    assert score(files, **LISTED).metrics["top1_error"] == EXPECTED["top1_error"]


@pytest.mark.parametrize("header", [("target", "class"), ("label", "name"), ("y", "animal")])
def test_names_win_over_numbers_of_another_order_but_not_in_silence(score, header):
    truth = pd.DataFrame(
        zip(np.unique(NAMES, return_inverse=True)[1], NAMES, strict=True), columns=header
    )
    with pytest.warns(hj.InputWarning, match="Names and numbers disagree"):
        results = score({**HEADED, "y.csv": csv(truth)})
    assert results.metrics["top1_error"] == EXPECTED["top1_error"]


def test_row_numbers_out_of_order_in_one_file_alone_are_refused(score):
    files = {"p.npz": {"logits": LOGITS, "indices": np.arange(60)[::-1]}, **NAMED}
    with pytest.raises(hj.InputError, match="out of order"):
        score(files, **LISTED)
    assert (
        score(files, pair_by=["position"], **LISTED).metrics["top1_error"] == EXPECTED["top1_error"]
    )


def test_a_name_that_pandas_lacks_is_no_label(score):
    results = score({**HEADED, "y.csv": csv(pd.Series([None, *NAMES[1:]], name="label"))})
    assert results.arrays["labels"].tolist() == LABELS[1:].tolist()


def test_lists_that_end_with_the_best_class_are_suspected(score):
    for ranking, is_suspected in [(ARGSORT[:, :3], False), (ARGSORT[:, 2::-1], True)]:
        notes = score({"p.npy": ranking, **NAMED}, **LISTED).notes
        assert any("reverse them" in note for note in notes) == is_suspected


def test_the_kind_of_scores_says_nothing_of_a_file_without_any(score):
    files = {"p1.npy": LOGITS, "p2.npy": ARGSORT[:, :5], "p3.txt": lines(BEST), **NAMED}
    for results in score(files, scores="logits", **LISTED):
        assert results.metrics["top1_error"] == EXPECTED["top1_error"]


def test_a_named_column_is_read(score):
    truth = csv(pd.DataFrame({"second opinion": BEST, "Final": NAMES}))
    results = score({**HEADED, "y.csv": truth}, label_column="final")
    assert results.metrics["top1_error"] == EXPECTED["top1_error"]


def test_an_unknown_first_line_is_a_header_but_not_in_silence(score):
    with pytest.warns(hj.InputWarning, match="Took line 1 of y.txt"):
        score({**HEADED, "y.txt": lines(["verdict", *NAMES])})


def test_labels_beside_the_scores_expose_rows_in_another_order(score):
    with pytest.raises(hj.InputError, match="same examples"):
        score({"p.csv": csv(FRAME.assign(label=NAMES)), "y.npy": NAMES[::-1]})


def test_a_wrong_class_list_is_suspected(score):
    logits, labels = sample(300)
    for values, is_suspected in [(logits, False), (np.roll(logits, 1, axis=1), True)]:
        notes = score({"p.npy": values, "y.npy": labels}, **LISTED).notes
        assert any("chance" in note for note in notes) == is_suspected


def test_images_named_in_the_labels_are_shown(score, tmp_path):
    (tmp_path / "photos").mkdir()
    for row, name in enumerate(IDS):
        Image.new("L", (8, 8), 4 * row).save(tmp_path / "photos" / name)
    arrays = score({**WITH_IDS, "y.csv": csv(SHUFFLED)}, images="photos").arrays
    rows = SHUFFLED.index[arrays["indices"][arrays["thumbnail_rows"]]]
    np.testing.assert_allclose(arrays["thumbnails"][:, 0, 0, 0], 4 * rows, atol=1)
