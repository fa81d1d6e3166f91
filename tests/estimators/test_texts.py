import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from hierjax import InputError
from hierjax.estimators import HierarchicalClassifier
from tests.models.encoder_cases import MINILM
from tests.texts import LETTERS, SENTENCES, TOPICS, letter_texts, write_letter_encoder

NEW, NEW_LABELS = letter_texts(20, seed=1)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = write_letter_encoder(tmp_path_factory.mktemp("encoder"))
    usual = {"encoder": str(folder), "steps": 100, "learning_rate": 0.01, "random_state": 0}
    return lambda hierarchy=LETTERS, **given: HierarchicalClassifier(hierarchy, **usual | given)


def test_names_alone_give_a_classifier_without_a_guarantee(tiny):
    model = tiny().fit([])
    assert model.predict(NEW).tolist() == NEW_LABELS
    with pytest.raises(InputError, match="labelled rows"):
        model.predict(NEW, accuracy=0.9)
    with pytest.raises(InputError, match="only labelled texts"):
        tiny(accuracy=0.9).fit(NEW)


@pytest.mark.slow
def test_minilm_understands_names_and_descriptions():
    texts, labels = [*SENTENCES.values()], [*SENTENCES]
    model = HierarchicalClassifier(TOPICS, encoder=MINILM, steps=100, random_state=0)
    assert model.fit(None).predict(texts).tolist() == labels
    topics = ["missing bank cards", "sending money", "recipes", "plants and flowers"]
    described = dict(zip(["q7", "q2", "q9", "q4"], topics, strict=True))
    model.set_params(hierarchy={"q1": ["q7", "q2"], "q3": ["q9", "q4"]}, descriptions=described)
    assert model.fit([], []).predict(texts).tolist() == [*described]


def test_a_class_without_examples_is_answered_unless_names_are_off(tiny):
    texts, labels = letter_texts(12, classes=["aaa", "ddd", "xxx"])
    texts, labels = [*texts, "ooo g", "aaa h"], pd.Series([*labels, None, "front"])
    model = tiny().fit(pd.Series(texts), labels)
    assert model.predict(NEW).tolist() == NEW_LABELS
    assert tiny(use_names=False).fit(texts, labels).classes_.tolist() == ["aaa", "ddd", "xxx"]


@pytest.mark.slow
def test_labels_keep_their_form(tiny):
    texts, labels = letter_texts(12, classes=["aaa", "ddd", "xxx"])
    numbers = [{"aaa": 1, "ddd": 2, "xxx": 10}[label] for label in labels]
    model = tiny({"front": ["1", "2"], "back": ["3", "10"]}).fit([*texts, "g"], [*numbers, None])
    assert model.classes_.tolist() == [1, 2, 3, 10]
    paths = [["back" if label == "xxx" else "front", label] for label in labels]
    model = tiny(y_format="paths").fit([*texts, "g"], [*paths, None])
    assert model.predict(NEW[1:3]).tolist() == [["front", "ddd"], ["back", "ooo"]]
    lists = [["aaa", "xxx"] if label == "aaa" else [label] for label in labels]
    assert [*map(sorted, tiny().fit(texts, lists).predict(NEW[:2]))] == [["aaa", "xxx"], ["ddd"]]


@pytest.mark.slow
def test_an_accuracy_is_calibrated_on_labelled_texts_alone(tiny):
    texts, labels = letter_texts(240)
    model = tiny(accuracy=0.8).fit(texts, [*labels[:120], *[None] * 120])
    assert (model._calibration.examples.labels >= 0).all()
    assert model.predict(NEW).shape == (20,)
    model = tiny().fit(texts[:8]).calibrate(texts[8:], labels[8:])
    assert np.mean(model.predict(NEW, accuracy=0.8) == NEW_LABELS) > 0.6


@pytest.mark.slow
def test_a_saved_model_finds_its_encoder_again_and_refuses_another(tiny, tmp_path):
    folder = write_letter_encoder(tmp_path / "encoder")
    model = tiny(encoder=folder).fit(*letter_texts(12))
    expected = model.predict_proba(NEW)
    assert clone(model).encoder == folder
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(NEW), expected)
    model.save(tmp_path / "model")
    moved = folder.rename(tmp_path / "moved")
    loaded = HierarchicalClassifier.load(tmp_path / "model").set_params(encoder=str(moved))
    np.testing.assert_array_equal(loaded.predict_proba(NEW), expected)
    (moved / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "max"}))
    with pytest.raises(InputError, match="not the encoder that the model was fitted on"):
        loaded.predict(NEW)


def test_tf_idf_takes_a_list_of_strings_however_short():
    texts, labels = ["aaa", "aaa!", "xxx", "xxx?", None], ["aaa", "aaa", "xxx", "xxx", "aaa"]
    model = HierarchicalClassifier(LETTERS, random_state=0).fit(texts, labels)
    assert model.predict(np.array(["an xxx", "AAA"])).tolist() == ["xxx", "aaa"]
    with pytest.raises(InputError, match="one string"):
        model.predict("xxx")


@pytest.mark.parametrize(
    ("parameters", "X", "y", "message"),
    [
        ({}, np.ones((4, 2)), ["aaa", "ddd"] * 2, "column 0 holds numbers"),
        ({}, np.ones((4, 2)), None, "column 0 holds numbers"),
        ({"hierarchy": None}, NEW, None, "takes a hierarchy"),
        ({"encoder": None, "descriptions": {"aaa": "a"}}, NEW, NEW_LABELS, "Name one in encoder="),
        ({}, NEW, NEW_LABELS[1:], "20 rows, but y has 19"),
        ({}, NEW[:2], ["aaa", "ddx"], "'ddx'"),
    ],
)
def test_bad_input_is_refused(tiny, parameters, X, y, message):
    with pytest.raises(InputError, match=message):
        tiny(**parameters).fit(X, y)
